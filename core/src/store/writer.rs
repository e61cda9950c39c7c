//! Puts entries on disk: one write in flight, into segments that are started on demand.

use std::collections::VecDeque;
use std::time::Duration;

use super::consensus::Receipt;
use super::entry::{Entry, Tip};
use super::script::{Disk, Outcome, Task};
use super::spare::Spare;
use super::{Budget, Home};
use crate::config::Flush;
use crate::disk::{DiskOp, FileKind, FileName};
use crate::probe::{Bug, Mark};
use crate::{Fatal, Moment};

/// With [`Flush::Async`], how long a write may go without a sync being started for it.
const ASYNC_SYNC_AFTER: Duration = Duration::from_millis(250);

/// How long the log must be quiet before zeros for the spare may take the disk.
const IDLE_AFTER: Duration = Duration::from_millis(100);

/// How long the spare is left alone after the disk refused it.
const SPARE_RETRY_AFTER: Duration = Duration::from_secs(10);

/// Well under the 1,024 buffers that one vectored write may have.
const MAX_ENTRIES_PER_WRITE: usize = 64;

/// How a piece of the log's disk work ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    Fine,
    /// The disk was full. Everything that was not committed has been dropped.
    Abandoned,
}

#[derive(Debug)]
pub(super) struct Proposal {
    pub(super) entry: Entry,
    pub(super) receipt: Receipt,
    /// Sync it even with [`Flush::Async`].
    pub(super) must_sync: bool,
}

#[derive(Debug)]
pub(super) struct Writer {
    home: Home,
    flush: Flush,
    budget: Budget,
    /// The first position of the segment that is being written.
    base: u64,
    capacity: u64,
    /// The next write starts a segment. It stays set until one has, because a failed attempt may
    /// have left the new file behind, and recovery would then look for the next entry there.
    roll_due: bool,
    /// The proposals being written, then those that wait.
    queue: VecDeque<Proposal>,
    in_flight: Option<Step>,
    written: Tip,
    durable: u64,
    /// The position that the background sync in flight will make durable.
    syncing: Option<u64>,
    sync_at: Option<Moment>,
    spare: Spare,
    idle_at: Moment,
}

#[derive(Debug, Clone, Copy)]
enum Step {
    Roll,
    Write { entries: usize, sync: bool },
}

impl Writer {
    /// Continues the segment at `base`, whose file has `file_len` bytes and is durable up to `tip`.
    pub(super) fn new(
        home: Home,
        flush: Flush,
        budget: Budget,
        (base, file_len): (u64, u64),
        tip: Tip,
        spare: Spare,
    ) -> Self {
        Self {
            home,
            flush,
            budget,
            base,
            capacity: budget.segment_bytes_after(file_len / 2),
            roll_due: false,
            queue: VecDeque::new(),
            in_flight: None,
            written: tip,
            durable: tip.position,
            syncing: None,
            sync_at: None,
            spare,
            idle_at: Moment::ZERO,
        }
    }

    pub(super) fn push(&mut self, proposal: Proposal) {
        self.queue.push_back(proposal);
    }

    /// The segment that the last finished write went to.
    pub(super) fn base(&self) -> u64 {
        self.base
    }

    pub(super) fn written(&self) -> Tip {
        self.written
    }

    pub(super) fn durable(&self) -> u64 {
        self.durable
    }

    pub(super) fn is_writing(&self) -> bool {
        self.in_flight.is_some()
    }

