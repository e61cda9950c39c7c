//! Runs Gantry's broker and clients against a simulated clock, network and disk.
//!
//! A [`Scenario`] and a seed decide everything, so any [`run`] can be repeated exactly. Checkers
//! hold the run to each [`Rule`], and [`shrink`] finds the few faults that a failure needs.
//!
//! ```
//! let report = gantry_sim::run(&gantry_sim::Scenario::from_seed(7), 7);
//! assert_eq!(report.violation, None);
//! ```

mod agenda;
mod check;
mod client;
mod clock;
mod disk;
mod grpc;
mod journal;
mod net;
mod node;
mod panics;
mod random;
mod report;
mod scenario;
mod summary;
mod timeline;
mod trace;
mod world;

pub use check::{Cause, Rule, Violation, history};
pub use clock::virtual_time;
pub use report::{Counts, Report};
pub use scenario::{NAMED, Scenario, ScenarioError};
pub use summary::Summary;

use crate::world::World;

/// Runs a scenario until everything has drained and been read back, or a rule is broken.
pub fn run(scenario: &Scenario, seed: u64) -> Report {
    World::new(&scenario.0, seed).run().0
}

/// Like [`run`], and also draws the run as one self-contained HTML page.
pub fn run_with_timeline(scenario: &Scenario, seed: u64, title: &str) -> (Report, String) {
    let (report, journal) = World::new(&scenario.0, seed).with_samples().run();
    let page = timeline::render(title, &scenario.0, &report, &journal);
    (report, page)
}

/// The numbers of some faults that still break `rule`, and of which none can be left out.
pub fn shrink(scenario: &Scenario, seed: u64, rule: Rule) -> Vec<usize> {
    minimize((1..=scenario.faults().len()).collect(), |faults| {
        run(&scenario.with_only_faults(faults), seed).violation.is_some_and(|it| it.rule == rule)
    })
}

/// Takes out ever shorter runs of items for as long as the rest still fails.
fn minimize(mut kept: Vec<usize>, fails: impl Fn(&[usize]) -> bool) -> Vec<usize> {
    let mut stride = kept.len();
    while stride > 0 {
        let (before, mut start) = (kept.len(), 0);
        while start < kept.len() {
            let rest = [&kept[..start], kept.get(start + stride..).unwrap_or_default()].concat();
            if fails(&rest) { kept = rest } else { start += stride }
        }
        if stride > 1 || kept.len() == before {
            stride /= 2;
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    #[test]
    fn shrinking_keeps_only_what_the_failure_needs() {
        let needs = |needed: &'static [usize]| {
            super::minimize((1..=30).collect(), |kept| needed.iter().all(|it| kept.contains(it)))
        };
        assert_eq!(needs(&[3, 17, 30]), [3, 17, 30]);
        assert_eq!(needs(&[]), [0; 0]);
    }
}
