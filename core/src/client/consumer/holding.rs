//! One queue, from when it is assigned to this member until it has been given up.

use std::time::Duration;

use super::context::{Context, REQUEST_TIMEOUT, Tag};
use super::progress::Progress;
use super::{ConsumerEvent, Delivery, Loss, RETRY_PREFIX, Start, Ticket};
use crate::Moment;
use crate::client::routes::TopicIndex;
use crate::client::{Address, Error, PullStatus, Pulled, Queue, Reply, calls};
use crate::wire::code::reply;

/// How long a broker may hold a pull, and how long its answer is awaited.
const PULL_HOLD: Duration = Duration::from_secs(15);
const PULL_TIMEOUT: Duration = Duration::from_secs(30);
const PULL_RETRY_AFTER: Duration = Duration::from_secs(1);

/// A broker keeps a lock for 60 s. Trusting it for half of that leaves room for clock drift and for
/// the message that is running when the lease ends.
const LEASE: Duration = Duration::from_secs(30);
const RENEW_AFTER: Duration = Duration::from_secs(20);

/// Tells apart two tenures of the same queue, so that late answers to the first are ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct HoldingId(pub(super) u64);

/// A request that a queue makes beside its pulls. It makes one at a time, so that no commit or
/// unlock can overtake another.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    Lock { asked_at: Moment },
    QueryOffset,
    FindStart,
    Commit(u64),
    Unlock,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Waits for the last owner to let go. Unordered members wait only `until` then.
    Locking {
        until: Moment,
    },
    QueryingOffset,
    /// There is no offset, so [`Start`] decides.
    FindingStart,
    Consuming,
    /// Hands out no more, and waits for what is running. Unordered members wait only `until` then.
    Draining {
        until: Moment,
    },
    /// Tries `until` then to make the last commit.
    Committing {
        until: Moment,
    },
    Unlocking,
    /// The lock is gone, so nothing may be committed. Waits for what is running, which a new tenure
    /// must not overlap.
    Forfeited,
    Gone,
}

#[derive(Debug)]
pub(super) struct Holding {
    id: HoldingId,
    pub(super) topic: TopicIndex,
    pub(super) queue: Queue,
    phase: Phase,
    progress: Progress,
    /// Whether it is in the consumer's line of queues that have something to deliver.
    pub(super) in_line: bool,
    stepping: bool,
    step_at: Moment,
    step_failures: u32,
    /// A lock request that failed may still have been granted.
    asked_for_lock: bool,
    lease_end: Moment,
    renew_at: Moment,
    pulling: bool,
    pull_at: Moment,
    committed: Option<u64>,
    commit_at: Moment,
}

impl Holding {
    pub(super) fn new(context: &Context, id: HoldingId, topic: TopicIndex, queue: Queue) -> Self {
        let phase = if context.options.takes_lock() {
            Phase::Locking { until: context.after(context.options.habits.handover) }
        } else {
            Phase::QueryingOffset
        };
        Self {
            id,
            topic,
            queue,
            phase,
            progress: Progress::default(),
            in_line: false,
            stepping: false,
            step_at: Moment::ZERO,
            step_failures: 0,
            asked_for_lock: false,
            lease_end: Moment::ZERO,
            renew_at: Moment::ZERO,
            pulling: false,
            pull_at: Moment::ZERO,
            committed: None,
            commit_at: Moment::ZERO,
        }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.phase == Phase::Gone
    }

    pub(super) fn can_deliver(&self, context: &Context) -> bool {
        let options = &context.options;
        self.phase == Phase::Consuming
            && self.progress.has_waiting()
            && !(options.ordered && self.progress.is_running())
            && !(options.needs_lock() && self.lease_end <= context.now.monotonic)
    }

    pub(super) fn deliver(&mut self, context: &Context) -> Option<Delivery> {
        let (offset, record) = self.can_deliver(context).then(|| self.progress.take())??;
        let ticket = Ticket { holding: self.id, offset };
        Some(Delivery { queue: self.queue.clone(), offset, ticket, record })
    }

    pub(super) fn finish(&mut self, offset: u64) {
        self.progress.finish(offset);
    }

    /// Starts to give the queue up. There is no way back, only a new tenure afterwards.
    pub(super) fn release(&mut self, context: &Context) {
        self.phase = match self.phase {
            Phase::Locking { .. } | Phase::QueryingOffset | Phase::FindingStart => Phase::Unlocking,
            Phase::Consuming => {
                Phase::Draining { until: context.after(context.options.habits.handover) }
            }
            _ => return,
        };
        self.step_at = Moment::ZERO;
    }

    /// Does whatever is due.
    pub(super) fn advance(&mut self, context: &mut Context) {
        while let Some(phase) = self.next_phase(context) {
            self.phase = phase;
        }
        if self.phase == Phase::Consuming {
            self.pull(context);
        }
        if !self.stepping
            && let Some(step) = self.next_step(context)
            && context.reached(self.step_at)
        {
            self.take_step(context, step);
            // A step that needs no answer may have ended the phase.
            if !self.stepping {
                self.advance(context);
            }
        }
    }

