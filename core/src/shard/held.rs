//! Requests that wait for a queue to grow, found by queue, by connection and by deadline.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::operation::{Caller, Life, Peer};
use crate::store::QueueKey;
use crate::{ConnectionId, Moment, WorkerId};

const FIRST: Caller =
    first_of(Peer { life: Life(0), worker: WorkerId(0), connection: ConnectionId(0) });
const LAST: Caller = last_of(Peer {
    life: Life(u32::MAX),
    worker: WorkerId(u16::MAX),
    connection: ConnectionId(u64::MAX),
});

const fn first_of(peer: Peer) -> Caller {
    Caller { peer, desk: WorkerId(0), slot: 0 }
}

const fn last_of(peer: Peer) -> Caller {
    Caller { peer, desk: WorkerId(u16::MAX), slot: u32::MAX }
}

#[derive(Debug, Default)]
pub(super) struct Held {
    /// Each with its job.
    by_caller: BTreeMap<Caller, (QueueKey, Moment, u64)>,
    by_queue: BTreeSet<(QueueKey, Caller)>,
    by_deadline: BTreeSet<(Moment, Caller)>,
}

impl Held {
    pub(super) fn insert(&mut self, caller: Caller, queue: QueueKey, until: Moment, job: u64) {
        self.by_caller.insert(caller, (queue, until, job));
        self.by_queue.insert((queue, caller));
        self.by_deadline.insert((until, caller));
    }

    pub(super) fn len(&self) -> usize {
        self.by_caller.len()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.by_deadline.first().map(|(until, _)| *until)
    }

    pub(super) fn take_on(&mut self, queues: RangeInclusive<QueueKey>) -> Vec<u64> {
        let waiting = self.by_queue.range((*queues.start(), FIRST)..=(*queues.end(), LAST));
        let callers: Vec<_> = waiting.map(|(_, caller)| *caller).collect();
        callers.into_iter().map(|caller| self.remove(caller)).collect()
    }

    /// One of a connection's, among those whose job `is_meant`.
    pub(super) fn take_one_of(
        &mut self,
        peer: Peer,
        is_meant: impl Fn(u64) -> bool,
    ) -> Option<(Caller, u64)> {
        let mut held = self.by_caller.range(first_of(peer)..=last_of(peer));
        let (caller, _) = held.find(|(_, (.., job))| is_meant(*job))?;
        Some((*caller, self.remove(*caller)))
    }

    pub(super) fn take_one_due(&mut self, now: Moment) -> Option<u64> {
        let (_, caller) = self.by_deadline.first().filter(|(until, _)| *until <= now)?;
        Some(self.remove(*caller))
    }

    fn remove(&mut self, caller: Caller) -> u64 {
        let (queue, until, job) = self.by_caller.remove(&caller).expect("the three agree");
        self.by_queue.remove(&(queue, caller));
        self.by_deadline.remove(&(until, caller));
        job
    }
}
