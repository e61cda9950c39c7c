//! Raft's view of the log: the entries that are not applied yet, and the latest that are. A follower
//! that needs older ones is served from disk, past the library.

use std::collections::VecDeque;

use raft::eraftpb::{self, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::entry::{Placed, Tip};

#[derive(Debug, Default)]
pub(super) struct Window {
    /// What the library starts from.
    pub(super) initial: RaftState,
    /// The end of the entry before the first, and its segment.
    before: (Tip, u64),
    entries: VecDeque<Placed>,
}

impl Window {
    pub(super) fn new(before: Tip, segment: u64, entries: VecDeque<Placed>) -> Self {
        Self { initial: RaftState::default(), before: (before, segment), entries }
    }

    pub(super) fn get(&self, index: u64) -> Option<&Placed> {
        self.entries.get(self.slot(index).ok()?)
    }

    /// Where the log ends after the entry with this index, and in which segment.
    pub(super) fn end_of(&self, index: u64) -> (Tip, u64) {
        assert!((self.before.0.index..=self.last()).contains(&index));
        self.get(index).map_or(self.before, |placed| (placed.entry.tip(), placed.segment))
    }

    pub(super) fn first(&self) -> u64 {
        self.before.0.index + 1
    }

    pub(super) fn last(&self) -> u64 {
        self.before.0.index + self.entries.len() as u64
    }

    /// Adds an entry in place of any from its index on.
    pub(super) fn put(&mut self, placed: Placed) {
        self.cut_after(placed.entry.header.index - 1);
        assert!(placed.entry.follows(self.end_of(self.last()).0));
        self.entries.push_back(placed);
    }

    pub(super) fn cut_after(&mut self, index: u64) {
        self.entries.truncate((index - self.before.0.index) as usize);
    }

    /// Forgets the entries that start before `position`.
    pub(super) fn trim(&mut self, position: u64) {
        while let Some(old) = self.entries.pop_front_if(|old| old.entry.header.position < position)
        {
            self.before = (old.entry.tip(), old.segment);
        }
    }

    fn slot(&self, index: u64) -> raft::Result<usize> {
        Ok(index.checked_sub(self.first()).ok_or(StorageError::Compacted)? as usize)
    }
}

/// An entry as the library wants it. The bytes are shared, not copied.
pub(super) fn for_raft(placed: &Placed) -> eraftpb::Entry {
    let (header, data) = (placed.entry.header, placed.entry.bytes.clone());
    eraftpb::Entry { index: header.index, term: header.term, data, ..Default::default() }
}

impl raft::Storage for Window {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _context: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let (max_bytes, mut bytes) = (max_size.into().unwrap_or(u64::MAX), 0);
        let fitting = self.entries.range(self.slot(low)?..self.slot(high)?).take_while(|placed| {
            let is_first = bytes == 0;
            bytes += placed.entry.bytes.len() as u64;
            is_first || bytes <= max_bytes
        });
        Ok(fitting.map(for_raft).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.before.0.index {
            return Ok(self.before.0.term);
        }
        let placed = self.entries.get(self.slot(index)?).ok_or(StorageError::Unavailable)?;
        Ok(placed.entry.header.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.first())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
