//! Judging what applications are handed: everything, in order, and again only for a reason.

use gantry_core::client::{ConsumerEvent, Delivery};
use gantry_core::{Map, Moment};
use serde::Serialize;

use super::{Model, Place, Rule, Verdict, ensure};
use crate::scenario::{Mode, Spec};

/// Why an application got a message again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The message is stored twice.
    #[strum(to_string = "a producer sent again after a lost reply")]
    SendRetried,
    /// The consumer that had it died before it committed.
    #[strum(to_string = "a consumer died before committing")]
    ConsumerCrashed,
    /// The queue went to another member, or two read it for a while.
    #[strum(to_string = "a queue changed hands before a commit")]
    Rebalanced,
    /// A commit that awaited no answer did not arrive, was overtaken, or went down with the broker.
    #[strum(to_string = "an unconfirmed commit was lost or overtaken")]
    CommitLost,
    /// A power cut took back the end of the queue, as flushing asynchronously allows.
    #[strum(to_string = "a power cut took back unsynced writes")]
    Rewound,
}

/// What a delivery was to its group.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Receipt {
    First { made_at: Moment },
    Again(Cause),
}

/// Those who between them are owed each message: a group, or one member if it broadcasts.
#[derive(Debug)]
struct Audience {
    group: usize,
    topic: usize,
    ordered: bool,
    /// By serial number.
    received: Vec<bool>,
    /// By queue.
    progress: Map<usize, Progress>,
}

/// Deliveries leave no gaps, so one offset says what an audience has had.
#[derive(Debug, Default)]
struct Progress {
    next: u64,
    /// The furthest that a member has said it committed.
    committed: u64,
    /// A member died while it read the queue, and nobody has got further since.
    orphaned: bool,
}

/// One member's tenure of a queue.
#[derive(Debug)]
struct Reading {
    next: u64,
    /// Why it would bring a message again.
    cause: Cause,
}

#[derive(Debug)]
struct Member {
    audience: usize,
    readings: Map<usize, Reading>,
}

/// What every consumer has been handed.
#[derive(Debug, Default)]
pub(crate) struct Deliveries {
    audiences: Vec<Audience>,
    members: Map<String, Member>,
}

impl Deliveries {
    pub(crate) fn new(spec: &Spec, model: &Model) -> Self {
        let mut this = Self::default();
        for (index, group) in spec.groups.iter().enumerate() {
            for (number, name) in group.consumer_names().enumerate() {
                if number == 0 || group.mode == Mode::Broadcast {
                    this.audiences.push(Audience {
                        group: index,
                        topic: model.topics.get_index_of(&group.topic).expect("it was validated"),
                        ordered: group.mode == Mode::Ordered,
                        received: Vec::new(),
                        progress: Map::default(),
                    });
                }
                let audience = this.audiences.len() - 1;
                this.members.insert(name, Member { audience, readings: Map::default() });
            }
        }
        this
    }

    pub(crate) fn event(&mut self, model: &mut Model, consumer: &str, event: &ConsumerEvent) {
        use ConsumerEvent::*;
        let (Gained { queue, .. }
        | Lost { queue, .. }
        | Committed { queue, .. }
        | OffsetMoved { queue, .. }) = event
        else {
            return;
        };
        let Some(place) = model.place_of(queue) else { return };
        let Member { audience, readings } = &mut self.members[consumer];
        let progress = self.audiences[*audience].progress.entry(place.queue).or_default();
        match *event {
            Gained { offset, .. } => {
                let cause = match progress {
                    Progress { orphaned: true, .. } => Cause::ConsumerCrashed,
                    Progress { committed, .. } if offset < *committed => Cause::CommitLost,
                    _ => Cause::Rebalanced,
                };
                readings.insert(place.queue, Reading { next: offset, cause });
            }
            Lost { .. } => drop(readings.swap_remove(&place.queue)),
            Committed { offset, .. } => progress.committed = progress.committed.max(offset),
            OffsetMoved { to, .. } => {
                readings.entry(place.queue).and_modify(|it| it.next = it.next.min(to));
            }
            Failed(_) | Stopped => {}
        }
    }

    /// A process has ended. Nothing happens unless it was a consumer's.
    pub(crate) fn died(&mut self, client: &str) {
        let Some(Member { audience, readings }) = self.members.get_mut(client) else { return };
        for (queue, _) in readings.drain(..) {
            self.audiences[*audience].progress[&queue].orphaned = true;
        }
    }

