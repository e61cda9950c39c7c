//! The shard's Raft group, which has one voter: an entry is committed once it is persisted here.

use std::collections::VecDeque;

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, HardState, Message, MessageType, Snapshot};
use raft::{GetEntriesContext, RaftState, RawNode, StorageError};

use super::entry::{Entry, Tip};

const THIS_NODE: u64 = 1;

/// Names a proposal, to report it as persisted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Receipt(u64);

pub(super) struct Consensus {
    node: RawNode<Unapplied>,
    committed: VecDeque<Entry>,
}

impl Consensus {
    /// Wins the term after `term`, over a log that is applied up to `tip`. The caller must persist
    /// the vote, and pass the term's first entry to [`open_term`](Self::open_term).
    pub(super) fn elect(tip: Tip, term: u64) -> Self {
        let hard_state =
            HardState { term: term.max(tip.term), commit: tip.index, ..Default::default() };
        let storage =
            Unapplied { hard_state, applied: (tip.index, tip.term), entries: VecDeque::new() };
        let mut config = raft::Config { applied: tip.index, ..raft::Config::new(THIS_NODE) };
        // A range of one leaves the library's only random number nothing to choose.
        config.min_election_tick = config.election_tick;
        config.max_election_tick = config.election_tick + 1;
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut node = RawNode::new(&config, storage, &logger).expect("the configuration is valid");
        node.campaign().expect("a lone voter may campaign");
        Self { node, committed: VecDeque::new() }
    }

    pub(super) fn term(&self) -> u64 {
        self.node.raft.term
    }

    pub(super) fn voted_for(&self) -> u64 {
        self.node.raft.vote
    }

    /// Gives our empty entry to stand for the one that Raft appended on winning.
    pub(super) fn open_term(&mut self, first: &Entry) -> Receipt {
        self.advance(Some(first))
    }

    pub(super) fn propose(&mut self, entry: &Entry) -> Receipt {
        let mut proposal = Message { from: THIS_NODE, ..Default::default() };
        proposal.set_msg_type(MessageType::MsgPropose);
        proposal.entries.push(eraftpb::Entry { data: entry.bytes.clone(), ..Default::default() });
        self.node.step(proposal).expect("the leader takes proposals");
        self.advance(Some(entry))
    }

    /// Reports that every proposal up to this one is on disk.
    pub(super) fn persisted(&mut self, receipt: Receipt) {
        self.node.on_persist_ready(receipt.0);
        self.advance(None);
    }

    pub(super) fn poll_committed(&mut self) -> Option<Entry> {
        let entry = self.committed.pop_front()?;
        let storage = self.node.mut_store();
        storage.entries.pop_front();
        storage.applied = (entry.header.index, entry.header.term);
        self.node.advance_apply_to(entry.header.index);
        Some(entry)
    }

    /// Takes one `Ready`, which has at most the one entry just appended.
    fn advance(&mut self, appended: Option<&Entry>) -> Receipt {
        let mut ready = self.node.ready();
        let mut new = ready.take_entries();
        assert_eq!(new.len(), usize::from(appended.is_some()));
        if let (Some(mut theirs), Some(ours)) = (new.pop(), appended) {
            assert_eq!((theirs.index, theirs.term), (ours.header.index, ours.header.term));
            theirs.data = Bytes::clone(&ours.bytes);
            self.node.mut_store().entries.push_back(theirs);
        }
        let committed = ready.take_committed_entries();
        self.committed.extend(committed.into_iter().map(|entry| Entry::new(entry.data)));
        let receipt = Receipt(ready.number());
        self.node.advance_append_async(ready);
        receipt
    }
}

/// Raft's view of the log: the entries that are not applied yet. With no follower to catch up, it
/// never asks for others.
struct Unapplied {
    hard_state: HardState,
    /// The index and term of the last applied entry.
    applied: (u64, u64),
    entries: VecDeque<eraftpb::Entry>,
}

impl Unapplied {
    fn slot(&self, index: u64) -> raft::Result<usize> {
        let slot = index.checked_sub(self.applied.0 + 1).ok_or(StorageError::Compacted)?;
        Ok(slot as usize)
    }
}

impl raft::Storage for Unapplied {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let voters = ConfState { voters: vec![THIS_NODE], ..Default::default() };
        Ok(RaftState::new(self.hard_state.clone(), voters))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _context: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        let mut entries = self.entries.range(self.slot(low)?..self.slot(high)?).cloned().collect();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.applied.0 {
            return Ok(self.applied.1);
        }
        Ok(self.entries.get(self.slot(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.applied.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.applied.0 + self.entries.len() as u64)
    }

    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