    fn next_phase(&mut self, context: &mut Context) -> Option<Phase> {
        let ordered = context.options.ordered;
        let waiting_for_lease = matches!(
            self.phase,
            Phase::Locking { .. } | Phase::Unlocking | Phase::Forfeited | Phase::Gone
        );
        if context.options.needs_lock() && !waiting_for_lease && context.reached(self.lease_end) {
            if !matches!(self.phase, Phase::QueryingOffset | Phase::FindingStart) {
                self.report_loss(context, Loss::LockLost);
            }
            return Some(Phase::Forfeited);
        }
        let running = self.progress.is_running();
        match self.phase {
            Phase::Locking { until } => (self.lease_end > context.now.monotonic
                || (!ordered && context.reached(until)))
            .then_some(Phase::QueryingOffset),
            Phase::Draining { until } => (!running || (!ordered && context.reached(until)))
                .then(|| Phase::Committing { until: context.after(REQUEST_TIMEOUT) }),
            Phase::Committing { until } if !self.stepping => {
                let committed = self.committed == Some(self.progress.position());
                if !committed && !context.reached(until) {
                    return None;
                }
                let clean = committed && !running && context.options.habits.confirm_commits;
                self.report_loss(context, if clean { Loss::HandedOver } else { Loss::Dropped });
                self.step_at = Moment::ZERO;
                Some(Phase::Unlocking)
            }
            Phase::Unlocking => (!self.asked_for_lock).then_some(Phase::Gone),
            Phase::Forfeited => (!running && !self.stepping).then_some(Phase::Unlocking),
            _ => None,
        }
    }

    fn next_step(&self, context: &mut Context) -> Option<Step> {
        let lock = Step::Lock { asked_at: context.now.monotonic };
        let position = self.progress.position();
        match self.phase {
            Phase::Forfeited | Phase::Gone => None,
            Phase::Locking { .. } => Some(lock),
            Phase::Unlocking => Some(Step::Unlock),
            Phase::Committing { .. } => Some(Step::Commit(position)),
            _ if context.options.takes_lock() && context.reached(self.renew_at) => Some(lock),
            Phase::QueryingOffset => Some(Step::QueryOffset),
            Phase::FindingStart => Some(Step::FindStart),
            Phase::Consuming | Phase::Draining { .. } => (self.committed != Some(position)
                && context.reached(self.commit_at))
            .then_some(Step::Commit(position)),
        }
    }

    fn take_step(&mut self, context: &mut Context, step: Step) {
        let is_retry_topic = self.queue.topic.starts_with(RETRY_PREFIX);
        let start = if is_retry_topic { Start::First } else { context.options.start };
        match step {
            Step::QueryOffset if !context.options.is_clustering() => {
                self.committed = context.local_offsets.get(&self.queue).copied();
                match self.committed {
                    Some(offset) => self.start_at(context, offset),
                    None => self.phase = Phase::FindingStart,
                }
                return;
            }
            Step::Commit(offset) if !context.options.is_clustering() => {
                context.local_offsets.insert(self.queue.clone(), offset);
                return self.report_commit(context, offset, true);
            }
            _ => {}
        }
        let to = &match self.master(context) {
            Ok(address) => address,
            Err(error) => return self.step_ended(context, step, Err(error)),
        };
        let Context { now, options, caller, .. } = context;
        let (now, group, client, queue) = (*now, &options.group, &options.client_id, &*self.queue);
        let request = match step {
            Step::Lock { .. } => {
                self.asked_for_lock = true;
                caller.write(now, to, calls::lock(group, client, queue))
            }
            Step::QueryOffset => caller.write(now, to, calls::query_offset(group, queue)),
            Step::FindStart => match start {
                Start::First => caller.write(now, to, calls::min_offset(queue)),
                Start::Last => caller.write(now, to, calls::max_offset(queue)),
                Start::Time(ms) => caller.write(now, to, calls::search_offset(queue, ms)),
            },
            Step::Commit(offset) if options.habits.confirm_commits => {
                caller.write(now, to, calls::commit_offset(group, queue, offset))
            }
            Step::Commit(offset) => {
                caller.call_oneway(now, to, calls::commit_offset(group, queue, offset));
                return self.report_commit(context, offset, false);
            }
            Step::Unlock => caller.write(now, to, calls::unlock(group, client, queue)),
        };
        caller.await_reply(request, now.monotonic + REQUEST_TIMEOUT, Tag::Step(self.id, step));
        self.stepping = true;
    }

