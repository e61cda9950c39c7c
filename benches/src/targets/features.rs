//! The CPU that a timer, a transaction and a pop cost a broker.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gantry_client::{now, random_seed};
use gantry_core::client::{Reply, calls};
use gantry_core::wire::batch::Item;
use gantry_core::wire::{Record, properties, sys_flag};

use super::node::Node;
use super::pipe::{Pipe, ask_all};
use super::reader::Reader;
use super::table::figures;
use super::work::{QUEUES, Work, micros};
use super::{Figures, Plan};
use crate::host::CpuMeter;
use crate::readback::{LARGE_PULL, STOCK_PULL};
use crate::requests::{SEQUENCE_BYTES, filler, queue_of, sequence_of};
use crate::series::Series;
use crate::target::{BROKER_TIMEOUT, Target};
use crate::{PROGRESS_EVERY, Progress};

/// As many as in the shape 16x64, unless the bodies would take more memory than this.
const IN_FLIGHT: usize = 1024;
pub(super) const IN_FLIGHT_BYTES: usize = 32 << 20;

/// RocketMQ's timers have steps of a second.
const TIMER_DELAY_MS: &str = "2000";

/// Fewer for large bodies, since a broker holds only so much of one connection's replies.
const POPS_IN_FLIGHT: usize = 4;
const POPPED_BYTES_IN_FLIGHT: usize = 8 << 20;
const INVISIBLE: Duration = Duration::from_secs(5);

/// How messages are sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    /// This many in a request.
    Batch(usize),
    Timer,
    /// A half message, which is committed as soon as it is acknowledged.
    Transaction,
}

/// How messages are popped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Popping {
    Concurrent,
    Ordered,
    /// Concurrently, with the meter running until the last message would have come back. That is
    /// when RocketMQ matches acknowledgements with pops.
    AndOutlast,
}

