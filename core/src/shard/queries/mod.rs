//! A shard's answers to operators. Each query does a bounded amount of work, so that sends go on.

mod backlog;
mod positions;
mod repairs;
mod sightings;

use std::sync::Arc;
use std::task::Poll;

use self::backlog::Counting;
use self::sightings::Sighter;
use super::Shard;
use super::append::topic_of;
use super::jobs::Job;
use super::lookup::Inspecting;
use crate::catalog::{GroupId, Topic};
use crate::context::Context;
use crate::figures::Reset;
use crate::operation::{Answer, Caller, Inspect, RecallTimer, Refusal, ShardOp};
use crate::operator::{Page, Query, QueueName, Report, Span, Summary, Undecided, Volume};
use crate::store::{QueueKey, Waiter};

/// How many queues one page of a survey looks at, give or take a topic.
const QUEUES_PER_PAGE: usize = 2048;

const MAX_GROUPS_TIMED: usize = 1000;

const DAY_MS: i64 = 24 * 3600 * 1000;

/// A query that may have to wait for the disk.
#[derive(Debug)]
pub(super) enum Querying {
    Backlog(Box<Counting>),
    Sightings(Box<Sighter>),
    OffsetAt(Box<Inspecting>),
}

/// What follows from a query.
enum Outcome {
    Report(Report),
    /// It is reported once what has been logged is committed.
    Logged(Report),
    Wait(Querying),
    /// It is an operation that clients have too.
    As(ShardOp),
}

impl Shard {
    pub(super) fn query(&mut self, caller: Caller, query: Query, cx: &mut Context) {
        match self.take_query(caller, query, cx) {
            Ok(Outcome::Report(report)) => cx.post.answer(caller, Ok(report.into())),
            Ok(Outcome::Logged(report)) => self.answer_after_commit(caller, report.into(), cx),
            Ok(Outcome::Wait(querying)) => self.start(Job::Query(caller, querying), cx),
            Ok(Outcome::As(op)) => self.handle(op, cx),
            Err(refusal) => cx.post.answer(caller, Err(refusal)),
        }
    }

