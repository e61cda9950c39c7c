//! Timers come neither early nor late, and not at all once they are recalled.

use std::time::Duration;

use gantry_core::Moment;
use gantry_core::wire::code::reply;
use gantry_core::wire::{Frame, Record};

use super::parcel::{Due, Leg};
use super::weather::{At, Wait};
use super::{Book, Delay, Station};
use crate::check::{Verdict, ensure};

/// Far more than an undisturbed broker takes to store what is due.
pub(super) const DUE_WITHIN: Duration = Duration::from_secs(6);

/// For a coordinator to drop the connections of a node that it no longer hears.
const FORGOTTEN_WITHIN: Duration = Duration::from_secs(5);

impl Book {
    /// The wait of a message that arrives now.
    pub(super) fn wait_for(&self, at: At, serial: usize) -> Wait {
        let lasts = match self.terms(serial).delay {
            None => Duration::ZERO,
            Some(Delay::Level(level)) => self.delay_of_level(level),
            Some(Delay::For(wait)) => wait,
            Some(Delay::UntilMs(at_ms)) => {
                Duration::from_millis((at_ms - at.weather.wall_ms(at.now)).max(0) as u64)
            }
        };
        at.wait(at.now, lasts)
    }

    pub(super) fn delay_of_level(&self, level: i32) -> Duration {
        let levels = &self.delivery.delay_levels;
        *levels.get(level as usize - 1).or(levels.last()).expect("there is a level")
    }

    /// When the last timer is due, unless the clock steps.
    pub(super) fn last_due(&self) -> Moment {
        let dues = self.parcels.iter().flat_map(|parcel| parcel.dues.values());
        let hidden = self.parcels.iter().map(|parcel| parcel.flight.hidden.end());
        dues.map(Due::by).chain(hidden).max().unwrap_or_default()
    }

    /// A copy has been read for the first time.
    pub(super) fn came_in_time(&self, at: At, serial: usize, leg: Leg, record: &Record) -> Verdict {
        let (parcel, weather) = (&self.parcels[serial], at.weather);
        let wait = parcel.dues[&leg].wait;
        let early_ms = match parcel.terms.delay.filter(|_| leg.0 == Station::Topic) {
            _ if wait.lasts.is_zero() => 0,
            // The node that took the message may have found the instant past by its own clock.
            Some(Delay::UntilMs(at_ms)) => {
                at_ms - record.store_ms - weather.spread.as_millis() as i64
            }
            _ if weather.stepped_at < wait.from => {
                weather.wall_ms(wait.from) + wait.lasts.as_millis() as i64 - record.store_ms
            }
            _ => at.left_of(wait).as_millis() as i64,
        };
        let lasts = wait.lasts;
        ensure!(
            early_ms <= 0,
            NothingEarly,
            "message {serial} came {early_ms} ms before {lasts:?}"
        );
        Ok(())
    }

    /// What was promised in a calm that has lasted since must be there soon after its time.
    pub(super) fn nothing_is_late(&self, at: At) -> Verdict {
        let read_through = self.read_through();
        let recent = self.parcels.iter().enumerate().rev();
        for (serial, parcel) in recent.take_while(|(_, it)| at.calm_since(it.made_at)) {
            // A check-back is lost if it goes to a node that has left and is not yet forgotten.
            let may_go_astray = at.model.is_cluster()
                && self.closed_at.is_some_and(|then| parcel.made_at < then + FORGOTTEN_WITHIN);
            ensure!(
                may_go_astray || !parcel.half.is_unasked(read_through, self.upsets),
                Progress,
                "nobody asks about {serial}"
            );
            // A transaction that is not decided yet is promised too, but for no particular time.
            let dues = parcel.dues.values().filter(|_| !parcel.half.is_open());
            for due in dues.filter(|due| due.is_owed() && !self.has_dropped && !parcel.is_excused) {
                let late = read_through - due.by();
                ensure!(
                    late <= DUE_WITHIN + due.wait.lasts / 1000 + at.weather.spread,
                    Progress,
                    "message {serial} is {late:.1?} late, with no fault since it was sent"
                );
            }
        }
        Ok(())
    }

    pub(super) fn recalling(&mut self, frame: &Frame) -> Option<()> {
        let serial = *self.handles.get(&*frame.text("recallHandle").ok()?)?;
        self.parcels[serial].first().revoking += 1;
        Some(())
    }

    pub(super) fn recalled(&mut self, at: At, request: &Frame, reply: &Frame) -> Verdict {
        let code = reply.head.code;
        let Some(&serial) = self.handles.get(&*request.text("recallHandle")?) else {
            ensure!(code != reply::SUCCESS, SaneReplies, "a forged handle recalled a timer");
            return Ok(());
        };
        let parcel = &mut self.parcels[serial];
        let is_sound = parcel.receipt.is_some() && !parcel.is_excused;
        let due = parcel.first();
        if code == reply::SUCCESS {
            ensure!(due.seen == 0, NothingRevoked, "message {serial} was recalled after it came");
            due.revoked.get_or_insert(at.now);
        } else if code == reply::ILLEGAL_OPERATION {
            due.revoking -= 1;
            let (left, stepped_at) = (at.left_of(due.wait), at.weather.stepped_at);
            ensure!(
                !is_sound || stepped_at >= due.wait.from || left <= Duration::from_millis(1),
                SaneReplies,
                "message {serial} cannot be recalled, {left:?} before its time"
            );
        }
        Ok(())
    }

    /// The handle of a timer that the broker surely has, or had.
    pub(crate) fn handle_of(&self, serial: usize) -> Option<&str> {
        self.parcels[serial].receipt.as_ref()?;
        self.handles.iter().find(|(_, it)| **it == serial).map(|(handle, _)| handle.as_str())
    }
}
