//! Sending: the choice of a queue, and retries.

mod message;
mod options;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub use message::{Message, MessageId};
pub use options::ProducerOptions;

use super::routes::{Lookup, Routes, TopicIndex, check_name};
use super::{
    CallEvent, Caller, Error, Input, Machine, Output, Queue, Receipt, TopicRoute, calls, java,
};
use crate::wire::batch;
use crate::{Moment, Now};

/// Charged for each send beside its bytes, so that tiny messages are bounded too.
const SEND_OVERHEAD_BYTES: usize = 512;

/// Sends messages, each to a result.
///
/// Sends to one queue are stored in the order made, as long as none of them is retried. To keep
/// the order through failures, wait for one result before making the next send.
#[derive(Debug)]
pub struct Producer {
    options: ProducerOptions,
    caller: Caller<Tag>,
    routes: Routes,
    /// By topic.
    lanes: Vec<Lane>,
    /// Sends between two attempts, by when the next is due.
    resting: BTreeMap<(Moment, SendId), Box<Outgoing>>,
    in_flight_bytes: usize,
    origin: u64,
    sends_made: u64,
    messages_made: u64,
    events: VecDeque<ProducerEvent>,
}

/// Which queue a send goes to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum QueueChoice {
    /// Each in turn, and one of another broker after a failure.
    Any,
    /// The one that Java's `SelectMessageQueueByHash` picks for this key.
    ByKey(String),
    /// This one.
    Exactly(Queue),
}

/// Names a send within its producer. They count up from 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SendId(pub u64);

/// What a [`Producer`] reports.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProducerEvent {
    /// One attempt of a send has failed. If [`Error::may_have_happened`], a copy may be stored.
    AttemptFailed {
        /// The send.
        send: SendId,
        /// Where the attempt went.
        queue: Queue,
        /// Why it failed.
        error: Error,
    },
    /// A send has ended. Every send gets exactly one.
    Finished {
        /// The send.
        send: SendId,
        /// Where it is stored, or why not. If any attempt may have stored it, the error says so.
        result: Result<Sent, Error>,
    },
}

/// A send that a broker has acknowledged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sent {
    /// Where it is.
    pub queue: Queue,
    /// The offset of the message, or of the first in a batch.
    pub offset: u64,
    /// The id of that message.
    pub message_id: MessageId,
}

#[derive(Debug)]
enum Tag {
    Lookup(Lookup),
    Attempt(Box<Outgoing>, Queue),
}

impl From<Lookup> for Tag {
    fn from(lookup: Lookup) -> Self {
        Self::Lookup(lookup)
    }
}

/// What a producer keeps per topic.
#[derive(Debug)]
struct Lane {
    next_queue: usize,
    awaiting_route: Vec<Outgoing>,
}

#[derive(Debug)]
struct Payload {
    message_id: MessageId,
    properties: Vec<u8>,
    body: Bytes,
    batch: bool,
}

#[derive(Debug)]
struct Outgoing {
    id: SendId,
    topic: TopicIndex,
    choice: QueueChoice,
    payload: Payload,
    born_ms: i64,
    attempts: u32,
    /// Set by the first attempt.
    deadline: Option<Moment>,
    failed_on: Option<Queue>,
    /// The last failure, unless an earlier one may have stored the message.
    error: Option<Error>,
}

impl Producer {
    /// A producer that connects with its first send. No two producers may share a `seed`, since
    /// message ids are made from it.
    pub fn new(options: ProducerOptions, seed: u64) -> Result<Self, Error> {
        check_name("group", &options.group, 255)?;
        Ok(Self {
            routes: Routes::new(options.name_servers.clone(), options.routes, true)?,
            options,
            caller: Caller::default(),
            lanes: Vec::new(),
            resting: BTreeMap::new(),
            in_flight_bytes: 0,
            origin: Xoshiro256PlusPlus::seed_from_u64(seed).random(),
            sends_made: 0,
            messages_made: 0,
            events: VecDeque::new(),
        })
    }

    /// Starts to send a message. A topic that does not exist is created, if brokers allow that.
    pub fn send(
        &mut self,
        now: Now,
        topic: &str,
        choice: QueueChoice,
        message: Message,
    ) -> Result<SendId, Error> {
        let message_id = self.next_message_id();
        let properties = message.stamped_properties(message_id)?;
        let payload = Payload { message_id, properties, body: message.body, batch: false };
        self.accept(now, topic, choice, payload)
    }

