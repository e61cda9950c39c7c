//! Topics, groups and subscriptions. Shard 0 logs every [`Change`], and each worker keeps a copy
//! that it updates with the same changes in the same order.

mod growth;
pub(crate) mod names;
mod policy;
mod roster;
mod settings;
mod shape;
mod tuning;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use growth::Growth;
pub(crate) use policy::Policy;
pub(crate) use roster::Roster;
pub(crate) use settings::{Attributes, GroupSettings, TopicSettings};
pub(crate) use tuning::{PERMISSION_KEY, Tuning};

pub(crate) use shape::{BrokerId, CATALOG_SHARD, Shape};
use smallvec::SmallVec;

use crate::Map;
use crate::access::{UserChange, Users};
use crate::filter::Expression;

/// Names a topic in the log. A topic that is deleted and made again gets a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TopicId(pub(crate) u32);

/// Names a consumer group in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct GroupId(pub(crate) u32);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) id: TopicId,
    pub(crate) name: Arc<str>,
    pub(crate) shard: u8,
    pub(crate) created_ms: i64,
    pub(crate) settings: TopicSettings,
    /// What its attributes say.
    pub(crate) policy: Policy,
    /// The name that has it. Other names may have a topic of the same name, with queues of its own.
    #[serde(default)]
    pub(crate) broker: BrokerId,
    /// The raises of its number of queues that readers must keep in order.
    #[serde(default)]
    pub(crate) growths: Vec<Growth>,
}

impl Topic {
    /// Whether no other broker name may have a topic of this name, so that it serves them all.
    pub(crate) fn is_sole(&self) -> bool {
        self.policy.deduplication.is_some() || names::is_group_topic(&self.name)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) name: Arc<str>,
    /// `None` once it was deleted with its offsets kept, which it gets back if it is made again.
    pub(crate) settings: Option<GroupSettings>,
    /// The topics that its members are told to pop, if they ask.
    pub(crate) pop_topics: std::collections::BTreeSet<String>,
}

impl Group {
    pub(crate) fn exists(&self) -> bool {
        self.settings.is_some()
    }
}

/// What a group asked of a topic, which need not exist yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    /// When the group first subscribed, and where it then wanted to start.
    pub(crate) since_ms: i64,
    pub(crate) start: Start,
    /// The newest filter of any member, for pulls that come after a restart and before a heartbeat.
    pub(crate) expression: Expression,
    pub(crate) version: i64,
}

impl Subscription {
    /// A version is a time: in nanoseconds from Go clients, and in milliseconds from all others.
    pub(crate) fn is_as_new_as(&self, version: i64) -> bool {
        let in_ms = |time: i64| if time > 10_i64.pow(15) { time / 1_000_000 } else { time };
        in_ms(self.version) >= in_ms(version)
    }
}

/// Where a group that has no offset wants to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Start {
    First,
    Last,
    /// At a time that only the client knows.
    Timestamp,
    /// The client does not say, or says what it may not mean.
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub(crate) enum Change {
    PutTopic(Arc<Topic>),
    DeleteTopic(TopicId),
    PutGroup(Arc<Group>),
    /// Forgets the group together with its offsets.
    DeleteGroup(GroupId),
    Subscribe {
        group: GroupId,
        topic: Arc<str>,
        subscription: Arc<Subscription>,
    },
    User(UserChange),
    Roster(Arc<Roster>),
    Tune(Arc<Tuning>),
    PutValue((String, String), Option<String>),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    /// How many changes there have been.
    version: u64,
    topics: Registry<TopicId, Topic>,
    groups: Registry<GroupId, Group>,
    /// By the topic's name.
    subscriptions: Map<Arc<str>, Map<GroupId, Arc<Subscription>>>,
    /// How many topics users have made, which deals the next to a shard.
    user_topics_made: u32,
    #[serde(default)]
    users: Users,
    /// Each in the order of the broker names. A name in place saves a send a cache miss.
    #[serde(skip)]
    topics_by_name: Map<SmallVec<u8, 40>, SmallVec<Arc<Topic>, 1>>,
    #[serde(skip)]
    groups_by_name: Map<Arc<str>, Arc<Group>>,
    #[serde(default)]
    tuning: Arc<Tuning>,
    /// What tools keep in the name server, by namespace and key.
    #[serde(default)]
    values: Map<(String, String), String>,
    #[serde(default)]
    roster: Arc<Roster>,
}

