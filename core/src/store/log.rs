//! The write side of a shard: append, propose, persist, commit.
//!
//! Group commit has no timer. Records gather in the open batch for as long as the write before them
//! takes, so a lone send waits for nothing and a flood makes large entries.

use bytes::BufMut;

use super::batch::Batch;
use super::consensus::Consensus;
use super::entry::{Placed, Tip};
use super::gossip::Parcel;
use super::record::{Kind, PREFIX_BYTES};
use super::script::{Disk, Outcome, Task};
use super::vote::{RETRY_AFTER, Replaced, Revision, VoteFile};
use super::writer::{Proposal, Writer, Written};
use super::{Archive, Budget, Extent, Home, Recall, Wrapping};
use crate::disk::FileName;
use crate::probe::Mark;
use crate::wire::Record;
use crate::{Fatal, Moment, Now};

pub(crate) struct Log {
    pub(super) home: Home,
    pub(super) budget: Budget,
    batch: Batch,
    /// Whether the open batch is to be synced whatever the flush setting.
    must_sync: bool,
    /// The end of the last entry, where the open batch will go.
    proposed: Tip,
    /// That entry's segment, and how large it may grow.
    segment: (u64, u64),
    /// The next entry starts a segment, however full this one is.
    roll_due: bool,
    pub(super) consensus: Consensus,
    pub(super) writer: Writer,
    pub(super) vote: VoteFile,
    replacing: Option<Replacing>,
    /// What is ready for other replicas.
    pub(super) parcels: Vec<Parcel>,
    /// The wall clock at the last turn, which stamps entries.
    wall_ms: i64,
    /// The last write found the disk full.
    stuck: bool,
}

/// A segment whose file is to go. First the records that made it needless must be on disk, and then
/// the vote file must say so.
#[derive(Debug)]
struct Replacing {
    replaced: Replaced,
    needs_durable: u64,
    revision: Option<Revision>,
}

impl Log {
    pub(super) fn open(
        home: Home,
        budget: Budget,
        consensus: Consensus,
        writer: Writer,
        vote: VoteFile,
        now: Now,
    ) -> Self {
        let (proposed, base) = consensus.last();
        let mut log = Self {
            home,
            budget,
            batch: Batch::new(home, budget.entry_bytes, budget.tail_cache_bytes),
            must_sync: false,
            proposed,
            segment: (base, writer.capacity()),
            roll_due: false,
            consensus,
            writer,
            vote,
            replacing: None,

            parcels: Vec::new(),
            wall_ms: now.wall_ms,
            stuck: false,
        };
        log.consensus.turn(0, now.monotonic);
        log.follow_consensus(now.monotonic);
        log
    }

    /// Makes sure that the next `len` bytes of records go into one entry, and so commit together.
    pub(crate) fn reserve(&mut self, len: usize, now: Now) {
        self.wall_ms = now.wall_ms;
        if !self.batch.has_room(len) {
            if self.batch.len() > 0 {
                self.propose();
            }
            self.batch.make_room(len);
        }
    }

    /// Appends a message, for which room was reserved, and gives it its locator.
    #[inline]
    pub(crate) fn append_message(&mut self, wrapping: &Wrapping, message: &mut Record) {
        self.batch.push(self.proposed, wrapping.kind(), |out, position| {
            message.locator = self.home.locator(position);
            wrapping.write(message, out);
        });
    }

    pub(crate) fn append_recall(&mut self, recall: Recall, now: Now) {
        self.reserve(PREFIX_BYTES + Recall::PAYLOAD_BYTES, now);
        self.batch.push(self.proposed, Kind::Recall, |out, _| recall.write(out));
    }

    pub(crate) fn append_control(&mut self, packed: &[u8], now: Now) {
        assert!(self.consensus.is_leader(), "only a leader logs");
        self.reserve(PREFIX_BYTES + packed.len(), now);
        self.batch.push(self.proposed, Kind::Control, |out, _| out.put_slice(packed));
    }

