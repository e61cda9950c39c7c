//! The coordinator's life in the worker that has it.

use super::{Phase, Worker};
use crate::catalog::CATALOG_SHARD;
use crate::coordinator::Coordinator;

impl Worker {
    pub(super) fn tend_coordinator(&mut self) {
        self.seat_coordinator();
        let (cx, here) = (&mut self.cx, self.catalog_versions.iter().copied().min().unwrap_or(0));
        let everywhere =
            self.cluster.as_mut().map_or(here, |it| it.catalog_everywhere(here, cx.now.monotonic));
        let mut disputes = None;
        if let Some((coordinator, shard)) =
            self.coordinator.as_mut().zip(self.shards.get_mut(&CATALOG_SHARD))
        {
            if self.cluster.is_some() && shard.is_in_charge(cx) && self.phase != Phase::Settling {
                coordinator.tend_roster(shard, cx);
                coordinator.end_gathering(shard, cx);
            }
            coordinator.turn(everywhere, cx);
            let coordinator = &*coordinator;
            disputes = coordinator.has_gathered().then_some(|| coordinator.all_disputes());
        }
        self.cluster.iter_mut().for_each(|cluster| cluster.brief(disputes.take()));
    }

    /// The coordinator lives beside the leader of the catalog's shard, for one term.
    pub(super) fn seat_coordinator(&mut self) {
        let shard = self.shards.get(&CATALOG_SHARD);
        let term = shard.and_then(|shard| shard.leading_term());
        if let Some(coordinator) = self.coordinator.take_if(|it| Some(it.term()) != term) {
            coordinator.resign(shard.map_or(0, |it| it.catalog_when_last_leading()), &mut self.cx);
        }
        if let (None, Some(shard), Some(term)) = (&self.coordinator, shard, term) {
            self.coordinator = Some(Coordinator::new(shard.catalog(), term, &self.cx));
        }
    }
}
