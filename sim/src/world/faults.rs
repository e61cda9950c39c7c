//! What each kind of fault does to the world, and how it is undone.

use gantry_core::disk::FileKind;

use super::{LEAP_AFTER, World};
use crate::agenda::Event;
use crate::journal::Subject;
use crate::net::{Effect, Ending, Obstacle};
use crate::scenario::{Direction, Fault, FaultKind, Span};

impl World<'_> {
    pub(super) fn fault_due(&mut self, index: usize) {
        let fault = &self.spec.faults[index];
        match fault.after_disk_ops {
            Some(operations) => self.node.lay_tripwire(index, fault, operations),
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
    }

    /// Returns whether there was anything to strike.
    fn strike(&mut self, fault: &Fault, client: Option<usize>) -> bool {
        use FaultKind::*;
        let Self { env, node, hosts, .. } = self;
        match (fault.kind, client.map(|index| &mut hosts[index])) {
            (Kill, Some(host)) => host.begin_outage(env, Some(Ending::Reset)),
            (PowerCut, Some(host)) => host.begin_outage(env, Some(Ending::Silent)),
            (Stop, Some(host)) => host.begin_outage(env, None),
            (Kill | PowerCut | Stop, None) => node.begin_outage(env, fault),
            (Freeze, Some(host)) => host.freeze(),
            (Freeze, None) => node.freeze(),
            (Partition | SlowNetwork, _) => {}
            (Reset, _) => env.net.reset(&mut env.agenda, client),
            (SlowDisk, _) => node.machine.disk.slow_down(fault.amount()),
            (DiskFull, _) => node.machine.disk.fill(),
            (ReadError | WriteError | SyncError, _) => node.machine.disk.arm(fault.kind),
            (BitFlip | LoseIndex, _) => {
                let file = match fault.kind {
                    BitFlip => node.flip_bit(fault.file.map_or(FileKind::Log, FileKind::from)),
                    _ => node.machine.disk.lose_index(),
                };
                if file.is_some_and(|it| matches!(it.kind, FileKind::Log | FileKind::Kept)) {
                    env.workloads.log_damaged();
                }
                return file.inspect(|file| tracing::info!("{file} is hit")).is_some();
            }
            (ClockForward | ClockBack, host) => {
                let by_ms = fault.amount().as_millis() as i64;
                let by_ms = if fault.kind == ClockForward { by_ms } else { -by_ms };
                match host {
                    Some(host) => host.clock.jump(by_ms),
                    None => node.machine.step_clock(env, by_ms),
                }
            }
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
        let Self { env, node, hosts, .. } = self;
        match (fault.kind, client.map(|index| &mut hosts[index])) {
            (Kill | PowerCut | Stop, Some(host)) => host.end_outage(env),
            (Kill | PowerCut | Stop, None) => node.end_outage(env),
            (Freeze, Some(host)) => host.thaw(env),
            (Freeze, None) => node.thaw(env),
            (SlowDisk, _) => node.machine.disk.speed_up(fault.amount()),
            (DiskFull, _) => {
                node.machine.disk.make_room();
                node.machine.hinder_until(env, now);
            }
            _ => {}
        }
        obstacle(fault, client).inspect(|&obstacle| env.net.clear(&mut env.agenda, obstacle));
        env.model.fault_ended(now);
        env.journal.end(now, client, |it| *it == Subject::Fault(index, fault.kind));
        env.journal.relieved_at = now;
    }

    /// Ends the load and every fault. From here on the run must finish by itself.
    pub(super) fn heal(&mut self) {
        self.env.under_load = false;
        self.env.journal.progressed_at = self.env.agenda.now();
        self.active_faults.clone().into_iter().for_each(|index| self.end_fault(index));
        self.node.heal();
        self.env.workloads.read_again(self.env.agenda.now());
        self.hosts.iter_mut().for_each(|host| host.wake(&mut self.env));
    }

    /// Lets hours pass in an instant, with the broker down, if a workload waits for a far timer.
    pub(super) fn leap(&mut self) {
        let Self { env, node, .. } = self;
        let now = env.agenda.now();
        let by = env.workloads.leap(now);
        if by > LEAP_AFTER && env.workloads.awaited(&node.machine.disk, &env.model).is_some() {
            tracing::info!("the broker is down for {by:?}");
            node.begin_outage(env, &Fault::new(Span::default(), FaultKind::Kill));
            node.machine.step_clock(env, by.as_millis() as i64 + 1);
            node.end_outage(env);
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
        FaultKind::Partition => Effect::Block(fault.direction.unwrap_or(Direction::Both)),
        FaultKind::SlowNetwork => Effect::Delay(fault.amount()),
        // A machine that is off refuses no connection, and a frozen process reads none.
        FaultKind::PowerCut | FaultKind::Freeze => Effect::Block(if client.is_some() {
            Direction::FromBroker
        } else {
            Direction::ToBroker
        }),
        _ => return None,
    };
    Some(Obstacle { client, effect })
}
