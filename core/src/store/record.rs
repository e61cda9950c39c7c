//! The records of an entry: `checksum | length | kind | payload`.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::Home;
use crate::catalog::TopicId;
use crate::wire::Record;

pub(super) const PREFIX_BYTES: usize = 9;

/// The record's prefix, a topic id and a tag hash stand before a message's wire form.
const WIRE_AT: usize = PREFIX_BYTES + 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(super) enum Kind {
    Message = 1,
    Control = 2,
    Timer = 3,
    Half = 4,
    Recall = 5,
}

/// Where a stored message waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// In its queue, for consumers.
    Queue,
    /// For its time.
    Timer(Due),
    /// For its transaction's decision, and then for its time.
    Half(Due),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Due {
    /// On the shard's clock.
    pub(crate) clock_ms: i64,
    /// The instant that the producer named, or 0 if it named a delay.
    pub(crate) wall_ms: i64,
}

/// The order in which timers fire.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TimerKey {
    pub(crate) due_ms: i64,
    pub(crate) locator: u64,
    /// False for the timer's recall, which so comes just before it.
    pub(crate) fires: bool,
}

/// What the log keeps around a message's wire form.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wrapping<'a> {
    pub(crate) placement: Placement,
    pub(crate) topic: TopicId,
    pub(crate) tag_hash: u32,
    pub(crate) key_hashes: &'a [u32],
}

impl Wrapping<'_> {
    /// The length of the record that holds `wire_len` bytes of message.
    pub(crate) fn record_len(&self, wire_len: usize) -> usize {
        let due_len = if self.placement == Placement::Queue { 0 } else { 16 };
        WIRE_AT + wire_len + due_len + 4 * self.key_hashes.len()
    }

    pub(super) fn kind(&self) -> Kind {
        match self.placement {
            Placement::Queue => Kind::Message,
            Placement::Timer(_) => Kind::Timer,
            Placement::Half(_) => Kind::Half,
        }
    }

    #[inline]
    pub(super) fn write(&self, message: &Record, out: &mut impl BufMut) {
        out.put_u32(self.topic.0);
        out.put_u32(self.tag_hash);
        message.encode(out);
        if let Placement::Timer(due) | Placement::Half(due) = self.placement {
            out.put_i64(due.clock_ms);
            out.put_i64(due.wall_ms);
        }
        self.key_hashes.iter().for_each(|hash| out.put_u32(*hash));
    }
}

/// Takes a timer back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Recall {
    pub(crate) due_ms: i64,
    pub(crate) locator: u64,
    /// The length of the timer's record.
    pub(crate) timer_len: u32,
}

impl Recall {
    pub(super) const PAYLOAD_BYTES: usize = 20;

    pub(super) fn write(self, out: &mut impl BufMut) {
        out.put_i64(self.due_ms);
        out.put_u64(self.locator);
        out.put_u32(self.timer_len);
    }
}

/// An intact record.
#[derive(Debug)]
pub(crate) enum Logged<'a> {
    Message(Stored<'a>),
    Recall(Recall),
    /// Any other change of state, packed by the shard.
    Control(&'a [u8]),
}

impl<'a> Logged<'a> {
    #[inline]
    pub(crate) fn read(record: &'a [u8]) -> Self {
        let mut payload = &record[PREFIX_BYTES..];
        let kind =
            Kind::from_repr(record[PREFIX_BYTES - 1]).expect("an intact record has a known kind");
        match kind {
            Kind::Control => return Self::Control(payload),
            Kind::Recall => {
                let (due_ms, locator) = (payload.get_i64(), payload.get_u64());
                return Self::Recall(Recall { due_ms, locator, timer_len: payload.get_u32() });
            }
            Kind::Message | Kind::Timer | Kind::Half => {}
        }
        let (topic, tag_hash) = (TopicId(payload.get_u32()), payload.get_u32());
        let message = Record::parse(&mut payload).expect("an intact record holds a message");
        let mut due = || Due { clock_ms: payload.get_i64(), wall_ms: payload.get_i64() };
        let placement = match kind {
            Kind::Timer => Placement::Timer(due()),
            Kind::Half => Placement::Half(due()),
            _ => Placement::Queue,
        };
        Self::Message(Stored { placement, topic, tag_hash, message, key_hashes: payload })
    }

    /// The record's place among the timers, if it has one.
    pub(super) fn timer_key(&self) -> Option<TimerKey> {
        match self {
            Self::Message(stored) => stored.timer_key(),
            Self::Recall(Recall { due_ms, locator, .. }) => {
                Some(TimerKey { due_ms: *due_ms, locator: *locator, fires: false })
            }
            Self::Control(_) => None,
        }
    }
}

/// A message as the log has it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub(crate) placement: Placement,
    pub(crate) topic: TopicId,
    pub(crate) tag_hash: u32,
    pub(crate) message: Record<'a>,
    key_hashes: &'a [u8],
}

