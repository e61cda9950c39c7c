//! A workload's client. It does what its kind asks for, and leaves the judging to its book.

mod consuming;
mod line;
mod sending;

use std::time::Duration;

use bytes::Bytes;
use gantry_core::Moment;
use gantry_core::client::calls::{self, Call};
use gantry_core::wire::body::to_json;
use gantry_core::wire::code::{perm, reply, request};
use gantry_core::wire::{Frame, FrameWriter};
use rand::RngExt;
use serde_json::json;

use self::line::Line;
use super::requests::{pull, queue, subscription};
use super::{Actor, Context, Socket};
use crate::check::Verdict;
use crate::check::workloads::{Book, MAX_RETRIES};
use crate::grpc::Relay;
use crate::random::Random;
use crate::scenario::WorkloadKind;

/// How long a client waits to ask again after a refusal, and between its turns after the load.
const PAUSE: Duration = Duration::from_secs(1);

/// Why a request was made, where that decides what follows its reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Purpose {
    #[default]
    Nothing,
    SetUp,
    /// To read the book's queue with this index.
    Follow(usize),
    Send(usize),
    Pop,
    Members,
    /// To learn where a member is to pull the queue with this number, and then to do so.
    Offset(i32),
    Pull(i32),
}

/// What a client knows for as long as its connection lasts. After a power cut it might be wrong.
#[derive(Debug, Default)]
struct Memory {
    /// How many steps of setting up have succeeded.
    set_up: usize,
    /// By the book's queues, when the next may be followed again.
    follow_at: [Moment; 4],
    heartbeat_at: Moment,
    /// The queues that are its share.
    share: Vec<i32>,
    /// The queue, offset and `popTime` of each message that it has popped and not dealt with.
    popped: Vec<(i32, u64, i64)>,
    /// The id of its last ordered pop.
    attempt: u64,
}

pub(super) struct Worker {
    book: usize,
    client: usize,
    line: Line<Purpose>,
    memory: Memory,
    next_turn: Moment,
}

/// A client with all that it needs to act.
struct Turn<'a> {
    client: usize,
    line: &'a mut Line<Purpose>,
    memory: &'a mut Memory,
    book: &'a mut Book,
    random: &'a mut Random,
    /// By the client's clock.
    now: Moment,
    true_now: Moment,
    broker_wall_ms: i64,
    under_load: bool,
}

impl Worker {
    pub(super) fn new(book: usize, client: usize) -> Self {
        let (line, memory) = (Line::default(), Memory::default());
        Self { book, client, line, memory, next_turn: Moment::ZERO }
    }
}

impl Actor for Worker {
    fn socket(&mut self) -> &mut dyn Socket {
        &mut self.line
    }

    fn act(&mut self, context: &mut Context) -> Verdict<Option<Moment>> {
        let Context { now, machine, env } = context;
        let (now, true_now) = (now.monotonic, env.agenda.now());
        let Book { spec, name, .. } = &env.workloads.books[self.book];
        let relay = || Relay::new(&machine.name, name, spec.is_pushed(self.client));
        if !self.line.is_up(now, spec.speaks_grpc(self.client).then_some(relay)) {
            self.memory = Memory::default();
            return Ok(None);
        }
        let mut turn = Turn {
            client: self.client,
            line: &mut self.line,
            memory: &mut self.memory,
            broker_wall_ms: env.workloads.broker_wall_ms(true_now),
            book: &mut env.workloads.books[self.book],
            random: &mut machine.random,
            now,
            true_now,
            under_load: env.under_load,
        };
        while let Some((purpose, frame)) = turn.line.poll_frame() {
            turn.hear(purpose, &frame);
        }
        if self.next_turn <= now {
            let every = if turn.under_load { turn.book.spec.every.0 } else { PAUSE };
            self.next_turn = now + turn.random.random_range(every / 8..=every * 15 / 8);
            turn.work();
        }
        if self.client == 0 {
            turn.follow();
        }
        if !env.under_load {
            self.next_turn = self.next_turn.min(now + 2 * PAUSE);
        }
        Ok(self.memory.follow_at.into_iter().filter(|at| *at > now).chain([self.next_turn]).min())
    }
}

