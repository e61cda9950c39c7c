//! Requests about offsets: a group's, and a queue's own.

use super::exchange::{Exchange, Handled};
use super::pending::Awaits;
use crate::operation::{Answer, Inspect, Refusal, ShardOp};
use crate::store::QueueKey;
use crate::wire::code::request;

impl Exchange<'_> {
    pub(super) fn query_offset(&mut self) -> Handled {
        let or_start = self.frame.field("setZeroIfNotFound").is_none_or(|flag| flag.is_true());
        let group = self.cx.catalog.group_id_for(&self.frame.text("consumerGroup")?);
        let Some((shard, queue)) = self.named_queue()? else {
            // Whatever such a topic comes to hold is new to the group.
            return if or_start {
                self.answer_now(Answer::Offset(0))
            } else {
                Err(Refusal::NoOffset.into())
            };
        };
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_shard(shard, ShardOp::GroupOffset { caller, group, queue, or_start });
        Ok(())
    }

    pub(super) fn commit_offset(&mut self) -> Handled {
        let frame = self.frame;
        let (queue_id, offset) = (frame.number("queueId")?, frame.number::<i64>("commitOffset")?);
        let offset = u64::try_from(offset)
            .map_err(|_| Refusal::Invalid("an offset cannot be negative".into()))?;
        let topic = self.readable_topic(&frame.text("topic")?)?;
        let group = self.group(&frame.text("consumerGroup")?)?;
        let caller = (!frame.head.is_oneway()).then(|| self.caller(Awaits::Reply));
        let queue = QueueKey { topic: topic.id, id: queue_id };
        self.cx.post.ask_shard(topic.shard, ShardOp::Commit { caller, group, queue, offset });
        Ok(())
    }

    pub(super) fn inspect_queue(&mut self) -> Handled {
        let frame = self.frame;
        let question = match frame.head.code {
            request::MIN_OFFSET => Inspect::MinOffset,
            request::MAX_OFFSET => Inspect::MaxOffset,
            request::EARLIEST_STORE_TIME => Inspect::EarliestTime,
            _ if frame
                .text("boundaryType")
                .is_ok_and(|boundary| boundary.eq_ignore_ascii_case("upper")) =>
            {
                Inspect::LastAt(frame.number("timestamp")?)
            }
            _ => Inspect::FirstAt(frame.number("timestamp")?),
        };
        let Some((shard, queue)) = self.named_queue()? else {
            let is_time = matches!(question, Inspect::EarliestTime);
            return self.answer_now(if is_time { Answer::Time(None) } else { Answer::Offset(0) });
        };
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_shard(shard, ShardOp::Inspect(caller, queue, question));
        Ok(())
    }

    /// The request's queue and its shard, if the topic exists.
    fn named_queue(&self) -> Result<Option<(u8, QueueKey)>, crate::wire::BadField> {
        let id = self.frame.number("queueId")?;
        let topic = self.topic(&self.frame.text("topic")?);
        Ok(topic.map(|topic| (topic.shard, QueueKey { topic: topic.id, id })))
    }

    pub(super) fn answer_now(&mut self, answer: Answer) -> Handled {
        if !self.frame.head.is_oneway() {
            self.connection.reply(self.frame.head, answer, self.cx);
        }
        Ok(())
    }
}
