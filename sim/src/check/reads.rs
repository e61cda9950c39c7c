//! Judging pulls, and questions about offsets.

use std::time::Duration;

use gantry_core::Moment;
use gantry_core::wire::code::reply;
use gantry_core::wire::{Frame, Record};

use super::messages::Filter;
use super::{Model, Place, Rule, Verdict, ensure};

/// Far more than any undisturbed pull takes, and far less than the 15 s for which one is held.
const WAKE_WITHIN: Duration = Duration::from_secs(6);

/// A group that has not committed for this long is owed nothing more.
const OWED_FOR: Duration = Duration::from_hours(7 * 24);

#[derive(Debug)]
pub(super) struct Pull {
    pub(super) offset: u64,
    pub(super) filter: Filter,
}

/// A request whose answer is an offset.
#[derive(Debug, Clone, Copy)]
pub(super) enum Question {
    Start,
    End,
    /// The first message stored at or after a time.
    FirstFrom(i64),
    /// Where the group with this number is.
    Committed(usize),
}

impl Model {
    pub(super) fn pulled(
        &mut self,
        now: Moment,
        place: Place,
        known: u64,
        pull: &Pull,
        frame: &Frame,
    ) -> Verdict {
        let code = frame.head.code;
        let (start, end): (u64, u64) = (frame.number("minOffset")?, frame.number("maxOffset")?);
        let (from, next): (u64, u64) = (pull.offset, frame.number("nextBeginOffset")?);
        let (queue, sent) = self.queue_mut(place);
        queue.ends_at(now, end, known, sent)?;
        let consistent = match code {
            reply::PULL_OFFSET_MOVED => next != from && next == from.min(end).max(start),
            reply::PULL_NOT_FOUND => from <= next && next == end,
            // A broker may put off a pull whose client is behind with reading.
            reply::PULL_RETRY_IMMEDIATELY => from <= next && next <= end,
            _ => from < next && next <= end,
        };
        ensure!(
            consistent && start <= end && frame.body.is_empty() == (code != reply::SUCCESS),
            SaneReplies,
            "a pull at {from} of {}, which spans {start}..{end}, got code {code}, {} bytes and \
             the next offset {next}",
            queue.name,
            frame.body.len()
        );
        self.starts_at(now, place, start)?;
        if code == reply::PULL_OFFSET_MOVED {
            return Ok(());
        }
        let (queue, sent) = self.queue_mut(place);
        let (mut body, mut from) = (frame.body, from);
        loop {
            let record = Record::parse(&mut body);
            let offset = record.as_ref().map_or(next, |record| record.queue_offset);
            if let Some(skipped) = queue.wanted(from..offset, &pull.filter, sent).next() {
                let detail = format!("a pull passed over offset {skipped} of {}", queue.name);
                return Err(Rule::NothingSkipped.broken(detail));
            }
            let Some(record) = record else { break };
            let serial = sent.identify(&record, place.topic)?;
            ensure!(
                (from..next).contains(&offset) && record.queue_id as usize == queue.id,
                QueueOrder,
                "a pull of {} at {from} brought offset {offset} of queue {}",
                queue.name,
                record.queue_id
            );
            queue.holds(offset, serial, sent)?;
            queue.stamps(&record)?;
            from = offset + 1;
        }
        ensure!(body.is_empty(), NothingChanged, "a pull of {} has a malformed record", queue.name);
        Ok(())
    }

    /// A pull must not sleep on while a message that it wants is there.
    pub(super) fn woke_in_time(
        &self,
        now: Moment,
        place: Place,
        pull: &Pull,
        since: Moment,
    ) -> Verdict {
        let queue = self.queue(place);
        if self.calm_for(now, since) > WAKE_WITHIN
            && let Some(offset) =
                queue.wanted(pull.offset..u64::MAX, &pull.filter, &self.messages).next()
        {
            let late = self.calm_for(now, since.max(queue.slots[offset as usize].known_at));
            ensure!(
                late <= WAKE_WITHIN,
                Progress,
                "a pull waited {late:.1?} although offset {offset} of {} was there",
                queue.name
            );
        }
        Ok(())
    }