    pub(crate) fn delivered(
        &mut self,
        model: &mut Model,
        now: Moment,
        consumer: &str,
        delivery: &Delivery,
    ) -> Verdict<Receipt> {
        let Member { audience, readings } = &mut self.members[consumer];
        let (audience, offset) = (&mut self.audiences[*audience], delivery.offset);
        let filter = model.groups[audience.group].clone();
        let serial = model.messages.named_by(delivery.record().body);
        let (Some(place), Some(serial)) = (model.place_of(&delivery.queue), serial) else {
            return Err(Rule::NothingChanged.broken(format!("{consumer} got what nobody sent")));
        };
        let queue = model.queue(place);
        let (name, rewound) = (&queue.name, queue.was_rewound(offset));
        ensure!(
            model.messages.passes(serial, &filter)
                && (rewound
                    || queue.slots.get(offset as usize).and_then(|it| it.message) == Some(serial)),
            NothingChanged,
            "{consumer} got a message that is not for it at {offset} of {name}"
        );
        ensure!(
            !audience.ordered
                || queue.locks.get(&audience.group).is_some_and(|it| it.entitles(now, consumer)),
            OneLockHolder,
            "{consumer} consumed {name} without its lock"
        );
        let Some(reading) =
            readings.get_mut(&place.queue).filter(|it| rewound || it.next <= offset)
        else {
            let detail = format!("{consumer} got offset {offset} of {name} out of turn");
            return Err(Rule::DuplicatesExplained.broken(detail));
        };
        reading.next = offset + 1;
        if let Some(skipped) = audience.owed(model, place, offset).next() {
            let detail = format!("{consumer} got offset {offset} of {name}, and never {skipped}");
            return Err(Rule::NothingSkipped.broken(detail));
        }
        let progress = &mut audience.progress[&place.queue];
        let is_new_offset = offset >= progress.next;
        if is_new_offset {
            (progress.next, progress.orphaned, reading.cause) =
                (offset + 1, false, Cause::Rebalanced);
        }
        audience.received.resize(model.messages.all.len(), false);
        Ok(match std::mem::replace(&mut audience.received[serial.0], true) {
            false => Receipt::First { made_at: model.messages.all[serial.0].made_at },
            true if is_new_offset => Receipt::Again(Cause::SendRetried),
            true if rewound => Receipt::Again(Cause::Rewound),
            true => Receipt::Again(reading.cause),
        })
    }

    /// How many deliveries each of the scenario's groups is still owed.
    pub(crate) fn backlog(&self, model: &Model) -> Vec<u64> {
        let mut by_group = vec![0; self.audiences.last().map_or(0, |last| last.group + 1)];
        for audience in &self.audiences {
            let owed = audience.places(model).flat_map(|it| audience.owed(model, it, u64::MAX));
            by_group[audience.group] += owed.count() as u64;
        }
        by_group
    }

    /// How many acknowledged messages were never delivered to an audience that wanted them, because
    /// retention took them or a power cut made consumers pass over them.
    pub(crate) fn forgone(&self, model: &Model) -> u64 {
        let missed = |audience: &Audience| {
            let filter = &model.groups[audience.group];
            let queues = &model.topics[audience.topic].queues;
            let serials = queues.iter().flat_map(|queue| &queue.slots).filter_map(|it| it.message);
            serials
                .filter(|&it| {
                    model.messages.all[it.0].acknowledged && model.messages.passes(it, filter)
                })
                .filter(|it| audience.received.get(it.0) != Some(&true))
                .count() as u64
        };
        self.audiences.iter().map(missed).sum()
    }
}

impl Audience {
    fn places(&self, model: &Model) -> impl Iterator<Item = Place> {
        let (topic, era) = (self.topic, model.topics[self.topic].era);
        (0..model.topics[topic].queues.len()).map(move |queue| Place { topic, queue, era })
    }

    /// The offsets below `end` that it has yet to get.
    fn owed(&self, model: &Model, place: Place, end: u64) -> impl Iterator<Item = u64> {
        let queue = model.queue(place);
        let next = self.progress.get(&place.queue).map_or(0, |progress| progress.next);
        let wanted =
            queue.wanted(next.max(queue.start)..end, &model.groups[self.group], &model.messages);
        wanted.filter(|&offset| !queue.was_rewound(offset))
    }
}
