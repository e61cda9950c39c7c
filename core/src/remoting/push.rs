//! Requests from the broker to a client, and the client's answers.

use std::time::Duration;

use bytes::Bytes;

use super::Connection;
use crate::context::Context;
use crate::message::Notable;
use crate::operation::{Answer, Caller, Push, Receipt, Refusal, ShardOp};
use crate::wire::code::{reply, request};
use crate::wire::{FrameWriter, Head, OffsetId, Record};
use crate::{Map, Moment};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Requests that the client has yet to answer, each with who waits for that and until when.
#[derive(Debug, Default)]
pub(super) struct Calls {
    waiting: Map<i32, (Caller, Moment)>,
    /// Oneway requests all have 0, since Go clients answer those too.
    last_opaque: i32,
}

impl Calls {
    pub(super) fn answered(&mut self, head: Head, cx: &mut Context) {
        if let Some((caller, _)) = self.waiting.swap_remove(&head.opaque) {
            // The sender is answered as for a send, though nothing was stored.
            let receipt = Receipt { queue_id: 0, first_offset: 0, locators: [0].into() };
            let refusal = Refusal::Failed(format!(
                "the client that waits for the reply refused it with code {}",
                head.code
            ));
            cx.post.answer(
                caller,
                if head.code == reply::SUCCESS {
                    Ok(Answer::Appended(receipt))
                } else {
                    Err(refusal)
                },
            );
        }
    }

    /// Gives up on those that are overdue, or on all.
    pub(super) fn give_up(&mut self, all: bool, cx: &mut Context) {
        self.waiting.retain(|_, (caller, until)| {
            let keep = !all && cx.now.monotonic < *until;
            if !keep {
                undeliverable(*caller, cx);
            }
            keep
        });
    }
}

/// Tells whoever wanted a client to get `push` that it will not.
pub(super) fn dropped(push: &Push, cx: &mut Context) {
    match *push {
        Push::Reply(caller, _) => undeliverable(caller, cx),
        Push::Check { shard, locator, .. } => {
            cx.post.ask_shard(shard, ShardOp::Checked { locator, was_sent: false })
        }
        // The client also rebalances by its timer.
        Push::Rebalance(_) => {}
    }
}

fn undeliverable(caller: Caller, cx: &mut Context) {
    cx.post.answer(
        caller,
        Err(Refusal::Failed("the client that waits for the reply did not take it".into())),
    );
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
            Push::Reply(caller, message) => {
                let (calls, record) = (&mut self.calls, parsed(&message));
                calls.last_opaque = calls.last_opaque % i32::MAX + 1;
                calls
                    .waiting
                    .insert(calls.last_opaque, (caller, cx.now.monotonic + ANSWER_TIMEOUT));
                FrameWriter::new(
                    self.outbox.buffer(),
                    Head::request(request::PUSH_REPLY, calls.last_opaque).by_broker(),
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
