//! A consumer that can share the generator's thread, and the check of a store that drops its oldest
//! messages.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, ensure};
use gantry_core::client::{PullStatus, Reply, calls};
use gantry_core::wire::Record;
use gantry_core::wire::body::Subscription;

use super::pipe::Pipe;
use crate::load::Companion;
use crate::requests::{filler, sequence_of};
use crate::target::Target;
use crate::{Observer, Progress};

/// Queues that are read at once, each with one pull out.
const OPEN_QUEUES: usize = 64;
const HOLD: Duration = Duration::from_secs(10);

/// Gets each intact message's queue, offset and number.
pub(super) trait Visit: FnMut(usize, u64, u64) -> anyhow::Result<()> {}

impl<F: FnMut(usize, u64, u64) -> anyhow::Result<()>> Visit for F {}

/// Reads a span of offsets from each queue of a target.
pub(super) struct Reader<'a> {
    target: &'a Target,
    pipe: Pipe<(usize, u64)>,
    pub(super) subscription: Subscription,
    pull_messages: u32,
    filler: Vec<u8>,
    /// A start moves up if the broker no longer has it. An end of `u64::MAX` follows the queue.
    spans: Vec<Range<u64>>,
    unopened: Range<usize>,
    /// The records that have come.
    pub(super) messages: u64,
    pub(super) bytes: u64,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        target: &'a Target,
        body_bytes: usize,
        pull_messages: u32,
        spans: Vec<Range<u64>>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            target,
            pipe: Pipe::connect(target)?,
            subscription: target.everything(),
            pull_messages,
            filler: filler(body_bytes),
            unopened: 0..spans.len(),
            spans,
            messages: 0,
            bytes: 0,
        })
    }

    /// Handles one reply, which it waits for if `may_wait`. Says whether there is more to read.
    pub(super) fn step(&mut self, may_wait: bool, visit: impl Visit) -> anyhow::Result<bool> {
        while self.pipe.in_flight() < OPEN_QUEUES
            && let Some(queue) = self.unopened.next()
        {
            self.pull(queue, self.spans[queue].start);
        }
        if self.pipe.in_flight() == 0 {
            return Ok(false);
        }
        let answer = if may_wait { Some(self.pipe.reply()?) } else { self.pipe.try_reply()? };
        if let Some(((queue, offset), reply)) = answer {
            self.receive(queue, offset, &reply, visit)?;
        }
        Ok(true)
    }

    pub(super) fn finish(
        &mut self,
        observer: Observer<'_>,
        mut visit: impl Visit,
    ) -> anyhow::Result<()> {
        for step in 0_u64.. {
            if step.is_multiple_of(256) {
                observer(Progress { stage: "reading", done: 1.0 })?;
            }
            if !self.step(true, &mut visit)? {
                break;
            }
        }
        Ok(())
    }

    fn receive(
        &mut self,
        queue: usize,
        offset: u64,
        reply: &Reply,
        mut visit: impl Visit,
    ) -> anyhow::Result<()> {
        let (pulled, span) = (reply.pulled()?, &mut self.spans[queue]);
        ensure!(
            pulled.next_offset > offset || span.end == u64::MAX,
            "queue {queue} gives nothing from offset {offset}"
        );
        if pulled.status == PullStatus::Moved {
            span.start = pulled.next_offset.min(span.end);
        }
        // The broker works on the next pull while this one is checked.
        self.pull(queue, pulled.next_offset);
        self.pipe.flush()?;
        self.bytes += pulled.records.len() as u64;
        let mut records = &pulled.records[..];
        while !records.is_empty() {
            let record = Record::parse(&mut records).context("a record is malformed")?;
            let sequence = sequence_of(record.body, &self.filler).context("a body has changed")?;
            visit(queue, record.queue_offset, sequence)?;
            self.messages += 1;
        }
        Ok(())
    }

    fn pull(&mut self, queue: usize, offset: u64) {
        if offset < self.spans[queue].end {
            let pull = calls::Pull {
                group: &self.target.name,
                queue: &self.target.queues[queue],
                offset,
                max_messages: self.pull_messages,
                hold: HOLD,
                commit: None,
                subscription: &self.subscription,
                self_contained: true,
            };
            self.pipe.send((queue, offset), pull);
        }
    }
}

