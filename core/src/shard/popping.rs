//! How far one group has popped one queue: its cursor, the messages that are out, and those that
//! the cursor has passed while their lane was busy.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::lane::{LaneKey, Manner};

/// A message that was popped and not acknowledged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Flight {
    pub(super) visible_ms: i64,
    pub(super) deliveries: u32,
    pub(super) token: i64,
    #[serde(default)]
    pub(super) lane: LaneKey,
    /// Who may renew its invisibility, or 0.
    #[serde(default)]
    pub(super) holder: u32,
    /// This delivery was not counted, so there is nothing to forgive.
    #[serde(default)]
    pub(super) is_uncounted: bool,
}

/// A message that may be delivered, and how it stands. One that has only waited has no deliveries.
pub(super) type Due = (u64, Flight);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Popping {
    pub(super) next: u64,
    pub(super) out: BTreeMap<u64, Flight>,
    /// The same offsets, by when they become visible.
    pub(super) by_time: BTreeSet<(i64, u64)>,
    /// The id that the last pop gave itself.
    pub(super) attempt: Option<Arc<str>>,
    /// The offset after the last that it took.
    #[serde(default)]
    pub(super) attempt_end: u64,
    /// Those that have a message out or waiting.
    #[serde(default)]
    lanes: BTreeMap<LaneKey, Lane>,
    /// The lanes that have nothing out, by their first waiting message.
    #[serde(default)]
    ready: BTreeMap<u64, LaneKey>,
    #[serde(default)]
    pub(super) waiting: usize,
    /// Its lanes are lite topics. Nobody may ever ask for one, so what they have is not owed.
    #[serde(default)]
    pub(super) is_lite: bool,
}

/// Offsets, in order. Those that are out come before those that wait.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Lane {
    out: Vec<u64>,
    waiting: VecDeque<u64>,
}

impl Lane {
    fn ready_at(&self) -> Option<u64> {
        self.waiting.front().copied().filter(|_| self.out.is_empty())
    }

    fn offsets(&self) -> impl Iterator<Item = u64> {
        self.out.iter().chain(&self.waiting).copied()
    }
}

impl Popping {
    /// Nothing below this is owed, so it is the group's offset.
    pub(super) fn floor(&self) -> u64 {
        let firsts = self.out.keys().next().into_iter().chain(self.ready.keys().next());
        firsts.filter(|_| !self.is_lite).fold(self.next, |floor, first| floor.min(*first))
    }

    /// Whether everything below the cursor is settled.
    pub(super) fn is_idle(&self) -> bool {
        self.out.is_empty() && self.waiting == 0
    }

    pub(super) fn is_busy(&self, lane: LaneKey) -> bool {
        self.lanes.contains_key(&lane)
    }

    /// How many messages below the cursor the group is still owed.
    pub(super) fn owed(&self) -> u64 {
        if self.is_lite { 0 } else { (self.out.len() + self.waiting) as u64 }
    }

    /// Whether the cursor has passed a message without delivering it. This looks in every lane.
    pub(super) fn is_waiting(&self, offset: u64) -> bool {
        self.lanes.values().any(|lane| lane.waiting.binary_search(&offset).is_ok())
    }

    /// Whether a message still stands as it did when it was found due.
    pub(super) fn stands(&self, (offset, flight): Due) -> bool {
        match self.out.get(&offset) {
            Some(now) => *now == flight,
            None => {
                let lane = self.lanes.get(&flight.lane);
                lane.is_some_and(|lane| lane.waiting.binary_search(&offset).is_ok())
            }
        }
    }

    /// Up to `most` messages below the cursor that a pop may deliver now. A lane gives its first, or
    /// a run from there, and nothing while any of its messages is invisible.
    pub(super) fn due(&self, manner: &Manner, most: usize, clock_ms: i64) -> Vec<Due> {
        let run = |key: LaneKey| {
            let unseen = Flight { lane: key, ..Flight::default() };
            let offsets = self.lanes[&key].offsets().take(if manner.takes_runs { most } else { 1 });
            offsets.map(move |offset| (offset, self.out.get(&offset).copied().unwrap_or(unseen)))
        };
        let mut due = Vec::new();
        for (_, offset) in self.by_time.range(..(clock_ms + 1, 0)) {
            let flight = self.out[offset];
            let leads = |lane: &Lane| {
                lane.out[0] == *offset
                    && lane.out.iter().all(|other| self.out[other].visible_ms <= clock_ms)
            };
            match self.lanes.get(&flight.lane) {
                _ if due.len() >= most => break,
                None => due.push((*offset, flight)),
                Some(lane) if manner.wants(flight.lane) && leads(lane) => {
                    due.extend(run(flight.lane))
                }
                Some(_) => {}
            }
        }
        due.truncate(most);
        let room = most - due.len();
        match manner.subscribed().filter(|lanes| lanes.len() < self.ready.len()) {
            Some(subscribed) => {
                let firsts = subscribed
                    .iter()
                    .filter_map(|key| Some((self.lanes.get(key)?.ready_at()?, *key)));
                due.extend(
                    firsts.collect::<BTreeMap<_, _>>().into_values().flat_map(run).take(room),
                );
            }
            None => {
                let ready = self.ready.values().copied().filter(|key| manner.wants(*key));
                due.extend(ready.flat_map(run).take(room));
            }
        }
        due
    }

