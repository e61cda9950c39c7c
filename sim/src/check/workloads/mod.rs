//! The checkers of the workloads. Each workload has a [`Book`] of what its clients asked and were
//! told, as seen at the broker's sockets.

mod book;
mod lanes;
mod lookups;
mod members;
mod parcel;
mod pops;
mod queues;
mod replies;
mod retries;
mod timers;
mod transactions;
mod weather;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use gantry_core::client::Frames;
use gantry_core::wire::Frame;
use gantry_core::{Map, Moment};

pub(crate) use self::book::{Book, MAX_RETRIES};
pub(crate) use self::members::MEMBER_TAGS;
pub(crate) use self::parcel::{Delay, Fate, SELECTORS, Terms};
pub(crate) use self::pops::POP_SELECTOR;
pub(crate) use self::queues::Station;
use self::weather::{At, Weather};
use super::{Model, Verdict};
use crate::clock::Clock;
use crate::disk::Disk;
use crate::grpc::Tap;
use crate::net::LinkId;
use crate::scenario::Spec;

/// A connection of a workload's client.
#[derive(Debug, Default)]
struct Line {
    book: usize,
    client: usize,
    /// If it is a gRPC connection.
    tap: Option<Tap>,
    inbound: Frames,
    outbound: Frames,
    unsent_bytes: usize,
    /// Each request that has yet to be answered, with when it arrived.
    awaited: Map<i32, (Moment, Bytes)>,
}

#[derive(Debug)]
pub(crate) struct Workloads {
    /// In the scenario's order.
    pub(crate) books: Vec<Book>,
    lines: BTreeMap<LinkId, Line>,
    weather: Weather,
    /// The broker asks nothing of a client that is this far behind with reading.
    swamped_bytes: usize,
}

impl Workloads {
    pub(crate) fn new(spec: &Spec) -> Self {
        let config = spec.broker.config();
        Self {
            books: spec.workloads.iter().map(|it| Book::new(*it, &config)).collect(),
            lines: BTreeMap::new(),
            weather: Weather::new(spec.broker.nodes > 1),
            swamped_bytes: 2 * config.sizes.unsent_bytes,
        }
    }

    /// A workload's client has begun to connect.
    pub(crate) fn dialed(&mut self, link: LinkId, book: usize, client: usize) {
        let tap = self.books[book].spec.speaks_grpc(client).then(Tap::default);
        self.lines.insert(link, Line { book, client, tap, ..Line::default() });
    }

    pub(crate) fn closed(&mut self, now: Moment, link: LinkId) {
        if let Some(line) = self.lines.remove(&link) {
            self.books[line.book].closed(now, link);
        }
    }

    pub(crate) fn received(&mut self, model: &Model, now: Moment, link: LinkId, mut read: Bytes) {
        let Some(line) = self.lines.get_mut(&link) else { return };
        let at = At { now, link, client: line.client, model, weather: &self.weather };
        if let Some(tap) = &mut line.tap {
            read = tap.requests(read);
        }
        while let Some(bytes) = line.inbound.take(&mut read).expect("its client writes frames") {
            let frame = Frame::parse(&bytes).expect("its client writes frames");
            self.books[line.book].asked(at, &frame);
            if !frame.head.is_reply() && !frame.head.is_oneway() {
                line.awaited.insert(frame.head.opaque, (now, bytes.clone()));
            }
        }
    }

    /// The wiretap has found these bytes to be well-formed.
    pub(crate) fn sent(
        &mut self,
        model: &Model,
        now: Moment,
        link: LinkId,
        mut bytes: Bytes,
    ) -> Verdict {
        // What is said on one connection may be about another that has been swamped all along.
        for line in self.lines.values().filter(|line| line.unsent_bytes >= self.swamped_bytes) {
            self.books[line.book].upsets += 1;
        }
        let Some(line) = self.lines.get_mut(&link) else { return Ok(()) };
        let at = At { now, link, client: line.client, model, weather: &self.weather };
        let book = &mut self.books[line.book];
        line.unsent_bytes += bytes.len();
        book.upsets += u32::from(line.unsent_bytes >= self.swamped_bytes);
        if let Some(tap) = &mut line.tap {
            bytes = tap.replies(&bytes)?;
        }
        while let Some(frame) = line.outbound.take(&mut bytes).expect("it was checked") {
            let frame = Frame::parse(&frame).expect("it was checked");
            let verdict = if !frame.head.is_reply() {
                book.pushed(at, &frame)
            } else if let Some((arrived, request)) = line.awaited.swap_remove(&frame.head.opaque) {
                book.answered(at, arrived, &Frame::parse(&request).expect("it was before"), &frame)
            } else {
                Ok(())
            };
            verdict.map_err(|it| it.rule.broken(format!("{}: {}", book.spec.kind, it.detail)))?;
        }
        Ok(())
    }

