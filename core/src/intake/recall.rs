//! The handle by which a timer is taken back.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use crate::context::Context;
use crate::operation::{Delay, RecallTimer, Refusal};

/// RocketMQ's five words, from which clients read the broker's name. The locator is added as a sixth.
#[derive(Debug)]
pub(crate) struct Handle(String);

impl Handle {
    pub(crate) fn new(
        topic: &str,
        broker: &str,
        delay: Option<Delay>,
        now_ms: i64,
        unique_key: &[u8],
    ) -> Self {
        let due_ms = match delay {
            Some(Delay::UntilMs(at_ms)) => at_ms,
            Some(Delay::For(wait)) => now_ms + wait.as_millis() as i64,
            None => now_ms,
        };
        Self(format!("v1 {topic} {broker} {due_ms} {}", String::from_utf8_lossy(unique_key)))
    }

    pub(crate) fn encode(&self, locator: u64) -> String {
        BASE64_URL_SAFE.encode(format!("{} {locator}", self.0))
    }

    /// The timer of a topic that a handle names, and its shard.
    pub(crate) fn decode(
        text: &str,
        name: &str,
        cx: &Context,
    ) -> Result<(u8, RecallTimer), Refusal> {
        cx.catalog.topics_named(name).first().ok_or_else(|| Refusal::no_topic(name))?;
        let decoded = BASE64_URL_SAFE.decode(text).unwrap_or_default();
        let decoded = String::from_utf8_lossy(&decoded);
        let words = || {
            let (broker, rest) = decoded.strip_prefix(&format!("v1 {name} "))?.split_once(' ')?;
            let topic = cx.catalog.topic(cx.broker_named(broker)?, name)?;
            let (_due_ms, rest) = rest.split_once(' ')?;
            let (unique_key, locator) = rest.rsplit_once(' ')?;
            let (locator, unique_key) = (locator.parse().ok()?, unique_key.into());
            Some((topic.shard, RecallTimer { locator, topic: topic.id, unique_key }))
        };
        words().ok_or_else(|| {
            Refusal::BadHandle("the handle is not one that this broker gave for this topic".into())
        })
    }
}
