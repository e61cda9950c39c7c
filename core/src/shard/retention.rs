//! Lets messages expire that are past their time and owed to nobody, and frees their space.
//!
//! A pass goes through the sealed segments, oldest first. In each, a queue's messages expire
//! together. A segment with nothing left is deleted, and one with less than half is compacted.
//! The leader logs what has expired. Each replica then frees its own space.

use std::task::{Poll, ready};
use std::time::Duration;

use super::Shard;
use super::state::Control;
use crate::catalog::{Topic, names};
use crate::config::WhenFull;
use crate::context::Context;
use crate::disk::BLOCK_BYTES;
use crate::probe::{Bug, Mark};
use crate::store::{Compacting, Extent, HeldFences, Part, QueueKey, Unreadable, Waiter};
use crate::{Moment, Set};

/// A group that has not committed for this long no longer holds its backlog.
const GROUP_ALIVE_MS: i64 = 7 * 24 * 3600 * 1000;

const MAX_PASS_INTERVAL: Duration = Duration::from_secs(10);

/// The further rest that a pass earns for each part that it had to keep, so that a large backlog is
/// not gone through all the time.
const REST_PER_KEPT_PART: Duration = Duration::from_micros(100);

#[derive(Debug, Default)]
pub(super) struct Retention {
    pass: Option<Pass>,
    next_pass_at: Moment,
    waits_for: Option<WaitsFor>,
    /// No segment that ends by this position has a queue's message left.
    spent_below: u64,
    /// The end of the last segment in which something was seen to expire.
    expired_through: u64,
}

#[derive(Debug, Default)]
struct Pass {
    /// The segments that end after this are still to come.
    position: u64,
    /// The shortest retention of the shard's topics.
    shortest: Duration,
    has_size_limits: bool,
    has_expired: bool,
    /// More has expired while it ran.
    is_outdated: bool,
    /// Queues that keep an earlier part, and so all later ones.
    held_back: Set<QueueKey>,
    rest: Duration,
    fences: HeldFences,
    /// What a segment has of pending timers, kept while its summary is read, with the epoch and its base.
    timer_bytes: Option<(u64, u64, u64)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WaitsFor {
    Index,
    /// The log to commit up to this position.
    Commit(u64),
    Upkeep,
    /// The vote file to note a replacement.
    Vote,
    /// Nothing: the broker is stopping.
    Ever,
}

enum Step {
    NextSegment,
    /// Look at the same segment again afterwards.
    Wait(WaitsFor),
    EndPass,
}

impl Retention {
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.waits_for.is_none().then_some(if self.pass.is_some() {
            Moment::ZERO
        } else {
            self.next_pass_at
        })
    }

    pub(super) fn upkeep_done(&mut self) {
        self.waits_for.take_if(|wait| *wait == WaitsFor::Upkeep);
    }

    /// No upkeep is left to wait for: what was queued has turned out to be needless.
    pub(super) fn upkeep_ran_dry(&mut self, now: Moment) {
        if self.waits_for == Some(WaitsFor::Upkeep) {
            self.give_up(now);
        }
    }

    pub(super) fn committed(&mut self, position: u64) {
        self.waits_for.take_if(|wait| matches!(wait, WaitsFor::Commit(end) if *end <= position));
    }

    pub(super) fn replaced(&mut self) {
        self.waits_for.take_if(|wait| *wait == WaitsFor::Vote);
    }

    /// Has a follower look at a segment in which its leader has let something expire.
    pub(super) fn follow_expiry(&mut self, through: u64, now: Moment) {
        self.expired_through = self.expired_through.max(through);
        self.next_pass_at = self.next_pass_at.min(now);
        self.pass.iter_mut().for_each(|pass| pass.is_outdated = true);
    }

    /// Gives up the pass, because the disk refused some of its work.
    pub(super) fn give_up(&mut self, now: Moment) {
        self.waits_for.take_if(|wait| matches!(wait, WaitsFor::Commit(_) | WaitsFor::Upkeep));
        (self.pass, self.next_pass_at) = (None, now + Duration::from_secs(1));
    }

    pub(super) fn stop(&mut self) {
        self.waits_for = Some(WaitsFor::Ever);
    }
}

impl Shard {
    pub(super) fn resume_retention(&mut self, cx: &mut Context) {
        self.retention.waits_for.take_if(|wait| *wait == WaitsFor::Index);
        self.retain(cx);
    }

