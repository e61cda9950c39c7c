//! Whether two sets of runs differ by more than chance.

use serde::Serialize;

use crate::Spread;

/// Medians that are closer than this factor are a tie, however steady the runs.
const MARGIN: f64 = 1.03;

/// How one contender's figure stands to another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Every run of the first is above every run of the second, and its median by over 3%.
    Higher,
    /// The other way round.
    Lower,
    /// Neither.
    Tie,
    /// One of them has fewer than [`Verdict::MIN_RUNS`].
    TooFewRuns,
}

impl Verdict {
    /// Equal contenders keep apart by chance one time in 3 with two runs each, in 10 with three,
    /// and in 126 with five.
    pub const MIN_RUNS: usize = 3;

    /// Judges the figures of each one's runs.
    pub fn of(first: &[f64], second: &[f64]) -> Self {
        if first.len().min(second.len()) < Self::MIN_RUNS {
            return Self::TooFewRuns;
        }
        let [first, second] = [first, second].map(|runs| Spread::of(runs.into()));
        match first.overlaps(second) {
            false if first.median > second.median * MARGIN => Self::Higher,
            false if second.median > first.median * MARGIN => Self::Lower,
            _ => Self::Tie,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_and_repeated_difference_counts() {
        let base = [100.0, 100.5, 101.0];
        for (runs, verdict) in [
            (&[110.0, 120.0, 130.0][..], Verdict::Higher),
            (&[70.0, 80.0, 90.0], Verdict::Lower),
            (&[100.9, 150.0, 160.0], Verdict::Tie),
            (&[102.0, 102.5, 103.0], Verdict::Tie),
            (&[500.0, 500.0], Verdict::TooFewRuns),
        ] {
            assert_eq!(Verdict::of(runs, &base), verdict, "{runs:?}");
        }
    }
}
