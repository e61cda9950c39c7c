//! The ways in which the broker says no.

use std::fmt;

/// Why a request was not carried out. The text is for the client's user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    BadMessage(String),
    #[error("{0}")]
    BadFilter(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    NoTopic(String),
    #[error("{0}")]
    NoGroup(String),
    /// It may work later: the broker is full, busy or stopping.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
    /// A handle that is malformed, foreign or too late.
    #[error("{0}")]
    BadHandle(String),
    /// An offset that was never popped.
    #[error("{0}")]
    NotPopped(String),
    #[error("the group has no members")]
    NoMembers,
    #[error("no message has this key")]
    NoSuchKey,
    #[error("the name server has no value for this key")]
    NoValue,
    #[error("the group has no offset in this queue")]
    NoOffset,
    #[error("the group has no subscription to this topic; a heartbeat gives it one")]
    NoSubscription,
    #[error("the pull is for a newer subscription than the last heartbeat had")]
    StaleSubscription,
}

impl Refusal {
    pub(crate) fn no_topic(name: &str) -> Self {
        Self::NoTopic(format!("the topic {} does not exist", Quoted(name)))
    }

    pub(crate) fn no_group(name: &str) -> Self {
        Self::NoGroup(format!("the group {} does not exist", Quoted(name)))
    }

    pub(crate) fn no_message(locator: u64) -> Self {
        Self::Failed(format!("no message is stored at offset {locator}"))
    }

    pub(crate) fn too_many_pulls(limit: usize) -> Self {
        Self::Unavailable(format!("the broker has reached its limit of {limit} held pulls"))
    }

    pub(crate) fn unread_replies() -> Self {
        Self::Unavailable("too many replies wait for clients to read them".into())
    }

    pub(crate) fn overloaded() -> Self {
        Self::Unavailable("the broker is overloaded: its disk is not keeping up".into())
    }

    pub(crate) fn disk_full() -> Self {
        Self::Unavailable("the broker's disk is full".into())
    }

    pub(crate) fn no_leader() -> Self {
        Self::Unavailable("no leader was found in time: most of the cluster is out of reach".into())
    }

    pub(crate) fn catalog_behind() -> Self {
        Self::Unavailable(
            "this node is behind its cluster, and the request may have been carried out".into(),
        )
    }

    pub(crate) fn leader_changed() -> Self {
        Self::Unavailable("the leader changed, and the request may have been carried out".into())
    }

    pub(crate) fn stopping() -> Self {
        Self::Unavailable("the broker is stopping".into())
    }
}

impl From<crate::store::Unreadable> for Refusal {
    fn from(error: crate::store::Unreadable) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A client's text, made short and harmless for a remark or a log line.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.0[..self.0.floor_char_boundary(255)];
        write!(f, "{shown:?}{}", if shown.len() < self.0.len() { "..." } else { "" })
    }
}
