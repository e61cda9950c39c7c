//! What a shard owes beyond its queues: undecided transactions, popped messages, remembered sends
//! and moves to other shards.
//!
//! The leader keeps two ledgers and feeds both the same records, one as they are appended and one as
//! they commit. It decides against the first and checkpoints the second.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::growth::Watershed;
use super::marks::Marks;
use super::popping::{Flight, Popping};
use super::resets::Fence;
use super::state::Control;
use crate::catalog::{GroupId, TopicId};
use crate::lane::LaneKey;
use crate::operation::Receipt;
use crate::operator::Handling;
use crate::store::QueueKey;
use crate::{Map, Set};

/// Past this many, remembered sends are forgotten before their window ends.
const MAX_REMEMBERED_SENDS: usize = 250_000;

/// But never sooner than this, which is far longer than a client goes on retrying.
const MIN_REMEMBERED_MS: i64 = 30_000;

/// All times are on the shard's clock.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub(super) enum Posting {
    HalfStored(u64, Half),
    /// A producer was asked. There is no next time once the checks have run out.
    HalfChecked {
        locator: u64,
        next_ms: Option<i64>,
    },
    HalfDecided(u64),
    /// The group's cursor has moved to `next`, and these offsets are out.
    Popped {
        group: GroupId,
        queue: QueueKey,
        next: u64,
        out: Vec<(u64, Flight)>,
        attempt: Option<Arc<str>>,
        /// These wait in their lanes.
        #[serde(default)]
        passed: Vec<(u64, LaneKey)>,
        #[serde(default)]
        is_lite: bool,
    },
    /// One that is out has other terms now.
    Hidden {
        group: GroupId,
        queue: QueueKey,
        offset: u64,
        flight: Flight,
    },
    /// These are done with.
    Settled {
        group: GroupId,
        queue: QueueKey,
        offsets: Vec<u64>,
    },
    Sent(Arc<Sent>),
    MoveQueued(Move),
    /// The move with this sequence number has reached its shard.
    MoveConfirmed(u64),
    MoveReceived {
        shard: u8,
        sequence: u64,
    },
    /// The group was reset in this queue, which voids what it had popped.
    Fenced {
        group: GroupId,
        queue: QueueKey,
        at_ms: i64,
        fence: Fence,
    },
    Unfenced {
        group: GroupId,
        queue: QueueKey,
    },
    Grown(TopicId, Watershed),
    /// An operator has dealt with a dead letter. Marks before `kept_from` are of no more use.
    Handled {
        queue: QueueKey,
        offset: u64,
        handling: Handling,
        kept_from: u64,
    },
    /// An operator has moved a group.
    Reset {
        group: GroupId,
        queue: QueueKey,
        from: u64,
        to: u64,
        kept_from: u64,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Half {
    pub(super) topic: TopicId,
    pub(super) producer_group: Arc<str>,
    /// Random, so that a stale locator cannot decide another transaction.
    pub(super) token: u32,
    pub(super) record_len: u32,
    pub(super) checks: u32,
    pub(super) check_ms: Option<i64>,
}

/// What makes two sends the same. An application that changes a message object and sends it again
/// keeps its id, so the body counts too.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct SendId {
    pub(super) topic: TopicId,
    pub(super) unique_key: Box<[u8]>,
    pub(super) bodies_crc: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Sent {
    pub(super) id: SendId,
    pub(super) at_ms: i64,
    pub(super) until_ms: i64,
    pub(super) receipt: Receipt,
}

/// A message that is to become a dead letter of a group. It is kept until it has.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Move {
    pub(super) group: GroupId,
    pub(super) queue: QueueKey,
    pub(super) offset: u64,
    pub(super) deliveries: u32,
    pub(super) reason: Arc<str>,
    /// It is a dead letter already, and is to go to the retry topic.
    #[serde(default)]
    pub(super) is_redrive: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// By locator.
    pub(super) halves: BTreeMap<u64, Half>,
    pub(super) pops: Map<(GroupId, QueueKey), Popping>,
    /// Oldest first.
    sent: VecDeque<Arc<Sent>>,
    #[serde(skip)]
    sent_by_id: Set<ById>,
    /// By sequence number.
    pub(super) outbox: BTreeMap<u64, Move>,
    moves_queued: u64,
    /// The last sequence number taken from each shard's outbox.
    pub(super) received: Map<u8, u64>,
    #[serde(default)]
    pub(super) fences: Map<(GroupId, QueueKey), Fence>,
    /// By how many queues the topic had before.
    #[serde(default)]
    pub(super) watersheds: Map<(TopicId, u16), Watershed>,
    /// What has been done with dead letters.
    #[serde(default)]
    pub(super) handled: Map<QueueKey, Marks<Handling>>,
    /// What resets have moved groups over: true if forwards, and false if back.
    #[serde(default)]
    pub(super) skipped: Map<(GroupId, QueueKey), Marks<bool>>,
}

impl Ledger {
    /// Restores the look-up by id, which is not stored.
    pub(super) fn index_sends(&mut self) {
        self.sent.iter().for_each(|sent| drop(self.sent_by_id.replace(ById(sent.clone()))));
    }

