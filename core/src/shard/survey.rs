//! A shard's figures for operators. They are taken in one turn, and their store times looked up after.

use std::ops::ControlFlow;
use std::task::{Poll, ready};

use super::Shard;
use super::meters::Meter;
use crate::catalog::{GroupId, Topic};
use crate::context::Context;
use crate::figures::{
    Figures, GroupFigures, Position, QueueFigures, Readers, Survey, TopicFigures,
};
use crate::operation::Answer;
use crate::store::{Archive, QueueKey, Reader, Seek, Target};

#[derive(Debug)]
pub(super) struct Surveying {
    figures: Figures,
    /// The messages whose store times are wanted, in the order of [`time_slots`].
    wanted: Vec<(QueueKey, u64)>,
    times: Vec<Option<i64>>,
    seek: Option<Seek>,
}

impl Surveying {
    pub(super) fn poll(&mut self, archive: &mut Archive, reader: &mut Reader) -> Poll<Answer> {
        while let Some(&(queue, offset)) = self.wanted.get(self.times.len()) {
            let seek =
                self.seek.get_or_insert_with(|| archive.start_seek(queue, Target::Offset(offset)));
            let mut time = None;
            // A damaged index costs one time, and the rest is still worth having.
            _ = ready!(archive.seek(seek, reader, |row| {
                time = (row.offset == offset).then_some(row.store_ms);
                ControlFlow::Break(())
            }));
            self.seek = None;
            self.times.push(time);
        }
        let mut figures = std::mem::take(&mut self.figures);
        self.times
            .iter()
            .zip(time_slots(&mut figures))
            .for_each(|(time, (.., slot))| *slot = *time);
        Poll::Ready(Answer::Figures(Box::new(figures)))
    }
}

impl Shard {
    pub(super) fn survey(&self, survey: &Survey, cx: &Context) -> Surveying {
        let (meters, archive) = (&self.meters, &self.applied.archive);
        let topics: Vec<_> = match (&survey.topics, survey.readers) {
            (Some(listed), _) => {
                listed.iter().filter_map(|id| cx.catalog.topic_by_id(*id)).collect()
            }
            (None, Readers::One(group)) => {
                let progress = self.applied.state.progress.iter();
                let read = progress.filter(|(_, groups)| groups.contains_key(&group));
                read.filter_map(|(id, _)| cx.catalog.topic_by_id(*id)).collect()
            }
            (None, _) => cx.catalog.topics().collect(),
        };
        let period_ms = survey.rates.then_some((meters.began_ms, cx.now.wall_ms));
        let topics = topics.into_iter().filter(|topic| topic.shard == self.number);
        let oldest = archive.sealed_from(0).unwrap_or(archive.active());
        let mut figures = Figures {
            topics: topics.map(|it| self.topic_figures(it, survey.readers, period_ms)).collect(),
            stored: meters.stored.read(period_ms),
            delivered: meters.delivered.read(period_ms),
            missed: meters.missed.read(period_ms),
            log: oldest.base..archive.end(),
            oldest_ms: oldest.times_ms.map(|(first_ms, _)| first_ms),
            store_bytes: self.store_bytes(cx),
            budget_bytes: self.budget.total_bytes,
        };
        let slots = time_slots(&mut figures).take_while(|_| survey.times);
        let wanted = slots.map(|(queue, offset, _)| (queue, offset)).collect();
        Surveying { figures, wanted, times: Vec::new(), seek: None }
    }

    pub(super) fn position(&self, group: GroupId, queue: QueueKey) -> Position {
        let (held, committed) = (self.applied.archive.offsets(queue), self.offset(group, queue));
        let start = || self.applied.state.progress(group, queue.topic)?.start(queue.id);
        let next = committed.or_else(start).unwrap_or(0).clamp(held.start, held.end);
        let popped = self.decided.pops.get(&(group, queue)).map(|popping| popping.next);
        let pulled = popped.or_else(|| Some(self.meters.last_pull(group, queue)?.1));
        let pulled = pulled.unwrap_or(0).clamp(next, held.end);
        Position { committed, next, pulled, done_ms: None, unread_ms: None }
    }

    fn topic_figures(
        &self,
        topic: &Topic,
        readers: Readers,
        period_ms: Option<(i64, i64)>,
    ) -> TopicFigures {
        let (archive, state) = (&self.applied.archive, &self.applied.state);
        let read = |meter: Option<&Meter>| meter.map(|it| it.read(period_ms)).unwrap_or_default();
        let queues = (0..topic.settings.queues()).map(|id| QueueKey { topic: topic.id, id });
        let groups = match readers {
            Readers::None => Vec::new(),
            Readers::One(group) => vec![group],
            Readers::All => {
                state.progress.get(&topic.id).into_iter().flatten().map(|(id, _)| *id).collect()
            }
        };
        let of_group = |group| {
            let reader = self.meters.readers.get(&(group, topic.id));
            GroupFigures {
                group,
                last_commit_ms: state.progress(group, topic.id).and_then(|it| it.last_commit_ms),
                delivered: read(reader.map(|reader| &reader.delivered)),
                sent_back: read(reader.map(|reader| &reader.sent_back)),
                queues: queues.clone().map(|queue| self.position(group, queue)).collect(),
            }
        };
        let of_queue = |queue| QueueFigures {
            offsets: archive.offsets(queue),
            bytes: archive.queue_bytes(queue),
            newest_ms: None,
        };
        TopicFigures {
            topic: topic.id,
            stored: read(self.meters.topics.get(&topic.id)),
            groups: groups.into_iter().map(of_group).collect(),
            queues: queues.map(of_queue).collect(),
        }
    }
}

/// Each place for the store time of a message that its queue holds.
fn time_slots(figures: &mut Figures) -> impl Iterator<Item = (QueueKey, u64, &mut Option<i64>)> {
    figures.topics.iter_mut().flat_map(|TopicFigures { topic, queues, groups, .. }| {
        let (topic, held): (_, Vec<_>) =
            (*topic, queues.iter().map(|it| it.offsets.clone()).collect());
        let newest = queues.iter_mut().enumerate();
        let newest = newest.map(|(id, it)| (id, it.offsets.end.wrapping_sub(1), &mut it.newest_ms));
        let positions = groups.iter_mut().flat_map(|group| group.queues.iter_mut().enumerate());
        let around = positions.flat_map(|(id, Position { next, done_ms, unread_ms, .. })| {
            [(id, next.wrapping_sub(1), done_ms), (id, *next, unread_ms)]
        });
        let slots = newest.chain(around).filter(move |(id, offset, _)| held[*id].contains(offset));
        slots.map(move |(id, offset, slot)| (QueueKey { topic, id: id as u16 }, offset, slot))
    })
}
