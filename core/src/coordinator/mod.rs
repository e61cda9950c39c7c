//! The one owner of the catalog and of who is connected in which role. It lives beside shard 0.
//!
//! It answers only once every worker has seen the catalog that it decided against. So a client that
//! hears "done" may ask any worker next.

mod clients;
mod disputes;
mod edits;
mod members;
mod roles;
mod tuning;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub(crate) use disputes::{Dispute, Disputes};
use rand::seq::IndexedRandom;

use self::edits::Editor;
use self::members::Members;
use self::roles::Roles;
use crate::Moment;
use crate::catalog::{Catalog, Topic, TopicSettings};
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
    /// The version that each worker has reached.
    seen: Vec<u64>,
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
    pub(crate) fn new(catalog: &Catalog, cx: &Context) -> Self {
        Self {
            decided: catalog.clone(),
            seen: vec![catalog.version(); cx.config.workers.into()],
            waiting: VecDeque::new(),
            roles: Roles::default(),
            clients: BTreeMap::new(),
            members: Members::new(cx.now.monotonic),
        }
    }

    pub(crate) fn handle(&mut self, op: CoordinatorOp, shard: &mut Shard, cx: &mut Context) {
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
            CoordinatorOp::Seen(worker, version) => self.seen[usize::from(worker.0)] = version,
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

    pub(crate) fn turn(&mut self, cx: &mut Context) {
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
        let everywhere = self.seen.iter().copied().min().unwrap_or(0);
        while let Some(Waiting { result, then, .. }) =
            self.waiting.pop_front_if(|waiting| waiting.version <= everywhere)
        {
            match (then, result) {
                (Then::Answer(caller), result) => {
                    cx.post.answer(caller, result.map(|()| Answer::Done))
                }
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
