//! One worker with its disk, its clock and one client's connection.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gantry_core::client::Reply;
use gantry_core::client::calls::{self, Call};
use gantry_core::config::Sizes;
use gantry_core::disk::{DiskOp, DiskTicket};
use gantry_core::wire::body::{MessageQueue, Subscription};
use gantry_core::wire::code::request;
use gantry_core::wire::{Frame, FrameWriter, Head, Language, Record, VERSION, frame_len};
use gantry_core::{
    Config, ConnectionId, Fatal, Input, Moment, Now, Output, Service, Worker, WorkerId,
};

use crate::disk::Disk;

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
const CONNECTION: ConnectionId = ConnectionId(1);

/// Sizes at which a few messages fill a segment, and none stays in a cache.
pub(crate) fn tiny() -> Config {
    let (first_segment_bytes, segment_bytes, entry_bytes) = (16 << 10, 32 << 10, 4 << 10);
    let sizes = Sizes {
        first_segment_bytes,
        segment_bytes,
        entry_bytes,
        tail_cache_bytes: 0,
        index_cache_bytes: 0,
        reserve_bytes: 4 << 10,
        ..Sizes::default()
    };
    Config { sizes, ..Config::default() }
}

pub(crate) fn queue(topic: &str, queue_id: i32) -> MessageQueue {
    MessageQueue { topic: topic.into(), broker_name: "broker-a".into(), queue_id }
}

pub(crate) fn send<'a>(queue: &'a MessageQueue, properties: &'a str, body: &'a str) -> impl Call {
    let (properties, body) = (properties.as_bytes(), body.as_bytes());
    calls::Send { group: "P", queue, born_ms: 0, sys_flag: 0, properties, batch: false, body }
}

/// Makes a topic of one queue.
pub(crate) fn put_topic(topic: &'static str, attributes: &'static str) -> impl Call {
    (request::PUT_TOPIC, move |frame: FrameWriter| {
        frame
            .text("topic", topic)
            .number("readQueueNums", 1)
            .number("writeQueueNums", 1)
            .number("perm", 6)
            .text("attributes", attributes)
            .end();
    })
}

/// A pop of up to 32 messages, which stay hidden for a minute.
pub(crate) fn pop<'a>(group: &'a str, subscription: &'a Subscription) -> calls::Pop<'a> {
    let (invisible, hold) = (Duration::from_secs(60), Duration::ZERO);
    let (born_ms, from_first, attempt) = (0, true, None);
    calls::Pop {
        group,
        subscription,
        max_messages: 32,
        invisible,
        hold,
        born_ms,
        from_first,
        attempt,
    }
}

pub(crate) fn everything(topic: &str) -> Subscription {
    Subscription { topic: topic.into(), ..Subscription::default() }
}

/// Runs a call into the core, and says what it cost.
pub(crate) type Meter = fn(&mut dyn FnMut()) -> u64;

pub(crate) struct Rig {
    pub(crate) disk: Disk,
    /// How many more operations the disk will do. It stalls after that.
    pub(crate) disk_steps: usize,
    /// Without this a write's sync is left out, which would copy its whole file.
    pub(crate) syncs_writes: bool,
    pub(crate) is_paused: bool,
    pub(crate) meter: Meter,
    /// The sum of what the meter said, which leaves out the rig's own work and the disk's.
    pub(crate) cost: u64,
    /// Whether the worker may fail, and the reason if it has.
    pub(crate) may_fail: bool,
    pub(crate) failure: Option<Fatal>,
    /// What has come for each connection that the test works by itself. A closed one is gone.
    pub(crate) guests: BTreeMap<ConnectionId, BytesMut>,
    /// The language and release that its requests claim.
    pub(crate) client: (Language, i32),
    config: Arc<Config>,
    pub(crate) now: Now,
    worker: Worker,
    stalled: VecDeque<(DiskTicket, DiskOp)>,
    /// What paused connections have yet to send.
    unread: BTreeMap<ConnectionId, Bytes>,
    received: BytesMut,
    replies: BTreeMap<i32, Bytes>,
    last_opaque: i32,
}

impl Rig {
    pub(crate) fn new(config: Config) -> Self {
        Self::with_disk_steps(config, usize::MAX)
    }

