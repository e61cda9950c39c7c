//! What operators ask of the archive as a whole: its timers in order, and how its segments stand.

use std::task::{Poll, ready};

use super::segment::Index;
use super::{Archive, Extent, HeldFences, Reader, TimerKey, TimerRow, Unreadable, position_of};

/// A look at the first timers and recalls after a key, which takes none of them.
#[derive(Debug)]
pub(crate) struct TimerScan {
    after: TimerKey,
    limit: usize,
    epoch: u64,
    /// The segment being asked, and how far it has been.
    position: u64,
    asked_to: TimerKey,
    fences: HeldFences,
    /// Sorted, and no more than the limit.
    rows: Vec<TimerRow>,
}

impl TimerScan {
    pub(crate) fn new(after: TimerKey, limit: usize) -> Self {
        let (fences, rows) = (HeldFences::default(), Vec::new());
        Self { after, limit: limit.max(1), epoch: 0, position: 0, asked_to: after, fences, rows }
    }

    /// Polling it again after it was ready starts it anew.
    pub(crate) fn poll(
        &mut self,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<Vec<TimerRow>, Unreadable>> {
        if self.epoch != archive.epoch {
            *self = Self { epoch: archive.epoch, ..Self::new(self.after, self.limit) };
        }
        loop {
            let (segment, after) = (archive.segment(self.position), self.asked_to);
            let (extent, cutoff) = (segment.extent, self.rows.get(self.limit - 1));
            let may_add = extent.timers.is_some_and(|(first, last)| {
                last > after && cutoff.is_none_or(|cutoff| first.max(after) < cutoff.key)
            });
            let found: Vec<TimerRow> = match &segment.index {
                _ if !may_add => Vec::new(),
                Index::Memory(index) => index.timers_after(after).take(self.limit).collect(),
                _ => {
                    let before = |row: TimerRow| row.key <= after;
                    let bound = archive.lower_bound(extent.base, &mut self.fences, reader, before);
                    ready!(bound)?.rows().collect()
                }
            };
            if let Some(last) = found.last() {
                self.asked_to = last.key;
                self.rows.extend(found);
                self.rows.sort_unstable();
                self.rows.dedup_by_key(|row| row.key);
                self.rows.truncate(self.limit);
            } else if extent.base == archive.active.extent.base {
                self.epoch = 0;
                return Poll::Ready(Ok(std::mem::take(&mut self.rows)));
            } else {
                (self.position, self.asked_to) = (extent.end, self.after);
            }
        }
    }
}

impl Archive {
    /// About how many timers have yet to fire.
    pub(crate) fn pending_timers(&self) -> u64 {
        self.stored.timers
    }

    /// When the oldest message on disk was stored.
    pub(crate) fn first_store_ms(&self) -> Option<i64> {
        self.extents().find_map(|extent| Some(extent.times_ms?.0))
    }

    /// The size of the segments that have a message as new as `since_ms`, and the time of their oldest.
    pub(crate) fn written_since(&self, since_ms: i64) -> (u64, Option<i64>) {
        let is_recent = |extent: &Extent| extent.times_ms.is_none_or(|(_, last)| last >= since_ms);
        self.extents().rev().take_while(is_recent).fold((0, None), |(bytes, first_ms), extent| {
            (bytes + extent.disk_bytes(), extent.times_ms.map(|(first, _)| first).or(first_ms))
        })
    }

    /// Whether every record from this one on is still there, and indexed.
    pub(crate) fn is_whole_from(&self, locator: u64) -> bool {
        let mut position = position_of(locator);
        self.extents().skip(self.segment_number(position)).all(|extent| {
            let follows = extent.base <= std::mem::replace(&mut position, extent.end);
            follows && extent.generation == 0 && extent.lost_rows == 0
        })
    }

    fn extents(&self) -> impl DoubleEndedIterator<Item = Extent> {
        self.stored.sealed.iter().chain([&self.active]).map(|segment| segment.extent)
    }
}
