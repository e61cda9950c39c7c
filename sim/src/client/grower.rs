//! Adds queues to a topic of its own while it sends by key, consumes and resets its group.
//!
//! It judges for itself: no message comes before the group is done with those of its key in other
//! queues, a reset reaches the consumer, and in the end everything comes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gantry_core::client::calls::{self, Call};
use gantry_core::client::{CallEvent, Caller, Error, Machine, PullStatus, Reply};
use gantry_core::wire::body::MessageQueue;
use gantry_core::wire::code::{perm, reply, request};
use gantry_core::wire::{FrameWriter, Record};
use gantry_core::{Moment, Now};
use rand::RngExt;

use super::requests::{pull, queue, subscription};
use super::{Actor, Context, Socket, broker};
use crate::check::{Verdict, ensure};
use crate::random::Draw;

const KEYS: usize = 8;
const MAX_QUEUES: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(12);

/// The topic's `ordered.growth`. A key's sender sees new queues within half of it.
const GROWTH: Duration = Duration::from_secs(2);

/// Less than the broker holds a group to a reset.
const RESET_HOLDS: Duration = Duration::from_secs(50);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Grow,
    Send(usize),
    Pull(usize),
    Pop,
    Ack(usize, u64),
    Reset,
}

#[derive(Debug, Default)]
struct Key {
    /// How many queues its sender knows of, and when it looks again.
    queues: usize,
    refresh_at: Moment,
    /// The queue and offset of each message that was acknowledged, by its number.
    stored: Vec<(usize, u64)>,
    /// Its sender was slower to see new queues than the topic allows for.
    is_late: bool,
}

#[derive(Debug, Default, Clone, Copy)]
struct Lane {
    cursor: u64,
    /// The highest offset that was ever committed.
    committed: u64,
    /// When a reset was asked for, if no pull has been from the start since, and whether it is done.
    reset: Option<(Moment, bool)>,
    /// The pull in flight was made after that was done.
    must_move: bool,
}

pub(super) struct Grower {
    caller: Caller<Task>,
    /// Of its topic and of its group.
    name: String,
    every: Duration,
    pops: bool,
    queues: usize,
    /// When more than each number of queues was first asked for.
    outgrown: BTreeMap<usize, Moment>,
    keys: [Key; KEYS],
    lanes: [Lane; MAX_QUEUES],
    delivered: BTreeSet<(usize, u64)>,
    unacknowledged: Vec<(usize, u64)>,
    acknowledged: BTreeSet<(usize, u64)>,
    busy: BTreeSet<Task>,
    next_turn: Moment,
    /// It has met damage, after which nothing is owed.
    gave_up: bool,
}

impl Grower {
    pub(super) fn new(every: Duration, context: &mut Context) -> Self {
        Self {
            caller: Caller::default(),
            name: format!("grown|{}", context.machine.random.random::<u32>()),
            every,
            pops: context.machine.random.one_in(3),
            queues: 0,
            outgrown: BTreeMap::new(),
            keys: Default::default(),
            lanes: Default::default(),
            delivered: BTreeSet::new(),
            unacknowledged: Vec::new(),
            acknowledged: BTreeSet::new(),
            busy: BTreeSet::new(),
            next_turn: Moment::ZERO,
            gave_up: false,
        }
    }

    fn call(&mut self, now: Now, task: Task, call: impl Call) {
        if self.busy.insert(task) {
            self.caller.call(now, &broker(), TIMEOUT, task, call);
        }
    }

    fn place(&self, id: usize) -> MessageQueue {
        queue(&self.name, id as i32)
    }

    fn grow(&mut self, now: Now) {
        let (name, queues) = (self.name.clone(), (2 * self.queues).max(1));
        self.outgrown.entry(self.queues).or_insert(now.monotonic);
        let attributes =
            format!("+ordered.growth={}ms,+retention.time=10years", GROWTH.as_millis());
        let write = |frame: FrameWriter| {
            frame
                .text("topic", name)
                .number("readQueueNums", queues)
                .number("writeQueueNums", queues)
                .number("perm", perm::READ | perm::WRITE)
                .text("attributes", attributes)
                .end();
        };
        self.call(now, Task::Grow, (request::PUT_TOPIC, write));
    }

