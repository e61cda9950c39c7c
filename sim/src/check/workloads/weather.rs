//! What has happened to the broker's clock, and so how long a wait must have taken.

use std::collections::BTreeSet;
use std::time::Duration;

use gantry_core::Moment;

use crate::check::Model;
use crate::clock::{Clock, MAX_SPREAD};
use crate::net::LinkId;

/// An undisturbed broker has noticed a step of its wall clock after this long, and logged it.
const STEP_LOGGED_WITHIN: Duration = Duration::from_secs(12);

#[derive(Debug, Default)]
pub(super) struct Weather {
    /// The first node's.
    clock: Option<Clock>,
    /// How far apart the wall clocks of a cluster's nodes may be. Zero for a single node.
    pub(super) spread: Duration,
    /// The nodes that have been down since the cluster was last whole. Any other still knows the time.
    forgetful: BTreeSet<usize>,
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
    pub(super) fn new(is_cluster: bool) -> Self {
        if !is_cluster {
            return Self::default();
        }
        // No leader's wall clock is known, as if it had only just stepped. At first there is no other node.
        let (stepped_at, forgetful) = (Moment::ZERO + Duration::MAX, [usize::MAX].into());
        Self { spread: MAX_SPREAD, stepped_at, forgetful, ..Self::default() }
    }

    pub(super) fn clock_set(&mut self, now: Moment, node: usize, clock: &Clock, by_ms: i64) {
        self.stepped_at = self.stepped_at.max(now);
        if node == 0 {
            self.clock = Some(clock.clone());
        }
        let by = Duration::from_millis(by_ms.unsigned_abs());
        match (by_ms < 0, self.is_serving) {
            _ if !self.spread.is_zero() => {
                self.spread += by;
                self.set_back += by;
                self.trusted += if self.forgetful.len() > 1 { by } else { Duration::ZERO };
            }
            (true, _) => self.set_back += by,
            (false, true) => self.unlogged.push((now, by)),
            (false, false) => self.trusted += by,
        }
    }

    /// Every wall clock has gone on by as much, with every node down.
    pub(super) fn leapt(&mut self, now: Moment, clock: &Clock, by: Duration) {
        (self.clock, self.stepped_at) = (Some(clock.clone()), self.stepped_at.max(now));
        self.trusted += by;
    }

    pub(super) fn process_ended(&mut self, node: usize) {
        self.is_serving = false;
        self.trusted += self.unlogged.drain(..).map(|(_, by)| by).sum::<Duration>();
        self.forgetful.insert(node);
        // A majority that has restarted goes by its leader's wall clock.
        if self.forgetful.len() > 1 {
            self.trusted += self.spread;
            self.set_back += self.spread;
        }
    }

    pub(super) fn settled(&mut self) {
        self.forgetful.clear();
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
        self.model.is_calm(then)
    }
}
