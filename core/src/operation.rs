//! What clients can ask of the broker, and what it answers, in no wire protocol's terms.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::catalog::{GroupId, GroupSettings, Start, TopicSettings};
use crate::filter::{Expression, Filter};
use crate::store::QueueKey;
use crate::{ConnectionId, WorkerId};

/// A connection, anywhere in the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Peer {
    pub(crate) worker: WorkerId,
    pub(crate) connection: ConnectionId,
}

/// Where an answer goes. Whoever is given a caller answers it exactly once, even after a hang-up,
/// because that is what frees its slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Caller {
    pub(crate) peer: Peer,
    pub(crate) slot: u32,
}

/// A request to the shard of one topic.
#[derive(Debug)]
pub(crate) enum ShardOp {
    Append(Caller, Append),
    Pull(Caller, Pull),
    /// With a caller, it is answered once durable.
    Commit {
        caller: Option<Caller>,
        group: GroupId,
        queue: QueueKey,
        offset: u64,
    },
    /// Where the group is, or should start if `or_start`.
    GroupOffset {
        caller: Caller,
        group: GroupId,
        queue: QueueKey,
        or_start: bool,
    },
    Inspect(Caller, QueueKey, Inspect),
    Lock(Caller, Locks),
    Unlock(Caller, Locks),
    /// Answer this connection's held pulls now.
    Release(Peer),
}

/// Messages for one queue, to be stored at consecutive offsets.
#[derive(Debug)]
pub(crate) struct Append {
    pub(crate) queue: QueueKey,
    pub(crate) sys_flag: i32,
    pub(crate) reconsume_times: i32,
    pub(crate) born_ms: i64,
    pub(crate) born_host: SocketAddr,
    pub(crate) messages: SmallVec<[Draft; 1]>,
}

/// One message, checksummed by the worker that received it.
#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) flag: i32,
    pub(crate) body: Bytes,
    pub(crate) body_crc: u32,
    pub(crate) properties: Bytes,
    pub(crate) tag_hash: u32,
}

#[derive(Debug)]
pub(crate) struct Pull {
    pub(crate) group: GroupId,
    pub(crate) broadcast: bool,
    pub(crate) queue: QueueKey,
    pub(crate) offset: i64,
    pub(crate) filter: Filter,
    pub(crate) max_messages: usize,
    /// Exceeded only by a single message.
    pub(crate) max_bytes: usize,
    /// How long to wait if there is nothing new.
    pub(crate) hold: Duration,
}

/// A question about a queue itself.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Inspect {
    MinOffset,
    MaxOffset,
    /// The first message stored at or after a time.
    FirstAt(i64),
    /// The last message stored at or before a time.
    LastAt(i64),
    EarliestTime,
}

#[derive(Debug)]
pub(crate) struct Locks {
    pub(crate) group: GroupId,
    pub(crate) client: Arc<str>,
    pub(crate) queues: Vec<QueueKey>,
}

/// A request to the owner of the catalog and of group membership.
#[derive(Debug)]
pub(crate) enum CoordinatorOp {
    Edit(Caller, Edit),
    Heartbeat(Caller, Heartbeat),
    /// Ends the connection's membership of one group, or of all.
    Leave(Peer, Option<GroupId>),
    /// With `wait`, an empty group is not reported while its members may not have heard of a restart.
    Members {
        caller: Caller,
        group: GroupId,
        wait: bool,
    },
    /// A worker's copy of the catalog has reached this version.
    Seen(WorkerId, u64),
}

/// A change to the catalog, answered once every worker sees it.
#[derive(Debug)]
pub(crate) enum Edit {
    /// Makes the topic unless it exists.
    EnsureTopic(String, TopicSettings),
    EnsureGroup(String),
    /// The attributes are edits to those that there are.
    PutTopic(String, TopicSettings),
    PutGroup(String, GroupSettings),
    DeleteTopics(Vec<String>),
    DeleteGroups {
        names: Vec<String>,
        keep_offsets: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Heartbeat {
    pub(crate) client: Arc<str>,
    pub(crate) groups: Vec<Membership>,
}

#[derive(Debug)]
pub(crate) struct Membership {
    pub(crate) group: String,
    pub(crate) broadcast: bool,
    pub(crate) start: Start,
    /// Each topic with its filter and that filter's version.
    pub(crate) topics: Vec<(String, Expression, i64)>,
}

#[derive(Debug)]
pub(crate) enum Answer {
    Done,
    Appended {
        queue_id: u16,
        first_offset: u64,
        locators: SmallVec<[u64; 1]>,
    },
    Pulled(Pulled),
    Offset(u64),
    /// The store time of a message, if there is one.
    Time(Option<i64>),
    Locked(Vec<QueueKey>),
    Members(Vec<Arc<str>>),
}

#[derive(Debug)]
pub(crate) struct Pulled {
    pub(crate) found: Found,
    /// Where the next pull should start.
    pub(crate) next: u64,
    /// What the queue holds.
    pub(crate) offsets: Range<u64>,
}

#[derive(Debug)]
pub(crate) enum Found {
    /// In wire form, with no store host.
    Messages(Vec<Bytes>),
    NothingNew,
    /// There were messages, but none that the filter wants.
    NoMatch,
    /// The queue does not hold that offset.
    OutOfRange,
}

/// Why a request was not carried out. The text is for the client's user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    BadMessage(String),
    #[error("{0}")]
    BadFilter(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    NoTopic(String),
    #[error("{0}")]
    NoGroup(String),
    /// It may work later: the broker is full, busy or stopping.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
    #[error("the group has no offset in this queue")]
    NoOffset,
    #[error("the group has no subscription to this topic; a heartbeat gives it one")]
    NoSubscription,
    #[error("the pull is for a newer subscription than the last heartbeat had")]
    StaleSubscription,
}

impl Refusal {
    pub(crate) fn no_topic(name: &str) -> Self {
        Self::NoTopic(format!("the topic {} does not exist", Quoted(name)))
    }

    pub(crate) fn no_group(name: &str) -> Self {
        Self::NoGroup(format!("the group {} does not exist", Quoted(name)))
    }

    pub(crate) fn disk_full() -> Self {
        Self::Unavailable("the broker's disk is full".into())
    }

    pub(crate) fn stopping() -> Self {
        Self::Unavailable("the broker is stopping".into())
    }
}

impl From<crate::store::Unreadable> for Refusal {
    fn from(error: crate::store::Unreadable) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A client's text, made short and harmless for a remark or a log line.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(255)];
        write!(f, "{shown:?}{}", if shown.len() < self.0.len() { "..." } else { "" })
    }
}
