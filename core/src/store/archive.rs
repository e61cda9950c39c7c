//! The read side of a shard: which segments and queues exist, and where their messages are.
//!
//! Searching is in `seek`, reading records in `fetch`, and the writing of indexes and checkpoints
//! in `upkeep`.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Poll;

use serde::{Deserialize, Serialize};

use super::entry::Tip;
use super::fetch::ColdReads;
use super::generations::Generations;
use super::index::{Layout, MemoryIndex, Page, Rows};
use super::pages::{PageKey, Pages};
use super::script::{Disk, Outcome, Task};
use super::tail::TailCache;
use super::upkeep::Upkeep;
use super::{
    Budget, Committed, Home, Listing, QueueKey, Row, StoredMessage, Unreadable, Usage, pack,
};
use crate::catalog::TopicId;
use crate::disk::{DiskOp, FileKind, FileName};
use crate::probe::Mark;
use crate::{Fatal, Map, Moment};

/// Ends a segment of tiny messages early, to keep its index in memory small.
const MAX_ROWS_PER_SEGMENT: u32 = 400_000;

/// Who is to try again once the archive has read something.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiter {
    Job(usize),
    Retention,
}

/// The archive's part of a checkpoint, which is always taken where a segment starts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) tip: Tip,
    /// The sealed segments, oldest first.
    pub(super) sealed: VecDeque<Segment>,
    pub(super) queues: Map<QueueKey, Queue>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) base: u64,
    pub(super) len: u64,
    /// The store times of its first and its newest message.
    times_ms: Option<(i64, i64)>,
    pub(super) layout: Layout,
    #[serde(skip)]
    pub(super) index: Index,
    /// Its file may still be longer than it is. It must not be recycled while it is being cut.
    #[serde(skip)]
    pub(super) uncut: bool,
}

/// Where a segment's index is.
#[derive(Debug, Default)]
pub(super) enum Index {
    #[default]
    File,
    Memory(MemoryIndex),
    /// The file is missing or damaged. These wait for it to be rebuilt.
    Lost(Vec<Waiter>),
    /// The rebuild failed, and is not tried again before the given moment.
    Unreadable(Unreadable, Moment),
}

/// All that memory holds of a queue, however long it is.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Queue {
    min: u64,
    max: u64,
    /// No earlier segment has a message of the queue.
    pub(super) first_segment: u64,
    /// The segment of its newest message, and the first offset there.
    pub(super) last: (u64, u64),
    /// A segment and an offset that a search found there, where the next one may start.
    #[serde(skip)]
    pub(super) hint: (u64, u64),
}

/// What retention needs to know of a segment.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent {
    pub(crate) base: u64,
    pub(crate) end: u64,
    /// The store times of its first and its newest message, if it has any.
    pub(crate) times_ms: Option<(i64, i64)>,
}

pub(crate) struct Archive {
    pub(super) home: Home,
    pub(super) stored: Checkpoint,
    pub(super) active: Segment,
    /// The size of the sealed segments and their indexes.
    sealed_bytes: u64,
    pub(super) tail: TailCache,
    pub(super) pages: Pages,
    pub(super) cold: ColdReads,
    pub(super) upkeep: Upkeep,
    pub(super) woken: Vec<Waiter>,
}

impl Archive {
    pub(super) fn new(home: Home, budget: Budget, stored: Checkpoint, files: Generations) -> Self {
        let mut archive = Self {
            home,
            active: Segment::starting_at(stored.tip.position),
            sealed_bytes: 0,
            tail: TailCache::new(budget.tail_cache_bytes),
            pages: Pages::new(budget.index_cache_bytes),
            cold: ColdReads::default(),
            upkeep: Upkeep::new(files, stored.tip.position),
            woken: Vec::new(),
            stored,
        };
        archive.count_sealed_bytes();
        archive
    }

    /// The end of what has been applied.
    pub(crate) fn end(&self) -> u64 {
        self.stored.tip.position
    }

    /// The offsets that a queue holds.
    pub(crate) fn offsets(&self, queue: QueueKey) -> Range<u64> {
        self.stored.queues.get(&queue).map_or(0..0, |queue| queue.min..queue.max)
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.stored.queues.keys().map(|queue| queue.topic)
    }

