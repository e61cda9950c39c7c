//! A worker's part in a cluster: its links to the other nodes, and the requests that cross them.
//! `docs/cluster.md` has the whole picture.

mod announced;
mod gateway;
mod handshake;
mod hub;
mod lanes;
mod links;
mod sets;
pub mod survey;
mod view;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rand::Rng;

use self::announced::Announced;
use self::gateway::Gateway;
pub(crate) use self::gateway::is_forwarded;
pub(crate) use self::handshake::Store;
pub(crate) use self::hub::Report;
use self::hub::{Hub, STATUS_INTERVAL};
use self::lanes::Lanes;
pub(crate) use self::lanes::{Expects, Lead, Request, Target};
use self::links::Links;
use self::sets::SetRoutes;
pub(crate) use self::survey::take as survey;
pub(crate) use self::view::{ReplicaReport, View};
use self::wire::Frame;
#[cfg(feature = "fuzzing")]
pub(crate) use self::wire::fuzzing;
use crate::context::Context;
use crate::coordinator::DisputeNews;
use crate::mail::{FIRST_WORKER, Letter};
use crate::operation::{Answer, CoordinatorOp, Refusal};
use crate::store::{Forming, Gossip, NodeId, Parcel};
use crate::{ConnectionId, Fatal, Input, Moment, Output, Service};

const TICK: Duration = Duration::from_millis(100);

/// A link that is this far behind gets no more of Raft's messages. Raft sends again what matters.
const MAX_UNSENT_BYTES: usize = 64 * 1024 * 1024;

/// What a replica on another node has said.
#[derive(Debug)]
pub(crate) struct Heard {
    pub(crate) from: (NodeId, Option<i64>),
    pub(crate) gossip: Gossip,
    pub(crate) body: Bytes,
}

pub(crate) struct Cluster {
    links: Links,
    lanes: Lanes,
    gateway: Gateway,
    /// Only on the first worker.
    hub: Option<Hub>,
    announced: Announced,
    /// The links on which the coordinator's disputes have been sent whole.
    briefed: BTreeSet<ConnectionId>,
    tick_at: Moment,
    ask_routes_at: Moment,
}

impl Cluster {
    pub(crate) fn new(cx: &Context) -> Self {
        Self {
            links: Links::default(),
            lanes: Lanes::default(),
            gateway: Gateway::default(),
            hub: (cx.worker == FIRST_WORKER).then(Hub::new),
            announced: Announced::default(),
            briefed: BTreeSet::new(),
            tick_at: Moment::NEVER,
            ask_routes_at: Moment::ZERO,
        }
    }

    /// Starts to dial, or dials again, since the links were made for what the store was before.
    pub(crate) fn set_store(&mut self, store: Store, now: Moment) {
        self.links.close_all(now);
        (self.links.store, self.tick_at) = (store, now);
    }

    /// Takes an input if it is about another node, and otherwise hands it back.
    #[inline]
    pub(crate) fn handle(&mut self, input: Input, cx: &mut Context) -> Option<Input> {
        let (links, now) = (&mut self.links, cx.now.monotonic);
        match input {
            Input::Connected { connection, service: Service::Peer, peer, .. } => {
                links.accepted(connection, peer, now)
            }
            Input::Dialled { ticket, connection } => links.connected(ticket, connection, cx),
            Input::Received { connection, bytes } if links.owns(connection) => {
                self.received(connection, bytes, cx)
            }
            Input::Sent { connection, len } if links.owns(connection) => {
                links.get_mut(connection)?.writer.unsent_bytes -= len
            }
            Input::Disconnected(connection) if links.owns(connection) => {
                links.forget(connection, now)
            }
            other => return Some(other),
        }
        None
    }

