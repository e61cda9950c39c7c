//! A shard: one log, and all the state that follows from it.
//!
//! A request is decided against what is applied plus what has been appended since. Its answer then
//! waits until the log has committed everything that the decision saw.

mod append;
mod clock;
mod flights;
mod following;
mod growth;
mod held;
mod jobs;
mod leadership;
mod ledger;
mod locks;
mod lookup;
mod marks;
mod meters;
mod offsets;
mod opening;
mod peers;
mod pop;
mod popping;
mod pull;
mod queries;
mod reading;
mod regroup;
mod resets;
mod retention;
mod retries;
mod scheduler;
mod state;
mod survey;
mod transactions;
mod watch;

use std::collections::VecDeque;

pub(crate) use opening::{Opened, Opening, Reopening};
use rand::RngExt;

use self::append::NextOffsets;
use self::clock::{Clock, HeardClock};
use self::jobs::{Job, Jobs, Purpose};
use self::leadership::Leadership;
use self::ledger::{Ledger, Posting};
use self::locks::Leases;
use self::lookup::{Inspecting, Searching};
use self::offsets::Staged;
use self::pop::Popper;
use self::pull::Puller;
use self::retention::Retention;
use self::retries::Courier;
use self::scheduler::Scheduler;
#[cfg(feature = "fuzzing")]
pub(crate) use self::state::is_any_packed;
use self::state::{Applied, Control, Effects};
use self::transactions::Checks;
use crate::catalog::{Catalog, Change};
use crate::context::Context;
use crate::mail::Letter;
use crate::operation::{Answer, Caller, Origin, Refusal, ShardOp};
use crate::probe::Bug;
use crate::store::{
    Budget, Copying, Lender, Log, Outcome, Recovery, Room, Task, Usage, Waiter, Written, pack,
};
use crate::{Fatal, Moment};

pub(crate) struct Shard {
    number: u8,
    budget: Budget,
    log: Log,
    applied: Applied,
    room: Room,
    leadership: Leadership,
    /// Whether the last turn did a leader's work, whose deadlines otherwise do not count.
    was_in_charge: bool,
    /// The end of the last change of its Raft group.
    regrouping_until: u64,
    lender: Lender,
    /// Set while it is hollow.
    copying: Option<Copying>,
    /// Its leader's log no longer reaches back to its own.
    is_left_behind: bool,
    heard_clock: HeardClock,
    /// What happens once the log has committed up to a position, in order.
    after_commit: VecDeque<(u64, AfterCommit)>,
    next_offsets: NextOffsets,
    staged: Staged,
    leases: Leases,
    /// The ledger with every posting that has been appended, committed or not.
    decided: Ledger,
    clock: Clock,
    scheduler: Scheduler,
    checks: Checks,
    courier: Courier,
    jobs: Jobs,
    retention: Retention,
    meters: meters::Meters,
    resets: resets::Resets,
    watch: watch::Watch,
    reported: Option<Usage>,
    /// Reused by each apply.
    effects: Effects,
}

#[derive(Debug)]
enum AfterCommit {
    Answer(Origin, Answer),
    /// The request needed something logged first.
    Retry(Box<ShardOp>),
}

impl Shard {
    fn new(number: u8, recovery: &mut Recovery, applied: Applied, cx: &mut Context) -> Self {
        let mut shard = Self {
            number,
            budget: recovery.budget(),
            log: recovery.open_log(&applied.state.replicas, cx.now),
            room: recovery.room(),
            leadership: Leadership::default(),
            was_in_charge: false,
            regrouping_until: 0,
            lender: Lender::new(cx.random.random()),
            copying: recovery.remains().cloned().map(Copying::new),
            is_left_behind: false,
            heard_clock: HeardClock::default(),
            after_commit: VecDeque::new(),
            next_offsets: NextOffsets::default(),
            staged: Staged::default(),
            leases: Leases::default(),
            decided: Ledger::default(),
            clock: Clock::resume(&applied, None, cx.now),
            scheduler: Scheduler::resume(applied.archive.fired()),
            checks: Checks::default(),
            courier: Courier::default(),
            jobs: Jobs::default(),
            retention: Retention::default(),
            meters: meters::Meters::new(cx.now.wall_ms),
            resets: resets::Resets::default(),
            watch: watch::Watch::default(),
            reported: None,
            effects: Effects::default(),
            applied,
        };
        if !cx.shape.is_cluster() {
            shard.take_over(cx);
        }
        shard.report_usage(cx);
        shard
    }

