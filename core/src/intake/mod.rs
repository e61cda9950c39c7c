//! What a send goes through in either protocol, once its properties are in their stored form.

pub(crate) mod recall;
pub(crate) mod terms;

use std::time::Duration;

use bytes::{Bytes, BytesMut};

use crate::Config;
use crate::catalog::{TopicSettings, names};
use crate::message::{check_properties, with_properties};
use crate::operation::Refusal;
use crate::wire::properties;

pub(crate) const REGION: &str = "DefaultRegion";

/// What a message costs in memory on its way to the log, besides its bytes.
pub(crate) const MESSAGE_OVERHEAD_BYTES: usize = 384;

/// How many queues a topic gets from its first send, unless the producer says.
pub(crate) const DEFAULT_QUEUES: u16 = 4;

/// How long a send may wait for room. A Java client gives up on one after 3 s.
pub(crate) const MAX_PAUSE: Duration = Duration::from_secs(2);

pub(crate) fn check_body_len(len: usize, config: &Config) -> Result<(), Refusal> {
    match config.limits.message_bytes {
        _ if len == 0 => Err(Refusal::BadMessage("the message's body is empty".into())),
        limit if len > limit => {
            Err(Refusal::BadMessage(format!("a body of {len} bytes is over the limit of {limit}")))
        }
        _ => Ok(()),
    }
}

/// Appends the properties that the broker gives every single message.
#[inline]
pub(crate) fn put_brokers_properties(out: &mut BytesMut, config: &Config) {
    properties::put(out, "CLUSTER", &config.cluster_name);
    properties::put(out, "MSG_REGION", REGION);
    properties::put(out, "TRACE_ON", "true");
}

/// A timer's properties, with those by which RocketMQ's tools know where it is going.
pub(crate) fn with_destination(sent: &[u8], topic: &str, queue_id: u16) -> Result<Bytes, Refusal> {
    check_properties(sent)?;
    let mut digits = itoa::Buffer::new();
    let queue_id = digits.format(queue_id).as_bytes();
    Ok(with_properties(sent, &[("REAL_TOPIC", topic.as_bytes()), ("REAL_QID", queue_id)]))
}

/// The settings with which a send makes a topic that does not exist. Those that the producer
/// `wishes` for count only for an ordinary topic, and only if sends may make those.
pub(crate) fn settings_for_new(
    name: &str,
    wishes: Option<TopicSettings>,
    config: &Config,
) -> Result<TopicSettings, Refusal> {
    names::check_topic(name)?;
    let for_dead_letters = names::is_dead_letter_topic(name).then(|| TopicSettings::with_queues(1));
    for_dead_letters
        .or_else(|| names::implied_topic(name, config))
        .or(wishes.filter(|_| config.auto_create_topics))
        .ok_or_else(|| Refusal::no_topic(name))
}
