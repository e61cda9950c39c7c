//! What follows from a contest of runtimes.

use serde::Serialize;

use super::Combination;
use crate::{Entry, Report, Shape, Summary, Verdict};

/// The first of each pair has what its subject asks about.
const PAIRS: [(Subject, Combination, Combination); 6] = [
    (Subject::Network, Combination::GLOMMIO, Combination::TOKIO_URING),
    (Subject::Network, Combination::GLOMMIO, Combination::SMOL_URING),
    (Subject::Disk, Combination::TOKIO_URING, Combination::TOKIO_THREADS),
    (Subject::Disk, Combination::SMOL_URING, Combination::SMOL_THREADS),
    (Subject::Runtime, Combination::TOKIO_URING, Combination::SMOL_URING),
    (Subject::Runtime, Combination::TOKIO_THREADS, Combination::SMOL_THREADS),
];

/// The one thing that a [`Comparison`] varies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// io_uring against epoll, with the disk on io_uring.
    Network,
    /// io_uring against threads, on one runtime.
    Disk,
    /// tokio against smol, with one disk back end.
    Runtime,
}

/// Two combinations under one workload.
#[derive(Debug, Clone, Serialize)]
pub struct Comparison {
    /// What differs.
    pub subject: Subject,
    /// The flags of the one with io_uring, or with tokio.
    pub first: String,
    /// The flags of the other.
    pub second: String,
    /// The workload's.
    pub shape: Shape,
    /// Who is faster: by the rate in a closed loop, and by p99 at a set pace.
    pub lead: Lead,
    /// Sends a second.
    pub rate: Difference,
    /// The 99th percentile of latency.
    pub p99: Difference,
    /// CPU time a message.
    pub cpu: Difference,
}

/// One figure of two contenders.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Difference {
    /// The first's median, divided by the second's.
    pub ratio: f64,
    /// Whose is better.
    pub lead: Lead,
}

/// Which of two is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "as in `Verdict`")]
pub enum Lead {
    First,
    Second,
    Tie,
    TooFewRuns,
}

/// The combination to run with.
#[derive(Debug, Clone, Serialize)]
pub struct Recommendation {
    /// For `gantry serve`.
    pub flags: String,
    /// Why, as a sentence.
    pub reason: String,
    /// Those that tie with it in every shape.
    pub ties: Vec<String>,
    /// Those that are faster in some shape.
    pub faster_in_part: Vec<String>,
}

/// Leaves out the pairs of which one was refused.
pub(super) fn compare(entries: &[Entry]) -> Vec<Comparison> {
    let summaries = |name: &str| {
        entries.iter().find(|entry| entry.name == name).map_or(&[][..], |entry| &entry.summaries)
    };
    let mut comparisons = Vec::new();
    for (subject, first, second) in PAIRS {
        let (first, second) = (first.flags(), second.flags());
        for pair in summaries(&first).iter().zip(summaries(&second)) {
            comparisons.push(Comparison {
                subject,
                first: first.clone(),
                second: second.clone(),
                shape: pair.0.workload.shape,
                lead: speed(pair).lead,
                rate: rate(pair),
                p99: p99(pair),
                cpu: difference(pair, Verdict::Lower, |run| {
                    run.broker_cpu_micros_per_message.unwrap_or_default()
                }),
            });
        }
    }
    comparisons
}

/// The first that started, unless another is faster in some shape and slower in none. Of several
/// such, the one whose medians are best over all shapes.
pub(super) fn recommend(entries: &[Entry]) -> Option<Recommendation> {
    let started: Vec<_> = entries.iter().filter(|entry| entry.refused.is_none()).collect();
    let usual = *started.first()?;
    let gain = |entry: &Entry| -> f64 {
        let gain = |pair: Pair<'_>| match pair.0.workload.pace {
            None => rate(pair).ratio,
            Some(_) => p99(pair).ratio.recip(),
        };
        entry.summaries.iter().zip(&usual.summaries).map(gain).product()
    };
    let faster = (started.iter().copied())
        .filter(|entry| has(entry, Lead::First, usual) && !has(entry, Lead::Second, usual))
        .max_by(|one, other| gain(one).total_cmp(&gain(other)));
    let pick = faster.unwrap_or(usual);

    let role = match entries[0].refused {
        None => "the default",
        Some(_) => "the first choice of those that run here",
    };
    let reason = if has(usual, Lead::TooFewRuns, usual) {
        format!("It is {role}. It takes {} rounds to tell the others from it.", Verdict::MIN_RUNS)
    } else if faster.is_some() {
        format!("It beats {role} in at least one shape, and loses to it in none.")
    } else {
        format!("It is {role}, and no other beats it in one shape without losing in another.")
    };
    let others = |wanted: &dyn Fn(&Entry) -> bool| {
        let others = started.iter().filter(|entry| entry.name != pick.name && wanted(entry));
        others.map(|entry| entry.name.clone()).collect()
    };
    Some(Recommendation {
        flags: pick.name.clone(),
        reason,
        ties: others(&|entry| leads(entry, pick).all(|lead| lead == Lead::Tie)),
        faster_in_part: others(&|entry| has(entry, Lead::First, pick)),
    })
}

