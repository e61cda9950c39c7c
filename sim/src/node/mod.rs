//! A node's machine: its clock, its disk, and a supervisor that keeps its process running.

mod horizon;
mod memory;
mod peers;
mod process;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use gantry_core::config::{CLUSTER_BROKERS, Cluster, Flush};
use gantry_core::disk::{DiskError, DiskOp, FileKind, FileName};
use gantry_core::survey::Survey;
use gantry_core::{Config, Fatal, Moment, StoreSummary};

use self::horizon::Horizon;
use self::process::{Process, ProcessEvent};
use crate::agenda::Event;
use crate::check::{Verdict, ensure};
use crate::clock::Clock;
use crate::disk::Disk;
use crate::journal::Subject;
use crate::net::{BROKER_IP, Ending, LinkId, Side, Signal, node_ip, peer_address};
use crate::random::{self, Draw, LATENCY_TAIL, Random};
use crate::scenario::{Fault, FaultKind, Spec};
use crate::world::Env;

/// What flushing asynchronously may lose.
const ASYNC_WINDOW: Duration = Duration::from_millis(500);

/// Within about a second the broker notes that its last write is complete.
const TORN_WINDOW: Duration = Duration::from_millis(1500);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NodeEvent {
    /// The supervisor looks whether the broker should be started.
    Supervise,
    /// For the process with this number, and ignored if that has ended.
    Process(u32, ProcessEvent),
}

/// A fault that waits for the broker to start some more disk operations.
#[derive(Debug)]
struct Tripwire {
    fault: usize,
    operations: u32,
    file: Option<FileKind>,
}

/// What outlives a process.
#[derive(Debug)]
pub(crate) struct Machine {
    ip: Ipv4Addr,
    pub(crate) clock: Clock,
    pub(crate) disk: Disk,
    random: Random,
    tripwires: Vec<Tripwire>,
    /// The longest that a disk operation takes without a fault.
    usual_disk_delay: Duration,
    /// Until when the broker is frozen, or waits for a slow disk.
    hindered_until: Moment,
    freezes: u32,
}

pub(crate) struct Node {
    pub(crate) number: usize,
    pub(crate) machine: Machine,
    /// It is not on the roster yet, or no longer.
    pub(crate) may_be_refused: bool,
    drain: Duration,
    /// Set in a cluster: whether any node's disk may give a reader trouble.
    peers_may_fail_reads: Option<bool>,
    config: Config,
    process: Option<Process>,
    processes: u32,
    /// Faults that keep the supervisor from starting the broker.
    outages: u32,
    store: Option<StoreSummary>,

    /// The process has had damaged data to read.
    may_see_damage: bool,
    synced: Horizon,
    sealed: Horizon,
}

impl Node {
    pub(crate) fn new(spec: &Spec, seed: u64, number: usize, env: &mut Env) -> Self {
        let stream = |name: &str| match number {
            0 => random::stream(seed, name),
            _ => random::stream(seed, &format!("{name} {number}")),
        };
        let (mut random, is_single) = (stream("broker"), spec.broker.nodes == 1);
        let usual_disk_delay = spec.disk.latency.0 * LATENCY_TAIL;
        let fails_reads = |it: &Fault| matches!(it.kind, FaultKind::BitFlip | FaultKind::ReadError);
        if is_single {
            env.journal.begin(Moment::ZERO, None, Subject::Unavailable);
        }
        env.agenda.after(Duration::ZERO, Event::Node(number, NodeEvent::Supervise));
        Self {
            number,
            may_be_refused: false,
            drain: spec.broker.drain.0,
            peers_may_fail_reads: (!is_single).then(|| spec.faults.iter().any(fails_reads)),
            machine: Machine {
                ip: if is_single { BROKER_IP } else { node_ip(number) },
                clock: Clock::new(&mut random),
                disk: Disk::new(spec.disk, stream("disk")),
                random,
                tripwires: Vec::new(),
                usual_disk_delay,
                hindered_until: Moment::ZERO,
                freezes: 0,
            },
            config: spec.config(),
            process: None,
            processes: 0,
            outages: 0,
            store: None,

            may_see_damage: false,
            synced: Horizon::new(ASYNC_WINDOW + 3 * usual_disk_delay),
            sealed: Horizon::new(TORN_WINDOW + 3 * usual_disk_delay),
        }
    }

    /// Makes it one of these nodes, from its next start on.
    pub(crate) fn join(&mut self, members: &[usize]) {
        let members = members.iter().copied().map(peer_address).collect();
        let cluster = Cluster::new(members, peer_address(self.number));
        self.config.cluster = Some(Cluster { drain: self.drain, ..cluster });
    }

    /// The cluster as its process sees it.
    pub(crate) fn survey(&self) -> Option<Survey> {
        self.process.as_ref().map(Process::survey)
    }