impl Turn<'_> {
    fn call(&mut self, purpose: Purpose, call: impl Call) {
        self.line.call(self.now, purpose, call);
    }

    fn work(&mut self) {
        use WorkloadKind::*;
        if !self.book.is_set_up() {
            return;
        }
        if self.under_load {
            self.produce();
        }
        match self.book.spec.kind {
            Retries => self.fail_some(),
            Transactions if !self.under_load => self.decide_all(),
            MessageGroups if self.client == 0 => {}
            Pop | OrderedPop | MessageGroups => self.pop(),
            _ if !self.under_load => {}
            Timers => self.recall(),
            Deduplication => self.repeat(),
            Filters | Retention => self.browse(),
            Lookup => self.look_up(),
            RequestReply => self.reply(),
            MixedGroup => self.consume_as_member(),
            Transactions => {}
        }
    }

    /// Takes a reply, or a request from the broker.
    fn hear(&mut self, purpose: Purpose, bytes: &Bytes) {
        let frame = &Frame::parse(bytes).expect("the wiretap has checked it");
        match (purpose, frame.head.code) {
            (Purpose::Nothing, _) if frame.head.is_reply() => {}
            (Purpose::Nothing, request::CHECK_TRANSACTION) => self.answer_check(frame),
            (Purpose::Nothing, request::PUSH_REPLY) => {
                self.line.write(frame.head.reply(reply::SUCCESS), |frame| frame.end());
            }
            (Purpose::SetUp, reply::SUCCESS) => self.memory.set_up += 1,
            (Purpose::SetUp, _) => self.memory.follow_at[0] = self.now + PAUSE,
            (Purpose::Follow(_), reply::SUCCESS | reply::PULL_NOT_FOUND) => {}
            (Purpose::Follow(index), _) => self.memory.follow_at[index] = self.now + PAUSE,
            (Purpose::Send(serial), reply::SUCCESS) => self.stored(serial, frame),
            (Purpose::Pop, reply::SUCCESS) => self.popped(frame),
            (Purpose::Members, reply::SUCCESS) => self.share_out(frame),
            (Purpose::Offset(id), _) => self.pull_as_member(id, frame),
            (Purpose::Pull(id), _) => self.commit_as_member(id, frame),
            _ => {}
        }
    }

    /// Makes the topics and the group, one step at a time.
    fn set_up(&mut self) {
        let Some(unfollowed) = self.book.queues().iter().find(|it| it.needs_follower()) else {
            return;
        };
        let (name, spec) = (self.book.name.clone(), self.book.spec);
        let (first, is_own) = (queue(&unfollowed.topic, 0), unfollowed.topic == name);
        match self.memory.set_up % 3 {
            0 => {
                let group = to_json(&json!({ "groupName": name, "retryMaxTimes": MAX_RETRIES }));
                let write = |frame: FrameWriter| frame.end_with(&group);
                self.call(Purpose::SetUp, (request::PUT_GROUP, write));
            }
            1 if !is_own => self.call(Purpose::SetUp, calls::put_topic(&first.topic, 1)),
            1 => {
                let deduplicates = spec.kind == WorkloadKind::Deduplication;
                let attributes = [
                    spec.retention.map(|time| format!("+retention.time={time}")),
                    spec.retention_size.map(|size| format!("+retention.size={size}")),
                    deduplicates.then(|| "+deduplication.window=10years".into()),
                ];
                let attributes: Vec<_> = attributes.into_iter().flatten().collect();
                let write = |frame: FrameWriter| {
                    frame
                        .text("topic", &name)
                        .number("readQueueNums", Book::QUEUES)
                        .number("writeQueueNums", Book::QUEUES)
                        .number("perm", perm::READ | perm::WRITE)
                        .text("attributes", attributes.join(","))
                        .end();
                };
                self.call(Purpose::SetUp, (request::PUT_TOPIC, write));
            }
            _ => {
                // gRPC cannot ask to start at the beginning, and a step of the clock ages the topic.
                let starts = if spec.grpc && self.book.pops() { Book::QUEUES.into() } else { 0 };
                for id in 0..starts {
                    self.call(Purpose::Nothing, calls::commit_offset(&name, &queue(&name, id), 0));
                }
                self.call(Purpose::SetUp, calls::commit_offset(Book::FOLLOWER, &first, 0));
            }
        }
    }

    /// Keeps a pull waiting on every queue.
    fn follow(&mut self) {
        if !self.book.is_set_up() {
            if self.memory.follow_at[0] <= self.now && !self.line.awaits(Purpose::SetUp) {
                self.set_up();
            }
            return;
        }
        for index in 0..self.book.queues().len() {
            if self.memory.follow_at[index] > self.now || self.line.awaits(Purpose::Follow(index)) {
                continue;
            }
            let followed = &self.book.queues()[index];
            let (place, all) = (queue(&followed.topic, followed.id), subscription("", "*"));
            let pull = calls::Pull {
                group: Book::FOLLOWER,
                hold: if self.under_load { 5 * PAUSE } else { PAUSE },
                commit: Some(self.book.releasable(index, self.under_load)),
                ..pull(&place, followed.cursor, &all)
            };
            self.call(Purpose::Follow(index), pull);
        }
    }
}
