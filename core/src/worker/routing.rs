//! Gets each request to its shard or to the coordinator, on this node or on another.

use super::Worker;
use crate::catalog::CATALOG_SHARD;
use crate::cluster::{Expects, Lead, Report, Request, Target};
use crate::mail::{FIRST_WORKER, Letter};
use crate::operation::ShardOp;

impl Worker {
    #[inline]
    pub(super) fn route_to_shard(&mut self, number: u8, op: ShardOp) {
        let (shard, cx) = (self.shards.get_mut(&number), &mut self.cx);
        match (shard, &mut self.cluster) {
            (shard, None) => shard.expect("it has recovered").handle(op, cx),
            (Some(shard), Some(cluster))
                if matches!(shard.lead_for_requests(cx), Lead::Here(_))
                    && cluster.is_clear(Target::Shard(number)) =>
            {
                shard.handle(op, cx)
            }
            (_, Some(cluster)) => cluster.enqueue(Request::Shard(number, op), None, cx),
        }
    }

    /// With `guest`, the request has come from another node.
    pub(super) fn route(&mut self, request: Request, guest: Option<Expects>) {
        match &mut self.cluster {
            Some(cluster) => cluster.enqueue(request, guest, &self.cx),
            None => self.carry_out(request),
        }
    }

    /// Forwards the requests that have waited, or carries them out.
    pub(super) fn pump(&mut self) {
        self.seat_coordinator();
        let Some(cluster) = &mut self.cluster else { return };
        let lead_of = |target, cx: &crate::context::Context| {
            let number = if let Target::Shard(number) = target { number } else { CATALOG_SHARD };
            match self.shards.get(&number).map_or(Lead::Nobody, |shard| shard.lead_for_requests(cx))
            {
                // An answer from the coordinator says that this node's catalog is up to date.
                Lead::Here(term) if target == Target::Coordinator && !cx.cluster.has_quorum => {
                    Lead::Soon(term)
                }
                Lead::There(..) if target == Target::Coordinator && !cx.cluster.has_quorum => {
                    Lead::Nobody
                }
                lead => lead,
            }
        };
        for request in cluster.pump(lead_of, &mut self.cx) {
            self.carry_out(request);
        }
    }

    /// Sends what the replicas have for their peers, and tells the first worker how they are.
    pub(super) fn speak(&mut self, has_ticked: bool) {
        let (Some(cluster), cx) = (&mut self.cluster, &mut self.cx) else { return };
        for (&number, shard) in &mut self.shards {
            shard.speak(cx).for_each(|(parcel, clock_ms)| cluster.gossip(number, parcel, clock_ms));
            let is_news = self.reported.insert(number, shard.reign()) != Some(shard.reign());
            if has_ticked || is_news {
                let report = Box::new(Report::Replica(number, shard.report(cx)));
                cx.post.send(FIRST_WORKER, Letter::Report(report));
            }
        }
    }

    fn carry_out(&mut self, request: Request) {
        let cx = &mut self.cx;
        match request {
            Request::Shard(number, op) => {
                self.shards.get_mut(&number).expect("it leads").handle(op, cx)
            }
            Request::Coordinator(op) => {
                let shard = self.shards.get_mut(&CATALOG_SHARD);
                let (coordinator, shard) =
                    self.coordinator.as_mut().zip(shard).expect("it is here");
                coordinator.handle(op, shard, cx);
            }
            Request::Push(..) => unreachable!("a push for this process is not routed"),
        }
    }
}
