//! Finds a queue's first message at or after an offset or a time.
//!
//! Memory does not say which segment holds it, or it would grow with the backlog. So the search
//! bisects the segments by asking their indexes, after trying where the last search ended.

use std::ops::ControlFlow;
use std::task::{Poll, ready};

use super::archive::Index;
use super::index::{Page, Rows};
use super::pages::PageKey;
use super::script::Disk;
use super::{Archive, QueueKey, Row, Unreadable, Waiter};
use crate::Moment;
use crate::probe::Mark;

/// A consumer's next message is nearly always in the segment of its last, or in the one after.
const PROBES_BEFORE_BISECTING: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Target {
    Offset(u64),
    StoreMs(i64),
}

impl Target {
    fn is_after(self, row: Row) -> bool {
        match self {
            Self::Offset(offset) => row.offset < offset,
            Self::StoreMs(time) => row.store_ms < time,
        }
    }
}

/// A search that may have to wait for the disk. Its bounds are log positions, which keep their
/// meaning when segments come and go meanwhile.
#[derive(Debug)]
pub(crate) struct Seek {
    queue: QueueKey,
    target: Target,
    /// The segments still in question start at `low` and end before `high`.
    low: u64,
    high: u64,
    /// The segment where this round began, and the one to ask next. Those between lack the queue.
    round: Option<(u64, u64)>,
    rounds: u32,
    /// The earliest segment seen with rows after the target.
    best: Option<u64>,
    /// Held so that the block's arrival cannot push them out of a small cache.
    fences: Option<(u64, Rows)>,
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
            let known_places = [queue.hint, queue.last];
            let passed = known_places.into_iter().filter_map(|(segment, first)| {
                matches!(target, Target::Offset(offset) if offset >= first).then_some(segment)
            });
            (passed.fold(queue.first_segment, u64::max), queue.last.0 + 1)
        });
        Seek { queue: key, target, low, high, round: None, rounds: 0, best: None, fences: None }
    }

    /// Shows `visit` the first row at or after the target and some that follow it, or nothing if
    /// there is no such row. When pending, call again once `waiter` is woken.
    pub(crate) fn seek(
        &mut self,
        seek: &mut Seek,
        waiter: Waiter,
        now: Moment,
        disk: &mut Disk,
        mut visit: impl FnMut(Row) -> ControlFlow<()>,
    ) -> Poll<Result<(), Unreadable>> {
        loop {
            seek.low = seek.low.max(self.start());
            seek.round.take_if(|(began, _)| *began < seek.low);
            if seek.low >= seek.high {
                if let Some(best) = seek.best.filter(|best| *best >= self.start()) {
                    ready!(self.probe(seek, best, true, waiter, now, disk, &mut visit))?;
                }
                return Poll::Ready(Ok(()));
            }
            let (began, base) = seek.round.unwrap_or_else(|| self.begin_round(seek));
            seek.round = Some((began, base));
            let probe = ready!(self.probe(seek, base, false, waiter, now, disk, &mut visit))?;
            let next = base + self.segment(base).len.max(1);
            match probe {
                Probe::Found => return Poll::Ready(Ok(())),
                Probe::OnlyEarlier => seek.low = next,
                Probe::OnlyLater => (seek.best, seek.high) = (Some(base), began),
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
    }

    fn begin_round(&self, seek: &Seek) -> (u64, u64) {
        let mut number = self.segment_number(seek.low);
        if seek.rounds >= PROBES_BEFORE_BISECTING {
            Mark::SeekBisects.hit();
            number = number.midpoint(self.segment_number(seek.high - 1));
        }
        let base = self.segment_at(number).base;
        (base, base)
    }

    /// Asks one segment. Its rows are visited if they are known to start with the wanted one, as
    /// they are when the search has `settled` on this segment.
    #[expect(clippy::too_many_arguments, reason = "all are passed through from `seek`")]
    fn probe(
        &mut self,
        seek: &mut Seek,
        base: u64,
        settled: bool,
        waiter: Waiter,
        now: Moment,
        disk: &mut Disk,
        visit: &mut impl FnMut(Row) -> ControlFlow<()>,
    ) -> Poll<Result<Probe, Unreadable>> {
        let (queue, target) = (seek.queue, seek.target);
        let mut judge = |has_earlier: bool, rows: &mut dyn Iterator<Item = Row>| match rows.next() {
            None if has_earlier => Probe::OnlyEarlier,
            None => Probe::Nothing,
            Some(first) => {
                let exact = matches!(target, Target::Offset(offset) if offset == first.offset);
                if !(exact || has_earlier || settled) {
                    return Probe::OnlyLater;
                }
                let _ = std::iter::once(first).chain(rows).try_for_each(&mut *visit);
                Probe::Found
            }
        };
        let probe = if let Index::Memory(index) = &self.segment(base).index {
            let rows = index.rows(queue);
            let at = rows.partition_point(|row| target.is_after(*row));
            judge(at > 0, &mut rows[at..].iter().copied())
        } else {
            let key = |page| PageKey { segment: base, page };
            let fences = match seek.fences.take() {
                Some((segment, fences)) if segment == base => fences,
                _ => ready!(self.page(key(Page::Fences), waiter, now, disk))?,
            };
            let before = |(other, row): (QueueKey, Row)| {
                other < queue || other == queue && target.is_after(row)
            };
            let is_ours = |row: &(QueueKey, Row)| row.0 == queue;
            let number = fences.partition_point(before);
            let last_of_previous = number.checked_sub(1).and_then(|previous| fences.get(previous));
            if fences.get(number).is_none() {
                judge(last_of_previous.is_some_and(|row| is_ours(&row)), &mut std::iter::empty())
            } else {
                seek.fences = Some((base, fences));
                let block = ready!(self.page(key(Page::Block(number as u32)), waiter, now, disk))?;
                let at = block.partition_point(before);
                let previous =
                    at.checked_sub(1).map_or(last_of_previous, |previous| block.get(previous));
                let mut rows = block.iter_from(at).take_while(is_ours).map(|(_, row)| row);
                judge(previous.is_some_and(|row| is_ours(&row)), &mut rows)
            }
        };
        if let (Probe::Found, Target::Offset(offset)) = (&probe, target)
            && let Some(queue) = self.stored.queues.get_mut(&queue)
        {
            queue.hint = (base, offset);
        }
        Poll::Ready(Ok(probe))
    }
}