    /// The locator of the record at `position`.
    pub(crate) fn locator(&self, position: u64) -> u64 {
        self.home.locator(position)
    }

    /// Has the open batch synced before it commits, whatever the flush setting.
    pub(crate) fn insist_on_sync(&mut self) {
        self.must_sync = true;
    }

    /// Everything appended so far is committed once the archive has reached this position.
    pub(crate) fn end(&self) -> u64 {
        self.proposed.position + self.batch.len() as u64
    }

    /// Whether the next turn will start a write anyway, which more records could join for free.
    pub(crate) fn is_about_to_write(&self) -> bool {
        self.batch.len() > 0 && !self.writer.is_writing()
    }

    /// Ends the segment at `base`, so that it can be checkpointed and expire.
    pub(crate) fn end_segment(&mut self, base: u64) {
        self.roll_due |= base == self.segment.0;
        if self.roll_due && self.batch.len() == 0 {
            self.propose();
        }
    }

    /// Starts to note that the segment at `base` is deleted, or gives way to its compacted form.
    pub(crate) fn replace(&mut self, base: u64, compacted: Option<Extent>) {
        let replaced = Replaced { base, compacted, known_after: u64::MAX };
        let needs_durable = self.consensus.applied().position;
        self.replacing = Some(Replacing { replaced, needs_durable, revision: None });
        self.writer.sync_now();
    }

    /// Carries out a replacement that no crash can take back, and tells whether there was one.
    pub(crate) fn finish_replacing(
        &mut self,
        archive: &mut Archive,
        has_room: bool,
        disk: &mut Disk,
    ) -> bool {
        let is_noted = |it: &mut Replacing| it.revision.is_some_and(|it| self.vote.has_stored(it));
        let Some(Replacing { replaced, .. }) = self.replacing.take_if(is_noted) else {
            return false;
        };
        let noted = &mut self.vote.get_mut().replaced;
        noted.last_mut().expect("it was noted").known_after = archive.end();
        noted.retain(|old| archive.older_checkpoint() <= old.known_after);
        if let Some((file, len)) = archive.replace(replaced.base, replaced.compacted) {
            self.retire(file, len, has_room, disk);
        }
        true
    }

    /// Disposes of a segment that the archive no longer needs.
    fn retire(&mut self, segment: FileName, len: u64, has_room: bool, disk: &mut Disk) {
        self.writer.retire(segment, len, has_room, disk);
    }

    /// The next committed entry. All must be taken before the next [`turn`](Self::turn).
    pub(crate) fn poll_committed(&mut self) -> Option<Placed> {
        self.consensus.poll_committed()
    }

    pub(crate) fn turn(&mut self, now: Now, has_room: bool, disk: &mut Disk) {
        self.wall_ms = now.wall_ms;
        if self.is_about_to_write() {
            self.propose();
        }
        let durable = self.durable();
        self.vote.note_durable(durable, now.monotonic);
        if let Some(Replacing { replaced, needs_durable, revision: revision @ None }) =
            &mut self.replacing
            && *needs_durable <= durable
        {
            self.vote.get_mut().replaced.push(*replaced);
            *revision = Some(self.vote.store(now.monotonic));
        }
        self.vote.turn(now.monotonic, disk);
        if self.vote.is_cast() {
            self.writer.write(now.monotonic, has_room, disk);
        }
        self.writer.tend(now.monotonic, has_room, disk);
    }

    pub(crate) fn deadline(&self, has_room: bool) -> Option<Moment> {
        let (vote, consensus) = (self.vote.deadline(), self.consensus.deadline());
        Moment::earliest([vote, consensus, self.writer.deadline(has_room)])
    }