    fn send(&mut self, number: usize, context: &mut Context) {
        let (key, now) = (&mut self.keys[number], context.now);
        if self.busy.contains(&Task::Send(number)) {
            return;
        }
        if key.refresh_at <= now.monotonic {
            let stale_for = context.machine.random.random_range(Duration::ZERO..GROWTH / 2);
            (key.queues, key.refresh_at) = (self.queues, now.monotonic + stale_for);
        }
        let (body, id) = (format!("{number} {}", key.stored.len()), number % key.queues);
        let place = self.place(id);
        let send = calls::Send {
            group: "grower",
            queue: &place,
            born_ms: 0,
            sys_flag: 0,
            properties: b"",
            batch: false,
            body: body.as_bytes(),
        };
        self.call(now, Task::Send(number), send);
    }

    fn consume(&mut self, context: &mut Context) {
        let (now, random) = (context.now, &mut context.machine.random);
        let (group, all, hold) =
            (self.name.clone(), subscription(&self.name, "*"), Duration::from_secs(1));
        if self.pops {
            let (invisible, subscription) = (Duration::from_secs(20), &all);
            let pop = calls::Pop {
                group: &group,
                subscription,
                max_messages: 32,
                invisible,
                hold,
                born_ms: 0,
                from_first: true,
                attempt: None,
            };
            self.call(now, Task::Pop, pop);
            for (id, offset) in
                self.unacknowledged.split_off(random.random_range(0..=self.unacknowledged.len()))
            {
                self.acknowledged.insert((id, offset));
                let place = self.place(id);
                let popped = calls::Popped::at(&group, &place, offset, 0);
                self.call(now, Task::Ack(id, offset), popped.ack());
            }
            return;
        }
        for id in 0..self.queues {
            let (place, lane) = (self.place(id), &mut self.lanes[id]);
            let offset = lane.cursor;
            if random.one_in(4) {
                lane.committed = lane.committed.max(offset);
                self.caller.call_oneway(
                    now,
                    &broker(),
                    calls::commit_offset(&group, &place, offset),
                );
            }
            if random.one_in(2) && !self.busy.contains(&Task::Pull(id)) {
                lane.reset.take_if(|_| offset == 0);
                lane.must_move = lane.reset.is_some_and(|(_, is_done)| is_done);
                self.call(
                    now,
                    Task::Pull(id),
                    calls::Pull { group: &group, hold, ..pull(&place, offset, &all) },
                );
            }
        }
    }

    fn reset(&mut self, now: Now) {
        for lane in &mut self.lanes {
            (lane.reset, lane.must_move) =
                ((lane.cursor > 0).then_some((now.monotonic, false)), false);
        }
        let name = self.name.clone();
        let write = |frame: FrameWriter| {
            frame.text("topic", &name).text("group", &name).number("timestamp", 0).end()
        };
        self.call(now, Task::Reset, (request::RESET_OFFSETS, write));
    }

    fn hear(&mut self, task: Task, reply: &Reply, context: &mut Context) -> Result<Verdict, Error> {
        let now = context.now.monotonic;
        match task {
            Task::Grow => reply.success().map(|()| self.queues = (2 * self.queues).max(1))?,
            Task::Send(number) => {
                let (receipt, key) = (reply.receipt()?, &mut self.keys[number]);
                key.is_late |=
                    self.outgrown.get(&key.queues).is_some_and(|at| now - *at > GROWTH * 9 / 10);
                key.stored.push((receipt.queue_id as usize, receipt.offset));
            }
            Task::Pull(id) => {
                let (pulled, lane) = (reply.pulled()?, &mut self.lanes[id]);
                let is_held =
                    lane.must_move && lane.reset.is_some_and(|(at, _)| now - at < RESET_HOLDS);
                let missed_reset = is_held && pulled.status == PullStatus::Found;
                lane.cursor = pulled.next_offset;
                return Ok(self.take(&pulled.records, missed_reset, context));
            }
            Task::Pop => return Ok(self.take(reply.body()?, false, context)),
            Task::Ack(..) => {}
            Task::Reset => {
                reply.success()?;
                self.lanes
                    .iter_mut()
                    .filter_map(|lane| lane.reset.as_mut())
                    .for_each(|it| it.1 = true);
            }
        }
        Ok(Ok(()))
    }

