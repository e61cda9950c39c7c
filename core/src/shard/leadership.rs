//! Becoming the one replica that serves a shard, and ceasing to be it.
//!
//! Each broker name's shards are led by the first fit node in that name's order of preference. A
//! leader gives way to a better one when that has kept up for a while, and to any if it is unfit.

use std::time::Duration;

use super::clock::Clock;
use super::locks::Leases;
use super::scheduler::Scheduler;
use super::{AfterCommit, Shard};
use crate::Moment;
use crate::cluster::{Lead, Request};
use crate::context::Context;
use crate::operation::Refusal;
use crate::probe::{Bug, Mark};
use crate::store::NodeId;

/// How long a preferred node must have kept up before it gets its shard back.
const PROBATION: Duration = Duration::from_secs(2);

/// A node whose disk has not finished a write in this time should not lead.
const MAX_STALL: Duration = Duration::from_secs(1);

/// How long a leader puts up with being unfit, which may pass, before it gives way.
const TOLERANCE: Duration = Duration::from_millis(500);

/// How long a hand-over waits for accepted requests, and then for the successor.
const HAND_OVER_STEP: Duration = Duration::from_millis(500);

/// Behind every fit node, in waiting for a silent leader.
const UNFIT_RANK: u32 = 7;

#[derive(Debug, Default)]
pub(super) struct Leadership {
    /// The term in which this replica decides what is logged.
    pub(super) term: Option<u64>,
    handing_over: Option<HandOver>,
    unfit_since: Option<Moment>,
    /// The version of the committed catalog when it last stepped down.
    pub(super) catalog_at_end: u64,
}

#[derive(Debug, Clone, Copy)]
struct HandOver {
    term: u64,
    /// `None` once it has been asked.
    to: Option<NodeId>,
    until: Moment,
}

impl Shard {
    /// The term in which this replica decides what is logged. No other may log anything.
    pub(crate) fn leading_term(&self) -> Option<u64> {
        self.leadership.term
    }

    pub(crate) fn is_leading(&self) -> bool {
        self.leadership.term.is_some()
    }

    pub(crate) fn catalog_when_last_leading(&self) -> u64 {
        self.leadership.catalog_at_end
    }

    /// Where this shard's requests are to go.
    pub(crate) fn lead_for_requests(&self, cx: &Context) -> Lead {
        let term = self.log.term();
        match self.log.leader() {
            _ if self.is_in_charge(cx) && self.applied.state.replicas.is_formed => Lead::Here(term),
            _ if self.leadership.handing_over.is_some() => Lead::Nobody,
            _ if self.log.is_leader() => Lead::Soon(term),
            Some(node) => Lead::There(node, term),
            None => Lead::Nobody,
        }
    }

    /// Whether it leads, is sure of that, and means to go on.
    pub(crate) fn is_in_charge(&self, cx: &Context) -> bool {
        self.is_leading()
            && self.leadership.handing_over.is_none()
            && (self.log.has_lease(cx.now.monotonic) || Bug::ServeWithoutLease.is_planted())
    }

    /// Whether the node could serve this shard well.
    pub(super) fn is_fit(&self, cx: &Context) -> bool {
        !cx.cluster.is_leaving
            && !self.room.is_full()
            && self.knows_catalog(cx)
            && !self.is_damaged()
            && !self.log.is_hollow()
            && self.log.stalled_for(cx.now.monotonic) < MAX_STALL
    }

    /// Steps down if Raft has. It must come before any apply: entries that others have replaced would
    /// otherwise pass for the ones that answers wait for.
    pub(super) fn notice_defeat(&mut self, cx: &mut Context) {
        let term = self.log.is_leader().then(|| self.log.term());
        self.leadership.handing_over.take_if(|it| Some(it.term) != term);
        if self.is_leading() && self.leadership.term != term && cx.shape.is_cluster() {
            self.step_down(cx);
        }
    }

    /// Holds elections, takes over after one, and hands over to a better node.
    pub(super) fn tend_leadership(&mut self, cx: &mut Context) {
        let (now, is_fit) = (cx.now.monotonic, self.is_fit(cx));
        let broker = cx.shape.broker_of(self.number);
        let rank = cx.catalog.roster().preference(broker).position(|node| node == cx.cluster.node);
        self.log.tend_consensus(rank.filter(|_| is_fit).map_or(UNFIT_RANK, |it| it as u32), cx.now);
        self.notice_defeat(cx);
        let unfit_since = &mut self.leadership.unfit_since;
        *unfit_since = (!is_fit).then(|| unfit_since.unwrap_or(now));
        if let Some(hand_over) = self.leadership.handing_over {
            self.go_on_handing_over(hand_over, cx);
        } else if let Some(to) = self.successor(cx) {
            Mark::LeadershipHandedOver.hit();
            let (term, until) = (self.log.term(), now + HAND_OVER_STEP);
            self.leadership.handing_over = Some(HandOver { term, to: Some(to), until });
            if self.is_leading() {
                self.log_staged(cx);
            }
        } else if !self.is_leading() && self.log.is_established() && self.knows_catalog(cx) {
            tracing::info!(shard = self.number, term = self.log.term(), "this node leads");
            self.take_over(cx);
            self.reconcile(cx);
        }
    }

