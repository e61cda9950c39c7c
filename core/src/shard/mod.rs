//! A shard: one log, and all the state that follows from it.
//!
//! A request is decided against what is applied plus what has been appended since. Its answer then
//! waits until the log has committed everything that the decision saw.

mod append;
mod held;
mod locks;
mod offsets;
mod opening;
mod reads;
mod retention;
mod state;

use std::collections::VecDeque;

pub(crate) use opening::Opening;

use self::append::NextOffsets;
use self::locks::Leases;
use self::offsets::Staged;
use self::reads::Reads;
use self::retention::Retention;
use self::state::{Applied, Control, Effects};
use crate::catalog::{Catalog, Change, GroupId, TopicId};
use crate::context::Context;
use crate::mail::Letter;
use crate::operation::{Answer, Caller, Refusal, ShardOp};
use crate::probe::{Bug, Mark};
use crate::store::{Budget, Log, Outcome, Room, Task, Usage, Waiter, Written, pack};
use crate::{Fatal, Moment, Set};

pub(crate) struct Shard {
    number: u8,
    budget: Budget,
    log: Log,
    applied: Applied,
    room: Room,
    /// What happens once the log has committed up to a position, in order.
    after_commit: VecDeque<(u64, AfterCommit)>,
    next_offsets: NextOffsets,
    staged: Staged,
    leases: Leases,
    reads: Reads,
    retention: Retention,
    reported: Usage,
    /// Reused by each apply.
    effects: Effects,
}

#[derive(Debug)]
enum AfterCommit {
    Answer(Caller, Answer),
    /// The request needed something logged first.
    Retry(Box<ShardOp>),
}

impl Shard {
    fn new(
        number: u8,
        budget: Budget,
        log: Log,
        applied: Applied,
        room: Room,
        cx: &mut Context,
    ) -> Self {
        let reported = applied.archive.usage();
        cx.post.broadcast(|| Letter::Usage(number, reported));
        Self {
            number,
            budget,
            log,
            room,
            after_commit: VecDeque::new(),
            next_offsets: NextOffsets::default(),
            staged: Staged::default(),
            leases: Leases::resume(&applied.state, cx.now.monotonic),
            reads: Reads::default(),
            retention: Retention::default(),
            reported,
            effects: Effects::default(),
            applied,
        }
    }

    #[inline]
    pub(crate) fn handle(&mut self, op: ShardOp, cx: &mut Context) {
        match op {
            ShardOp::Append(caller, append) => self.append(caller, &append, cx),
            ShardOp::Pull(caller, pull) => self.pull(caller, pull, cx),
            ShardOp::Commit { caller, group, queue, offset } => {
                self.commit(caller, group, queue, offset, cx)
            }
            ShardOp::GroupOffset { caller, group, queue, or_start } => {
                self.group_offset(caller, group, queue, or_start, cx);
            }
            ShardOp::Inspect(caller, queue, question) => self.inspect(caller, queue, question, cx),
            ShardOp::Lock(caller, locks) => self.lock(caller, locks, cx),
            ShardOp::Unlock(caller, locks) => self.unlock(caller, &locks, cx),
            ShardOp::Release(peer) => self.release_held(peer, cx),
        }
    }