    fn take(&mut self, mut records: &[u8], missed_reset: bool, context: &mut Context) -> Verdict {
        // A clock that is set while the broker is down shortens its waits.
        let is_judged = !context.env.model.has_clock_jumped();
        ensure!(
            !(missed_reset && is_judged),
            OffsetsKept,
            "a pull went on as if there had been no reset"
        );
        while let Some(record) = Record::parse(&mut records) {
            let (id, body) = (record.queue_id as usize, String::from_utf8_lossy(record.body));
            let mut numbers = body.split(' ').map(|it| it.parse::<usize>().expect("it wrote them"));
            let (number, serial) = numbers.next().zip(numbers.next()).expect("it wrote two");
            let key = &self.keys[number];
            let is_open = |&&(queue, offset): &&(usize, u64)| {
                queue != id
                    && offset >= self.lanes[queue].committed
                    && !self.acknowledged.contains(&(queue, offset))
            };
            let passed =
                key.stored[..serial].iter().find(is_open).filter(|_| is_judged && !key.is_late);
            ensure!(
                passed.is_none(),
                QueueOrder,
                "message {serial} of key {number} came from queue {id} before the group was done with {passed:?}"
            );
            self.unacknowledged.extend(self.pops.then_some((id, record.queue_offset)));
            if self.delivered.insert((id, record.queue_offset)) {
                context.env.journal.progressed_at = context.env.agenda.now();
            }
        }
        Ok(())
    }
}

impl Actor for Grower {
    fn socket(&mut self) -> &mut dyn Socket {
        &mut self.caller
    }

    fn act(&mut self, context: &mut Context) -> Verdict<Option<Moment>> {
        while let Some(event) = self.caller.poll_event() {
            let CallEvent::Answered { tag, result } = event else { continue };
            self.busy.remove(&tag);
            match result.and_then(|reply| self.hear(tag, &reply, context)) {
                Ok(verdict) => verdict?,
                Err(Error::Refused { code: reply::SYSTEM_ERROR, .. }) => self.gave_up = true,
                Err(_) => {}
            }
        }
        let (now, under_load) = (context.now, context.env.under_load);
        if !under_load && self.is_done() {
            return Ok(None);
        }
        if self.next_turn <= now.monotonic {
            let random = &mut context.machine.random;
            let every = if under_load { self.every } else { Duration::from_millis(200) };
            self.next_turn = now.monotonic + random.random_range(every / 8..=every * 15 / 8);
            let (grows, resets, key) =
                (random.one_in(20), random.one_in(40), random.random_range(0..KEYS));
            if self.queues == 0 || under_load && grows && self.queues < MAX_QUEUES {
                self.grow(now);
            }
            if self.queues > 0 && under_load {
                [key, (key + 3) % KEYS].into_iter().for_each(|key| self.send(key, context));
            }
            if self.queues > 0
                && under_load
                && resets
                && !self.pops
                && !self.busy.contains(&Task::Reset)
            {
                self.reset(now);
            }
            if self.queues > 0 {
                self.consume(context);
            }
        }
        Ok(Some(self.next_turn))
    }

    fn is_done(&self) -> bool {
        self.gave_up
            || self.keys.iter().flat_map(|key| &key.stored).all(|it| self.delivered.contains(it))
    }
}
