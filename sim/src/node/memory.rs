//! How much a worker may hold, going by its settings and by what it was given.

use gantry_core::Config;
use gantry_core::disk::BLOCK_BYTES;

use crate::check::{Verdict, ensure};

/// Any connection may buffer a frame of this size.
const SMALL_FRAME_BYTES: usize = 32 << 10;

/// The most that one pull brings, apart from its first message.
const PULL_BYTES: usize = 1 << 20;

/// For the short answers to requests that were taken before the client fell behind.
const ANSWER_BYTES: usize = 256 << 10;

/// What a shard may be reading for pulls at once.
const COLD_READ_BYTES: usize = 9 << 20;

/// One connection, as the adapter sees it.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Buffers {
    pub(super) paused: bool,
    /// What was handed in since the end of the last turn that left it unpaused.
    pub(super) unread_bytes: usize,
    pub(super) unsent_bytes: usize,
}

/// The limits that the settings make. Each lets one more item through, whatever its size.
#[derive(Debug, Clone, Copy)]
pub(super) struct Allowance<'a> {
    pub(super) config: &'a Config,
    pub(super) shards: usize,
    pub(super) largest_send_bytes: usize,
}

impl Allowance<'_> {
    /// `reading_bytes` are on their way from the disk, and `orphaned_bytes` came on connections
    /// that have closed since.
    pub(super) fn check(
        self,
        held_bytes: usize,
        connections: impl Iterator<Item = Buffers>,
        reading_bytes: usize,
        orphaned_bytes: usize,
    ) -> Verdict {
        let (sizes, item) = (&self.config.sizes, self.largest_send_bytes + SMALL_FRAME_BYTES);
        // Every worker's sends may be for this one's shards, where padding can double them.
        let sends = (2 * usize::from(self.config.workers) + 1) * (sizes.pending_send_bytes + item);
        // In a cluster, so may every node's. A follower also holds what it has not written yet.
        let nodes = self.config.cluster.as_ref().map_or(1, |cluster| cluster.members.len() + 2);
        let unwritten = self.shards * (24 * sizes.entry_bytes + 2 * item);
        let sends = if nodes > 1 { nodes * sends + unwritten } else { sends };
        let mut allowed = sizes.tail_cache_bytes
            + 2 * sizes.index_cache_bytes
            + sends
            + (sizes.partial_frame_bytes + item)
            + self.shards * (sizes.entry_bytes + 4 * BLOCK_BYTES)
            + reading_bytes.min(self.shards * (COLD_READ_BYTES + item))
            + orphaned_bytes;
        let mut crowd_bytes = 0;
        for Buffers { unread_bytes, unsent_bytes, .. } in connections {
            ensure!(
                unsent_bytes <= 2 * sizes.unsent_bytes + PULL_BYTES + item + ANSWER_BYTES,
                BoundedMemory,
                "{unsent_bytes} bytes wait for one client to read them"
            );
            allowed += SMALL_FRAME_BYTES + unread_bytes + unsent_bytes;
            crowd_bytes += unsent_bytes.saturating_sub(SMALL_FRAME_BYTES);
        }
        // Each of the two protocols has this limit, which small replies may pass by a quarter.
        let reply_limit = (8 * sizes.unsent_bytes).max(3 * self.config.limits.message_bytes);
        ensure!(
            crowd_bytes <= 2 * (reply_limit + reply_limit / 4 + PULL_BYTES + item) + ANSWER_BYTES,
            BoundedMemory,
            "{crowd_bytes} bytes wait for a worker's clients to read them"
        );
        ensure!(
            held_bytes <= allowed,
            BoundedMemory,
            "a worker holds {held_bytes} bytes of {allowed}"
        );
        Ok(())
    }
}
