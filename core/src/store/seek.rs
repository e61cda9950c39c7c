//! Finds a queue's first message at or after an offset or a time.
//!
//! Memory does not say which segment holds it, or it would grow with the backlog. So the search
//! bisects the segments by asking their indexes, after trying where the last search ended.

use std::ops::ControlFlow;
use std::task::{Poll, ready};

use super::segment::Index;
use super::{Archive, HeldFences, QueueKey, Reader, Row, Unreadable};
use crate::probe::Mark;

/// A consumer's next message is nearly always in the segment of its last, or in the one after.
const PROBES_BEFORE_BISECTING: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Target {
    Offset(u64),
    StoreMs(i64),
}

/// A search that may have to wait for the disk. Its bounds are log positions, which keep their
/// meaning when segments come and go meanwhile.
#[derive(Debug)]
pub(crate) struct Seek {
    queue: QueueKey,
    target: Target,
    /// The segments still in question end after `low` and start before `high`.
    low: u64,
    high: u64,
    /// Where this round began, and where it asks next. The segments between lack the queue.
    round: Option<(u64, u64)>,
    rounds: u32,
    /// The earliest segment seen with rows after the target.
    best: Option<u64>,
    fences: HeldFences,
}

/// What one segment has of the queue.
enum Probe {
    /// The wanted row, which has been visited.
    Found,
    OnlyEarlier,
    OnlyLater,
    Nothing,
}

impl Archive {
    pub(crate) fn start_seek(&self, key: QueueKey, target: Target) -> Seek {
        let (low, high) = self.stored.queues.get(&key).map_or((0, 0), |queue| {
            let passed = [queue.hint, queue.last].into_iter().filter_map(|(segment, first)| {
                matches!(target, Target::Offset(offset) if offset >= first).then_some(segment)
            });
            (passed.fold(queue.from, u64::max), queue.last.0 + 1)
        });
        Seek {
            queue: key,
            target,
            low,
            high,
            round: None,
            rounds: 0,
            best: None,
            fences: HeldFences::default(),
        }
    }

    /// Shows `visit` the first row at or after the target and some that follow it, or nothing if
    /// there is no such row.
    pub(crate) fn seek(
        &mut self,
        seek: &mut Seek,
        reader: &mut Reader,
        mut visit: impl FnMut(Row) -> ControlFlow<()>,
    ) -> Poll<Result<(), Unreadable>> {
        // What has expired may still be in its segment.
        let from = self.stored.queues.get(&seek.queue).map_or(u64::MAX, |queue| queue.from);
        if seek.low < from || seek.best.is_some_and(|best| best < from) {
            *seek = self.start_seek(seek.queue, seek.target);
        }
        while seek.low < seek.high {
            let (began, at) = seek.round.unwrap_or_else(|| self.begin_round(seek));
            seek.round = Some((began, at));
            let extent = self.segment(at).extent;
            let next = extent.end.max(at + 1);
            let probe = if extent.base < seek.high {
                ready!(self.probe(seek, extent.base, reader, &mut visit))?
            } else {
                Probe::Nothing
            };
            match probe {
                Probe::Found => return Poll::Ready(Ok(())),
                Probe::OnlyEarlier => seek.low = next,
                Probe::OnlyLater => (seek.best, seek.high) = (Some(extent.base), began),
                Probe::Nothing if next >= seek.high => seek.high = began,
                Probe::Nothing => {
                    Mark::SeekSkipsSegment.hit();
                    seek.round = Some((began, next));
                    continue;
                }
            }
            seek.round = None;
            seek.rounds += 1;
        }
        match seek.best {
            Some(best) => self.probe(seek, best, reader, &mut visit).map_ok(drop),
            None => Poll::Ready(Ok(())),
        }
    }

    fn begin_round(&self, seek: &Seek) -> (u64, u64) {
        let (first, last) = (self.segment_number(seek.low), self.segment_number(seek.high - 1));
        if seek.rounds < PROBES_BEFORE_BISECTING || first.midpoint(last) == first {
            return (seek.low, seek.low);
        }
        Mark::SeekBisects.hit();
        let middle = self.segment_at(first.midpoint(last)).extent.base;
        (middle, middle)
    }

    /// Asks one segment. Its rows are visited if they are known to start with the wanted one.
    fn probe(
        &mut self,
        seek: &mut Seek,
        base: u64,
        reader: &mut Reader,
        visit: &mut impl FnMut(Row) -> ControlFlow<()>,
    ) -> Poll<Result<Probe, Unreadable>> {
        let (queue, target, is_settled) = (seek.queue, seek.target, seek.low >= seek.high);
        let is_before = |row: Row| match target {
            Target::Offset(offset) => row.offset < offset,
            Target::StoreMs(time) => row.store_ms < time,
        };
        let mut judge = |has_earlier: bool, rows: &mut dyn Iterator<Item = Row>| match rows.next() {
            None if has_earlier => Probe::OnlyEarlier,
            None => Probe::Nothing,
            Some(first) => {
                let is_exact = matches!(target, Target::Offset(offset) if offset == first.offset);
                if !(is_exact || has_earlier || is_settled) {
                    return Probe::OnlyLater;
                }
                let _ = std::iter::once(first).chain(rows).try_for_each(&mut *visit);
                Probe::Found
            }
        };
        let probe = if let Index::Memory(index) = &self.segment(base).index {
            let rows = index.rows(queue);
            let at = rows.partition_point(|row| is_before(*row));
            judge(at > 0, &mut rows[at..].iter().copied())
        } else {
            let before =
                |(other, row): (QueueKey, Row)| other < queue || other == queue && is_before(row);
            let bound = ready!(self.lower_bound(base, &mut seek.fences, reader, before))?;
            let has_earlier = bound.previous.is_some_and(|(other, _)| other == queue);
            judge(
                has_earlier,
                &mut bound.rows().map_while(|(other, row)| (other == queue).then_some(row)),
            )
        };
        if let (Probe::Found, Target::Offset(offset)) = (&probe, target)
            && let Some(queue) = self.stored.queues.get_mut(&queue)
        {
            queue.hint = (base, offset);
        }
        Poll::Ready(Ok(probe))
    }
}
