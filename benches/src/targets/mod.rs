//! Gantry against its targets, beside RocketMQ, Kafka and NATS JetStream.
//!
//! A [`Plan`] goes through [`Row`]s. In each, the [`Side`]s take turns on one core, and the medians
//! of their [`Figures`] give a [`Verdict`] on each target.

mod features;
mod nats;
mod node;
mod pipe;
mod reader;
mod table;
mod width;
mod work;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use core_affinity::CoreId;
use serde::Serialize;

use self::node::Node;
pub use self::table::{Bound, Figures, Outcome, Row, Side, Term, Turn, Verdict};
pub use self::width::{Cell, Feature, Interface};
use self::work::Work;
use crate::broker::{on_core, two_cores};
use crate::workload::seconds;
use crate::{Observer, Progress};

/// What is measured, and for how long.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Plan {
    /// The `gantry` binary.
    #[serde(skip)]
    pub program: PathBuf,
    /// Further options of its `serve`.
    pub serve_flags: Vec<String>,
    /// The directory of the scripts that install and run the peers.
    #[serde(skip)]
    pub scripts: PathBuf,
    /// Where the stores are made, which chooses the disk.
    #[serde(skip)]
    pub dir: PathBuf,
    /// In the order in which they run.
    pub rows: Vec<Row>,
    /// The other brokers that may take part.
    pub peers: Vec<Side>,
    /// How many turns each side has in a row.
    pub rounds: u32,
    /// How long a turn sends.
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Duration,
    /// How long RocketMQ is loaded before its first turn. The other warm-ups are shares of it.
    #[serde(rename = "warm_up_seconds", serialize_with = "seconds")]
    pub warm_up: Duration,
    /// With it, stores drop their oldest messages at this size, and Gantry's is filled until it does.
    pub recycle_bytes: Option<u64>,
    /// The length of each body.
    pub body_bytes: usize,
    /// The messages of a backlog.
    pub backlog: u64,
    /// The timers, transactions or pops of a turn.
    pub messages: u64,
    /// The size of the store of [`Row::Stored`].
    pub stored_bytes: u64,
    /// How many of a turn's last messages are read back.
    pub read_back: u64,
}

impl Plan {
    /// Measures, and passes on each row's outcome as soon as it is known. A turn that fails is part
    /// of its outcome, and does not end the rest.
    pub fn run(
        &self,
        observer: Observer<'_>,
        mut finished: impl FnMut(Outcome) -> anyhow::Result<()> + Send,
    ) -> anyhow::Result<()> {
        ensure!(self.rounds > 0, "there must be at least one round");
        Work { plan: self, observer }.sends(work::PIPELINED, self.duration).validate()?;
        self.install()?;
        let (broker_core, load_core) = two_cores()?;
        let second_core = core_affinity::get_core_ids().unwrap_or_default()[1];
        on_core(load_core, || {
            let cores = [broker_core, second_core];
            let mut session = Session { plan: self, cores, residents: BTreeMap::new() };
            for (index, &row) in self.rows.iter().enumerate() {
                let observer = |Progress { stage, done }: Progress<'_>| {
                    observer(Progress {
                        stage,
                        done: (index as f64 + done) / self.rows.len() as f64,
                    })
                };
                finished(session.measure(row, &observer)?)?;
                let later: Vec<_> =
                    self.rows[index + 1..].iter().flat_map(|it| it.sides()).collect();
                session.residents.retain(|side, _| side.is_peer() && later.contains(side));
            }
            Ok(())
        })
    }

    fn sides(&self, row: Row) -> Vec<Side> {
        let mut sides = row.sides();
        sides.retain(|side| !side.is_peer() || self.peers.contains(side));
        sides
    }

    fn install(&self) -> anyhow::Result<()> {
        let sides = self.rows.iter().flat_map(|&row| self.sides(row));
        let scripts: std::collections::BTreeSet<_> = sides.filter_map(node::script).collect();
        for script in scripts.into_iter().map(|name| self.scripts.join(name)) {
            let status = Command::new(&script).arg("--install").status().with_context(|| {
                format!("cannot run {}; use --scripts or --gantry-only", script.display())
            })?;
            ensure!(status.success(), "{} --install failed", script.display());
        }
        Ok(())
    }
}

/// A plan while it runs.
struct Session<'a> {
    plan: &'a Plan,
    /// The brokers' core, and that of a second worker.
    cores: [CoreId; 2],
    /// Brokers that took long to prepare, suspended between their turns.
    residents: BTreeMap<Side, Node>,
}

impl Session<'_> {
    fn measure(&mut self, row: Row, observer: Observer<'_>) -> anyhow::Result<Outcome> {
        let (sides, mut turns) = (self.plan.sides(row), Vec::<Turn>::new());
        let rounds = if row == Row::Stored { 1 } else { self.plan.rounds as usize };
        for run in 0..rounds * sides.len() {
            // Each round starts one further on, so that nobody always goes first.
            let round = run / sides.len();
            let side = sides[(run + round) % sides.len()];
            if turns.iter().any(|turn| turn.side == side && turn.error.is_some()) {
                continue;
            }
            let done = run as f64 / (rounds * sides.len()) as f64;
            let observer = |Progress { stage, .. }: Progress<'_>| {
                observer(Progress { stage: &format!("{row:?}, {side:?}: {stage}"), done })
            };
            let result = self.take_turn(row, side, round == 0, &observer);
            // An interruption is not the turn's fault, and ends everything.
            observer(Progress { stage: "done", done })?;
            let error = result.as_ref().err().map(|error| format!("{error:#}"));
            turns.push(Turn { side, figures: result.unwrap_or_default(), error });
        }
        Ok(Outcome::judge(row, turns))
    }

    fn take_turn(
        &mut self,
        row: Row,
        side: Side,
        is_first: bool,
        observer: Observer<'_>,
    ) -> anyhow::Result<Figures> {
        // One Kafka serves both of its sides, since syncing is a setting of the topic.
        let seat = if side == Side::KafkaUnsynced { Side::KafkaSynced } else { side };
        let plan = match row {
            Row::Stored => &Plan { recycle_bytes: None, ..self.plan.clone() },
            _ => self.plan,
        };
        let work = Work { plan, observer };
        let mut node = match self.residents.remove(&seat) {
            Some(node) => node,
            None => {
                let node = Node::start(plan, side, self.cores, observer)?;
                work.warm_up(&node, side)?;
                node
            }
        };
        node.broker.suspend(false)?;
        let figures = (|| {
            if is_first && side == Side::RocketmqSynced {
                work.rehearse(&mut node, row, side)?;
            }
            node.settle(observer)?;
            work.measure(&mut node, row, side)
        })();
        let is_resident = match side {
            Side::NatsSynced | Side::NatsUnsynced => false,
            _ => side.is_peer() || plan.recycle_bytes.is_some(),
        };
        if is_resident {
            node.settle(observer)?;
            node.broker.suspend(true)?;
            node.broker.sync()?;
            self.residents.insert(seat, node);
        }
        figures
    }
}
