//! True time, and each machine's imperfect view of it.

use std::cell::Cell;
use std::time::Duration;

use gantry_core::{Moment, Now};
use rand::RngExt;

use crate::random::Random;

/// The true wall clock when a run begins: the start of 2030.
const EPOCH_MS: i64 = 1_893_456_000_000;

/// A clock's rate is counted in 2^-20ths, which are close to parts per million.
const RATE_BITS: u32 = 20;

/// Twice the error of a poor quartz crystal, in about parts per million.
const MAX_DRIFT: u128 = 200;

/// How far apart the wall clocks of machines without time synchronization may start.
const MAX_SKEW_MS: i64 = 5_000;

/// How far apart two machines' wall clocks are at most, with the drift of a long run and no jump.
pub(crate) const MAX_SPREAD: Duration = Duration::from_millis(2 * MAX_SKEW_MS as u64 + 1000);

thread_local! {
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The true time in the simulation that runs on this thread, for stamping log lines.
pub fn virtual_time() -> Duration {
    ELAPSED.get()
}

pub(crate) fn publish(now: Moment) {
    ELAPSED.set(now.elapsed());
}

/// One machine's monotonic and wall clocks.
#[derive(Debug, Clone)]
pub(crate) struct Clock {
    rate: u128,
    origin: Moment,
    wall_offset_ms: i64,
}

impl Clock {
    pub(crate) fn new(random: &mut Random) -> Self {
        Self {
            rate: (1 << RATE_BITS) - MAX_DRIFT + random.random_range(0..=2 * MAX_DRIFT),
            origin: Moment::ZERO,
            wall_offset_ms: random.random_range(-MAX_SKEW_MS..=MAX_SKEW_MS),
        }
    }

    /// Starts the monotonic clock from zero, as a new process may find it.
    pub(crate) fn restart(&mut self, now: Moment) {
        self.origin = now;
    }

    pub(crate) fn jump(&mut self, by_ms: i64) {
        self.wall_offset_ms += by_ms;
    }

    /// What the machine reads at the true time `now`.
    pub(crate) fn read(&self, now: Moment) -> Now {
        let scaled = |span: Duration| ((span.as_nanos() * self.rate) >> RATE_BITS) as u64;
        Now {
            monotonic: Moment::ZERO + Duration::from_nanos(scaled(now - self.origin)),
            wall_ms: EPOCH_MS + self.wall_offset_ms + (scaled(now.elapsed()) / 1_000_000) as i64,
        }
    }

    /// The first true time at which the monotonic clock reads `deadline` or more.
    pub(crate) fn when(&self, deadline: Moment) -> Moment {
        let nanos = (deadline.elapsed().as_nanos() << RATE_BITS).div_ceil(self.rate);
        self.origin + Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random;

    #[test]
    fn a_deadline_is_met_at_its_first_nanosecond() {
        let mut random = random::stream(1, "clock");
        for _ in 0..1000 {
            let clock = Clock::new(&mut random);
            let deadline = Moment::ZERO + Duration::from_nanos(random.random_range(1..1 << 50));
            let due = clock.when(deadline);
            assert!(clock.read(due).monotonic >= deadline);
            let just_before = Moment::ZERO + (due.elapsed() - Duration::from_nanos(1));
            assert!(clock.read(just_before).monotonic < deadline);
        }
    }
}
