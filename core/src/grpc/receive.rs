//! Receives: each is as many pops as it takes to get messages, or to use up its time.
//!
//! A simple consumer names one broker name at a time, and would wait there while another has
//! messages. So it is served from all: each is tried in turn, and then all are waited on at once.

use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use smallvec::SmallVec;

use super::call::{Call, Outcome};
use super::exchange::{Exchange, Halt};
use super::lease::LEASE;
use super::outbound;
use super::pending::{Awaits, Timer};
use super::pipe::put_message;
use super::routes::{ALL_QUEUES, declared_type, is_readable, not_readable};
use super::schema::*;
use super::settle::{MAX_INVISIBLE, Receipt, invisible_time};
use super::tally::Share;
use crate::Moment;
use crate::catalog::{BrokerId, GroupId, Start, Topic, TopicId};
use crate::crowding;
use crate::filter::Filter;
use crate::lane::{Laning, Manner};
use crate::operation::{Answer, Edit, Handle, Pop, Popped, Refusal, ShardOp, Wish};
use crate::store::QueueKey;

/// A client that asks for more gets this many.
pub(super) const MAX_MESSAGES: usize = 32;

const MAX_BYTES: usize = 1024 * 1024;
const MAX_WAIT: Duration = Duration::from_secs(300);
const MAX_ATTEMPT_ID_BYTES: usize = 256;

/// RocketMQ's.
const MIN_INVISIBLE: Duration = Duration::from_secs(10);

/// Before a pop that came back empty ahead of its time is made again.
const SHORT_PAUSE: Duration = Duration::from_millis(5);

/// Between looks at an obstacle: a topic that is yet to be made, an election, a slow reader.
const LONG_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Receive {
    call: Call,
    wants: Wants,
    /// How many broker names this round has tried without waiting.
    tried: usize,
    unanswered: usize,
    /// The last refusal of this round that time may cure.
    trouble: Option<Refusal>,
    _counted: Share,
}

#[derive(Debug)]
pub(super) struct Wants {
    topic: String,
    group: GroupId,
    /// `None` for any.
    broker: Option<BrokerId>,
    /// Which of the broker names is tried first.
    first: usize,
    filter: Filter,
    max_messages: usize,
    /// `None` if the broker is to renew it.
    invisible: Option<Duration>,
    /// A push consumer runs a batch's messages side by side.
    takes_runs: bool,
    attempt: String,
    until: Moment,
}

/// Where a pop went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Source {
    pub(super) shard: u8,
    pub(super) group: GroupId,
    pub(super) topic: TopicId,
}

impl Source {
    pub(super) fn all_of(self, popped: &Popped) -> impl Iterator<Item = Handle> {
        let (queue, token) = (QueueKey { topic: self.topic, id: popped.queue_id }, popped.token);
        popped.messages.iter().map(move |&(offset, _)| Handle {
            group: self.group,
            queue,
            offset,
            token,
        })
    }
}

