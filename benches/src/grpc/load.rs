//! Calls as the Java client makes them, from one thread, and a check that every message comes back.

use std::net::SocketAddr;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use bytes::Buf;
use gantry_client::Security;
use gantry_core::grpc::schema::*;
use gantry_core::grpc::{Reply, framed};

use super::lines::{Connections, Line};
use crate::target::BROKER_TIMEOUT;
use crate::{PROGRESS_EVERY, Shape};

const BATCH: usize = 32;

const MESSAGE_GROUPS: usize = 1024;
const DELAY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(10);

/// The least that RocketMQ allows.
const POLL_TIME: Duration = Duration::from_secs(5);

/// One topic and its group, over many runs.
pub(crate) struct Load {
    /// Of the messages that are sent.
    pub(crate) kind: MessageType,
    /// How many go in one call.
    pub(crate) batch: usize,
    pub(crate) filter: FilterExpression,
    /// Whether each message is put off at its first delivery.
    pub(crate) fails_once: bool,
    address: SocketAddr,
    security: Security,
    name: String,
    filler: Vec<u8>,
    /// By sequence number.
    messages: Vec<Stage>,
    /// How many are stored and not acknowledged.
    owed: u64,
    /// From the topic's route.
    queue: MessageQueue,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Sent,
    Stored,
    Acknowledged,
}

impl Load {
    pub(crate) fn new(
        address: SocketAddr,
        security: Security,
        name: String,
        body_bytes: usize,
    ) -> Self {
        let filler = (8..body_bytes).map(|at| b'a' + (at % 26) as u8).collect();
        Self {
            kind: MessageType::Normal,
            batch: 1,
            filter: FilterExpression { kind: 1, expression: "*".into() },
            fails_once: false,
            address,
            security,
            name,
            filler,
            messages: Vec::new(),
            owed: 0,
            queue: MessageQueue::default(),
        }
    }

    /// Starts clients as far as their first call: each has its route and its settings.
    pub(crate) fn connect(&mut self, shape: Shape, consumes: bool) -> anyhow::Result<Connections> {
        let (topic, group) = (Resource::from(&*self.name), Resource::from(&*self.name));
        let subscriptions =
            vec![SubscriptionEntry { topic: topic.clone(), expression: self.filter.clone() }];
        let kind = if consumes { ClientType::SimpleConsumer } else { ClientType::Producer };
        let settings = Some(Settings {
            client_type: Some(kind as i32),
            request_timeout: Some(Duration::from_secs(3).into()),
            publishing: (!consumes)
                .then(|| Publishing { topics: vec![topic.clone()], ..Default::default() }),
            subscription: consumes.then(|| Subscription {
                group,
                subscriptions,
                ..Default::default()
            }),
            ..Settings::default()
        });
        let introduction = framed(&TelemetryCommand { settings, ..Default::default() });

        let mut all = Connections::open(self.address, &self.security, shape)?;
        let mut unanswered = Vec::new();
        for (index, line) in all.lines.iter_mut().enumerate() {
            let stream = line.client.open("Telemetry")?;
            line.client.write(stream, introduction.clone(), false);
            unanswered.push((index, stream));
        }
        let (deadline, route) = (Instant::now() + BROKER_TIMEOUT, self.route_request());
        while !unanswered.is_empty() || self.queue.broker.name.is_empty() {
            ensure!(Instant::now() < deadline, "the broker gives no settings, or no route");
            if all.lines[0].calls.is_empty() && self.queue.broker.name.is_empty() {
                all.lines[0].call(Rpc::QueryRoute, 0, &route)?;
            }
            all.step(|_, _, reply| {
                let queues =
                    reply.decode::<QueryRouteReply>()?.into_iter().flat_map(|it| it.message_queues);
                queues.take(1).for_each(|queue| self.queue = queue);
                Ok(())
            })?;
            unanswered
                .retain(|(index, stream)| all.lines[*index].client.take_message(*stream).is_none());
        }
        Ok(all)
    }

