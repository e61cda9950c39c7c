//! Failed messages: a copy for the group's retry topic, or for its dead letters.
//!
//! Those topics may be in other shards. A consumer's send-back is answered by the shard that stores
//! the copy. A dead letter of the broker's own making goes through an outbox: it is logged here,
//! and sent until the other shard confirms it, which knows a repeat by its sequence number.

use std::time::Duration;

use bytes::Bytes;
use rand::RngExt;

use super::Shard;
use super::append::POSTING_BYTES;
use super::ledger::{Move, Posting};
use super::offsets::require_group;
use super::reading::Reading;
use crate::Moment;
use crate::catalog::{GroupId, names};
use crate::context::Context;
use crate::message::Draft;
use crate::operation::{Answer, Append, Caller, Delay, Origin, Refusal, SendBack, Terms};
use crate::probe::{Bug, Mark};
use crate::store::{Placement, QueueKey, Stored};
use crate::wire::{properties, sys_flag};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// When a move is taken to have been lost between nodes.
const MOVE_TIMEOUT: Duration = Duration::from_secs(6);

/// The sending of the outbox, which is one move at a time so that they arrive in order.
#[derive(Debug, Default)]
pub(super) struct Courier {
    busy_until: Option<Moment>,
    not_before: Option<Moment>,
}

impl Courier {
    pub(super) fn deadline(&self) -> Option<Moment> {
        Moment::earliest([self.not_before, self.busy_until])
    }

    pub(super) fn stop(&mut self) {
        self.not_before = Some(Moment::NEVER);
    }
}

impl Shard {
    /// Sends on a message whose `record` has been read.
    pub(super) fn send_back(
        &mut self,
        caller: Caller,
        back: &SendBack,
        record: &Bytes,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let (stored, settings) = (Stored::read(record), require_group(back.group, cx)?);
        if stored.placement != Placement::Queue || !self.is_kept(&stored, cx) {
            return Err(Refusal::no_message(back.locator));
        }
        cx.authorise_message(&back.principal, &stored.message)?;
        self.meters.note_sent_back((back.group, stored.topic), record.len(), cx.now.wall_ms);
        let (retries, queues) = (stored.message.reconsume_times.max(0), settings.retry_queue_nums);
        let max_retries =
            back.max_retries.filter(|max| *max >= 0).unwrap_or(settings.retry_max_times);
        let level =
            if back.delay_level == 0 { retries.saturating_add(3) } else { back.delay_level };
        let policy = settings.back_off(retries as u32).filter(|_| back.delay_level == 0);
        let (group, origin) = (group_name(back.group, cx), Origin::SendBack(caller));
        // A group without retry queues gets a dead letter, where RocketMQ drops the message.
        if retries >= max_retries && !Bug::RetryForEver.is_planted() || level < 0 || queues == 0 {
            Mark::RetriesRanOut.hit();
            let reason = format!("its consumer failed {} times", retries.saturating_add(1));
            let append =
                copy(record, 1, &back.offset_id, &[("DEAD_LETTER_REASON", reason.as_bytes())]);
            cx.append_to_group_topic(origin, names::dead_letter_topic(&group), 1, append);
        } else {
            let delay =
                Delay::For(policy.unwrap_or_else(|| cx.config.delivery.delay_of_level(level)));
            let level = level.to_string();
            let mut set = vec![("DELAY", level.as_bytes())];
            // A retry that names an origin which the group may not read would block its queue.
            if cx.authorise_origin(&back.principal, &group, stored.message.properties).is_err() {
                set.push(("RETRY_TOPIC", stored.message.topic));
            }
            let mut append = copy(record, 1, &back.offset_id, &set);
            append.terms = Some(Box::new(Terms { delay: Some(delay), ..Terms::default() }));
            append.queue.id = cx.random.random_range(0..queues);
            cx.append_to_group_topic(origin, names::retry_topic(&group), queues, append);
        }
        Ok(())
    }

    /// Logs that a message is to become a dead letter.
    pub(super) fn queue_move(&mut self, moving: Move, cx: &Context) {
        self.post(Posting::MoveQueued(moving), cx);
        // Were it lost after it was sent, its number would be given to another move.
        self.log.insist_on_sync();
    }

