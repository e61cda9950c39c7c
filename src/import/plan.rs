//! What the source has, and where in the target each of its queues goes.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use gantry_core::client::{Address, Error, calls};
use gantry_core::operator::{reply_topic, retried_group};
use gantry_core::wire::body::{BrokerData, MessageQueue};
use gantry_core::wire::code::request;
use serde::Deserialize;
use serde_json::Value;

use super::{Args, Import};
use crate::link::{Link, plain};

#[derive(Debug, Default)]
pub(super) struct Plan {
    /// The source's masters, by name.
    pub(super) brokers: BTreeMap<String, Address>,
    pub(super) topics: BTreeMap<String, Topic>,
    /// Each with its settings as RocketMQ shows them.
    pub(super) groups: BTreeMap<String, Value>,
    /// Any broker of the target, for what all of them share.
    pub(super) target: Address,
}

/// A topic has all its brokers' queues one after the other, which is how a producer counts them. So
/// a key keeps its queue.
#[derive(Debug)]
pub(super) struct Topic {
    pub(super) name: String,
    pub(super) lanes: Vec<Lane>,
    pub(super) settings: TopicConfig,
    pub(super) home: (String, Address),
}

/// A queue of the source, and the one that it becomes.
#[derive(Debug)]
pub(super) struct Lane {
    pub(super) from: Place,
    pub(super) to: Place,
}

#[derive(Debug, Clone)]
pub(super) struct Place {
    pub(super) address: Address,
    pub(super) queue: MessageQueue,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct TopicConfig {
    pub(super) read_queue_nums: u16,
    pub(super) write_queue_nums: u16,
    pub(super) perm: u8,
    pub(super) order: bool,
    pub(super) attributes: BTreeMap<String, String>,
}

/// The replies that list things.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Listing {
    topic_config_table: BTreeMap<String, TopicConfig>,
    subscription_group_table: BTreeMap<String, Value>,
    topic_list: Vec<String>,
    pub(super) group_list: Vec<String>,
    table: BTreeMap<String, String>,
}

impl Plan {
    pub(super) async fn survey(import: &mut Import, args: &Args) -> anyhow::Result<Self> {
        let listed = brokers(&mut import.target, &args.name_servers.addresses).await;
        let listed = listed.map_err(|error| args.name_servers.explain(error))?;
        let targets = masters(&listed)?;
        let target = targets.values().next().context("the target has no broker")?.clone();
        let status = list(&mut import.target, &target, request::BROKER_STATUS).await?.table;
        ensure!(status.contains_key("gantryVersion"), "the target, which -n names, is not Gantry");

        let mut sources = brokers(&mut import.source, &args.from).await.context("--from")?;
        sources.retain(|it| args.from_cluster.as_ref().is_none_or(|name| *name == it.cluster));
        // A target that is registered there is no source.
        let is_ours = |address: &String| {
            listed.iter().any(|broker| broker.broker_addrs.values().any(|ours| ours == address))
        };
        sources.retain(|it| !it.broker_addrs.values().any(is_ours));
        let Some(first) = sources.first() else { bail!("--from has no broker to copy") };
        if let Some(other) = sources.iter().find(|it| it.cluster != first.cluster) {
            bail!(
                "choose a cluster, such as {:?} or {:?}, with --from-cluster",
                first.cluster,
                other.cluster
            );
        }

        let mut plan = Self { brokers: masters(&sources)?, target, ..Self::default() };
        let targets = Vec::from_iter(targets);
        for (name, address) in plan.brokers.clone() {
            let added =
                plan.add(&mut import.source, (&name, &address), &first.cluster, &targets).await;
            added.with_context(|| format!("cannot list what {name:?} has"))?;
        }
        // Pop consumers' retries are in topics called %RETRY%GROUP_TOPIC, which only RocketMQ serves.
        let is_for_pop = |name: &String, _: &mut Topic| {
            retried_group(name).is_some_and(|group| !plan.groups.contains_key(group))
        };
        for (name, _) in plan.topics.extract_if(.., is_for_pop) {
            import.notes.push(format!(
                "{name}, which holds retries of popped messages or of a deleted group"
            ));
        }
        Ok(plan)
    }

