//! How quickly a shard's consumers have got on since it began to lead. None of it is logged, and nothing
//! is decided by it: it is for operators.

use std::collections::VecDeque;
use std::time::Duration;

use super::reading::Read;
use crate::catalog::GroupId;
use crate::operator::{Histogram, Trend};
use crate::store::{Archive, QueueKey};
use crate::{Map, Moment};

/// A trend is measured over one to two of these.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(300);

/// Further deliveries are timed together with the last of these. Java keeps 32 pulls' worth.
const MAX_TIMED_DELIVERIES: usize = 48;

type Key = (GroupId, QueueKey);

#[derive(Debug, Default)]
pub(super) struct Watch {
    followers: Map<Key, Follower>,
    pub(super) acks: Map<GroupId, Histogram>,
    pub(super) commits: u64,
    pub(super) rollbacks: u64,
}

/// One group in one queue.
#[derive(Debug)]
pub(super) struct Follower {
    deliveries: VecDeque<Delivery>,
    offset: Option<u64>,
    /// When the offset last moved, or the group was given work after having none.
    pub(super) moved_at: Moment,
    /// The older first.
    samples: Option<[Sample; 2]>,
}

#[derive(Debug)]
struct Delivery {
    end: u64,
    messages: u64,
    at: Moment,
}

#[derive(Debug, Clone, Copy)]
struct Sample {
    at: Moment,
    offset: u64,
    end: u64,
}

impl Watch {
    pub(super) fn follower(&self, group: GroupId, queue: QueueKey) -> Option<&Follower> {
        self.followers.get(&(group, queue))
    }

    pub(super) fn pulled(&mut self, key: Key, read: &Read, now: Moment) {
        let Some(((first, _), (last, _))) = read.records.first().zip(read.records.last()) else {
            return;
        };
        let follower = self.follow(key, now);
        // A new owner starts again from the group's offset.
        while follower.deliveries.pop_back_if(|earlier| earlier.end > *first).is_some() {}
        if follower.deliveries.is_empty() {
            follower.moved_at = now;
        }
        let delivery = Delivery { end: last + 1, messages: read.records.len() as u64, at: now };
        let is_full = follower.deliveries.len() == MAX_TIMED_DELIVERIES;
        match follower.deliveries.back_mut().filter(|_| is_full) {
            Some(back) => (back.end, back.messages) = (last + 1, back.messages + delivery.messages),
            None => follower.deliveries.push_back(delivery),
        }
    }

    /// Notes that the group is done with all before `offset`.
    pub(super) fn reached(&mut self, key: Key, offset: u64, archive: &Archive, now: Moment) {
        let follower = self.follow(key, now);
        let before = follower.offset.replace(offset);
        if before.is_some_and(|before| before != offset) {
            follower.moved_at = now;
        }
        let sample = || Sample { at: now, offset, end: archive.offsets(key.1).end };
        follower.samples = Some(match follower.samples {
            Some([_, newer]) if offset < newer.offset => [sample(); 2],
            Some([_, newer]) if now - newer.at >= SAMPLE_INTERVAL => [newer, sample()],
            Some(samples) => samples,
            None => [sample(); 2],
        });
        let follower = &mut self.followers[&key];
        while let Some(done) = follower.deliveries.pop_front_if(|it| it.end <= offset) {
            self.acks.entry(key.0).or_default().observe(now - done.at, done.messages);
        }
    }

    pub(super) fn acknowledged(&mut self, group: GroupId, after_ms: i64) {
        let took = Duration::from_millis(after_ms.max(0) as u64);
        self.acks.entry(group).or_default().observe(took, 1);
    }

    pub(super) fn forget_topic(&mut self, topic: crate::catalog::TopicId) {
        self.followers.retain(|(_, queue), _| queue.topic != topic);
    }

    pub(super) fn forget_group(&mut self, group: GroupId) {
        self.followers.retain(|(owner, _), _| *owner != group);
        self.acks.swap_remove(&group);
    }

    fn follow(&mut self, key: Key, now: Moment) -> &mut Follower {
        self.followers.entry(key).or_insert_with(|| Follower {
            deliveries: VecDeque::new(),
            offset: None,
            moved_at: now,
            samples: None,
        })
    }
}

impl Follower {
    pub(super) fn trend(&self, offset: u64, end: u64, now: Moment) -> Option<Trend> {
        let [older, _] = self.samples?;
        Some(Trend {
            span_ms: (now - older.at).as_millis() as i64,
            produced: end.saturating_sub(older.end),
            consumed: offset.saturating_sub(older.offset),
        })
    }
}
