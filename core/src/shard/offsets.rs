//! Consumer offsets, and where a group starts that has none.

use std::time::Duration;

use super::append::topic_of;
use super::state::{Control, StartAt};
use super::{AfterCommit, Shard};
use crate::catalog::{GroupId, Start, Topic, names};
use crate::context::Context;
use crate::operation::{Answer, Caller, Refusal, ShardOp};
use crate::probe::{Bug, Mark};
use crate::store::QueueKey;
use crate::{Map, Moment};

/// A changed offset that no batch takes along gets one of its own after this long.
const LOG_WITHIN: Duration = Duration::from_millis(500);

/// An unchanged offset is logged again this seldom, to show that its group is alive and still owed
/// its backlog.
const RELOG_AFTER_MS: i64 = 24 * 3600 * 1000;

/// A new group reads a topic this young from its beginning. Its consumers and producers were most
/// likely started together, in no particular order.
const YOUNG_TOPIC_MS: i64 = 3600 * 1000;

type Key = (GroupId, QueueKey);

/// Offsets that clients have sent and the log has not committed.
#[derive(Debug, Default)]
pub(super) struct Staged {
    unlogged: Map<Key, u64>,
    /// Each with the end of its record.
    logged: Map<Key, (u64, u64)>,
    log_at: Option<Moment>,
}

impl Staged {
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.log_at
    }

    pub(super) fn is_due(&self, now: Moment) -> bool {
        self.log_at.is_some_and(|at| at <= now)
    }

    pub(super) fn committed(&mut self, position: u64) {
        self.logged.retain(|_, (_, end)| *end > position);
    }

    /// The log dropped its uncommitted records.
    pub(super) fn log_again(&mut self, now: Moment) {
        for (key, (offset, _)) in self.logged.drain(..) {
            self.unlogged.entry(key).or_insert(offset);
            self.log_at = Some(now);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.unlogged.retain(|key, _| keep(key));
        self.logged.retain(|key, _| keep(key));
    }

    /// Has this offset logged, whatever was before.
    pub(super) fn replace(&mut self, key: Key, offset: u64) {
        self.unlogged.insert(key, offset);
    }

    fn get(&self, key: Key) -> Option<u64> {
        self.unlogged.get(&key).copied().or_else(|| Some(self.logged.get(&key)?.0))
    }
}

impl Shard {
    /// The last commit wins, also backwards: that is how offsets are reset.
    pub(super) fn commit(
        &mut self,
        caller: Option<Caller>,
        group: GroupId,
        queue: QueueKey,
        offset: u64,
        cx: &mut Context,
    ) {
        if let Err(refusal) = topic_of(queue, cx).and_then(|_| require_group(group, cx)) {
            return caller
                .into_iter()
                .for_each(|caller| cx.post.answer(caller, Err(refusal.clone())));
        }
        if self.is_overtaken(caller, group, queue, offset, cx) {
            let refusal = Refusal::Unavailable("the group is being reset in this queue".into());
            return caller.into_iter().for_each(|it| cx.post.answer(it, Err(refusal.clone())));
        }
        self.watch.reached((group, queue), offset, &self.applied.archive, cx.now.monotonic);
        if self.looks_dead(group, queue, cx) || self.offset(group, queue) != Some(offset) {
            self.staged.unlogged.insert((group, queue), offset);
            self.staged.log_at.get_or_insert(cx.now.monotonic + LOG_WITHIN);
        }
        // A reset must take its place among the pops.
        if self.decided.pops.contains_key(&(group, queue)) {
            self.log_staged(cx);
        }
        let Some(caller) = caller else { return };
        if self.staged.get((group, queue)).is_none() || Bug::AnswerCommitEarly.is_planted() {
            return cx.post.answer(caller, Ok(Answer::Done));
        }
        self.log_staged(cx);
        self.answer_after_commit(caller, Answer::Done, cx);
    }

    /// Whether the group should log something, though nothing has changed.
    pub(super) fn looks_dead(&self, group: GroupId, queue: QueueKey, cx: &Context) -> bool {
        let last_commit_ms = self
            .applied
            .state
            .progress(group, queue.topic)
            .and_then(|progress| progress.last_commit_ms);
        last_commit_ms.is_some_and(|then| cx.now.wall_ms - then > RELOG_AFTER_MS)
    }

    pub(super) fn log_staged(&mut self, cx: &Context) {
        self.staged.log_at = None;
        if self.staged.unlogged.is_empty() {
            return;
        }
        let offsets =
            self.staged.unlogged.iter().map(|(&(group, queue), &offset)| (group, queue, offset));
        self.log_control(&Control::Offsets(offsets.collect()), cx);
        let (end, Staged { unlogged, logged, .. }) = (self.log.end(), &mut self.staged);
        logged.extend(unlogged.drain(..).map(|(key, offset)| (key, (offset, end))));
    }

