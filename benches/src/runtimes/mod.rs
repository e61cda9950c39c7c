//! Every runtime and disk back end in turn: io_uring or epoll, on this machine?

mod judge;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Serialize;

pub use self::judge::{Comparison, Difference, Lead, Recommendation, Subject};
use crate::broker::{on_core, two_cores};
use crate::series::Series;
use crate::trial::new_topic;
use crate::{
    Contender, Contest, Entry, NotCounted, Observer, Progress, Results, SystemCalls, Workload,
    load, readback,
};

/// The curves only show a trend, so they get at most this many rounds.
const PACED_ROUNDS: u32 = 3;

/// More than a send takes besides its body.
const MAX_HEADER_BYTES: u64 = 1024;

/// A way to run Gantry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Combination {
    /// Its `--runtime`.
    pub runtime: &'static str,
    /// Its `--disk`.
    pub disk: &'static str,
    /// What watches its sockets.
    pub sockets_by: &'static str,
    /// What does its disk work.
    pub disk_by: &'static str,
}

impl Combination {
    const TOKIO_URING: Self =
        Self { runtime: "tokio", disk: "uring", sockets_by: "epoll", disk_by: "io_uring" };
    const TOKIO_THREADS: Self = Self { disk: "threads", disk_by: "threads", ..Self::TOKIO_URING };
    const SMOL_URING: Self = Self { runtime: "smol", ..Self::TOKIO_URING };
    const SMOL_THREADS: Self = Self { runtime: "smol", ..Self::TOKIO_THREADS };
    const GLOMMIO: Self = Self { runtime: "glommio", sockets_by: "io_uring", ..Self::TOKIO_URING };

    /// The default comes first, and then the one that it falls back on.
    pub const ALL: [Self; 5] = [
        Self::TOKIO_URING,
        Self::TOKIO_THREADS,
        Self::SMOL_URING,
        Self::SMOL_THREADS,
        Self::GLOMMIO,
    ];

    /// What chooses it on the command line of `gantry serve`, and its name in a contest.
    pub fn flags(self) -> String {
        format!("--runtime {} --disk {}", self.runtime, self.disk)
    }

    /// It as a contender, where `program` is the `gantry` binary.
    pub fn contender(self, program: &Path) -> (String, Contender) {
        let (runtime, disk) = (Some(self.runtime.into()), Some(self.disk.into()));
        (self.flags(), Contender::Gantry { program: program.into(), runtime, disk })
    }
}

/// What is to be measured.
#[derive(Debug, Clone)]
pub struct Runtimes {
    /// A contest of [`Combination::ALL`], in that order.
    pub contest: Contest,
    /// The loads at which latency is measured, in percent of the highest rate under the first
    /// workload. A contest that is paced itself finds no such rate, and leaves these out.
    pub load_percents: Vec<u8>,
}

/// What [`Runtimes`] found.
#[derive(Debug, Clone, Serialize)]
pub struct Findings {
    /// The contest.
    #[serde(flatten)]
    pub results: Results,
    /// The same contenders at each load, from the lowest.
    pub paced: Vec<Entry>,
    /// From a further run, which is not timed.
    pub system_calls: CallCounts,
    /// Pairs that differ in one thing.
    pub comparisons: Vec<Comparison>,
    /// What to run with.
    pub recommendation: Recommendation,
}

/// The system calls of the brokers.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallCounts {
    /// By the contender's name, and then by workload.
    PerMessage(BTreeMap<String, Vec<f64>>),
    /// The reason.
    NotCounted(String),
}

