//! The two clocks, as values.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A reading of the monotonic clock, from an origin that the adapter chooses.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Moment(u64);

impl Moment {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);

    /// A deadline that never comes.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    /// The time from the clock's origin to this moment.
    pub const fn elapsed(self) -> Duration {
        Duration::from_nanos(self.0)
    }

    /// The next multiple of `period`. Timers that keep to these share their wake-ups and their packets.
    pub(crate) fn next_tick(self, period: Duration) -> Self {
        Self((self.0 + 1).next_multiple_of(period.as_nanos() as u64))
    }

    /// The earliest of some deadlines, any of which may be unset.
    pub fn earliest(deadlines: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        deadlines.into_iter().flatten().min().filter(|at| *at != Self::NEVER)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// Zero if `earlier` is the later one.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// The time at which an input arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// Never goes back. Time-outs and leases run on it.
    pub monotonic: Moment,
    /// Milliseconds since the Unix epoch. May jump either way. Stamps and retention use it.
    pub wall_ms: i64,
}
