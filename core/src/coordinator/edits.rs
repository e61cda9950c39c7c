//! Turns requests into changes of the catalog.

use std::sync::Arc;

use crate::access::changes_for;
use crate::catalog::{
    BrokerId, Catalog, Change, Group, GroupId, GroupSettings, Policy, Subscription, Topic,
    TopicSettings, names,
};
use crate::context::Context;
use crate::operation::{Edit, Interest, Membership, Refusal};
use crate::shard::Shard;

pub(super) struct Editor<'a> {
    pub(super) catalog: &'a mut Catalog,
    pub(super) shard: &'a mut Shard,
    pub(super) cx: &'a Context,
}

impl Editor<'_> {
    pub(super) fn edit(&mut self, edit: Edit) -> Result<(), Refusal> {
        match edit {
            Edit::EnsureTopic(broker, name, settings) => self.ensure_topic(broker, &name, settings),
            Edit::Sync => Ok(()),
            Edit::Seat(..) if !self.cx.shape.is_cluster() => Err(Refusal::Unsupported(
                "this is a single node; to grow it, start it and two empty ones with --cluster"
                    .into(),
            )),
            Edit::Seat(address, is_member) => {
                let roster = self.catalog.roster().edited(&address, is_member)?;
                self.log(Change::Roster(Arc::new(roster)));
                Ok(())
            }
            Edit::Tune(tune) => self.tune(tune),
            Edit::EnsureGroup(name) => self.ensure_group(&name).map(drop),
            Edit::PutTopic(broker, name, edits) => self.edit_topic(broker, &name, &edits),
            Edit::PutGroup(name, mut settings) => {
                settings.attributes.check_edits()?;
                let current = self.catalog.group(&name).and_then(|group| group.settings.as_ref());
                settings.attributes =
                    settings.attributes.applied_to(current.map(|old| &old.attributes));
                self.put_group(&name, settings).map(drop)
            }
            Edit::DeleteTopics(broker, names) => {
                for name in names {
                    for topic in self.catalog.topics_named(&name).to_vec() {
                        if broker.is_none_or(|broker| broker == topic.broker) {
                            self.log(Change::DeleteTopic(topic.id));
                        }
                    }
                }
                Ok(())
            }
            Edit::DeleteGroups { names, keep_offsets } => {
                for name in names {
                    let Some(group) = self.catalog.remembered_group(&name) else { continue };
                    let emptied = Group {
                        settings: None,
                        pop_topics: Default::default(),
                        ..Group::clone(group)
                    };
                    self.log(if keep_offsets {
                        Change::PutGroup(Arc::new(emptied))
                    } else {
                        Change::DeleteGroup(group.id)
                    });
                }
                Ok(())
            }
            Edit::Users(edits) => {
                let changes = changes_for(&edits, self.catalog.users(), &self.cx.config.access)?;
                changes.into_iter().for_each(|change| self.log(Change::User(change)));
                Ok(())
            }
            Edit::SetMode { group, topic, pop } => {
                self.catalog
                    .topics_named(&topic)
                    .first()
                    .ok_or_else(|| Refusal::no_topic(&topic))?;
                let (id, _) = self.ensure_group(&group)?;
                let mut group =
                    Group::clone(self.catalog.group_by_id(id).expect("it was just ensured"));
                if if pop {
                    group.pop_topics.insert(topic)
                } else {
                    group.pop_topics.remove(&topic)
                } {
                    self.log(Change::PutGroup(Arc::new(group)));
                }
                Ok(())
            }
        }
    }

    /// One client speaks for all its groups, so one that is refused must not keep the others out.
    pub(super) fn subscribe_all(
        &mut self,
        memberships: &mut Vec<Membership>,
    ) -> Result<(), Refusal> {
        let mut result = Ok(());
        memberships.retain(|membership| {
            self.subscribe(membership).map_err(|refusal| result = Err(refusal)).is_ok()
        });
        result
    }

    fn subscribe(&mut self, membership: &Membership) -> Result<(), Refusal> {
        let (group, retry_queues) = self.ensure_group(&membership.group)?;
        if !membership.broadcast && retry_queues > 0 {
            self.ensure_topic(
                BrokerId::default(),
                &names::retry_topic(&membership.group),
                TopicSettings::with_queues(retry_queues),
            )?;
        }
        for Interest { topic, expression, version, .. } in &membership.interests {
            let (since_ms, start) = match self.catalog.subscription(group, topic) {
                Some(logged) if logged.is_as_new_as(*version) => continue,
                Some(logged) => (logged.since_ms, logged.start),
                None => (self.cx.now.wall_ms, membership.start),
            };
            // Names that no topic has may be subscribed to, so they need a bound of their own.
            if self.catalog.topics_named(topic).is_empty()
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

    fn ensure_topic(
        &mut self,
        broker: BrokerId,
        name: &str,
        settings: TopicSettings,
    ) -> Result<(), Refusal> {
        match self.catalog.topic(broker, name) {
            Some(_) => Ok(()),
            None if self.catalog.topics_named(name).is_empty() => {
                self.edit_topic(None, name, &settings)
            }
            None => self.put_topic(broker, name, settings),
        }
    }

    fn edit_topic(
        &mut self,
        broker: Option<BrokerId>,
        name: &str,
        edits: &TopicSettings,
    ) -> Result<(), Refusal> {
        edits.attributes.check_edits()?;
        let made = self.catalog.topics_named(name);
        let deduplicates =
            Policy::of(&edits.attributes.clone().applied_to(None))?.deduplication.is_some();
        let brokers = match (made, broker) {
            ([topic], _) if topic.is_sole() || deduplicates => vec![topic.broker],
            ([], _) if names::is_group_topic(name) || deduplicates => {
                vec![self.cx.shape.home_of(name)]
            }
            _ if deduplicates => {
                return Err(Refusal::Invalid(format!(
                    "a topic that deduplicates has one broker name, and {name} has {}",
                    made.len()
                )));
            }
            (_, Some(broker)) => vec![broker],
            ([], None) => self.cx.shape.brokers().collect(),
            (made, None) => made.iter().map(|topic| topic.broker).collect(),
        };
        brokers.into_iter().try_for_each(|broker| {
            let current = self.catalog.topic(broker, name).map(|topic| &topic.settings.attributes);
            let attributes = edits.attributes.clone().applied_to(current);
            self.put_topic(broker, name, TopicSettings { attributes, ..edits.clone() })
        })
    }

    fn put_topic(
        &mut self,
        broker: BrokerId,
        name: &str,
        settings: TopicSettings,
    ) -> Result<(), Refusal> {
        names::check_topic(name)?;
        settings.validate()?;
        let policy = Policy::of(&settings.attributes)?;
        let topic = match self.catalog.topic(broker, name) {
            Some(topic) if topic.settings == settings => return Ok(()),
            Some(topic) => {
                let (names, version) =
                    (self.catalog.topics_named(name).len(), self.catalog.version());
                let growths =
                    topic.growths_to(settings.write_queue_nums, policy, names, version)?;
                Topic { settings, growths, ..Topic::clone(topic) }
            }
            None => {
                if self.catalog.topics_named(name).is_empty() {
                    let limit = self.cx.config.limits.topics;
                    within(self.catalog.topic_names().len(), limit, "topics")?;
                }
                self.catalog.new_topic(broker, name, settings, self.cx.shape, self.cx.now.wall_ms)
            }
        };
        self.log(Change::PutTopic(Arc::new(Topic { policy, ..topic })));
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
        let (id, pop_topics) = match self.catalog.remembered_group(name) {
            Some(group) => (group.id, group.pop_topics.clone()),
            None => {
                within(
                    self.catalog.remembered_groups().len(),
                    self.cx.config.limits.groups,
                    "groups",
                )?;
                (self.catalog.next_group_id(), Default::default())
            }
        };
        self.log(Change::PutGroup(Arc::new(Group {
            id,
            name: name.into(),
            settings: Some(settings),
            pop_topics,
        })));
        Ok(id)
    }

    pub(super) fn log(&mut self, change: Change) {
        self.catalog.apply(&change);
        self.shard.log_change(change, self.cx);
    }
}

pub(super) fn within(count: usize, limit: usize, what: &str) -> Result<(), Refusal> {
    if count < limit {
        return Ok(());
    }
    Err(Refusal::Forbidden(format!("the broker has reached its limit of {limit} {what}")))
}
