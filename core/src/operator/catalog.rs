//! Topics and groups, as this worker's copy of the catalog has them.

use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Page;
use crate::catalog::{Attributes, TopicSettings, names};
use crate::context::Context;
use crate::operation::{Edit, Quoted, Refusal};
use crate::wire::code::perm;

/// How many of a topic's groups are named.
const MAX_SUBSCRIBERS: usize = 256;

/// Which names a page is to have.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// Only those that sort after this.
    pub after: String,
    /// Only those with this in them, in any letter case.
    pub containing: String,
    /// Also the topics of groups' retries and dead letters.
    pub with_group_topics: bool,
    /// How many at most.
    pub limit: usize,
}

impl Listing {
    pub(super) fn topics(&self, part: Range<usize>, cx: &Context) -> Page<TopicInfo, String> {
        let all = cx.catalog.topic_names().skip(part.start).take(part.len()).map(|name| &**name);
        let wanted = all.filter(|name| self.with_group_topics || !names::is_group_topic(name));
        self.page(wanted, |name| TopicInfo::of(name, cx))
    }

    pub(super) fn groups(&self, cx: &Context) -> Page<GroupInfo, String> {
        let existing = cx.catalog.remembered_groups().filter(|group| group.exists());
        self.page(existing.map(|group| &*group.name), |name| GroupInfo::of(name, cx))
    }

    /// The catalog is not sorted, so this is one pass that keeps the first names that it has seen.
    fn page<'a, T>(
        &self,
        names: impl Iterator<Item = &'a str>,
        describe: impl Fn(&str) -> Result<T, Refusal>,
    ) -> Page<T, String> {
        let (part, mut first) = (self.containing.as_bytes(), BinaryHeap::<&str>::new());
        let contains = |name: &str| {
            part.is_empty()
                || name.as_bytes().windows(part.len()).any(|it| it.eq_ignore_ascii_case(part))
        };
        for name in names {
            let is_early = first.len() <= self.limit || first.peek().is_some_and(|it| name < *it);
            if is_early && name > self.after.as_str() && contains(name) {
                first.push(name);
                if first.len() > self.limit + 1 {
                    first.pop();
                }
            }
        }
        let has_more = first.len() > self.limit && first.pop().is_some();
        let first = first.into_sorted_vec();
        Page {
            next: first.last().filter(|_| has_more).map(ToString::to_string),
            items: first.into_iter().filter_map(|name| describe(name).ok()).collect(),
        }
    }
}

/// A topic's settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// When it was made.
    pub created_ms: i64,
    /// Whether it may be consumed, under any broker name.
    pub readable: bool,
    /// Whether it takes sends, under any broker name.
    pub writable: bool,
    /// Its attributes.
    pub attributes: BTreeMap<String, String>,
    /// Each broker name that has it.
    pub placements: Vec<Placement>,
    /// The first 256 groups that have subscribed to it.
    pub groups: Vec<String>,
}

/// A topic under one broker name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Placement {
    /// The broker name.
    pub broker: String,
    /// The shard to ask about it.
    pub shard: u8,
    /// How many queues consumers are told of.
    pub read_queues: u16,
    /// How many queues producers are told of.
    pub write_queues: u16,
}

impl TopicInfo {
    pub(super) fn of(name: &str, cx: &Context) -> Result<Self, Refusal> {
        let made = cx.catalog.topics_named(name);
        let first = made.first().ok_or_else(|| Refusal::no_topic(name))?;
        let may = |bit: u8| made.iter().any(|topic| topic.settings.perm & bit != 0);
        let attributes = first.settings.attributes.iter();
        let placements = made.iter().map(|topic| Placement {
            broker: cx.broker_name(topic.broker).into(),
            shard: topic.shard,
            read_queues: topic.settings.read_queue_nums,
            write_queues: topic.settings.write_queue_nums,
        });
        let groups = cx.catalog.subscribers(name).filter_map(|id| cx.catalog.group_by_id(id));
        let groups = groups.filter(|group| group.exists()).take(MAX_SUBSCRIBERS);
        Ok(Self {
            name: name.into(),
            created_ms: first.created_ms,
            readable: may(perm::READ),
            writable: may(perm::WRITE),
            attributes: attributes.map(|(key, value)| (key.into(), value.into())).collect(),
            placements: placements.collect(),
            groups: groups.map(|group| group.name.to_string()).collect(),
        })
    }
}