type Pair<'a> = (&'a Summary, &'a Summary);

fn has(first: &Entry, lead: Lead, second: &Entry) -> bool {
    leads(first, second).any(|it| it == lead)
}

fn leads(first: &Entry, second: &Entry) -> impl Iterator<Item = Lead> {
    first.summaries.iter().zip(&second.summaries).map(|pair| speed(pair).lead)
}

fn speed(pair: Pair<'_>) -> Difference {
    if pair.0.workload.pace.is_some() { p99(pair) } else { rate(pair) }
}

fn rate(pair: Pair<'_>) -> Difference {
    difference(pair, Verdict::Higher, |run| run.rate)
}

fn p99(pair: Pair<'_>) -> Difference {
    difference(pair, Verdict::Lower, |run| run.latency_micros.p99)
}

fn difference(pair: Pair<'_>, better: Verdict, figure: fn(&Report) -> f64) -> Difference {
    let (first, second) = pair;
    let lead = match first.against(second, figure) {
        Verdict::Tie => Lead::Tie,
        Verdict::TooFewRuns => Lead::TooFewRuns,
        verdict if verdict == better => Lead::First,
        _ => Lead::Second,
    };
    Difference { ratio: first.spread(figure).median / second.spread(figure).median, lead }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Latency, Workload};

    /// Each combination has three runs around each of its figures, or was refused if it has none.
    /// A figure stands for both the rate and p99.
    fn entries(pace: Option<u32>, figures: [&[f64]; 5]) -> Vec<Entry> {
        let workload = Workload {
            shape: "16x64".parse().unwrap(),
            body_bytes: 1024,
            queues: 8,
            pace,
            warm_up: Duration::ZERO,
            duration: Duration::from_secs(1),
            max_bytes: u64::MAX,
        };
        let run = |figure| {
            let latency_micros = Latency { p99: figure, ..Latency::default() };
            Report { rate: figure, latency_micros, ..Report::default() }
        };
        let summary = |figure: &f64| Summary {
            workload: workload.clone(),
            runs: [figure - 5.0, *figure, figure + 5.0].map(run).into(),
        };
        (Combination::ALL.iter().zip(figures))
            .map(|(combination, figures)| Entry {
                name: combination.flags(),
                refused: figures.is_empty().then(|| "not permitted".into()),
                summaries: figures.iter().map(summary).collect(),
            })
            .collect()
    }

    #[test]
    fn the_default_stays_through_a_tie_and_a_trade_off() {
        let entries =
            entries(None, [&[100., 100.], &[108., 108.], &[200., 50.], &[50., 50.], &[100., 50.]]);
        let it = recommend(&entries).unwrap();
        assert_eq!(it.flags, Combination::TOKIO_URING.flags());
        assert_eq!(it.ties, [Combination::TOKIO_THREADS.flags()]);
        assert_eq!(it.faster_in_part, [Combination::SMOL_URING.flags()]);
    }

    #[test]
    fn the_highest_rate_wins_a_closed_loop_and_the_lowest_latency_a_paced_one() {
        let figures: [&[f64]; 5] = [&[100.], &[120.], &[150.], &[80.], &[50.]];
        let pick = |pace| recommend(&entries(pace, figures)).unwrap().flags;
        assert_eq!(pick(None), Combination::SMOL_URING.flags());
        assert_eq!(pick(Some(1000)), Combination::GLOMMIO.flags());
    }

    #[test]
    fn one_round_decides_nothing() {
        let mut entries = entries(None, [&[100.], &[900.], &[100.], &[100.], &[100.]]);
        entries.iter_mut().for_each(|entry| entry.summaries[0].runs.truncate(1));
        let it = recommend(&entries).unwrap();
        assert_eq!((it.flags, it.ties), (Combination::TOKIO_URING.flags(), vec![]));
        assert!(compare(&entries).iter().all(|it| it.lead == Lead::TooFewRuns));
    }

    #[test]
    fn what_was_refused_is_neither_compared_nor_recommended() {
        let some = entries(None, [&[], &[100.], &[], &[50.], &[]]);
        assert_eq!(recommend(&some).unwrap().flags, Combination::TOKIO_THREADS.flags());
        let [only] = &compare(&some)[..] else { panic!("one pair is left") };
        assert_eq!((only.subject, only.lead, only.rate.ratio), (Subject::Runtime, Lead::First, 2.));
        assert_eq!(only.p99.lead, Lead::Second);
        assert!(recommend(&entries(None, [&[]; 5])).is_none());
    }
}
