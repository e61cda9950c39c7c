//! The messages of one queue between the pull and the application's word that they are done.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::filter::has_tag;
use crate::Moment;
use crate::client::{Error, PullStatus, Pulled};
use crate::wire::Record;

/// How far a queue has been read and finished.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// Where the next pull starts.
    pub(super) next_offset: u64,
    /// Records that the application has not taken, by offset.
    waiting: VecDeque<Waiting>,
    /// Those that it has given back, by offset, with when each is to wait again.
    resting: BTreeMap<u64, (Moment, Waiting)>,
    /// The earliest of those moments.
    pub(super) wake_at: Option<Moment>,
    /// Of the waiting and the resting.
    waiting_bytes: usize,
    /// The offsets that it has taken and not finished, in order.
    running: VecDeque<u64>,
}

#[derive(Debug)]
pub(super) struct Waiting {
    pub(super) offset: u64,
    pub(super) record: Bytes,
    pub(super) failures: u32,
}

impl Progress {
    /// With nothing unfinished before this offset, and nothing pulled after it.
    pub(super) fn at(next_offset: u64) -> Self {
        Self { next_offset, ..Self::default() }
    }

    /// The offset below which everything is finished: the only one that is safe to commit.
    pub(super) fn position(&self) -> u64 {
        let untaken = self.waiting.front().map_or(self.next_offset, |it| it.offset);
        let oldest = self.running.front().into_iter().chain(self.resting.keys().next());
        oldest.fold(untaken, |position, &offset| position.min(offset))
    }

    pub(super) fn has_room(&self, messages: usize, bytes: usize) -> bool {
        // After a move backwards, no offset may be handed out while it is still running.
        self.running.back().is_none_or(|&newest| newest < self.next_offset)
            && self.waiting.len() + self.running.len() + self.resting.len() < messages
            && self.waiting_bytes < bytes
    }

    pub(super) fn is_resting(&self) -> bool {
        !self.resting.is_empty()
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Takes in a pull's records that have one of `tags`, or all if there are none. A bad record
    /// stops the queue in front of it, rather than being skipped.
    pub(super) fn add(&mut self, pulled: &Pulled, tags: &[String]) -> Result<(), Error> {
        if pulled.status == PullStatus::Moved {
            // What the pulls brought is still owed, unless it will come again or an operator has
            // moved the group past it.
            if pulled.next_offset < self.next_offset {
                self.drop_waiting_from(pulled.next_offset);
            } else if pulled.next_offset != pulled.min_offset {
                self.drop_waiting_from(0);
            }
            self.next_offset = pulled.next_offset;
            return Ok(());
        }
        let mut rest = &pulled.records[..];
        while !rest.is_empty() {
            let start = pulled.records.len() - rest.len();
            let record = Record::parse(&mut rest)
                .filter(|record| {
                    (self.next_offset..pulled.next_offset).contains(&record.queue_offset)
                })
                .ok_or_else(|| Error::Malformed("a record is damaged or out of order".into()))?;
            self.next_offset = record.queue_offset + 1;
            if has_tag(tags, record.properties) {
                let bytes = pulled.records.slice(start..pulled.records.len() - rest.len());
                self.waiting_bytes += bytes.len();
                self.waiting.push_back(Waiting {
                    offset: record.queue_offset,
                    record: bytes,
                    failures: 0,
                });
            }
        }
        self.next_offset = self.next_offset.max(pulled.next_offset);
        Ok(())
    }

    /// Hands out the oldest waiting record.
    pub(super) fn take(&mut self) -> Option<Waiting> {
        let oldest = self.waiting.pop_front()?;
        self.waiting_bytes -= oldest.record.len();
        let at = self.running.partition_point(|&other| other < oldest.offset);
        self.running.insert(at, oldest.offset);
        Some(oldest)
    }

    /// Returns whether the offset was running.
    pub(super) fn finish(&mut self, offset: u64) -> bool {
        self.running.binary_search(&offset).is_ok_and(|at| self.running.remove(at).is_some())
    }

    /// Takes back a running record, to be handed out again from `due` on.
    pub(super) fn give_back(&mut self, message: Waiting, due: Moment) {
        // After a move backwards, the pulls bring it again.
        if self.finish(message.offset) && message.offset < self.next_offset {
            self.waiting_bytes += message.record.len();
            self.resting.insert(message.offset, (due, message));
            self.wake_at = Moment::earliest([self.wake_at, Some(due)]);
        }
    }

    /// Ends the rests that are over.
    pub(super) fn wake(&mut self, now: Moment) {
        for (offset, (_, message)) in self.resting.extract_if(.., |_, (due, _)| *due <= now) {
            self.waiting.insert(self.waiting.partition_point(|it| it.offset < offset), message);
        }
        self.wake_at = self.resting.values().map(|(due, _)| *due).min();
    }

    fn drop_waiting_from(&mut self, first: u64) {
        let resting = self.resting.split_off(&first).into_values().map(|(_, message)| message);
        let kept = self.waiting.partition_point(|it| it.offset < first);
        let dropped = self.waiting.drain(kept..).chain(resting);
        self.waiting_bytes -= dropped.map(|it| it.record.len()).sum::<usize>();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_lost_its_end_still_owes_what_came_before() {
        let pulled = |status, next_offset, records: Vec<u8>| Pulled {
            status,
            next_offset,
            min_offset: 0,
            max_offset: next_offset,
            records: records.into(),
        };
        let records =
            (0..4).flat_map(|queue_offset| Record { queue_offset, ..Record::EMPTY }.to_bytes());
        let mut progress = Progress::default();
        progress.add(&pulled(PullStatus::Found, 4, records.collect()), &[]).unwrap();
        progress.add(&pulled(PullStatus::Moved, 2, Vec::new()), &[]).unwrap();
        assert_eq!((progress.position(), progress.next_offset), (0, 2));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| Some(progress.take()?.offset))), [0, 1]);
    }
}
