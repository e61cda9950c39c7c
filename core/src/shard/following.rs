//! A shard's own part of each change of the catalog.

use super::Shard;
use super::state::{Applied, Control};
use crate::Set;
use crate::catalog::{Change, GroupId, TopicId};
use crate::context::Context;
use crate::probe::Mark;
use crate::store::QueueKey;

impl Shard {
    /// Logs this shard's part of a change that the worker's catalog has just had.
    pub(crate) fn follow(&mut self, change: &Change, cx: &mut Context) {
        if !self.note_catalog(cx) {
            return;
        }
        match change {
            Change::PutTopic(topic) => {
                self.log_starts(topic, cx);
                self.wake_topic(topic.id, cx);
            }
            Change::Subscribe { group, topic, .. } => {
                for topic in cx.catalog.topics_named(topic) {
                    self.log_start(*group, topic, cx);
                }
            }
            Change::DeleteTopic(topic) => self.drop_topic(*topic, cx),
            Change::DeleteGroup(group) => self.drop_group(*group, cx),
            Change::Roster(_)
            | Change::PutGroup(_)
            | Change::User(_)
            | Change::Tune(_)
            | Change::PutValue(..) => {}
        }
    }

    /// Logs this shard's part of every change that a crash or a full disk kept it from following.
    pub(crate) fn reconcile(&mut self, cx: &mut Context) {
        if !self.note_catalog(cx) {
            return;
        }
        let Applied { archive, state } = &self.applied;
        let halves = state.ledger.halves.values().map(|half| half.topic);
        let topics = archive.topics().chain(halves).chain(state.owners().map(|(_, topic)| topic));
        let topics: Set<_> = topics.filter(|id| cx.catalog.topic_by_id(*id).is_none()).collect();
        let moves = state.ledger.outbox.values().map(|moving| moving.group);
        let groups = state.owners().map(|(group, _)| group).chain(moves);
        let groups: Set<_> = groups.filter(|id| cx.catalog.group_by_id(*id).is_none()).collect();
        topics.into_iter().for_each(|topic| self.drop_topic(topic, cx));
        groups.into_iter().for_each(|group| self.drop_group(group, cx));
        cx.catalog.topics().for_each(|topic| self.log_starts(topic, cx));
    }

    /// Logs how new a catalog the next leader will need, and tells whether this replica leads. With an
    /// older one it would take new topics for deleted ones.
    fn note_catalog(&mut self, cx: &Context) -> bool {
        if self.is_leading() && cx.shape.is_cluster() {
            self.log_control(&Control::CatalogSeen(cx.catalog.version()), cx);
        }
        self.is_leading()
    }

    fn drop_topic(&mut self, topic: TopicId, cx: &mut Context) {
        Mark::TopicDropped.hit();
        self.log_control(&Control::DropTopic(topic), cx);
        QueueKey::all_of(topic).for_each(|queue| _ = self.next_offsets.swap_remove(&queue));
        self.staged.retain(|(_, queue)| queue.topic != topic);
        self.leases.retain(|(_, queue)| queue.topic != topic);
        self.meters.drop_topic(topic);
        self.watch.forget_topic(topic);
        self.wake_topic(topic, cx);
    }

    fn drop_group(&mut self, group: GroupId, cx: &Context) {
        Mark::GroupDropped.hit();
        self.log_control(&Control::DropGroup(group), cx);
        self.staged.retain(|(owner, _)| *owner != group);
        self.leases.retain(|(owner, _)| *owner != group);
        self.meters.drop_group(group);
        self.watch.forget_group(group);
    }
}
