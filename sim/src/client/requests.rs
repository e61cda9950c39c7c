//! What each kind of tool asks for.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use gantry_core::Config;
use gantry_core::client::calls::{self, Call, NEW_TOPIC_QUEUES};
use gantry_core::wire::body::{MessageQueue, Subscription};
use gantry_core::wire::code::request;
use gantry_core::wire::{Encoding, FrameWriter, Head, batch, properties};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::Context;
use crate::check::{MIN_BODY_BYTES, SCRATCH};
use crate::random::{Draw, Random};
use crate::scenario::Spec;

/// The group of the tools. Like the scratch topic, no scenario can name it.
const GROUP: &str = "admin|tools";

/// How many queues of the scratch topic are used.
const SCRATCH_QUEUES: u16 = 2;

pub(super) fn queue(topic: &str, queue_id: i32) -> MessageQueue {
    MessageQueue { topic: topic.into(), broker_name: Config::default().broker_name, queue_id }
}

pub(super) fn subscription(topic: &str, tags: &str) -> Subscription {
    Subscription {
        topic: topic.into(),
        sub_string: tags.into(),
        expression_type: "TAG".into(),
        ..Subscription::default()
    }
}

/// A pull that carries its filter, and does not wait.
pub(super) fn pull<'a>(
    queue: &'a MessageQueue,
    offset: u64,
    subscription: &'a Subscription,
) -> calls::Pull<'a> {
    calls::Pull {
        group: GROUP,
        queue,
        offset,
        max_messages: 1000,
        hold: Duration::ZERO,
        commit: None,
        subscription,
        self_contained: true,
    }
}

/// What a tool does with its connection after a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    GoOn,
    HangUp,
    /// It leaves the connection open, and makes another.
    FallSilent,
}

/// Appends one turn's requests to a buffer.
pub(super) struct Requests<'a, 'c> {
    spec: &'a Spec,
    context: &'a mut Context<'c>,
    out: &'a mut BytesMut,
    opaque: &'a mut i32,
    oneway: bool,
}

impl<'a, 'c> Requests<'a, 'c> {
    pub(super) fn new(
        spec: &'a Spec,
        context: &'a mut Context<'c>,
        out: &'a mut BytesMut,
        opaque: &'a mut i32,
    ) -> Self {
        Self { spec, context, out, opaque, oneway: false }
    }

    pub(super) fn administer(&mut self) {
        let scratch = queue(SCRATCH, self.random().random_range(0..SCRATCH_QUEUES.into()));
        let end = self.context.env.model.end_of(&scratch);
        match self.random().random_range(0..24) {
            0 => {
                let spec = self.spec;
                let topic = spec.topics.choose(self.random()).expect("a scenario has a topic");
                let more = topic.queues.unwrap_or(0).max(NEW_TOPIC_QUEUES) + 2;
                self.write(calls::put_topic(&topic.name, more));
            }
            1 | 2 => {
                // Some of these are still waiting or on their way when the topic goes.
                self.pull(&scratch, end, 32, true);
                self.send(&scratch, 200);
                self.write(calls::delete_topic(SCRATCH));
            }
            3 => self.write(calls::put_topic(SCRATCH, NEW_TOPIC_QUEUES)),
            4 => self.write(calls::put_group(SCRATCH)),
            5 => {
                let with_offsets = self.random().one_in(2);
                self.write(calls::delete_group(SCRATCH, with_offsets));
            }
            6 => {
                let lists = [request::ALL_TOPIC_CONFIGS, request::ALL_GROUP_CONFIGS];
                let code = self.random().pick(&lists);
                self.write((code, |frame: FrameWriter| frame.end()));
            }
            7..12 => {
                let (group, offset) =
                    (self.random().pick(&[GROUP, SCRATCH]), self.offset_up_to(end));
                self.write(calls::query_offset(group, &scratch));
                self.oneway = self.random().one_in(3);
                self.write(calls::commit_offset(group, &scratch, offset));
            }
            12..16 => {
                let offset = self.offset_up_to(end);
                self.pull(&scratch, offset, 32, true);
            }
            _ => (0..self.random().magnitude(1, 8)).for_each(|_| self.send(&scratch, 2000)),
        }
    }

    pub(super) fn browse(&mut self) {
        let (queue, end) = self.used_queue();
        match self.random().random_range(0..8) {
            0 => self.write(calls::min_offset(&queue)),
            1 => self.write(calls::max_offset(&queue)),
            2 | 3 => {
                let elapsed_ms = self.context.env.agenda.now().elapsed().as_millis() as i64;
                let ago_ms = self.random().random_range(-5000..=elapsed_ms + 5000);
                self.write(calls::search_offset(&queue, self.context.now.wall_ms - ago_ms));
            }
            _ => {
                let (offset, most) = (self.offset_up_to(end + 2), self.random().magnitude(1, 200));
                let hold = self.random().one_in(2);
                self.pull(&queue, offset, most as u32, hold);
            }
        }
    }

    pub(super) fn send_oddly(&mut self) {
        let queue = self.any_queue();
        self.oneway = self.random().one_in(4);
        if self.random().one_in(3) {
            return self.send(&queue, 2000);
        }
        let mut items = Vec::new();
        for _ in 0..self.random().magnitude(1, 16) {
            let (body, properties) = self.message(&queue, 300);
            batch::Item { flag: 0, body: &body, properties: &properties }.encode(&mut items);
        }
        self.write_send(&queue, &items, &[], true);
    }