    fn received(&mut self, id: ConnectionId, mut bytes: Bytes, cx: &mut Context) {
        while let Some((frame, body)) = self.links.next(id, &mut bytes, cx) {
            let (store, link) =
                (self.links.store, self.links.get_mut(id).expect("it has just spoken"));
            let Store::Member { salt, .. } = store else { continue };
            match (frame, link.card().and_then(|card| card.node())) {
                (Frame::Gossip { shard, clock_ms, gossip }, Some(node)) => {
                    let heard = Box::new(Heard { from: (node, clock_ms), gossip, body });
                    cx.post.send(cx.post.host_of(shard), Letter::Heard(shard, heard));
                }
                (Frame::Ask { ticket, term, catalog_version, request }, Some(_)) => {
                    self.gateway.asked((id, ticket), Expects { term, catalog_version }, request, cx)
                }
                (Frame::Answer { target, ticket, catalog_version, result }, Some(_)) => {
                    self.lanes.answered((target, ticket), result, catalog_version, cx)
                }
                (Frame::Status(status), Some(_)) => {
                    cx.post.send(FIRST_WORKER, Letter::Report(Box::new(Report::Node(status))))
                }
                (Frame::Disputes(news), Some(_)) => {
                    cx.post.broadcast(|| Letter::Disputes(news.clone()))
                }
                (Frame::AskRoutes(known), _) if cx.cluster.has_quorum => {
                    link.send(&Frame::Routes(Box::new(SetRoutes::own(salt, known, cx))))
                }
                // Another of the set's nodes may know better.
                (Frame::AskRoutes(_), _) => self.links.close(id, cx.now.monotonic),
                (Frame::Routes(routes), _) => self
                    .hub
                    .iter_mut()
                    .for_each(|hub| hub.take_routes(SetRoutes::clone(&routes), cx)),
                _ => {}
            }
        }
    }

    /// Takes the answer to another node's request, or with none, passes the request back.
    pub(crate) fn answer(
        &mut self,
        slot: u32,
        result: Option<Result<Answer, Refusal>>,
        cx: &Context,
    ) {
        self.gateway.answer(slot, result, &mut self.links, cx.catalog.version());
    }

    pub(crate) fn report(&mut self, report: Report, now: Moment) {
        self.hub.as_mut().expect("reports go to the first worker").take(report, now);
    }

    /// Whether a request may go straight to a local leader without overtaking any.
    #[inline]
    pub(crate) fn is_clear(&self, target: Target) -> bool {
        self.lanes.is_clear(target)
    }

    /// Has a request wait for its turn. With `guest`, it has come from another node.
    pub(crate) fn enqueue(&mut self, request: Request, guest: Option<Expects>, cx: &Context) {
        if let (Request::Coordinator(op), None) = (&request, guest) {
            self.announced.note(op, cx);
        }
        self.lanes.push(request, guest, cx.now.monotonic);
    }

    /// Forwards what is for other nodes, and returns what is for this one.
    pub(crate) fn pump(
        &mut self,
        lead_of: impl Fn(Target, &Context) -> Lead,
        cx: &mut Context,
    ) -> Vec<Request> {
        self.lanes.release_answers(cx);
        let (mut local, now, life) = (Vec::new(), cx.now.monotonic, cx.life);
        let coordinator = self.hub.as_ref().map(|_| Target::Coordinator);
        let others = self.lanes.targets().filter(|target| Some(*target) != coordinator);
        for target in others.chain(coordinator).collect::<smallvec::SmallVec<_, 8>>() {
            let lead = match target {
                Target::Process(life) => {
                    let node = self
                        .links
                        .dialled()
                        .find_map(|(_, card)| card.node().filter(|_| card.life == life));
                    node.map_or(Lead::Nobody, |node| Lead::There(node, 0))
                }
                _ => lead_of(target, cx),
            };
            let greeting = || {
                let rejoin = || {
                    Request::Coordinator(CoordinatorOp::Rejoin(life, self.announced.replay(now)))
                };
                (target == Target::Coordinator).then(rejoin)
            };
            self.lanes.pump((target, lead), greeting, &mut self.links, &mut local, cx);
        }
        local
    }

    pub(crate) fn gossip(
        &mut self,
        shard: u8,
        Parcel { node, gossip, body }: Parcel,
        clock_ms: Option<i64>,
    ) {
        let link = self.links.to(node).and_then(|id| self.links.get_mut(id));
        if let Some(link) = link.filter(|link| link.writer.unsent_bytes < MAX_UNSENT_BYTES) {
            link.writer.put(&Frame::Gossip { shard, clock_ms, gossip }, body);
        }
    }

    /// Tells the other nodes of a change in the disputes that this node's coordinator has found.
    pub(crate) fn spread(&mut self, news: DisputeNews) {
        self.links.broadcast(&Frame::Disputes(news));
    }

