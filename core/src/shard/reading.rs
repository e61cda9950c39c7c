//! Reading a queue from an offset on: first the index, to pick what a filter may want, then those
//! records. Pulls, pops and moves all read this way.

use std::ops::ControlFlow;
use std::task::{Poll, ready};

use bytes::Bytes;

use crate::operation::Wish;
use crate::probe::{Bug, Mark};
use crate::store::{Archive, Fetch, QueueKey, Reader, Row, Seek, Target, Unreadable};

/// How many index rows one reading looks at before others get their turn.
const MAX_ROWS_SCANNED: u64 = 8192;

/// A thin queue has few messages in each segment. Past this many waits for index pages, the consumer
/// gets what has been found.
const MAX_WAITS: u32 = 32;

#[derive(Debug)]
pub(super) struct Reading {
    pub(super) queue: QueueKey,
    pub(super) from: u64,
    max_messages: usize,
    max_bytes: usize,
    epoch: u64,
    /// The first offset that has not been looked at.
    next: u64,
    picked: Vec<Row>,
    picked_bytes: usize,
    waits: u32,
    seek: Option<Box<Seek>>,
    fetch: Option<Fetch>,
}

/// What a reading found.
#[derive(Debug)]
pub(super) struct Read {
    /// Each with its offset.
    pub(super) records: Vec<(u64, Bytes)>,
    /// The first offset that was not looked at.
    pub(super) next: u64,
}

impl Reading {
    pub(super) fn new(queue: QueueKey, from: u64, wish: &Wish) -> Self {
        Self::of_some(queue, from, wish.max_messages, wish.max_bytes)
    }

    pub(super) fn of_some(
        queue: QueueKey,
        from: u64,
        max_messages: usize,
        max_bytes: usize,
    ) -> Self {
        Self { max_messages, max_bytes, ..Self::of_one(queue, from) }
    }

    pub(super) fn of_one(queue: QueueKey, from: u64) -> Self {
        let (picked, seek, fetch) = (Vec::new(), None, None);
        Self {
            queue,
            from,
            max_messages: 1,
            max_bytes: 0,
            epoch: 0,
            next: from,
            picked,
            picked_bytes: 0,
            waits: 0,
            seek,
            fetch,
        }
    }

    /// Reads the rows for which `wants` is true, until there are enough. `None` if the queue does
    /// not hold the first offset, or no longer does. Once ready, it must not be polled again.
    pub(super) fn poll(
        &mut self,
        archive: &mut Archive,
        reader: &mut Reader,
        wants: impl Fn(Row) -> bool,
    ) -> Poll<Result<Option<Read>, Unreadable>> {
        loop {
            if let Some(fetch) = &mut self.fetch {
                let records = ready!(fetch.poll(archive));
                self.fetch = None;
                if !records.contains(&Err(Unreadable::Moved)) {
                    return Poll::Ready(self.finish(records).map(Some).inspect_err(report));
                }
                Mark::ReadOvertaken.hit();
                self.start_over();
            }
            // Not for any change of the archive: a long reading would never end while retention works.
            let epoch = std::mem::replace(&mut self.epoch, archive.epoch());
            if epoch != self.epoch
                && !self.picked.iter().all(|row| archive.is_in_place(row.span(), epoch))
            {
                self.start_over();
            }
            let offsets = archive.offsets(self.queue);
            if self.from < offsets.start || self.from > offsets.end {
                return Poll::Ready(Ok(None));
            }
            ready!(self.pick(offsets.end, archive, reader, &wants)).inspect_err(report)?;
            self.fetch =
                Some(archive.fetch(self.picked.iter().map(|row| row.span()).collect(), reader));
        }
    }

    fn start_over(&mut self) {
        (self.next, self.picked_bytes, self.seek) = (self.from, 0, None);
        self.picked.clear();
    }

    fn pick(
        &mut self,
        end: u64,
        archive: &mut Archive,
        reader: &mut Reader,
        wants: impl Fn(Row) -> bool,
    ) -> Poll<Result<(), Unreadable>> {
        let mut is_full = false;
        while !is_full && self.next < end {
            let first = self.next;
            let mut seek = self.seek.take().map_or_else(
                || archive.start_seek(self.queue, Target::Offset(first)),
                |seek| *seek,
            );
            let searched = archive.seek(&mut seek, reader, |row| {
                if row.offset != self.next {
                    return ControlFlow::Break(());
                }
                is_full = !self.consider(row, wants(row));
                if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let failure = match searched {
                Poll::Pending => {
                    (self.seek, self.waits) = (Some(Box::new(seek)), self.waits + 1);
                    return Poll::Pending;
                }
                Poll::Ready(Err(error)) => error,
                Poll::Ready(Ok(())) if is_full || self.next > first => {
                    is_full |= self.waits >= MAX_WAITS;
                    continue;
                }
                Poll::Ready(Ok(())) => {
                    Unreadable::Damaged(format!("the entry with offset {first} is lost"))
                }
            };
            return Poll::Ready(if self.next == self.from { Err(failure) } else { Ok(()) });
        }
        Poll::Ready(Ok(()))
    }

    /// Tells whether there is room for more.
    fn consider(&mut self, row: Row, is_wanted: bool) -> bool {
        if is_wanted {
            if !self.picked.is_empty() && self.picked_bytes + row.len as usize > self.max_bytes {
                return false;
            }
            if Bug::SkipLastOfReading.is_planted() && self.picked.len() + 1 == self.max_messages {
                self.next += 1;
                return false;
            }
            self.picked.push(row);
            self.picked_bytes += row.len as usize;
        }
        self.next += 1;
        self.picked.len() < self.max_messages && self.next - self.from < MAX_ROWS_SCANNED
    }

    /// What precedes damage is served. The reading after that gets the error.
    fn finish(&self, records: Vec<Result<Bytes, Unreadable>>) -> Result<Read, Unreadable> {
        let mut read = Read { records: Vec::with_capacity(records.len()), next: self.next };
        for (row, record) in self.picked.iter().zip(records) {
            match record {
                Ok(record) => read.records.push((row.offset, record)),
                Err(error) if read.records.is_empty() => return Err(error),
                Err(_) => return Ok(Read { next: row.offset, ..read }),
            }
        }
        Ok(read)
    }
}

fn report(error: &Unreadable) {
    Mark::PullMeetsDamage.hit();
    tracing::error!("a consumer is held up: {error}");
}