    pub(super) fn flood(&mut self) {
        let (queue, most_bytes) = (self.any_queue(), self.random().magnitude(512, 128 << 10));
        let end = self.out.len() + self.random().magnitude(64 << 10, 2 << 20) as usize;
        for _ in 0..300 {
            if self.out.len() < end {
                self.send(&queue, most_bytes);
            }
        }
    }

    pub(super) fn hoard(&mut self) {
        for _ in 0..self.random().magnitude(8, 200) {
            let (queue, end) = self.used_queue();
            let offset = if self.random().one_in(2) { end } else { self.offset_up_to(end) };
            self.pull(&queue, offset, 32, true);
        }
    }

    pub(super) fn contend(&mut self) {
        let queue = queue(&self.spec.topics[0].name, self.random().random_range(0..2));
        let client = self.random().pick(&["locker-1", "locker-2", "locker-3"]);
        if self.random().one_in(6) {
            self.oneway = self.random().one_in(2);
            self.write(calls::unlock(GROUP, client, &queue));
        } else {
            self.write(calls::lock(GROUP, client, &queue));
        }
    }

    pub(super) fn misbehave(&mut self) -> Then {
        let queue = self.any_queue();
        match self.random().random_range(0..9) {
            0 => {
                self.write(calls::max_offset(&queue));
                let noise: [u8; 32] = self.random().random();
                self.out.put_u32(noise.len() as u32);
                self.out.put_slice(&noise);
                return Then::HangUp;
            }
            1 => self.out.put_u32(u32::MAX),
            2 => {
                self.send(&queue, 64 << 10);
                let len = self.out.len();
                let kept = self.random().random_range(1..len);
                self.out.truncate(kept);
                return self.random().pick(&[Then::HangUp, Then::HangUp, Then::FallSilent]);
            }
            3 => self.write_send(&MessageQueue { queue_id: 9999, ..queue }, b"no", &[], false),
            4 => self.write_send(&self::queue("no such topic!", 0), b"no", &[], false),
            5 => self.write_send(&queue, b"no batch", &[], true),
            // It relies on a heartbeat that never comes.
            6 => self.write(calls::Pull {
                self_contained: false,
                ..pull(&queue, 0, &subscription(&queue.topic, "*"))
            }),
            _ => {
                let code =
                    self.random().pick(&[10, 11, 14, 15, 17, 29, 34, 38, 41, 200, 310, 9999]);
                self.write((code, |frame: FrameWriter| frame.text("queueId", "x").end_with(b"{")));
            }
        }
        Then::GoOn
    }

    fn random(&mut self) -> &mut Random {
        &mut self.context.machine.random
    }

    fn offset_up_to(&mut self, end: u64) -> u64 {
        self.random().random_range(0..=end)
    }

    fn any_queue(&mut self) -> MessageQueue {
        let spec = self.spec;
        let topic = spec.topics.choose(self.random()).expect("a scenario has a topic");
        let count = topic.queues.unwrap_or(NEW_TOPIC_QUEUES);
        queue(&topic.name, self.random().random_range(0..count.into()))
    }

    /// A queue with messages if there is one, and its end.
    fn used_queue(&mut self) -> (MessageQueue, u64) {
        let Context { machine, env, .. } = &mut *self.context;
        let used = env.model.queues().filter(|(_, broker, _)| *broker == 0);
        let used = used.choose(&mut machine.random).map(|(topic, _, id)| queue(topic, id));
        let used = used.map(|queue| (env.model.end_of(&queue), queue));
        used.map(|(end, queue)| (queue, end)).unwrap_or_else(|| (self.any_queue(), 0))
    }

    fn some_tag(&mut self) -> Option<&'a str> {
        let tags = self.spec.producers.iter().flat_map(|producer| &producer.tags);
        tags.map(|tag| Some(tag.as_str())).chain([None]).choose(self.random()).flatten()
    }

    /// A new message's body and properties.
    fn message(&mut self, queue: &MessageQueue, most_bytes: u64) -> (Vec<u8>, Vec<u8>) {
        let least_bytes = (most_bytes / 16).max(MIN_BODY_BYTES as u64);
        let (len, tag) = (self.random().magnitude(least_bytes, most_bytes), self.some_tag());
        let mut properties = Vec::new();
        tag.inspect(|tag| properties::put(&mut properties, properties::TAGS, tag));
        let env = &mut *self.context.env;
        (env.model.message(env.agenda.now(), &queue.topic, len as usize, tag), properties)
    }

    fn send(&mut self, queue: &MessageQueue, most_bytes: u64) {
        let (body, properties) = self.message(queue, most_bytes);
        self.write_send(queue, &body, &properties, false);
    }

    fn write_send(&mut self, queue: &MessageQueue, body: &[u8], properties: &[u8], batch: bool) {
        let born_ms = self.context.now.wall_ms;
        self.write(calls::Send {
            group: GROUP,
            queue,
            born_ms,
            sys_flag: 0,
            properties,
            batch,
            body,
        });
    }

    fn pull(&mut self, queue: &MessageQueue, offset: u64, max_messages: u32, hold: bool) {
        let subscription = &subscription(&queue.topic, self.some_tag().unwrap_or("*"));
        let hold = if hold { self.random().millis(10, 15_000) } else { Duration::ZERO };
        self.write(calls::Pull { max_messages, hold, ..pull(queue, offset, subscription) });
    }

    fn write(&mut self, call: impl Call) {
        *self.opaque += 1;
        let encoding = self.random().pick(&[Encoding::Json, Encoding::Binary]);
        let head = Head { encoding, ..Head::request(call.code(), *self.opaque) };
        call.write(FrameWriter::new(self.out, if self.oneway { head.oneway() } else { head }));
    }
}