    #[inline]
    pub(crate) fn handle(&mut self, op: ShardOp, cx: &mut Context) {
        // A node that was cut off may name a topic that has since been deleted and made again.
        // "Empty" or "no such topic" would be a wrong answer about the new one.
        if cx.shape.is_cluster()
            && let Some((caller, topic)) = op.asks_about()
            && cx.catalog.topic_by_id(topic).is_none()
        {
            let refusal = Refusal::Unavailable("the topic was deleted meanwhile".into());
            return cx.post.answer(caller, Err(refusal));
        }
        match op {
            ShardOp::Append(origin, append) => self.append(origin, &append, cx),
            ShardOp::Pull(caller, pull) => {
                self.start(Job::Pull(caller, Puller::new(pull, cx.now.monotonic)), cx)
            }
            ShardOp::Commit { caller, group, queue, offset } => {
                self.commit(caller, group, queue, offset, cx)
            }
            ShardOp::GroupOffset { caller, group, queue, or_start } => {
                self.group_offset(caller, group, queue, or_start, cx);
            }
            ShardOp::Inspect(caller, queue, question) => {
                self.start(
                    Job::Inspect(caller, Inspecting::new(queue, question, &self.applied.archive)),
                    cx,
                );
            }
            ShardOp::Lock(caller, locks) => self.lock(caller, locks, cx),
            ShardOp::Unlock(caller, locks) => self.unlock(caller, &locks, cx),
            ShardOp::Pop(caller, pop) => {
                let popper = Popper::new(pop, cx.random.random(), cx.now.monotonic);
                self.start(Job::Pop(caller, popper), cx);
            }
            ShardOp::Ack { caller, group, queue, offsets } => {
                self.ack(caller, group, queue, offsets, cx)
            }
            ShardOp::Hide(caller, hide) => self.hide(caller, hide, cx),
            ShardOp::AckInTime(caller, handle) => self.ack_in_time(caller, handle, cx),
            ShardOp::GiveUp(caller, handle) => self.give_up(caller, handle, cx),
            ShardOp::Renew(caller, renew) => self.renew(caller, renew, cx),
            ShardOp::CallOff(peer, ticket) => self.call_off(peer, ticket, cx),
            ShardOp::Search(caller, search) => {
                self.start(Job::Search(caller, Searching::new(search)), cx)
            }
            ShardOp::View { caller, locator, topic, principal } => {
                self.load(locator, Purpose::View(caller, topic, principal), cx)
            }
            ShardOp::SendBack(caller, back) => {
                self.load(back.locator, Purpose::SendBack(caller, back), cx)
            }
            ShardOp::Recall(caller, recall) => {
                self.load(recall.locator, Purpose::Recall(caller, recall), cx)
            }
            ShardOp::EndTransaction(caller, decision) => {
                self.end_transaction(caller, &decision, cx)
            }
            ShardOp::Check { locator, producer } => self.producer_found(locator, producer, cx),
            ShardOp::Checked { locator, was_sent } => self.checked(locator, was_sent, cx),
            ShardOp::Moved { sequence, succeeded } => self.moved(sequence, succeeded, cx),
            ShardOp::Survey(caller, survey) => {
                self.start(Job::Survey(caller, Box::new(self.survey(&survey, cx))), cx)
            }
            ShardOp::Reset(caller, reset) => {
                self.start(Job::Reset(caller, resets::Resetting::new(reset)), cx)
            }
            ShardOp::Hand { caller, locator, consultation } => {
                self.load(locator, Purpose::Hand(caller, consultation), cx)
            }
            ShardOp::Query(caller, query) => self.query(caller, *query, cx),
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
                let is_vote_refused = outcome.is_err() && task == Task::Vote;
                let written = self.log.complete(task, outcome, now)?;
                if written == Written::Abandoned || is_vote_refused {
                    self.room.write_failed();
                }
                self.notice_defeat(cx);
                if written == Written::Abandoned {
                    if self.is_leading() {
                        self.drop_uncommitted(cx);
                    }
                    return Ok(written);
                }
                self.apply_committed(cx);
                let (archive, has_room) = (&mut self.applied.archive, !self.room.is_full());
                if self.log.finish_replacing(archive, has_room, &mut cx.disk) {
                    self.retention.replaced();
                }
            }
            Task::Lend => self.complete_lending(outcome, cx),
            Task::Copy => {
                let copying = self.copying.as_mut().expect("it is hollow");
                copying.complete(outcome, &mut self.log, now, &mut cx.disk)?
            }
            Task::Reserve | Task::FreeSpace => self.room.complete(task, outcome, now, &mut cx.disk),
            Task::Upkeep | Task::Scan { .. } => {
                archive.complete_upkeep(task, outcome, now, &mut cx.disk);
                self.retention.upkeep_done();
            }
            Task::Page(key) => archive.complete_page(key, outcome),
            Task::Fetch { key, read } => archive.complete_fetch(key, read, outcome, &mut cx.disk),
            Task::Aside => {}
            Task::Boot | Task::Recover => unreachable!("the shard is open"),
        }
        // At once, while the page that they waited for is sure to be cached.
        for waiter in self.applied.archive.take_woken() {
            match waiter {
                Waiter::Job(id) => self.resume(id, cx),
                Waiter::Scheduler if self.is_leading() => self.resume_scheduler(cx),
                Waiter::Scheduler => {}
                Waiter::Retention => self.resume_retention(cx),
            }
        }
        Ok(Written::Fine)
    }

    /// Ends a batch of requests: does what is due, and starts the next write.
    pub(crate) fn turn(&mut self, cx: &mut Context) {
        if cx.shape.is_cluster() {
            self.tend_leadership(cx);
            self.tend_peers(cx);
        }
        self.was_in_charge = self.is_in_charge(cx);
        if self.was_in_charge {
            self.lead(cx);
        }
        self.retain(cx);
        if self.log.is_about_to_write() || self.staged.is_due(cx.now.monotonic) {
            self.log_staged(cx);
        }
        self.log.turn(cx.now, !self.room.is_full(), &mut cx.disk);
        self.applied.archive.turn(cx.now.monotonic, &mut cx.disk);
        if !self.applied.archive.has_upkeep() {
            self.retention.upkeep_ran_dry(cx.now.monotonic);
        }
        self.room.turn(self.log.end(), cx.now.monotonic, &mut cx.disk);
        self.report_usage(cx);
    }

    /// Does the work that is due to the one replica that decides.
    fn lead(&mut self, cx: &mut Context) {
        if cx.shape.is_cluster() {
            self.regroup(cx);
        }
        self.expire_held(cx);
        self.expire_leases(cx);
        self.tell_resets(cx);
        self.fire_timers(cx);
        self.start_checks(cx);
        self.send_outbox(cx);
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        let as_leader = || {
            Moment::earliest([
                self.jobs.held.deadline(),
                self.scheduler.deadline(),
                self.checks.deadline(),
                self.courier.deadline(),
                self.leases.deadline(),
                self.resets.deadline(),
            ])
        };
        Moment::earliest([
            self.was_in_charge.then(as_leader).flatten(),
            self.retention.deadline(),
            self.lender.deadline(),
            self.staged.deadline(),
            self.log.deadline(!self.room.is_full()),
            self.applied.archive.deadline(),
            self.room.deadline(),
        ])
    }

    /// Hurries what is left to disk for a clean stop, and tells whether it is all there.
    pub(crate) fn settle(&mut self, cx: &mut Context) -> bool {
        self.retention.stop();
        self.scheduler.stop();
        self.courier.stop();
        self.log_staged(cx);
        self.log.settle(cx.now.monotonic)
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

    fn log_control(&mut self, control: &Control, cx: &Context) {
        self.decided.apply(control);
        self.log.append_control(&pack(control), cx.now);
    }

    fn post(&mut self, posting: Posting, cx: &Context) {
        self.log_control(&Control::Post(posting), cx);
    }

    fn answer_after_commit(&mut self, caller: Caller, answer: Answer, cx: &mut Context) {
        self.after_commit(AfterCommit::Answer(Origin::Client(caller), answer), cx);
    }

    /// Goes on once everything appended so far is committed.
    #[inline]
    fn after_commit(&mut self, next: AfterCommit, cx: &mut Context) {
        let skips = Bug::ReplyBeforeCommit.is_planted() && matches!(next, AfterCommit::Answer(..));
        if self.log.end() == self.applied.archive.end() || skips {
            self.go_on(next, cx);
        } else {
            self.after_commit.push_back((self.log.end(), next));
        }
    }

    #[inline]
    fn go_on(&self, next: AfterCommit, cx: &mut Context) {
        match next {
            AfterCommit::Answer(origin, answer) => cx.post.answer_origin(origin, Ok(answer)),
            AfterCommit::Retry(op) => cx.post.ask_shard(self.number, *op),
        }
    }

    fn apply_committed(&mut self, cx: &mut Context) {
        let mut effects = std::mem::take(&mut self.effects);
        while let Some(committed) = self.log.poll_committed() {
            self.applied.apply(&committed, &mut effects);
            self.applied.archive.cache(&committed);
            self.log.configure(&self.applied.state.replicas);
        }
        let applied_end = self.applied.archive.end();
        self.staged.committed(applied_end);
        self.scheduler.committed(applied_end);
        self.retention.committed(applied_end);
        for (version, change) in effects.changes.drain(..) {
            cx.post.broadcast(|| Letter::Changed(version, change.clone()));
        }
        if let Some(through) = effects.expired_through.take().filter(|_| !self.is_leading()) {
            self.retention.follow_expiry(through, cx.now.monotonic);
        }
        while let Some((_, next)) = self.after_commit.pop_front_if(|(end, _)| *end <= applied_end) {
            self.go_on(next, cx);
        }
        for queue in effects.changed.drain(..) {
            self.wake_queue(queue, cx);
        }
        self.effects = effects;
    }

    fn report_usage(&mut self, cx: &mut Context) {
        let usage = Usage { bytes: self.applied.archive.disk_bytes(), oldest_ms: self.oldest_ms() };
        let is_known = |old: Usage| {
            old.oldest_ms == usage.oldest_ms
                && old.bytes.abs_diff(usage.bytes) < self.budget.report_step_bytes
        };
        if !self.reported.is_some_and(is_known) {
            self.reported = Some(usage);
            cx.post.broadcast(|| Letter::Usage(self.number, usage));
        }
    }

    /// What the whole store holds: this shard exactly, and the others as they last reported.
    fn store_bytes(&self, cx: &Context) -> u64 {
        let reports = cx.usage.iter().filter(|(shard, _)| **shard != self.number);
        let others: u64 = reports.map(|(_, usage)| usage.bytes).sum();
        others + self.applied.archive.disk_bytes() + self.log.buffered_bytes() as u64
    }
}
