//! Sending: what is accepted, and what becomes of it.

mod attempts;
mod dialogue;
mod event;
mod message;
mod options;
mod outgoing;

use std::collections::{BTreeMap, VecDeque};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

pub use dialogue::Half;
pub use event::{ProducerEvent, SendId, Sent};
pub use message::{Message, MessageId};
pub use options::ProducerOptions;

use self::attempts::{Line, LineKey};
use self::outgoing::{Item, Kind, Outgoing};
use super::alarm::Alarm;
use super::presence::{Greeting, Presence};
use super::routes::{Lookup, Routes, TopicIndex, check_name};
use super::{CallEvent, Caller, Error, Input, Machine, Output, Queue, Reply};
use crate::{Map, Moment, Now};

/// Sends messages, each to a result.
///
/// Plain sends that are made between two writes share a request. Sends by key or to a chosen queue
/// are stored in the order made, also through retries.
#[derive(Debug)]
pub struct Producer {
    /// As of the last call.
    now: Now,
    options: ProducerOptions,
    caller: Caller<Tag>,
    routes: Routes,
    /// By topic.
    lanes: Vec<Lane>,
    lines: Map<LineKey, Line>,
    /// The indexes of the lines that may have something to send.
    due_lines: Vec<usize>,
    /// Sends between two attempts, by when the next is due.
    resting: BTreeMap<(Moment, SendId), Box<Outgoing>>,
    /// Until when each request's reply is awaited.
    requests: Map<SendId, Moment>,
    /// Set once brokers may need to reach this producer.
    presence: Option<Presence>,
    alarm: Alarm,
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

#[derive(Debug)]
enum Tag {
    Lookup(Lookup),
    Greeting(Greeting),
    Attempt(Box<Outgoing>, Queue),
    Decision(SendId),
}

impl From<Lookup> for Tag {
    fn from(lookup: Lookup) -> Self {
        Self::Lookup(lookup)
    }
}

impl From<Greeting> for Tag {
    fn from(greeting: Greeting) -> Self {
        Self::Greeting(greeting)
    }
}

/// What a producer keeps per topic.
#[derive(Debug)]
struct Lane {
    next_queue: usize,
    awaiting_route: Vec<Outgoing>,
}

impl Producer {
    /// A producer that connects with its first send. No two producers may share a `seed`, since
    /// message ids are made from it.
    pub fn new(options: ProducerOptions, seed: u64) -> Result<Self, Error> {
        check_name("group", &options.group, 255)?;
        Ok(Self {
            now: Now { monotonic: Moment::ZERO, wall_ms: 0 },
            routes: Routes::new(options.name_servers.clone(), options.routes, true)?,
            options,
            caller: Caller::default(),
            lanes: Vec::new(),
            lines: Map::default(),
            due_lines: Vec::new(),
            resting: BTreeMap::new(),
            requests: Map::default(),
            presence: None,
            alarm: Alarm::default(),
            in_flight_bytes: 0,
            origin: Xoshiro256PlusPlus::seed_from_u64(seed).random(),
            sends_made: 0,
            messages_made: 0,
            events: VecDeque::new(),
        })
    }

    /// Whether another send is accepted. If not, it gets [`Error::Full`].
    pub fn has_room(&self) -> bool {
        self.in_flight_bytes < self.options.in_flight_bytes.max(1)
    }

    /// Starts to send a message. A topic that does not exist is created, if brokers allow that.
    pub fn send(
        &mut self,
        now: Now,
        topic: &str,
        choice: QueueChoice,
        message: Message,
    ) -> Result<SendId, Error> {
        let kind = if message.is_plain() { Kind::Gathering } else { Kind::Alone(message.sys_flag) };
        self.accept_one(now, topic, choice, kind, message)
    }

    /// Starts to send messages that are stored together, at consecutive offsets of one queue.
    pub fn send_batch(
        &mut self,
        now: Now,
        topic: &str,
        choice: QueueChoice,
        messages: &[Message],
    ) -> Result<SendId, Error> {
        if messages.is_empty() || !messages.iter().all(Message::is_plain) {
            let rule = "a batch needs at least one message, and none that is delayed or compressed";
            return Err(Error::Invalid(rule.into()));
        }
        let items = messages.iter().map(|message| self.item(message.clone()));
        let send = Outgoing::new(choice, Kind::Batch, items.collect::<Result<_, _>>()?);
        self.check_len(send.bytes)?;
        self.accept(now, topic, send)
    }

    fn accept_one(
        &mut self,
        now: Now,
        topic: &str,
        choice: QueueChoice,
        kind: Kind,
        message: Message,
    ) -> Result<SendId, Error> {
        self.check_len(message.plain_len)?;
        let send = Outgoing::new(choice, kind, [self.item(message)?].into());
        self.accept(now, topic, send)
    }

