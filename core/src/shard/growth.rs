//! Keeping a group out of a topic's new queues until it has drained the old ones.
//!
//! Once every producer has had time to see the new queues, the shard logs where the old ones end.
//! Nothing is kept for a group: it may read on whenever its offsets have passed those ends. So a
//! group that is new, or is moved back, reads in order too.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ledger::Posting;
use super::{Shard, clock};
use crate::catalog::{GroupId, Growth, Topic, names};
use crate::context::Context;
use crate::probe::{Bug, Mark};
use crate::store::QueueKey;

/// How often a request that is held for a new queue looks again.
pub(super) const RECHECK_AFTER: Duration = Duration::from_millis(250);

/// What separates the time before a [`Growth`] from the time after.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Watershed {
    growth: Growth,
    /// When the last producer will have seen it, on the shard's clock.
    seen_ms: i64,
    /// Where the old queues ended at some time after that.
    ends: Option<Vec<u64>>,
}

impl Watershed {
    pub(super) fn old_queues(&self) -> u16 {
        self.growth.old_queues
    }
}

impl Shard {
    /// Whether a group must not read this queue yet.
    #[inline]
    pub(super) fn is_withheld(&mut self, group: GroupId, queue: QueueKey, cx: &Context) -> bool {
        let topic = cx.catalog.topic_by_id(queue.topic).filter(|topic| !topic.growths.is_empty());
        let Some(topic) = topic else { return false };
        if cx.catalog.group_by_id(group).is_some_and(|group| names::is_tool_group(&group.name)) {
            return false;
        }
        self.log_watersheds(topic, cx);
        let is_withheld = self.awaits_drain(group, topic, queue.id);
        if is_withheld {
            Mark::NewQueueWithheld.hit();
        }
        is_withheld && !Bug::OpenNewQueuesEarly.is_planted()
    }

    /// The same by what is logged so far.
    pub(super) fn awaits_drain(&self, group: GroupId, topic: &Topic, queue: u16) -> bool {
        let mut made_it = topic.growths.iter().filter(|growth| growth.old_queues <= queue);
        made_it.any(|growth| !self.has_drained(group, topic, *growth))
    }

    /// Starts the wait for producers after a growth, and ends it when it is over.
    fn log_watersheds(&mut self, topic: &Topic, cx: &Context) {
        for &growth in &topic.growths {
            let clock_ms = self.clock_ms(cx);
            let logged = self.decided.watersheds.get(&(topic.id, growth.old_queues));
            let watershed = match logged.filter(|logged| logged.growth == growth) {
                None => {
                    let wait = topic.policy.ordered_growth.unwrap_or_default();
                    Watershed { growth, seen_ms: clock::after(clock_ms, wait), ends: None }
                }
                Some(&Watershed { seen_ms, ends: None, .. }) if seen_ms <= clock_ms => {
                    let ends = (0..growth.old_queues).map(|id| {
                        let queue = QueueKey { topic: topic.id, id };
                        let appended = self.next_offsets.get(&queue).copied();
                        appended.unwrap_or(self.applied.archive.offsets(queue).end)
                    });
                    Watershed { growth, seen_ms, ends: Some(ends.collect()) }
                }
                Some(_) => continue,
            };
            self.post(Posting::Grown(topic.id, watershed), cx);
        }
    }

    /// By what is committed: an offset that a crash took back would have old messages come again.
    fn has_drained(&self, group: GroupId, topic: &Topic, growth: Growth) -> bool {
        let logged = self.applied.state.ledger.watersheds.get(&(topic.id, growth.old_queues));
        let ends = logged.filter(|logged| logged.growth == growth).and_then(|it| it.ends.as_ref());
        ends.is_some_and(|ends| {
            (0..).zip(ends).all(|(id, end)| {
                let queue = QueueKey { topic: topic.id, id };
                self.owed_from(group, queue).max(self.applied.archive.offsets(queue).start) >= *end
            })
        })
    }
}
