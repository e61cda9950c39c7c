//! Storing messages: in their queues, or to wait for a time or a decision.

use std::sync::Arc;

use super::ledger::{Posting, SendId, Sent};
use super::transactions::MAX_UNDECIDED;
use super::{AfterCommit, Shard, clock};
use crate::Map;
use crate::catalog::{Topic, names};
use crate::context::Context;
use crate::message::Draft;
use crate::operation::{Answer, Append, Delay, Origin, Receipt, Refusal, Terms};
use crate::probe::{Bug, Mark};
use crate::store::{Due, Placement, QueueKey, Stored, Wrapping};
use crate::wire::code::perm;
use crate::wire::{Record, sys_flag};

/// Room in an entry for the postings that must commit together with a message, ids aside.
pub(super) const POSTING_BYTES: usize = 1024;

/// Send-backs are small requests for large writes, so connections' limits do not bound them.
const MAX_UNWRITTEN_FOR_SEND_BACK: usize = 64 * 1024 * 1024;

/// Each queue's end, counting messages that are not committed yet.
pub(super) type NextOffsets = Map<QueueKey, u64>;

impl Shard {
    #[inline]
    pub(super) fn append(&mut self, origin: Origin, append: &Append, cx: &mut Context) {
        let stored = self.admit(origin, append, cx).map(|()| match (&append.terms, origin) {
            (_, Origin::Outbox { shard, sequence }) => {
                self.receive_move(shard, sequence, append, cx)
            }
            (Some(terms), _) => Answer::Appended(self.store_on_terms(append, terms, cx)),
            (None, _) => Answer::Appended(self.store(append, Placement::Queue, 0, cx)),
        });
        match stored {
            Ok(answer) => self.after_commit(AfterCommit::Answer(origin, answer), cx),
            Err(refusal) => cx.post.answer_origin(origin, Err(refusal)),
        }
    }

    /// Appends the messages of an admitted request. `extra_bytes` of further records will fit the
    /// same entry.
    #[inline]
    pub(super) fn store(
        &mut self,
        append: &Append,
        placement: Placement,
        extra_bytes: usize,
        cx: &Context,
    ) -> Receipt {
        let topic = cx.catalog.topic_by_id(append.queue.topic).expect("it was admitted");
        let is_half = matches!(placement, Placement::Half(_));
        let shared = Record {
            queue_id: append.queue.id.into(),
            sys_flag: append.sys_flag | if is_half { sys_flag::PREPARED } else { 0 },
            born_ms: append.born_ms,
            born_host: append.born_host,
            reconsume_times: append.reconsume_times,
            topic: topic.name.as_bytes(),
            ..Record::EMPTY
        };
        let parts =
            append.messages.iter().map(|Draft { flag, body, body_crc, properties, hashes }| {
                let wrapping = Wrapping {
                    placement,
                    topic: topic.id,
                    tag_hash: hashes.tag,
                    key_hashes: &hashes.keys,
                };
                (wrapping, Record { flag: *flag, body, body_crc: *body_crc, properties, ..shared })
            });
        let len: usize =
            parts.clone().map(|(wrapping, record)| wrapping.record_len(record.encoded_len())).sum();
        self.log.reserve(len + extra_bytes, cx.now);
        self.meters.note_stored(topic.id, append.messages.len(), len, cx.now.wall_ms);
        let mut receipt =
            Receipt { queue_id: append.queue.id, first_offset: 0, locators: Default::default() };
        for (wrapping, mut record) in parts {
            self.write(&wrapping, &mut record, cx);
            if receipt.locators.is_empty() {
                receipt.first_offset = record.queue_offset;
            }
            receipt.locators.push(record.locator);
        }
        receipt
    }

    /// Appends a stored message again, in room that was reserved, unless its topic has gone.
    pub(super) fn store_again(
        &mut self,
        stored: &Stored,
        mut record: Record,
        placement: Placement,
        cx: &Context,
    ) {
        if let Some(topic) = cx.catalog.topic_by_id(stored.topic) {
            // Its queue may have been taken away while it waited.
            record.queue_id %= u32::from(topic.settings.queues().max(1));
            let key_hashes: smallvec::SmallVec<u32, 4> = stored.key_hashes().collect();
            let wrapping = Wrapping {
                placement,
                topic: stored.topic,
                tag_hash: stored.tag_hash,
                key_hashes: &key_hashes,
            };
            self.write(&wrapping, &mut record, cx);
        }
    }

