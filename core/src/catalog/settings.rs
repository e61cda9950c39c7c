//! What administrators set on topics and groups. These are both stored and shown as RocketMQ's
//! JSON, so a field may only be added at the end.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::{MAX_DELAY, MAX_QUEUES};
use crate::operation::Refusal;
use crate::wire::code::perm;

const MAX_ATTRIBUTE_BYTES: usize = 4096;
const MAX_RETRY_STEPS: usize = 256;
const UNSUPPORTED_ATTRIBUTES: [&str; 2] = ["lite.topic.expiration", "lite.sub.wildcard"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TopicSettings {
    pub(crate) read_queue_nums: u16,
    pub(crate) write_queue_nums: u16,
    pub(crate) perm: u8,
    pub(crate) topic_sys_flag: i32,
    pub(crate) order: bool,
    pub(crate) attributes: Attributes,
}

impl TopicSettings {
    /// A readable and writable topic.
    pub(crate) fn with_queues(queues: u16) -> Self {
        Self {
            read_queue_nums: queues,
            write_queue_nums: queues,
            perm: perm::READ | perm::WRITE,
            topic_sys_flag: 0,
            order: false,
            attributes: Attributes::default(),
        }
    }

    /// How many queues can be named, to read or to write.
    pub(crate) fn queues(&self) -> u16 {
        self.read_queue_nums.max(self.write_queue_nums)
    }

    pub(crate) fn validate(&self) -> Result<(), Refusal> {
        if self.queues() > MAX_QUEUES {
            return Err(Refusal::Invalid(format!("a topic has at most {MAX_QUEUES} queues")));
        }
        if self.perm > perm::READ | perm::WRITE | perm::INHERIT {
            return Err(Refusal::Invalid(format!("{} is not a permission from 0 to 7", self.perm)));
        }
        self.attributes.validate()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct GroupSettings {
    pub(crate) consume_enable: bool,
    consume_from_min_enable: bool,
    pub(crate) consume_broadcast_enable: bool,
    pub(crate) consume_message_orderly: bool,
    pub(crate) retry_queue_nums: u16,
    pub(crate) retry_max_times: i32,
    group_retry_policy: RetryPolicy,
    broker_id: i64,
    which_broker_when_consume_slowly: i64,
    pub(crate) notify_consumer_ids_changed_enable: bool,
    group_sys_flag: i32,
    consume_timeout_minute: i32,
    pub(crate) attributes: Attributes,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            consume_enable: true,
            consume_from_min_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: false,
            retry_queue_nums: 1,
            retry_max_times: 16,
            group_retry_policy: RetryPolicy::default(),
            broker_id: 0,
            which_broker_when_consume_slowly: 1,
            notify_consumer_ids_changed_enable: true,
            group_sys_flag: 0,
            consume_timeout_minute: 15,
            attributes: Attributes::default(),
        }
    }
}

impl GroupSettings {
    /// The wait after this many retries, if the group has a policy of its own. A list is read as the
    /// delay levels are, from its third step.
    pub(crate) fn back_off(&self, retries: u32) -> Option<Duration> {
        self.back_off_from(2, retries)
    }

    /// The same, with a list read from the step with this index.
    pub(crate) fn back_off_from(&self, first_step: usize, retries: u32) -> Option<Duration> {
        let policy = &self.group_retry_policy;
        let ms = match (policy.kind, &policy.exponential_retry_policy) {
            (RetryKind::Customized, _) => {
                let steps = &policy.customized_retry_policy.as_ref()?.next;
                *steps.get(first_step + retries as usize).or(steps.last())?
            }
            (RetryKind::Exponential, curve) => {
                let RetryCurve { initial, max, multiplier } = curve.clone().unwrap_or_default();
                initial.saturating_mul(multiplier.saturating_pow(retries)).min(max)
            }
        };
        Some(Duration::from_millis(ms).min(MAX_DELAY))
    }
    pub(crate) fn validate(&self) -> Result<(), Refusal> {
        let steps = self.group_retry_policy.customized_retry_policy.as_ref();
        if steps.is_some_and(|steps| steps.next.len() > MAX_RETRY_STEPS) {
            return Err(Refusal::Invalid(format!(
                "a retry policy has at most {MAX_RETRY_STEPS} steps"
            )));
        }
        TopicSettings::with_queues(self.retry_queue_nums).validate()?;
        self.attributes.validate()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RetryPolicy {
    #[serde(rename = "type")]
    kind: RetryKind,
    customized_retry_policy: Option<RetrySteps>,
    exponential_retry_policy: Option<RetryCurve>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum RetryKind {
    #[default]
    Customized,
    Exponential,
}

/// Delays in milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct RetrySteps {
    next: Vec<u64>,
}

/// Delays in milliseconds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RetryCurve {
    initial: u64,
    max: u64,
    multiplier: u64,
}

impl Default for RetryCurve {
    fn default() -> Self {
        Self { initial: 5000, max: 2 * 3600 * 1000, multiplier: 2 }
    }
}

/// Free-form settings. In a request they are edits: `+key` sets a value, and `-key` removes it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attributes(BTreeMap<String, String>);

impl Attributes {
    /// Reads edits written as `+key=value,-key`.
    pub(crate) fn parse_edits(text: &str) -> Self {
        let edits = text.split(',').map(str::trim).filter(|edit| !edit.is_empty());
        let pairs = edits.map(|edit| edit.split_once('=').unwrap_or((edit, "")));
        Self(pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Refuses edits that ask for what Gantry does not do.
    pub(crate) fn check_edits(&self) -> Result<(), Refusal> {
        let mut keys = self.0.keys().map(|key| key.trim_start_matches('+'));
        match keys.find(|key| UNSUPPORTED_ATTRIBUTES.contains(key)) {
            Some(key) => Err(Refusal::Unsupported(format!("the attribute {key} is not supported"))),
            None => Ok(()),
        }
    }

    /// The result of taking `self` as edits to `current`.
    pub(crate) fn applied_to(self, current: Option<&Self>) -> Self {
        let mut edited = current.cloned().unwrap_or_default();
        for (key, value) in self.0 {
            match key.strip_prefix('-') {
                Some(key) => edited.0.remove(key),
                None => edited.0.insert(key.strip_prefix('+').unwrap_or(&key).into(), value),
            };
        }
        edited
    }

    fn validate(&self) -> Result<(), Refusal> {
        let len: usize = self.0.iter().map(|(key, value)| key.len() + value.len() + 2).sum();
        if len > MAX_ATTRIBUTE_BYTES {
            return Err(Refusal::Invalid(format!(
                "attributes are limited to {MAX_ATTRIBUTE_BYTES} bytes"
            )));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_that_would_do_nothing_can_be_removed_but_not_set() {
        assert!(Attributes::parse_edits("+lite.topic.expiration=10").check_edits().is_err());
        assert!(Attributes::parse_edits("-lite.topic.expiration,+a=b").check_edits().is_ok());
    }
}