    /// Sends all disputes on links that are new, if this node's coordinator knows them.
    pub(crate) fn brief(&mut self, all: Option<impl Fn() -> DisputeNews>) {
        let Some(all) = all else { return self.briefed.clear() };
        self.briefed.retain(|id| self.links.owns(*id));
        let members = self.links.dialled().filter(|(_, card)| card.node().is_some());
        let new: smallvec::SmallVec<_, 4> =
            members.map(|(id, _)| id).filter(|id| self.briefed.insert(*id)).collect();
        for id in new {
            self.links.get_mut(id).expect("it was just listed").send(&Frame::Disputes(all()));
        }
    }

    /// The version that the catalog has on every node that keeps up, given what it has on this one.
    pub(crate) fn catalog_everywhere(&mut self, here: u64, now: Moment) -> u64 {
        self.hub.as_mut().map_or(here, |hub| hub.catalog_everywhere(here, now))
    }

    /// How a store that is not part of the cluster yet can become so. Founding takes the word of every
    /// other node that it has nothing, or a node that lost its disk could found a second cluster.
    pub(crate) fn forming(&self, cx: &mut Context) -> Option<Forming> {
        let peers =
            || self.links.dialled().filter(|(_, card)| !card.is_guest).map(|(_, card)| card.store);
        let existing = peers().find(|store| matches!(store, Store::Member { .. }));
        if let (Store::Empty, Some(Store::Member { salt, shards, .. })) =
            (self.links.store, existing)
        {
            return Some(Forming::Join { salt, shards, node: NodeId(cx.random.next_u64() | 2) });
        }
        let config = cx.cluster_config();
        let is_first = config.members.iter().min() == Some(&config.own);
        let are_empty =
            peers().filter(|store| *store == Store::Empty).count() == config.members.len() - 1;
        (are_empty && (is_first || self.links.store == Store::Single)).then_some(Forming::Found)
    }

    /// A node that most of the others turn away at its start is the one in the wrong.
    pub(crate) fn check_welcome(&self, cx: &Context) -> Result<(), Fatal> {
        let others = cx.cluster_config().members.len() - 1;
        match self.links.refusals().nth(others / 2) {
            Some(reason) if !cx.cluster.is_informed => Err(Fatal::Cluster(reason.into())),
            _ => Ok(()),
        }
    }

    /// Takes the node out of routes, and its shards' leaders off it.
    pub(crate) fn leave(&mut self) {
        self.hub.iter_mut().for_each(Hub::leave);
    }

    /// Refuses what is waiting for a leader.
    pub(crate) fn give_up(&mut self, cx: &mut Context) {
        self.lanes.expire(true, cx);
    }

    /// Tells whether a tick has passed.
    pub(crate) fn turn(&mut self, cx: &mut Context) -> bool {
        let now = cx.now.monotonic;
        let has_ticked = self.tick_at <= now;
        if has_ticked {
            self.tick_at = now.next_tick(TICK);
            self.links.want(&self.wanted(cx), now);
            self.links.tick(now);
            self.lanes.expire(false, cx);
        }
        std::mem::take(&mut self.links.lost)
            .into_iter()
            .for_each(|link| self.gateway.release(link, cx));
        if let Some(hub) = &mut self.hub {
            hub.turn(&mut self.links, cx);
            if self.ask_routes_at <= now {
                self.ask_routes_at = now + STATUS_INTERVAL;
                hub.ask_for_routes(&mut self.links);
            }
        }
        has_ticked
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        Moment::earliest([Some(self.tick_at)])
    }

    pub(crate) fn flush(&mut self, outputs: &mut VecDeque<Output>) {
        self.links.flush(outputs);
    }

    /// The addresses to keep links to, each with whether it is another set's. Whoever is heard is among
    /// them, since it may be a leader that our roster does not have yet, or no longer.
    fn wanted(&self, cx: &Context) -> BTreeMap<Arc<str>, bool> {
        let (config, seats) = (cx.cluster_config(), cx.catalog.roster().seats());
        let listed = config.members.iter().filter(|_| seats.is_empty() || !cx.cluster.is_informed);
        let members = listed
            .map(|it| Arc::from(it.as_str()))
            .chain(seats.iter().map(|it| it.address.clone()));
        let members = members.chain(cx.cluster.others.iter().map(|other| other.address.clone()));
        let guests = config.other_sets.iter().filter(|_| self.hub.is_some());
        let all = guests.map(|it| (it.as_str().into(), true)).chain(members.map(|it| (it, false)));
        all.filter(|(address, _)| **address != *config.own).collect()
    }
}
