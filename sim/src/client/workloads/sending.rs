//! What a workload's clients do as producers.

use gantry_core::client::calls::{self, Call};
use gantry_core::wire::body::MessageQueue;
use gantry_core::wire::code::request;
use gantry_core::wire::{Frame, FrameWriter, Head, Record, sys_flag};
use rand::RngExt;

use super::{Purpose, Turn};
use crate::check::workloads::{Book, Delay, Fate, Terms};
use crate::client::requests::queue;
use crate::random::Draw;
use crate::scenario::WorkloadKind;

impl Turn<'_> {
    pub(super) fn produce(&mut self) {
        let count = if self.random.one_in(16) { 24 } else { self.random.magnitude(1, 4) };
        for _ in 0..count {
            let terms = self.terms();
            let serial = self.book.register(self.true_now, terms);
            self.send(serial);
        }
    }

    /// Sends a message again, soon after the first time or long after.
    pub(super) fn repeat(&mut self) {
        for _ in 0..self.random.magnitude(1, 4) {
            let serial = self.recent();
            self.send(serial);
        }
    }

    pub(super) fn recall(&mut self) {
        let (serial, topic) = (self.recent(), self.book.name.clone());
        let Some(mut handle) = self.book.handle_of(serial).map(String::from) else { return };
        if self.random.one_in(8) {
            // The middle of a handle names the broker and its end the locator.
            let at = self.random.pick(&[8, handle.len() - 7]);
            handle.replace_range(at..=at, if &handle[at..=at] == "M" { "N" } else { "M" });
        }
        self.call(Purpose::Nothing, calls::recall(&topic, &handle));
    }

    /// Answers a request by repeating its body.
    pub(super) fn reply(&mut self) {
        let serial = self.recent();
        let (body, properties) = self.book.encode(serial);
        let queue = queue("DefaultCluster_REPLY_TOPIC", 0);
        let send = self.message(&queue, &body, &properties);
        self.call(Purpose::Nothing, (request::SEND_REPLY_SHORT, |it: FrameWriter| send.write(it)));
    }

    /// Some transactions are decided at once, and the others when the broker asks or never.
    pub(super) fn stored(&mut self, serial: usize, frame: &Frame) {
        let (Some(_), Some(locator), Ok(token)) = (
            self.book.terms(serial).fate,
            self.book.locator_of(serial),
            frame.number::<u64>("queueOffset"),
        ) else {
            return;
        };
        if self.random.one_in(8) {
            let forged = self.random.pick(&[(locator, token ^ 1), (locator + 1, token)]);
            self.decide(serial, forged);
        }
        for _ in 0..self.random.pick(&[0, 0, 1, 1, 2]) {
            self.decide(serial, (locator, token));
        }
    }

    pub(super) fn answer_check(&mut self, frame: &Frame) {
        let record = Record::parse(&mut { frame.body }).expect("the book has checked it");
        let serial = self.book.named_by(record.body).expect("the book has checked it");
        if !serial.is_multiple_of(4) && !self.random.one_in(3) {
            self.decide(serial, (record.locator, record.queue_offset));
        }
    }

    /// Resolves what is left, as an operator would, if check-backs do not get there first.
    pub(super) fn decide_all(&mut self) {
        for (serial, name) in self.book.undecided().collect::<Vec<_>>() {
            if self.random.one_in(4) {
                self.decide(serial, name);
            }
        }
    }

    /// The serial number of a message, more likely a new one than an old one. There is one.
    pub(super) fn recent(&mut self) -> usize {
        self.book.len() - self.random.magnitude(1, self.book.len() as u64) as usize
    }

    fn decide(&mut self, serial: usize, (locator, token): (u64, u64)) {
        let commit = match self.book.terms(serial).fate {
            Some(Fate::Torn) => self.random.one_in(2),
            fate => fate == Some(Fate::Commit),
        };
        let group = self.book.name.clone();
        let call = calls::end_transaction(&group, locator, token, commit);
        if self.random.one_in(4) {
            self.line.write(Head::request(call.code(), 0).oneway(), |frame| call.write(frame));
        } else {
            self.call(Purpose::Nothing, call);
        }
    }

    fn terms(&mut self) -> Terms {
        use WorkloadKind::*;
        let (kind, serial) = (self.book.spec.kind, self.book.len());
        let is_delayed = match kind {
            Timers => true,
            Transactions | Lookup | Deduplication => self.random.one_in(4),
            _ => false,
        };
        let fates = [Fate::Commit, Fate::Commit, Fate::Rollback, Fate::Torn];
        Terms {
            len: self.random.magnitude(8, if kind == Retention { 8192 } else { 512 }) as usize,
            tag: self.random.pick(&["red", "green", "blue"]),
            amount: (!self.random.one_in(8)).then(|| self.random.random_range(0..100)),
            key: serial / 3,
            id: if kind == Deduplication { serial / 2 } else { serial },
            delay: is_delayed.then(|| self.delay()),
            fate: (kind == Transactions).then(|| self.random.pick(&fates)),
            reply_to: (kind == RequestReply).then_some(self.client),
        }
    }

    fn delay(&mut self) -> Delay {
        let wait = self.random.millis(1, self.book.spec.longest.0.as_millis() as u64);
        // gRPC has only instants, and any client may repeat this message.
        match self.random.random_range(if self.book.spec.grpc { 1..4 } else { 0..8 }) {
            0 => Delay::Level(self.random.random_range(1..=3)),
            1 => Delay::UntilMs(self.broker_wall_ms - 1),
            2 => Delay::UntilMs(self.broker_wall_ms + wait.as_millis() as i64),
            // Many come due together.
            3 => Delay::UntilMs((self.broker_wall_ms + wait.as_millis() as i64) | 4095),
            _ => Delay::For(wait),
        }
    }

    fn send(&mut self, serial: usize) {
        // Most of what the retention workload sends goes past the queue that it leaves unread.
        let is_lopsided = self.book.spec.kind == WorkloadKind::Retention && !self.random.one_in(8);
        let id = if is_lopsided { 1 } else { self.random.random_range(0..Book::QUEUES.into()) };
        let (queue, (body, properties)) = (queue(&self.book.name, id), self.book.encode(serial));
        let sys_flag = if self.book.terms(serial).fate.is_some() { sys_flag::PREPARED } else { 0 };
        let send = calls::Send { sys_flag, ..self.message(&queue, &body, &properties) };
        self.call(Purpose::Send(serial), send);
    }

    fn message<'m>(
        &self,
        queue: &'m MessageQueue,
        body: &'m [u8],
        properties: &'m [u8],
    ) -> calls::Send<'m> {
        let (group, born_ms) = ("producers", self.broker_wall_ms);
        calls::Send { group, queue, born_ms, sys_flag: 0, properties, batch: false, body }
    }
}
