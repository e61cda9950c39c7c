//! What can be asked of a shard.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Consultation;
use super::{Caller, Origin, Peer};
use crate::access::Principal;
use crate::catalog::{GroupId, Start, TopicId};
use crate::figures::{Reset, Survey};
use crate::filter::Filter;
use crate::lane::Manner;
use crate::message::Draft;
use crate::store::QueueKey;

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
    pub(crate) messages: SmallVec<Draft, 1>,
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
