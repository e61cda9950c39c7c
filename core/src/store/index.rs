//! A segment's queue index: where each message is, by queue and offset.
//!
//! It is built in memory as entries are applied. For a sealed segment it becomes a file of rows
//! sorted by queue: blocks of rows, then each block's last row, then each queue's end.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Home, QueueKey, envelope};
use crate::Map;
use crate::catalog::TopicId;
use crate::disk::BLOCK_BYTES;

const ROW_BYTES: usize = 32;
const ROWS_PER_BLOCK: usize = (BLOCK_BYTES - envelope::HEADER_BYTES) / ROW_BYTES;

/// One message of a queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Row {
    pub(crate) offset: u64,
    pub(crate) store_ms: i64,
    /// Where its record starts in the log.
    pub(crate) position: u64,
    /// The length of that record.
    pub(crate) len: u32,
    pub(crate) tag_hash: u32,
}

#[derive(Debug, Default)]
pub(super) struct MemoryIndex {
    queues: Map<QueueKey, Vec<Row>>,
    rows: usize,
}

impl MemoryIndex {
    pub(super) fn push(&mut self, queue: QueueKey, row: Row) {
        self.queues.entry(queue).or_default().push(row);
        self.rows += 1;
    }

    pub(super) fn rows(&self, queue: QueueKey) -> &[Row] {
        self.queues.get(&queue).map_or(&[], Vec::as_slice)
    }

    pub(super) fn layout(&self) -> Layout {
        Layout { rows: self.rows as u32, queues: self.queues.len() as u32 }
    }

    /// Each queue's last row.
    pub(super) fn last_rows(&self) -> impl Iterator<Item = (QueueKey, Row)> {
        self.queues.iter().filter_map(|(queue, rows)| Some((*queue, *rows.last()?)))
    }

    /// The index file of the segment at `base`.
    pub(super) fn encode(&mut self, home: Home, base: u64) -> Bytes {
        self.queues.sort_unstable_keys();
        let layout = self.layout();
        let mut file = Vec::with_capacity(layout.file_len() as usize);
        let mut write = |page, rows: &mut dyn Iterator<Item = (QueueKey, Row)>| {
            file.resize(layout.span(page).0 as usize, 0);
            envelope::seal(&mut file, home, layout.place(base, page), |out| {
                rows.for_each(|(queue, row)| out.put_slice(&encode_row(base, queue, row)));
            });
        };
        let mut rows =
            self.queues.iter().flat_map(|(queue, rows)| rows.iter().map(|row| (*queue, *row)));
        let mut fences = Vec::new();
        for block in 0..layout.blocks() {
            let mut last = None;
            let mut block_rows =
                rows.by_ref().take(ROWS_PER_BLOCK).inspect(|row| last = Some(*row));
            write(Page::Block(block), &mut block_rows);
            fences.extend(last);
        }
        write(Page::Fences, &mut fences.into_iter());
        write(Page::QueueEnds, &mut self.last_rows());
        file.into()
    }
}

/// A separately checksummed part of an index file. Each is a list of rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Page {
    Block(u32),
    /// The last row of each block.
    Fences,
    /// The last row of each queue.
    QueueEnds,
}

/// The two counts from which the place of every page follows.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Layout {
    pub(super) rows: u32,
    queues: u32,
}

impl Layout {
    /// A page's offset and length in the file.
    pub(super) fn span(self, page: Page) -> (u64, usize) {
        let len = |rows: u32| envelope::HEADER_BYTES + rows as usize * ROW_BYTES;
        let block_at = |block: u32| u64::from(block) * BLOCK_BYTES as u64;
        match page {
            Page::Block(block) => (block_at(block), BLOCK_BYTES),
            Page::Fences => (block_at(self.blocks()), len(self.blocks())),
            Page::QueueEnds => {
                (block_at(self.blocks()) + len(self.blocks()) as u64, len(self.queues))
            }
        }
    }

    pub(super) fn file_len(self) -> u64 {
        let (offset, len) = self.span(Page::QueueEnds);
        offset + len as u64
    }

    /// The rows of a page as read from the file, if it is intact and in this release's format.
    pub(super) fn open(self, home: Home, base: u64, page: Page, bytes: &Bytes) -> Option<Rows> {
        let (version, bytes) = envelope::open(bytes, home, self.place(base, page))?;
        (version == FORMAT_VERSION).then_some(Rows { base, bytes })
    }

    fn blocks(self) -> u32 {
        self.rows.div_ceil(ROWS_PER_BLOCK as u32)
    }

    /// Ties a page to its segment, its offset and this layout.
    fn place(self, base: u64, page: Page) -> u64 {
        base ^ (self.span(page).0 << 24) ^ u64::from(self.rows)
    }
}

/// The rows of one page.
#[derive(Debug, Clone)]
pub(super) struct Rows {
    base: u64,
    bytes: Bytes,
}

impl Rows {
    pub(super) fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn iter_from(&self, first: usize) -> impl Iterator<Item = (QueueKey, Row)> {
        self.encoded().iter().skip(first).map(|row| decode_row(self.base, row))
    }

    pub(super) fn get(&self, at: usize) -> Option<(QueueKey, Row)> {
        self.iter_from(at).next()
    }

    /// How many rows there are before the first for which `before` is false.
    pub(super) fn partition_point(&self, before: impl Fn((QueueKey, Row)) -> bool) -> usize {
        self.encoded().partition_point(|row| before(decode_row(self.base, row)))
    }

    fn encoded(&self) -> &[[u8; ROW_BYTES]] {
        self.bytes.as_chunks().0
    }
}

fn encode_row(base: u64, queue: QueueKey, row: Row) -> [u8; ROW_BYTES] {
    let mut bytes = [0; ROW_BYTES];
    let mut out = &mut bytes[..];
    out.put_u32(queue.topic.0);
    out.put_u16(queue.id);
    out.put_int(row.store_ms, 6);
    out.put_u64(row.offset);
    out.put_u32((row.position - base) as u32);
    out.put_u32(row.len);
    out.put_u32(row.tag_hash);
    bytes
}

fn decode_row(base: u64, bytes: &[u8; ROW_BYTES]) -> (QueueKey, Row) {
    let mut bytes = &bytes[..];
    let queue = QueueKey { topic: TopicId(bytes.get_u32()), id: bytes.get_u16() };
    let (store_ms, offset) = (bytes.get_int(6), bytes.get_u64());
    let position = base + u64::from(bytes.get_u32());
    (queue, Row { offset, store_ms, position, len: bytes.get_u32(), tag_hash: bytes.get_u32() })
}
