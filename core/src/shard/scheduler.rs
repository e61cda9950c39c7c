//! Fires timers: delays, retries, and the timers of committed transactions.
//!
//! Timers fire in the order of their keys, so one key says which have. It is logged in the same
//! entry as the messages that it covers, which is why each fires exactly once.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use super::append::POSTING_BYTES;
use super::state::Control;
use super::{Shard, clock};
use crate::Moment;
use crate::context::Context;
use crate::message::Notable;
use crate::operation::{Answer, Caller, RecallTimer, Refusal};
use crate::probe::{Bug, Mark};
use crate::store::{
    Due, Fetch, HeldFences, Placement, Recall, Stored, TimerKey, Unreadable, Waiter,
};

/// One round takes about a millisecond, so that sends go on while a million timers fire.
const MAX_TIMERS_PER_ROUND: usize = 1024;
const MAX_BYTES_PER_ROUND: u64 = 512 * 1024;

/// Firing waits while the log is this far behind, as a sender would.
const MAX_UNWRITTEN_BYTES: usize = 2 * 1024 * 1024;

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    /// Every timer up to this has fired, counting the round in progress.
    taken: TimerKey,
    round: Option<Round>,
    /// The end of the last round's records.
    fired_end: u64,
    fences: HeldFences,
    /// Of the timers and recalls that are not committed yet: the earliest due time, then the earliest
    /// of those appended later, and so on, each with the end of its record.
    uncommitted: VecDeque<(i64, u64)>,
    /// Set once the archive's timers have to be gone through again from the last that fired.
    must_rewind: bool,
    awaits_index: bool,
    not_before: Moment,
    wake_at: Option<Moment>,
}

#[derive(Debug)]
struct Round {
    fetch: Fetch,
    bytes: u64,
}

impl Scheduler {
    pub(super) fn resume(fired: TimerKey) -> Self {
        Self { taken: fired, ..Self::default() }
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.wake_at
    }

    /// Keeps firing from passing a timer or a recall that the archive does not know of yet.
    pub(super) fn note_appended(&mut self, due_ms: i64, end: u64) {
        while self.uncommitted.pop_back_if(|(later_due_ms, _)| *later_due_ms >= due_ms).is_some() {}
        self.uncommitted.push_back((due_ms, end));
    }

    pub(super) fn committed(&mut self, position: u64) {
        while self.uncommitted.pop_front_if(|(_, end)| *end <= position).is_some() {}
    }

    /// The log has dropped its uncommitted records.
    pub(super) fn start_over(&mut self) {
        self.uncommitted.clear();
        (self.must_rewind, self.fired_end) = (true, 0);
    }

    pub(super) fn stop(&mut self) {
        self.not_before = Moment::NEVER;
    }
}

impl Shard {
    /// Where a message goes that is due at `due`. A timer must sort after all that have fired.
    pub(super) fn placement_for(&self, due: Due, clock_ms: i64) -> Placement {
        if due.clock_ms <= clock_ms {
            return Placement::Queue;
        }
        Placement::Timer(Due { clock_ms: due.clock_ms.max(self.scheduler.taken.due_ms), ..due })
    }

    pub(super) fn resume_scheduler(&mut self, cx: &mut Context) {
        self.scheduler.awaits_index = false;
        self.fire_timers(cx);
    }

    /// Does at most one round.
    pub(super) fn fire_timers(&mut self, cx: &mut Context) {
        let clock_ms = self.clock_ms(cx);
        if self.scheduler.round.is_none()
            && self.next_firing(clock_ms, cx.now.monotonic) == Some(cx.now.monotonic)
        {
            self.start_round(clock_ms, cx);
        }
        if let Some(round) = &mut self.scheduler.round
            && let Poll::Ready(records) = round.fetch.poll(&mut self.applied.archive)
        {
            let bytes = round.bytes;
            self.scheduler.round = None;
            self.finish_round(records, bytes, clock_ms, cx);
        }
        self.scheduler.wake_at = self.next_firing(clock_ms, cx.now.monotonic);
    }

    /// When a round should start, unless that is up to the disk.
    fn next_firing(&mut self, clock_ms: i64, now: Moment) -> Option<Moment> {
        let (scheduler, archive) = (&mut self.scheduler, &mut self.applied.archive);
        if scheduler.round.is_some() || scheduler.awaits_index {
            return None;
        }
        if scheduler.must_rewind {
            // Earlier rounds must have committed, or they would be repeated.
            if scheduler.fired_end > archive.end() {
                return None;
            }
            Mark::TimersRewound.hit();
            (scheduler.must_rewind, scheduler.taken) = (false, archive.fired());
            archive.rewind_timers();
        }
        let due_ms = archive.next_due_ms().filter(|due_ms| {
            scheduler.uncommitted.front().is_none_or(|(first, _)| due_ms < first)
        })?;
        let has_room = self.log.buffered_bytes() < MAX_UNWRITTEN_BYTES && !self.room.is_exhausted();
        has_room.then(|| clock::moment_of(due_ms, clock_ms, now).max(scheduler.not_before))
    }