    /// Gives a message its time, its offset if it goes to its queue, and its locator.
    #[inline]
    fn write(&mut self, wrapping: &Wrapping, record: &mut Record, cx: &Context) {
        record.store_ms = cx.now.wall_ms;
        if wrapping.placement == Placement::Queue {
            let (queue, archive) = (
                QueueKey { topic: wrapping.topic, id: record.queue_id as u16 },
                &self.applied.archive,
            );
            let next = self.next_offsets.entry(queue).or_insert_with(|| archive.offsets(queue).end);
            (record.queue_offset, *next) = (*next, *next + 1);
        }
        self.log.append_message(wrapping, record);
        if let Placement::Timer(due) = wrapping.placement {
            self.scheduler.note_appended(due.clock_ms, self.log.end());
        }
    }

    fn store_on_terms(&mut self, append: &Append, terms: &Terms, cx: &mut Context) -> Receipt {
        let clock_ms = self.clock_ms(cx);
        let window =
            cx.catalog.topic_by_id(append.queue.topic).and_then(|topic| topic.policy.deduplication);
        let id = terms.unique_key.as_ref().zip(window).map(|(unique_key, window)| {
            let bodies_crc = append
                .messages
                .iter()
                .fold(0, |sum: u32, draft| sum.rotate_left(1) ^ draft.body_crc);
            (
                SendId { topic: append.queue.topic, unique_key: unique_key.clone(), bodies_crc },
                window,
            )
        });
        let ledger = if Bug::DeduplicateOnlyCommitted.is_planted() {
            &self.applied.state.ledger
        } else {
            &self.decided
        };
        if let Some(receipt) = id.as_ref().and_then(|(id, _)| ledger.receipt(id, clock_ms)) {
            Mark::DuplicateSend.hit();
            return receipt.clone();
        }
        let due = match terms.delay {
            None => Due::default(),
            Some(Delay::For(wait)) => Due { clock_ms: clock::after(clock_ms, wait), wall_ms: 0 },
            Some(Delay::UntilMs(wall_ms)) => {
                Due { clock_ms: clock_ms + (wall_ms - cx.now.wall_ms), wall_ms }
            }
        };
        let id_bytes =
            id.as_ref().map_or(0, |(id, _)| 2 * id.unique_key.len() + 9 * append.messages.len());
        let receipt = match &terms.transaction {
            Some(transaction) => {
                self.store_half(append, transaction, due, clock_ms, POSTING_BYTES + id_bytes, cx)
            }
            None => {
                self.store(append, self.placement_for(due, clock_ms), POSTING_BYTES + id_bytes, cx)
            }
        };
        if let Some((id, window)) = id {
            let until_ms = clock::after(clock_ms, window);
            self.post(
                Posting::Sent(Arc::new(Sent {
                    id,
                    at_ms: clock_ms,
                    until_ms,
                    receipt: receipt.clone(),
                })),
                cx,
            );
        }
        receipt
    }

    fn admit(&self, origin: Origin, append: &Append, cx: &Context) -> Result<(), Refusal> {
        let topic = topic_of(append.queue, cx)?;
        // What was accepted before must still reach its consumers, so it may use the reserve.
        if !matches!(origin, Origin::Client(_)) {
            return match self.log.buffered_bytes() > MAX_UNWRITTEN_FOR_SEND_BACK {
                _ if self.room.is_exhausted() => Err(Refusal::disk_full()),
                true => Err(Refusal::overloaded()),
                false => Ok(()),
            };
        }
        if topic.settings.perm & perm::WRITE == 0 {
            return Err(Refusal::Forbidden(format!("the topic {} is not writable", topic.name)));
        }
        if cx.catalog.tuning().permission(topic.broker) & perm::WRITE == 0
            && !names::is_group_topic(&topic.name)
        {
            return Err(Refusal::Forbidden("the broker's brokerPermission allows no sends".into()));
        }
        if self.decided.halves.len() >= MAX_UNDECIDED
            && append.terms.as_ref().is_some_and(|terms| terms.transaction.is_some())
        {
            return Err(Refusal::Unavailable(format!(
                "the shard has reached its limit of {MAX_UNDECIDED} undecided transactions"
            )));
        }
        if self.room.is_full() {
            Mark::SendRefusedDiskFull.hit();
            return Err(Refusal::disk_full());
        }
        if self.store_bytes(cx) >= self.budget.data_bytes {
            Mark::SendRefusedAtBudget.hit();
            return Err(Refusal::Unavailable(format!(
                "the store is full: it has reached its disk budget of {} bytes",
                self.budget.total_bytes
            )));
        }
        Ok(())
    }
}

/// The topic of a queue that a request names, unless either has gone since.
pub(super) fn topic_of(queue: QueueKey, cx: &Context) -> Result<&Topic, Refusal> {
    let topic = cx.catalog.topic_by_id(queue.topic);
    let topic = topic.ok_or_else(|| Refusal::NoTopic("the topic was deleted".into()))?;
    match topic.settings.queues() {
        queues if queue.id < queues => Ok(topic),
        queues => Err(Refusal::Invalid(format!(
            "the topic {} has {queues} queues, so no queue {}",
            topic.name, queue.id
        ))),
    }
}
