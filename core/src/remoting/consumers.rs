//! Heartbeats, group members and queue locks.
//!
//! A client sends its heartbeats and its pulls over the same connection, so each connection keeps
//! its own subscriptions, and no member is ever served by another's filter.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;

use super::Connection;
use super::exchange::{Exchange, Handled};
use super::pending::Awaits;
use crate::Map;
use crate::catalog::{GroupId, Start, names};
use crate::filter::{Expression, Filter};
use crate::operation::{
    Answer, Client, CoordinatorOp, Heartbeat, Interest, Locks, Membership, Refusal, Role, ShardOp,
};
use crate::probe::Mark;
use crate::store::QueueKey;
use crate::wire::body::{self, ConsumeFrom, ConsumeType, ConsumerData, LockRequest, MessageModel};
use crate::wire::code::request;
use crate::wire::{Frame, Head, Language};

const MAX_CLIENT_ID_BYTES: usize = 1024;
const MAX_SUBSCRIPTIONS: usize = 20_000;
const MAX_PARKED_BYTES: usize = 1024 * 1024;

/// What the connection's last heartbeat said.
#[derive(Debug, Default)]
pub(super) struct Subscriptions {
    groups: Map<String, Subscribed>,
    /// Pulls that are ahead of their heartbeat, each with the refusal that it gets if none comes.
    parked: Vec<(Bytes, Refusal)>,
    parked_bytes: usize,
    /// A sweep has already passed over them.
    parked_long: bool,
}

#[derive(Debug)]
struct Subscribed {
    broadcast: bool,
    /// Each topic's filter and its version.
    topics: Map<String, (Result<Filter, Refusal>, i64)>,
}

impl Subscriptions {
    pub(super) fn is_broadcast(&self, group: &str) -> bool {
        self.groups.get(group).is_some_and(|subscribed| subscribed.broadcast)
    }

    fn take_parked(&mut self) -> Vec<(Bytes, Refusal)> {
        (self.parked_bytes, self.parked_long) = (0, false);
        std::mem::take(&mut self.parked)
    }
}

impl Connection {
    /// Refuses parked pulls: all for a `reason`, or else those that the last sweep left. Tells
    /// whether there were any.
    pub(super) fn refuse_parked(&mut self, reason: Option<&Refusal>) -> bool {
        let subscriptions = &mut self.subscriptions;
        if subscriptions.parked.is_empty()
            || reason.is_none() && !std::mem::replace(&mut subscriptions.parked_long, true)
        {
            return false;
        }
        for (bytes, refusal) in subscriptions.take_parked() {
            let head = Frame::parse(&bytes).expect("it was parsed before").head;
            self.refuse(head, reason.unwrap_or(&refusal), false);
        }
        true
    }
}

