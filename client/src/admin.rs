//! Managing topics and groups.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use gantry_core::client::calls::{self, Call};
use gantry_core::client::{Address, Reply, TopicRoute};
use gantry_core::wire::body::MessageQueue;
use gantry_core::wire::code::reply;
use gantry_core::wire::{Record, properties};

use crate::{Client, Error, Queue, Received, Start};

/// Longer than a node waits for a leader.
const BROKER_TIMEOUT: Duration = Duration::from_secs(10);
const NAME_SERVER_TIMEOUT: Duration = Duration::from_secs(3);

/// The most that a broker gives.
const FOUND_BY_KEY: u32 = 64;

/// Manages topics and groups. A change goes to every broker that the name servers know. If it fails
/// on one, it may have been made on others, and can be repeated.
///
/// ```no_run
/// # async fn example(client: gantry_client::Client) -> Result<(), gantry_client::Error> {
/// let admin = client.admin();
/// admin.create_topic("orders", 8).await?;
/// let progress = admin.progress("billing", "orders").await?;
/// println!("{} behind", progress.iter().map(|queue| queue.lag()).sum::<u64>());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Admin(pub(crate) Client);

/// How far a group has come in one queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueProgress {
    /// The queue.
    pub queue: Queue,
    /// The offsets that it holds.
    pub offsets: std::ops::Range<u64>,
    /// The group's first unfinished message, if it has committed an offset.
    pub committed: Option<u64>,
}

impl QueueProgress {
    /// How many of the queue's messages the group has yet to finish.
    pub fn lag(&self) -> u64 {
        self.offsets.end.saturating_sub(self.committed.unwrap_or(0).max(self.offsets.start))
    }
}

impl Admin {
    /// Makes a topic with this many queues on each broker, or changes their number.
    pub async fn create_topic(&self, topic: &str, queues: u16) -> Result<(), Error> {
        let topic = self.0.namespace.wrap(topic);
        self.tell(&self.masters().await?, || calls::put_topic(&topic, queues)).await
    }

