//! Requests about single messages: retries, transactions, recall, pop and look-up.

use std::ops::RangeInclusive;
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use serde_json::json;

use super::{Call, call, with_body};
use crate::wire::body::{MessageQueue, Subscription};
use crate::wire::code::request;
use crate::wire::{FrameWriter, sys_flag};

/// Gives a message that failed back to its group. At `delay_level` 0 the broker chooses the delay,
/// and below that the message becomes a dead letter at once.
pub fn send_back(group: &str, locator: u64, delay_level: i32) -> impl Call {
    call(request::SEND_BACK, move |frame| {
        frame
            .text("group", group)
            .number("offset", locator)
            .number("delayLevel", delay_level)
            .end();
    })
}

/// Decides a transaction. `token` is the offset in the reply to its half message.
pub fn end_transaction(producer_group: &str, locator: u64, token: u64, commit: bool) -> impl Call {
    let decision = if commit { sys_flag::COMMITTED } else { sys_flag::ROLLED_BACK };
    call(request::END_TRANSACTION, move |frame| {
        frame
            .text("producerGroup", producer_group)
            .number("commitLogOffset", locator)
            .number("tranStateTableOffset", token)
            .number("commitOrRollback", decision)
            .end();
    })
}

/// Takes a timer back, by the handle in the reply to its send.
pub fn recall(topic: &str, handle: &str) -> impl Call {
    call(request::RECALL, move |frame| {
        frame.text("topic", topic).text("recallHandle", handle).end();
    })
}

/// The topic and the broker name that a timer's handle is of.
pub fn recall_target(handle: &str) -> Option<(String, String)> {
    let words = String::from_utf8(BASE64_URL_SAFE.decode(handle).ok()?).ok()?;
    let mut words = words.strip_prefix("v1 ")?.split(' ');
    Some((words.next()?.into(), words.next()?.into()))
}

/// Finds the newest messages that have a key or an id, among those stored within `times_ms`.
pub fn query_by_key(
    topic: &str,
    key: &str,
    times_ms: RangeInclusive<i64>,
    max_messages: u32,
) -> impl Call {
    call(request::QUERY_BY_KEY, move |frame| {
        frame
            .text("topic", topic)
            .text("key", key)
            .number("maxNum", max_messages)
            .number("beginTimestamp", *times_ms.start())
            .number("endTimestamp", *times_ms.end())
            .end();
    })
}

/// Reads the message at a locator.
pub fn view_message(locator: u64) -> impl Call {
    call(request::VIEW_MESSAGE, move |frame| frame.number("offset", locator).end())
}

/// Takes messages from any queue of a topic, and hides them from the rest of the group for a while.
/// Read with [`popped`](crate::client::Reply::popped).
#[derive(Debug, Clone, Copy)]
pub struct Pop<'a> {
    /// The consumer's group.
    pub group: &'a str,
    /// The topic and the filter.
    pub subscription: &'a Subscription,
    /// The most messages wanted, up to 32.
    pub max_messages: u32,
    /// How long they stay hidden.
    pub invisible: Duration,
    /// How long the broker may wait for a message.
    pub hold: Duration,
    /// The time by the client's clock, from which RocketMQ counts that wait.
    pub born_ms: i64,
    /// Whether a new group starts at the beginning, and not at the end.
    pub from_first: bool,
    /// With it the pop is ordered, and another with the same id gets the same messages again.
    pub attempt: Option<&'a str>,
}

impl Call for Pop<'_> {
    fn code(&self) -> i32 {
        request::POP
    }

    fn write(self, frame: FrameWriter<'_>) {
        let frame = frame
            .text("consumerGroup", self.group)
            .text("topic", &self.subscription.topic)
            .text("queueId", "-1")
            .number("maxMsgNums", self.max_messages)
            .number("invisibleTime", self.invisible.as_millis())
            .number("pollTime", self.hold.as_millis())
            .number("bornTime", self.born_ms)
            .number("initMode", u8::from(!self.from_first))
            .text("expType", &self.subscription.expression_type)
            .text("exp", &self.subscription.sub_string);
        match self.attempt {
            Some(attempt) => frame.text("order", "true").text("attemptId", attempt).end(),
            None => frame.end(),
        }
    }
}

