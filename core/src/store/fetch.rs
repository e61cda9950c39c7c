//! Gets messages' bytes: from the tail cache if they are recent, or else from disk, with
//! neighbours merged into one read and each record checked.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::entry::{MESSAGE_PREFIX_BYTES, record_is_intact};
use super::script::{Disk, Outcome, Task};
use super::{Archive, Row, Unreadable};
use crate::disk::{DiskOp, FileKind};
use crate::probe::{Bug, Mark};

/// Copying a gap this small out of the page cache costs less than a second read.
const MAX_GAP_BYTES: u64 = 12 * 1024;

const MAX_MERGED_BYTES: u64 = 1024 * 1024;

/// Bounds the memory of cold reads, and how much of the disk they can take from the log.
const MAX_BYTES_IN_FLIGHT: usize = 8 * 1024 * 1024;

/// A reader of neighbouring records is likely to go on. It is kept this far ahead.
const READ_AHEAD_BYTES: u64 = 4 * 1024 * 1024;

/// How many read-ahead windows are remembered, so that the queues of a topic share one.
const REMEMBERED_WINDOWS: usize = 16;

/// The messages of some rows, as they arrive.
#[derive(Debug)]
pub(crate) struct Fetch {
    rows: Vec<Row>,
    /// Each row's message in wire form, or empty.
    messages: Vec<Bytes>,
    /// For each read in flight, the rows that it covers.
    reads: Vec<Range<usize>>,
    failure: Option<Unreadable>,
}

impl Fetch {
    pub(crate) fn is_done(&self) -> bool {
        self.reads.is_empty()
    }

    /// The messages up to the first that could not be read, and that one's row with the reason.
    pub(crate) fn finish(mut self) -> (Vec<Bytes>, Option<(Row, Unreadable)>) {
        let good = self.messages.iter().take_while(|message| !message.is_empty()).count();
        self.messages.truncate(good);
        (self.messages, self.rows.get(good).copied().zip(self.failure))
    }
}

#[derive(Debug, Default)]
pub(super) struct ColdReads {
    waiting: VecDeque<(Task, DiskOp, usize)>,
    bytes_in_flight: usize,
    prefetched: VecDeque<u64>,
}

impl ColdReads {
    pub(super) fn bytes_in_flight(&self) -> usize {
        self.bytes_in_flight
    }

    fn issue(&mut self, shard: u8, disk: &mut Disk) {
        while self.bytes_in_flight < MAX_BYTES_IN_FLIGHT
            && let Some((task, read, len)) = self.waiting.pop_front()
        {
            self.bytes_in_flight += len;
            disk.run(shard, task, [read]);
        }
    }
}

impl Archive {
    /// Starts to get the messages of `rows`, which are in log order and still kept.
    pub(crate) fn fetch(&mut self, rows: Vec<Row>, job: usize, disk: &mut Disk) -> Fetch {
        let cached = |row: &Row| self.tail.get(*row, MESSAGE_PREFIX_BYTES).unwrap_or_default();
        let messages: Vec<_> = rows.iter().map(cached).collect();
        let cold = messages.iter().take_while(|message| message.is_empty()).count();
        let mut reads = Vec::new();
        let mut first = 0;
        while first < cold {
            let segment = self.segment(rows[first].position);
            let (base, segment_end) = (segment.base, segment.base + segment.len);
            let joins = |pair: &&[Row]| {
                pair[1].position < segment_end
                    && pair[1].position - end_of(pair[0]) <= MAX_GAP_BYTES
                    && end_of(pair[1]) - rows[first].position <= MAX_MERGED_BYTES
            };
            let covered = first..first + 1 + rows[first..cold].windows(2).take_while(joins).count();
            let span = span_of(&rows[covered.clone()]);
            let len = (span.end - span.start) as usize;
            let read = DiskOp::Read {
                file: self.home.file(FileKind::Log, base),
                offset: span.start - base,
                len,
            };
            self.cold.waiting.push_back((Task::Fetch { job, first }, read, len));
            Mark::ColdRead.hit();
            if covered.len() > 1 && len as u64 > MAX_GAP_BYTES {
                self.read_ahead(span.end, disk);
            }
            first = covered.end;
            reads.push(covered);
        }
        self.cold.issue(self.home.shard, disk);
        Fetch { rows, messages, reads, failure: None }
    }

    /// Takes the end of a [`Task::Fetch`].
    pub(crate) fn complete_fetch(
        &mut self,
        fetch: &mut Fetch,
        first: usize,
        outcome: Outcome,
        disk: &mut Disk,
    ) {
        let read = fetch.reads.iter().position(|rows| rows.start == first);
        let covered = fetch.reads.swap_remove(read.expect("the read was in flight"));
        let span = span_of(&fetch.rows[covered.clone()]);
        self.cold.bytes_in_flight -= (span.end - span.start) as usize;
        self.cold.issue(self.home.shard, disk);
        let bytes = match outcome {
            Ok(mut replies) => replies.data(),
            Err(failure) => return fetch.failure = Some(Unreadable(failure.to_string())),
        };
        for (row, message) in fetch.rows[covered.clone()].iter().zip(&mut fetch.messages[covered]) {
            let at = (row.position - span.start) as usize;
            let intact = |record| {
                Bug::SkipChecksum.is_planted() || record_is_intact(self.home, row.position, record)
            };
            match bytes.get(at..at + row.len as usize).filter(|record| intact(record)) {
                Some(record) => *message = bytes.slice_ref(&record[MESSAGE_PREFIX_BYTES..]),
                None => {
                    let base = self.segment(row.position).base;
                    let (file, at) =
                        (self.home.file(FileKind::Log, base), row.position.saturating_sub(base));
                    fetch.failure =
                        Some(Unreadable(format!("{file} fails its checksum at byte {at}")));
                }
            }
        }
    }

    /// Asks for the window after the one that holds `position`, unless someone just did.
    fn read_ahead(&mut self, position: u64, disk: &mut Disk) {
        let window = position.next_multiple_of(READ_AHEAD_BYTES);
        if window >= self.end() || self.cold.prefetched.contains(&window) {
            return;
        }
        self.cold.prefetched.truncate(REMEMBERED_WINDOWS - 1);
        self.cold.prefetched.push_front(window);
        let (mut from, until) = (window, self.end().min(window + READ_AHEAD_BYTES));
        while from < until {
            let segment = self.segment(from);
            let (file, offset) = (self.home.file(FileKind::Log, segment.base), from - segment.base);
            let len = until.min(segment.base + segment.len) - from;
            disk.run(
                self.home.shard,
                Task::Aside,
                [DiskOp::Prefetch { file, offset, len: len as usize }],
            );
            from += len;
        }
    }
}

fn end_of(row: Row) -> u64 {
    row.position + u64::from(row.len)
}

fn span_of(rows: &[Row]) -> Range<u64> {
    rows[0].position..end_of(rows[rows.len() - 1])
}
