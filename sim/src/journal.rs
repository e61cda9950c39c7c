//! What a run looked like from outside, for the report and the timeline.

use std::collections::BTreeMap;
use std::time::Duration;

use gantry_core::Moment;

use crate::check::{Cause, Receipt};
use crate::scenario::FaultKind;

/// A stretch of time in the lane of a client, or else of the broker.
#[derive(Debug)]
pub(crate) struct Band {
    pub(crate) client: Option<usize>,
    pub(crate) from: Moment,
    /// `None` until it ends.
    pub(crate) to: Option<Moment>,
    pub(crate) subject: Subject,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Subject {
    /// One of the scenario's faults, by its index.
    Fault(usize, FaultKind),
    /// The broker takes no connections.
    Unavailable,
    /// The broker stopped by itself, with these words.
    Exit(String),
    /// A consumer reads the queue of its topic with this number.
    Reads(i32),
}

/// What one client has done so far.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    /// Sends acknowledged, messages received for the first time, or a tool's turns.
    pub(crate) good: u64,
    /// Sends failed, or messages received again.
    pub(crate) bad: u64,
}

#[derive(Debug)]
pub(crate) struct Sample {
    pub(crate) at: Moment,
    /// By client.
    pub(crate) tallies: Vec<Tally>,
    /// By group.
    pub(crate) backlog: Vec<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Journal {
    pub(crate) sent: u64,
    pub(crate) acknowledged: u64,
    pub(crate) delivered: u64,
    /// Deliveries that were no longer owed when the backlog had drained.
    pub(crate) forgone: u64,
    pub(crate) duplicates: BTreeMap<Cause, u64>,
    pub(crate) longest_stall: Duration,
    pub(crate) longest_catch_up: Duration,
    /// When the last fault ended.
    pub(crate) relieved_at: Moment,
    /// When the run last came closer to its end.
    pub(crate) progressed_at: Moment,
    pub(crate) tallies: Vec<Tally>,
    pub(crate) bands: Vec<Band>,
    pub(crate) samples: Vec<Sample>,
}

impl Journal {
    pub(crate) fn begin(&mut self, now: Moment, client: Option<usize>, subject: Subject) {
        self.bands.push(Band { client, from: now, to: None, subject });
    }

    /// Ends the open bands of a lane whose subject is chosen.
    pub(crate) fn end(
        &mut self,
        now: Moment,
        client: Option<usize>,
        chosen: impl Fn(&Subject) -> bool,
    ) {
        let open = self.bands.iter_mut().filter(|band| band.to.is_none() && band.client == client);
        open.filter(|band| chosen(&band.subject)).for_each(|band| band.to = Some(now));
    }

    pub(crate) fn received(&mut self, now: Moment, client: usize, receipt: Receipt) {
        self.progressed_at = now;
        match receipt {
            Receipt::First { made_at } => {
                self.delivered += 1;
                self.tallies[client].good += 1;
                if made_at <= self.relieved_at {
                    self.longest_catch_up = self.longest_catch_up.max(now - self.relieved_at);
                }
            }
            Receipt::Again(cause) => {
                *self.duplicates.entry(cause).or_default() += 1;
                self.tallies[client].bad += 1;
            }
        }
    }

    pub(crate) fn faults(&self) -> u64 {
        self.bands.iter().filter(|band| matches!(band.subject, Subject::Fault(..))).count() as u64
    }
}
