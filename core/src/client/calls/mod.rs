//! Every request that clients make. Each names the method of [`Reply`](super::Reply) that reads
//! its answer, unless that is [`success`](super::Reply::success).

mod delivery;

use std::time::Duration;

use serde::Serialize;

pub use self::delivery::{
    Pop, PopHandle, Popped, end_transaction, query_by_key, recall, recall_target, send_back,
    view_message,
};
use crate::wire::FrameWriter;
use crate::wire::body::{Heartbeat, LockRequest, MessageQueue, Subscription, to_json};
use crate::wire::code::{perm, pull_flag, request};

pub use crate::wire::TEMPLATE_TOPIC;

/// How many queues a topic gets when a send creates it.
pub const NEW_TOPIC_QUEUES: u16 = 4;

/// A request that can write itself. A code with a closure is one.
pub trait Call {
    /// One of [`request`].
    fn code(&self) -> i32;

    /// Adds the fields and the body, and ends the frame.
    fn write(self, frame: FrameWriter<'_>);
}

impl<F: FnOnce(FrameWriter<'_>)> Call for (i32, F) {
    fn code(&self) -> i32 {
        self.0
    }

    fn write(self, frame: FrameWriter<'_>) {
        self.1(frame);
    }
}

/// Stores a message or a batch. Read with [`receipt`](super::Reply::receipt).
#[derive(Debug, Clone, Copy)]
pub struct Send<'a> {
    /// The producer's group.
    pub group: &'a str,
    /// Where to store it.
    pub queue: &'a MessageQueue,
    /// When it was made.
    pub born_ms: i64,
    /// See [`sys_flag`](crate::wire::sys_flag).
    pub sys_flag: i32,
    /// See [`properties`](crate::wire::properties).
    pub properties: &'a [u8],
    /// Whether the body is [batch items](crate::wire::batch).
    pub batch: bool,
    /// The payload.
    pub body: &'a [u8],
}

impl Call for Send<'_> {
    fn code(&self) -> i32 {
        if self.batch { request::SEND_BATCH } else { request::SEND_SHORT }
    }

    fn write(self, frame: FrameWriter<'_>) {
        self.header(frame).end_with(self.body);
    }
}

impl Send<'_> {
    pub(super) fn header<'a>(&self, frame: FrameWriter<'a>) -> FrameWriter<'a> {
        frame
            .text("a", self.group)
            .text("b", &self.queue.topic)
            .text("c", TEMPLATE_TOPIC)
            .number("d", NEW_TOPIC_QUEUES)
            .number("e", self.queue.queue_id)
            .number("f", self.sys_flag)
            .number("g", self.born_ms)
            .text("h", "0")
            .text("i", self.properties)
            .text("j", "0")
            .text("k", "false")
            .text("m", if self.batch { "true" } else { "false" })
            .text("n", &self.queue.broker_name)
    }
}

/// Fetches messages. Read with [`pulled`](super::Reply::pulled).
#[derive(Debug, Clone, Copy)]
pub struct Pull<'a> {
    /// The consumer's group.
    pub group: &'a str,
    /// Where to read.
    pub queue: &'a MessageQueue,
    /// The first message wanted.
    pub offset: u64,
    /// The most messages wanted.
    pub max_messages: u32,
    /// How long the broker may wait for a message.
    pub hold: Duration,
    /// An offset to commit on the way.
    pub commit: Option<u64>,
    /// The filter.
    pub subscription: &'a Subscription,
    /// Whether the request carries the filter, rather than relying on an earlier heartbeat.
    pub self_contained: bool,
}

impl Call for Pull<'_> {
    fn code(&self) -> i32 {
        request::PULL
    }

    fn write(self, frame: FrameWriter<'_>) {
        let flags = (i32::from(self.commit.is_some()) * pull_flag::COMMIT)
            | (i32::from(!self.hold.is_zero()) * pull_flag::HOLD)
            | (i32::from(self.self_contained) * pull_flag::SUBSCRIPTION);
        let frame = about(frame, self.queue)
            .text("consumerGroup", self.group)
            .number("queueOffset", self.offset)
            .number("maxMsgNums", self.max_messages)
            .number("sysFlag", flags)
            .number("commitOffset", self.commit.unwrap_or(0))
            .number("suspendTimeoutMillis", self.hold.as_millis())
            .number("subVersion", self.subscription.sub_version)
            .text("expressionType", &self.subscription.expression_type);
        if self.self_contained {
            frame.text("subscription", &self.subscription.sub_string).end();
        } else {
            frame.end();
        }
    }
}

/// Asks a name server where a topic is. Read with [`route`](super::Reply::route).
pub fn route(topic: &str) -> impl Call {
    call(request::ROUTE, move |frame| {
        frame.text("topic", topic).text("acceptStandardJsonOnly", "true").end();
    })
}

/// Asks a name server for all brokers. Read with [`brokers`](super::Reply::brokers).
pub fn cluster_info() -> impl Call {
    call(request::CLUSTER_INFO, |frame| frame.end())
}

/// Joins groups, or stays in them.
pub fn heartbeat(heartbeat: &Heartbeat) -> impl Call {
    with_body(request::HEARTBEAT, heartbeat)
}

/// Leaves a consumer group.
pub(super) fn unregister(group: &str, client_id: &str) -> impl Call {
    call(request::UNREGISTER, move |frame| {
        frame.text("clientID", client_id).text("consumerGroup", group).end();
    })
}

