//! A shard's dealings with its other replicas: what it hears and says, and giving up its log for a
//! copy of theirs.

use bytes::Bytes;

use super::Shard;
use super::opening::Reopening;
use super::state::State;
use crate::cluster::ReplicaReport;
use crate::context::Context;
use crate::probe::Mark;
use crate::store::{Gossip, NodeId, Outcome, Parcel, Remains};

impl Shard {
    /// `clock_ms` is the time on the shard's clock, if the sender knows it.
    pub(crate) fn hear(
        &mut self,
        (from, clock_ms): (NodeId, Option<i64>),
        gossip: Gossip,
        body: Bytes,
        cx: &mut Context,
    ) {
        let now = cx.now.monotonic;
        let archive = &self.applied.archive;
        match (gossip, &mut self.copying) {
            (Gossip::Raft(message), _) => {
                self.log.hear(from, *message, body, cx.now);
                self.notice_defeat(cx);
                self.apply_committed(cx);
            }
            (Gossip::TooFarBehind(position), None) => {
                self.is_left_behind |= position == archive.end() && self.log.leader() == Some(from);
            }
            // Also before it has committed anything: it may need this very replica for that.
            (Gossip::AskManifest, None) if self.log.is_leader() => {
                self.lender.send_manifest(from, &mut self.log, archive, now)
            }
            (Gossip::AskPiece(piece), None) => self.lender.ask(from, piece),
            (Gossip::Manifest(manifest), Some(copying)) => {
                copying.take_manifest::<State>((from, manifest), &body, &mut self.log, now)
            }
            (Gossip::Piece(piece), Some(copying)) => {
                copying.take_piece(piece, body, &mut self.log, now, &mut cx.disk)
            }
            _ => {}
        }
        // Last, since the message may have made its sender known as the leader.
        if let Some(clock_ms) = clock_ms {
            let term = (self.log.leader() == Some(from)).then(|| self.log.term());
            self.heard_clock.hear(clock_ms, term, now);
        }
    }

    /// Takes what the other replicas are to hear, each with the time on the shard's clock.
    pub(crate) fn speak(&mut self, cx: &Context) -> impl Iterator<Item = (Parcel, Option<i64>)> {
        let clock_ms = match self.is_leading() {
            true => Some(self.clock.reading(cx.now)),
            false => self.heard_clock.reading(cx.now.monotonic),
        };
        let is_fit = self.is_fit(cx);
        self.log.speak(is_fit, cx.now.monotonic).map(move |parcel| (parcel, clock_ms))
    }

    /// Set if the replica is to be closed and opened again: to give up its log, or to take up a copy.
    pub(crate) fn reopening(&self, cx: &Context) -> Option<Reopening> {
        let archive = &self.applied.archive;
        let can_be_repaired = !self.log.is_leader() && self.log.leader().is_some();
        let is_due = match &self.copying {
            Some(copying) => copying.is_done(&self.log),
            None => {
                can_be_repaired
                    && (self.is_left_behind || self.is_damaged() && self.are_others_whole(cx))
            }
        };
        let mut repairs = archive.repairs.as_ref().filter(|_| is_due)?.clone();
        let suspect = repairs.due.take().inspect(|_| Mark::DamageRepaired.hit());
        repairs.tried.extend(suspect);
        let remains = self.copying.is_none().then(|| {
            tracing::warn!(shard = self.number, "copying the shard from its leader");
            Remains::of(archive, suspect, Some(&self.log))
        });
        Some(Reopening { remains, repairs })
    }

    pub(crate) fn report(&self, cx: &Context) -> ReplicaReport {
        let (now, replicas) = (cx.now.monotonic, &self.applied.state.replicas);
        let lag = |node| {
            let progress = self.log.progress(node, now).filter(|progress| progress.is_heard)?;
            Some((node, (progress.lag_bytes, progress.steady_for.is_some())))
        };
        ReplicaReport {
            term: self.log.term(),
            leader: self.log.leader(),
            replicas: replicas.clone(),
            lags: replicas.all().filter_map(lag).collect(),
            is_copying: self.log.is_hollow(),
            current_at: self.log.current_at(),
        }
    }

    /// The term and the leader, as far as this replica knows.
    pub(crate) fn reign(&self) -> (u64, Option<NodeId>) {
        (self.log.term(), self.log.leader())
    }

    /// Whether the other voters can do without this one while it is repaired.
    fn are_others_whole(&self, cx: &Context) -> bool {
        let is_whole = |node: &NodeId| {
            let status =
                cx.cluster.others.iter().find(|other| other.node == *node && !other.is_leaving);
            status.and_then(|it| it.replicas.get(&self.number)).is_some_and(|it| !it.is_copying)
        };
        self.applied
            .state
            .replicas
            .voters
            .iter()
            .all(|node| *node == cx.cluster.node || is_whole(node))
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.applied.archive.repairs.as_ref().is_some_and(|repairs| repairs.due.is_some())
    }

    pub(super) fn tend_peers(&mut self, cx: &mut Context) {
        let (now, archive) = (cx.now.monotonic, &self.applied.archive);
        match &mut self.copying {
            Some(copying) => copying.turn(&mut self.log, now, &mut cx.disk),
            None => self.lender.turn(&mut self.log, archive, now, &mut cx.disk),
        }
    }

    pub(super) fn complete_lending(&mut self, outcome: Outcome, cx: &mut Context) {
        let limit = cx.config.cluster.as_ref().filter(|_| self.applied.state.replicas.is_formed);
        let shards = u64::from(cx.shape.shards_per_broker);
        // Before it is formed, there is no live traffic to make room for.
        let rate = limit.map_or(u64::MAX, |it| it.catch_up_bytes_per_second.div_ceil(shards));
        let store = (&mut self.log, &mut self.applied.archive);
        self.lender.complete(outcome, store, rate, cx.now.monotonic, &mut cx.disk);
    }
}