    fn start_round(&mut self, clock_ms: i64, cx: &mut Context) {
        let (scheduler, archive) = (&mut self.scheduler, &mut self.applied.archive);
        let until_ms =
            scheduler.uncommitted.front().map_or(i64::MAX, |(first, _)| *first).min(clock_ms + 1);
        let (before, mut spans, mut bytes) = (scheduler.taken, Vec::new(), 0);
        let mut reader = cx.reader(Waiter::Scheduler);
        let taking = archive.take_timers(
            &mut scheduler.taken,
            until_ms,
            &mut scheduler.fences,
            &mut reader,
            |row| {
                spans.push(row.span);
                bytes += u64::from(row.span.len);
                let is_full = spans.len() >= MAX_TIMERS_PER_ROUND || bytes >= MAX_BYTES_PER_ROUND;
                if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            },
        );
        if scheduler.taken != before {
            scheduler.round = Some(Round { fetch: archive.fetch(spans, &mut reader), bytes });
        }
        match taking {
            Poll::Pending => scheduler.awaits_index = true,
            Poll::Ready(Err(error)) => {
                tracing::error!("timers are held up: {error}");
                scheduler.not_before = scheduler.not_before.max(reader.now + RETRY_AFTER);
            }
            Poll::Ready(Ok(())) => {}
        }
    }

    fn finish_round(
        &mut self,
        records: Vec<Result<Bytes, Unreadable>>,
        bytes: u64,
        clock_ms: i64,
        cx: &Context,
    ) {
        for error in records.iter().filter_map(|record| record.as_ref().err()) {
            if let Unreadable::Refused(_) = error {
                tracing::error!("timers are held up: {error}");
                self.scheduler.not_before =
                    self.scheduler.not_before.max(cx.now.monotonic + RETRY_AFTER);
            }
            self.scheduler.must_rewind |= !matches!(error, Unreadable::Damaged(_));
        }
        if self.scheduler.must_rewind {
            return;
        }
        self.log.reserve(bytes as usize + POSTING_BYTES, cx.now);
        for record in &records {
            let stored = match record {
                Ok(record) => Stored::read(record),
                Err(error) => {
                    // Waiting for it would hold up every later timer for good.
                    tracing::error!("a timer is lost: {error}");
                    continue;
                }
            };
            let Placement::Timer(due) = stored.placement else {
                unreachable!("it was indexed as a timer")
            };
            // The wall clock was set back, and the producer named an instant by it.
            let early_ms = (due.wall_ms - cx.now.wall_ms).max(0);
            if early_ms > 0 {
                Mark::TimerWaitsForWallClock.hit();
            }
            let placement =
                self.placement_for(Due { clock_ms: clock_ms + early_ms, ..due }, clock_ms);
            self.store_again(&stored, stored.message, placement, cx);
        }
        if !Bug::ForgetFiredTimers.is_planted() {
            let (through, timers) = (self.scheduler.taken, records.len() as u64);
            self.log_control(&Control::Fired { through, bytes, timers }, cx);
        }
        self.scheduler.fired_end = self.log.end();
    }

    /// Takes back a timer whose `record` has been read.
    pub(super) fn recall(
        &mut self,
        caller: Caller,
        recall: &RecallTimer,
        record: Option<&Bytes>,
        cx: &mut Context,
    ) {
        let stored = record.map(|record| (Stored::read(record), record.len() as u32)).filter(
            |(stored, _)| {
                let unique_key = Notable::find(stored.message.properties).unique_key;
                stored.topic == recall.topic && unique_key == Some(recall.unique_key.as_bytes())
            },
        );
        let Some((stored, timer_len)) = stored else {
            return cx.post.answer(
                caller,
                Err(Refusal::BadHandle("the handle names no timer of this topic".into())),
            );
        };
        let clock_ms = self.clock_ms(cx);
        let Some(key) =
            stored.timer_key().filter(|key| key.due_ms > clock_ms && *key > self.scheduler.taken)
        else {
            return cx.post.answer(
                caller,
                Err(Refusal::BadHandle("the message is due, or is not waiting for a time".into())),
            );
        };
        self.log
            .append_recall(Recall { due_ms: key.due_ms, locator: key.locator, timer_len }, cx.now);
        self.scheduler.note_appended(key.due_ms, self.log.end());
        self.answer_after_commit(caller, Answer::Done, cx);
    }
}
