//! Pulls and searches by time. Either may have to wait for the disk, and a pull for a message.

use std::ops::{ControlFlow, Range};
use std::task::{Poll, ready};
use std::time::Duration;

use slab::Slab;

use super::Shard;
use super::append::topic_of;
use super::held::Held;
use super::offsets::require_group;
use crate::Moment;
use crate::catalog::TopicId;
use crate::context::Context;
use crate::operation::{Answer, Caller, Found, Inspect, Peer, Pull, Pulled, Refusal};
use crate::probe::{Bug, Mark};
use crate::store::{Archive, Fetch, Outcome, QueueKey, Row, Seek, Target, Unreadable, Waiter};
use crate::wire::code::perm;

/// Clients ask for 15 to 20 s, and give up at 30.
const MAX_HOLD: Duration = Duration::from_secs(300);

/// How many index rows one pull looks at before others get their turn.
const MAX_ROWS_SCANNED: usize = 8192;

#[derive(Debug, Default)]
pub(super) struct Reads {
    jobs: Slab<(Caller, Job)>,
    pub(super) held: Held,
}

#[derive(Debug)]
enum Job {
    Pull(Pulling),
    Inspect(Inspect, QueueKey, Seek),
}

#[derive(Debug)]
struct Pulling {
    pull: Pull,
    hold_until: Moment,
    /// It has been held, so it goes on waiting when new messages do not match.
    woken: bool,
    /// The first offset that has not been looked at.
    next: u64,
    scanned: usize,
    picked: Vec<Row>,
    picked_bytes: usize,
    seek: Option<Box<Seek>>,
    fetch: Option<Fetch>,
}

impl Shard {
    pub(super) fn pull(&mut self, caller: Caller, pull: Pull, cx: &mut Context) {
        let pulling = Pulling {
            hold_until: cx.now.monotonic + pull.hold.min(MAX_HOLD),
            woken: false,
            next: pull.offset.max(0) as u64,
            scanned: 0,
            picked: Vec::new(),
            picked_bytes: 0,
            seek: None,
            fetch: None,
            pull,
        };
        let job = self.reads.jobs.insert((caller, Job::Pull(pulling)));
        self.resume_read(job, cx);
    }

    pub(super) fn inspect(
        &mut self,
        caller: Caller,
        queue: QueueKey,
        question: Inspect,
        cx: &mut Context,
    ) {
        let offsets = self.applied.archive.offsets(queue);
        let target = match question {
            Inspect::MinOffset => return cx.post.answer(caller, Ok(Answer::Offset(offsets.start))),
            Inspect::MaxOffset => return cx.post.answer(caller, Ok(Answer::Offset(offsets.end))),
            Inspect::FirstAt(time) => Target::StoreMs(time),
            Inspect::LastAt(time) => Target::StoreMs(time.saturating_add(1)),
            Inspect::EarliestTime => Target::Offset(offsets.start),
        };
        let seek = self.applied.archive.start_seek(queue, target);
        let job = self.reads.jobs.insert((caller, Job::Inspect(question, queue, seek)));
        self.resume_read(job, cx);
    }

    pub(super) fn wake_queue(&mut self, queue: QueueKey, cx: &mut Context) {
        if Bug::LoseWakeUp.is_planted() && self.applied.archive.offsets(queue).end.is_multiple_of(2)
        {
            return;
        }
        for job in self.reads.held.take_on(queue..=queue) {
            self.resume_read(job, cx);
        }
    }

    /// Has the topic's held pulls look again at whether they are allowed.
    pub(super) fn wake_topic(&mut self, topic: TopicId, cx: &mut Context) {
        for job in
            self.reads.held.take_on(QueueKey { topic, id: 0 }..=QueueKey { topic, id: u16::MAX })
        {
            self.resume_read(job, cx);
        }
    }

    pub(super) fn expire_held(&mut self, cx: &mut Context) {
        while let Some(job) = self.reads.held.take_one_due(cx.now.monotonic) {
            Mark::HeldPullTimedOut.hit();
            self.resume_read(job, cx);
        }
    }

    /// Only a stopping broker's clients see the refusal. It makes them pause and reconnect, where an
    /// empty answer would have them pull again into a closing socket.
    pub(super) fn release_held(&mut self, peer: Peer, cx: &mut Context) {
        while let Some(job) = self.reads.held.take_one_of(peer) {
            cx.post.answer(self.reads.jobs.remove(job).0, Err(Refusal::stopping()));
        }
    }

    pub(super) fn complete_fetch(
        &mut self,
        job: usize,
        first: usize,
        outcome: Outcome,
        cx: &mut Context,
    ) {
        let (_, Job::Pull(Pulling { fetch: Some(fetch), .. })) = &mut self.reads.jobs[job] else {
            unreachable!("a job lasts until its reads are done")
        };
        self.applied.archive.complete_fetch(fetch, first, outcome, &mut cx.disk);
        self.resume_read(job, cx);
    }

    pub(super) fn resume_read(&mut self, job: usize, cx: &mut Context) {
        let archive = &mut self.applied.archive;
        let (caller, progress) = &mut self.reads.jobs[job];
        let result = match progress {
            Job::Inspect(question, queue, seek) => {
                inspect(*question, *queue, seek, job, archive, cx)
            }
            Job::Pull(pulling) => match pulling.advance(job, archive, cx) {
                Poll::Ready(Ok(pulled)) if pulling.should_wait(&pulled, cx.now.monotonic) => {
                    (pulling.woken, pulling.scanned) = (true, 0);
                    return self.reads.held.insert(
                        *caller,
                        pulling.pull.queue,
                        pulling.hold_until,
                        job,
                    );
                }
                other => other.map_ok(Answer::Pulled),
            },
        };
        if let Poll::Ready(result) = result {
            cx.post.answer(self.reads.jobs.remove(job).0, result);
        }
    }
}