    /// Starts on the next move that is committed and not confirmed.
    pub(super) fn send_outbox(&mut self, cx: &mut Context) {
        self.courier.not_before.take_if(|at| *at <= cx.now.monotonic);
        self.courier.busy_until.take_if(|at| *at <= cx.now.monotonic);
        // After a restart, the shard that a move is for may still be recovering.
        while self.courier.busy_until.is_none()
            && self.courier.not_before.is_none()
            && let Some((&sequence, moving)) = self.decided.outbox.first_key_value()
            && self.applied.state.ledger.outbox.contains_key(&sequence)
            && cx.has_every_shard_opened()
        {
            self.courier.busy_until = Some(cx.now.monotonic + MOVE_TIMEOUT);
            self.read_for_move(sequence, Reading::of_one(moving.queue, moving.offset), cx);
        }
    }

    /// Sends a move whose message has been read.
    pub(super) fn send_move(
        &mut self,
        sequence: u64,
        record: Result<Option<Bytes>, Refusal>,
        cx: &mut Context,
    ) {
        let (Some(moving), Ok(Some(record))) = (self.decided.outbox.get(&sequence), &record) else {
            if let Err(error) = &record {
                tracing::error!("a dead letter is held up: {error}");
            }
            // The message or its group was deleted, and there is nothing to move.
            return self.moved(sequence, record.is_ok(), cx);
        };
        let group = group_name(moving.group, cx);
        let (topic, append) = if moving.is_redrive {
            let append =
                copy(record, 0, b"", &[("REDRIVEN_FROM", moving.offset.to_string().as_bytes())]);
            (names::retry_topic(&group), Append { reconsume_times: 0, ..append })
        } else {
            let reason = ("DEAD_LETTER_REASON", moving.reason.as_bytes());
            (
                names::dead_letter_topic(&group),
                copy(record, moving.deliveries as i32, b"", &[reason]),
            )
        };
        cx.append_to_group_topic(Origin::Outbox { shard: self.number, sequence }, topic, 1, append);
    }

    pub(super) fn moved(&mut self, sequence: u64, succeeded: bool, cx: &Context) {
        self.courier.busy_until = None;
        if succeeded {
            self.post(Posting::MoveConfirmed(sequence), cx);
        } else {
            self.courier.not_before.get_or_insert(cx.now.monotonic + RETRY_AFTER);
        }
    }

    pub(super) fn receive_move(
        &mut self,
        shard: u8,
        sequence: u64,
        append: &Append,
        cx: &Context,
    ) -> Answer {
        if self.decided.received.get(&shard).is_some_and(|last| *last >= sequence)
            && !Bug::MoveTwice.is_planted()
        {
            Mark::MoveRepeated.hit();
        } else {
            self.store(append, Placement::Queue, POSTING_BYTES, cx);
            self.post(Posting::MoveReceived { shard, sequence }, cx);
            self.log.insist_on_sync();
        }
        Answer::Done
    }
}

/// A copy of a message for a topic of its group, after this many more `deliveries`. It says where it
/// first came from.
fn copy(record: &Bytes, deliveries: i32, offset_id: &[u8], set: &[(&str, &[u8])]) -> Append {
    let stored = Stored::read(record);
    let message = stored.message;
    let origin = [("RETRY_TOPIC", message.topic), ("ORIGIN_MESSAGE_ID", offset_id)];
    let is_new = |(key, value): &(&str, &[u8])| {
        !value.is_empty() && properties::get(message.properties, key).is_none()
    };
    let set: Vec<_> = origin.into_iter().filter(is_new).chain(set.iter().copied()).collect();
    Append {
        queue: QueueKey { topic: stored.topic, id: 0 },
        sys_flag: message.sys_flag & sys_flag::OF_THE_BODY,
        reconsume_times: message.reconsume_times.saturating_add(deliveries),
        born_ms: message.born_ms,
        born_host: message.born_host,
        messages: [Draft::copy_of(record, &stored, &set)].into(),
        terms: None,
    }
}

fn group_name(group: GroupId, cx: &Context) -> std::sync::Arc<str> {
    cx.catalog
        .group_by_id(group)
        .expect("what a deleted group owns is dropped with it")
        .name
        .clone()
}
