//! Requests that may have to wait, for the disk or for a message. Each is polled at once, and is
//! kept only if it is not done by then.

use std::task::Poll;

use super::Shard;
use super::held::Held;
use super::lookup::{Inspecting, Searching};
use super::pop::Popper;
use super::pull::Puller;
use super::queries::Querying;
use super::reading::Reading;
use super::resets::Resetting;
use super::survey::Surveying;
use crate::access::Principal;
use crate::catalog::TopicId;
use crate::context::Context;
use crate::operation::{
    Answer, Caller, CoordinatorOp, Peer, Popped, RecallTimer, Refusal, SendBack, ShardOp,
};
use crate::operation::{Consultation, Question};
use crate::probe::{Bug, Mark};
use crate::store::{Load, QueueKey, Stored, Waiter};
use crate::{Map, Moment};

/// Stands for every queue of a topic.
pub(super) const ANY_QUEUE: u16 = u16::MAX;

#[derive(Debug, Default)]
pub(super) struct Jobs {
    /// By an id that is never used again, so that a late wake-up finds nothing.
    waiting: Map<u64, Box<Job>>,
    started: u64,
    pub(super) held: Held,
}

#[derive(Debug)]
pub(super) enum Job {
    Pull(Caller, Puller),
    Pop(Caller, Popper),
    Inspect(Caller, Inspecting),
    Search(Caller, Searching),
    Load(u64, Load, Purpose),
    Move(u64, Reading),
    Survey(Caller, Box<Surveying>),
    Reset(Caller, Resetting),
    Query(Caller, Querying),
}

/// Why a message is read by its locator.
#[derive(Debug)]
pub(super) enum Purpose {
    View(Caller, Option<String>, Box<Principal>),
    SendBack(Caller, Box<SendBack>),
    Recall(Caller, Box<RecallTimer>),
    Commit(Caller),
    Check(Peer),
    Hand(Caller, Box<Consultation>),
}

/// What a consumer's request does next.
#[derive(Debug)]
pub(super) enum Next {
    Answer(Answer),
    /// Answer once what it has logged is committed.
    Commit(Answer),
    /// Wait for the queue to change, but no longer than this.
    Hold(QueueKey, Moment),
}

impl Jobs {
    pub(super) fn void_plans(&mut self) {
        for job in self.waiting.values_mut() {
            if let Job::Pop(_, popper) = &mut **job {
                popper.is_plan_void = true;
            }
        }
    }

    pub(super) fn are_all_held(&self) -> bool {
        self.waiting.len() == self.held.len()
    }
}

impl Job {
    fn caller(&self) -> Option<Caller> {
        use Purpose::*;
        match self {
            Self::Pull(caller, _)
            | Self::Pop(caller, _)
            | Self::Inspect(caller, _)
            | Self::Search(caller, _)
            | Self::Survey(caller, _)
            | Self::Reset(caller, _)
            | Self::Query(caller, _)
            | Self::Load(
                _,
                _,
                View(caller, ..)
                | SendBack(caller, _)
                | Recall(caller, _)
                | Commit(caller)
                | Hand(caller, _),
            ) => Some(*caller),
            Self::Load(_, _, Check(_)) | Self::Move(..) => None,
        }
    }
}

impl Shard {
    pub(super) fn start(&mut self, mut job: Job, cx: &mut Context) {
        self.jobs.started += 1;
        let id = self.jobs.started;
        if self.poll_job(id, &mut job, cx).is_pending() {
            self.jobs.waiting.insert(id, Box::new(job));
        }
    }

    pub(super) fn resume(&mut self, id: u64, cx: &mut Context) {
        if let Some(mut job) = self.jobs.waiting.swap_remove(&id)
            && self.poll_job(id, &mut job, cx).is_pending()
        {
            self.jobs.waiting.insert(id, job);
        }
    }

    pub(super) fn load(&mut self, locator: u64, purpose: Purpose, cx: &mut Context) {
        self.start(Job::Load(locator, Load::new(locator), purpose), cx);
    }

    pub(super) fn read_for_move(&mut self, sequence: u64, reading: Reading, cx: &mut Context) {
        self.start(Job::Move(sequence, reading), cx);
    }

    pub(super) fn wake_queue(&mut self, queue: QueueKey, cx: &mut Context) {
        if Bug::LoseWakeUp.is_planted() && self.applied.archive.offsets(queue).end.is_multiple_of(2)
        {
            return;
        }
        for key in [queue, QueueKey { id: ANY_QUEUE, ..queue }] {
            self.jobs.held.take_on(key..=key).into_iter().for_each(|id| self.resume(id, cx));
        }
    }

    /// Has the topic's held requests look again at whether they are allowed.
    pub(super) fn wake_topic(&mut self, topic: TopicId, cx: &mut Context) {
        let queues = QueueKey { topic, id: 0 }..=QueueKey { topic, id: ANY_QUEUE };
        self.jobs.held.take_on(queues).into_iter().for_each(|id| self.resume(id, cx));
    }

    pub(super) fn expire_held(&mut self, cx: &mut Context) {
        while let Some(id) = self.jobs.held.take_one_due(cx.now.monotonic) {
            Mark::HeldPullTimedOut.hit();
            self.resume(id, cx);
        }
    }

    /// Only a stopping broker's clients see the refusal. It makes them pause and reconnect, where an
    /// empty answer would have them pull again into a closing socket.
    pub(crate) fn release_held(&mut self, peer: Peer, cx: &mut Context) {
        while let Some((caller, id)) = self.jobs.held.take_one_of(peer, |_| true) {
            self.jobs.waiting.swap_remove(&id);
            cx.post.answer(caller, Err(Refusal::stopping()));
        }
    }

