//! What a side does in its turn of each row.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use gantry_core::client::calls;
use hdrhistogram::Histogram;

use super::features::{IN_FLIGHT_BYTES, Kind, Popping};
use super::node::Node;
use super::pipe::ask_all;
use super::reader::{Book, Reader};
use super::table::figures;
use super::{Figures, Plan, Row, Side};
use crate::broker::require_space;
use crate::load::{self, Companion};
use crate::readback::{LARGE_PULL, STOCK_PULL};
use crate::series::Series;
use crate::target::Target;
use crate::workload::MAX_DURATION;
use crate::{Latency, Observer, Progress, Shape, Workload};

pub(super) const PIPELINED: Shape = Shape { connections: 16, in_flight: 64 };
const CONCURRENT: Shape = Shape { connections: 64, in_flight: 1 };
const SINGLE: Shape = Shape { connections: 1, in_flight: 1 };
pub(super) const QUEUES: u16 = 8;
const PACE: u32 = 10_000;
const MANY_TOPICS: u32 = 10_000;
const MANY_QUEUES: u16 = 1000;

/// Of many topics only the last messages are read back, since each takes a disk read of its own.
const MANY_TOPICS_READ_BACK: u64 = 200_000;

/// A little less than a store takes for a message besides its body.
const OVERHEAD_BYTES: u64 = 190;

/// A peer makes a queue's files at its first message, which is not held against it.
pub(super) const PEER_LEAD_IN: Duration = Duration::from_millis(500);

const MB: f64 = 1e6;

#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub(super) plan: &'a Plan,
    pub(super) observer: Observer<'a>,
}

/// Keeps the book of a run, and does `step` between its sends.
struct Beside<F>(Book, F);

impl<F: FnMut(Instant) -> anyhow::Result<()>> Companion for Beside<F> {
    fn acknowledged(&mut self, queue: usize, offset: u64, sequence: u64) -> anyhow::Result<()> {
        self.0.acknowledged(queue, offset, sequence)
    }

    fn step(&mut self, start: Instant) -> anyhow::Result<()> {
        self.1(start)
    }
}