    /// The lane of a source's queue.
    pub(super) fn lane(&self, topic: &str, broker: &str, queue_id: i32) -> Option<&Lane> {
        let mut lanes = self.topics.get(topic)?.lanes.iter();
        lanes.find(|lane| {
            lane.from.queue.broker_name == broker && lane.from.queue.queue_id == queue_id
        })
    }

    async fn add(
        &mut self,
        source: &mut Link,
        (broker, address): (&str, &Address),
        cluster: &str,
        targets: &[(String, Address)],
    ) -> Result<(), Error> {
        let groups =
            list(source, address, request::ALL_GROUP_CONFIGS).await?.subscription_group_table;
        self.groups.extend(groups.into_iter().filter(|(name, _)| !is_system_group(name)));
        let system = list(source, address, request::BROKER_SYSTEM_TOPICS).await?.topic_list;
        for (name, config) in
            list(source, address, request::ALL_TOPIC_CONFIGS).await?.topic_config_table
        {
            let is_system = system.contains(&name)
                || name.to_lowercase().starts_with("rmq_sys_")
                || [cluster, broker, &reply_topic(cluster)].contains(&&*name)
                || retried_group(&name).is_some_and(is_system_group);
            if is_system {
                continue;
            }
            let topic = self.topics.entry(name.clone()).or_insert_with(|| Topic {
                home: targets[crc32fast::hash(name.as_bytes()) as usize % targets.len()].clone(),
                name: name.clone(),
                lanes: Vec::new(),
                settings: TopicConfig { write_queue_nums: 0, perm: 0, ..config.clone() },
            });
            let writable = topic.settings.write_queue_nums.saturating_add(config.write_queue_nums);
            (topic.settings.write_queue_nums, topic.settings.perm) =
                (writable, topic.settings.perm | config.perm);
            for id in 0..config.read_queue_nums.max(config.write_queue_nums) {
                let from = Place::new(address, broker, &name, id.into());
                let to = Place::new(&topic.home.1, &topic.home.0, &name, topic.lanes.len() as i32);
                topic.lanes.push(Lane { from, to });
            }
        }
        Ok(())
    }
}

impl Place {
    pub(super) fn new(address: &Address, broker: &str, topic: &str, queue_id: i32) -> Self {
        let queue = MessageQueue { topic: topic.into(), broker_name: broker.into(), queue_id };
        Self { address: address.clone(), queue }
    }
}

fn is_system_group(name: &str) -> bool {
    ["TOOLS_CONSUMER", "FILTERSRV_CONSUMER"].contains(&name)
        || ["SELF_TEST_", "CID_ONS", "CID_RMQ_SYS_", "CID_SYS_RMQ_"]
            .iter()
            .any(|it| name.starts_with(it))
}

async fn list(link: &mut Link, broker: &Address, code: i32) -> Result<Listing, Error> {
    link.call(broker, plain(code, &[], b"")).await?.json()
}

/// As the first name server that answers knows them.
async fn brokers(link: &mut Link, name_servers: &[Address]) -> Result<Vec<BrokerData>, Error> {
    let mut listed = Ok(Vec::new());
    for address in name_servers {
        listed = link.call(address, calls::cluster_info()).await.and_then(|reply| reply.brokers());
        if listed.is_ok() {
            break;
        }
    }
    listed
}

/// Leaving a broker out would shift the queues of those after it.
fn masters(brokers: &[BrokerData]) -> anyhow::Result<BTreeMap<String, Address>> {
    let master = |broker: &BrokerData| {
        let (name, address) = (&broker.broker_name, broker.master());
        Ok((name.clone(), address.with_context(|| format!("{name:?} has no master"))?.into()))
    };
    brokers.iter().map(master).collect()
}