    /// Deletes a topic with its messages.
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        let topic = self.0.namespace.wrap(topic);
        self.tell(&self.masters().await?, || calls::delete_topic(&topic)).await?;
        self.tell(&self.0.name_servers, || calls::delete_route(&topic)).await
    }

    /// The topics in the client's namespace, sorted. Those of groups keep it in their names.
    pub async fn topics(&self) -> Result<Vec<String>, Error> {
        let all = self.ask_name_server(calls::topic_list).await?.topics()?;
        let own = all.iter().filter_map(|topic| self.0.namespace.unwrap(topic));
        let mut topics: Vec<_> = own.map(String::from).collect();
        topics.sort();
        Ok(topics)
    }

    /// The queues of a topic that can be read.
    pub async fn queues(&self, topic: &str) -> Result<Vec<Queue>, Error> {
        Ok(self.route(&self.0.namespace.wrap(topic)).await?.readable)
    }

    /// Makes a consumer group, or puts its settings back to the defaults.
    pub async fn create_group(&self, group: &str) -> Result<(), Error> {
        let group = self.0.namespace.wrap(group);
        self.tell(&self.masters().await?, || calls::put_group(&group)).await
    }

    /// Deletes a consumer group with its offsets.
    pub async fn delete_group(&self, group: &str) -> Result<(), Error> {
        let group = self.0.namespace.wrap(group);
        self.tell(&self.masters().await?, || calls::delete_group(&group, true)).await
    }

    /// How far a group has come in each queue of a topic.
    pub async fn progress(&self, group: &str, topic: &str) -> Result<Vec<QueueProgress>, Error> {
        let (group, topic) = (&self.0.namespace.wrap(group), &self.0.namespace.wrap(topic));
        let route = &self.route(topic).await?;
        let of_each = route.readable.iter().map(|queue| async move {
            let to = route.master(&queue.broker_name).ok_or(Error::NoRoute(topic.to_string()))?;
            let as_it_is = [("setZeroIfNotFound", "false")];
            let query = calls::with_fields(calls::query_offset(group, queue), as_it_is);
            let committed = match self.ask(to, query).await?.offset() {
                Err(error) if error.has_code(reply::QUERY_NOT_FOUND) => None,
                offset => Some(offset?),
            };
            let first = self.ask(to, calls::min_offset(queue)).await?.offset()?;
            let end = self.ask(to, calls::max_offset(queue)).await?.offset()?;
            Ok(QueueProgress { queue: queue.clone(), offsets: first..end, committed })
        });
        try_join_all(of_each).await
    }

    /// Moves a group in all queues of a topic, whether or not it has members at the moment.
    pub async fn reset(&self, group: &str, topic: &str, to: Start) -> Result<(), Error> {
        let (group, topic) = (self.0.namespace.wrap(group), self.0.namespace.wrap(topic));
        let wall_ms = match to {
            Start::First => 0,
            Start::Last => -1,
            Start::Time(wall_ms) => wall_ms.max(0),
            Start::Offset(_) => {
                return Err(Error::Invalid("an offset is of one queue only".into()));
            }
        };
        let masters = self.route(&topic).await?.masters.into_iter().map(|(_, address)| address);
        self.tell(&Vec::from_iter(masters), || calls::reset_offsets(&group, &topic, wall_ms)).await
    }

    /// The newest messages that have a business key or an id: up to 64 from each broker.
    pub async fn find(&self, topic: &str, key: &str) -> Result<Vec<Received>, Error> {
        let (topic, mut found) = (self.0.namespace.wrap(topic), Vec::new());
        for (broker_name, to) in self.route(&topic).await?.masters {
            let query = calls::query_by_key(&topic, key, 0..=i64::MAX, FOUND_BY_KEY);
            let records = match self.ask(&to, query).await?.records() {
                Err(error) if error.has_code(reply::QUERY_NOT_FOUND) => continue,
                records => records?,
            };
            for bytes in records {
                let record = Record::parse(&mut &bytes[..]).expect("it was just parsed");
                // RocketMQ compares only hashes.
                if has_key(record.properties, key) {
                    let (topic, broker_name) = (topic.to_string(), broker_name.clone());
                    let queue =
                        MessageQueue { topic, broker_name, queue_id: record.queue_id as i32 };
                    found.push(Received::new(Arc::new(queue), bytes, &self.0.namespace));
                }
            }
        }
        Ok(found)
    }

    pub(crate) async fn recall(&self, handle: &str) -> Result<(), Error> {
        let (topic, broker) = calls::recall_target(handle)
            .ok_or_else(|| Error::Invalid("this is not the handle of a delayed message".into()))?;
        let route = self.route(&topic).await?;
        let to = route.master(&broker).ok_or(Error::NoRoute(topic.clone()))?;
        self.ask(to, calls::recall(&topic, handle)).await?.success()
    }

    async fn route(&self, topic: &str) -> Result<TopicRoute, Error> {
        match self.ask_name_server(|| calls::route(topic)).await?.route() {
            Err(error) if error.has_code(reply::TOPIC_NOT_EXIST) => {
                Err(Error::NoRoute(topic.into()))
            }
            route => Ok(TopicRoute::new(topic, &route?)),
        }
    }

    async fn masters(&self) -> Result<Vec<Address>, Error> {
        let brokers = self.ask_name_server(calls::cluster_info).await?.brokers()?;
        let master = |broker: &gantry_core::wire::body::BrokerData| {
            let address = broker.master().map(Into::into);
            address.ok_or_else(|| Error::NoRoute(broker.broker_name.clone()))
        };
        match brokers.first() {
            Some(_) => brokers.iter().map(master).collect(),
            None => Err(Error::NoRoute(calls::TEMPLATE_TOPIC.into())),
        }
    }

    async fn ask_name_server<C: Call>(&self, call: impl Fn() -> C) -> Result<Reply, Error> {
        let mut result = Err(Error::Invalid("a client needs the address of a name server".into()));
        for to in &self.0.name_servers {
            result = self.0.call(to, NAME_SERVER_TIMEOUT, call()).await;
            if result.is_ok() {
                break;
            }
        }
        result
    }

    async fn tell<C: Call>(&self, all: &[Address], call: impl Fn() -> C) -> Result<(), Error> {
        for to in all {
            self.ask(to, call()).await?.success()?;
        }
        Ok(())
    }

    async fn ask(&self, to: &Address, call: impl Call) -> Result<Reply, Error> {
        self.0.call(to, BROKER_TIMEOUT, call).await
    }
}

fn has_key(stored: &[u8], key: &str) -> bool {
    let lists =
        [properties::KEYS, properties::UNIQUE_KEY].map(|name| properties::get(stored, name));
    let mut keys = lists.into_iter().flatten().flat_map(|list| list.split(|byte| *byte == b' '));
    keys.any(|own| own == key.as_bytes())
}
