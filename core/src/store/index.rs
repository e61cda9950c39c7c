//! A segment's index while it is in memory: its messages by queue, by key and by due time.

use std::collections::BTreeSet;
use std::ops::Bound;

use bytes::Bytes;

use super::table::{FileWriter, KeyRow, Layout, Span, Table, TimerRow};
use super::{Home, Logged, Placement, QueueKey, Row, TimerKey};
use crate::Map;
use crate::catalog::TopicId;

/// Sorting costs about as much as going through the same rows this often.
const SCANS_PER_SORT: usize = 128;

/// The hash under which a topic's key is indexed. An order's number is a key in many topics.
pub(super) fn topic_key(topic: TopicId, key_hash: u32) -> u32 {
    key_hash ^ topic.0.wrapping_mul(0x9E37_79B9)
}

#[derive(Debug, Default)]
pub(super) struct MemoryIndex {
    queues: Map<QueueKey, Vec<Row>>,
    queue_rows: u32,
    /// Sends are many and look-ups usually few, so only the first `sorted_keys` are in order.
    keys: Vec<KeyRow>,
    sorted_keys: usize,
    /// How many of the others look-ups have gone through since the last sort.
    scanned_keys: usize,
    pub(super) timers: BTreeSet<TimerRow>,
}

impl MemoryIndex {
    /// Indexes a record. In a compacted segment, whose records are not at their locators, those are
    /// indexed too.
    #[inline]
    pub(super) fn add(&mut self, span: Span, record: &Logged, is_compacted: bool) {
        self.timers.extend(record.timer_key().map(|key| TimerRow { key, span }));
        let Logged::Message(stored) = record else { return };
        let (Span { position, len }, message) = (span, &stored.message);
        let store_ms = message.store_ms;
        if stored.placement == Placement::Queue {
            let row = Row {
                offset: message.queue_offset,
                store_ms,
                position,
                len,
                tag_hash: stored.tag_hash,
            };
            self.queues.entry(stored.queue()).or_default().push(row);
            self.queue_rows += 1;
        }
        for hash in stored.key_hashes() {
            self.keys.push(KeyRow { hash: topic_key(stored.topic, hash), store_ms, position, len });
        }
        if is_compacted {
            self.keys.push(KeyRow {
                hash: message.locator as u32,
                store_ms: KeyRow::LOCATOR_MS,
                position,
                len,
            });
        }
    }

    pub(super) fn rows(&self, queue: QueueKey) -> &[Row] {
        self.queues.get(&queue).map_or(&[], Vec::as_slice)
    }

    pub(super) fn timers_after(&self, key: TimerKey) -> impl Iterator<Item = TimerRow> {
        let last = TimerRow { key, span: Span { position: u64::MAX, len: 0 } };
        self.timers.range((Bound::Excluded(last), Bound::Unbounded)).copied()
    }

    /// Rows among which are all that have this hash.
    pub(super) fn candidates(&mut self, hash: u32) -> impl Iterator<Item = KeyRow> {
        self.scanned_keys += self.keys.len() - self.sorted_keys;
        if self.scanned_keys > SCANS_PER_SORT * self.keys.len() {
            self.sort_keys();
        }
        let (sorted, rest) = self.keys.split_at(self.sorted_keys);
        let from_first = &sorted[sorted.partition_point(|row| row.hash < hash)..];
        from_first.iter().take_while(move |row| row.hash == hash).chain(rest).copied()
    }

    fn sort_keys(&mut self) {
        self.keys.sort_unstable_by_key(KeyRow::order);
        (self.sorted_keys, self.scanned_keys) = (self.keys.len(), 0);
    }

    pub(super) fn layout(&self) -> Layout {
        let rows = [self.queue_rows, self.keys.len() as u32, self.timers.len() as u32];
        Layout { rows, queues: self.queues.len() as u32 }
    }

    /// About how much memory the rows take.
    pub(super) fn memory_bytes(&self) -> usize {
        let rows = self.layout().rows.map(|rows| rows as usize);
        // A tree's nodes are between half and all full.
        rows[Table::Queues as usize] * size_of::<Row>()
            + rows[Table::Keys as usize] * size_of::<KeyRow>()
            + rows[Table::Timers as usize] * size_of::<TimerRow>() * 2
    }

    /// One row for each queue: see [`Row`].
    pub(super) fn summary(&self) -> impl Iterator<Item = (QueueKey, Row)> {
        let sum = |sum: Row, row: Row| Row {
            store_ms: sum.store_ms.max(row.store_ms),
            len: sum.len + row.len,
            ..row
        };
        self.queues
            .iter()
            .filter_map(move |(queue, rows)| Some((*queue, rows.iter().copied().reduce(sum)?)))
    }

    /// The index file of the segment at `base`.
    pub(super) fn encode(&mut self, home: Home, base: u64) -> Bytes {
        self.queues.sort_unstable_keys();
        self.sort_keys();
        let mut file = FileWriter::new(home, base, self.layout());
        file.table(
            self.queues.iter().flat_map(|(queue, rows)| rows.iter().map(|row| (*queue, *row))),
        );
        file.table(self.keys.iter().copied());
        file.table(self.timers.iter().copied());
        file.finish(self.summary())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_look_ups_come_to_see_only_their_own_rows_and_the_newest() {
        let row = |n: u32| KeyRow { hash: n % 100, store_ms: 0, position: n.into(), len: 1 };
        let mut index = MemoryIndex { keys: (0..300).map(row).collect(), ..Default::default() };
        (0..SCANS_PER_SORT).for_each(|_| assert_eq!(index.candidates(7).count(), 300));
        index.keys.push(row(307));
        assert!(index.candidates(7).eq([307, 207, 107, 7].map(row)));
        index.keys.push(row(407));
        assert!(index.candidates(7).eq([307, 207, 107, 7, 407].map(row)));
    }
}
