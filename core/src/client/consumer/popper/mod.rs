//! Consuming by pop: the broker hands out single messages, and nobody owns a queue.

mod flight;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::flight::Flight;
use super::context::{Context, Life, Tag};
use super::filter::has_tag;
use super::holding::HoldingId;
use super::{ConsumerEvent, ConsumerOptions, Delivery, Outcome, Source, Start, Ticket};
use crate::client::routes::TopicIndex;
use crate::client::{CallEvent, Error, Input, Machine, Output, Queue, Reply, calls};
use crate::config::MAX_DELAY;
use crate::wire::body::MessageQueue;
use crate::{Map, Moment, Now};

/// How long a broker may hold a pop, and how long its answer is awaited.
const HOLD: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(25);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The most that brokers give at once.
const POP_MESSAGES: usize = 32;

/// One member of a group that pops. A slow member holds up only the messages that it has.
///
/// A message stays hidden from the rest of the group for as long as the application has it.
#[derive(Debug)]
pub struct Popper {
    context: Context,
    /// By topic and broker name, when to pop next. Never while a pop is out.
    pop_at: Map<(TopicIndex, String), Moment>,
    flights: Map<HoldingId, Flight>,
    last_flight: u64,
    /// Those that the application has not taken.
    waiting: VecDeque<HoldingId>,
}

impl Popper {
    /// Starts to join the group. Of the options' `start`, it can do the first and the last message.
    pub fn new(now: Now, options: ConsumerOptions) -> Result<Self, Error> {
        let invalid = |rule: &str| Err(Error::Invalid(format!("a popping consumer {rule}")));
        if options.ordered || !options.is_clustering() {
            return invalid("is neither ordered nor broadcasting");
        }
        if !matches!(options.start, Start::First | Start::Last) {
            return invalid("starts at the first message or after the last");
        }
        if !(Duration::from_secs(1)..=MAX_DELAY).contains(&options.invisible) {
            return invalid("hides messages for a second to a year");
        }
        Ok(Self {
            context: Context::new(now, ConsumerOptions { retry_topic: false, ..options })?,
            pop_at: Map::default(),
            flights: Map::default(),
            last_flight: 0,
            waiting: VecDeque::new(),
        })
    }

    /// Pops while the application is about to run out.
    fn pop(&mut self) {
        let context = &mut self.context;
        if context.life != Life::Running
            || self.waiting.len() >= POP_MESSAGES
            || self.flights.len() >= context.options.buffer_messages
        {
            return;
        }
        for ((topic, broker), pop_at) in &mut self.pop_at {
            let master = context.routes.get(*topic).master(broker).cloned();
            let is_due = *pop_at != Moment::NEVER && context.reached(*pop_at);
            let Some(address) = master.filter(|it| is_due && context.presence.has_joined(it))
            else {
                continue;
            };
            *pop_at = Moment::NEVER;
            let call = calls::Pop {
                group: &context.options.group,
                subscription: &context.subscriptions[*topic],
                max_messages: POP_MESSAGES as u32,
                invisible: context.options.invisible,
                hold: HOLD,
                born_ms: context.now.wall_ms,
                from_first: context.options.start == Start::First,
                attempt: None,
            };
            let tag = Tag::Pop(*topic, broker.clone());
            context.caller.call(context.now, &address, TIMEOUT, tag, call);
        }
    }

    fn pop_ended(&mut self, topic: TopicIndex, broker: String, result: Result<Reply, Error>) {
        let mut pop_at = Moment::ZERO;
        let popped = result.and_then(|reply| reply.popped()).unwrap_or_else(|error| {
            pop_at = self.context.after(RETRY_AFTER);
            self.context.failed(topic, error);
            Vec::new()
        });
        let mut queue: Option<Queue> = None;
        for (handle, queue_id, record) in popped {
            queue.take_if(|queue| queue.queue_id != queue_id);
            let queue = queue.get_or_insert_with(|| {
                let topic = self.context.routes.name(topic).into();
                Arc::new(MessageQueue { topic, broker_name: broker.clone(), queue_id })
            });
            self.last_flight += 1;
            let (id, offset) = (HoldingId(self.last_flight), handle.offset);
            let ticket = Ticket { holding: id, epoch: 0, offset };
            let delivery = Delivery { queue: queue.clone(), offset, ticket, record, failures: 0 };
            let tags = &self.context.subscriptions[topic].tags_set;
            let is_wanted = has_tag(tags, delivery.record().properties);
            self.flights.insert(id, Flight::new(&self.context, topic, delivery, handle));
            self.waiting.push_back(id);
            self.update(id, |flight, context| match context.life {
                _ if !is_wanted => flight.settle(context, Outcome::Done),
                Life::Running => {}
                Life::Stopping | Life::Stopped => flight.release(context),
            });
        }
        self.pop_at.insert((topic, broker), pop_at);
    }

