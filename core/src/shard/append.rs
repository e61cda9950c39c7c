//! Sends: giving messages their offsets and appending them.

use super::Shard;
use crate::Map;
use crate::catalog::Topic;
use crate::context::Context;
use crate::operation::{Answer, Append, Caller, Draft, Refusal};
use crate::probe::Mark;
use crate::store::{MESSAGE_PREFIX_BYTES, QueueKey};
use crate::wire::Record;
use crate::wire::code::perm;

/// Each queue's end, counting messages that are not committed yet.
pub(super) type NextOffsets = Map<QueueKey, u64>;

impl Shard {
    pub(super) fn append(&mut self, caller: Caller, append: &Append, cx: &mut Context) {
        let topic = match self.admit(append.queue, cx) {
            Ok(topic) => topic,
            Err(refusal) => return cx.post.answer(caller, Err(refusal)),
        };
        let archive = &self.applied.archive;
        let next = self
            .next_offsets
            .entry(append.queue)
            .or_insert_with(|| archive.offsets(append.queue).end);
        let first_offset = *next;
        *next += append.messages.len() as u64;

        let shared = Record {
            queue_id: append.queue.id.into(),
            sys_flag: append.sys_flag,
            born_ms: append.born_ms,
            born_host: append.born_host,
            store_ms: cx.now.wall_ms,
            reconsume_times: append.reconsume_times,
            topic: topic.name.as_bytes(),
            ..Record::EMPTY
        };
        let len = |draft: &Draft| {
            MESSAGE_PREFIX_BYTES + shared.encoded_len() + draft.body.len() + draft.properties.len()
        };
        self.log.reserve(append.messages.iter().map(len).sum(), cx.now);
        let locators = (first_offset..).zip(&append.messages).map(|(queue_offset, draft)| {
            let Draft { flag, body, body_crc, properties, tag_hash } = draft;
            let mut record = Record {
                queue_offset,
                flag: *flag,
                body,
                body_crc: *body_crc,
                properties,
                ..shared
            };
            self.log.append_message(topic.id, *tag_hash, &mut record);
            record.locator
        });
        let answer = Answer::Appended {
            queue_id: append.queue.id,
            first_offset,
            locators: locators.collect(),
        };
        self.answer_after_commit(caller, answer, cx);
    }

    fn admit<'a>(&self, queue: QueueKey, cx: &'a Context) -> Result<&'a Topic, Refusal> {
        let topic = topic_of(queue, cx)?;
        if topic.settings.perm & perm::WRITE == 0 {
            return Err(Refusal::Forbidden(format!("the topic {} is not writable", topic.name)));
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
        Ok(topic)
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
