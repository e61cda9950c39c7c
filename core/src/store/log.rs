//! The write side of a shard: append, propose, persist, commit.
//!
//! Group commit has no timer. Records gather in the open batch for as long as the write before them
//! takes, so a lone send waits for nothing and a flood makes large entries.

use std::time::Duration;

use bytes::BufMut;

use super::batch::Batch;
use super::consensus::Consensus;
use super::entry::{Entry, Tip};
use super::record::{Kind, PREFIX_BYTES};
use super::script::{Disk, Outcome, Task};
use super::vote::VoteFile;
use super::writer::{Proposal, Writer, Written};
use super::{Budget, Home, Recall, Wrapping};
use crate::disk::FileName;
use crate::probe::Mark;
use crate::wire::Record;
use crate::{Fatal, Moment, Now};

/// How long to wait after the disk was full before writing again.
const RETRY_AFTER: Duration = Duration::from_millis(200);

/// An entry that no crash can take back.
#[derive(Debug)]
pub(crate) struct Committed {
    pub(crate) entry: Entry,
    /// The first position of the segment that holds it.
    pub(super) segment: u64,
}

pub(crate) struct Log {
    home: Home,
    batch: Batch,
    /// Whether the open batch is to be synced whatever the flush setting.
    must_sync: bool,
    /// The end of the last proposed entry, where the open batch will go.
    proposed: Tip,
    consensus: Consensus,
    writer: Writer,
    vote: VoteFile,
    /// The wall clock at the last turn, which stamps entries.
    wall_ms: i64,
    /// The last write found the disk full.
    stuck: bool,
}

impl Log {
    pub(super) fn open(
        home: Home,
        budget: Budget,
        writer: Writer,
        vote: VoteFile,
        now: Now,
    ) -> Self {
        let mut log = Self {
            home,
            batch: Batch::new(home, budget.entry_bytes, budget.tail_cache_bytes),
            must_sync: false,
            proposed: writer.written(),
            consensus: Consensus::elect(writer.written(), vote.term()),
            writer,
            vote,
            wall_ms: now.wall_ms,
            stuck: false,
        };
        log.open_term(now.monotonic);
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
        self.writer.roll_soon(base);
        if self.batch.len() == 0 && !self.writer.has_unwritten() {
            self.propose();
        }
    }

    /// Disposes of a segment that the archive no longer needs.
    pub(crate) fn retire(&mut self, segment: FileName, len: u64, has_room: bool, disk: &mut Disk) {
        self.writer.retire(segment, len, has_room, disk);
    }

    /// The next committed entry. All must be taken before the next [`turn`](Self::turn).
    pub(crate) fn poll_committed(&mut self) -> Option<Committed> {
        Some(Committed { entry: self.consensus.poll_committed()?, segment: self.writer.base() })
    }

    pub(crate) fn turn(&mut self, now: Now, has_room: bool, disk: &mut Disk) {
        self.wall_ms = now.wall_ms;
        if self.is_about_to_write() {
            self.propose();
        }
        self.vote.turn(now.monotonic, disk);
        if self.vote.is_cast() {
            self.writer.write(disk);
        }
        self.writer.tend(now.monotonic, has_room, disk);
    }

    pub(crate) fn deadline(&self, has_room: bool) -> Option<Moment> {
        Moment::earliest([self.vote.deadline(), self.writer.deadline(has_room)])
    }

    pub(crate) fn complete(
        &mut self,
        task: Task,
        outcome: Outcome,
        now: Moment,
    ) -> Result<Written, Fatal> {
        let durable_before = self.writer.durable();
        let mut full = false;
        match task {
            Task::LogWrite => {
                full = outcome.is_err();
                outcome.map_or_else(|failure| failure.tolerate_full(), |_| Ok(()))?;
                if let Some(receipt) = self.writer.complete_write(!full, now) {
                    self.stuck = false;
                    self.consensus.persisted(receipt);
                }
            }
            Task::LogSync => self.writer.complete_sync(outcome)?,
            Task::Spare => self.writer.complete_spare(outcome, now),
            Task::Vote => full = !self.vote.complete(outcome)? && !self.vote.is_cast(),
            _ => unreachable!("{task:?} is not the log's"),
        }
        if self.writer.durable() > durable_before {
            self.vote.note_durable(self.writer.durable(), now);
        }
        if !full {
            return Ok(Written::Fine);
        }
        self.abandon(now);
        Ok(Written::Abandoned)
    }

    /// Hurries what is left to disk for a clean stop, and tells whether it is all there.
    pub(crate) fn settle(&mut self) -> bool {
        self.writer.sync_now();
        let synced = self.writer.durable() == self.writer.written().position;
        if self.stuck {
            return synced;
        }
        let written = self.batch.len() == 0 && !self.writer.has_unwritten();
        if written && synced {
            self.vote.hurry();
        }
        written && synced && self.vote.is_settled()
    }

    /// The bytes that were appended and are not yet on disk.
    pub(crate) fn buffered_bytes(&self) -> usize {
        (self.end() - self.writer.written().position) as usize
    }

    fn propose(&mut self) {
        let entry = self.seal();
        let receipt = self.consensus.propose(&entry);
        self.writer.push(Proposal {
            entry,
            receipt,
            must_sync: std::mem::take(&mut self.must_sync),
        });
    }

    fn seal(&mut self) -> Entry {
        let (term, durable) = (self.consensus.term(), self.writer.durable());
        let entry = self.batch.seal(self.proposed, term, durable, self.wall_ms);
        self.proposed = entry.tip();
        entry
    }

    /// Steps down and starts a new term. Holding the entries until there is room would keep small
    /// records, such as offsets, stuck behind a large send.
    fn abandon(&mut self, now: Moment) {
        Mark::WriteAbandoned.hit();
        self.batch.clear();
        self.writer.drop_unwritten();
        (self.proposed, self.must_sync, self.stuck) = (self.writer.written(), false, true);
        self.consensus = Consensus::elect(self.proposed, self.vote.term());
        self.open_term(now + RETRY_AFTER);
    }

    fn open_term(&mut self, at: Moment) {
        self.vote.cast(self.consensus.term(), self.consensus.voted_for(), at);
        let entry = self.seal();
        let receipt = self.consensus.open_term(&entry);
        self.writer.push(Proposal { entry, receipt, must_sync: false });
    }
}