    fn accept(&mut self, now: Now, topic: &str, mut send: Outgoing) -> Result<SendId, Error> {
        check_name("topic", topic, 127)?;
        if matches!(&send.choice, QueueChoice::Exactly(queue) if queue.topic != topic) {
            return Err(Error::Invalid(format!("the chosen queue is not of the topic {topic}")));
        }
        if !self.has_room() {
            return Err(Error::Full);
        }
        self.now = now;
        self.in_flight_bytes += send.charge();
        (send.topic, send.born_ms) = (self.follow(topic), now.wall_ms);
        if self.routes.get(send.topic).writable.is_empty() {
            self.routes.refresh(send.topic);
            self.lanes[send.topic].awaiting_route.push(send);
            self.routes.advance(now, &mut self.caller);
        } else {
            self.enqueue(send);
        }
        Ok(self.next_send())
    }

    /// A message of the send that is about to be accepted.
    fn item(&mut self, message: Message) -> Result<Item, Error> {
        self.messages_made += 1;
        let id = MessageId::new(self.origin, self.messages_made);
        let (properties, body) = message.stamped(id)?;
        Ok(Item { send: SendId(self.sends_made), id, properties, body })
    }

    fn next_send(&mut self) -> SendId {
        self.sends_made += 1;
        SendId(self.sends_made - 1)
    }

    fn check_len(&self, len: usize) -> Result<(), Error> {
        match self.options.message_bytes {
            limit if len > limit => {
                Err(Error::Invalid(format!("{len} bytes are over the limit of {limit} a send")))
            }
            _ => Ok(()),
        }
    }

    fn follow(&mut self, topic: &str) -> TopicIndex {
        let topic = self.routes.follow(topic);
        if topic == self.lanes.len() {
            // Producers that send once each must not all pick the first queue.
            let next_queue = usize::from(self.origin as u16);
            self.lanes.push(Lane { next_queue, awaiting_route: Vec::new() });
        }
        topic
    }

    fn answered(&mut self, tag: Tag, result: Result<Reply, Error>) {
        match tag {
            Tag::Attempt(send, queue) => self.attempt_ended(send, queue, result),
            Tag::Lookup(lookup) => {
                let outcome = self.routes.answered(self.now, &mut self.caller, lookup, result);
                outcome.inspect(|outcome| self.lookup_ended(lookup.topic, outcome));
            }
            Tag::Greeting(greeting) => {
                let succeeded = result.is_ok_and(|reply| reply.success().is_ok());
                let presence = self.presence.as_mut().expect("it has greeted");
                presence.answered(self.now, greeting, succeeded);
            }
            Tag::Decision(send) => {
                let result = result.and_then(|reply| reply.success());
                self.events.push_back(ProducerEvent::Decided { send, result });
            }
        }
    }

    fn lookup_ended(&mut self, topic: TopicIndex, outcome: &Result<(), Error>) {
        self.presence.iter_mut().for_each(|presence| presence.follow(&self.routes));
        for send in std::mem::take(&mut self.lanes[topic].awaiting_route) {
            match outcome {
                Ok(()) => self.enqueue(send),
                Err(error) => self.report_failure(&send, error.clone()),
            }
        }
    }
}

impl Machine for Producer {
    type Event = ProducerEvent;

    fn handle(&mut self, now: Now, input: Input) {
        self.now = now;
        self.caller.handle(now, input);
        while let Some(event) = self.caller.poll_event() {
            match event {
                CallEvent::Answered { tag, result } => self.answered(tag, result),
                CallEvent::Pushed { from, frame } => _ = self.pushed(from, &frame),
                CallEvent::Closed(address) => {
                    self.presence.iter_mut().for_each(|it| it.forgotten_by(now, &address))
                }
                CallEvent::MembersChanged => {}
            }
        }
        if self.alarm.rings(now.monotonic) {
            self.expire_requests(now);
        }
        // First, so that a broker knows the producer by the time that it has to reach it.
        if let Some(presence) = &mut self.presence {
            presence.advance(now, &mut self.caller, &mut self.alarm);
        }
        while let Some(first) = self.resting.first_entry().filter(|it| it.key().0 <= now.monotonic)
        {
            let send = first.remove();
            self.attempt(send);
        }
        self.dispatch();
        self.routes.advance(now, &mut self.caller);
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.dispatch();
        self.caller.poll_output()
    }

    fn poll_event(&mut self) -> Option<ProducerEvent> {
        self.events.pop_front()
    }

    fn deadline(&self) -> Option<Moment> {
        let retry = self.resting.first_key_value().map(|((due, _), _)| *due);
        let Self { caller, routes, alarm, .. } = self;
        Moment::earliest([caller.deadline(), routes.alarm.deadline(), alarm.deadline(), retry])
    }
}