impl Catalog {
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub(crate) fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    pub(crate) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(crate) fn values(&self) -> &Map<(String, String), String> {
        &self.values
    }

    /// The topic that a request to this broker name means.
    #[inline]
    pub(crate) fn topic(&self, broker: BrokerId, name: &str) -> Option<&Arc<Topic>> {
        self.topics_named(name).iter().find(|topic| topic.broker == broker || topic.is_sole())
    }

    /// The topic under each broker name that has it.
    #[inline]
    pub(crate) fn topics_named(&self, name: &str) -> &[Arc<Topic>] {
        self.topics_by_name.get(name.as_bytes()).map_or(&[], |topics| topics)
    }

    pub(crate) fn topic_names(&self) -> impl ExactSizeIterator<Item = &Arc<str>> {
        self.topics_by_name.values().map(|topics| &topics[0].name)
    }

    pub(crate) fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.by_id.get(&id)
    }

    pub(crate) fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.by_id.values()
    }

    /// A group that exists.
    pub(crate) fn group(&self, name: &str) -> Option<&Arc<Group>> {
        self.remembered_group(name).filter(|group| group.exists())
    }

    /// A group that exists, or whose offsets were kept.
    pub(crate) fn remembered_group(&self, name: &str) -> Option<&Arc<Group>> {
        self.groups_by_name.get(name)
    }

    pub(crate) fn group_by_id(&self, id: GroupId) -> Option<&Arc<Group>> {
        self.groups.by_id.get(&id)
    }

    /// A group that exists and is no tool's, so that messages are owed to it.
    pub(crate) fn application_group(&self, id: GroupId) -> Option<&Group> {
        let group = self.group_by_id(id)?;
        (group.exists() && !names::is_tool_group(&group.name)).then_some(group)
    }

    pub(crate) fn remembered_groups(&self) -> impl ExactSizeIterator<Item = &Arc<Group>> {
        self.groups.by_id.values()
    }

    pub(crate) fn subscription(&self, group: GroupId, topic: &str) -> Option<&Arc<Subscription>> {
        self.subscriptions.get(topic)?.get(&group)
    }

    pub(crate) fn subscribers(&self, topic: &str) -> impl Iterator<Item = GroupId> {
        self.subscriptions.get(topic).into_iter().flat_map(Map::keys).copied()
    }

    #[inline]
    pub(crate) fn users(&self) -> &Users {
        &self.users
    }

    /// How many topic names have subscribers.
    pub(crate) fn subscribed_topics(&self) -> usize {
        self.subscriptions.len()
    }

    /// A topic that is not in the catalog yet, with its id and shard chosen.
    pub(crate) fn new_topic(
        &self,
        broker: BrokerId,
        name: &str,
        settings: TopicSettings,
        shape: Shape,
        now_ms: i64,
    ) -> Topic {
        let id = TopicId(self.topics.made + 1);
        // Retry topics alternate with users' topics, and must not leave those all on one shard.
        let turn = if names::is_group_topic(name) { id.0 } else { self.user_topics_made };
        let shards = shape.shards_of(broker);
        let shard = (u32::from(shards.start) + turn % shards.len() as u32) as u8;
        Topic {
            id,
            broker,
            name: name.into(),
            shard,
            created_ms: now_ms,
            settings,
            policy: Policy::default(),
            growths: Vec::new(),
        }
    }

    /// The id of the group of this name, or else one that no group has, and that owns nothing.
    pub(crate) fn group_id_for(&self, name: &str) -> GroupId {
        self.remembered_group(name).map_or(GroupId(0), |group| group.id)
    }

    pub(crate) fn next_group_id(&self) -> GroupId {
        GroupId(self.groups.made + 1)
    }

    /// The one shard that a change, not yet applied, concerns. `None` if it may concern any.
    pub(crate) fn shard_touched_by(&self, change: &Change) -> Option<u8> {
        match change {
            Change::PutTopic(topic) => Some(topic.shard),
            Change::DeleteTopic(id) => Some(self.topic_by_id(*id)?.shard),
            _ => None,
        }
    }

    pub(crate) fn apply(&mut self, change: &Change) {
        self.version += 1;
        match change {
            Change::PutTopic(topic) => {
                let is_new = self.topics_named(&topic.name).is_empty();
                self.user_topics_made += u32::from(is_new && !names::is_group_topic(&topic.name));
                self.topics.put(topic.id, topic);
                self.index_topic(topic.clone());
            }
            Change::DeleteTopic(id) => {
                if let Some(topic) = self.topics.by_id.swap_remove(id) {
                    let named = &mut self.topics_by_name[topic.name.as_bytes()];
                    named.retain(|other| other.id != *id);
                    if named.is_empty() {
                        self.topics_by_name.swap_remove(topic.name.as_bytes());
                        self.subscriptions.swap_remove(&topic.name);
                    }
                }
            }
            Change::PutGroup(group) => {
                self.groups.put(group.id, group);
                self.groups_by_name.insert(group.name.clone(), group.clone());
            }
            Change::DeleteGroup(id) => {
                if let Some(group) = self.groups.by_id.swap_remove(id) {
                    self.groups_by_name.swap_remove(&group.name);
                }
                self.subscriptions.retain(|_, groups| {
                    groups.swap_remove(id);
                    !groups.is_empty()
                });
            }
            Change::Roster(roster) => self.roster = roster.clone(),
            Change::Tune(tuning) => self.tuning = tuning.clone(),
            Change::PutValue(key, Some(value)) => {
                _ = self.values.insert(key.clone(), value.clone())
            }
            Change::PutValue(key, None) => _ = self.values.swap_remove(key),
            Change::User((name, Some(user))) => _ = self.users.insert(name.clone(), user.clone()),
            Change::User((name, None)) => _ = self.users.remove(name),
            Change::Subscribe { group, topic, subscription } => {
                self.subscriptions
                    .entry(topic.clone())
                    .or_default()
                    .insert(*group, subscription.clone());
            }
        }
    }

    /// Restores the look-up by name, which is not stored.
    pub(crate) fn index_names(&mut self) {
        self.topics().cloned().collect::<Vec<_>>().into_iter().for_each(|it| self.index_topic(it));
        self.groups_by_name =
            self.remembered_groups().map(|group| (group.name.clone(), group.clone())).collect();
    }

    fn index_topic(&mut self, topic: Arc<Topic>) {
        let named = self.topics_by_name.entry(topic.name.as_bytes().into()).or_default();
        match named.binary_search_by_key(&topic.broker, |other| other.broker) {
            Ok(at) => named[at] = topic,
            Err(at) => named.insert(at, topic),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Registry<Id: std::hash::Hash + Eq, T> {
    /// How many there have ever been, which is the highest id.
    made: u32,
    by_id: Map<Id, Arc<T>>,
}

impl<Id: std::hash::Hash + Eq, T> Default for Registry<Id, T> {
    fn default() -> Self {
        Self { made: 0, by_id: Map::default() }
    }
}

impl<Id: std::hash::Hash + Eq, T> Registry<Id, T> {
    fn put(&mut self, id: Id, value: &Arc<T>) {
        self.made += u32::from(self.by_id.insert(id, value.clone()).is_none());
    }
}
