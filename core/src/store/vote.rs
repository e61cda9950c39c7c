//! What a replica must remember outside its log: Raft's term and vote, how far the log is known to be
//! committed and on disk, and which of its own files it has replaced.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::consensus::Height;
use super::generations::Generations;
use super::script::{Disk, Outcome, Task};
use super::{Extent, pack};
use crate::{Fatal, Moment};

/// No later entry vouches for the last one, so this file does, this soon. Until then, damage to
/// that entry would look like a torn tail.
const NOTE_DURABLE_AFTER: Duration = Duration::from_secs(1);

/// How long to wait after the disk was full before writing again.
pub(super) const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Vote {
    pub(super) term: u64,
    pub(super) voted_for: u64,
    pub(super) durable: u64,
    /// Those that a stored checkpoint may not know of.
    #[serde(default)]
    pub(super) replaced: Vec<Replaced>,
    /// The log and the checkpoints are worth nothing: they are being copied from a peer.
    #[serde(default)]
    pub(super) is_hollow: bool,
    #[serde(default)]
    pub(super) floor: Option<Height>,
}

/// A segment that was deleted, or gave way to its compacted form. Each replica frees its own space.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Replaced {
    pub(super) base: u64,
    pub(super) compacted: Option<Extent>,
    /// Any checkpoint after this position knows of it.
    #[serde(skip)]
    pub(super) known_after: u64,
}

/// Counts the changes that something waits for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Revision(u64);

#[derive(Debug)]
pub(super) struct VoteFile {
    shard: u8,
    files: Generations,
    wanted: Vote,
    revision: Revision,
    ballot_revision: Revision,
    /// Of each file, the older first.
    stored: [Revision; 2],
    writing: Option<Revision>,
    write_at: Option<Moment>,
}

impl VoteFile {
    pub(super) fn new(shard: u8, files: Generations, stored: Vote) -> Self {
        let revision = Revision::default();
        Self {
            shard,
            files,
            wanted: stored,
            revision,
            ballot_revision: revision,
            stored: [revision; 2],
            writing: None,
            write_at: None,
        }
    }

    /// For a change that may reach the disk with the next write.
    pub(super) fn get_mut(&mut self) -> &mut Vote {
        &mut self.wanted
    }

    /// Has what is wanted now written, starting at a given moment.
    pub(super) fn store(&mut self, write_at: Moment) -> Revision {
        (self.revision.0, self.write_at) = (self.revision.0 + 1, Some(write_at));
        self.revision
    }

    /// Whether both files have it, so that damage to either cannot take it back.
    pub(super) fn has_stored(&self, revision: Revision) -> bool {
        self.stored[0] >= revision
    }

    pub(super) fn cast(&mut self, ballot: (u64, u64), write_at: Moment) {
        if ballot != (self.wanted.term, self.wanted.voted_for) {
            (self.wanted.term, self.wanted.voted_for) = ballot;
            self.ballot_revision = self.store(write_at);
        }
    }

    /// No entry of a term may be written, and no peer hear from us, before its vote is.
    pub(super) fn is_cast(&self) -> bool {
        self.has_stored(self.ballot_revision)
    }

    pub(super) fn note_durable(&mut self, durable: u64, now: Moment) {
        if durable > self.wanted.durable {
            self.wanted.durable = durable;
            self.write_at.get_or_insert(now + NOTE_DURABLE_AFTER);
        }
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
            (self.writing, self.write_at) = (Some(self.revision), None);
            disk.run(self.shard, Task::Vote, [self.files.write(&pack(&self.wanted))]);
        }
    }

    /// Returns whether the vote was stored; if not, the disk is full.
    pub(super) fn complete(&mut self, outcome: Outcome, now: Moment) -> Result<bool, Fatal> {
        let (written, is_stored) =
            (self.writing.take().expect("it was in flight"), outcome.is_ok());
        match outcome {
            Ok(_) => {
                self.files.written();
                self.stored = [self.stored[1], written];
            }
            Err(failure) => failure.tolerate_full()?,
        }
        if !self.has_stored(self.revision) {
            self.write_at = Some(if is_stored { now } else { now + RETRY_AFTER });
        }
        Ok(is_stored)
    }
}
