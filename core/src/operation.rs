//! What clients can ask of the broker, and what it answers, in no wire protocol's terms.

use std::net::SocketAddr;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::access::{Principal, UserEdit};
use crate::catalog::{BrokerId, GroupId, GroupSettings, Start, TopicId, TopicSettings};
use crate::figures::{Consultation, Figures, Producer, Reset, Shift, Survey};
use crate::filter::{Expression, Filter};
use crate::lane::Manner;
use crate::message::Draft;
pub(crate) use crate::refusal::{Quoted, Refusal};
use crate::store::QueueKey;
use crate::wire::Language;
use crate::{ConnectionId, WorkerId};

/// One run of one node's process. It is random, and new at each start.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Life(pub(crate) u32);

/// A connection, anywhere in the cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Peer {
    pub(crate) life: Life,
    pub(crate) worker: WorkerId,
    pub(crate) connection: ConnectionId,
}

/// Where an answer goes. Whoever is given a caller answers it exactly once, even after a hang-up,
/// because that is what frees its slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Caller {
    pub(crate) peer: Peer,
    /// The worker of this node that has the slot: the peer's own, unless the request was forwarded.
    pub(crate) desk: WorkerId,
    pub(crate) slot: u32,
}

impl Caller {
    pub(crate) fn new(peer: Peer, slot: u32) -> Self {
        Self { peer, desk: peer.worker, slot }
    }
}

/// Who wants something logged, and is answered exactly once.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Origin {
    Client(Caller),
    /// A consumer that could not process a message.
    SendBack(Caller),
    /// A shard's outbox, which asks again until it hears of success.
    Outbox {
        shard: u8,
        sequence: u64,
    },
}

impl Origin {
    fn caller_mut(&mut self) -> Option<&mut Caller> {
        match self {
            Self::Client(caller) | Self::SendBack(caller) => Some(caller),
            Self::Outbox { .. } => None,
        }
    }
}

/// A request to the shard of one topic.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum ShardOp {
    Append(Origin, Append),
    Pull(Caller, Pull),
    /// With a caller, it is answered once durable.
    Commit {
        caller: Option<Caller>,
        group: GroupId,
        queue: QueueKey,
        offset: u64,
    },
    /// Where the group is, or should start if `or_start`.
    GroupOffset {
        caller: Caller,
        group: GroupId,
        queue: QueueKey,
        or_start: bool,
    },
    Inspect(Caller, QueueKey, Inspect),
    Lock(Caller, Locks),
    Unlock(Caller, Locks),
    Pop(Caller, Box<Pop>),
    Ack {
        caller: Caller,
        group: GroupId,
        queue: QueueKey,
        offsets: Vec<u64>,
    },
    Hide(Caller, Hide),
    /// Refused if the delivery has ended.
    AckInTime(Caller, Handle),
    /// Makes a popped message a dead letter.
    GiveUp(Caller, Handle),
    Renew(Caller, Renew),
    /// Answer this connection's held pops with this ticket now.
    CallOff(Peer, u32),
    Search(Caller, Box<Search>),
    /// The message at a locator, if it is of this topic and the principal may read it.
    View {
        caller: Caller,
        locator: u64,
        topic: Option<String>,
        principal: Box<Principal>,
    },
    SendBack(Caller, Box<SendBack>),
    Recall(Caller, Box<RecallTimer>),
    EndTransaction(Caller, Box<Decision>),
    /// The producer to ask about a half message, if one is connected.
    Check {
        locator: u64,
        producer: Option<Peer>,
    },
    Checked {
        locator: u64,
        was_sent: bool,
    },
    /// How an append from this shard's outbox went.
    Moved {
        sequence: u64,
        succeeded: bool,
    },
    Query(Caller, Box<crate::operator::Query>),
    /// Answer this connection's held pulls and pops now.
    Release(Peer),
    Survey(Caller, Box<Survey>),
    Reset(Caller, Reset),
    /// Has a member consume the message at a locator.
    Hand {
        caller: Caller,
        locator: u64,
        consultation: Box<Consultation>,
    },
}

