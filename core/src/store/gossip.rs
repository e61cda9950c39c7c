//! What the replicas of a shard tell each other.
//!
//! Raft's messages have a form of our own, so no protobuf is ever parsed, and a peer can neither
//! propose nor send a message that the library means to be local.

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Header, Placed, Tip};
use super::{Extent, Home, NodeId};
use crate::Moment;
use crate::disk::FileName;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Gossip {
    /// Its entries are the body.
    Raft(Box<RaftMessage>),
    /// The leader's log no longer goes on from this position.
    TooFarBehind(u64),
    AskManifest,
    /// The checkpoint is the body.
    Manifest(Manifest),
    AskPiece(Piece),
    /// The bytes are the body. There are none if the file is gone.
    Piece(Piece),
}

/// Gossip with the bulk that travels beside it, for or from another replica.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub(crate) node: NodeId,
    pub(crate) gossip: Gossip,
    pub(crate) body: Vec<Bytes>,
}

/// What a replica needs besides a checkpoint, to start from that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Names the sender's files, since compacted ones differ between replicas.
    pub(super) source: u64,
    pub(super) extents: Vec<Extent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(super) source: u64,
    pub(super) file: FileName,
    pub(super) offset: u64,
}

/// How far a replica is, as it says in every message.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Standing {
    pub(super) applied: Tip,
    pub(super) last_index: u64,
    /// The position up to which its log is on disk.
    pub(super) written: u64,
    /// It has nothing, and is copying a checkpoint.
    pub(super) is_hollow: bool,
    /// It could lead.
    pub(super) is_fit: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    pub(super) kind: Kind,
    pub(super) term: u64,
    pub(super) log_term: u64,
    pub(super) index: u64,
    pub(super) commit: u64,
    commit_term: u64,
    pub(super) reject: bool,
    reject_hint: u64,
    /// The vote is asked for at the leader's wish.
    pub(super) is_hand_over: bool,
    /// The segment of each entry, which the leader decides so that replicas have the same files.
    segments: Vec<u64>,
    /// When the leader sent it, or else the last such time that the sender has heard.
    pub(super) stamp: Moment,
    pub(super) standing: Standing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kind {
    Append,
    Appended,
    Heartbeat,
    Alive,
    AskPreVote,
    PreVote,
    AskVote,
    Vote,
    TakeOver,
}

const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::Appended, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::Alive, MessageType::MsgHeartbeatResponse),
    (Kind::AskPreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVote, MessageType::MsgRequestPreVoteResponse),
    (Kind::AskVote, MessageType::MsgRequestVote),
    (Kind::Vote, MessageType::MsgRequestVoteResponse),
    (Kind::TakeOver, MessageType::MsgTimeoutNow),
];

impl RaftMessage {
    /// Packs one of the library's messages, with `entries` in place of its own.
    pub(super) fn parcel<'a>(
        message: &Message,
        entries: impl Iterator<Item = &'a Placed>,
        stamp: Moment,
        standing: Standing,
    ) -> Parcel {
        let kind = KINDS.iter().find(|(_, theirs)| *theirs == message.get_msg_type());
        let (segments, body) =
            entries.map(|placed| (placed.segment, placed.entry.bytes.clone())).unzip();
        let packed = Self {
            kind: kind.expect("nothing else is asked of the library").0,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            is_hand_over: message.context == raft::CAMPAIGN_TRANSFER,
            segments,
            stamp,
            standing,
        };
        Parcel { node: NodeId(message.to), gossip: Gossip::Raft(Box::new(packed)), body }
    }

    pub(super) fn for_raft(&self, from: NodeId, entries: &[Placed]) -> Message {
        let mut message = Message {
            from: from.0,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            entries: entries.iter().map(super::window::for_raft).collect(),
            ..Message::default()
        };
        message.set_msg_type(KINDS[self.kind as usize].1);
        if self.is_hand_over {
            message.context = raft::CAMPAIGN_TRANSFER.into();
        }
        message
    }

    /// The entries in its `body`, unless they were changed on the way.
    pub(super) fn entries(&self, home: Home, mut body: Bytes) -> Option<Vec<Placed>> {
        let mut entries = Vec::with_capacity(self.segments.len());
        for (&segment, index) in self.segments.iter().zip(self.index + 1..) {
            let entry = Entry::split_from(home, Header::claimed_position(&body)?, &mut body)?;
            (entry.header.index == index).then_some(())?;
            entries.push(Placed { entry, segment });
        }
        Some(entries)
    }
}
