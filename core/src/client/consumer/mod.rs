//! Consuming: which queues this member holds, and the messages that they bring.

mod context;
mod event;
mod holding;
mod membership;
mod options;
mod progress;
mod strategy;

use std::collections::VecDeque;

pub use event::{ConsumerEvent, Delivery, Loss, Ticket};
pub use options::{ConsumerHabits, ConsumerOptions, Start};
pub use strategy::Strategy;

use self::context::{Context, Tag};
use self::holding::{Holding, HoldingId};
use self::membership::Membership;
use super::alarm::Alarm;
use super::routes::{Routes, TopicIndex, check_name};
use super::{CallEvent, Caller, Error, Input, Machine, Output, Queue, Reply, java};
use crate::wire::body::Subscription;
use crate::{Map, Moment, Now, Set};

const RETRY_PREFIX: &str = "%RETRY%";

/// One member of a consumer group.
///
/// The application takes messages with [`poll_delivery`](Self::poll_delivery), as many at once as
/// it likes, and [`finish`](Self::finish)es them in any order. No offset is committed past a
/// message that is not finished.
#[derive(Debug)]
pub struct Consumer {
    context: Context,
    membership: Membership,
    /// By topic, the queues that this member should hold.
    shares: Vec<Set<Queue>>,
    holdings: Map<HoldingId, Holding>,
    last_holding: u64,
    /// Queues that have something to deliver. They take turns.
    line: VecDeque<HoldingId>,
    life: Life,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Life {
    Running,
    Stopping,
    Stopped,
}

impl Consumer {
    /// Starts to join the group.
    pub fn new(now: Now, options: ConsumerOptions, seed: u64) -> Result<Self, Error> {
        check_name("group", &options.group, 120)?;
        let mut topics = options.subscriptions.clone();
        if topics.is_empty() {
            return Err(Error::Invalid("a consumer needs a topic".into()));
        }
        if options.is_clustering() && options.retry_topic {
            topics.push((format!("{RETRY_PREFIX}{}", options.group), "*".into()));
        }
        let mut routes = Routes::new(options.name_servers.clone(), options.habits.routes, false)?;
        let mut subscriptions = Vec::new();
        for (topic, tags) in topics {
            check_name("topic", &topic, 255)?;
            if routes.follow(&topic) < subscriptions.len() {
                return Err(Error::Invalid(format!("the topic {topic} is subscribed to twice")));
            }
            subscriptions.push(subscription(topic, &tags, now)?);
        }
        let mut context = Context {
            now,
            local_offsets: options.local_offsets.iter().cloned().collect(),
            options,
            subscriptions,
            caller: Caller::default(),
            routes,
            alarm: Alarm::default(),
            events: VecDeque::new(),
        };
        context.routes.advance(now, &mut context.caller);
        Ok(Self {
            membership: Membership::new(&context, seed),
            shares: vec![Set::default(); context.subscriptions.len()],
            context,
            holdings: Map::default(),
            last_holding: 0,
            line: VecDeque::new(),
            life: Life::Running,
        })
    }

    /// Takes the next message. An ordered consumer has at most one out per queue.
    pub fn poll_delivery(&mut self, now: Now) -> Option<Delivery> {
        self.context.now = now;
        loop {
            let id = self.line.pop_front()?;
            let delivery = self.update(id, |holding, context| {
                holding.in_line = false;
                holding.deliver(context)
            });
            if let Some(Some(delivery)) = delivery {
                return Some(delivery);
            }
        }
    }

    /// Says that the application is done with a message. For a queue that has been lost since, this
    /// commits nothing.
    pub fn finish(&mut self, now: Now, ticket: Ticket) {
        self.context.now = now;
        self.update(ticket.holding, |holding, _| holding.progress.finish(ticket.offset));
    }

    /// Takes back a message that the application has not finished, to be delivered again.
    pub fn give_back(&mut self, now: Now, delivery: Delivery) {
        self.context.now = now;
        let Delivery { ticket: Ticket { holding, offset }, record, .. } = delivery;
        self.update(holding, |holding, _| holding.progress.give_back(offset, record));
    }

    /// Hands every queue over, leaves the group and reports [`ConsumerEvent::Stopped`]. Messages
    /// that are out should still be finished: an ordered consumer waits for them.
    pub fn stop(&mut self, now: Now) {
        self.context.now = now;
        if self.life == Life::Running {
            self.life = Life::Stopping;
            (0..self.shares.len()).for_each(|topic| self.assign(topic, Vec::new()));
            self.leave_when_idle();
        }
    }

    /// Changes one holding, if it still exists, and follows up on whatever that makes due.
    fn update<R>(
        &mut self,
        id: HoldingId,
        change: impl FnOnce(&mut Holding, &mut Context) -> R,
    ) -> Option<R> {
        let holding = self.holdings.get_mut(&id)?;
        let result = change(holding, &mut self.context);
        holding.advance(&mut self.context);
        if !holding.in_line && holding.can_deliver(&self.context) {
            holding.in_line = true;
            self.line.push_back(id);
        }
        if holding.is_gone() {
            let Holding { topic, queue, .. } = self.holdings.swap_remove(&id)?;
            if self.shares[topic].contains(&queue) {
                self.hold(topic, queue);
            }
            self.leave_when_idle();
        }
        Some(result)
    }