    /// Returns how many were stored. A send that is refused as too many is not repeated.
    pub(crate) fn send(
        &mut self,
        all: &mut Connections,
        duration: Duration,
        most: u64,
        go_on: &dyn Fn() -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let (until, end) = (Instant::now() + duration, self.messages.len() + most as usize);
        let (mut watch, mut commits) = (Watch::new(go_on), Vec::new());
        loop {
            let is_sending = Instant::now() < until;
            for (index, sequence, commit) in commits.drain(..) {
                let line: &mut Line = &mut all.lines[index];
                line.call(Rpc::EndTransaction, sequence, &commit)?;
            }
            for line in all.lines.iter_mut().filter(|_| is_sending) {
                while line.calls.len() < all.in_flight && self.messages.len() < end {
                    let first = self.messages.len();
                    let messages = (first..end).take(self.batch).map(|_| self.next_message());
                    line.call(
                        Rpc::SendMessage,
                        first,
                        &SendRequest { messages: messages.collect() },
                    )?;
                }
            }
            if all.lines.iter().all(|line| line.calls.is_empty()) {
                ensure!(self.owed > 0, "no send was stored");
                return Ok(self.owed);
            }
            all.step(|index, (rpc, first), reply| {
                if !succeeded(reply)? {
                    return Ok(());
                }
                if self.kind == MessageType::Transaction && rpc == Rpc::SendMessage {
                    let entry =
                        reply.decode::<SendReply>()?.pop().and_then(|mut it| it.entries.pop());
                    let transaction_id = entry.context("a reply has no entry")?.transaction_id;
                    let topic = self.queue.topic.clone();
                    commits.push((
                        index,
                        first,
                        EndTransactionRequest { topic, transaction_id, resolution: COMMIT },
                    ));
                } else {
                    let stored = &mut self.messages[first..end.min(first + self.batch)];
                    stored.fill(Stage::Stored);
                    self.owed += stored.len() as u64;
                }
                Ok(())
            })?;
            watch.check(self.owed)?;
        }
    }

    /// Asks for the topic's route `count` times.
    pub(crate) fn ask_routes(&self, all: &mut Connections, count: u64) -> anyhow::Result<u64> {
        let (request, mut unasked, mut answered) = (self.route_request(), count, 0);
        let mut watch = Watch::new(&|| Ok(()));
        while answered < count {
            for line in &mut all.lines {
                while unasked > 0 && line.calls.len() < all.in_flight {
                    line.call(Rpc::QueryRoute, 0, &request)?;
                    unasked -= 1;
                }
            }
            all.step(|_, _, reply| {
                ensure!(succeeded(reply)?, "a route was refused");
                answered += 1;
                Ok(())
            })?;
            watch.check(count - answered)?;
        }
        Ok(count)
    }

    /// Goes on until all that was stored is acknowledged.
    pub(crate) fn receive(
        &mut self,
        all: &mut Connections,
        go_on: &dyn Fn() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let request = ReceiveRequest {
            group: self.name.as_str().into(),
            message_queue: self.queue.clone(),
            filter_expression: self.filter.clone(),
            batch_size: BATCH as i32,
            invisible_duration: Some(Duration::from_secs(60).into()),
            long_polling_timeout: Some(POLL_TIME.into()),
            ..ReceiveRequest::default()
        };
        let mut watch = Watch::new(go_on);
        let mut unacked: Vec<Vec<Message>> = vec![Vec::new(); all.lines.len()];
        while self.owed > 0 {
            for (line, unacked) in all.lines.iter_mut().zip(&mut unacked) {
                while line.calls.len() - line.receives < all.in_flight
                    && let Some(message) = unacked.pop()
                {
                    self.settle(line, message)?;
                }
                // A receive stands for the acknowledgements that it will bring.
                while unacked.is_empty()
                    && line.calls.len() + line.receives * (BATCH - 1) < all.in_flight
                {
                    line.call(Rpc::ReceiveMessage, 0, &request)?;
                    line.receives += 1;
                }
            }
            all.step(|index, (rpc, sequence), reply| {
                if rpc == Rpc::AckMessage {
                    ensure!(succeeded(reply)?, "an acknowledgement was refused");
                    let stage =
                        std::mem::replace(&mut self.messages[sequence], Stage::Acknowledged);
                    self.owed -= u64::from(stage == Stage::Stored);
                } else if rpc == Rpc::ChangeInvisibleDuration {
                    ensure!(succeeded(reply)?, "a retry was refused");
                } else if succeeded(reply)? {
                    let replies = reply.decode::<ReceiveReply>()?;
                    unacked[index].extend(replies.into_iter().filter_map(|it| it.message));
                }
                Ok(())
            })?;
            watch.check(self.owed)?;
        }
        Ok(())
    }

