//! What a shard must remember outside its log: Raft's term and vote, and how far the log is known
//! to be durable.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::generations::Generations;
use super::pack;
use super::script::{Disk, Outcome, Task};
use crate::{Fatal, Moment};

/// No later entry vouches for the last one, so this file does, this soon. Until then, damage to
/// that entry would look like a torn tail.
const NOTE_DURABLE_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Vote {
    pub(super) term: u64,
    pub(super) voted_for: u64,
    pub(super) durable: u64,
}

#[derive(Debug)]
pub(super) struct VoteFile {
    shard: u8,
    files: Generations,
    stored: Vote,
    writing: Option<Vote>,
    wanted: Vote,
    write_at: Option<Moment>,
}

impl VoteFile {
    pub(super) fn new(shard: u8, files: Generations, stored: Vote) -> Self {
        Self { shard, files, stored, writing: None, wanted: stored, write_at: None }
    }

    pub(super) fn term(&self) -> u64 {
        self.wanted.term
    }

    pub(super) fn cast(&mut self, term: u64, voted_for: u64, write_at: Moment) {
        self.wanted = Vote { term, voted_for, ..self.wanted };
        self.write_at = Some(write_at);
    }

    /// No entry of a term may be written before its vote is.
    pub(super) fn is_cast(&self) -> bool {
        self.stored.term == self.wanted.term
    }

    pub(super) fn note_durable(&mut self, durable: u64, now: Moment) {
        self.wanted.durable = durable;
        self.write_at.get_or_insert(now + NOTE_DURABLE_AFTER);
    }

    /// Brings forward any write that is planned.
    pub(super) fn hurry(&mut self) {
        self.write_at = self.write_at.map(|_| Moment::ZERO);
    }

    pub(super) fn is_settled(&self) -> bool {
        self.writing.is_none() && self.write_at.is_none()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.write_at.filter(|_| self.writing.is_none())
    }

    pub(super) fn turn(&mut self, now: Moment, disk: &mut Disk) {
        if self.deadline().is_some_and(|at| at <= now) {
            (self.writing, self.write_at) = (Some(self.wanted), None);
            disk.run(self.shard, Task::Vote, [self.files.write(&pack(&self.wanted))]);
        }
    }

    /// Returns whether the vote was stored; if not, the disk is full.
    pub(super) fn complete(&mut self, outcome: Outcome) -> Result<bool, Fatal> {
        let written = self.writing.take().expect("a write was in flight");
        if let Err(failure) = outcome {
            return failure.tolerate_full().map(|()| false);
        }
        self.files.written();
        self.stored = written;
        Ok(true)
    }
}
