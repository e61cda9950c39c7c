//! One queue, from when it is assigned to this member until it has been given up.

mod requests;

use super::context::Context;
use super::progress::{Progress, Waiting};
use super::{ConsumerEvent, Delivery, Loss, Start, Ticket};
use crate::Moment;
use crate::client::routes::TopicIndex;
use crate::client::{Queue, REQUEST_TIMEOUT};

/// Tells apart two tenures of the same queue, so that late answers to the first are ignored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct HoldingId(pub(super) u64);

/// A request that a queue makes beside its pulls. It makes one at a time, so that no commit or
/// unlock can overtake another.
#[derive(Debug, Clone, Copy)]
pub(super) enum Step {
    Lock { asked_at: Moment },
    QueryOffset,
    FindStart { epoch: u32 },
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
    /// There is no offset, so the options' `start` decides, or a seek does.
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
    pub(super) progress: Progress,
    /// Counts seeks, so that what was asked or handed out before one is ignored.
    pub(super) epoch: u32,
    sought: Option<Start>,
    is_gained: bool,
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
            epoch: 0,
            sought: None,
            is_gained: false,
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
            && !(options.ordered && (self.progress.is_running() || self.progress.is_resting()))
            && !(options.needs_lock() && self.lease_end <= context.now.monotonic)
    }

    pub(super) fn deliver(&mut self, context: &Context) -> Option<Delivery> {
        let Waiting { offset, record, failures } =
            self.can_deliver(context).then(|| self.progress.take())??;
        let ticket = Ticket { holding: self.id, epoch: self.epoch, offset };
        Some(Delivery { queue: self.queue.clone(), offset, ticket, record, failures })
    }

    /// Returns false if the queue is being given up.
    pub(super) fn seek(&mut self, to: Start) -> bool {
        match self.phase {
            Phase::Locking { .. } => {}
            Phase::QueryingOffset | Phase::FindingStart | Phase::Consuming => {
                self.phase = Phase::FindingStart
            }
            _ => return false,
        }
        self.progress = Progress::at(self.progress.position());
        (self.epoch, self.sought, self.pulling) = (self.epoch.wrapping_add(1), Some(to), false);
        true
    }

    /// Starts to give the queue up. There is no way back, only a new tenure afterwards.
    pub(super) fn release(&mut self, context: &Context) {
        self.phase = match self.phase {
            Phase::Locking { .. } | Phase::QueryingOffset | Phase::FindingStart
                if !self.is_gained =>
            {
                Phase::Unlocking
            }
            Phase::Consuming | Phase::FindingStart => {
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
            while self.progress.wake_at.is_some_and(|at| context.reached(at)) {
                self.progress.wake(context.now.monotonic);
            }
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
            if self.is_gained {
                self.report_loss(context, Loss::LockLost);
            }
            return Some(Phase::Forfeited);
        }
        let running = self.progress.is_running();
        match self.phase {
            Phase::Locking { until } => (self.lease_end > context.now.monotonic
                || (!ordered && context.reached(until)))
            .then_some(if self.sought.is_some() {
                Phase::FindingStart
            } else {
                Phase::QueryingOffset
            }),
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
            Phase::FindingStart => Some(Step::FindStart { epoch: self.epoch }),
            Phase::Consuming | Phase::Draining { .. } => (self.committed != Some(position)
                && context.reached(self.commit_at))
            .then_some(Step::Commit(position)),
        }
    }

    fn report_loss(&self, context: &mut Context, reason: Loss) {
        context.events.push_back(ConsumerEvent::Lost { queue: self.queue.clone(), reason });
    }
}
