//! Pops, their acknowledgements, and the broker's assignment of queues, by which a Java consumer
//! learns that it is to pop.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;

use super::Connection;
use super::exchange::{Exchange, Halt, Handled};
use super::pending::{Awaits, Requests};
use crate::ConnectionId;
use crate::catalog::{GroupId, Start, TopicId, names};
use crate::client::Strategy;
use crate::config::MAX_DELAY;
use crate::context::Context;
use crate::operation::{
    Caller, CoordinatorOp, Edit, Handle, Hide, Pop, Popped, Quoted, Refusal, ShardOp, Wish,
};
use crate::store::QueueKey;
use crate::wire::body::{self, MessageModel, MessageQueue};
use crate::wire::code::{reply, request};
use crate::wire::{BadField, FrameWriter, Head};

const MAX_MESSAGES: usize = 32;
const MAX_BYTES: usize = 1024 * 1024;
const MAX_ATTEMPT_ID_BYTES: usize = 256;
const MAX_ACKS_PER_BATCH: usize = 65_536;

/// The `reviveQid` by which clients know an ordered pop's handle.
const ORDERED: u16 = 999;

/// A request for an assignment that waits for the group's members.
#[derive(Debug)]
pub(super) struct Assigning {
    client: String,
    strategy: Strategy,
    queues: Vec<Arc<MessageQueue>>,
}

#[derive(Deserialize)]
pub(super) struct AckBatch {
    #[serde(default)]
    pub(super) acks: Vec<Acks>,
}