/// A consumer group's settings.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// Whether its pulls and pops are refused.
    pub paused: bool,
    /// Retries before a dead letter, where the client names no number.
    pub max_retries: i32,
    /// Whether its members have subscribed to its retry topic.
    pub reads_retries: bool,
}

impl GroupInfo {
    pub(super) fn of(name: &str, cx: &Context) -> Result<Self, Refusal> {
        let group = cx.catalog.group(name).ok_or_else(|| Refusal::no_group(name))?;
        let settings = group.settings.as_ref().expect("the group exists");
        Ok(Self {
            name: name.into(),
            paused: !settings.consume_enable,
            max_retries: settings.retry_max_times,
            reads_retries: cx.catalog.subscription(group.id, &names::retry_topic(name)).is_some(),
        })
    }
}

/// A change of the catalog. What is `None` stays as it is.
#[derive(Debug, Clone)]
pub enum Alteration {
    /// Makes a topic, or changes it.
    Topic {
        /// Its name.
        name: String,
        /// The shard that has the part to change, or `None` to make the topic.
        shard: Option<u8>,
        /// Its queues under each broker name.
        queues: Option<u16>,
        /// Whether it may be consumed.
        readable: Option<bool>,
        /// Whether it takes sends.
        writable: Option<bool>,
        /// Edits, as `+key=value,-key`.
        attributes: String,
    },
    /// Makes a group, or changes it.
    Group {
        /// Its name.
        name: String,
        /// Whether its pulls and pops are refused.
        paused: Option<bool>,
        /// Retries before a dead letter.
        max_retries: Option<u16>,
    },
    /// Deletes a topic with its messages.
    DeleteTopic(String),
    /// Deletes a group with its offsets.
    DeleteGroup(String),
}

impl Alteration {
    pub(super) fn edit(self, cx: &Context) -> Result<Edit, Refusal> {
        Ok(match self {
            Self::Topic { name, shard, queues, readable, writable, attributes } => {
                let made = cx.catalog.topics_named(&name);
                let current = made.iter().find(|topic| Some(topic.shard) == shard);
                let mut settings = match (current, shard) {
                    (Some(topic), _) => topic.settings.clone(),
                    (None, Some(_)) => return Err(Refusal::no_topic(&name)),
                    (None, None) if made.is_empty() => {
                        TopicSettings::with_queues(crate::client::calls::NEW_TOPIC_QUEUES)
                    }
                    (None, None) => {
                        let problem = format!("the topic {} exists already", Quoted(&name));
                        return Err(Refusal::BadHandle(problem));
                    }
                };
                if let Some(queues) = queues {
                    (settings.read_queue_nums, settings.write_queue_nums) = (queues, queues);
                }
                for (bit, wanted) in [(perm::READ, readable), (perm::WRITE, writable)] {
                    match wanted {
                        Some(true) => settings.perm |= bit,
                        Some(false) => settings.perm &= !bit,
                        None => {}
                    }
                }
                settings.attributes = Attributes::parse_edits(&attributes);
                Edit::PutTopic(current.map(|topic| topic.broker), name, settings)
            }
            Self::Group { name, paused, max_retries } => {
                let current = cx.catalog.group(&name).and_then(|group| group.settings.clone());
                let mut settings = current.unwrap_or_default();
                settings.consume_enable = paused.map_or(settings.consume_enable, |paused| !paused);
                settings.retry_max_times = max_retries.map_or(settings.retry_max_times, i32::from);
                Edit::PutGroup(name, settings)
            }
            Self::DeleteTopic(name) => Edit::DeleteTopics(None, vec![name]),
            Self::DeleteGroup(name) => {
                Edit::DeleteGroups { names: vec![name], keep_offsets: false }
            }
        })
    }
}
