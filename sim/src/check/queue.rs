//! What the broker has revealed of one queue, which it may never contradict.

use std::ops::Range;

use gantry_core::wire::Record;
use gantry_core::{Map, Moment};

use super::locks::Lock;
use super::messages::{Filter, Messages, Serial};
use super::offsets::Offset;
use super::{Verdict, ensure};

/// An offset that is known to be in use.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    /// When the broker first showed that it is.
    pub(super) known_at: Moment,
    pub(super) message: Option<Serial>,
    /// The locator and the store time, once it has been read.
    pub(super) stamp: Option<(u64, i64)>,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// As `topic/number`.
    pub(super) name: String,
    pub(super) id: usize,
    pub(super) slots: Vec<Slot>,
    /// Retention has taken everything below this.
    pub(super) start: u64,
    /// Offsets that a power cut may have taken back, as flushing asynchronously allows. They can be
    /// used again, so consumers that had read them may skip or repeat what is there.
    pub(super) rewound: Vec<Range<u64>>,
    /// By consumer group.
    pub(super) offsets: Map<usize, Offset>,
    pub(super) locks: Map<usize, Lock>,
}

impl Queue {
    pub(super) fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub(super) fn end(&self) -> u64 {
        self.slots.len() as u64
    }

    /// Takes in a reply's claim about the end, which was `known` before its request came.
    pub(super) fn ends_at(
        &mut self,
        now: Moment,
        end: u64,
        known: u64,
        sent: &Messages,
    ) -> Verdict {
        let name = &self.name;
        ensure!(end >= known, NothingLost, "{name} had {known} messages and now has {end}");
        // A message has few copies, and a wild number must not take all our memory.
        ensure!(end <= 16 * sent.all.len() as u64, NothingChanged, "{name} claims {end} messages");
        let unknown = Slot { known_at: now, message: None, stamp: None };
        self.slots.resize(self.slots.len().max(end as usize), unknown);
        Ok(())
    }

    /// Takes in that an offset below the end holds a message.
    pub(super) fn holds(&mut self, offset: u64, serial: Serial, sent: &mut Messages) -> Verdict {
        let (name, Serial(number)) = (&self.name, serial);
        if let Some(Serial(earlier)) = self.slots[offset as usize].message.replace(serial) {
            ensure!(
                earlier == number,
                OneMessagePerOffset,
                "offset {offset} of {name} held message {earlier} and now holds {number}"
            );
            return Ok(());
        }
        let message = &mut sent.all[number];
        message.copies += 1;
        ensure!(
            message.copies <= message.attempts,
            DuplicatesExplained,
            "message {number} was sent {} times and is stored once more, at {offset} of {name}",
            message.attempts
        );
        Ok(())
    }

    /// Takes in what a record says of itself, apart from its content.
    pub(super) fn stamps(&mut self, record: &Record) -> Verdict {
        let (offset, stamp) = (record.queue_offset, (record.locator, record.store_ms));
        let first = *self.slots[offset as usize].stamp.get_or_insert(stamp);
        ensure!(
            first == stamp,
            NothingChanged,
            "the locator and time at {offset} of {} went from {first:?} to {stamp:?}",
            self.name
        );
        Ok(())
    }

    /// The offsets in a range that are known to hold a message that passes the filter.
    pub(super) fn wanted(
        &self,
        range: Range<u64>,
        filter: &Filter,
        sent: &Messages,
    ) -> impl Iterator<Item = u64> {
        (range.start..range.end.min(self.end())).filter(|&offset| {
            self.slots[offset as usize].message.is_some_and(|serial| sent.passes(serial, filter))
        })
    }

    pub(super) fn was_rewound(&self, offset: u64) -> bool {
        self.rewound.iter().any(|range| range.contains(&offset))
    }

    /// Forgets what was revealed from `since` on.
    pub(super) fn take_back(&mut self, since: Moment, sent: &mut Messages) {
        let keep = self.slots.partition_point(|slot| slot.known_at < since);
        if keep < self.slots.len() {
            self.rewound.push(keep as u64..self.end());
        }
        for serial in self.slots.drain(keep..).filter_map(|slot| slot.message) {
            sent.all[serial.0].copies -= 1;
            sent.all[serial.0].at_risk = true;
        }
        self.start = self.start.min(self.end());
        self.offsets.values_mut().for_each(|offset| offset.doubt(since));
        self.locks.values_mut().for_each(|lock| lock.doubt(since));
    }
}
