//! The targets, and the verdict on each.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Spread;

/// A kind of work, with one target or several.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    /// Sends, 16 connections with 64 in flight on each
    #[value(name = "16x64")]
    #[serde(rename = "16x64")]
    Pipelined,
    /// Sends, 64 connections with one in flight on each
    #[value(name = "64x1")]
    #[serde(rename = "64x1")]
    Concurrent,
    /// The latency of one send at a time
    #[value(name = "1x1")]
    #[serde(rename = "1x1")]
    Single,
    /// From send to consumer, paced at 10,000 a second
    Consume,
    /// Draining a backlog, cached and cold
    Drain,
    /// CPU to store and fire a timer
    Timers,
    /// CPU to prepare and commit a transaction
    Transactions,
    /// CPU to pop and acknowledge a message
    Pop,
    /// Sends to 10,000 topics against one
    Topics,
    /// Bytes read for one cold queue of 1,000
    Sparse,
    /// Paced sends while a cold backlog drains
    Disturbed,
    /// Two workers against one
    Workers,
    /// Memory under full load, and a restart after SIGKILL, with a large store
    Stored,
}

/// Who takes a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// With one worker and its defaults
    #[value(skip)]
    Gantry,
    /// With two workers
    #[value(skip)]
    GantryTwoWorkers,
    /// With 10,000 topics
    #[value(skip)]
    GantryManyTopics,
    /// SYNC_FLUSH
    RocketmqSynced,
    /// ASYNC_FLUSH, its default
    RocketmqUnsynced,
    /// Large batches, with flush.messages=1
    KafkaSynced,
    /// Large batches
    KafkaUnsynced,
    /// JetStream with sync_interval: always
    NatsSynced,
    /// JetStream
    NatsUnsynced,
}

/// What one turn measured, by names that end in their units. A `rate` is messages a second.
pub type Figures = BTreeMap<String, f64>;

/// One side's run.
#[derive(Debug, Clone, Serialize)]
pub struct Turn {
    /// Whose.
    pub side: Side,
    /// Empty if it failed.
    pub figures: Figures,
    /// Why it failed.
    pub error: Option<String>,
}

/// What a figure or a ratio has to be.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// This or more.
    AtLeast(f64),
    /// This or less.
    AtMost(f64),
    /// It is only reported.
    None,
}