    /// Starts to apply an entry. If it opens a segment, the one before is sealed and a checkpoint
    /// is taken of the archive and `state` as they are now.
    pub(crate) fn begin(&mut self, committed: &Committed, state: &impl Serialize) {
        if committed.segment != self.active.base {
            let mut sealed =
                std::mem::replace(&mut self.active, Segment::starting_at(committed.segment));
            if let Index::Memory(index) = &sealed.index {
                sealed.layout = index.layout();
            }
            self.sealed_bytes += sealed.disk_bytes();
            self.upkeep.index_changed(sealed.base);
            self.stored.sealed.push_back(sealed);
            self.upkeep.checkpoint(self.end(), pack(&Some((&self.stored, state))));
        }
        self.stored.tip = committed.entry.tip();
        self.active.len = self.end() - self.active.base;
    }

    /// Keeps a new entry in memory for the consumers that will want it next.
    pub(crate) fn cache(&mut self, committed: &Committed) {
        self.tail.push(&committed.entry);
    }

    /// Makes a message of the entry being applied readable.
    #[inline]
    pub(crate) fn add(&mut self, StoredMessage { queue: key, row }: StoredMessage) {
        let base = self.active.base;
        let queue = self.stored.queues.entry(key).or_default();
        assert_eq!(row.offset, queue.max, "a queue's offsets have no gaps");
        if queue.min == queue.max {
            (queue.first_segment, queue.last) = (base, (base, row.offset));
        } else if queue.last.0 != base {
            queue.last = (base, row.offset);
        }
        queue.max += 1;
        let (_, newest_ms) = self.active.times_ms.get_or_insert((row.store_ms, row.store_ms));
        *newest_ms = row.store_ms.max(*newest_ms);
        self.active.layout.rows += 1;
        let Index::Memory(index) = &mut self.active.index else { unreachable!("it is active") };
        index.push(key, row);
    }

    pub(crate) fn drop_topic(&mut self, topic: TopicId) {
        self.stored.queues.retain(|queue, _| queue.topic != topic);
    }

    /// Forgets the segments below a position, and moves queues' starts past what they held.
    /// Returns the segments' files with their lengths.
    pub(crate) fn trim(&mut self, below: u64, starts: &[(QueueKey, u64)]) -> Vec<(FileName, u64)> {
        for (key, start) in starts {
            if let Some(queue) = self.stored.queues.get_mut(key) {
                queue.min = queue.min.max(*start);
            }
        }
        let mut files = Vec::new();
        while let Some(segment) = self.stored.sealed.pop_front_if(|old| old.base + old.len <= below)
        {
            self.sealed_bytes -= segment.disk_bytes();
            files.push((self.home.file(FileKind::Log, segment.base), segment.len));
            self.upkeep.index_changed(segment.base);
            if let Index::Lost(waiters) = segment.index {
                self.woken.extend(waiters);
            }
        }
        files
    }

    /// After recovery: makes sure that every sealed segment is there, and removes what a crash left
    /// of trimmed ones.
    pub(crate) fn check_files(&self, files: &Listing, disk: &mut Disk) -> Result<(), Fatal> {
        for segment in &self.stored.sealed {
            let file = self.home.file(FileKind::Log, segment.base);
            if files.get(&file).is_none_or(|&len| len < segment.len) {
                return Err(Fatal::Damaged { file, problem: "is missing or cut short".into() });
            }
        }
        for file in files.keys().filter(|file| matches!(file.kind, FileKind::Log | FileKind::Index))
        {
            if file.number < self.start() {
                Mark::LeftoverRemoved.hit();
                disk.run(self.home.shard, Task::Aside, [DiskOp::Remove(*file)]);
            }
        }
        Ok(())
    }

    /// The position of the oldest record that is kept.
    pub(crate) fn start(&self) -> u64 {
        self.stored.sealed.front().unwrap_or(&self.active).base
    }

    pub(crate) fn oldest_sealed(&self) -> Option<Extent> {
        self.stored.sealed.front().map(Segment::extent)
    }

    pub(crate) fn active(&self) -> Extent {
        self.active.extent()
    }

    pub(crate) fn active_index_is_full(&self) -> bool {
        self.active.layout.rows >= MAX_ROWS_PER_SEGMENT
    }