impl ShardOp {
    /// Who has asked, if it is about one topic that their node has looked up by name.
    pub(crate) fn asks_about(&self) -> Option<(Caller, TopicId)> {
        let (caller, topic) = match self {
            Self::Append(Origin::Client(caller), Append { queue, .. })
            | Self::Pull(caller, Pull { queue, .. })
            | Self::Commit { caller: Some(caller), queue, .. }
            | Self::GroupOffset { caller, queue, .. }
            | Self::Inspect(caller, queue, _)
            | Self::Ack { caller, queue, .. }
            | Self::Hide(caller, Hide { queue, .. })
            | Self::AckInTime(caller, Handle { queue, .. })
            | Self::GiveUp(caller, Handle { queue, .. }) => (caller, queue.topic),
            Self::Pop(caller, pop) => (caller, pop.topic),
            Self::Search(caller, search) => (caller, search.topic),
            Self::Recall(caller, recall) => (caller, recall.topic),
            _ => return None,
        };
        Some((*caller, topic))
    }
    /// Who waits for its answer.
    pub(crate) fn caller_mut(&mut self) -> Option<&mut Caller> {
        match self {
            Self::Append(origin, _) => origin.caller_mut(),
            Self::Commit { caller, .. } => caller.as_mut(),
            Self::Pull(caller, _)
            | Self::GroupOffset { caller, .. }
            | Self::Inspect(caller, ..)
            | Self::Lock(caller, _)
            | Self::Unlock(caller, _)
            | Self::Pop(caller, _)
            | Self::Ack { caller, .. }
            | Self::Hide(caller, _)
            | Self::AckInTime(caller, _)
            | Self::GiveUp(caller, _)
            | Self::Renew(caller, _)
            | Self::Search(caller, _)
            | Self::Query(caller, _)
            | Self::View { caller, .. }
            | Self::SendBack(caller, _)
            | Self::Recall(caller, _)
            | Self::Survey(caller, _)
            | Self::Reset(caller, _)
            | Self::Hand { caller, .. }
            | Self::EndTransaction(caller, _) => Some(caller),
            Self::CallOff(..) => None,
            Self::Check { .. } | Self::Checked { .. } | Self::Moved { .. } | Self::Release(_) => {
                None
            }
        }
    }
}

/// Messages for one queue, to be stored at consecutive offsets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Append {
    pub(crate) queue: QueueKey,
    pub(crate) sys_flag: i32,
    pub(crate) reconsume_times: i32,
    pub(crate) born_ms: i64,
    pub(crate) born_host: SocketAddr,
    pub(crate) messages: SmallVec<[Draft; 1]>,
    /// Boxed, since most sends have none.
    pub(crate) terms: Option<Box<Terms>>,
}

/// What makes a send other than plain. Only a single message may wait.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) delay: Option<Delay>,
    pub(crate) transaction: Option<Transaction>,
    /// The producer's id for the send, if the topic stores each only once.
    pub(crate) unique_key: Option<Box<[u8]>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Delay {
    For(Duration),
    UntilMs(i64),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Transaction {
    pub(crate) producer_group: Arc<str>,
    pub(crate) first_check_after: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pull {
    pub(crate) group: GroupId,
    pub(crate) broadcast: bool,
    pub(crate) queue: QueueKey,
    pub(crate) offset: i64,
    pub(crate) wish: Wish,
}

/// What a consumer wants at once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Wish {
    pub(crate) filter: Filter,
    pub(crate) max_messages: usize,
    /// Exceeded only by a single message.
    pub(crate) max_bytes: usize,
    /// How long to wait if there is nothing.
    pub(crate) hold: Duration,
    /// False at the limit on held requests. What is there is still served.
    pub(crate) may_hold: bool,
}

/// A request for messages that the broker then keeps from the rest of the group for a while.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pop {
    pub(crate) group: GroupId,
    pub(crate) topic: TopicId,
    /// `None` for any.
    pub(crate) queue_id: Option<u16>,
    pub(crate) wish: Wish,
    pub(crate) invisible: Duration,
    /// Where a group starts that has neither an offset nor a subscription.
    pub(crate) start: Start,
    /// Nothing is taken from a queue while any of its messages is out.
    pub(crate) ordered: bool,
    /// The same in a repeat of an ordered pop whose reply was lost.
    pub(crate) attempt: Option<Arc<str>>,
    pub(crate) manner: Manner,
}

/// One delivery of a popped message.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Handle {
    pub(crate) group: GroupId,
    pub(crate) queue: QueueKey,
    pub(crate) offset: u64,
    pub(crate) token: i64,
}