impl Exchange<'_> {
    pub(super) fn heartbeat(&mut self) -> Handled {
        let heartbeat: body::Heartbeat = self.body()?;
        let Head { language, version, .. } = self.frame.head;
        let client = Arc::new(Client {
            id: client_id(&heartbeat.client_id)?,
            address: self.connection.peer,
            door: self.connection.store_host,
            language,
            version,
        });
        let producers = heartbeat.producer_data_set.into_iter().map(|producer| producer.group_name);
        let producer_groups: Vec<_> =
            producers.filter(|group| names::check_group(group).is_ok()).collect();
        let consumers = heartbeat.consumer_data_set;
        if consumers.iter().map(|consumer| 1 + consumer.subscription_data_set.len()).sum::<usize>()
            + producer_groups.len()
            > MAX_SUBSCRIPTIONS
        {
            return Err(Refusal::Invalid(format!(
                "a client has at most {MAX_SUBSCRIPTIONS} groups and subscriptions"
            ))
            .into());
        }
        self.connection.subscriptions.groups.clear();
        let groups: Vec<_> =
            consumers.into_iter().map(|consumer| self.subscribe(consumer)).collect();

        self.connection.is_known = true;
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_coordinator(CoordinatorOp::Heartbeat(
            caller,
            Box::new(Heartbeat { client, producer_groups, groups }),
        ));
        self.connection
            .subscriptions
            .take_parked()
            .into_iter()
            .for_each(|(pull, _)| self.connection.inbox.put_back(pull));
        Ok(())
    }

    /// The filter for a pull that does not carry one. `None` if the pull has been parked: a client
    /// raises its subscription's version and pulls before the heartbeat that tells us.
    pub(super) fn subscribed_filter(
        &mut self,
        name: &str,
        group: GroupId,
        topic: &str,
        version: i64,
    ) -> Result<Option<Filter>, Refusal> {
        let subscriptions = &mut self.connection.subscriptions;
        let own =
            subscriptions.groups.get(name).and_then(|subscribed| subscribed.topics.get(topic));
        let refusal = match (own, self.cx.catalog.subscription(group, topic)) {
            (Some((filter, known)), _) if *known >= version => return filter.clone().map(Some),
            // Some clients do not heartbeat on a new connection until their timer says so.
            (None, Some(logged)) if logged.is_as_new_as(version) => {
                Mark::PullUsesLoggedSubscription.hit();
                let Expression { language, text } = &logged.expression;
                return self.cx.filters.parse(language, text).map(Some);
            }
            (None, None) => Refusal::NoSubscription,
            _ => Refusal::StaleSubscription,
        };
        if subscriptions.parked_bytes + self.bytes.len() > MAX_PARKED_BYTES {
            return Err(refusal);
        }
        Mark::PullWaitsForHeartbeat.hit();
        subscriptions.parked_bytes += self.bytes.len();
        subscriptions.parked.push((Bytes::copy_from_slice(self.bytes), refusal));
        Ok(None)
    }

    pub(super) fn unregister(&mut self) -> Handled {
        if let Ok(name) = self.frame.text("consumerGroup") {
            self.connection.subscriptions.groups.swap_remove(name.as_ref());
            let group = self.cx.catalog.group_id_for(&name);
            self.cx
                .post
                .ask_coordinator(CoordinatorOp::Leave(self.peer, Some(Role::Consumer(group))));
        }
        if let Ok(name) = self.frame.text("producerGroup") {
            self.connection.introduced = None;
            self.cx.post.ask_coordinator(CoordinatorOp::Leave(
                self.peer,
                Some(Role::Producer(name.into())),
            ));
        }
        self.succeed(b"")
    }

    pub(super) fn list_consumers(&mut self) -> Handled {
        let group = self.cx.catalog.group_id_for(&self.frame.text("consumerGroup")?);
        // Go takes "no members" as an order to drop its queues. Java keeps them, and would close its
        // connection if it were kept waiting.
        let wait = self.frame.head.language == Language::Go;
        self.connection.is_known |= wait;
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_coordinator(CoordinatorOp::Members { caller, group, wait });
        Ok(())
    }

    pub(super) fn describe_group(&mut self) -> Handled {
        let group = self.cx.catalog.group_id_for(&self.frame.text("consumerGroup")?);
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_coordinator(CoordinatorOp::Describe(caller, group));
        Ok(())
    }

    pub(super) fn check_subscription(&mut self) -> Handled {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Check {
            subscription_data: body::Subscription,
        }
        let subscription = self.body::<Check>()?.subscription_data;
        Filter::parse(&subscription.expression_type, &subscription.sub_string)?;
        self.succeed(b"")
    }

    pub(super) fn lock_or_unlock(&mut self) -> Handled {
        let request: LockRequest = self.body()?;
        let (client, group) =
            (client_id(&request.client_id)?, self.group(&request.consumer_group)?);
        let mut by_shard = BTreeMap::<u8, Vec<QueueKey>>::new();
        for queue in &request.mq_set {
            if let (Some(topic), Ok(id)) = (self.topic(&queue.topic), queue.queue_id.try_into()) {
                by_shard.entry(topic.shard).or_default().push(QueueKey { topic: topic.id, id });
            }
        }
        if by_shard.is_empty() {
            return self.answer_now(Answer::Locked(Vec::new()));
        }
        let caller = self.caller(Awaits::several(by_shard.len()));
        let op = if self.frame.head.code == request::LOCK_QUEUES {
            ShardOp::Lock
        } else {
            ShardOp::Unlock
        };
        for (shard, queues) in by_shard {
            self.cx
                .post
                .ask_shard(shard, op(caller, Locks { group, client: client.clone(), queues }));
        }
        Ok(())
    }

    /// Notes one group's filters on the connection, and returns what the coordinator is to know.
    fn subscribe(&mut self, consumer: ConsumerData) -> Membership {
        let broadcast = consumer.message_model == MessageModel::Broadcasting;
        let start = match (consumer.consume_type, consumer.consume_from_where) {
            // Java's pull consumers always say "last", whatever their application chose.
            (ConsumeType::Pull, ConsumeFrom::Last) | (_, ConsumeFrom::Unknown) => Start::Unknown,
            (_, ConsumeFrom::Last) => Start::Last,
            (_, ConsumeFrom::First) => Start::First,
            (_, ConsumeFrom::Timestamp) => Start::Timestamp,
        };
        let (mut filters, mut interests) = (Map::default(), Vec::new());
        for subscription in consumer.subscription_data_set {
            let expression = Expression {
                language: subscription.expression_type,
                text: subscription.sub_string,
            };
            let filter = Filter::parse(&expression.language, &expression.text);
            if let (Ok(filter), Ok(())) = (&filter, names::check_topic(&subscription.topic)) {
                let (topic, filter) = (subscription.topic.clone(), filter.clone());
                interests.push(Interest {
                    topic,
                    expression,
                    filter,
                    version: subscription.sub_version,
                });
            }
            filters.insert(subscription.topic, (filter, subscription.sub_version));
        }
        self.connection
            .subscriptions
            .groups
            .insert(consumer.group_name.clone(), Subscribed { broadcast, topics: filters });
        interests.sort_by(|left, right| left.topic.cmp(&right.topic));
        let pulls = consumer.consume_type == ConsumeType::Pull;
        Membership { group: consumer.group_name, broadcast, pulls, start, interests }
    }
}

pub(super) fn client_id(id: &str) -> Result<Arc<str>, Refusal> {
    if (1..=MAX_CLIENT_ID_BYTES).contains(&id.len()) {
        return Ok(id.into());
    }
    Err(Refusal::Invalid(format!("a client id must be 1 to {MAX_CLIENT_ID_BYTES} bytes")))
}
