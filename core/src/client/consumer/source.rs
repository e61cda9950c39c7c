//! What an application does with a consumer, whether that pulls or pops.

use std::time::Duration;

use super::{ConsumerEvent, ConsumerOptions, Delivery, Start};
use crate::client::{Error, Machine, Queue};
use crate::{Now, config};

/// As long as the Java client holds an ordered queue after a failure.
pub(super) const SHORT_PAUSE: Duration = Duration::from_secs(1);

/// The delay level of a first retry.
const FIRST_LEVEL: u32 = 3;

/// A broker's limit for a new group.
const DEFAULT_RETRIES: u32 = 16;

/// A member of a consumer group: a [`Consumer`](super::Consumer) or a [`Popper`](super::Popper).
pub trait Source: Machine<Event = ConsumerEvent> {
    /// How the first contact with the servers went, once there has been one. A topic that does not
    /// exist yet and a broker that is down are no failure. The member goes on trying either way.
    fn debut(&self) -> Option<&Result<(), Error>>;

    /// Takes the next message.
    fn poll_delivery(&mut self, now: Now) -> Option<Delivery>;

    /// Says what became of a message. For a queue that has been lost since, this does nothing.
    fn settle(&mut self, now: Now, delivery: Delivery, outcome: Outcome);

    /// Goes on from another place in a queue that this member holds, and forgets what it had of it.
    fn seek(&mut self, now: Now, queue: &Queue, to: Start) -> Result<(), Error>;

    /// Takes no more messages, leaves the group and reports [`ConsumerEvent::Stopped`]. Messages
    /// that are out should still be settled, since it waits for them.
    fn stop(&mut self, now: Now);
}

/// What became of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The group is done with it.
    Done,
    /// It failed, and is to come again: after this long, or after the usual back-off.
    Retry(Option<Duration>),
    /// It failed in a way that no retry will cure.
    DeadLetter,
    /// It was not tried, and is to come again in a moment.
    Untried,
}

impl ConsumerOptions {
    /// When a message that has failed comes again, where the broker does not decide that. `None` if
    /// it is out of retries.
    pub(super) fn pause_before_retry(
        &self,
        delivery: &Delivery,
        wish: Option<Duration>,
    ) -> Option<Duration> {
        let retries = delivery.attempt() - 1;
        // Giving up on an ordered message lets those behind it overtake, so that must be asked for.
        let most =
            self.max_retries.unwrap_or(if self.ordered { u32::MAX } else { DEFAULT_RETRIES });
        let usual = || match self.ordered {
            true => SHORT_PAUSE,
            false => {
                config::Delivery::default().delay_of_level((FIRST_LEVEL + retries.min(99)) as i32)
            }
        };
        (retries < most).then(|| wish.unwrap_or_else(usual).min(config::MAX_DELAY))
    }
}

/// The first of the usual delay levels that is at least this long, or the last.
pub(super) fn level_for(delay: Duration) -> i32 {
    let levels = config::Delivery::default().delay_levels;
    (levels.partition_point(|level| *level < delay) + 1).min(levels.len()) as i32
}
