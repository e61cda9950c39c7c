//! The checkers, and the model that they judge by. It shares no logic with the broker, and learns
//! only from the bytes on the broker's sockets and from what applications are handed.

mod deliveries;
mod exchange;
pub mod history;
mod locks;
mod messages;
mod offsets;
mod queue;
mod reads;
mod violation;
mod wiretap;
pub(crate) mod workloads;

use std::time::Duration;

use gantry_core::config::WhenFull;
use gantry_core::wire::body::MessageQueue;
use gantry_core::{Map, Moment, Set};

pub use self::deliveries::Cause;
pub(crate) use self::deliveries::{Deliveries, Receipt};
pub(crate) use self::messages::MIN_BODY_BYTES;
use self::messages::{Filter, Messages};
use self::queue::Queue;
pub use self::violation::{Rule, Violation};
pub(crate) use self::violation::{Verdict, ensure};
pub(crate) use self::wiretap::Wiretap;
use crate::scenario::Spec;

/// The topic and the group that the admin tool creates and deletes. No scenario can name them.
pub(crate) const SCRATCH: &str = "admin|scratch";

#[derive(Debug, Default)]
struct Topic {
    /// By queue id, and within each by broker name.
    queues: Vec<Queue>,
    /// Changes when a deletion begins or ends. Replies to requests of another era prove nothing.
    era: u32,
    /// A deletion may or may not have happened, so nothing is known.
    in_doubt: bool,
    /// One on a connection that has closed can still overtake a later one.
    open_deletions: u32,
    deleted_at: Option<Moment>,
}

/// One queue in one era of its topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    topic: usize,
    queue: usize,
    era: u32,
}

/// What the broker must hold, as far as it has said.
#[derive(Debug)]
pub(crate) struct Model {
    brokers: Vec<String>,
    messages: Messages,
    /// The scenario's topics in its order, then the scratch topic.
    topics: Map<String, Topic>,
    /// The scenario's groups in its order, then any others that were named.
    groups: Map<String, Filter>,
    /// Those whose deletion was asked for, which can overtake the commits that follow it.
    deleted_groups: Set<usize>,
    /// `None` if the broker may drop messages whenever it is full.
    retention: Option<Duration>,
    /// All that the broker's wall clock has jumped, either way.
    clock_error: Duration,
    largest_send_bytes: usize,
    active_faults: u32,
    /// When the last disturbance ended, or will.
    calm_from: Moment,
}

impl Model {
    pub(crate) fn new(spec: &Spec) -> Self {
        let mut messages = Messages::default();
        let topics = spec.topics.iter().map(|topic| topic.name.as_str()).chain([SCRATCH]);
        let groups = spec.groups.iter().map(|group| {
            (group.name.clone(), messages.filter(group.tags.iter().map(String::as_str)))
        });
        Self {
            brokers: spec.broker.names(),
            topics: topics.map(|name| (name.into(), Topic::default())).collect(),
            groups: groups.collect(),
            deleted_groups: Set::default(),
            messages,
            retention: (spec.broker.when_full == WhenFull::Refuse)
                .then_some(spec.broker.retention.0),
            clock_error: if spec.broker.nodes > 1 {
                crate::clock::MAX_SPREAD
            } else {
                Duration::ZERO
            },
            largest_send_bytes: 0,
            active_faults: 0,
            calm_from: Moment::ZERO,
        }
    }

    /// Registers a message that is about to be sent, and returns its body.
    pub(crate) fn message(
        &mut self,
        now: Moment,
        topic: &str,
        len: usize,
        tag: Option<&str>,
    ) -> Vec<u8> {
        let topic = self.topics.get_index_of(topic).expect("clients use the scenario's topics");
        self.largest_send_bytes = self.largest_send_bytes.max(len);
        self.messages.make(now, topic, len, tag)
    }

    pub(crate) fn largest_send_bytes(&self) -> usize {
        self.largest_send_bytes
    }

    /// Each queue that is known to have messages: its topic, its broker name's number and its own.
    pub(crate) fn queues(&self) -> impl Iterator<Item = (&str, usize, i32)> {
        let brokers = self.brokers.len();
        self.topics.iter().flat_map(move |(name, topic)| {
            let used = topic.queues.iter().enumerate().filter(|(_, queue)| queue.end() > 0);
            used.map(move |(at, _)| (name.as_str(), at % brokers, (at / brokers) as i32))
        })
    }