    /// Takes the end of some disk work.
    pub(crate) fn complete(
        &mut self,
        task: Task,
        outcome: Outcome,
        cx: &mut Context,
    ) -> Result<Written, Fatal> {
        let (now, archive) = (cx.now.monotonic, &mut self.applied.archive);
        match task {
            Task::LogWrite | Task::LogSync | Task::Vote | Task::Spare => {
                if self.log.complete(task, outcome, now)? == Written::Abandoned {
                    self.drop_uncommitted(cx);
                    return Ok(Written::Abandoned);
                }
                self.apply_committed(cx);
            }
            Task::Reserve | Task::FreeSpace => self.room.complete(task, outcome, now, &mut cx.disk),
            Task::Upkeep => {
                archive.complete_upkeep(outcome, now);
                self.retention.look_again();
            }
            Task::Scan { offset, .. } => archive.complete_scan(offset, outcome, now, &mut cx.disk),
            Task::Page(key) => archive.complete_page(key, outcome),
            Task::Fetch { job, first } => self.complete_fetch(job, first, outcome, cx),
            Task::Aside => {}
            Task::Boot | Task::Recover => unreachable!("the shard is open"),
        }
        // At once, while the page that they waited for is sure to be cached.
        for waiter in self.applied.archive.take_woken() {
            match waiter {
                Waiter::Job(job) => self.resume_read(job, cx),
                Waiter::Retention => self.resume_retention(cx),
            }
        }
        Ok(Written::Fine)
    }

    /// Ends a batch of requests: does what is due, and starts the next write.
    pub(crate) fn turn(&mut self, cx: &mut Context) {
        self.expire_held(cx);
        self.expire_leases(cx);
        self.retain(cx);
        if self.log.is_about_to_write() || self.staged.is_due(cx.now.monotonic) {
            self.log_staged(cx);
        }
        self.log.turn(cx.now, !self.room.is_full(), &mut cx.disk);
        self.applied.archive.turn(cx.now.monotonic, &mut cx.disk);
        self.room.turn(self.log.end(), cx.now.monotonic, &mut cx.disk);
        self.report_usage(cx);
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        Moment::earliest([
            self.reads.held.deadline(),
            self.leases.deadline(),
            self.retention.deadline(),
            self.staged.deadline(),
            self.log.deadline(!self.room.is_full()),
            self.applied.archive.deadline(),
            self.room.deadline(),
        ])
    }

    /// Hurries what is left to disk for a clean stop, and tells whether it is all there.
    pub(crate) fn settle(&mut self, cx: &mut Context) -> bool {
        self.retention.stop();
        self.log_staged(cx);
        self.log.settle()
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.log.buffered_bytes() + self.applied.archive.buffered_bytes()
    }

    /// The committed catalog, which only shard 0 has.
    pub(crate) fn catalog(&self) -> &Catalog {
        &self.applied.state.catalog
    }

    /// Logs a change of the catalog. It is always synced: were it lost, its id would be given out
    /// again while other shards still hold records under it.
    pub(crate) fn log_change(&mut self, change: Change, cx: &Context) {
        self.log_control(&Control::Catalog(change), cx);
        self.log.insist_on_sync();
    }

    /// Logs this shard's part of a change that the worker's catalog has just had.
    pub(crate) fn follow(&mut self, change: &Change, cx: &mut Context) {
        match change {
            Change::PutTopic(topic) => {
                self.log_starts(topic, cx);
                self.wake_topic(topic.id, cx);
            }
            Change::Subscribe { group, topic, .. } => {
                if let Some(topic) = cx.catalog.topic(topic) {
                    self.log_start(*group, topic, cx);
                }
            }
            Change::DeleteTopic(topic) => self.drop_topic(*topic, cx),
            Change::DeleteGroup(group) => self.drop_group(*group, cx),
            Change::PutGroup(_) => {}
        }
    }

    /// Logs this shard's part of every change that a crash or a full disk kept it from following.
    pub(crate) fn reconcile(&mut self, cx: &mut Context) {
        let Applied { archive, state } = &self.applied;
        let topics = archive.topics().chain(state.owners().map(|(_, topic)| topic));
        let topics: Set<_> = topics.filter(|id| cx.catalog.topic_by_id(*id).is_none()).collect();
        let groups = state.owners().map(|(group, _)| group);
        let groups: Set<_> = groups.filter(|id| cx.catalog.group_by_id(*id).is_none()).collect();
        topics.into_iter().for_each(|topic| self.drop_topic(topic, cx));
        groups.into_iter().for_each(|group| self.drop_group(group, cx));
        cx.catalog.topics().for_each(|topic| self.log_starts(topic, cx));
    }

