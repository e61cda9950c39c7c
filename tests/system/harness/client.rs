//! A blocking client that sends exactly what a test tells it to, and retries nothing.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gantry_core::access::Credentials;
use gantry_core::client::calls::{self, Call};
use gantry_core::client::{Error, PullStatus, Reply};
use gantry_core::wire::body::{MessageQueue, Subscription};
use gantry_core::wire::{Frame, FrameWriter, Head, Record, body_crc};

use super::PATIENCE;

/// The group in whose name tests send, pull and commit.
pub(crate) const GROUP: &str = "tests";

/// One connection.
pub(crate) struct Client {
    socket: BufReader<TcpStream>,
    last_opaque: i32,
    credentials: Option<Credentials>,
}

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).unwrap()
    }

    pub(crate) fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Ok(Self { socket: BufReader::new(socket), last_opaque: 0, credentials: None })
    }

    /// Signs every request from now on.
    pub(crate) fn signing(self, user: &str, secret: &str) -> Self {
        Self { credentials: Some(Credentials { user: user.into(), secret: secret.into() }), ..self }
    }

    /// Stores a message, and returns its offset.
    #[track_caller]
    pub(crate) fn send(&mut self, queue: &MessageQueue, body: &[u8]) -> Result<u64, Error> {
        self.call(send(queue, body)).receipt().map(|receipt| receipt.offset)
    }

    /// The bodies from `offset` to the end of a queue.
    #[track_caller]
    pub(crate) fn read(&mut self, queue: &MessageQueue, offset: u64) -> Vec<Vec<u8>> {
        let mut bodies = Vec::new();
        loop {
            let page = self.page(queue, offset + bodies.len() as u64, Duration::ZERO);
            match page.unwrap().unwrap() {
                page if page.is_empty() => return bodies,
                page => bodies.extend(page),
            }
        }
    }

    /// The bodies of one pull, once their offsets and checksums are found to be right.
    pub(crate) fn page(
        &mut self,
        queue: &MessageQueue,
        offset: u64,
        hold: Duration,
    ) -> io::Result<Result<Vec<Vec<u8>>, Error>> {
        let everything = subscription(queue, "*");
        let reply = self.try_call(calls::Pull { hold, ..pull(queue, offset, &everything) })?;
        Ok(reply.pulled().map(|pulled| {
            assert_ne!(pulled.status, PullStatus::Moved, "offset {offset} is outside {queue:?}");
            let (mut records, mut bodies) = (&pulled.records[..], Vec::new());
            while !records.is_empty() {
                let record = Record::parse(&mut records).expect("a reply holds whole records");
                assert_eq!(record.queue_offset, offset + bodies.len() as u64);
                assert_eq!(record.body_crc, body_crc(record.body));
                bodies.push(record.body.to_vec());
            }
            assert_eq!(pulled.next_offset, offset + bodies.len() as u64);
            bodies
        }))
    }

    #[track_caller]
    pub(crate) fn call(&mut self, call: impl Call) -> Reply {
        self.try_call(call).unwrap()
    }

    /// Fails if the connection ends before the answer comes.
    pub(crate) fn try_call(&mut self, call: impl Call) -> io::Result<Reply> {
        let asked = self.post(call)?;
        let (answered, reply) = self.receive()?;
        assert_eq!(answered, asked, "the answer is to another request");
        Ok(reply)
    }

    /// Sends a request without waiting, and returns the number that its answer will bear.
    pub(crate) fn post(&mut self, call: impl Call) -> io::Result<i32> {
        self.last_opaque += 1;
        let mut bytes = frame(call, self.last_opaque);
        self.credentials.iter().for_each(|it| it.sign(&bytes.split(), &mut bytes));
        self.write(&bytes)?;
        Ok(self.last_opaque)
    }

    /// The next answer, with the number of its request.
    pub(crate) fn receive(&mut self) -> io::Result<(i32, Reply)> {
        let frame = self.receive_frame()?;
        let head = Frame::parse(&frame).unwrap().head;
        assert!(head.is_reply(), "the broker made request {}", head.code);
        Ok((head.opaque, Reply::new(frame)))
    }

    pub(crate) fn receive_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.fill(&mut length)?;
        let mut bytes = length.to_vec();
        bytes.resize(4 + u32::from_be_bytes(length) as usize, 0);
        self.fill(&mut bytes[4..])?;
        Ok(bytes.into())
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.get_ref().write_all(bytes)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.socket.get_ref().local_addr().unwrap()
    }

    /// Fails only for a connection that has ended. A broker that stays silent fails the test.
    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.socket.read_exact(buffer).inspect_err(|error| {
            assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the broker does not answer");
        })
    }
}

pub(crate) fn queue(topic: &str, queue_id: i32) -> MessageQueue {
    MessageQueue { topic: topic.into(), broker_name: "broker-a".into(), queue_id }
}

/// A send that creates its topic, with four queues, if there is none.
pub(crate) fn send<'a>(queue: &'a MessageQueue, body: &'a [u8]) -> calls::Send<'a> {
    calls::Send {
        group: GROUP,
        queue,
        born_ms: 0,
        sys_flag: 0,
        properties: b"",
        batch: false,
        body,
    }
}

pub(crate) fn pull<'a>(
    queue: &'a MessageQueue,
    offset: u64,
    subscription: &'a Subscription,
) -> calls::Pull<'a> {
    calls::Pull {
        group: GROUP,
        queue,
        offset,
        max_messages: 32,
        hold: Duration::ZERO,
        commit: None,
        subscription,
        self_contained: true,
    }
}

pub(crate) fn subscription(queue: &MessageQueue, tags: &str) -> Subscription {
    Subscription {
        topic: queue.topic.clone(),
        sub_string: tags.into(),
        expression_type: "TAG".into(),
        ..Subscription::default()
    }
}

/// A request as bytes.
pub(crate) fn frame(call: impl Call, opaque: i32) -> BytesMut {
    let mut bytes = BytesMut::new();
    let writer = FrameWriter::new(&mut bytes, Head::request(call.code(), opaque));
    call.write(writer);
    bytes
}

/// Checks that the broker refused with this code, and with a remark that names the cause.
#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(
    outcome: Result<T, Error>,
    code: i32,
    cause: &str,
) {
    let as_expected = |error: &Error| match error {
        Error::Refused { code: given, remark } => *given == code && remark.contains(cause),
        _ => false,
    };
    assert!(outcome.as_ref().is_err_and(as_expected), "expected {code} {cause:?}, got {outcome:?}");
}
