//! The archive's background work, one piece at a time: removing files, writing checkpoints, writing
//! and rebuilding indexes, and compacting.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::compact::Compaction;
use super::generations::Generations;
use super::index::MemoryIndex;
use super::scan::{Found, Scan};
use super::script::{Disk, Outcome, Task, write_synced};
use super::segment::{Index, Segment};
use super::table::Layout;
use super::{Archive, Extent, Unreadable};
use crate::Moment;
use crate::disk::{DiskOp, FileName};
use crate::probe::Mark;

/// How long to wait after the disk refused some of this work. None of it is urgent: the log holds
/// all that it would write.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Upkeep {
    garbage: VecDeque<FileName>,
    /// Segments whose index file is to be written or rebuilt.
    indexes: VecDeque<u64>,
    files: Generations,
    /// The position of each stored checkpoint, older first.
    stored_at: [u64; 2],
    /// The newest checkpoint and its position. A single node drops its bytes once both files hold it.
    newest: (u64, Bytes),
    is_replicated: bool,
    /// Retention is waiting for the older file to catch up.
    wants_both: bool,
    pub(super) busy: Option<Work>,
    /// A compacted segment that is on disk, until the vote file says that it replaces the old one.
    pub(super) compacted: Option<Segment>,
    pub(super) compaction_failed: bool,
    retry_at: Option<Moment>,
}

#[derive(Debug)]
pub(super) enum Work {
    Remove,
    /// With the number of the file.
    Index(u64),
    Checkpoint(u64),
    Rebuild(Box<Rebuild>),
    Compact(Box<Compaction>),
}

#[derive(Debug)]
pub(super) struct Rebuild {
    extent: Extent,
    scan: Scan,
    index: MemoryIndex,
    failure: Option<Unreadable>,
}

impl Upkeep {
    /// Recovery leaves the `newest` checkpoint in both files.
    pub(super) fn new(files: Generations, newest: (u64, Bytes), is_replicated: bool) -> Self {
        let position = newest.0;
        Self {
            garbage: VecDeque::new(),
            indexes: VecDeque::new(),
            files,
            stored_at: [position; 2],
            newest: if is_replicated { newest } else { (position, Bytes::new()) },
            is_replicated,
            wants_both: false,
            busy: None,
            compacted: None,
            compaction_failed: false,
            retry_at: None,
        }
    }

    pub(super) fn remove(&mut self, file: FileName) {
        self.garbage.push_back(file);
    }

    pub(super) fn index_changed(&mut self, segment: u64) {
        self.indexes.push_back(segment);
    }

    /// Replaces any checkpoint that is still waiting for the disk.
    pub(super) fn checkpoint(&mut self, position: u64, packed: Vec<u8>) {
        self.newest = (position, packed.into());
    }

    pub(super) fn latest_checkpoint(&self) -> &(u64, Bytes) {
        &self.newest
    }

    /// Whether a compaction may start: no file of the name that it will use is yet to be removed.
    pub(super) fn is_idle(&self) -> bool {
        self.busy.is_none() && self.garbage.is_empty() && self.indexes.is_empty()
    }

    pub(super) fn take_compacted_index(&mut self, extent: &Extent) -> Option<MemoryIndex> {
        match self
            .compacted
            .take_if(|ready| ready.extent.file_number() == extent.file_number())?
            .index
        {
            Index::Memory(index) => Some(index),
            _ => None,
        }
    }

    fn start(
        &mut self,
        work: Work,
        shard: u8,
        ops: impl IntoIterator<Item = DiskOp>,
        disk: &mut Disk,
    ) {
        self.busy = Some(work);
        disk.run(shard, Task::Upkeep, ops);
    }
}

impl Archive {
    /// Whether a sealed segment's file may go: recovery could do without it, from either checkpoint.
    /// If not, that is seen to, and it is worth asking again after the next piece of upkeep.
    pub(crate) fn release(&mut self, extent: &Extent) -> bool {
        let covered = self.upkeep.stored_at[0] >= extent.end;
        self.upkeep.wants_both |= !covered;
        covered && !self.segment(extent.base).uncut
    }

    /// Whether a segment may hold what is still needed and its index does not list. Its file must
    /// then stay, for an operator to repair.
    pub(crate) fn may_hide_live_records(&self, extent: &Extent) -> bool {
        let mut queues = self.stored.queues.iter();
        extent.lost_rows > 0
            && (extent.timers.is_some_and(|(_, last)| last > self.stored.fired)
                || queues.any(|(key, it)| it.from < extent.end && !self.offsets(*key).is_empty()))
    }

    pub(super) fn older_checkpoint(&self) -> u64 {
        self.upkeep.stored_at[0]
    }

    /// Whether some upkeep will end, as of the last [`turn`](Self::turn).
    pub(crate) fn has_upkeep(&self) -> bool {
        self.upkeep.busy.is_some() || self.upkeep.retry_at.is_some()
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.upkeep.retry_at
    }

    pub(crate) fn turn(&mut self, now: Moment, disk: &mut Disk) {
        let (upkeep, shard) = (&mut self.upkeep, self.home.shard);
        upkeep.retry_at.take_if(|at| *at <= now);
        if upkeep.busy.is_some() {
            return;
        }
        if let Some(file) = upkeep.garbage.pop_front() {
            return upkeep.start(Work::Remove, shard, [DiskOp::Remove(file)], disk);
        }
        if upkeep.retry_at.is_some() {
            return;
        }
        // Indexes first, since each holds memory until it is written, unless space waits to be freed.
        while self.upkeep.busy.is_none()
            && !self.upkeep.wants_both
            && let Some(base) = self.upkeep.indexes.pop_front()
        {
            self.start_on_index(base, now, disk);
        }
        let upkeep = &mut self.upkeep;
        if let (None, (position, packed)) = (&upkeep.busy, &upkeep.newest)
            && upkeep.stored_at[usize::from(!upkeep.wants_both)] < *position
        {
            upkeep.start(Work::Checkpoint(*position), shard, [upkeep.files.write(packed)], disk);
        }
    }

