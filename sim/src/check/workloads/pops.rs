//! A popped message stays hidden for its time, and returns until it is acknowledged or exhausted.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gantry_core::Moment;
use gantry_core::wire::Frame;
use gantry_core::wire::code::request;
use serde::Deserialize;

use super::book::records;
use super::parcel::SELECTORS;
use super::weather::{At, Wait};
use super::{Book, MAX_RETRIES, Station};
use crate::check::{Verdict, ensure};
use crate::net::LinkId;
use crate::scenario::WorkloadKind;

/// The filter of every pop, among [`SELECTORS`].
pub(crate) const POP_SELECTOR: usize = 4;

/// What is known of a message's deliveries to its group.
#[derive(Debug, Default)]
pub(super) struct Flight {
    /// When a reply last told of it, and that reply's `popTime`, which only ever rises.
    told: Option<(Moment, i64)>,
    pub(super) hidden: Wait,
    /// The push consumer's connection, with which that wait ends.
    leased_to: Option<LinkId>,
    /// The fewest retries that its next delivery may show.
    next_retries: i32,
    /// The id of the ordered pop that brought it.
    attempt: Option<String>,
    /// An acknowledgement has arrived.
    may_be_acked: bool,
    /// When one was confirmed, and whether that was surely before it could become a dead letter.
    acked: Option<(Moment, bool)>,
}

impl Flight {
    pub(super) fn take_back(&mut self, since: Moment) {
        self.acked.take_if(|(at, _)| *at >= since);
        if self.told.is_some_and(|(at, _)| at >= since) {
            self.forget();
        }
    }

    pub(super) fn closed(&mut self, link: LinkId) {
        if self.leased_to.take_if(|it| *it == link).is_some() {
            self.hidden = Wait::default();
        }
    }

    fn shorten(&mut self, at: At, hidden: Wait) {
        if at.left_of(hidden) < at.left_of(self.hidden) {
            self.hidden = hidden;
        }
    }

    fn forget(&mut self) {
        *self = Self { may_be_acked: self.may_be_acked, acked: self.acked, ..Self::default() };
    }
}

/// The one commit by which a workload may put its group back to the start of a queue.
#[derive(Debug, Default)]
pub(super) struct Reset {
    queue: Option<usize>,
    confirmed_at: Option<Moment>,
    /// The first message of the queue, which had been acknowledged and is owed again.
    owed: Option<usize>,
}

impl Reset {
    pub(super) fn confirmed(&mut self, now: Moment) {
        self.confirmed_at = Some(now);
    }

    pub(super) fn take_back(&mut self, since: Moment) {
        self.confirmed_at.take_if(|at| *at >= since);
    }

    /// Whether a request that arrived then may have had its effect before the reset.
    fn clouds(&self, queue: usize, arrived: Moment) -> bool {
        self.queue == Some(queue) && self.confirmed_at.is_none_or(|at| arrived <= at)
    }
}

impl Book {
    pub(crate) fn pops(&self) -> bool {
        use WorkloadKind::*;
        matches!(self.spec.kind, Pop | OrderedPop | MessageGroups)
    }

    /// Whether a commit of offset 0 would surely be a reset of this queue, and the first of the run.
    pub(crate) fn may_reset(&self, queue: usize) -> bool {
        let first = self.queues[queue].slots.get(&0);
        self.reset.queue.is_none()
            && first.is_some_and(|slot| self.parcels[slot.serial].flight.acked.is_some())
    }

    pub(super) fn resetting(&mut self, queue: usize) {
        let slots = &self.queues[queue].slots;
        // A second commit of the same offset may be another reset, of which nothing is known.
        let is_first = self.reset.queue.is_none();
        let owed = slots.get(&0).map(|slot| slot.serial).filter(|_| is_first);
        self.reset = Reset { queue: Some(queue), confirmed_at: None, owed };
        for slot in slots.values() {
            let flight = &mut self.parcels[slot.serial].flight;
            flight.acked = None;
            flight.forget();
        }
        self.may_be_exhausted_again();
    }

    pub(super) fn may_be_exhausted_again(&mut self) {
        for parcel in &mut self.parcels {
            parcel.due((Station::Dead, MAX_RETRIES + 1)).most += 1;
        }
    }

    /// A repeat of an ordered pop sets its messages' time anew, even if its reply is never seen.
    pub(super) fn popping(&mut self, at: At, frame: &Frame) -> Option<()> {
        let attempt = frame.text("attemptId").ok()?;
        let hidden = at.wait(at.now, Duration::from_millis(frame.number("invisibleTime").ok()?));
        let flights = self.parcels.iter_mut().map(|parcel| &mut parcel.flight);
        flights
            .filter(|it| it.attempt.as_deref() == Some(&attempt))
            .for_each(|it| it.shorten(at, hidden));
        self.unseen_pops.entry(attempt.into()).or_default().push((frame.head.opaque, hidden));
        Some(())
    }