    /// Waits for the last polls to end. RocketMQ would hand them the next run's messages.
    pub(crate) fn finish(&self, mut all: Connections) -> anyhow::Result<()> {
        let deadline = Instant::now() + BROKER_TIMEOUT;
        while all.lines.iter().any(|line| !line.calls.is_empty()) {
            ensure!(Instant::now() < deadline, "a poll does not end");
            all.step(|_, _, _| Ok(()))?;
        }
        Ok(())
    }

    fn route_request(&self) -> QueryRouteRequest {
        let address =
            Address { host: self.address.ip().to_string(), port: self.address.port().into() };
        let endpoints = Endpoints { scheme: SCHEME_IPV4, addresses: vec![address] };
        QueryRouteRequest { topic: self.name.as_str().into(), endpoints }
    }

    /// Acknowledges a message, or puts it off.
    fn settle(&self, line: &mut Line, message: Message) -> anyhow::Result<()> {
        let Message { mut body, system_properties, topic, .. } = message;
        let sequence = body.try_get_u64()? as usize;
        ensure!(sequence < self.messages.len() && body == self.filler, "a message was changed");
        let SystemProperties { message_id, receipt_handle, delivery_attempt, .. } =
            system_properties;
        let (group, receipt_handle) =
            (self.name.as_str().into(), receipt_handle.context("no handle")?);
        if self.fails_once && delivery_attempt == Some(1) {
            let invisible_duration = RETRY_AFTER.into();
            let request = ChangeInvisibleRequest {
                group,
                topic,
                receipt_handle,
                invisible_duration,
                suspend: false,
            };
            return line.call(Rpc::ChangeInvisibleDuration, sequence, &request);
        }
        let entries = vec![AckEntry { message_id, receipt_handle }];
        line.call(Rpc::AckMessage, sequence, &AckRequest { group, topic, entries })
    }

    fn next_message(&mut self) -> Message {
        let (sequence, now) = (self.messages.len(), UNIX_EPOCH.elapsed().unwrap_or_default());
        self.messages.push(Stage::Sent);
        let system_properties = SystemProperties {
            message_id: format!("01{sequence:032X}"),
            message_type: self.kind as i32,
            message_group: (self.kind == MessageType::Fifo)
                .then(|| (sequence % MESSAGE_GROUPS).to_string()),
            delivery_timestamp: (self.kind == MessageType::Delay).then(|| (now + DELAY).into()),
            body_encoding: ENCODING_IDENTITY,
            born_timestamp: Some(now.into()),
            born_host: "bench".into(),
            ..SystemProperties::default()
        };
        let body = [&(sequence as u64).to_be_bytes()[..], &self.filler].concat().into();
        Message { topic: self.name.as_str().into(), system_properties, body, ..Default::default() }
    }
}

/// False for an empty poll, and for a broker that is busy.
fn succeeded(reply: &Reply) -> anyhow::Result<bool> {
    let first = reply.messages.first().cloned();
    let first =
        first.with_context(|| format!("a call failed with gRPC status {:?}", reply.grpc_status))?;
    match <StatusReply as prost::Message>::decode(first)?.status {
        Status { code: code::OK, .. } => Ok(true),
        Status { code: code::MESSAGE_NOT_FOUND | code::TOO_MANY_REQUESTS, .. } => Ok(false),
        Status { code, message } => bail!("a call was refused with code {code}: {message}"),
    }
}

/// Ends a run that has been interrupted, or has come to a halt.
struct Watch<'a> {
    go_on: &'a dyn Fn() -> anyhow::Result<()>,
    asked_at: Instant,
    last: (u64, Instant),
}

impl<'a> Watch<'a> {
    fn new(go_on: &'a dyn Fn() -> anyhow::Result<()>) -> Self {
        Self { go_on, asked_at: Instant::now(), last: (0, Instant::now()) }
    }

    fn check(&mut self, owed: u64) -> anyhow::Result<()> {
        if self.asked_at.elapsed() < PROGRESS_EVERY {
            return Ok(());
        }
        self.asked_at = Instant::now();
        if owed != self.last.0 {
            self.last = (owed, self.asked_at);
        }
        ensure!(
            self.last.1.elapsed() < 3 * BROKER_TIMEOUT,
            "it has stalled, with {owed} messages owed"
        );
        (self.go_on)()
    }
}