impl Exchange<'_> {
    pub(super) fn check_receive(
        &mut self,
        call: &Call,
        request: ReceiveRequest,
    ) -> Result<Wants, Halt> {
        let (queue, now) = (&request.message_queue, self.cx.now.monotonic);
        let (name, group_name) = (queue.topic.as_topic()?, request.group.as_group()?);
        let max_messages = usize::try_from(request.batch_size).ok().filter(|size| *size > 0);
        let max_messages =
            max_messages.ok_or(Refusal::Invalid("the batch size must be 1 or more".into()))?;
        let time = request.invisible_duration.unwrap_or_default();
        let invisible =
            (!request.auto_renew).then(|| invisible_time(&time, MIN_INVISIBLE..=MAX_INVISIBLE));
        let invisible = invisible.transpose()?;
        let limit = self.cx.config.limits.held_pulls;
        if self.desk.receives.sum() >= self.cx.share_of(limit) {
            return Err(Refusal::too_many_pulls(limit).into());
        }
        if self.cx.catalog.topics_named(name).is_empty() {
            self.placements(name)?;
        }
        let filter =
            self.note_consumer(&call.origin, group_name, name, request.filter_expression.into())?;
        let group = self.cx.catalog.group(group_name).map(|group| group.id);
        let group =
            group.ok_or_else(|| Halt::EditFirst(Box::new(Edit::EnsureGroup(group_name.into()))))?;
        // Go's simple consumer gives only a deadline, and Rust's one that leaves no time to reply.
        let left = call.deadline.map_or(MAX_WAIT, |deadline| deadline - now);
        let asked = request.long_polling_timeout.and_then(|time| time.to_duration());
        let request_timeout = self.session(&call.origin)?.request_timeout;
        let wait = asked.unwrap_or(left.saturating_sub(request_timeout));
        let wait = wait.min(left - (left / 4).min(Duration::from_secs(1))).min(MAX_WAIT);
        let is_assigned = queue.id == ALL_QUEUES;
        Ok(Wants {
            group,
            broker: self.cx.broker_named(&queue.broker.name).filter(|_| is_assigned),
            first: self.cx.random.random::<u8>().into(),
            filter,
            max_messages: max_messages.min(MAX_MESSAGES),
            invisible,
            takes_runs: !is_assigned && !request.auto_renew,
            attempt: Some(request.attempt_id)
                .filter(|id| id.len() <= MAX_ATTEMPT_ID_BYTES)
                .unwrap_or_default(),
            until: now + wait,
            topic: request.message_queue.topic.name,
        })
    }

    pub(super) fn receive(&mut self, call: Call, wants: Wants) {
        if let Some(session) = self.connection.sessions.get_mut(&call.origin) {
            self.desk.give_back(self.peer, session.leases.take_missed(&wants.attempt), self.cx);
        }
        let (stream, _counted) = (call.responder.stream_id(), self.desk.receives.share(1));
        let receive = Receive { call, wants, tried: 0, unanswered: 0, trouble: None, _counted };
        self.connection.receives.insert(stream, receive);
        self.pop(stream);
    }

    /// Makes a receive's next pops, unless it has ended or has some under way.
    pub(super) fn pop(&mut self, stream: u32) {
        let is_behind = self.is_behind();
        let Some(receive) = self.connection.receives.get_mut(&stream) else { return };
        let Receive { call, wants, tried, unanswered: unanswered @ 0, .. } = receive else {
            return;
        };
        let all = self.cx.catalog.topics_named(&wants.topic);
        let is_meant = |topic: &&Arc<Topic>| {
            is_readable(&topic.settings)
                && wants.broker.is_none_or(|broker| broker == topic.broker || topic.is_sole())
        };
        let topics: SmallVec<_, 5> = all.iter().filter(is_meant).cloned().collect();
        if !all.is_empty() && all.iter().all(|topic| !is_readable(&topic.settings)) {
            let refusal = not_readable(&wants.topic);
            return self.end_receive(stream, refusal.into());
        }
        let session = self.connection.sessions.get_mut(&call.origin).filter(|_| !is_behind);
        let Some((session, first)) = session.zip(topics.first()) else {
            return self.rest(stream, LONG_PAUSE);
        };
        let (kind, group) =
            (declared_type(&first.settings), self.cx.catalog.group_by_id(wants.group));
        let group = group.and_then(|group| group.settings.as_ref());
        let laning = match (kind, session.is_lite()) {
            (Some(MessageType::Lite), Some(true)) => {
                Laning::ByLiteTopic(session.lite_lanes.clone())
            }
            // It has yet to say, and a lite consumer must not be given others' messages.
            (Some(MessageType::Lite), None) => return self.rest(stream, LONG_PAUSE),
            (_, Some(true)) => {
                let problem = format!("the topic {} is not of the type LITE", wants.topic);
                return self.end_receive(stream, Refusal::Invalid(problem).into());
            }
            (Some(MessageType::Fifo), _) => Laning::Strict,
            _ if group.is_some_and(|group| group.consume_message_orderly) => Laning::Strict,
            _ => Laning::ByMessageGroup,
        };
        let percent = || group?.attributes.get("priority.factor")?.parse().ok();
        let manner = Manner {
            laning: Some(laning),
            takes_runs: wants.takes_runs,
            by_priority: kind == Some(MessageType::Priority)
                && self.cx.random.random_range(0..100) < percent().unwrap_or(100),
            holder: if wants.invisible.is_none() { session.leases.holder } else { 0 },
            ticket: stream,
        };
        let (asked, hold) = if topics.len() > 1 && *tried < topics.len() {
            (&topics[(wants.first + *tried) % topics.len()..][..1], Duration::ZERO)
        } else {
            (&topics[..], wants.until - self.cx.now.monotonic)
        };
        *tried = if asked.len() < topics.len() { *tried + 1 } else { usize::MAX };
        *unanswered = asked.len();
        for topic in asked {
            let (filter, max_messages) = (wants.filter.clone(), wants.max_messages);
            let pop = Pop {
                group: wants.group,
                topic: topic.id,
                queue_id: None,
                wish: Wish { filter, max_messages, max_bytes: MAX_BYTES, hold, may_hold: true },
                invisible: wants.invisible.unwrap_or(LEASE),
                start: Start::Last,
                ordered: false,
                attempt: None,
                manner: manner.clone(),
            };
            let source = Source { shard: topic.shard, group: wants.group, topic: topic.id };
            let caller = self.desk.start(self.peer, Awaits::Pop(stream, source));
            self.cx.post.ask_shard(topic.shard, ShardOp::Pop(caller, Box::new(pop)));
        }
    }

    pub(super) fn popped(&mut self, stream: u32, source: Source, result: Result<Answer, Refusal>) {
        let (popped, refusal) = match result {
            Ok(Answer::Popped(popped)) => (popped, None),
            other => (Popped::default(), other.err()),
        };
        let reply_bytes = popped.messages.iter().map(|(_, stored)| stored.len()).sum();
        let is_full = !crowding::admits(self.desk.replies.sum(), reply_bytes, &self.cx.config);
        let is_behind = self.is_behind();
        let Some(receive) = self.connection.receives.get_mut(&stream) else {
            return self.desk.give_back(self.peer, source.all_of(&popped), self.cx);
        };
        receive.unanswered -= 1;
        if receive.call.responder.is_cancelled() {
            self.take_receive(stream);
            return self.desk.give_back(self.peer, source.all_of(&popped), self.cx);
        }
        match refusal {
            Some(refusal @ Refusal::Unavailable(_)) => receive.trouble = Some(refusal),
            Some(refusal) => return self.end_receive(stream, refusal.into()),
            None if popped.messages.is_empty() => {}
            None if is_behind || is_full => {
                self.desk.give_back(self.peer, source.all_of(&popped), self.cx);
            }
            None => return self.deliver(stream, source, &popped),
        }
        if receive.tried < usize::MAX {
            self.pop(stream);
        } else if receive.unanswered == 0 {
            let pause = if receive.trouble.is_some() || is_full { LONG_PAUSE } else { SHORT_PAUSE };
            self.rest(stream, pause);
        } else if self.cx.now.monotonic < receive.wants.until {
            self.call_off(stream);
        }
    }

    /// Has a client's receives start over, with what it subscribes to now.
    pub(super) fn restart_receives(&mut self, client: &str) {
        let receives = self.connection.receives.iter();
        let own = receives.filter(|(_, receive)| receive.call.origin.client_id() == client);
        own.map(|(stream, _)| *stream)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.call_off(it));
    }

    /// Lets go of those that their clients have cancelled.
    pub(super) fn sweep_receives(&mut self) {
        let receives = self.connection.receives.iter_mut();
        let cancelled =
            receives.filter_map(|(stream, it)| it.call.responder.is_cancelled().then_some(*stream));
        cancelled
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|stream| drop(self.take_receive(stream)));
    }

    /// Ends every receive, as the connection or the broker is about to.
    pub(super) fn end_receives(&mut self) {
        if self.connection.receives.is_empty() {
            return;
        }
        for (_, receive) in self.connection.receives.drain(..) {
            receive.call.responder.fail(Outcome::Unavailable, &Refusal::stopping().to_string());
        }
        for shard in self.cx.shape.shards() {
            self.cx.post.ask_shard(shard, ShardOp::Release(self.peer));
        }
    }

    /// Starts another round after a pause, or ends the receive if its time is up.
    fn rest(&mut self, stream: u32, pause: Duration) {
        let receive = &mut self.connection.receives[&stream];
        let (left, trouble) = (receive.wants.until - self.cx.now.monotonic, receive.trouble.take());
        if left.is_zero() {
            let nothing = || Status::new(code::MESSAGE_NOT_FOUND, "no new message");
            return self.end_receive(stream, trouble.map_or_else(nothing, Status::from));
        }
        receive.tried = 0;
        self.set_timer(pause.min(left), Timer::Receive(stream));
    }

    fn deliver(&mut self, stream: u32, source: Source, popped: &Popped) {
        let Receive { call, wants, .. } = self.take_receive(stream);
        let stored_bytes: usize =
            popped.messages.iter().map(|(_, stored)| stored.len() + 128).sum();
        let mut out = Vec::with_capacity(stored_bytes + 64);
        put_message(&mut out, &ReceiveReply { status: Some(Status::ok()), ..Default::default() });
        let (store_host, mut handles) = (self.connection.local.to_string(), source.all_of(popped));
        for ((_, stored), handle) in popped.messages.iter().zip(&mut handles) {
            let mut message = outbound::message(stored, call.origin.language, &store_host);
            let system = &mut message.system_properties;
            let attempt = system.delivery_attempt.filter(|_| wants.invisible.is_none());
            let receipt = Receipt { handle, renewed_attempt: attempt.unwrap_or(0) as u32 };
            system.receipt_handle = Some(receipt.to_string());
            system.invisible_duration = Some(wants.invisible.unwrap_or(LEASE).into());
            put_message(&mut out, &ReceiveReply { message: Some(message), ..Default::default() });
            // Compressed bodies may have grown a thousandfold.
            if out.len() > stored_bytes + MAX_BYTES {
                break;
            }
        }
        self.desk.give_back(self.peer, handles, self.cx);
        let delivery_timestamp = Some(Time::from_ms(self.cx.now.wall_ms));
        put_message(&mut out, &ReceiveReply { delivery_timestamp, ..Default::default() });
        if let Some(session) = self.connection.sessions.get_mut(&call.origin)
            && wants.invisible.is_none()
        {
            session.leases.note_given(source, wants.attempt, popped);
        }
        call.responder.reply(out);
        self.connection.counted = Some(self.desk.replies.share(self.connection.backlog_bytes()));
    }

    fn end_receive(&mut self, stream: u32, status: Status) {
        self.take_receive(stream).call.reply_status(status);
    }

    fn take_receive(&mut self, stream: u32) -> Receive {
        self.call_off(stream);
        self.connection.receives.swap_remove(&stream).expect("it was found before")
    }

    fn call_off(&mut self, stream: u32) {
        let receive = &self.connection.receives[&stream];
        if receive.unanswered > 0 {
            for topic in self.cx.catalog.topics_named(&receive.wants.topic) {
                self.cx.post.ask_shard(topic.shard, ShardOp::CallOff(self.peer, stream));
            }
        }
    }
}
