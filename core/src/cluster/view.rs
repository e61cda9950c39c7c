//! What every worker knows of its cluster. The first worker keeps it, and sends it round.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sets::SetRoutes;
use crate::Moment;
use crate::catalog::BrokerId;
use crate::context::Context;
use crate::operation::Life;
use crate::store::{NodeId, Replicas};

#[derive(Debug, Clone)]
pub(crate) struct View {
    pub(crate) node: NodeId,
    /// The catalog has been up to date at some time since the start. Until then it may lack anything.
    pub(crate) is_informed: bool,
    /// It has been so in the last few seconds.
    pub(crate) has_quorum: bool,
    /// The node has been told to stop, and is passing its work on.
    pub(crate) is_leaving: bool,
    /// This node's own replicas, by shard.
    pub(crate) replicas: BTreeMap<u8, ReplicaReport>,
    /// The other nodes that have been heard lately.
    pub(crate) others: Vec<Arc<NodeStatus>>,
    pub(crate) other_sets: Vec<SetRoutes>,
}

/// What a node keeps telling the others.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub(crate) node: NodeId,
    pub(crate) life: Life,
    pub(crate) address: Arc<str>,
    /// Where clients reach its first broker name.
    pub(crate) host: String,
    pub(crate) broker_port: u16,
    pub(crate) is_leaving: bool,
    pub(crate) has_quorum: bool,
    /// The version that all its workers have reached.
    pub(crate) catalog_version: u64,
    pub(crate) replicas: BTreeMap<u8, ReplicaReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplicaReport {
    pub(crate) term: u64,
    pub(crate) leader: Option<NodeId>,
    pub(crate) replicas: Replicas,
    /// A leader's account of how many bytes each follower lacks, and whether it keeps up.
    pub(crate) lags: BTreeMap<NodeId, (u64, bool)>,
    pub(crate) is_copying: bool,
    /// The last moment at which it had all that was committed.
    #[serde(skip)]
    pub(crate) current_at: Option<Moment>,
}

impl View {
    pub(crate) fn new(is_cluster: bool) -> Self {
        Self {
            node: NodeId::FOUNDER,
            is_informed: !is_cluster,
            has_quorum: !is_cluster,
            is_leaving: false,
            replicas: BTreeMap::new(),
            others: Vec::new(),
            other_sets: Vec::new(),
        }
    }
}

impl Context {
    /// Where clients can reach a broker name, the best place first, as `HOST:PORT`. `own_host` and
    /// `own_port` are where they reach this node's first name.
    ///
    /// There is always one, since a name that went missing would change its topics' queue lists.
    pub(crate) fn addresses_of(
        &self,
        broker: BrokerId,
        own_host: &str,
        own_port: u16,
    ) -> Vec<String> {
        let (view, roster) = (&self.cluster, self.catalog.roster());
        let address = |host: &str, port| match host.contains(':') {
            true => format!("[{host}]:{}", broker.port(port)),
            false => format!("{host}:{}", broker.port(port)),
        };
        let first_shard = self.shape.shards_of(broker).start as u8;
        let leader = view.replicas.get(&first_shard).and_then(|report| report.leader);
        let mut addresses = crate::Set::default();
        for node in leader.into_iter().chain(roster.preference(broker)) {
            let other =
                view.others.iter().find(|it| it.node == node && it.has_quorum && !it.is_leaving);
            addresses.extend(other.map(|other| address(&other.host, other.broker_port)));
            addresses.extend(
                (node == view.node && !view.is_leaving).then(|| address(own_host, own_port)),
            );
        }
        if addresses.is_empty() {
            addresses.insert(address(own_host, own_port));
        }
        addresses.into_iter().collect()
    }
}
