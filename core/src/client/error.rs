//! Why a request did not succeed.

use super::Address;
use crate::wire::code::reply;
use crate::wire::{BadField, FrameError};

/// Why a request did not succeed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No connection could be made, so nothing was sent.
    #[error("cannot connect to {address}: {cause}")]
    Unreachable {
        /// The server.
        address: Address,
        /// What the driver said.
        cause: String,
    },
    /// The connection ended before the reply came.
    #[error("lost the connection to {address}: {cause}")]
    ConnectionLost {
        /// The server.
        address: Address,
        /// What the driver said.
        cause: String,
    },
    /// No reply came in time.
    #[error("{0} did not answer in time")]
    TimedOut(Address),
    /// The server answered with an error.
    #[error("the server refused with code {code}: {}", remark.escape_debug())]
    Refused {
        /// One of [`reply`].
        code: i32,
        /// The server's own words.
        remark: String,
    },
    /// The reply does not follow the protocol.
    #[error("the server's reply is not RocketMQ's protocol: {0}")]
    Malformed(String),
    /// No broker offers the queue that is needed.
    #[error("the topic {0} does not exist, or has no usable queue")]
    NoRoute(String),
    /// The request could not succeed anywhere, so it was not made.
    #[error("{0}")]
    Invalid(String),
    /// The producer holds as many unfinished sends as it may. One must finish first.
    #[error("too many bytes are waiting to be sent")]
    Full,
    /// A send spent all of its time behind earlier ones to its queue, and was not made.
    #[error("earlier sends to the same queue took all of this one's time")]
    Overdue,
    /// A request was sent, and no consumer answered it in time.
    #[error("no consumer answered the request in time")]
    NoReply,
    /// A consumer has stopped without its brokers having heard of all that it did.
    #[error("some messages were unfinished or not committed, and may be delivered again")]
    Unsettled,
    /// The runtime that the client ran on has shut down.
    #[error("the client's runtime has shut down")]
    Closed,
}

impl Error {
    /// Whether the server may have carried the request out, so that a retry can duplicate it.
    pub fn may_have_happened(&self) -> bool {
        match self {
            Self::ConnectionLost { .. } | Self::TimedOut(_) | Self::Malformed(_) => true,
            Self::NoReply | Self::Unsettled | Self::Closed => true,
            Self::Refused { code, .. } => {
                *code == reply::SYSTEM_ERROR || reply::STORED_UNSAFELY.contains(code)
            }
            Self::Unreachable { .. } | Self::NoRoute(_) | Self::Invalid(_) => false,
            Self::Full | Self::Overdue => false,
        }
    }

    /// Whether the same request can succeed later, or on another broker.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused { code, .. } => {
                self.may_have_happened()
                    || matches!(
                        *code,
                        reply::SYSTEM_BUSY
                            | reply::SERVICE_NOT_AVAILABLE
                            | reply::TOPIC_NOT_EXIST
                            | reply::GO_AWAY
                    )
            }
            Self::Invalid(_) | Self::Malformed(_) | Self::Unsettled | Self::Closed => false,
            _ => true,
        }
    }

    /// Whether the server refused the credentials, or does not let their user do this.
    pub fn is_denied(&self) -> bool {
        self.has_code(reply::NO_PERMISSION)
    }

    /// Whether the server refused with this one of the [`reply`] codes.
    pub fn has_code(&self, expected: i32) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == expected)
    }
}

impl From<FrameError> for Error {
    fn from(error: FrameError) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<BadField> for Error {
    fn from(error: BadField) -> Self {
        Self::Malformed(error.to_string())
    }
}
