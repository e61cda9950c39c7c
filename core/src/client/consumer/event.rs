//! What a consumer hands to its application.

use bytes::Bytes;

use super::holding::HoldingId;
use crate::client::{Error, Queue};
use crate::wire::Record;

/// A message for the application, which stays unfinished until its ticket comes back.
#[derive(Debug, Clone)]
pub struct Delivery {
    /// Where it is.
    pub queue: Queue,
    /// Its place in the queue.
    pub offset: u64,
    /// For [`Consumer::finish`](super::Consumer::finish).
    pub ticket: Ticket,
    pub(super) record: Bytes,
    /// Its failures that the broker has not heard of.
    pub(super) failures: u32,
}

impl Delivery {
    /// The message as it is stored.
    pub fn record(&self) -> Record<'_> {
        Record::parse(&mut &self.record[..]).expect("it was parsed when it arrived")
    }

    /// The bytes of that record.
    pub fn record_bytes(&self) -> &Bytes {
        &self.record
    }

    /// 1 for a message's first delivery, and one more after each failure.
    pub fn attempt(&self) -> u32 {
        (self.record().reconsume_times.max(0) as u32 + 1).saturating_add(self.failures)
    }
}

/// Names a [`Delivery`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(super) holding: HoldingId,
    pub(super) epoch: u32,
    pub(super) offset: u64,
}

/// What a [`Consumer`](super::Consumer) reports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ConsumerEvent {
    /// This member starts to read a queue.
    Gained {
        /// The queue.
        queue: Queue,
        /// Where it starts.
        offset: u64,
    },
    /// This member has let go of a queue that it had gained, or of a message that it had popped.
    Lost {
        /// The queue.
        queue: Queue,
        /// How it went.
        reason: Loss,
    },
    /// Everything below an offset is finished. A broadcasting application keeps this for its next
    /// start, since no broker does.
    Committed {
        /// The queue.
        queue: Queue,
        /// The first message that is not finished.
        offset: u64,
        /// False if the commit was only sent, and may be lost.
        confirmed: bool,
    },
    /// The broker or a seek has sent this member to another place in a queue.
    OffsetMoved {
        /// The queue.
        queue: Queue,
        /// Where it asked to read.
        from: u64,
        /// Where it reads now.
        to: u64,
    },
    /// A request has failed. The consumer tries again by itself.
    Failed(Error),
    /// The last event, after [`stop`](super::Source::stop). All connections are closed.
    Stopped,
}

/// How a queue was given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// All that was delivered is finished and committed.
    HandedOver,
    /// Something was unfinished or the last commit is not confirmed, so messages may come again.
    Dropped,
    /// Its lock was refused or could not be renewed in time, so messages may come again.
    LockLost,
}
