//! The first decision wins, and producers are asked about the transactions that have none.

use gantry_core::Moment;
use gantry_core::wire::code::reply;
use gantry_core::wire::{Frame, properties, sys_flag};

use super::book::records;
use super::timers::DUE_WITHIN;
use super::weather::{At, Wait};
use super::{Book, Fate};
use crate::check::{Rule, Verdict, ensure};

/// How many check-backs can be counted and lost around one upset of a connection.
const CHECKS_LOST_PER_UPSET: u32 = 5;

/// What is known of a message's transaction.
#[derive(Debug, Default)]
pub(super) struct Half {
    /// Until the first check-back. `None` unless a half message has arrived.
    timeout: Option<Wait>,
    /// When it was acknowledged, with its locator and token.
    stored: Option<(Moment, (u64, u64))>,
    /// How many decisions have arrived.
    decisions: u32,
    decided_at: Option<Moment>,
    /// The number of the last check-back, and how many upsets there had been by then.
    checked: (u32, u32),
}

impl Half {
    pub(super) fn sent(&mut self, timeout: Wait, upsets: u32) {
        (self.timeout, self.checked) = (Some(timeout), (0, upsets));
    }

    pub(super) fn is_open(&self) -> bool {
        self.timeout.is_some() && self.decided_at.is_none()
    }

    /// Whether its first check-back was long overdue by then.
    pub(super) fn is_unasked(&self, then: Moment, upsets: u32) -> bool {
        let is_overdue = self.timeout.is_some_and(|wait| then - wait.end() > DUE_WITHIN);
        is_overdue && self.stored.is_some() && self.decisions == 0 && self.checked == (0, upsets)
    }

    pub(super) fn take_back(&mut self, since: Moment) {
        self.stored.take_if(|(at, _)| *at >= since);
        self.decided_at.take_if(|at| *at >= since);
    }
}

impl Book {
    /// The transactions that must still be decided, each with its locator and token.
    pub(crate) fn undecided(&self) -> impl Iterator<Item = (usize, (u64, u64))> {
        self.parcels.iter().enumerate().filter_map(|(serial, parcel)| {
            let is_unseen = parcel.dues.values().all(|due| due.seen == 0);
            let (_, name) = parcel.half.stored.filter(|_| parcel.half.is_open() && is_unseen)?;
            Some((serial, name))
        })
    }

    pub(super) fn half_stored(&mut self, at: At, serial: usize, name: (u64, u64)) {
        self.halves.insert(name, serial);
        let parcel = &mut self.parcels[serial];
        parcel.half.stored = Some((at.now, name));
        // Its producer never says anything else, and goes on saying it.
        if parcel.terms.fate == Some(Fate::Commit) {
            parcel.first().promised.push(at.now);
        }
    }

    pub(super) fn deciding(&mut self, frame: &Frame) -> Option<()> {
        let (serial, commit) = self.decision(frame)?;
        let parcel = &mut self.parcels[serial];
        parcel.half.decisions += 1;
        parcel.first().most |= u32::from(commit);
        Some(())
    }

    pub(super) fn decided(&mut self, at: At, request: &Frame, reply: &Frame) -> Verdict {
        let code = reply.head.code;
        let Some((serial, commit)) = self.decision(request) else {
            ensure!(code != reply::SUCCESS, SaneReplies, "a forged decision was taken");
            return Ok(());
        };
        let parcel = &mut self.parcels[serial];
        let half = &mut parcel.half;
        ensure!(
            code != reply::ILLEGAL_OPERATION || half.decisions > 1 || half.stored.is_none(),
            NothingLost,
            "the only decision about message {serial} was refused"
        );
        if code != reply::SUCCESS {
            return Ok(());
        }
        let is_first = half.decided_at.replace(at.now).is_none();
        ensure!(is_first, DuplicatesExplained, "message {serial} was decided twice");
        let due = parcel.first();
        if commit {
            due.promised.push(at.now);
        } else {
            ensure!(due.seen == 0, NothingRevoked, "message {serial} came and was rolled back");
            due.revoked = Some(at.now);
        }
        Ok(())
    }

    pub(super) fn checked(&mut self, at: At, frame: &Frame) -> Verdict {
        let [record] = records(frame)?[..] else {
            return Err(Rule::SaneReplies.broken("a check-back does not have one message"));
        };
        let serial = self.identify(&record)?;
        let name = (frame.number("commitLogOffset")?, frame.number("tranStateTableOffset")?);
        let number = properties::get(record.properties, "TRANSACTION_CHECK_TIMES");
        let number = number.and_then(|it| str::from_utf8(it).ok()?.parse().ok()).unwrap_or(0);
        self.halves.insert(name, serial);
        let half = &mut self.parcels[serial].half;
        let left = half.timeout.map(|timeout| at.left_of(timeout)).unwrap_or_default();
        ensure!(left.is_zero(), NothingEarly, "message {serial} is checked {left:?} early");
        ensure!(
            half.timeout.is_some() && half.stored.is_none_or(|(_, stored)| stored == name),
            NothingChanged,
            "message {serial} is checked under the name {name:?}"
        );
        ensure!(
            half.decided_at.is_none_or(|then| at.model.calm_for(at.now, then) < DUE_WITHIN / 6),
            NothingRevoked,
            "message {serial} is checked after it was decided"
        );
        let (last, upsets) = std::mem::replace(&mut half.checked, (number, self.upsets));
        let most = last + 1 + CHECKS_LOST_PER_UPSET * (self.upsets - upsets);
        ensure!(
            (1..=most.min(self.delivery.transaction_checks)).contains(&number),
            SaneReplies,
            "check-back {number} about message {serial} follows check-back {last}"
        );
        Ok(())
    }

    /// The message that a request decides, and whether it commits it.
    fn decision(&self, frame: &Frame) -> Option<(usize, bool)> {
        let locator = frame.number("commitLogOffset").ok()?;
        let serial = *self.halves.get(&(locator, frame.number("tranStateTableOffset").ok()?))?;
        Some((serial, frame.number("commitOrRollback") == Ok(sys_flag::COMMITTED)))
    }
}
