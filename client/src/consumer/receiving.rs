//! The consumer's state machine, and the futures that wait for it.

use std::task::{Context, Poll, Waker};

use futures_channel::mpsc;
use gantry_core::client::{self, Source};
use gantry_core::{Map, Now, Set};

use crate::task::{Service, Shared};
use crate::{ConsumerEvent, Loss, Queue, now};

/// After this many deliveries the task gets a turn, which on one thread it could not take itself.
const DELIVERIES_PER_TURN: u32 = 256;

pub(super) struct Receiving {
    pub(super) source: Box<dyn Source + Send>,
    pub(super) held: Set<Queue>,
    pub(super) committed: Map<Queue, u64>,
    is_stopping: bool,
    has_stopped: bool,
    /// Something was given up unsettled while it was stopping.
    pub(super) has_dropped: bool,
    /// Since the task's last turn.
    deliveries: u32,
    /// All are woken after each turn.
    wakers: Vec<Waker>,
    observer: Option<mpsc::UnboundedSender<ConsumerEvent>>,
    last_complaint: Option<ConsumerEvent>,
}

impl Receiving {
    pub(super) fn new(
        source: Box<dyn Source + Send>,
        committed: Map<Queue, u64>,
        observer: Option<mpsc::UnboundedSender<ConsumerEvent>>,
    ) -> Self {
        Self {
            source,
            held: Set::default(),
            committed,
            is_stopping: false,
            has_stopped: false,
            has_dropped: false,
            deliveries: 0,
            wakers: Vec::new(),
            observer,
            last_complaint: None,
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub(super) fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        if !self.wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
            self.wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    fn note(&mut self, event: &ConsumerEvent) {
        match event {
            ConsumerEvent::Gained { queue, .. } => _ = self.held.insert(queue.clone()),
            ConsumerEvent::Lost { queue, reason } => {
                self.held.swap_remove(queue);
                self.has_dropped |= self.is_stopping && *reason != Loss::HandedOver;
            }
            ConsumerEvent::Committed { queue, offset, .. } => {
                self.committed.insert(queue.clone(), *offset);
                self.last_complaint = None;
            }
            ConsumerEvent::Failed(error) if self.last_complaint.as_ref() != Some(event) => {
                tracing::warn!(%error, "a consumer's request has failed, and will be repeated");
                self.last_complaint = Some(event.clone());
            }
            ConsumerEvent::Stopped => self.has_stopped = true,
            ConsumerEvent::Failed(_) | ConsumerEvent::OffsetMoved { .. } => {}
        }
    }
}

impl Shared<Receiving> {
    /// The next message, or none once the consumer is stopping.
    pub(super) fn poll_delivery(&self, cx: &Context<'_>) -> Poll<Option<client::Delivery>> {
        let mut state = self.lock();
        if state.has_ended || state.service.is_stopping {
            return Poll::Ready(None);
        }
        let receiving = &mut state.service;
        let may_take = receiving.deliveries < DELIVERIES_PER_TURN;
        let Some(delivery) = may_take.then(|| receiving.source.poll_delivery(now())).flatten()
        else {
            return receiving.wait(cx);
        };
        receiving.deliveries += 1;
        Self::wake_task(state);
        Poll::Ready(Some(delivery))
    }
}

impl Service for Receiving {
    type Machine = dyn Source + Send;

    fn machine(&mut self) -> &mut Self::Machine {
        &mut *self.source
    }

    fn attend(&mut self) {
        while let Some(event) = self.source.poll_event() {
            self.note(&event);
            _ = self.observer.as_ref().map(|observer| observer.unbounded_send(event));
        }
        self.deliveries = 0;
        self.wakers.drain(..).for_each(Waker::wake);
    }

    fn let_go(&mut self, now: Now) {
        self.is_stopping = true;
        self.source.stop(now);
    }

    fn is_finished(&self, _: bool) -> bool {
        self.has_stopped
    }

    fn abandon(&mut self) {
        self.observer = None;
        self.wakers.drain(..).for_each(Waker::wake);
    }
}