    /// Takes the end of a [`Task::Upkeep`] or a [`Task::Scan`].
    pub(crate) fn complete_upkeep(
        &mut self,
        task: Task,
        outcome: Outcome,
        now: Moment,
        disk: &mut Disk,
    ) {
        let work = self.upkeep.busy.take().expect("work was in flight");
        if let (Err(failure), Work::Index(_) | Work::Checkpoint(_)) = (&outcome, &work) {
            Mark::UpkeepRetried.hit();
            tracing::warn!("{failure}; will try again");
            self.upkeep.retry_at = Some(now + RETRY_AFTER);
        }
        match (work, task) {
            (Work::Index(file), _) => self.index_written(file, outcome.is_ok()),
            (Work::Checkpoint(position), _) if outcome.is_ok() => {
                let upkeep = &mut self.upkeep;
                upkeep.files.written();
                (upkeep.stored_at, upkeep.wants_both) = ([upkeep.stored_at[1], position], false);
                if !upkeep.is_replicated && upkeep.newest.0 == upkeep.stored_at[0] {
                    upkeep.newest.1 = Bytes::new();
                }
            }
            (Work::Rebuild(mut rebuild), Task::Scan { offset }) => {
                let bytes = outcome.map(|mut replies| replies.data()).unwrap_or_else(|failure| {
                    rebuild.failure = Some(Unreadable::Refused(failure.to_string()));
                    Bytes::new()
                });
                rebuild.scan.complete(offset, bytes);
                self.rebuild(rebuild, now, disk);
            }
            (Work::Compact(compaction), _) => {
                self.continue_compaction(compaction, task, outcome, disk)
            }
            (Work::Remove | Work::Checkpoint(_) | Work::Rebuild(_), _) => {}
        }
    }

    fn start_on_index(&mut self, base: u64, now: Moment, disk: &mut Disk) {
        let (home, number) = (self.home, self.segment_number(base));
        let Some(segment) =
            self.stored.sealed.get_mut(number).filter(|segment| segment.extent.base == base)
        else {
            return;
        };
        let extent = segment.extent;
        match &mut segment.index {
            Index::Memory(index) => {
                let (file, bytes) =
                    (extent.index_file(home), index.encode(extent.home(home), base));
                // No later start would cut it again, so a power cut must not take this back.
                let log = extent.file(home);
                let cut =
                    [DiskOp::Truncate { file: log, len: extent.stored_bytes }, DiskOp::Sync(log)];
                let cut = segment.uncut.then_some(cut).into_iter().flatten();
                let ops = cut.chain([DiskOp::Create(file), write_synced(file, 0, bytes)]);
                self.upkeep.start(Work::Index(file.number), home.shard, ops, disk);
            }
            Index::Lost(_) => {
                let (scan, index) = (Scan::of_sealed(home, &extent), MemoryIndex::default());
                self.rebuild(Box::new(Rebuild { extent, scan, index, failure: None }), now, disk);
            }
            Index::File | Index::Unreadable(..) => {}
        }
    }

    fn index_written(&mut self, file: u64, succeeded: bool) {
        let segment = self.segment_mut(file);
        if segment.extent.file_number() != file {
            return;
        }
        segment.uncut = false;
        if succeeded {
            segment.index = Index::File;
        } else {
            let base = segment.extent.base;
            self.upkeep.index_changed(base);
        }
    }

    /// Indexes what has been read. Damaged entries leave gaps, which readers are then told of.
    fn rebuild(&mut self, mut rebuild: Box<Rebuild>, now: Moment, disk: &mut Disk) {
        let extent = rebuild.extent;
        while rebuild.failure.is_none() {
            match rebuild.scan.next(disk) {
                Found::Intact(entry) => {
                    entry.records().for_each(|(span, record)| {
                        rebuild.index.add(span, &record, extent.generation > 0)
                    });
                }
                Found::Broken(_) => {}
                Found::Pending | Found::End => break,
            }
        }
        if rebuild.scan.has_reads_in_flight() {
            self.upkeep.busy = Some(Work::Rebuild(rebuild));
            return;
        }
        if self.segment(extent.base).extent.file_number() != extent.file_number() {
            return;
        }
        let rows = |layout: Layout| layout.rows.iter().sum::<u32>();
        let lost_rows =
            (extent.lost_rows + rows(extent.layout)).saturating_sub(rows(rebuild.index.layout()));
        if rebuild.failure.is_none() && lost_rows > 0 && self.suspect(extent.base) {
            rebuild.failure = Some(Unreadable::being_repaired());
        }
        let home = self.home;
        let segment = self.segment_mut(extent.base);
        let index = match rebuild.failure {
            Some(failure) => Index::Unreadable(failure, now + RETRY_AFTER),
            None => {
                Mark::IndexRebuilt.hit();
                segment.extent.lost_rows = lost_rows;
                if segment.extent.lost_rows > 0 {
                    tracing::error!(
                        "{} is damaged: some of its messages or timers are lost",
                        extent.file(home)
                    );
                }
                segment.extent.layout = rebuild.index.layout();
                Index::Memory(rebuild.index)
            }
        };
        if let Index::Lost(waiters) = std::mem::replace(&mut segment.index, index) {
            self.woken.extend(waiters);
        }
        self.pages.clear();
        self.segments_changed();
        self.upkeep.index_changed(extent.base);
    }
}
