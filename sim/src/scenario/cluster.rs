//! Turns a scenario of the swarm into one for a cluster.

use gantry_core::config::Flush;
use rand::RngExt;

use super::swarm::some_of;
use super::{Direction, Fault, FaultKind, Span, Spec};
use crate::random::{Draw, Random};

/// A cluster never sleeps, so hours of waiting for a clock would take long to simulate.
const MAX_JUMP: Span = Span::secs(20);

pub(super) fn spread(random: &mut Random, spec: &mut Spec) {
    use FaultKind::*;
    let (nodes, end_ms) =
        (if random.one_in(6) { 5 } else { 3 }, spec.duration.0.as_millis() as u64);
    let broker = &mut spec.broker;
    (broker.nodes, broker.flush, broker.threads) = (nodes, Flush::Sync, broker.threads.min(2));
    broker.shards = Some(if random.one_in(4) { 2 } else { 1 });
    broker.drain = Span(random.millis(100, 35_000));
    let grows = random.one_in(8);
    // Two bad copies of three can be beyond repair.
    let victim = random.random_range(1..=nodes);
    spec.faults.retain(|fault| !grows || fault.kind != BitFlip);
    for fault in &mut spec.faults {
        let is_for_all =
            fault.client.is_some() || random.one_in(if fault.kind == PowerCut { 3 } else { 8 });
        let any = random.random_range(1..=nodes);
        fault.node =
            if fault.kind == BitFlip { Some(victim) } else { (!is_for_all).then_some(any) };
        (fault.threads, fault.shards) = (fault.threads.map(|threads| threads.min(3)), None);
        if matches!(fault.kind, ClockForward | ClockBack) {
            fault.by = fault.by.min(Some(MAX_JUMP));
        }
    }
    let mut kinds = some_of(random, &[LoseDisk, AddNode, RemoveNode]);
    kinds.extend([Isolate; 3]);
    for _ in 0..random.magnitude(2, 12) {
        let mut fault =
            Fault::new(Span::millis(random.random_range(0..end_ms)), random.pick(&kinds));
        let node = if fault.kind == LoseDisk { victim } else { random.random_range(1..=nodes) };
        fault.node = (fault.kind != AddNode).then_some(node);
        if fault.kind.lasts() {
            fault.lasts = Some(Span(random.millis(200, end_ms / 3)));
        }
        if fault.kind == Isolate {
            let ways =
                [Direction::Both, Direction::Both, Direction::ToBroker, Direction::FromBroker];
            fault.direction = Some(random.pick(&ways));
            fault.peer =
                Some(random.random_range(1..=nodes)).filter(|it| *it != node && random.one_in(3));
            fault.by = random.one_in(4).then(|| Span(random.millis(100, 3000)));
        }
        spec.faults.push(fault);
    }
    spec.faults
        .extend(grows.then(|| Fault::new(Span::millis(random.random_range(0..end_ms / 2)), Grow)));
    spec.faults.sort_by_key(|fault| fault.at);
}
