//! What becomes of a popped message: it is acknowledged, given up, or hidden for another time.

use std::collections::BTreeSet;
use std::time::Duration;

use super::append::POSTING_BYTES;
use super::ledger::{Move, Posting};
use super::offsets::require_group;
use super::popping::Flight;
use super::pull::MAX_OUTBOX;
use super::state::Control;
use super::{Shard, clock};
use crate::catalog::GroupId;
use crate::context::Context;
use crate::operation::{Answer, Caller, Handle, Hide, Refusal, Renew};
use crate::probe::{Bug, Mark};
use crate::store::QueueKey;

/// As RocketMQ's proxy. A listener that takes longer has hung.
const MAX_RENEWED_MS: i64 = 3 * 3600 * 1000;

impl Shard {
    pub(super) fn ack(
        &mut self,
        caller: Caller,
        group: GroupId,
        queue: QueueKey,
        mut offsets: Vec<u64>,
        cx: &mut Context,
    ) {
        let popping = self.decided.pops.get(&(group, queue));
        if let Some(offset) =
            offsets.iter().find(|offset| popping.is_none_or(|popping| **offset >= popping.next))
        {
            return cx.post.answer(
                caller,
                Err(Refusal::NotPopped(format!("the group has not popped offset {offset}"))),
            );
        }
        offsets.retain(|offset| {
            let flight = popping.and_then(|popping| popping.out.get(offset));
            flight.inspect(|it| self.watch.acknowledged(group, cx.now.wall_ms - it.token)).is_some()
        });
        if !offsets.is_empty() {
            let settled = Control::Post(Posting::Settled { group, queue, offsets });
            if Bug::ForgetAcks.is_planted() {
                self.decided.apply(&settled)
            } else {
                self.log_control(&settled, cx)
            }
            let floor = self.decided.pops[&(group, queue)].floor();
            self.watch.reached((group, queue), floor, &self.applied.archive, cx.now.monotonic);
        }
        self.answer_after_commit(caller, Answer::Done, cx);
    }

    pub(super) fn hide(
        &mut self,
        caller: Caller,
        Hide { group, queue, offset, token, invisible, forgive }: Hide,
        cx: &mut Context,
    ) {
        let clock_ms = self.clock_ms(cx);
        let Some(old) = self.flight(group, queue, offset).filter(|it| it.token == token) else {
            let problem =
                "the handle is out of date: its message was acknowledged, changed or popped again";
            return cx.post.answer(caller, Err(Refusal::NotPopped(problem.into())));
        };
        // From a holder this reports a failure. After the last, no wait may keep its lane blocked.
        let is_final = old.holder != 0 && !forgive && is_spent(old, group, false, cx);
        let flight = Flight {
            visible_ms: clock::after(clock_ms, if is_final { Duration::ZERO } else { invisible }),
            deliveries: old.deliveries.saturating_sub((forgive && !old.is_uncounted).into()),
            token: cx.now.wall_ms.max(token + 1),
            holder: 0,
            ..*old
        };
        self.post(Posting::Hidden { group, queue, offset, flight }, cx);
        self.answer_after_commit(caller, Answer::Token(flight.token), cx);
    }

    /// Acknowledges one delivery, which must not have ended. Otherwise the next of its lane could
    /// start while another consumer works on this one.
    pub(super) fn ack_in_time(&mut self, caller: Caller, handle: Handle, cx: &mut Context) {
        let Handle { group, queue, offset, token } = handle;
        let clock_ms = self.clock_ms(cx);
        // A holder is not to blame for a renewal that the broker missed.
        let is_over = |flight: &Flight| {
            flight.token != token || flight.holder == 0 && flight.visible_ms <= clock_ms
        };
        if self.flight(group, queue, offset).is_some_and(is_over) {
            Mark::AckTooLate.hit();
            let problem = "the handle is out of date: its invisibility has ended or was changed";
            return cx.post.answer(caller, Err(Refusal::NotPopped(problem.into())));
        }
        self.ack(caller, group, queue, vec![offset], cx);
    }