    /// Passes consumers' requests on to the next leader, and refuses the rest.
    pub(super) fn give_up_jobs(&mut self, cx: &mut Context) {
        self.jobs.held = Held::default();
        for (_, job) in self.jobs.waiting.drain(..) {
            let op = match *job {
                Job::Pull(caller, puller) => ShardOp::Pull(caller, puller.pull),
                Job::Pop(caller, popper) => ShardOp::Pop(caller, popper.pop),
                other => {
                    other
                        .caller()
                        .into_iter()
                        .for_each(|it| cx.post.answer(it, Err(Refusal::leader_changed())));
                    continue;
                }
            };
            cx.post.redirect(crate::cluster::Request::Shard(self.number, op));
        }
    }

    /// Ends the wait of a connection's pops that have this ticket.
    pub(super) fn call_off(&mut self, peer: Peer, ticket: u32, cx: &mut Context) {
        let Jobs { waiting, held, .. } = &mut self.jobs;
        let is_meant = |job: &Job| matches!(job, Job::Pop(_, popper) if popper.ticket() == ticket);
        while let Some((caller, id)) = held.take_one_of(peer, |id| is_meant(&waiting[&id])) {
            waiting.swap_remove(&id);
            cx.post.answer(caller, Ok(Answer::Popped(Popped::default())));
        }
    }

    fn poll_job(&mut self, id: u64, job: &mut Job, cx: &mut Context) -> Poll<()> {
        let (waiter, archive) = (Waiter::Job(id), &mut self.applied.archive);
        let (caller, next) = match job {
            Job::Pull(caller, puller) => (*caller, self.poll_pull(caller.peer, puller, waiter, cx)),
            Job::Pop(caller, popper) => (*caller, self.poll_pop(caller.peer, popper, waiter, cx)),
            Job::Inspect(caller, inspecting) => {
                (*caller, inspecting.poll(archive, &mut cx.reader(waiter)).map_ok(Next::Answer))
            }
            Job::Search(caller, searching) => {
                (*caller, self.poll_search(searching, waiter, cx).map_ok(Next::Answer))
            }
            Job::Survey(caller, surveying) => {
                (*caller, surveying.poll(archive, &mut cx.reader(waiter)).map(Next::Answer).map(Ok))
            }
            Job::Reset(caller, resetting) => (*caller, self.poll_reset(resetting, waiter, cx)),
            Job::Query(caller, querying) => {
                (*caller, self.poll_query(querying, waiter, cx).map_ok(Next::Answer))
            }
            Job::Load(locator, load, purpose) => {
                let record = load.poll(archive, &mut cx.reader(waiter));
                return record.map(|record| {
                    self.loaded(*locator, record.map_err(Refusal::from), purpose, cx)
                });
            }
            Job::Move(sequence, reading) => {
                let read = reading.poll(archive, &mut cx.reader(waiter), |_| true);
                let record = read.map_ok(|read| Some(read?.records.pop()?.1));
                return record
                    .map(|record| self.send_move(*sequence, record.map_err(Refusal::from), cx));
            }
        };
        match std::task::ready!(next) {
            Ok(Next::Hold(queue, until)) => {
                self.jobs.held.insert(caller, queue, until, id);
                return Poll::Pending;
            }
            Ok(Next::Commit(answer)) => self.answer_after_commit(caller, answer, cx),
            Ok(Next::Answer(answer)) => cx.post.answer(caller, Ok(answer)),
            Err(refusal) => cx.post.answer(caller, Err(refusal)),
        }
        Poll::Ready(())
    }

    fn loaded(
        &mut self,
        locator: u64,
        record: Result<Option<bytes::Bytes>, Refusal>,
        purpose: &Purpose,
        cx: &mut Context,
    ) {
        // The ledger has named this locator, so it is no mistake of a client's.
        let is_lost = record == Ok(None) && self.applied.state.ledger.halves.contains_key(&locator);
        if is_lost {
            self.applied.archive.suspect(crate::store::position_of(locator));
        }
        let required =
            record.clone().and_then(|record| record.ok_or_else(|| Refusal::no_message(locator)));
        let (caller, result) = match purpose {
            Purpose::Commit(caller) => return self.commit_half(*caller, locator, required, cx),
            Purpose::Check(producer) => {
                return self.check(locator, required.ok().map(|record| (*producer, record)), cx);
            }
            Purpose::Recall(caller, recall) => {
                (caller, record.map(|record| self.recall(*caller, recall, record.as_ref(), cx)))
            }
            Purpose::SendBack(caller, back) => {
                (caller, required.and_then(|record| self.send_back(*caller, back, &record, cx)))
            }
            Purpose::Hand(caller, consultation) => {
                let kept =
                    required.and_then(|record| match self.is_kept(&Stored::read(&record), cx) {
                        true => {
                            Ok(Question::Consume { locator, message: Stored::wire_form(record) })
                        }
                        false => Err(Refusal::no_message(locator)),
                    });
                let whole = kept.map(|question| Consultation { question, ..*consultation.clone() });
                let op = whole.map(|whole| CoordinatorOp::Consult(*caller, Box::new(whole)));
                (caller, op.map(|op| cx.post.ask_coordinator(op)))
            }
            Purpose::View(caller, topic, principal) => {
                let answer =
                    required.and_then(|record| self.view(record, topic.as_deref(), principal, cx));
                (caller, answer.map(|answer| cx.post.answer(*caller, Ok(answer))))
            }
        };
        if let Err(refusal) = result {
            cx.post.answer(*caller, Err(refusal));
        }
    }
}