    /// The socket has taken some of what the broker sent.
    pub(crate) fn taken(&mut self, link: LinkId, len: usize) {
        let Some(line) = self.lines.get_mut(&link) else { return };
        self.books[line.book].upsets += u32::from(line.unsent_bytes >= self.swamped_bytes);
        line.unsent_bytes -= len;
        if line.unsent_bytes == 0 {
            self.books[line.book].members.caught_up(link);
        }
    }

    /// A node's wall clock is now this one, after a step of `by_ms`.
    pub(crate) fn clock_set(&mut self, now: Moment, node: usize, clock: &Clock, by_ms: i64) {
        self.weather.clock_set(now, node, clock, by_ms);
    }

    /// Every node is down, and `by` has passed. The first node's clock is now this one.
    pub(crate) fn leapt(&mut self, now: Moment, clock: &Clock, by: Duration) {
        self.weather.leapt(now, clock, by);
    }

    /// The cluster is whole.
    pub(crate) fn settled(&mut self) {
        self.weather.settled();
    }

    /// The cluster is not, so what one node has for another's client may be lost.
    pub(crate) fn unsettled(&mut self) {
        for book in &mut self.books {
            book.upsets += 1;
            book.members.unsettled();
        }
    }

    pub(crate) fn broker_wall_ms(&self, now: Moment) -> i64 {
        self.weather.wall_ms(now)
    }

    pub(crate) fn process_ready(&mut self) {
        self.weather.is_serving = true;
    }

    pub(crate) fn process_ended(&mut self, node: usize) {
        self.weather.process_ended(node);
    }

    /// A bit of the log has flipped, so a record that no pull reads may be lost.
    pub(crate) fn log_damaged(&mut self) {
        self.books.iter_mut().for_each(Book::excuse);
    }

    /// Whatever the broker revealed from `since` on may be gone, as flushing asynchronously allows.
    pub(crate) fn take_back(&mut self, since: Moment) {
        self.books.iter_mut().for_each(|book| book.take_back(since));
    }

    /// Draws the conclusions that follow from time passing.
    pub(crate) fn review(&mut self, model: &Model, now: Moment) {
        self.weather.review(model, now);
    }

    /// Has every queue read again from its start, and to its end as of now at least.
    pub(crate) fn read_again(&mut self, now: Moment) {
        self.books.iter_mut().for_each(|book| book.read_again(now));
    }

    /// How far the clock must go on, with the broker down, until every timer is due.
    pub(crate) fn leap(&self, now: Moment) -> Duration {
        let last_due = self.books.iter().map(Book::last_due).max();
        last_due.map_or(Duration::ZERO, |due| (due - now) * 1001 / 1000 + self.weather.set_back)
    }

    /// How far the broker's wall clock has been set back in all.
    pub(crate) fn clock_set_back(&self) -> Duration {
        self.weather.set_back
    }

    /// What the broker still owes some workload.
    pub(crate) fn awaited(&self, disks: &[&Disk], model: &Model) -> Option<String> {
        let live_bytes = || {
            let others = model.messages.all.iter().map(|it| it.stored_bytes());
            others.chain(self.books.iter().map(Book::kept_bytes)).sum()
        };
        self.books.iter().find_map(|book| {
            let unfreed = || disks.iter().find_map(|disk| book.unfreed(disk, live_bytes));
            let what = book.awaited(&self.weather).or_else(unfreed)?;
            Some(format!("the {} workload: {what}", book.spec.kind))
        })
    }
}
