//! Who is in each consumer group, and telling them when that changes. Membership belongs to a
//! connection, so it is not logged.

mod census;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::disputes::{DisputeNews, Disputes, Factions, at_one_door};
use crate::Moment;
use crate::catalog::GroupId;
use crate::context::Context;
use crate::mail::Letter;
use crate::operation::{
    Answer, Caller, Client, CoordinatorOp, Description, Membership, Peer, Push, Refusal,
};
use crate::probe::Mark;

/// Four missed heartbeats.
pub(crate) const MEMBER_TIMEOUT: Duration = Duration::from_secs(120);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// Changes this close together, as when a deployment starts, cause one rebalance.
const COALESCE: Duration = Duration::from_millis(50);

/// When to tell a group that its topic has appeared, in milliseconds. Java 4.9.7 fetches the route
/// in one rebalance, and takes its queues in the next. Java 5.5.1 leaves the route to its 30 s timer,
/// and without a notice after that would wait up to 20 s more.
fn new_topic_notices_ms() -> impl Iterator<Item = u64> {
    [0, 300].into_iter().chain((2_000..=32_000).step_by(2_000))
}

/// Clients that do not notice a restart announce themselves with their next heartbeat, within 30 s.
const RESTART_GRACE: Duration = Duration::from_secs(35);

#[derive(Debug)]
pub(super) struct Members {
    groups: BTreeMap<GroupId, BTreeMap<Peer, Member>>,
    notices: BTreeSet<(Moment, GroupId)>,
    /// Groups whose notice of a change in members is on its way.
    changed: BTreeSet<GroupId>,
    disputes: BTreeMap<GroupId, Arc<Disputes>>,
    /// False while a new coordinator knows only some members. Workers keep what the last one said.
    is_publishing: bool,
    /// For each group that has had a member.
    churn: BTreeMap<GroupId, census::Churn>,
    sweep_at: Moment,
    grace_until: Moment,
    /// Who waits for an empty group to get a member.
    asking: Vec<(GroupId, Caller)>,
}

#[derive(Debug)]
struct Member {
    client: Arc<Client>,
    membership: Arc<Membership>,
    expires: Moment,
}

impl Member {
    fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.membership.interests.iter(), other.membership.interests.iter());
        self.client.id == other.client.id
            && self.membership.broadcast == other.membership.broadcast
            && ours.map(|it| (&it.topic, &it.filter)).eq(theirs.map(|it| (&it.topic, &it.filter)))
    }
}

impl Members {
    pub(super) fn new(now: Moment, is_publishing: bool) -> Self {
        Self {
            groups: BTreeMap::new(),
            notices: BTreeSet::new(),
            changed: BTreeSet::new(),
            disputes: BTreeMap::new(),
            is_publishing,
            churn: BTreeMap::new(),
            sweep_at: now,
            grace_until: now + RESTART_GRACE,
            asking: Vec::new(),
        }
    }

    pub(super) fn join(
        &mut self,
        peer: Peer,
        group: GroupId,
        client: Arc<Client>,
        membership: Membership,
        cx: &mut Context,
    ) {
        let member = Member {
            client,
            membership: Arc::new(membership),
            expires: cx.now.monotonic + MEMBER_TIMEOUT,
        };
        let members = self.groups.entry(group).or_default();
        let is_known = members.get(&peer).is_some_and(|old| old.is_like(&member));
        members.insert(peer, member);
        if !is_known {
            self.members_changed(group, cx);
            self.answer_asking(|(asked, _)| *asked == group, cx);
        }
    }

    pub(super) fn leave(&mut self, peer: Peer, group: GroupId, cx: &mut Context) {
        let Some(members) =
            self.groups.get_mut(&group).filter(|members| members.contains_key(&peer))
        else {
            return;
        };
        let left = members.remove(&peer).expect("it is a member").client;
        // A client has a connection to each broker name, and leaves with the last.
        if members.values().all(|member| member.client.id != left.id) {
            self.churn.entry(group).or_default().note_departure(cx.now.wall_ms, left.id.clone());
        }
        if members.is_empty() {
            self.groups.remove(&group);
        }
        self.members_changed(group, cx);
    }

    /// Answers what a connection that has closed was waiting for.
    pub(super) fn hung_up(&mut self, peer: Peer, cx: &mut Context) {
        self.answer_asking(|(_, caller)| caller.peer == peer, cx);
    }

    pub(super) fn list(&mut self, caller: Caller, group: GroupId, wait: bool, cx: &mut Context) {
        let result = match self.groups.contains_key(&group) {
            false if wait && cx.now.monotonic < self.grace_until => {
                return self.asking.push((group, caller));
            }
            false => Err(Refusal::NoMembers),
            true => Ok(Answer::Members(self.factions(group).list_for(caller.peer))),
        };
        cx.post.answer(caller, result);
    }

