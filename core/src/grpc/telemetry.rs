//! The stream that each client keeps open: its settings and ours, and check-backs of transactions.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::call::{Call, Origin, Outcome, Stream};
use super::exchange::{Exchange, Need, decode};
use super::inbound::MAX_LITE_TOPIC_BYTES;
use super::pending::{Awaits, Timer};
use super::pipe::framed;
use super::receive::MAX_MESSAGES;
use super::schema::*;
use super::send::transaction_id;
use super::session::unknown_client_type;
use super::{lite, outbound};
use crate::catalog::GroupSettings;
use crate::message::Notable;
use crate::operation::{Push, Refusal, ShardOp};
use crate::wire::{Language, Record};
use crate::{Config, Set};

/// Java's `close()` waits for the polls that it has open.
const PUSH_POLL_TIME: Duration = Duration::from_secs(10);

/// Node listens for the first settings only once it has all its routes, and may have missed them.
const REPEAT_SETTINGS_AFTER: Duration = Duration::from_secs(1);

/// Clients use the last step for all further attempts.
const MAX_BACK_OFF_STEPS: u32 = 256;

#[derive(Debug)]
pub(super) struct Telemetry {
    stream: Stream,
    pub(super) origin: Origin,
    /// A reply that is to be sent once more.
    repeat: Option<Vec<u8>>,
    has_replied: bool,
    /// Settings that wait for the coordinator.
    unanswered: u8,
}

/// The wait after a push consumer has failed a delivery, which counts from 1.
pub(super) fn back_off(group: &GroupSettings, attempt: u32, config: &Config) -> Duration {
    let level = || config.delivery.delay_of_level(attempt.try_into().unwrap_or(i32::MAX));
    group.back_off_from(0, attempt - 1).unwrap_or_else(level)
}

