//! The nodes of a cluster. Each shard's leader makes its Raft group follow this.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::BrokerId;
use crate::config::CLUSTER_SIZES;
use crate::operation::{Quoted, Refusal};
use crate::store::NodeId;

/// How many earlier member lists a node may still be started with.
const REMEMBERED_LISTS: usize = 16;

/// Empty on a single node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster {
    seats: Vec<Seat>,
    /// The lists that there have been, each sorted, the present one last.
    lists: Vec<Vec<Arc<str>>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub(crate) address: Arc<str>,
    /// The data directory that has it, once one has appeared.
    pub(crate) node: Option<NodeId>,
}

impl Roster {
    /// The founder comes first, so that a single node that grows keeps its broker name.
    pub(crate) fn found(founder: &str, members: &[String]) -> Self {
        let mut roster = Self::default();
        let others = members.iter().filter(|address| *address != founder);
        roster.seats.push(Seat { address: founder.into(), node: Some(NodeId::FOUNDER) });
        roster.seats.extend(others.map(|it| Seat { address: it.as_str().into(), node: None }));
        roster.seats[1..].sort_by(|left, right| left.address.cmp(&right.address));
        roster.remember_list();
        roster
    }

    pub(crate) fn seats(&self) -> &[Seat] {
        &self.seats
    }

    pub(crate) fn seat(&self, address: &str) -> Option<&Seat> {
        self.seats.iter().find(|seat| *seat.address == *address)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.seats.iter().filter_map(|seat| seat.node)
    }

    pub(crate) fn has_node(&self, node: NodeId) -> bool {
        self.nodes().any(|seated| seated == node)
    }

    /// The nodes in the order in which they should lead a broker name.
    pub(crate) fn preference(&self, broker: BrokerId) -> impl Iterator<Item = NodeId> {
        let in_turn = self.seats.iter().cycle().skip(broker.0.into()).take(self.seats.len());
        in_turn.filter_map(|seat| seat.node)
    }

    /// Whether this sorted list has ever been the cluster's.
    pub(crate) fn has_had(&self, list: &[Arc<str>]) -> bool {
        self.lists.iter().any(|known| known == list)
    }

    /// Gives a seat to the data directory that has appeared at its address.
    pub(crate) fn seated(&self, address: &str, node: NodeId) -> Self {
        let mut roster = self.clone();
        let seats = roster.seats.iter_mut().filter(|seat| *seat.address == *address);
        seats.for_each(|seat| seat.node = Some(node));
        roster
    }

    /// With or without a seat at this address.
    pub(crate) fn edited(&self, address: &str, is_member: bool) -> Result<Self, Refusal> {
        let mut roster = self.clone();
        match (self.seat(address), is_member) {
            (Some(_), true) => return Ok(roster),
            (None, true) => roster.seats.push(Seat { address: address.into(), node: None }),
            (Some(_), false) => roster.seats.retain(|seat| *seat.address != *address),
            (None, false) => {
                let members: Vec<_> = self.seats.iter().map(|seat| &*seat.address).collect();
                let (address, members) = (Quoted(address), members.join(", "));
                return Err(Refusal::Invalid(format!("{address} is not among {members}")));
            }
        }
        if !CLUSTER_SIZES.contains(&roster.seats.len()) {
            let (min, max) = CLUSTER_SIZES.into_inner();
            return Err(Refusal::Forbidden(format!(
                "a cluster has {min} to {max} nodes; to exchange one, add the new one first"
            )));
        }
        roster.remember_list();
        Ok(roster)
    }

    fn remember_list(&mut self) {
        let mut list: Vec<_> = self.seats.iter().map(|seat| seat.address.clone()).collect();
        list.sort();
        // The first stays, since it is what the founding nodes' command lines have.
        if self.lists.len() == REMEMBERED_LISTS {
            self.lists.remove(1);
        }
        self.lists.push(list);
    }
}
