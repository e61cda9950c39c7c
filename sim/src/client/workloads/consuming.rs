//! What a workload's clients do as consumers, and as tools.

use std::time::Duration;

use gantry_core::client::{Strategy, calls};
use gantry_core::wire::body::{ConsumeFrom, ConsumerData, ConsumerList, Heartbeat, Subscription};
use gantry_core::wire::code::request;
use gantry_core::wire::{Frame, FrameWriter, Record, properties};
use rand::RngExt;

use super::{PAUSE, Purpose, Turn};
use crate::check::workloads::{Book, MAX_RETRIES, MEMBER_TAGS, POP_SELECTOR, SELECTORS, Station};
use crate::client::requests::{pull, queue, subscription};
use crate::grpc::{LEASE, MIN_INVISIBLE};
use crate::random::Draw;
use crate::scenario::WorkloadKind;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(30);

impl Turn<'_> {
    /// Sends back messages that have failed.
    pub(super) fn fail_some(&mut self) {
        let group = self.book.name.clone();
        let failing = (0..self.book.queues().len()).flat_map(|index| self.book.failing(index));
        for (_, slot) in failing.take(16).collect::<Vec<_>>() {
            if self.random.one_in(20) {
                self.call(Purpose::Nothing, calls::send_back(&group, slot.locator + 1, 0));
            }
            if slot.retries == MAX_RETRIES && self.random.one_in(3) {
                self.give_up_in_order(slot.serial);
            } else {
                let level = [0, 0, 0, 1, 0, 0, -1][slot.serial % 7];
                self.call(Purpose::Nothing, calls::send_back(&group, slot.locator, level));
            }
        }
    }

    /// An ordered consumer makes a dead letter by a send to its retry topic.
    fn give_up_in_order(&mut self, serial: usize) {
        let (body, mut sent) = self.book.encode(serial);
        properties::put(&mut sent, "RETRY_TOPIC", &self.book.name);
        properties::put(&mut sent, "DELAY", "3");
        let topic = Station::Retry.topic(&self.book.name);
        let write = |frame: FrameWriter| {
            frame.text("b", topic).text("i", sent).number("j", MAX_RETRIES + 1).end_with(&body);
        };
        self.call(Purpose::Nothing, (request::SEND_SHORT, write));
    }

    pub(super) fn pop(&mut self) {
        let (group, id) = (self.book.name.clone(), self.random.random_range(0..Book::QUEUES));
        for popped in std::mem::take(&mut self.memory.popped) {
            self.deal_with(popped);
        }
        let may_reset = self.under_load && !self.book.spec.speaks_grpc(self.client);
        if may_reset && self.random.one_in(200) && self.book.may_reset(id.into()) {
            self.call(Purpose::Nothing, calls::commit_offset(&group, &queue(&group, id.into()), 0));
        }
        // Two at once race for the same messages.
        for _ in 0..if self.line.awaits(Purpose::Pop) { 0 } else { self.random.magnitude(1, 2) } {
            self.pop_once();
        }
    }

    fn pop_once(&mut self) {
        let group = self.book.name.clone();
        if self.memory.attempt == 0 || !self.random.one_in(6) {
            self.memory.attempt = self.random.random();
        }
        let attempt = self.memory.attempt.to_string();
        let pop = calls::Pop {
            group: &group,
            subscription: &selection(&group, SELECTORS[POP_SELECTOR].0),
            max_messages: if self.under_load { self.random.magnitude(1, 32) as u32 } else { 32 },
            invisible: match self.book.spec {
                spec if spec.is_pushed(self.client) => LEASE,
                spec if spec.speaks_grpc(self.client) => MIN_INVISIBLE + self.invisibility(),
                _ => self.invisibility(),
            },
            hold: self.random.millis(1, 5000),
            born_ms: 0,
            from_first: true,
            attempt: (self.book.spec.kind == WorkloadKind::OrderedPop).then_some(&attempt),
        };
        self.call(Purpose::Pop, pop);
    }

    /// Acknowledges some at once and in a batch, keeps some for later, and neglects the rest.
    pub(super) fn popped(&mut self, frame: &Frame) {
        let (mut body, mut done) = (frame.body, Vec::new());
        let (group, mut id) = (self.book.name.clone(), 0);
        let pop_ms = frame.number("popTime").expect("the book has checked it");
        while let Some(record) = Record::parse(&mut body) {
            id = record.queue_id as i32;
            let is_poison = self.book.named_by(record.body).is_some_and(|it| it.is_multiple_of(5));
            if self.under_load && self.random.one_in(3) {
                self.memory.popped.push((id, record.queue_offset, pop_ms));
            } else if self.book.spec.speaks_grpc(self.client) {
                self.settle_alone((id, record.queue_offset, pop_ms), is_poison);
            } else if !is_poison {
                done.push(record.queue_offset);
            }
        }
        if let [offset, ref later @ ..] = done[..] {
            let place = queue(&group, id);
            let first = calls::Popped::at(&group, &place, offset, pop_ms);
            self.call(Purpose::Nothing, first.ack_with(later));
        }
        self.pop_once();
    }

    /// Over gRPC, neglect takes at least 10 s, and a push consumer's would never end.
    fn settle_alone(&mut self, (id, offset, pop_ms): (i32, u64, i64), is_poison: bool) {
        let group = self.book.name.clone();
        let place = queue(&group, id);
        let popped = calls::Popped::at(&group, &place, offset, pop_ms);
        if !is_poison {
            self.call(Purpose::Nothing, popped.ack());
        } else if self.book.spec.is_pushed(self.client)
            || !self.under_load
            || !self.random.one_in(4)
        {
            let hide = popped.hide(self.invisibility(), false);
            self.call(Purpose::Nothing, hide);
        }
    }

    fn deal_with(&mut self, (id, offset, pop_ms): (i32, u64, i64)) {
        let group = self.book.name.clone();
        let place = queue(&group, id);
        let popped = calls::Popped::at(&group, &place, offset, pop_ms);
        if self.random.one_in(2) {
            self.call(Purpose::Nothing, popped.ack());
        } else {
            let hide = popped.hide(self.invisibility(), self.random.one_in(4));
            self.call(Purpose::Nothing, hide);
        }
    }

    fn invisibility(&mut self) -> Duration {
        // A push consumer's last failure is not waited out.
        if self.book.spec.is_pushed(self.client) {
            return Duration::from_millis(1);
        }
        let longest_ms = if self.under_load { self.book.spec.longest.0.as_millis() } else { 200 };
        self.random.millis(longest_ms as u64 / 16 + 1, longest_ms as u64)
    }

    /// Pulls from anywhere in a queue with some filter, now and then a malformed one.
    pub(super) fn browse(&mut self) {
        for _ in 0..self.random.magnitude(1, 4) {
            let read = &self.book.queues()[self.random.random_range(0..Book::QUEUES.into())];
            let text = match self.random.one_in(12) {
                true => self.random.pick(&["amount >", "amount != 3", "(amount = 1"]),
                false => self.random.pick(&SELECTORS).0,
            };
            let offset = self.random.random_range(read.start..=read.cursor);
            let (queue, filter) = (queue(&read.topic, read.id), selection(&read.topic, text));
            let pull = calls::Pull {
                max_messages: self.random.magnitude(1, 64) as u32,
                hold: self.random.pick(&[Duration::ZERO, PAUSE]),
                ..pull(&queue, offset, &filter)
            };
            self.call(Purpose::Nothing, pull);
        }
    }

    pub(super) fn look_up(&mut self) {
        let topic = self.book.name.clone();
        for _ in 0..self.random.magnitude(1, 6) {
            let serial = self.recent();
            let (terms, locator) = (self.book.terms(serial), self.book.locator_of(serial));
            let keys = [format!("key-{}", terms.key), format!("id-{}", terms.id), "all".into()];
            match (self.random.random_range(0..8), locator) {
                (0..2, Some(locator)) => self.call(Purpose::Nothing, calls::view_message(locator)),
                (2, Some(locator)) => {
                    let bit = self.random.random_range(0..63);
                    let near = locator + self.random.random_range(1..300);
                    let forged = self.random.pick(&[near, near, locator ^ 1 << bit]);
                    self.call(Purpose::Nothing, calls::view_message(forged));
                }
                (choice, _) => {
                    let from_ms = self.broker_wall_ms - self.random.magnitude(1, 60_000) as i64;
                    let times_ms =
                        if choice == 3 { from_ms..=from_ms + 5000 } else { 0..=i64::MAX };
                    let (key, most) =
                        (self.random.pick(&keys), self.random.magnitude(1, 64) as u32);
                    self.call(Purpose::Nothing, calls::query_by_key(&topic, &key, times_ms, most));
                }
            }
        }
    }

    /// Like a stock client, it goes on with its share for a while after the members have changed.
    pub(super) fn consume_as_member(&mut self) {
        let group = self.book.name.clone();
        if self.memory.heartbeat_at <= self.now {
            self.memory.heartbeat_at = self.now + HEARTBEAT_EVERY;
            let consumer = ConsumerData {
                group_name: group.clone(),
                consume_from_where: ConsumeFrom::First,
                subscription_data_set: vec![self.interest()],
                ..ConsumerData::default()
            };
            let heartbeat = Heartbeat {
                client_id: self.book.spec.client_name(self.client),
                consumer_data_set: vec![consumer],
                ..Heartbeat::default()
            };
            self.call(Purpose::Nothing, calls::heartbeat(&heartbeat));
        }
        if self.random.one_in(3) {
            self.call(Purpose::Members, calls::members(&group));
        }
        for id in self.memory.share.clone() {
            self.call(Purpose::Offset(id), calls::query_offset(&group, &queue(&group, id)));
        }
    }

    pub(super) fn share_out(&mut self, frame: &Frame) {
        let list: ConsumerList =
            serde_json::from_slice(frame.body).expect("the book has checked it");
        let (name, topic) = (self.book.spec.client_name(self.client), self.interest().topic);
        let ids = (0..Book::QUEUES.into()).filter(|_| topic == self.book.name);
        let queues: Vec<_> = ids.map(|id| queue(&topic, id).into()).collect();
        let share = Strategy::Average.share(&queues, &list.consumer_id_list, &name);
        self.memory.share = share.iter().map(|queue| queue.queue_id).collect();
    }

    pub(super) fn pull_as_member(&mut self, id: i32, frame: &Frame) {
        let Ok(offset) = frame.number("offset") else { return };
        let (group, interest) = (self.book.name.clone(), self.interest());
        let queue = queue(&group, id);
        let pull =
            calls::Pull { group: &group, self_contained: false, ..pull(&queue, offset, &interest) };
        self.call(Purpose::Pull(id), pull);
    }

    pub(super) fn commit_as_member(&mut self, id: i32, frame: &Frame) {
        let Ok(next) = frame.number("nextBeginOffset") else { return };
        let group = self.book.name.clone();
        self.call(Purpose::Nothing, calls::commit_offset(&group, &queue(&group, id), next));
    }

    fn interest(&self) -> Subscription {
        match MEMBER_TAGS[self.client] {
            "" => subscription("elsewhere|work", "*"),
            tags => subscription(&self.book.name, tags),
        }
    }
}

fn selection(topic: &str, text: &str) -> Subscription {
    let language = if text.contains(' ') { "SQL92" } else { "TAG" };
    Subscription { expression_type: language.into(), ..subscription(topic, text) }
}