/// The number of the message that was acknowledged at each offset of each queue. Unlike a ledger's
/// fingerprints, it can check any part of a queue.
pub(super) struct Book(Vec<Vec<Option<std::num::NonZeroU32>>>);

impl Book {
    /// Offsets that were never acknowledged, between two that were.
    const MAX_GAP: u64 = 1 << 20;

    pub(super) fn new(queues: usize) -> Self {
        Self(vec![Vec::new(); queues])
    }

    pub(super) fn messages(&self) -> u64 {
        self.count(&self.newest(u64::MAX))
    }

    /// The spans of about that many of the last messages, an equal share from each queue.
    pub(super) fn newest(&self, messages: u64) -> Vec<Range<u64>> {
        let share = messages.div_ceil(self.0.len() as u64);
        self.0.iter().map(|it| it.len() as u64).map(|end| end.saturating_sub(share)..end).collect()
    }

    /// Reads to the end, and requires every acknowledged message of the reader's spans, at its
    /// offset. Only if `may_have_dropped` may their beginnings be gone. Returns how many there were.
    pub(super) fn check(
        &self,
        reader: &mut Reader<'_>,
        may_have_dropped: bool,
        observer: Observer<'_>,
    ) -> anyhow::Result<u64> {
        let (asked, mut found) = (reader.spans.clone(), vec![0..0; self.0.len()]);
        let mut counts = vec![0; self.0.len()];
        reader.finish(observer, |queue, offset, sequence| {
            let run: &mut Range<u64> = &mut found[queue];
            ensure!(offset >= run.end, "offset {offset} of queue {queue} came twice");
            if offset > run.end {
                (run.start, counts[queue]) = (offset, 0);
            }
            run.end = offset + 1;
            counts[queue] += u64::from(self.holds(queue, offset, sequence)?);
            Ok(())
        })?;
        let owed = if may_have_dropped { &reader.spans } else { &asked };
        let (expected, found) = (self.count(owed), counts.iter().sum::<u64>());
        ensure!(found == expected, "{found} of {expected} acknowledged messages came back");
        ensure!(found > 0, "the broker has kept no message");
        Ok(found)
    }

    /// Whether a message was acknowledged there. It is an error if that was another one.
    pub(super) fn holds(&self, queue: usize, offset: u64, sequence: u64) -> anyhow::Result<bool> {
        let entry = self.0[queue].get(offset as usize).copied().flatten();
        ensure!(
            entry.is_none_or(|entry| u64::from(entry.get() - 1) == sequence),
            "offset {offset} of queue {queue} has another message than was acknowledged there"
        );
        Ok(entry.is_some())
    }

    fn count(&self, spans: &[Range<u64>]) -> u64 {
        let entries = self.0.iter().zip(spans);
        entries.flat_map(|(it, span)| &it[span.start as usize..span.end as usize]).flatten().count()
            as u64
    }
}

impl Companion for Book {
    fn acknowledged(&mut self, queue: usize, offset: u64, sequence: u64) -> anyhow::Result<()> {
        let entries = &mut self.0[queue];
        ensure!(offset < entries.len() as u64 + Self::MAX_GAP, "offset {offset} is out of line");
        entries.resize(entries.len().max(offset as usize + 1), None);
        let entry = u32::try_from(sequence + 1).context("a run has too many messages")?;
        let before = entries[offset as usize].replace(entry.try_into()?);
        ensure!(before.is_none(), "offset {offset} of queue {queue} was acknowledged twice");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_book_knows_what_was_acknowledged_where() {
        let mut book = Book::new(2);
        for (queue, offset, sequence) in [(0, 2, 4), (0, 0, 0), (1, 0, 1)] {
            book.acknowledged(queue, offset, sequence).unwrap();
        }
        assert_eq!((book.messages(), book.newest(2)), (3, vec![2..3, 0..1]));
        assert!(book.holds(0, 0, 0).unwrap() && !book.holds(0, 1, 2).unwrap());
        assert!(book.holds(0, 2, 5).is_err());
        assert!(book.acknowledged(1, 0, 3).is_err() && book.acknowledged(1, u64::MAX, 3).is_err());
    }
}