/// A figure of one side.
pub type Term = (Side, &'static str);

/// One target, and how Gantry did.
#[derive(Debug, Clone, Serialize)]
pub struct Verdict {
    /// Gantry's figure.
    pub ours: Term,
    /// What it is divided by.
    pub against: Option<Term>,
    /// The target.
    pub bound: Bound,
    /// The median, or the ratio of medians. None if a side was left out or has failed.
    pub measured: Option<f64>,
    /// None without a bound or a figure.
    pub is_met: Option<bool>,
}

/// All that a row found.
#[derive(Debug, Clone, Serialize)]
pub struct Outcome {
    /// The row.
    pub row: Row,
    /// In the order in which they ran.
    pub turns: Vec<Turn>,
    /// The targets.
    pub verdicts: Vec<Verdict>,
}

impl Side {
    /// Whether it is another broker than Gantry.
    pub fn is_peer(self) -> bool {
        self >= Self::RocketmqSynced
    }
}

impl Row {
    /// Who is measured, Gantry first.
    pub fn sides(self) -> Vec<Side> {
        let terms = self.goals().into_iter().flat_map(|(ours, against, _)| [Some(ours), against]);
        let mut sides: Vec<_> = terms.flatten().map(|(side, _)| side).collect();
        sides.sort();
        sides.dedup();
        sides
    }

    fn goals(self) -> Vec<(Term, Option<Term>, Bound)> {
        use Bound::{AtLeast, AtMost};
        use Side::*;
        let versus = |figure, peer, bound| ((Gantry, figure), Some((peer, figure)), bound);
        let ours = |side, figure, bound| ((side, figure), Some((Gantry, figure)), bound);
        let own = |figure, other, bound| ((Gantry, figure), Some((Gantry, other)), bound);
        match self {
            Self::Pipelined => vec![
                versus("rate", RocketmqSynced, AtLeast(15.0)),
                versus("rate", RocketmqUnsynced, AtLeast(10.0)),
                versus("rate", KafkaSynced, AtLeast(2.0)),
                versus("rate", KafkaUnsynced, Bound::None),
                versus("rate", NatsSynced, Bound::None),
                versus("rate", NatsUnsynced, Bound::None),
            ],
            Self::Concurrent => vec![
                versus("rate", RocketmqSynced, AtLeast(4.0)),
                versus("rate", RocketmqUnsynced, AtLeast(2.5)),
            ],
            Self::Single => vec![versus("p50_us", RocketmqSynced, AtMost(0.25))],
            Self::Consume => vec![versus("consume_p99_us", RocketmqSynced, AtMost(0.2))],
            Self::Drain => vec![
                versus("cached_32_rate", RocketmqSynced, AtLeast(3.0)),
                versus("cold_32_rate", RocketmqSynced, AtLeast(3.0)),
                versus("cached_1024_rate", RocketmqSynced, Bound::None),
                versus("cold_1024_rate", RocketmqSynced, Bound::None),
            ],
            Self::Timers | Self::Transactions | Self::Pop => {
                vec![versus("cpu_us", RocketmqSynced, AtMost(0.1))]
            }
            Self::Topics => vec![ours(GantryManyTopics, "rate", AtLeast(0.8))],
            Self::Sparse => vec![own("disk_read_mb", "delivered_mb", AtMost(8.0))],
            Self::Disturbed => vec![own("p99_us", "quiet_p99_us", AtMost(2.0))],
            Self::Workers => vec![ours(GantryTwoWorkers, "cpu_us", AtMost(1.25))],
            Self::Stored => vec![
                ((Gantry, "peak_memory_mb"), None, AtMost(128.0)),
                ((Gantry, "restart_s"), None, AtMost(0.5)),
            ],
        }
    }
}

impl Outcome {
    pub(super) fn judge(row: Row, turns: Vec<Turn>) -> Self {
        let mut outcome = Self { row, turns, verdicts: Vec::new() };
        for (ours, against, bound) in row.goals() {
            let median = |(side, figure)| Some(outcome.spread(side, figure)?.median);
            let divisor = against.map_or(Some(1.0), median);
            let measured = median(ours).zip(divisor).map(|(ours, divisor)| ours / divisor);
            // A zero is too little work to meter.
            let measured = measured.filter(|ratio| ratio.is_normal());
            let is_met = measured.and_then(|measured| match bound {
                Bound::AtLeast(least) => Some(measured >= least),
                Bound::AtMost(most) => Some(measured <= most),
                Bound::None => None,
            });
            outcome.verdicts.push(Verdict { ours, against, bound, measured, is_met });
        }
        outcome
    }

    /// How a figure varies over a side's turns. None unless all of them have it.
    pub fn spread(&self, side: Side, figure: &str) -> Option<Spread> {
        let turns = self.turns.iter().filter(|turn| turn.side == side);
        let figures: Vec<_> =
            turns.map(|turn| turn.figures.get(figure).copied()).collect::<Option<_>>()?;
        (!figures.is_empty()).then(|| Spread::of(figures))
    }
}

pub(super) fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.into_iter().map(|(name, figure)| (name.into(), figure)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_medians_and_never_on_a_failed_turn() {
        let turn = |side, rate| Turn { side, figures: figures([("rate", rate)]), error: None };
        let mut turns = [90.0, 10.0, 80.0].map(|rate| turn(Side::Gantry, rate)).to_vec();
        turns.extend([turn(Side::RocketmqSynced, 20.0), turn(Side::RocketmqUnsynced, 40.0)]);
        let verdicts = |turns: &[Turn]| {
            let verdicts = Outcome::judge(Row::Concurrent, turns.to_vec()).verdicts;
            verdicts.iter().map(|it| (it.measured, it.is_met)).collect::<Vec<_>>()
        };
        assert_eq!(verdicts(&turns), [(Some(4.0), Some(true)), (Some(2.0), Some(false))]);
        turns[1].figures.clear();
        assert_eq!(verdicts(&turns), [(None, None); 2]);
    }
}