    pub(crate) fn with_disk_steps(config: Config, disk_steps: usize) -> Self {
        let (config, now) =
            (Arc::new(config), Now { monotonic: Moment::ZERO, wall_ms: 1_800_000_000_000 });
        let mut rig = Self {
            disk: Disk::default(),
            disk_steps,
            syncs_writes: true,
            is_paused: false,
            meter: |work| {
                work();
                0
            },
            cost: 0,
            may_fail: false,
            failure: None,
            guests: BTreeMap::new(),
            client: (Language::Rust, VERSION),
            worker: Worker::new(config.clone(), WorkerId(0), 1, now),
            config,
            now,
            stalled: VecDeque::new(),
            unread: BTreeMap::new(),
            received: BytesMut::new(),
            replies: BTreeMap::new(),
            last_opaque: 0,
        };
        rig.run();
        rig
    }

    /// Cuts the power, and starts again after `down` with a disk that does this many operations.
    pub(crate) fn cut_power(&mut self, down: Duration, disk_steps: usize) {
        self.disk.cut_power();
        self.stalled.clear();
        self.guests.clear();
        self.now.wall_ms += down.as_millis() as i64;
        (self.worker, self.disk_steps) =
            (Worker::new(self.config.clone(), WorkerId(0), 2, self.now), disk_steps);
        self.run();
    }

    /// Lets time pass. The client stays in touch meanwhile, as real ones do.
    pub(crate) fn wait(&mut self, span: Duration) {
        let end = self.now.monotonic + span;
        while self.now.monotonic < end {
            let next = self.worker.deadline().map_or(end, |at| at.clamp(self.now.monotonic, end));
            let wall_ms = self.now.wall_ms
                + (next.elapsed().as_millis() - self.now.monotonic.elapsed().as_millis()) as i64;
            self.now = Now { monotonic: next, wall_ms };
            self.handle(Input::Sent { connection: CONNECTION, len: 0 });
            self.run();
        }
    }

    /// Makes a request. Its reply is there at once, unless the disk has stalled or it is held.
    pub(crate) fn call(&mut self, call: impl Call) -> Option<Reply> {
        let opaque = self.ask(call);
        self.reply_to(opaque)
    }

    pub(crate) fn ask(&mut self, call: impl Call) -> i32 {
        *self.ask_together([call]).end()
    }

    /// Makes requests that arrive in one read.
    pub(crate) fn ask_together(
        &mut self,
        calls: impl IntoIterator<Item = impl Call>,
    ) -> RangeInclusive<i32> {
        let first = self.last_opaque + 1;
        // An adapter hands over a slice of a block that is shared already.
        let block = self.frames(calls);
        self.handle(Input::Received { connection: CONNECTION, bytes: block.clone() });
        self.run();
        first..=self.last_opaque
    }

    /// Makes a request on a connection of its own, in two reads. The second waits out any pause.
    pub(crate) fn ask_as_another(&mut self, call: impl Call) -> i32 {
        let mut rest = self.frames([call]);
        let (connection, bytes) = (ConnectionId(1 + self.last_opaque as u64), rest.split_to(100));
        self.connect(connection, Service::Broker);
        self.unread.insert(connection, rest);
        self.is_paused = false;
        self.handle(Input::Received { connection, bytes });
        self.run();
        if !self.is_paused {
            self.read_rest(connection);
            self.run();
        }
        self.last_opaque
    }

    /// Opens a connection of the test's own, which gets all its bytes in [`guests`](Self::guests).
    pub(crate) fn admit(&mut self, service: Service) -> ConnectionId {
        self.last_opaque += 1;
        let connection = ConnectionId(1 + self.last_opaque as u64);
        self.guests.insert(connection, BytesMut::new());
        self.connect(connection, service);
        connection
    }

    pub(crate) fn reply_to(&mut self, opaque: i32) -> Option<Reply> {
        self.replies.remove(&opaque).map(Reply::new)
    }

    pub(crate) fn call_for_frame(&mut self, call: impl Call) -> Bytes {
        let opaque = self.ask(call);
        self.replies.remove(&opaque).unwrap()
    }

    /// Sends a message, and returns its locator and the offset in the reply.
    pub(crate) fn store(&mut self, send: impl Call) -> (u64, u64) {
        let reply = self.call_for_frame(send);
        let reply = Frame::parse(&reply).unwrap();
        let locator = u64::from_str_radix(&reply.text("msgId").unwrap()[16..], 16).unwrap();
        (locator, reply.number("queueOffset").unwrap())
    }

