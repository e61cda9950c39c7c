//! What a shard's committed records add up to. Applying one reads nothing but the entry and this
//! state, so a replay gives the same result as the first time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, Posting};
use crate::catalog::{Catalog, Change, GroupId, TopicId};

use crate::store::{Archive, Extent, Logged, Part, Placed, QueueKey, Replicas, TimerKey};
use crate::{Map, Set};

/// Every record that is not a message.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub(super) enum Control {
    Catalog(Change),
    DropTopic(TopicId),
    DropGroup(GroupId),
    /// A group has subscribed to a topic that has this many queues.
    Start {
        group: GroupId,
        topic: TopicId,
        queues: u16,
        at: StartAt,
    },
    Offsets(Vec<(GroupId, QueueKey, u64)>),
    /// A queue has a new holder, or none.
    Lock {
        group: GroupId,
        queue: QueueKey,
        client: Option<Arc<str>>,
    },
    /// These parts of the segment that ends at a position have expired.
    Expire {
        through: u64,
        parts: Vec<Part>,
    },
    /// A segment is deleted, or gives way to its compacted form. Only format 1 logs this.
    Replace {
        base: u64,
        compacted: Option<Extent>,
    },
    /// Every timer up to this one has fired. The last round had this many bytes and timers.
    Fired {
        through: TimerKey,
        bytes: u64,
        #[serde(default)]
        timers: u64,
    },
    /// The shard's clock less the wall clock.
    ClockSkew(i64),
    Post(Posting),
    Replicas(Replicas),
    /// What follows may refer to anything in this version of the catalog.
    CatalogSeen(u64),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum StartAt {
    Beginning,
    /// Where each queue ends at this point of the log.
    Here,
    ClientsChoice,
}

/// The shard's part of a checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct State {
    /// Empty except in shard 0.
    pub(super) catalog: Catalog,
    pub(super) progress: Map<TopicId, Map<GroupId, Progress>>,
    pub(super) locks: Map<(GroupId, QueueKey), Arc<str>>,
    pub(super) clock_skew_ms: i64,
    pub(super) ledger: Ledger,
    /// The shard's clock when the last entry was made.
    #[serde(default)]
    pub(super) clock_ms: i64,
    #[serde(default)]
    pub(super) replicas: Replicas,
    #[serde(default)]
    pub(super) catalog_seen: u64,
}

/// How far one group is in one topic.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Once it has subscribed: where it starts in each queue that there was, unless that is the
    /// client's choice. Any further queue is read from its beginning.
    starts: Option<Vec<Option<u64>>>,
    /// By queue.
    offsets: Vec<Option<u64>>,
    pub(super) last_commit_ms: Option<i64>,
}

impl Progress {
    pub(super) fn has_subscribed(&self) -> bool {
        self.starts.is_some()
    }

    pub(super) fn offset(&self, queue: u16) -> Option<u64> {
        *self.offsets.get(usize::from(queue))?
    }

    pub(super) fn start(&self, queue: u16) -> Option<u64> {
        *self.starts.as_ref()?.get(usize::from(queue)).unwrap_or(&Some(0))
    }
}

impl State {
    pub(super) fn progress(&self, group: GroupId, topic: TopicId) -> Option<&Progress> {
        self.progress.get(&topic)?.get(&group)
    }

    /// Every group and topic that something here belongs to, with repeats.
    pub(super) fn owners(&self) -> impl Iterator<Item = (GroupId, TopicId)> {
        let readers = self
            .progress
            .iter()
            .flat_map(|(topic, groups)| groups.keys().map(|group| (*group, *topic)));
        readers.chain(self.locks.keys().map(|(group, queue)| (*group, queue.topic)))
    }

    fn set_offset(&mut self, group: GroupId, queue: QueueKey, offset: u64, wall_ms: i64) {
        let (progress, id) = (self.progress_mut(group, queue.topic), usize::from(queue.id));
        progress.offsets.resize(progress.offsets.len().max(id + 1), None);
        progress.offsets[id] = Some(offset);
        progress.last_commit_ms = Some(wall_ms);
    }

    fn progress_mut(&mut self, group: GroupId, topic: TopicId) -> &mut Progress {
        self.progress.entry(topic).or_default().entry(group).or_default()
    }
}