    /// Starts to decide, from what has been applied.
    pub(super) fn take_over(&mut self, cx: &mut Context) {
        self.leadership.term = Some(self.log.term());
        self.applied.archive.rewind_timers();
        self.leases = Leases::resume(&self.applied.state, cx.now.monotonic);
        self.decided = self.applied.state.ledger.clone();
        self.watch = Default::default();
        self.meters = super::meters::Meters::new(cx.now.wall_ms);
        self.clock =
            Clock::resume(&self.applied, self.heard_clock.reading(cx.now.monotonic), cx.now);
        if !Bug::KeepOldSchedule.is_planted() {
            self.scheduler = Scheduler::resume(self.applied.archive.fired());
        }
        self.checks.plan(&self.decided);
        self.log_skew(cx);
    }

    /// Goes back to what is applied, after a single node's log has dropped all that was not.
    pub(super) fn drop_uncommitted(&mut self, cx: &mut Context) {
        self.leases = Leases::resume(&self.applied.state, cx.now.monotonic);
        self.staged.log_again(cx.now.monotonic);
        self.scheduler.start_over();
        self.decided = self.applied.state.ledger.clone();
        self.checks.plan(&self.decided);
        self.jobs.void_plans();
        self.refuse_uncommitted(&Refusal::disk_full(), cx);
        self.log_skew(cx);
        self.reconcile(cx);
    }

    fn step_down(&mut self, cx: &mut Context) {
        tracing::info!(shard = self.number, "this node no longer leads");
        self.heard_clock.hear(self.clock.reading(cx.now), self.leadership.term, cx.now.monotonic);
        (self.leadership.term, self.leadership.catalog_at_end) = (None, self.catalog().version());
        self.refuse_uncommitted(&Refusal::leader_changed(), cx);
        self.give_up_jobs(cx);
        self.applied.archive.forget_fetches();
        (self.resets, self.leases) = Default::default();
        (self.staged, self.decided) = Default::default();
        if !Bug::KeepOldSchedule.is_planted() {
            self.scheduler = Scheduler::default();
        }
        (self.checks, self.courier, self.regrouping_until) = Default::default();
    }

    fn refuse_uncommitted(&mut self, refusal: &Refusal, cx: &mut Context) {
        self.next_offsets.clear();
        self.retention.give_up(cx.now.monotonic);
        for (_, next) in std::mem::take(&mut self.after_commit) {
            match next {
                AfterCommit::Answer(origin, _) => {
                    cx.post.answer_origin(origin, Err(refusal.clone()))
                }
                AfterCommit::Retry(op) => cx.post.redirect(Request::Shard(self.number, *op)),
            }
        }
    }

    /// Whether this worker's catalog has everything that the log refers to.
    fn knows_catalog(&self, cx: &Context) -> bool {
        cx.catalog.version() >= self.applied.state.catalog_seen
    }

    fn successor(&self, cx: &Context) -> Option<NodeId> {
        let (now, replicas) = (cx.now.monotonic, &self.applied.state.replicas);
        if !self.log.is_leader() || !replicas.is_formed {
            return None;
        }
        let steady_for = |node| self.log.progress(node, now).and_then(|it| it.steady_for);
        let must_go = cx.cluster.is_leaving
            || self.is_damaged()
            || self.leadership.unfit_since.is_some_and(|since| now - since >= TOLERANCE);
        let in_line = cx.catalog.roster().preference(cx.shape.broker_of(self.number));
        let mut better = in_line.take_while(|node| must_go || *node != cx.cluster.node);
        let best = better.find(|node| {
            let is_fit = self.log.progress(*node, now).is_some_and(|it| it.is_fit);
            replicas.voters.contains(node) && is_fit && steady_for(*node).is_some()
        });
        best.filter(|node| must_go || steady_for(*node) >= Some(PROBATION))
    }

    fn go_on_handing_over(&mut self, hand_over: HandOver, cx: &mut Context) {
        let now = cx.now.monotonic;
        let is_drained = self.log.end() == self.applied.archive.end() && self.jobs.are_all_held();
        match hand_over.to {
            Some(to) if is_drained || hand_over.until <= now => {
                if self.is_leading() {
                    self.step_down(cx);
                }
                self.log.hand_over(to);
                self.leadership.handing_over =
                    Some(HandOver { to: None, until: now + HAND_OVER_STEP, ..hand_over });
            }
            // The successor may yet be elected, at any moment, so this term can have no more lease.
            None if hand_over.until <= now => {
                self.log.resign(now);
                self.notice_defeat(cx);
            }
            _ => {}
        }
    }
}
