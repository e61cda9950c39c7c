//! One deadline for many waits.

use crate::Moment;

/// The earliest moment that anything waits for.
///
/// Nothing is ever taken off it. When it rings, its owner looks at all of its waits again, and
/// those that are not over set it anew. So a wait that ends early costs one idle wake-up at most.
#[derive(Debug, Default)]
pub(super) struct Alarm(Option<Moment>);

impl Alarm {
    pub(super) fn set(&mut self, at: Moment) {
        self.0 = Some(self.0.map_or(at, |earlier| earlier.min(at)));
    }

    /// Whether `at` has come. If not, the alarm will ring by then.
    pub(super) fn reached(&mut self, now: Moment, at: Moment) -> bool {
        if at > now {
            self.set(at);
        }
        at <= now
    }

    /// Whether it is time to look at every wait. If so, the alarm is cleared.
    pub(super) fn rings(&mut self, now: Moment) -> bool {
        self.0.take_if(|at| *at <= now).is_some()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.0
    }
}