    /// Of a queue of the first broker name.
    pub(crate) fn end_of(&self, queue: &MessageQueue) -> u64 {
        let at = usize::try_from(queue.queue_id).ok().map(|id| id * self.brokers.len());
        at.and_then(|at| self.topics.get(&queue.topic)?.queues.get(at)).map_or(0, Queue::end)
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.brokers.len() > 1
    }

    /// How many acknowledged messages have not been seen since a power cut put them at risk.
    pub(crate) fn taken_back(&self) -> u64 {
        let messages = self.messages.all.iter();
        messages.filter(|it| it.acknowledged && it.at_risk && it.copies == 0).count() as u64
    }

    /// Whatever the broker revealed from `since` on may be gone, as flushing asynchronously allows.
    pub(crate) fn take_back(&mut self, since: Moment) {
        for topic in self.topics.values_mut() {
            if topic.deleted_at >= Some(since) {
                topic.forget(true);
            }
            topic.queues.iter_mut().for_each(|queue| queue.take_back(since, &mut self.messages));
        }
    }

    pub(crate) fn clock_jumped(&mut self, by: Duration) {
        self.clock_error += by;
    }

    pub(crate) fn has_clock_jumped(&self) -> bool {
        !self.clock_error.is_zero()
    }

    /// Nothing is expected to be prompt until the fault has ended.
    pub(crate) fn fault_began(&mut self) {
        self.active_faults += 1;
    }

    pub(crate) fn fault_ended(&mut self, now: Moment) {
        self.active_faults -= 1;
        if self.is_cluster() { self.unsettled(now) } else { self.disturbed_until(now) }
    }

    /// A cluster is not whole. What its nodes say of that can be a second behind.
    pub(crate) fn unsettled(&mut self, now: Moment) {
        self.disturbed_until(now + Duration::from_millis(1500));
    }

    pub(crate) fn is_calm(&self, now: Moment) -> bool {
        self.active_faults == 0 && self.calm_from < now
    }

    pub(crate) fn disturbed_until(&mut self, then: Moment) {
        self.calm_from = self.calm_from.max(then);
    }

    /// For how much of the time since `since` nothing has stood in the broker's way.
    fn calm_for(&self, now: Moment, since: Moment) -> Duration {
        if self.active_faults > 0 { Duration::ZERO } else { now - since.max(self.calm_from) }
    }

    /// `None` for a queue that is none of ours, or of which nothing can be known.
    fn place(&mut self, topic: &str, broker: usize, queue: i32) -> Option<Place> {
        let (index, name, topic) = self.topics.get_full_mut(topic)?;
        let id = u16::try_from(queue).ok().filter(|&id| id < gantry_core::config::MAX_QUEUES)?;
        let (brokers, queue) = (&self.brokers, usize::from(id) * self.brokers.len() + broker);
        for at in topic.queues.len()..=queue {
            let (id, broker) = (at / brokers.len(), &brokers[at % brokers.len()]);
            let name = if brokers.len() > 1 {
                format!("{name}/{broker}/{id}")
            } else {
                format!("{name}/{id}")
            };
            topic.queues.push(Queue { id, ..Queue::named(name) });
        }
        (!topic.in_doubt).then_some(Place { topic: index, queue, era: topic.era })
    }

    fn place_of(&mut self, queue: &MessageQueue) -> Option<Place> {
        let broker = self.brokers.iter().position(|name| *name == queue.broker_name)?;
        self.place(&queue.topic, broker, queue.queue_id)
    }

    fn is_current(&self, place: Place) -> bool {
        self.topics[place.topic].era == place.era
    }

    fn queue(&self, place: Place) -> &Queue {
        &self.topics[place.topic].queues[place.queue]
    }

    fn queue_mut(&mut self, place: Place) -> (&mut Queue, &mut Messages) {
        (&mut self.topics[place.topic].queues[place.queue], &mut self.messages)
    }

    fn group(&mut self, name: &str) -> usize {
        let known = self.groups.get_index_of(name);
        known.unwrap_or_else(|| self.groups.insert_full(name.into(), Filter::default()).0)
    }
}

impl Topic {
    fn forget(&mut self, in_doubt: bool) {
        self.queues.clear();
        self.era += 1;
        self.in_doubt = in_doubt;
    }
}
