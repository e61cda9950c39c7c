//! Pulls, for push, pull and lite pull consumers alike.

use std::time::Duration;

use super::Connection;
use super::exchange::{Exchange, Handled};
use super::pending::{Awaits, Requests};
use crate::context::Context;
use crate::operation::{Caller, Found, Pull, Pulled, Refusal, ShardOp, Wish};
use crate::probe::Mark;
use crate::store::QueueKey;
use crate::wire::code::{pull_flag, reply};
use crate::wire::{Head, Language};
use crate::{ConnectionId, crowding};

/// Pulls that are not held may still be waiting for the disk.
const MAX_PULLS_OVER_LIMIT: usize = 4096;

const MAX_MESSAGES: usize = 1024;
const DEFAULT_BYTES: usize = 1024 * 1024;
const MAX_BYTES: usize = 4 * 1024 * 1024;

/// A pull whose messages were dropped because earlier replies had not been taken.
#[derive(Debug)]
pub(super) struct Deferred {
    head: Head,
    shard: u8,
    pull: Box<Pull>,
    reply_bytes: usize,
}

impl Exchange<'_> {
    pub(super) fn pull(&mut self) -> Handled {
        let frame = self.frame;
        let (group_name, topic_name) = (frame.text("consumerGroup")?, frame.text("topic")?);
        let (queue_id, offset) = (frame.number("queueId")?, frame.number::<i64>("queueOffset")?);
        let flags: i32 = frame.number("sysFlag")?;
        let max_messages = frame.number::<usize>("maxMsgNums")?.clamp(1, MAX_MESSAGES);
        let max_bytes = frame.optional_number::<i64>("maxMsgBytes")?.filter(|bytes| *bytes > 0);
        let hold_ms = frame
            .optional_number::<i64>("suspendTimeoutMillis")?
            .filter(|_| flags & pull_flag::HOLD != 0);
        let commit = frame
            .optional_number::<i64>("commitOffset")?
            .filter(|_| flags & pull_flag::COMMIT != 0);
        let may_hold = self.admit_pull()?;
        let topic = self.readable_topic(&topic_name)?;
        let group = self.group(&group_name)?;
        let queue = QueueKey { topic: topic.id, id: queue_id };

        let filter = if flags & pull_flag::SUBSCRIPTION != 0 {
            let text = |key| frame.text(key).unwrap_or_default();
            let (language, expression) = (text("expressionType"), text("subscription"));
            // Go's pull consumer calls any filter a tag here, and only its heartbeat knows better.
            let logged = self.cx.catalog.subscription(group, &topic_name).map(|it| &it.expression);
            let same =
                logged.filter(|it| frame.head.language == Language::Go && it.text == expression);
            self.cx.filters.parse(same.map_or(&language, |it| &it.language), &expression)?
        } else {
            let version = frame.optional_number("subVersion")?.unwrap_or(0);
            let Some(filter) = self.subscribed_filter(&group_name, group, &topic_name, version)?
            else {
                return Ok(());
            };
            filter
        };
        if let Some(offset) = commit.and_then(|offset| u64::try_from(offset).ok()) {
            self.cx
                .post
                .ask_shard(topic.shard, ShardOp::Commit { caller: None, group, queue, offset });
        }
        let wish = Wish {
            filter,
            may_hold,
            max_messages,
            max_bytes: max_bytes.map_or(DEFAULT_BYTES, |bytes| MAX_BYTES.min(bytes as usize)),
            hold: Duration::from_millis(hold_ms.unwrap_or(0).max(0) as u64),
        };
        let pull = Pull {
            group,
            broadcast: self.connection.subscriptions.is_broadcast(&group_name),
            queue,
            offset,
            wish,
        };
        let caller = self.caller(Awaits::Pull(topic.shard, Box::new(pull.clone())));
        self.cx.post.ask_shard(topic.shard, ShardOp::Pull(caller, pull));
        Ok(())
    }

    /// Tells whether another pull or pop may be held.
    pub(super) fn admit_pull(&self) -> Result<bool, Refusal> {
        let limit = self.cx.config.limits.held_pulls;
        if self.requests.pulls() >= self.cx.share_of(limit) + MAX_PULLS_OVER_LIMIT {
            return Err(Refusal::too_many_pulls(limit));
        }
        Ok(self.requests.pulls() < self.cx.share_of(limit))
    }
}

impl Connection {
    pub(super) fn reply_to_pull(
        &mut self,
        head: Head,
        shard: u8,
        mut pull: Box<Pull>,
        pulled: Pulled,
        cx: &Context,
    ) {
        let Pulled { found, next, offsets } = pulled;
        let (code, messages) = match found {
            Found::Messages(messages) => {
                let reply_bytes = messages.iter().map(|message| message.len()).sum();
                // Held pulls wake whether or not their client is reading.
                if self.room_for_messages(cx) == 0
                    || !crowding::admits(cx.unsent_bytes, reply_bytes, &cx.config)
                {
                    Mark::PullDeferredForSlowReader.hit();
                    pull.wish.hold = Duration::ZERO;
                    return self.deferred.push_back(Deferred { head, shard, pull, reply_bytes });
                }
                (reply::SUCCESS, messages)
            }
            Found::NothingNew => (reply::PULL_NOT_FOUND, Vec::new()),
            Found::NoMatch => (reply::PULL_RETRY_IMMEDIATELY, Vec::new()),
            Found::OutOfRange => (reply::PULL_OFFSET_MOVED, Vec::new()),
        };
        self.reply_with_messages(head.reply(code), messages, |frame| {
            frame
                .number("nextBeginOffset", next)
                .number("minOffset", offsets.start)
                .number("maxOffset", offsets.end)
                .number("suggestWhichBrokerId", 0)
        });
    }

    /// The size of its next deferred reply, if it has taken all others.
    pub(super) fn awaited_room(&self) -> Option<usize> {
        self.deferred.front().filter(|_| self.outbox.len() == 0).map(|next| next.reply_bytes)
    }

    /// Asks again for as many deferred pulls as there is room for.
    pub(super) fn repeat_deferred(
        &mut self,
        id: ConnectionId,
        requests: &mut Requests,
        cx: &mut Context,
    ) {
        // Half, since those asked for at the last call may not have been answered yet.
        let mut room =
            if self.outbox.len() == 0 { self.room_for_messages(cx).div_ceil(2) } else { 0 };
        while room > 0
            && let Some(Deferred { head, shard, pull, reply_bytes }) = self.deferred.pop_front()
        {
            room = room.saturating_sub(reply_bytes);
            let slot = requests.start(id, self, head, Awaits::Pull(shard, pull.clone()));
            let caller = Caller::new(cx.peer(id), slot);
            cx.post.ask_shard(shard, ShardOp::Pull(caller, *pull));
        }
    }

    /// How many more bytes of messages may be queued. Any room admits a whole reply.
    fn room_for_messages(&self, cx: &Context) -> usize {
        let per_connection = 2 * cx.config.sizes.unsent_bytes;
        let is_crowded = crowding::is_crowded(cx.unsent_bytes, &cx.config);
        if is_crowded { 1 } else { per_connection }.saturating_sub(self.outbox.len())
    }
}
