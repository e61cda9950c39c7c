//! The core's clocks, and one timer for all its deadlines.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use gantry_core::{Moment, Now};

/// Runtimes differ in how far ahead a timer may be, and waking once an hour costs nothing.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(super) struct Clock {
    origin: Instant,
}

impl Clock {
    pub(super) fn new(origin: Instant) -> Self {
        Self { origin }
    }

    pub(super) fn now(&self) -> Now {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Now {
            monotonic: Moment::ZERO + self.origin.elapsed(),
            wall_ms: wall.as_millis().try_into().unwrap_or(i64::MAX),
        }
    }

    pub(super) fn instant(&self, moment: Moment) -> Instant {
        self.origin + moment.elapsed()
    }
}

/// A timer that is set again only when it would be late.
///
/// The core's deadline changes with nearly every request, mostly to a later one. Ringing early
/// costs one empty round, whereas following every change would cost a timer each.
pub(super) struct Alarm<F> {
    sleep_until: fn(Instant) -> F,
    set: Option<(Instant, Pin<Box<F>>)>,
}

impl<F: Future<Output = ()>> Alarm<F> {
    pub(super) fn new(sleep_until: fn(Instant) -> F) -> Self {
        Self { sleep_until, set: None }
    }

    /// Pending if `cx` will be woken no later than `deadline`.
    pub(super) fn poll_by(&mut self, deadline: Instant, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            let now = Instant::now();
            if deadline <= now {
                return Poll::Ready(());
            }
            self.set.take_if(|(due, _)| *due > deadline);
            let (_, sleep) = self.set.get_or_insert_with(|| {
                let due = deadline.min(now + LONGEST_SLEEP);
                (due, Box::pin((self.sleep_until)(due)))
            });
            ready!(sleep.as_mut().poll(cx));
            self.set = None;
        }
    }
}
