//! What turns up in a workload's queues, and what retention may take from them.
//!
//! The workload's first client follows every queue as a group of its own, so nothing can come and go
//! unseen.

use std::collections::BTreeMap;
use std::time::Duration;

use gantry_core::Moment;
use gantry_core::disk::BLOCK_BYTES;
use gantry_core::wire::code::{pull_flag, reply, request};
use gantry_core::wire::{Frame, Record, properties};

use super::Book;
use super::book::records;
use super::parcel::{Parcel, selector};
use super::weather::At;
use crate::check::messages::RECORD_OVERHEAD_BYTES;
use crate::check::{Verdict, ensure};
use crate::disk::Disk;
use crate::scenario::WorkloadKind;

/// A group that has not committed for a week is owed nothing more.
const OWED_FOR: Duration = Duration::from_hours(6 * 24);

/// Which of a workload's topics.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Station {
    Topic,
    Retry,
    Dead,
}

impl Station {
    pub(crate) fn topic(self, workload: &str) -> String {
        let prefix = match self {
            Self::Topic => "",
            Self::Retry => "%RETRY%",
            Self::Dead => "%DLQ%",
        };
        format!("{prefix}{workload}")
    }
}

/// A copy of a message that has been read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slot {
    pub(crate) serial: usize,
    pub(crate) retries: i32,
    pub(crate) locator: u64,
    pub(super) seen_at: Moment,
}

#[derive(Debug)]
pub(crate) struct Queue {
    pub(crate) station: Station,
    pub(crate) topic: String,
    pub(crate) id: i32,
    pub(super) slots: BTreeMap<u64, Slot>,
    /// Those that a power cut may have taken back, and that have not been read again.
    pub(super) doubted: BTreeMap<u64, Slot>,
    /// Retention has taken everything below this.
    pub(crate) start: u64,
    /// Where the follower reads next.
    pub(crate) cursor: u64,
    /// The furthest that the follower has committed.
    pub(super) released: u64,
    /// When a commit of the follower was first confirmed, which has the broker keep the topic for it.
    followed_at: Option<Moment>,
    /// All that was stored before this has been read.
    read_through: Moment,
}

impl Queue {
    pub(super) fn all_of(kind: WorkloadKind, workload: &str) -> Vec<Self> {
        use WorkloadKind::*;
        let others: &[_] = match kind {
            Retries => &[(Station::Retry, 0), (Station::Dead, 0)],
            Pop | OrderedPop | MessageGroups | MixedGroup => &[(Station::Dead, 0)],
            _ => &[],
        };
        let own = (0..Book::QUEUES.into()).map(|id| (Station::Topic, id));
        let queue = |(station, id): (Station, i32)| Self {
            station,
            topic: station.topic(workload),
            id,
            slots: BTreeMap::new(),
            doubted: BTreeMap::new(),
            start: 0,
            cursor: 0,
            released: 0,
            followed_at: None,
            read_through: Moment::ZERO,
        };
        own.chain(others.iter().copied()).map(queue).collect()
    }

    /// Whether the follower must commit here before anything is sent. The broker makes the topic of
    /// dead letters, and keeps them for a while unasked.
    pub(crate) fn needs_follower(&self) -> bool {
        self.id == 0 && self.station != Station::Dead && self.followed_at.is_none()
    }

    pub(super) fn take_back(&mut self, since: Moment, parcels: &mut [Parcel]) {
        self.followed_at.take_if(|at| *at >= since);
        for (offset, slot) in self.slots.extract_if(self.start.., |_, it| it.seen_at >= since) {
            parcels[slot.serial].due((self.station, slot.retries)).seen -= 1;
            self.cursor = self.cursor.min(offset);
            self.doubted.insert(offset, slot);
        }
    }
}

impl Book {
    /// How many queues its topic has. They come first in [`queues`](Self::queues).
    pub(crate) const QUEUES: u16 = 2;

    /// The group that follows every queue.
    pub(crate) const FOLLOWER: &str = "follower|work";

    pub(crate) fn queues(&self) -> &[Queue] {
        &self.queues
    }

    pub(crate) fn is_set_up(&self) -> bool {
        !self.queues.iter().any(Queue::needs_follower)
    }

