//! A look-up finds what is there, and a locator never yields another message or a part of one.

use gantry_core::Moment;
use gantry_core::wire::code::reply;
use gantry_core::wire::{Frame, body_crc};

use super::Book;
use super::book::records;
use super::queues::Slot;
use super::weather::At;
use crate::check::{Rule, Verdict, ensure};

impl Book {
    /// The locator in the reply to a message's send.
    pub(crate) fn locator_of(&self, serial: usize) -> Option<u64> {
        self.parcels[serial].receipt.as_ref().map(|receipt| receipt.locator)
    }

    pub(super) fn searched(
        &mut self,
        at: At,
        arrived: Moment,
        request: &Frame,
        reply: &Frame,
    ) -> Verdict {
        if ![reply::SUCCESS, reply::QUERY_NOT_FOUND].contains(&reply.head.code) {
            return Ok(());
        }
        let (key, most) = (request.text("key")?, request.number::<usize>("maxNum")?);
        let times_ms = request.number("beginTimestamp")?..=request.number("endTimestamp")?;
        let has_key = |serial: &usize| {
            let terms = self.terms(*serial);
            key == "all" || key == format!("key-{}", terms.key) || key == format!("id-{}", terms.id)
        };
        let mut found = Vec::new();
        for record in records(reply)? {
            let serial = self.identify(&record)?;
            ensure!(
                has_key(&serial) && times_ms.contains(&record.store_ms) && !found.contains(&serial),
                NothingChanged,
                "a search for {key} brought message {serial} after {found:?}"
            );
            found.push(serial);
        }
        ensure!(found.len() <= most, SaneReplies, "a search for {most} brought {}", found.len());
        if found.len() < most && times_ms == (0..=i64::MAX) && key != "all" {
            let mut missed = (0..self.len()).filter(has_key).filter(|it| !found.contains(it));
            if let Some(serial) = missed.find(|it| self.is_surely_kept(at, arrived, *it)) {
                return Err(
                    Rule::NothingLost.broken(format!("{key} does not find message {serial}"))
                );
            }
        }
        Ok(())
    }

    pub(super) fn viewed(
        &mut self,
        at: At,
        arrived: Moment,
        request: &Frame,
        reply: &Frame,
    ) -> Verdict {
        let locator = request.number("offset")?;
        let given = (0..self.len()).find(|serial| self.locator_of(*serial) == Some(locator));
        if is_not_found(reply) {
            let is_waiting = |serial: &usize| {
                let parcel = &self.parcels[*serial];
                let mut dues = parcel.dues.values();
                self.is_surely_kept(at, arrived, *serial)
                    && at.weather.stepped_at < parcel.made_at
                    && dues.all(|due| !at.left_of(due.wait).is_zero())
            };
            let kept = self.surely_kept_at(at, locator).filter(|slot| slot.seen_at < arrived);
            let kept = kept.map(|slot| slot.serial).or(given.filter(is_waiting));
            ensure!(kept.is_none(), NothingLost, "{locator} does not find message {kept:?}");
        }
        for record in records(reply)? {
            ensure!(
                record.locator == locator && record.body_crc == body_crc(record.body),
                NothingChanged,
                "the locator {locator} brought the message at {}",
                record.locator
            );
            if given.is_some() || record.topic == self.name.as_bytes() {
                let serial = self.identify(&record)?;
                let is_right = given.is_none_or(|given| given == serial);
                ensure!(is_right, NothingChanged, "the locator of {given:?} brought {serial}");
            }
        }
        Ok(())
    }

    /// The queue, the offset and the copy at a locator.
    pub(super) fn slot_at(&self, locator: u64) -> Option<(usize, u64, Slot)> {
        self.queues.iter().enumerate().find_map(|(index, queue)| {
            let (offset, slot) = queue.slots.iter().rfind(|(_, slot)| slot.locator == locator)?;
            Some((index, *offset, *slot))
        })
    }

    /// The copy at a locator, if nothing can have taken it.
    pub(super) fn surely_kept_at(&self, at: At, locator: u64) -> Option<Slot> {
        let (index, offset, slot) = self.slot_at(locator)?;
        let (queue, parcel) = (&self.queues[index], &self.parcels[slot.serial]);
        let is_held = offset >= queue.released || !self.may_have_expired(at, queue.station, parcel);
        (is_held && !parcel.is_excused && !self.may_drop(at)).then_some(slot)
    }

    /// Whether a message has been waiting for its time or been in its queue, from `since` until now.
    fn is_surely_kept(&self, at: At, since: Moment, serial: usize) -> bool {
        let parcel = &self.parcels[serial];
        let mut copies = self.queues.iter().flat_map(|queue| queue.slots.values());
        let is_kept = match copies.find(|slot| slot.serial == serial) {
            Some(slot) => self.surely_kept_at(at, slot.locator).is_some(),
            None => {
                let mut doubted = self.queues.iter().flat_map(|queue| queue.doubted.values());
                !parcel.is_excused && !self.may_drop(at) && doubted.all(|it| it.serial != serial)
            }
        };
        is_kept
            && parcel.receipt.as_ref().is_some_and(|receipt| receipt.at < since)
            && parcel.dues.values().all(|due| due.revoking == 0)
    }
}

/// Whether a reply says that no message is at a locator, rather than that it cannot be read.
pub(super) fn is_not_found(reply: &Frame) -> bool {
    reply.head.code == reply::SYSTEM_ERROR
        && reply.remark.is_none_or(|remark| !remark.to_str().contains("damaged"))
}
