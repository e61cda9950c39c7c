//! The entry that is filling while the last one is written. Its memory is aligned for direct I/O,
//! and later serves as the tail cache, so a body is copied here and nowhere else.

use std::collections::VecDeque;

use bytes::{BufMut, BytesMut};

use super::Home;
use super::aligned::align;
use super::entry::{Entry, HEADER_BYTES, Header, Tip};
use super::record::{self, Kind};
use crate::disk::BLOCK_BYTES;

#[derive(Debug)]
pub(super) struct Batch {
    home: Home,
    /// The open entry, at the start of what is left of a chunk. Empty until it has a record.
    buffer: BytesMut,
    /// How long the open entry may grow. Not the buffer's capacity, which varies with its address.
    room: usize,
    digest: crc32fast::Hasher,
    chunk_bytes: usize,
    /// Whether the buffer is part of a chunk of the usual size.
    reusable: bool,
    /// Handles on earlier chunks, oldest first. Taking one back once its entries have left the
    /// cache saves a page fault per block.
    earlier_chunks: VecDeque<BytesMut>,
    max_earlier_chunks: usize,
}

impl Batch {
    pub(super) fn new(home: Home, chunk_bytes: usize, cache_bytes: usize) -> Self {
        Self {
            home,
            buffer: BytesMut::new(),
            room: 0,
            digest: crc32fast::Hasher::new(),
            chunk_bytes,
            reusable: false,
            earlier_chunks: VecDeque::new(),
            max_earlier_chunks: cache_bytes / chunk_bytes + 4,
        }
    }

    /// The bytes of the open entry so far.
    pub(super) fn len(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn has_room(&self, records_len: usize) -> bool {
        self.buffer.len().max(HEADER_BYTES) + records_len <= self.room
    }

    /// Moves the empty batch to a chunk that holds `records_len` bytes.
    pub(super) fn make_room(&mut self, records_len: usize) {
        assert!(self.buffer.is_empty());
        let old = std::mem::take(&mut self.buffer);
        if self.reusable {
            self.earlier_chunks.push_back(old);
        }
        self.room =
            (HEADER_BYTES + records_len).next_multiple_of(BLOCK_BYTES).max(self.chunk_bytes);
        self.reusable = self.room == self.chunk_bytes;
        let capacity = self.room + BLOCK_BYTES;
        let reclaimed = self.earlier_chunks.pop_front_if(|chunk| chunk.try_reclaim(capacity));
        self.buffer = align(reclaimed.unwrap_or_else(|| BytesMut::with_capacity(capacity)));
        if self.earlier_chunks.len() > self.max_earlier_chunks {
            self.earlier_chunks.pop_front();
        }
    }

    /// Appends a record to the entry that will follow `tip`. `write` gets the record's position.
    #[inline]
    pub(super) fn push(&mut self, tip: Tip, kind: Kind, write: impl FnOnce(&mut BytesMut, u64)) {
        let start = self.buffer.len().max(HEADER_BYTES);
        let position = tip.position + start as u64;
        self.buffer.resize(start + record::PREFIX_BYTES - 1, 0);
        self.buffer.put_u8(kind as u8);
        write(&mut self.buffer, position);
        assert!(self.buffer.len() <= self.room, "room was made for the record");
        record::seal(self.home, position, &mut self.buffer[start..]);
        self.digest.update(&self.buffer[start..start + 4]);
    }

    /// Ends the entry that follows `tip`, with or without records.
    pub(super) fn seal(&mut self, tip: Tip, term: u64, durable: u64, wall_ms: i64) -> Entry {
        if !self.has_room(0) {
            self.make_room(0);
        }
        let header = Header {
            records_len: self.buffer.len().saturating_sub(HEADER_BYTES) as u32,
            position: tip.position,
            term,
            index: tip.index + 1,
            durable,
            wall_ms,
            previous: tip.checksum,
            digest: std::mem::take(&mut self.digest).finalize(),
        };
        self.buffer.resize(header.entry_len(), 0);
        header.write(self.home, &mut self.buffer);
        self.room -= self.buffer.len();
        Entry { header, bytes: self.buffer.split().freeze() }
    }

    /// Forgets the open entry.
    pub(super) fn clear(&mut self) {
        self.buffer.clear();
        self.digest.reset();
    }
}
