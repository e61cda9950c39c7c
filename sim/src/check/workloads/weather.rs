//! What has happened to the broker's clock, and so how long a wait must have taken.

use std::time::Duration;

use gantry_core::Moment;

use crate::check::Model;
use crate::clock::Clock;
use crate::net::LinkId;

/// An undisturbed broker has noticed a step of its wall clock after this long, and logged it.
const STEP_LOGGED_WITHIN: Duration = Duration::from_secs(12);

#[derive(Debug, Default)]
pub(super) struct Weather {
    clock: Option<Clock>,
    pub(super) is_serving: bool,
    /// Steps forward that a crash would make the broker take for time that has passed.
    unlogged: Vec<(Moment, Duration)>,
    /// All that it may have taken so.
    trusted: Duration,
    pub(super) set_back: Duration,
    pub(super) stepped_at: Moment,
}

/// When and where a frame passes.
#[derive(Debug, Clone, Copy)]
pub(super) struct At<'a> {
    pub(super) now: Moment,
    pub(super) link: LinkId,
    /// Its number within the workload.
    pub(super) client: usize,
    pub(super) model: &'a Model,
    pub(super) weather: &'a Weather,
}

/// A span that the broker must let pass.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Wait {
    pub(super) from: Moment,
    pub(super) lasts: Duration,
    trusted_then: Duration,
}

impl Weather {
    pub(super) fn clock_set(&mut self, now: Moment, clock: &Clock, by_ms: i64) {
        (self.clock, self.stepped_at) = (Some(clock.clone()), now);
        let by = Duration::from_millis(by_ms.unsigned_abs());
        match (by_ms < 0, self.is_serving) {
            (true, _) => self.set_back += by,
            (false, true) => self.unlogged.push((now, by)),
            (false, false) => self.trusted += by,
        }
    }

    pub(super) fn process_ended(&mut self) {
        self.is_serving = false;
        self.trusted += self.unlogged.drain(..).map(|(_, by)| by).sum::<Duration>();
    }

    pub(super) fn review(&mut self, model: &Model, now: Moment) {
        self.unlogged.retain(|(at, _)| model.calm_for(now, *at) < STEP_LOGGED_WITHIN);
    }

    pub(super) fn wall_ms(&self, now: Moment) -> i64 {
        self.clock.as_ref().expect("it is set when the run begins").read(now).wall_ms
    }
}

impl Wait {
    /// When it ends, unless the clock steps.
    pub(super) fn end(self) -> Moment {
        self.from + self.lasts
    }

    /// How much of it surely remains.
    pub(super) fn left(self, now: Moment, weather: &Weather) -> Duration {
        let drift = self.lasts / 2000 + Duration::from_millis(1);
        let passed = now - self.from + (weather.trusted - self.trusted_then);
        self.lasts.saturating_sub(passed + drift)
    }
}

impl At<'_> {
    /// A wait that began no earlier than `from`, within the life of the present process.
    pub(super) fn wait(self, from: Moment, lasts: Duration) -> Wait {
        Wait { from, lasts, trusted_then: self.weather.trusted }
    }

    pub(super) fn left_of(self, wait: Wait) -> Duration {
        wait.left(self.now, self.weather)
    }

    /// Whether nothing has stood in the broker's way from then until now.
    pub(super) fn calm_since(self, then: Moment) -> bool {
        self.model.active_faults == 0 && self.model.calm_from < then
    }
}