    /// Looks at one segment at most.
    pub(super) fn retain(&mut self, cx: &mut Context) {
        if self.is_leading() && self.applied.archive.active_index_is_full() {
            self.log.end_segment(self.applied.archive.active().base);
        }
        if self.retention.waits_for.is_some() {
            return;
        }
        let must_drop = self.must_drop_oldest(cx);
        let mut pass = match self.retention.pass.take() {
            Some(pass) => pass,
            None if must_drop && self.is_leading()
                || self.retention.next_pass_at <= cx.now.monotonic =>
            {
                self.start_pass(cx)
            }
            None => return,
        };
        let step = match self.applied.archive.sealed_from(pass.position) {
            Some(segment) => match self.tend_segment(&segment, &mut pass, must_drop, cx) {
                Poll::Ready(Ok(Step::NextSegment)) => {
                    pass.position = segment.end;
                    Step::NextSegment
                }
                Poll::Ready(step) => step.unwrap_or_else(|error| {
                    tracing::error!("old messages cannot be deleted: {error}");
                    Step::EndPass
                }),
                Poll::Pending => Step::Wait(WaitsFor::Index),
            },
            None => Step::EndPass,
        };
        match step {
            Step::NextSegment => self.retention.pass = Some(pass),
            Step::Wait(wait) => {
                (self.retention.pass, self.retention.waits_for) = (Some(pass), Some(wait))
            }
            Step::EndPass if pass.is_outdated => {}
            Step::EndPass => {
                self.retention.next_pass_at =
                    cx.now.monotonic + MAX_PASS_INTERVAL.min(pass.shortest / 8) + pass.rest
            }
        }
    }

    /// How old the oldest sealed messages are that could be dropped to make room.
    pub(super) fn oldest_ms(&self) -> Option<i64> {
        let oldest = self.applied.archive.sealed_from(self.retention.spent_below)?;
        Some(oldest.times_ms.map_or(i64::MIN, |(_, newest_ms)| newest_ms))
    }

    fn start_pass(&mut self, cx: &Context) -> Pass {
        let mut pass = Pass { shortest: cx.config.retention, ..Pass::default() };
        for topic in cx.catalog.topics().filter(|topic| topic.shard == self.number) {
            pass.shortest = pass.shortest.min(topic.policy.retention.unwrap_or(Duration::MAX));
            pass.has_size_limits |= topic.policy.retention_bytes.is_some();
        }
        // On a quiet broker the active segment would never fill, and so never expire.
        let active = self.applied.archive.active();
        if self.is_leading()
            && active
                .times_ms
                .is_some_and(|(first_ms, _)| is_older(first_ms, pass.shortest / 4, cx))
        {
            Mark::SegmentEndedByAge.hit();
            self.log.end_segment(active.base);
        }
        pass
    }

