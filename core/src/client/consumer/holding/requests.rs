//! What a queue asks of its broker, and what the answers change.

use std::time::Duration;

use super::{Holding, Phase, Step};
use crate::Moment;
use crate::client::consumer::context::{Context, Tag};
use crate::client::consumer::{ConsumerEvent, Start};
use crate::client::{Error, PullStatus, Pulled, REQUEST_TIMEOUT, Reply, calls};
use crate::wire::code::reply;

/// How long a broker may hold a pull, and how long its answer is awaited.
const PULL_HOLD: Duration = Duration::from_secs(15);
const PULL_TIMEOUT: Duration = Duration::from_secs(30);
const PULL_RETRY_AFTER: Duration = Duration::from_secs(1);

/// A broker keeps a lock for 60 s. Trusting it for half of that leaves room for clock drift and for
/// the message that is running when the lease ends.
const LEASE: Duration = Duration::from_secs(30);
const RENEW_AFTER: Duration = Duration::from_secs(20);

impl Holding {
    pub(super) fn take_step(&mut self, context: &mut Context, step: Step) {
        let is_retry_topic = crate::catalog::names::is_retry_topic(&self.queue.topic);
        let start = if is_retry_topic { Start::First } else { context.options.start };
        let start = self.sought.unwrap_or(start);
        match step {
            Step::FindStart { .. } if let Start::Offset(offset) = start => {
                return self.start_at(context, offset);
            }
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
        let to = &match context.master(self.topic, &self.queue) {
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
            Step::FindStart { .. } => match start {
                Start::First | Start::Offset(_) => caller.write(now, to, calls::min_offset(queue)),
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

    pub(in super::super) fn step_ended(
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
            (Step::FindStart { epoch }, Phase::FindingStart) if epoch == self.epoch => {
                self.start_at(context, reply.offset()?)
            }
            (Step::Commit(offset), _) => {
                reply.success()?;
                self.report_commit(context, offset, true);
            }
            (Step::QueryOffset | Step::FindStart { .. } | Step::Unlock, _) => {}
        }
        Ok(true)
    }

    /// A broker may have made the offset up, so it counts as not committed. A successor then starts
    /// here too, and not at whatever is the queue's end by then.
    fn start_at(&mut self, context: &mut Context, offset: u64) {
        self.phase = Phase::Consuming;
        let from = std::mem::replace(&mut self.progress.next_offset, offset);
        let queue = self.queue.clone();
        context.events.push_back(match std::mem::replace(&mut self.is_gained, true) {
            true => ConsumerEvent::OffsetMoved { queue, from, to: offset },
            false => ConsumerEvent::Gained { queue, offset },
        });
    }

    pub(super) fn pull(&mut self, context: &mut Context) {
        let (messages, bytes) = (context.options.buffer_messages, context.options.buffer_bytes);
        if self.pulling
            || !self.progress.has_room(messages, bytes)
            || !context.reached(self.pull_at)
        {
            return;
        }
        let address = match context.master(self.topic, &self.queue) {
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
        context.caller.call(
            context.now,
            &address,
            PULL_TIMEOUT,
            Tag::Pull(self.id, self.epoch),
            call,
        );
        self.pulling = true;
        if let Some(offset) = commit.filter(|_| commit != self.committed) {
            let queue = self.queue.clone();
            context.events.push_back(ConsumerEvent::Committed { queue, offset, confirmed: false });
        }
    }

    pub(in super::super) fn pull_ended(
        &mut self,
        context: &mut Context,
        result: Result<Pulled, Error>,
    ) {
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

    fn report_commit(&mut self, context: &mut Context, offset: u64, confirmed: bool) {
        self.committed = Some(offset);
        self.commit_at = context.after(context.options.habits.commit_every);
        let queue = self.queue.clone();
        context.events.push_back(ConsumerEvent::Committed { queue, offset, confirmed });
    }
}