    fn hold(&mut self, topic: TopicIndex, queue: Queue) {
        self.last_holding += 1;
        let id = HoldingId(self.last_holding);
        self.holdings.insert(id, Holding::new(&self.context, id, topic, queue));
        self.update(id, |_, _| {});
    }

    fn assign(&mut self, topic: TopicIndex, share: Vec<Queue>) {
        let of_topic = self.holdings.iter().filter(|(_, holding)| holding.topic == topic);
        let held: Map<_, _> = of_topic.map(|(id, holding)| (holding.queue.clone(), *id)).collect();
        self.shares[topic] = share.iter().cloned().collect();
        for (queue, id) in &held {
            if !self.shares[topic].contains(queue) {
                self.update(*id, |holding, context| holding.release(context));
            }
        }
        for queue in share.into_iter().filter(|queue| !held.contains_key(queue)) {
            self.hold(topic, queue);
        }
    }

    fn leave_when_idle(&mut self) {
        if self.life == Life::Stopping
            && self.holdings.is_empty()
            && self.membership.leave(&mut self.context)
        {
            self.life = Life::Stopped;
            self.context.caller.hang_up();
            self.context.events.push_back(ConsumerEvent::Stopped);
        }
    }

    fn answered(&mut self, tag: Tag, result: Result<Reply, Error>) {
        let context = &mut self.context;
        match tag {
            Tag::Pull(id) => {
                let pulled = result.and_then(|reply| reply.pulled());
                self.update(id, |holding, context| holding.pull_ended(context, pulled));
            }
            Tag::Step(id, step) => {
                self.update(id, |holding, context| holding.step_ended(context, step, result));
            }
            Tag::Lookup(lookup) => {
                match context.routes.answered(context.now, &mut context.caller, lookup, result) {
                    Some(Ok(())) => self.route_arrived(lookup.topic),
                    // A broker makes the retry topic when the group first joins.
                    Some(Err(Error::NoRoute(topic))) if topic.starts_with(RETRY_PREFIX) => {}
                    Some(Err(error)) => context.events.push_back(ConsumerEvent::Failed(error)),
                    None => {}
                }
            }
            Tag::Heartbeat(address) => {
                let result = result.and_then(|reply| reply.success());
                self.membership.heartbeat_ended(context, &address, result);
            }
            Tag::Members(topic, address) => {
                let result = result.and_then(|reply| reply.members());
                let members = self.membership.members_listed(context, topic, &address, result);
                if let Some(members) = members.filter(|_| self.life == Life::Running) {
                    let ConsumerOptions { strategy, client_id, .. } = &context.options;
                    let queues = &context.routes.get(topic).readable;
                    let share = strategy.share(queues, &members, client_id);
                    self.assign(topic, share);
                }
            }
            Tag::Unregister(address) => {
                self.membership.left(&address);
                self.leave_when_idle();
            }
        }
    }

    fn route_arrived(&mut self, topic: TopicIndex) {
        self.membership.route_changed(&self.context, topic);
        if !self.context.options.is_clustering() && self.life == Life::Running {
            self.assign(topic, self.context.routes.get(topic).readable.clone());
        }
    }
}

/// Brokers filter by the hashes of the tags, so those are sent too.
fn subscription(topic: String, tags: &str, now: Now) -> Result<Subscription, Error> {
    let (sub_string, tags_set) = match tags.trim() {
        "" | "*" => ("*", Vec::new()),
        tags => {
            let each = tags.split("||").map(str::trim).filter(|tag| !tag.is_empty());
            (tags, each.map(String::from).collect())
        }
    };
    if tags_set.is_empty() && sub_string != "*" {
        return Err(Error::Invalid(format!("the filter {tags:?} names no tag")));
    }
    Ok(Subscription {
        topic,
        sub_string: sub_string.into(),
        expression_type: "TAG".into(),
        sub_version: now.wall_ms,
        code_set: tags_set.iter().map(|tag| java::hash_code(tag)).collect(),
        tags_set,
    })
}

impl Machine for Consumer {
    type Event = ConsumerEvent;

    fn handle(&mut self, now: Now, input: Input) {
        if self.life == Life::Stopped {
            return;
        }
        self.context.now = now;
        self.context.caller.handle(now, input);
        // First, so that a lease that has run out is not revived by a late renewal.
        if self.context.alarm.rings(now.monotonic) {
            for id in self.holdings.keys().copied().collect::<Vec<_>>() {
                self.update(id, |_, _| {});
            }
        }
        while let Some(event) = self.context.caller.poll_event() {
            match event {
                CallEvent::Answered { tag, result } => self.answered(tag, result),
                CallEvent::MembersChanged => self.membership.members_changed(),
                CallEvent::Closed(address) => self.membership.forgotten_by(&self.context, &address),
            }
        }
        if self.life != Life::Stopped {
            self.membership.advance(&mut self.context);
            self.context.routes.advance(now, &mut self.context.caller);
        }
    }

    fn poll_output(&mut self) -> Option<Output> {
        self.context.caller.poll_output()
    }

    fn poll_event(&mut self) -> Option<ConsumerEvent> {
        self.context.events.pop_front()
    }

    fn deadline(&self) -> Option<Moment> {
        let Context { caller, routes, alarm, .. } = &self.context;
        Moment::earliest([caller.deadline(), routes.alarm.deadline(), alarm.deadline()])
            .filter(|_| self.life != Life::Stopped)
    }
}
