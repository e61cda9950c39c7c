//! What the parts of a consumer share, whether it pulls or pops.

use std::collections::VecDeque;
use std::time::Duration;

use super::holding::{HoldingId, Step};
use super::{ConsumerEvent, ConsumerOptions, Delivery, Filter, Start};
use crate::client::alarm::Alarm;
use crate::client::presence::{Greeting, Presence};
use crate::client::routes::{Lookup, Routes, TopicIndex, check_name};
use crate::client::{Address, Caller, Error, Queue, REQUEST_TIMEOUT, Reply, calls};
use crate::wire::body::{ConsumeFrom, ConsumeType, ConsumerData, Heartbeat, Subscription};
use crate::{Map, Moment, Now};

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
    pub(super) presence: Presence,
    pub(super) alarm: Alarm,
    pub(super) events: VecDeque<ConsumerEvent>,
    pub(super) life: Life,
    /// How the first contact went.
    pub(super) debut: Option<Result<(), Error>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    Stopping,
    Stopped,
}

/// What a request was for.
#[derive(Debug)]
pub(super) enum Tag {
    Lookup(Lookup),
    Greeting(Greeting),
    Members(TopicIndex, Address),
    /// With the holding's epoch.
    Pull(HoldingId, u32),
    Step(HoldingId, Step),
    SendBack(Box<Delivery>),
    /// With the broker's name.
    Pop(TopicIndex, String),
    Flight(HoldingId),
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

impl Context {
    /// Checks the options, and asks for the routes.
    pub(super) fn new(now: Now, options: ConsumerOptions) -> Result<Self, Error> {
        check_name("group", &options.group, 120)?;
        let mut topics = options.subscriptions.clone();
        if topics.is_empty() {
            return Err(Error::Invalid("a consumer needs a topic".into()));
        }
        if options.is_clustering() && options.retry_topic {
            topics.push((crate::catalog::names::retry_topic(&options.group), Filter::All));
        }
        let mut routes = Routes::new(options.name_servers.clone(), options.habits.routes, false)?;
        let mut subscriptions = Vec::new();
        for (topic, filter) in topics {
            check_name("topic", &topic, 255)?;
            if routes.follow(&topic) < subscriptions.len() {
                return Err(Error::Invalid(format!("the topic {topic} is subscribed to twice")));
            }
            subscriptions.push(filter.subscription(topic, now)?);
        }
        let heartbeat = heartbeat(&options, subscriptions.clone());
        let mut caller = Caller::default();
        routes.advance(now, &mut caller);
        Ok(Self {
            now,
            local_offsets: options.local_offsets.iter().cloned().collect(),
            presence: Presence::new(heartbeat, options.habits.heartbeat_every),
            options,
            subscriptions,
            caller,
            routes,
            alarm: Alarm::default(),
            events: VecDeque::new(),
            life: Life::Running,
            debut: None,
        })
    }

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

    pub(super) fn master(&self, topic: TopicIndex, queue: &Queue) -> Result<Address, Error> {
        let master = self.routes.get(topic).master(&queue.broker_name);
        master.cloned().ok_or_else(|| Error::NoRoute(queue.topic.clone()))
    }

    /// Has the broker store a message again: for a retry at a delay level, or below 0 as a dead letter.
    pub(super) fn send_back(&mut self, to: &Address, delivery: &Delivery, level: i32, tag: Tag) {
        let call = calls::send_back(&self.options.group, delivery.record().locator, level);
        let limit = self.options.max_retries.map(|most| most.min(i32::MAX as u32).to_string());
        let fields = [("originTopic", &*delivery.queue.topic)].into_iter();
        let fields = fields.chain(limit.as_deref().map(|limit| ("maxReconsumeTimes", limit)));
        self.caller.call(self.now, to, REQUEST_TIMEOUT, tag, calls::with_fields(call, fields));
    }

    /// Returns whether the topic has a new route.
    pub(super) fn looked_up(&mut self, lookup: Lookup, result: Result<Reply, Error>) -> bool {
        match self.routes.answered(self.now, &mut self.caller, lookup, result) {
            Some(Ok(())) => {
                self.presence.follow(&self.routes);
                if self.routes.get(lookup.topic).masters.is_empty() {
                    self.debut.get_or_insert(Ok(()));
                }
                return true;
            }
            // A broker makes the retry topic when the group first joins.
            Some(Err(Error::NoRoute(_))) if self.is_own_retry_topic(lookup.topic) => {}
            Some(Err(error)) => {
                let may_come = matches!(error, Error::NoRoute(_));
                self.debut.get_or_insert(if may_come { Ok(()) } else { Err(error.clone()) });
                self.events.push_back(ConsumerEvent::Failed(error));
            }
            None => {}
        }
        false
    }

    /// Returns whether a broker has just come to know this member.
    pub(super) fn greeted(&mut self, greeting: Greeting, result: Result<Reply, Error>) -> bool {
        let error = result.and_then(|reply| reply.success()).err();
        let Some(was_known) = self.presence.answered(self.now, greeting, error.is_none()) else {
            return false;
        };
        // One broker that is down says nothing of the others.
        self.debut.get_or_insert(error.clone().filter(|it| !it.is_transient()).map_or(Ok(()), Err));
        let is_new = error.is_none() && !was_known;
        self.events.extend(error.map(ConsumerEvent::Failed));
        is_new
    }

    /// Sends the heartbeats and the look-ups that are due.
    pub(super) fn advance(&mut self) {
        self.presence.advance(self.now, &mut self.caller, &mut self.alarm);
        self.routes.advance(self.now, &mut self.caller);
    }

    /// For a member that is stopping and holds nothing any more.
    pub(super) fn leave(&mut self) {
        if self.life == Life::Stopping
            && self.presence.leave(self.now, &mut self.caller, &self.options.group)
        {
            self.life = Life::Stopped;
            self.caller.hang_up();
            self.events.push_back(ConsumerEvent::Stopped);
        }
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        let Self { caller, routes, alarm, .. } = self;
        let caller = crate::client::Machine::deadline(caller);
        Moment::earliest([caller, routes.alarm.deadline(), alarm.deadline()])
            .filter(|_| self.life != Life::Stopped)
    }

    fn is_own_retry_topic(&self, topic: TopicIndex) -> bool {
        topic == self.options.subscriptions.len()
    }
}

fn heartbeat(options: &ConsumerOptions, subscriptions: Vec<Subscription>) -> Heartbeat {
    let data = ConsumerData {
        group_name: options.group.clone(),
        consume_type: ConsumeType::Push,
        message_model: options.model,
        consume_from_where: match options.start {
            Start::First | Start::Offset(_) => ConsumeFrom::First,
            Start::Last => ConsumeFrom::Last,
            Start::Time(_) => ConsumeFrom::Timestamp,
        },
        subscription_data_set: subscriptions,
    };
    Heartbeat {
        client_id: options.client_id.clone(),
        producer_data_set: Vec::new(),
        consumer_data_set: vec![data],
    }
}
