//! The name server: where topics are, and what the cluster consists of.

use std::net::SocketAddr;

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
        for (broker, settings) in self.cx.placements(&topic) {
            route.broker_datas.push(self.broker_data(broker));
            route.queue_datas.push(QueueData {
                broker_name: self.cx.broker_name(broker).into(),
                perm: self.cx.catalog.tuning().routed(broker, settings.perm),
                read_queue_nums: settings.read_queue_nums,
                write_queue_nums: settings.write_queue_nums,
                topic_sys_flag: settings.topic_sys_flag,
            });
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
        let brokers = self.cx.shape.brokers();
        let table: crate::Map<_, _> =
            brokers.map(|broker| (self.cx.broker_name(broker), self.broker_data(broker))).collect();
        let names: Vec<_> = table.keys().collect();
        let json = body::to_json_with_bare_keys(&Cluster {
            cluster_addr_table: json!({ &self.cx.config.cluster_name: names }),
            broker_addr_table: table,
        });
        self.succeed(&json)
    }

    pub(super) fn list_topics(&mut self) -> Handled {
        let topics: Vec<_> = self.cx.catalog.topic_names().collect();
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

    fn broker_data(&self, broker: BrokerId) -> BrokerData {
        let (config, store_host) = (&self.cx.config, self.connection.store_host);
        let port = broker.port(store_host.port());
        let name = config
            .advertise
            .as_ref()
            .filter(|address| address.host.parse::<std::net::IpAddr>().is_err());
        let address = name.map_or(SocketAddr::new(store_host.ip(), port).to_string(), |name| {
            format!("{}:{port}", name.host)
        });
        BrokerData {
            broker_addrs: [(0, address)].into(),
            broker_name: self.cx.broker_name(broker).into(),
            cluster: config.cluster_name.clone(),
        }
    }
}
