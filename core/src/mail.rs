//! What the parts of a broker send each other. A part on the same worker gets its letters the same
//! way as one on another, so there is one path to test.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::catalog::{Catalog, Change};
use crate::cluster::{Expects, Heard, Report, Request, Store, Target, View, is_forwarded};
use crate::coordinator::DisputeNews;
use crate::operation::{Answer, Caller, CoordinatorOp, Life, Origin, Peer, Push, Refusal, ShardOp};
use crate::store::{Identity, Listing, Usage};
use crate::{ConnectionId, Fatal, WorkerId};

/// The worker that opens the store, and hosts shard 0 and the coordinator.
pub(crate) const FIRST_WORKER: WorkerId = WorkerId(0);

/// One batch of messages from one worker to another. Opaque to adapters.
#[derive(Debug)]
pub struct Mail {
    /// The version of the sender's catalog. The letters may name anything in it, so they wait until
    /// the receiver's has caught up.
    pub(crate) catalog_version: Option<u64>,
    pub(crate) letters: Vec<Letter>,
}

#[derive(Debug)]
pub(crate) enum Letter {
    Shard(u8, ShardOp),
    Coordinator(CoordinatorOp),
    Answer {
        slot: u32,
        result: Result<Answer, Refusal>,
    },
    Push(ConnectionId, Push),
    /// A request from another node.
    Forwarded(Box<Request>, Expects),
    /// A push for a connection of another node.
    PushAway(Peer, Box<Push>),
    /// The request with this slot, which another node has sent, is not taken here.
    Bounce(u32),
    /// Answer a connection's held requests in this shard, since the link to its node is lost.
    ReleaseGuest(u8, Peer),
    Heard(u8, Box<Heard>),
    Report(Box<Report>),
    View(Arc<View>),
    Disputes(DisputeNews),
    /// For the other nodes to hear.
    Spread(DisputeNews),
    /// The store was opened, with these files: recover your shards. Or it has yet to join its cluster.
    Open(Box<Identity>, Life, Result<Arc<Listing>, Store>),
    /// The catalog as recovered.
    Catalog(Box<Catalog>),
    /// With the version that it makes.
    Changed(u64, Change),
    /// A worker's copy of the catalog has reached this version.
    Seen(WorkerId, u64),
    /// A shard has recovered, or its size has changed.
    Usage(u8, Usage),
    /// The sender has passed its work on to other nodes.
    Idle,
    /// The sender is stopping and will ask for nothing more.
    Drained,
    Failed(Fatal),
}

/// The letters that a worker has written this turn.
#[derive(Debug)]
pub(crate) struct Post {
    worker: WorkerId,
    pub(crate) life: Life,
    local: VecDeque<Letter>,
    /// By worker.
    remote: Vec<Vec<Letter>>,
}

impl Post {
    pub(crate) fn new(worker: WorkerId, workers: u16) -> Self {
        let remote = (0..workers).map(|_| Vec::new()).collect();
        Self { worker, life: Life::default(), local: VecDeque::new(), remote }
    }

    pub(crate) fn host_of(&self, shard: u8) -> WorkerId {
        WorkerId((usize::from(shard) % self.remote.len()) as u16)
    }

    pub(crate) fn host_for(&self, target: Target) -> WorkerId {
        if let Target::Shard(shard) = target { self.host_of(shard) } else { FIRST_WORKER }
    }

    #[inline]
    pub(crate) fn send(&mut self, to: WorkerId, letter: Letter) {
        if to == self.worker {
            self.local.push_back(letter);
        } else {
            self.remote[usize::from(to.0)].push(letter);
        }
    }

    /// Sends a letter to every worker, this one included.
    pub(crate) fn broadcast(&mut self, letter: impl Fn() -> Letter) {
        (0..self.remote.len() as u16).for_each(|to| self.send(WorkerId(to), letter()));
    }

    #[inline]
    pub(crate) fn ask_shard(&mut self, shard: u8, op: ShardOp) {
        self.send(self.host_of(shard), Letter::Shard(shard, op));
    }

    pub(crate) fn ask_coordinator(&mut self, op: CoordinatorOp) {
        self.send(FIRST_WORKER, Letter::Coordinator(op));
    }

    #[inline]
    pub(crate) fn answer(
        &mut self,
        Caller { desk, slot, .. }: Caller,
        result: Result<Answer, Refusal>,
    ) {
        self.send(desk, Letter::Answer { slot, result });
    }

    #[inline]
    pub(crate) fn answer_origin(&mut self, origin: Origin, result: Result<Answer, Refusal>) {
        match origin {
            Origin::Client(caller) => self.answer(caller, result),
            Origin::SendBack(caller) => self.answer(caller, result.map(|_| Answer::Done)),
            Origin::Outbox { shard, sequence } => {
                self.ask_shard(shard, ShardOp::Moved { sequence, succeeded: result.is_ok() })
            }
        }
    }

    pub(crate) fn push(&mut self, peer: Peer, push: Push) {
        match peer.life == self.life {
            true => self.send(peer.worker, Letter::Push(peer.connection, push)),
            false => self.send(self.worker, Letter::PushAway(peer, Box::new(push))),
        }
    }

    /// Passes another node's request back to it, not carried out.
    pub(crate) fn bounce(&mut self, caller: Caller) {
        self.send(caller.desk, Letter::Bounce(caller.slot));
    }

    /// Sends a request that a leader has not carried out to its successor.
    pub(crate) fn redirect(&mut self, mut request: Request) {
        match (request.caller_mut().copied(), request) {
            (Some(caller), _) if is_forwarded(caller.slot) => self.bounce(caller),
            (_, Request::Shard(shard, op)) => self.ask_shard(shard, op),
            (_, Request::Coordinator(op)) => self.ask_coordinator(op),
            (_, Request::Push(peer, push)) => self.push(peer, push),
        }
    }

    pub(crate) fn has_local(&self) -> bool {
        !self.local.is_empty()
    }

    pub(crate) fn next_local(&mut self) -> Option<Letter> {
        self.local.pop_front()
    }

    /// One batch for each other worker that has letters.
    pub(crate) fn collect(
        &mut self,
        catalog_version: Option<u64>,
    ) -> impl Iterator<Item = (WorkerId, Mail)> {
        let batches = (0..).zip(&mut self.remote).filter(|(_, letters)| !letters.is_empty());
        batches.map(move |(to, letters)| {
            let letters = std::mem::replace(letters, Vec::with_capacity(letters.len()));
            (WorkerId(to), Mail { catalog_version, letters })
        })
    }
}
