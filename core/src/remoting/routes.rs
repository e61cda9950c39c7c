//! The name server: where topics are, and what the cluster consists of.

use serde_json::json;

use super::exchange::{Exchange, Handled};
use crate::catalog::{TopicSettings, names};
use crate::operation::Refusal;
use crate::wire::body::{self, BrokerData, QueueData, Route};

/// Release 4.9.4, from which clients ask for standard JSON by their version alone.
const STANDARD_JSON_VERSION: i32 = 401;

impl Exchange<'_> {
    pub(super) fn route(&mut self) -> Handled {
        let settings = self.topic_settings(&self.frame.text("topic")?)?;
        let queues = QueueData {
            broker_name: self.cx.config.broker_name.clone(),
            perm: settings.perm,
            read_queue_nums: settings.read_queue_nums,
            write_queue_nums: settings.write_queue_nums,
            topic_sys_flag: settings.topic_sys_flag,
        };
        let route = Route {
            broker_datas: vec![self.broker_data()],
            queue_datas: vec![queues],
            ..Route::default()
        };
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
        let config = &self.cx.config;
        let json = body::to_json_with_bare_keys(&Cluster {
            broker_addr_table: [(config.broker_name.as_str(), self.broker_data())]
                .into_iter()
                .collect(),
            cluster_addr_table: json!({ &config.cluster_name: [config.broker_name] }),
        });
        self.succeed(&json)
    }

    pub(super) fn list_topics(&mut self) -> Handled {
        let topics: Vec<_> = self.cx.catalog.topics().map(|topic| &topic.name).collect();
        self.succeed(&body::to_json(&json!({ "topicList": topics })))
    }

    /// Tools send this after deleting the topic on the broker, which here has ended its route too.
    pub(super) fn delete_route(&mut self) -> Handled {
        match self.cx.catalog.topic(&self.frame.text("topic")?) {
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
        let stored = self.cx.catalog.topic(name).map(|topic| topic.settings.clone());
        stored
            .or_else(|| names::implied_topic(name, &self.cx.config))
            .ok_or_else(|| Refusal::no_topic(name))
    }

    fn broker_data(&self) -> BrokerData {
        let (config, store_host) = (&self.cx.config, self.connection.store_host);
        let name = config
            .advertise
            .as_ref()
            .filter(|address| address.host.parse::<std::net::IpAddr>().is_err());
        let address =
            name.map_or(store_host.to_string(), |name| format!("{}:{}", name.host, name.port));
        BrokerData {
            broker_addrs: [(0, address)].into(),
            broker_name: config.broker_name.clone(),
            cluster: config.cluster_name.clone(),
        }
    }
}
