//! Taking a timer back, by the handle that its send was given.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use super::exchange::{Exchange, Handled};
use super::pending::Awaits;
use crate::operation::{Delay, RecallTimer, Refusal, ShardOp};

/// RocketMQ's five words, from which clients read the broker's name. The locator is added as a sixth.
#[derive(Debug)]
pub(super) struct Handle(String);

impl Handle {
    pub(super) fn new(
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

    pub(super) fn encode(&self, locator: u64) -> String {
        BASE64_URL_SAFE.encode(format!("{} {locator}", self.0))
    }
}

impl Exchange<'_> {
    pub(super) fn recall(&mut self) -> Handled {
        let name = self.frame.text("topic")?;
        let topic = self.topic(&name).ok_or_else(|| Refusal::no_topic(&name))?;
        let decoded =
            BASE64_URL_SAFE.decode(&*self.frame.text("recallHandle")?).unwrap_or_default();
        let (decoded, expected) =
            (String::from_utf8_lossy(&decoded), format!("v1 {name} {} ", self.broker_name()));
        let words = || {
            let (_due_ms, rest) = decoded.strip_prefix(&expected)?.split_once(' ')?;
            let (unique_key, locator) = rest.rsplit_once(' ')?;
            Some(RecallTimer {
                locator: locator.parse().ok()?,
                topic: topic.id,
                unique_key: unique_key.into(),
            })
        };
        let recall = words().ok_or(Refusal::BadHandle(
            "the handle is not one that this broker gave for this topic".into(),
        ))?;
        let shard = topic.shard;
        let caller = self.caller(Awaits::Recall(recall.unique_key.as_str().into()));
        self.cx.post.ask_shard(shard, ShardOp::Recall(caller, Box::new(recall)));
        Ok(())
    }
}
