//! How a consumer behaves.

use std::time::Duration;

use super::{Filter, Strategy};
use crate::client::{Address, Queue, RouteHabits};
use crate::wire::body::MessageModel;

/// What a [`Consumer`](super::Consumer) reads, and how.
#[derive(Debug, Clone)]
pub struct ConsumerOptions {
    /// Where to ask for routes. They are tried in turn.
    pub name_servers: Vec<Address>,
    /// The group, whose members must all subscribe alike.
    pub group: String,
    /// This member's name, which no other may have.
    pub client_id: String,
    /// Each topic, with what is wanted of it.
    pub subscriptions: Vec<(String, Filter)>,
    /// Whether members share the queues or each read them all.
    pub model: MessageModel,
    /// Whether each queue gives one message at a time, to the one member that has its lock.
    pub ordered: bool,
    /// Where to start in a queue for which there is no offset.
    pub start: Start,
    /// How members share the queues. All must use the same.
    pub strategy: Strategy,
    /// Whether a clustering member reads the group's retry topic too. Stock members count on it.
    pub retry_topic: bool,
    /// Where a broadcasting member resumes: the offsets that it last reported as committed.
    pub local_offsets: Vec<(Queue, u64)>,
    /// How often a failed message is retried before it becomes a dead letter. Without it, an ordered
    /// message is retried for ever, and any other as often as its group allows, or 16 times.
    pub max_retries: Option<u32>,
    /// How long a popped message stays hidden from the group after its member was last heard from.
    pub invisible: Duration,
    /// The most messages of one pull.
    pub pull_messages: u32,
    /// Past this many unfinished messages, a queue is not pulled.
    pub buffer_messages: usize,
    /// Past this many bytes that the application has not taken, a queue is not pulled.
    pub buffer_bytes: usize,
    /// Timing, and the care taken over commits and hand-overs.
    pub habits: ConsumerHabits,
}

/// A place in a queue. For a new group, a broker may decide for itself instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// At the oldest message.
    First,
    /// After the newest message.
    Last,
    /// At the first message stored at or after these milliseconds since the Unix epoch.
    Time(i64),
    /// At this offset, or the nearest that the queue has.
    Offset(u64),
}

/// A consumer's timing, and the care that it takes over commits and hand-overs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConsumerHabits {
    /// How eagerly routes are kept fresh.
    pub routes: RouteHabits,
    /// How often brokers are told that this member is alive.
    pub heartbeat_every: Duration,
    /// How often the members are listed without a broker saying that they changed.
    pub rebalance_every: Duration,
    /// The longest wait before asking again for members, a start offset or a lock.
    pub retry_within: Duration,
    /// The shortest time between two commits of a queue's offset.
    pub commit_every: Duration,
    /// Whether commits wait for an answer. If not, they go oneway and along with pulls.
    pub confirm_commits: bool,
    /// Whether pulls carry the filter, and so need no heartbeat to have arrived.
    pub self_contained_pulls: bool,
    /// How long unordered members wait for each other when a queue changes hands: the old owner
    /// for its application to finish, the new one for the old one to commit and unlock. At zero a
    /// queue is dropped and taken at once, and what was not committed is delivered again.
    pub handover: Duration,
}

impl ConsumerHabits {
    /// Those of RocketMQ's Java push consumer.
    pub const STOCK: Self = Self {
        routes: RouteHabits::STOCK,
        heartbeat_every: Duration::from_secs(30),
        rebalance_every: Duration::from_secs(20),
        retry_within: Duration::from_secs(20),
        commit_every: Duration::from_secs(5),
        confirm_commits: false,
        self_contained_pulls: false,
        handover: Duration::ZERO,
    };
}

impl Default for ConsumerHabits {
    fn default() -> Self {
        Self {
            routes: RouteHabits::default(),
            retry_within: Duration::from_secs(1),
            commit_every: Duration::from_secs(1),
            confirm_commits: true,
            self_contained_pulls: true,
            handover: Duration::from_secs(5),
            ..Self::STOCK
        }
    }
}

impl ConsumerOptions {
    /// An unordered member of a clustering group that starts at the oldest message.
    pub fn new(name_servers: Vec<Address>, group: &str, client_id: &str) -> Self {
        Self {
            name_servers,
            group: group.into(),
            client_id: client_id.into(),
            subscriptions: Vec::new(),
            model: MessageModel::Clustering,
            ordered: false,
            start: Start::First,
            strategy: Strategy::Average,
            retry_topic: true,
            local_offsets: Vec::new(),
            max_retries: None,
            invisible: Duration::from_secs(30),
            pull_messages: 32,
            buffer_messages: 1000,
            buffer_bytes: 4 << 20,
            habits: ConsumerHabits::default(),
        }
    }

    /// Adds a topic. `tags` is `*` for all messages, or tags joined by `||`.
    pub fn subscribe(mut self, topic: &str, tags: &str) -> Self {
        self.subscriptions.push((topic.into(), Filter::Tags(tags.into())));
        self
    }

    /// Behaves as RocketMQ's Java push consumer does.
    pub fn with_stock_habits(self) -> Self {
        Self { habits: ConsumerHabits::STOCK, ..self }
    }

    pub(super) fn is_clustering(&self) -> bool {
        self.model == MessageModel::Clustering
    }

    /// Whether a queue may be read only under its lock.
    pub(super) fn needs_lock(&self) -> bool {
        self.is_clustering() && self.ordered
    }

    /// Whether locks are taken, if only to tell when a hand-over is complete.
    pub(super) fn takes_lock(&self) -> bool {
        self.is_clustering() && (self.ordered || !self.habits.handover.is_zero())
    }
}
