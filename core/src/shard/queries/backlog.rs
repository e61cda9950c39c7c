//! Counts what a group's filter wants of a queue. The index says that for tags. SQL takes the
//! messages themselves, so far fewer are looked at.

use std::ops::{ControlFlow, Range};
use std::task::{Poll, ready};

use super::positions::filter_of;
use crate::catalog::GroupId;
use crate::context::Context;
use crate::filter::Filter;
use crate::operator::Backlog;
use crate::shard::Shard;
use crate::shard::reading::Reading;
use crate::store::{Archive, QueueKey, Reader, Seek, Stored, Target, Unreadable};

const MAX_ROWS_COUNTED: u64 = 16_384;
const MAX_MESSAGES_READ: usize = 512;
const MAX_BYTES_READ: usize = 512 * 1024;

#[derive(Debug)]
pub(in crate::shard) struct Counting {
    queue: QueueKey,
    /// Last to first: offsets, and which of them are wanted.
    parts: Vec<(Range<u64>, Filter)>,
    /// How many of the last part's offsets have been looked at, and how many of those are wanted.
    seen: u64,
    wanted: u64,
    seek: Option<Seek>,
    reading: Option<Reading>,
    backlog: Backlog,
}

impl Shard {
    pub(super) fn count_backlog(&self, group: GroupId, queue: QueueKey, cx: &Context) -> Counting {
        let held = self.applied.archive.offsets(queue);
        let popping = self.decided.pops.get(&(group, queue));
        let from = popping.map(|it| it.next).or(self.place_of(group, queue)).unwrap_or(held.end);
        let unread = from.clamp(held.start, held.end)..held.end;
        let mut parts = vec![(unread, filter_of(group, queue.topic, cx))];
        let mut backlog = Backlog::default();
        // All that is owed below the cursor is wanted, and the first of it is the oldest.
        if let Some(popping) = popping.filter(|popping| popping.owed() > 0) {
            let first = popping.floor().max(held.start);
            parts.push((first..first + 1, Filter::All));
            backlog.wanted = popping.owed() - 1;
        }
        Counting { queue, parts, seen: 0, wanted: 0, seek: None, reading: None, backlog }
    }
}

impl Counting {
    pub(super) fn poll(
        &mut self,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<Backlog, Unreadable>> {
        while let Some((offsets, filter)) = self.parts.last().cloned() {
            let len = offsets.end - offsets.start;
            match &filter {
                _ if len == 0 => {}
                Filter::All => ready!(self.walk(offsets.start, 1, &filter, archive, reader))?,
                Filter::Tags(_) => {
                    let rows = len.min(MAX_ROWS_COUNTED);
                    ready!(self.walk(offsets.start, rows, &filter, archive, reader))?;
                }
                Filter::Sql(_) => ready!(self.read(offsets.start, &filter, archive, reader))?,
            }
            let (seen, wanted) = (std::mem::take(&mut self.seen), std::mem::take(&mut self.wanted));
            self.backlog.wanted += match filter {
                Filter::All => len,
                _ if seen >= len => wanted,
                _ => {
                    self.backlog.is_estimate = true;
                    (u128::from(len) * u128::from(wanted) / u128::from(seen.max(1))) as u64
                }
            };
            self.parts.pop();
        }
        Poll::Ready(Ok(self.backlog))
    }

    fn walk(
        &mut self,
        from: u64,
        rows: u64,
        filter: &Filter,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<(), Unreadable>> {
        while self.seen < rows {
            let before = self.seen;
            let start = || archive.start_seek(self.queue, Target::Offset(from + before));
            let seek = self.seek.get_or_insert_with(start);
            ready!(archive.seek(seek, reader, |row| {
                self.seen = row.offset + 1 - from;
                if filter.may_match(row.tag_hash) {
                    self.wanted += 1;
                    self.backlog.oldest.get_or_insert((row.offset, row.store_ms));
                }
                if self.seen < rows { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            }))?;
            self.seek = None;
            if self.seen == before {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn read(
        &mut self,
        from: u64,
        filter: &Filter,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<(), Unreadable>> {
        let start = || Reading::of_some(self.queue, from, MAX_MESSAGES_READ, MAX_BYTES_READ);
        let reading = self.reading.get_or_insert_with(start);
        let read = ready!(reading.poll(archive, reader, |row| filter.may_match(row.tag_hash)))?;
        self.reading = None;
        let Some(read) = read else { return Poll::Ready(Ok(())) };
        self.seen = read.next - from;
        for (offset, record) in &read.records {
            if filter.matches(Stored::wire_within(record)) {
                self.wanted += 1;
                self.backlog.oldest.get_or_insert((*offset, Stored::read(record).message.store_ms));
            }
        }
        Poll::Ready(Ok(()))
    }
}
