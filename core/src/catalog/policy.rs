//! The attributes of a topic that the broker acts on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Attributes;
use crate::operation::{Quoted, Refusal};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Policy {
    /// In place of the broker's retention.
    pub(crate) retention: Option<Duration>,
    /// Messages expire early while the topic is larger than this.
    pub(crate) retention_bytes: Option<u64>,
    /// How long a send is remembered, so that its repeat is not stored.
    pub(crate) deduplication: Option<Duration>,
    /// Added queues keep each key's order, if every producer sees them within this time.
    #[serde(default)]
    pub(crate) ordered_growth: Option<Duration>,
}

impl Policy {
    pub(crate) fn of(attributes: &Attributes) -> Result<Self, Refusal> {
        let mut policy = Self::default();
        for (key, text) in attributes.iter() {
            let invalid = |reason| {
                Refusal::Invalid(format!(
                    "the attribute {} cannot be {}: {reason}",
                    Quoted(key),
                    Quoted(text)
                ))
            };
            let duration = || crate::config::parse_duration(text).map(Some).map_err(invalid);
            match key {
                "retention.time" => policy.retention = duration()?,
                "deduplication.window" => policy.deduplication = duration()?,
                "ordered.growth" => policy.ordered_growth = duration()?,
                "retention.size" => {
                    let size: bytesize::ByteSize =
                        text.parse().map_err(|_| invalid("expected a size such as 10GiB"))?;
                    policy.retention_bytes = Some(size.as_u64());
                }
                // Otherwise a slip of the finger would be accepted, and do nothing.
                _ if ["retention", "dedup", "ordered."]
                    .iter()
                    .any(|ours| key.to_lowercase().starts_with(ours)) =>
                {
                    let known =
                        "retention.time, retention.size, deduplication.window and ordered.growth";
                    return Err(Refusal::Invalid(format!(
                        "there is no attribute {}; there are {known}",
                        Quoted(key)
                    )));
                }
                _ => {}
            }
        }
        Ok(policy)
    }
}
