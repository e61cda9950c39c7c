//! Pulls, and what they share with pops: permission, and filtering without skipping what another
//! member of the group wants.

use std::task::{Poll, ready};
use std::time::Duration;

use super::Shard;
use super::append::topic_of;
use super::growth::RECHECK_AFTER;
use super::jobs::Next;
use super::ledger::Move;
use super::offsets::require_group;
use super::reading::{Read, Reading};
use crate::Moment;
use crate::catalog::GroupId;
use crate::context::Context;
use crate::filter::Filter;
use crate::operation::{Answer, Found, Peer, Pull, Pulled, Quoted, Refusal, Wish};
use crate::probe::{Bug, Mark};
use crate::store::{QueueKey, Stored, Waiter};
use crate::wire::code::perm;

/// Clients ask for 15 to 20 s, and give up at 30.
const MAX_HOLD: Duration = Duration::from_secs(300);

/// Consumers that would add to an outbox this long wait for it.
pub(super) const MAX_OUTBOX: usize = 4096;

#[derive(Debug)]
pub(super) struct Puller {
    pub(super) pull: Pull,
    hold_until: Moment,
    /// It has been held, so it goes on waiting when new messages do not match.
    was_held: bool,
    /// Its queue is known not to be withheld from its group.
    is_admitted: bool,
    reading: Reading,
}

impl Puller {
    pub(super) fn new(pull: Pull, now: Moment) -> Self {
        let reading = Reading::new(pull.queue, pull.offset as u64, &pull.wish);
        Self {
            hold_until: hold_until(&pull.wish, now),
            was_held: false,
            is_admitted: pull.broadcast,
            reading,
            pull,
        }
    }
}

pub(super) fn hold_until(wish: &Wish, now: Moment) -> Moment {
    now + wish.hold.min(MAX_HOLD)
}

pub(super) fn check_may_hold(wish: &Wish, cx: &Context) -> Result<(), Refusal> {
    if wish.may_hold { Ok(()) } else { Err(Refusal::too_many_pulls(cx.config.limits.held_pulls)) }
}

/// Who reads a queue.
#[derive(Debug, Clone, Copy)]
pub(super) struct Member<'a> {
    pub(super) peer: Peer,
    pub(super) group: GroupId,
    pub(super) filter: &'a Filter,
}

impl Member<'_> {
    fn dispute(
        &self,
        queue: QueueKey,
        cx: &Context,
    ) -> Option<std::sync::Arc<crate::coordinator::Dispute>> {
        cx.dispute(self.group, queue.topic).filter(|it| it.concerns(self.peer, self.filter))
    }
}

