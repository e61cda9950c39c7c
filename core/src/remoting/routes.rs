//! The name server: where topics are, and what the cluster consists of.

use std::net::IpAddr;

use serde_json::json;

use super::exchange::{Exchange, Handled};
use crate::catalog::{BrokerId, TopicSettings, names};
use crate::operation::Refusal;
use crate::wire::body::{self, BrokerData, QueueData, Route};

/// Release 4.9.4, from which clients ask for standard JSON by their version alone.
const STANDARD_JSON_VERSION: i32 = 401;

impl Exchange<'_> {
    pub(super) fn route(&mut self) -> Handled {
        let topic = self.frame.text("topic")?;
        let mut route = Route::default();
        let ours = self.cx.placements(&topic).into_iter().map(|(broker, settings)| {
            let perm = self.cx.catalog.tuning().routed(broker, settings.perm);
            (self.broker_data(broker), TopicSettings { perm, ..settings })
        });
        let foreign = self.cx.foreign_placements(&topic).into_iter();
        let foreign =
            foreign.map(|(it, settings)| (self.listed(&it.name, it.addresses.clone()), settings));
        for (broker, settings) in ours.chain(foreign) {
            route.queue_datas.push(QueueData {
                broker_name: broker.broker_name.clone(),
                perm: settings.perm,
                read_queue_nums: settings.read_queue_nums,
                write_queue_nums: settings.write_queue_nums,
                topic_sys_flag: settings.topic_sys_flag,
            });
            route.broker_datas.push(broker);
        }
        if route.queue_datas.is_empty() {
            return Err(Refusal::no_topic(&topic).into());
        }
        let standard = self.frame.head.version >= STANDARD_JSON_VERSION
            || self.frame.field("acceptStandardJsonOnly").is_some_and(|flag| flag.is_true());
        self.succeed(&if standard {
            body::to_json(&route)
        } else {
            body::to_json_with_bare_keys(&route)
        })
    }

    pub(super) fn cluster_info(&mut self) -> Handled {
        #[derive(serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Cluster<'a> {
            broker_addr_table: crate::Map<&'a str, BrokerData>,
            cluster_addr_table: serde_json::Value,
        }
        let ours =
            self.cx.shape.brokers().map(|it| (self.cx.broker_name(it), self.broker_data(it)));
        let foreign = self.cx.cluster.other_sets.iter().flat_map(|set| &set.brokers);
        let foreign =
            foreign.map(|it| (it.name.as_str(), self.listed(&it.name, it.addresses.clone())));
        let table: crate::Map<_, _> = ours.chain(foreign).collect();
        let names: Vec<_> = table.keys().collect();
        let json = body::to_json_with_bare_keys(&Cluster {
            cluster_addr_table: json!({ &self.cx.config.cluster_name: names }),
            broker_addr_table: table,
        });
        self.succeed(&json)
    }

    /// Replies with the number as text, so that tools need to be told of the name server alone.
    pub(super) fn http_port(&mut self) -> Handled {
        let none = || Refusal::Unsupported("this broker serves no HTTP API".into());
        self.succeed(self.cx.config.http_port.ok_or_else(none)?.to_string().as_bytes())
    }

    pub(super) fn list_topics(&mut self) -> Handled {
        let foreign = self.cx.cluster.other_sets.iter().flat_map(|set| set.topic_names());
        let topics: crate::Set<_> = self.cx.catalog.topic_names().chain(foreign).collect();
        self.succeed(&body::to_json(&json!({ "topicList": topics })))
    }

    /// Tools send this after deleting the topic on the broker, which here has ended its route too.
    pub(super) fn delete_route(&mut self) -> Handled {
        match self.cx.catalog.topics_named(&self.frame.text("topic")?).first() {
            Some(topic) => Err(Refusal::Failed(format!(
                "delete the topic {} on the broker, and its route goes too",
                topic.name
            ))
            .into()),
            None => self.succeed(b""),
        }
    }

    /// The settings of a topic that was made, or is implied.
    pub(super) fn topic_settings(&self, name: &str) -> Result<TopicSettings, Refusal> {
        let stored = self.topic(name).map(|topic| topic.settings.clone());
        stored
            .or_else(|| names::implied_topic(name, &self.cx.config))
            .ok_or_else(|| Refusal::no_topic(name))
    }

    pub(super) fn broker_data(&self, broker: BrokerId) -> BrokerData {
        let (public, store_host) = (self.cx.config.advertise.as_ref(), self.connection.store_host);
        let name = public.map(|public| &public.host).filter(|host| host.parse::<IpAddr>().is_err());
        let host = name.cloned().unwrap_or_else(|| store_host.ip().to_string());
        self.listed(
            self.cx.broker_name(broker),
            self.cx.addresses_of(broker, &host, store_host.port()),
        )
    }

    /// Clients send only to the first address, whose id is 0.
    fn listed(&self, name: &str, addresses: Vec<String>) -> BrokerData {
        BrokerData {
            broker_addrs: (0..).zip(addresses).collect(),
            broker_name: name.into(),
            cluster: self.cx.config.cluster_name.clone(),
        }
    }
}
