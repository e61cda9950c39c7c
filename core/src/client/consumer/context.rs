//! What the parts of a consumer share.

use std::collections::VecDeque;
use std::time::Duration;

use super::holding::{HoldingId, Step};
use super::{ConsumerEvent, ConsumerOptions};
use crate::client::alarm::Alarm;
use crate::client::routes::{Lookup, Routes, TopicIndex};
use crate::client::{Address, Caller, Error, Queue};
use crate::wire::body::Subscription;
use crate::{Map, Moment, Now};

/// For every request but a pull.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// The first pause after a failure, as a share of the longest.
const FIRST_PAUSE_DIVISOR: u32 = 16;

#[derive(Debug)]
pub(super) struct Context {
    pub(super) now: Now,
    pub(super) options: ConsumerOptions,
    /// By topic.
    pub(super) subscriptions: Vec<Subscription>,
    /// What a broadcasting member has instead of offsets on the broker.
    pub(super) local_offsets: Map<Queue, u64>,
    pub(super) caller: Caller<Tag>,
    pub(super) routes: Routes,
    pub(super) alarm: Alarm,
    pub(super) events: VecDeque<ConsumerEvent>,
}

/// What a request was for.
#[derive(Debug)]
pub(super) enum Tag {
    Lookup(Lookup),
    Heartbeat(Address),
    Members(TopicIndex, Address),
    Unregister(Address),
    Pull(HoldingId),
    Step(HoldingId, Step),
}

impl From<Lookup> for Tag {
    fn from(lookup: Lookup) -> Self {
        Self::Lookup(lookup)
    }
}

impl Context {
    /// Whether `at` has come. If not, the consumer will look again by then.
    pub(super) fn reached(&mut self, at: Moment) -> bool {
        self.alarm.reached(self.now.monotonic, at)
    }

    pub(super) fn after(&self, span: Duration) -> Moment {
        self.now.monotonic + span
    }

    /// Counts one more failure in a row, and says when to try again.
    pub(super) fn back_off(&self, failures: &mut u32) -> Moment {
        let longest = self.options.habits.retry_within;
        let pause = longest / (FIRST_PAUSE_DIVISOR >> (*failures).min(FIRST_PAUSE_DIVISOR.ilog2()));
        *failures = failures.saturating_add(1);
        self.after(pause.max(Duration::from_millis(1)))
    }

    /// Reports a request that failed along a topic's route.
    pub(super) fn failed(&mut self, topic: TopicIndex, error: Error) {
        self.routes.suspect(topic);
        self.events.push_back(ConsumerEvent::Failed(error));
    }
}
