//! What a producer tells its application.

use bytes::Bytes;

use super::{Half, MessageId};
use crate::client::{Error, Queue};

/// Names a send or a decision within its producer. They count up from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SendId(pub u64);

/// What a [`Producer`](super::Producer) reports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProducerEvent {
    /// One attempt of a send has failed. If [`Error::may_have_happened`], a copy may be stored.
    AttemptFailed {
        /// The send, or the first of those that shared the request.
        send: SendId,
        /// Where the attempt went.
        queue: Queue,
        /// Why it failed.
        error: Error,
    },
    /// A send has ended. Every send gets exactly one.
    Finished {
        /// The send.
        send: SendId,
        /// Where it is stored, or why not. If any attempt may have stored it, the error says so.
        result: Result<Sent, Error>,
    },
    /// A request is over, unless its send has failed. This can come before the send's end.
    Replied {
        /// The request.
        send: SendId,
        /// The reply's queue and [`Record`](crate::wire::Record).
        result: Result<(Queue, Bytes), Error>,
    },
    /// A broker has answered a decision, or failed to. In that case it will ask.
    Decided {
        /// The decision.
        send: SendId,
        /// How it went.
        result: Result<(), Error>,
    },
    /// A broker asks about a transaction of this producer's group.
    Asked {
        /// What to [`decide`](super::Producer::decide).
        half: Box<Half>,
        /// Its [`Record`](crate::wire::Record).
        record: Bytes,
    },
}

/// A send that a broker has acknowledged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sent {
    /// Where it is.
    pub queue: Queue,
    /// The offset of the message, or of the first in a batch. One that is delayed or part of a
    /// transaction gets its real offset later.
    pub offset: u64,
    /// The id of that message.
    pub message_id: MessageId,
    /// What takes a delayed message back. It may be kept, and used by another process.
    pub recall_handle: Option<String>,
    /// What decides a transaction's message.
    pub half: Option<Box<Half>>,
}
