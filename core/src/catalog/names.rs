//! What topics and groups may be called, and the names that mean something.

use super::TopicSettings;
use crate::Config;
use crate::operation::{Quoted, Refusal};
pub(crate) use crate::wire::TEMPLATE_TOPIC;
use crate::wire::code::perm;

const RETRY_PREFIX: &str = "%RETRY%";
const DEAD_LETTER_PREFIX: &str = "%DLQ%";
const REPLY_SUFFIX: &str = "_REPLY_TOPIC";

pub(crate) const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

const MAX_TOPIC_BYTES: usize = 127;
const MAX_GROUP_TOPIC_BYTES: usize = 255;

/// RocketMQ keeps its own state in topics of these names, so no application has one.
const RESERVED_TOPICS: [&str; 7] = [
    TEMPLATE_TOPIC,
    "SCHEDULE_TOPIC_XXXX",
    "RMQ_SYS_TRANS_HALF_TOPIC",
    "RMQ_SYS_TRANS_OP_HALF_TOPIC",
    "TRANS_CHECK_MAX_TIME_TOPIC",
    "SELF_TEST_TOPIC",
    "OFFSET_MOVED_EVENT",
];

/// The topics of RocketMQ's own whose names do not depend on the cluster's.
pub(crate) fn system_topics<'a>() -> impl Iterator<Item = &'a str> {
    RESERVED_TOPICS.into_iter().chain(["BenchmarkTest", TRACE_TOPIC])
}

/// The topic through which a group's failed messages return.
pub fn retry_topic(group: &str) -> String {
    format!("{RETRY_PREFIX}{group}")
}

/// The topic of the messages that a group has given up on.
pub fn dead_letter_topic(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// The topic that a cluster's replies to requests are sent to.
pub fn reply_topic(cluster: &str) -> String {
    format!("{cluster}{REPLY_SUFFIX}")
}

/// The group whose retry topic this is.
pub fn retried_group(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX)
}

/// The group whose retries or dead letters a topic holds.
pub(crate) fn owning_group(topic: &str) -> Option<&str> {
    retried_group(topic).or_else(|| dead_letter_group(topic))
}

/// The group whose dead letters this topic has.
pub fn dead_letter_group(topic: &str) -> Option<&str> {
    topic.strip_prefix(DEAD_LETTER_PREFIX)
}

pub(crate) fn is_dead_letter_topic(topic: &str) -> bool {
    topic.starts_with(DEAD_LETTER_PREFIX)
}

pub(crate) fn is_retry_topic(topic: &str) -> bool {
    topic.starts_with(RETRY_PREFIX)
}

/// Whether the topic belongs to a group: its retries or its dead letters.
pub(crate) fn is_group_topic(topic: &str) -> bool {
    is_retry_topic(topic) || is_dead_letter_topic(topic)
}

/// Whether the group is one that RocketMQ's tools read with, and that nothing is owed to.
pub(crate) fn is_tool_group(group: &str) -> bool {
    ["TOOLS_CONSUMER", "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP"].contains(&group)
        || group.starts_with("CID_ONS")
        || group.starts_with("CID_RMQ_SYS_")
}

/// Checks the name of a topic that could be made or written to.
pub(crate) fn check_topic(name: &str) -> Result<(), Refusal> {
    if RESERVED_TOPICS.contains(&name) {
        return Err(Refusal::Forbidden(format!("the topic name {name} is reserved")));
    }
    check("topic", name, if is_group_topic(name) { MAX_GROUP_TOPIC_BYTES } else { MAX_TOPIC_BYTES })
}

pub(crate) fn check_group(name: &str) -> Result<(), Refusal> {
    check("group", name, MAX_GROUP_TOPIC_BYTES - RETRY_PREFIX.len())
}

fn check(what: &str, name: &str, max_bytes: usize) -> Result<(), Refusal> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"%|_-".contains(&byte);
    if (1..=max_bytes).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    let rule = format!("must be 1 to {max_bytes} letters, digits, %, |, _ or -");
    Err(Refusal::Invalid(format!("the {what} name {} {rule}", Quoted(name))))
}

/// The settings of a topic that has a route without anyone having made it. Those that can be
/// written to enter the catalog with their first message.
///
/// Every retry topic is among them: its route is how a consumer finds a broker to announce itself
/// to while its own topics do not exist yet.
pub(crate) fn implied_topic(name: &str, config: &Config) -> Option<TopicSettings> {
    let is_reply_topic = name.strip_suffix(REPLY_SUFFIX) == Some(&config.cluster_name);
    let queues = match name {
        TEMPLATE_TOPIC if config.auto_create_topics => {
            let perm = perm::READ | perm::WRITE | perm::INHERIT;
            return Some(TopicSettings { perm, ..TopicSettings::with_queues(8) });
        }
        "BenchmarkTest" => 1024,
        "SELF_TEST_TOPIC" | TRACE_TOPIC => 1,
        _ if name == config.cluster_name => 16,
        _ if name == config.broker_name || is_reply_topic => 1,
        _ if is_retry_topic(name) && config.auto_create_groups && check_topic(name).is_ok() => 1,
        _ => return None,
    };
    Some(TopicSettings::with_queues(queues))
}
