//! What all the parts on one worker share.

use std::sync::Arc;

use rand_xoshiro::Xoshiro256PlusPlus;

use crate::catalog::{Catalog, GroupId, TopicId};
use crate::coordinator::{Dispute, Disputes};
use crate::filter::FilterCache;
use crate::mail::Post;
use crate::operation::{Append, CoordinatorOp, Origin, ShardOp};
use crate::store::{Disk, QueueKey, Reader, Usage, Waiter};
use crate::{Config, Map, Now, WorkerId};

pub(crate) struct Context {
    pub(crate) worker: WorkerId,
    pub(crate) config: Arc<Config>,
    pub(crate) now: Now,
    pub(crate) random: Xoshiro256PlusPlus,
    /// This worker's copy.
    pub(crate) catalog: Catalog,
    /// The groups whose members have different filters for a topic.
    pub(crate) disputes: Map<GroupId, Arc<Disputes>>,
    /// What each shard of the store last reported, once it has recovered.
    pub(crate) usage: Vec<Option<Usage>>,
    pub(crate) filters: FilterCache,
    /// The replies that this worker's connections have not taken.
    pub(crate) unsent_bytes: usize,
    pub(crate) post: Post,
    pub(crate) disk: Disk,
}

impl Context {
    pub(crate) fn shards(&self) -> u16 {
        self.usage.len() as u16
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
        let Some(topic) = self.catalog.topic(&topic) else {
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