    pub(crate) fn complete(
        &mut self,
        task: Task,
        outcome: Outcome,
        now: Moment,
    ) -> Result<Written, Fatal> {
        let mut full = false;
        match task {
            Task::LogWrite => {
                let before = self.writer.written();
                full = !self.writer.complete_write(outcome, now)?;
                if self.writer.written() != before {
                    self.stuck = false;
                    self.consensus.persisted(self.writer.written());
                }
            }
            Task::LogSync => self.writer.complete_sync(outcome)?,
            Task::Spare => self.writer.complete_spare(outcome, now),
            Task::Vote => {
                let is_stored = self.vote.complete(outcome, now)?;
                self.stuck |= !is_stored;
                full = !is_stored && !self.vote.is_cast() && !self.writer.is_writing();
            }
            _ => unreachable!("{task:?} is not the log's"),
        }
        if !full {
            return Ok(Written::Fine);
        }
        self.abandon(now);
        Ok(Written::Abandoned)
    }

    /// Hurries what is left to disk for a clean stop, and tells whether it is all there.
    pub(crate) fn settle(&mut self, now: Moment) -> bool {
        self.writer.sync_now();
        let synced = self.writer.durable() == self.writer.written().position;
        if self.stuck {
            return synced;
        }
        let written = self.batch.len() == 0 && !self.writer.has_unwritten();
        if written && synced {
            self.vote.note_durable(self.durable(), now);
            self.vote.hurry();
        }
        written && synced && self.vote.is_settled()
    }

    /// The bytes that were appended and are not yet applied.
    pub(crate) fn buffered_bytes(&self) -> usize {
        (self.end() - self.consensus.applied().position) as usize
    }

    /// Acts on a change of the term, the vote or the role. The vote is written from `at` on.
    pub(super) fn follow_consensus(&mut self, at: Moment) {
        self.vote.cast(self.consensus.ballot(), at);
        if let floor @ Some(_) = &mut self.vote.get_mut().floor {
            *floor = self.consensus.floor();
        }
        if !self.consensus.is_leader() {
            self.drop_batch();
        } else if self.consensus.has_just_won() {
            self.propose();
        }
    }

    pub(super) fn set_clock(&mut self, now: Now) {
        self.wall_ms = now.wall_ms;
    }

    /// Forgets the records that have not been proposed.
    pub(super) fn drop_batch(&mut self) {
        self.batch.clear();
        (self.must_sync, self.roll_due) = (false, false);
    }

    /// Has an entry written that consensus has taken. It may replace some that are on disk.
    pub(super) fn write(&mut self, placed: Placed) {
        self.proposed = placed.entry.tip();
        self.enter_segment(placed.segment);
        self.writer.push(Proposal { placed, must_sync: std::mem::take(&mut self.must_sync) });
    }

    /// The position up to which the log is committed, and on this disk.
    fn durable(&self) -> u64 {
        self.writer.durable().min(self.consensus.applied().position)
    }

    fn propose(&mut self) {
        let (term, _) = self.consensus.ballot();
        let entry = self.batch.seal(self.proposed, term, self.durable(), self.wall_ms);
        let ((base, capacity), position) = (self.segment, self.proposed.position);
        let rolls = std::mem::take(&mut self.roll_due) || entry.tip().position - base > capacity;
        let placed = Placed { entry, segment: if rolls { position } else { base } };
        self.consensus.propose(&placed);
        self.write(placed);
    }

    fn enter_segment(&mut self, base: u64) {
        if base != self.segment.0 {
            self.segment = (base, self.budget.segment_bytes_after(base.abs_diff(self.segment.0)));
        }
    }

    /// Steps down, and drops what is not on disk. Holding the entries until there is room would keep
    /// small records, such as offsets, stuck behind a large send.
    fn abandon(&mut self, now: Moment) {
        Mark::WriteAbandoned.hit();
        self.drop_batch();
        self.writer.drop_unwritten();
        self.consensus.start_over(self.writer.written(), now);
        let (proposed, base) = self.consensus.last();
        (self.proposed, self.stuck) = (proposed, true);
        self.enter_segment(base);
        self.consensus.turn(0, now);
        self.follow_consensus(now + RETRY_AFTER);
    }
}