fn inspect(
    question: Inspect,
    queue: QueueKey,
    seek: &mut Seek,
    job: usize,
    archive: &mut Archive,
    cx: &mut Context,
) -> Poll<Result<Answer, Refusal>> {
    let mut found = None;
    ready!(archive.seek(seek, Waiter::Job(job), cx.now.monotonic, &mut cx.disk, |row| {
        found = Some(row);
        ControlFlow::Break(())
    }))?;
    let offsets = archive.offsets(queue);
    let first = found.map_or(offsets.end, |row| row.offset);
    Poll::Ready(Ok(match question {
        Inspect::EarliestTime => Answer::Time(found.map(|row| row.store_ms)),
        Inspect::LastAt(_) => Answer::Offset(first.saturating_sub(1).max(offsets.start)),
        _ => Answer::Offset(first),
    }))
}

impl Pulling {
    fn advance(
        &mut self,
        job: usize,
        archive: &mut Archive,
        cx: &mut Context,
    ) -> Poll<Result<Pulled, Refusal>> {
        if self.fetch.as_ref().is_some_and(|fetch| !fetch.is_done()) {
            return Poll::Pending;
        }
        self.check_access(cx)?;
        let offsets = archive.offsets(self.pull.queue);
        // Retention may have passed us while we waited.
        let from = u64::try_from(self.pull.offset).ok();
        if from.is_none_or(|from| from < offsets.start || from > offsets.end) {
            Mark::PullOutOfRange.hit();
            let next = from.unwrap_or(0).clamp(offsets.start, offsets.end);
            return Poll::Ready(Ok(Pulled { found: Found::OutOfRange, next, offsets }));
        }
        if self.fetch.is_none() {
            ready!(self.pick(job, &offsets, archive, cx)).inspect_err(report)?;
            self.picked_bytes = 0;
            self.fetch = Some(archive.fetch(std::mem::take(&mut self.picked), job, &mut cx.disk));
        }
        let Some(fetch) = self.fetch.take_if(|fetch| fetch.is_done()) else { return Poll::Pending };
        let (mut messages, unreadable) = fetch.finish();
        if let Some((row, error)) = unreadable {
            // What precedes the damage is served. The pull after that gets the error.
            if messages.is_empty() {
                report(&error);
                return Poll::Ready(Err(error.into()));
            }
            self.next = row.offset;
        }
        messages.retain(|message| self.pull.filter.matches(message));
        let found = match messages.is_empty() {
            false => Found::Messages(messages),
            true if from == Some(self.next) => Found::NothingNew,
            true => Found::NoMatch,
        };
        Poll::Ready(Ok(Pulled { found, next: self.next, offsets }))
    }

    fn should_wait(&self, pulled: &Pulled, now: Moment) -> bool {
        let caught_up = match pulled.found {
            Found::NothingNew => true,
            Found::NoMatch => self.woken && pulled.next == pulled.offsets.end,
            Found::Messages(_) | Found::OutOfRange => false,
        };
        caught_up && now < self.hold_until
    }

    fn check_access(&self, cx: &Context) -> Result<(), Refusal> {
        let topic = topic_of(self.pull.queue, cx)?;
        let group = require_group(self.pull.group, cx)?;
        let obstacle = if topic.settings.perm & perm::READ == 0 {
            format!("the topic {} is not readable", topic.name)
        } else if !group.consume_enable {
            "the group is paused: its consumeEnable is off".into()
        } else if self.pull.broadcast && !group.consume_broadcast_enable {
            "the group may not broadcast: its consumeBroadcastEnable is off".into()
        } else {
            return Ok(());
        };
        Err(Refusal::Forbidden(obstacle))
    }

    /// Walks the index and picks the rows that the filter may want, until the pull is full.
    fn pick(
        &mut self,
        job: usize,
        offsets: &Range<u64>,
        archive: &mut Archive,
        cx: &mut Context,
    ) -> Poll<Result<(), Unreadable>> {
        let mut full = false;
        while !full && self.next < offsets.end {
            let from = self.next;
            let mut seek = self.seek.take().map_or_else(
                || archive.start_seek(self.pull.queue, Target::Offset(from)),
                |seek| *seek,
            );
            let searched =
                archive.seek(&mut seek, Waiter::Job(job), cx.now.monotonic, &mut cx.disk, |row| {
                    if row.offset != self.next {
                        return ControlFlow::Break(());
                    }
                    full = !self.consider(row);
                    if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                });
            let failure = match searched {
                Poll::Pending => {
                    self.seek = Some(Box::new(seek));
                    return Poll::Pending;
                }
                Poll::Ready(Err(error)) => error,
                Poll::Ready(Ok(())) if full || self.next > from => continue,
                Poll::Ready(Ok(())) => {
                    Unreadable(format!("the message at offset {from} is in a damaged entry"))
                }
            };
            return Poll::Ready(if self.scanned == 0 { Err(failure) } else { Ok(()) });
        }
        Poll::Ready(Ok(()))
    }

    /// Tells whether the pull has room for more.
    fn consider(&mut self, row: Row) -> bool {
        if self.pull.filter.may_match(row.tag_hash) {
            if !self.picked.is_empty() && self.picked_bytes + row.len as usize > self.pull.max_bytes
            {
                return false;
            }
            self.picked.push(row);
            self.picked_bytes += row.len as usize;
        }
        self.next += 1;
        self.scanned += 1;
        self.picked.len() < self.pull.max_messages && self.scanned < MAX_ROWS_SCANNED
    }
}

fn report(error: &Unreadable) {
    Mark::PullMeetsDamage.hit();
    tracing::error!("a pull failed: {error}");
}