/// What others must hear of after an apply.
#[derive(Debug, Default)]
pub(super) struct Effects {
    /// Queues that have grown, or whose popped messages have changed.
    pub(super) changed: Set<QueueKey>,
    /// Each with the version that it makes.
    pub(super) changes: Vec<(u64, Change)>,
    /// The end of the last segment in which something has expired.
    pub(super) expired_through: Option<u64>,
}

pub(super) struct Applied {
    pub(super) archive: Archive,
    pub(super) state: State,
}

impl Applied {
    pub(super) fn apply(&mut self, committed: &Placed, effects: &mut Effects) {
        self.archive.begin(committed, &self.state);
        for (span, record) in committed.entry.records() {
            if let Logged::Control(packed) = record {
                let control =
                    rmp_serde::from_slice(packed).expect("an intact record of this format");
                self.apply_control(control, committed.entry.wall_ms(), effects);
            } else {
                effects.changed.extend(self.archive.add(span, &record));
            }
        }
        self.state.clock_ms = committed.entry.wall_ms() + self.state.clock_skew_ms;
    }

    fn apply_control(&mut self, control: Control, wall_ms: i64, effects: &mut Effects) {
        let Self { archive, state } = self;
        state.ledger.apply(&control);
        match control {
            Control::Catalog(change) => {
                state.catalog.apply(&change);
                effects.changes.push((state.catalog.version(), change));
            }
            Control::DropTopic(topic) => {
                archive.drop_topic(topic);
                state.progress.swap_remove(&topic);
                state.locks.retain(|(_, queue), _| queue.topic != topic);
            }
            Control::DropGroup(group) => {
                state.progress.values_mut().for_each(|groups| drop(groups.swap_remove(&group)));
                state.locks.retain(|(owner, _), _| *owner != group);
            }
            Control::Start { group, topic, queues, at } => {
                state.progress_mut(group, topic).starts.get_or_insert_with(|| match at {
                    StartAt::Beginning => Vec::new(),
                    StartAt::Here => (0..queues)
                        .map(|id| Some(archive.offsets(QueueKey { topic, id }).end))
                        .collect(),
                    StartAt::ClientsChoice => vec![None; queues.into()],
                });
            }
            Control::Offsets(offsets) => {
                for (group, queue, offset) in offsets {
                    state.set_offset(group, queue, offset, wall_ms);
                }
            }
            Control::Post(
                Posting::Popped { group, queue, .. }
                | Posting::Hidden { group, queue, .. }
                | Posting::Settled { group, queue, .. },
            ) => {
                state.set_offset(group, queue, state.ledger.pops[&(group, queue)].floor(), wall_ms);
                effects.changed.insert(queue);
            }
            Control::Post(_) => {}
            Control::Lock { group, queue, client: Some(client) } => {
                drop(state.locks.insert((group, queue), client))
            }
            Control::Lock { group, queue, client: None } => {
                drop(state.locks.swap_remove(&(group, queue)))
            }
            Control::Expire { through, parts } => {
                archive.expire(through, &parts);
                effects.expired_through = effects.expired_through.max(Some(through));
            }
            // It is met only in a replay, after which files that are left over are removed.
            Control::Replace { base, compacted } => _ = archive.replace(base, compacted),
            Control::Replicas(replicas) => state.replicas = replicas,
            Control::CatalogSeen(version) => state.catalog_seen = version,
            Control::Fired { through, bytes, timers } => archive.note_fired(through, timers, bytes),
            Control::ClockSkew(skew_ms) => state.clock_skew_ms = skew_ms,
        }
    }
}

/// Reads `packed` as a control record, and as each kind of file that is not the log or an index.
#[cfg(feature = "fuzzing")]
pub(crate) fn is_any_packed(packed: &[u8]) -> bool {
    rmp_serde::from_slice::<Control>(packed).is_ok() | crate::store::is_any_payload::<State>(packed)
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn every_kind_of_control_record_is_read_as_a_release_stored_it() {
        let mut kinds = Set::default();
        for line in include_str!("released-controls.txt").lines().skip(1) {
            let (kind, hex) = line.rsplit_once(' ').unwrap();
            let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
            let packed: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
            let control: Control = rmp_serde::from_slice(&packed).expect(kind);
            assert!(format!("{control:?}").starts_with(&kind.replace(' ', "(")), "{control:?}");
            kinds.extend(kind.split(' '));
        }
        for kind in [Control::VARIANTS, Posting::VARIANTS, Change::VARIANTS].concat() {
            assert!(kinds.contains(kind), "{kind} needs a line");
        }
    }
}
