//! Who is in each group, and telling them when that changes. Membership belongs to a connection, so
//! it is not logged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::Moment;
use crate::catalog::GroupId;
use crate::context::Context;
use crate::operation::{Answer, Caller, Membership, Peer, Refusal};
use crate::probe::Mark;

/// Four missed heartbeats.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(120);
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

/// The groups that one heartbeat names.
#[derive(Debug)]
pub(super) struct Joining {
    client: Arc<str>,
    groups: Vec<Membership>,
    cancelled: Vec<Option<GroupId>>,
}

impl Joining {
    pub(super) fn new(client: Arc<str>) -> Self {
        Self { client, groups: Vec::new(), cancelled: Vec::new() }
    }

    pub(super) fn add(&mut self, membership: Membership) {
        self.groups.push(membership);
    }

    /// The client has since left one group, or all.
    pub(super) fn cancel(&mut self, group: Option<GroupId>) {
        self.cancelled.push(group);
    }
}

#[derive(Debug)]
pub(super) struct Members {
    members: BTreeMap<GroupId, BTreeMap<Peer, Member>>,
    groups_of: BTreeMap<Peer, BTreeSet<GroupId>>,
    notices: BTreeSet<(Moment, GroupId)>,
    /// Groups whose notice of a change in members is on its way.
    changed: BTreeSet<GroupId>,
    sweep_at: Moment,
    grace_until: Moment,
    /// Who waits for an empty group to get a member.
    asking: Vec<(GroupId, Caller)>,
}

#[derive(Debug)]
struct Member {
    client: Arc<str>,
    broadcast: bool,
    topics: Vec<String>,
    expires: Moment,
}

impl Members {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            members: BTreeMap::new(),
            groups_of: BTreeMap::new(),
            notices: BTreeSet::new(),
            changed: BTreeSet::new(),
            sweep_at: now,
            grace_until: now + RESTART_GRACE,
            asking: Vec::new(),
        }
    }

    pub(super) fn join(&mut self, peer: Peer, joining: Joining, cx: &mut Context) {
        for Membership { group, broadcast, topics, .. } in joining.groups {
            let Some(group) = cx.catalog.group(&group).map(|group| group.id) else { continue };
            if joining.cancelled.iter().any(|left| left.is_none_or(|left| left == group)) {
                continue;
            }
            let mut topics: Vec<_> = topics.into_iter().map(|(topic, ..)| topic).collect();
            topics.sort_unstable();
            let expires = cx.now.monotonic + MEMBER_TIMEOUT;
            let member = Member { client: joining.client.clone(), broadcast, topics, expires };
            let members = self.members.entry(group).or_default();
            let known = members
                .get(&peer)
                .is_some_and(|old| (&old.client, &old.topics) == (&member.client, &member.topics));
            members.insert(peer, member);
            if !known {
                self.groups_of.entry(peer).or_default().insert(group);
                self.members_changed(group, cx.now.monotonic);
                self.answer_asking(|(asked, _)| *asked == group, cx);
            }
        }
    }

    pub(super) fn leave(&mut self, peer: Peer, only: Option<GroupId>, cx: &mut Context) {
        if only.is_none() {
            self.answer_asking(|(_, caller)| caller.peer == peer, cx);
        }
        let Some(mut groups) = self.groups_of.remove(&peer) else { return };
        for group in groups.extract_if(.., |group| only.is_none_or(|only| only == *group)) {
            let members = self.members.entry(group).or_default();
            members.remove(&peer);
            if members.is_empty() {
                self.members.remove(&group);
            }
            self.members_changed(group, cx.now.monotonic);
        }
        if !groups.is_empty() {
            self.groups_of.insert(peer, groups);
        }
    }

    pub(super) fn list(&mut self, caller: Caller, group: GroupId, wait: bool, cx: &mut Context) {
        let result = match self.members.get(&group) {
            None if wait && cx.now.monotonic < self.grace_until => {
                return self.asking.push((group, caller));
            }
            None => Err(Refusal::Failed("the group has no members".into())),
            Some(members) => {
                // A client that has reconnected is here twice until its old socket is found dead.
                let clients: BTreeSet<_> =
                    members.values().map(|member| member.client.clone()).collect();
                Ok(Answer::Members(clients.into_iter().collect()))
            }
        };
        cx.post.answer(caller, result);
    }

    pub(super) fn topic_appeared(&mut self, group: GroupId, now: Moment) {
        if self.members.contains_key(&group) {
            Mark::TopicAfterConsumer.hit();
            let delays = new_topic_notices_ms().map(Duration::from_millis);
            self.notices.extend(delays.map(|delay| (now + COALESCE + delay, group)));
        }
    }

    pub(super) fn turn(&mut self, cx: &mut Context) {
        let now = cx.now.monotonic;
        if self.sweep_at <= now {
            self.sweep_at = now + SWEEP_INTERVAL;
            let all = self
                .members
                .iter()
                .flat_map(|(group, members)| members.iter().map(move |member| (*group, member)));
            let silent = all.filter(|(_, (_, member))| member.expires <= now);
            for (group, peer) in silent.map(|(group, (peer, _))| (group, *peer)).collect::<Vec<_>>()
            {
                Mark::MemberTimedOut.hit();
                self.leave(peer, Some(group), cx);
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
            (!self.members.is_empty()).then_some(self.sweep_at),
            (!self.asking.is_empty()).then_some(self.grace_until),
        ])
    }

    fn members_changed(&mut self, group: GroupId, now: Moment) {
        if self.changed.insert(group) {
            self.notices.insert((now + COALESCE, group));
        }
    }

    fn notify(&mut self, id: GroupId, cx: &mut Context) {
        self.changed.remove(&id);
        let Some(group) = cx.catalog.group_by_id(id) else { return };
        if group
            .settings
            .as_ref()
            .is_some_and(|settings| settings.notify_consumer_ids_changed_enable)
        {
            for (peer, _) in
                self.members.get(&id).into_iter().flatten().filter(|(_, member)| !member.broadcast)
            {
                cx.post.rebalance(*peer, group.name.clone());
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
