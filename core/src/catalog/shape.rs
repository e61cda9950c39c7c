//! Which broker names a store serves, and which shards each has.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::config::{BROKER_PORT_STEP, MAX_CLUSTER_SHARDS};

/// One of the broker names of a set of nodes. A single node has only the first.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct BrokerId(pub(crate) u8);

impl BrokerId {
    /// Its port on a node whose first name has this one.
    pub(crate) fn port(self, first: u16) -> u16 {
        first.saturating_add(u16::from(self.0) * BROKER_PORT_STEP)
    }
}

/// The shard that logs the catalog.
pub(crate) const CATALOG_SHARD: u8 = 0;

/// In a cluster, new topics stay out of the catalog's shard. Every node needs the catalog to serve
/// anything, so its replica must never be far behind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) shards_per_broker: u16,
    /// How many names a cluster has. Zero for a single node.
    pub(crate) cluster_brokers: u8,
}

impl Shape {
    pub(crate) fn is_cluster(self) -> bool {
        self.cluster_brokers > 0
    }

    pub(crate) fn brokers(self) -> impl ExactSizeIterator<Item = BrokerId> + Clone {
        (0..self.cluster_brokers.max(1)).map(BrokerId)
    }

    /// The shards in which a name's new topics go. Each name has room to raise its count.
    pub(crate) fn shards_of(self, broker: BrokerId) -> Range<u16> {
        let first = u16::from(self.is_cluster()) + u16::from(broker.0) * MAX_CLUSTER_SHARDS;
        first..first + self.shards_per_broker
    }

    /// Every shard of the store, in order.
    pub(crate) fn shards(self) -> impl Iterator<Item = u8> + Clone {
        let of_topics = self.brokers().flat_map(move |broker| self.shards_of(broker));
        self.is_cluster().then_some(CATALOG_SHARD).into_iter().chain(of_topics.map(|it| it as u8))
    }

    /// The name whose leader should lead a shard.
    pub(crate) fn broker_of(self, shard: u8) -> BrokerId {
        let place = u16::from(shard.saturating_sub(1)) / MAX_CLUSTER_SHARDS;
        BrokerId(if self.is_cluster() { place as u8 } else { 0 })
    }

    /// The one name that has a topic which is not to be spread.
    pub(crate) fn home_of(self, topic: &str) -> BrokerId {
        BrokerId((crc32fast::hash(topic.as_bytes()) % self.brokers().len() as u32) as u8)
    }
}
