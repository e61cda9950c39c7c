//! The read side of a shard: which segments and queues exist, and where their messages are.
//!
//! Its searches are in `seek`, `timers` and `lookup`, its reading of records in `fetch`, and its
//! background work in `upkeep` and `compact`.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::task::Poll;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::entry::Tip;
use super::fetch::ColdReads;
use super::generations::Generations;
use super::pages::Pages;
use super::script::Disk;
use super::segment::{Index, Segment};
use super::table::{Page, Rows};
use super::tail::TailCache;
use super::upkeep::Upkeep;
use super::{
    Budget, Extent, Home, Listing, Logged, Placed, Placement, QueueKey, Row, Span, TimerKey,
    Unreadable, pack,
};
use crate::catalog::TopicId;
use crate::disk::{FileKind, FileName};
use crate::probe::Mark;
use crate::{Fatal, Map, Moment};

/// A segment of small messages ends early, when its index takes this much memory.
const MAX_INDEX_MEMORY_BYTES: usize = 16 * 1024 * 1024;

/// Who is to try again once the archive has read something. It may be woken more than once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Waiter {
    Job(u64),
    Retention,
    Scheduler,
}

/// What a call needs that may have to wait for the disk.
pub(crate) struct Reader<'a> {
    pub(crate) waiter: Waiter,
    pub(crate) now: Moment,
    pub(crate) disk: &'a mut Disk,
}

/// The archive's part of a checkpoint, which is always taken where a segment starts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) tip: Tip,
    /// Oldest first, with gaps where segments were deleted.
    pub(super) sealed: VecDeque<Segment>,
    pub(super) queues: Map<QueueKey, Queue>,
    /// Every timer up to this one has fired or was recalled.
    pub(super) fired: TimerKey,
    /// The size of those after it, each of which will be stored once more.
    pub(super) timer_bytes: u64,
    /// How many they are.
    #[serde(default)]
    pub(super) timers: u64,
}

/// All that memory holds of a queue, however long it is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Queue {
    pub(super) min: u64,
    max: u64,
    bytes: u64,
    /// No segment that ends by this position has a message of the queue.
    pub(super) from: u64,
    /// The segment of its newest message, and the first offset there.
    pub(super) last: (u64, u64),
    /// A segment and an offset that a search found there, where the next one may start.
    #[serde(skip)]
    pub(super) hint: (u64, u64),
}

/// A queue's messages in one segment, which expire together.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) queue: QueueKey,
    /// The offset after its last.
    pub(crate) end: u64,
    pub(crate) bytes: u64,
    pub(crate) newest_ms: i64,
}

pub(crate) struct Archive {
    pub(super) home: Home,
    pub(super) stored: Checkpoint,
    pub(super) active: Segment,
    /// The size of the sealed segments and their indexes.
    sealed_bytes: u64,
    /// Each segment with timers to fire, by its [`Segment::next_timer`].
    pub(super) runs: BTreeSet<(TimerKey, u64)>,
    /// Rises when rows that were read before may no longer say where their records are.
    pub(super) epoch: u64,
    pub(super) tail: TailCache,
    pub(super) pages: Pages,
    pub(super) cold: ColdReads,
    pub(super) upkeep: Upkeep,
    pub(super) woken: Vec<Waiter>,
    /// `None` on a node that has no peer to repair from.
    pub(crate) repairs: Option<Repairs>,
}

/// Damage that a copy from another replica should cure.
#[derive(Debug, Clone, Default)]
pub(crate) struct Repairs {
    /// A position in a segment that was found damaged.
    pub(crate) due: Option<u64>,
    /// The segments that were copied for that reason. Damage that is still there is on the source too.
    pub(crate) tried: BTreeSet<u64>,
}

impl Archive {
    /// `packed` is the whole of the checkpoint, of which `stored` is a part.
    pub(super) fn new(
        home: Home,
        budget: Budget,
        (stored, packed): (Checkpoint, Bytes),
        files: Generations,
        is_replicated: bool,
    ) -> Self {
        let mut archive = Self {
            home,
            active: Segment::empty(stored.tip.position, 0),
            sealed_bytes: 0,
            runs: BTreeSet::new(),
            epoch: 0,
            tail: TailCache::new(budget.tail_cache_bytes),
            pages: Pages::new(budget.index_cache_bytes),
            cold: ColdReads::new(budget.index_cache_bytes),
            upkeep: Upkeep::new(files, (stored.tip.position, packed), is_replicated),
            repairs: None,
            woken: Vec::new(),
            stored,
        };
        archive.segments_changed();
        archive.rewind_timers();
        archive
    }

