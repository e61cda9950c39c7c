//! The one owner of the catalog and of who is connected in which role. It lives beside shard 0.
//!
//! It answers only once every worker has seen the catalog that it decided against. So a client that
//! hears "done" may ask any worker next. Another node that lags is waited for only briefly.

mod clients;
mod disputes;
mod edits;
mod members;
mod nodes;
mod roles;
mod tuning;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) use disputes::{Dispute, DisputeNews, Disputes};
pub(crate) use members::MEMBER_TIMEOUT;
use rand::seq::IndexedRandom;
pub(crate) use roles::MAX_ROLES_PER_PEER;

use self::edits::Editor;
use self::members::Members;
use self::roles::Roles;
use crate::Moment;
use crate::catalog::{Catalog, Topic, TopicSettings};
use crate::cluster::Request;
use crate::context::Context;
use crate::operation::{
    Answer, Append, Caller, Client, CoordinatorOp, Edit, Heartbeat, Origin, Peer, Push, Quoted,
    Refusal, Role, ShardOp,
};
use crate::probe::Mark;
use crate::shard::Shard;

pub(crate) struct Coordinator {
    /// The catalog with every change that has been logged, committed or not.
    decided: Catalog,
    /// The term of the catalog's shard in which it serves.
    term: u64,
    /// The version that every worker has reached, on every node that keeps up.
    everywhere: u64,
    /// Until when a new coordinator waits for the nodes to rejoin, and what has been asked meanwhile.
    gathering: Option<(Moment, Vec<CoordinatorOp>)>,
    lives: nodes::Lives,
    /// In order of version.
    waiting: VecDeque<Waiting>,
    roles: Roles,
    members: Members,
    /// Whose each connection is, and the time of its last heartbeat.
    clients: BTreeMap<Peer, (Arc<Client>, i64)>,
}

#[derive(Debug)]
struct Waiting {
    version: u64,
    result: Result<(), Refusal>,
    then: Then,
}

#[derive(Debug)]
enum Then {
    Answer(Caller),
    /// A heartbeat takes effect only now, so that a member never hears of a rebalance, or finds
    /// itself listed, before its subscriptions are known everywhere. It may have left meanwhile.
    Join {
        caller: Caller,
        heartbeat: Box<Heartbeat>,
        left: Vec<Option<Role>>,
    },
    Append {
        origin: Origin,
        topic: String,
        queues: u16,
        append: Box<Append>,
    },
}

impl Coordinator {
    pub(crate) fn new(catalog: &Catalog, term: u64, cx: &Context) -> Self {
        let is_cluster = cx.shape.is_cluster();
        Self {
            decided: catalog.clone(),
            term,
            everywhere: 0,
            gathering: is_cluster.then(|| (cx.now.monotonic + nodes::GATHERING, Vec::new())),
            lives: nodes::Lives::default(),
            waiting: VecDeque::new(),
            roles: Roles::default(),
            clients: BTreeMap::new(),
            members: Members::new(cx.now.monotonic, !is_cluster),
        }
    }

    pub(crate) fn handle(&mut self, op: CoordinatorOp, shard: &mut Shard, cx: &mut Context) {
        if let Some((_, asked)) =
            self.gathering.as_mut().filter(|_| !matches!(op, CoordinatorOp::Rejoin(..)))
        {
            return asked.push(op);
        }
        let mut editor = Editor { catalog: &mut self.decided, shard, cx };
        match op {
            CoordinatorOp::Edit(caller, edit) => {
                let result = editor.edit(edit);
                self.wait(result, Then::Answer(caller));
            }
            CoordinatorOp::AppendToNew { origin, topic, queues, append } => {
                let result = editor.edit(Edit::EnsureTopic(
                    Default::default(),
                    topic.clone(),
                    TopicSettings::with_queues(queues),
                ));
                self.wait(result, Then::Append { origin, topic, queues, append });
            }
            CoordinatorOp::Heartbeat(caller, mut heartbeat) => {
                let result = editor.subscribe_all(&mut heartbeat.groups);
                self.roles.add(caller.peer, Role::Client(heartbeat.client.id.clone()));
                self.clients.insert(caller.peer, (heartbeat.client.clone(), cx.now.wall_ms));
                for group in heartbeat.producer_groups.drain(..) {
                    self.roles.add(caller.peer, Role::Producer(group.into()));
                }
                self.wait(result, Then::Join { caller, heartbeat, left: Vec::new() });
            }
            CoordinatorOp::Introduce(peer, role) => drop(self.roles.add(peer, role)),
            CoordinatorOp::Leave(peer, role) => self.leave(peer, role, cx),
            CoordinatorOp::Members { caller, group, wait } => {
                self.members.list(caller, group, wait, cx)
            }
            CoordinatorOp::Describe(caller, group) => {
                cx.post.answer(caller, self.members.describe(group))
            }
            CoordinatorOp::Producers(caller, group) => {
                cx.post.answer(caller, Ok(self.producers(group.as_deref())))
            }
            CoordinatorOp::Consult(caller, consultation) => self.consult(caller, consultation, cx),
            CoordinatorOp::Reposition { group, topic, offsets } => {
                self.reposition(group, topic, &offsets, cx)
            }
            CoordinatorOp::Census { caller, group, from } => {
                let census = self.members.census(group.as_deref(), from, cx);
                cx.post.answer(caller, Ok(census))
            }
            CoordinatorOp::FindProducer { producer_group, shard, locator } => {
                let producer = self
                    .roles
                    .peers(&Role::Producer(producer_group))
                    .choose(&mut cx.random)
                    .copied();
                cx.post.ask_shard(shard, ShardOp::Check { locator, producer });
            }
            CoordinatorOp::Relay { caller, client, reply } => {
                match self.roles.peers(&Role::Client(client.as_str().into())).last() {
                    Some(peer) => cx.post.push(*peer, Push::Reply(caller, reply)),
                    None => cx.post.answer(
                        caller,
                        Err(Refusal::Failed(format!(
                            "the client {} is not connected",
                            Quoted(&client)
                        ))),
                    ),
                }
            }
            CoordinatorOp::Rejoin(life, present) => self.rejoin(life, present, cx),
        }
        self.release(cx);
    }

