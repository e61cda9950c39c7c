//! A cluster's state, for those who run it.

use serde::{Deserialize, Serialize};

use super::view::{NodeStatus, ReplicaReport};
use crate::context::Context;
use crate::store::NodeId;

/// A set of nodes, as one of them sees it. A single node has no nodes and no shards here.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    /// Whether the node that was asked is in touch with a majority.
    pub has_quorum: bool,
    /// The members, and any node that has been removed and still runs.
    pub nodes: Vec<Node>,
    /// Every Raft group.
    pub shards: Vec<Shard>,
    /// The broker names of the other sets.
    pub other_brokers: Vec<String>,
}

/// One node.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Node {
    /// Its name in the member list.
    pub address: String,
    /// Its data directory's id, once it has appeared.
    pub id: Option<String>,
    /// How it is.
    pub state: NodeState,
}

/// How a node is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NodeState {
    /// It serves.
    Up,
    /// It runs, but its catalog is not up to date.
    Behind,
    /// It has been told to stop.
    Leaving,
    /// It is not heard.
    Down,
    /// It runs, but is no member.
    Removed,
}

/// One log and its copies.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shard {
    /// Its number. Shard 0 has the topics and groups.
    pub shard: u8,
    /// The broker name that it belongs to.
    pub broker: String,
    /// The address of the node that leads it.
    pub leader: Option<String>,
    /// The node that leads it whenever it can.
    pub preferred: Option<String>,
    /// Raft's term.
    pub term: u64,
    /// False until every node has had a copy. It serves nobody before.
    pub is_formed: bool,
    /// The leader's among them.
    pub replicas: Vec<Replica>,
}

/// One node's copy of a shard.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replica {
    /// The node's address, or its id if it has none any more.
    pub node: String,
    /// False while it is new and catching up.
    pub votes: bool,
    /// It is copying a checkpoint.
    pub is_copying: bool,
    /// How much of what is committed it lacks, if its leader knows.
    pub lag_bytes: Option<u64>,
    /// It has each entry on its disk within a second.
    pub keeps_up: bool,
}

impl Node {
    /// False if it has been removed.
    pub fn is_member(&self) -> bool {
        self.state != NodeState::Removed
    }
}

impl Survey {
    /// Whether every member is up and keeps up with every shard, and each leader is the preferred one.
    pub fn is_healthy(&self) -> bool {
        let members = || self.nodes.iter().filter(|node| node.is_member());
        let is_whole = |shard: &Shard| {
            let is_sound = |it: &&Replica| it.votes && it.keeps_up;
            let has = |node: &Node| {
                shard.replicas.iter().filter(is_sound).any(|it| it.node == node.address)
            };
            shard.is_formed
                && shard.leader == shard.preferred
                && shard.replicas.len() == members().count()
                && members().all(has)
        };
        self.has_quorum
            && members().all(|node| node.state == NodeState::Up)
            && self.shards.iter().all(is_whole)
    }
}

pub(crate) fn take(cx: &Context) -> Survey {
    let (view, roster) = (&cx.cluster, cx.catalog.roster());
    let Some(config) = &cx.config.cluster else {
        return Survey { has_quorum: true, ..Survey::default() };
    };
    let own = NodeStatus::own(view, cx);
    let heard = || view.others.iter().map(|other| &**other).chain([&own]);
    let status = |node: NodeId| heard().find(|status| status.node == node);
    let state = |status: &NodeStatus| match status {
        _ if !roster.seats().is_empty() && roster.seat(&status.address).is_none() => {
            NodeState::Removed
        }
        NodeStatus { is_leaving: true, .. } => NodeState::Leaving,
        NodeStatus { has_quorum: true, .. } => NodeState::Up,
        _ => NodeState::Behind,
    };
    let seats = roster.seats().iter().map(|seat| &*seat.address);
    let listed = config.members.iter().map(String::as_str).filter(|_| roster.seats().is_empty());
    let addresses: crate::Set<_> =
        seats.chain(listed).chain(heard().map(|it| &*it.address)).collect();
    let nodes = addresses.into_iter().map(|address| {
        let status = heard().find(|status| *status.address == *address);
        let id = status.map(|status| status.node).or_else(|| roster.seat(address)?.node);
        Node {
            address: address.into(),
            id: id.map(|id| id.to_string()),
            state: status.map_or(NodeState::Down, state),
        }
    });
    let name = |node: NodeId| {
        let seat =
            roster.seats().iter().find(|seat| seat.node == Some(node)).map(|seat| &seat.address);
        seat.or(status(node).map(|it| &it.address)).map_or(node.to_string(), ToString::to_string)
    };
    let shard = |(&shard, own): (&u8, &ReplicaReport)| {
        let of = |node| status(node)?.replicas.get(&shard);
        let report = own.leader.and_then(of).unwrap_or(own);
        let replica = |node| {
            let lag =
                report.lags.get(&node).copied().or((own.leader == Some(node)).then_some((0, true)));
            Replica {
                node: name(node),
                votes: report.replicas.voters.contains(&node),
                is_copying: of(node).is_some_and(|report| report.is_copying),
                lag_bytes: lag.map(|(bytes, _)| bytes),
                keeps_up: lag.is_some_and(|(_, keeps_up)| keeps_up),
            }
        };
        let mut replicas: Vec<_> = report.replicas.all().map(replica).collect();
        replicas.sort_by(|left, right| left.node.cmp(&right.node));
        let broker = cx.broker_name(cx.shape.broker_of(shard)).into();
        Shard {
            shard,
            broker,
            leader: own.leader.map(name),
            preferred: roster.preference(cx.shape.broker_of(shard)).next().map(name),
            term: own.term,
            is_formed: report.replicas.is_formed,
            replicas,
        }
    };
    let other_brokers = view.other_sets.iter().flat_map(|set| &set.brokers);
    Survey {
        has_quorum: view.has_quorum,
        nodes: nodes.collect(),
        shards: view.replicas.iter().map(shard).collect(),
        other_brokers: other_brokers.map(|broker| broker.name.clone()).collect(),
    }
}
