//! What a run comes to, for an operator.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use gantry_core::probe::Mark;
use serde::Serialize;

use crate::check::{Cause, Violation};
use crate::world::Env;

/// The outcome of one run. After a violation, the figures are those up to that moment.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report {
    /// With the scenario, it decides the run.
    pub seed: u64,
    /// A fingerprint of every event and byte. Equal hashes mean equal runs.
    pub trace_hash: String,
    /// The rule that was broken, if any.
    pub violation: Option<Violation>,
    /// How much time was simulated.
    pub simulated_ms: u64,
    /// How many faults struck.
    pub faults: u64,
    /// What happened to the messages.
    #[serde(flatten)]
    pub counts: Counts,
    /// How often each rare branch of the core was taken.
    pub marks: BTreeMap<String, u64>,
}

/// What happened to the messages of one run, or of many.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Counts {
    /// Messages that producers tried to send.
    pub sent: u64,
    /// Those that they were told are stored.
    pub acknowledged: u64,
    /// Messages that reached a group, or a broadcasting member, for the first time.
    pub delivered: u64,
    /// Acknowledged messages that are gone, as flushing asynchronously allows. Any other loss is a
    /// violation.
    pub lost: u64,
    /// Deliveries that never happened because the message had expired, or because a power cut with
    /// asynchronous flushing left the group's offset past it.
    pub passed_over: u64,
    /// Deliveries of a message that had been delivered, by cause.
    pub duplicated: BTreeMap<Cause, u64>,
    /// The longest that a producer went without an acknowledgement while it wanted one.
    pub longest_stall_ms: u64,
    /// The longest from the end of a fault until what was sent before it had been delivered.
    pub catch_up_ms: u64,
}

impl Report {
    pub(crate) fn new(seed: u64, env: &Env, violation: Option<Violation>) -> Self {
        let journal = &env.journal;
        let marks = Mark::take_counts().into_iter();
        Self {
            seed,
            trace_hash: format!("{:016x}", env.trace.hash()),
            violation,
            simulated_ms: env.agenda.now().elapsed().as_millis() as u64,
            faults: journal.faults(),
            counts: Counts {
                sent: journal.sent,
                acknowledged: journal.acknowledged,
                delivered: journal.delivered,
                lost: env.model.taken_back(),
                passed_over: journal.forgone,
                duplicated: journal.duplicates.clone(),
                longest_stall_ms: journal.longest_stall.as_millis() as u64,
                catch_up_ms: journal.longest_catch_up.as_millis() as u64,
            },
            marks: marks.map(|(mark, count)| (mark.to_string(), count)).collect(),
        }
    }
}

impl Counts {
    pub(crate) fn add(&mut self, other: &Self) {
        self.sent += other.sent;
        self.acknowledged += other.acknowledged;
        self.delivered += other.delivered;
        self.lost += other.lost;
        self.passed_over += other.passed_over;
        for (&cause, count) in &other.duplicated {
            *self.duplicated.entry(cause).or_default() += count;
        }
        self.longest_stall_ms = self.longest_stall_ms.max(other.longest_stall_ms);
        self.catch_up_ms = self.catch_up_ms.max(other.catch_up_ms);
    }

    /// Each line of the report: a label, a figure and what explains it.
    pub(crate) fn rows(&self) -> Vec<(&'static str, String, String)> {
        let count = |label, count: u64, note: &str| {
            (label, grouped(count), if count > 0 { note.into() } else { String::new() })
        };
        let mut rows = vec![
            count("Sent", self.sent, ""),
            count("Acknowledged", self.acknowledged, ""),
            count("Delivered", self.delivered, "once per group or broadcasting member"),
            count("Lost", self.lost, "unsynced when the power or the disk failed (flush = async)"),
        ];
        if self.passed_over > 0 {
            rows.push(count(
                "Passed over",
                self.passed_over,
                "expired or rewound before a group read them",
            ));
        }
        rows.push(count("Duplicated", self.duplicated.values().sum(), ""));
        rows.extend(self.duplicated.iter().map(|(cause, &n)| count("", n, &cause.to_string())));
        let note = "a producer went without an acknowledgement";
        rows.push(("Longest stall", seconds(self.longest_stall_ms), note.into()));
        let note = "from the end of a fault until its backlog was delivered";
        rows.push(("Time to catch up", seconds(self.catch_up_ms), note.into()));
        rows
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows().into_iter().try_for_each(|(label, figure, note)| {
            writeln!(f, "{}", format!("  {label:<17}{figure:>12}  {note}").trim_end())
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, trace_hash, faults, counts, .. } = self;
        let simulated = seconds(self.simulated_ms);
        writeln!(f, "Seed {seed}: {simulated} simulated, {faults} faults, trace {trace_hash}\n")?;
        match &self.violation {
            Some(violation) => write!(f, "FAILED {violation}"),
            None => write!(f, "{counts}\nPassed every check."),
        }
    }
}

/// As in `12,345`.
pub(crate) fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

pub(crate) fn seconds(millis: u64) -> String {
    match millis {
        ..1000 => format!("{millis} ms"),
        1000..600_000 => format!("{}.{} s", millis / 1000, millis % 1000 / 100),
        _ => humantime::format_duration(Duration::from_secs(millis / 60_000 * 60)).to_string(),
    }
}
