//! The broker's settings within a scenario.

use std::collections::BTreeMap;

use gantry_core::Config;
use gantry_core::config::{Cluster, Flush, WhenFull};
use serde::{Deserialize, Serialize};

use super::DeliverySpec;
use super::units::{Size, Span, word};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BrokerSpec {
    /// One, or as many as a cluster starts with.
    pub(crate) nodes: u8,
    pub(crate) drain: Span,
    pub(crate) threads: u16,
    pub(crate) shards: Option<u16>,
    #[serde(with = "word")]
    pub(crate) flush: Flush,
    pub(crate) retention: Span,
    pub(crate) disk_budget: Option<Size>,
    #[serde(with = "word")]
    pub(crate) when_full: WhenFull,
    pub(crate) max_message_size: Option<Size>,
    pub(crate) delivery: DeliverySpec,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) sizes: BTreeMap<Buffer, Size>,
}

/// One of the [`Sizes`](gantry_core::config::Sizes).
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Buffer {
    FirstSegment,
    Segment,
    Entry,
    TailCache,
    IndexCache,
    PendingSends,
    PartialFrames,
    Unsent,
    Reserve,
    FreeFloor,
}

impl Default for BrokerSpec {
    fn default() -> Self {
        let Config { flush, retention, when_full, .. } = Config::default();
        Self {
            nodes: 1,
            drain: Span(Cluster::DRAIN),
            threads: 2,
            shards: None,
            flush,
            retention: Span(retention),
            disk_budget: None,
            when_full,
            max_message_size: None,
            delivery: DeliverySpec::default(),
            sizes: BTreeMap::new(),
        }
    }
}

impl BrokerSpec {
    pub(crate) fn names(&self) -> Vec<String> {
        Config::default().broker_names().take(if self.nodes > 1 { usize::MAX } else { 1 }).collect()
    }

    pub(crate) fn config(&self) -> Config {
        let mut config = Config {
            workers: self.threads,
            shards: self.shards,
            flush: self.flush,
            retention: self.retention.0,
            disk_budget_bytes: self.disk_budget.map(|budget| budget.0),
            when_full: self.when_full,
            delivery: self.delivery.settings(),
            ..Config::default()
        };
        if let Some(size) = self.max_message_size {
            config.limits.message_bytes = size.bytes();
        }

        let sizes = &mut config.sizes;
        for (buffer, size) in &self.sizes {
            let setting = match buffer {
                Buffer::FirstSegment => &mut sizes.first_segment_bytes,
                Buffer::Segment => &mut sizes.segment_bytes,
                Buffer::Entry => &mut sizes.entry_bytes,
                Buffer::TailCache => &mut sizes.tail_cache_bytes,
                Buffer::IndexCache => &mut sizes.index_cache_bytes,
                Buffer::PendingSends => &mut sizes.pending_send_bytes,
                Buffer::PartialFrames => &mut sizes.partial_frame_bytes,
                Buffer::Unsent => &mut sizes.unsent_bytes,
                Buffer::Reserve => &mut sizes.reserve_bytes,
                Buffer::FreeFloor => &mut sizes.free_floor_bytes,
            };
            *setting = size.bytes();
        }
        config
    }
}
