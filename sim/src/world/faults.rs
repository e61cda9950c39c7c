//! What each kind of fault does to the world, and how it is undone.

use std::time::Duration;

use gantry_core::disk::FileKind;

use super::fleet::outage;
use super::{LEAP_AFTER, World};
use crate::agenda::Event;
use crate::journal::Subject;
use crate::net::{Effect, Ending, OPERATOR, Obstacle, Others, Party};
use crate::scenario::{Direction, Fault, FaultKind};

impl World<'_> {
    pub(super) fn fault_due(&mut self, index: usize) {
        let fault = &self.spec.faults[index];
        match fault.after_disk_ops {
            Some(operations) => self
                .fleet
                .struck_by(fault)
                .take(1)
                .for_each(|node| node.lay_tripwire(index, fault, operations)),
            None => self.begin_fault(index),
        }
    }

    pub(super) fn begin_fault(&mut self, index: usize) {
        let fault = &self.spec.faults[index];
        let client = self.target(fault);
        if !self.env.under_load || !self.strike(fault, client) {
            return;
        }
        tracing::info!("fault {} begins: {fault}", index + 1);
        let env = &mut self.env;
        obstacle(fault, client).inspect(|&obstacle| env.net.obstruct(obstacle));
        env.model.fault_began();
        env.journal.begin(env.agenda.now(), client, Subject::Fault(index, fault.kind));
        env.agenda.after(fault.span(), Event::FaultEnds(index));
        self.active_faults.insert(index);
        if let (FaultKind::Isolate, Some(period)) = (fault.kind, fault.by) {
            env.agenda.after(period.0, Event::FaultFlaps(index));
        }
    }

    pub(super) fn flap(&mut self, index: usize) {
        let (fault, env) = (&self.spec.faults[index], &mut self.env);
        let Some(obstacle) = obstacle(fault, None).filter(|_| self.active_faults.contains(&index))
        else {
            return;
        };
        if self.lifted_faults.remove(&index) {
            env.net.obstruct(obstacle);
        } else {
            self.lifted_faults.insert(index);
            env.net.clear(&mut env.agenda, obstacle);
        }
        env.agenda.after(fault.amount(), Event::FaultFlaps(index));
    }

    /// Returns whether there was anything to strike.
    fn strike(&mut self, fault: &Fault, client: Option<usize>) -> bool {
        use FaultKind::*;
        let Self { env, fleet, hosts, .. } = self;
        let is_single = self.spec.broker.nodes == 1;
        match (fault.kind, client.map(|index| &mut hosts[index])) {
            (Kill, Some(host)) => host.begin_outage(env, Some(Ending::Reset)),
            (PowerCut, Some(host)) => host.begin_outage(env, Some(Ending::Silent)),
            (Stop, Some(host)) => host.begin_outage(env, None),
            (Freeze, Some(host)) => host.freeze(),
            (ClockForward | ClockBack, Some(host)) => host.clock.jump(fault.jump_ms()),
            (Partition | SlowNetwork | Isolate, _) => {}
            (Reset, _) => env.net.reset(&mut env.agenda, client, fault.node_index()),
            (Grow, _) => return fleet.grow(env),
            (AddNode | RemoveNode, _) => {
                hosts[OPERATOR].wake(env);
                return match fault.node_index() {
                    Some(number) => fleet.remove(number, env),
                    None => fleet.add(self.spec, self.seed, env),
                };
            }
            // A cluster bears the loss of one copy at a time.
            (LoseDisk | BitFlip, _) if !is_single && !fleet.is_at_ease(env) => return false,
            (BitFlip | LoseIndex, _) => {
                let Some(node) = fleet.struck_by(fault).next() else { return false };
                let file = match fault.kind {
                    BitFlip => node.flip_bit(fault.file.map_or(FileKind::Log, FileKind::from)),
                    _ => node.machine.disk.lose_index(),
                };
                if is_single
                    && file.is_some_and(|it| matches!(it.kind, FileKind::Log | FileKind::Kept))
                {
                    env.workloads.log_damaged();
                }
                return file.inspect(|file| tracing::info!("{file} is hit")).is_some();
            }
            (kind, _) => fleet.struck_by(fault).for_each(|node| match kind {
                Freeze => node.freeze(),
                SlowDisk => node.machine.disk.slow_down(fault.amount()),
                DiskFull => node.machine.disk.fill(),
                ReadError | WriteError | SyncError => node.machine.disk.arm(kind),
                ClockForward | ClockBack => node.step_clock(env, fault.jump_ms()),
                _ => node.begin_outage(env, fault),
            }),
        }
        true
    }

    pub(super) fn end_fault(&mut self, index: usize) {
        use FaultKind::*;
        if !self.active_faults.remove(&index) {
            return;
        }
        tracing::info!("fault {} ends", index + 1);
        let fault = &self.spec.faults[index];
        let (client, now) = (self.target(fault), self.env.agenda.now());
        let Self { env, fleet, hosts, .. } = self;
        match (fault.kind, client.map(|index| &mut hosts[index])) {
            (Kill | PowerCut | Stop, Some(host)) => host.end_outage(env),
            (Freeze, Some(host)) => host.thaw(env),
            (kind, _) => fleet.struck_by(fault).for_each(|node| match kind {
                Freeze => node.thaw(env),
                SlowDisk => node.machine.disk.speed_up(fault.amount()),
                DiskFull => {
                    node.machine.disk.make_room();
                    node.machine.hinder_until(env, now);
                }
                _ if kind.is_outage() => node.end_outage(env),
                _ => {}
            }),
        }
        if let Some(obstacle) =
            obstacle(fault, client).filter(|_| !self.lifted_faults.remove(&index))
        {
            env.net.clear(&mut env.agenda, obstacle);
        }
        env.model.fault_ended(now);
        env.journal.end(now, client, |it| *it == Subject::Fault(index, fault.kind));
        env.journal.relieved_at = now;
    }

    /// Ends the load and every fault. From here on the run must finish by itself.
    pub(super) fn heal(&mut self) {
        self.env.under_load = false;
        self.env.journal.progressed_at = self.env.agenda.now();
        self.active_faults.clone().into_iter().for_each(|index| self.end_fault(index));
        self.fleet.grow(&mut self.env);
        self.fleet.nodes.iter_mut().for_each(|node| node.heal());
        self.env.workloads.read_again(self.env.agenda.now());
        self.hosts.iter_mut().for_each(|host| host.wake(&mut self.env));
    }

    /// Lets hours pass in an instant, with the broker down, if a workload waits for a far timer.
    pub(super) fn leap(&mut self) {
        let now = self.env.agenda.now();
        let by = self.env.workloads.leap(now);
        if by > LEAP_AFTER && self.awaited_by_workloads().is_some() {
            tracing::info!("the broker is down for {by:?}");
            let (Self { env, fleet, .. }, by) = (self, by + Duration::from_millis(1));
            for node in &mut fleet.nodes {
                node.begin_outage(env, &outage(FaultKind::Kill));
                node.machine.clock.jump(by.as_millis() as i64);
                node.end_outage(env);
            }
            env.model.clock_jumped(by);
            env.workloads.leapt(now, &fleet.nodes[0].machine.clock, by);
            env.workloads.read_again(now);
        }
    }

    fn target(&self, fault: &Fault) -> Option<usize> {
        let name = fault.client.as_deref()?;
        self.hosts.iter().rposition(|host| host.name() == name)
    }
}

/// What the fault puts in the way of packets.
fn obstacle(fault: &Fault, client: Option<usize>) -> Option<Obstacle> {
    let effect = match fault.kind {
        FaultKind::Partition | FaultKind::Isolate => {
            Effect::Block(fault.direction.unwrap_or(Direction::Both))
        }
        FaultKind::SlowNetwork => Effect::Delay(fault.amount()),
        // A machine that is off refuses no connection, and a frozen process reads none.
        FaultKind::PowerCut | FaultKind::Freeze => Effect::Block(if client.is_some() {
            Direction::FromBroker
        } else {
            Direction::ToBroker
        }),
        _ => return None,
    };
    let others = match (client, fault.kind, fault.peer) {
        (Some(client), ..) => Others::One(Party::Client(client)),
        (_, FaultKind::Isolate, Some(peer)) => Others::One(Party::Node(usize::from(peer) - 1)),
        (_, FaultKind::Isolate, None) => Others::Nodes,
        (_, FaultKind::Partition, _) => Others::Clients,
        _ => Others::All,
    };
    Some(Obstacle { others, node: fault.node_index(), effect })
}