    /// Wakes the consumers that were started before their topic was made.
    pub(crate) fn topic_appeared(&mut self, topic: &Topic, cx: &Context) {
        for group in cx.catalog.subscribers(&topic.name) {
            self.members.topic_appeared(group, cx.now.monotonic);
        }
    }

    /// Goes back to the committed catalog, after the log has dropped all that was not.
    pub(crate) fn drop_uncommitted(&mut self, committed: &Catalog, cx: &mut Context) {
        if self.decided.version() == committed.version() {
            return;
        }
        Mark::CatalogChangeAbandoned.hit();
        self.decided = committed.clone();
        for waiting in
            self.waiting.iter_mut().filter(|waiting| waiting.version > committed.version())
        {
            (waiting.version, waiting.result) = (committed.version(), Err(Refusal::disk_full()));
        }
        self.release(cx);
    }

    /// Ends its term, in which the catalog got as far as the version `committed`.
    pub(crate) fn resign(mut self, committed: u64, cx: &mut Context) {
        for Waiting { version, result, then } in std::mem::take(&mut self.waiting) {
            let result = if version <= committed { result } else { Err(Refusal::leader_changed()) };
            match then {
                Then::Join { caller, .. } => cx.post.answer(caller, result.map(|()| Answer::Done)),
                then => self.go_on(then, result, cx),
            }
        }
        let gathered = self.gathering.into_iter().flat_map(|(_, asked)| asked);
        // The rest is about connections, which the next coordinator hears of anyway.
        for mut op in gathered.chain(self.members.into_unanswered()) {
            if op.caller_mut().is_some() {
                cx.post.redirect(Request::Coordinator(op));
            }
        }
    }

    pub(crate) fn term(&self) -> u64 {
        self.term
    }

    pub(crate) fn has_gathered(&self) -> bool {
        self.gathering.is_none()
    }

    pub(crate) fn all_disputes(&self) -> DisputeNews {
        self.members.all_disputes()
    }

    /// Takes what was asked while the nodes rejoined, once they have. The shard must be serving.
    pub(crate) fn end_gathering(&mut self, shard: &mut Shard, cx: &mut Context) {
        let is_over = |(until, _): &mut (Moment, _)| {
            *until <= cx.now.monotonic || self.lives.are_all_here(cx)
        };
        if let Some((_, asked)) = self.gathering.take_if(is_over) {
            self.members.start_publishing(cx);
            asked.into_iter().for_each(|op| self.handle(op, shard, cx));
        }
    }

    /// `everywhere` is the version that every worker has reached, on every node that keeps up.
    pub(crate) fn turn(&mut self, everywhere: u64, cx: &mut Context) {
        self.everywhere = everywhere;
        self.release(cx);
        self.sweep_lives(cx);
        self.members.turn(cx);
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.members.deadline()
    }

    fn leave(&mut self, peer: Peer, role: Option<Role>, cx: &mut Context) {
        for waiting in &mut self.waiting {
            if let Then::Join { caller, left, .. } = &mut waiting.then
                && caller.peer == peer
            {
                left.push(role.clone());
            }
        }
        if role.is_none() {
            self.members.hung_up(peer, cx);
            self.clients.remove(&peer);
        }
        for role in self.roles.remove(peer, role.as_ref()) {
            if let Role::Consumer(group) = role {
                self.members.leave(peer, group, cx);
            }
        }
    }

    fn wait(&mut self, result: Result<(), Refusal>, then: Then) {
        self.waiting.push_back(Waiting { version: self.decided.version(), result, then });
    }

    fn release(&mut self, cx: &mut Context) {
        while let Some(Waiting { result, then, .. }) =
            self.waiting.pop_front_if(|waiting| waiting.version <= self.everywhere)
        {
            self.go_on(then, result, cx);
        }
    }

    fn go_on(&mut self, then: Then, result: Result<(), Refusal>, cx: &mut Context) {
        match (then, result) {
            (Then::Answer(caller), result) => cx.post.answer(caller, result.map(|()| Answer::Done)),
            (Then::Join { caller, heartbeat, left }, result) => {
                self.join(caller.peer, *heartbeat, &left, cx);
                cx.post.answer(caller, result.map(|()| Answer::Done));
            }
            (Then::Append { origin, topic, queues, append }, Ok(())) => {
                cx.append_to_group_topic(origin, topic, queues, *append)
            }
            (Then::Append { origin, .. }, Err(refusal)) => {
                cx.post.answer_origin(origin, Err(refusal))
            }
        }
    }

    fn join(&mut self, peer: Peer, heartbeat: Heartbeat, left: &[Option<Role>], cx: &mut Context) {
        for membership in heartbeat.groups {
            let Some(group) = cx.catalog.group(&membership.group).map(|group| group.id) else {
                continue;
            };
            let role = Role::Consumer(group);
            if !left.iter().any(|left| left.as_ref().is_none_or(|left| *left == role))
                && self.roles.add(peer, role)
            {
                self.members.join(peer, group, heartbeat.client.clone(), membership, cx);
            }
        }
    }
}
