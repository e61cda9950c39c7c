//! What an operator can ask of one shard.

use serde::{Deserialize, Serialize};

pub use crate::figures::ResetTo;

/// A question to a shard, or an order. Each names what its [`Report`](super::Report) holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Query {
    /// Its [`Summary`](super::Summary).
    Summary,
    /// A page of the [`Volume`](super::Volume)s of its topics that have had messages.
    Volumes {
        /// The cursor.
        from: u64,
    },
    /// The [`Span`](super::Span) of each queue of this topic.
    Queues(String),
    /// A page of [`Position`](super::Position)s.
    Positions {
        /// The only group wanted.
        group: Option<String>,
        /// The cursor.
        from: u64,
    },
    /// What this group has yet to consume of a queue: a [`Backlog`](super::Backlog).
    Backlog(String, QueueName),
    /// The offset of a queue's first message stored at or after this time, or else its end.
    OffsetAt(QueueName, i64),
    /// A page of a queue's messages, as [`Sighting`](super::Sighting)s. Dead letters that have been
    /// dealt with are left out.
    Read {
        /// The queue.
        queue: QueueName,
        /// The first offset wanted.
        from: u64,
        /// How many at most.
        limit: usize,
    },
    /// The newest records that have a key or an id, in whatever state: a page of sightings, which
    /// has a cursor if there may be more.
    Find {
        /// Where to look.
        topic: String,
        /// What for.
        key: String,
    },
    /// The record at this locator: a page of one sighting, or none.
    Load(u64),
    /// The pending timers, in the order in which they fire: a page of sightings, which may be short.
    Timers {
        /// The cursor.
        after: Option<TimerCursor>,
        /// How many at most.
        limit: usize,
    },
    /// Takes a timer back: `()`.
    CancelTimer {
        /// Its locator.
        locator: u64,
        /// Its topic.
        topic: String,
        /// Its message's id.
        id: String,
    },
    /// A page of [`Undecided`](super::Undecided) transactions, the oldest first.
    Transactions {
        /// The cursor.
        from: u64,
        /// How many at most.
        limit: usize,
    },
    /// Decides a transaction in its producer's place: `()`.
    Resolve {
        /// The half message's locator.
        locator: u64,
        /// Commit, or roll back.
        commit: bool,
    },
    /// Moves a group, online or not: each queue's [`Shift`](super::Shift).
    Reset {
        /// The group.
        group: String,
        /// The topic.
        topic: String,
        /// The only queue to move.
        queue: Option<u16>,
        /// Where to.
        to: ResetTo,
        /// Only say what would happen.
        dry_run: bool,
    },
    /// Notes that dead letters are dealt with: the number that had not been.
    Handle {
        /// Whose they are.
        group: String,
        /// Their offsets.
        offsets: Vec<u64>,
        /// What becomes of them.
        handling: Handling,
    },
    /// Lets a group that pops this queue have the message at this offset once more: `()`.
    Redeliver(String, QueueName, u64),
    /// Makes the message at this offset a dead letter of this group, and moves the group past it:
    /// the [`Shift`](super::Shift), in a list.
    Unblock(String, QueueName, u64),
}

impl Query {
    /// Whether carrying it out twice comes to the same as once, its report included.
    pub(crate) fn may_repeat(&self) -> bool {
        !matches!(
            self,
            Self::Resolve { .. }
                | Self::Handle { .. }
                | Self::Unblock(..)
                | Self::Reset { dry_run: false, .. }
        )
    }
}

/// A queue, within the shard that has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueName {
    /// The topic's name.
    pub topic: String,
    /// The queue's number.
    pub id: u16,
}

/// A place in the order of a shard's timers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimerCursor {
    /// The due time on the shard's own clock.
    pub clock_ms: i64,
    /// The timer's locator.
    pub locator: u64,
}

/// What an operator can do with a dead letter. It stays stored either way, until its retention ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handling {
    /// A copy goes to the group's retry topic, exactly once.
    Redriven,
    /// The group has been given the original again, by [`Query::Redeliver`].
    Redelivered,
    /// It is given up.
    Discarded,
}
