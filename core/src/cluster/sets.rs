//! Other sets of nodes, whose routes this one shows beside its own. Sets share nothing else.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::view::NodeStatus;
use crate::Map;
use crate::catalog::{BrokerId, TopicSettings, names};
use crate::context::Context;

type Topics = Map<Arc<str>, Vec<(BrokerId, TopicSettings)>>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SetRoutes {
    /// The set's id.
    pub(super) salt: u64,
    pub(crate) brokers: Vec<ForeignBroker>,
    pub(super) catalog_version: u64,
    /// Left out when the asker has that version.
    pub(super) topics: Option<Arc<Topics>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ForeignBroker {
    pub(crate) name: String,
    pub(crate) addresses: Vec<String>,
}

impl SetRoutes {
    pub(super) fn own(salt: u64, known_version: u64, cx: &Context) -> Self {
        let NodeStatus { host, broker_port, .. } = NodeStatus::own(&cx.cluster, cx);
        let broker = |broker| ForeignBroker {
            name: cx.broker_name(broker).into(),
            addresses: cx.addresses_of(broker, &host, broker_port),
        };
        let routed = |name| {
            let mut placements = cx.placements(name);
            placements
                .iter_mut()
                .for_each(|(broker, it)| it.perm = cx.catalog.tuning().routed(*broker, it.perm));
            placements
        };
        let topics = || cx.catalog.topic_names().map(|name| (name.clone(), routed(name))).collect();
        let catalog_version = cx.catalog.version();
        let topics = (catalog_version > known_version).then(|| Arc::new(topics()));
        Self { salt, brokers: cx.shape.brokers().map(broker).collect(), catalog_version, topics }
    }

    /// Takes what one of the set's nodes has answered.
    pub(super) fn update(&mut self, news: Self) {
        if news.catalog_version > self.catalog_version && news.topics.is_some() {
            (self.catalog_version, self.topics) = (news.catalog_version, news.topics);
        }
        self.brokers = news.brokers;
    }

    pub(crate) fn topic_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.topics.iter().flat_map(|topics| topics.keys())
    }
}

impl Context {
    /// The other sets' broker names that have a topic, each with its settings.
    pub(crate) fn foreign_placements(&self, topic: &str) -> Vec<(&ForeignBroker, TopicSettings)> {
        let template =
            names::implied_topic(topic, &self.config).filter(|_| topic == names::TEMPLATE_TOPIC);
        let mut placements = Vec::new();
        for set in &self.cluster.other_sets {
            let made = set.topics.iter().filter_map(|topics| topics.get(topic)).flatten();
            placements.extend(made.filter_map(|(id, settings)| {
                Some((set.brokers.get(usize::from(id.0))?, settings.clone()))
            }));
            placements
                .extend(set.brokers.iter().filter_map(|broker| Some((broker, template.clone()?))));
        }
        placements
    }
}
