//! Sends about which a broker gets back to the producer: transactions and requests.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::outgoing::Kind;
use super::{Message, Producer, ProducerEvent, QueueChoice, SendId, Tag};
use crate::Now;
use crate::client::presence::Presence;
use crate::client::routes::check_name;
use crate::client::{Address, Error, Queue, REQUEST_TIMEOUT, calls};
use crate::wire::body::{Heartbeat, MessageQueue, ProducerData};
use crate::wire::code::request;
use crate::wire::{Frame, Record, properties, sys_flag};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(30);

const CORRELATION_ID: &str = "CORRELATION_ID";
const REPLY_TO: &str = "REPLY_TO_CLIENT";
const TTL: &str = "TTL";

/// A message that is stored, and that no consumer sees until its transaction is committed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Half {
    /// Where it will be.
    pub queue: Queue,
    pub(super) id: String,
    pub(super) locator: u64,
    pub(super) token: u64,
    /// The broker that has asked about it.
    pub(super) asked_by: Option<Address>,
}

impl Producer {
    /// Has the topic's brokers ask this producer about its group's undecided transactions, also
    /// before it has sent anything.
    pub fn answer_for(&mut self, now: Now, topic: &str) -> Result<(), Error> {
        check_name("topic", topic, 127)?;
        self.follow(topic);
        self.routes.advance(now, &mut self.caller);
        self.be_present(now);
        Ok(())
    }

    /// Starts to send the message of a transaction. Its [`Sent`](super::Sent) has a `half`.
    pub fn send_half(
        &mut self,
        now: Now,
        topic: &str,
        choice: QueueChoice,
        message: Message,
    ) -> Result<SendId, Error> {
        self.be_present(now);
        let message = message.with_property("TRAN_MSG", "true");
        let message = message.with_property("PGROUP", &self.options.group);
        let kind = Kind::Alone(message.sys_flag | sys_flag::PREPARED);
        self.accept_one(now, topic, choice, kind, message)
    }

    /// Commits a transaction or rolls it back, and reports [`ProducerEvent::Decided`]. It is tried
    /// once: RocketMQ would deliver the message again for a second commit.
    pub fn decide(&mut self, now: Now, half: &Half, commit: bool) -> SendId {
        let (send, topic) = (self.next_send(), self.follow(&half.queue.topic));
        let master = self.routes.get(topic).master(&half.queue.broker_name);
        let Some(to) = half.asked_by.as_ref().or(master) else {
            let result = Err(Error::NoRoute(half.queue.topic.clone()));
            self.events.push_back(ProducerEvent::Decided { send, result });
            return send;
        };
        let call = calls::end_transaction(&self.options.group, half.locator, half.token, commit);
        let fields = [
            ("topic", &*half.queue.topic),
            ("msgId", &half.id),
            ("fromTransactionCheck", if half.asked_by.is_some() { "true" } else { "false" }),
        ];
        let call = calls::with_fields(call, fields);
        self.caller.call(now, to, REQUEST_TIMEOUT, Tag::Decision(send), call);
        send
    }

    /// Starts to send a message that a consumer is to answer, and reports [`ProducerEvent::Replied`].
    pub fn request(
        &mut self,
        now: Now,
        topic: &str,
        message: Message,
        timeout: Duration,
    ) -> Result<SendId, Error> {
        self.be_present(now);
        let message = message
            .with_property(CORRELATION_ID, &self.sends_made.to_string())
            .with_property(REPLY_TO, &self.client_id())
            .with_property(TTL, &timeout.as_millis().to_string());
        let send = self.send(now, topic, QueueChoice::Any, message)?;
        self.requests.insert(send, now.monotonic + timeout);
        self.alarm.set(now.monotonic + timeout);
        Ok(send)
    }

