//! Pop: the broker keeps the group's place, and hands each message to one consumer at a time.
//!
//! A message that is not acknowledged is delivered again from its own queue, so nothing is copied.
//! A pop reads first and claims afterwards, and reads again if another got there in between.

use std::task::{Poll, ready};

use bytes::Bytes;

use super::append::POSTING_BYTES;
use super::growth::RECHECK_AFTER;
use super::jobs::{ANY_QUEUE, Next};
use super::ledger::{Flight, Move, Posting};
use super::offsets::require_group;
use super::pull::{self, Member, check_access};
use super::reading::{Read, Reading};
use super::{Shard, clock};
use crate::Moment;
use crate::catalog::GroupId;
use crate::context::Context;
use crate::operation::{Answer, Caller, Hide, Peer, Pop, Popped, Refusal};
use crate::probe::{Bug, Mark};
use crate::store::{QueueKey, Stored, Waiter};
use crate::wire::Record;

/// A group with this many messages of one queue out gets no new ones until it settles some.
const MAX_OUT_PER_QUEUE: usize = 65_536;

#[derive(Debug)]
pub(super) struct Popper {
    pub(super) pop: Box<Pop>,
    hold_until: Moment,
    /// Where in the topic's queues this round began, and how many it has tried.
    first: u16,
    tried: u16,
    /// Whether the round has waited for the disk or skipped messages, and so may have missed some.
    is_stale: bool,
    /// When the reading was planned, by the shard's clock.
    planned_ms: i64,
    reading: Option<Plan>,
}

/// What to read, and for a redelivery, which messages and how they stood.
type Plan = (Reading, Vec<(u64, Flight)>);

impl Popper {
    pub(super) fn new(pop: Box<Pop>, first: u16, now: Moment) -> Self {
        Self {
            hold_until: pull::hold_until(&pop.wish, now),
            first,
            tried: 0,
            is_stale: false,
            planned_ms: 0,
            reading: None,
            pop,
        }
    }
}

