//! Requests on their way to whoever leads: each target has a lane, which keeps their order, holds them
//! through an election, and knows which of them a lost leader may have carried out.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::links::Links;
use super::wire::Frame;
use crate::context::Context;
use crate::operation::{Answer, Caller, CoordinatorOp, Life, Peer, Push, Refusal, ShardOp};
use crate::probe::{Bug, Mark};
use crate::store::NodeId;
use crate::{ConnectionId, Moment};

/// A Java producer has 3 s for a send and its retries.
const MAX_SEND_WAIT: Duration = Duration::from_secs(2);
const MAX_WAIT: Duration = Duration::from_secs(5);

/// How long a former leader has to say what became of the requests that it was sent.
const FAREWELL: Duration = Duration::from_millis(500);

/// How long to leave a leader alone that has passed a request back.
const PAUSE_AFTER_BOUNCE: Duration = Duration::from_millis(50);

/// Past this many in a lane, requests that nobody waits for are dropped. Their senders repeat them.
const MAX_WAITING: usize = 65_536;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Shard(u8, ShardOp),
    Coordinator(CoordinatorOp),
    Push(Peer, Push),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Target {
    Shard(u8),
    Coordinator,
    /// The process that has a connection.
    Process(Life),
}

/// Who serves a target, and in which term.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lead {
    Here(u64),
    /// This node is elected, but may not serve yet.
    Soon(u64),
    There(NodeId, u64),
    Nobody,
}

/// What a request from another node expects of this one.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Expects {
    pub(super) term: u64,
    pub(super) catalog_version: u64,
}

impl Request {
    pub(crate) fn target(&self) -> Target {
        match self {
            Self::Shard(shard, _) => Target::Shard(*shard),
            Self::Coordinator(_) => Target::Coordinator,
            Self::Push(peer, _) => Target::Process(peer.life),
        }
    }

    pub(crate) fn caller_mut(&mut self) -> Option<&mut Caller> {
        match self {
            Self::Shard(_, op) => op.caller_mut(),
            Self::Coordinator(op) => op.caller_mut(),
            Self::Push(_, push) => push.caller_mut(),
        }
    }

    /// Whether it does no harm to carry it out twice.
    fn may_repeat(&self) -> bool {
        // The second would be told that there is no such node.
        if let Self::Coordinator(C::Edit(_, crate::operation::Edit::Seat(_, false))) = self {
            return false;
        }
        use {CoordinatorOp as C, ShardOp as S};
        if let Self::Shard(_, S::Query(_, query)) = self {
            return query.may_repeat();
        }
        matches!(
            self,
            Self::Shard(
                _,
                S::Pull(..)
                    | S::Pop(..)
                    | S::Commit { .. }
                    | S::GroupOffset { .. }
                    | S::Inspect(..)
                    | S::Lock(..)
                    | S::Unlock(..)
                    | S::Ack { .. }
                    | S::AckInTime(..)
                    | S::GiveUp(..)
                    | S::Renew(..)
                    | S::Search(..)
                    | S::Survey(..)
                    | S::View { .. }
            ) | Self::Coordinator(
                C::Heartbeat(..)
                    | C::Members { .. }
                    | C::Describe(..)
                    | C::Producers(..)
                    | C::Census { .. }
                    | C::Edit(..)
            )
        ) || Bug::ResendSends.is_planted()
    }

