//! What clients can ask of the broker, and what it answers, in no wire protocol's terms.

mod answer;
mod coordinator;
mod shard;

use serde::{Deserialize, Serialize};

pub(crate) use self::answer::*;
pub(crate) use self::coordinator::*;
pub(crate) use self::shard::*;
pub(crate) use crate::refusal::{Quoted, Refusal};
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
