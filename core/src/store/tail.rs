//! The newest committed entries. Direct writes leave nothing in the page cache, so consumers that
//! keep up are served from here.

use std::collections::VecDeque;

use bytes::Bytes;

use super::Span;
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
        self.drop_below(0);
    }

    /// Drops the entries below a position, and any more that do not fit.
    pub(super) fn drop_below(&mut self, position: u64) {
        while let Some((_, oldest)) =
            self.entries.pop_front_if(|(at, _)| *at < position || self.bytes > self.max_bytes)
        {
            self.bytes -= oldest.len();
        }
    }

    pub(super) fn get(&self, span: Span) -> Option<Bytes> {
        let after = self.entries.partition_point(|(position, _)| *position <= span.position);
        let (position, entry) = &self.entries[after.checked_sub(1)?];
        let range = (span.position - position) as usize..(span.end() - position) as usize;
        (range.end <= entry.len()).then(|| entry.slice(range))
    }
}
