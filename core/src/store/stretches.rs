//! Stretches of the log that were read a moment ago, or are being read.
//!
//! A topic's queues lie interleaved, so reading one queue's messages brings those of all the others.
//! Their consumers are usually close by, and take them from here.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::Span;

/// How many stretches of the usual length there is room for.
const STRETCHES: usize = 16;

/// One read of one fetch.
pub(super) type ReadKey = (usize, usize);

#[derive(Debug)]
pub(super) struct Stretches {
    /// Newest first.
    all: VecDeque<Stretch>,
    /// The archive's, in which their positions mean what they did.
    epoch: u64,
    max_bytes: usize,
}

#[derive(Debug)]
struct Stretch {
    range: Range<u64>,
    read: ReadKey,
    /// `None` until the read has ended.
    bytes: Option<Bytes>,
}

/// Where a record is to be had.
pub(super) enum Covered {
    Here(Bytes),
    /// From this read, which ends at this position.
    Soon(ReadKey, u64),
}

impl Stretches {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { all: VecDeque::new(), epoch: 0, max_bytes }
    }

    pub(super) fn usual_len(&self) -> u64 {
        (self.max_bytes / STRETCHES) as u64
    }

    pub(super) fn bytes(&self) -> usize {
        self.all.iter().filter_map(|stretch| stretch.bytes.as_ref()).map(Bytes::len).sum()
    }

    pub(super) fn enter(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.all.clear();
        }
    }

    pub(super) fn find(&self, span: Span) -> Option<Covered> {
        let covers = |it: &&Stretch| it.range.start <= span.position && span.end() <= it.range.end;
        let Stretch { range, read, bytes } = self.all.iter().find(covers)?;
        let at = (span.position - range.start) as usize;
        Some(match bytes {
            Some(bytes) => Covered::Here(bytes.slice(at..at + span.len as usize)),
            None => Covered::Soon(*read, range.end),
        })
    }

    /// Offers what a read will bring to others.
    pub(super) fn expect(&mut self, range: Range<u64>, read: ReadKey) {
        self.all.push_front(Stretch { range, read, bytes: None });
        let mut total = 0;
        self.all.retain(|Stretch { range, .. }| {
            total += (range.end - range.start) as usize;
            total <= self.max_bytes
        });
    }

    /// Takes the end of any read. Bytes that are short or suspect are not kept.
    pub(super) fn arrived(&mut self, read: ReadKey, bytes: Option<&Bytes>) {
        self.all.retain_mut(|stretch| {
            if stretch.bytes.is_none() && stretch.read == read {
                let len = stretch.range.end - stretch.range.start;
                stretch.bytes = bytes.filter(|bytes| bytes.len() as u64 == len).cloned();
                return stretch.bytes.is_some();
            }
            true
        });
    }
}
