//! A blocking gRPC client that sends exactly what a test tells it to.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::Bytes;
use gantry_core::grpc::schema::*;
use gantry_core::grpc::{Client, Reply};

use crate::harness::PATIENCE;

pub(crate) const GROUP: &str = "tests";

pub(crate) struct Bare {
    pub(crate) client: Client,
    socket: TcpStream,
    /// By stream.
    ended: BTreeMap<u32, Reply>,
}

impl Bare {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        Self::with_window(address, 1 << 20)
    }

    pub(crate) fn with_window(address: SocketAddr, window_bytes: u32) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let id = format!("test@{}", socket.local_addr().unwrap());
        Self { client: Client::new(&id, window_bytes), socket, ended: BTreeMap::new() }
    }

    /// The one message of a call's reply.
    #[track_caller]
    pub(crate) fn call<T: prost::Message + Default>(
        &mut self,
        rpc: Rpc,
        request: &impl prost::Message,
    ) -> T {
        let stream = self.post(rpc, request);
        self.reply(stream).decode().unwrap().pop().expect("a reply with a message")
    }

    #[track_caller]
    pub(crate) fn status(&mut self, rpc: Rpc, request: &impl prost::Message) -> Status {
        let stream = self.post(rpc, request);
        self.status_of(stream)
    }

    #[track_caller]
    pub(crate) fn status_of(&mut self, stream: u32) -> Status {
        let first = self.reply(stream).messages.into_iter().next().expect("a reply with a message");
        <StatusReply as prost::Message>::decode(first).unwrap().status
    }

    /// Starts a call, and returns its stream.
    pub(crate) fn post(&mut self, rpc: Rpc, request: &impl prost::Message) -> u32 {
        let stream = self.client.call(rpc, request).unwrap();
        self.flush();
        stream
    }

    #[track_caller]
    pub(crate) fn reply(&mut self, stream: u32) -> Reply {
        loop {
            match self.ended.remove(&stream) {
                Some(reply) => return reply,
                None => self.read(),
            }
        }
    }

    /// The next message of a call, whether or not that ends it.
    #[track_caller]
    pub(crate) fn next_message(&mut self, stream: u32) -> Bytes {
        loop {
            if self.ended.contains_key(&stream) {
                return self.reply(stream).messages.remove(0);
            }
            match self.client.take_message(stream) {
                Some(message) => return message,
                None => self.read(),
            }
        }
    }

    /// Returns once the broker has taken all that was sent before.
    pub(crate) fn sync(&mut self) {
        let stream = self.client.open("NoSuchCall").unwrap();
        assert_eq!(self.reply(stream).grpc_status, Some(12));
    }

    #[track_caller]
    pub(crate) fn send(&mut self, message: Message) -> SendResult {
        let mut reply: SendReply =
            self.call(Rpc::SendMessage, &SendRequest { messages: vec![message] });
        assert_eq!(reply.status.code, code::OK, "{:?}", reply.status);
        reply.entries.remove(0)
    }

    #[track_caller]
    pub(crate) fn receive(&mut self, request: &ReceiveRequest) -> Vec<Message> {
        let stream = self.post(Rpc::ReceiveMessage, request);
        self.received(stream)
    }

    #[track_caller]
    pub(crate) fn received(&mut self, stream: u32) -> Vec<Message> {
        let replies = self.reply(stream).decode::<ReceiveReply>().unwrap();
        let status = replies[0].status.clone().unwrap();
        let messages: Vec<_> = replies.into_iter().filter_map(|reply| reply.message).collect();
        let expected = if messages.is_empty() { code::MESSAGE_NOT_FOUND } else { code::OK };
        assert_eq!(status.code, expected, "{status:?}");
        messages
    }

    pub(crate) fn flush(&mut self) {
        if let Some(bytes) = self.client.take_output() {
            self.socket.write_all(&bytes).unwrap();
        }
    }

    /// Waits for the broker to send anything.
    #[track_caller]
    pub(crate) fn read(&mut self) {
        self.flush();
        let mut buffer = vec![0; 64 * 1024];
        let len = self.socket.read(&mut buffer).expect("the broker does not answer");
        assert!(len > 0, "the broker has closed the connection");
        self.client.feed(Bytes::copy_from_slice(&buffer[..len]));
        self.ended.extend(self.client.poll().into_iter().map(|reply| (reply.stream, reply)));
    }
}

pub(crate) fn message(topic: &str, body: impl Into<Bytes>) -> Message {
    let system_properties = SystemProperties { message_id: "id".into(), ..Default::default() };
    Message { topic: topic.into(), system_properties, body: body.into(), ..Default::default() }
}

pub(crate) fn in_group(group: &str, mut message: Message) -> Message {
    message.system_properties.message_group = Some(group.into());
    message
}

/// A simple consumer's, which does not wait.
pub(crate) fn receive(topic: &str) -> ReceiveRequest {
    ReceiveRequest {
        group: GROUP.into(),
        message_queue: MessageQueue { topic: topic.into(), ..Default::default() },
        batch_size: 32,
        invisible_duration: Some(Duration::from_hours(1).into()),
        long_polling_timeout: Some(Time::default()),
        ..Default::default()
    }
}

pub(crate) fn waiting(request: ReceiveRequest) -> ReceiveRequest {
    ReceiveRequest { long_polling_timeout: Some((PATIENCE / 2).into()), ..request }
}

pub(crate) fn handle(message: &Message) -> String {
    message.system_properties.receipt_handle.clone().unwrap()
}

pub(crate) fn ack(message: &Message) -> AckRequest {
    let entry = AckEntry { receipt_handle: handle(message), ..Default::default() };
    AckRequest { group: GROUP.into(), topic: message.topic.clone(), entries: vec![entry] }
}

pub(crate) fn change(message: &Message, invisible: Duration) -> ChangeInvisibleRequest {
    ChangeInvisibleRequest {
        group: GROUP.into(),
        topic: message.topic.clone(),
        receipt_handle: handle(message),
        invisible_duration: invisible.into(),
        suspend: false,
    }
}

/// Each message's body and delivery attempt.
pub(crate) fn deliveries(messages: &[Message]) -> Vec<(&str, i32)> {
    let attempt = |message: &Message| message.system_properties.delivery_attempt.unwrap();
    messages.iter().map(|it| (str::from_utf8(&it.body).unwrap(), attempt(it))).collect()
}

#[track_caller]
pub(crate) fn assert_status(status: Status, code: i32, cause: &str) {
    assert!(
        status.code == code && status.message.contains(cause),
        "expected {code} {cause:?}, got {status:?}"
    );
}
