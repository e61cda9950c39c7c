//! The memory that a worker's or a client's sockets read into.

use std::collections::VecDeque;
use std::mem;

use bytes::{Bytes, BytesMut};

/// Large enough that a 4 MiB frame takes few reads, and small enough to stay in the cache.
const BLOCK_BYTES: usize = 512 * 1024;

/// A read that fills its buffer cuts a frame, which the core must then copy. So the end of a block
/// is given up once a deep pipeline of ordinary sends would not fit.
const MIN_READ_BYTES: usize = 128 * 1024;

/// Used-up blocks that are kept for reuse. Any more are freed with their last slice.
const MAX_RETIRED_BLOCKS: usize = 8;

/// All reads go back to back into one block, so an idle connection holds no buffer.
/// A block is used again once the core has dropped every slice of it.
#[derive(Debug, Default)]
pub struct ReadBuffers {
    /// The part of the current block that no read has filled.
    unfilled: BytesMut,
    /// An empty handle on each used-up block, oldest first.
    retired: VecDeque<BytesMut>,
}

impl ReadBuffers {
    /// Where the next read should go.
    pub fn unfilled(&mut self) -> &mut [u8] {
        if self.unfilled.len() < MIN_READ_BYTES {
            self.next_block();
        }
        &mut self.unfilled
    }

    /// Takes the `len` bytes that a read has put into [`unfilled`](Self::unfilled).
    pub fn take(&mut self, len: usize) -> Bytes {
        self.unfilled.split_to(len).freeze()
    }

    fn next_block(&mut self) {
        self.unfilled.clear();
        self.retired.push_back(mem::take(&mut self.unfilled));
        // The newest free block is the likeliest to be in the cache.
        let free = self.retired.iter_mut().rposition(|block| block.try_reclaim(BLOCK_BYTES));
        self.unfilled = free.and_then(|at| self.retired.remove(at)).unwrap_or_default();
        self.unfilled.resize(BLOCK_BYTES, 0);
        if self.retired.len() > MAX_RETIRED_BLOCKS {
            self.retired.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill_a_block(buffers: &mut ReadBuffers, byte: u8) -> Bytes {
        buffers.unfilled().fill(byte);
        buffers.take(BLOCK_BYTES)
    }

    #[test]
    fn a_block_is_reused_only_after_its_slices_are_dropped() {
        let mut buffers = ReadBuffers::default();
        let first = fill_a_block(&mut buffers, 1);
        let second = fill_a_block(&mut buffers, 2);
        assert!(first.iter().all(|&byte| byte == 1));

        let address = first.as_ptr();
        drop(first);
        // Were the block freed and not kept, this would most likely take its place.
        let _other = vec![1_u8; BLOCK_BYTES];
        assert_eq!(fill_a_block(&mut buffers, 3).as_ptr(), address);
        assert!(second.iter().all(|&byte| byte == 2));
    }

    #[test]
    fn a_burst_leaves_only_a_few_blocks_behind() {
        let mut buffers = ReadBuffers::default();
        let _held: Vec<_> = (0..20).map(|byte| fill_a_block(&mut buffers, byte)).collect();
        assert_eq!(buffers.retired.len(), MAX_RETIRED_BLOCKS);
    }
}
