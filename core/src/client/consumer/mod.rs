//! Consuming: which queues this member holds, and the messages that they bring.

mod context;
mod event;
mod filter;
mod holding;
mod options;
mod popper;
mod progress;
mod rolls;
mod source;
mod strategy;

use std::collections::VecDeque;
use std::time::Duration;

pub use event::{ConsumerEvent, Delivery, Loss, Ticket};
pub use filter::Filter;
pub use options::{ConsumerHabits, ConsumerOptions, Start};
pub use popper::Popper;
pub use source::{Outcome, Source};
pub use strategy::Strategy;

use self::context::{Context, Life, Tag};
use self::holding::{Holding, HoldingId};
use self::progress::Waiting;
use self::rolls::Rolls;
use self::source::{SHORT_PAUSE, level_for};
use super::routes::TopicIndex;
use super::{CallEvent, Error, Input, Machine, Output, Queue, Reply};
use crate::{Map, Moment, Now, Set};

/// One member of a consumer group.
///
/// The application takes messages with [`poll_delivery`](Source::poll_delivery), as many at once as
/// it likes, and [`finish`](Self::finish)es them in any order. No offset is committed past a
/// message that is not finished.
#[derive(Debug)]
pub struct Consumer {
    context: Context,
    rolls: Rolls,
    /// By topic, the queues that this member should hold.
    shares: Vec<Set<Queue>>,
    holdings: Map<HoldingId, Holding>,
    last_holding: u64,
    /// Queues that have something to deliver. They take turns.
    line: VecDeque<HoldingId>,
}

impl Consumer {
    /// Starts to join the group.
    pub fn new(now: Now, options: ConsumerOptions, seed: u64) -> Result<Self, Error> {
        let context = Context::new(now, options)?;
        Ok(Self {
            rolls: Rolls::new(&context, seed),
            shares: vec![Set::default(); context.subscriptions.len()],
            context,
            holdings: Map::default(),
            last_holding: 0,
            line: VecDeque::new(),
        })
    }

    /// Says that the application is done with a message. For a queue that has been lost since, this
    /// commits nothing.
    pub fn finish(&mut self, now: Now, ticket: Ticket) {
        self.context.now = now;
        self.update(ticket.holding, |holding, _| {
            holding.epoch == ticket.epoch && holding.progress.finish(ticket.offset)
        });
    }

    /// Takes back a message that the application has not finished, to be delivered after a pause.
    pub(in crate::client) fn give_back(&mut self, now: Now, delivery: Delivery, pause: Duration) {
        self.context.now = now;
        let Delivery { ticket, offset, record, failures, .. } = delivery;
        self.update(ticket.holding, |holding, context| {
            if holding.epoch == ticket.epoch {
                holding
                    .progress
                    .give_back(Waiting { offset, record, failures }, context.after(pause));
            }
        });
    }

    /// The message stays unfinished until the broker has its copy.
    fn send_back(&mut self, delivery: Delivery, level: i32) {
        let holding = self.holdings.get(&delivery.ticket.holding);
        let Some(holding) = holding.filter(|it| it.epoch == delivery.ticket.epoch) else { return };
        match self.context.master(holding.topic, &holding.queue) {
            Ok(to) => {
                let tag = Tag::SendBack(Box::new(delivery.clone()));
                self.context.send_back(&to, &delivery, level, tag);
            }
            Err(error) => self.send_back_ended(delivery, Err(error)),
        }
    }

    fn send_back_ended(&mut self, delivery: Delivery, result: Result<(), Error>) {
        let Err(error) = result else { return self.finish(self.context.now, delivery.ticket) };
        self.update(delivery.ticket.holding, |it, context| context.failed(it.topic, error));
        self.retry_here(delivery, SHORT_PAUSE);
    }

    fn retry_here(&mut self, delivery: Delivery, pause: Duration) {
        let failures = delivery.failures.saturating_add(1);
        self.give_back(self.context.now, Delivery { failures, ..delivery }, pause);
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
        if self.holdings.is_empty() {
            self.context.leave();
        }
    }

