//! The archive's background work, one piece at a time: writing, rebuilding and removing index
//! files, and writing checkpoints.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::archive::Index;
use super::generations::Generations;
use super::index::MemoryIndex;
use super::scan::{Found, Scan};
use super::script::{Disk, Outcome, Task, write_synced};
use super::{Archive, Logged, Unreadable};
use crate::Moment;
use crate::disk::{DiskOp, FileKind};
use crate::probe::Mark;

/// How long to wait after the disk refused some of this work. None of it is urgent: the log holds
/// all that it would write.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Upkeep {
    /// Segments whose index file is to be written, rebuilt or removed.
    indexes: VecDeque<u64>,
    files: Generations,
    /// The position of each stored checkpoint, older first.
    stored_at: [u64; 2],
    /// The newest checkpoint and its position, until both files hold it.
    newest: Option<(u64, Vec<u8>)>,
    /// Retention is waiting for the older file to catch up.
    wants_both: bool,
    busy: Option<Work>,
    retry_at: Option<Moment>,
}

#[derive(Debug)]
enum Work {
    Index(u64),
    Checkpoint(u64),
    Rebuild(Box<Rebuild>),
}

#[derive(Debug)]
struct Rebuild {
    scan: Scan,
    index: MemoryIndex,
    failure: Option<Unreadable>,
}

impl Upkeep {
    /// Recovery leaves both checkpoint files at `position`.
    pub(super) fn new(files: Generations, position: u64) -> Self {
        Self {
            indexes: VecDeque::new(),
            files,
            stored_at: [position; 2],
            newest: None,
            wants_both: false,
            busy: None,
            retry_at: None,
        }
    }

    pub(super) fn index_changed(&mut self, segment: u64) {
        self.indexes.push_back(segment);
    }

    /// Replaces any checkpoint that is still waiting for the disk.
    pub(super) fn checkpoint(&mut self, position: u64, packed: Vec<u8>) {
        self.newest = Some((position, packed));
    }

    fn write_checkpoint(&mut self, shard: u8, disk: &mut Disk) {
        if let Some((position, packed)) = &self.newest
            && (self.stored_at[1] < *position || self.wants_both)
        {
            self.busy = Some(Work::Checkpoint(*position));
            disk.run(shard, Task::Upkeep, [self.files.write(packed)]);
        }
    }
}

impl Archive {
    /// Whether the oldest segment may go: recovery could do without it, from either checkpoint. If
    /// not, that is seen to, and it is worth asking again after the next piece of upkeep.
    pub(crate) fn release_oldest(&mut self) -> bool {
        let oldest = self.segment_at(0);
        let (uncut, covered) = (oldest.uncut, self.upkeep.stored_at[0] >= oldest.base + oldest.len);
        self.upkeep.wants_both |= !covered;
        covered && !uncut
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.upkeep.retry_at
    }

    pub(crate) fn turn(&mut self, now: Moment, disk: &mut Disk) {
        self.upkeep.retry_at.take_if(|at| *at <= now);
        if self.upkeep.retry_at.is_some() {
            return;
        }
        if self.upkeep.busy.is_none() {
            self.upkeep.write_checkpoint(self.home.shard, disk);
        }
        while self.upkeep.busy.is_none()
            && let Some(base) = self.upkeep.indexes.pop_front()
        {
            self.start_on_index(base, now, disk);
        }
    }

    pub(crate) fn complete_upkeep(&mut self, outcome: Outcome, now: Moment) {
        let work = self.upkeep.busy.take().expect("work was in flight");
        if let Err(failure) = &outcome {
            Mark::UpkeepRetried.hit();
            tracing::warn!("{failure}; will try again");
            self.upkeep.retry_at = Some(now + RETRY_AFTER);
        }
        match (work, outcome.is_ok()) {
            (Work::Index(base), written) => {
                let Some(segment) = self.sealed_mut(base) else { return };
                segment.uncut = false;
                if written {
                    segment.index = Index::File;
                } else {
                    self.upkeep.index_changed(base);
                }
            }
            (Work::Checkpoint(position), true) => {
                let upkeep = &mut self.upkeep;
                upkeep.files.written();
                upkeep.stored_at = [upkeep.stored_at[1], position];
                upkeep.newest.take_if(|(newest, _)| *newest == upkeep.stored_at[0]);
                upkeep.wants_both = false;
            }
            (Work::Checkpoint(_), false) => {}
            (Work::Rebuild(_), _) => unreachable!("a rebuild only reads"),
        }
    }

    pub(crate) fn complete_scan(
        &mut self,
        offset: u64,
        outcome: Outcome,
        now: Moment,
        disk: &mut Disk,
    ) {
        let Some(Work::Rebuild(mut rebuild)) = self.upkeep.busy.take() else {
            unreachable!("only a rebuild scans")
        };
        let bytes = outcome.map(|mut replies| replies.data()).unwrap_or_else(|failure| {
            rebuild.failure = Some(Unreadable(failure.to_string()));
            Bytes::new()
        });
        rebuild.scan.complete(offset, bytes);
        self.rebuild(rebuild, now, disk);
    }

    fn start_on_index(&mut self, base: u64, now: Moment, disk: &mut Disk) {
        let home = self.home;
        let file = home.file(FileKind::Index, base);
        let Some(segment) = self.sealed_mut(base) else {
            return disk.run(home.shard, Task::Aside, [DiskOp::Remove(file)]);
        };
        match &mut segment.index {
            Index::Memory(index) => {
                let cut =
                    DiskOp::Truncate { file: home.file(FileKind::Log, base), len: segment.len };
                let write = [DiskOp::Create(file), write_synced(file, 0, index.encode(home, base))];
                let ops = segment.uncut.then_some(cut).into_iter().chain(write);
                self.upkeep.busy = Some(Work::Index(base));
                disk.run(home.shard, Task::Upkeep, ops);
            }
            Index::Lost(_) => {
                let scan = Scan::new(home, base, segment.len);
                self.rebuild(
                    Box::new(Rebuild { scan, index: MemoryIndex::default(), failure: None }),
                    now,
                    disk,
                );
            }
            Index::File | Index::Unreadable(..) => {}
        }
    }

    /// Indexes what has been read. Damaged entries leave gaps, which readers are then told of.
    fn rebuild(&mut self, mut rebuild: Box<Rebuild>, now: Moment, disk: &mut Disk) {
        let base = rebuild.scan.base();
        while rebuild.failure.is_none() {
            match rebuild.scan.next(disk) {
                Found::Intact(entry) => entry.records().for_each(|record| {
                    if let Logged::Message(message) = record {
                        rebuild.index.push(message.queue, message.row);
                    }
                }),
                Found::Broken(_) => {}
                Found::Pending | Found::End => break,
            }
        }
        if rebuild.scan.has_reads_in_flight() {
            self.upkeep.busy = Some(Work::Rebuild(rebuild));
            return;
        }
        let Some(segment) = self.sealed_mut(base) else { return };
        let index = match rebuild.failure {
            Some(failure) => Index::Unreadable(failure, now + RETRY_AFTER),
            None => {
                Mark::IndexRebuilt.hit();
                segment.layout = rebuild.index.layout();
                Index::Memory(rebuild.index)
            }
        };
        if let Index::Lost(waiters) = std::mem::replace(&mut segment.index, index) {
            self.woken.extend(waiters);
        }
        self.pages.clear();
        self.count_sealed_bytes();
        self.upkeep.index_changed(base);
    }
}