    fn drop_topic(&mut self, topic: TopicId, cx: &mut Context) {
        Mark::TopicDropped.hit();
        self.log_control(&Control::DropTopic(topic), cx);
        self.next_offsets.retain(|queue, _| queue.topic != topic);
        self.staged.retain(|(_, queue)| queue.topic != topic);
        self.leases.retain(|(_, queue)| queue.topic != topic);
        self.wake_topic(topic, cx);
    }

    fn drop_group(&mut self, group: GroupId, cx: &Context) {
        Mark::GroupDropped.hit();
        self.log_control(&Control::DropGroup(group), cx);
        self.staged.retain(|(owner, _)| *owner != group);
        self.leases.retain(|(owner, _)| *owner != group);
    }

    fn log_control(&mut self, control: &Control, cx: &Context) {
        self.log.append_control(&pack(control), cx.now);
    }

    /// Answers once everything appended so far is committed.
    #[inline]
    fn answer_after_commit(&mut self, caller: Caller, answer: Answer, cx: &mut Context) {
        if self.log.end() == self.applied.archive.end() || Bug::ReplyBeforeCommit.is_planted() {
            cx.post.answer(caller, Ok(answer));
        } else {
            self.after_commit.push_back((self.log.end(), AfterCommit::Answer(caller, answer)));
        }
    }

    fn apply_committed(&mut self, cx: &mut Context) {
        let mut effects = std::mem::take(&mut self.effects);
        while let Some(committed) = self.log.poll_committed() {
            self.applied.apply(&committed, &mut effects);
            self.applied.archive.cache(&committed);
        }
        let applied_end = self.applied.archive.end();
        self.staged.committed(applied_end);
        for change in effects.changes.drain(..) {
            cx.post.broadcast(|| Letter::Changed(change.clone()));
        }
        for (file, len) in effects.retired.drain(..) {
            self.log.retire(file, len, !self.room.is_full(), &mut cx.disk);
        }
        while let Some((_, next)) = self.after_commit.pop_front_if(|(end, _)| *end <= applied_end) {
            match next {
                AfterCommit::Answer(caller, answer) => cx.post.answer(caller, Ok(answer)),
                AfterCommit::Retry(op) => cx.post.ask_shard(self.number, *op),
            }
        }
        for queue in effects.grown.drain(..) {
            self.wake_queue(queue, cx);
        }
        self.effects = effects;
    }

    /// Goes back to what is applied, after the log has dropped all that was not.
    fn drop_uncommitted(&mut self, cx: &mut Context) {
        self.room.write_failed();
        self.leases = Leases::resume(&self.applied.state, cx.now.monotonic);
        self.next_offsets.clear();
        self.staged.log_again(cx.now.monotonic);
        self.retention.forget_trim();
        for (_, next) in self.after_commit.drain(..) {
            match next {
                AfterCommit::Answer(caller, _) => cx.post.answer(caller, Err(Refusal::disk_full())),
                AfterCommit::Retry(op) => cx.post.ask_shard(self.number, *op),
            }
        }
        self.reconcile(cx);
    }

    fn report_usage(&mut self, cx: &mut Context) {
        let usage = self.applied.archive.usage();
        let grown = usage.bytes >= self.reported.bytes + self.budget.report_step_bytes;
        if grown || usage.bytes < self.reported.bytes || usage.oldest_ms != self.reported.oldest_ms
        {
            self.reported = usage;
            cx.post.broadcast(|| Letter::Usage(self.number, usage));
        }
    }

    /// What the whole store holds: this shard exactly, and the others as they last reported.
    fn store_bytes(&self, cx: &Context) -> u64 {
        let reports =
            cx.usage.iter().enumerate().filter(|(shard, _)| *shard != usize::from(self.number));
        let others: u64 = reports.filter_map(|(_, usage)| Some(usage.as_ref()?.bytes)).sum();
        others + self.applied.archive.usage().bytes + self.log.buffered_bytes() as u64
    }
}
