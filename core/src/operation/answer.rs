//! What shards and the coordinator answer.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Producer;
use super::{Batch, Client, Membership};
use crate::figures::{Figures, Shift};
use crate::store::QueueKey;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Appended(Receipt),
    Pulled(Pulled),
    Popped(Popped),
    /// The batches of which some message is still out.
    Renewed(Vec<Batch>),
    /// The token that a popped message has now.
    Token(i64),
    /// In wire form.
    Messages(Vec<Bytes>),
    Offset(u64),
    /// The store time of a message, if there is one.
    Time(Option<i64>),
    Locked(Vec<QueueKey>),
    Members(Vec<Arc<str>>),
    Described(Box<Description>),
    Report(Box<crate::operator::Report>),
    Figures(Box<Figures>),
    Reset(Vec<Shift>),
    Producers(Vec<Producer>),
    /// A member's reply to a consultation.
    Said(Bytes),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) queue_id: u16,
    /// A timer has none yet and gives 0. A half message gives its token.
    pub(crate) first_offset: u64,
    pub(crate) locators: SmallVec<u64, 1>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pulled {
    pub(crate) found: Found,
    /// Where the next pull should start.
    pub(crate) next: u64,
    /// What the queue holds.
    pub(crate) offsets: Range<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Found {
    /// In wire form, with no store host.
    Messages(Vec<Bytes>),
    NothingNew,
    /// There were messages, but none that the filter wants.
    NoMatch,
    /// The queue does not hold that offset.
    OutOfRange,
}

/// Messages of one queue, or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Popped {
    pub(crate) queue_id: u16,
    /// Each with its offset, in wire form and with its earlier deliveries counted.
    pub(crate) messages: Vec<(u64, Bytes)>,
    /// The time of the pop, which a change of invisibility must name.
    pub(crate) token: i64,
    /// How many of the queue's messages nobody has popped yet.
    pub(crate) backlog: u64,
}

/// A group's members, and what is wrong with them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) members: Vec<(Arc<Client>, Arc<Membership>)>,
    pub(crate) findings: Vec<String>,
}
