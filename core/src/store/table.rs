//! The file of a segment's index: three sorted tables in checksummed blocks, then each table's
//! fences (the last row of each block), then a summary of each queue.

use std::marker::PhantomData;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Home, QueueKey, TimerKey, envelope};
use crate::catalog::TopicId;
use crate::disk::BLOCK_BYTES;

/// Where a record is in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub(super) position: u64,
    pub(crate) len: u32,
}

impl Span {
    pub(super) fn end(self) -> u64 {
        self.position + u64::from(self.len)
    }

    fn write(self, base: u64, out: &mut Vec<u8>) {
        out.put_u32((self.position - base) as u32);
        out.put_u32(self.len);
    }

    fn read(base: u64, bytes: &mut &[u8]) -> Self {
        Self { position: base + u64::from(bytes.get_u32()), len: bytes.get_u32() }
    }
}

/// One message of a queue. In the summary it stands for all of a queue's messages in the segment:
/// the last offset, the newest time and the total length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Row {
    pub(crate) offset: u64,
    pub(crate) store_ms: i64,
    pub(super) position: u64,
    pub(crate) len: u32,
    pub(crate) tag_hash: u32,
}

impl Row {
    pub(crate) fn span(self) -> Span {
        Span { position: self.position, len: self.len }
    }
}

/// One key of one message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct KeyRow {
    pub(super) hash: u32,
    pub(super) store_ms: i64,
    pub(super) position: u64,
    pub(super) len: u32,
}

impl KeyRow {
    /// The latest time that a row can hold. It marks the rows that find a record by its locator.
    pub(super) const LOCATOR_MS: i64 = (1 << 47) - 1;

    /// Of one key, the newest comes first.
    pub(super) fn order(&self) -> impl Ord + use<> {
        (self.hash, std::cmp::Reverse((self.store_ms, self.position)))
    }

    pub(super) fn span(self) -> Span {
        Span { position: self.position, len: self.len }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TimerRow {
    pub(crate) key: TimerKey,
    pub(crate) span: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Table {
    Queues,
    Keys,
    Timers,
}

impl Table {
    pub(super) const ALL: [Self; 3] = [Self::Queues, Self::Keys, Self::Timers];

    pub(super) const fn rows_per_block(self) -> usize {
        (BLOCK_BYTES - envelope::HEADER_BYTES) / self.row_bytes()
    }

    const fn row_bytes(self) -> usize {
        match self {
            Self::Queues => 32,
            Self::Keys => 18,
            Self::Timers => 25,
        }
    }
}

/// A row as the file of the segment at `base` holds it.
pub(super) trait TableRow: Copy {
    const TABLE: Table;
    fn write(self, base: u64, out: &mut Vec<u8>);
    fn read(base: u64, bytes: &[u8]) -> Self;
}

impl TableRow for (QueueKey, Row) {
    const TABLE: Table = Table::Queues;

    fn write(self, base: u64, out: &mut Vec<u8>) {
        let (queue, row) = self;
        out.put_u32(queue.topic.0);
        out.put_u16(queue.id);
        out.put_int(row.store_ms, 6);
        out.put_u64(row.offset);
        row.span().write(base, out);
        out.put_u32(row.tag_hash);
    }

    fn read(base: u64, mut bytes: &[u8]) -> Self {
        let queue = QueueKey { topic: TopicId(bytes.get_u32()), id: bytes.get_u16() };
        let (store_ms, offset) = (bytes.get_int(6), bytes.get_u64());
        let Span { position, len } = Span::read(base, &mut bytes);
        (queue, Row { offset, store_ms, position, len, tag_hash: bytes.get_u32() })
    }
}

impl TableRow for KeyRow {
    const TABLE: Table = Table::Keys;

    fn write(self, base: u64, out: &mut Vec<u8>) {
        out.put_u32(self.hash);
        out.put_int(self.store_ms, 6);
        self.span().write(base, out);
    }

    fn read(base: u64, mut bytes: &[u8]) -> Self {
        let (hash, store_ms) = (bytes.get_u32(), bytes.get_int(6));
        let Span { position, len } = Span::read(base, &mut bytes);
        Self { hash, store_ms, position, len }
    }
}

impl TableRow for TimerRow {
    const TABLE: Table = Table::Timers;

    fn write(self, base: u64, out: &mut Vec<u8>) {
        out.put_i64(self.key.due_ms);
        out.put_u64(self.key.locator);
        out.put_u8(self.key.fires.into());
        self.span.write(base, out);
    }

    fn read(base: u64, mut bytes: &[u8]) -> Self {
        let key = TimerKey {
            due_ms: bytes.get_i64(),
            locator: bytes.get_u64(),
            fires: bytes.get_u8() != 0,
        };
        Self { key, span: Span::read(base, &mut bytes) }
    }
}

/// A separately checksummed part of the file. Each is a list of rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Page {
    Block(Table, u32),
    Fences(Table),
    Summary,
}

/// The counts from which the place of every page follows.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Layout {
    /// By table.
    pub(super) rows: [u32; 3],
    pub(super) queues: u32,
}

impl Layout {
    /// A page's offset and length in the file.
    pub(super) fn span(self, page: Page) -> (u64, usize) {
        let blocks_len = |table: &Table| self.blocks(*table) as usize * BLOCK_BYTES;
        let rows_len =
            |table: Table, rows: u32| envelope::HEADER_BYTES + rows as usize * table.row_bytes();
        let fences_len = |table: &Table| rows_len(*table, self.blocks(*table));
        let fences_at = |tables: usize| {
            Table::ALL.iter().map(blocks_len).sum::<usize>()
                + Table::ALL[..tables].iter().map(fences_len).sum::<usize>()
        };
        let (offset, len) = match page {
            Page::Block(table, block) => {
                let earlier: usize = Table::ALL[..table as usize].iter().map(blocks_len).sum();
                (earlier + block as usize * BLOCK_BYTES, BLOCK_BYTES)
            }
            Page::Fences(table) => (fences_at(table as usize), fences_len(&table)),
            Page::Summary => (fences_at(Table::ALL.len()), rows_len(Table::Queues, self.queues)),
        };
        (offset as u64, len)
    }

