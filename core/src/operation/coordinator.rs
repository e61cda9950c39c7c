//! What can be asked of the coordinator, and what it tells clients.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Append, Caller, Life, Origin, Peer};
use crate::access::UserEdit;
use crate::catalog::{BrokerId, GroupId, GroupSettings, Start, TopicId, TopicSettings};
use crate::filter::{Expression, Filter};
use crate::wire::Language;

/// A request to the owner of the catalog and of who is connected.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum CoordinatorOp {
    Edit(Caller, Edit),
    /// Appends to a group's topic that has yet to be made, with this many queues.
    AppendToNew {
        origin: Origin,
        topic: String,
        queues: u16,
        append: Box<Append>,
    },
    Heartbeat(Caller, Box<Heartbeat>),
    /// A connection has shown by a send that it has this role.
    Introduce(Peer, Role),
    /// Ends one role of a connection, or all.
    Leave(Peer, Option<Role>),
    /// With `wait`, an empty group is not reported while its members may not have heard of a restart.
    Members {
        caller: Caller,
        group: GroupId,
        wait: bool,
    },
    Describe(Caller, GroupId),
    /// A page of groups' members, or one group's.
    Census {
        caller: Caller,
        group: Option<String>,
        from: u64,
    },
    /// Those of one producer group, or of all.
    Producers(Caller, Option<String>),
    Consult(Caller, Box<Consultation>),
    /// A group was reset a moment ago, and nobody has pulled these queues since.
    Reposition {
        group: GroupId,
        topic: TopicId,
        offsets: Vec<(u16, u64)>,
    },
    FindProducer {
        producer_group: Arc<str>,
        shard: u8,
        locator: u64,
    },
    /// Hands a reply to the client that waits for it.
    Relay {
        caller: Caller,
        client: String,
        reply: Bytes,
    },
    /// All that a process knows of its connections, for a coordinator that may not.
    Rejoin(Life, Vec<Presence>),
}

impl CoordinatorOp {
    /// Who waits for its answer.
    pub(crate) fn caller_mut(&mut self) -> Option<&mut Caller> {
        match self {
            Self::AppendToNew { origin, .. } => origin.caller_mut(),
            Self::Edit(caller, _)
            | Self::Heartbeat(caller, _)
            | Self::Members { caller, .. }
            | Self::Describe(caller, _)
            | Self::Census { caller, .. }
            | Self::Producers(caller, _)
            | Self::Consult(caller, _)
            | Self::Relay { caller, .. } => Some(caller),
            Self::Reposition { .. } => None,
            Self::Introduce(..)
            | Self::Leave(..)
            | Self::FindProducer { .. }
            | Self::Rejoin(..) => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Role {
    Consumer(GroupId),
    Producer(Arc<str>),
    /// The client with this id, to which replies may be sent.
    Client(Arc<str>),
}

/// What one connection has said of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Presence {
    pub(crate) peer: Peer,
    pub(crate) heartbeats: Vec<Heartbeat>,
    pub(crate) roles: Vec<Role>,
}

/// A change to the catalog, answered once every worker sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Edit {
    /// Makes the topic unless this broker name has it: under every name, if none has.
    EnsureTopic(BrokerId, String, TopicSettings),
    EnsureGroup(String),
    /// The attributes are edits to those that there are. Without a broker name it is for all that have
    /// the topic, or for all if it is new.
    PutTopic(Option<BrokerId>, String, TopicSettings),
    PutGroup(String, GroupSettings),
    /// Whether consumers that ask are told to pop the topic, or to pull it.
    SetMode {
        group: String,
        topic: String,
        pop: bool,
    },
    /// Under one broker name, or all.
    DeleteTopics(Option<BrokerId>, Vec<String>),
    DeleteGroups {
        names: Vec<String>,
        keep_offsets: bool,
    },
    /// All of them, or none.
    Users(Vec<UserEdit>),
    Tune(Tune),
    /// Whether the node at this address is a member of the cluster.
    Seat(String, bool),
    /// No change, but the wait until this node's catalog is up to date.
    Sync,
}

/// A change to the broker itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Tune {
    /// By RocketMQ's keys, as asked of one broker name.
    Settings(BrokerId, Vec<(String, String)>),
    /// Whether producers are routed away from a broker name.
    Drain(BrokerId, bool),
    /// The name server's value for a namespace and a key.
    Value((String, String), Option<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub(crate) client: Arc<Client>,
    pub(crate) producer_groups: Vec<String>,
    pub(crate) groups: Vec<Membership>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) id: Arc<str>,
    pub(crate) address: SocketAddr,
    /// The broker's address as this connection reached it. A client has one connection to each.
    pub(crate) door: SocketAddr,
    pub(crate) language: Language,
    pub(crate) version: i32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub(crate) group: String,
    pub(crate) broadcast: bool,
    /// Its application pulls for itself.
    pub(crate) pulls: bool,
    pub(crate) start: Start,
    /// Sorted by topic.
    pub(crate) interests: Vec<Interest>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Interest {
    pub(crate) topic: String,
    pub(crate) expression: Expression,
    pub(crate) filter: Filter,
    pub(crate) version: i64,
}

/// What a client is sent without having asked.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Push {
    /// Share out this group's queues again.
    Rebalance(Arc<str>),
    /// Decide on this half message, which is in wire form. Its shard hears whether that was sent.
    Check { message: Bytes, token: u64, shard: u8, locator: u64 },
    /// The reply, in wire form, to a request that it sent. The caller hears whether it was taken.
    Reply(Caller, Bytes),
    /// The caller gets its reply.
    Consult(Caller, Box<Consultation>),
    /// Drop what you hold of these queues, and go on from these offsets.
    Reposition { group: GroupId, topic: TopicId, offsets: Vec<(u16, u64)>, language: Language },
}

impl Push {
    /// Who waits to hear how it went.
    pub(crate) fn caller_mut(&mut self) -> Option<&mut Caller> {
        match self {
            Self::Reply(caller, _) | Self::Consult(caller, _) => Some(caller),
            Self::Rebalance(_) | Self::Reposition { .. } | Self::Check { .. } => None,
        }
    }
}

/// A connection whose heartbeat named a producer group.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub(crate) group: Arc<str>,
    pub(crate) client: Arc<Client>,
    pub(crate) heard_ms: i64,
}

/// A question for one member of a group, whose reply is passed on unread.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Consultation {
    pub(crate) group: Arc<str>,
    pub(crate) client: Arc<str>,
    pub(crate) question: Question,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    /// Its settings, queues and rates, and perhaps its threads' stacks.
    Status { stacks: bool },
    /// How its listener takes this message, in wire form. The message's shard fills it in.
    Consume { locator: u64, message: Bytes },
}
