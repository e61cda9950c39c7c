//! Several brokers on the same core, taking turns under the same load.
//!
//! A machine's speed drifts, so only runs that are interleaved and repeated can be compared.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use core_affinity::CoreId;
use serde::Serialize;

use crate::broker::{Broker, Refused, on_core, require_space, two_cores};
use crate::host::peak_resident_bytes;
use crate::{Host, Observer, Progress, Report, Verdict, Workload, measure};

/// A store takes more than the requests that filled it: indexes, padding and a spare segment.
const STORE_OVERHEAD: u64 = 2;

/// A broker that a [`Contest`] can start.
#[derive(Debug, Clone)]
pub enum Contender {
    /// Gantry with one worker, started on an empty store for every run.
    Gantry {
        /// The `gantry` binary.
        program: PathBuf,
        /// Its `--runtime`, unless that is left to it.
        runtime: Option<String>,
        /// Its `--disk`, unless that is left to it.
        disk: Option<String>,
    },
    /// RocketMQ with `SYNC_FLUSH`, started once and kept warm.
    RocketMq {
        /// `scripts/rocketmq`.
        program: PathBuf,
        /// How long it is loaded before its first run, for its compiler to finish.
        warm_up: Duration,
    },
}

/// Who is measured, and under what load.
#[derive(Debug, Clone)]
pub struct Contest {
    /// Each with a name for people.
    pub contenders: Vec<(String, Contender)>,
    /// Every contender gets each of these in every round.
    pub workloads: Vec<Workload>,
    /// Whether Gantry is three nodes, and RocketMQ a `SYNC_MASTER` with a slave. All share the core.
    pub is_replicated: bool,
    /// How often everything is repeated.
    pub rounds: u32,
    /// Where the stores are made, which chooses the disk.
    pub dir: PathBuf,
}

/// What a [`Contest`] found.
#[derive(Debug, Clone, Serialize)]
pub struct Results {
    /// The machine.
    pub host: Host,
    /// The core of the brokers.
    pub broker_core: usize,
    /// The core of the load generator.
    pub load_core: usize,
    /// The contenders, in the order given.
    pub entries: Vec<Entry>,
}

/// How one contender did.
#[derive(Debug, Clone, Serialize)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// Why it does not start on this machine, if it does not.
    pub refused: Option<String>,
    /// By workload. Empty if it was refused.
    pub summaries: Vec<Summary>,
}

/// The runs of one contender under one workload.
#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    /// The load.
    pub workload: Workload,
    /// By round.
    pub runs: Vec<Report>,
}

/// One figure over several runs.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Spread {
    /// The lowest.
    pub min: f64,
    /// The median.
    pub median: f64,
    /// The highest.
    pub max: f64,
}

impl Summary {
    /// How a figure varies over the runs.
    pub fn spread(&self, figure: impl Fn(&Report) -> f64) -> Spread {
        Spread::of(self.runs.iter().map(figure).collect())
    }

    /// How a figure of these runs stands to that of the `other`'s.
    pub fn against(&self, other: &Self, figure: impl Fn(&Report) -> f64) -> Verdict {
        let figures = |summary: &Self| summary.runs.iter().map(&figure).collect::<Vec<_>>();
        Verdict::of(&figures(self), &figures(other))
    }
}

impl Spread {
    /// That of one figure or more.
    pub fn of(mut figures: Vec<f64>) -> Self {
        figures.sort_by(f64::total_cmp);
        let last = figures.len() - 1;
        let median = figures[last / 2].midpoint(figures[last.div_ceil(2)]);
        Self { min: figures[0], median, max: figures[last] }
    }

    /// Whether the runs of two contenders are too alike to rank them.
    pub fn overlaps(self, other: Self) -> bool {
        self.min <= other.max && other.min <= self.max
    }
}

