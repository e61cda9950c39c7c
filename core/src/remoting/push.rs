//! Requests from the broker to a client, and the client's answers.

use std::time::Duration;

use bytes::Bytes;

use super::Connection;
use crate::context::Context;
use crate::message::Notable;
use crate::operation::{Answer, Caller, Push, Receipt, Refusal, ShardOp};
use crate::wire::code::{reply, request};
use crate::wire::{Frame, FrameWriter, Head, OffsetId, Record};
use crate::{Map, Moment};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Requests that the client has yet to answer.
#[derive(Debug, Default)]
pub(super) struct Calls {
    waiting: Map<i32, Call>,
    /// Oneway requests all have 0, since Go clients answer those too.
    last_opaque: i32,
}

#[derive(Debug)]
struct Call {
    caller: Caller,
    until: Moment,
    /// The caller gets the client's answer, and not only whether it took a reply.
    consults: bool,
}

impl Calls {
    pub(super) fn answered(&mut self, frame: &Frame, cx: &mut Context) {
        let Some(call) = self.waiting.swap_remove(&frame.head.opaque) else { return };
        // The sender of a reply is answered as for a send, though nothing was stored.
        let receipt = Receipt { queue_id: 0, first_offset: 0, locators: [0].into() };
        let result = match frame.head.code {
            reply::SUCCESS if call.consults => Ok(Answer::Said(Bytes::copy_from_slice(frame.body))),
            reply::SUCCESS => Ok(Answer::Appended(receipt)),
            code => Err(failure(call.consults, &format!("refused it with code {code}"))),
        };
        cx.post.answer(call.caller, result);
    }

    /// Gives up on those that are overdue, or on all.
    pub(super) fn give_up(&mut self, all: bool, cx: &mut Context) {
        self.waiting.retain(|_, call| {
            let keep = !all && cx.now.monotonic < call.until;
            if !keep {
                undeliverable(call.caller, call.consults, cx);
            }
            keep
        });
    }

    /// The `opaque` of a new request.
    fn start(&mut self, caller: Caller, consults: bool, now: Moment) -> i32 {
        self.last_opaque = self.last_opaque % i32::MAX + 1;
        self.waiting
            .insert(self.last_opaque, Call { caller, until: now + ANSWER_TIMEOUT, consults });
        self.last_opaque
    }
}

/// Tells whoever wanted a client to get `push` that it will not.
pub(super) fn dropped(push: &Push, cx: &mut Context) {
    match *push {
        Push::Reply(caller, _) => undeliverable(caller, false, cx),
        Push::Consult(caller, _) => undeliverable(caller, true, cx),
        Push::Check { shard, locator, .. } => {
            cx.post.ask_shard(shard, ShardOp::Checked { locator, was_sent: false })
        }
        // The client also rebalances by its timer, and hears of a reset when it pulls.
        Push::Rebalance(_) | Push::Reposition { .. } => {}
    }
}

fn undeliverable(caller: Caller, consults: bool, cx: &mut Context) {
    cx.post.answer(caller, Err(failure(consults, "did not take it")));
}

fn failure(consults: bool, how: &str) -> Refusal {
    let client = if consults { "was to get the request" } else { "waits for the reply" };
    Refusal::Failed(format!("the client that {client} {how}"))
}

impl Connection {
    pub(super) fn push(&mut self, push: Push, cx: &mut Context) {
        let oneway = |code| Head::request(code, 0).oneway().by_broker();
        match push {
            Push::Rebalance(group) => {
                FrameWriter::new(self.outbox.buffer(), oneway(request::MEMBERS_CHANGED))
                    .text("consumerGroup", &*group)
                    .end();
            }
            Push::Check { message, token, shard, locator } => {
                cx.post.ask_shard(shard, ShardOp::Checked { locator, was_sent: true });
                let (record, broker_name) =
                    (parsed(&message), cx.broker_name(cx.shape.broker_of(shard)));
                let (id, topic) =
                    (Notable::find(record.properties).unique_key.unwrap_or_default(), record.topic);
                let offset_id = OffsetId { store_host: self.store_host, locator: record.locator };
                self.reply_with_messages(
                    oneway(request::CHECK_TRANSACTION),
                    vec![message.clone()],
                    |frame| {
                        frame
                            .number("commitLogOffset", record.locator)
                            .number("tranStateTableOffset", token)
                            .text("msgId", id)
                            .text("transactionId", id)
                            .field("offsetMsgId", |out| offset_id.encode(out))
                            .text("topic", topic)
                            .text("bname", broker_name)
                    },
                );
            }
            Push::Consult(caller, consultation) => {
                let opaque = self.calls.start(caller, true, cx.now.monotonic);
                self.consult(opaque, *consultation, cx);
            }
            Push::Reposition { group, topic, offsets, language } => {
                self.reposition((group, topic), &offsets, language, cx)
            }
            Push::Reply(caller, message) => {
                let (opaque, record) =
                    (self.calls.start(caller, false, cx.now.monotonic), parsed(&message));
                FrameWriter::new(
                    self.outbox.buffer(),
                    Head::request(request::PUSH_REPLY, opaque).by_broker(),
                )
                .text("producerGroup", "CLIENT_INNER_PRODUCER")
                .text("topic", record.topic)
                .text("defaultTopic", crate::catalog::names::TEMPLATE_TOPIC)
                .number("defaultTopicQueueNums", 4)
                .number("queueId", record.queue_id)
                .number("sysFlag", record.sys_flag & crate::wire::sys_flag::OF_THE_BODY)
                .number("bornTimestamp", record.born_ms)
                .number("flag", record.flag)
                .text("properties", record.properties)
                .number("reconsumeTimes", 0)
                .text("bornHost", record.born_host.to_string())
                .text("storeHost", self.store_host.to_string())
                .number("storeTimestamp", record.store_ms)
                .end_with(record.body);
            }
        }
    }
}

fn parsed(message: &Bytes) -> Record<'_> {
    Record::parse(&mut &message[..]).expect("the broker encoded it")
}