    pub(super) fn describe(&self, group: GroupId) -> Result<Answer, Refusal> {
        let members = self.groups.get(&group).ok_or(Refusal::NoMembers)?.values();
        let members = at_one_door(members, |member| &member.client);
        let members =
            members.map(|member| (member.client.clone(), member.membership.clone())).collect();
        Ok(Answer::Described(Box::new(Description {
            members,
            findings: self.factions(group).findings(),
        })))
    }

    pub(super) fn clients(&self, group: GroupId) -> impl Iterator<Item = (Peer, &Client)> {
        self.groups.get(&group).into_iter().flatten().map(|(peer, it)| (*peer, &*it.client))
    }

    pub(super) fn notify_at(&mut self, group: GroupId, at: Moment) {
        self.notices.insert((at, group));
    }

    pub(super) fn all_disputes(&self) -> DisputeNews {
        DisputeNews::All(self.disputes.clone().into_iter().collect())
    }

    pub(super) fn start_publishing(&mut self, cx: &mut Context) {
        self.is_publishing = true;
        cx.post.broadcast(|| Letter::Disputes(self.all_disputes()));
    }

    pub(super) fn into_unanswered(self) -> impl Iterator<Item = CoordinatorOp> {
        self.asking.into_iter().map(|(group, caller)| CoordinatorOp::Members {
            caller,
            group,
            wait: true,
        })
    }

    pub(super) fn topic_appeared(&mut self, group: GroupId, now: Moment) {
        if self.groups.contains_key(&group) {
            Mark::TopicAfterConsumer.hit();
            let delays = new_topic_notices_ms().map(Duration::from_millis);
            self.notices.extend(delays.map(|delay| (now + COALESCE + delay, group)));
        }
    }

    pub(super) fn turn(&mut self, cx: &mut Context) {
        let now = cx.now.monotonic;
        if self.sweep_at <= now {
            self.sweep_at = now + SWEEP_INTERVAL;
            self.churn.retain(|group, _| cx.catalog.group_by_id(*group).is_some());
            let all = self
                .groups
                .iter()
                .flat_map(|(group, members)| members.iter().map(move |member| (*group, member)));
            let silent = all.filter(|(_, (_, member))| member.expires <= now);
            for (group, peer) in silent.map(|(group, (peer, _))| (group, *peer)).collect::<Vec<_>>()
            {
                Mark::MemberTimedOut.hit();
                self.leave(peer, group, cx);
            }
        }
        if self.grace_until <= now {
            self.answer_asking(|_| true, cx);
        }
        while let Some(&(at, group)) = self.notices.first()
            && at <= now
        {
            self.notices.pop_first();
            self.notify(group, cx);
        }
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        Moment::earliest([
            self.notices.first().map(|(at, _)| *at),
            (!self.groups.is_empty()).then_some(self.sweep_at),
            (!self.asking.is_empty()).then_some(self.grace_until),
        ])
    }

    fn factions(&self, group: GroupId) -> Factions<'_> {
        let members = self.groups.get(&group).into_iter().flatten();
        Factions::of(members.map(|(peer, member)| (*peer, &*member.client, &*member.membership)))
    }

    fn members_changed(&mut self, group: GroupId, cx: &mut Context) {
        // At once, and not with the notice: no pull may pass over what the newcomer wants.
        let disputes = Arc::new(self.factions(group).disputes());
        let old = match disputes.is_empty() {
            true => self.disputes.remove(&group),
            false => self.disputes.insert(group, disputes.clone()),
        };
        if self.is_publishing && (old.is_some() || !disputes.is_empty()) {
            let news = DisputeNews::Of(group, disputes);
            cx.post.broadcast(|| Letter::Disputes(news.clone()));
            if cx.shape.is_cluster() {
                cx.post.send(cx.worker, Letter::Spread(news));
            }
        }
        if self.changed.insert(group) {
            self.churn.entry(group).or_default().rebalances += 1;
            self.notices.insert((cx.now.monotonic + COALESCE, group));
        }
    }

    fn notify(&mut self, id: GroupId, cx: &mut Context) {
        let has_changed = self.changed.remove(&id);
        let Some(group) = cx.catalog.group_by_id(id) else { return };
        for finding in self.factions(id).findings().iter().filter(|_| has_changed) {
            tracing::warn!(group = %group.name, "{finding}");
        }
        if group
            .settings
            .as_ref()
            .is_some_and(|settings| settings.notify_consumer_ids_changed_enable)
        {
            for (peer, _) in self
                .groups
                .get(&id)
                .into_iter()
                .flatten()
                .filter(|(_, member)| !member.membership.broadcast)
            {
                cx.post.push(*peer, Push::Rebalance(group.name.clone()));
            }
        }
    }

    fn answer_asking(
        &mut self,
        mut which: impl FnMut(&(GroupId, Caller)) -> bool,
        cx: &mut Context,
    ) {
        for (group, caller) in
            self.asking.extract_if(.., |asking| which(asking)).collect::<Vec<_>>()
        {
            self.list(caller, group, false, cx);
        }
    }
}
