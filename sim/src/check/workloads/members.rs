//! In a group whose members subscribe differently, nobody's messages are passed over in silence.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use gantry_core::Moment;
use gantry_core::wire::Frame;
use gantry_core::wire::body::ConsumerList;

use super::parcel::selector;
use super::weather::At;
use super::{Book, Station};
use crate::check::{Rule, Verdict, ensure};
use crate::net::LinkId;

/// What each client subscribes to. The second outdoes the first, and neither wants what the third
/// does. The last subscribes to another topic.
pub(crate) const MEMBER_TAGS: [&str; 4] = ["red", "red||green", "blue", ""];

/// Every worker has heard of a member this long after it was told that it has joined.
const SPREAD_WITHIN: Duration = Duration::from_millis(100);

/// Less than a member stays without a heartbeat.
const MEMBER_FOR: Duration = Duration::from_secs(110);

#[derive(Debug)]
struct Member {
    client: usize,
    since: Moment,
    until: Moment,
}

#[derive(Debug)]
struct MemberPull {
    queue: usize,
    /// Those that it may have gone through, which have no end until it is answered.
    offsets: Range<u64>,
    /// How often it may have.
    passes: u32,
}

#[derive(Debug, Default)]
pub(super) struct Members {
    connected: BTreeMap<LinkId, Member>,
    /// The queues and offsets that some member has got.
    delivered: BTreeSet<(usize, u64)>,
    /// Those that one has passed over, each with another client that was a member then, and when.
    passed: BTreeMap<(usize, u64, usize), Moment>,
    /// By connection and number.
    pulls: BTreeMap<(LinkId, i32), MemberPull>,
    /// When a commit of the group was first confirmed. Until then retention owes it nothing.
    pub(super) committed_at: Option<Moment>,
}

impl Members {
    pub(super) fn joined(&mut self, at: At, arrived: Moment) -> Verdict {
        let kept = self.connected.get(&at.link).filter(|member| at.now < member.until);
        let since = kept.map_or(at.now + SPREAD_WITHIN, |member| member.since);
        let member = Member { client: at.client, since, until: arrived + MEMBER_FOR };
        self.connected.insert(at.link, member);
        Ok(())
    }

    pub(super) fn closed(&mut self, link: LinkId) {
        self.connected.remove(&link);
    }

    pub(super) fn take_back(&mut self, since: Moment) {
        self.passed.retain(|_, at| *at < since);
        self.committed_at.take_if(|at| *at >= since);
    }

    pub(super) fn pulling(&mut self, at: At, opaque: i32, queue: usize, offsets: Range<u64>) {
        let passes = self.pulls.get(&(at.link, opaque)).map_or(1, |pull| pull.passes);
        self.pulls.insert((at.link, opaque), MemberPull { queue, offsets, passes });
    }

    /// A pull whose leader is lost is carried out again by the next.
    pub(super) fn unsettled(&mut self) {
        self.pulls
            .values_mut()
            .filter(|pull| pull.offsets.end == u64::MAX)
            .for_each(|pull| pull.passes += 1);
    }

    /// A pull whose client was behind with reading is carried out again once it has caught up.
    pub(super) fn caught_up(&mut self, link: LinkId) {
        let own = self.pulls.range_mut((link, 0)..=(link, i32::MAX)).map(|(_, pull)| pull);
        own.filter(|pull| pull.offsets.end == u64::MAX).for_each(|pull| pull.passes += 1);
    }

    pub(super) fn pulled(
        &mut self,
        at: At,
        arrived: Moment,
        queue: usize,
        brought: &[u64],
        passed: &[u64],
    ) {
        self.delivered.extend(brought.iter().map(|offset| (queue, *offset)));
        let known: Vec<_> = self.known(at, arrived).collect();
        for client in known {
            self.passed.extend(passed.iter().map(|offset| ((queue, *offset, client), at.now)));
        }
    }

    fn is_known(&self, at: At, since: Moment) -> bool {
        self.connected.get(&at.link).is_some_and(|it| it.since <= since && at.now < it.until)
            && (!at.model.is_cluster() || at.calm_since(since))
    }

    /// The clients that have been members from `since` until now.
    fn known(&self, at: At, since: Moment) -> impl Iterator<Item = usize> {
        // A cluster in trouble may not hear of members on its other side.
        let members =
            self.connected.values().filter(move |_| !at.model.is_cluster() || at.calm_since(since));
        members.filter(move |it| it.since <= since && at.now < it.until).map(|it| it.client)
    }
}

impl Book {
    /// A member must not share its queues with one that would not read them.
    pub(super) fn listed(&self, at: At, arrived: Moment, reply: &Frame) -> Verdict {
        let list: ConsumerList = serde_json::from_slice(reply.body)
            .map_err(|error| Rule::SaneReplies.broken(format!("in a list of members, {error}")))?;
        let known: Vec<_> = self.members.known(at, arrived).collect();
        let is_listed = |client| list.consumer_id_list.contains(&self.spec.client_name(client));
        let (narrow, wide, elsewhere) = (0, 1, 3);
        let shows_outdone = known.contains(&wide) && is_listed(narrow);
        let has_queues =
            self.members.is_known(at, arrived) && ![narrow, elsewhere].contains(&at.client);
        let shows_stranger = has_queues && is_listed(elsewhere);
        ensure!(
            !shows_outdone && !shows_stranger,
            NothingSkipped,
            "{} is to share its queues with {:?}",
            self.spec.client_name(at.client),
            list.consumer_id_list
        );
        Ok(())
    }

    /// A message has become a dead letter, which takes a pull that passed over it each time.
    pub(super) fn parked(&self, serial: usize) -> Verdict {
        let parcel = &self.parcels[serial];
        let Some(receipt) = &parcel.receipt else { return Ok(()) };
        let pulls = self.members.pulls.values();
        let over =
            pulls.filter(|it| it.queue == receipt.queue && it.offsets.contains(&receipt.offset));
        let (copies, passes) =
            (parcel.dues[&(Station::Dead, 0)].seen, over.map(|it| it.passes).sum());
        ensure!(
            copies <= passes,
            DuplicatesExplained,
            "{passes} pulls parked {serial} {copies} times"
        );
        Ok(())
    }

    /// A message that was passed over while a member wanted it, and is no dead letter yet.
    pub(super) fn unparked(&self) -> Option<String> {
        self.members.passed.keys().find_map(|&(queue, offset, client)| {
            let serial = self.queues[queue].slots.get(&offset)?.serial;
            let parcel = &self.parcels[serial];
            // Its expiry may have been on the way to the disk when it was passed over.
            let has_expired = offset < self.queues[queue].start
                && self.members.committed_at.is_none_or(|at| parcel.made_at < at);
            let is_owed = selector(MEMBER_TAGS[client])?(&parcel.terms)
                && !self.members.delivered.contains(&(queue, offset))
                && !(parcel.is_dead_letter() || parcel.is_excused || has_expired);
            let name = || self.spec.client_name(client);
            is_owed.then(|| format!("message {serial}, which {} wanted, to be parked", name()))
        })
    }
}
