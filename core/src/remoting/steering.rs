//! Tools' requests about clients: listing producers, moving a group, and asking one of its members.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::json;

use super::Connection;
use super::exchange::{Exchange, Handled};
use super::pending::Awaits;
use super::statistics::{by_queue, queue_of};
use crate::catalog::{GroupId, TopicId};
use crate::context::Context;
use crate::figures::{Reset, ResetTo, Shift};
use crate::operation::{Client, CoordinatorOp, Refusal, ShardOp};
use crate::operation::{Consultation, Producer, Question};
use crate::store::shard_of;
use crate::wire::body::to_json;
use crate::wire::code::request;
use crate::wire::{FrameWriter, Head, Language, OffsetId};

impl Exchange<'_> {
    pub(super) fn list_producers(&mut self) -> Handled {
        let only = (self.frame.head.code == request::PRODUCER_CONNECTIONS)
            .then(|| self.frame.text("producerGroup").map(String::from));
        let only = only.transpose()?;
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_coordinator(CoordinatorOp::Producers(caller, only));
        Ok(())
    }

    pub(super) fn reset_offsets(&mut self) -> Handled {
        let frame = self.frame;
        let (topic, group) = (frame.text("topic")?, frame.text("group")?);
        let topic = self.topic(&topic).ok_or_else(|| Refusal::no_topic(&topic))?;
        let group = self.cx.catalog.group(&group).ok_or_else(|| Refusal::no_group(&group))?;
        let queue_id = frame.optional_number::<i16>("queueId")?.and_then(|id| id.try_into().ok());
        let offset = frame.optional_number::<i64>("offset")?.and_then(|it| it.try_into().ok());
        let to = match (offset.filter(|_| queue_id.is_some()), frame.number("timestamp")?) {
            (Some(offset), _) => ResetTo::Offset(offset),
            (None, ..0) => ResetTo::End,
            (None, 0) => ResetTo::Start,
            (None, time) => ResetTo::TimeMs(time),
        };
        // The request for one queue has no way to ask for force.
        let only_back =
            queue_id.is_none() && frame.field("isForce").is_some_and(|it| !it.is_true());
        let reset =
            Reset { group: group.id, topic: topic.id, queue_id, to, only_back, dry_run: false };
        let (shard, caller) = (topic.shard, self.caller(Awaits::Reset(reset.topic)));
        self.cx.post.ask_shard(shard, ShardOp::Reset(caller, reset));
        Ok(())
    }

    pub(super) fn consumer_status(&mut self) -> Handled {
        let stacks = self.frame.field("jstackEnable").is_some_and(|flag| flag.is_true());
        let consultation = self.consultation(Question::Status { stacks })?;
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_coordinator(CoordinatorOp::Consult(caller, consultation));
        Ok(())
    }

    pub(super) fn consume_directly(&mut self) -> Handled {
        let locator = crate::wire::OffsetId::locator_of(&self.frame.text("msgId")?);
        let locator = locator.ok_or(Refusal::Invalid("msgId is not an offset id".into()))?;
        let shard = self.cx.shape.shards().find(|shard| u64::from(*shard) == shard_of(locator));
        let shard = shard.ok_or_else(|| Refusal::no_message(locator))?;
        let consultation =
            self.consultation(Question::Consume { locator, message: Bytes::new() })?;
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_shard(shard, ShardOp::Hand { caller, locator, consultation });
        Ok(())
    }

    fn consultation(&self, question: Question) -> Result<Box<Consultation>, crate::wire::BadField> {
        let (group, client) = (self.frame.text("consumerGroup")?, self.frame.text("clientId")?);
        Ok(Box::new(Consultation { group: group.into(), client: client.into(), question }))
    }
}

impl Connection {
    pub(super) fn consult(&mut self, opaque: i32, consultation: Consultation, cx: &Context) {
        let Consultation { group, client, question } = consultation;
        let head = |code| Head::request(code, opaque).by_broker();
        match question {
            Question::Status { stacks } => {
                FrameWriter::new(self.outbox.buffer(), head(request::CONSUMER_STATUS))
                    .text("consumerGroup", &*group)
                    .text("clientId", &*client)
                    .text("jstackEnable", stacks.to_string())
                    .end();
            }
            Question::Consume { locator, message } => {
                let id = OffsetId { store_host: self.store_host, locator };
                let broker = cx.shape.broker_of(shard_of(locator) as u8);
                self.reply_with_messages(head(request::CONSUME_DIRECTLY), vec![message], |frame| {
                    frame
                        .text("consumerGroup", &*group)
                        .text("clientId", &*client)
                        .text("brokerName", cx.broker_name(broker))
                        .field("msgId", |out| id.encode(out))
                });
            }
        }
    }

    pub(super) fn reposition(
        &mut self,
        (group, topic): (GroupId, TopicId),
        offsets: &[(u16, u64)],
        language: Language,
        cx: &Context,
    ) {
        let (Some(group), Some(topic)) =
            (cx.catalog.group_by_id(group), cx.catalog.topic_by_id(topic))
        else {
            return;
        };
        let rows = offsets.iter().map(|(id, offset)| (queue_of(topic, *id, cx), *offset));
        let table = if language == Language::Cpp {
            let with_offset = |(queue, offset)| {
                let mut row = json!(queue);
                row["offset"] = json!(offset);
                row
            };
            rows.map(with_offset).collect::<serde_json::Value>().to_string()
        } else {
            by_queue(rows)
        };
        let head = Head::request(request::RESET_CLIENT, 0).oneway().by_broker();
        FrameWriter::new(self.outbox.buffer(), head)
            .text("topic", &*topic.name)
            .text("group", &*group.name)
            .number("timestamp", cx.now.wall_ms)
            .text("isForce", "true")
            .end_with(format!(r#"{{"offsetTable":{table}}}"#).as_bytes());
    }
}

pub(super) fn reset_body(topic: TopicId, shifts: &[Shift], cx: &Context) -> Vec<u8> {
    let rows = cx.catalog.topic_by_id(topic).into_iter().flat_map(|topic| {
        shifts.iter().map(|shift| (queue_of(topic, shift.queue_id, cx), shift.to))
    });
    format!(r#"{{"offsetTable":{}}}"#, by_queue(rows)).into()
}

/// One group's connections, or all groups' producers, as the request's `code` asks.
pub(super) fn producers_body(code: i32, producers: &[Producer]) -> Vec<u8> {
    if code == request::PRODUCER_CONNECTIONS {
        let connections: Vec<_> = producers.iter().map(|it| connection(&it.client)).collect();
        return to_json(&json!({ "connectionSet": connections }));
    }
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for Producer { group, client, heard_ms } in producers {
        let mut row = connection(client);
        row["remoteIP"] = row["clientAddr"].clone();
        row["lastUpdateTimestamp"] = json!(heard_ms);
        by_group.entry(&**group).or_default().push(row);
    }
    to_json(&json!({ "data": by_group }))
}

pub(super) fn connection(client: &Client) -> serde_json::Value {
    let language: &str = client.language.into();
    json!({
        "clientId": client.id,
        "clientAddr": client.address.to_string(),
        "language": language,
        "version": client.version,
    })
}