    pub(super) fn group_offset(
        &mut self,
        caller: Caller,
        group: GroupId,
        queue: QueueKey,
        or_start: bool,
        cx: &mut Context,
    ) {
        let (known, topic) = (self.offset(group, queue), cx.catalog.topic_by_id(queue.topic));
        let offset = match topic.filter(|_| known.is_none() && or_start) {
            None => known,
            // The answer must not change in a crash, or the consumer could later start further on.
            Some(topic) if self.log_start(group, topic, cx) => {
                Mark::OffsetWaitsForStart.hit();
                let op = Box::new(ShardOp::GroupOffset { caller, group, queue, or_start });
                return self.after_commit(AfterCommit::Retry(op), cx);
            }
            Some(topic) => {
                let start = match self.applied.state.progress(group, topic.id) {
                    Some(progress) if progress.has_subscribed() => progress.start(queue.id),
                    _ => matches!(
                        start_at(Start::Unknown, topic, cx.now.wall_ms),
                        StartAt::Beginning
                    )
                    .then_some(0),
                };
                start.map(|start| start.max(self.applied.archive.offsets(queue).start))
            }
        };
        cx.post.answer(caller, offset.map(Answer::Offset).ok_or(Refusal::NoOffset));
    }

    pub(super) fn log_starts(&mut self, topic: &Topic, cx: &Context) {
        for group in cx.catalog.subscribers(&topic.name) {
            self.log_start(group, topic, cx);
        }
    }

    /// Logs where a group starts in a topic, if it has subscribed and that is not committed yet.
    /// Tells whether it did.
    pub(super) fn log_start(&mut self, group: GroupId, topic: &Topic, cx: &Context) -> bool {
        let progress = self.applied.state.progress(group, topic.id);
        if topic.shard != self.number || progress.is_some_and(|progress| progress.has_subscribed())
        {
            return false;
        }
        let Some(subscription) = cx.catalog.subscription(group, &topic.name) else { return false };
        let at = start_at(subscription.start, topic, subscription.since_ms);
        self.log_control(
            &Control::Start { group, topic: topic.id, queues: topic.settings.queues(), at },
            cx,
        );
        true
    }

    /// Where a group's first pop of a queue starts. `wish` counts only if it has no subscription.
    pub(super) fn pop_start(
        &mut self,
        group: GroupId,
        queue: QueueKey,
        wish: Start,
        cx: &Context,
    ) -> u64 {
        self.log_staged(cx);
        let logged = self
            .applied
            .state
            .progress(group, queue.topic)
            .and_then(|progress| progress.start(queue.id));
        self.offset(group, queue).or(logged).unwrap_or_else(|| {
            let topic = cx.catalog.topic_by_id(queue.topic).expect("access was checked");
            let subscription = cx
                .catalog
                .subscription(group, &topic.name)
                .filter(|logged| matches!(logged.start, Start::First | Start::Last));
            let (wish, since_ms) = subscription
                .map_or((wish, cx.now.wall_ms), |logged| (logged.start, logged.since_ms));
            let offsets = self.applied.archive.offsets(queue);
            if matches!(start_at(wish, topic, since_ms), StartAt::Beginning) {
                offsets.start
            } else {
                offsets.end
            }
        })
    }

    /// The newest offset that the group has sent, or has popped up to.
    pub(super) fn offset(&self, group: GroupId, queue: QueueKey) -> Option<u64> {
        if let Some(popping) = self.decided.pops.get(&(group, queue)) {
            return Some(popping.floor());
        }
        self.staged
            .get((group, queue))
            .or_else(|| self.applied.state.progress(group, queue.topic)?.offset(queue.id))
    }

    /// The first offset that the group may still ask for.
    pub(super) fn owed_from(&self, group: GroupId, queue: QueueKey) -> u64 {
        let progress = self.applied.state.progress(group, queue.topic);
        let durable =
            progress.and_then(|progress| progress.offset(queue.id).or(progress.start(queue.id)));
        durable.unwrap_or(0).min(self.staged.get((group, queue)).unwrap_or(u64::MAX))
    }
}

fn start_at(wish: Start, topic: &Topic, subscribed_ms: i64) -> StartAt {
    let young = subscribed_ms - topic.created_ms < YOUNG_TOPIC_MS;
    match wish {
        _ if names::is_retry_topic(&topic.name) => StartAt::Beginning,
        Start::First => StartAt::Beginning,
        Start::Last | Start::Unknown if young => StartAt::Beginning,
        Start::Last => StartAt::Here,
        Start::Timestamp | Start::Unknown => StartAt::ClientsChoice,
    }
}

pub(super) fn require_group(
    group: GroupId,
    cx: &Context,
) -> Result<&crate::catalog::GroupSettings, Refusal> {
    let settings = cx.catalog.group_by_id(group).and_then(|group| group.settings.as_ref());
    settings.ok_or_else(|| Refusal::NoGroup("the group was deleted".into()))
}