    pub(crate) fn handle(&mut self, env: &mut Env, event: NodeEvent) -> Verdict {
        match (event, &mut self.process) {
            (NodeEvent::Supervise, None) if self.outages == 0 => self.start(env),
            (NodeEvent::Process(number, event), Some(process)) if number == self.processes => {
                process.handle(env, &mut self.machine, event)?;
                if let Some(store) = process.take_ready() {
                    self.store = Some(store);
                    env.workloads.process_ready();
                    self.machine.hinder_until(env, env.agenda.now());
                    env.journal.end(env.agenda.now(), None, |it| *it == Subject::Unavailable);
                }
                // A report in a process's last turn is about that process, and not the next.
                let outcome = process.outcome();
                if env.tap.take_damage_report() && !(outcome.is_some() && self.may_see_damage) {
                    self.damage_reported(env)?;
                }
                if let Some(outcome) = outcome {
                    self.exited(env, outcome)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn signal(&mut self, env: &mut Env, link: LinkId, side: Side, signal: Signal) {
        match &mut self.process {
            Some(process) => process.signal(env, &mut self.machine, (link, side), signal),
            None => env.net.close(&mut env.agenda, link, side, Ending::Reset),
        }
    }

    pub(crate) fn review(&mut self, now: Moment) {
        let Machine { disk, hindered_until, freezes, .. } = &self.machine;
        let is_hindered = !self.is_serving() || *freezes > 0 || disk.is_filled();
        let hindered_until = if is_hindered { now } else { *hindered_until };
        self.synced.advance((now, disk.step()), hindered_until);
        self.sealed.advance((now, disk.step()), hindered_until);
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.process.as_ref().is_some_and(Process::is_serving)
    }

    /// Whether what the broker did before `then` must survive a power cut.
    pub(crate) fn has_synced(&self, then: Moment) -> bool {
        self.config.flush == Flush::Sync || self.synced.settled.0 > then
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Whether the store is so large that a shard may have used up its part of the budget.
    pub(crate) fn is_near_budget(&self) -> bool {
        let used = self.machine.disk.used_bytes();
        self.store.is_some_and(|store| {
            used * u64::from(shards_of(&self.config, store) + 1) >= store.disk_budget_bytes
        })
    }

    /// Takes the broker down, until [`end_outage`](Self::end_outage).
    pub(crate) fn begin_outage(&mut self, env: &mut Env, fault: &Fault) {
        self.outages += 1;
        self.config.workers = fault.threads.unwrap_or(self.config.workers);
        if let (Some(shards), Some(store)) = (fault.shards, self.store) {
            self.config.shards = self.config.shards.max(Some(shards.max(store.shards)));
        }
        match (fault.kind, &mut self.process) {
            (FaultKind::Stop, Some(process)) => process.stop(env, &mut self.machine),
            (FaultKind::PowerCut, _) => {
                self.end_process(env, Ending::Silent);
                self.machine.disk.cut_power();
                self.forgive_unsynced(env);
            }
            (FaultKind::LoseDisk, _) => {
                self.end_process(env, Ending::Reset);
                self.machine.disk.wipe();
            }
            _ => self.end_process(env, Ending::Reset),
        }
    }

    pub(crate) fn end_outage(&mut self, env: &mut Env) {
        self.outages -= 1;
        env.agenda.after(Duration::ZERO, Event::Node(self.number, NodeEvent::Supervise));
    }

    pub(crate) fn step_clock(&mut self, env: &mut Env, by_ms: i64) {
        self.machine.clock.jump(by_ms);
        env.model.clock_jumped(Duration::from_millis(by_ms.unsigned_abs()));
        env.workloads.clock_set(env.agenda.now(), self.number, &self.machine.clock, by_ms);
    }

    pub(crate) fn freeze(&mut self) {
        self.machine.freezes += 1;
    }

    pub(crate) fn thaw(&mut self, env: &mut Env) {
        self.machine.freezes -= 1;
        self.machine.hinder_until(env, env.agenda.now());
        if let Some(process) = &mut self.process {
            process.wake_all(env, &mut self.machine);
        }
    }

    pub(crate) fn flip_bit(&mut self, kind: FileKind) -> Option<FileName> {
        let file = self.machine.disk.flip_bit(kind, self.sealed.settled.1);
        self.may_see_damage |= self.machine.disk.is_damaged();
        file
    }

    /// Schedules a fault when enough disk operations have begun.
    pub(crate) fn lay_tripwire(&mut self, index: usize, fault: &Fault, operations: u32) {
        let file = fault.file.map(FileKind::from);
        self.machine.tripwires.push(Tripwire { fault: index, operations, file });
    }

    /// Calls off the faults that still wait. Flipped bits stay, to be found or never used.
    pub(crate) fn heal(&mut self) {
        self.machine.tripwires.clear();
        self.machine.disk.disarm();
    }

    fn start(&mut self, env: &mut Env) {
        tracing::info!(threads = self.config.workers, "the broker starts");
        self.processes += 1;
        self.machine.disk.forget_errors();
        self.may_see_damage = self.machine.disk.is_damaged();
        self.machine.clock.restart(env.agenda.now());
        let config = Arc::new(self.config.clone());
        self.process =
            Some(Process::start(env, &mut self.machine, config, (self.number, self.processes)));
    }

    fn exited(&mut self, env: &mut Env, outcome: Result<(), Fatal>) -> Verdict {
        let was_open = self.process.as_ref().is_some_and(Process::was_open);
        self.end_process(env, Ending::Orderly);
        let Err(fatal) = outcome else { return Ok(()) };
        let has_cause = match &fatal {
            // A store that cannot write cannot open, but one that is open must ride it out.
            Fatal::Disk { error: DiskError::Full, .. } => !was_open,
            Fatal::Disk { .. } => !self.machine.disk.errors().is_empty(),
            Fatal::Damaged { .. } => self.may_see_damage,
            Fatal::Cluster(_) => self.may_be_refused,
            _ => false,
        };
        ensure!(has_cause, StaysUp, "the broker stopped without a cause: {fatal}");
        if matches!(fatal, Fatal::Damaged { .. }) {
            self.machine.disk.restore();
        }
        self.note_exit(env, fatal.to_string());
        Ok(())
    }

    /// The operator restores what a pull says is damaged. A read that failed is only tried again.
    fn damage_reported(&mut self, env: &mut Env) -> Verdict {
        if let Some(has_cause) = self.peers_may_fail_reads {
            // A cluster must repair itself.
            ensure!(has_cause, StaysUp, "a pull reported damage to sound data");
        } else if self.may_see_damage {
            self.note_exit(env, "a pull met damaged data, which the operator restores".into());
            self.end_process(env, Ending::Reset);
            self.machine.disk.restore();
        } else {
            let has_cause = self.machine.disk.errors().contains(&FaultKind::ReadError);
            ensure!(has_cause, StaysUp, "a pull reported damage to sound data");
        }
        Ok(())
    }

    fn note_exit(&self, env: &mut Env, words: String) {
        tracing::info!("the broker is down: {words}");
        let (now, subject) = (env.agenda.now(), Subject::Exit(words));
        env.journal.begin(now, None, subject.clone());
        env.journal.end(now, None, |it| *it == subject);
    }

    fn end_process(&mut self, env: &mut Env, how: Ending) {
        let Some(process) = self.process.take() else { return };
        let now = env.agenda.now();
        if process.was_ready() && self.peers_may_fail_reads.is_none() {
            env.journal.begin(now, None, Subject::Unavailable);
        }
        process.end(env, how);
        self.machine.disk.abandon_operations();
        self.machine.hindered_until = now;
        if self.machine.disk.errors().contains(&FaultKind::SyncError) {
            self.forgive_unsynced(env);
        }
        env.agenda.after(
            self.machine.random.millis(50, 2000),
            Event::Node(self.number, NodeEvent::Supervise),
        );
    }

    fn forgive_unsynced(&self, env: &mut Env) {
        if self.config.flush == Flush::Async {
            env.model.take_back(self.synced.settled.0);
            env.workloads.take_back(self.synced.settled.0);
        }
    }
}

/// How many logs a store has.
fn shards_of(config: &Config, store: StoreSummary) -> u16 {
    config.cluster.as_ref().map_or(store.shards, |_| 1 + u16::from(CLUSTER_BROKERS) * store.shards)
}

impl Machine {
    pub(crate) fn hinder_until(&mut self, env: &mut Env, then: Moment) {
        self.hindered_until = self.hindered_until.max(then);
        env.model.disturbed_until(then);
    }

    /// Counts an operation, and sets off the faults that waited for it.
    fn trip(&mut self, env: &mut Env, op: &DiskOp) {
        let kind = match op {
            DiskOp::List | DiskOp::SyncDirectory => None,
            // Nothing can go wrong with these, and an idle broker makes them too.
            DiskOp::FreeSpace | DiskOp::Prefetch { .. } => return,
            DiskOp::Create(file)
            | DiskOp::Read { file, .. }
            | DiskOp::Write { file, .. }
            | DiskOp::Sync(file)
            | DiskOp::Truncate { file, .. }
            | DiskOp::Rename { to: file, .. }
            | DiskOp::Remove(file) => Some(file.kind),
        };
        self.tripwires.retain_mut(|wire| {
            wire.operations -= u32::from(wire.file.is_none() || wire.file == kind);
            if wire.operations == 0 {
                let within_ns = 2 * self.disk.latency().as_nanos() as u64;
                let delay = Duration::from_nanos(self.random.magnitude(within_ns / 64, within_ns));
                env.agenda.after(delay, Event::FaultBegins(wire.fault));
            }
            wire.operations > 0
        });
    }
}
