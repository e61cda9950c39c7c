//! Moving a group to other offsets while its members are running.
//!
//! A member would go on from where it is, and commit that. So a reset logs a fence with each offset.
//! Until a member pulls from there, pulls are sent there and commits are dropped.

use std::collections::VecDeque;
use std::task::{Poll, ready};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::append::topic_of;
use super::jobs::Next;
use super::ledger::Posting;
use super::lookup::Inspecting;
use super::offsets::require_group;
use super::{Shard, clock};
use crate::catalog::GroupId;
use crate::context::Context;
use crate::figures::{Reset, ResetTo, Shift};
use crate::operation::{Answer, Caller, CoordinatorOp, Inspect, Peer, Pull, Refusal};
use crate::probe::{Bug, Mark};
use crate::store::{QueueKey, Waiter};
use crate::{Map, Moment};

/// The slowest stock client takes half of this to follow. An application that chooses its own
/// offsets never does, and must not be held for ever.
const FENCE_FOR: Duration = Duration::from_secs(60);

/// A member that has not pulled by then has a full buffer or broadcasts, and has to be told.
const TELL_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Fence {
    offset: u64,
    /// On the shard's clock.
    pub(super) until_ms: i64,
}

#[derive(Debug, Default)]
pub(super) struct Resets {
    /// The queues that no member has pulled since, each with the member that had it. That one must
    /// drop what it has buffered, even if its next pull is from the right place.
    unheard: Map<(GroupId, QueueKey), Option<Peer>>,
    to_tell: VecDeque<(Moment, Reset)>,
}

impl Resets {
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.to_tell.front().map(|(at, _)| *at)
    }
}

#[derive(Debug)]
pub(super) struct Resetting {
    reset: Reset,
    /// For the first queues, in order.
    targets: Vec<u64>,
    search: Option<Inspecting>,
}

impl Resetting {
    pub(super) fn new(reset: Reset) -> Self {
        Self { reset, targets: Vec::new(), search: None }
    }
}

impl Shard {
    pub(super) fn poll_reset(
        &mut self,
        Resetting { reset, targets, search }: &mut Resetting,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Next, Refusal>> {
        require_group(reset.group, cx)?;
        let queues = queues_of(reset, cx)?;
        while let Some(&queue) = queues.get(targets.len()) {
            let archive = &mut self.applied.archive;
            let held = archive.offsets(queue);
            targets.push(match reset.to {
                ResetTo::Start => held.start,
                ResetTo::End => held.end,
                ResetTo::Offset(offset) if (held.start..=held.end).contains(&offset) => offset,
                ResetTo::Offset(offset) => {
                    return Poll::Ready(Err(Refusal::Invalid(format!(
                        "queue {} goes from offset {} to {}, so it has no {offset}",
                        queue.id, held.start, held.end
                    ))));
                }
                ResetTo::TimeMs(time) => {
                    let found = search
                        .get_or_insert_with(|| {
                            Inspecting::new(queue, Inspect::FirstAt(time), archive)
                        })
                        .poll(archive, &mut cx.reader(waiter));
                    let Answer::Offset(offset) = ready!(found)? else {
                        unreachable!("it was asked")
                    };
                    *search = None;
                    offset
                }
            });
        }
        let mut shifts = Vec::new();
        for (&queue, &target) in queues.iter().zip(targets.iter()) {
            let from = self.position(reset.group, queue).next;
            let stays = reset.only_back && target > from;
            shifts.push(Shift { queue_id: queue.id, from, to: if stays { from } else { target } });
            if !reset.dry_run && !stays {
                self.note_reset(reset.group, queue, from, target, cx);
                self.fence(reset.group, queue, target, cx);
            }
        }
        if !reset.dry_run {
            self.log_staged(cx);
            self.log.insist_on_sync();
            self.resets.to_tell.push_back((cx.now.monotonic + TELL_AFTER, *reset));
            self.wake_topic(reset.topic, cx);
        }
        Poll::Ready(Ok(Next::Commit(Answer::Reset(shifts))))
    }

    /// Where a reset sends this pull instead.
    #[inline]
    pub(super) fn diversion(&mut self, peer: Peer, pull: &Pull, cx: &mut Context) -> Option<u64> {
        let Pull { group, queue, .. } = *pull;
        let offset = self.fenced_at(group, queue, cx).filter(|_| !pull.broadcast)?;
        let had_it = self.resets.unheard.swap_remove(&(group, queue)) == Some(Some(peer));
        if (had_it || pull.offset != offset as i64) && !Bug::PullPastReset.is_planted() {
            Mark::PullDiverted.hit();
            return Some(offset);
        }
        self.post(Posting::Unfenced { group, queue }, cx);
        None
    }

    /// Whether a commit is from before a reset. One that is answered, and is not from the member that
    /// pulls the queue, is a tool's and overrules the reset.
    #[inline]
    pub(super) fn is_overtaken(
        &mut self,
        caller: Option<Caller>,
        group: GroupId,
        queue: QueueKey,
        offset: u64,
        cx: &mut Context,
    ) -> bool {
        if self.fenced_at(group, queue, cx).is_none_or(|fenced| fenced == offset) {
            return false;
        }
        let member = self.meters.last_pull(group, queue).map(|(peer, _)| peer);
        if caller.is_none_or(|caller| Some(caller.peer) == member) {
            return true;
        }
        self.post(Posting::Unfenced { group, queue }, cx);
        false
    }

    /// Has members told of the resets that their pulls have not met.
    pub(super) fn tell_resets(&mut self, cx: &mut Context) {
        let now = cx.now.monotonic;
        while let Some((_, reset)) = self.resets.to_tell.pop_front_if(|(at, _)| *at <= now) {
            let Reset { group, topic, .. } = reset;
            let is_of_it =
                |key: &(GroupId, QueueKey), _: &mut _| (key.0, key.1.topic) == (group, topic);
            let unheard = self.resets.unheard.extract_if(.., is_of_it);
            let offsets = unheard
                .filter_map(|(key, _)| Some((key.1.id, self.decided.fences.get(&key)?.offset)))
                .collect();
            cx.post.ask_coordinator(CoordinatorOp::Reposition { group, topic, offsets });
        }
    }

    fn fence(&mut self, group: GroupId, queue: QueueKey, offset: u64, cx: &mut Context) {
        let at_ms = self.clock_ms(cx);
        let fence = Fence { offset, until_ms: clock::after(at_ms, FENCE_FOR) };
        self.post(Posting::Fenced { group, queue, at_ms, fence }, cx);
        self.staged.replace((group, queue), offset);
        let member = self.meters.last_pull(group, queue).map(|(peer, _)| peer);
        member.inspect(|peer| self.meters.note_pull(group, queue, *peer, offset));
        self.resets.unheard.insert((group, queue), member);
    }

    #[inline]
    fn fenced_at(&mut self, group: GroupId, queue: QueueKey, cx: &mut Context) -> Option<u64> {
        let fence = *self.decided.fences.get(&(group, queue))?;
        (self.clock_ms(cx) < fence.until_ms).then_some(fence.offset)
    }
}

fn queues_of(reset: &Reset, cx: &Context) -> Result<Vec<QueueKey>, Refusal> {
    let queue = |id| QueueKey { topic: reset.topic, id };
    let topic = topic_of(queue(reset.queue_id.unwrap_or(0)), cx)?;
    Ok(reset.queue_id.map_or(0..topic.settings.queues(), |id| id..id + 1).map(queue).collect())
}
