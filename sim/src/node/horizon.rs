//! How much of the past a broker has had time to make safe.

use std::collections::VecDeque;
use std::time::Duration;

use gantry_core::Moment;

/// A time, with the disk's step at that time.
pub(super) type Point = (Moment, u64);

/// The latest point after which the broker ran unhindered for a given span.
#[derive(Debug)]
pub(super) struct Horizon {
    span: Duration,
    recent: VecDeque<Point>,
    pub(super) settled: Point,
}

impl Horizon {
    pub(super) fn new(span: Duration) -> Self {
        Self { span, recent: VecDeque::new(), settled: Point::default() }
    }

    /// Takes in the present, and until when the broker was or will be hindered.
    pub(super) fn advance(&mut self, now: Point, hindered_until: Moment) {
        self.recent.retain(|point| point.0 > hindered_until);
        while let Some(point) = self.recent.pop_front_if(|point| point.0 + self.span <= now.0) {
            self.settled = point;
        }
        self.recent.push_back(now);
    }
}
