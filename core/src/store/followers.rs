//! What a leader knows of its followers beyond Raft: whether they still promise not to elect another,
//! and whether they keep up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::NodeId;
use super::gossip::Standing;
use crate::Moment;

/// How long after it has heard its leader a replica votes for nobody else.
pub(super) const PROMISE: Duration = Duration::from_millis(900);

/// How long a leader relies on that, from when it spoke. The difference allows for clocks' rates.
const LEASE: Duration = Duration::from_millis(700);

/// A follower keeps up if it has each entry on disk within this time.
const MAX_STEADY_DELAY: Duration = Duration::from_secs(1);

const MAX_SILENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub(super) struct Followers(BTreeMap<NodeId, Follower>);

#[derive(Debug, Default)]
pub(super) struct Follower {
    pub(super) standing: Standing,
    /// The last of our moments that it has echoed.
    stamp: Option<Moment>,
    heard_at: Moment,
    /// Where our log ended at some moment, until the follower has got there.
    mark: Option<(u64, Moment)>,
    steady_since: Option<Moment>,
}

impl Followers {
    /// `matched` is how much of our log it has, and `last` how much there is.
    pub(super) fn heard(
        &mut self,
        node: NodeId,
        (stamp, standing): (Moment, Standing),
        (matched, last): (u64, u64),
        now: Moment,
    ) {
        let follower = self.0.entry(node).or_default();
        if !follower.is_heard(now) {
            follower.steady_since = None;
        }
        (follower.standing, follower.heard_at) = (standing, now);
        follower.stamp = follower.stamp.max(Some(stamp).filter(|stamp| *stamp > Moment::ZERO));
        let (index, marked_at) = *follower.mark.get_or_insert((last, now));
        let is_steady = !standing.is_hollow && now - marked_at <= MAX_STEADY_DELAY;
        if !is_steady {
            follower.steady_since = None;
        }
        if matched >= index {
            follower.mark = None;
            follower.steady_since = follower.steady_since.or(is_steady.then_some(now));
        }
    }

    pub(super) fn get(&self, node: NodeId) -> Option<&Follower> {
        self.0.get(&node)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (NodeId, &Follower)> {
        self.0.iter().map(|(node, follower)| (*node, follower))
    }

    /// Until when no other leader can be elected.
    pub(super) fn lease(&self, own: NodeId, voters: impl Iterator<Item = NodeId>) -> Moment {
        let promised_until = |node| match self.get(node).and_then(|follower| follower.stamp) {
            _ if node == own => Moment::NEVER,
            stamp => stamp.map_or(Moment::ZERO, |stamp| stamp + LEASE),
        };
        let mut ends: smallvec::SmallVec<_, 8> = voters.map(promised_until).collect();
        ends.sort_unstable();
        ends[(ends.len() - 1) / 2]
    }
}

impl Follower {
    pub(super) fn is_heard(&self, now: Moment) -> bool {
        now - self.heard_at <= MAX_SILENCE
    }

    /// How long it has kept up, if it does.
    pub(super) fn steady_for(&self, now: Moment) -> Option<Duration> {
        self.steady_since.filter(|_| self.is_heard(now)).map(|since| now - since)
    }
}
