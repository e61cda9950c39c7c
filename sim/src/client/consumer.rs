//! An application that consumes on a pool of threads.

use gantry_core::client::{
    self, Consumer, ConsumerEvent, ConsumerOptions, Machine, Source, Ticket,
};
use gantry_core::wire::body::MessageModel;
use gantry_core::{Moment, Now};
use rand::RngExt;

use super::{Actor, Context, Socket, name_server};
use crate::check::Verdict;
use crate::journal::Subject;
use crate::random::Draw;
use crate::scenario::{GroupSpec, Habits, Mode, Strategy};

/// As many as RocketMQ's Java client has.
const THREADS: usize = 20;

pub(super) struct Receiver<'a> {
    spec: &'a GroupSpec,
    consumer: Consumer,
    /// The messages that threads work on, with when each will be finished.
    running: Vec<(Moment, Ticket)>,
    leaving: bool,
}

impl<'a> Receiver<'a> {
    pub(super) fn new(spec: &'a GroupSpec, context: &mut Context) -> Self {
        let machine = &mut *context.machine;
        let mut options = ConsumerOptions::new(vec![name_server()], &spec.name, &machine.name)
            .subscribe(&spec.topic, &spec.tags.join(" || "));
        if spec.habits == Habits::Stock {
            options = options.with_stock_habits();
        }
        options.ordered = spec.mode == Mode::Ordered;
        if spec.mode == Mode::Broadcast {
            options.model = MessageModel::Broadcasting;
            options.local_offsets = machine.saved_offsets.clone().into_iter().collect();
        }
        options.strategy = match spec.strategy {
            Strategy::Average => client::Strategy::Average,
            Strategy::Circle => client::Strategy::Circle,
            Strategy::ConsistentHash => client::Strategy::ConsistentHash,
        };
        let consumer = Consumer::new(context.now, options, machine.random.random());
        let consumer = consumer.expect("the scenario's names were validated");
        Self { spec, consumer, running: Vec::new(), leaving: false }
    }

    fn take_events(&mut self, context: &mut Context) {
        let Context { machine, env, .. } = context;
        let (now, lane) = (env.agenda.now(), Some(machine.index));
        while let Some(event) = self.consumer.poll_event() {
            tracing::debug!(client = machine.name, ?event);
            env.deliveries.event(&mut env.model, &machine.name, &event);
            match event {
                ConsumerEvent::Gained { queue, .. } if queue.topic == self.spec.topic => {
                    env.journal.begin(now, lane, Subject::Reads(queue.queue_id));
                }
                ConsumerEvent::Lost { queue, .. } if queue.topic == self.spec.topic => {
                    env.journal.end(now, lane, |it| *it == Subject::Reads(queue.queue_id));
                }
                ConsumerEvent::Committed { queue, offset, .. } => {
                    machine.saved_offsets.insert(queue, offset);
                }
                ConsumerEvent::Stopped => self.leaving = false,
                _ => {}
            }
        }
    }
}

impl Actor for Receiver<'_> {
    fn socket(&mut self) -> &mut dyn Socket {
        &mut self.consumer
    }

    fn act(&mut self, context: &mut Context) -> Verdict<Option<Moment>> {
        let now = context.now;
        for (_, ticket) in self.running.extract_if(.., |(due, _)| *due <= now.monotonic) {
            self.consumer.finish(now, ticket);
        }
        self.take_events(context);
        while self.running.len() < THREADS
            && let Some(delivery) = self.consumer.poll_delivery(now)
        {
            let Context { machine, env, .. } = context;
            let true_now = env.agenda.now();
            let receipt =
                env.deliveries.delivered(&mut env.model, true_now, &machine.name, &delivery)?;
            env.journal.received(true_now, machine.index, receipt);
            if self.spec.processing.0.is_zero() {
                self.consumer.finish(now, delivery.ticket);
            } else {
                let due = now.monotonic + machine.random.latency(self.spec.processing.0);
                self.running.push((due, delivery.ticket));
            }
        }
        self.take_events(context);
        Ok(self.running.iter().map(|&(due, _)| due).min())
    }

    fn is_done(&self) -> bool {
        !self.leaving
    }

    fn stop(&mut self, now: Now) {
        self.leaving = true;
        self.consumer.stop(now);
    }
}