/// Lists a group's members. Read with [`members`](super::Reply::members).
pub fn members(group: &str) -> impl Call {
    call(request::CONSUMER_LIST, move |frame| frame.text("consumerGroup", group).end())
}

/// Takes or renews a queue's lock. Read with [`locked`](super::Reply::locked).
pub fn lock(group: &str, client_id: &str, queue: &MessageQueue) -> impl Call + use<> {
    with_body(request::LOCK_QUEUES, lock_request(group, client_id, queue))
}

/// Gives a queue's lock back.
pub fn unlock(group: &str, client_id: &str, queue: &MessageQueue) -> impl Call + use<> {
    with_body(request::UNLOCK_QUEUES, lock_request(group, client_id, queue))
}

/// Asks for a group's committed offset. Read with [`offset`](super::Reply::offset).
pub fn query_offset(group: &str, queue: &MessageQueue) -> impl Call {
    call(request::QUERY_OFFSET, move |frame| about(frame, queue).text("consumerGroup", group).end())
}

/// Stores the offset of the first message that a group has not finished.
pub fn commit_offset(group: &str, queue: &MessageQueue, offset: u64) -> impl Call {
    call(request::COMMIT_OFFSET, move |frame| {
        about(frame, queue).text("consumerGroup", group).number("commitOffset", offset).end();
    })
}

/// Finds the first message stored at or after a time. Read with [`offset`](super::Reply::offset).
pub fn search_offset(queue: &MessageQueue, wall_ms: i64) -> impl Call {
    call(request::SEARCH_OFFSET, move |frame| {
        about(frame, queue).number("timestamp", wall_ms).end();
    })
}

/// Asks for the offset of a queue's oldest message. Read with [`offset`](super::Reply::offset).
pub fn min_offset(queue: &MessageQueue) -> impl Call {
    call(request::MIN_OFFSET, move |frame| about(frame, queue).end())
}

/// Asks for the offset of a queue's next message. Read with [`offset`](super::Reply::offset).
pub fn max_offset(queue: &MessageQueue) -> impl Call {
    call(request::MAX_OFFSET, move |frame| about(frame, queue).end())
}

/// Creates a readable and writable topic on a broker, or changes its number of queues.
pub fn put_topic(topic: &str, queues: u16) -> impl Call {
    call(request::PUT_TOPIC, move |frame| {
        frame
            .text("topic", topic)
            .text("defaultTopic", TEMPLATE_TOPIC)
            .number("readQueueNums", queues)
            .number("writeQueueNums", queues)
            .number("perm", perm::READ | perm::WRITE)
            .text("topicFilterType", "SINGLE_TAG")
            .text("order", "false")
            .end();
    })
}

/// Deletes a topic on a broker, with its messages and offsets.
pub fn delete_topic(topic: &str) -> impl Call {
    call(request::DELETE_TOPIC, move |frame| frame.text("topic", topic).end())
}

/// Makes a name server forget a topic.
pub fn delete_route(topic: &str) -> impl Call {
    call(request::DELETE_ROUTE, move |frame| frame.text("topic", topic).end())
}

/// Creates a consumer group on a broker, or puts its settings back to the defaults.
pub fn put_group(group: &str) -> impl Call + use<> {
    with_body(request::PUT_GROUP, serde_json::json!({ "groupName": group }))
}

/// Deletes a consumer group on a broker, and its offsets too if `with_offsets`.
pub fn delete_group(group: &str, with_offsets: bool) -> impl Call {
    call(request::DELETE_GROUP, move |frame| {
        frame.text("groupName", group).text("cleanOffset", with_offsets.to_string()).end();
    })
}

/// Lists a name server's topics. Read with [`topics`](super::Reply::topics).
pub fn topic_list() -> impl Call {
    call(request::TOPIC_LIST, |frame| frame.end())
}

/// Moves a group, in all of a topic's queues on one broker, to the first message stored at or after
/// a time. At -1 that is the queues' end.
pub fn reset_offsets(group: &str, topic: &str, wall_ms: i64) -> impl Call {
    call(request::RESET_OFFSETS, move |frame| {
        let frame = frame.text("topic", topic).text("group", group);
        frame.number("timestamp", wall_ms).text("isForce", "true").end();
    })
}

/// The same request with more header fields.
pub fn with_fields<'a>(
    request: impl Call,
    fields: impl IntoIterator<Item = (&'static str, &'a str)>,
) -> impl Call {
    call(request.code(), move |frame| {
        request.write(fields.into_iter().fold(frame, |frame, (key, value)| frame.text(key, value)));
    })
}

/// Gives the closure its signature.
fn call<F: FnOnce(FrameWriter<'_>)>(code: i32, write: F) -> (i32, F) {
    (code, write)
}

fn with_body<B: Serialize>(code: i32, body: B) -> impl Call {
    call(code, move |frame| frame.end_with(&to_json(&body)))
}

fn about<'a>(frame: FrameWriter<'a>, queue: &MessageQueue) -> FrameWriter<'a> {
    frame.text("topic", &queue.topic).number("queueId", queue.queue_id)
}

fn lock_request(group: &str, client_id: &str, queue: &MessageQueue) -> LockRequest {
    let mq_set = vec![queue.clone()];
    LockRequest { consumer_group: group.into(), client_id: client_id.into(), mq_set }
}