    pub(super) fn file_len(self) -> u64 {
        let (offset, len) = self.span(Page::Summary);
        offset + len as u64
    }

    /// The payload of a page as read from the file, if it is intact and in a format that this release reads.
    pub(super) fn open(self, home: Home, base: u64, page: Page, bytes: &Bytes) -> Option<Bytes> {
        let (version, payload) = envelope::open(bytes, home, self.place(base, page))?;
        (version <= FORMAT_VERSION).then_some(payload)
    }

    fn blocks(self, table: Table) -> u32 {
        self.rows[table as usize].div_ceil(table.rows_per_block() as u32)
    }

    /// Ties a page to its segment, its offset and this layout.
    fn place(self, base: u64, page: Page) -> u64 {
        base ^ (self.span(page).0 << 24)
            ^ self.rows.iter().map(|rows| u64::from(*rows)).sum::<u64>()
    }
}

/// Builds an index file. The tables must be added in their order.
pub(super) struct FileWriter {
    home: Home,
    base: u64,
    layout: Layout,
    file: Vec<u8>,
    fences: Vec<(Page, Vec<u8>)>,
}

impl FileWriter {
    pub(super) fn new(home: Home, base: u64, layout: Layout) -> Self {
        Self {
            home,
            base,
            layout,
            file: Vec::with_capacity(layout.file_len() as usize),
            fences: Vec::new(),
        }
    }

    pub(super) fn table<R: TableRow>(&mut self, mut rows: impl Iterator<Item = R>) {
        let (base, mut fences) = (self.base, Vec::new());
        for block in 0..self.layout.blocks(R::TABLE) {
            self.page(Page::Block(R::TABLE, block), |out| {
                rows.by_ref().take(R::TABLE.rows_per_block()).for_each(|row| row.write(base, out));
                fences.extend_from_slice(&out[out.len() - R::TABLE.row_bytes()..]);
            });
        }
        self.fences.push((Page::Fences(R::TABLE), fences));
    }

    pub(super) fn finish(mut self, summary: impl Iterator<Item = (QueueKey, Row)>) -> Bytes {
        for (page, fences) in std::mem::take(&mut self.fences) {
            self.page(page, |out| out.put_slice(&fences));
        }
        let base = self.base;
        self.page(Page::Summary, |out| summary.for_each(|row| row.write(base, out)));
        self.file.into()
    }

    fn page(&mut self, page: Page, write: impl FnOnce(&mut Vec<u8>)) {
        self.file.resize(self.layout.span(page).0 as usize, 0);
        envelope::seal(&mut self.file, self.home, self.layout.place(self.base, page), write);
    }
}

/// The rows of one page.
#[derive(Debug)]
pub(super) struct Rows<R> {
    base: u64,
    bytes: Bytes,
    row: PhantomData<R>,
}

impl<R: TableRow> Rows<R> {
    pub(super) fn new(base: u64, bytes: Bytes) -> Self {
        Self { base, bytes, row: PhantomData }
    }

    pub(super) fn get(&self, at: usize) -> Option<R> {
        let len = R::TABLE.row_bytes();
        self.bytes.get(at * len..(at + 1) * len).map(|row| R::read(self.base, row))
    }

    pub(super) fn into_iter_from(self, first: usize) -> impl Iterator<Item = R> {
        (first..).map_while(move |at| self.get(at))
    }

    /// How many rows there are before the first for which `before` is false.
    pub(super) fn partition_point(&self, before: impl Fn(R) -> bool) -> usize {
        let (mut low, mut high) = (0, self.bytes.len() / R::TABLE.row_bytes());
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle).is_some_and(&before) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}
