//! One client, and every server that it talks to.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use serde_json::json;

use crate::client::{Address, Frames, Input, Machine, Output, Queue};
use crate::wire::body::MessageQueue;
use crate::wire::{Frame, FrameWriter, Head};
use crate::{ConnectionId, Map, Moment, Now};

pub(super) const START: Now = Now { monotonic: Moment::ZERO, wall_ms: 1_700_000_000_000 };

pub(super) fn queue(broker: &str, queue_id: i32) -> Queue {
    Arc::new(MessageQueue { topic: "orders".into(), broker_name: broker.into(), queue_id })
}

/// A route as older name servers write it. Each broker's address is its name with `:1`.
pub(super) fn route(brokers: &[&str], queues: u16) -> String {
    let each = |data: &dyn Fn(&str) -> serde_json::Value| -> Vec<_> {
        brokers.iter().map(|name| data(name)).collect()
    };
    let route = json!({
        "brokerDatas": each(&|name| json!({"brokerName": name, "brokerAddrs": {"0": format!("{name}:1")}})),
        "queueDatas": each(&|name| {
            json!({"brokerName": name, "perm": 6, "readQueueNums": queues, "writeQueueNums": queues})
        }),
    });
    route.to_string().replace("\"0\":", "0:")
}

pub(super) struct Stage<M: Machine> {
    pub(super) client: M,
    pub(super) now: Now,
    /// Addresses that refuse connections.
    pub(super) down: Vec<&'static str>,
    pub(super) connections: Map<ConnectionId, Address>,
    /// Those that the story has not taken yet.
    requests: Vec<Request>,
}

#[derive(Debug)]
pub(super) struct Request {
    pub(super) connection: ConnectionId,
    pub(super) address: Address,
    pub(super) head: Head,
    bytes: Bytes,
}

impl Request {
    pub(super) fn field(&self, key: &'static str) -> String {
        Frame::parse(&self.bytes).unwrap().text(key).unwrap().into()
    }

    pub(super) fn body(&self) -> &[u8] {
        Frame::parse(&self.bytes).unwrap().body
    }
}

impl<M: Machine> Stage<M> {
    pub(super) fn new(client: M) -> Self {
        Self {
            client,
            now: START,
            down: Vec::new(),
            connections: Map::default(),
            requests: Vec::new(),
        }
    }

    pub(super) fn input(&mut self, input: Input) {
        self.client.handle(self.now, input);
        self.settle();
    }

    pub(super) fn wait(&mut self, span: Duration) {
        self.settle();
        let end = self.now.monotonic + span;
        while let Some(due) = self.client.deadline().filter(|&due| due <= end) {
            self.now.monotonic = self.now.monotonic.max(due);
            self.input(Input::Timer);
        }
        self.now.monotonic = end;
    }

    pub(super) fn events(&mut self) -> Vec<M::Event> {
        self.settle();
        std::iter::from_fn(|| self.client.poll_event()).collect()
    }

    /// Takes all the requests with this code.
    pub(super) fn all(&mut self, code: i32) -> Vec<Request> {
        self.settle();
        self.requests.extract_if(.., |request| request.head.code == code).collect()
    }

    /// Takes the only request with this code.
    #[track_caller]
    pub(super) fn one(&mut self, code: i32) -> Request {
        let [request] = self.all(code).try_into().expect("exactly one request");
        request
    }

    pub(super) fn reply(
        &mut self,
        to: &Request,
        code: i32,
        fields: &[(&'static str, u64)],
        body: impl AsRef<[u8]>,
    ) {
        let mut out = BytesMut::new();
        let frame = FrameWriter::new(&mut out, to.head.reply(code));
        let frame = fields.iter().fold(frame, |frame, (key, value)| frame.number(key, *value));
        frame.end_with(body.as_ref());
        self.input(Input::Received { connection: to.connection, bytes: out.freeze() });
    }

    /// Answers the only request with this code with success.
    #[track_caller]
    pub(super) fn grant(&mut self, code: i32, body: impl AsRef<[u8]>) -> Request {
        let request = self.one(code);
        self.reply(&request, 0, &[], body);
        request
    }

    pub(super) fn reset(&mut self, connection: ConnectionId) {
        self.connections.swap_remove(&connection);
        self.input(Input::Disconnected { connection, cause: "reset".into() });
    }

    fn settle(&mut self) {
        while let Some(output) = self.client.poll_output() {
            match output {
                Output::Connect { connection, address } if self.down.contains(&&*address) => {
                    self.reset(connection);
                }
                Output::Connect { connection, address } => {
                    self.connections.insert(connection, address);
                    self.client.handle(self.now, Input::Connected(connection));
                }
                Output::Send { connection, mut bytes } => {
                    while let Some(bytes) = Frames::default().take(&mut bytes).unwrap() {
                        let head = Frame::parse(&bytes).unwrap().head;
                        let address = self.connections[&connection].clone();
                        self.requests.push(Request { connection, address, head, bytes });
                    }
                }
                Output::Close(connection) => {
                    self.connections.swap_remove(&connection);
                    self.requests.retain(|request| request.connection != connection);
                }
            }
        }
    }
}
