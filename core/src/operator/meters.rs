//! What a worker measures as it goes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Moment;

/// How the sends of one worker's connections have gone since the start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Meters {
    /// From taking a send until its reply, for those that were stored.
    pub sends: Histogram,
    /// Sends that were refused, for any reason.
    pub send_errors: u64,
}

impl Meters {
    #[inline]
    pub(crate) fn note_send(&mut self, began: Moment, now: Moment, was_stored: bool) {
        if was_stored {
            self.sends.observe(now - began, 1);
        } else {
            self.send_errors += 1;
        }
    }
}

/// Durations, counted in fixed buckets.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// How many were up to each bound and over the one before. The last is for those over all.
    pub counts: [u64; Histogram::BOUNDS_US.len() + 1],
    /// Their sum.
    pub sum_us: u64,
}

impl Histogram {
    /// From a fast disk's sync to a consumer that takes minutes.
    pub const BOUNDS_US: [u64; 16] = [
        250,
        500,
        1_000,
        2_500,
        5_000,
        10_000,
        25_000,
        50_000,
        100_000,
        250_000,
        500_000,
        1_000_000,
        3_000_000,
        10_000_000,
        60_000_000,
        600_000_000,
    ];

    #[inline]
    pub(crate) fn observe(&mut self, took: Duration, times: u64) {
        let us = took.as_micros() as u64;
        self.counts[Self::BOUNDS_US.partition_point(|bound| *bound < us)] += times;
        self.sum_us = self.sum_us.wrapping_add(us.wrapping_mul(times));
    }

    /// Counts another's durations too.
    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(ours, theirs)| *ours += theirs);
        self.sum_us = self.sum_us.wrapping_add(other.sum_us);
    }

    /// How many durations there were.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}
