//! The promises, and a broken one.

use serde::Serialize;

/// A promise that the checkers hold the broker and its clients to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Rule {
    /// What was acknowledged or shown to a consumer stays until retention may take it.
    NothingLost,
    /// A message is read exactly as it was sent, and none is made up.
    NothingChanged,
    /// No offset ever holds two messages.
    OneMessagePerOffset,
    /// A queue has its messages in the order of sending.
    QueueOrder,
    /// No reader is taken past a message that it wants.
    NothingSkipped,
    /// A message is stored or delivered again only for a known cause.
    DuplicatesExplained,
    /// No timer, retry or check-back comes before its time, and no popped message returns before it.
    NothingEarly,
    /// What was recalled, rolled back or acknowledged does not come.
    NothingRevoked,
    /// A group's offset is the last one that it committed.
    OffsetsKept,
    /// A queue's lock has one holder, and only that one consumes it in order.
    OneLockHolder,
    /// Buffers and caches stay within their settings.
    BoundedMemory,
    /// Requests are answered, long polls wake, and once the faults end everything drains.
    Progress,
    /// The broker stops or reports damage only for a real cause, and nothing panics.
    StaysUp,
    /// Replies are well-formed, and agree with themselves.
    SaneReplies,
    /// A request that is wrongly signed, or beyond its user's rules, is refused.
    NothingForbidden,
}

/// A broken promise. The first one ends the run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{rule}: {detail}")]
pub struct Violation {
    /// Which promise.
    pub rule: Rule,
    /// What was seen.
    pub detail: String,
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

impl Rule {
    pub(crate) fn broken(self, detail: impl Into<String>) -> Violation {
        Violation { rule: self, detail: detail.into() }
    }
}

/// Returns a [`Violation`] of a [`Rule`] unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $rule:ident, $($detail:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err($crate::check::Rule::$rule.broken(format!($($detail)+)));
        }
    }};
}
pub(crate) use ensure;
