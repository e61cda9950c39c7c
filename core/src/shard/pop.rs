//! Pop: the broker keeps the group's place, and hands each message to one consumer at a time.
//!
//! A message that is not acknowledged is delivered again from its own queue, so nothing is copied.
//! A pop reads first and claims afterwards, and reads again if another got there in between.
//! A message whose [lane](crate::lane) is busy is passed, and delivered when its turn comes.

use std::task::{Poll, ready};

use bytes::Bytes;

use super::flights::is_spent;
use super::growth::RECHECK_AFTER;
use super::jobs::{ANY_QUEUE, Next};
use super::ledger::{Move, Posting};
use super::popping::{Due, Flight, Popping};
use super::pull::{self, Member, check_access};
use super::reading::{Read, Reading};
use super::{Shard, clock};
use crate::Moment;
use crate::context::Context;
use crate::lane::{LaneKey, Laning, Manner};
use crate::operation::{Answer, Peer, Pop, Popped, Refusal, Wish};
use crate::probe::{Bug, Mark};
use crate::store::{QueueKey, Stored, Waiter};
use crate::wire::Record;

/// A group with this many messages of one queue out gets no new ones until it settles some.
const MAX_OUT_PER_QUEUE: usize = 65_536;

/// The same for messages that wait in their lanes, at 8 bytes each and about 150 for each lane.
const MAX_WAITING_PER_QUEUE: usize = 262_144;

/// How often a pop with lanes reads on, past messages that it cannot take, before others get a turn.
const MAX_FURTHER_READINGS: u16 = 256;

/// How many messages that retention has taken are settled in one record.
const MAX_SETTLED_AT_ONCE: usize = 1024;

#[derive(Debug)]
pub(super) struct Popper {
    pub(super) pop: Box<Pop>,
    hold_until: Moment,
    /// Where in the topic's queues this round began, and how many it has tried.
    first: u16,
    tried: u16,
    further_readings: u16,
    /// Whether the round has waited for the disk or skipped messages, and so may have missed some.
    is_stale: bool,
    /// When the reading was planned, by the shard's clock.
    planned_ms: i64,
    reading: Option<Plan>,
    /// Decisions that the plan saw have been dropped since, so what it passed over may be out again.
    pub(super) is_plan_void: bool,
}

/// What to read, and for a redelivery, which messages and how they stood.
type Plan = (Reading, Vec<Due>);

impl Popper {
    pub(super) fn new(pop: Box<Pop>, first: u16, now: Moment) -> Self {
        Self {
            hold_until: pull::hold_until(&pop.wish, now),
            first,
            tried: 0,
            further_readings: 0,
            is_stale: false,
            planned_ms: 0,
            reading: None,
            is_plan_void: false,
            pop,
        }
    }

