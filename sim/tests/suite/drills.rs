//! Without a planted bug, every run passes and can be repeated.

use gantry_core::probe::Mark;
use gantry_sim::{Cause, NAMED, Report, Scenario, Summary, run, run_with_timeline};
use strum::IntoEnumIterator;

use crate::{FILE_SEEDS, SEEDS, scenarios_in, swarm};

fn assert_passed(summary: &Summary) {
    assert!(summary.violations.is_empty(), "{summary}");
}

#[test]
fn the_first_seeds_and_the_saved_scenarios_pass_and_reach_every_mark() {
    // Few seeds are long enough for a member to time out, so the partition drill sees to that one.
    let mut unreached: Vec<_> = Mark::iter().filter(|mark| *mark != Mark::MemberTimedOut).collect();
    let mut note = |report: &Report| unreached.retain(|mark| report.marks[&mark.to_string()] == 0);
    for (name, scenario) in scenarios_in("planted").into_iter().chain(scenarios_in("regressions")) {
        println!("{name}");
        assert_passed(&Summary::of(FILE_SEEDS.map(|seed| run(&scenario, seed)).inspect(&mut note)));
    }
    let summary = Summary::of(SEEDS.map(swarm).inspect(&mut note));
    assert_passed(&summary);
    assert!(summary.median_sent >= 1000 && summary.median_faults >= 5, "{summary}");
    assert_eq!(unreached, []);
}

#[test]
fn a_seed_gives_the_same_run_again_and_from_a_saved_file() {
    for seed in 100..104 {
        let saved = Scenario::parse(&Scenario::from_seed(seed).to_toml()).unwrap();
        let first = swarm(seed);
        assert_eq!(run_with_timeline(&saved, seed, "").0, first);
        assert_ne!(run(&saved, seed + 1).trace_hash, first.trace_hash);
    }
}

fn drill(name: &str) -> Report {
    let (_, text) = NAMED.iter().find(|(known, _)| *known == name).unwrap();
    let scenario = Scenario::parse(text).unwrap();
    let report = run(&scenario, 1);
    assert_eq!(report.violation, None);
    assert_eq!(report.faults, scenario.faults().len() as u64);
    assert!(report.counts.delivered >= report.counts.acknowledged, "{report}");
    assert_eq!((report.counts.lost, report.counts.passed_over), (0, 0));
    report
}

#[test]
fn crashes_stall_producers_for_as_long_as_the_broker_is_down() {
    let report = drill("crash");
    assert!((5000..7000).contains(&report.counts.longest_stall_ms), "{report}");
    assert_eq!(report.marks["sync-failure-stops"], 1);
}

#[test]
fn a_rebalance_waits_for_the_lock_of_a_dead_consumer() {
    let report = drill("rebalance");
    assert_eq!(report.counts.acknowledged, report.counts.sent);
    assert!(report.marks["lock-denied"] > 0);
    assert!(report.counts.duplicated.contains_key(&Cause::Rebalanced), "{report}");
}

#[test]
fn a_partition_makes_producers_send_again_and_members_time_out() {
    let Report { marks, counts, .. } = drill("partition");
    assert!(counts.duplicated.contains_key(&Cause::SendRetried));
    assert!(marks["member-timed-out"] > 0);
}

#[test]
fn a_cluster_outlives_each_of_its_nodes() {
    let report = drill("failover");
    assert!(report.marks["caught-up-from-disk"] > 0, "{report}");
    assert!(report.counts.longest_stall_ms < 10_000, "{report}");
}

#[test]
fn a_full_disk_refuses_sends_and_then_takes_them_again() {
    let Report { marks, counts, .. } = drill("disk-full");
    assert!(marks["send-refused-disk-full"] > 0 && marks["disk-has-room-again"] > 0);
    assert!(counts.acknowledged < counts.sent);
}

#[test]
fn the_timeline_has_every_lane_and_keeps_text_as_text() {
    let scenario = Scenario::parse(crate::files::SMALL).unwrap();
    let (_, page) = run_with_timeline(&scenario, 1, "<script>.toml");
    for part in [
        ">broker<",
        ">checkout<",
        ">billing-2<",
        ">queue 3<",
        ">lag<",
        "billing-1: kill",
        "&lt;script&gt;",
    ] {
        assert!(page.contains(part), "{part} is missing");
    }
    assert!(!page.contains("<script") && !page.contains("http") && !page.contains("NaN"));
}