#[derive(Deserialize)]
pub(super) struct Acks {
    #[serde(alias = "consumerGroup")]
    pub(super) c: String,
    #[serde(alias = "topic")]
    pub(super) t: String,
    #[serde(alias = "queueId")]
    q: u16,
    #[serde(alias = "startOffset")]
    so: u64,
    #[serde(alias = "bitSet")]
    b: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ModeRequest {
    topic: String,
    pub(super) consumer_group: String,
    mode: Mode,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Mode {
    Pull,
    Pop,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct AssignmentRequest {
    pub(super) topic: String,
    pub(super) consumer_group: String,
    client_id: String,
    strategy_name: String,
    message_model: MessageModel,
}

impl Exchange<'_> {
    pub(super) fn pop(&mut self) -> Handled {
        let frame = self.frame;
        let (name, max_messages) = (frame.text("topic")?, frame.number("maxMsgNums")?);
        if !(1..=MAX_MESSAGES).contains(&max_messages) {
            return Err(
                Refusal::Invalid(format!("a pop takes 1 to {MAX_MESSAGES} messages")).into()
            );
        }
        check_poppable(&name)?;
        let (queue_id, invisible) =
            (frame.number::<i16>("queueId")?.try_into().ok(), self.invisible_time()?);
        let hold = Duration::from_millis(
            frame.optional_number::<i64>("pollTime")?.unwrap_or(0).max(0) as u64,
        );
        let start =
            if frame.optional_number("initMode")? == Some(0) { Start::First } else { Start::Last };
        let ordered = frame.field("order").is_some_and(|order| order.is_true());
        let attempt = frame
            .text("attemptId")
            .ok()
            .filter(|id| ordered && (1..=MAX_ATTEMPT_ID_BYTES).contains(&id.len()));
        let text = |key| frame.text(key).unwrap_or_default();
        let filter = self.cx.filters.parse(&text("expType"), &text("exp"))?;
        let may_hold = self.admit_pull()?;
        let (topic, group) =
            (self.readable_topic(&name)?, self.group(&frame.text("consumerGroup")?)?);
        let wish = Wish { filter, max_messages, max_bytes: MAX_BYTES, hold, may_hold };
        let pop = Pop {
            group,
            topic: topic.id,
            queue_id,
            wish,
            invisible,
            start,
            ordered,
            attempt: attempt.map(Arc::from),
            manner: Default::default(),
        };
        let caller = self.caller(Awaits::Pop { source: (group, topic.id), invisible, ordered });
        self.cx.post.ask_shard(topic.shard, ShardOp::Pop(caller, Box::new(pop)));
        Ok(())
    }

    pub(super) fn ack(&mut self) -> Handled {
        let (shard, group, queue) = self.popped_queue(
            &self.frame.text("consumerGroup")?,
            &self.frame.text("topic")?,
            self.frame.number("queueId")?,
        )?;
        let (offsets, caller) = (vec![self.popped_offset()?], self.caller(Awaits::Reply));
        self.cx.post.ask_shard(shard, ShardOp::Ack { caller, group, queue, offsets });
        Ok(())
    }

    pub(super) fn ack_batch(&mut self) -> Handled {
        let (mut parts, mut count) = (Vec::new(), 0);
        for Acks { c: group, t: topic, q: id, so: start, b: bits } in self.body::<AckBatch>()?.acks
        {
            let bits = BASE64_STANDARD
                .decode(bits)
                .map_err(|_| Refusal::Invalid("a batch's bit set is not base64".into()))?;
            count += 1 + bits.iter().map(|byte| byte.count_ones() as usize).sum::<usize>();
            if count > MAX_ACKS_PER_BATCH {
                return Err(Refusal::Invalid(format!(
                    "a batch has at most {MAX_ACKS_PER_BATCH} acknowledgements"
                ))
                .into());
            }
            let set = (0..8 * bits.len()).filter(|bit| bits[bit / 8] >> (bit % 8) & 1 == 1);
            parts.push((
                self.popped_queue(&group, &topic, id)?,
                set.map(|bit| start.saturating_add(bit as u64)).collect(),
            ));
        }
        if parts.is_empty() {
            return Err(Refusal::NotPopped("the batch is empty".into()).into());
        }
        let caller = self.caller(Awaits::several(parts.len()));
        for ((shard, group, queue), offsets) in parts {
            self.cx.post.ask_shard(shard, ShardOp::Ack { caller, group, queue, offsets });
        }
        Ok(())
    }

    pub(super) fn change_invisible_time(&mut self) -> Handled {
        let frame = self.frame;
        let (shard, group, queue) = self.popped_queue(
            &frame.text("consumerGroup")?,
            &frame.text("topic")?,
            frame.number("queueId")?,
        )?;
        let handle = frame.text("extraInfo")?;
        let word = |at| handle.split(' ').nth(at).and_then(|word| word.parse::<i64>().ok());
        let token = word(1).ok_or_else(|| {
            Refusal::Invalid(format!("{} is not a pop's handle", Quoted(&handle)))
        })?;
        let (invisible, forgive) =
            (self.invisible_time()?, frame.field("suspend").is_some_and(|flag| flag.is_true()));
        let hide = Hide { group, queue, offset: self.popped_offset()?, token, invisible, forgive };
        let caller =
            self.caller(Awaits::Hide { invisible, ordered: word(3) == Some(ORDERED.into()) });
        self.cx.post.ask_shard(shard, ShardOp::Hide(caller, hide));
        Ok(())
    }

    pub(super) fn set_consume_mode(&mut self) -> Handled {
        let ModeRequest { topic, consumer_group: group, mode } = self.body()?;
        check_poppable(&topic)?;
        self.edit(Edit::SetMode { group, topic, pop: mode == Mode::Pop })
    }

    /// Never an error for a sound request: after one, a Java consumer stops asking for good.
    pub(super) fn query_assignment(&mut self) -> Handled {
        let request: AssignmentRequest = self.body()?;
        let ours = self.cx.placements(&request.topic).into_iter();
        let ours = ours.map(|(broker, settings)| (self.cx.broker_name(broker), settings));
        let foreign = self.cx.foreign_placements(&request.topic).into_iter();
        let mut placements: Vec<_> =
            ours.chain(foreign.map(|(it, settings)| (it.name.as_str(), settings))).collect();
        placements.sort_by_key(|(broker, _)| *broker);
        if placements.is_empty() {
            return self.succeed(&assignments(None, "PULL"));
        }
        let queues_of = |ids: fn(u16) -> std::ops::Range<i32>| -> Vec<_> {
            let of_each = placements.iter().flat_map(|(broker, settings)| {
                ids(settings.read_queue_nums).map(|queue_id| {
                    let (topic, broker_name) = (request.topic.clone(), broker.to_string());
                    Arc::new(MessageQueue { topic, broker_name, queue_id })
                })
            });
            of_each.collect()
        };
        let queues = queues_of(|count| 0..count.into());
        if request.message_model == MessageModel::Broadcasting {
            return self.succeed(&assignments(Some(queues), "PULL"));
        }
        if self
            .cx
            .catalog
            .group(&request.consumer_group)
            .is_some_and(|group| group.pop_topics.contains(&request.topic))
        {
            return self.succeed(&assignments(Some(queues_of(|_| -1..0)), "POP"));
        }
        let strategy = match request.strategy_name.as_str() {
            "AVG" | "" => Strategy::Average,
            "AVG_BY_CIRCLE" => Strategy::Circle,
            "CONSISTENT_HASH" => Strategy::ConsistentHash,
            other => {
                return Err(Refusal::Unsupported(format!(
                    "the broker has no strategy {}",
                    Quoted(other)
                ))
                .into());
            }
        };
        let group = self.cx.catalog.group_id_for(&request.consumer_group);
        let caller = self.caller(Awaits::Assign(Box::new(Assigning {
            client: request.client_id,
            strategy,
            queues,
        })));
        self.cx.post.ask_coordinator(CoordinatorOp::Members { caller, group, wait: false });
        Ok(())
    }

    fn invisible_time(&self) -> Result<Duration, BadField> {
        let time = Duration::from_millis(self.frame.number("invisibleTime")?);
        if time > MAX_DELAY { Err(BadField::OutOfRange("invisibleTime")) } else { Ok(time) }
    }

    fn popped_offset(&self) -> Result<u64, Halt> {
        let offset: i64 = self.frame.number("offset")?;
        Ok(offset
            .try_into()
            .map_err(|_| Refusal::NotPopped(format!("the group has not popped offset {offset}")))?)
    }

    /// A Java consumer takes its namespace off a popped message, and does not put it back.
    pub(super) fn popped_topic<'t>(&self, group: &str, topic: &'t str) -> Cow<'t, str> {
        let in_namespace = || {
            let full = format!("{}%{topic}", group.split_once('%')?.0);
            let group = self.cx.catalog.group(group)?.id;
            self.cx.catalog.subscription(group, &full).is_some().then_some(full.into())
        };
        in_namespace().unwrap_or(topic.into())
    }

