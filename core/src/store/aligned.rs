//! Memory that direct I/O can write from.

use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::disk::BLOCK_BYTES;

/// A send that arrives during a write of zeros waits behind it.
const MAX_ZEROS: usize = 256 * 1024;

/// That many zeros, or as many as one write should have.
pub(super) fn zeros(len: u64) -> Bytes {
    static ZEROS: LazyLock<Bytes> = LazyLock::new(|| {
        let mut zeros = aligned_buffer(MAX_ZEROS);
        zeros.resize(MAX_ZEROS, 0);
        zeros.freeze()
    });
    ZEROS.slice(..len.min(MAX_ZEROS as u64) as usize)
}

/// An empty buffer that starts at a block boundary and has room for `len` bytes.
pub(crate) fn aligned_buffer(len: usize) -> BytesMut {
    align(BytesMut::with_capacity(len + BLOCK_BYTES))
}

/// Moves the start of an empty buffer to the next block boundary.
pub(super) fn align(mut buffer: BytesMut) -> BytesMut {
    let misalignment = buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
    buffer.put_bytes(0, misalignment);
    buffer.advance(misalignment);
    buffer
}
