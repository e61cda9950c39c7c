//! One run: the event loop, and the phases from setting up to the last stop.

mod faults;
mod fleet;

use std::collections::BTreeSet;
use std::time::Duration;

use gantry_core::Moment;
use gantry_core::probe::Mark;

use self::fleet::{Fleet, RosterEdit, outage};
use crate::agenda::{Agenda, Event};
use crate::check::workloads::Workloads;
use crate::check::{Deliveries, Model, Rule, Verdict, Wiretap};
use crate::client::{Host, Role};
use crate::journal::{Journal, Sample, Tally};
use crate::net::{Network, OPERATOR, Party};
use crate::report::Report;
use crate::scenario::{FaultKind, Spec};
use crate::trace::Trace;
use crate::{clock, panics, random};

const REVIEW_EVERY: Duration = Duration::from_millis(250);

/// The slowest honest recovery: a dead member is listed for 120 s, its lock lasts 60 s, and stock
/// clients take 30 s to see a route and 20 s to rebalance.
const STUCK_AFTER: Duration = Duration::from_secs(300);

/// For so long after the load, timers get to come due by themselves.
const LEAP_AFTER: Duration = Duration::from_secs(20);

/// How many samples the timeline has over the scenario's duration.
const SAMPLES: u32 = 240;

/// What every part of the world may use.
pub(crate) struct Env {
    pub(crate) agenda: Agenda,
    pub(crate) net: Network,
    pub(crate) model: Model,
    pub(crate) tap: Wiretap,
    pub(crate) deliveries: Deliveries,
    pub(crate) workloads: Workloads,
    pub(crate) journal: Journal,
    pub(crate) trace: Trace,
    /// The scenario's duration is not over.
    pub(crate) under_load: bool,
    /// The broker may refuse sends for good.
    pub(crate) near_budget: bool,
    pub(crate) roster_edit: Option<RosterEdit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The topics are created. Faults have begun already.
    Setup,
    Load,
    /// The faults have ended. Sends must work again, and every group must catch up.
    Drain,
    /// A broker that flushes asynchronously gets the time to do so.
    Rest,
    /// The power was cut once more, and every queue is read back from the disk.
    Audit,
    Stop,
    Over,
}

pub(crate) struct World<'a> {
    spec: &'a Spec,
    seed: u64,
    env: Env,
    fleet: Fleet,
    /// The operator, then the scenario's clients.
    hosts: Vec<Host<'a>>,
    phase: Phase,
    /// The indexes of the faults that have begun and not ended.
    active_faults: BTreeSet<usize>,
    /// Those of them that flap, and are letting packets through just now.
    lifted_faults: BTreeSet<usize>,
    /// `None` unless a timeline is wanted.
    next_sample: Option<Moment>,
}

impl<'a> World<'a> {
    pub(crate) fn new(spec: &'a Spec, seed: u64) -> Self {
        let names = std::iter::once("operator".into()).chain(spec.client_names());
        let mut hosts: Vec<_> =
            names.enumerate().map(|(index, name)| Host::new(spec, seed, index, name)).collect();
        let model = Model::new(spec);
        let mut env = Env {
            agenda: Agenda::default(),
            net: Network::new(spec.network, random::stream(seed, "network")),
            deliveries: Deliveries::new(spec, &model),
            model,
            tap: Wiretap::default(),
            workloads: Workloads::new(spec),
            journal: Journal { tallies: vec![Tally::default(); hosts.len()], ..Journal::default() },
            trace: Trace::default(),
            under_load: true,
            near_budget: false,
            roster_edit: None,
        };
        for (index, fault) in spec.faults.iter().enumerate() {
            env.agenda.after(fault.at.0, Event::FaultDue(index));
        }
        env.agenda.after(REVIEW_EVERY, Event::Review);
        hosts[OPERATOR].assign(&mut env, Some(Role::Setup));
        let mut fleet = Fleet::new(spec, seed, &mut env);
        fleet.nodes[0].step_clock(&mut env, 0);
        let (active_faults, lifted_faults) = Default::default();
        Self {
            spec,
            seed,
            env,
            fleet,
            hosts,
            phase: Phase::Setup,
            active_faults,
            lifted_faults,
            next_sample: None,
        }
    }