    fn refuse(mut self, refusal: Refusal, cx: &mut Context) {
        if let Some(caller) = self.caller_mut() {
            cx.post.answer(*caller, Err(refusal));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    lanes: BTreeMap<Target, Lane>,
    /// Counts requests, and the times that they were sent.
    count: u64,
    early_answers: VecDeque<EarlyAnswer>,
}

/// The coordinator's answer, from a catalog that is newer than this node's.
#[derive(Debug)]
struct EarlyAnswer {
    caller: Caller,
    result: Result<Answer, Refusal>,
    catalog_version: u64,
    expires: Moment,
}

#[derive(Debug, Default)]
struct Lane {
    /// By order of arrival.
    waiting: BTreeMap<u64, Waiting>,
    /// By ticket, each with its order.
    sent: BTreeMap<u64, (u64, Request)>,
    route: Option<Route>,
    /// When to stop waiting for what was sent on a route that is no longer the leader's.
    give_up_at: Option<Moment>,
    paused_until: Moment,
    has_guests: bool,
}

#[derive(Debug)]
struct Waiting {
    request: Request,
    expires: Moment,
    /// Set if another node has sent it here.
    guest: Option<Expects>,
}

/// A link, or none to this node itself, and a term.
type Route = (Option<ConnectionId>, u64);

impl Lanes {
    /// Whether a request may go straight to a local leader without overtaking any.
    #[inline]
    pub(super) fn is_clear(&self, target: Target) -> bool {
        self.lanes.get(&target).is_none_or(Lane::is_empty)
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = Target> {
        self.lanes.iter().filter(|(_, lane)| !lane.is_empty()).map(|(target, _)| *target)
    }

    pub(super) fn push(&mut self, mut request: Request, guest: Option<Expects>, now: Moment) {
        let lane = self.lanes.entry(request.target()).or_default();
        if lane.waiting.len() < MAX_WAITING || request.caller_mut().is_some() {
            self.count += 1;
            lane.wait(self.count, request, guest, now);
        }
    }

    /// Takes a leader's answer, or with none, the request back.
    pub(super) fn answered(
        &mut self,
        (target, ticket): (Target, u64),
        result: Option<Result<Answer, Refusal>>,
        catalog_version: u64,
        cx: &mut Context,
    ) {
        let Some(lane) = self.lanes.get_mut(&target) else { return };
        let Some((order, mut request)) = lane.sent.remove(&ticket) else { return };
        match result.zip(request.caller_mut()) {
            Some((result, &mut caller)) if target == Target::Coordinator => {
                let expires = cx.now.monotonic + MAX_SEND_WAIT;
                self.early_answers.push_back(EarlyAnswer {
                    caller,
                    result,
                    catalog_version,
                    expires,
                });
            }
            Some((result, caller)) => cx.post.answer(*caller, result),
            None => {
                Mark::RequestBounced.hit();
                lane.paused_until = cx.now.monotonic + PAUSE_AFTER_BOUNCE;
                lane.wait(order, request, None, cx.now.monotonic);
            }
        }
    }

    /// Whoever hears from the coordinator may rely on this node's catalog being as new.
    pub(super) fn release_answers(&mut self, cx: &mut Context) {
        let (version, now) = (cx.catalog.version(), cx.now.monotonic);
        while let Some(early) =
            self.early_answers.pop_front_if(|it| it.catalog_version <= version || it.expires <= now)
        {
            let is_late = early.catalog_version > version;
            cx.post.answer(
                early.caller,
                if is_late { Err(Refusal::catalog_behind()) } else { early.result },
            );
        }
    }

    /// Sends on what can go, and gives `local` what is for this node. A leader that is new to the lane
    /// gets the `greeting` first.
    pub(super) fn pump(
        &mut self,
        (target, lead): (Target, Lead),
        greeting: impl FnOnce() -> Option<Request>,
        links: &mut Links,
        local: &mut Vec<Request>,
        cx: &mut Context,
    ) {
        let (lane, now) = (self.lanes.entry(target).or_default(), cx.now.monotonic);
        let route = match lead {
            Lead::Here(term) => Some((None, term)),
            Lead::There(node, term) => links.to(node).map(|link| (Some(link), term)),
            Lead::Soon(_) | Lead::Nobody => None,
        };
        lane.send_guests_back(lead, cx);
        lane.settle_old_route(route, links, cx);
        let Some(route @ (link, term)) = route else { return };
        if lane.route != Some(route) {
            if !lane.sent.is_empty() {
                return;
            }
            (lane.route, lane.give_up_at, lane.paused_until) = (Some(route), None, now);
            greeting().into_iter().for_each(|request| lane.wait(0, request, None, now));
        }
        let catalog_version = cx.catalog.version();
        while let Some(first) = lane.waiting.first_entry()
            && lane.paused_until <= now
            && first.get().guest.is_none_or(|guest| guest.catalog_version <= catalog_version)
        {
            let (order, Waiting { request, .. }) = first.remove_entry();
            let Some(link) = link.and_then(|link| links.get_mut(link)) else {
                local.push(request);
                continue;
            };
            Mark::RequestForwarded.hit();
            self.count += 1;
            let ask = Frame::Ask { ticket: self.count, term, catalog_version, request };
            link.send(&ask);
            if let Frame::Ask { mut request, ticket, .. } = ask
                && request.caller_mut().is_some()
            {
                lane.sent.insert(ticket, (order, request));
            }
        }
    }

    /// Refuses what has waited too long, or with `all`, everything that waits.
    pub(super) fn expire(&mut self, all: bool, cx: &mut Context) {
        let now = cx.now.monotonic;
        self.lanes.retain(|target, lane| {
            for (_, waiting) in lane.waiting.extract_if(.., |_, it| all || it.expires <= now) {
                Mark::NoLeaderInTime.hit();
                waiting.request.refuse(Refusal::no_leader(), cx);
            }
            !lane.is_empty() || !matches!(target, Target::Process(_))
        });
    }
}

impl Lane {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.sent.is_empty()
    }

    fn wait(&mut self, order: u64, request: Request, guest: Option<Expects>, now: Moment) {
        let is_send = matches!(request, Request::Shard(_, ShardOp::Append(..)));
        let expires = now + if is_send { MAX_SEND_WAIT } else { MAX_WAIT };
        self.has_guests |= guest.is_some();
        self.waiting.insert(order, Waiting { request, expires, guest });
    }

    /// A request is forwarded only once. If this node does not lead in its term, its sender decides.
    fn send_guests_back(&mut self, lead: Lead, cx: &mut Context) {
        if !std::mem::take(&mut self.has_guests) {
            return;
        }
        let is_welcome = |guest: Expects| matches!(lead, Lead::Here(term) | Lead::Soon(term) if term == guest.term);
        let unwelcome = self.waiting.extract_if(.., |_, waiting| {
            self.has_guests |= waiting.guest.is_some_and(is_welcome);
            waiting.guest.is_some_and(|guest| !is_welcome(guest))
        });
        for (_, Waiting { mut request, .. }) in unwelcome {
            request.caller_mut().into_iter().for_each(|caller| cx.post.bounce(*caller));
        }
    }

    /// Nothing goes to a new leader while the old one may still take something that came before it.
    fn settle_old_route(&mut self, route: Option<Route>, links: &Links, cx: &mut Context) {
        let now = cx.now.monotonic;
        let is_lost = self.route.and_then(|(link, _)| link).is_some_and(|link| !links.owns(link));
        let is_superseded = route.is_some() && route != self.route && !self.sent.is_empty();
        if !(is_lost || is_superseded && *self.give_up_at.get_or_insert(now + FAREWELL) <= now) {
            return;
        }
        for (order, request) in std::mem::take(&mut self.sent).into_values() {
            if request.may_repeat() {
                Mark::RequestResent.hit();
                self.wait(order, request, None, now);
            } else {
                request.refuse(Refusal::leader_changed(), cx);
            }
        }
    }
}
