//! The producer's state machine, and the futures that wait for room in it and for its results.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use bytes::Bytes;
use futures_channel::{mpsc, oneshot};
use gantry_core::client::{self, Half, Machine, ProducerEvent, SendId};
use gantry_core::{Map, Now};

use crate::Error;
use crate::task::{Service, Shared};

/// A broker's question about a transaction, with its message.
pub(super) type Question = (Box<Half>, Bytes);

pub(super) struct Sending {
    pub(super) producer: client::Producer,
    awaited: Map<SendId, Waiter>,
    /// Those that wait for room, first come first served, so that sends keep their order.
    line: BTreeMap<u64, Waker>,
    last_place: u64,
    /// Each with the last send that it waits for.
    flushes: Vec<(SendId, oneshot::Sender<Result<(), Error>>)>,
    /// The first failure since the last flush that nobody was waiting for.
    unheard: Option<Error>,
    questions: Option<mpsc::Sender<Question>>,
}

struct Waiter {
    sender: oneshot::Sender<ProducerEvent>,
    /// For a request, being stored is not the end.
    wants_reply: bool,
}

impl Sending {
    pub(super) fn new(
        producer: client::Producer,
        questions: Option<mpsc::Sender<Question>>,
    ) -> Self {
        let (awaited, line, flushes, unheard) = Default::default();
        Self { producer, awaited, line, last_place: 0, flushes, unheard, questions }
    }

    /// What gets the last event of a send or a decision.
    pub(super) fn await_end(
        &mut self,
        send: SendId,
        wants_reply: bool,
    ) -> oneshot::Receiver<ProducerEvent> {
        let (sender, receiver) = oneshot::channel();
        self.awaited.insert(send, Waiter { sender, wants_reply });
        receiver
    }

    pub(super) fn flush(&mut self) -> oneshot::Receiver<Result<(), Error>> {
        let (sender, receiver) = oneshot::channel();
        let last = self.awaited.keys().max().copied().unwrap_or(SendId(0));
        self.flushes.push((last, sender));
        receiver
    }

    fn pass_on(&mut self, send: SendId, event: ProducerEvent) {
        let Some(waiter) = self.awaited.swap_remove(&send) else { return };
        if let Err(ProducerEvent::Finished { result: Err(error), .. }) = waiter.sender.send(event) {
            tracing::warn!(%error, "a send that nobody waited for has failed");
            self.unheard.get_or_insert(error);
        }
    }

    fn call_next(&self) {
        if let Some(first) = self.line.values().next().filter(|_| self.producer.has_room()) {
            first.wake_by_ref();
        }
    }
}

impl Shared<Sending> {
    /// Waits for room, and then makes a send. Dropped before that, it has done nothing.
    pub(super) async fn submit(
        &self,
        wants_reply: bool,
        send: impl FnOnce(&mut client::Producer, Now) -> Result<SendId, Error>,
    ) -> Result<oneshot::Receiver<ProducerEvent>, Error> {
        let (mut send, mut place) = (Some(send), Place { shared: self, number: None });
        poll_fn(|cx| {
            self.call(|sending, now| {
                let first = sending.line.keys().next().copied();
                if first != place.number || !sending.producer.has_room() {
                    sending.last_place += 1;
                    let number = *place.number.get_or_insert(sending.last_place);
                    sending.line.insert(number, cx.waker().clone());
                    return Poll::Pending;
                }
                let made =
                    send.take().expect("it is polled to its end once")(&mut sending.producer, now);
                Poll::Ready(made.map(|send| sending.await_end(send, wants_reply)))
            })?
        })
        .await
    }
}

/// A future's place in the line, which it leaves however it ends.
struct Place<'a> {
    shared: &'a Shared<Sending>,
    number: Option<u64>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(number) = self.number {
            let sending = &mut self.shared.lock().service;
            sending.line.remove(&number);
            sending.call_next();
        }
    }
}

impl Service for Sending {
    type Machine = client::Producer;

    fn machine(&mut self) -> &mut Self::Machine {
        &mut self.producer
    }

    fn attend(&mut self) {
        while let Some(event) = self.producer.poll_event() {
            match event {
                ProducerEvent::AttemptFailed { queue, error, .. } => {
                    tracing::debug!(topic = queue.topic, %error, "an attempt to send has failed")
                }
                ProducerEvent::Finished { send, result: Ok(_) }
                    if self.awaited.get(&send).is_some_and(|waiter| waiter.wants_reply) => {}
                ProducerEvent::Finished { send, .. }
                | ProducerEvent::Replied { send, .. }
                | ProducerEvent::Decided { send, .. } => self.pass_on(send, event),
                // With too many unanswered, it is dropped, and the broker asks again.
                ProducerEvent::Asked { half, record } => {
                    _ = self.questions.as_mut().map(|queue| queue.try_send((half, record)))
                }
            }
        }
        self.call_next();
        if !self.flushes.is_empty() {
            let oldest = self.awaited.keys().min().copied();
            let is_done = |(last, _): &mut (SendId, _)| oldest.is_none_or(|oldest| oldest > *last);
            for (_, flush) in self.flushes.extract_if(.., is_done) {
                let result = self.unheard.take().map_or(Ok(()), Err);
                self.unheard = flush.send(result).err().and_then(Result::err);
            }
        }
    }

    fn is_finished(&self, is_wanted: bool) -> bool {
        !is_wanted && self.awaited.is_empty()
    }

    fn abandon(&mut self) {
        self.line.values().for_each(Waker::wake_by_ref);
        (self.awaited, self.flushes, self.questions) = Default::default();
    }
}
