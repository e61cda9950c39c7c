//! What many runs come to.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::check::Violation;
use crate::report::{Counts, Report, grouped, seconds};
use crate::trace::Trace;

/// The outcome of many runs. It does not depend on the order in which they finished.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Summary {
    /// How many there were.
    pub seeds: u64,
    /// The lowest of them.
    pub first_seed: u64,
    /// A fingerprint of all their traces.
    pub trace_hash: String,
    /// By seed, the rules that were broken.
    pub violations: BTreeMap<u64, Violation>,
    /// How much time was simulated in all.
    pub simulated_ms: u64,
    /// The messages that producers sent in the median run.
    pub median_sent: u64,
    /// The faults that struck in the median run.
    pub median_faults: u64,
    /// The totals of the runs that passed, and their worst times.
    #[serde(flatten)]
    pub counts: Counts,
    /// In how many runs each rare branch of the core was taken.
    pub marks: BTreeMap<String, u64>,
}

impl Summary {
    /// Sums up some runs.
    pub fn of(reports: impl IntoIterator<Item = Report>) -> Self {
        let mut this = Self::default();
        let mut runs = Vec::new();
        for report in reports {
            this.simulated_ms += report.simulated_ms;
            for (mark, count) in report.marks {
                *this.marks.entry(mark).or_default() += count.min(1);
            }
            match report.violation {
                Some(violation) => drop(this.violations.insert(report.seed, violation)),
                None => this.counts.add(&report.counts),
            }
            runs.push((report.seed, report.trace_hash, report.counts.sent, report.faults));
        }
        runs.sort();
        let mut trace = Trace::default();
        runs.iter().for_each(|(_, hash, ..)| trace.bytes(hash.as_bytes()));
        Self {
            seeds: runs.len() as u64,
            first_seed: runs.first().map_or(0, |&(seed, ..)| seed),
            trace_hash: format!("{:016x}", trace.hash()),
            median_sent: median(runs.iter().map(|&(_, _, sent, _)| sent).collect()),
            median_faults: median(runs.iter().map(|&(.., faults)| faults).collect()),
            ..this
        }
    }

    /// The rare branches that no run took.
    fn unreached_marks(&self) -> Vec<&str> {
        self.marks.iter().filter(|(_, runs)| **runs == 0).map(|(mark, _)| mark.as_str()).collect()
    }
}

fn median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// More than these are listed only as JSON.
        const SHOWN: usize = 20;
        let Self { first_seed, trace_hash, median_faults, counts, .. } = self;
        let (seeds, simulated) = (grouped(self.seeds), seconds(self.simulated_ms));
        writeln!(f, "{seeds} seeds from {first_seed}: {simulated} simulated, trace {trace_hash}")?;
        let median_sent = grouped(self.median_sent);
        writeln!(f, "The median seed has {median_sent} messages and {median_faults} faults.\n")?;
        writeln!(f, "{counts}")?;
        let (unreached, all) = (self.unreached_marks(), self.marks.len());
        write!(f, "Reached {} of {all} rare branches", all - unreached.len())?;
        match unreached.is_empty() {
            true => writeln!(f, ".")?,
            false => writeln!(f, ", but not: {}.", unreached.join(", "))?,
        }
        for (seed, violation) in self.violations.iter().take(SHOWN) {
            writeln!(f, "Seed {seed} FAILED {violation}")?;
        }
        match self.violations.len() {
            0 => write!(f, "Every seed passed every check."),
            failed => write!(f, "{failed} of {seeds} seeds failed."),
        }
    }
}