    fn popped_queue(
        &self,
        group: &str,
        topic: &str,
        id: u16,
    ) -> Result<(u8, GroupId, QueueKey), Refusal> {
        let topic = &*self.popped_topic(group, topic);
        let topic = self.topic(topic).ok_or_else(|| Refusal::no_topic(topic))?;
        let group = self.cx.catalog.group(group).ok_or_else(|| Refusal::no_group(group))?;
        Ok((topic.shard, group.id, QueueKey { topic: topic.id, id }))
    }
}

/// Clients take a handle for a retry topic to mean another topic than the one that they popped.
fn check_poppable(topic: &str) -> Result<(), Refusal> {
    if names::is_retry_topic(topic) {
        Err(Refusal::Forbidden("a retry topic is pulled, not popped".into()))
    } else {
        Ok(())
    }
}

/// With no queues given, the client keeps those that it has.
fn assignments(queues: Option<Vec<Arc<MessageQueue>>>, mode: &str) -> Vec<u8> {
    let assignment = |queue| json!({ "messageQueue": queue, "mode": mode });
    let list: Option<Vec<_>> = queues.map(|queues| queues.into_iter().map(assignment).collect());
    body::to_json(&json!({ "messageQueueAssignments": list }))
}

/// The fields from which a client builds its handles.
fn handle_fields<'a>(
    frame: FrameWriter<'a>,
    token: i64,
    invisible: Duration,
    ordered: bool,
) -> FrameWriter<'a> {
    frame
        .number("popTime", token)
        .number("invisibleTime", invisible.as_millis() as u64)
        .number("reviveQid", if ordered { ORDERED } else { 0 })
}

impl Connection {
    /// Takes the messages out of an answer that there is no room for, and makes them visible again.
    pub(super) fn give_back(
        &mut self,
        id: ConnectionId,
        (group, topic): (GroupId, TopicId),
        popped: &mut Popped,
        requests: &mut Requests,
        cx: &mut Context,
    ) {
        let messages = std::mem::take(&mut popped.messages);
        // When stopping, shards may have closed their logs. The messages return when their time is up.
        let shard = cx.catalog.topic_by_id(topic).map(|topic| topic.shard);
        let Some(shard) = shard.filter(|_| !requests.stopping) else { return };
        let (queue, token) = (QueueKey { topic, id: popped.queue_id }, popped.token);
        for (offset, _) in messages {
            let head = Head::request(request::CHANGE_INVISIBLE_TIME, 0).oneway();
            let caller = Caller::new(cx.peer(id), requests.start(id, self, head, Awaits::Reply));
            let hide = Hide::giving_back(Handle { group, queue, offset, token });
            cx.post.ask_shard(shard, ShardOp::Hide(caller, hide));
        }
    }

    pub(super) fn reply_to_pop(
        &mut self,
        head: Head,
        invisible: Duration,
        ordered: bool,
        popped: Popped,
    ) {
        let Popped { queue_id, messages, token, backlog } = popped;
        let (offsets, messages): (Vec<_>, Vec<_>) =
            messages.into_iter().map(|(offset, message)| (offset.to_string(), message)).unzip();
        let code = if messages.is_empty() { reply::POLLING_TIMEOUT } else { reply::SUCCESS };
        self.reply_with_messages(head.reply(code), messages, |frame| {
            let frame = handle_fields(frame, token, invisible, ordered).number("restNum", backlog);
            let Some(first) = offsets.first() else { return frame };
            frame
                .text("startOffsetInfo", format!("0 {queue_id} {first}"))
                .text("msgOffsetInfo", format!("0 {queue_id} {}", offsets.join(",")))
        });
    }

    pub(super) fn reply_to_hide(
        &mut self,
        head: Head,
        invisible: Duration,
        ordered: bool,
        token: i64,
    ) {
        handle_fields(
            FrameWriter::new(self.outbox.buffer(), head.reply(reply::SUCCESS)),
            token,
            invisible,
            ordered,
        )
        .end();
    }

    pub(super) fn reply_to_assign(
        &mut self,
        head: Head,
        assigning: &Assigning,
        members: Option<Vec<Arc<str>>>,
    ) {
        let members: Option<Vec<_>> =
            members.map(|members| members.iter().map(ToString::to_string).collect());
        let share = members.map(|members| {
            assigning.strategy.share(&assigning.queues, &members, &assigning.client)
        });
        FrameWriter::new(self.outbox.buffer(), head.reply(reply::SUCCESS))
            .end_with(&assignments(share, "PULL"));
    }
}