    /// Starts to send the answer to a request, which came from `queue` with these properties.
    pub fn reply(
        &mut self,
        now: Now,
        (queue, request): (&Queue, &[u8]),
        message: Message,
    ) -> Result<SendId, Error> {
        let property = |name: &str| {
            let lacking = || format!("the message is no request: it lacks the property {name}");
            let value = properties::get(request, name).ok_or_else(|| Error::Invalid(lacking()))?;
            Ok::<_, Error>(String::from_utf8_lossy(value))
        };
        let mut message = message.with_property("MSG_TYPE", "reply");
        for name in [REPLY_TO, CORRELATION_ID, TTL] {
            message = message.with_property(name, &property(name)?);
        }
        // The requester is sure to be connected to the broker that took its request.
        let topic = crate::catalog::names::reply_topic(&property("CLUSTER")?);
        let broker_name = queue.broker_name.clone();
        let queue = Arc::new(MessageQueue { topic: topic.clone(), broker_name, queue_id: 0 });
        let kind = Kind::Reply(message.sys_flag);
        self.accept_one(now, &topic, QueueChoice::Exactly(queue), kind, message)
    }

    /// Takes a broker's request. One that cannot be read is dropped, and its wait runs out.
    pub(super) fn pushed(&mut self, from: Address, bytes: &Bytes) -> Option<()> {
        let frame = Frame::parse(bytes).ok()?;
        let broker = self.routes.masters().find(|(_, address)| *address == from);
        let queue_of = |record: &Record| {
            Arc::new(MessageQueue {
                topic: String::from_utf8_lossy(record.topic).into(),
                broker_name: broker.map(|(name, _)| name.clone()).unwrap_or_default(),
                queue_id: record.queue_id as i32,
            })
        };
        let event = if frame.head.code == request::CHECK_TRANSACTION {
            let record = Record::parse(&mut { frame.body })?;
            let half = Box::new(Half {
                queue: queue_of(&record),
                id: frame.text("msgId").ok()?.into(),
                locator: frame.number("commitLogOffset").ok()?,
                token: frame.number("tranStateTableOffset").ok()?,
                asked_by: Some(from.clone()),
            });
            ProducerEvent::Asked { half, record: bytes.slice_ref(frame.body) }
        } else {
            let (topic, sent) = (frame.text("topic").ok()?, frame.text("properties").ok()?);
            let correlation = properties::get(sent.as_bytes(), CORRELATION_ID)?;
            let send = SendId(str::from_utf8(correlation).ok()?.parse().ok()?);
            let record = Record {
                sys_flag: frame.number("sysFlag").ok()?,
                born_ms: frame.number("bornTimestamp").ok()?,
                store_ms: frame.number("storeTimestamp").ok()?,
                body: frame.body,
                topic: topic.as_bytes(),
                properties: sent.as_bytes(),
                ..Record::EMPTY
            };
            let encoded = record.to_bytes();
            Record::parse(&mut &encoded[..])?;
            self.requests.swap_remove(&send)?;
            ProducerEvent::Replied { send, result: Ok((queue_of(&record), encoded)) }
        };
        self.events.push_back(event);
        Some(())
    }

    pub(super) fn expire_requests(&mut self, now: Now) {
        let alarm = &mut self.alarm;
        let late = self.requests.extract_if(.., |_, until| alarm.reached(now.monotonic, *until));
        let result = Err(Error::NoReply);
        self.events
            .extend(late.map(|(send, _)| ProducerEvent::Replied { send, result: result.clone() }));
    }

    /// A broker can reach only a client that sends it heartbeats.
    fn be_present(&mut self, now: Now) {
        if self.presence.is_none() {
            let heartbeat = Heartbeat {
                client_id: self.client_id(),
                producer_data_set: vec![ProducerData { group_name: self.options.group.clone() }],
                consumer_data_set: Vec::new(),
            };
            let presence = self.presence.insert(Presence::new(heartbeat, HEARTBEAT_EVERY));
            presence.follow(&self.routes);
            presence.advance(now, &mut self.caller, &mut self.alarm);
        }
    }

    fn client_id(&self) -> String {
        format!("gantry@{:016x}", self.origin)
    }
}
