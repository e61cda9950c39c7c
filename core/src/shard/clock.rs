//! The clock that timers, invisibility and check-backs run on.
//!
//! It is the wall clock less every step that the wall clock has made while the shard was running, so
//! a wait of half an hour takes half an hour. The sum of the steps is logged. Only the time between
//! a stop and the next start is taken from the wall clock on trust, unless it is negative.

use std::time::Duration;

use super::Shard;
use super::state::{Applied, Control};
use crate::context::Context;
use crate::probe::{Bug, Mark};
use crate::{Moment, Now};

/// The two clocks are read one after the other, and so never agree exactly.
const MIN_STEP_MS: i64 = 20;

#[derive(Debug)]
pub(super) struct Clock {
    /// The wall clock less the monotonic one, as of the last step.
    anchor_ms: i64,
    pub(super) skew_ms: i64,
}

impl Clock {
    /// It never resumes before it stopped, as it would on a machine that boots with an old time.
    /// Every timer, new ones too, would then be late by the difference.
    ///
    /// With the time that was `heard` from other nodes, this node's wall clock plays no part.
    pub(super) fn resume(applied: &Applied, heard: Option<i64>, now: Now) -> Self {
        let trusted = || applied.state.clock_ms.max(now.wall_ms + applied.state.clock_skew_ms);
        let clock_ms = heard.unwrap_or_else(trusted).max(applied.archive.fired().due_ms);
        Self { anchor_ms: anchor_ms(now), skew_ms: clock_ms - now.wall_ms }
    }

    /// The time, whatever step the wall clock has made since the last was logged.
    pub(super) fn reading(&self, now: Now) -> i64 {
        now.wall_ms + self.skew_ms - self.step_ms(now).unwrap_or(0)
    }

    fn step_ms(&self, now: Now) -> Option<i64> {
        Some(anchor_ms(now) - self.anchor_ms).filter(|step_ms| step_ms.abs() >= MIN_STEP_MS)
    }
}

/// The shard's clock as a follower keeps it: never ahead, since every report is late by its way.
///
/// So each leader's clock is a little behind the last one's, and its timers are set by it. What was
/// heard in an earlier term would make them early.
#[derive(Debug, Default)]
pub(super) struct HeardClock(Option<Heard>);

#[derive(Debug, Clone, Copy)]
struct Heard {
    /// That of the leader who said it, or `None` for another replica.
    term: Option<u64>,
    clock_ms: i64,
    at: Moment,
}

impl HeardClock {
    /// `term` is given if the report is from that term's leader.
    pub(super) fn hear(&mut self, clock_ms: i64, term: Option<u64>, now: Moment) {
        // A leader's earlier reports count a little slow, or a node with a fast clock would drift ahead.
        let percent = if term.is_some() { 99 } else { 100 };
        let best = self.0.map(|old| {
            (old.term, old.clock_ms + ((now - old.at).as_millis() * percent / 100) as i64)
        });
        if best <= Some((term, clock_ms)) {
            self.0 = Some(Heard { term, clock_ms, at: now });
        }
    }

    pub(super) fn reading(&self, now: Moment) -> Option<i64> {
        self.0.map(|heard| heard.clock_ms + (now - heard.at).as_millis() as i64 - 1)
    }
}

impl Shard {
    /// Logs the sum of the steps, unless that is what has been applied.
    pub(super) fn log_skew(&mut self, cx: &Context) {
        if self.clock.skew_ms != self.applied.state.clock_skew_ms {
            self.log_control(&Control::ClockSkew(self.clock.skew_ms), cx);
        }
    }

    /// The time on the shard's clock. This may log a record, so it comes before any reservation.
    pub(super) fn clock_ms(&mut self, cx: &Context) -> i64 {
        if let Some(step_ms) = self.clock.step_ms(cx.now)
            && !Bug::TrustWallClock.is_planted()
        {
            Mark::ClockStepped.hit();
            self.clock.anchor_ms += step_ms;
            self.clock.skew_ms -= step_ms;
            self.log_control(&Control::ClockSkew(self.clock.skew_ms), cx);
        }
        cx.now.wall_ms + self.clock.skew_ms
    }
}

/// The time by which `wait` has surely passed, given that `clock_ms` was rounded down.
pub(super) fn after(clock_ms: i64, wait: Duration) -> i64 {
    clock_ms.saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX)).saturating_add(1)
}

/// When a clock that shows `clock_ms` at `now` will show `due_ms`.
pub(super) fn moment_of(due_ms: i64, clock_ms: i64, now: Moment) -> Moment {
    now + Duration::from_millis(due_ms.saturating_sub(clock_ms).max(0) as u64)
}

fn anchor_ms(now: Now) -> i64 {
    now.wall_ms - now.monotonic.elapsed().as_millis() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_goes_by_the_latest_leader_even_if_an_earlier_one_was_ahead() {
        let at = |ms| Moment::ZERO + Duration::from_millis(ms);
        let mut heard = HeardClock::default();
        heard.hear(5000, Some(1), at(0));
        heard.hear(4800, Some(2), at(100));
        heard.hear(5200, None, at(200));
        heard.hear(5200, Some(1), at(200));
        assert_eq!(heard.reading(at(300)), Some(4999));
    }
}
