//! The messages of one queue between the pull and the application's word that they are done.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::client::{Error, PullStatus, Pulled};
use crate::wire::{Record, properties};

/// How far a queue has been read and finished.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// Where the next pull starts.
    pub(super) next_offset: u64,
    /// Records that the application has not taken, by offset.
    waiting: VecDeque<(u64, Bytes)>,
    waiting_bytes: usize,
    /// The offsets that it has taken and not finished, in order.
    running: VecDeque<u64>,
}

impl Progress {
    /// The offset below which everything is finished: the only one that is safe to commit.
    pub(super) fn position(&self) -> u64 {
        let untaken = self.waiting.front().map_or(self.next_offset, |(offset, _)| *offset);
        self.running.front().map_or(untaken, |&oldest| oldest.min(untaken))
    }

    pub(super) fn has_room(&self, messages: usize, bytes: usize) -> bool {
        // After a move backwards, no offset may be handed out while it is still running.
        self.running.back().is_none_or(|&newest| newest < self.next_offset)
            && self.waiting.len() + self.running.len() < messages
            && self.waiting_bytes < bytes
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Takes in a pull's records that have one of `tags`, or all if there are none. Brokers compare
    /// only hashes. A bad record stops the queue in front of it, rather than being skipped.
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
            let is_wanted = |tag: &[u8]| tags.iter().any(|wanted| wanted.as_bytes() == tag);
            if tags.is_empty()
                || properties::get(record.properties, properties::TAGS).is_some_and(is_wanted)
            {
                let bytes = pulled.records.slice(start..pulled.records.len() - rest.len());
                self.waiting_bytes += bytes.len();
                self.waiting.push_back((record.queue_offset, bytes));
            }
        }
        self.next_offset = self.next_offset.max(pulled.next_offset);
        Ok(())
    }

    /// Hands out the oldest waiting record.
    pub(super) fn take(&mut self) -> Option<(u64, Bytes)> {
        let (offset, record) = self.waiting.pop_front()?;
        self.waiting_bytes -= record.len();
        self.running.insert(self.running.partition_point(|&other| other < offset), offset);
        Some((offset, record))
    }

    /// Returns whether the offset was running.
    pub(super) fn finish(&mut self, offset: u64) -> bool {
        self.running.binary_search(&offset).is_ok_and(|at| self.running.remove(at).is_some())
    }

    pub(super) fn give_back(&mut self, offset: u64, record: Bytes) {
        // After a move backwards, the pulls bring it again.
        if self.finish(offset) && offset < self.next_offset {
            self.waiting_bytes += record.len();
            let at = self.waiting.partition_point(|(other, _)| *other < offset);
            self.waiting.insert(at, (offset, record));
        }
    }

    fn drop_waiting_from(&mut self, first: u64) {
        while let Some((_, record)) = self.waiting.pop_back_if(|(offset, _)| *offset >= first) {
            self.waiting_bytes -= record.len();
        }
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
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| Some(progress.take()?.0))), [0, 1]);
    }
}
