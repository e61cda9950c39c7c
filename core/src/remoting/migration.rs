//! Two requests of Gantry's own, for moving in from RocketMQ.

use std::net::SocketAddr;

use bytes::Bytes;
use serde_json::json;

use super::admin::TopicConfig;
use super::exchange::{Exchange, Halt, Handled, Stall};
use super::pending::Awaits;
use crate::catalog::{TopicSettings, names};
use crate::config::MAX_DELAY;
use crate::message::{Draft, Notable};
use crate::operation::{Append, Delay, Origin, Refusal, ShardOp, Terms};
use crate::store::QueueKey;
use crate::wire::body::to_json;
use crate::wire::{Record, sys_flag};
use crate::{Map, intake};

/// These are as large as sends, and not counted among them.
const MAX_IMPORTS_IN_FLIGHT: usize = 2;

impl Exchange<'_> {
    /// Stores whole records in one queue, as they are and in order. If it fails, those that are
    /// stored are the first ones. With `timers`, each waits until its store time.
    pub(super) fn import(&mut self) -> Handled {
        if self.connection.other_requests >= MAX_IMPORTS_IN_FLIGHT && !self.connection.hung_up {
            return Err(Halt::Stall(Stall::Backlog));
        }
        let (frame, name) = (self.frame, self.frame.text("topic")?);
        let topic = self.topic(&name).ok_or_else(|| Refusal::no_topic(&name))?;
        let (shard, queue) =
            (topic.shard, QueueKey { topic: topic.id, id: frame.number("queueId")? });
        let are_timers = frame.field("timers").is_some_and(|flag| flag.is_true());
        let (mut rest, mut appends) = (frame.body, Vec::new());
        while !rest.is_empty() || appends.is_empty() {
            let record = Record::parse(&mut rest)
                .ok_or_else(|| Refusal::BadMessage("a record is malformed or missing".into()))?;
            intake::check_body_len(record.body.len(), &self.cx.config)?;
            if are_timers && record.store_ms > self.cx.now.wall_ms + MAX_DELAY.as_millis() as i64 {
                return Err(Refusal::BadMessage("a timer is due in over 366 days".into()).into());
            }
            let delay = are_timers.then_some(Delay::UntilMs(record.store_ms.max(0)));
            appends.push(append(self.bytes, &record, queue, delay)?);
        }
        let caller = self.caller(Awaits::several(appends.len()));
        for append in appends {
            self.cx.post.ask_shard(shard, ShardOp::Append(Origin::Client(caller), append));
        }
        Ok(())
    }

    /// What each broker name has to tell other name servers, or nothing if it is still `version`.
    pub(super) fn registration(&mut self) -> Handled {
        let (cx, version) = (&*self.cx, self.cx.catalog.version());
        if !cx.config.registers_elsewhere {
            return Err(
                Refusal::Forbidden("the broker registers with no name server".into()).into()
            );
        }
        if self.frame.optional_number("version")? == Some(version) {
            return self.succeed(b"");
        }
        let cluster = cx.config.cluster_name.as_str();
        let reply_topic = names::reply_topic(cluster);
        let brokers = cx.shape.brokers().map(|broker| {
            let implied = [names::TEMPLATE_TOPIC, cluster, &cx.config.broker_name, &reply_topic];
            let implied =
                implied.into_iter().filter_map(|it| Some((it, names::implied_topic(it, &cx.config)?)));
            let made = cx.catalog.topics().filter(|topic| topic.broker == broker);
            let topics = implied.chain(made.map(|topic| (&*topic.name, topic.settings.clone())));
            let table = topics.map(|(name, settings)| {
                let perm = cx.catalog.tuning().routed(broker, settings.perm);
                (name, json!(TopicConfig::new(name, &TopicSettings { perm, ..settings })))
            });
            let data_version = json!({ "counter": version, "timestamp": cx.started_ms });
            let wrapper =
                json!({ "topicConfigTable": table.collect::<Map<_, _>>(), "dataVersion": data_version });
            let body = json!({ "topicConfigSerializeWrapper": wrapper, "filterServerList": [] });
            (self.broker_data(broker), body)
        });
        let json = to_json(&(version, brokers.collect::<Vec<_>>()));
        self.succeed(&json)
    }
}

fn append(
    bytes: &Bytes,
    record: &Record,
    queue: QueueKey,
    delay: Option<Delay>,
) -> Result<Append, Refusal> {
    let (body, properties) = (bytes.slice_ref(record.body), bytes.slice_ref(record.properties));
    let hashes = Notable::find(record.properties).hashes();
    Ok(Append {
        queue,
        sys_flag: record.sys_flag & sys_flag::OF_THE_BODY,
        reconsume_times: record.reconsume_times,
        born_ms: record.born_ms,
        born_host: SocketAddr::new(record.born_host.ip().to_canonical(), record.born_host.port()),
        messages: [Draft::new(record.flag, body, properties, hashes)?].into(),
        terms: delay.map(|delay| Box::new(Terms { delay: Some(delay), ..Terms::default() })),
    })
}
