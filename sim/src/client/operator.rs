//! Creates the topics before a run, and reads every queue back after it. The wiretap does the
//! judging, so here a job is only repeated until it has worked.

use std::time::Duration;

use gantry_core::Moment;
use gantry_core::client::{CallEvent, Caller, Error, Machine, Reply, calls};
use gantry_core::wire::body::MessageQueue;

use super::requests::{pull, queue, subscription};
use super::{Actor, Context, Socket, broker};
use crate::check::{Model, Verdict};
use crate::scenario::Spec;

const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(50);

#[derive(Debug)]
enum Job {
    Create { topic: String, queues: u16 },
    Read { queue: MessageQueue, offset: u64 },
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
        let topics = spec.topics.iter();
        Self::with(
            topics
                .filter_map(|it| Some(Job::Create { topic: it.name.clone(), queues: it.queues? })),
        )
    }

    pub(super) fn auditing(model: &Model) -> Self {
        Self::with(
            model.queues().map(|(topic, id, _)| Job::Read { queue: queue(topic, id), offset: 0 }),
        )
    }

    fn with(jobs: impl Iterator<Item = Job>) -> Self {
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
        let Job::Read { offset, .. } = job else { return reply.success().map(|()| true) };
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
            if outcome == Ok(true) { self.unfinished -= 1 } else { self.waiting.push(job) }
        }
        if now.monotonic < self.retry_at {
            return Ok(Some(self.retry_at));
        }
        for job in self.waiting.drain(..) {
            match &job {
                Job::Create { topic, queues } => {
                    let (topic, queues) = (topic.clone(), *queues);
                    self.caller.call(
                        now,
                        &broker(),
                        TIMEOUT,
                        job,
                        calls::put_topic(&topic, queues),
                    );
                }
                Job::Read { queue, offset } => {
                    let (queue, offset, all) =
                        (queue.clone(), *offset, subscription(&queue.topic, "*"));
                    self.caller.call(now, &broker(), TIMEOUT, job, pull(&queue, offset, &all));
                }
            }
        }
        Ok(None)
    }

    fn is_done(&self) -> bool {
        self.unfinished == 0
    }
}
