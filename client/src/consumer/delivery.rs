//! A message that waits to hear what became of it.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use gantry_core::client::{self, Outcome};
use tracing::Span;

use super::receiving::Receiving;
use crate::namespace::Namespace;
use crate::task::Shared;
use crate::{Received, spans};

/// A [`Received`] message that is unfinished until it is settled. Settling never waits: the broker
/// hears of it in the background, and [`Consumer::close`](super::Consumer::close) waits for that.
///
/// If it is dropped, it comes again in a second. If a panic drops it, that is a failed attempt.
#[must_use = "it comes again unless it is acknowledged"]
pub struct Delivery {
    message: Received,
    unsettled: Option<client::Delivery>,
    shared: Arc<Shared<Receiving>>,
    span: Span,
}

impl Delivery {
    pub(super) fn new(
        delivery: client::Delivery,
        shared: &Arc<Shared<Receiving>>,
        namespace: &Namespace,
    ) -> Self {
        let mut message =
            Received::new(delivery.queue.clone(), delivery.record_bytes().clone(), namespace);
        message.attempt = delivery.attempt();
        let span = spans::of_delivery(&message);
        Self { message, unsettled: Some(delivery), shared: shared.clone(), span }
    }

    /// Says that the group is done with it.
    pub fn ack(mut self) {
        self.settle(Outcome::Done);
    }

    /// Says that it failed. It comes again after 10 s, and later each time, until it is out of retries
    /// and becomes a dead letter. An ordered one comes again after a second.
    pub fn retry(mut self) {
        self.settle(Outcome::Retry(None));
    }

    /// The same, after this long. For a group that shares queues and is not ordered, that is rounded up
    /// to a delay level, of which the last is two hours.
    pub fn retry_after(mut self, pause: Duration) {
        self.settle(Outcome::Retry(Some(pause)));
    }

    /// Says that it failed in a way that no retry will cure. It moves to the topic `%DLQ%group`.
    pub fn dead_letter(mut self) {
        self.settle(Outcome::DeadLetter);
    }

    /// The span for the work on it, which lasts until it is settled.
    pub fn span(&self) -> &Span {
        &self.span
    }

    fn settle(&mut self, outcome: Outcome) {
        if let Some(delivery) = self.unsettled.take() {
            // A consumer that has ended has left the message to the next.
            _ = self.shared.call(|receiving, now| receiving.source.settle(now, delivery, outcome));
        }
    }
}

impl Deref for Delivery {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.settle(if std::thread::panicking() { Outcome::Retry(None) } else { Outcome::Untried });
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(out)
    }
}

/// Why a handler has failed. `?` turns any error into one that is retried.
#[derive(Debug)]
pub struct Failure {
    cause: Box<dyn std::error::Error + Send + Sync>,
    outcome: Outcome,
}

impl Failure {
    /// See [`Delivery::retry`].
    pub fn retry(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: cause.into(), outcome: Outcome::Retry(None) }
    }

    /// See [`Delivery::retry_after`].
    pub fn retry_after(
        pause: Duration,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        Self { cause: cause.into(), outcome: Outcome::Retry(Some(pause)) }
    }

    /// See [`Delivery::dead_letter`].
    pub fn dead_letter(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: cause.into(), outcome: Outcome::DeadLetter }
    }

    pub(super) fn befall(self, mut delivery: Delivery) {
        let Self { cause, outcome } = self;
        let cause = cause.to_string();
        tracing::warn!(parent: delivery.span(), cause, ?outcome, "a message's handler has failed");
        delivery.settle(outcome);
    }
}

impl<E: std::error::Error + Send + Sync + 'static> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self::retry(cause)
    }
}