    fn answered(&mut self, tag: Tag, result: Result<Reply, Error>) {
        let context = &mut self.context;
        match tag {
            Tag::Pull(id, epoch) => {
                let pulled = result.and_then(|reply| reply.pulled());
                self.update(id, |holding, context| {
                    if holding.epoch == epoch {
                        holding.pull_ended(context, pulled);
                    }
                });
            }
            Tag::Step(id, step) => {
                self.update(id, |holding, context| holding.step_ended(context, step, result));
            }
            Tag::SendBack(delivery) => {
                self.send_back_ended(*delivery, result.and_then(|reply| reply.success()))
            }
            Tag::Lookup(lookup) => {
                if context.looked_up(lookup, result) {
                    self.route_arrived(lookup.topic);
                }
            }
            Tag::Greeting(greeting) => {
                if context.greeted(greeting, result) {
                    self.rolls.members_changed();
                }
                self.leave_when_idle();
            }
            Tag::Members(topic, address) => {
                let result = result.and_then(|reply| reply.members());
                let members = self.rolls.members_listed(context, topic, &address, result);
                if let Some(members) = members.filter(|_| context.life == Life::Running) {
                    let ConsumerOptions { strategy, client_id, .. } = &context.options;
                    let queues = &context.routes.get(topic).readable;
                    let share = strategy.share(queues, &members, client_id);
                    self.assign(topic, share);
                }
            }
            Tag::Pop(..) | Tag::Flight(_) => unreachable!("it does not pop"),
        }
    }

    fn route_arrived(&mut self, topic: TopicIndex) {
        self.rolls.route_changed(topic);
        if !self.context.options.is_clustering() && self.context.life == Life::Running {
            self.assign(topic, self.context.routes.get(topic).readable.clone());
        }
    }
}

impl Source for Consumer {
    fn debut(&self) -> Option<&Result<(), Error>> {
        self.context.debut.as_ref()
    }

    /// An ordered consumer has at most one out per queue.
    fn poll_delivery(&mut self, now: Now) -> Option<Delivery> {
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

    fn settle(&mut self, now: Now, delivery: Delivery, outcome: Outcome) {
        self.context.now = now;
        let options = &self.context.options;
        match outcome {
            Outcome::Done => self.finish(now, delivery.ticket),
            Outcome::Untried => self.give_back(now, delivery, SHORT_PAUSE),
            Outcome::DeadLetter => self.send_back(delivery, -1),
            Outcome::Retry(wish) if options.is_clustering() && !options.ordered => {
                self.send_back(delivery, wish.map_or(0, level_for))
            }
            // The retry topic would break the order, and no broadcasting member reads it.
            Outcome::Retry(wish) => match options.pause_before_retry(&delivery, wish) {
                Some(pause) => self.retry_here(delivery, pause),
                None => self.send_back(delivery, -1),
            },
        }
    }

    fn seek(&mut self, now: Now, queue: &Queue, to: Start) -> Result<(), Error> {
        self.context.now = now;
        let held = self.holdings.iter().find(|(_, holding)| holding.queue == *queue);
        let moved = held.map(|(id, _)| *id).and_then(|id| self.update(id, |it, _| it.seek(to)));
        let unheld = || Error::Invalid("the consumer does not hold this queue".into());
        moved.filter(|moved| *moved).map(drop).ok_or_else(unheld)
    }

    /// Every queue is handed over. An unordered member waits only so long for what is out.
    fn stop(&mut self, now: Now) {
        self.context.now = now;
        if self.context.life == Life::Running {
            self.context.life = Life::Stopping;
            (0..self.shares.len()).for_each(|topic| self.assign(topic, Vec::new()));
            self.leave_when_idle();
        }
    }
}

impl Machine for Consumer {
    type Event = ConsumerEvent;

    fn handle(&mut self, now: Now, input: Input) {
        if self.context.life == Life::Stopped {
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
                CallEvent::MembersChanged => self.rolls.members_changed(),
                CallEvent::Closed(address) => self.context.presence.forgotten_by(now, &address),
                CallEvent::Pushed { .. } => {}
            }
        }
        if self.context.life != Life::Stopped {
            self.rolls.advance(&mut self.context);
            self.context.advance();
        }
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
