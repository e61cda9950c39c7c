//! The replies that a connection has not taken yet.

use bytes::{Bytes, BytesMut};

/// Below this, copying costs less than one more buffer in a vectored write.
const MIN_SHARED_BYTES: usize = 4096;

/// Holds several small replies without growing.
const FIRST_CAPACITY: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// This turn's bytes: `chunks`, then `buffer`. An idle connection has no memory here.
    chunks: Vec<Bytes>,
    buffer: BytesMut,
    chunk_bytes: usize,
    /// What the adapter has been given and the socket has not taken.
    unsent: usize,
}

impl Outbox {
    /// Where the next bytes go.
    #[inline]
    pub(super) fn buffer(&mut self) -> &mut BytesMut {
        if self.buffer.capacity() == 0 {
            self.buffer.reserve(FIRST_CAPACITY);
        }
        &mut self.buffer
    }

    /// Whether `len` bytes of the log would be sent from where they are. A slow reader gets copies,
    /// or each slice would keep a whole entry in memory.
    pub(super) fn would_share(&self, len: usize) -> bool {
        len >= MIN_SHARED_BYTES && self.unsent == 0
    }

    pub(super) fn share(&mut self, bytes: Bytes) {
        self.end_chunk();
        self.chunk_bytes += bytes.len();
        self.chunks.push(bytes);
    }

    pub(super) fn len(&self) -> usize {
        self.unsent + self.chunk_bytes + self.buffer.len()
    }

    /// This turn's bytes, if there are any.
    pub(super) fn take(&mut self) -> Option<Vec<Bytes>> {
        let last = std::mem::take(&mut self.buffer).freeze();
        self.unsent += std::mem::take(&mut self.chunk_bytes) + last.len();
        self.chunks.extend(Some(last).filter(|last| !last.is_empty()));
        Some(std::mem::take(&mut self.chunks)).filter(|chunks| !chunks.is_empty())
    }

    pub(super) fn taken(&mut self, len: usize) {
        self.unsent -= len;
    }

    fn end_chunk(&mut self) {
        if !self.buffer.is_empty() {
            self.chunk_bytes += self.buffer.len();
            self.chunks.push(self.buffer.split().freeze());
        }
    }
}