impl Shard {
    pub(super) fn poll_pull(
        &mut self,
        peer: Peer,
        puller: &mut Puller,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Next, Refusal>> {
        let Puller { pull, hold_until, was_held, is_admitted, reading } = puller;
        *is_admitted = *is_admitted || !self.is_withheld(pull.group, pull.queue, cx);
        if !*is_admitted {
            return Poll::Ready(self.withhold(pull, *hold_until, cx));
        }
        let member = Member { peer, group: pull.group, filter: &pull.wish.filter };
        let read = ready!(self.read_for(member, reading, waiter, cx));
        check_access(pull.group, pull.queue, pull.broadcast, cx)?;
        let offsets = self.applied.archive.offsets(pull.queue);
        if let Some(next) = self.diversion(peer, pull, cx) {
            let pulled = Pulled { found: Found::OutOfRange, next, offsets };
            return Poll::Ready(Ok(Next::Commit(Answer::Pulled(pulled))));
        }
        if !pull.broadcast {
            self.meters.note_pull(pull.group, pull.queue, peer, reading.from);
        }
        let Some(mut read) = read? else {
            Mark::PullOutOfRange.hit();
            let next = (pull.offset.max(0) as u64).clamp(offsets.start, offsets.end);
            return Poll::Ready(Ok(Next::Answer(Answer::Pulled(Pulled {
                found: Found::OutOfRange,
                next,
                offsets,
            }))));
        };
        let log_end = self.log.end();
        self.sift(member, pull.queue, &mut read, cx);
        if !pull.broadcast {
            self.watch.pulled((pull.group, pull.queue), &read, cx.now.monotonic);
        }
        let is_caught_up = read.next == reading.from || *was_held && read.next == offsets.end;
        let has_logged = self.log.end() != log_end;
        let found = match read.records.is_empty() {
            true if is_caught_up && !has_logged && cx.now.monotonic < *hold_until => {
                check_may_hold(&pull.wish, cx)?;
                (*was_held, *reading) = (true, Reading::new(pull.queue, read.next, &pull.wish));
                return Poll::Ready(Ok(Next::Hold(pull.queue, *hold_until)));
            }
            true if read.next == pull.offset as u64 => Found::NothingNew,
            true => Found::NoMatch,
            false => Found::Messages(
                read.records.into_iter().map(|(_, record)| Stored::wire_form(record)).collect(),
            ),
        };
        let messages = if let Found::Messages(messages) = &found { &messages[..] } else { &[] };
        let lens = messages.iter().map(|message| message.len());
        self.meters.note_delivered((pull.group, pull.queue.topic), lens, cx.now.wall_ms);
        if !pull.broadcast {
            self.meters.note_pull(pull.group, pull.queue, peer, read.next);
        }
        let answer = Answer::Pulled(Pulled { found, next: read.next, offsets });
        Poll::Ready(Ok(if has_logged { Next::Commit(answer) } else { Next::Answer(answer) }))
    }

    /// Treats a new queue that the group must not read yet as one with nothing new.
    fn withhold(&self, pull: &Pull, hold_until: Moment, cx: &Context) -> Result<Next, Refusal> {
        check_access(pull.group, pull.queue, pull.broadcast, cx)?;
        if cx.now.monotonic < hold_until {
            check_may_hold(&pull.wish, cx)?;
            return Ok(Next::Hold(pull.queue, hold_until.min(cx.now.monotonic + RECHECK_AFTER)));
        }
        let (next, offsets) = (pull.offset.max(0) as u64, self.applied.archive.offsets(pull.queue));
        Ok(Next::Answer(Answer::Pulled(Pulled { found: Found::NothingNew, next, offsets })))
    }

    /// Reads what the member may want, and what any other member of its group may.
    pub(super) fn read_for(
        &mut self,
        member: Member,
        reading: &mut Reading,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Option<Read>, Refusal>> {
        let dispute = member.dispute(reading.queue, cx);
        let rivals = dispute.as_ref().map_or(&[][..], |dispute| &dispute.filters);
        let wants = |row: crate::store::Row| {
            member.filter.may_match(row.tag_hash)
                || rivals.iter().any(|(filter, _)| filter.may_match(row.tag_hash))
        };
        reading
            .poll(&mut self.applied.archive, &mut cx.reader(waiter), wants)
            .map_err(Refusal::from)
    }

    /// Leaves only what the member wants. The group's offset would pass over the rest, so a message
    /// that another member wants stops the read if that member is about to take the queue over, and
    /// becomes a dead letter otherwise.
    pub(super) fn sift(&mut self, member: Member, queue: QueueKey, read: &mut Read, cx: &Context) {
        let dispute = member.dispute(queue, cx).filter(|_| !Bug::SkipWhatOthersWant.is_planted());
        let mut stop = None;
        read.records.retain(|(offset, record)| {
            let message = Stored::wire_within(record);
            let is_wanted = stop.is_none() && member.filter.matches(message);
            let rival =
                dispute.as_ref().filter(|_| stop.is_none() && !is_wanted).and_then(|dispute| {
                    let (_, client) =
                        dispute.filters.iter().find(|(filter, _)| filter.matches(message))?;
                    Some((client, dispute.displaces(member.peer, member.filter)))
                });
            match rival {
                Some((client, false)) if self.decided.outbox.len() < MAX_OUTBOX => {
                    Mark::ContestedMessageParked.hit();
                    let reason = format!(
                        "{} wants it, but the member that has its queue filters it out",
                        Quoted(client)
                    );
                    self.queue_move(
                        Move {
                            group: member.group,
                            queue,
                            offset: *offset,
                            deliveries: 0,
                            reason: reason.into(),
                            is_redrive: false,
                        },
                        cx,
                    );
                }
                Some(_) => {
                    Mark::DisplacedMemberStopped.hit();
                    stop = Some(*offset);
                }
                None => {}
            }
            is_wanted
        });
        read.next = stop.unwrap_or(read.next);
    }
}

pub(super) fn check_access(
    group: GroupId,
    queue: QueueKey,
    broadcast: bool,
    cx: &Context,
) -> Result<(), Refusal> {
    let (topic, group) = (topic_of(queue, cx)?, require_group(group, cx)?);
    let obstacle = if topic.settings.perm & perm::READ == 0 {
        format!("the topic {} is not readable", topic.name)
    } else if cx.catalog.tuning().permission(topic.broker) & perm::READ == 0 {
        "the broker's brokerPermission allows no reading".into()
    } else if !group.consume_enable {
        "the group is paused: its consumeEnable is off".into()
    } else if broadcast && !group.consume_broadcast_enable {
        "the group may not broadcast: its consumeBroadcastEnable is off".into()
    } else {
        return Ok(());
    };
    Err(Refusal::Forbidden(obstacle))
}