    /// What the follower may commit: all that it has read and that no client still needs.
    pub(crate) fn releasable(&self, queue: usize, under_load: bool) -> u64 {
        use WorkloadKind::*;
        let Queue { station, cursor, .. } = self.queues[queue];
        match self.spec.kind {
            _ if station == Station::Dead => cursor,
            Retention if queue == 0 && under_load => 0,
            _ if self.pops() && self.popped_at.is_none() => 0,
            Retries => self.failing(queue).next().map_or(cursor, |(it, _)| it.min(cursor)),
            Lookup | Filters if under_load => cursor / 2,
            _ => cursor,
        }
    }

    pub(super) fn read_again(&mut self, now: Moment) {
        self.read_after = now;
        for queue in &mut self.queues {
            (queue.cursor, queue.read_through) = (queue.start, Moment::ZERO);
        }
    }

    /// All that was stored before this, in any queue, has been read.
    pub(super) fn read_through(&self) -> Moment {
        self.queues.iter().map(|queue| queue.read_through).min().expect("it has queues")
    }

    /// The queue that a request names.
    pub(super) fn queue_of(&self, frame: &Frame) -> Option<usize> {
        let (topic, id) = (frame.text("topic").ok()?, frame.number::<i32>("queueId").ok()?);
        self.queues.iter().position(|queue| queue.id == id && queue.topic == topic)
    }

    pub(super) fn committing(&mut self, at: At, frame: &Frame) -> Option<()> {
        let (queue, offset) = (self.queue_of(frame)?, frame.number("commitOffset").ok()?);
        if is_follower(frame) {
            self.queues[queue].released = self.queues[queue].released.max(offset);
        } else if frame.head.code == request::COMMIT_OFFSET && self.pops() && self.is_set_up() {
            self.resetting(queue);
        } else if self.spec.kind == WorkloadKind::MixedGroup {
            let from = frame.number("queueOffset").ok()?;
            self.members.pulling(at, frame.head.opaque, queue, from..u64::MAX);
        }
        Some(())
    }

    pub(super) fn committed(&mut self, at: At, request: &Frame) -> Verdict {
        if is_follower(request) {
            let queue = self.queue_of(request).expect("it follows its own queues");
            self.queues[queue].followed_at.get_or_insert(at.now);
        } else if self.pops() {
            self.reset.confirmed(at.now);
        } else {
            self.members.committed_at.get_or_insert(at.now);
        }
        Ok(())
    }

    pub(super) fn pulled(
        &mut self,
        at: At,
        arrived: Moment,
        request: &Frame,
        reply: &Frame,
    ) -> Verdict {
        let (index, code) = (self.queue_of(request).expect("it is ours"), reply.head.code);
        let is_member = request.number::<i32>("sysFlag")? & pull_flag::SUBSCRIPTION == 0;
        let text = match is_member {
            true => super::MEMBER_TAGS[at.client].into(),
            false => request.text("subscription")?,
        };
        let Some(wants) = selector(&text) else {
            let is_refused = reply.field("nextBeginOffset").is_none();
            ensure!(is_refused, SaneReplies, "a pull with the filter {text:?} got code {code}");
            return Ok(());
        };
        let queue = &mut self.queues[index];
        let name = format!("{}/{}", queue.topic, queue.id);
        let known = queue.slots.iter().rfind(|(_, it)| it.seen_at < arrived);
        let known = known.map_or(0, |(offset, _)| offset + 1);
        ensure!(code != reply::SUBSCRIPTION_PARSE_FAILED, SaneReplies, "{text:?} was refused");
        if code == reply::TOPIC_NOT_EXIST {
            ensure!(known == 0, NothingLost, "{name} has gone");
            queue.read_through = arrived;
        }
        let Ok(next) = reply.number::<u64>("nextBeginOffset") else { return Ok(()) };
        let (from, end): (u64, u64) = (request.number("queueOffset")?, reply.number("maxOffset")?);
        ensure!(end >= known, NothingLost, "{name} had {known} messages and now has {end}");
        self.starts_at(at, index, reply.number("minOffset")?)?;
        if code == reply::PULL_OFFSET_MOVED {
            return Ok(());
        }
        let mut brought = Vec::new();
        for record in records(reply)? {
            let (offset, serial) = (record.queue_offset, self.read(at, index, &record)?);
            let is_in_order = (from..next).contains(&offset) && brought.last() < Some(&offset);
            ensure!(is_in_order, QueueOrder, "a pull of {name} at {from} brought offset {offset}");
            ensure!(wants(&self.terms(serial)), NothingChanged, "{text:?} let {serial} through");
            brought.push(offset);
        }
        let passed: Vec<_> = (from..next).filter(|it| brought.binary_search(it).is_err()).collect();
        for offset in &passed {
            let slot = self.queues[index].slots.get(offset);
            let is_wanted = slot.map_or(text == "*", |slot| wants(&self.terms(slot.serial)));
            ensure!(!is_wanted, NothingSkipped, "{text:?} passed over offset {offset} of {name}");
        }
        if is_member {
            self.members.pulling(at, request.head.opaque, index, from..next);
            self.members.pulled(at, arrived, index, &brought, &passed);
        }
        let queue = &mut self.queues[index];
        if !is_follower(request) || from > queue.cursor {
            return Ok(());
        }
        queue.cursor = queue.cursor.max(next);
        if next == end {
            queue.read_through = queue.read_through.max(arrived);
            queue.doubted.clear();
        }
        self.nothing_is_late(at)
    }

