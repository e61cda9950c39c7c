//! A send's way from its line to a broker, through retries, to its result.

use std::collections::VecDeque;

use super::outgoing::{Kind, Outgoing};
use super::{Half, Producer, ProducerEvent, QueueChoice, Sent, Tag};
use crate::client::routes::TopicIndex;
use crate::client::{Error, Queue, Reply};
use crate::probe::Mark;
use crate::wire::code::reply;
use crate::wire::sys_flag;

/// Sends that have a route and have not been tried.
#[derive(Debug, Default)]
pub(super) struct Line {
    waiting: VecDeque<Box<Outgoing>>,
    /// An earlier send is unfinished, and would be overtaken if it had to be retried.
    is_blocked: bool,
}

/// A topic, and the queue if the line keeps its order.
pub(super) type LineKey = (TopicIndex, Option<Queue>);

impl Producer {
    /// Puts a send in its line, to leave with the next write that it may.
    pub(super) fn enqueue(&mut self, mut send: Outgoing) {
        let route = self.routes.get(send.topic);
        send.pin(route);
        let has_broker = match &send.choice {
            QueueChoice::Exactly(queue) => route.master(&queue.broker_name).is_some(),
            _ => !route.writable.is_empty(),
        };
        if !has_broker {
            return self.fail_unrouted(send);
        }
        send.deadline = self.now.monotonic + self.options.send_timeout;
        let entry = self.lines.entry(self.line_of(&send));
        let (at, line) = (entry.index(), entry.or_default());
        let max_bytes = self.options.gather_bytes.min(self.options.message_bytes);
        let slack = self.options.send_timeout / 100;
        if line.waiting.back_mut().is_some_and(|last| last.absorb(&mut send, max_bytes, slack)) {
            return Mark::SendsGathered.hit();
        }
        line.waiting.push_back(Box::new(send));
        self.due_lines.push(at);
    }

    /// Makes the first attempt of every send that may leave.
    pub(super) fn dispatch(&mut self) {
        while !self.due_lines.is_empty() {
            for at in std::mem::take(&mut self.due_lines) {
                while let Some(((_, queue), line)) = self.lines.get_index_mut(at)
                    && !line.is_blocked
                    && let Some(send) = line.waiting.pop_front()
                {
                    line.is_blocked = queue.is_some();
                    self.attempt(send);
                }
            }
        }
    }

    pub(super) fn attempt(&mut self, mut send: Box<Outgoing>) {
        let (now, route) = (self.now, self.routes.get(send.topic));
        if send.deadline <= now.monotonic {
            let error = send.error.take().unwrap_or(Error::Overdue);
            return self.fail(&send, error);
        }
        let queue = send.choose(route, &mut self.lanes[send.topic].next_queue);
        let Some((address, queue)) =
            queue.and_then(|queue| Some((route.master(&queue.broker_name)?, queue)))
        else {
            self.unblock(&send);
            return self.fail_unrouted(*send);
        };
        let until = send.deadline.min(now.monotonic + self.options.attempt_timeout);
        send.attempts += 1;
        let request = self.caller.write(now, address, send.request(&self.options.group, &queue));
        self.caller.await_reply(request, until, Tag::Attempt(send, queue));
    }

    pub(super) fn attempt_ended(
        &mut self,
        mut send: Box<Outgoing>,
        queue: Queue,
        result: Result<Reply, Error>,
    ) {
        let Err(error) = result.and_then(|reply| self.stored(&send, &queue, &reply)) else {
            return;
        };
        let (first, failure) = (send.items[0].send, error.clone());
        let failed =
            ProducerEvent::AttemptFailed { send: first, queue: queue.clone(), error: failure };
        self.events.push_back(failed);
        // The batch was our idea, so no send may fail for its size or for a neighbour's fault.
        if send.is_gathered() && error.has_code(reply::MESSAGE_ILLEGAL) {
            self.unblock(&send);
            let (at, _, line) =
                self.lines.get_full_mut(&self.line_of(&send)).expect("it was in it");
            send.split().rev().for_each(|alone| line.waiting.push_front(Box::new(alone)));
            return self.due_lines.push(at);
        }
        self.routes.suspect(send.topic);

        let pinned = send.choice != QueueChoice::Any;
        let elsewhere = |other: &Queue| other.broker_name != queue.broker_name;
        let can_move = !pinned && self.routes.get(send.topic).writable.iter().any(elsewhere);
        let mut due = self.now.monotonic;
        if !can_move {
            due = due + self.options.backoff * (1 << (send.attempts - 1).min(10));
        }
        // A broker that is being drained refuses as it would a stranger.
        if !(error.is_transient() || can_move && error.is_denied())
            || (pinned && !self.options.retry_pinned)
            || send.attempts >= self.options.attempts
            || due >= send.deadline
        {
            return self.fail(&send, error);
        }
        send.error = Some(send.error.take().filter(Error::may_have_happened).unwrap_or(error));
        send.failed_on = Some(queue);
        self.resting.insert((due, first), send);
    }

    fn stored(&mut self, send: &Outgoing, queue: &Queue, reply: &Reply) -> Result<(), Error> {
        let first_offset = reply.receipt()?.offset;
        let (mut recall_handle, mut half) = (None, None);
        if let Kind::Alone(flags) = send.kind {
            recall_handle = reply.recall_handle();
            if flags & sys_flag::TRANSACTION == sys_flag::PREPARED {
                let (id, locator) = (send.items[0].id.to_string(), reply.locator()?);
                let (queue, token) = (queue.clone(), first_offset);
                half = Some(Box::new(Half { queue, id, locator, token, asked_by: None }));
            }
        }
        for (place, item) in send.sends().iter().enumerate() {
            let sent = Sent {
                queue: queue.clone(),
                offset: first_offset.saturating_add(place as u64),
                message_id: item.id,
                recall_handle: recall_handle.take(),
                half: half.take(),
            };
            self.events.push_back(ProducerEvent::Finished { send: item.send, result: Ok(sent) });
        }
        self.in_flight_bytes -= send.charge();
        self.unblock(send);
        Ok(())
    }

    /// Ends a send that has left its line.
    fn fail(&mut self, send: &Outgoing, error: Error) {
        self.unblock(send);
        self.report_failure(send, error);
    }

    fn fail_unrouted(&mut self, send: Outgoing) {
        self.routes.suspect(send.topic);
        self.report_failure(&send, Error::NoRoute(self.routes.name(send.topic).into()));
    }

    pub(super) fn report_failure(&mut self, send: &Outgoing, error: Error) {
        let error = send.error.clone().filter(Error::may_have_happened).unwrap_or(error);
        self.in_flight_bytes -= send.charge();
        for item in send.sends() {
            self.requests.swap_remove(&item.send);
            let result = Err(error.clone());
            self.events.push_back(ProducerEvent::Finished { send: item.send, result });
        }
    }

    fn unblock(&mut self, send: &Outgoing) {
        if let key @ (_, Some(_)) = self.line_of(send) {
            let (at, _, line) = self.lines.get_full_mut(&key).expect("it was in it");
            line.is_blocked = false;
            self.due_lines.push(at);
        }
    }

    fn line_of(&self, send: &Outgoing) -> LineKey {
        let keeps_order = self.options.retry_pinned && !matches!(send.kind, Kind::Reply(_));
        match &send.choice {
            QueueChoice::Exactly(queue) if keeps_order => (send.topic, Some(queue.clone())),
            _ => (send.topic, None),
        }
    }
}