impl Shard {
    pub(super) fn poll_pop(
        &mut self,
        peer: Peer,
        popper: &mut Popper,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Next, Refusal>> {
        let pop = &popper.pop;
        let member = Member { peer, group: pop.group, filter: &pop.wish.filter };
        let clock_ms = self.clock_ms(cx);
        loop {
            if let Some((reading, due)) = &mut popper.reading {
                let polled = if due.is_empty() {
                    self.read_for(member, reading, waiter, cx)
                } else {
                    let is_due = |row: crate::store::Row| {
                        due.iter().any(|(offset, _)| *offset == row.offset)
                    };
                    reading
                        .poll(&mut self.applied.archive, &mut cx.reader(waiter), is_due)
                        .map_err(Refusal::from)
                };
                popper.is_stale |= polled.is_pending();
                let read = ready!(polled);
                check_access(pop.group, reading.queue, false, cx)?;
                if let Some(read) = read? {
                    let (queue, from) = (reading.queue, reading.from);
                    let plan = (queue, from, popper.planned_ms);
                    let popped = self.claim(member, pop, plan, due, read, clock_ms, cx);
                    if !popped.messages.is_empty() {
                        let lens = popped.messages.iter().map(|(_, message)| message.len());
                        self.meters.note_delivered((pop.group, pop.topic), lens, cx.now.wall_ms);
                        return Poll::Ready(Ok(Next::Commit(Answer::Popped(popped))));
                    }
                    let has_moved = self
                        .decided
                        .pops
                        .get(&(pop.group, queue))
                        .is_some_and(|popping| popping.next > from);
                    popper.is_stale |= has_moved && popped.backlog > 0;
                }
                popper.reading = None;
            }
            let ids = queue_ids(pop, cx)?;
            if usize::from(popper.tried) >= ids.len() {
                break;
            }
            let turn = (usize::from(popper.first) + usize::from(popper.tried)) % ids.len();
            (popper.tried, popper.planned_ms) = (popper.tried + 1, clock_ms);
            popper.reading = self.plan(
                pop,
                QueueKey { topic: pop.topic, id: ids.start + turn as u16 },
                clock_ms,
                cx,
            )?;
        }
        if popper.is_stale || popper.hold_until <= cx.now.monotonic {
            self.meters.note_delivered((pop.group, pop.topic), [].into_iter(), cx.now.wall_ms);
            return Poll::Ready(Ok(Next::Answer(Answer::Popped(Popped::default()))));
        }
        pull::check_may_hold(&pop.wish, cx)?;
        popper.tried = 0;
        let poppings = queue_ids(pop, cx)?.filter_map(|id| {
            self.decided.pops.get(&(pop.group, QueueKey { topic: pop.topic, id }))
        });
        let visible_ms = poppings
            .filter_map(|popping| Some(popping.by_time.range((clock_ms + 1, 0)..).next()?.0))
            .min();
        let until = visible_ms.map_or(popper.hold_until, |at| {
            clock::moment_of(at, clock_ms, cx.now.monotonic).min(popper.hold_until)
        });
        let last = QueueKey { topic: pop.topic, id: queue_ids(pop, cx)?.end.saturating_sub(1) };
        let is_withheld = self.is_withheld(pop.group, last, cx);
        let until = if is_withheld { until.min(cx.now.monotonic + RECHECK_AFTER) } else { until };
        Poll::Ready(Ok(Next::Hold(
            QueueKey { topic: pop.topic, id: pop.queue_id.unwrap_or(ANY_QUEUE) },
            until,
        )))
    }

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
        offsets.retain(|offset| popping.is_some_and(|popping| popping.out.contains_key(offset)));
        if !offsets.is_empty() {
            let settled = super::state::Control::Post(Posting::Settled { group, queue, offsets });
            if Bug::ForgetAcks.is_planted() {
                self.decided.apply(&settled)
            } else {
                self.log_control(&settled, cx)
            }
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
        let out =
            self.decided.pops.get(&(group, queue)).and_then(|popping| popping.out.get(&offset));
        let Some(old) = out.filter(|flight| flight.token == token) else {
            let problem =
                "the handle is out of date: its message was acknowledged, changed or popped again";
            return cx.post.answer(caller, Err(Refusal::NotPopped(problem.into())));
        };
        let flight = Flight {
            visible_ms: clock::after(clock_ms, invisible),
            deliveries: old.deliveries.saturating_sub(forgive.into()),
            token: cx.now.wall_ms.max(token + 1),
        };
        self.post(Posting::Hidden { group, queue, offset, flight }, cx);
        self.answer_after_commit(caller, Answer::Token(flight.token), cx);
    }

    /// What to read of one queue, if anything: messages that are due again, or else new ones.
    fn plan(
        &mut self,
        pop: &Pop,
        queue: QueueKey,
        clock_ms: i64,
        cx: &Context,
    ) -> Result<Option<Plan>, Refusal> {
        check_access(pop.group, queue, false, cx)?;
        if self.is_withheld(pop.group, queue, cx) {
            return Ok(None);
        }
        if !self.decided.pops.contains_key(&(pop.group, queue)) {
            let next = self.pop_start(pop.group, queue, pop.start, cx);
            self.post(
                Posting::Popped { group: pop.group, queue, next, out: Vec::new(), attempt: None },
                cx,
            );
        }
        if self.looks_dead(pop.group, queue, cx) {
            self.post(Posting::Settled { group: pop.group, queue, offsets: Vec::new() }, cx);
        }
        let due = loop {
            let due = self.due_again(pop, queue, clock_ms);
            if !self.retire(pop, queue, &due, clock_ms, cx)? {
                break due;
            }
        };
        let (popping, offsets) =
            (&self.decided.pops[&(pop.group, queue)], self.applied.archive.offsets(queue));
        let may_take_new = if pop.ordered {
            popping.out.is_empty()
        } else {
            popping.out.len() < MAX_OUT_PER_QUEUE
        };
        let new = Some(popping.next.clamp(offsets.start, offsets.end))
            .filter(|next| may_take_new && *next < offsets.end);
        Ok(due
            .first()
            .map(|(offset, _)| *offset)
            .or(new)
            .map(|from| (Reading::new(queue, from, &pop.wish), due)))
    }

    /// The messages of a queue that this pop may deliver again, by offset.
    fn due_again(&self, pop: &Pop, queue: QueueKey, clock_ms: i64) -> Vec<(u64, Flight)> {
        let popping = &self.decided.pops[&(pop.group, queue)];
        let mut due: Vec<_> = if pop.ordered {
            let is_repeat = pop.attempt.is_some() && pop.attempt == popping.attempt;
            let all_visible =
                popping.by_time.last().is_some_and(|(visible_ms, _)| *visible_ms <= clock_ms);
            // A repeat gets what it got before. The rest may be hidden for another consumer.
            let repeated_end = if is_repeat { popping.attempt_end } else { 0 };
            let out = popping.out.range(..if all_visible { u64::MAX } else { repeated_end });
            out.take(pop.wish.max_messages).map(|(offset, flight)| (*offset, *flight)).collect()
        } else {
            let visible = popping.by_time.range(..(clock_ms + 1, 0)).take(pop.wish.max_messages);
            visible.map(|(_, offset)| (*offset, popping.out[offset])).collect()
        };
        due.sort_unstable_by_key(|(offset, _)| *offset);
        due
    }

    /// Settles those of `due` that are out of attempts, as dead letters, and those that retention
    /// has taken. Tells whether there were any.
    fn retire(
        &mut self,
        pop: &Pop,
        queue: QueueKey,
        due: &[(u64, Flight)],
        clock_ms: i64,
        cx: &Context,
    ) -> Result<bool, Refusal> {
        let (group, kept) = (pop.group, self.applied.archive.offsets(queue));
        let max_retries = require_group(group, cx)?.retry_max_times.max(0) as u32;
        let is_spent =
            |flight: &Flight| flight.deliveries > max_retries && flight.visible_ms <= clock_ms;
        let mut any = false;
        for (offset, flight) in
            due.iter().filter(|(offset, flight)| is_spent(flight) || !kept.contains(offset))
        {
            self.log.reserve(POSTING_BYTES, cx.now);
            if kept.contains(offset) {
                Mark::PopAttemptsRanOut.hit();
                let reason =
                    format!("it was popped {} times and never acknowledged", flight.deliveries)
                        .into();
                self.queue_move(
                    Move { group, queue, offset: *offset, deliveries: flight.deliveries, reason },
                    cx,
                );
            }
            self.post(Posting::Settled { group, queue, offsets: vec![*offset] }, cx);
            any = true;
        }
        Ok(any)
    }

    /// Logs as popped whatever of `read` is still as it was planned.
    #[expect(clippy::too_many_arguments, reason = "a plan, what it read, and for whom")]
    fn claim(
        &mut self,
        member: Member,
        pop: &Pop,
        (queue, from, planned_ms): (QueueKey, u64, i64),
        due: &[(u64, Flight)],
        mut read: Read,
        clock_ms: i64,
        cx: &Context,
    ) -> Popped {
        let offsets = self.applied.archive.offsets(queue);
        let Some(popping) = self.decided.pops.get(&(pop.group, queue)) else {
            return Popped::default();
        };
        let (was_next, mut next) = (popping.next, popping.next);
        if !due.is_empty() {
            Mark::PopRedelivers.hit();
            let is_as_planned = |offset: &u64| {
                popping.out.get(offset).is_some_and(|flight| due.contains(&(*offset, *flight)))
            };
            // What is left of an ordered batch would pass the part that another pop has taken.
            let is_whole = !pop.ordered || due.iter().all(|(offset, _)| is_as_planned(offset));
            read.records.retain(|(offset, _)| is_whole && is_as_planned(offset));
        } else if from == next.clamp(offsets.start, offsets.end)
            && (!pop.ordered || popping.out.is_empty())
        {
            self.sift(member, queue, &mut read, cx);
            next = read.next;
        } else {
            Mark::PopOvertaken.hit();
            read.records.clear();
        }
        let earlier =
            |offset: &u64| due.iter().find(|(other, _)| other == offset).map(|(_, flight)| *flight);
        let token =
            due.iter().fold(cx.now.wall_ms, |token, (_, flight)| token.max(flight.token + 1));
        let flight = |offset: &u64| {
            // A repeat of an ordered pop is no new attempt, however long its reading takes.
            let deliveries = earlier(offset)
                .map_or(1, |old| old.deliveries + u32::from(old.visible_ms <= planned_ms))
                .max(1);
            Flight { visible_ms: clock::after(clock_ms, pop.invisible), deliveries, token }
        };
        let out: Vec<_> =
            read.records.iter().map(|(offset, _)| (*offset, flight(offset))).collect();
        let messages = read
            .records
            .into_iter()
            .map(|(offset, record)| (offset, counted(record, flight(&offset).deliveries - 1)))
            .collect();
        if !out.is_empty() || next != was_next {
            self.post(
                Posting::Popped {
                    group: pop.group,
                    queue,
                    next,
                    out,
                    attempt: pop.attempt.clone(),
                },
                cx,
            );
        }
        Popped { queue_id: queue.id, messages, token, backlog: offsets.end.saturating_sub(next) }
    }
}

fn queue_ids(pop: &Pop, cx: &Context) -> Result<std::ops::Range<u16>, Refusal> {
    let topic =
        super::append::topic_of(QueueKey { topic: pop.topic, id: pop.queue_id.unwrap_or(0) }, cx)?;
    Ok(pop.queue_id.map_or(0..topic.settings.read_queue_nums, |id| id..id + 1))
}

/// A record's message in wire form, saying that it was delivered this many more times before.
fn counted(record: Bytes, earlier_deliveries: u32) -> Bytes {
    if earlier_deliveries == 0 {
        return Stored::wire_form(record);
    }
    let message = Stored::read(&record).message;
    Record {
        reconsume_times: message.reconsume_times.saturating_add(earlier_deliveries as i32),
        ..message
    }
    .to_bytes()
}
