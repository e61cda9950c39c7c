//! Copies what is still needed of a mostly dead segment into a smaller file, so that one stuck queue
//! or far timer holds only its own bytes.
//!
//! The copy has the log's format, so everything that reads a segment reads it too. Its records keep
//! their locators, and its index finds them by those.

use std::collections::BTreeSet;

use bytes::BufMut;

use super::batch::Batch;
use super::entry::{Entry, Tip};
use super::scan::{Found, Scan};
use super::script::{Disk, Outcome, Task};
use super::segment::Segment;
use super::upkeep::Work;
use super::{Archive, Extent, Logged, Placement, record};
use crate::disk::DiskOp;
use crate::probe::{Bug, Mark};

const ENTRY_BYTES: usize = 1024 * 1024;

/// How a compaction stands.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Compacting {
    /// Ask again after the next piece of upkeep.
    Later,
    /// The copy is durable. It replaces the segment once the vote file says so.
    Done(Extent),
    /// Not in this pass.
    Impossible,
}

#[derive(Debug)]
pub(super) struct Compaction {
    from: Extent,
    scan: Scan,
    /// How much of the old file has been found intact.
    scanned_bytes: u64,
    undecided: BTreeSet<u64>,
    to: Segment,
    batch: Batch,
    tip: Tip,
    unwritten: Vec<Entry>,
    is_writing: bool,
    is_complete: bool,
    failure: Option<String>,
}

impl Archive {
    /// Compacts a released segment. `undecided` gives the locators of the half messages in it that
    /// are still needed.
    pub(crate) fn compact(
        &mut self,
        from: &Extent,
        undecided: impl Iterator<Item = u64>,
        disk: &mut Disk,
    ) -> Compacting {
        match &self.upkeep.compacted {
            Some(ready) if ready.extent.base == from.base => return Compacting::Done(ready.extent),
            _ if std::mem::take(&mut self.upkeep.compaction_failed) => {
                return Compacting::Impossible;
            }
            _ if self.segment(from.base).is_damaged => return Compacting::Impossible,
            _ if !self.upkeep.is_idle() => return Compacting::Later,
            _ => {}
        }
        let mut to = Segment::empty(from.base, from.generation + 1);
        to.extent.end = from.end;
        disk.run(self.home.shard, Task::Upkeep, [DiskOp::Create(to.extent.file(self.home))]);
        self.upkeep.busy = Some(Work::Compact(Box::new(Compaction {
            from: *from,
            scan: Scan::of_sealed(self.home, from),
            scanned_bytes: 0,
            undecided: undecided.collect(),
            batch: Batch::new(to.extent.home(self.home), ENTRY_BYTES, 0),
            tip: Tip { position: from.base, ..Tip::default() },
            to,
            unwritten: Vec::new(),
            is_writing: true,
            is_complete: false,
            failure: None,
        })));
        Compacting::Later
    }

    pub(super) fn continue_compaction(
        &mut self,
        mut job: Box<Compaction>,
        task: Task,
        outcome: Outcome,
        disk: &mut Disk,
    ) {
        job.failure = job.failure.or(outcome.as_ref().err().map(ToString::to_string));
        match task {
            Task::Scan { offset } => job
                .scan
                .complete(offset, outcome.map(|mut replies| replies.data()).unwrap_or_default()),
            _ => job.is_writing = false,
        }
        if !job.is_writing && !job.is_complete && job.failure.is_none() {
            self.copy(&mut job, disk);
        }
        if job.is_writing || job.scan.has_reads_in_flight() {
            self.upkeep.busy = Some(Work::Compact(job));
        } else if let Some(failure) = job.failure {
            tracing::warn!("cannot compact {}: {failure}", job.from.file(self.home));
            self.upkeep.remove(job.to.extent.file(self.home));
            self.upkeep.compaction_failed = true;
        } else {
            Mark::SegmentCompacted.hit();
            self.upkeep.compacted = Some(job.to);
        }
    }

    /// Copies from what has been read, until there is something to write.
    fn copy(&mut self, job: &mut Compaction, disk: &mut Disk) {
        while job.unwritten.is_empty() && !job.is_complete {
            match job.scan.next(disk) {
                Found::Pending => return,
                Found::Broken(_) => {}
                Found::Intact(entry) => {
                    job.scanned_bytes += entry.bytes.len() as u64;
                    for (_, record) in entry.frames() {
                        if self.is_needed(&Logged::read(record), &job.undecided) {
                            job.keep(record);
                        }
                    }
                }
                Found::End => {
                    job.seal();
                    job.is_complete = true;
                }
            }
        }
        let is_damaged = job.is_complete && job.scanned_bytes != job.from.stored_bytes;
        if is_damaged || job.to.extent.stored_bytes >= job.from.stored_bytes {
            self.segment_mut(job.from.base).is_damaged = true;
            if is_damaged {
                self.suspect(job.from.base);
            }
            job.failure =
                Some(if is_damaged { "it is damaged" } else { "it would not shrink" }.into());
            return;
        }
        let (file, offset) =
            (job.to.extent.file(self.home), job.unwritten[0].header.position - job.from.base);
        let chunks = job.unwritten.drain(..).map(|entry| entry.bytes).collect();
        let write = DiskOp::Write { file, offset, chunks, direct: false, sync: job.is_complete };
        job.is_writing = true;
        disk.run(
            self.home.shard,
            Task::Upkeep,
            [write].into_iter().chain(job.is_complete.then_some(DiskOp::SyncDirectory)),
        );
    }

    fn is_needed(&self, record: &Logged, undecided: &BTreeSet<u64>) -> bool {
        match (record, record.timer_key()) {
            (_, Some(key)) => key > self.stored.fired && !Bug::CompactionDropsTimers.is_planted(),
            (Logged::Message(stored), _) if stored.placement == Placement::Queue => {
                self.offsets(stored.queue()).contains(&stored.message.queue_offset)
            }
            (Logged::Message(half), _) => undecided.contains(&half.message.locator),
            _ => false,
        }
    }
}

impl Compaction {
    fn keep(&mut self, record: &[u8]) {
        if !self.batch.has_room(record.len()) {
            if self.batch.len() > 0 {
                self.seal();
            }
            self.batch.make_room(record.len());
        }
        let (kind, payload) = record::contents(record);
        self.batch.push(self.tip, kind, |out, _| out.put_slice(payload));
    }

    fn seal(&mut self) {
        let entry = self.batch.seal(self.tip, 0, 0, 0);
        entry.records().for_each(|(span, record)| self.to.add(span, &record));
        self.tip = entry.tip();
        self.to.extent.stored_bytes = self.tip.position - self.from.base;
        self.unwritten.push(entry);
    }
}
