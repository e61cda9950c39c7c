//! What the parts of a broker send each other. A part on the same worker gets its letters the same
//! way as one on another, so there is one path to test.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::catalog::{Catalog, Change, GroupId};
use crate::coordinator::Disputes;
use crate::operation::{Answer, Caller, CoordinatorOp, Origin, Peer, Push, Refusal, ShardOp};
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
    /// How a group's members now differ over topics, by the topic's name.
    Disputes(GroupId, Arc<Disputes>),
    /// The store was opened: recover your shards.
    Open(Identity, Arc<Listing>),
    /// The catalog as recovered.
    Catalog(Box<Catalog>),
    Changed(Change),
    /// A shard has recovered, or its size has changed.
    Usage(u8, Usage),
    /// The sender is stopping and will ask for nothing more.
    Drained,
    Failed(Fatal),
}

/// The letters that a worker has written this turn.
#[derive(Debug)]
pub(crate) struct Post {
    worker: WorkerId,
    local: VecDeque<Letter>,
    /// By worker.
    remote: Vec<Vec<Letter>>,
}

impl Post {
    pub(crate) fn new(worker: WorkerId, workers: u16) -> Self {
        Self { worker, local: VecDeque::new(), remote: (0..workers).map(|_| Vec::new()).collect() }
    }

    pub(crate) fn host_of(&self, shard: u8) -> WorkerId {
        WorkerId((usize::from(shard) % self.remote.len()) as u16)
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
        self.send(peer.worker, Letter::Push(peer.connection, push));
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