    pub(super) fn popped(
        &mut self,
        at: At,
        arrived: Moment,
        request: &Frame,
        reply: &Frame,
    ) -> Verdict {
        self.popped_at.get_or_insert(at.now);
        let (pop_ms, records) = (reply.number::<i64>("popTime")?, records(reply)?);
        let mut hidden = at.wait(arrived, Duration::from_millis(request.number("invisibleTime")?));
        let attempt = request.text("attemptId").ok().map(String::from);
        if let Some(others) = attempt.as_ref().and_then(|it| self.unseen_pops.get_mut(it)) {
            others.retain(|(opaque, _)| *opaque != request.head.opaque);
            let waits = others.iter().map(|(_, wait)| *wait);
            hidden = waits.chain([hidden]).min_by_key(|it| at.left_of(*it)).unwrap_or(hidden);
        }
        let most: usize = request.number("maxMsgNums")?;
        ensure!(
            (1..=most).contains(&records.len()) && records.is_sorted_by_key(|it| it.queue_offset),
            SaneReplies,
            "a pop of {most} brought {} messages, or not in order",
            records.len()
        );
        let mut groups = Vec::new();
        for record in &records {
            let (queue, retries) = (record.queue_id as usize, record.reconsume_times);
            let serial = self.read(at, queue, record)?;
            let (filter, wants) = SELECTORS[POP_SELECTOR];
            ensure!(wants(&self.terms(serial)), NothingChanged, "{filter} let {serial} through");
            ensure!(retries <= MAX_RETRIES, DuplicatesExplained, "{serial} has {retries} retries");
            self.reset.owed.take_if(|owed| *owed == serial);
            if self.reset.clouds(queue, arrived) {
                continue;
            }
            // Only the first of a message group's run counts as an attempt.
            let group = self.message_group(serial);
            let follows = group.is_some_and(|group| groups.contains(&group));
            ensure!(
                !follows || !self.spec.is_pushed(at.client),
                QueueOrder,
                "{serial} is pushed in a run"
            );
            if let Some(group) = group.filter(|_| !follows) {
                groups.push(group);
                self.leads_its_group(at, arrived, (queue, record.queue_offset), group)?;
            }
            let flight = &mut self.parcels[serial].flight;
            ensure!(
                flight.acked.is_none_or(|(at, _)| arrived <= at),
                NothingRevoked,
                "message {serial} was acknowledged, and is popped again"
            );
            // Replies from two workers can pass each other.
            if flight.told.is_some_and(|(_, last_ms)| pop_ms < last_ms) {
                continue;
            }
            // The pop that brought it may not have been seen.
            let is_repeat =
                attempt.is_some() && (flight.attempt.is_none() || attempt == flight.attempt);
            let left = if is_repeat { Duration::ZERO } else { at.left_of(flight.hidden) };
            ensure!(left.is_zero(), NothingEarly, "message {serial} returns {left:?} early");
            ensure!(
                retries >= flight.next_retries - i32::from(is_repeat || follows),
                DuplicatesExplained,
                "message {serial} is popped again, and shows only {retries} retries"
            );
            (flight.told, flight.hidden) = (Some((at.now, pop_ms)), hidden);
            flight.leased_to = self.spec.is_pushed(at.client).then_some(at.link);
            (flight.next_retries, flight.attempt) = (retries + 1, attempt.clone());
        }
        if attempt.is_some() {
            self.waits_its_turn(
                at,
                arrived,
                records[0].queue_id as usize,
                records[0].queue_offset,
                None,
            )?;
        }
        Ok(())
    }

    /// An ordered pop goes past no message that is still out, of its message `group` if it has one.
    pub(super) fn waits_its_turn(
        &self,
        at: At,
        arrived: Moment,
        queue: usize,
        first: u64,
        group: Option<usize>,
    ) -> Verdict {
        if self.reset.clouds(queue, arrived) || self.may_drop(at) {
            return Ok(());
        }
        let earlier = self.queues[queue].slots.range(..first);
        for (offset, slot) in earlier.filter(|(_, it)| self.message_group(it.serial) == group) {
            let flight = &self.parcels[slot.serial].flight;
            ensure!(
                flight.may_be_acked || at.left_of(flight.hidden).is_zero(),
                QueueOrder,
                "offset {first} of queue {queue} is popped in order while {offset} is out"
            );
        }
        Ok(())
    }

