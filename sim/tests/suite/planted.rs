//! The checkers can fail: each bug that is planted in the core is caught.

use gantry_core::probe::Bug;
use gantry_sim::{Report, Rule, Scenario, run, shrink};
use strum::IntoEnumIterator;

use crate::{MOVES, SEEDS, swarm};

fn attempt(bug: Bug, seed: u64) -> Report {
    if bug == Bug::MoveTwice { run(&Scenario::parse(MOVES).unwrap(), seed) } else { swarm(seed) }
}

/// `--nocapture` shows how many seeds each one took.
#[test]
fn the_swarm_catches_every_planted_bug() {
    let is_missed = |&bug: &Bug| {
        Bug::plant(Some(bug));
        let caught = SEEDS.clone().find_map(|seed| Some((seed, attempt(bug, seed).violation?)));
        caught.inspect(|(seed, violation)| println!("{bug}: seed {seed}, {violation}")).is_none()
    };
    assert_eq!(Vec::from_iter(Bug::iter().filter(is_missed)), []);
}

#[test]
fn a_failure_shrinks_to_the_fault_that_it_needs() {
    let text = r#"
        duration = "8s"
        topic = [{ name = "orders", queues = 1 }]
        group = [{ name = "ledger", topic = "orders", consumers = 2, mode = "ordered" }]
        tool = [{ kind = "locker", every = "50ms" }]
        fault = [
            { at = "1s", kind = "slow-disk", by = "10ms" },
            { at = "3s", kind = "kill" },
            { at = "6s", kind = "clock-back", by = "1h" },
        ]"#;
    let scenario = Scenario::parse(text).unwrap();
    Bug::plant(Some(Bug::ForgetLocks));
    assert_eq!(run(&scenario, 0).violation.unwrap().rule, Rule::OneLockHolder);
    assert_eq!(shrink(&scenario, 0, Rule::OneLockHolder), [2]);
}
