//! Queue locks, by which an ordered consumer makes sure that it is the only one.
//!
//! Who holds a queue is logged; until when is not. After a restart every holder has a whole new
//! lease, which is never shorter than what it was promised.

use std::sync::Arc;
use std::time::Duration;

use super::Shard;
use super::append::topic_of;
use super::offsets::require_group;
use super::state::{Control, State};
use crate::catalog::GroupId;
use crate::context::Context;
use crate::operation::{Answer, Caller, Locks};
use crate::probe::{Bug, Mark};
use crate::store::QueueKey;
use crate::{Map, Moment};

/// Stock clients renew every 20 s and trust a lock for 30 s.
const LEASE: Duration = Duration::from_secs(60);

/// Every lock, counting changes that are not committed yet.
#[derive(Debug, Default)]
pub(super) struct Leases {
    leases: Map<(GroupId, QueueKey), Lease>,
    sweep_at: Moment,
}

#[derive(Debug)]
struct Lease {
    client: Arc<str>,
    expires: Moment,
    /// The end of the record that granted it.
    granted_at: u64,
}

impl Leases {
    pub(super) fn resume(state: &State, now: Moment) -> Self {
        let lease = |client: &Arc<str>| Lease {
            client: client.clone(),
            expires: now + LEASE,
            granted_at: 0,
        };
        let logged = state.locks.iter().filter(|_| !Bug::ForgetLocks.is_planted());
        Self {
            leases: logged.map(|(key, client)| (*key, lease(client))).collect(),
            sweep_at: now + LEASE,
        }
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        (!self.leases.is_empty()).then_some(self.sweep_at)
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&(GroupId, QueueKey)) -> bool) {
        self.leases.retain(|key, _| keep(key));
    }
}

impl Shard {
    pub(super) fn lock(
        &mut self,
        caller: Caller,
        Locks { group, client, mut queues }: Locks,
        cx: &mut Context,
    ) {
        let now = cx.now.monotonic;
        let mut needed = 0;
        queues.retain(|&queue| {
            let granted_at = match self.leases.leases.get(&(group, queue)) {
                _ if topic_of(queue, cx).and_then(|_| require_group(group, cx)).is_err() => {
                    return false;
                }
                Some(lease) if lease.client == client => lease.granted_at,
                Some(lease) if now < lease.expires && !Bug::GrantLockTwice.is_planted() => {
                    Mark::LockDenied.hit();
                    return false;
                }
                _ => {
                    self.log_control(
                        &Control::Lock { group, queue, client: Some(client.clone()) },
                        cx,
                    );
                    // A holder that a power cut made us forget would not be the only one.
                    self.log.insist_on_sync();
                    self.log.end()
                }
            };
            needed = needed.max(granted_at);
            let lease = Lease { client: client.clone(), expires: now + LEASE, granted_at };
            self.leases.leases.insert((group, queue), lease);
            true
        });
        if needed <= self.applied.archive.end() {
            cx.post.answer(caller, Ok(Answer::Locked(queues)));
        } else {
            self.answer_after_commit(caller, Answer::Locked(queues), cx);
        }
    }

    pub(super) fn unlock(&mut self, caller: Caller, locks: &Locks, cx: &mut Context) {
        for &queue in &locks.queues {
            if self
                .leases
                .leases
                .get(&(locks.group, queue))
                .is_some_and(|lease| lease.client == locks.client)
            {
                self.release(locks.group, queue, cx);
            }
        }
        self.answer_after_commit(caller, Answer::Locked(Vec::new()), cx);
    }

    /// Logs the end of leases that ran out, so that a restart does not revive them.
    pub(super) fn expire_leases(&mut self, cx: &Context) {
        let now = cx.now.monotonic;
        if now < self.leases.sweep_at {
            return;
        }
        self.leases.sweep_at = now + LEASE;
        let expired = self.leases.leases.iter().filter(|(_, lease)| lease.expires <= now);
        for (group, queue) in expired.map(|(key, _)| *key).collect::<Vec<_>>() {
            Mark::LeaseExpired.hit();
            self.release(group, queue, cx);
        }
    }

    fn release(&mut self, group: GroupId, queue: QueueKey, cx: &Context) {
        self.leases.leases.swap_remove(&(group, queue));
        self.log_control(&Control::Lock { group, queue, client: None }, cx);
    }
}
