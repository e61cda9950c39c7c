//! The broker's machines: one, or a cluster whose members come and go.

use gantry_core::config::CLUSTER_SIZES;

use super::Env;
use crate::net::peer_address;
use crate::node::Node;
use crate::scenario::{Fault, FaultKind, Span, Spec};

pub(crate) struct Fleet {
    /// Every machine that there has been, by its number.
    pub(crate) nodes: Vec<Node>,
    /// It is a single node that is yet to grow into a cluster.
    is_to_grow: bool,
    /// Removed nodes that still run.
    retiring: Vec<usize>,
    /// What keeps it from being whole, as of the last review.
    pub(crate) flaw: Option<String>,
}

/// A change of the roster that the operator has yet to get through.
#[derive(Debug, Clone)]
pub(crate) struct RosterEdit {
    pub(crate) address: String,
    pub(crate) is_member: bool,
}

impl Fleet {
    pub(crate) fn new(spec: &Spec, seed: u64, env: &mut Env) -> Self {
        let is_to_grow = spec.faults.iter().any(|fault| fault.kind == FaultKind::Grow);
        let all: Vec<_> = (0..spec.broker.nodes.into()).collect();
        let mut nodes: Vec<_> =
            all.iter().map(|number| Node::new(spec, seed, *number, env)).collect();
        if is_to_grow {
            nodes[1..].iter_mut().for_each(|node| node.begin_outage(env, &outage(FaultKind::Kill)));
        } else if all.len() > 1 {
            nodes.iter_mut().for_each(|node| node.join(&all));
        }
        env.net.members = if is_to_grow { vec![0] } else { all };
        Self { nodes, is_to_grow, retiring: Vec::new(), flaw: Some("its first review".into()) }
    }

    /// The node that a fault names, or else all.
    pub(crate) fn struck_by(&mut self, fault: &Fault) -> impl Iterator<Item = &mut Node> {
        let number = fault.node_index();
        self.nodes.iter_mut().filter(move |node| number.is_none_or(|number| number == node.number))
    }

    pub(crate) fn members<'a>(&'a self, env: &'a Env) -> impl Iterator<Item = &'a Node> {
        env.net.members.iter().map(|number| &self.nodes[*number])
    }

    pub(crate) fn review(&mut self, env: &mut Env) {
        let now = env.agenda.now();
        self.nodes.iter_mut().for_each(|node| node.review(now));
        self.flaw = self.find_flaw(env);
        if self.nodes.len() == 1 {
            return;
        }
        if self.flaw.is_some() {
            env.model.unsettled(now);
            env.workloads.unsettled();
        } else if !self.is_to_grow {
            env.workloads.settled();
            for number in self.retiring.drain(..) {
                self.nodes[number].begin_outage(env, &outage(FaultKind::Stop));
            }
        }
    }

    /// Whether it could bear the loss of a copy, or a change of its members.
    pub(crate) fn is_at_ease(&self, env: &Env) -> bool {
        !self.is_to_grow && env.model.is_calm(env.agenda.now()) && self.find_flaw(env).is_none()
    }

    /// Restarts the single node as one of a cluster, and starts the others. Tells whether it was single.
    pub(crate) fn grow(&mut self, env: &mut Env) -> bool {
        if !std::mem::take(&mut self.is_to_grow) {
            return false;
        }
        env.net.members = (0..self.nodes.len()).collect();
        self.nodes[0].begin_outage(env, &outage(FaultKind::Stop));
        for node in &mut self.nodes {
            node.join(&env.net.members);
            node.end_outage(env);
        }
        true
    }

    /// Starts a new node at once. It is turned away until the operator has got its seat.
    pub(crate) fn add(&mut self, spec: &Spec, seed: u64, env: &mut Env) -> bool {
        if !self.is_at_ease(env) || !CLUSTER_SIZES.contains(&(env.net.members.len() + 1)) {
            return false;
        }
        let mut node = Node::new(spec, seed, self.nodes.len(), env);
        env.net.members.push(node.number);
        env.roster_edit = Some(RosterEdit { address: peer_address(node.number), is_member: true });
        node.join(&env.net.members);
        node.may_be_refused = true;
        self.nodes.push(node);
        true
    }

    pub(crate) fn remove(&mut self, number: usize, env: &mut Env) -> bool {
        let can_spare = CLUSTER_SIZES.contains(&(env.net.members.len() - 1));
        if !self.is_at_ease(env) || !can_spare || !env.net.members.contains(&number) {
            return false;
        }
        env.net.members.retain(|member| *member != number);
        env.roster_edit = Some(RosterEdit { address: peer_address(number), is_member: false });
        self.nodes[number].may_be_refused = true;
        self.retiring.push(number);
        true
    }

    fn find_flaw(&self, env: &Env) -> Option<String> {
        if self.members(env).any(|node| !node.is_serving()) {
            return Some("the broker to start".into());
        }
        if env.roster_edit.is_some() {
            return Some("the roster to change".into());
        }
        let survey = self.members(env).next().filter(|_| env.net.members.len() > 1)?.survey()?;
        let members = survey.nodes.iter().filter(|node| node.is_member()).count();
        (!survey.is_healthy() || members != env.net.members.len())
            .then(|| "the cluster to be whole".into())
    }
}

/// An outage that lasts until it is ended.
pub(super) fn outage(kind: FaultKind) -> Fault {
    Fault::new(Span::default(), kind)
}
