//! Gets records' bytes: from the tail cache if they are recent, or else from disk, with neighbours
//! merged into one read and each record checked.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Poll;

use bytes::Bytes;
use slab::Slab;

use super::script::{Disk, Outcome, Task};
use super::stretches::{Covered, ReadKey, Stretches};
use super::{Archive, Extent, Reader, Span, Unreadable, Waiter, record};
use crate::disk::DiskOp;
use crate::probe::{Bug, Mark};

/// Copying a gap this small out of the page cache costs less than a second read.
const MAX_GAP_BYTES: u64 = 12 * 1024;

const MAX_MERGED_BYTES: u64 = 1024 * 1024;

/// Bounds the memory of cold reads, and how much of the disk they can take from the log.
const MAX_BYTES_IN_FLIGHT: usize = 8 * 1024 * 1024;

/// A reader of neighbouring records is likely to go on. It is kept this far ahead, which is more
/// than it takes in one time slice: the thread that reads ahead may have to share its core.
const READ_AHEAD_BYTES: u64 = 8 * 1024 * 1024;

/// How many read-ahead windows are remembered, so that the queues of a topic share one.
const REMEMBERED_WINDOWS: usize = 16;

/// Each record that was asked for, in that order.
pub(crate) type Fetched = Vec<Result<Bytes, Unreadable>>;

/// Records on their way. It must be polled until it is ready.
#[derive(Debug)]
pub(crate) enum Fetch {
    Cached(Fetched),
    Cold(usize),
}

impl Fetch {
    pub(crate) fn poll(&mut self, archive: &mut Archive) -> Poll<Fetched> {
        match self {
            Self::Cached(records) => Poll::Ready(std::mem::take(records)),
            Self::Cold(key) if archive.cold.fetches[*key].reads_left > 0 => Poll::Pending,
            Self::Cold(key) => Poll::Ready(archive.cold.fetches.remove(*key).records),
        }
    }

    pub(super) fn poll_one(&mut self, archive: &mut Archive) -> Poll<Result<Bytes, Unreadable>> {
        self.poll(archive).map(|mut records| records.pop().expect("one record was asked for"))
    }
}

#[derive(Debug)]
pub(super) struct ColdReads {
    fetches: Slab<ColdFetch>,
    waiting: VecDeque<(Task, DiskOp, usize)>,
    bytes_in_flight: usize,
    prefetched: VecDeque<u64>,
    stretches: Stretches,
}

#[derive(Debug)]
struct ColdFetch {
    /// `None` once nobody will poll it.
    waiter: Option<Waiter>,
    epoch: u64,
    known: Known,
    records: Fetched,
    /// The records that were not cached, in log order, each with its place in `records`.
    wanted: Vec<(Span, usize)>,
    reads: Vec<Read>,
    reads_left: usize,
}

/// One read from the disk, or a share in another fetch's.
#[derive(Debug)]
struct Read {
    extent: Extent,
    /// Its part of `wanted`.
    part: Range<usize>,
    /// The positions that are read for it. Empty for a share.
    range: Range<u64>,
    shares: Vec<ReadKey>,
}

/// What is known of the spans that are asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Known {
    /// An index has named them since the archive's epoch last rose.
    Indexed,
    /// They claim to be records. One that is not tells nothing about the disk.
    Claimed,
    Nothing,
}

