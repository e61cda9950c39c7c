//! Deletes the oldest segment once it is past its time and no group is still owed anything in it.

use std::task::Poll;
use std::time::Duration;

use super::Shard;
use super::state::Control;
use crate::Moment;
use crate::catalog::names;
use crate::config::WhenFull;
use crate::context::Context;
use crate::probe::{Bug, Mark};
use crate::store::{Extent, QueueKey};

/// A group that has not committed for this long no longer holds its backlog.
const GROUP_ALIVE_MS: i64 = 7 * 24 * 3600 * 1000;

const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Retention {
    check_at: Moment,
    waits_for: Option<WaitsFor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum WaitsFor {
    /// A page of the oldest segment's index.
    Index,
    /// The commit of a trim up to this position.
    Trim(u64),
    /// Nothing: the broker is stopping.
    Ever,
}

impl Retention {
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.waits_for.is_none().then_some(self.check_at)
    }

    pub(super) fn look_again(&mut self) {
        self.check_at = Moment::ZERO;
    }

    pub(super) fn forget_trim(&mut self) {
        self.waits_for.take_if(|wait| matches!(wait, WaitsFor::Trim(_)));
    }

    pub(super) fn stop(&mut self) {
        self.waits_for = Some(WaitsFor::Ever);
    }
}

impl Shard {
    pub(super) fn resume_retention(&mut self, cx: &mut Context) {
        self.retention.waits_for.take_if(|wait| *wait == WaitsFor::Index);
        self.retention.look_again();
        self.retain(cx);
    }

    pub(super) fn retain(&mut self, cx: &mut Context) {
        let archive = &self.applied.archive;
        if archive.active_index_is_full() {
            self.log.end_segment(archive.active().base);
        }
        let trimmed = |wait: &mut WaitsFor| matches!(wait, WaitsFor::Trim(below) if *below <= archive.start());
        if self.retention.waits_for.take_if(trimmed).is_some() {
            self.retention.look_again();
        }
        let must_drop = self.must_drop_oldest(cx);
        if self.retention.waits_for.is_some()
            || cx.now.monotonic < self.retention.check_at && !must_drop
        {
            return;
        }
        let retention = cx.config.retention;
        self.retention.check_at = cx.now.monotonic + MAX_CHECK_INTERVAL.min(retention / 8);
        let is_older = |time_ms: i64, age: Duration| {
            i128::from(cx.now.wall_ms - time_ms) >= age.as_millis() as i128
        };

        // On a quiet broker the active segment would never fill, and so never expire.
        let active = archive.active();
        if active.times_ms.is_some_and(|(first_ms, _)| is_older(first_ms, retention / 4)) {
            Mark::SegmentEndedByAge.hit();
            self.log.end_segment(active.base);
        }
        let Some(oldest) = archive.oldest_sealed() else { return };
        let expired = oldest.times_ms.is_none_or(|(_, newest_ms)| is_older(newest_ms, retention));
        if (expired || must_drop) && self.applied.archive.release_oldest() {
            self.trim(oldest, must_drop, cx);
        }
    }

    fn trim(&mut self, oldest: Extent, even_if_owed: bool, cx: &mut Context) {
        let starts =
            match self.applied.archive.queue_ends(oldest.base, cx.now.monotonic, &mut cx.disk) {
                Poll::Pending => return self.retention.waits_for = Some(WaitsFor::Index),
                Poll::Ready(Err(error)) => {
                    return tracing::error!("cannot delete the oldest segment: {error}");
                }
                Poll::Ready(Ok(ends)) => ends,
            };
        if starts.iter().any(|(queue, end)| self.is_owed(*queue, *end, cx)) {
            if !even_if_owed {
                return Mark::RetentionKeepsOwed.hit();
            }
            Mark::UnreadDropped.hit();
            tracing::warn!(
                shard = self.number,
                "at the disk budget: dropping messages that a group has not read"
            );
        }
        self.log_control(&Control::Trim { below: oldest.end, starts }, cx);
        // The files go as soon as this is applied.
        self.log.insist_on_sync();
        self.retention.waits_for = Some(WaitsFor::Trim(oldest.end));
    }

    /// Whether a live group has yet to read something of the queue below `end`.
    fn is_owed(&self, queue: QueueKey, end: u64, cx: &Context) -> bool {
        let mut readers = self.applied.state.progress.get(&queue.topic).into_iter().flatten();
        !Bug::DeleteUnread.is_planted()
            && readers.any(|(&id, progress)| {
                let group = cx.catalog.group_by_id(id);
                progress.last_commit_ms.is_some_and(|then| cx.now.wall_ms - then < GROUP_ALIVE_MS)
                    && group.is_some_and(|group| {
                        group.settings.is_some() && !names::is_tool_group(&group.name)
                    })
                    && self.owed_from(id, queue) < end
            })
    }

    /// Whether the store must make room and this shard has its oldest segment. That starts a little
    /// below the budget, so that sends need not be refused meanwhile.
    fn must_drop_oldest(&self, cx: &Context) -> bool {
        let oldest_ms = self.applied.archive.usage().oldest_ms;
        cx.config.when_full == WhenFull::DropOldest
            && self.store_bytes(cx) >= self.budget.data_bytes / 8 * 7
            && oldest_ms.is_some()
            && oldest_ms == cx.usage.iter().flatten().filter_map(|usage| usage.oldest_ms).min()
    }
}