impl Runtimes {
    /// Holds the contest, then paces the contenders, and then counts their system calls.
    pub fn run(&self, observer: Observer<'_>) -> anyhow::Result<Findings> {
        ensure!(
            self.load_percents.iter().all(|percent| (1..=100).contains(percent)),
            "a load must be 1 to 100 percent"
        );
        let part = |name: &'static str, from: f64, to: f64| {
            move |Progress { stage, done }: Progress<'_>| {
                let stage = &format!("{name}, {stage}");
                observer(Progress { stage, done: from + done * (to - from) })
            }
        };
        let results = self.contest.run(&part("speed", 0.0, 0.6))?;
        let Some(recommendation) = judge::recommend(&results.entries) else {
            let Entry { name, refused, .. } =
                results.entries.first().context("nobody took part")?;
            bail!("{name} did not start: {}", refused.as_deref().unwrap_or_default());
        };
        let paced = self.pace(&results, &part("latency against load", 0.6, 0.93))?;
        let system_calls = match self.count(&results, &part("system calls", 0.93, 1.0)) {
            Ok(counts) => CallCounts::PerMessage(counts),
            Err(error) => CallCounts::NotCounted(error.downcast::<NotCounted>()?.to_string()),
        };
        let comparisons = judge::compare(&results.entries);
        Ok(Findings { results, paced, system_calls, comparisons, recommendation })
    }

    fn pace(&self, results: &Results, observer: Observer<'_>) -> anyhow::Result<Vec<Entry>> {
        let closed = self.contest.workloads.first().filter(|workload| workload.pace.is_none());
        let Some(closed) = closed.filter(|_| !self.load_percents.is_empty()) else {
            return Ok(Vec::new());
        };
        let summaries = results.entries.iter().filter_map(|entry| entry.summaries.first());
        let highest = summaries.map(|it| it.spread(|run| run.rate).median).fold(0.0, f64::max);
        let mut paces: Vec<_> = (self.load_percents.iter())
            .map(|&percent| two_digits(highest * f64::from(percent) / 100.0))
            .collect();
        paces.sort_unstable();
        paces.dedup();
        let workloads = paces.into_iter().map(|pace| paced(closed, pace)).collect();
        let rounds = self.contest.rounds.min(PACED_ROUNDS);
        Ok(Contest { workloads, rounds, ..self.contest.clone() }.run(observer)?.entries)
    }

    fn count(
        &self,
        results: &Results,
        observer: Observer<'_>,
    ) -> anyhow::Result<BTreeMap<String, Vec<f64>>> {
        let Contest { contenders, workloads, .. } = &self.contest;
        let mut counts = BTreeMap::<_, Vec<_>>::new();
        for (turn, ((name, contender), entry)) in
            contenders.iter().zip(&results.entries).enumerate()
        {
            let observer = |_: Progress<'_>| {
                observer(Progress { stage: name, done: turn as f64 / contenders.len() as f64 })
            };
            for workload in workloads.iter().filter(|_| entry.refused.is_none()) {
                let count = self.count_one(contender, &halved(workload), &observer);
                counts.entry(name.clone()).or_default().push(count.with_context(|| name.clone())?);
            }
        }
        Ok(counts)
    }

    fn count_one(
        &self,
        contender: &Contender,
        workload: &Workload,
        observer: Observer<'_>,
    ) -> anyhow::Result<f64> {
        let (broker_core, load_core) = two_cores()?;
        let broker = self.contest.start(contender, broker_core, observer)?;
        on_core(load_core, || {
            gantry_client::block_on(async {
                let target = new_topic(&broker).await?;
                let mut calls = SystemCalls::start(&broker.pids())?;
                let (_, ledger) =
                    load::run(&target, workload, Series::new(None), &|_| false, observer)?;
                let count = calls.count()?;
                let (body_bytes, pull) = (workload.body_bytes, readback::STOCK_PULL);
                readback::run(&target, body_bytes, &ledger, pull, observer).await?;
                Ok(count as f64 / ledger.acknowledged() as f64)
            })
        })
    }
}

/// It warms up, or the first writes to an empty store would be all of its tail. That takes at most
/// a quarter of the bytes that it may send.
fn paced(closed: &Workload, pace: u32) -> Workload {
    let sends = closed.max_bytes / 4 / (closed.body_bytes as u64 + MAX_HEADER_BYTES);
    let warm_up = (closed.duration / 4).min(Duration::from_secs(sends) / pace);
    Workload { pace: Some(pace), warm_up, ..halved(closed) }
}

fn halved(workload: &Workload) -> Workload {
    Workload { duration: workload.duration / 2, ..workload.clone() }
}

/// Rounds a rate down to one that is easy to read, and at least 1.
fn two_digits(rate: f64) -> u32 {
    let rate = (rate as u32).max(1);
    let step = 10u32.pow(rate.ilog10().saturating_sub(1));
    rate / step * step
}