    pub(crate) fn succeed(&mut self, call: impl Call) {
        self.call(call).unwrap().success().unwrap();
    }

    /// The bodies that a queue holds, by offset.
    pub(crate) fn contents(&mut self, queue: &MessageQueue) -> BTreeMap<u64, String> {
        let mut offset = self.call(calls::min_offset(queue)).unwrap().offset().unwrap();
        let end = self.call(calls::max_offset(queue)).unwrap().offset().unwrap();
        let (subscription, mut contents) = (&Subscription::default(), BTreeMap::new());
        while offset < end {
            let pull = calls::Pull {
                group: "TOOLS_CONSUMER",
                queue,
                offset,
                max_messages: 7,
                hold: Duration::ZERO,
                commit: None,
                subscription,
                self_contained: true,
            };
            let pulled = self.call(pull).unwrap().pulled().unwrap();
            let mut records = &pulled.records[..];
            while let Some(record) = Record::parse(&mut records) {
                contents
                    .insert(record.queue_offset, String::from_utf8(record.body.into()).unwrap());
            }
            offset = pulled.next_offset;
        }
        contents
    }

    pub(crate) fn run(&mut self) {
        loop {
            self.metered(Worker::turn);
            while let Some(output) = self.metered(|worker, _| worker.poll_output()) {
                self.carry_out(output);
            }
            let Some((ticket, mut op)) = self.stalled.pop_front_if(|_| self.disk_steps > 0) else {
                return;
            };
            self.disk_steps -= 1;
            if let DiskOp::Write { sync, .. } = &mut op {
                *sync &= self.syncs_writes;
            }
            let result = self.disk.run(&op);
            drop(op);
            self.handle(Input::Disk { ticket, result });
        }
    }

    fn frames(&mut self, calls: impl IntoIterator<Item = impl Call>) -> Bytes {
        let mut bytes = BytesMut::new();
        for call in calls {
            self.last_opaque += 1;
            let (language, version) = self.client;
            let head = Head { language, version, ..Head::request(call.code(), self.last_opaque) };
            call.write(FrameWriter::new(&mut bytes, head));
        }
        bytes.freeze()
    }

    fn connect(&mut self, connection: ConnectionId, service: Service) {
        let address = "127.0.0.1:10911".parse().unwrap();
        self.handle(Input::Connected { connection, service, local: address, peer: address });
    }

    fn read_rest(&mut self, connection: ConnectionId) {
        if let Some(bytes) = self.unread.remove(&connection) {
            self.handle(Input::Received { connection, bytes });
            self.metered(Worker::turn);
        }
    }

    pub(crate) fn handle(&mut self, input: Input) {
        self.metered(|worker, now| worker.handle(now, input));
    }

    fn metered<T>(&mut self, work: impl FnOnce(&mut Worker, Now) -> T) -> T {
        let (mut work, mut result) = (Some(work), None);
        self.cost += (self.meter)(&mut || {
            result = work.take().map(|work| work(&mut self.worker, self.now));
        });
        result.expect("a meter runs the call once")
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Disk { ticket, op } => self.stalled.push_back((ticket, op)),
            Output::Ready(_) => self.connect(CONNECTION, Service::Broker),
            Output::Send { connection, chunks } => {
                let bytes = chunks.concat();
                drop(chunks);
                self.handle(Input::Sent { connection, len: bytes.len() });
                if let Some(received) = self.guests.get_mut(&connection) {
                    return received.extend_from_slice(&bytes);
                }
                self.received.extend_from_slice(&bytes);
                while let Some(len) = frame_len(&self.received).unwrap() {
                    let frame = self.received.split_to(len).freeze();
                    let opaque = Frame::parse(&frame).unwrap().head.opaque;
                    self.replies.insert(opaque, frame);
                }
            }
            Output::Pause(_) => self.is_paused = true,
            Output::Resume(connection) => {
                self.is_paused = false;
                self.read_rest(connection);
            }
            Output::Close(connection) if self.guests.remove(&connection).is_some() => {}
            Output::Stopped(Err(failure)) if self.may_fail => self.failure = Some(failure),
            Output::Close(_) if self.may_fail => {}
            Output::Operator { result: Ok(_), .. } => {}
            Output::Operator { .. }
            | Output::Close(_)
            | Output::Dial { .. }
            | Output::Mail { .. }
            | Output::Stopped(_) => {
                panic!("{output:?}")
            }
        }
    }
}
