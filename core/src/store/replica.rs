//! The log as one of several copies: hearing the others, speaking to them, and who leads.

use std::time::Duration;

use bytes::Bytes;

use super::gossip::{Kind, Parcel, RaftMessage, Standing};
use super::{Log, NodeId, Replicas};
use crate::probe::Mark;
use crate::{Moment, Now};

/// A follower whose disk is this many entries' worth behind takes no more, which bounds its memory.
/// The leader sends them again.
const MAX_UNWRITTEN_ENTRIES: u64 = 16;

/// How a follower does, as its leader sees it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Progress {
    pub(crate) is_heard: bool,
    /// How long it has kept up, if it does.
    pub(crate) steady_for: Option<Duration>,
    pub(crate) is_fit: bool,
    /// How much of what is committed it does not have on disk.
    pub(crate) lag_bytes: u64,
}

impl Log {
    pub(crate) fn term(&self) -> u64 {
        self.consensus.ballot().0
    }

    pub(crate) fn leader(&self) -> Option<NodeId> {
        self.consensus.leader()
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.consensus.is_leader()
    }

    /// Whether it leads, and has applied everything that earlier leaders left.
    pub(crate) fn is_established(&self) -> bool {
        self.is_leader() && self.consensus.applied().term == self.term()
    }

    /// Whether no other leader can have been elected.
    pub(crate) fn has_lease(&self, now: Moment) -> bool {
        self.consensus.has_lease(now)
    }

    /// The last moment at which this replica had all that a leader had committed.
    pub(crate) fn current_at(&self) -> Option<Moment> {
        self.consensus.current_at()
    }

    pub(crate) fn is_hollow(&self) -> bool {
        self.consensus.is_hollow()
    }

    /// How long the write in flight has taken.
    pub(crate) fn stalled_for(&self, now: Moment) -> Duration {
        self.writer.stalled_for(now)
    }

    pub(crate) fn progress(&self, node: NodeId, now: Moment) -> Option<Progress> {
        let follower = self.consensus.followers.get(node)?;
        Some(Progress {
            is_heard: follower.is_heard(now),
            steady_for: follower.steady_for(now),
            is_fit: follower.standing.is_fit,
            lag_bytes: self.consensus.applied().position.saturating_sub(follower.standing.written),
        })
    }

    /// Takes the group as it has been applied.
    pub(crate) fn configure(&mut self, replicas: &Replicas) {
        if replicas != self.consensus.replicas() {
            self.consensus.configure(replicas);
        }
    }

    /// Sends heartbeats, and stands for election after `rank` others have had their chance.
    pub(crate) fn tend_consensus(&mut self, rank: u32, now: Now) {
        self.set_clock(now);
        self.consensus.turn(rank, now.monotonic);
        self.follow_consensus(now.monotonic);
    }

    /// Asks a follower to take over. Nothing more may be appended or served in this term.
    pub(crate) fn hand_over(&mut self, to: NodeId) {
        self.drop_batch();
        self.consensus.hand_over(to);
    }

    pub(crate) fn resign(&mut self, now: Moment) {
        self.consensus.resign();
        self.follow_consensus(now);
    }

    pub(crate) fn hear(&mut self, from: NodeId, message: RaftMessage, body: Bytes, now: Now) {
        self.set_clock(now);
        let Some(entries) = message.entries(self.home, body) else {
            return tracing::warn!(node = %from, "a peer's entries were damaged on their way");
        };
        let unwritten = self.end() - self.writer.written().position;
        let is_busy = unwritten > MAX_UNWRITTEN_ENTRIES * self.budget.entry_bytes as u64;
        // Entries are replaced only at rest, so no write can land on those that replace them.
        let must_wait = self.writer.has_unwritten() && self.consensus.would_cut(&entries);
        if message.kind == Kind::Append && (self.is_hollow() || is_busy || must_wait) {
            return;
        }
        let (last, _) = self.consensus.last();
        let new = self.consensus.hear(from, message, &entries, now.monotonic);
        self.follow_consensus(now.monotonic);
        if let Some(first) = new.first().filter(|first| !first.entry.follows(last)) {
            Mark::EntriesReplaced.hit();
            self.writer.rewind(self.consensus.end_before(first));
        }
        new.iter().for_each(|placed| self.write(placed.clone()));
    }

    /// Takes what the other replicas are to hear.
    pub(crate) fn speak(&mut self, is_fit: bool, now: Moment) -> impl Iterator<Item = Parcel> {
        if self.vote.is_cast() {
            self.consensus.speak(self.standing(is_fit), now, &mut self.parcels);
        }
        self.parcels.drain(..)
    }

    pub(super) fn standing(&self, is_fit: bool) -> Standing {
        Standing {
            applied: self.consensus.applied(),
            last_index: self.consensus.last().0.index,
            written: self.writer.written().position,
            is_hollow: self.is_hollow(),
            is_fit: is_fit && self.consensus.floor().is_none(),
        }
    }
}
