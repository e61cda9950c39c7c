//! What an operator is told. Times are on the wall clock, in milliseconds since the Unix epoch.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{GroupInfo, Handling, Histogram, Meters, QueueName, TimerCursor, TopicInfo};
pub use crate::figures::Shift;
use crate::operation::{Answer, Peer};

macro_rules! reports {
    ($($variant:ident($content:ty),)*) => {
        /// The answer to a [`Request`](super::Request). `try_into` gives what it holds.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        #[expect(missing_docs, reason = "each is what it holds")]
        pub enum Report {
            $($variant($content),)*
        }

        $(impl TryFrom<Report> for $content {
            type Error = ();

            fn try_from(report: Report) -> Result<Self, ()> {
                if let Report::$variant(content) = report { Ok(content) } else { Err(()) }
            }
        })*
    };
}

reports! {
    Done(()),
    Number(u64),
    Node(Node),
    Meters(Meters),
    Topics(Page<TopicInfo, String>),
    Groups(Page<GroupInfo, String>),
    Topic(TopicInfo),
    Group(GroupInfo),
    Census(Page<Crowd>),
    Summary(Summary),
    Volumes(Page<Volume>),
    Queues(Vec<Span>),
    Positions(Page<Position>),
    Backlog(Backlog),
    Shifts(Vec<Shift>),
    Sightings(Page<Sighting>),
    Timers(Page<Sighting, TimerCursor>),
    Transactions(Page<Undecided>),
}

impl From<Report> for Answer {
    fn from(report: Report) -> Self {
        Self::Report(Box::new(report))
    }
}

/// Part of a list.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Page<T, Cursor = u64> {
    /// This part. It may be empty though more follows.
    pub items: Vec<T>,
    /// Where to go on, unless this is the end.
    pub next: Option<Cursor>,
}

/// What this node is part of.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    /// The cluster's name.
    pub cluster: String,
    /// Its broker names.
    pub brokers: Vec<String>,
    /// Its shards.
    pub shards: Vec<u8>,
    /// How many workers this node has.
    pub workers: u16,
    /// How many topics there are.
    pub topics: usize,
    /// How many groups there are.
    pub groups: usize,
    /// How long messages are kept by default.
    pub retention_ms: i64,
    /// Whether a full store deletes its oldest messages, instead of refusing sends.
    pub drops_oldest: bool,
    /// Whether this node has been told to stop, and is passing its work on.
    pub is_leaving: bool,
    /// The nodes, the leaders and the replicas.
    pub replication: crate::survey::Survey,
    /// The time.
    pub now_ms: i64,
}

/// A connection of a client. It can only be compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Link(pub(crate) Peer);

/// Who is in a group, and who has left.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Crowd {
    /// The group's name.
    pub group: String,
    /// One for each connection.
    pub members: Vec<Member>,
    /// How often the members were told to share out the queues again.
    pub rebalances: u64,
    /// When the last few clients left, and their ids.
    pub departures: Vec<(i64, String)>,
    /// Each client id that several processes use, with their addresses.
    pub shared_ids: Vec<(String, Vec<String>)>,
    /// The members' client ids, by what they subscribe to.
    pub factions: Vec<Vec<String>>,
}

/// One connection of a consumer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Member {
    /// The connection.
    pub link: Link,
    /// The client's id.
    pub client: String,
    /// Where it connects from.
    pub address: SocketAddr,
    /// What the client says that it is written in.
    pub language: String,
    /// Whether it reads every queue for itself.
    pub broadcast: bool,
    /// Each topic with its filter.
    pub subscriptions: Vec<(String, String)>,
}

/// How a shard is doing. Counts of events are since its leader started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    /// What it fills on disk.
    pub bytes: u64,
    /// What all shards together may fill before sends are refused.
    pub budget_bytes: u64,
    /// Whether it refuses sends for lack of space.
    pub is_full: bool,
    /// How much of `bytes` is in segments that were written to in the last day.
    pub recent_bytes: u64,
    /// When the first of those was begun.
    pub recent_since_ms: Option<i64>,
    /// When its oldest message was stored.
    pub oldest_ms: Option<i64>,
    /// Messages sent to its topics.
    pub messages_in: u64,
    /// Messages handed to consumers.
    pub messages_out: u64,
    /// Pending timers, those of retries included.
    pub timers: u64,
    /// How far the firing of timers is behind.
    pub timers_late_ms: i64,
    /// Undecided transactions.
    pub transactions: u64,
    /// Transactions committed.
    pub commits: u64,
    /// Transactions rolled back.
    pub rollbacks: u64,
    /// Dead letters and redrives that are on their way to their topics.
    pub moves: u64,
    /// For the first 1,000 groups: the time from a message's delivery until it is acknowledged, or
    /// an offset past it is committed.
    pub acks: Vec<(String, Histogram)>,
}

