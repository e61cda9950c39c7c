//! How much disk and memory a shard may use.

use super::Identity;
use crate::Config;
use crate::disk::BLOCK_BYTES;

/// The configured sizes, cut to one shard's share of a store.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Budget {
    /// What the whole store may fill.
    pub(crate) total_bytes: u64,
    /// What all shards' logs and indexes may fill. The rest is for spares, the unwritten ends of
    /// segments, reserves, and the offsets that are committed while sends are refused.
    pub(crate) data_bytes: u64,
    /// How far a shard's usage may drift before it tells the others.
    pub(crate) report_step_bytes: u64,
    first_segment_bytes: u64,
    segment_bytes: u64,
    pub(super) reserve_bytes: u64,
    pub(super) free_floor_bytes: u64,
    pub(super) entry_bytes: usize,
    pub(super) tail_cache_bytes: usize,
    pub(super) index_cache_bytes: usize,
}

impl Budget {
    pub(crate) fn new(config: &Config, identity: &Identity) -> Self {
        let total_bytes = config.disk_budget_bytes.unwrap_or(identity.default_budget_bytes);
        let (sizes, shards) = (&config.sizes, identity.shape().shards().count() as u64);
        // Space is freed a segment at a time, so a small budget needs small files.
        let slice = (total_bytes / 32 / shards).max(1).next_multiple_of(BLOCK_BYTES as u64);
        let segment_bytes = slice.min(sizes.segment_bytes as u64);
        let reserve_bytes = slice.min(sizes.reserve_bytes as u64);
        let report_step_bytes = segment_bytes / 4;
        let overhead = shards * (2 * segment_bytes + 2 * reserve_bytes + report_step_bytes);
        Self {
            total_bytes,
            data_bytes: total_bytes.saturating_sub(overhead),
            report_step_bytes,
            first_segment_bytes: segment_bytes.min(sizes.first_segment_bytes as u64),
            segment_bytes,
            reserve_bytes,
            free_floor_bytes: (total_bytes / 16).min(sizes.free_floor_bytes as u64),
            entry_bytes: sizes.entry_bytes,
            tail_cache_bytes: sizes.tail_cache_bytes / shards as usize,
            index_cache_bytes: sizes.index_cache_bytes / shards as usize,
        }
    }

    /// The size of the segment that follows one of `len` bytes.
    pub(super) fn segment_bytes_after(&self, len: u64) -> u64 {
        (2 * len).next_power_of_two().clamp(self.first_segment_bytes, self.segment_bytes)
    }
}

/// What a shard tells the others, who share the budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) bytes: u64,
    /// How old its oldest sealed segment is that could be dropped, by its newest message.
    pub(crate) oldest_ms: Option<i64>,
}
