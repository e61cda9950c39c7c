//! All chance in a run comes from its seed, through integer arithmetic that is the same anywhere.

use std::time::Duration;

use rand::{RngExt, SeedableRng};

pub(crate) type Random = rand_xoshiro::Xoshiro256PlusPlus;

/// A generator of its own for each part of the world, so that taking a fault out of a run changes
/// as little else as possible.
pub(crate) fn stream(seed: u64, part: &str) -> Random {
    Random::seed_from_u64(seed ^ u64::from(crc32fast::hash(part.as_bytes())).rotate_left(32))
}

/// The distributions that the simulator draws from.
pub(crate) trait Draw: RngExt {
    fn one_in(&mut self, chances: u32) -> bool {
        self.random_ratio(1, chances)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random_range(0..choices.len())].clone()
    }

    /// From `low` to `high`, with each power of two about as likely as any other.
    fn magnitude(&mut self, low: u64, high: u64) -> u64 {
        let bits = self.random_range(low.max(1).ilog2()..=high.max(1).ilog2());
        self.random_range(low.max(1 << bits).min(high)..=high.min((2 << bits) - 1))
    }

    /// A [`magnitude`](Self::magnitude) of milliseconds.
    fn millis(&mut self, low: u64, high: u64) -> Duration {
        Duration::from_millis(self.magnitude(low, high))
    }

    /// Usually within half of `typical`, and now and then up to [`LATENCY_TAIL`] times it.
    fn latency(&mut self, typical: Duration) -> Duration {
        let nanos = typical.as_nanos() as u64;
        let longest = if self.one_in(64) { nanos * u64::from(LATENCY_TAIL) } else { nanos * 3 / 2 };
        Duration::from_nanos(self.random_range(nanos / 2..=longest))
    }
}

impl Draw for Random {}

/// The worst latency, as a multiple of the typical one.
pub(crate) const LATENCY_TAIL: u32 = 10;
