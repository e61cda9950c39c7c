//! Turns requests into changes of the catalog.

use std::sync::Arc;

use super::members::Joining;
use crate::catalog::{
    Catalog, Change, Group, GroupId, GroupSettings, Subscription, Topic, TopicSettings, names,
};
use crate::context::Context;
use crate::operation::{Edit, Heartbeat, Membership, Refusal};
use crate::shard::Shard;

pub(super) struct Editor<'a> {
    pub(super) catalog: &'a mut Catalog,
    pub(super) shard: &'a mut Shard,
    pub(super) cx: &'a Context,
}

impl Editor<'_> {
    pub(super) fn edit(&mut self, edit: Edit) -> Result<(), Refusal> {
        match edit {
            Edit::EnsureTopic(name, settings) => self.ensure_topic(&name, settings),
            Edit::EnsureGroup(name) => self.ensure_group(&name).map(drop),
            Edit::PutTopic(name, mut settings) => {
                let current = self.catalog.topic(&name).map(|topic| &topic.settings.attributes);
                settings.attributes = settings.attributes.applied_to(current);
                self.put_topic(&name, settings)
            }
            Edit::PutGroup(name, mut settings) => {
                let current = self.catalog.group(&name).and_then(|group| group.settings.as_ref());
                settings.attributes =
                    settings.attributes.applied_to(current.map(|old| &old.attributes));
                self.put_group(&name, settings).map(drop)
            }
            Edit::DeleteTopics(topics) => {
                for name in topics {
                    if let Some(topic) = self.catalog.topic(&name) {
                        self.log(Change::DeleteTopic(topic.id));
                    }
                }
                Ok(())
            }
            Edit::DeleteGroups { names, keep_offsets } => {
                for name in names {
                    let Some(Group { id, name, .. }) =
                        self.catalog.remembered_group(&name).map(Arc::as_ref)
                    else {
                        continue;
                    };
                    let emptied = Change::PutGroup(Arc::new(Group {
                        id: *id,
                        name: name.clone(),
                        settings: None,
                    }));
                    self.log(if keep_offsets { emptied } else { Change::DeleteGroup(*id) });
                }
                Ok(())
            }
        }
    }

    /// One client speaks for all its groups, so one that is refused must not keep the others out.
    pub(super) fn heartbeat(&mut self, heartbeat: Heartbeat) -> (Joining, Result<(), Refusal>) {
        let mut joining = Joining::new(heartbeat.client);
        let mut result = Ok(());
        for membership in heartbeat.groups {
            match self.subscribe(&membership) {
                Ok(()) => joining.add(membership),
                Err(refusal) => result = Err(refusal),
            }
        }
        (joining, result)
    }

    fn subscribe(&mut self, membership: &Membership) -> Result<(), Refusal> {
        let (group, retry_queues) = self.ensure_group(&membership.group)?;
        if !membership.broadcast && retry_queues > 0 {
            self.ensure_topic(
                &names::retry_topic(&membership.group),
                TopicSettings::with_queues(retry_queues),
            )?;
        }
        for (topic, expression, version) in &membership.topics {
            let (since_ms, start) = match self.catalog.subscription(group, topic) {
                Some(logged) if logged.version >= *version => continue,
                Some(logged) => (logged.since_ms, logged.start),
                None => (self.cx.now.wall_ms, membership.start),
            };
            // Names that no topic has may be subscribed to, so they need a bound of their own.
            if self.catalog.topic(topic).is_none()
                && self.catalog.subscribers(topic).next().is_none()
            {
                within(
                    self.catalog.subscribed_topics(),
                    self.cx.config.limits.topics,
                    "subscribed topics",
                )?;
            }
            let subscription =
                Subscription { since_ms, start, expression: expression.clone(), version: *version };
            self.log(Change::Subscribe {
                group,
                topic: topic.as_str().into(),
                subscription: Arc::new(subscription),
            });
        }
        Ok(())
    }

    fn ensure_topic(&mut self, name: &str, settings: TopicSettings) -> Result<(), Refusal> {
        if self.catalog.topic(name).is_some() { Ok(()) } else { self.put_topic(name, settings) }
    }

    fn put_topic(&mut self, name: &str, settings: TopicSettings) -> Result<(), Refusal> {
        names::check_topic(name)?;
        settings.validate()?;
        let topic = match self.catalog.topic(name) {
            Some(topic) if topic.settings == settings => return Ok(()),
            Some(topic) => Topic { settings, ..Topic::clone(topic) },
            None => {
                within(self.catalog.topics().len(), self.cx.config.limits.topics, "topics")?;
                self.catalog.new_topic(name, settings, self.cx.shards(), self.cx.now.wall_ms)
            }
        };
        self.log(Change::PutTopic(Arc::new(topic)));
        Ok(())
    }

    /// The group's id, and how many retry queues it has.
    fn ensure_group(&mut self, name: &str) -> Result<(GroupId, u16), Refusal> {
        match self.catalog.group(name).map(Arc::as_ref) {
            Some(Group { id, settings: Some(settings), .. }) => {
                Ok((*id, settings.retry_queue_nums))
            }
            _ if self.cx.config.auto_create_groups || names::is_tool_group(name) => {
                let settings = GroupSettings::default();
                let retry_queues = settings.retry_queue_nums;
                Ok((self.put_group(name, settings)?, retry_queues))
            }
            _ => Err(Refusal::no_group(name)),
        }
    }

    fn put_group(&mut self, name: &str, settings: GroupSettings) -> Result<GroupId, Refusal> {
        names::check_group(name)?;
        settings.validate()?;
        let id = match self.catalog.remembered_group(name) {
            Some(group) => group.id,
            None => {
                within(
                    self.catalog.remembered_groups().len(),
                    self.cx.config.limits.groups,
                    "groups",
                )?;
                self.catalog.next_group_id()
            }
        };
        self.log(Change::PutGroup(Arc::new(Group {
            id,
            name: name.into(),
            settings: Some(settings),
        })));
        Ok(id)
    }

    fn log(&mut self, change: Change) {
        self.catalog.apply(&change);
        self.shard.log_change(change, self.cx);
    }
}

fn within(count: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    if count < limit {
        return Ok(());
    }
    Err(Refusal::Forbidden(format!("the broker has reached its limit of {limit} {what}")))
}