    fn tend_segment(
        &mut self,
        segment: &Extent,
        pass: &mut Pass,
        must_drop: bool,
        cx: &mut Context,
    ) -> Poll<Result<Step, Unreadable>> {
        let oldest = self.applied.archive.sealed_from(self.retention.spent_below);
        let is_oldest = oldest.is_some_and(|oldest| oldest.base == segment.base);
        let is_young =
            segment.times_ms.is_some_and(|(_, newest_ms)| !is_older(newest_ms, pass.shortest, cx));
        // A segment that was emptied to make room has yet to give its space back.
        let was_emptied = is_oldest && pass.has_expired
            || segment.end <= self.retention.spent_below.max(self.retention.expired_through);
        if is_young && !(must_drop || was_emptied || pass.has_size_limits) {
            return Poll::Ready(Ok(Step::EndPass));
        }
        let (archive, mut reader) = (&mut self.applied.archive, cx.reader(Waiter::Retention));
        let timer_bytes = match pass.timer_bytes.take() {
            Some((epoch, base, bytes)) if (epoch, base) == (archive.epoch(), segment.base) => bytes,
            _ => ready!(archive.pending_timer_bytes(segment, &mut pass.fences, &mut reader))?,
        };
        let Poll::Ready(parts) = archive.parts(segment.base, &mut reader)? else {
            pass.timer_bytes = Some((archive.epoch(), segment.base, timer_bytes));
            return Poll::Pending;
        };
        let (expired, kept): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| {
            // What damage has hidden from the index may follow the part, and would go with it.
            let queue_end = self.applied.archive.offsets(part.queue).end;
            let part =
                &Part { end: queue_end.min(part.end + u64::from(segment.lost_rows)), ..*part };
            self.is_leading()
                && !pass.held_back.contains(&part.queue)
                && self.may_go(part, must_drop && is_oldest, cx)
        });
        if !expired.is_empty() {
            pass.has_expired = true;
            return Poll::Ready(Ok(
                self.log_and_wait(&Control::Expire { through: segment.end, parts: expired }, cx)
            ));
        }
        let step = self.free_space(
            segment,
            timer_bytes + kept.iter().map(|part| part.bytes).sum::<u64>(),
            cx,
        );
        if let Step::NextSegment = step {
            if is_oldest && kept.is_empty() {
                self.retention.spent_below = segment.end;
            }
            pass.rest += REST_PER_KEPT_PART * (kept.len() as u32 + 10);
            pass.held_back.extend(kept.iter().map(|part| part.queue));
        }
        Poll::Ready(Ok(step))
    }

    /// Deletes or compacts a segment that has `live_bytes` of messages and timers left.
    fn free_space(&mut self, segment: &Extent, live_bytes: u64, cx: &mut Context) -> Step {
        let locators = self.log.locator(segment.base)..self.log.locator(segment.end);
        let halves = self.applied.state.ledger.halves.range(locators);
        let live_bytes =
            live_bytes + halves.clone().map(|(_, half)| u64::from(half.record_len)).sum::<u64>();
        let would_halve = 2 * (live_bytes + BLOCK_BYTES as u64) <= segment.stored_bytes
            && !self.room.is_exhausted();
        if live_bytes > 0 && !would_halve || self.applied.archive.may_hide_live_records(segment) {
            return Step::NextSegment;
        }
        // A replica that is catching up would have to start again, unless the space cannot be spared.
        if self.lender.is_lending(cx.now.monotonic) && !self.is_short_of_space(cx) {
            return Step::NextSegment;
        }
        let archive = &mut self.applied.archive;
        if !archive.release(segment) {
            return Step::Wait(WaitsFor::Upkeep);
        }
        let compacted = match (live_bytes > 0)
            .then(|| archive.compact(segment, halves.map(|(locator, _)| *locator), &mut cx.disk))
        {
            None => None,
            Some(Compacting::Done(compacted)) => Some(compacted),
            Some(Compacting::Later) => return Step::Wait(WaitsFor::Upkeep),
            Some(Compacting::Impossible) => return Step::NextSegment,
        };
        self.log.replace(segment.base, compacted);
        Step::Wait(WaitsFor::Vote)
    }

    fn log_and_wait(&mut self, control: &Control, cx: &Context) -> Step {
        self.log_control(control, cx);
        Step::Wait(WaitsFor::Commit(self.log.end()))
    }

    fn may_go(&self, part: &Part, must_drop: bool, cx: &Context) -> bool {
        let Some(topic) = cx.catalog.topic_by_id(part.queue.topic) else { return true };
        if !(must_drop
            || is_older(part.newest_ms, retention_of(topic, cx), cx)
            || self.is_oversized(topic))
        {
            return false;
        }
        match (self.is_owed(part, cx), must_drop) {
            (false, _) => return true,
            (true, false) => Mark::RetentionKeepsOwed.hit(),
            (true, true) => {
                Mark::UnreadDropped.hit();
                tracing::warn!(topic = %topic.name, queue = part.queue.id, "at the disk budget: dropping messages that a group has not read");
            }
        }
        must_drop
    }

    fn is_oversized(&self, topic: &Topic) -> bool {
        let queues = (0..topic.settings.queues())
            .map(|id| self.applied.archive.queue_bytes(QueueKey { topic: topic.id, id }));
        topic.policy.retention_bytes.is_some_and(|limit| queues.sum::<u64>() > limit)
    }

    /// Whether a live group has yet to read something of the part, or to get a dead letter from it.
    fn is_owed(&self, part: &Part, cx: &Context) -> bool {
        let mut readers = self.applied.state.progress.get(&part.queue.topic).into_iter().flatten();
        let is_unread = readers.any(|(&id, progress)| {
            progress.last_commit_ms.is_some_and(|then| cx.now.wall_ms - then < GROUP_ALIVE_MS)
                && cx.catalog.application_group(id).is_some()
                && self.owed_from(id, part.queue) < part.end
        });
        let mut moves = self.decided.outbox.values();
        is_unread && !Bug::DeleteUnread.is_planted()
            || moves.any(|moving| moving.queue == part.queue && moving.offset < part.end)
    }

    fn is_short_of_space(&self, cx: &Context) -> bool {
        self.store_bytes(cx) >= self.budget.data_bytes / 8 * 7
    }

    /// Whether the store must make room and this shard has its oldest messages. That starts a little
    /// below the budget, so that sends need not be refused meanwhile.
    fn must_drop_oldest(&self, cx: &Context) -> bool {
        cx.config.when_full == WhenFull::DropOldest
            && self.is_short_of_space(cx)
            && self.oldest_ms().is_some_and(|oldest| {
                cx.usage.values().filter_map(|usage| usage.oldest_ms).all(|other| oldest <= other)
            })
    }
}

fn retention_of(topic: &Topic, cx: &Context) -> Duration {
    let for_dead_letters = names::is_dead_letter_topic(&topic.name)
        .then_some(cx.config.delivery.dead_letter_retention);
    topic.policy.retention.unwrap_or(cx.config.retention.max(for_dead_letters.unwrap_or_default()))
}

fn is_older(time_ms: i64, age: Duration, cx: &Context) -> bool {
    i128::from(cx.now.wall_ms - time_ms) >= age.as_millis() as i128
}