    /// Also keeps what the timeline needs, which changes nothing in the run.
    pub(crate) fn with_samples(self) -> Self {
        Self { next_sample: Some(Moment::ZERO), ..self }
    }

    pub(crate) fn run(mut self) -> (Report, Journal) {
        Mark::take_counts();
        let verdict = panics::as_violation(|| {
            while self.phase != Phase::Over {
                self.step()?;
            }
            Ok(())
        });
        self.stop_sampling();
        (Report::new(self.seed, &self.env, verdict.err()), self.env.journal)
    }

    fn step(&mut self) -> Verdict {
        let event = self.env.agenda.advance().expect("a review is always due");
        let now = self.env.agenda.now();
        clock::publish(now);
        self.env.trace.number(now.elapsed().as_nanos() as u64);
        while let Some(due) = self.next_sample.filter(|&due| due <= now) {
            self.sample(due);
            // A drain that takes far longer than the load is drawn more coarsely.
            self.next_sample = Some(due + self.spec.duration.0.max(due.elapsed()) / SAMPLES);
        }
        match event {
            Event::Net(event) => self.env.net.handle(&mut self.env.agenda, event),
            Event::Node(number, event) => self.fleet.nodes[number].handle(&mut self.env, event)?,
            Event::Client(index) => self.hosts[index].turn(&mut self.env)?,
            Event::FaultDue(index) => self.fault_due(index),
            Event::FaultBegins(index) => self.begin_fault(index),
            Event::FaultFlaps(index) => self.flap(index),
            Event::FaultEnds(index) => self.end_fault(index),
            Event::Review => self.review()?,
        }
        while let Some((link, side, signal)) = self.env.net.poll() {
            match self.env.net.ends(link).party(side) {
                Party::Node(number) => {
                    self.fleet.nodes[number].signal(&mut self.env, link, side, signal)
                }
                Party::Client(client) => self.hosts[client].signal(&mut self.env, link, signal),
            }
        }
        Ok(())
    }