impl<'a> Stored<'a> {
    /// Reads a record that an index or a [`Load`](super::Load) gave as a message.
    pub(crate) fn read(record: &'a [u8]) -> Self {
        let Logged::Message(stored) = Logged::read(record) else {
            panic!("the record is a message")
        };
        stored
    }

    /// The wire form within such a record.
    pub(crate) fn wire_within(record: &[u8]) -> &[u8] {
        &record[WIRE_AT..][..(&record[WIRE_AT..]).get_u32() as usize]
    }

    /// Cuts such a record down to its wire form.
    pub(crate) fn wire_form(mut record: Bytes) -> Bytes {
        record.truncate(WIRE_AT + Self::wire_within(&record).len());
        record.advance(WIRE_AT);
        record
    }

    pub(crate) fn queue(&self) -> super::QueueKey {
        super::QueueKey { topic: self.topic, id: self.message.queue_id as u16 }
    }

    pub(crate) fn key_hashes(&self) -> impl Iterator<Item = u32> + use<'a> {
        self.key_hashes.as_chunks().0.iter().map(|hash| u32::from_be_bytes(*hash))
    }

    pub(crate) fn timer_key(&self) -> Option<TimerKey> {
        let Placement::Timer(due) = self.placement else { return None };
        Some(TimerKey { due_ms: due.clock_ms, locator: self.message.locator, fires: true })
    }
}

/// The length of the record that `bytes` starts with, by its own account.
pub(super) fn claimed_len(bytes: &[u8]) -> Option<usize> {
    Some(PREFIX_BYTES + bytes.get(4..8)?.get_u32() as usize)
}

/// Whether the record that `prefix` starts says that it holds a message.
pub(super) fn claims_message(prefix: &[u8]) -> bool {
    let kind = prefix.get(PREFIX_BYTES - 1).and_then(|kind| Kind::from_repr(*kind));
    matches!(kind, Some(Kind::Message | Kind::Timer | Kind::Half))
}

/// The kind and payload of an intact record.
pub(super) fn contents(record: &[u8]) -> (Kind, &[u8]) {
    (Kind::from_repr(record[PREFIX_BYTES - 1]).expect("a known kind"), &record[PREFIX_BYTES..])
}

/// Fills in the checksum and length of a record whose kind and payload are in place.
pub(super) fn seal(home: Home, position: u64, record: &mut [u8]) {
    let payload_len = (record.len() - PREFIX_BYTES) as u32;
    record[4..8].copy_from_slice(&payload_len.to_be_bytes());
    let checksum = home.checksum(position, &record[4..]);
    record[..4].copy_from_slice(&checksum.to_be_bytes());
}

/// Whether `record` is exactly what was written at `position`.
pub(super) fn is_intact(home: Home, position: u64, mut record: &[u8]) -> bool {
    claimed_len(record) == Some(record.len()) && record.get_u32() == home.checksum(position, record)
}
