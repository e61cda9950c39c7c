//! A blocking client that does no more than it is told.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::BytesMut;
use gantry_core::client::Reply;
use gantry_core::client::calls::{self, Call};
use gantry_core::wire::body::MessageQueue;
use gantry_core::wire::{FrameWriter, Head};
use gantry_runtime::Broker;

/// Only a hang takes this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Peer {
    stream: TcpStream,
    pub(crate) queue: MessageQueue,
}

impl Peer {
    /// Connects to the broker's port, and makes sure of a topic with one queue.
    pub(crate) fn new(broker: &Broker, topic: &str) -> Self {
        let stream = TcpStream::connect(broker.broker_addresses()[0]).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let queue =
            MessageQueue { topic: topic.into(), broker_name: "broker-a".into(), queue_id: 0 };
        let mut peer = Self { stream, queue };
        peer.request(calls::put_topic(topic, 1));
        peer.reply().success().unwrap();
        peer
    }

    pub(crate) fn request(&mut self, call: impl Call) {
        self.stream.write_all(&frame(call)).unwrap();
    }

    /// Sends a message without waiting for the reply.
    pub(crate) fn send(&mut self, body: &[u8]) {
        self.stream.write_all(&self.message(body)).unwrap();
    }

    /// Sends until the broker stops reading, and then resets the connection.
    pub(crate) fn reset_once_paused(mut self) {
        let message = self.message(&[0; 16 * 1024]);
        self.stream.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        assert!((0..10_000).any(|_| self.stream.write_all(&message).is_err()), "never paused");
        rustix::net::sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO)).unwrap();
    }

    fn message(&self, body: &[u8]) -> BytesMut {
        frame(calls::Send {
            group: "producers",
            queue: &self.queue,
            born_ms: 0,
            sys_flag: 0,
            properties: b"",
            batch: false,
            body,
        })
    }

    pub(crate) fn reply(&mut self) -> Reply {
        let mut len = [0; 4];
        self.stream.read_exact(&mut len).unwrap();
        let mut frame = len.to_vec();
        frame.resize(4 + u32::from_be_bytes(len) as usize, 0);
        self.stream.read_exact(&mut frame[4..]).unwrap();
        Reply::new(frame.into())
    }

    pub(crate) fn hears_nothing_for(&mut self, span: Duration) -> bool {
        self.stream.set_read_timeout(Some(span)).unwrap();
        let heard = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        heard.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

fn frame(call: impl Call) -> BytesMut {
    let (mut frame, head) = (BytesMut::new(), Head::request(call.code(), 1));
    call.write(FrameWriter::new(&mut frame, head));
    frame
}