    /// The answer that this send got before, if that is recent enough.
    pub(super) fn receipt(&self, id: &SendId, clock_ms: i64) -> Option<&Receipt> {
        self.sent_by_id
            .get(id)
            .filter(|sent| clock_ms < sent.0.until_ms)
            .map(|sent| &sent.0.receipt)
    }

    pub(super) fn apply(&mut self, control: &Control) {
        match control {
            Control::Post(posting) => self.post(posting),
            // An offset that is not where popping has got to is a reset.
            Control::Offsets(offsets) => {
                for (group, queue, offset) in offsets {
                    if self
                        .pops
                        .get(&(*group, *queue))
                        .is_some_and(|popping| popping.floor() != *offset)
                    {
                        self.pops.swap_remove(&(*group, *queue));
                    }
                }
            }
            Control::DropTopic(topic) => {
                self.watersheds.retain(|(grown, _), _| grown != topic);
                self.handled.retain(|queue, _| queue.topic != *topic);
                self.skipped.retain(|(_, queue), _| queue.topic != *topic);
                self.halves.retain(|_, half| half.topic != *topic);
                self.pops.retain(|(_, queue), _| queue.topic != *topic);
                self.outbox.retain(|_, moving| moving.queue.topic != *topic);
            }
            Control::DropGroup(group) => {
                self.pops.retain(|(owner, _), _| owner != group);
                self.skipped.retain(|(owner, _), _| owner != group);
                self.outbox.retain(|_, moving| moving.group != *group);
            }
            _ => {}
        }
    }

    fn post(&mut self, posting: &Posting) {
        match posting {
            Posting::HalfStored(locator, half) => drop(self.halves.insert(*locator, half.clone())),
            Posting::HalfChecked { locator, next_ms } => {
                if let Some(half) = self.halves.get_mut(locator) {
                    (half.checks, half.check_ms) = (half.checks + 1, *next_ms);
                }
            }
            Posting::HalfDecided(locator) => drop(self.halves.remove(locator)),
            Posting::Popped { group, queue, next, out, attempt, passed, is_lite } => {
                let popping = self.pops.entry((*group, *queue)).or_default();
                (popping.next, popping.attempt) = (*next, attempt.clone());
                popping.attempt_end = out.last().map_or(0, |(offset, _)| offset + 1);
                out.iter().for_each(|(offset, flight)| popping.set(*offset, Some(*flight)));
                passed.iter().for_each(|(offset, lane)| popping.pass(*offset, *lane));
                popping.is_lite |= is_lite;
            }
            Posting::Hidden { group, queue, offset, flight } => {
                self.pops.entry((*group, *queue)).or_default().set(*offset, Some(*flight));
            }
            Posting::Settled { group, queue, offsets } => {
                let popping = self.pops.entry((*group, *queue)).or_default();
                offsets.iter().for_each(|offset| popping.set(*offset, None));
            }
            Posting::Fenced { group, queue, at_ms, fence } => {
                self.pops.swap_remove(&(*group, *queue));
                self.fences.retain(|_, old| *at_ms < old.until_ms);
                self.fences.insert((*group, *queue), *fence);
            }
            Posting::Unfenced { group, queue } => _ = self.fences.swap_remove(&(*group, *queue)),
            Posting::Grown(topic, watershed) => {
                self.watersheds.insert((*topic, watershed.old_queues()), watershed.clone());
            }
            Posting::Handled { queue, offset, handling, kept_from } => {
                let marks = self.handled.entry(*queue).or_default();
                marks.set(*offset..offset + 1, *handling);
                marks.clear(0..*kept_from);
            }
            Posting::Reset { group, queue, from, to, kept_from } => {
                let marks = self.skipped.entry((*group, *queue)).or_default();
                marks.set(*from.min(to)..*from.max(to), from < to);
                marks.clear(0..*kept_from);
            }
            Posting::Sent(sent) => self.remember(sent),
            Posting::MoveQueued(moving) => {
                self.moves_queued += 1;
                self.outbox.insert(self.moves_queued, moving.clone());
            }
            Posting::MoveConfirmed(sequence) => drop(self.outbox.remove(sequence)),
            Posting::MoveReceived { shard, sequence } => {
                _ = self.received.insert(*shard, *sequence)
            }
        }
    }

    fn remember(&mut self, new: &Arc<Sent>) {
        self.sent_by_id.replace(ById(new.clone()));
        self.sent.push_back(new.clone());
        loop {
            let is_crowded = self.sent.len() > MAX_REMEMBERED_SENDS;
            let is_over = |old: &mut Arc<Sent>| {
                old.until_ms <= new.at_ms || is_crowded && old.at_ms + MIN_REMEMBERED_MS < new.at_ms
            };
            let Some(old) = self.sent.pop_front_if(is_over) else { return };
            if self.sent_by_id.get(&old.id).is_some_and(|known| known.0.at_ms == old.at_ms) {
                self.sent_by_id.swap_remove(&old.id);
            }
        }
    }
}

/// A remembered send as a member of a set of ids.
#[derive(Debug, Clone)]
struct ById(Arc<Sent>);

impl std::borrow::Borrow<SendId> for ById {
    fn borrow(&self) -> &SendId {
        &self.0.id
    }
}

impl std::hash::Hash for ById {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.0.id.hash(hasher);
    }
}

impl PartialEq for ById {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for ById {}
