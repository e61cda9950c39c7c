//! The checkers can fail: each bug that is planted in the core is caught.

use gantry_core::probe::Bug;
use gantry_sim::{Rule, Scenario, Violation, run, shrink};
use strum::IntoEnumIterator;

use crate::{FILE_SEEDS, SEEDS, scenarios_in};

/// The swarm's clusters take ten times as long as its single nodes, and it takes hundreds of seeds
/// to hit the instant between a move's two writes. Such bugs have scenarios in `tests/planted`.
fn first_violation(own: Option<&Scenario>) -> Option<(u64, Violation)> {
    own.map_or(SEEDS, |_| FILE_SEEDS).find_map(|seed| {
        let drawn = || Some(Scenario::from_seed(seed)).filter(|it| !it.is_cluster());
        Some((seed, run(&own.cloned().or_else(drawn)?, seed).violation?))
    })
}

/// `--nocapture` shows how many seeds each one took.
#[test]
fn every_planted_bug_is_caught() {
    let scenarios = scenarios_in("planted");
    let is_missed = |&bug: &Bug| {
        Bug::plant(Some(bug));
        let caught = first_violation(scenarios.get(&bug.to_string()));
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