    /// Makes a popped message a dead letter, unless it is settled.
    pub(super) fn give_up(&mut self, caller: Caller, handle: Handle, cx: &mut Context) {
        let Handle { group, queue, offset, .. } = handle;
        if let Some(&Flight { deliveries, .. }) = self.flight(group, queue, offset) {
            if let Err(refusal) = self.require_outbox_room() {
                return cx.post.answer(caller, Err(refusal));
            }
            let reason = "its consumer gave it up".into();
            self.bury(Move { group, queue, offset, deliveries, reason, is_redrive: false }, cx);
        }
        self.answer_after_commit(caller, Answer::Done, cx);
    }

    pub(super) fn require_outbox_room(&self) -> Result<(), Refusal> {
        if self.decided.outbox.len() < MAX_OUTBOX {
            return Ok(());
        }
        Err(Refusal::Unavailable(format!("{MAX_OUTBOX} dead letters are still on their way")))
    }

    /// Settles a message as a dead letter.
    pub(super) fn bury(&mut self, moving: Move, cx: &Context) {
        let Move { group, queue, offset, .. } = moving;
        self.log.reserve(POSTING_BYTES, cx.now);
        self.queue_move(moving, cx);
        self.post(Posting::Settled { group, queue, offsets: vec![offset] }, cx);
    }

    /// Gives a holder's messages more time, or less. Their tokens stay, and so their handles.
    pub(super) fn renew(&mut self, caller: Caller, renew: Renew, cx: &mut Context) {
        let Renew { group, topic, holder, invisible, batches } = renew;
        let clock_ms = self.clock_ms(cx);
        let visible_ms = clock::after(clock_ms, invisible);
        // Most messages are settled within a quarter of their time, and never cost a record.
        let renew_before_ms = clock::after(clock_ms, invisible * 3 / 4);
        let mut still_out = BTreeSet::new();
        for id in 0..cx.catalog.topic_by_id(topic).map_or(0, |topic| topic.settings.queues()) {
            let queue = QueueKey { topic, id };
            let Some(popping) = self.decided.pops.get(&(group, queue)) else { continue };
            let mut must_change = |flight: &Flight| match &batches {
                None => flight.visible_ms > visible_ms,
                Some(batches) => {
                    let is_held = batches.binary_search(&(id, flight.token)).is_ok()
                        && cx.now.wall_ms - flight.token < MAX_RENEWED_MS;
                    still_out.extend(is_held.then_some((id, flight.token)));
                    is_held && flight.visible_ms < renew_before_ms
                }
            };
            let held = popping.out.iter().filter(|(_, it)| it.holder == holder && must_change(it));
            for (offset, flight) in held.map(|(at, flight)| (*at, *flight)).collect::<Vec<_>>() {
                Mark::InvisibilityRenewed.hit();
                let flight = Flight { visible_ms, ..flight };
                self.post(Posting::Hidden { group, queue, offset, flight }, cx);
            }
        }
        self.answer_after_commit(caller, Answer::Renewed(still_out.into_iter().collect()), cx);
    }

    fn flight(&self, group: GroupId, queue: QueueKey, offset: u64) -> Option<&Flight> {
        self.decided.pops.get(&(group, queue))?.out.get(&offset)
    }
}

/// Whether a message has had all the deliveries that its group allows.
pub(super) fn is_spent(flight: &Flight, group: GroupId, is_remoting: bool, cx: &Context) -> bool {
    /// A Java pop consumer with its defaults acknowledges a message that fails after this many
    /// retries, which would lose it. So the group's equal default stops one short.
    const JAVA_RETRIES: i32 = 16;
    require_group(group, cx).is_ok_and(|settings| {
        let retries = settings.retry_max_times.max(0);
        flight.deliveries > (retries - i32::from(is_remoting && retries == JAVA_RETRIES)) as u32
    })
}
