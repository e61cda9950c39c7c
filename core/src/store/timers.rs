//! Pending timers. Each segment's index lists its own by due time, so firing is a merge of those
//! lists, and memory holds one key per segment.

use std::ops::ControlFlow;
use std::task::{Poll, ready};

use super::segment::Index;
use super::table::Table;
use super::{Archive, Extent, HeldFences, Logged, Reader, Span, TimerKey, TimerRow, Unreadable};
use crate::probe::{Bug, Mark};

impl Archive {
    /// Every timer up to this one has fired or was recalled.
    pub(crate) fn fired(&self) -> TimerKey {
        self.stored.fired
    }

    /// Applies the record that moves [`fired`](Self::fired) on, over so many timers and bytes.
    pub(crate) fn note_fired(&mut self, through: TimerKey, timers: u64, bytes: u64) {
        self.stored.fired = through;
        // Recalls that were repeated or lost leave the count off, but only until all have fired.
        let left = |count: u64| if self.runs.is_empty() { 0 } else { count };
        self.stored.timer_bytes = left(self.stored.timer_bytes).saturating_sub(bytes);
        self.stored.timers = left(self.stored.timers).saturating_sub(timers);
    }

    /// No timer that has not been taken is due before this.
    pub(crate) fn next_due_ms(&self) -> Option<i64> {
        self.runs.first().map(|(key, _)| key.due_ms)
    }

    /// Makes every timer after [`fired`](Self::fired) available to be taken again.
    pub(crate) fn rewind_timers(&mut self) {
        self.runs.clear();
        for segment in self.stored.sealed.iter_mut().chain([&mut self.active]) {
            let pending = segment.extent.timers.filter(|(_, last)| *last > self.stored.fired);
            segment.next_timer = pending.map(|(first, _)| first);
            self.runs.extend(segment.next_timer.map(|next| (next, segment.extent.base)));
        }
        if self.runs.is_empty() {
            self.stored.timer_bytes = 0;
        }
    }

    /// Shows `visit` the timers after `taken` that are due before `until_ms`, in order and without
    /// the recalled ones, and moves `taken` past them. It stops after one at which `visit` breaks.
    pub(crate) fn take_timers(
        &mut self,
        taken: &mut TimerKey,
        until_ms: i64,
        held: &mut HeldFences,
        reader: &mut Reader,
        mut visit: impl FnMut(TimerRow) -> ControlFlow<()>,
    ) -> Poll<Result<(), Unreadable>> {
        let mut is_full = false;
        while !is_full
            && let Some(&(_, base)) = self.runs.first().filter(|(next, _)| next.due_ms < until_ms)
        {
            let rival = self.runs.iter().nth(1).map(|(next, _)| *next);
            let after = *taken;
            // Takes rows while this segment has the earliest, and returns a bound on its next.
            let mut take = |rows: &mut dyn Iterator<Item = TimerRow>| {
                let mut bound = None;
                for row in rows {
                    bound = Some(row.key);
                    if is_full
                        || row.key.due_ms >= until_ms
                        || rival.is_some_and(|rival| row.key > rival)
                    {
                        break;
                    }
                    if row.key > *taken {
                        *taken = TimerKey {
                            fires: row.key.fires || !Bug::IgnoreRecall.is_planted(),
                            ..row.key
                        };
                        if row.key.fires {
                            is_full = visit(row).is_break();
                        } else {
                            Mark::RecalledTimerSkipped.hit();
                        }
                    }
                }
                bound
            };
            let next = if let Index::Memory(index) = &self.segment(base).index {
                take(&mut index.timers_after(after))
            } else {
                Mark::TimersReadFromDisk.hit();
                take(
                    &mut ready!(
                        self.lower_bound(base, held, reader, |row: TimerRow| row.key <= after)
                    )?
                    .rows(),
                )
            };
            self.set_next_timer(base, next);
        }
        Poll::Ready(Ok(()))
    }

    /// About how many bytes of a sealed segment are timers that have yet to fire. Zero only if none.
    pub(crate) fn pending_timer_bytes(
        &mut self,
        extent: &Extent,
        held: &mut HeldFences,
        reader: &mut Reader,
    ) -> Poll<Result<u64, Unreadable>> {
        let fired = self.stored.fired;
        let rows = u64::from(extent.layout.rows[Table::Timers as usize]);
        let past = match (extent.timers, &self.segment(extent.base).index) {
            (Some((first, _)), _) if first > fired => 0,
            (Some((_, last)), Index::Memory(index)) if last > fired => {
                index.timers.iter().take_while(|row| row.key <= fired).count()
            }
            (Some((_, last)), _) if last > fired => {
                ready!(
                    self.lower_bound(extent.base, held, reader, |row: TimerRow| row.key <= fired)
                )?
                .rank
            }
            _ => return Poll::Ready(Ok(0)),
        };
        Poll::Ready(Ok((extent.timer_bytes * (rows - past as u64)).div_ceil(rows.max(1))))
    }

    pub(super) fn add_timer(&mut self, key: TimerKey, span: Span, record: &Logged) {
        self.stored.timers =
            self.stored.timers.saturating_add_signed(if key.fires { 1 } else { -1 });
        self.stored.timer_bytes = match record {
            Logged::Recall(recall) => {
                self.stored.timer_bytes.saturating_sub(recall.timer_len.into())
            }
            _ => self.stored.timer_bytes + u64::from(span.len),
        };
        if self.active.next_timer.is_none_or(|next| key < next) {
            self.set_next_timer(self.active.extent.base, Some(key));
        }
    }

    fn set_next_timer(&mut self, base: u64, next: Option<TimerKey>) {
        if let Some(old) = std::mem::replace(&mut self.segment_mut(base).next_timer, next) {
            self.runs.remove(&(old, base));
        }
        self.runs.extend(next.map(|next| (next, base)));
    }
}