    /// The end of what has been applied.
    pub(crate) fn end(&self) -> u64 {
        self.stored.tip.position
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether a record that was at `span` in `epoch` still is.
    pub(crate) fn is_in_place(&self, span: Span, epoch: u64) -> bool {
        let segment = self.segment(span.position);
        segment.extent.base <= span.position && segment.since_epoch <= epoch
    }

    /// The offsets that a queue holds.
    pub(crate) fn offsets(&self, queue: QueueKey) -> Range<u64> {
        self.stored.queues.get(&queue).map_or(0..0, |queue| queue.min..queue.max)
    }

    /// The size of the messages that a queue holds.
    pub(crate) fn queue_bytes(&self, queue: QueueKey) -> u64 {
        self.stored.queues.get(&queue).map_or(0, |queue| queue.bytes)
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.stored.queues.keys().map(|queue| queue.topic)
    }

    /// Starts to apply an entry. If it opens a segment, the one before is sealed and a checkpoint
    /// is taken of the archive and `state` as they are now.
    pub(crate) fn begin(&mut self, committed: &Placed, state: &impl Serialize) {
        if committed.segment != self.active.extent.base {
            let sealed = std::mem::replace(&mut self.active, Segment::empty(committed.segment, 0));
            self.sealed_bytes += sealed.extent.disk_bytes();
            self.upkeep.index_changed(sealed.extent.base);
            self.stored.sealed.push_back(sealed);
            self.upkeep.checkpoint(self.end(), pack(&Some((&self.stored, state))));
        }
        self.stored.tip = committed.entry.tip();
        let extent = &mut self.active.extent;
        (extent.end, extent.stored_bytes) =
            (self.stored.tip.position, self.stored.tip.position - extent.base);
    }

    /// Keeps a new entry in memory for the consumers that will want it next.
    pub(crate) fn cache(&mut self, committed: &Placed) {
        self.tail.push(&committed.entry);
    }

    /// Indexes a record of the entry being applied, and returns the queue that it made longer.
    #[inline]
    pub(crate) fn add(&mut self, span: Span, record: &Logged) -> Option<QueueKey> {
        self.active.add(span, record);
        if let Some(key) = record.timer_key() {
            self.add_timer(key, span, record);
        }
        let Logged::Message(stored @ super::Stored { placement: Placement::Queue, .. }) = record
        else {
            return None;
        };
        let (base, offset) = (self.active.extent.base, stored.message.queue_offset);
        let queue = self.stored.queues.entry(stored.queue()).or_default();
        assert_eq!(offset, queue.max, "a queue's offsets have no gaps");
        if queue.min == queue.max {
            (queue.from, queue.last, queue.bytes) = (base, (base, offset), 0);
        } else if queue.last.0 != base {
            queue.last = (base, offset);
        }
        queue.max += 1;
        queue.bytes += u64::from(span.len);
        Some(stored.queue())
    }

    pub(crate) fn drop_topic(&mut self, topic: TopicId) {
        QueueKey::all_of(topic).for_each(|queue| _ = self.stored.queues.swap_remove(&queue));
    }

    /// Moves queues' starts past their parts of the segment that ends at `position`.
    pub(crate) fn expire(&mut self, position: u64, parts: &[Part]) {
        for part in parts {
            if let Some(queue) =
                self.stored.queues.get_mut(&part.queue).filter(|queue| queue.min < part.end)
            {
                (queue.min, queue.from) = (part.end, position);
                queue.bytes = queue.bytes.saturating_sub(part.bytes);
            }
        }
    }

    /// Forgets the segment at `base`, or puts its compacted form in its place. Returns its file with
    /// the length if that could become a spare.
    pub(crate) fn replace(
        &mut self,
        base: u64,
        compacted: Option<Extent>,
    ) -> Option<(FileName, u64)> {
        let number = self.segment_number(base);
        // After a restart, the checkpoint may know of it already.
        let is_older = |old: &&Segment| {
            old.extent.base == base
                && compacted.is_none_or(|new| old.extent.generation < new.generation)
        };
        self.stored.sealed.get(number).filter(is_older)?;
        let old = self.stored.sealed.remove(number)?;
        if let Some(extent) = compacted {
            let index =
                self.upkeep.take_compacted_index(&extent).map_or(Index::File, Index::Memory);
            self.stored.sealed.insert(
                number,
                Segment {
                    next_timer: old.next_timer,
                    since_epoch: self.epoch + 1,
                    ..Segment::new(extent, index)
                },
            );
            self.upkeep.index_changed(base);
        } else if let Some(next) = old.next_timer {
            self.runs.remove(&(next, base));
        }
        if let Index::Lost(waiters) = old.index {
            self.woken.extend(waiters);
        }
        self.tail.drop_below(old.extent.end);
        self.segments_changed();
        let file = old.extent.file(self.home);
        self.upkeep.remove(old.extent.index_file(self.home));
        if file.kind == FileKind::Log {
            return Some((file, old.extent.stored_bytes));
        }
        self.upkeep.remove(file);
        None
    }

    /// After recovery: makes sure that every sealed segment is there, and removes what a crash left
    /// of deleted or half-compacted ones.
    pub(crate) fn check_files(&mut self, files: &Listing) -> Result<(), Fatal> {
        let mut kept = BTreeSet::new();
        for Segment { extent, .. } in &self.stored.sealed {
            let file = extent.file(self.home);
            if files.get(&file).is_none_or(|&len| len < extent.stored_bytes) {
                return Err(Fatal::Damaged { file, problem: "is missing or cut short".into() });
            }
            kept.extend([file, extent.index_file(self.home)]);
        }
        for file in files.keys().filter(|file| file.kind.is_of_a_segment()) {
            if file.number < self.active.extent.base && !kept.contains(file) {
                Mark::LeftoverRemoved.hit();
                self.upkeep.remove(*file);
            }
        }
        Ok(())
    }

    /// Notes damage in the segment with this position, and tells whether a repair is to be expected.
    pub(crate) fn suspect(&mut self, position: u64) -> bool {
        let extent = self.segment(position).extent;
        let Some(repairs) = self.repairs.as_mut().filter(|it| !it.tried.contains(&extent.base))
        else {
            return false;
        };
        if repairs.due.is_none() {
            tracing::error!(
                "{} is damaged, and will be repaired from a peer",
                extent.file(self.home)
            );
            repairs.due = Some(extent.base);
        }
        true
    }

    /// How much of a segment's file or index counts, if the archive has that segment.
    pub(super) fn file_len(&self, file: FileName) -> Option<u64> {
        let extent = self.segment(file.number).extent;
        let index = (extent.index_file(self.home), extent.layout.file_len());
        let files = [(extent.file(self.home), extent.stored_bytes), index];
        files.into_iter().find(|(name, _)| *name == file).map(|(_, len)| len)
    }

    /// The first sealed segment that ends after `position`.
    pub(crate) fn sealed_from(&self, position: u64) -> Option<Extent> {
        self.stored.sealed.get(self.segment_number(position)).map(|segment| segment.extent)
    }

    pub(crate) fn active(&self) -> Extent {
        self.active.extent
    }

    pub(crate) fn active_index_is_full(&self) -> bool {
        matches!(&self.active.index, Index::Memory(index) if index.memory_bytes() >= MAX_INDEX_MEMORY_BYTES)
    }

    /// The parts of the sealed segment at `base` that have not expired.
    pub(crate) fn parts(
        &mut self,
        base: u64,
        reader: &mut Reader,
    ) -> Poll<Result<Vec<Part>, Unreadable>> {
        let summary: Vec<(QueueKey, Row)> = match &self.segment(base).index {
            Index::Memory(index) => index.summary().collect(),
            _ => Rows::new(base, std::task::ready!(self.page(base, Page::Summary, reader))?)
                .into_iter_from(0)
                .collect(),
        };
        let kept =
            summary.into_iter().filter(|(queue, last)| self.offsets(*queue).contains(&last.offset));
        let part = |(queue, sum): (_, Row)| Part {
            queue,
            end: sum.offset + 1,
            bytes: sum.len.into(),
            newest_ms: sum.store_ms,
        };
        Poll::Ready(Ok(kept.map(part).collect()))
    }

    /// What the shard fills on disk, or will once its timers have fired.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.sealed_bytes + self.active.extent.disk_bytes() + self.stored.timer_bytes
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.tail.bytes() + self.pages.cached_bytes() + self.cold.buffered_bytes()
    }

    /// Those who should try again, now that what they waited for is here.
    pub(crate) fn take_woken(&mut self) -> Vec<Waiter> {
        std::mem::take(&mut self.woken)
    }

    /// The first segment that ends after `position`, or else the active one.
    pub(super) fn segment(&self, position: u64) -> &Segment {
        self.segment_at(self.segment_number(position))
    }

    pub(super) fn segment_mut(&mut self, position: u64) -> &mut Segment {
        let number = self.segment_number(position);
        self.stored.sealed.get_mut(number).unwrap_or(&mut self.active)
    }

    /// The place of that segment, counting the active one last.
    pub(super) fn segment_number(&self, position: u64) -> usize {
        self.stored.sealed.partition_point(|segment| segment.extent.end <= position)
    }

    pub(super) fn segment_at(&self, number: usize) -> &Segment {
        self.stored.sealed.get(number).unwrap_or(&self.active)
    }

    pub(super) fn segments_changed(&mut self) {
        self.sealed_bytes =
            self.stored.sealed.iter().map(|segment| segment.extent.disk_bytes()).sum();
        self.epoch += 1;
    }
}
