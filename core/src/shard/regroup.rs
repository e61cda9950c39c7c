//! Brings a shard's Raft group into line with the roster, one node at a time.
//!
//! Forming a cluster, growing a single node, adding, removing and replacing a node all come down to
//! this. A newcomer learns until it keeps up, and only then votes.

use super::Shard;
use super::state::Control;
use crate::context::Context;
use crate::probe::Mark;
use crate::store::Replicas;

impl Shard {
    pub(super) fn regroup(&mut self, cx: &Context) {
        if self.applied.archive.end() < self.regrouping_until {
            return;
        }
        if let Some(replicas) = self.next_replicas(cx) {
            Mark::ReplicasChanged.hit();
            self.log_control(&Control::Replicas(replicas), cx);
            self.regrouping_until = self.log.end();
        }
    }

    fn next_replicas(&self, cx: &Context) -> Option<Replicas> {
        let (roster, now) = (cx.catalog.roster(), cx.now.monotonic);
        let replicas @ Replicas { voters, learners, is_formed } = &self.applied.state.replicas;
        let changed = |change: &dyn Fn(&mut Replicas) -> bool| {
            let mut next = replicas.clone();
            change(&mut next).then_some(next)
        };
        if roster.seats().is_empty() {
            return None;
        }
        if let Some(node) = learners.iter().find(|node| !roster.has_node(**node)) {
            return changed(&|next| next.learners.remove(node));
        }
        if let Some(node) = roster.nodes().find(|node| replicas.all().all(|held| held != *node)) {
            return changed(&|next| next.learners.insert(node));
        }
        // Those that remain must make a majority that is also one of the whole roster.
        let can_spare_one = (voters.len() - 1) / 2 >= roster.seats().len() / 2;
        let is_heard = |node| self.log.progress(node, now).is_some_and(|it| it.is_heard);
        let mut unseated =
            voters.iter().filter(|it| !roster.has_node(**it) && **it != cx.cluster.node);
        if let Some(node) = unseated.find(|node| learners.is_empty() || !is_heard(**node)) {
            let staying = voters.iter().filter(|other| *other != node);
            let reached = staying.filter(|it| **it == cx.cluster.node || is_heard(**it)).count();
            if can_spare_one && reached > (voters.len() - 1) / 2 {
                return changed(&|next| next.voters.remove(node));
            }
        }
        let keeps_up =
            |node| self.log.progress(node, now).is_some_and(|it| it.steady_for.is_some());
        if let Some(node) = learners.iter().find(|node| keeps_up(**node)) {
            return changed(&|next| next.learners.remove(node) && next.voters.insert(*node));
        }
        if !is_formed
            && roster.nodes().filter(|node| voters.contains(node)).count() == roster.seats().len()
        {
            return Some(Replicas { is_formed: true, ..replicas.clone() });
        }
        None
    }
}
