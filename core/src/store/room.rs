//! Whether the file system has room for another send.

use std::time::Duration;

use bytes::Bytes;

use super::script::{Disk, Outcome, Task, write_synced};
use super::{Budget, Home, Listing};
use crate::Moment;
use crate::disk::{BLOCK_BYTES, DiskOp, FileKind, FileName};
use crate::probe::Mark;

/// How often a full disk is measured again.
const REMEASURE_AFTER: Duration = Duration::from_millis(500);

/// Watches the file system, which others can fill whatever our budget says. It keeps a reserve file
/// and gives that up when a write fails, so that offsets can still be committed.
#[derive(Debug)]
pub(crate) struct Room {
    budget: Budget,
    reserve: FileName,
    has_reserve: bool,
    /// A measurement, or work on the reserve, is in flight.
    busy: bool,
    /// A write failed since the work in flight began.
    must_release: bool,
    full: bool,
    measured_at_position: u64,
    measure_at: Option<Moment>,
}

impl Room {
    pub(crate) fn new(home: Home, budget: Budget, files: &Listing) -> Self {
        let reserve = home.file(FileKind::Reserve, 0);
        Self {
            budget,
            reserve,
            has_reserve: files.get(&reserve).is_some_and(|&len| len >= budget.reserve_bytes),
            busy: false,
            must_release: false,
            full: false,
            measured_at_position: 0,
            measure_at: Some(Moment::ZERO),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full
    }

    /// Whether even the reserve is gone, so that only the smallest records should be written.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.full && (self.must_release || !self.has_reserve)
    }

    pub(crate) fn write_failed(&mut self) {
        self.must_release = true;
        self.set_full(true);
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.measure_at.filter(|_| !self.busy)
    }

    pub(crate) fn turn(&mut self, log_end: u64, now: Moment, disk: &mut Disk) {
        if self.busy {
            return;
        }
        let step = (self.budget.free_floor_bytes / 4).max(BLOCK_BYTES as u64);
        if std::mem::take(&mut self.must_release) {
            (self.busy, self.has_reserve) = (true, false);
            disk.run(self.reserve.shard, Task::Reserve, [DiskOp::Remove(self.reserve)]);
        } else if log_end >= self.measured_at_position + step
            || self.measure_at.is_some_and(|at| at <= now)
        {
            (self.busy, self.measured_at_position) = (true, log_end);
            disk.run(self.reserve.shard, Task::FreeSpace, [DiskOp::FreeSpace]);
        }
    }

    pub(crate) fn complete(&mut self, task: Task, outcome: Outcome, now: Moment, disk: &mut Disk) {
        self.busy = false;
        match (task, outcome) {
            (_, Err(_)) => self.has_reserve &= task != Task::Reserve,
            (Task::FreeSpace, Ok(mut replies)) if !self.must_release => {
                let missing = if self.has_reserve { 0 } else { self.budget.reserve_bytes };
                self.set_full(replies.free_bytes() < self.budget.free_floor_bytes + missing);
                if !self.full && !self.has_reserve {
                    (self.busy, self.has_reserve) = (true, true);
                    let zeros = Bytes::from(vec![0; missing as usize]);
                    let ops = [DiskOp::Create(self.reserve), write_synced(self.reserve, 0, zeros)];
                    disk.run(self.reserve.shard, Task::Reserve, ops);
                }
            }
            _ => {}
        }
        self.measure_at = (self.full || !self.has_reserve).then(|| now + REMEASURE_AFTER);
    }

    fn set_full(&mut self, full: bool) {
        let shard = self.reserve.shard;
        match (std::mem::replace(&mut self.full, full), full) {
            (false, true) => tracing::error!(shard, "the disk is full: refusing sends"),
            (true, false) => {
                Mark::DiskHasRoomAgain.hit();
                tracing::info!(shard, "the disk has room again: accepting sends");
            }
            _ => {}
        }
    }
}