    pub(super) fn ticket(&self) -> u32 {
        self.pop.manner.ticket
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
                        due.binary_search_by_key(&row.offset, |(offset, _)| *offset).is_ok()
                    };
                    reading
                        .poll(&mut self.applied.archive, &mut cx.reader(waiter), is_due)
                        .map_err(Refusal::from)
                };
                popper.is_stale |= polled.is_pending();
                let read = ready!(polled);
                check_access(pop.group, reading.queue, false, cx)?;
                if let Some(read) = read?.filter(|_| !popper.is_plan_void) {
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
                    let has_more = has_moved && popped.backlog > 0;
                    let may_read_on = pop.manner.laning.is_some()
                        && popper.further_readings < MAX_FURTHER_READINGS;
                    if has_more && may_read_on {
                        popper.further_readings += 1;
                        popper.tried -= 1;
                    } else {
                        popper.is_stale |= has_more;
                    }
                }
                popper.reading = None;
            }
            let ids = queue_ids(pop, cx)?;
            if usize::from(popper.tried) >= ids.len() {
                break;
            }
            let turn = if pop.manner.by_priority {
                ids.len() - 1 - usize::from(popper.tried)
            } else {
                (usize::from(popper.first) + usize::from(popper.tried)) % ids.len()
            };
            (popper.tried, popper.planned_ms) = (popper.tried + 1, clock_ms);
            popper.is_plan_void = false;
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
        (popper.tried, popper.further_readings) = (0, 0);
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
            let (group, out, passed) = (pop.group, Vec::new(), Vec::new());
            let (attempt, is_lite) = (None, false);
            self.post(Posting::Popped { group, queue, next, out, attempt, passed, is_lite }, cx);
        }
        if self.looks_dead(pop.group, queue, cx) {
            self.post(Posting::Settled { group: pop.group, queue, offsets: Vec::new() }, cx);
        }
        self.settle_deleted(pop, queue, cx);
        let due = loop {
            let due = self.due_again(pop, queue, clock_ms);
            if !self.retire(pop, queue, &due, clock_ms, cx)? {
                break due;
            }
        };
        let (popping, offsets) =
            (&self.decided.pops[&(pop.group, queue)], self.applied.archive.offsets(queue));
        let may_take_new = if pop.ordered {
            popping.is_idle()
        } else {
            popping.out.len() < MAX_OUT_PER_QUEUE && popping.waiting < MAX_WAITING_PER_QUEUE
        };
        let new = Some(popping.next.clamp(offsets.start, offsets.end))
            .filter(|next| may_take_new && *next < offsets.end);
        let reading = match due.first() {
            Some((first, _)) => {
                let wish = Wish { max_messages: due.len(), ..pop.wish.clone() };
                Some(Reading::new(queue, *first, &wish))
            }
            None => new.map(|from| Reading::new(queue, from, &pop.wish)),
        };
        Ok(reading.map(|reading| (reading, due)))
    }

    /// The messages of a queue that this pop may deliver again, by offset.
    fn due_again(&self, pop: &Pop, queue: QueueKey, clock_ms: i64) -> Vec<Due> {
        let popping = &self.decided.pops[&(pop.group, queue)];
        let mut due: Vec<_> = if pop.ordered && !popping.out.is_empty() {
            let is_repeat = pop.attempt.is_some() && pop.attempt == popping.attempt;
            let all_visible =
                popping.by_time.last().is_some_and(|(visible_ms, _)| *visible_ms <= clock_ms);
            // A repeat gets what it got before. The rest may be hidden for another consumer.
            let repeated_end = if is_repeat { popping.attempt_end } else { 0 };
            let out = popping.out.range(..if all_visible { u64::MAX } else { repeated_end });
            out.take(pop.wish.max_messages).map(|(offset, flight)| (*offset, *flight)).collect()
        } else {
            popping.due(&pop.manner, pop.wish.max_messages, clock_ms)
        };
        due.sort_unstable_by_key(|(offset, _)| *offset);
        due
    }

    /// Settles the messages that retention has taken.
    fn settle_deleted(&mut self, pop: &Pop, queue: QueueKey, cx: &Context) {
        let (group, start) = (pop.group, self.applied.archive.offsets(queue).start);
        loop {
            let popping = &self.decided.pops[&(group, queue)];
            let offsets = popping.unsettled_below(start, MAX_SETTLED_AT_ONCE);
            if offsets.is_empty() {
                return;
            }
            self.post(Posting::Settled { group, queue, offsets }, cx);
        }
    }

    /// Settles those of `due` that are out of attempts, as dead letters, and those that are not
    /// stored. Tells whether there were any.
    fn retire(
        &mut self,
        pop: &Pop,
        queue: QueueKey,
        due: &[Due],
        clock_ms: i64,
        cx: &Context,
    ) -> Result<bool, Refusal> {
        let (group, kept) = (pop.group, self.applied.archive.offsets(queue));
        let mut any = false;
        for (at, &(offset, flight)) in due.iter().enumerate() {
            if !kept.contains(&offset) {
                self.post(Posting::Settled { group, queue, offsets: vec![offset] }, cx);
            } else if flight.visible_ms <= clock_ms
                && is_spent(&flight, group, pop.manner.laning.is_none(), cx)
                && leads(due, at)
            {
                self.require_outbox_room()?;
                Mark::PopAttemptsRanOut.hit();
                let deliveries = flight.deliveries;
                let reason =
                    format!("it was popped {deliveries} times and never acknowledged").into();
                self.bury(Move { group, queue, offset, deliveries, reason, is_redrive: false }, cx);
            } else {
                continue;
            }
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
        due: &[Due],
        mut read: Read,
        clock_ms: i64,
        cx: &Context,
    ) -> Popped {
        let offsets = self.applied.archive.offsets(queue);
        let Some(popping) = self.decided.pops.get(&(pop.group, queue)) else {
            return Popped::default();
        };
        let (was_next, mut next) = (popping.next, popping.next);
        let token =
            due.iter().fold(cx.now.wall_ms, |token, (_, flight)| token.max(flight.token + 1));
        let (visible_ms, holder) = (clock::after(clock_ms, pop.invisible), pop.manner.holder);
        let flight = |lane, deliveries| Flight {
            visible_ms,
            deliveries,
            token,
            lane,
            holder,
            is_uncounted: false,
        };
        let (mut taken, mut passed) = (Vec::with_capacity(read.records.len()), Vec::new());
        if !due.is_empty() {
            Mark::PopRedelivers.hit();
            // What is left of an ordered batch would pass the part that another pop has taken.
            let keeps_order = pop.ordered || due.iter().any(|(_, it)| it.lane != LaneKey::NONE);
            let is_whole = !keeps_order || due.iter().all(|due| popping.stands(*due));
            taken.extend(read.records.into_iter().filter_map(|(offset, record)| {
                let at = due.binary_search_by_key(&offset, |(offset, _)| *offset).ok()?;
                // A repeat of an ordered pop is no new attempt, however long its reading takes. Nor
                // is it one for a message whose consumer may never get past the one before it.
                let old = due[at].1;
                let is_attempt = old.visible_ms <= planned_ms && leads(due, at);
                let flight = flight(old.lane, (old.deliveries + u32::from(is_attempt)).max(1));
                let is_uncounted = old.deliveries > 0 && !leads(due, at);
                let flight = Flight { is_uncounted, ..flight };
                (is_whole && popping.stands(due[at])).then_some((offset, flight, record))
            }));
        } else if from == next.clamp(offsets.start, offsets.end)
            && (!pop.ordered || popping.is_idle())
        {
            self.sift(member, queue, &mut read, cx);
            next = read.next;
            let popping = &self.decided.pops[&(pop.group, queue)];
            for (offset, record) in read.records {
                let Some(lane) = lane_of(&pop.manner, &record) else { continue };
                let is_taken =
                    || taken.iter().any(|(_, other, _): &(_, Flight, _)| other.lane == lane);
                if is_open(lane, &pop.manner, popping, is_taken) {
                    taken.push((offset, flight(lane, 1), record));
                } else {
                    Mark::PassedInLane.hit();
                    passed.push((offset, lane));
                }
            }
        } else {
            Mark::PopOvertaken.hit();
        }
        if !taken.is_empty() || next != was_next {
            let out = taken.iter().map(|(offset, flight, _)| (*offset, *flight)).collect();
            let (group, attempt) = (pop.group, pop.attempt.clone());
            let is_lite = pop.manner.subscribed().is_some();
            self.post(Posting::Popped { group, queue, next, out, attempt, passed, is_lite }, cx);
        }
        let messages = taken
            .into_iter()
            .map(|(offset, flight, record)| (offset, counted(record, flight.deliveries - 1)))
            .collect();
        Popped { queue_id: queue.id, messages, token, backlog: offsets.end.saturating_sub(next) }
    }
}

/// Whether none of its lane comes before one of `due`.
fn leads(due: &[Due], at: usize) -> bool {
    let lane = due[at].1.lane;
    lane == LaneKey::NONE || due[..at].iter().all(|(_, earlier)| earlier.lane != lane)
}

fn lane_of(manner: &Manner, record: &[u8]) -> Option<LaneKey> {
    let sorted = |laning: &Laning| laning.lane_of(Stored::read(record).message.properties);
    manner.laning.as_ref().map_or(Some(LaneKey::NONE), sorted)
}

/// Whether a new message of a lane may be delivered, given whether the batch `has_one` already.
fn is_open(lane: LaneKey, manner: &Manner, popping: &Popping, has_one: impl Fn() -> bool) -> bool {
    let is_busy = popping.is_busy(lane) && !(Bug::IgnoreLanes.is_planted() && popping.waiting == 0);
    lane == LaneKey::NONE || manner.wants(lane) && !is_busy && (manner.takes_runs || !has_one())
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
