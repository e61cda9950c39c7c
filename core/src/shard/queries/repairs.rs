//! What operators change: dead letters, blocked queues and undecided transactions.

use super::{Outcome, group_id};
use crate::access::Principal;
use crate::catalog::{GroupId, names};
use crate::context::Context;
use crate::figures::{Reset, ResetTo, Shift};
use crate::operation::{Caller, Decision, Refusal, ShardOp};
use crate::operator::{Handling, Report};
use crate::shard::Shard;
use crate::shard::append::POSTING_BYTES;
use crate::shard::ledger::{Move, Posting};
use crate::shard::popping::Flight;
use crate::store::QueueKey;

/// Redrives wait while the outbox is this long, which leaves room for consumers' dead letters.
const MAX_OUTBOX_FOR_REDRIVE: usize = 256;

const MAX_HANDLED_AT_ONCE: usize = 1024;

impl Shard {
    /// A redrive is logged in one entry with its mark, so no crash or repeat makes a second copy.
    pub(super) fn handle_dead_letters(
        &mut self,
        group: &str,
        offsets: &[u64],
        handling: Handling,
        cx: &Context,
    ) -> Result<u64, Refusal> {
        let topic = self.own_topic(&names::dead_letter_topic(group), cx)?.id;
        let queue = QueueKey { topic, id: 0 };
        let redriven_to =
            (handling == Handling::Redriven).then(|| group_id(group, cx)).transpose()?;
        if offsets.len() > MAX_HANDLED_AT_ONCE {
            return Err(Refusal::Invalid(format!("at most {MAX_HANDLED_AT_ONCE} go at once")));
        }
        if redriven_to.is_some() && self.decided.outbox.len() >= MAX_OUTBOX_FOR_REDRIVE {
            return Err(Refusal::Unavailable("earlier redrives have yet to be stored".into()));
        }
        let (held, mut count) = (self.applied.archive.offsets(queue), 0);
        for &offset in offsets.iter().filter(|offset| held.contains(offset)) {
            if self.decided.handled.get(&queue).is_some_and(|it| it.get(offset).is_some()) {
                continue;
            }
            self.log.reserve(POSTING_BYTES, cx.now);
            if let Some(group) = redriven_to {
                let reason = "".into();
                self.queue_move(
                    Move { group, queue, offset, deliveries: 0, reason, is_redrive: true },
                    cx,
                );
            }
            self.post(Posting::Handled { queue, offset, handling, kept_from: held.start }, cx);
            count += 1;
        }
        Ok(count)
    }

    pub(super) fn redeliver(
        &mut self,
        group: GroupId,
        queue: QueueKey,
        offset: u64,
        cx: &Context,
    ) -> Result<(), Refusal> {
        let clock_ms = self.clock_ms(cx);
        let popping = self.decided.pops.get(&(group, queue));
        let popping = popping.filter(|_| self.applied.archive.offsets(queue).contains(&offset));
        let popping = popping.ok_or_else(|| {
            Refusal::NotPopped(
                "the group neither reads its retry topic nor pops the original".into(),
            )
        })?;
        if popping.is_lite {
            return Err(Refusal::Unsupported(
                "a lite topic's dead letters cannot be redriven".into(),
            ));
        }
        // Otherwise it is coming anyway.
        if offset < popping.next
            && !popping.out.contains_key(&offset)
            && !popping.is_waiting(offset)
        {
            let flight =
                Flight { visible_ms: clock_ms, token: cx.now.wall_ms, ..Flight::default() };
            self.post(Posting::Hidden { group, queue, offset, flight }, cx);
        }
        Ok(())
    }

    pub(super) fn unblock(
        &mut self,
        caller: Caller,
        group: GroupId,
        queue: QueueKey,
        offset: u64,
        cx: &Context,
    ) -> Result<Outcome, Refusal> {
        let popping = self.decided.pops.get(&(group, queue));
        let flight = popping.and_then(|popping| popping.out.get(&offset)).copied();
        let is_pending = match popping {
            Some(_) => flight.is_some(),
            None => self.place_of(group, queue).is_some_and(|place| place <= offset),
        };
        if !is_pending || !self.applied.archive.offsets(queue).contains(&offset) {
            return Err(Refusal::BadHandle(format!("the group is not held up at offset {offset}")));
        }
        let deliveries = flight.map_or(0, |flight| flight.deliveries);
        let reason = "an operator moved it, since it blocked its queue".into();
        self.log.reserve(POSTING_BYTES, cx.now);
        self.queue_move(Move { group, queue, offset, deliveries, reason, is_redrive: false }, cx);
        if flight.is_none() {
            // The member that has the queue must drop its copy.
            let (topic, queue_id, to) = (queue.topic, Some(queue.id), ResetTo::Offset(offset + 1));
            let reset = Reset { group, topic, queue_id, to, only_back: false, dry_run: false };
            return Ok(Outcome::As(ShardOp::Reset(caller, reset)));
        }
        self.note_reset(group, queue, offset, offset + 1, cx);
        self.post(Posting::Settled { group, queue, offsets: vec![offset] }, cx);
        let shift = Shift { queue_id: queue.id, from: offset, to: offset + 1 };
        Ok(Outcome::Logged(Report::Shifts(vec![shift])))
    }

    /// Logs that an operator moves a group, so that no history calls what it passes over consumed.
    pub(in crate::shard) fn note_reset(
        &mut self,
        group: GroupId,
        queue: QueueKey,
        from: u64,
        to: u64,
        cx: &Context,
    ) {
        if from != to {
            let kept_from = self.applied.archive.offsets(queue).start;
            self.post(Posting::Reset { group, queue, from, to, kept_from }, cx);
        }
    }

    pub(super) fn decision(&self, locator: u64, commit: bool) -> Result<Box<Decision>, Refusal> {
        let half = self.decided.halves.get(&locator).ok_or_else(|| {
            Refusal::BadHandle("there is no such transaction, or it has been decided".into())
        })?;
        let (token, producer_group) = (half.token.into(), half.producer_group.to_string());
        Ok(Box::new(Decision {
            locator,
            token,
            producer_group,
            commit,
            principal: Principal::BROKER,
        }))
    }
}
