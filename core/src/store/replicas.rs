//! Which nodes hold a shard.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Names a data directory for as long as it exists. A node that has lost its disk gets a new one,
/// since it has forgotten what it promised under the old.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(pub(crate) u64);

impl NodeId {
    /// A single node, and so the one from which a cluster has grown.
    pub(crate) const FOUNDER: Self = Self(1);
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A shard's Raft group. It is logged whole, and each change adds or removes at most one voter.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Replicas {
    pub(crate) voters: BTreeSet<NodeId>,
    /// Those that are catching up, and count for nothing yet.
    pub(crate) learners: BTreeSet<NodeId>,
    /// It has once had every node of its cluster as a voter. Before that it serves nobody, since its
    /// majority need not be one of the cluster.
    pub(crate) is_formed: bool,
}

impl Default for Replicas {
    fn default() -> Self {
        Self { voters: [NodeId::FOUNDER].into(), learners: BTreeSet::new(), is_formed: false }
    }
}

impl Replicas {
    pub(crate) fn all(&self) -> impl Iterator<Item = NodeId> {
        self.voters.iter().chain(&self.learners).copied()
    }
}
