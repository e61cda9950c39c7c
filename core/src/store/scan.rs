//! Reads a segment from end to end and finds its entries, stepping over whatever is not one.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes, BytesMut};

use super::entry::{Entry, HEADER_BYTES, Header};
use super::script::{Disk, Task};
use super::{Extent, Home};
use crate::disk::{BLOCK_BYTES, DiskOp, FileName};

const READ_BYTES: u64 = 1024 * 1024;

/// A disk needs several reads at once to reach its speed.
const READS_AHEAD: u64 = 4;

#[derive(Debug)]
pub(super) enum Found {
    Intact(Entry),
    /// A good header whose records are changed or cut short.
    Broken(Entry),
    /// Nothing more until a read completes.
    Pending,
    End,
}

#[derive(Debug)]
pub(super) struct Scan {
    home: Home,
    file: FileName,
    base: u64,
    len: u64,
    /// The file's bytes from `offset` on, up to `joined`.
    buffer: BytesMut,
    offset: u64,
    joined: u64,
    requested: u64,
    in_flight: usize,
    /// Reads that completed ahead of their turn.
    arrived: BTreeMap<u64, Bytes>,
}

impl Scan {
    /// Scans the first `len` bytes of the segment that starts at position `base`.
    pub(super) fn new(home: Home, file: FileName, base: u64, len: u64) -> Self {
        let (buffer, arrived) = (BytesMut::new(), BTreeMap::new());
        Self {
            home,
            file,
            base,
            len,
            buffer,
            offset: 0,
            joined: 0,
            requested: 0,
            in_flight: 0,
            arrived,
        }
    }

    pub(super) fn of_sealed(home: Home, extent: &Extent) -> Self {
        Self::new(extent.home(home), extent.file(home), extent.base, extent.stored_bytes)
    }

    pub(super) fn base(&self) -> u64 {
        self.base
    }

    pub(super) fn has_reads_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    pub(super) fn complete(&mut self, offset: u64, bytes: Bytes) {
        self.in_flight -= 1;
        self.arrived.insert(offset, bytes);
    }

    pub(super) fn next(&mut self, disk: &mut Disk) -> Found {
        loop {
            let position = self.base + self.offset;
            let header = Header::check(self.home, position, &self.buffer);
            let wanted = header.map_or(BLOCK_BYTES, |header| header.entry_len());
            if self.buffer.len() < wanted && self.joined < self.len {
                if self.join_next_read(disk) {
                    continue;
                }
                return Found::Pending;
            }
            if self.buffer.len() < HEADER_BYTES {
                return Found::End;
            }
            let available = wanted.min(self.buffer.len());
            if header.is_none() {
                self.skip(available);
                continue;
            }
            let entry = Entry::new(Bytes::copy_from_slice(&self.buffer[..available]));
            if entry.is_intact(self.home) {
                self.skip(available);
                return Found::Intact(entry);
            }
            // The header may be left from an abandoned write, with newer entries inside its span.
            self.skip(available.min(BLOCK_BYTES));
            return Found::Broken(entry);
        }
    }

    fn skip(&mut self, len: usize) {
        self.buffer.advance(len);
        self.offset += len as u64;
    }

    fn join_next_read(&mut self, disk: &mut Disk) -> bool {
        let next = self.arrived.remove(&self.joined);
        if let Some(bytes) = &next {
            let expected = READ_BYTES.min(self.len - self.joined);
            self.buffer.extend_from_slice(bytes);
            // A file that is shorter than it should be reads as zeros, which are no entry.
            self.buffer.resize(self.buffer.len() + expected as usize - bytes.len(), 0);
            self.joined += expected;
        }
        while self.requested < self.len.min(self.joined + READS_AHEAD * READ_BYTES) {
            let (offset, len) = (self.requested, READ_BYTES.min(self.len - self.requested));
            let (file, task) = (self.file, Task::Scan { offset });
            disk.run(self.home.shard, task, [DiskOp::Read { file, offset, len: len as usize }]);
            self.requested += len;
            self.in_flight += 1;
        }
        next.is_some()
    }
}