impl Exchange<'_> {
    /// Returns the stream's id. Rust does not start until it has the headers.
    pub(super) fn open_telemetry(&mut self, Call { origin, responder, .. }: Call) -> u32 {
        let id = responder.stream_id();
        if let Some(stream) = responder.open() {
            let telemetry =
                Telemetry { stream, origin, repeat: None, has_replied: false, unanswered: 0 };
            self.connection.telemetry.insert(id, telemetry);
        }
        id
    }

    /// Anything but settings would answer a question that the broker never asks.
    pub(super) fn take_command(&mut self, id: u32, command: Bytes) {
        let taken = decode::<TelemetryCommand>(command)
            .and_then(|command| command.settings.map_or(Ok(()), |it| self.take_settings(id, it)));
        if taken.is_err() {
            self.end_telemetry(id, taken);
        }
    }

    pub(super) fn end_telemetry(&mut self, id: u32, result: Result<(), Status>) {
        let Some(Telemetry { stream, origin, .. }) = self.connection.telemetry.swap_remove(&id)
        else {
            return;
        };
        match result {
            Ok(()) => stream.end(Outcome::Ok, ""),
            Err(status) => stream.refuse(status),
        }
        if let Some(session) = self.connection.sessions.get_mut(&origin)
            && session.telemetry.take_if(|own| *own == id).is_some()
        {
            let topics = session.published.clone();
            self.withdraw(topics);
        }
    }

    /// Ends the calls that could last for ever, as the connection or the broker is about to.
    pub(super) fn end_streams(&mut self) {
        self.end_receives();
        for (_, telemetry) in self.connection.telemetry.drain(..) {
            telemetry.stream.end(Outcome::Unavailable, &Refusal::stopping().to_string());
        }
    }

    /// Comes after the coordinator's answer, so where a new group starts is logged before its first
    /// consumer has started. If that has to wait, the next heartbeat sees to it.
    pub(super) fn reply_settings(
        &mut self,
        id: u32,
        mut settings: Settings,
        refusal: Option<Refusal>,
    ) {
        if let Some(refusal) = refusal.filter(|it| !matches!(it, Refusal::Unavailable(_))) {
            return self.end_telemetry(id, Err(refusal.into()));
        }
        self.fill_in(&mut settings);
        let Some(telemetry) = self.connection.telemetry.get_mut(&id) else { return };
        let (status, settings) = (Some(Status::ok()), Some(settings));
        let reply = framed(&TelemetryCommand { status, settings, ..Default::default() });
        let is_first = !std::mem::replace(&mut telemetry.has_replied, true);
        let repeats = is_first && telemetry.origin.language == Language::Other;
        telemetry.repeat = repeats.then(|| reply.clone());
        telemetry.unanswered -= 1;
        telemetry.stream.send(reply);
        if repeats {
            self.set_timer(REPEAT_SETTINGS_AFTER, Timer::Settings(id));
        }
    }

    pub(super) fn repeat_settings(&mut self, id: u32) {
        if let Some(Telemetry { stream, repeat, .. }) = self.connection.telemetry.get_mut(&id) {
            repeat.take().map(|reply| stream.send(reply));
        }
    }

    /// Tells whether a client has been sent it.
    pub(super) fn push(&mut self, push: &Push) -> bool {
        let &Push::Check { ref message, token, shard, locator } = push else { return false };
        let record = Record::parse(&mut &message[..]).expect("the broker encoded it");
        let topic = Resource::from(&*String::from_utf8_lossy(record.topic));
        // A gRPC producer's group is its topic, and its decision can name no other.
        if self.is_far_behind()
            || Notable::find(record.properties).producer_group != Some(record.topic)
        {
            return false;
        }
        let publishers =
            self.connection.sessions.all().filter(|it| it.published.contains(&*topic.name));
        let may_see = |id: &u32| {
            let telemetry = self.connection.telemetry.get(id);
            telemetry.is_some_and(|it| self.authorise(&it.origin, [Need::Publish(&topic)]).is_ok())
        };
        let streams: Vec<_> = publishers.filter_map(|it| it.telemetry).filter(may_see).collect();
        let Some(id) = rand::seq::IndexedRandom::choose(&streams[..], &mut self.cx.random) else {
            return false;
        };
        let (store_host, telemetry) =
            (self.connection.local.to_string(), &mut self.connection.telemetry[id]);
        let check = TransactionCheck {
            message: outbound::message(message, telemetry.origin.language, &store_host),
            transaction_id: transaction_id(locator, token),
        };
        let (status, recover_orphaned_transaction) = (Some(Status::ok()), Some(check));
        let command = TelemetryCommand { status, recover_orphaned_transaction, settings: None };
        let was_sent = telemetry.stream.send(framed(&command));
        if was_sent {
            self.cx.post.ask_shard(shard, ShardOp::Checked { locator, was_sent });
        }
        was_sent
    }

    fn take_settings(&mut self, id: u32, settings: Settings) -> Result<(), Status> {
        let is_far_behind = self.is_far_behind();
        let telemetry = &mut self.connection.telemetry[&id];
        let unanswered = telemetry.unanswered.checked_add(1).filter(|_| !is_far_behind);
        telemetry.unanswered = unanswered.ok_or_else(|| {
            Refusal::Unavailable(
                "the client sends settings faster than it takes the replies".into(),
            )
        })?;
        let origin = telemetry.origin.clone();
        let kind =
            settings.client_type.and_then(ClientType::from_repr).ok_or_else(unknown_client_type)?;
        match (&settings.publishing, &settings.subscription) {
            (Some(publishing), _) => self.take_publishing(&origin, publishing)?,
            (_, Some(subscription)) => self.take_subscription(&origin, subscription)?,
            _ => {
                return Err(
                    Refusal::Invalid("the settings neither publish nor subscribe".into()).into()
                );
            }
        }
        let session = self.session(&origin)?;
        (session.kind, session.telemetry) = (Some(kind), Some(id));
        let timeout = settings.request_timeout.as_ref().and_then(Time::to_duration);
        session.request_timeout = timeout.unwrap_or(session.request_timeout);
        self.announce(&origin, Awaits::Settings(id, Box::new(settings)));
        Ok(())
    }

    /// A topic that it may not send to is left out, and the send refused when it comes.
    fn take_publishing(&mut self, origin: &Origin, publishing: &Publishing) -> Result<(), Status> {
        let is_allowed = |topic: &&Resource| {
            topic.as_topic().is_ok() && self.authorise(origin, [Need::Publish(topic)]).is_ok()
        };
        let topics = publishing.topics.iter().filter(is_allowed);
        let topics: Set<Arc<str>> = topics.map(|topic| topic.name.as_str().into()).collect();
        self.connection.sessions.grow(topics.len(), 0)?;
        self.session(origin)?.published.extend(topics);
        Ok(())
    }

    /// A filter that cannot be parsed is left out. Receives then say what is wrong with it, whereas
    /// some clients would wait for their settings for ever.
    fn take_subscription(
        &mut self,
        origin: &Origin,
        subscription: &Subscription,
    ) -> Result<(), Status> {
        let Subscription { group, subscriptions, .. } = subscription;
        let topics = subscriptions.iter().map(|entry| Need::Subscribe(&entry.topic));
        self.authorise(origin, topics.chain([Need::Group(group)]))?;
        let named: Set<_> = subscriptions.iter().map(|entry| &entry.topic.name).collect();
        self.member(origin, group.as_group()?)?.interests.retain(|it| named.contains(&it.topic));
        for SubscriptionEntry { topic, expression } in subscriptions {
            match self.interest(topic.as_topic()?, expression.clone().into()) {
                Ok(interest) => _ = self.session(origin)?.subscribe(interest),
                Err(status) if status.code == code::ILLEGAL_FILTER_EXPRESSION => {}
                Err(status) => return Err(status),
            }
        }
        Ok(())
    }

    fn fill_in(&self, settings: &mut Settings) {
        let config = &self.cx.config;
        settings.metric = Some(Metric { on: false });
        if let Some(publishing) = &mut settings.publishing {
            publishing.max_body_size = config.limits.message_bytes as i32;
            // The route of a topic that is yet to be made lacks some types. The broker checks every send.
            publishing.validate_message_type = false;
            let (initial, max) = (Duration::from_millis(100).into(), Duration::from_secs(1).into());
            // Go takes this number in place of the one that its application chose.
            let own = settings.backoff_policy.as_ref().map(|policy| policy.max_attempts);
            let exponential_backoff = Some(ExponentialBackoff { initial, max, multiplier: 4.0 });
            settings.backoff_policy = Some(RetryPolicy {
                max_attempts: own.filter(|attempts| *attempts > 0).unwrap_or(3),
                exponential_backoff,
                customized_backoff: None,
            });
        } else if let Some(subscription) = &mut settings.subscription {
            let stored = lite::settings_of(&self.cx.catalog, &subscription.group.name);
            let group = stored.cloned().unwrap_or_default();
            // The broker keeps the order itself. A client that did would run a batch's message groups
            // one after the other.
            subscription.fifo = Some(false);
            subscription.receive_batch_size = Some(MAX_MESSAGES as i32);
            subscription.long_polling_timeout = Some(PUSH_POLL_TIME.into());
            subscription.lite_subscription_quota = Some(lite::quota(stored).into());
            subscription.max_lite_topic_size = Some(MAX_LITE_TOPIC_BYTES as i32);
            // Always as a list, since Python reads no other kind.
            let max_attempts = group.retry_max_times.max(0).saturating_add(1);
            let steps = 1..=(max_attempts as u32).min(MAX_BACK_OFF_STEPS);
            let next = steps.map(|attempt| back_off(&group, attempt, config).into()).collect();
            let customized_backoff = Some(CustomizedBackoff { next });
            settings.backoff_policy =
                Some(RetryPolicy { max_attempts, exponential_backoff: None, customized_backoff });
        }
    }
}
