//! A segment's index while it is in memory: its messages by queue, by key and by due time.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::table::{FileWriter, KeyRow, Layout, Span, Table, TimerRow};
use super::{Home, Logged, Placement, QueueKey, Row};
use crate::Map;
use crate::catalog::TopicId;

/// The hash under which a topic's key is indexed. An order's number is a key in many topics.
pub(super) fn topic_key(topic: TopicId, key_hash: u32) -> u32 {
    key_hash ^ topic.0.wrapping_mul(0x9E37_79B9)
}

#[derive(Debug, Default)]
pub(super) struct MemoryIndex {
    queues: Map<QueueKey, Vec<Row>>,
    queue_rows: u32,
    /// Unsorted until the segment is sealed: sends are many and look-ups few.
    pub(super) keys: Vec<KeyRow>,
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
        self.keys.sort_unstable_by_key(KeyRow::order);
        let mut file = FileWriter::new(home, base, self.layout());
        file.table(
            self.queues.iter().flat_map(|(queue, rows)| rows.iter().map(|row| (*queue, *row))),
        );
        file.table(self.keys.iter().copied());
        file.table(self.timers.iter().copied());
        file.finish(self.summary())
    }
}
