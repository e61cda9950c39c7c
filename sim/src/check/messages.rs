//! Every message of a run. A body follows from its serial number, so none has to be kept.

use std::sync::LazyLock;

use gantry_core::wire::{Record, body_crc, properties};
use gantry_core::{Moment, Set};
use rand::RngExt;

use super::{Rule, Verdict};
use crate::random;

/// A body starts with its serial number.
pub(crate) const MIN_BODY_BYTES: usize = size_of::<u64>();

/// More than a stored record has besides its body.
pub(super) const RECORD_OVERHEAD_BYTES: u64 = 400;

/// What bodies are cut from. Its length is a prime, so that they do not line up with disk blocks.
static FILLER: LazyLock<[u8; 8191]> = LazyLock::new(|| random::stream(0, "filler").random());

/// A message's number within the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Serial(pub(super) usize);

impl Serial {
    fn filler(self, mut len: usize) -> impl Iterator<Item = &'static [u8]> {
        let mut start = self.0 * 61 % FILLER.len();
        std::iter::from_fn(move || {
            let piece = &FILLER[start..FILLER.len().min(start + len)];
            (start, len) = (0, len - piece.len());
            (!piece.is_empty()).then_some(piece)
        })
    }
}

#[derive(Debug)]
pub(super) struct Message {
    pub(super) topic: usize,
    len: usize,
    tag: Option<usize>,
    pub(super) made_at: Moment,
    /// How often it reached the broker.
    pub(super) attempts: u32,
    /// At how many offsets it has been seen.
    pub(super) copies: u32,
    pub(super) acknowledged: bool,
    /// It was acknowledged without a sync, shortly before the power went.
    pub(super) at_risk: bool,
}

impl Message {
    /// The most that its copies can take in the log.
    pub(super) fn stored_bytes(&self) -> u64 {
        (self.len as u64 + RECORD_OVERHEAD_BYTES) * u64::from(self.attempts)
    }
}

/// The tags that a reader wants. Without any, it wants everything.
#[derive(Debug, Clone, Default)]
pub(super) struct Filter(Vec<usize>);

#[derive(Debug, Default)]
pub(super) struct Messages {
    pub(super) all: Vec<Message>,
    tags: Set<String>,
}

impl Messages {
    /// Registers a message, and returns its body.
    pub(super) fn make(
        &mut self,
        now: Moment,
        topic: usize,
        len: usize,
        tag: Option<&str>,
    ) -> Vec<u8> {
        let serial = Serial(self.all.len());
        let tag = tag.map(|tag| self.tag_number(tag));
        self.all.push(Message {
            topic,
            len,
            tag,
            made_at: now,
            attempts: 0,
            copies: 0,
            acknowledged: false,
            at_risk: false,
        });
        let mut body = Vec::with_capacity(len);
        body.extend((serial.0 as u64).to_le_bytes());
        serial.filler(len - MIN_BODY_BYTES).for_each(|piece| body.extend_from_slice(piece));
        body
    }

    /// The message that a body claims to be.
    pub(super) fn named_by(&self, body: &[u8]) -> Option<Serial> {
        let serial = usize::try_from(u64::from_le_bytes(*body.first_chunk()?)).ok()?;
        (serial < self.all.len()).then_some(Serial(serial))
    }

    /// The message that a record is, in every byte.
    pub(super) fn identify(&self, record: &Record, topic: usize) -> Verdict<Serial> {
        let intact = |serial: &Serial| {
            let Message { len, tag, .. } = self.all[serial.0];
            let mut rest = &record.body[MIN_BODY_BYTES..];
            let mut next_is = |piece: &[u8]| rest.split_off(..piece.len()) == Some(piece);
            self.all[serial.0].topic == topic
                && record.body.len() == len
                && serial.filler(len - MIN_BODY_BYTES).all(&mut next_is)
                && record.body_crc == body_crc(record.body)
                && properties::get(record.properties, properties::TAGS)
                    == tag.map(|tag| self.tags[tag].as_bytes())
        };
        self.named_by(record.body).filter(intact).ok_or_else(|| {
            let Record { queue_offset, queue_id, .. } = record;
            let topic = record.topic.escape_ascii();
            Rule::NothingChanged.broken(format!(
                "offset {queue_offset} of {topic}/{queue_id} holds a message that nobody sent"
            ))
        })
    }

    pub(super) fn filter<'a>(&mut self, tags: impl Iterator<Item = &'a str>) -> Filter {
        let tags = tags.map(str::trim).filter(|tag| !["", "*"].contains(tag));
        Filter(tags.map(|tag| self.tag_number(tag)).collect())
    }

    pub(super) fn passes(&self, serial: Serial, filter: &Filter) -> bool {
        filter.0.is_empty() || self.all[serial.0].tag.is_some_and(|tag| filter.0.contains(&tag))
    }

    fn tag_number(&mut self, tag: &str) -> usize {
        self.tags.get_index_of(tag).unwrap_or_else(|| self.tags.insert_full(tag.into()).0)
    }
}
