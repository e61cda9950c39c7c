//! An application that sends at a steady rate, whatever becomes of its messages.

use std::time::Duration;

use gantry_core::client::{
    Error, Machine, Message, Producer, ProducerEvent, ProducerOptions, QueueChoice,
};
use gantry_core::wire::code::reply;
use gantry_core::{Moment, Now};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Actor, Context, Socket, name_server};
use crate::check::Verdict;
use crate::random::Draw;
use crate::scenario::{Habits, ProducerSpec};

/// How often a producer that was last turned away tries again once the load has ended.
const PROBE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Sender<'a> {
    spec: &'a ProducerSpec,
    producer: Producer,
    next_burst: Moment,
    unfinished: usize,
    /// Since when it has wanted an acknowledgement and got none, in true time.
    waiting_since: Option<Moment>,
    /// The load has ended and sends work again, or it was told to stop.
    satisfied: bool,
}

impl<'a> Sender<'a> {
    pub(super) fn new(spec: &'a ProducerSpec, context: &mut Context) -> Self {
        let mut options = ProducerOptions::new(vec![name_server()]);
        if spec.habits == Habits::Stock {
            options = options.with_stock_habits();
        }
        let producer = Producer::new(options, context.machine.random.random());
        Self {
            spec,
            producer: producer.expect("it has a name server"),
            next_burst: context.now.monotonic,
            unfinished: 0,
            waiting_since: None,
            satisfied: false,
        }
    }

    fn send(&mut self, context: &mut Context) {
        let (spec, Context { now, machine, env }) = (self.spec, context);
        let len = machine.random.magnitude(spec.size.0, spec.max_size.unwrap_or(spec.size).0);
        let tag = spec.tags.choose(&mut machine.random).map(String::as_str);
        let mut message =
            Message::new(env.model.message(env.agenda.now(), &spec.topic, len as usize, tag));
        if let Some(tag) = tag {
            message = message.with_tag(tag);
        }
        let choice = match spec.keys {
            Some(keys) => QueueChoice::ByKey(machine.random.random_range(0..keys).to_string()),
            None => QueueChoice::Any,
        };
        env.journal.sent += 1;
        self.waiting_since.get_or_insert(env.agenda.now());
        match self.producer.send(*now, &spec.topic, choice, message) {
            Ok(_) => self.unfinished += 1,
            Err(_) => env.journal.tallies[machine.index].bad += 1,
        }
    }

    fn finished(&mut self, context: &mut Context, error: Option<Error>) {
        let Context { machine, env, .. } = context;
        let (now, tally) = (env.agenda.now(), &mut env.journal.tallies[machine.index]);
        self.unfinished -= 1;
        if let Some(error) = error {
            tracing::debug!(client = machine.name, "a send failed: {error}");
            tally.bad += 1;
            let is_refused =
                matches!(error, Error::Refused { code: reply::SERVICE_NOT_AVAILABLE, .. });
            self.satisfied |= !env.under_load && env.near_budget && is_refused;
            return;
        }
        tally.good += 1;
        env.journal.acknowledged += 1;
        env.journal.progressed_at = now;
        let stall = now - self.waiting_since.unwrap_or(now);
        env.journal.longest_stall = env.journal.longest_stall.max(stall);
        self.waiting_since = (self.unfinished > 0).then_some(now);
        self.satisfied |= !env.under_load;
    }
}

impl Actor for Sender<'_> {
    fn socket(&mut self) -> &mut dyn Socket {
        &mut self.producer
    }

    fn act(&mut self, context: &mut Context) -> Verdict<Option<Moment>> {
        let now = context.now.monotonic;
        if !self.satisfied && self.next_burst <= now {
            let usual = Duration::from_secs(self.spec.burst.into()) / self.spec.rate;
            let (count, pause) = match context.env.under_load {
                true => (
                    self.spec.burst,
                    context.machine.random.random_range(usual / 2..=usual * 3 / 2),
                ),
                false => (1, PROBE_EVERY),
            };
            (0..count).for_each(|_| self.send(context));
            self.next_burst = now + pause;
        }
        while let Some(event) = self.producer.poll_event() {
            if let ProducerEvent::Finished { result, .. } = event {
                self.finished(context, result.err());
            }
        }
        if !context.env.under_load {
            self.next_burst = self.next_burst.min(now + PROBE_EVERY);
        }
        Ok((!self.satisfied).then_some(self.next_burst))
    }

    fn is_done(&self) -> bool {
        self.satisfied && self.unfinished == 0
    }

    fn stop(&mut self, _now: Now) {
        self.satisfied = true;
    }
}
