//! Where groups are in queues, and how they stand to single messages.

use super::QUEUES_PER_PAGE;
use crate::catalog::{Group, GroupId, Topic, TopicId, names};
use crate::context::Context;
use crate::filter::Filter;
use crate::operator::{Link, Outflow, Page, Position, QueueName, Reception, Verdict};
use crate::shard::Shard;
use crate::shard::state::Progress;
use crate::store::{QueueKey, Stored};

/// How many groups a message's history names.
const MAX_RECEPTIONS: usize = 256;

impl Shard {
    /// The cursor has the place of a topic in its high half, and of a group in its low.
    pub(super) fn positions(
        &self,
        only: Option<GroupId>,
        from: u64,
        cx: &Context,
    ) -> Page<Position> {
        let (mut items, mut work, mut first_group) = (Vec::new(), 0, from & u64::from(u32::MAX));
        let topics = self.applied.state.progress.iter().skip((from >> 32) as usize);
        for (place, (topic, groups)) in (from >> 32..).zip(topics) {
            let first = std::mem::take(&mut first_group);
            for (at, (group, progress)) in (first..).zip(groups.iter().skip(first as usize)) {
                if work >= QUEUES_PER_PAGE {
                    return Page { items, next: Some(place << 32 | at) };
                }
                work += 1;
                let group = cx
                    .catalog
                    .application_group(*group)
                    .filter(|it| only.is_none_or(|only| only == it.id));
                let Some((group, topic)) = group.zip(cx.catalog.topic_by_id(*topic)) else {
                    continue;
                };
                for id in 0..topic.settings.read_queue_nums {
                    let queue = QueueKey { topic: topic.id, id };
                    items.push(self.describe(group, topic, queue, progress, cx));
                    work += 1;
                }
            }
        }
        Page { items, next: None }
    }

    /// The first offset that the group is not done with, or will start at, of those that are held.
    pub(super) fn place_of(&self, group: GroupId, queue: QueueKey) -> Option<u64> {
        let start = || self.applied.state.progress(group, queue.topic)?.start(queue.id);
        let position = self.position(group, queue);
        position.committed.or_else(start).map(|_| position.next)
    }

    pub(super) fn receptions(&self, stored: &Stored, wire: &[u8], cx: &Context) -> Vec<Reception> {
        let (queue, offset) = (stored.queue(), stored.message.queue_offset);
        let readers = self.applied.state.progress.get(&queue.topic).into_iter().flatten();
        let readers = readers
            .filter_map(|(id, progress)| Some((cx.catalog.application_group(*id)?, progress)));
        let reception = |(group, progress): (&Group, &Progress)| {
            let verdict = match self.verdict(group.id, queue, offset, progress) {
                Verdict::Consumed | Verdict::Delivered | Verdict::Waiting
                    if !filter_of(group.id, queue.topic, cx).matches(wire) =>
                {
                    Verdict::Filtered
                }
                verdict => verdict,
            };
            let pull = self.meters.last_pull(group.id, queue);
            let owner = pull.map(|(peer, _)| peer).filter(|_| verdict == Verdict::Delivered);
            Reception { group: group.name.to_string(), verdict, owner: owner.map(Link) }
        };
        readers.take(MAX_RECEPTIONS).map(reception).collect()
    }

    fn verdict(
        &self,
        group: GroupId,
        queue: QueueKey,
        offset: u64,
        progress: &Progress,
    ) -> Verdict {
        let (key, reached) = ((group, queue), self.offset(group, queue));
        let popping = self.decided.pops.get(&key);
        let is_passed = popping.map(|it| it.next).or(reached).is_some_and(|next| offset < next);
        let pull = self.meters.last_pull(group, queue);
        let was_skipped = self.decided.skipped.get(&key).and_then(|marks| marks.get(offset));
        match popping.and_then(|popping| popping.out.get(&offset)) {
            Some(flight) if flight.deliveries == 0 => Verdict::Waiting,
            Some(_) => Verdict::Delivered,
            None if popping.is_some_and(|it| it.is_waiting(offset)) => Verdict::Waiting,
            None if is_passed && was_skipped == Some(true) => Verdict::Skipped,
            // A group that was set back to before its start has read from there.
            None if (is_passed || reached.is_none())
                && was_skipped.is_none()
                && progress.start(queue.id).is_some_and(|start| offset < start) =>
            {
                Verdict::BeforeStart
            }
            None if is_passed => Verdict::Consumed,
            None if pull.is_some_and(|(_, end)| offset < end) => Verdict::Delivered,
            None if reached.is_some() || pull.is_some() || progress.last_commit_ms.is_some() => {
                Verdict::Waiting
            }
            None => Verdict::Untracked,
        }
    }

    fn describe(
        &self,
        group: &Group,
        topic: &Topic,
        queue: QueueKey,
        progress: &Progress,
        cx: &Context,
    ) -> Position {
        let (archive, key, now) = (&self.applied.archive, (group.id, queue), cx.now.monotonic);
        let (held, offset) = (archive.offsets(queue), self.place_of(group.id, queue));
        let (popping, follower) =
            (self.decided.pops.get(&key), self.watch.follower(group.id, queue));
        let from = offset.unwrap_or(held.end);
        let reader = self.meters.readers.get(&(group.id, topic.id)).filter(|_| queue.id == 0);
        let (unread, in_flight) = match popping {
            Some(popping) => {
                let unpopped = held.end - popping.next.clamp(held.start, held.end);
                (unpopped + popping.owed(), popping.out.len() as u64)
            }
            None => (held.end - from, self.position(group.id, queue).pulled.saturating_sub(from)),
        };
        Position {
            group: group.name.to_string(),
            queue: QueueName { topic: topic.name.to_string(), id: queue.id },
            offset,
            is_tracked: progress.last_commit_ms.is_some()
                || self.meters.last_pull(group.id, queue).is_some()
                || cx.catalog.subscription(group.id, &names::retry_topic(&group.name)).is_some(),
            has_committed: progress.last_commit_ms.is_some(),
            end: held.end,
            unread,
            unread_bytes: archive.queue_bytes(queue) / (held.end - held.start).max(1) * unread,
            in_flight,
            attempts: popping.map(|it| it.out.get(&from).map_or(0, |flight| flight.deliveries)),
            owner: self.meters.last_pull(group.id, queue).map(|(peer, _)| Link(peer)),
            is_withheld: self.awaits_drain(group.id, topic, queue.id),
            outflow: reader.map(|reader| {
                let (delivered, sent_back) =
                    (reader.delivered.read(None).total, reader.sent_back.read(None).total);
                Outflow {
                    messages: delivered.messages,
                    bytes: delivered.bytes,
                    sent_back: sent_back.messages,
                }
            }),
            is_locked: self.applied.state.locks.contains_key(&key),
            still_ms: follower.map(|it| (now - it.moved_at).as_millis() as i64),
            trend: follower.and_then(|it| it.trend(from, held.end, now)),
        }
    }
}

/// The newest filter that a member of the group has had for the topic.
pub(super) fn filter_of(group: GroupId, topic: TopicId, cx: &Context) -> Filter {
    let topic = cx.catalog.topic_by_id(topic);
    let logged = topic.and_then(|topic| cx.catalog.subscription(group, &topic.name));
    logged.and_then(|it| Filter::try_from(it.expression.clone()).ok()).unwrap_or(Filter::All)
}