    /// Up to `most` unsettled offsets below `start`, in an order in which they can be settled.
    pub(super) fn unsettled_below(&self, start: u64, most: usize) -> Vec<u64> {
        let waiting = self
            .ready
            .range(..start)
            .flat_map(|(_, key)| self.lanes[key].offsets().take_while(|offset| *offset < start));
        self.out.range(..start).map(|(offset, _)| *offset).chain(waiting).take(most).collect()
    }

    /// Notes that the cursor has passed a message without delivering it.
    pub(super) fn pass(&mut self, offset: u64, lane: LaneKey) {
        self.edit_lane(lane, |lane| lane.waiting.push_back(offset));
    }

    /// Puts a message out on these terms, or settles it.
    pub(super) fn set(&mut self, offset: u64, flight: Option<Flight>) {
        let old = self.out.remove(&offset);
        if let Some(old) = old {
            self.by_time.remove(&(old.visible_ms, offset));
        }
        if let Some(flight) = flight {
            self.out.insert(offset, flight);
            self.by_time.insert((flight.visible_ms, offset));
        }
        let key = flight.or(old).map(|it| it.lane).or_else(|| self.ready.get(&offset).copied());
        if let Some(key) = key.filter(|key| *key != LaneKey::NONE) {
            self.edit_lane(key, |lane| {
                lane.waiting.pop_front_if(|first| *first == offset);
                match (lane.out.binary_search(&offset), flight) {
                    (Err(at), Some(_)) => lane.out.insert(at, offset),
                    (Ok(at), None) => _ = lane.out.remove(at),
                    _ => {}
                }
            });
        }
    }

    fn edit_lane(&mut self, key: LaneKey, edit: impl FnOnce(&mut Lane)) {
        let lane = self.lanes.entry(key).or_default();
        if let Some(first) = lane.ready_at() {
            self.ready.remove(&first);
        }
        self.waiting -= lane.waiting.len();
        edit(lane);
        self.waiting += lane.waiting.len();
        self.ready.extend(lane.ready_at().map(|first| (first, key)));
        if lane.offsets().next().is_none() {
            self.lanes.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lane::Laning;

    fn offsets(popping: &Popping, manner: &Manner, clock_ms: i64) -> Vec<u64> {
        popping.due(manner, 32, clock_ms).into_iter().map(|(offset, _)| offset).collect()
    }

    #[test]
    fn a_lane_gives_nothing_until_what_is_out_is_settled_or_visible() {
        let (slow, other) = (LaneKey::named(b"slow"), LaneKey::named(b"other"));
        let (single, runs) = (Manner::default(), Manner { takes_runs: true, ..Manner::default() });
        let mut popping = Popping { next: 4, ..Popping::default() };
        popping.set(0, Some(Flight { visible_ms: 100, lane: slow, ..Flight::default() }));
        [(1, slow), (2, other), (3, slow)]
            .into_iter()
            .for_each(|(at, lane)| popping.pass(at, lane));
        assert_eq!(offsets(&popping, &runs, 99), [2]);
        assert_eq!(offsets(&popping, &single, 100), [0, 2]);
        assert_eq!(offsets(&popping, &runs, 100), [0, 1, 3, 2]);

        popping.set(0, None);
        assert_eq!((offsets(&popping, &single, 0), popping.floor()), (vec![1, 2], 1));
        popping.unsettled_below(4, 9).into_iter().for_each(|offset| popping.set(offset, None));
        assert!(popping.is_idle() && popping.lanes.is_empty() && popping.floor() == 4);
    }

    #[test]
    fn a_lite_topic_goes_only_to_its_subscribers_and_is_not_owed() {
        let lanes = [b"a", b"b", b"c"].map(|name| LaneKey::named(name));
        let mut popping = Popping { next: 3, is_lite: true, ..Popping::default() };
        (0..).zip(lanes).for_each(|(offset, lane)| popping.pass(offset, lane));
        let laning = Some(Laning::ByLiteTopic([lanes[1]].into()));
        assert_eq!(offsets(&popping, &Manner { laning, ..Manner::default() }, 0), [1]);
        assert_eq!(popping.floor(), 3);
    }
}
