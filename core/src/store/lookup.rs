//! Finding messages by key and by locator.

use std::ops::RangeInclusive;
use std::task::{Poll, ready};

use bytes::Bytes;

use super::fetch::Known;
use super::index::topic_key;
use super::segment::Index;
use super::table::KeyRow;
use super::{Archive, Fetch, HeldFences, POSITION_BITS, Reader, Span, Stored, Unreadable, record};
use crate::catalog::TopicId;
use crate::probe::Mark;

/// How many segments' indexes one search reads at once.
const SEGMENTS_AT_ONCE: usize = 64;

/// The shard that a locator names.
pub(crate) fn shard_of(locator: u64) -> u64 {
    locator >> POSITION_BITS
}

/// The place in its shard's log that a locator names.
pub(crate) fn position_of(locator: u64) -> u64 {
    locator & ((1 << POSITION_BITS) - 1)
}

/// The asking of one segment's key table, which may span blocks.
#[derive(Debug, Default)]
struct KeyProbe {
    fences: HeldFences,
    rows: Vec<KeyRow>,
}

/// The reading of one message by its locator, which may come from anyone.
#[derive(Debug)]
pub(crate) struct Load {
    locator: u64,
    probe: KeyProbe,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Start,
    /// Reading what would be the record's prefix, to learn its length.
    Prefix(Fetch),
    Record(Fetch),
}

impl Load {
    pub(crate) fn new(locator: u64) -> Self {
        Self { locator, probe: KeyProbe::default(), stage: Stage::Start }
    }

    /// The record, or `None` unless a message starts exactly there. Damage looks like that too.
    pub(crate) fn poll(
        &mut self,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<Option<Bytes>, Unreadable>> {
        let position = position_of(self.locator);
        loop {
            let extent = archive.segment(position).extent;
            let fits = |span: &Span| {
                extent.base <= span.position && span.end() <= extent.base + extent.stored_bytes
            };
            let next = match &mut self.stage {
                Stage::Start if extent.generation > 0 => {
                    Mark::LoadFromCompacted.hit();
                    let times = KeyRow::LOCATOR_MS..=KeyRow::LOCATOR_MS;
                    let rows = ready!(archive.key_rows(
                        extent.base,
                        self.locator as u32,
                        &times,
                        1,
                        &mut self.probe,
                        reader
                    ))?;
                    rows.first().map(|row| Stage::Record(archive.fetch(vec![row.span()], reader)))
                }
                Stage::Start => {
                    let prefix =
                        Some(Span { position, len: record::PREFIX_BYTES as u32 }).filter(fits);
                    prefix.map(|span| {
                        Stage::Prefix(archive.start_fetch(vec![span], Known::Nothing, reader))
                    })
                }
                Stage::Prefix(fetch) => match ready!(fetch.poll_one(archive)) {
                    Err(Unreadable::Moved) => Some(Stage::Start),
                    _ if extent.generation > 0 => Some(Stage::Start),
                    prefix => {
                        let prefix = Some(prefix?).filter(|prefix| record::claims_message(prefix));
                        let len =
                            prefix.and_then(|prefix| record::claimed_len(&prefix)?.try_into().ok());
                        let span = len.map(|len| Span { position, len }).filter(fits);
                        span.map(|span| {
                            Stage::Record(archive.start_fetch(vec![span], Known::Claimed, reader))
                        })
                    }
                },
                Stage::Record(fetch) => match ready!(fetch.poll_one(archive)) {
                    Err(Unreadable::Moved) => Some(Stage::Start),
                    Err(Unreadable::Damaged(_)) => None,
                    record => {
                        // What comes from the cache has not been checked, and a body can imitate a record.
                        let home = archive.home;
                        let is_ours = |record: &Bytes| {
                            (extent.generation > 0 || record::is_intact(home, position, record))
                                && Stored::read(record).message.locator == self.locator
                        };
                        return Poll::Ready(Ok(Some(record?).filter(is_ours)));
                    }
                },
            };
            let Some(next) = next else { return Poll::Ready(Ok(None)) };
            self.stage = next;
        }
    }
}

/// A search for the newest messages of a topic that have a key.
#[derive(Debug)]
pub(crate) struct KeySearch {
    hash: u32,
    times_ms: RangeInclusive<i64>,
    max_rows: usize,
    epoch: u64,
    /// The segments that start before this have not been asked yet.
    below: u64,
    asking: Vec<(u64, KeyProbe)>,
    found: Vec<KeyRow>,
}

impl KeySearch {
    pub(crate) fn new(
        topic: TopicId,
        key_hash: u32,
        times_ms: RangeInclusive<i64>,
        max_rows: usize,
    ) -> Self {
        let times_ms = *times_ms.start()..=(KeyRow::LOCATOR_MS - 1).min(*times_ms.end());
        let (asking, found) = (Vec::new(), Vec::new());
        Self {
            hash: topic_key(topic, key_hash),
            times_ms,
            max_rows,
            epoch: 0,
            below: u64::MAX,
            asking,
            found,
        }
    }

