//! Each send-back makes one copy: a retry after its delay, or a dead letter once retries run out.

use std::time::Duration;

use gantry_core::wire::Frame;
use gantry_core::wire::code::reply;

use super::lookups::is_not_found;
use super::parcel::Leg;
use super::queues::Slot;
use super::weather::At;
use super::{Book, MAX_RETRIES, Station};
use crate::check::{Verdict, ensure};

impl Book {
    /// The copies in a queue on which their consumer fails, and that it has yet to send back.
    pub(crate) fn failing(&self, queue: usize) -> impl Iterator<Item = (u64, Slot)> {
        let queue = &self.queues[queue];
        let fails = |slot: &Slot| {
            let parcel = &self.parcels[slot.serial];
            let mut next = parcel.dues.iter().filter(|((_, it), _)| *it == slot.retries + 1);
            queue.station != Station::Dead
                && !parcel.is_excused
                && slot.retries < slot.serial as i32 % (MAX_RETRIES + 3)
                && next.all(|(_, due)| due.promised.is_empty())
        };
        let slots = queue.slots.range(queue.start..).map(|(offset, slot)| (*offset, *slot));
        slots.filter(move |(_, slot)| fails(slot))
    }

    pub(super) fn sending_back(&mut self, at: At, frame: &Frame) -> Option<()> {
        let (serial, leg, delay) = self.next_leg(frame)?;
        let due = self.parcels[serial].due(leg);
        due.most += 1;
        if due.most == 1 {
            due.wait = at.wait(at.now, delay);
        }
        Some(())
    }

    pub(super) fn sent_back(&mut self, at: At, request: &Frame, reply: &Frame) -> Verdict {
        let code = reply.head.code;
        let Some((serial, leg, _)) = self.next_leg(request) else {
            ensure!(code != reply::SUCCESS, SaneReplies, "a forged locator was sent back");
            return Ok(());
        };
        ensure!(
            !is_not_found(reply) || self.surely_kept_at(at, request.number("offset")?).is_none(),
            NothingLost,
            "message {serial} cannot be sent back, since it is not found"
        );
        if code == reply::SUCCESS {
            self.parcels[serial].due(leg).promised.push(at.now);
        }
        Ok(())
    }

    /// The message that a send-back names, where its copy goes, and after what delay.
    fn next_leg(&self, frame: &Frame) -> Option<(usize, Leg, Duration)> {
        let (_, _, slot) = self.slot_at(frame.number("offset").ok()?)?;
        let (station, delay) = match frame.number("delayLevel").ok()? {
            level if level < 0 || slot.retries >= MAX_RETRIES => (Station::Dead, Duration::ZERO),
            0 => (Station::Retry, self.delay_of_level(3 + slot.retries)),
            level => (Station::Retry, self.delay_of_level(level)),
        };
        Some((slot.serial, (station, slot.retries + 1), delay))
    }
}