    /// Starts to send messages that are stored together, at consecutive offsets of one queue.
    pub fn send_batch(
        &mut self,
        now: Now,
        topic: &str,
        choice: QueueChoice,
        messages: &[Message],
    ) -> Result<SendId, Error> {
        let (mut first_id, mut body) = (None, Vec::new());
        for message in messages {
            let id = self.next_message_id();
            first_id.get_or_insert(id);
            let properties = &message.stamped_properties(id)?;
            batch::Item { flag: 0, body: &message.body, properties }.encode(&mut body);
        }
        let message_id =
            first_id.ok_or_else(|| Error::Invalid("a batch must not be empty".into()))?;
        let mut properties = Vec::new();
        message_id.stamp(&mut properties);
        let payload = Payload { message_id, properties, body: body.into(), batch: true };
        self.accept(now, topic, choice, payload)
    }

    fn next_message_id(&mut self) -> MessageId {
        self.messages_made += 1;
        MessageId::new(self.origin, self.messages_made)
    }

    fn accept(
        &mut self,
        now: Now,
        topic: &str,
        choice: QueueChoice,
        payload: Payload,
    ) -> Result<SendId, Error> {
        check_name("topic", topic, 127)?;
        let (len, limit) = (payload.body.len(), self.options.message_bytes);
        if len > limit {
            return Err(Error::Invalid(format!(
                "{len} bytes are over the limit of {limit} a send"
            )));
        }
        if matches!(&choice, QueueChoice::Exactly(queue) if queue.topic != topic) {
            return Err(Error::Invalid(format!("the chosen queue is not of the topic {topic}")));
        }
        let in_flight_bytes = self.in_flight_bytes + payload.charge();
        if self.in_flight_bytes > 0 && in_flight_bytes > self.options.in_flight_bytes {
            return Err(Error::Full);
        }
        self.in_flight_bytes = in_flight_bytes;

        let topic = self.routes.follow(topic);
        if topic == self.lanes.len() {
            // Producers that send once each must not all pick the first queue.
            let next_queue = usize::from(self.origin as u16);
            self.lanes.push(Lane { next_queue, awaiting_route: Vec::new() });
        }
        let id = SendId(self.sends_made);
        self.sends_made += 1;
        let (born_ms, deadline, failed_on, error) = (now.wall_ms, None, None, None);
        let send = Outgoing {
            id,
            topic,
            choice,
            payload,
            born_ms,
            attempts: 0,
            deadline,
            failed_on,
            error,
        };
        if self.routes.get(topic).writable.is_empty() {
            self.lanes[topic].awaiting_route.push(send);
            self.routes.refresh(topic);
            self.routes.advance(now, &mut self.caller);
        } else {
            self.attempt(now, Box::new(send));
        }
        Ok(id)
    }

    fn attempt(&mut self, now: Now, mut send: Box<Outgoing>) {
        let route = self.routes.get(send.topic);
        let queue = send.choose(route, &mut self.lanes[send.topic].next_queue);
        let Some((address, queue)) =
            queue.and_then(|queue| Some((route.master(&queue.broker_name)?, queue)))
        else {
            self.routes.suspect(send.topic);
            let error = Error::NoRoute(self.routes.name(send.topic).into());
            return self.fail(*send, error);
        };
        let deadline = *send.deadline.get_or_insert(now.monotonic + self.options.send_timeout);
        let timeout = self.options.attempt_timeout.min(deadline - now.monotonic);
        send.attempts += 1;
        let Payload { properties, body, batch, .. } = &send.payload;
        let call = calls::Send {
            group: &self.options.group,
            queue: &queue,
            born_ms: send.born_ms,
            sys_flag: 0,
            properties,
            batch: *batch,
            body,
        };
        let request = self.caller.write(now, address, call);
        self.caller.await_reply(request, now.monotonic + timeout, Tag::Attempt(send, queue));
    }