impl Work<'_> {
    pub(super) fn sends_of(self, kind: Kind, node: &Node) -> anyhow::Result<Figures> {
        let target = node.new_topics(1, QUEUES)?;
        self.deliver(node, &target, || self.send_as(kind, &target, Series::new(None), |_| Ok(())))
    }

    /// Pops a backlog, and acknowledges each message with a request of its own.
    pub(super) fn pop(self, node: &Node, popping: Popping) -> anyhow::Result<Figures> {
        let target = node.new_topics(1, QUEUES)?;
        let messages = self.fill(node, &target, self.plan.messages)?.messages();
        node.settle(self.observer)?;
        let (subscription, filler) = (target.everything(), filler(self.plan.body_bytes));
        let pop = calls::Pop {
            group: &target.name,
            subscription: &subscription,
            max_messages: STOCK_PULL,
            invisible: INVISIBLE,
            hold: PROGRESS_EVERY,
            born_ms: 0,
            from_first: true,
            attempt: None,
        };
        let (mut pipe, mut seen) = (Pipe::connect(&target)?, Seen::new(self.plan.messages));
        let (cpu, start) = (node.cpu()?, Instant::now());
        let (mut pops, mut moved) = (0, start);
        let most_pops = (POPPED_BYTES_IN_FLIGHT / self.plan.body_bytes).clamp(1, POPS_IN_FLIGHT);
        while seen.distinct < messages || pipe.in_flight() > 0 {
            while seen.distinct < messages && pops < most_pops && pipe.in_flight() < IN_FLIGHT {
                let attempt = (popping == Popping::Ordered).then(|| random_seed().to_string());
                let (attempt, born_ms) = (attempt.as_deref(), now().wall_ms);
                pipe.send(true, calls::Pop { attempt, born_ms, ..pop });
                pops += 1;
            }
            let (is_pop, reply) = pipe.reply()?;
            if !is_pop {
                reply.success().context("an acknowledgement failed")?;
                continue;
            }
            pops -= 1;
            for (handle, queue_id, bytes) in reply.popped()? {
                let body = Record::parse(&mut &bytes[..]).map(|record| record.body);
                seen.note(
                    body.and_then(|it| sequence_of(it, &filler)).context("a body has changed")?,
                )?;
                let queue = target.queues.get(queue_id as usize).context("no such queue")?;
                pipe.send(false, calls::Popped { group: &target.name, queue, handle }.ack());
                moved = Instant::now();
            }
            ensure!(moved.elapsed() < BROKER_TIMEOUT, "{} of {messages} came", seen.distinct);
            (self.observer)(Progress { stage: "popping", done: 0.0 })?;
        }
        let rate = messages as f64 / moved.duration_since(start).as_secs_f64();
        if popping == Popping::AndOutlast {
            thread::sleep(INVISIBLE + Duration::from_secs(1));
            node.settle(self.observer)?;
            let again = ask_all(&target, [calls::Pop { born_ms: now().wall_ms, ..pop }])?;
            seen.repeated += again[0].popped()?.len() as u64;
        }
        Ok(seen.figures(cpu.spent()?, rate))
    }

    /// Sends with `send`, and meters until all messages have reached the queues of `target`.
    pub(super) fn deliver(
        self,
        node: &Node,
        target: &Target,
        send: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<Figures> {
        let (messages, cpu, start) = (self.plan.messages, node.cpu()?, Instant::now());
        send()?;
        let rate = messages as f64 / start.elapsed().as_secs_f64();
        let (ends, spent) = self.await_queued(target, &cpu)?;
        let spans = ends.into_iter().map(|end| 0..end).collect();
        let mut seen = Seen::new(messages);
        Reader::new(target, self.plan.body_bytes, LARGE_PULL, spans)?
            .finish(self.observer, |_, _, sequence| seen.note(sequence))?;
        ensure!(seen.distinct == messages, "{} of {messages} came back", seen.distinct);
        Ok(seen.figures(spent, rate))
    }

    /// Sends the plan's number of messages on one connection, and passes on each request's reply.
    pub(super) fn send_as(
        self,
        kind: Kind,
        target: &Target,
        series: Series,
        mut stored: impl FnMut(&Reply) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let Plan { messages, body_bytes, .. } = *self.plan;
        let (marks, sys_flag, step): (&[_], _, _) = match kind {
            Kind::Plain => (&[], 0, 1),
            Kind::Batch(size) => (&[], 0, size),
            Kind::Timer => (&[("TIMER_DELAY_MS", TIMER_DELAY_MS)], 0, 1),
            Kind::Transaction => {
                (&[("TRAN_MSG", "true"), ("PGROUP", &target.name)], sys_flag::PREPARED, 1)
            }
        };
        let (mut pipe, mut unsent) = (Pipe::connect(target)?, (0..messages).step_by(step));
        let window = IN_FLIGHT.min(IN_FLIGHT_BYTES / body_bytes).div_ceil(step);
        let mut body = [&[0; SEQUENCE_BYTES][..], &filler(body_bytes)].concat();
        let (mut properties, mut items) = (Vec::new(), Vec::new());
        loop {
            while pipe.in_flight() < window
                && let Some(first) = unsent.next()
            {
                if first.is_multiple_of(IN_FLIGHT as u64) {
                    (self.observer)(Progress { stage: "sending", done: 0.0 })?;
                }
                let batch = matches!(kind, Kind::Batch(_));
                items.clear();
                for sequence in (first..messages).take(step) {
                    body[..SEQUENCE_BYTES].copy_from_slice(&sequence.to_be_bytes());
                    properties.clear();
                    series.id(sequence).stamp(&mut properties);
                    if batch {
                        Item { flag: 0, body: &body, properties: &properties }.encode(&mut items);
                    }
                }
                marks.iter().for_each(|(key, value)| properties::put(&mut properties, key, value));
                let queue = queue_of(first / step as u64, &(0..target.queues.len()));
                let send = calls::Send {
                    group: &target.name,
                    queue: &target.queues[queue],
                    born_ms: now().wall_ms,
                    sys_flag,
                    properties: &properties,
                    batch,
                    body: if batch { &items } else { &body },
                };
                pipe.send(Some(first), send);
            }
            if pipe.in_flight() == 0 {
                return Ok(());
            }
            let (sent, reply) = pipe.reply()?;
            reply.success()?;
            let Some(sequence) = sent else { continue };
            stored(&reply)?;
            if kind == Kind::Transaction {
                let (locator, token) = (reply.locator()?, reply.receipt()?.offset);
                let commit = calls::end_transaction(&target.name, locator, token, true);
                let id = series.id(sequence).to_string();
                let fields =
                    [("topic", &*target.name), ("msgId", &id), ("fromTransactionCheck", "false")];
                pipe.send(None, calls::with_fields(commit, fields));
            }
        }
    }

    /// Returns the queues' ends once they hold all messages, and the CPU time until then.
    fn await_queued(self, target: &Target, cpu: &CpuMeter) -> anyhow::Result<(Vec<u64>, Duration)> {
        let (mut queued, mut moved) = (0, Instant::now());
        loop {
            let replies = ask_all(target, target.queues.iter().map(calls::max_offset))?;
            let ends: Vec<_> = replies.iter().map(|it| it.offset()).collect::<Result<_, _>>()?;
            if std::mem::replace(&mut queued, ends.iter().sum()) < queued {
                moved = Instant::now();
            }
            if queued >= self.plan.messages {
                return Ok((ends, cpu.spent()?));
            }
            ensure!(
                moved.elapsed() < BROKER_TIMEOUT,
                "only {queued} messages reached their queues"
            );
            (self.observer)(Progress { stage: "waiting", done: 0.0 })?;
            thread::sleep(PROGRESS_EVERY);
        }
    }
}

/// The messages that a consumer has had.
struct Seen {
    /// By number.
    has_come: Vec<bool>,
    distinct: u64,
    repeated: u64,
}

impl Seen {
    fn new(messages: u64) -> Self {
        Self { has_come: vec![false; messages as usize], distinct: 0, repeated: 0 }
    }

    fn note(&mut self, sequence: u64) -> anyhow::Result<()> {
        let has_come =
            self.has_come.get_mut(sequence as usize).context("a message was never sent")?;
        match std::mem::replace(has_come, true) {
            true => self.repeated += 1,
            false => self.distinct += 1,
        }
        Ok(())
    }

    fn figures(&self, spent: Duration, rate: f64) -> Figures {
        let mut found = cost(self.distinct, spent, rate);
        found.insert("repeated".into(), self.repeated as f64);
        found
    }
}

/// The figures of `messages` that have all been checked.
pub(super) fn cost(messages: u64, spent: Duration, rate: f64) -> Figures {
    let messages = messages as f64;
    figures([("cpu_us", micros(spent) / messages), ("rate", rate), ("read_back", messages)])
}
