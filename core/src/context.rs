//! What all the parts on one worker share.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand_xoshiro::Xoshiro256PlusPlus;

use crate::catalog::{BrokerId, Catalog, GroupId, Shape, TopicId, TopicSettings, names};
use crate::cluster::View;
use crate::coordinator::{Dispute, Disputes};
use crate::filter::FilterCache;
use crate::mail::Post;
use crate::operation::{Append, CoordinatorOp, Life, Origin, Peer, ShardOp};
use crate::store::{Disk, QueueKey, Reader, Usage, Waiter};
use crate::{Config, ConnectionId, Map, Now, WorkerId};

pub(crate) struct Context {
    pub(crate) worker: WorkerId,
    pub(crate) life: Life,
    /// With the catalog's tuning applied.
    pub(crate) config: Arc<Config>,
    pub(crate) started_config: Arc<Config>,
    pub(crate) started_ms: i64,
    pub(crate) shape: Shape,
    pub(crate) cluster: Arc<View>,
    /// By [`BrokerId`].
    pub(crate) broker_names: Vec<String>,
    pub(crate) now: Now,
    pub(crate) random: Xoshiro256PlusPlus,
    /// This worker's copy.
    pub(crate) catalog: Catalog,
    /// What each group's members want of each topic.
    pub(crate) disputes: Map<GroupId, Arc<Disputes>>,
    /// What each shard of the store last reported, once it has recovered.
    pub(crate) usage: BTreeMap<u8, Usage>,
    pub(crate) filters: FilterCache,
    pub(crate) meters: crate::operator::Meters,
    /// The replies that this worker's connections have not taken.
    pub(crate) unsent_bytes: usize,
    pub(crate) post: Post,
    pub(crate) disk: Disk,
}

impl Context {
    /// A connection of this worker.
    pub(crate) fn peer(&self, connection: ConnectionId) -> Peer {
        Peer { life: self.life, worker: self.worker, connection }
    }

    pub(crate) fn broker_name(&self, broker: BrokerId) -> &str {
        &self.broker_names[usize::from(broker.0)]
    }

    /// Follows a change of the catalog's tuning.
    pub(crate) fn retune(&mut self) {
        self.config = Arc::new(self.catalog.tuning().applied_to(&self.started_config));
        if self.worker == crate::mail::FIRST_WORKER {
            self.catalog.tuning().announce(&self.started_config);
        }
    }

    pub(crate) fn cluster_config(&self) -> &crate::config::Cluster {
        self.config.cluster.as_ref().expect("only a node of a cluster asks")
    }

    pub(crate) fn broker_named(&self, name: &str) -> Option<BrokerId> {
        self.shape.brokers().find(|broker| self.broker_name(*broker) == name)
    }

    pub(crate) fn has_every_shard_opened(&self) -> bool {
        self.shape.shards().all(|shard| self.usage.contains_key(&shard))
    }

    /// The broker names that have a topic, which was made or is implied, each with its settings.
    pub(crate) fn placements(&self, topic: &str) -> Vec<(BrokerId, TopicSettings)> {
        match self.catalog.topics_named(topic) {
            [] => {
                let implied = names::implied_topic(topic, &self.config);
                let brokers = self.brokers_for_new(topic);
                brokers.filter_map(|broker| Some((broker, implied.clone()?))).collect()
            }
            made => made.iter().map(|topic| (topic.broker, topic.settings.clone())).collect(),
        }
    }

    /// The broker names that get a topic when its first use makes it.
    pub(crate) fn brokers_for_new(&self, topic: &str) -> impl Iterator<Item = BrokerId> + use<> {
        let sole = names::is_group_topic(topic).then(|| self.shape.home_of(topic));
        self.shape.brokers().filter(move |broker| sole.is_none_or(|sole| sole == *broker))
    }

    pub(crate) fn reader(&mut self, waiter: Waiter) -> Reader<'_> {
        Reader { waiter, now: self.now.monotonic, disk: &mut self.disk }
    }

    pub(crate) fn dispute(&self, group: GroupId, topic: TopicId) -> Option<Arc<Dispute>> {
        self.disputes.get(&group)?.get(&*self.catalog.topic_by_id(topic)?.name).cloned()
    }

    /// Sends messages to a group's retry or dead-letter topic, which is made with this many `queues`
    /// if there is none.
    pub(crate) fn append_to_group_topic(
        &mut self,
        origin: Origin,
        topic: String,
        queues: u16,
        mut append: Append,
    ) {
        let Some(topic) = self.catalog.topics_named(&topic).first() else {
            return self.post.ask_coordinator(CoordinatorOp::AppendToNew {
                origin,
                topic,
                queues,
                append: Box::new(append),
            });
        };
        append.queue = QueueKey {
            topic: topic.id,
            id: append.queue.id % topic.settings.write_queue_nums.max(1),
        };
        self.post.ask_shard(topic.shard, ShardOp::Append(origin, append));
    }

    /// This worker's share of a limit on the whole process.
    pub(crate) fn share_of(&self, limit: usize) -> usize {
        limit.div_ceil(self.config.workers.into())
    }
}
