//! The newest committed entries. Direct writes leave nothing in the page cache, so consumers that
//! keep up are served from here.

use std::collections::VecDeque;

use bytes::Bytes;

use super::Row;
use super::entry::Entry;

#[derive(Debug)]
pub(super) struct TailCache {
    /// Each entry's position and bytes, oldest first.
    entries: VecDeque<(u64, Bytes)>,
    bytes: usize,
    max_bytes: usize,
}

impl TailCache {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { entries: VecDeque::new(), bytes: 0, max_bytes }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, entry: &Entry) {
        self.bytes += entry.bytes.len();
        self.entries.push_back((entry.header.position, entry.bytes.clone()));
        while self.bytes > self.max_bytes
            && let Some((_, oldest)) = self.entries.pop_front()
        {
            self.bytes -= oldest.len();
        }
    }

    /// The row's record, less its first `skip` bytes.
    pub(super) fn get(&self, row: Row, skip: usize) -> Option<Bytes> {
        let after = self.entries.partition_point(|(position, _)| *position <= row.position);
        let (position, entry) = &self.entries[after.checked_sub(1)?];
        let start = (row.position - position) as usize;
        Some(entry.slice(start + skip..start + row.len as usize))
    }
}
