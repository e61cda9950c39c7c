//! Requests about single stored messages: looking them up, sending them back, and deciding their
//! transactions.

use super::exchange::{Exchange, Halt, Handled};
use super::pending::Awaits;
use crate::catalog::names;
use crate::operation::{Decision, Refusal, Search, SendBack, ShardOp};
use crate::store::shard_of;
use crate::wire::SHORT_TOPIC_BYTES;
use crate::wire::{OffsetId, sys_flag};

/// As RocketMQ's, which its tools are written for.
const MAX_FOUND_BY_KEY: usize = 64;

/// Release 5.0.0, before which no client reads the longer length of a topic's name.
const LONG_TOPIC_VERSION: i32 = 413;

impl Exchange<'_> {
    pub(super) fn query_by_key(&mut self) -> Handled {
        let frame = self.frame;
        if frame.text("indexType").is_ok_and(|kind| !matches!(&*kind, "" | "K" | "U")) {
            return Err(Refusal::Unsupported(
                "messages are indexed by their keys and ids, not by their tags".into(),
            )
            .into());
        }
        let topic = self.topic(&frame.text("topic")?).ok_or(Refusal::NoSuchKey)?;
        let search = Search {
            topic: topic.id,
            key: frame.text("key")?.into(),
            times_ms: frame.number("beginTimestamp")?..=frame.number("endTimestamp")?,
            max_messages: frame.number::<usize>("maxNum")?.clamp(1, MAX_FOUND_BY_KEY),
        };
        let (shard, caller) = (topic.shard, self.caller(Awaits::Reply));
        self.cx.post.ask_shard(shard, ShardOp::Search(caller, Box::new(search)));
        Ok(())
    }

    pub(super) fn view_message(&mut self) -> Handled {
        let (shard, locator) = self.locator("offset")?;
        let topic =
            self.frame.text("topic").ok().filter(|topic| !topic.is_empty()).map(String::from);
        let caller = self.caller(Awaits::Reply);
        let principal = Box::new(self.connection.principal.clone());
        self.cx.post.ask_shard(shard, ShardOp::View { caller, locator, topic, principal });
        Ok(())
    }

    pub(super) fn send_back(&mut self) -> Handled {
        let (frame, (shard, locator)) = (self.frame, self.locator("offset")?);
        let (delay_level, max_retries) =
            (frame.number("delayLevel")?, frame.optional_number("maxReconsumeTimes")?);
        let name = frame.text("group")?;
        // Refused, the client keeps the message and tries it again by itself.
        if delay_level >= 0
            && frame.head.version < LONG_TOPIC_VERSION
            && names::retry_topic(&name).len() > SHORT_TOPIC_BYTES
        {
            return Err(Refusal::BadMessage(format!(
                "this client cannot read a retry topic whose name is over {SHORT_TOPIC_BYTES} bytes"
            ))
            .into());
        }
        let (group, mut offset_id) = (self.group(&name)?, Vec::new());
        OffsetId { store_host: self.connection.store_host, locator }.encode(&mut offset_id);
        let caller = self.caller(Awaits::Reply);
        let principal = self.connection.principal.clone();
        let back = SendBack { locator, group, delay_level, max_retries, offset_id, principal };
        self.cx.post.ask_shard(shard, ShardOp::SendBack(caller, Box::new(back)));
        Ok(())
    }

    pub(super) fn end_transaction(&mut self) -> Handled {
        let frame = self.frame;
        let commit = match frame.number("commitOrRollback")? {
            sys_flag::COMMITTED => true,
            sys_flag::ROLLED_BACK => false,
            // The producer does not know yet, and will be asked again.
            0 => return self.succeed(b""),
            other => {
                return Err(Refusal::Invalid(format!(
                    "{other} is neither commit (8), rollback (12) nor unknown (0)"
                ))
                .into());
            }
        };
        let (shard, locator) = self.locator("commitLogOffset")?;
        let (token, producer_group) =
            (frame.number("tranStateTableOffset")?, frame.text("producerGroup")?.into());
        let (caller, principal) = (self.caller(Awaits::Reply), self.connection.principal.clone());
        self.cx.post.ask_shard(
            shard,
            ShardOp::EndTransaction(
                caller,
                Box::new(Decision { locator, token, producer_group, commit, principal }),
            ),
        );
        Ok(())
    }

    /// A locator and its shard. Whether a message starts there is for the shard to say.
    fn locator(&self, field: &'static str) -> Result<(u8, u64), Halt> {
        let locator = self.frame.number::<i64>(field)? as u64;
        let shard = Some(shard_of(locator))
            .filter(|shard| self.cx.shape.shards().any(|ours| u64::from(ours) == *shard));
        Ok((shard.ok_or_else(|| Refusal::no_message(locator))? as u8, locator))
    }
}