impl ColdReads {
    pub(super) fn new(stretch_bytes: usize) -> Self {
        let (fetches, waiting, prefetched) = Default::default();
        let stretches = Stretches::new(stretch_bytes);
        Self { fetches, waiting, bytes_in_flight: 0, prefetched, stretches }
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.bytes_in_flight + self.stretches.bytes()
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
    /// Starts to get records that an index has named since the [`epoch`](Self::epoch) last rose.
    pub(crate) fn fetch(&mut self, spans: Vec<Span>, reader: &mut Reader) -> Fetch {
        self.start_fetch(spans, Known::Indexed, reader)
    }

    /// Gives up on every fetch that has been started. None may be polled again.
    pub(crate) fn forget_fetches(&mut self) {
        self.cold.fetches.retain(|_, fetch| {
            fetch.waiter = None;
            fetch.reads_left > 0
        });
    }

    /// Takes the end of a [`Task::Fetch`].
    pub(crate) fn complete_fetch(
        &mut self,
        key: usize,
        read: usize,
        outcome: Outcome,
        disk: &mut Disk,
    ) {
        let Read { range, shares, .. } = &mut self.cold.fetches[key].reads[read];
        let (range, shares) = (range.clone(), std::mem::take(shares));
        let bytes = outcome.map(|mut replies| replies.data()).map_err(|it| it.to_string());
        self.cold.stretches.arrived((key, read), bytes.as_ref().ok());
        for read in [(key, read)].into_iter().chain(shares) {
            self.take_records(read, range.start, &bytes);
        }
        self.cold.bytes_in_flight -= (range.end - range.start) as usize;
        self.cold.issue(self.home.shard, disk);
    }

    /// Gives a read its records, out of bytes that begin at the position `start`.
    fn take_records(&mut self, (key, read): ReadKey, start: u64, bytes: &Result<Bytes, String>) {
        let fetch = &mut self.cold.fetches[key];
        let Read { extent, ref part, .. } = fetch.reads[read];
        let (wanted, home) = (&fetch.wanted[part.clone()], extent.home(self.home));
        for &(span, slot) in wanted {
            let at = (span.position - start) as usize;
            let unchecked = fetch.known == Known::Nothing || Bug::SkipChecksum.is_planted();
            let record = bytes.as_ref().ok().and_then(|bytes| {
                let record = bytes.get(at..at + span.len as usize)?;
                (unchecked || record::is_intact(home, span.position, record))
                    .then(|| bytes.slice_ref(record))
            });
            fetch.records[slot] = record.ok_or_else(|| match bytes {
                _ if fetch.epoch != self.epoch => Unreadable::Moved,
                Err(failure) => Unreadable::Refused(failure.clone()),
                Ok(_) => Unreadable::Damaged(format!(
                    "{} fails its checksum at byte {}",
                    extent.file(home),
                    span.position - extent.base
                )),
            });
        }
        if fetch.known == Known::Nothing && fetch.epoch != self.epoch {
            fetch.records.fill(Err(Unreadable::Moved));
        }
        fetch.reads_left -= 1;
        let is_damaged = |record: &Result<_, _>| matches!(record, Err(Unreadable::Damaged(_)));
        let (waiter, is_done) = (fetch.waiter, fetch.reads_left == 0);
        if fetch.known == Known::Indexed
            && wanted.iter().any(|(_, slot)| is_damaged(&fetch.records[*slot]))
            && self.suspect(extent.base)
        {
            let damaged = self.cold.fetches[key].records.iter_mut().filter(|it| is_damaged(it));
            damaged.for_each(|record| *record = Err(Unreadable::being_repaired()));
        }
        match waiter {
            Some(waiter) if is_done => self.woken.push(waiter),
            None if is_done => drop(self.cold.fetches.remove(key)),
            _ => {}
        }
    }

    pub(super) fn start_fetch(
        &mut self,
        spans: Vec<Span>,
        known: Known,
        reader: &mut Reader,
    ) -> Fetch {
        self.cold.stretches.enter(self.epoch);
        let cached = |span: &Span| self.tail.get(*span).or_else(|| self.read_lately(*span));
        let records: Fetched = spans.iter().map(|it| cached(it).ok_or(Unreadable::Moved)).collect();
        let mut wanted: Vec<_> = spans
            .into_iter()
            .zip(0..)
            .filter(|(_, slot): &(_, usize)| records[*slot].is_err())
            .collect();
        if wanted.is_empty() {
            return Fetch::Cached(records);
        }
        Mark::ColdRead.hit();
        wanted.sort_unstable();
        let (key, mut reads) = (self.cold.fetches.vacant_key(), Vec::new());
        let mut first = 0;
        while first < wanted.len() {
            let read = self.start_read((key, reads.len()), &wanted, first, known, reader.disk);
            first = read.part.end;
            reads.push(read);
        }
        let (waiter, epoch, reads_left) = (Some(reader.waiter), self.epoch, reads.len());
        self.cold.fetches.insert(ColdFetch {
            waiter,
            epoch,
            known,
            records,
            wanted,
            reads,
            reads_left,
        });
        self.cold.issue(self.home.shard, reader.disk);
        Fetch::Cold(key)
    }

    /// A record from a stretch. One that is not intact is read again, and judged then.
    fn read_lately(&self, span: Span) -> Option<Bytes> {
        let Covered::Here(record) = self.cold.stretches.find(span)? else { return None };
        let home = self.segment(span.position).extent.home(self.home);
        record::is_intact(home, span.position, &record).then_some(record)
    }

    /// Starts to get as many of `wanted`, from `first` on, as one read brings.
    fn start_read(
        &mut self,
        (key, read): ReadKey,
        wanted: &[(Span, usize)],
        first: usize,
        known: Known,
        disk: &mut Disk,
    ) -> Read {
        let (start, stretches) = (wanted[first].0, &self.cold.stretches);
        let extent = self.segment(start.position).extent;
        let expected = |span| match stretches.find(span) {
            Some(Covered::Soon(host, end)) if host.0 != key => Some((host, end)),
            _ => None,
        };
        if let Some((host, end)) = expected(start) {
            Mark::ReadShared.hit();
            self.cold.fetches[host.0].reads[host.1].shares.push((key, read));
            let count = wanted[first..].iter().take_while(|(span, _)| span.end() <= end).count();
            return Read { extent, part: first..first + count, range: 0..0, shares: Vec::new() };
        }
        let joins = |pair: &&[(Span, usize)]| {
            let (previous, next) = (pair[0].0, pair[1].0);
            next.position < extent.end
                && next.position <= previous.end() + MAX_GAP_BYTES
                && next.end() - start.position <= MAX_MERGED_BYTES
                && expected(next).is_none()
        };
        let part = first..first + 1 + wanted[first..].windows(2).take_while(joins).count();
        let mut range = range_of(&wanted[part.clone()]);
        let own_bytes: u64 = wanted[part.clone()].iter().map(|(span, _)| u64::from(span.len)).sum();
        let is_run = part.len() > 2;
        if is_run && known == Known::Indexed && own_bytes * 3 / 2 < range.end - range.start {
            let usual_end = range.start + stretches.usual_len();
            range.end = range.end.max(usual_end.min(extent.base + extent.stored_bytes));
            self.cold.stretches.expect(range.clone(), (key, read));
        }
        let (file, len) = (extent.file(self.home), (range.end - range.start) as usize);
        let op = DiskOp::Read { file, offset: range.start - extent.base, len };
        self.cold.waiting.push_back((Task::Fetch { key, read }, op, len));
        if is_run && len as u64 > MAX_GAP_BYTES {
            self.read_ahead(range.end, disk);
        }
        Read { extent, part, range, shares: Vec::new() }
    }

    /// Asks for the window after the one that holds `position`, unless someone just did.
    fn read_ahead(&mut self, position: u64, disk: &mut Disk) {
        let window = position.next_multiple_of(READ_AHEAD_BYTES);
        if window >= self.end() || self.cold.prefetched.contains(&window) {
            return;
        }
        self.cold.prefetched.truncate(REMEMBERED_WINDOWS - 1);
        self.cold.prefetched.push_front(window);
        for number in self.segment_number(window)..=self.segment_number(window + READ_AHEAD_BYTES) {
            let extent = self.segment_at(number).extent;
            let offset = window.saturating_sub(extent.base);
            let end =
                extent.stored_bytes.min((window + READ_AHEAD_BYTES).saturating_sub(extent.base));
            if offset < end {
                let prefetch = DiskOp::Prefetch {
                    file: extent.file(self.home),
                    offset,
                    len: (end - offset) as usize,
                };
                disk.run(self.home.shard, Task::Aside, [prefetch]);
            }
        }
    }
}

fn range_of(wanted: &[(Span, usize)]) -> Range<u64> {
    wanted[0].0.position..wanted[wanted.len() - 1].0.end()
}