    /// Where the candidates are, newest first. Some may have another key with the same hash, or be
    /// dead. Polling it again after that starts it anew.
    pub(crate) fn poll(
        &mut self,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<Vec<Span>, Unreadable>> {
        if std::mem::replace(&mut self.epoch, archive.epoch) != archive.epoch {
            (self.below, self.asking, self.found) = (u64::MAX, Vec::new(), Vec::new());
        }
        while !self.asking.is_empty() || self.choose_segments(archive) {
            let mut failure = None;
            self.asking.retain_mut(|(base, probe)| {
                match archive.key_rows(
                    *base,
                    self.hash,
                    &self.times_ms,
                    self.max_rows,
                    probe,
                    reader,
                ) {
                    Poll::Pending => return true,
                    Poll::Ready(Ok(rows)) => self.found.extend(rows),
                    Poll::Ready(Err(error)) => failure = Some(error),
                }
                false
            });
            failure.map_or(Ok(()), Err)?;
            if !self.asking.is_empty() {
                return Poll::Pending;
            }
        }
        self.epoch = 0;
        self.found.sort_unstable_by_key(KeyRow::order);
        self.found.dedup();
        Poll::Ready(Ok(self.found.iter().take(self.max_rows).map(|row| row.span()).collect()))
    }

    /// Picks the next newest segments to ask, and tells whether there are any.
    fn choose_segments(&mut self, archive: &Archive) -> bool {
        let newest_first = archive
            .stored
            .sealed
            .iter()
            .chain([&archive.active])
            .rev()
            .map(|segment| &segment.extent);
        let overlaps = |(first, newest): (i64, i64)| {
            first <= *self.times_ms.end() && newest >= *self.times_ms.start()
        };
        let wanted = newest_first
            .filter(|extent| extent.base < self.below && extent.times_ms.is_some_and(overlaps));
        if self.found.len() < self.max_rows {
            self.asking = wanted
                .take(SEGMENTS_AT_ONCE)
                .map(|extent| (extent.base, KeyProbe::default()))
                .collect();
        }
        self.asking.last().map(|(base, _)| self.below = *base).is_some()
    }
}

impl Archive {
    /// The newest rows of one segment that have this hash.
    fn key_rows(
        &mut self,
        base: u64,
        hash: u32,
        times_ms: &RangeInclusive<i64>,
        max_rows: usize,
        probe: &mut KeyProbe,
        reader: &mut Reader,
    ) -> Poll<Result<Vec<KeyRow>, Unreadable>> {
        let is_wanted = |row: &KeyRow| row.hash == hash && times_ms.contains(&row.store_ms);
        if let Index::Memory(index) = &mut self.segment_mut(base).index {
            let mut rows: Vec<_> = index.candidates(hash).filter(is_wanted).collect();
            rows.sort_unstable_by_key(KeyRow::order);
            rows.truncate(max_rows);
            return Poll::Ready(Ok(rows));
        }
        let KeyProbe { fences, rows } = probe;
        loop {
            let last = rows.last().map(KeyRow::order);
            let before = |row: KeyRow| match &last {
                Some(last) => row.order() <= *last,
                None => row.hash < hash || row.hash == hash && row.store_ms > *times_ms.end(),
            };
            let mut block =
                ready!(self.lower_bound(base, fences, reader, before))?.rows().peekable();
            let had = rows.len();
            rows.extend(std::iter::from_fn(|| block.next_if(is_wanted)).take(max_rows - had));
            if rows.len() == had || rows.len() == max_rows || block.peek().is_some() {
                return Poll::Ready(Ok(std::mem::take(rows)));
            }
        }
    }
}