    /// Takes in a record of a queue, and returns its serial number.
    pub(super) fn read(&mut self, at: At, index: usize, record: &Record) -> Verdict<usize> {
        let (serial, offset, locator) =
            (self.identify(record)?, record.queue_offset, record.locator);
        let queue = &mut self.queues[index];
        let (station, topic) = (queue.station, &queue.topic);
        if let Some(slot) = queue.slots.get_mut(&offset) {
            // gRPC does not tell locators.
            slot.locator = if slot.locator == 0 { locator } else { slot.locator };
            ensure!(
                slot.serial == serial && [0, slot.locator].contains(&locator),
                OneMessagePerOffset,
                "offset {offset} of {topic} held {slot:?}, and now message {serial} at {locator}"
            );
            return Ok(serial);
        }
        // A pop counts its own deliveries into what it shows.
        let retries = if station == Station::Topic { 0 } else { record.reconsume_times };
        queue.slots.insert(offset, Slot { serial, retries, locator, seen_at: at.now });
        queue.doubted.remove(&offset);
        let origin = properties::get(record.properties, "RETRY_TOPIC");
        ensure!(
            record.topic == topic.as_bytes()
                && record.queue_id as i32 == queue.id
                && origin == (station != Station::Topic).then_some(self.name.as_bytes()),
            NothingChanged,
            "message {serial} in {topic} does not say where it is and where it came from"
        );
        let parcel = &mut self.parcels[serial];
        let is_excused = parcel.is_excused;
        let due = parcel.due((station, retries));
        due.seen += 1;
        ensure!(
            due.revoked.is_none() || is_excused,
            NothingRevoked,
            "message {serial} is in {topic}, although it was called off"
        );
        ensure!(
            due.seen <= due.most,
            DuplicatesExplained,
            "{topic} has {} copies of message {serial} with {retries} retries, and may have {}",
            due.seen,
            due.most
        );
        self.came_in_time(at, serial, (station, retries), record)?;
        if station == Station::Dead && self.pops() {
            self.exhausted(at, serial)?;
        } else if station == Station::Dead && self.spec.kind == WorkloadKind::MixedGroup {
            self.parked(serial)?;
        }
        Ok(serial)
    }

    fn retention(&self, station: Station) -> Duration {
        match station {
            Station::Topic => self.spec.retention.map_or(self.broker_retention, |it| it.0),
            Station::Retry => self.broker_retention,
            Station::Dead => self.broker_retention.max(self.delivery.dead_letter_retention),
        }
    }

