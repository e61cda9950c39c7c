//! Making, showing and deleting topics and groups.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::exchange::{Exchange, Handled};
use crate::Map;
use crate::catalog::{Attributes, Group, GroupSettings, TopicSettings, names};
use crate::operation::{Edit, Refusal};
use crate::wire::body::to_json;
use crate::wire::code::request;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TopicConfig<'a> {
    topic_name: &'a str,
    topic_filter_type: &'static str,
    #[serde(flatten)]
    settings: &'a TopicSettings,
}

impl<'a> TopicConfig<'a> {
    pub(super) fn new(topic_name: &'a str, settings: &'a TopicSettings) -> Self {
        Self { topic_name, topic_filter_type: "SINGLE_TAG", settings }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GroupConfig {
    pub(super) group_name: String,
    #[serde(flatten)]
    settings: GroupSettings,
}

impl GroupConfig {
    fn of(group: &Group) -> Option<Self> {
        Some(Self { group_name: group.name.to_string(), settings: group.settings.clone()? })
    }
}

/// The body of a request to delete many topics or many groups.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Deletion {
    pub(super) topic_list: Vec<String>,
    pub(super) group_name_list: Vec<String>,
    clean_offset: bool,
}

impl Exchange<'_> {
    pub(super) fn put_topic(&mut self) -> Handled {
        let frame = self.frame;
        let name = frame.text("topic")?;
        names::check_topic(&name).map_err(|refusal| Refusal::Invalid(refusal.to_string()))?;
        let settings = TopicSettings {
            read_queue_nums: frame.number("readQueueNums")?,
            write_queue_nums: frame.number("writeQueueNums")?,
            perm: frame.number("perm")?,
            topic_sys_flag: frame.optional_number("topicSysFlag")?.unwrap_or(0),
            order: frame.field("order").is_some_and(|order| order.is_true()),
            attributes: Attributes::parse_edits(&frame.text("attributes").unwrap_or_default()),
        };
        self.edit(Edit::PutTopic(Some(self.connection.broker), name.into(), settings))
    }

    pub(super) fn show_topic(&mut self) -> Handled {
        let name = self.frame.text("topic")?;
        let settings = self.topic_settings(&name)?;
        self.succeed(&to_json(&TopicConfig::new(&name, &settings)))
    }

    pub(super) fn show_topics(&mut self) -> Handled {
        let topics = self
            .cx
            .catalog
            .topics()
            .filter(|topic| topic.broker == self.connection.broker)
            .map(|topic| (&*topic.name, TopicConfig::new(&topic.name, &topic.settings)));
        let json = self.versioned("topicConfigTable", topics.collect());
        self.succeed(&json)
    }

    pub(super) fn delete_topics(&mut self) -> Handled {
        let names = match self.frame.head.code {
            request::DELETE_TOPIC => vec![self.frame.text("topic")?.into()],
            _ => self.body::<Deletion>()?.topic_list,
        };
        self.edit(Edit::DeleteTopics(Some(self.connection.broker), names))
    }

    pub(super) fn put_group(&mut self) -> Handled {
        let GroupConfig { group_name, settings } = self.body()?;
        self.edit(Edit::PutGroup(group_name, settings))
    }

    pub(super) fn show_group(&mut self) -> Handled {
        let name = self.frame.text("group")?;
        let config = self.cx.catalog.group(&name).and_then(|group| GroupConfig::of(group));
        self.succeed(&to_json(&config.ok_or_else(|| Refusal::no_group(&name))?))
    }

    pub(super) fn show_groups(&mut self) -> Handled {
        let groups = self
            .cx
            .catalog
            .remembered_groups()
            .filter_map(|group| Some((&*group.name, GroupConfig::of(group)?)));
        let json = self.versioned("subscriptionGroupTable", groups.collect());
        self.succeed(&json)
    }

    pub(super) fn delete_groups(&mut self) -> Handled {
        let frame = self.frame;
        let (names, clean_offsets) = if frame.head.code == request::DELETE_GROUP {
            let clean = frame.field("cleanOffset").or(frame.field("removeOffset"));
            (vec![frame.text("groupName")?.into()], clean.is_some_and(|flag| flag.is_true()))
        } else {
            let deletion: Deletion = self.body()?;
            (deletion.group_name_list, deletion.clean_offset)
        };
        self.edit(Edit::DeleteGroups { names, keep_offsets: !clean_offsets })
    }

    /// A table of settings with the catalog's version.
    fn versioned<T: Serialize>(&self, member: &str, table: Map<&str, T>) -> Vec<u8> {
        let version =
            json!({ "counter": self.cx.catalog.version(), "stateVersion": 0, "timestamp": 0 });
        to_json(&json!({ member: table, "dataVersion": version }))
    }
}