    fn review(&mut self) -> Verdict {
        let now = self.env.agenda.now();
        self.env.agenda.after(REVIEW_EVERY, Event::Review);
        self.fleet.review(&mut self.env);
        self.env.tap.review(&mut self.env.model, now)?;
        if self.env.under_load && now.elapsed() >= self.spec.duration.0 {
            self.heal();
        }
        self.env.workloads.review(&self.env.model, now);
        let past_leap = now.elapsed().checked_sub(self.spec.duration.0 + LEAP_AFTER);
        if past_leap.is_some_and(|past| past < REVIEW_EVERY) && self.phase == Phase::Drain {
            self.leap();
        }
        if !self.env.under_load {
            self.env.near_budget = self.fleet.nodes.iter().any(|node| node.is_near_budget());
        }
        // A timer for an instant waits for the wall clock, also if it is committed after the leap.
        let patience = STUCK_AFTER + self.env.workloads.clock_set_back();
        match self.awaited() {
            None => self.next_phase(),
            Some(what)
                if !self.env.under_load && now - self.env.journal.progressed_at > patience =>
            {
                let detail = format!("{patience:?} without faults or progress, waiting for {what}");
                self.fleet
                    .members(&self.env)
                    .for_each(|node| tracing::debug!(survey = ?node.survey()));
                return Err(Rule::Progress.broken(detail));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// What keeps the run in its phase.
    fn awaited(&self) -> Option<String> {
        match self.phase {
            Phase::Load => return self.env.under_load.then(String::new),
            Phase::Stop => {
                return self
                    .fleet
                    .nodes
                    .iter()
                    .any(|node| node.is_running())
                    .then(|| "the broker to stop".into());
            }
            // Clients start as soon as their topics are there, also on a cluster that is in trouble.
            _ if self.fleet.flaw.is_some()
                && (self.phase != Phase::Setup || self.spec.broker.nodes == 1) =>
            {
                return self.fleet.flaw.clone();
            }
            Phase::Rest if !self.fleet.nodes[0].has_synced(self.env.journal.progressed_at) => {
                return Some("the disk to be quick again".into());
            }
            _ => {}
        }
        if let Some(host) = self.hosts.iter().find(|host| !host.is_done()) {
            return Some(format!("the requests of {} to succeed", host.name()));
        }
        if matches!(self.phase, Phase::Drain | Phase::Audit)
            && let Some(what) = self.awaited_by_workloads()
        {
            return Some(what);
        }
        let mut owed =
            self.env.deliveries.backlog(&self.env.model).into_iter().zip(&self.spec.groups);
        let (count, group) = owed.find(|(count, _)| self.phase == Phase::Drain && *count > 0)?;
        Some(format!("{} to get {count} more messages", group.name))
    }

    fn awaited_by_workloads(&self) -> Option<String> {
        let disks: Vec<_> = self.fleet.members(&self.env).map(|node| &node.machine.disk).collect();
        self.env.workloads.awaited(&disks, &self.env.model)
    }

    fn next_phase(&mut self) {
        tracing::info!("the phase {:?} is over", self.phase);
        self.env.journal.progressed_at = self.env.agenda.now();
        self.phase = match self.phase {
            Phase::Setup => {
                let spec = self.spec;
                let members = spec.groups.iter().flat_map(|it| (0..it.consumers).map(move |_| it));
                let tools = spec.tools.iter().flat_map(|it| (0..it.clients).map(move |_| it));
                let roles = (spec.producers.iter().map(Role::Producer))
                    .chain(members.map(Role::Consumer))
                    .chain(tools.map(Role::Tool));
                self.assign(std::iter::once(Some(Role::Steward)).chain(roles.map(Some)));
                self.start_workloads();
                Phase::Load
            }
            Phase::Load => Phase::Drain,
            Phase::Drain => {
                self.stop_sampling();
                self.env.journal.forgone = self.env.deliveries.forgone(&self.env.model);
                self.assign(std::iter::empty());
                Phase::Rest
            }
            Phase::Rest => {
                for node in &mut self.fleet.nodes {
                    node.begin_outage(&mut self.env, &outage(FaultKind::PowerCut));
                    node.end_outage(&mut self.env);
                }
                self.assign([Some(Role::Audit)].into_iter());
                self.start_workloads();
                self.env.workloads.read_again(self.env.agenda.now());
                Phase::Audit
            }
            Phase::Audit => {
                self.assign(std::iter::empty());
                for node in &mut self.fleet.nodes {
                    node.begin_outage(&mut self.env, &outage(FaultKind::Stop));
                }
                Phase::Stop
            }
            Phase::Stop | Phase::Over => Phase::Over,
        };
    }

    /// Gives the hosts their roles in order, and none to those that are left.
    fn assign(&mut self, mut roles: impl Iterator<Item = Option<Role<'a>>>) {
        self.hosts.iter_mut().for_each(|host| host.assign(&mut self.env, roles.next().flatten()));
    }

    /// The workloads' clients are the last of the hosts.
    fn start_workloads(&mut self) {
        let roles = self.spec.workloads.iter().enumerate().flat_map(|(index, workload)| {
            (0..workload.clients as usize).map(move |client| Role::Worker(index, client))
        });
        for (host, role) in self.hosts.iter_mut().rev().zip(roles.rev()) {
            host.assign(&mut self.env, Some(role));
        }
    }

    fn sample(&mut self, at: Moment) {
        let Env { journal, deliveries, model, .. } = &mut self.env;
        let (tallies, backlog) = (journal.tallies.clone(), deliveries.backlog(model));
        journal.samples.push(Sample { at, tallies, backlog });
    }

    fn stop_sampling(&mut self) {
        if self.next_sample.take().is_some() {
            self.sample(self.env.agenda.now());
        }
    }
}