impl Contest {
    /// Runs every round, with the brokers on the first core that this process may use and the load
    /// on the last.
    pub fn run(&self, observer: Observer<'_>) -> anyhow::Result<Results> {
        ensure!(self.rounds > 0, "there must be at least one round");
        self.workloads.iter().try_for_each(Workload::validate)?;
        let (broker_core, load_core) = two_cores()?;
        let summary =
            |workload: &Workload| Summary { workload: workload.clone(), runs: Vec::new() };
        let mut seats: Vec<_> = (self.contenders.iter())
            .map(|(name, contender)| {
                let summaries = self.workloads.iter().map(summary).collect();
                let entry = Entry { name: name.clone(), refused: None, summaries };
                Seat { contest: self, contender, broker_core, load_core, resident: None, entry }
            })
            .collect();

        let total = self.rounds as usize * self.workloads.len() * seats.len();
        for run in 0..total {
            let (turn, workload) = (run % seats.len(), run / seats.len() % self.workloads.len());
            let round = run / seats.len() / self.workloads.len();
            // Each round starts one further on, so that nobody always follows the same neighbour.
            let at = (turn + round) % seats.len();
            let label = format!("{}, {}", seats[at].entry.name, self.workloads[workload].shape);
            let observer = |Progress { stage, done }: Progress<'_>| {
                let stage = &format!("round {} of {}, {label}: {stage}", round + 1, self.rounds);
                observer(Progress { stage, done: (run as f64 + done) / total as f64 })
            };
            seats[at].take_turn(workload, &observer).with_context(|| label.clone())?;
        }
        let entries = seats.into_iter().map(|seat| seat.entry).collect();
        Ok(Results {
            host: Host::this(),
            broker_core: broker_core.id,
            load_core: load_core.id,
            entries,
        })
    }

    /// Starts a contender on an empty store.
    pub(crate) fn start(
        &self,
        contender: &Contender,
        core: CoreId,
        observer: Observer<'_>,
    ) -> anyhow::Result<Broker> {
        require_space(&self.dir, 0)?;
        let start = if self.is_replicated { Broker::start_replicated } else { Broker::start };
        start(contender, &self.dir, core, observer)
    }
}

/// A contender during its contest.
struct Seat<'a> {
    contest: &'a Contest,
    contender: &'a Contender,
    broker_core: CoreId,
    load_core: CoreId,
    /// A broker that stays up between its runs.
    resident: Option<Broker>,
    entry: Entry,
}

impl Seat<'_> {
    fn take_turn(&mut self, workload: usize, observer: Observer<'_>) -> anyhow::Result<()> {
        if self.entry.refused.is_some() {
            return Ok(());
        }
        let broker = match self.resident.take().map_or_else(|| self.start(observer), Ok) {
            // A broker that has run before and does not start now is broken, not refused.
            Err(error) if error.is::<Refused>() && self.entry.summaries[0].runs.is_empty() => {
                self.entry.refused = Some(error.to_string());
                self.entry.summaries.clear();
                return Ok(());
            }
            broker => broker?,
        };
        let report = self.load(&broker, &self.contest.workloads[workload], observer)?;
        self.entry.summaries[workload].runs.push(report);
        if let Contender::RocketMq { .. } = self.contender {
            self.resident = Some(broker);
        }
        Ok(())
    }

    fn start(&self, observer: Observer<'_>) -> anyhow::Result<Broker> {
        let workloads = &self.contest.workloads;
        let broker = self.contest.start(self.contender, self.broker_core, observer)?;
        if let Contender::RocketMq { warm_up, .. } = self.contender {
            let duration = *warm_up / workloads.len() as u32;
            for workload in workloads.iter().filter(|_| !duration.is_zero()) {
                let workload = Workload { warm_up: Duration::ZERO, duration, ..workload.clone() };
                let observer =
                    |_: Progress<'_>| observer(Progress { stage: "warming up", done: 0.0 });
                self.load(&broker, &workload, &observer)?;
            }
        }
        Ok(broker)
    }

    fn load(
        &self,
        broker: &Broker,
        workload: &Workload,
        observer: Observer<'_>,
    ) -> anyhow::Result<Report> {
        let pids = broker.pids();
        let factor = STORE_OVERHEAD * pids.len() as u64;
        require_space(&self.contest.dir, workload.max_bytes.saturating_mul(factor))?;
        let name_servers = std::slice::from_ref(&broker.name_server);
        let report = on_core(self.load_core, || {
            measure(name_servers, &Default::default(), workload, &pids, observer)
        })?;
        let peaks = pids.iter().map(|&pid| peak_resident_bytes(pid).ok());
        Ok(Report { broker_peak_bytes: peaks.sum(), ..report })
    }
}
