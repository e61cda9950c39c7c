//! What faults do to a disk, and what an operator does about it.

use std::time::Duration;

use gantry_core::disk::{BLOCK_BYTES, FileKind, FileName};
use rand::seq::IndexedRandom;

use super::Disk;
use crate::random::Draw;
use crate::scenario::FaultKind;

/// The kinds that are kept in two copies, of which one may be bad.
const TWINS: [FileKind; 3] = [FileKind::Identity, FileKind::Vote, FileKind::Checkpoint];

impl Disk {
    pub(crate) fn slow_down(&mut self, latency: Duration) {
        self.latencies.push(latency);
    }

    pub(crate) fn speed_up(&mut self, latency: Duration) {
        let at = self.latencies.iter().position(|&imposed| imposed == latency);
        self.latencies.remove(at.expect("only a slow disk speeds up"));
    }

    /// Another program takes all the free space, or all but a few blocks.
    pub(crate) fn fill(&mut self) {
        let left = self.random.pick(&[0, 0, 1, 4, 32]) * BLOCK_BYTES as u64;
        self.capacities.push(self.used_bytes() + left);
    }

    pub(crate) fn make_room(&mut self) {
        self.capacities.pop();
    }

    pub(crate) fn is_filled(&self) -> bool {
        !self.capacities.is_empty()
    }

    /// Fails the next read, write or sync.
    pub(crate) fn arm(&mut self, error: FaultKind) {
        self.armed.push(error);
    }

    pub(crate) fn disarm(&mut self) {
        self.armed.clear();
    }

    /// The armed errors that have struck since they were last forgotten.
    pub(crate) fn errors(&self) -> &[FaultKind] {
        &self.struck
    }

    pub(crate) fn forget_errors(&mut self) {
        self.struck.clear();
    }

    /// How many changes there have been, to name the present later.
    pub(crate) fn step(&self) -> u64 {
        self.step
    }

    /// Inverts one bit of a file of this kind. In the log it is a bit written by step `settled`,
    /// since damage to the last write before a crash cannot be told from a torn one.
    pub(crate) fn flip_bit(&mut self, kind: FileKind, settled: u64) -> Option<FileName> {
        let step = if kind == FileKind::Log { settled } else { self.step };
        let candidates: Vec<_> = (self.directory.files())
            .filter(|(name, _)| name.kind == kind)
            .filter(|(name, _)| !TWINS.contains(&kind) || self.bad_copies(*name) == 0)
            .map(|(name, inode)| (name, inode, inode.borrow().len_settled_by(step)))
            .filter(|&(_, _, len)| len > 0)
            .collect();
        let &(name, inode, len) = candidates.choose(&mut self.random)?;
        inode.borrow_mut().flip(len, &mut self.random);
        Some(name)
    }

    /// Puts an empty disk in its place.
    pub(crate) fn wipe(&mut self) {
        self.directory = Default::default();
    }

    /// Deletes an index file behind the broker's back.
    pub(crate) fn lose_index(&mut self) -> Option<FileName> {
        let names = self.directory.files().map(|(name, _)| name);
        let indexes: Vec<_> = names.filter(|name| name.kind == FileKind::Index).collect();
        let name = *indexes.choose(&mut self.random)?;
        self.directory.erase(name);
        Some(name)
    }

    /// Whether flipped bits have destroyed something of which the broker has no other copy.
    pub(crate) fn is_damaged(&self) -> bool {
        self.directory.files().filter(|(_, inode)| inode.borrow().is_flipped()).any(|(name, _)| {
            name.kind == FileKind::Log || TWINS.contains(&name.kind) && self.bad_copies(name) > 1
        })
    }

    /// Undoes every flip, as restoring those blocks from a backup would, and deletes any index that
    /// may have been rebuilt from a damaged segment.
    pub(crate) fn restore(&mut self) {
        let flipped = self.directory.files().filter(|(_, inode)| inode.borrow().is_flipped());
        for (name, inode) in flipped.map(|(name, inode)| (name, inode.clone())).collect::<Vec<_>>()
        {
            inode.borrow_mut().repair(0..usize::MAX);
            if name.kind == FileKind::Log {
                self.directory.erase(FileName { kind: FileKind::Index, ..name });
            }
        }
    }

    fn bad_copies(&self, of: FileName) -> usize {
        let twins =
            self.directory.files().filter(|(n, _)| (n.shard, n.kind) == (of.shard, of.kind));
        let files = twins.map(|(_, inode)| inode.borrow());
        let good = files.filter(|file| !file.is_flipped() && !file.interrupted && file.len() > 0);
        2usize.saturating_sub(good.count())
    }
}
