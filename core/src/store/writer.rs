//! Puts entries on disk: one write in flight, into segments that are started on demand.

use std::collections::VecDeque;
use std::time::Duration;

use super::aligned::zeros;
use super::entry::{Placed, Tip};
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

/// A synced write that grows its file takes twice as long. So a small one is followed by zeros, over
/// which the next ones go. A large one would lose more to its zeros than it gained.
const SMALL_WRITE_BYTES: u64 = 64 * 1024;

/// Well under the 1,024 buffers that one vectored write may have.
const MAX_ENTRIES_PER_WRITE: usize = 64;

/// The most in one write, unless it is a single entry.
pub(super) const MAX_WRITE_BYTES: u64 = 16 * 1024 * 1024;

/// How a piece of the log's disk work ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    Fine,
    /// The disk was full. Everything that was not committed has been dropped.
    Abandoned,
}

#[derive(Debug)]
pub(super) struct Proposal {
    pub(super) placed: Placed,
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
    /// How much of its file is known to exist. A wrong guess costs only time.
    file_len: u64,
    /// Later segments that may have a file: one whose start failed, or whose entries were replaced.
    /// Recovery would look for the next entry there, so they go before anything is written.
    strays: Vec<u64>,
    /// The earlier segments whose entries may yet be replaced.
    earlier: VecDeque<u64>,
    /// The newest stray's file is gone, and the directory is yet to be synced.
    is_stray_removed: bool,
    /// The proposals being written, then those that wait.
    queue: VecDeque<Proposal>,
    in_flight: Option<Step>,
    started_at: Moment,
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
    RemoveStray,
    ForgetStray,
    Write { entries: usize, sync: bool },
}

