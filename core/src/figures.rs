//! What operators can ask a shard about its queues, its readers and its traffic, and how they move
//! a group.

use std::ops::{AddAssign, Range, Sub};

use serde::{Deserialize, Serialize};

use crate::catalog::{GroupId, TopicId};

/// A request for one shard's figures.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    /// Those of other shards are passed over. `None` for all, or all that the one reader has read.
    pub(crate) topics: Option<Vec<TopicId>>,
    pub(crate) readers: Readers,
    /// Whether to look up store times, each of which may take a read of the disk.
    pub(crate) times: bool,
    /// Whether to fill in [`Traffic::recent`].
    pub(crate) rates: bool,
}

/// The groups whose progress is wanted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Readers {
    #[default]
    None,
    One(GroupId),
    /// Every group that has subscribed, committed or popped.
    All,
}

/// The figures of a shard, or of several added up.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub(crate) topics: Vec<TopicFigures>,
    /// The traffic of every topic, asked for or not.
    pub(crate) stored: Traffic,
    pub(crate) delivered: Traffic,
    /// Pulls and pops that got no message.
    pub(crate) missed: Traffic,
    /// The positions of the oldest segment and of the log's end.
    pub(crate) log: Range<u64>,
    /// The store time of the oldest segment's first message.
    pub(crate) oldest_ms: Option<i64>,
    /// What all shards of the store fill, and may fill.
    pub(crate) store_bytes: u64,
    pub(crate) budget_bytes: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct TopicFigures {
    pub(crate) topic: TopicId,
    /// Timers and half messages count when they are sent.
    pub(crate) stored: Traffic,
    /// By queue id.
    pub(crate) queues: Vec<QueueFigures>,
    pub(crate) groups: Vec<GroupFigures>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct QueueFigures {
    pub(crate) offsets: Range<u64>,
    pub(crate) bytes: u64,
    /// The store time of its last message.
    pub(crate) newest_ms: Option<i64>,
}

/// One group in one topic.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GroupFigures {
    pub(crate) group: GroupId,
    /// `None` for a group that leaves no offsets with the broker, such as one that broadcasts.
    pub(crate) last_commit_ms: Option<i64>,
    pub(crate) delivered: Traffic,
    pub(crate) sent_back: Traffic,
    /// By queue id.
    pub(crate) queues: Vec<Position>,
}

/// One group in one queue. Its lag is the queue's end less `next`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) committed: Option<u64>,
    /// The first message that it is not done with, within what the queue holds.
    pub(crate) next: u64,
    /// The end of what it was handed, which is at least `next`.
    pub(crate) pulled: u64,
    /// The store times of the message before `next`, and of the one at it.
    pub(crate) done_ms: Option<i64>,
    pub(crate) unread_ms: Option<i64>,
}

/// What has passed since this node began to serve the shard.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) total: Count,
    /// `None` also if there was no traffic.
    pub(crate) recent: Option<Box<Recent>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Count {
    pub(crate) requests: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Recent {
    /// By [`Span`].
    pub(crate) windows: [Window; 5],
    /// The totals as they were when yesterday and today began, in UTC.
    pub(crate) at_midnights: [Count; 2],
}

/// How far back a window reaches at least, unless the count began later.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Span {
    TenSeconds,
    Minute,
    TenMinutes,
    Hour,
    Day,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) count: Count,
    pub(crate) length_ms: u64,
}

/// A request to move a group in a topic. Its members follow, whether they push, pull or pop.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reset {
    pub(crate) group: GroupId,
    pub(crate) topic: TopicId,
    /// `None` for all.
    pub(crate) queue_id: Option<u16>,
    pub(crate) to: ResetTo,
    /// Queues in which that would skip messages stay as they are.
    pub(crate) only_back: bool,
    /// Only say what would happen.
    pub(crate) dry_run: bool,
}

/// Where a group is moved to.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum ResetTo {
    /// The oldest message that is kept.
    Start,
    /// Past the newest.
    End,
    /// The first message stored at or after a time.
    TimeMs(i64),
    /// This offset, which the queue must have.
    Offset(u64),
}

/// What a reset did in one queue.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Shift {
    /// The queue.
    pub queue_id: u16,
    /// Where the group was.
    pub from: u64,
    /// Where it is now.
    pub to: u64,
}

impl Figures {
    /// Adds another shard's.
    pub(crate) fn add(&mut self, other: Self) {
        self.topics.extend(other.topics);
        self.stored.add(&other.stored);
        self.delivered.add(&other.delivered);
        self.missed.add(&other.missed);
        self.log = self.log.start + other.log.start..self.log.end + other.log.end;
        self.oldest_ms = self.oldest_ms.into_iter().chain(other.oldest_ms).min();
        self.store_bytes = self.store_bytes.max(other.store_bytes);
        self.budget_bytes = self.budget_bytes.max(other.budget_bytes);
    }
}

impl Traffic {
    pub(crate) fn window(&self, span: Span) -> Window {
        self.recent.as_ref().map_or(Window::default(), |recent| recent.windows[span as usize])
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.total += other.total;
        let Some(theirs) = &other.recent else { return };
        let ours = self.recent.get_or_insert_default();
        for (ours, theirs) in ours.windows.iter_mut().zip(theirs.windows) {
            ours.count += theirs.count;
            ours.length_ms = ours.length_ms.max(theirs.length_ms);
        }
        ours.at_midnights.iter_mut().zip(theirs.at_midnights).for_each(|(sum, more)| *sum += more);
    }
}

impl Window {
    /// The rate of one of its counts.
    pub(crate) fn per_second(self, which: impl Fn(Count) -> u64) -> f64 {
        which(self.count) as f64 * 1000.0 / self.length_ms.max(1000) as f64
    }
}

impl AddAssign for Count {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.messages += more.messages;
        self.bytes += more.bytes;
    }
}

impl Sub for Count {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            messages: self.messages - earlier.messages,
            bytes: self.bytes - earlier.bytes,
        }
    }
}
