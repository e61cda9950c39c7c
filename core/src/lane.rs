//! Lanes: the messages of one queue that a group must get in order, while it gets the rest in any.

use std::sync::Arc;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::wire::properties;

/// Names a lane within a queue. It is in the log, so how it is derived must not change.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct LaneKey(u64);

impl LaneKey {
    /// That of a message which waits for no other.
    pub(crate) const NONE: Self = Self(0);

    const WHOLE_QUEUE: Self = Self(1);

    /// That of a message group or a lite topic.
    pub(crate) fn named(name: &[u8]) -> Self {
        Self((u128::from_be_bytes(Md5::digest(name).into()) as u64).max(2))
    }
}

/// How a pop sorts new messages into lanes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Laning {
    ByMessageGroup,
    /// The same, and all that have no message group share one lane.
    Strict,
    /// By lite topic. The pop takes only from these, which are sorted.
    ByLiteTopic(Arc<[LaneKey]>),
}

impl Laning {
    /// `None` for a message that no such pop wants.
    pub(crate) fn lane_of(&self, message_properties: &[u8]) -> Option<LaneKey> {
        let named = |property| {
            let name = properties::get(message_properties, property);
            name.filter(|name| !name.is_empty()).map(LaneKey::named)
        };
        match self {
            Self::ByMessageGroup => Some(named(properties::MESSAGE_GROUP).unwrap_or(LaneKey::NONE)),
            Self::Strict => Some(named(properties::MESSAGE_GROUP).unwrap_or(LaneKey::WHOLE_QUEUE)),
            Self::ByLiteTopic(_) => named(properties::LITE_TOPIC),
        }
    }
}

/// How a pop takes its messages, beyond what every pop says.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manner {
    pub(crate) laning: Option<Laning>,
    /// The consumer works through a batch in order, so it may get several messages of one lane.
    pub(crate) takes_runs: bool,
    /// The highest queue that has messages is served, where otherwise queues take turns.
    pub(crate) by_priority: bool,
    /// Who may renew the invisibility of what it takes, or 0.
    pub(crate) holder: u32,
    /// By which its connection can call it off.
    pub(crate) ticket: u32,
}

impl Manner {
    /// The lanes to which the pop is confined, if it is.
    pub(crate) fn subscribed(&self) -> Option<&[LaneKey]> {
        match &self.laning {
            Some(Laning::ByLiteTopic(lanes)) => Some(lanes),
            _ => None,
        }
    }

    pub(crate) fn wants(&self, lane: LaneKey) -> bool {
        self.subscribed().is_none_or(|lanes| lanes.binary_search(&lane).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_is_named_by_the_end_of_its_md5() {
        // RFC 1321 gives 900150983cd24fb0d6963f7d28e17f72 for these letters.
        assert_eq!(LaneKey::named(b"abc"), LaneKey(0xd696_3f7d_28e1_7f72));
    }
}
