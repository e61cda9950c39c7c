//! What consumers do with a receipt handle: acknowledge, change the invisible time, or give up.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::call::Call;
use super::exchange::{Exchange, Halt};
use super::inbound::MAX_ENTRIES;
use super::pending::{Awaits, Entries, Gathering, Part};
use super::schema::*;
use super::telemetry::back_off;
use crate::catalog::{GroupId, TopicId};
use crate::operation::{Handle, Hide, Refusal, ShardOp};
use crate::store::QueueKey;

/// RocketMQ's.
pub(super) const MAX_INVISIBLE: Duration = Duration::from_hours(12);

/// What a receipt handle says. It holds all that any node needs to act on it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Receipt {
    pub(super) handle: Handle,
    /// Which delivery it is, if the broker renews its invisibility. Otherwise 0.
    pub(super) renewed_attempt: u32,
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Handle { group, queue, offset, token } = self.handle;
        let (group, topic, id, attempt) = (group.0, queue.topic.0, queue.id, self.renewed_attempt);
        write!(f, "{group} {topic} {id} {offset} {token} {attempt}")
    }
}

impl Receipt {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let (group, topic) = (GroupId(next(&mut words)?), TopicId(next(&mut words)?));
        let queue = QueueKey { topic, id: next(&mut words)? };
        let handle = Handle { group, queue, offset: next(&mut words)?, token: next(&mut words)? };
        Some(Self { handle, renewed_attempt: next(&mut words)? })
    }
}

fn next<'a, T: std::str::FromStr>(words: &mut impl Iterator<Item = &'a str>) -> Option<T> {
    words.next()?.parse().ok()
}

/// A handle whose topic or group has gone is dead too.
pub(super) fn of_handle(refusal: Refusal) -> Status {
    match refusal {
        Refusal::NoTopic(_) | Refusal::NoGroup(_) => Status::dead_handle(refusal),
        _ => refusal.into(),
    }
}

/// The texts are RocketMQ's, since its tests look for them.
pub(super) fn invisible_time(
    time: &Time,
    allowed: RangeInclusive<Duration>,
) -> Result<Duration, Status> {
    let problem = match time.to_duration() {
        Some(span) if allowed.contains(&span) => return Ok(span),
        Some(span) if span > *allowed.end() => "large",
        _ => "small",
    };
    let rule = format!("the invisibleTime is too {problem}; it must be within {allowed:?}");
    Err(Status::new(code::ILLEGAL_INVISIBLE_TIME, rule))
}

impl Exchange<'_> {
    pub(super) fn check_ack(&mut self, _: &Call, request: AckRequest) -> Result<AckRequest, Halt> {
        let (topic, group) = (request.topic.as_topic()?, request.group.as_group()?);
        let catalog = &self.cx.catalog;
        catalog.topics_named(topic).first().ok_or_else(|| of_handle(Refusal::no_topic(topic)))?;
        catalog.group(group).ok_or_else(|| of_handle(Refusal::no_group(group)))?;
        if !(1..=MAX_ENTRIES).contains(&request.entries.len()) {
            let rule = format!("an acknowledgement has 1 to {MAX_ENTRIES} entries");
            return Err(Refusal::Invalid(rule).into());
        }
        Ok(request)
    }

    pub(super) fn ack(&mut self, call: Call, AckRequest { group, topic, entries }: AckRequest) {
        let gathering = self.connection.gatherings.vacant_key();
        // One more than will come from shards, so that the reply is also made if none does.
        let (mut results, mut unanswered) = (Vec::with_capacity(entries.len()), 1);
        for (entry, AckEntry { message_id, receipt_handle }) in entries.into_iter().enumerate() {
            let asked = self.receipt(&receipt_handle, &topic, &group).map(|(shard, receipt)| {
                unanswered += 1;
                let caller = self.caller(Awaits::Ack(Part { gathering, entry }));
                self.cx.post.ask_shard(shard, ShardOp::AckInTime(caller, receipt.handle));
            });
            results.push(AckResult { message_id, receipt_handle, status: Status::of(asked) });
        }
        let entries = Entries::Acked(results);
        self.connection.gatherings.insert(Gathering { call, entries, unanswered });
        self.gather(Part { gathering, entry: 0 }, |_| {});
    }

    pub(super) fn check_change(
        &mut self,
        _: &Call,
        request: ChangeInvisibleRequest,
    ) -> Result<(u8, Receipt, Hide), Halt> {
        let mut invisible =
            invisible_time(&request.invisible_duration, Duration::ZERO..=MAX_INVISIBLE)?;
        let (shard, receipt) =
            self.receipt(&request.receipt_handle, &request.topic, &request.group)?;
        // Node's push consumer does not read the back-off that it is given, and would use up all
        // attempts at once.
        if receipt.renewed_attempt > 0 && invisible.is_zero() && !request.suspend {
            let settings =
                self.cx.catalog.group(&request.group.name).and_then(|it| it.settings.as_ref());
            let wait = |settings| back_off(settings, receipt.renewed_attempt, &self.cx.config);
            invisible = settings.map_or(invisible, wait);
        }
        let Handle { group, queue, offset, token } = receipt.handle;
        Ok((
            shard,
            receipt,
            Hide { group, queue, offset, token, invisible, forgive: request.suspend },
        ))
    }

    pub(super) fn change(&mut self, call: Call, (shard, receipt, hide): (u8, Receipt, Hide)) {
        let caller = self.caller(Awaits::Hide(call, receipt));
        self.cx.post.ask_shard(shard, ShardOp::Hide(caller, hide));
    }

    pub(super) fn check_forward(
        &mut self,
        _: &Call,
        request: ForwardRequest,
    ) -> Result<(u8, Receipt), Halt> {
        Ok(self.receipt(&request.receipt_handle, &request.topic, &request.group)?)
    }

    pub(super) fn forward(&mut self, call: Call, (shard, receipt): (u8, Receipt)) {
        // Node's lite consumer does not read how many attempts it has, and gives up after one.
        let (Handle { group, queue, offset, token }, attempt) =
            (receipt.handle, receipt.renewed_attempt);
        let settings = self.cx.catalog.group_by_id(group).and_then(|it| it.settings.as_ref());
        let wait = settings
            .filter(|it| {
                call.origin.is_node && (1..=it.retry_max_times).contains(&(attempt as i32))
            })
            .map(|settings| back_off(settings, attempt, &self.cx.config));
        let caller = self.caller(Awaits::GiveUp(call));
        let op = match wait {
            Some(invisible) => ShardOp::Hide(
                caller,
                Hide { group, queue, offset, token, invisible, forgive: false },
            ),
            None => ShardOp::GiveUp(caller, receipt.handle),
        };
        self.cx.post.ask_shard(shard, op);
    }

    /// A handle and its shard. It must be of the topic and group for which the call was authorised.
    fn receipt(
        &self,
        text: &str,
        topic: &Resource,
        group: &Resource,
    ) -> Result<(u8, Receipt), Status> {
        let catalog = &self.cx.catalog;
        let found = Receipt::parse(text).and_then(|receipt| {
            let own = catalog.topic_by_id(receipt.handle.queue.topic)?;
            let is_theirs =
                *own.name == *topic.name && catalog.group(&group.name)?.id == receipt.handle.group;
            is_theirs.then_some((own.shard, receipt))
        });
        found.ok_or_else(|| {
            Status::dead_handle(
                "the handle is not one that this broker gave for this topic and group",
            )
        })
    }
}