/// What one shard has of a topic.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Volume {
    /// The topic's name.
    pub topic: String,
    /// How many messages its queues have ever had.
    pub total: u64,
    /// How many they hold, not counting dead letters that were dealt with.
    pub held: u64,
    /// The size of what they hold.
    pub bytes: u64,
    /// How many were sent to it since the shard's leader started, timers and half messages included.
    pub messages_in: u64,
    /// Their size.
    pub bytes_in: u64,
}

/// What a queue holds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Span {
    /// Its number.
    pub queue: u16,
    /// Its first offset.
    pub start: u64,
    /// The offset after its last.
    pub end: u64,
    /// How many messages that is, not counting dead letters that were dealt with.
    pub held: u64,
    /// Their size.
    pub bytes: u64,
}

/// Where a group is in a queue.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Position {
    /// The group's name.
    pub group: String,
    /// The queue.
    pub queue: QueueName,
    /// The first offset that it is not done with, or will start at. `None` if its client is to choose.
    pub offset: Option<u64>,
    /// Whether the broker keeps the group's offsets. One that broadcasts keeps its own.
    pub is_tracked: bool,
    /// Whether it has ever committed in the topic, without which retention does not wait for it.
    pub has_committed: bool,
    /// The offset after the queue's last.
    pub end: u64,
    /// The messages that it is not done with, whatever its filter.
    pub unread: u64,
    /// About how large those are.
    pub unread_bytes: u64,
    /// How many offsets were handed out and are not acknowledged or committed.
    pub in_flight: u64,
    /// How often the message at `offset` has been popped. `None` unless the group pops.
    pub attempts: Option<u32>,
    /// Who last pulled it.
    pub owner: Option<Link>,
    /// Whether the queue is new, and the group must first drain the old ones.
    pub is_withheld: bool,
    /// The group's traffic in the whole topic. Only the first queue has it.
    pub outflow: Option<Outflow>,
    /// Whether a member holds its lock, as ordered consumers do.
    pub is_locked: bool,
    /// For how long the offset is known not to have moved while messages were out.
    pub still_ms: Option<i64>,
    /// How things have gone lately.
    pub trend: Option<Trend>,
}

/// What a group has been handed of a topic since the shard's leader started.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Outflow {
    /// How many messages, repeats included.
    pub messages: u64,
    /// Their size.
    pub bytes: u64,
    /// How many it has sent back as failed.
    pub sent_back: u64,
}

/// What happened to a group and a queue in the last five to ten minutes, or as long as is known.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Trend {
    /// How long that is.
    pub span_ms: i64,
    /// How far the queue's end has moved.
    pub produced: u64,
    /// How far the group's offset has.
    pub consumed: u64,
}

/// What a group's filter wants of what it is not done with.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Backlog {
    /// How many messages.
    pub wanted: u64,
    /// Whether that is reckoned from the first of them, since they are too many to go through.
    pub is_estimate: bool,
    /// The first one's offset, and when it was stored.
    pub oldest: Option<(u64, i64)>,
}

/// A stored record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    /// In wire form: see [`Record`](crate::wire::Record).
    pub message: Bytes,
    /// What has become of it.
    pub standing: Standing,
    /// How each group stands to it, if it is in a queue and was found by key or locator.
    pub receptions: Vec<Reception>,
}

/// What has become of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It is in its queue.
    Queued,
    /// It is a dead letter that has been dealt with.
    Handled(Handling),
    /// It was in its queue, until retention ended.
    Expired,
    /// It is a timer that is yet to fire, at this time.
    Pending(i64, TimerCursor),
    /// It was a timer for this time, and was taken back.
    Cancelled(i64),
    /// It was a timer for this time, which has passed.
    Past(i64),
    /// It is a half message, about which its producers have been asked this often.
    Undecided(u32),
    /// It was a half message. A commit makes a copy that names it.
    Decided {
        /// Whether nothing stored after it has been deleted, so that no copy means a rollback.
        is_log_whole: bool,
    },
}

/// How one group stands to a message.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reception {
    /// The group's name.
    pub group: String,
    /// What is known.
    pub verdict: Verdict,
    /// Who has it, if it is [delivered](Verdict::Delivered) by a pull.
    pub owner: Option<Link>,
}

/// What the broker knows of a group and a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The group started further on.
    BeforeStart,
    /// The group's present filter does not want it.
    Filtered,
    /// An operator moved the group's offset past it.
    Skipped,
    /// The group has acknowledged it, or committed an offset past it.
    Consumed,
    /// It was handed out, and no more is known.
    Delivered,
    /// The group has not got that far, and it is not known to have been handed out.
    Waiting,
    /// The group has never committed an offset in the topic, as those that broadcast never do.
    Untracked,
}

/// A transaction without a decision.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Undecided {
    /// Its half message's locator.
    pub locator: u64,
    /// Its topic.
    pub topic: String,
    /// Who is asked about it.
    pub producer_group: String,
    /// How often one has been.
    pub checks: u32,
    /// When the next check is due. `None` once they have run out.
    pub next_check_ms: Option<i64>,
}