/// What a broker knows one delivery of a popped message by. Gantry needs only its offset and time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct PopHandle {
    /// Its place in its queue.
    pub offset: u64,
    /// The `popTime` of the last reply about it.
    pub pop_ms: i64,
    pub(in crate::client) first_offset: u64,
    pub(in crate::client) invisible_ms: u64,
    pub(in crate::client) revive_queue: u32,
    /// 1 or 2 if RocketMQ has moved it to a retry topic, of which it has two spellings.
    pub(in crate::client) retry_mark: u8,
}

impl PopHandle {
    /// Reads the property `POP_CK`, which also has the queue's id.
    pub(in crate::client) fn parse(text: &[u8]) -> Option<(Self, i32)> {
        let words: Vec<_> = str::from_utf8(text).ok()?.split(' ').collect();
        let [first_offset, pop_ms, invisible_ms, revive_queue, retry_mark, _, queue_id, offset] =
            words[..]
        else {
            return None;
        };
        let handle = Self {
            offset: offset.parse().ok()?,
            pop_ms: pop_ms.parse().ok()?,
            first_offset: first_offset.parse().ok()?,
            invisible_ms: invisible_ms.parse().ok()?,
            revive_queue: revive_queue.parse().ok()?,
            retry_mark: retry_mark.parse().ok()?,
        };
        Some((handle, queue_id.parse().ok()?))
    }
}

/// A message that was popped.
#[derive(Debug, Clone, Copy)]
pub struct Popped<'a> {
    /// The group that popped it.
    pub group: &'a str,
    /// Its queue.
    pub queue: &'a MessageQueue,
    /// Its delivery.
    pub handle: PopHandle,
}

impl<'a> Popped<'a> {
    /// The message at an offset, as Gantry knows it.
    pub fn at(group: &'a str, queue: &'a MessageQueue, offset: u64, pop_ms: i64) -> Self {
        let handle = PopHandle { offset, pop_ms, first_offset: offset, ..PopHandle::default() };
        Self { group, queue, handle }
    }

    /// Says that the group is done with it.
    pub fn ack(self) -> impl Call + use<'a> {
        call(request::ACK, move |frame| self.name(frame).end())
    }

    /// Says so to Gantry for it and for those at the `later` offsets, which the same pop brought.
    pub fn ack_with(self, later: &[u64]) -> impl Call + use<> {
        let Self { group, queue, handle: PopHandle { offset, pop_ms, .. } } = self;
        let mut bits = vec![1u8];
        for bit in later.iter().map(|later| (later - offset) as usize) {
            bits.resize(bits.len().max(bit / 8 + 1), 0);
            bits[bit / 8] |= 1 << (bit % 8);
        }
        let acks = json!([{
            "c": group, "t": queue.topic, "r": "0", "q": queue.queue_id, "so": offset,
            "pt": pop_ms, "b": BASE64_STANDARD.encode(bits),
        }]);
        with_body(request::BATCH_ACK, json!({ "brokerName": queue.broker_name, "acks": acks }))
    }

    /// Hides it for this long from now on. If `forgive`, its last delivery is not counted. Read with
    /// [`hidden`](crate::client::Reply::hidden).
    pub fn hide(self, invisible: Duration, forgive: bool) -> impl Call + use<'a> {
        call(request::CHANGE_INVISIBLE_TIME, move |frame| {
            self.name(frame)
                .number("invisibleTime", invisible.as_millis())
                .text("suspend", forgive.to_string())
                .end();
        })
    }

    fn name(self, frame: FrameWriter<'_>) -> FrameWriter<'_> {
        let Self { group, queue: MessageQueue { topic, broker_name, queue_id }, handle } = self;
        let PopHandle { offset, pop_ms, first_offset, invisible_ms, revive_queue, retry_mark } =
            handle;
        let frame = match retry_mark {
            0 => frame.text("topic", topic),
            1 => frame.text("topic", format!("%RETRY%{group}_{topic}")),
            _ => frame.text("topic", format!("%RETRY%{group}+{topic}")),
        };
        let timing = format_args!("{first_offset} {pop_ms} {invisible_ms} {revive_queue}");
        frame
            .number("queueId", *queue_id)
            .text("consumerGroup", group)
            .number("offset", offset)
            .text("extraInfo", format!("{timing} {retry_mark} {broker_name} {queue_id} {offset}"))
    }
}