    /// Whether retention may have taken a message by its age or by the size of its topic.
    pub(super) fn may_have_expired(&self, at: At, station: Station, parcel: &Parcel) -> bool {
        let age = (at.now - parcel.made_at) * 1001 / 1000 + at.model.clock_error;
        let size = self.spec.retention_size.filter(|_| station == Station::Topic);
        age + Duration::from_millis(2) >= self.retention(station)
            || size.is_some_and(|limit| self.stored_bytes() > limit.0)
    }

    /// Whether the broker may drop messages whatever anyone is owed.
    pub(super) fn may_drop(&self, at: At) -> bool {
        self.drops_oldest || at.model.clock_error > OWED_FOR
    }

    /// Retention takes only what is old, and what the follower is not owed.
    fn starts_at(&mut self, at: At, index: usize, start: u64) -> Verdict {
        let old_start = self.queues[index].start;
        self.has_dropped |= start > old_start && self.may_drop(at);
        for offset in old_start..start {
            let Queue { station, topic, id, slots, doubted, released, .. } = &self.queues[index];
            let is_released = offset < *released || *station == Station::Dead;
            let slot = slots.get(&offset);
            let is_old = |it: &Slot| self.may_have_expired(at, *station, &self.parcels[it.serial]);
            ensure!(
                is_released && slot.is_none_or(is_old) || self.may_drop(at),
                NothingLost,
                "offset {offset} of {topic}/{id} is gone {}",
                if is_released { "before its time" } else { "and was owed" }
            );
            // What was there is unknown, so it may be any message that is old enough.
            if slot.is_none() {
                let (station, last) = (*station, doubted.get(&offset).map(|slot| slot.serial));
                for serial in 0..self.parcels.len() {
                    self.parcels[serial].is_excused |= last == Some(serial)
                        || station == Station::Dead
                            && self.may_have_expired(at, station, &self.parcels[serial]);
                }
            }
        }
        let queue = &mut self.queues[index];
        (queue.start, queue.cursor) = (old_start.max(start), queue.cursor.max(start));
        Ok(())
    }

    /// What should expire, now that all has been read.
    pub(super) fn unexpired(&self) -> Option<String> {
        let own = &self.queues[..Self::QUEUES.into()];
        let kept = own.iter().flat_map(|queue| queue.slots.range(queue.start..));
        let bytes: usize = kept.map(|(_, slot)| self.terms(slot.serial).len).sum();
        (self.expires_in_full() && bytes > 0).then(|| format!("{bytes} bytes to expire"))
    }

    /// Whether the run waits for all of the topic to expire.
    fn expires_in_full(&self) -> bool {
        self.spec.kind == WorkloadKind::Retention
            && self.spec.retention.is_some_and(|time| time.0 <= Duration::from_secs(120))
    }

    /// Whether the shard of a topic that has expired keeps more on disk than compaction leaves: twice
    /// what the store must keep, and a few blocks for each file.
    pub(super) fn unfreed(&self, disk: &Disk, live_bytes: impl Fn() -> u64) -> Option<String> {
        let receipt = self.parcels.iter().find_map(|parcel| parcel.receipt.as_ref())?;
        let has_expired =
            self.expires_in_full() && self.parcels.iter().all(|parcel| !parcel.is_excused);
        let files = has_expired.then(|| disk.sealed_segments((receipt.locator >> 55) as u8))?;
        let allowed = 2 * live_bytes() + (files.len() * 3 * BLOCK_BYTES) as u64;
        let held: u64 = files.iter().sum();
        (held > allowed).then(|| format!("segments of {held} bytes to shrink to {allowed}"))
    }

    /// The most that the store may have to keep for this workload.
    pub(super) fn kept_bytes(&self) -> u64 {
        if self.expires_in_full() { 0 } else { self.stored_bytes() }
    }

    fn stored_bytes(&self) -> u64 {
        let bytes = |parcel: &Parcel| {
            let copies: u32 = parcel.dues.values().map(|due| due.seen).sum();
            (parcel.terms.len as u64 + RECORD_OVERHEAD_BYTES) * u64::from(copies + 1)
        };
        self.parcels.iter().map(bytes).sum()
    }
}

fn is_follower(frame: &Frame) -> bool {
    frame.text("consumerGroup").is_ok_and(|group| group == Book::FOLLOWER)
}