    pub(super) fn answered(
        &mut self,
        now: Moment,
        place: Place,
        known: u64,
        (question, asked): (Question, Moment),
        frame: &Frame,
    ) -> Verdict {
        let is_answer = frame.head.code == reply::SUCCESS;
        let answer = is_answer.then(|| frame.number::<u64>("offset")).transpose()?;
        let (queue, sent) = self.queue_mut(place);
        match (question, answer) {
            (Question::Start, Some(start)) => {
                queue.ends_at(now, start, 0, sent)?;
                self.starts_at(now, place, start)
            }
            (Question::End, Some(end)) => queue.ends_at(now, end, known, sent),
            (Question::FirstFrom(time_ms), Some(found)) => {
                self.sought(now, place, known, time_ms, found)
            }
            // Clients take any error for "no offset", so an error is judged as that.
            (Question::Committed(group), _) => {
                let allowed = queue.offsets.get(&group).and_then(|offset| offset.allowed(asked));
                let Some(allowed) = allowed else { return Ok(()) };
                ensure!(
                    answer.is_some_and(|answer| allowed.contains(&answer)),
                    OffsetsKept,
                    "{} committed one of {allowed:?} in {}, and is told {answer:?}",
                    self.groups.get_index(group).map_or("", |(name, _)| name),
                    self.queue(place).name
                );
                Ok(())
            }
            (_, None) => Ok(()),
        }
    }

    fn sought(&self, now: Moment, place: Place, known: u64, time_ms: i64, found: u64) -> Verdict {
        // Store times need not rise once the clock has jumped.
        if !self.clock_error.is_zero() {
            return Ok(());
        }
        let queue = self.queue(place);
        let stored_ms = |offset: u64| Some(queue.slots.get(offset as usize)?.stamp?.1);
        let too_early = found < known && stored_ms(found).is_some_and(|ms| ms < time_ms);
        let too_late = found.checked_sub(1).is_some_and(|before| {
            stored_ms(before).is_some_and(|ms| ms >= time_ms)
                && self.expiry(place, before).is_some_and(|expiry| now < expiry)
        });
        ensure!(
            !too_early && !too_late,
            SaneReplies,
            "a seek to {time_ms} in {} found offset {found}, stored at {:?}",
            queue.name,
            stored_ms(found)
        );
        Ok(())
    }

    /// The first moment at which retention may take a message.
    fn expiry(&self, place: Place, offset: u64) -> Option<Moment> {
        let serial = self.queue(place).slots[offset as usize].message?;
        let retention = self.retention?;
        let drift = retention / 1000 + Duration::from_millis(2);
        let kept_for = retention.saturating_sub(self.clock_error + drift);
        Some(self.messages.all[serial.0].made_at + kept_for)
    }

    /// Retention takes only what is old, and what no group is still owed.
    fn starts_at(&mut self, now: Moment, place: Place, start: u64) -> Verdict {
        let queue = self.queue(place);
        if start <= queue.start {
            return Ok(());
        }
        let readers: Vec<_> = (queue.offsets.iter())
            .filter_map(|(&group, offset)| Some((group, offset.known_since()?, offset.highest())))
            .filter(|&(_, since, _)| now - since + self.clock_error < OWED_FOR - OWED_FOR / 1000)
            .collect();
        for offset in queue.start..start {
            let Some(expiry) = self.expiry(place, offset) else { continue };
            let name = &queue.name;
            ensure!(
                expiry <= now,
                NothingLost,
                "offset {offset} of {name} is gone before its time"
            );
            let owed = readers.iter().find(|&&(_, since, read)| since < expiry && read <= offset);
            if let Some((group, _)) = owed.and_then(|&(group, ..)| self.groups.get_index(group)) {
                let detail = format!("offset {offset} of {name} is gone, and {group} is owed it");
                return Err(Rule::NothingLost.broken(detail));
            }
        }
        self.queue_mut(place).0.start = start;
        Ok(())
    }
}