impl Writer {
    /// Goes on from `tip`, up to which the log is durable. `segments` are those from the last applied
    /// entry's on, and the last has a file of `file_len` bytes.
    pub(super) fn new(
        home: Home,
        flush: Flush,
        budget: Budget,
        (mut segments, file_len): (VecDeque<u64>, u64),
        tip: Tip,
        spare: Spare,
    ) -> Self {
        Self {
            home,
            flush,
            budget,
            base: segments.pop_back().expect("the log ends in a segment"),
            capacity: budget.segment_bytes_after(file_len / 2),
            file_len,
            strays: Vec::new(),
            earlier: segments,
            is_stray_removed: false,
            queue: VecDeque::new(),
            in_flight: None,
            started_at: Moment::ZERO,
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

    /// Goes back to an earlier end, after which other entries are to be written.
    pub(super) fn rewind(&mut self, tip: Tip) {
        assert!(self.queue.is_empty() && self.flush == Flush::Sync);
        (self.written, self.durable) = (tip, tip.position);
        self.leave_segments_after(tip.position);
    }

    pub(super) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(super) fn stalled_for(&self, now: Moment) -> Duration {
        self.in_flight.map_or(Duration::ZERO, |_| now - self.started_at)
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

    pub(super) fn sync_now(&mut self) {
        self.sync_at = self.sync_at.map(|_| Moment::ZERO);
    }

    pub(super) fn drop_unwritten(&mut self) {
        assert!(self.in_flight.is_none());
        self.queue.clear();
    }

    pub(super) fn retire(&mut self, segment: FileName, len: u64, has_room: bool, disk: &mut Disk) {
        // A roll may not have renamed the spare yet, and would take this one along under that name.
        let is_rolling = matches!(self.in_flight, Some(Step::Roll));
        let worth_keeping = has_room && !is_rolling && len <= 2 * self.capacity;
        self.spare.offer(segment, len, worth_keeping, disk);
    }

    /// Starts the next write, if none is in flight.
    pub(super) fn write(&mut self, now: Moment, has_room: bool, disk: &mut Disk) {
        let Some(first) = self.queue.front().filter(|_| self.in_flight.is_none()) else { return };
        let (segment, start) = (first.placed.segment, first.placed.entry.header.position);
        // Entries that are known to be committed are never replaced.
        let committed = first.placed.entry.header.durable;
        while self.earlier.get(1).is_some_and(|next| *next < committed) {
            self.earlier.pop_front();
        }
        self.started_at = now;
        self.leave_segments_after(segment);
        if let Some(&stray) = self.strays.iter().max() {
            Mark::StraySegmentRemoved.hit();
            let (step, op) = match std::mem::take(&mut self.is_stray_removed) {
                false => (Step::RemoveStray, DiskOp::Remove(self.home.file(FileKind::Log, stray))),
                true => (Step::ForgetStray, DiskOp::SyncDirectory),
            };
            self.in_flight = Some(step);
            return disk.run(self.home.shard, Task::LogWrite, [op]);
        }
        if segment != self.base {
            return self.roll(disk);
        }
        let fitting = self.queue.iter().take(MAX_ENTRIES_PER_WRITE).take_while(
            |Proposal { placed, .. }| {
                placed.segment == segment && placed.entry.tip().position - start <= MAX_WRITE_BYTES
            },
        );
        let (offset, proposals) = (self.used(), self.queue.range(..fitting.count().max(1)));
        let direct = self.flush == Flush::Sync;
        let sync = direct || proposals.clone().any(|proposal| proposal.must_sync);
        // Of two syncs at once, only one is sure to hear of a failure.
        if sync && self.syncing.is_some() {
            return;
        }
        let mut chunks: Vec<_> =
            proposals.map(|proposal| proposal.placed.entry.bytes.clone()).collect();
        self.in_flight = Some(Step::Write { entries: chunks.len(), sync });
        let len: u64 = chunks.iter().map(|chunk| chunk.len() as u64).sum();
        let grows = (self.file_len + 1..self.capacity).contains(&(offset + len));
        if direct && has_room && grows && len <= SMALL_WRITE_BYTES {
            Mark::ZerosAhead.hit();
            let ahead = zeros(self.capacity - offset - len);
            self.file_len = offset + len + ahead.len() as u64;
            chunks.push(ahead);
        }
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

    /// Takes the end of a [`Task::LogWrite`], and tells whether the disk had room for it.
    pub(super) fn complete_write(&mut self, outcome: Outcome, now: Moment) -> Result<bool, Fatal> {
        let step = self.in_flight.take().expect("a write was in flight");
        self.idle_at = self.idle_at.max(now + IDLE_AFTER);
        if let Err(failure) = outcome {
            failure.tolerate_full()?;
            self.strays.extend(matches!(step, Step::Roll).then_some(self.written.position));
            return Ok(false);
        }
        match step {
            Step::RemoveStray => self.is_stray_removed = true,
            Step::ForgetStray => {
                let newest = self.strays.iter().max().copied();
                self.strays.retain(|stray| Some(*stray) != newest);
            }
            Step::Roll => {
                self.capacity = self.budget.segment_bytes_after(self.used());
                self.earlier.push_back(std::mem::replace(&mut self.base, self.written.position));
                (self.durable, self.sync_at) = (self.written.position, None);
            }
            Step::Write { entries, sync } => {
                let last = self.queue.drain(..entries).next_back().expect("it had an entry");
                self.written = last.placed.entry.tip();
                if sync {
                    (self.durable, self.sync_at) = (self.written.position, None);
                } else {
                    self.sync_at.get_or_insert(now + ASYNC_SYNC_AFTER);
                }
            }
        }
        Ok(true)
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
        let (make, file_len) = self.spare.take().map_or((DiskOp::Create(to), 0), |(from, len)| {
            Mark::SpareUsed.hit();
            (DiskOp::Rename { from, to }, len)
        });
        self.file_len = file_len;
        let ops = [
            unsynced.then_some(DiskOp::Sync(self.file())),
            Some(make),
            (!Bug::SkipDirectorySync.is_planted()).then_some(DiskOp::SyncDirectory),
        ];
        self.in_flight = Some(Step::Roll);
        disk.run(self.home.shard, Task::LogWrite, ops.into_iter().flatten());
    }

    fn leave_segments_after(&mut self, position: u64) {
        while self.base > position {
            let before = self.earlier.pop_back().expect("a committed entry is not replaced");
            self.strays.push(std::mem::replace(&mut self.base, before));
        }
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