    pub(super) fn step_ended(
        &mut self,
        context: &mut Context,
        step: Step,
        result: Result<Reply, Error>,
    ) {
        self.stepping = false;
        // A lock that could not be given back runs out by itself.
        self.asked_for_lock &= !matches!(step, Step::Unlock);
        match result.and_then(|reply| self.read_answer(context, step, &reply)) {
            Ok(true) => return self.step_failures = 0,
            Ok(false) => {}
            Err(error) => context.failed(self.topic, error),
        }
        if self.phase != Phase::Unlocking {
            self.step_at = context.back_off(&mut self.step_failures);
        }
    }

    /// Returns whether the step got what it asked for.
    fn read_answer(
        &mut self,
        context: &mut Context,
        step: Step,
        reply: &Reply,
    ) -> Result<bool, Error> {
        match (step, self.phase) {
            (Step::Lock { asked_at }, phase) => {
                // An unordered member can do without, so an error must not hold up its commits.
                if !context.options.ordered {
                    self.renew_at = asked_at + RENEW_AFTER;
                }
                let granted = reply.locked()?.contains(&self.queue);
                self.lease_end = if granted { asked_at + LEASE } else { Moment::ZERO };
                self.renew_at = asked_at + RENEW_AFTER;
                return Ok(granted || !matches!(phase, Phase::Locking { .. }));
            }
            (Step::QueryOffset, Phase::QueryingOffset) => match reply.offset() {
                Err(error) if error.has_code(reply::QUERY_NOT_FOUND) => {
                    self.phase = Phase::FindingStart;
                }
                offset => self.start_at(context, offset?),
            },
            (Step::FindStart, Phase::FindingStart) => self.start_at(context, reply.offset()?),
            (Step::Commit(offset), _) => {
                reply.success()?;
                self.report_commit(context, offset, true);
            }
            (Step::QueryOffset | Step::FindStart | Step::Unlock, _) => {}
        }
        Ok(true)
    }

    /// A broker may have made the offset up, so it counts as not committed. A successor then starts
    /// here too, and not at whatever is the queue's end by then.
    fn start_at(&mut self, context: &mut Context, offset: u64) {
        self.phase = Phase::Consuming;
        self.progress.next_offset = offset;
        context.events.push_back(ConsumerEvent::Gained { queue: self.queue.clone(), offset });
    }

    fn pull(&mut self, context: &mut Context) {
        let (messages, bytes) = (context.options.buffer_messages, context.options.buffer_bytes);
        if self.pulling
            || !self.progress.has_room(messages, bytes)
            || !context.reached(self.pull_at)
        {
            return;
        }
        let address = match self.master(context) {
            Ok(address) => address,
            Err(error) => return self.pull_ended(context, Err(error)),
        };
        let options = &context.options;
        let commits = options.is_clustering() && !options.habits.confirm_commits;
        let commit = commits.then(|| self.progress.position()).filter(|&offset| offset > 0);
        let call = calls::Pull {
            group: &options.group,
            queue: &self.queue,
            offset: self.progress.next_offset,
            max_messages: options.pull_messages,
            hold: PULL_HOLD,
            commit,
            subscription: &context.subscriptions[self.topic],
            self_contained: options.habits.self_contained_pulls,
        };
        context.caller.call(context.now, &address, PULL_TIMEOUT, Tag::Pull(self.id), call);
        self.pulling = true;
        if let Some(offset) = commit.filter(|_| commit != self.committed) {
            let queue = self.queue.clone();
            context.events.push_back(ConsumerEvent::Committed { queue, offset, confirmed: false });
        }
    }

    pub(super) fn pull_ended(&mut self, context: &mut Context, result: Result<Pulled, Error>) {
        self.pulling = false;
        if self.phase != Phase::Consuming {
            return;
        }
        let added = result.and_then(|pulled| {
            if pulled.status == PullStatus::Moved {
                let (from, to) = (self.progress.next_offset, pulled.next_offset);
                let queue = self.queue.clone();
                context.events.push_back(ConsumerEvent::OffsetMoved { queue, from, to });
            }
            self.progress.add(&pulled, &context.subscriptions[self.topic].tags_set)
        });
        if let Err(error) = added {
            self.pull_at = context.after(PULL_RETRY_AFTER);
            context.alarm.set(self.pull_at);
            context.failed(self.topic, error);
        }
    }

    fn master(&self, context: &Context) -> Result<Address, Error> {
        let master = context.routes.get(self.topic).master(&self.queue.broker_name);
        master.cloned().ok_or_else(|| Error::NoRoute(self.queue.topic.clone()))
    }

    fn report_commit(&mut self, context: &mut Context, offset: u64, confirmed: bool) {
        self.committed = Some(offset);
        self.commit_at = context.after(context.options.habits.commit_every);
        let queue = self.queue.clone();
        context.events.push_back(ConsumerEvent::Committed { queue, offset, confirmed });
    }

    fn report_loss(&self, context: &mut Context, reason: Loss) {
        context.events.push_back(ConsumerEvent::Lost { queue: self.queue.clone(), reason });
    }
}