    pub(super) fn acking(&mut self, frame: &Frame) -> Option<()> {
        for (_, serial) in self.named_by_ack(frame)? {
            self.parcels[serial].flight.may_be_acked = true;
            self.reset.owed.take_if(|owed| *owed == serial);
        }
        Some(())
    }

    pub(super) fn acked(&mut self, at: At, arrived: Moment, request: &Frame) -> Verdict {
        for (queue, serial) in self.named_by_ack(request).unwrap_or_default() {
            let flight = &mut self.parcels[serial].flight;
            if !self.reset.clouds(queue, arrived) {
                flight.acked.get_or_insert((at.now, !at.left_of(flight.hidden).is_zero()));
            }
        }
        Ok(())
    }

    pub(super) fn hiding(&mut self, at: At, frame: &Frame) -> Option<()> {
        let (_, serial) = *self.named_by_ack(frame)?.first()?;
        let hidden = at.wait(at.now, Duration::from_millis(frame.number("invisibleTime").ok()?));
        let flight = &mut self.parcels[serial].flight;
        flight.shorten(at, hidden);
        flight.next_retries -= i32::from(frame.field("suspend")?.is_true());
        Some(())
    }

    pub(super) fn hidden(
        &mut self,
        at: At,
        arrived: Moment,
        request: &Frame,
        reply: &Frame,
    ) -> Verdict {
        let pop_ms: i64 = reply.number("popTime")?;
        let hidden = at.wait(arrived, Duration::from_millis(request.number("invisibleTime")?));
        for (queue, serial) in self.named_by_ack(request).unwrap_or_default() {
            let flight = &mut self.parcels[serial].flight;
            if !self.reset.clouds(queue, arrived) && flight.told.is_none_or(|(_, it)| it < pop_ms) {
                (flight.told, flight.hidden, flight.leased_to) =
                    (Some((at.now, pop_ms)), hidden, None);
            }
        }
        Ok(())
    }

    /// A message has become a dead letter.
    pub(super) fn exhausted(&mut self, at: At, serial: usize) -> Verdict {
        self.reset.owed.take_if(|owed| *owed == serial);
        let flight = &self.parcels[serial].flight;
        // Before a reset it may have been exhausted already.
        if self.reset.queue.is_none() {
            let left = at.left_of(flight.hidden);
            ensure!(left.is_zero(), NothingEarly, "message {serial} is given up {left:?} early");
            let is_acked = flight.acked.is_some_and(|(_, in_time)| in_time);
            ensure!(!is_acked, NothingRevoked, "message {serial} is acknowledged and given up");
        }
        Ok(())
    }

    /// A message that the group has yet to get for good.
    pub(super) fn unpopped(&self) -> Option<String> {
        let own = self.queues.iter().filter(|queue| self.pops() && queue.station == Station::Topic);
        let is_owed = |serial: &usize| {
            let parcel = &self.parcels[*serial];
            SELECTORS[POP_SELECTOR].1(&parcel.terms)
                && !(parcel.flight.may_be_acked || parcel.is_dead_letter() || parcel.is_excused)
        };
        let mut serials = own.flat_map(|queue| queue.slots.values()).map(|slot| slot.serial);
        let is_kept = self.reset.queue.is_some_and(|queue| self.queues[queue].start == 0);
        let again = self.reset.owed.filter(|_| is_kept && self.reset.confirmed_at.is_some());
        let serial = serials.find(is_owed).or(again)?;
        Some(format!("message {serial} to be popped or become a dead letter"))
    }

    /// The queue and serial number of each message that an acknowledgement or a change names.
    fn named_by_ack(&self, frame: &Frame) -> Option<Vec<(usize, usize)>> {
        #[derive(Deserialize)]
        struct Batch {
            acks: [Acks; 1],
        }
        #[derive(Deserialize)]
        struct Acks {
            q: usize,
            so: u64,
            b: String,
        }
        let (queue, start, bits) = if frame.head.code == request::BATCH_ACK {
            let [acks] = serde_json::from_slice::<Batch>(frame.body).ok()?.acks;
            (acks.q, acks.so, BASE64_STANDARD.decode(acks.b).ok()?)
        } else {
            (self.queue_of(frame)?, frame.number("offset").ok()?, vec![1])
        };
        let set = (0..8 * bits.len()).filter(|bit| bits[bit / 8] & 1 << (bit % 8) != 0);
        let slots = set.filter_map(|bit| self.queues[queue].slots.get(&(start + bit as u64)));
        Some(slots.map(|slot| (queue, slot.serial)).collect())
    }
}
