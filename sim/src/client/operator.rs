//! Creates the topics before a run, and reads every queue back after it. The wiretap does the
//! judging, so here a job is only repeated until it has worked.

use std::time::Duration;

use gantry_core::Moment;
use gantry_core::client::{CallEvent, Caller, Error, Machine, Reply, calls};
use gantry_core::wire::FrameWriter;
use gantry_core::wire::body::MessageQueue;
use gantry_core::wire::code::{reply, request};

use super::requests::{pull, queue, subscription};
use super::{Actor, Context, Socket, broker_numbered, name_server};
use crate::check::{Model, Verdict};
use crate::scenario::{FaultKind, Spec};

const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(super) enum Job {
    Create { broker: usize, topic: String, queues: u16 },
    Read { broker: usize, queue: MessageQueue, offset: u64 },
    EditRoster,
}

#[derive(Debug)]
pub(super) struct Operator {
    caller: Caller<Job>,
    waiting: Vec<Job>,
    unfinished: usize,
    retry_at: Moment,
}

impl Operator {
    pub(super) fn setting_up(spec: &Spec) -> Self {
        let grows = spec.faults.iter().any(|fault| fault.kind == FaultKind::Grow);
        let brokers = 0..if grows { 1 } else { spec.broker.names().len() };
        Self::with(brokers.flat_map(|broker| {
            let topics = spec.topics.iter();
            topics.filter_map(move |it| {
                Some(Job::Create { broker, topic: it.name.clone(), queues: it.queues? })
            })
        }))
    }

    pub(super) fn auditing(model: &Model) -> Self {
        Self::with(model.queues().map(|(topic, broker, id)| Job::Read {
            broker,
            queue: queue(topic, id),
            offset: 0,
        }))
    }

    pub(super) fn with(jobs: impl Iterator<Item = Job>) -> Self {
        let waiting: Vec<_> = jobs.collect();
        Self {
            caller: Caller::default(),
            unfinished: waiting.len(),
            waiting,
            retry_at: Moment::ZERO,
        }
    }

    /// Whether the job is finished.
    fn advance(job: &mut Job, reply: &Reply) -> Result<bool, Error> {
        let offset = match (job, reply.success()) {
            (Job::Read { offset, .. }, _) => offset,
            // An earlier attempt has removed the node.
            (Job::EditRoster, Err(Error::Refused { code: reply::INVALID_PARAMETER, .. })) => {
                return Ok(true);
            }
            (_, result) => return result.map(|()| true),
        };
        let pulled = reply.pulled()?;
        *offset = pulled.next_offset;
        Ok(pulled.next_offset >= pulled.max_offset)
    }
}

impl Actor for Operator {
    fn socket(&mut self) -> &mut dyn Socket {
        &mut self.caller
    }

    fn act(&mut self, context: &mut Context) -> Verdict<Option<Moment>> {
        let now = context.now;
        while let Some(event) = self.caller.poll_event() {
            let CallEvent::Answered { tag: mut job, result } = event else { continue };
            let outcome = result.and_then(|reply| Self::advance(&mut job, &reply));
            match &outcome {
                Ok(_) => context.env.journal.progressed_at = context.env.agenda.now(),
                Err(error) => {
                    tracing::debug!(?job, "the operator's request failed: {error}");
                    self.retry_at = now.monotonic + RETRY_AFTER;
                }
            }
            context
                .env
                .roster_edit
                .take_if(|_| outcome == Ok(true) && matches!(job, Job::EditRoster));
            if outcome == Ok(true) { self.unfinished -= 1 } else { self.waiting.push(job) }
        }
        if self.unfinished == 0 && context.env.roster_edit.is_some() {
            (self.unfinished, self.waiting) = (1, vec![Job::EditRoster]);
        }
        if now.monotonic < self.retry_at {
            return Ok(Some(self.retry_at));
        }
        for job in self.waiting.drain(..) {
            match &job {
                Job::Create { broker, topic, queues } => {
                    let (address, topic, queues) =
                        (broker_numbered(*broker), topic.clone(), *queues);
                    self.caller.call(now, &address, TIMEOUT, job, calls::put_topic(&topic, queues));
                }
                Job::Read { broker, queue, offset } => {
                    let (address, all) =
                        (broker_numbered(*broker), subscription(&queue.topic, "*"));
                    let (queue, offset) = (queue.clone(), *offset);
                    self.caller.call(now, &address, TIMEOUT, job, pull(&queue, offset, &all));
                }
                Job::EditRoster => {
                    let edit = context.env.roster_edit.as_ref().expect("it is not done");
                    let code =
                        if edit.is_member { request::ADD_NODE } else { request::REMOVE_NODE };
                    let write = |frame: FrameWriter| frame.text("address", &edit.address).end();
                    self.caller.call(now, &name_server(), TIMEOUT, job, (code, write));
                }
            }
        }
        Ok(None)
    }

    fn is_done(&self) -> bool {
        self.unfinished == 0
    }
}