impl Work<'_> {
    /// Loads a broker that has just started: a JVM until it has compiled, Gantry until it recycles.
    pub(super) fn warm_up(self, node: &Node, side: Side) -> anyhow::Result<()> {
        let Plan { warm_up, recycle_bytes, body_bytes, .. } = *self.plan;
        match (side, recycle_bytes) {
            (Side::RocketmqSynced | Side::RocketmqUnsynced, _) if !warm_up.is_zero() => {
                for shape in [PIPELINED, CONCURRENT] {
                    let target = node.new_topics(1, QUEUES)?;
                    self.load(node, &target, &self.sends(shape, warm_up / 2), &|_| false, idle)?;
                }
            }
            (Side::KafkaSynced | Side::KafkaUnsynced, _) => {
                self.kafka(node, Side::KafkaSynced, warm_up / 4)?;
            }
            (_, Some(bytes)) if !side.is_peer() => {
                let target = node.new_topics(1, QUEUES)?;
                self.fill(node, &target, bytes / body_bytes as u64)?;
                let oldest =
                    ask_all(&target, [calls::min_offset(&target.queues[0])])?[0].offset()?;
                ensure!(oldest > 0, "the store has not begun to recycle");
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives a JVM the row's work once unmeasured, unless that was its warm-up.
    pub(super) fn rehearse(self, node: &mut Node, row: Row, side: Side) -> anyhow::Result<()> {
        let duration = self.plan.warm_up / 6;
        if !duration.is_zero() && !matches!(row, Row::Pipelined | Row::Concurrent) {
            Work { plan: &Plan { duration, ..self.plan.clone() }, ..self }
                .measure(node, row, side)?;
        }
        Ok(())
    }

    pub(super) fn measure(self, node: &mut Node, row: Row, side: Side) -> anyhow::Result<Figures> {
        let shape = match (row, side) {
            (_, Side::KafkaSynced | Side::KafkaUnsynced) => {
                return self.kafka(node, side, self.plan.duration);
            }
            (_, Side::NatsSynced | Side::NatsUnsynced) => return self.nats(node),
            (Row::Pipelined | Row::Topics | Row::Workers, _) => PIPELINED,
            (Row::Concurrent, _) => CONCURRENT,
            (Row::Single, _) => SINGLE,
            (Row::Consume, _) => return self.consume(node, side),
            (Row::Drain, _) => return self.drain(node),
            (Row::Timers, _) => return self.sends_of(Kind::Timer, node),
            (Row::Transactions, _) => return self.sends_of(Kind::Transaction, node),
            (Row::Pop, _) => return self.pop(node, Popping::AndOutlast),
            (Row::Sparse, _) => return self.sparse(node),
            (Row::Disturbed, _) => return self.disturbed(node),
            (Row::Stored, _) => return self.stored(node),
        };
        let (target, most) = match side {
            Side::GantryManyTopics => (node.new_topics(MANY_TOPICS, 1)?, MANY_TOPICS_READ_BACK),
            _ => (node.new_topics(1, QUEUES)?, u64::MAX),
        };
        let workload = Workload { warm_up: lead_in(side), ..self.sends(shape, self.plan.duration) };
        let (mut found, book) = self.load(node, &target, &workload, &|_| false, idle)?;
        found.extend(self.read_back(&target, &book, most)?);
        Ok(found)
    }

    fn consume(self, node: &Node, side: Side) -> anyhow::Result<Figures> {
        let target = node.new_topics(1, QUEUES)?;
        let workload = Workload { warm_up: lead_in(side), ..self.paced(self.plan.duration) };
        let spans = vec![0..u64::MAX; target.queues.len()];
        let mut reader = Reader::new(&target, self.plan.body_bytes, STOCK_PULL, spans)?;
        let (mut nanos, mut began) = (Histogram::<u64>::new(3)?, Instant::now());
        let mut step = |reader: &mut Reader<'_>, start: Instant, may_wait| {
            reader.step(may_wait, |_, _, sequence| {
                let due = Duration::from_secs(sequence) / PACE;
                if due >= workload.warm_up {
                    nanos.record((start + due).elapsed().as_nanos() as u64)?;
                }
                Ok(())
            })
        };
        let (mut found, book) = self.load(node, &target, &workload, &|_| false, |start| {
            began = start;
            step(&mut reader, start, false).map(drop)
        })?;
        let (messages, patience) = (book.messages(), Instant::now() + Duration::from_secs(30));
        while reader.messages < messages {
            ensure!(Instant::now() < patience, "{} of {messages} were consumed", reader.messages);
            step(&mut reader, began, true)?;
        }
        let Latency { p50, p99, .. } = Latency::from_nanos(&nanos);
        found.extend(figures([("consume_p50_us", p50), ("consume_p99_us", p99)]));
        found.extend(self.read_back(&target, &book, u64::MAX)?);
        Ok(found)
    }

    /// Each cached pass follows a cold one, which has brought the backlog into the page cache.
    fn drain(self, node: &mut Node) -> anyhow::Result<Figures> {
        let (target, since) = (node.new_topics(1, QUEUES)?, SystemTime::now());
        let (book, mut found) = (self.fill(node, &target, self.plan.backlog)?, Figures::new());
        // A virtual machine pays for the first use of its memory. RocketMQ's writes have paid already.
        book.check(&mut self.reader(&target, &book, LARGE_PULL)?, false, self.observer)?;
        for pull in [STOCK_PULL, LARGE_PULL] {
            node.settle(self.observer)?;
            node.make_cold(since)?;
            for state in ["cold", "cached"] {
                let mut reader = self.reader(&target, &book, pull)?;
                let (read_before, cpu) = (node.disk_read_bytes()?, node.cpu()?);
                let start = Instant::now();
                let messages = book.check(&mut reader, false, self.observer)? as f64;
                let (took, spent) = (start.elapsed(), cpu.spent()?);
                let share = (node.disk_read_bytes()? - read_before) as f64 / reader.bytes as f64;
                ensure!(
                    state == "cached" || share >= 0.5,
                    "only {share:.2} of the cold backlog came from the disk; raise --backlog"
                );
                let pass = [
                    ("rate", messages / took.as_secs_f64()),
                    ("cpu_us", micros(spent) / messages),
                    ("disk_share", share),
                ];
                found.extend(pass.map(|(name, it)| (format!("{state}_{pull}_{name}"), it)));
            }
        }
        Ok(found)
    }

    fn sparse(self, node: &mut Node) -> anyhow::Result<Figures> {
        let mut target = node.new_topics(1, MANY_QUEUES)?;
        let book = self.fill(node, &target, self.plan.backlog.max(MANY_QUEUES.into()))?;
        node.restart(&mut target, self.observer)?;
        node.settle(self.observer)?;
        node.make_cold(SystemTime::now())?;
        let mut spans = vec![0..0; target.queues.len()];
        let middle = spans.len() / 2;
        spans[middle] = book.newest(u64::MAX).swap_remove(middle);
        let mut reader = Reader::new(&target, self.plan.body_bytes, STOCK_PULL, spans)?;
        let (read_before, start) = (node.disk_read_bytes()?, Instant::now());
        let messages = book.check(&mut reader, false, self.observer)? as f64;
        Ok(figures([
            ("rate", messages / start.elapsed().as_secs_f64()),
            ("disk_read_mb", (node.disk_read_bytes()? - read_before) as f64 / MB),
            ("delivered_mb", reader.bytes as f64 / MB),
            ("read_back", messages),
        ]))
    }

    fn disturbed(self, node: &mut Node) -> anyhow::Result<Figures> {
        // It is larger than usual, so that enough sends fall into its drain. A disk stalls more for a
        // while after so much writing, which must weigh on the quiet sends too.
        let backlog = node.new_topics(1, QUEUES)?;
        let old = self.fill(node, &backlog, 4 * self.plan.backlog)?;
        old.check(&mut self.reader(&backlog, &old, LARGE_PULL)?, false, self.observer)?;
        let (target, workload) = (node.new_topics(1, QUEUES)?, self.paced(self.plan.duration));
        let (quiet, book) = self.load(node, &target, &workload, &|_| false, idle)?;
        self.read_back(&target, &book, u64::MAX)?;

        let target = node.new_topics(1, QUEUES)?;
        node.make_cold(SystemTime::now())?;
        let (mut found, book) = self.load_beside_drain(node, &target, &workload, &backlog, &old)?;
        found.extend(figures([
            ("quiet_p50_us", quiet["p50_us"]),
            ("quiet_p99_us", quiet["p99_us"]),
        ]));
        found.extend(self.read_back(&target, &book, u64::MAX)?);
        Ok(found)
    }

    fn stored(self, node: &mut Node) -> anyhow::Result<Figures> {
        let Plan { stored_bytes, body_bytes, duration, .. } = *self.plan;
        require_space(&self.plan.dir, stored_bytes.saturating_add(stored_bytes / 2))?;
        let (mut backlog, mut target) = (node.new_topics(1, QUEUES)?, node.new_topics(1, QUEUES)?);
        let messages = stored_bytes.div_ceil(body_bytes as u64 + OVERHEAD_BYTES);
        let old = self.fill(node, &backlog, messages)?;
        let workload = self.sends(PIPELINED, duration.min(Duration::from_secs(5)));
        let (mut found, book) = self.load_beside_drain(node, &target, &workload, &backlog, &old)?;
        let peak_kib = node.broker.kernel_figure("status", "VmHWM")?;
        let restart = node.restart(&mut target, self.observer)?;
        backlog.masters = target.masters.clone();
        let sizes = node.broker.files().into_iter().flat_map(|path| path.metadata());
        found.extend(figures([
            ("peak_memory_mb", peak_kib as f64 * 1024.0 / MB),
            ("restart_s", restart.as_secs_f64()),
            ("stored_mb", sizes.map(|stat| stat.len()).sum::<u64>() as f64 / MB),
        ]));
        for (target, book) in [(&target, &book), (&backlog, &old)] {
            for (name, count) in self.read_back(target, book, u64::MAX)? {
                *found.entry(name).or_default() += count;
            }
        }
        Ok(found)
    }

    /// Kafka's own client makes its load, since batching is the client's work.
    fn kafka(self, node: &Node, side: Side, duration: Duration) -> anyhow::Result<Figures> {
        let Plan { body_bytes, warm_up, recycle_bytes, read_back, .. } = *self.plan;
        (self.observer)(Progress { stage: "sending", done: 0.0 })?;
        let mut load = Command::new(self.plan.scripts.join("kafka"));
        load.args(["--load", &node.broker.name_server]).args([
            node.broker.pids()[0].to_string(),
            (side == Side::KafkaSynced).to_string(),
            body_bytes.to_string(),
            (warm_up / 12).max(PEER_LEAD_IN).as_millis().to_string(),
            duration.max(PEER_LEAD_IN).as_millis().to_string(),
            recycle_bytes.map_or("-1".into(), |bytes| bytes.to_string()),
            read_back.min(i64::MAX as u64).to_string(),
        ]);
        let output = load.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        let last_line = output.stdout.trim_ascii().rsplit(|&byte| byte == b'\n').next();
        serde_json::from_slice(last_line.unwrap_or_default()).context("the load gave no figures")
    }

    /// Sends for as long as `backlog` drains with stock pulls, or until the workload ends.
    fn load_beside_drain(
        self,
        node: &Node,
        target: &Target,
        workload: &Workload,
        backlog: &Target,
        old: &Book,
    ) -> anyhow::Result<(Figures, Book)> {
        let (mut reader, goes_on) = (self.reader(backlog, old, STOCK_PULL)?, Cell::new(true));
        let start = Instant::now();
        let (mut found, book) = self.load(node, target, workload, &|_| !goes_on.get(), |_| {
            let check = |queue, offset, sequence| old.holds(queue, offset, sequence).map(drop);
            reader.step(false, check).map(|has_more| goes_on.set(has_more))
        })?;
        found.insert("drain_rate".into(), reader.messages as f64 / start.elapsed().as_secs_f64());
        Ok((found, book))
    }

    pub(super) fn fill(self, node: &Node, target: &Target, messages: u64) -> anyhow::Result<Book> {
        let workload = self.sends(self.flood(), MAX_DURATION);
        Ok(self.load(node, target, &workload, &|sent| sent >= messages, idle)?.1)
    }

    fn load(
        self,
        node: &Node,
        target: &Target,
        workload: &Workload,
        is_enough: &dyn Fn(u64) -> bool,
        step: impl FnMut(Instant) -> anyhow::Result<()>,
    ) -> anyhow::Result<(Figures, Book)> {
        /// Is left free, whatever the brokers' own limits are.
        const RESERVE_BYTES: u64 = 2 << 30;
        let observer = |progress: Progress<'_>| {
            require_space(&self.plan.dir, RESERVE_BYTES)?;
            (self.observer)(progress)
        };
        let (mut beside, cpu) = (Beside(Book::new(target.queues.len()), step), node.cpu()?);
        let (report, ledger) = load::run_beside(
            &mut beside,
            target,
            workload,
            Series::new(None),
            is_enough,
            &observer,
        )?;
        let mut found = figures([
            ("rate", report.rate),
            ("p50_us", report.latency_micros.p50),
            ("p99_us", report.latency_micros.p99),
            ("cpu_us", micros(cpu.spent()?) / ledger.acknowledged() as f64),
            ("load_cpu", report.generator_cpu_share),
        ]);
        let refused: u64 = report.refusals.iter().map(|refusal| refusal.count).sum();
        found.insert("failed".into(), (refused + report.unanswered + report.unsent) as f64);
        Ok((found, beside.0))
    }

    fn read_back(self, target: &Target, book: &Book, most: u64) -> anyhow::Result<Figures> {
        let spans = book.newest(most.min(self.plan.read_back));
        let mut reader = Reader::new(target, self.plan.body_bytes, LARGE_PULL, spans)?;
        let read = book.check(&mut reader, self.plan.recycle_bytes.is_some(), self.observer)?;
        Ok(figures([("acknowledged", book.messages() as f64), ("read_back", read as f64)]))
    }

    pub(super) fn reader<'t>(
        self,
        target: &'t Target,
        book: &Book,
        pull: u32,
    ) -> anyhow::Result<Reader<'t>> {
        Reader::new(target, self.plan.body_bytes, pull, book.newest(u64::MAX))
    }

    /// The shape 16x64, or a shallower one for large bodies, as a client's own buffer would make it.
    pub(super) fn flood(self) -> Shape {
        let fitting = IN_FLIGHT_BYTES / self.plan.body_bytes / PIPELINED.connections as usize;
        Shape { in_flight: (fitting as u32).clamp(1, PIPELINED.in_flight), ..PIPELINED }
    }

    fn paced(self, duration: Duration) -> Workload {
        Workload { pace: Some(PACE), ..self.sends(PIPELINED, duration) }
    }

    pub(super) fn sends(self, shape: Shape, duration: Duration) -> Workload {
        let (body_bytes, warm_up) = (self.plan.body_bytes, Duration::ZERO);
        let max_bytes = u64::MAX;
        Workload { shape, body_bytes, queues: QUEUES, pace: None, warm_up, duration, max_bytes }
    }
}

fn idle(_: Instant) -> anyhow::Result<()> {
    Ok(())
}

fn lead_in(side: Side) -> Duration {
    if side.is_peer() { PEER_LEAD_IN } else { Duration::ZERO }
}

pub(super) fn micros(span: Duration) -> f64 {
    span.as_secs_f64() * 1e6
}