    pub(super) fn poll_query(
        &mut self,
        querying: &mut Querying,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Answer, Refusal>> {
        let archive = &mut self.applied.archive;
        match querying {
            Querying::Backlog(counting) => {
                let counted = counting.poll(archive, &mut cx.reader(waiter))?;
                counted.map(|backlog| Ok(Report::Backlog(backlog).into()))
            }
            Querying::Sightings(sighter) => {
                self.poll_sighter(sighter, waiter, cx).map_ok(Into::into)
            }
            Querying::OffsetAt(inspecting) => {
                inspecting.poll(archive, &mut cx.reader(waiter)).map_ok(|answer| match answer {
                    Answer::Offset(offset) => Report::Number(offset).into(),
                    other => other,
                })
            }
        }
    }

    fn take_query(
        &mut self,
        caller: Caller,
        query: Query,
        cx: &mut Context,
    ) -> Result<Outcome, Refusal> {
        let sight = |sighter| Outcome::Wait(Querying::Sightings(Box::new(sighter)));
        Ok(match query {
            Query::Summary => Outcome::Report(Report::Summary(self.summary(cx))),
            Query::Volumes { from } => Outcome::Report(Report::Volumes(self.volumes(from, cx))),
            Query::Queues(topic) => {
                Outcome::Report(Report::Queues(self.spans(self.own_topic(&topic, cx)?).collect()))
            }
            Query::Positions { group, from } => {
                let only = group.map(|group| group_id(&group, cx)).transpose()?;
                Outcome::Report(Report::Positions(self.positions(only, from, cx)))
            }
            Query::Backlog(group, queue) => {
                let (group, queue) = (group_id(&group, cx)?, self.own_queue(&queue, cx)?);
                Outcome::Wait(Querying::Backlog(Box::new(self.count_backlog(group, queue, cx))))
            }
            Query::OffsetAt(queue, time_ms) => {
                let (queue, archive) = (self.own_queue(&queue, cx)?, &self.applied.archive);
                let inspecting = Inspecting::new(queue, Inspect::FirstAt(time_ms), archive);
                Outcome::Wait(Querying::OffsetAt(Box::new(inspecting)))
            }
            Query::Read { queue, from, limit } => {
                sight(self.sight_queue(self.own_queue(&queue, cx)?, from, limit))
            }
            Query::Find { topic, key } => {
                sight(Sighter::of_key(self.own_topic(&topic, cx)?.id, key))
            }
            Query::Load(locator) => sight(Sighter::of_locator(locator)),
            Query::Timers { after, limit } => sight(self.sight_timers(after, limit)),
            Query::CancelTimer { locator, topic, id } => {
                let topic = self.own_topic(&topic, cx)?.id;
                let recall = RecallTimer { locator, topic, unique_key: id };
                Outcome::As(ShardOp::Recall(caller, Box::new(recall)))
            }
            Query::Transactions { from, limit } => {
                Outcome::Report(Report::Transactions(self.undecided(from, limit, cx)))
            }
            Query::Resolve { locator, commit } => {
                Outcome::As(ShardOp::EndTransaction(caller, self.decision(locator, commit)?))
            }
            Query::Handle { group, offsets, handling } => {
                let handled = self.handle_dead_letters(&group, &offsets, handling, cx)?;
                Outcome::Logged(Report::Number(handled))
            }
            Query::Redeliver(group, queue, offset) => {
                self.redeliver(group_id(&group, cx)?, self.own_queue(&queue, cx)?, offset, cx)?;
                Outcome::Logged(Report::Done(()))
            }
            Query::Unblock(group, queue, offset) => {
                let (group, queue) = (group_id(&group, cx)?, self.own_queue(&queue, cx)?);
                self.unblock(caller, group, queue, offset, cx)?
            }
            Query::Reset { group, topic, queue: queue_id, to, dry_run } => {
                let (group, topic) = (group_id(&group, cx)?, self.own_topic(&topic, cx)?.id);
                let reset = Reset { group, topic, queue_id, to, only_back: false, dry_run };
                Outcome::As(ShardOp::Reset(caller, reset))
            }
        })
    }

    fn own_topic<'a>(&self, name: &str, cx: &'a Context) -> Result<&'a Arc<Topic>, Refusal> {
        let mut named = cx.catalog.topics_named(name).iter();
        named.find(|topic| topic.shard == self.number).ok_or_else(|| Refusal::no_topic(name))
    }

    fn own_queue(&self, name: &QueueName, cx: &Context) -> Result<QueueKey, Refusal> {
        let queue = QueueKey { topic: self.own_topic(&name.topic, cx)?.id, id: name.id };
        topic_of(queue, cx).map(|_| queue)
    }

    fn summary(&mut self, cx: &Context) -> Summary {
        let (clock_ms, archive) = (self.clock_ms(cx), &self.applied.archive);
        let (recent_bytes, recent_since_ms) = archive.written_since(cx.now.wall_ms - DAY_MS);
        let acks = self.watch.acks.iter().take(MAX_GROUPS_TIMED).filter_map(|(id, acks)| {
            Some((cx.catalog.group_by_id(*id)?.name.to_string(), acks.clone()))
        });
        Summary {
            bytes: archive.disk_bytes(),
            budget_bytes: self.budget.data_bytes,
            is_full: self.room.is_full() || self.store_bytes(cx) >= self.budget.data_bytes,
            recent_bytes,
            recent_since_ms,
            oldest_ms: archive.first_store_ms(),
            messages_in: self.meters.stored.read(None).total.messages,
            messages_out: self.meters.delivered.read(None).total.messages,
            timers: archive.pending_timers(),
            timers_late_ms: archive.next_due_ms().map_or(0, |due_ms| (clock_ms - due_ms).max(0)),
            transactions: self.decided.halves.len() as u64,
            commits: self.watch.commits,
            rollbacks: self.watch.rollbacks,
            moves: self.decided.outbox.len() as u64,
            acks: acks.collect(),
        }
    }

    fn volumes(&self, from: u64, cx: &Context) -> Page<Volume> {
        let (mut items, mut work) = (Vec::new(), 0);
        for (at, topic) in (from..).zip(cx.catalog.topics().skip(from as usize)) {
            if work >= QUEUES_PER_PAGE {
                return Page { items, next: Some(at) };
            }
            work += 1;
            if topic.shard != self.number {
                continue;
            }
            let sent =
                self.meters.topics.get(&topic.id).map(|it| it.read(None).total).unwrap_or_default();
            let mut volume =
                Volume { messages_in: sent.messages, bytes_in: sent.bytes, ..Volume::default() };
            for span in self.spans(topic) {
                work += 1;
                volume.total += span.end;
                volume.held += span.held;
                volume.bytes += span.bytes;
            }
            if volume.total + volume.messages_in > 0 {
                items.push(Volume { topic: topic.name.to_string(), ..volume });
            }
        }
        Page { items, next: None }
    }

    fn spans(&self, topic: &Topic) -> impl Iterator<Item = Span> {
        (0..topic.settings.queues()).map(move |id| {
            let (queue, archive) = (QueueKey { topic: topic.id, id }, &self.applied.archive);
            let std::ops::Range { start, end } = archive.offsets(queue);
            let handled = self.decided.handled.get(&queue).map_or(0, |it| it.count_from(start));
            let held = (end - start).saturating_sub(handled);
            Span { queue: id, start, end, held, bytes: archive.queue_bytes(queue) }
        })
    }

    fn undecided(&self, from: u64, limit: usize, cx: &Context) -> Page<Undecided> {
        let mut halves = self.applied.state.ledger.halves.range(from..);
        let items =
            halves.by_ref().take(limit.min(QUEUES_PER_PAGE)).filter_map(|(locator, half)| {
                Some(Undecided {
                    locator: *locator,
                    topic: cx.catalog.topic_by_id(half.topic)?.name.to_string(),
                    producer_group: half.producer_group.to_string(),
                    checks: half.checks,
                    next_check_ms: half.check_ms.map(|at| at - self.clock.skew_ms),
                })
            });
        Page { items: items.collect(), next: halves.next().map(|(locator, _)| *locator) }
    }
}

fn group_id(name: &str, cx: &Context) -> Result<GroupId, Refusal> {
    cx.catalog.group(name).map(|group| group.id).ok_or_else(|| Refusal::no_group(name))
}