    /// For each queue with messages in the sealed segment at `base`, the offset after its last.
    pub(crate) fn queue_ends(
        &mut self,
        base: u64,
        now: Moment,
        disk: &mut Disk,
    ) -> Poll<Result<Vec<(QueueKey, u64)>, Unreadable>> {
        let end = |(queue, last): (QueueKey, Row)| (queue, last.offset + 1);
        if let Index::Memory(index) = &self.segment(base).index {
            return Poll::Ready(Ok(index.last_rows().map(end).collect()));
        }
        let key = PageKey { segment: base, page: Page::QueueEnds };
        self.page(key, Waiter::Retention, now, disk)
            .map_ok(|rows| rows.iter_from(0).map(end).collect())
    }

    pub(crate) fn usage(&self) -> Usage {
        let oldest = self.stored.sealed.front();
        Usage {
            bytes: self.sealed_bytes + self.active.disk_bytes(),
            oldest_ms: oldest
                .map(|segment| segment.times_ms.map_or(i64::MIN, |(_, newest)| newest)),
        }
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.tail.bytes() + self.pages.cached_bytes() + self.cold.bytes_in_flight()
    }

    /// Those who should try again, now that what they waited for is here.
    pub(crate) fn take_woken(&mut self) -> Vec<Waiter> {
        std::mem::take(&mut self.woken)
    }

    /// A page of an index that is not in memory as a whole.
    pub(super) fn page(
        &mut self,
        key: PageKey,
        waiter: Waiter,
        now: Moment,
        disk: &mut Disk,
    ) -> Poll<Result<Rows, Unreadable>> {
        if let Some(rows) = self.pages.get(key) {
            return Poll::Ready(Ok(rows));
        }
        let segment = self.sealed_mut(key.segment).expect("only kept segments are searched");
        let (offset, len) = segment.layout.span(key.page);
        match &mut segment.index {
            Index::Lost(waiters) => waiters.push(waiter),
            Index::Unreadable(error, until) if now < *until => {
                return Poll::Ready(Err(error.clone()));
            }
            index => {
                *index = Index::File;
                if self.pages.await_page(key, waiter) {
                    let file = self.home.file(FileKind::Index, key.segment);
                    disk.run(
                        self.home.shard,
                        Task::Page(key),
                        [DiskOp::Read { file, offset, len }],
                    );
                }
            }
        }
        Poll::Pending
    }

    pub(crate) fn complete_page(&mut self, key: PageKey, outcome: Outcome) {
        self.woken.extend(self.pages.take_waiters(key));
        let home = self.home;
        let Some(segment @ Segment { index: Index::File, .. }) = self.sealed_mut(key.segment)
        else {
            return;
        };
        let read = outcome.ok().map(|mut replies| replies.data());
        match read.and_then(|bytes| segment.layout.open(home, key.segment, key.page, &bytes)) {
            Some(rows) => self.pages.insert(key, rows),
            None => {
                let file = home.file(FileKind::Index, key.segment);
                tracing::warn!("{file} is missing or damaged; rebuilding it from the log");
                segment.index = Index::Lost(Vec::new());
                self.upkeep.index_changed(key.segment);
            }
        }
    }

    /// The kept segment that holds `position`.
    pub(super) fn segment(&self, position: u64) -> &Segment {
        self.segment_at(self.segment_number(position))
    }

    /// The place, counting the active segment last, of the first segment that ends after `position`.
    pub(super) fn segment_number(&self, position: u64) -> usize {
        self.stored.sealed.partition_point(|segment| segment.base + segment.len <= position)
    }

    pub(super) fn segment_at(&self, number: usize) -> &Segment {
        self.stored.sealed.get(number).unwrap_or(&self.active)
    }

    pub(super) fn sealed_mut(&mut self, base: u64) -> Option<&mut Segment> {
        let number = self.segment_number(base);
        self.stored.sealed.get_mut(number).filter(|segment| segment.base == base)
    }

    pub(super) fn count_sealed_bytes(&mut self) {
        self.sealed_bytes = self.stored.sealed.iter().map(Segment::disk_bytes).sum();
    }
}

impl Segment {
    fn starting_at(base: u64) -> Self {
        Self { base, index: Index::Memory(MemoryIndex::default()), uncut: true, ..Self::default() }
    }

    fn extent(&self) -> Extent {
        Extent { base: self.base, end: self.base + self.len, times_ms: self.times_ms }
    }

    fn disk_bytes(&self) -> u64 {
        self.len + self.layout.file_len()
    }
}