/// Word that a consumer is still at work on what it has popped as this holder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Renew {
    pub(crate) group: GroupId,
    pub(crate) topic: TopicId,
    pub(crate) holder: u32,
    /// From now on.
    pub(crate) invisible: Duration,
    /// The pops whose messages it was given, sorted. The answer to another may have been lost with a
    /// leader. `None` if the consumer has ended, so that nothing is to stay hidden for longer.
    pub(crate) batches: Option<Vec<Batch>>,
}

/// A pop's queue and token.
pub(crate) type Batch = (u16, i64);

/// A change of how long a popped message stays invisible.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Hide {
    pub(crate) group: GroupId,
    pub(crate) queue: QueueKey,
    pub(crate) offset: u64,
    /// That of the pop or the last change.
    pub(crate) token: i64,
    pub(crate) invisible: Duration,
    /// This delivery is not to count as an attempt.
    pub(crate) forgive: bool,
}

impl Hide {
    /// For a delivery that never reached its client: visible at once, and no attempt.
    pub(crate) fn giving_back(Handle { group, queue, offset, token }: Handle) -> Self {
        Self { group, queue, offset, token, invisible: Duration::ZERO, forgive: true }
    }
}

/// A question about a queue itself.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Inspect {
    MinOffset,
    MaxOffset,
    /// The first message stored at or after a time.
    FirstAt(i64),
    /// The last message stored at or before a time.
    LastAt(i64),
    EarliestTime,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Locks {
    pub(crate) group: GroupId,
    pub(crate) client: Arc<str>,
    pub(crate) queues: Vec<QueueKey>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Search {
    pub(crate) topic: TopicId,
    pub(crate) key: String,
    pub(crate) times_ms: RangeInclusive<i64>,
    pub(crate) max_messages: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SendBack {
    pub(crate) locator: u64,
    pub(crate) group: GroupId,
    /// Negative for a dead letter, and 0 for the group's back-off.
    pub(crate) delay_level: i32,
    pub(crate) max_retries: Option<i32>,
    /// The id by which the consumer knows the message.
    pub(crate) offset_id: Vec<u8>,
    /// Who must be allowed to read the message.
    pub(crate) principal: Principal,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RecallTimer {
    pub(crate) locator: u64,
    pub(crate) topic: TopicId,
    pub(crate) unique_key: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub(crate) locator: u64,
    /// What the send's answer gave as the half message's offset.
    pub(crate) token: u64,
    pub(crate) producer_group: String,
    pub(crate) commit: bool,
    /// Who must be allowed to send to the message's topic.
    pub(crate) principal: Principal,
}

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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Answer {
    Done,
    Appended(Receipt),
    Pulled(Pulled),
    Popped(Popped),
    /// The batches of which some message is still out.
    Renewed(Vec<Batch>),
    /// The token that a popped message has now.
    Token(i64),
    /// In wire form.
    Messages(Vec<Bytes>),
    Offset(u64),
    /// The store time of a message, if there is one.
    Time(Option<i64>),
    Locked(Vec<QueueKey>),
    Members(Vec<Arc<str>>),
    Described(Box<Description>),
    Report(Box<crate::operator::Report>),
    Figures(Box<Figures>),
    Reset(Vec<Shift>),
    Producers(Vec<Producer>),
    /// A member's reply to a consultation.
    Said(Bytes),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) queue_id: u16,
    /// A timer has none yet and gives 0. A half message gives its token.
    pub(crate) first_offset: u64,
    pub(crate) locators: SmallVec<[u64; 1]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pulled {
    pub(crate) found: Found,
    /// Where the next pull should start.
    pub(crate) next: u64,
    /// What the queue holds.
    pub(crate) offsets: Range<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Found {
    /// In wire form, with no store host.
    Messages(Vec<Bytes>),
    NothingNew,
    /// There were messages, but none that the filter wants.
    NoMatch,
    /// The queue does not hold that offset.
    OutOfRange,
}

/// Messages of one queue, or none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Popped {
    pub(crate) queue_id: u16,
    /// Each with its offset, in wire form and with its earlier deliveries counted.
    pub(crate) messages: Vec<(u64, Bytes)>,
    /// The time of the pop, which a change of invisibility must name.
    pub(crate) token: i64,
    /// How many of the queue's messages nobody has popped yet.
    pub(crate) backlog: u64,
}

/// A group's members, and what is wrong with them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Description {
    pub(crate) members: Vec<(Arc<Client>, Arc<Membership>)>,
    pub(crate) findings: Vec<String>,
}
