//! Memory that direct I/O can write from.

use bytes::{Buf, BufMut, BytesMut};

use crate::disk::BLOCK_BYTES;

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