    fn attempt_ended(
        &mut self,
        now: Now,
        mut send: Box<Outgoing>,
        queue: Queue,
        result: Result<Receipt, Error>,
    ) {
        let error = match result {
            Ok(Receipt { offset, .. }) => {
                let sent = Sent { queue, offset, message_id: send.payload.message_id };
                return self.finish(*send, Ok(sent));
            }
            Err(error) => error,
        };
        let failed = ProducerEvent::AttemptFailed {
            send: send.id,
            queue: queue.clone(),
            error: error.clone(),
        };
        self.events.push_back(failed);
        self.routes.suspect(send.topic);

        let pinned = send.choice != QueueChoice::Any;
        let elsewhere = |other: &Queue| other.broker_name != queue.broker_name;
        let mut due = now.monotonic;
        if pinned || !self.routes.get(send.topic).writable.iter().any(elsewhere) {
            due = due + self.options.backoff * (1 << (send.attempts - 1).min(10));
        }
        if !error.is_transient()
            || (pinned && !self.options.retry_pinned)
            || send.attempts >= self.options.attempts
            || send.deadline.is_some_and(|deadline| due >= deadline)
        {
            return self.fail(*send, error);
        }
        send.error = Some(send.error.take().filter(Error::may_have_happened).unwrap_or(error));
        send.failed_on = Some(queue);
        self.resting.insert((due, send.id), send);
    }

    fn fail(&mut self, mut send: Outgoing, error: Error) {
        let error = send.error.take().filter(Error::may_have_happened).unwrap_or(error);
        self.finish(send, Err(error));
    }

    fn finish(&mut self, send: Outgoing, result: Result<Sent, Error>) {
        self.in_flight_bytes -= send.payload.charge();
        self.events.push_back(ProducerEvent::Finished { send: send.id, result });
    }

    fn lookup_ended(&mut self, now: Now, topic: TopicIndex, outcome: Result<(), Error>) {
        for send in std::mem::take(&mut self.lanes[topic].awaiting_route) {
            match &outcome {
                Ok(()) => self.attempt(now, Box::new(send)),
                Err(error) => self.fail(send, error.clone()),
            }
        }
    }
}

impl Payload {
    fn charge(&self) -> usize {
        SEND_OVERHEAD_BYTES + self.properties.len() + self.body.len()
    }
}

impl Outgoing {
    fn choose(&self, route: &TopicRoute, next_queue: &mut usize) -> Option<Queue> {
        let queues = &route.writable;
        match (&self.choice, &self.failed_on) {
            (QueueChoice::Exactly(queue), _) | (QueueChoice::ByKey(_), Some(queue)) => {
                Some(queue.clone())
            }
            (QueueChoice::ByKey(key), None) => {
                let hash = java::hash_code(key).unsigned_abs() as usize;
                Some(queues[hash.checked_rem(queues.len())?].clone())
            }
            (QueueChoice::Any, failed_on) => {
                let first = next_queue.checked_rem(queues.len())?;
                let untried = |at: &usize| {
                    failed_on.as_ref().is_none_or(|it| it.broker_name != queues[*at].broker_name)
                };
                let at = (first..queues.len()).chain(0..first).find(untried).unwrap_or(first);
                *next_queue = at + 1;
                Some(queues[at].clone())
            }
        }
    }
}

impl Machine for Producer {
    type Event = ProducerEvent;

    fn handle(&mut self, now: Now, input: Input) {
        self.caller.handle(now, input);
        while let Some(event) = self.caller.poll_event() {
            match event {
                CallEvent::Answered { tag: Tag::Attempt(send, queue), result } => {
                    self.attempt_ended(now, send, queue, result.and_then(|reply| reply.receipt()));
                }
                CallEvent::Answered { tag: Tag::Lookup(lookup), result } => {
                    if let Some(outcome) =
                        self.routes.answered(now, &mut self.caller, lookup, result)
                    {
                        self.lookup_ended(now, lookup.topic, outcome);
                    }
                }
                CallEvent::MembersChanged | CallEvent::Closed(_) => {}
            }
        }
        while let Some(first) = self.resting.first_entry().filter(|it| it.key().0 <= now.monotonic)
        {
            let send = first.remove();
            self.attempt(now, send);
        }
        self.routes.advance(now, &mut self.caller);
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.caller.poll_output()
    }

    fn poll_event(&mut self) -> Option<ProducerEvent> {
        self.events.pop_front()
    }

    fn deadline(&self) -> Option<Moment> {
        let retry = self.resting.first_key_value().map(|((due, _), _)| *due);
        Moment::earliest([self.caller.deadline(), self.routes.alarm.deadline(), retry])
    }
}
