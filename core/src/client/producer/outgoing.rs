//! One request's worth of messages, from when it is accepted until it has a result.

use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{MessageId, QueueChoice, SendId};
use crate::Moment;
use crate::client::calls::{self, Call};
use crate::client::routes::TopicIndex;
use crate::client::{Error, Queue, TopicRoute, java};
use crate::wire::code::request;
use crate::wire::{FrameWriter, batch};

/// Charged for each message beside its bytes, so that tiny ones are bounded too.
const MESSAGE_OVERHEAD_BYTES: usize = 512;

#[derive(Debug)]
pub(super) struct Outgoing {
    pub(super) topic: TopicIndex,
    pub(super) choice: QueueChoice,
    pub(super) kind: Kind,
    pub(super) items: SmallVec<Item, 1>,
    /// What the items take as a batch.
    pub(super) bytes: usize,
    pub(super) born_ms: i64,
    pub(super) attempts: u32,
    /// Set once it has a route.
    pub(super) deadline: Moment,
    pub(super) failed_on: Option<Queue>,
    /// The last failure, unless an earlier one may have stored the message.
    pub(super) error: Option<Error>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Plain sends, of which there may come to be several.
    Gathering,
    /// One message that no batch may hold, with its `sysFlag`.
    Alone(i32),
    /// The application's own batch, which is one send.
    Batch,
    /// The answer to a request, with its `sysFlag`.
    Reply(i32),
}

#[derive(Debug)]
pub(super) struct Item {
    pub(super) send: SendId,
    pub(super) id: MessageId,
    pub(super) properties: Vec<u8>,
    pub(super) body: Bytes,
}

impl Item {
    fn in_batch(&self) -> batch::Item<'_> {
        batch::Item { flag: 0, body: &self.body, properties: &self.properties }
    }
}

impl Outgoing {
    pub(super) fn new(choice: QueueChoice, kind: Kind, items: SmallVec<Item, 1>) -> Self {
        Self {
            topic: 0,
            choice,
            kind,
            bytes: items.iter().map(|item| item.in_batch().encoded_len()).sum(),
            items,
            born_ms: 0,
            attempts: 0,
            deadline: Moment::NEVER,
            failed_on: None,
            error: None,
        }
    }

    /// The memory that it stands for.
    pub(super) fn charge(&self) -> usize {
        self.bytes + MESSAGE_OVERHEAD_BYTES * self.items.len()
    }

    /// Takes in a later send, if the two may share a request of up to `max_bytes`. They also share
    /// the earlier deadline, which may cost the later one `slack` of its time.
    pub(super) fn absorb(&mut self, other: &mut Self, max_bytes: usize, slack: Duration) -> bool {
        let fits = (self.kind, other.kind) == (Kind::Gathering, Kind::Gathering)
            && self.bytes + other.bytes <= max_bytes
            && other.deadline <= self.deadline + slack
            && self.choice == other.choice;
        if fits {
            self.bytes += other.bytes;
            self.items.append(&mut other.items);
        }
        fits
    }

    pub(super) fn is_gathered(&self) -> bool {
        self.kind == Kind::Gathering && self.items.len() > 1
    }

    /// The sends that were gathered, each by itself.
    pub(super) fn split(self) -> impl DoubleEndedIterator<Item = Self> {
        let Self { topic, choice, born_ms, deadline, error, items, .. } = self;
        items.into_iter().map(move |item| {
            let alone = Self::new(choice.clone(), Kind::Alone(0), [item].into());
            Self { topic, born_ms, deadline, error: error.clone(), ..alone }
        })
    }

    /// The first message of each send.
    pub(super) fn sends(&self) -> &[Item] {
        if self.kind == Kind::Batch { &self.items[..1] } else { &self.items }
    }

    /// Turns a key into its queue, so that all attempts go to that one.
    pub(super) fn pin(&mut self, route: &TopicRoute) {
        if let QueueChoice::ByKey(key) = &self.choice
            && let Some(at) =
                (java::hash_code(key).unsigned_abs() as usize).checked_rem(route.writable.len())
        {
            self.choice = QueueChoice::Exactly(route.writable[at].clone());
        }
    }

    /// The queue of the next attempt.
    pub(super) fn choose(&self, route: &TopicRoute, next_queue: &mut usize) -> Option<Queue> {
        if let QueueChoice::Exactly(queue) = &self.choice {
            return Some(queue.clone());
        }
        let queues = &route.writable;
        let first = next_queue.checked_rem(queues.len())?;
        let untried = |at: &usize| {
            self.failed_on.as_ref().is_none_or(|it| it.broker_name != queues[*at].broker_name)
        };
        let at = (first..queues.len()).chain(0..first).find(untried).unwrap_or(first);
        *next_queue = at + 1;
        Some(queues[at].clone())
    }

    /// The request, which copies each body straight into the connection's buffer.
    pub(super) fn request<'a>(&'a self, group: &'a str, queue: &'a Queue) -> impl Call + 'a {
        let (first, batch) = (&self.items[0], self.kind == Kind::Batch || self.is_gathered());
        let sys_flag = match self.kind {
            Kind::Alone(sys_flag) | Kind::Reply(sys_flag) => sys_flag,
            Kind::Gathering | Kind::Batch => 0,
        };
        let (born_ms, properties, body) = (self.born_ms, &first.properties, &first.body);
        let send = calls::Send { group, queue, born_ms, sys_flag, properties, batch, body };
        let is_reply = matches!(self.kind, Kind::Reply(_));
        let code = if is_reply { request::SEND_REPLY_SHORT } else { send.code() };
        (code, move |frame: FrameWriter<'_>| {
            if !batch {
                return send.write(frame);
            }
            let mut stamp = Vec::new();
            first.id.stamp(&mut stamp);
            let header = calls::Send { properties: &stamp, ..send }.header(frame);
            let out = header.end_before_body(self.bytes);
            out.reserve(self.bytes);
            self.items.iter().for_each(|item| item.in_batch().encode(out));
        })
    }
}
