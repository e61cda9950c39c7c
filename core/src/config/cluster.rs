//! The settings of a node in a cluster.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::MAX_SHARDS;
use crate::access::Secret;

/// How many broker names a set of nodes shows, however many nodes it has.
pub const CLUSTER_BROKERS: u8 = 3;

/// How many nodes a set may have. Each holds everything, so more add safety and no capacity.
pub const CLUSTER_SIZES: RangeInclusive<usize> = 3..=7;

/// The most shards of one broker name in a cluster, which leaves one for the catalog.
pub(crate) const MAX_CLUSTER_SHARDS: u16 = (MAX_SHARDS - 1) / CLUSTER_BROKERS as u16;

/// Each further broker name listens this far above the one before.
pub const BROKER_PORT_STEP: u16 = 10;

/// The settings of a node in a cluster. An address is `HOST:PORT`, with the port for peers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cluster {
    /// The addresses of the set's nodes.
    pub members: Vec<String>,
    /// The one that is this node's.
    pub own: String,
    /// What nodes prove to each other that they know.
    pub secret: Option<Secret>,
    /// The addresses of other sets' nodes, whose routes are shown beside this set's.
    pub other_sets: Vec<String>,
    /// How fast each broker name is sent to a node that is behind, on top of its live traffic.
    pub catch_up_bytes_per_second: u64,
    /// The longest that a stopping node goes on serving the clients that are connected to it.
    pub drain: Duration,
}

impl Cluster {
    /// The default for [`catch_up_bytes_per_second`](Self::catch_up_bytes_per_second).
    pub const CATCH_UP_BYTES_PER_SECOND: u64 = 64 * 1024 * 1024;

    /// The default for [`drain`](Self::drain). Stock clients fetch routes every 30 s.
    pub const DRAIN: Duration = Duration::from_secs(35);

    /// With no secret, and the defaults.
    pub fn new(members: Vec<String>, own: String) -> Self {
        Self {
            members,
            own,
            secret: None,
            other_sets: Vec::new(),
            catch_up_bytes_per_second: Self::CATCH_UP_BYTES_PER_SECOND,
            drain: Self::DRAIN,
        }
    }

    pub(super) fn problem(&self) -> Option<String> {
        let (min, max) = CLUSTER_SIZES.into_inner();
        let all = || self.members.iter().chain(&self.other_sets);
        if !CLUSTER_SIZES.contains(&self.members.len()) {
            Some(format!("a cluster has {min} to {max} nodes, not {}", self.members.len()))
        } else if !self.members.contains(&self.own) {
            Some(format!("this node, {}, is not among {}", self.own, self.members.join(", ")))
        } else if self.catch_up_bytes_per_second == 0 {
            Some("the catch-up rate must be above zero".into())
        } else {
            let twice = all().find(|address| all().filter(|other| other == address).count() > 1);
            twice.map(|address| format!("{address} is listed twice"))
        }
    }
}
