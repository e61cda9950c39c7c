//! What the broker has acknowledged, in memory that does not grow with it.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

/// The acknowledged messages of a run.
#[derive(Debug)]
pub(crate) struct Ledger {
    /// By queue.
    pub(crate) queues: Vec<Tally>,
    /// The numbers of the sends that were not acknowledged, as a sparse bitmap. A broker may have
    /// stored them all the same.
    doubtful: BTreeMap<u64, u64>,
}

/// A set of messages in one queue. Two are equal if the same messages have the same offsets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) count: u64,
    /// One past the highest offset.
    pub(crate) end: u64,
    fingerprint: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, offset: u64, sequence: u64) {
        self.count += 1;
        self.end = self.end.max(offset.saturating_add(1));
        let hash = foldhash::quality::FixedState::default().hash_one((offset, sequence));
        self.fingerprint = self.fingerprint.wrapping_add(hash);
    }
}

impl Ledger {
    pub(crate) fn new(queues: usize) -> Self {
        Self { queues: vec![Tally::default(); queues], doubtful: BTreeMap::new() }
    }

    pub(crate) fn acknowledged(&self) -> u64 {
        self.queues.iter().map(|tally| tally.count).sum()
    }

    pub(crate) fn doubt(&mut self, sequence: u64) {
        *self.doubtful.entry(sequence / 64).or_default() |= 1 << (sequence % 64);
    }

    pub(crate) fn is_doubtful(&self, sequence: u64) -> bool {
        self.doubtful.get(&(sequence / 64)).is_some_and(|bits| bits >> (sequence % 64) & 1 == 1)
    }
}