    /// Changes one flight, if it still exists, and follows up on whatever that makes due.
    fn update(&mut self, id: HoldingId, change: impl FnOnce(&mut Flight, &mut Context)) {
        let Some(flight) = self.flights.get_mut(&id) else { return };
        let was_waiting = flight.is_waiting();
        change(flight, &mut self.context);
        flight.advance(&mut self.context);
        if was_waiting && !flight.is_waiting() {
            self.waiting.retain(|other| *other != id);
        }
        if flight.is_gone() {
            self.flights.swap_remove(&id);
        }
    }

    fn update_all(&mut self, change: impl Fn(&mut Flight, &mut Context)) {
        for id in self.flights.keys().copied().collect::<Vec<_>>() {
            self.update(id, &change);
        }
    }

    fn go_on(&mut self) {
        self.pop();
        if self.flights.is_empty() {
            self.context.leave();
        }
    }
}

impl Source for Popper {
    fn debut(&self) -> Option<&Result<(), Error>> {
        self.context.debut.as_ref()
    }

    fn poll_delivery(&mut self, now: Now) -> Option<Delivery> {
        self.context.now = now;
        let delivery = self.flights[&self.waiting.pop_front()?].take();
        self.pop();
        Some(delivery)
    }

    fn settle(&mut self, now: Now, delivery: Delivery, outcome: Outcome) {
        self.context.now = now;
        self.update(delivery.ticket.holding, |flight, context| flight.settle(context, outcome));
        self.go_on();
    }

    fn seek(&mut self, _: Now, _: &Queue, _: Start) -> Result<(), Error> {
        Err(Error::Invalid("a popping consumer holds no queue: reset its group instead".into()))
    }

    fn stop(&mut self, now: Now) {
        self.context.now = now;
        if self.context.life == Life::Running {
            self.context.life = Life::Stopping;
            self.update_all(|flight, context| flight.release(context));
            self.go_on();
        }
    }
}

impl Machine for Popper {
    type Event = ConsumerEvent;

    fn handle(&mut self, now: Now, input: Input) {
        if self.context.life == Life::Stopped {
            return;
        }
        self.context.now = now;
        self.context.caller.handle(now, input);
        if self.context.alarm.rings(now.monotonic) {
            self.update_all(|_, _| {});
        }
        while let Some(event) = self.context.caller.poll_event() {
            let context = &mut self.context;
            match event {
                CallEvent::Answered { tag: Tag::Pop(topic, broker), result } => {
                    self.pop_ended(topic, broker, result)
                }
                CallEvent::Answered { tag: Tag::Flight(id), result } => {
                    self.update(id, |flight, context| flight.answered(context, result))
                }
                CallEvent::Answered { tag: Tag::Lookup(lookup), result } => {
                    context.looked_up(lookup, result);
                    for (broker, _) in &context.routes.get(lookup.topic).masters {
                        self.pop_at.entry((lookup.topic, broker.clone())).or_default();
                    }
                }
                CallEvent::Answered { tag: Tag::Greeting(greeting), result } => {
                    context.greeted(greeting, result);
                }
                CallEvent::Closed(address) => context.presence.forgotten_by(now, &address),
                _ => {}
            }
        }
        self.context.advance();
        self.go_on();
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.context.caller.poll_output()
    }

    fn poll_event(&mut self) -> Option<ConsumerEvent> {
        self.context.events.pop_front()
    }

    fn deadline(&self) -> Option<Moment> {
        self.context.deadline()
    }
}
