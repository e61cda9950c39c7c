//! Counting a shard's traffic. Nothing here is logged, and nothing is done for a topic that is idle.

use crate::Map;
use crate::catalog::{GroupId, TopicId};
use crate::figures::{Count, Recent, Traffic, Window};
use crate::operation::Peer;
use crate::store::QueueKey;

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

/// The length of each [`Span`](crate::figures::Span), and the step to which its start is rounded down.
const WINDOWS_MS: [(i64, i64); 5] = [
    (10 * SECOND_MS, 10 * SECOND_MS),
    (MINUTE_MS, 10 * SECOND_MS),
    (10 * MINUTE_MS, 10 * MINUTE_MS),
    (HOUR_MS, 10 * MINUTE_MS),
    (DAY_MS, HOUR_MS),
];
const FINEST_STEP_MS: i64 = WINDOWS_MS[0].1;

#[derive(Debug, Default)]
pub(super) struct Meters {
    pub(super) began_ms: i64,
    pub(super) stored: Meter,
    pub(super) delivered: Meter,
    pub(super) missed: Meter,
    pub(super) topics: Map<TopicId, Meter>,
    pub(super) readers: Map<(GroupId, TopicId), Reader>,
}

/// One group in one topic.
#[derive(Debug, Default)]
pub(super) struct Reader {
    pub(super) delivered: Meter,
    pub(super) sent_back: Meter,
    /// By queue: who pulled last, and where that ended.
    pulls: Vec<Option<(Peer, u64)>>,
}

/// A total, and what it was at a few earlier times.
#[derive(Debug, Default)]
pub(super) struct Meter {
    total: Count,
    /// Each step in which something was counted, with the total before. Old ones are thinned out.
    marks: Vec<(i64, Count)>,
}

impl Meters {
    pub(super) fn new(now_ms: i64) -> Self {
        Self { began_ms: now_ms, ..Self::default() }
    }

    #[inline]
    pub(super) fn note_stored(
        &mut self,
        topic: TopicId,
        messages: usize,
        bytes: usize,
        now_ms: i64,
    ) {
        let count = Count { requests: 1, messages: messages as u64, bytes: bytes as u64 };
        self.stored.add(count, now_ms);
        self.topics.entry(topic).or_default().add(count, now_ms);
    }

    /// Counts the answer to a pull or a pop, by the lengths of its messages.
    pub(super) fn note_delivered(
        &mut self,
        reader: (GroupId, TopicId),
        lens: impl ExactSizeIterator<Item = usize>,
        now_ms: i64,
    ) {
        let messages = lens.len() as u64;
        let count = Count { requests: 1, messages, bytes: lens.sum::<usize>() as u64 };
        if messages == 0 {
            return self.missed.add(count, now_ms);
        }
        self.delivered.add(count, now_ms);
        self.readers.entry(reader).or_default().delivered.add(count, now_ms);
    }

    pub(super) fn note_sent_back(&mut self, reader: (GroupId, TopicId), bytes: usize, now_ms: i64) {
        let count = Count { requests: 1, messages: 1, bytes: bytes as u64 };
        self.readers.entry(reader).or_default().sent_back.add(count, now_ms);
    }

    pub(super) fn note_pull(&mut self, group: GroupId, queue: QueueKey, peer: Peer, end: u64) {
        let pulls = &mut self.readers.entry((group, queue.topic)).or_default().pulls;
        pulls.resize(pulls.len().max(usize::from(queue.id) + 1), None);
        pulls[usize::from(queue.id)] = Some((peer, end));
    }

    /// Who last pulled the queue for the group, and where that ended.
    pub(super) fn last_pull(&self, group: GroupId, queue: QueueKey) -> Option<(Peer, u64)> {
        *self.readers.get(&(group, queue.topic))?.pulls.get(usize::from(queue.id))?
    }

    pub(super) fn drop_topic(&mut self, topic: TopicId) {
        self.topics.swap_remove(&topic);
        self.readers.retain(|(_, read), _| *read != topic);
    }

    pub(super) fn drop_group(&mut self, group: GroupId) {
        self.readers.retain(|(reader, _), _| *reader != group);
    }
}

impl Meter {
    /// With `period_ms`, from when counting began until now, it has the recent windows too.
    pub(super) fn read(&self, period_ms: Option<(i64, i64)>) -> Traffic {
        let recent = |(began_ms, now_ms): (i64, i64)| {
            let windows = WINDOWS_MS.map(|(length_ms, step_ms)| {
                let start_ms = round_down(now_ms - length_ms, step_ms);
                let length_ms = (now_ms - start_ms.max(began_ms)).max(0) as u64;
                Window { count: self.total - self.total_at(start_ms), length_ms }
            });
            let today_ms = round_down(now_ms, DAY_MS);
            let at_midnights = [today_ms - DAY_MS, today_ms].map(|at| self.total_at(at));
            Box::new(Recent { windows, at_midnights })
        };
        Traffic { total: self.total, recent: period_ms.map(recent) }
    }

    #[inline]
    fn add(&mut self, count: Count, now_ms: i64) {
        let is_marked = |(at, _): &(i64, _)| (*at..at + FINEST_STEP_MS).contains(&now_ms);
        if !self.marks.last().is_some_and(is_marked) {
            self.mark(now_ms);
        }
        self.total += count;
    }

    #[cold]
    fn mark(&mut self, now_ms: i64) {
        let step_of = |at: i64| {
            let reaches = |(length_ms, step_ms): &(i64, i64)| now_ms - at <= length_ms + step_ms;
            WINDOWS_MS.into_iter().find(reaches).map_or(DAY_MS, |(_, step_ms)| step_ms)
        };
        // Those ahead were made before the clock was set back.
        self.marks.retain(|(at, _)| (now_ms - 2 * DAY_MS..=now_ms).contains(at));
        self.marks
            .dedup_by(|(later, _), (earlier, _)| round_down(*later, step_of(*later)) <= *earlier);
        self.marks.push((round_down(now_ms, FINEST_STEP_MS), self.total));
    }

    fn total_at(&self, time_ms: i64) -> Count {
        self.marks.iter().find(|(at, _)| *at >= time_ms).map_or(self.total, |(_, total)| *total)
    }
}

fn round_down(time_ms: i64, step_ms: i64) -> i64 {
    time_ms - time_ms.rem_euclid(step_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_exact_and_marks_are_few() {
        let (mut meter, mut times) = (Meter::default(), Vec::new());
        let began_ms = 20_000 * DAY_MS + 1234;
        for (turn, now_ms) in (began_ms..began_ms + 3 * DAY_MS).step_by(7001).enumerate() {
            meter.add(Count { requests: 1, messages: 2, bytes: 3 }, now_ms);
            times.push(now_ms);
            assert!(meter.marks.len() < 48);
            if turn % 97 == 0 {
                let before = |time_ms| times.partition_point(|at| *at < time_ms) as u64;
                let recent = meter.read(Some((began_ms, now_ms))).recent.unwrap();
                for Window { count, length_ms } in recent.windows {
                    let expected = times.len() as u64 - before(now_ms - length_ms as i64);
                    assert_eq!(count.requests, expected);
                }
                let today_ms = round_down(now_ms, DAY_MS);
                let at_midnights = recent.at_midnights.map(|count| count.requests);
                assert_eq!(at_midnights, [before(today_ms - DAY_MS), before(today_ms)]);
            }
        }
    }
}