    pub(super) fn has_unwritten(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Ends the segment at `base` with the next write, however full it is.
    pub(super) fn roll_soon(&mut self, base: u64) {
        self.roll_due |= base == self.base;
    }

    pub(super) fn sync_now(&mut self) {
        self.sync_at = self.sync_at.map(|_| Moment::ZERO);
    }

    pub(super) fn drop_unwritten(&mut self) {
        assert!(self.in_flight.is_none());
        self.queue.clear();
    }

    pub(super) fn retire(&mut self, segment: FileName, len: u64, has_room: bool, disk: &mut Disk) {
        let worth_keeping = has_room && len <= 2 * self.capacity;
        self.spare.offer(segment, len, worth_keeping, disk);
    }

    /// Starts the next write, if none is in flight.
    pub(super) fn write(&mut self, disk: &mut Disk) {
        if self.in_flight.is_some() || self.queue.is_empty() {
            return;
        }
        let offset = self.used();
        let mut end = offset;
        let fitting = self.queue.iter().take(MAX_ENTRIES_PER_WRITE).take_while(|proposal| {
            end += proposal.entry.bytes.len() as u64;
            end <= self.capacity
        });
        let entries = fitting.count();
        self.roll_due = offset > 0 && (self.roll_due || entries == 0);
        if self.roll_due {
            return self.roll(disk);
        }
        let proposals = self.queue.range(..entries.max(1));
        let direct = self.flush == Flush::Sync;
        let sync = direct || proposals.clone().any(|proposal| proposal.must_sync);
        // Of two syncs at once, only one is sure to hear of a failure.
        if sync && self.syncing.is_some() {
            return;
        }
        let chunks: Vec<_> = proposals.map(|proposal| proposal.entry.bytes.clone()).collect();
        self.in_flight = Some(Step::Write { entries: chunks.len(), sync });
        let sync = sync && !Bug::ReplyBeforeSync.is_planted();
        let write = DiskOp::Write { file: self.file(), offset, chunks, direct, sync };
        disk.run(self.home.shard, Task::LogWrite, [write]);
    }

    /// Does what can wait: the background sync, and the spare.
    pub(super) fn tend(&mut self, now: Moment, has_room: bool, disk: &mut Disk) {
        if self.sync_deadline().is_some_and(|at| at <= now) {
            (self.syncing, self.sync_at) = (Some(self.written.position), None);
            disk.run(self.home.shard, Task::LogSync, [DiskOp::Sync(self.file())]);
        }
        if self.spare_deadline(has_room).is_some_and(|at| at <= now) {
            self.spare.grow(self.budget.segment_bytes_after(self.capacity), disk);
        }
    }

    pub(super) fn deadline(&self, has_room: bool) -> Option<Moment> {
        Moment::earliest([self.sync_deadline(), self.spare_deadline(has_room)])
    }

    /// Takes the end of a [`Task::LogWrite`], and returns the last proposal that it persisted.
    pub(super) fn complete_write(&mut self, succeeded: bool, now: Moment) -> Option<Receipt> {
        let step = self.in_flight.take().expect("a write was in flight");
        self.idle_at = self.idle_at.max(now + IDLE_AFTER);
        match step {
            _ if !succeeded => None,
            Step::Roll => {
                self.capacity = self.budget.segment_bytes_after(self.used());
                (self.base, self.roll_due) = (self.written.position, false);
                (self.durable, self.sync_at) = (self.written.position, None);
                None
            }
            Step::Write { entries, sync } => {
                let last = self.queue.drain(..entries).next_back()?;
                self.written = last.entry.tip();
                if sync {
                    (self.durable, self.sync_at) = (self.written.position, None);
                } else {
                    self.sync_at.get_or_insert(now + ASYNC_SYNC_AFTER);
                }
                Some(last.receipt)
            }
        }
    }

    pub(super) fn complete_sync(&mut self, outcome: Outcome) -> Result<(), Fatal> {
        outcome?;
        self.durable = self.syncing.take().expect("a sync was in flight");
        Ok(())
    }

    pub(super) fn complete_spare(&mut self, outcome: Outcome, now: Moment) {
        self.spare.complete(outcome.is_ok());
        if outcome.is_err() {
            self.idle_at = now + SPARE_RETRY_AFTER;
        }
    }

    /// Starts a segment. Its name must be durable before anything in it is acknowledged, and the
    /// segment before it must be durable first: recovery takes a gap between the two for damage.
    fn roll(&mut self, disk: &mut Disk) {
        if self.syncing.is_some() {
            return;
        }
        let unsynced =
            self.durable < self.written.position && !Bug::CheckpointAheadOfLog.is_planted();
        let to = self.home.file(FileKind::Log, self.written.position);
        let make = self.spare.take().map_or(DiskOp::Create(to), |from| {
            Mark::SpareUsed.hit();
            DiskOp::Rename { from, to }
        });
        let ops = [
            unsynced.then_some(DiskOp::Sync(self.file())),
            Some(make),
            (!Bug::SkipDirectorySync.is_planted()).then_some(DiskOp::SyncDirectory),
        ];
        self.in_flight = Some(Step::Roll);
        disk.run(self.home.shard, Task::LogWrite, ops.into_iter().flatten());
    }

    fn sync_deadline(&self) -> Option<Moment> {
        let unsynced_write = matches!(self.in_flight, None | Some(Step::Write { sync: false, .. }));
        self.sync_at.filter(|_| self.syncing.is_none() && unsynced_write)
    }

    fn spare_deadline(&self, has_room: bool) -> Option<Moment> {
        let needed_soon = self.flush == Flush::Sync && self.used() > self.capacity / 2;
        let can_grow = self.spare.can_grow(self.budget.segment_bytes_after(self.capacity));
        (has_room && needed_soon && can_grow && self.in_flight.is_none()).then_some(self.idle_at)
    }

    fn used(&self) -> u64 {
        self.written.position - self.base
    }

    fn file(&self) -> FileName {
        self.home.file(FileKind::Log, self.base)
    }
}
