//! The shard's Raft group, over the `raft` crate. A single node is a group of one voter.
//!
//! The library is never left to time an election, since it would draw on the thread's randomness,
//! and would panic on winning with entries that are not on disk yet.

use std::time::Duration;

use raft::eraftpb::{
    ConfChangeSingle, ConfChangeType, ConfChangeV2, ConfState, HardState, Message, MessageType,
};
use raft::{Raft, RaftState, StateRole};

use super::entry::{Placed, Tip};
use super::followers::{Followers, PROMISE};
use super::gossip::{Kind, Parcel, RaftMessage, Standing};
use super::window::{Window, for_raft};
use super::{NodeId, Replicas};
use crate::Moment;
use crate::probe::{Bug, Mark};

/// How often a leader sends heartbeats.
const TICK: Duration = Duration::from_millis(100);

/// A leader steps down when it has not heard a majority in this many ticks.
const ELECTION_TICKS: usize = 10;

/// How long the first in line waits for a silent leader, and how much longer each one after it.
const PATIENCE: Duration = Duration::from_millis(1100);
const PATIENCE_STEP: Duration = Duration::from_millis(200);

/// Appends that may be on their way to one follower.
const MAX_IN_FLIGHT: usize = 32;

/// A term and an index, in the order in which Raft compares logs.
pub(super) type Height = (u64, u64);

#[derive(Debug, Clone)]
pub(super) struct Setup {
    pub(super) own: NodeId,
    pub(super) is_replicated: bool,
    /// It has nothing, and takes no entries until a checkpoint has been copied.
    pub(super) is_hollow: bool,
    pub(super) replicas: Replicas,
    /// Whether followers hear of each commit at once, and not only with the next message.
    pub(super) announces_commits: bool,
    pub(super) message_bytes: usize,
    /// How much of what is applied stays in memory for followers.
    pub(super) window_bytes: u64,
}

pub(super) struct Consensus {
    raft: Raft<Window>,
    setup: Setup,
    /// How high this replica's log may have been before it gave that up. Until the log is as high
    /// again, the replica does not stand for election, and votes for no log that is lower.
    floor: Option<Height>,
    /// When a leader was last heard. At the start it may have been just before.
    heard_at: Moment,
    /// When the wait before an election began.
    waiting_since: Moment,
    /// The term and the leader's own time in the last message from a leader.
    leaders_stamp: (u64, Moment),
    /// What the leader had committed then, and the last moment for which that much is applied here.
    leaders_commit: Option<(u64, Moment)>,
    current_at: Option<Moment>,
    /// The term whose leader has asked us to take over.
    summoned_in: Option<u64>,
    /// Acknowledgements of entries that are not on disk yet.
    unproven: Vec<Message>,
    tick_at: Moment,
    pub(super) followers: Followers,
    lease_until: Moment,
}

impl Consensus {
    /// Starts as a follower, with all of `window` on disk and applied up to the index `applied`.
    pub(super) fn new(
        setup: Setup,
        mut window: Window,
        applied: u64,
        (term, vote): (u64, u64),
        floor: Option<Height>,
        now: Moment,
    ) -> Self {
        let ids =
            |nodes: &std::collections::BTreeSet<NodeId>| nodes.iter().map(|it| it.0).collect();
        let (voters, learners) = (ids(&setup.replicas.voters), ids(&setup.replicas.learners));
        let term = term.max(window.end_of(window.last()).0.term);
        window.initial = RaftState::new(
            HardState { term, vote, commit: applied, ..Default::default() },
            ConfState { voters, learners, ..Default::default() },
        );
        let config = raft::Config {
            applied,
            election_tick: ELECTION_TICKS,
            heartbeat_tick: 1,
            // A range of one leaves the library's only random number nothing to choose.
            min_election_tick: usize::MAX - 1,
            max_election_tick: usize::MAX,
            pre_vote: true,
            check_quorum: true,
            skip_bcast_commit: !setup.announces_commits,
            max_size_per_msg: setup.message_bytes as u64,
            max_inflight_msgs: MAX_IN_FLIGHT,
            ..raft::Config::new(setup.own.0)
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let mut consensus = Self {
            raft: Raft::new(&config, window, &logger).expect("the configuration is valid"),
            setup,
            floor,
            heard_at: now,
            waiting_since: now,
            leaders_stamp: (0, Moment::ZERO),
            leaders_commit: None,
            current_at: None,
            summoned_in: None,
            unproven: Vec::new(),
            tick_at: now,
            followers: Followers::default(),
            lease_until: Moment::ZERO,
        };
        consensus.persisted(consensus.last().0);
        consensus
    }

    /// Forgets all that is not on disk, as a restart would.
    pub(super) fn start_over(&mut self, written: Tip, now: Moment) {
        let mut window = std::mem::take(self.raft.mut_store());
        window.cut_after(written.index);
        let applied = self.raft.raft_log.applied;
        *self = Self::new(self.setup.clone(), window, applied, self.ballot(), self.floor, now);
    }

    /// The term, and who has our vote in it.
    pub(super) fn ballot(&self) -> (u64, u64) {
        (self.raft.term, self.raft.vote)
    }

    pub(super) fn is_hollow(&self) -> bool {
        self.setup.is_hollow
    }

    pub(super) fn floor(&self) -> Option<Height> {
        self.floor
    }

    pub(super) fn replicas(&self) -> &Replicas {
        &self.setup.replicas
    }

    pub(super) fn is_leader(&self) -> bool {
        self.raft.state == StateRole::Leader
    }

    pub(super) fn leader(&self) -> Option<NodeId> {
        Some(NodeId(self.raft.leader_id)).filter(|leader| leader.0 != raft::INVALID_ID)
    }

    pub(super) fn has_lease(&self, now: Moment) -> bool {
        now < self.lease_until
    }

    /// The last moment at which this replica had all that a leader had committed.
    pub(super) fn current_at(&self) -> Option<Moment> {
        self.current_at
    }

    pub(super) fn applied(&self) -> Tip {
        self.window().end_of(self.raft.raft_log.applied).0
    }

    /// Where the log ends, and in which segment.
    pub(super) fn last(&self) -> (Tip, u64) {
        self.window().end_of(self.window().last())
    }

    /// Where the log ends before one of its entries.
    pub(super) fn end_before(&self, placed: &Placed) -> Tip {
        self.window().end_of(placed.entry.header.index - 1).0
    }

    /// Whether an election was won, and the term's first entry is yet to be [proposed](Self::propose).
    pub(super) fn has_just_won(&self) -> bool {
        self.is_leader() && !self.raft.raft_log.unstable_entries().is_empty()
    }

    pub(super) fn propose(&mut self, placed: &Placed) {
        // On winning, the library has appended an empty entry, for which ours stands.
        if !self.has_just_won() {
            let mut proposal = self.local(MessageType::MsgPropose);
            proposal.entries.push(for_raft(placed));
            self.raft.step(proposal).expect("a leader takes proposals until it hands over");
        }
        self.keep(std::slice::from_ref(placed));
    }

    /// Whether these entries would replace some of ours.
    pub(super) fn would_cut(&self, entries: &[Placed]) -> bool {
        entries.iter().any(|theirs| {
            let header = theirs.entry.header;
            self.window().get(header.index).is_some_and(|it| it.entry.header.term != header.term)
        })
    }

    /// Takes another replica's message, and returns those of its entries that are to be written.
    pub(super) fn hear<'a>(
        &mut self,
        from: NodeId,
        mut message: RaftMessage,
        entries: &'a [Placed],
        now: Moment,
    ) -> &'a [Placed] {
        let RaftMessage { kind, term, standing, .. } = message;
        match kind {
            Kind::AskPreVote | Kind::AskVote if !self.may_consider(&message, now) => return &[],
            // The library would campaign at once, perhaps with entries still in flight.
            Kind::TakeOver => {
                self.summoned_in = Some(term);
                return &[];
            }
            // The leader counts on entries that we have given up since.
            Kind::Heartbeat if message.commit > self.window().last() || self.floor.is_some() => {
                message.commit = 0
            }
            Kind::Appended | Kind::Alive if self.is_leader() && term == self.raft.term => {
                self.correct_progress(from, standing)
            }
            _ => {}
        }
        let ballot = self.ballot();
        self.raft.step(message.for_raft(from, entries)).expect("only proposals are refused");
        if ballot != self.ballot() {
            self.waiting_since = now;
            self.unproven.clear();
        }
        match kind {
            _ if term != self.raft.term => {}
            Kind::Append | Kind::Heartbeat => self.heard_leader(&message, now),
            Kind::Appended | Kind::Alive if self.is_leader() => {
                let reach = (self.matched(from), self.window().last());
                self.followers.heard(from, (message.stamp, standing), reach, now);
                self.renew_lease();
            }
            _ => {}
        }
        let new = if self.is_leader() { 0 } else { self.raft.raft_log.unstable_entries().len() };
        let new = &entries[entries.len() - new..];
        self.keep(new);
        new
    }

    /// Reports that the log is on disk up to here.
    pub(super) fn persisted(&mut self, tip: Tip) {
        self.raft.on_persist_entries(tip.index, tip.term);
        self.floor.take_if(|floor| *floor <= (tip.term, tip.index));
        if Bug::CommitOnMinority.is_planted() && self.is_leader() {
            self.raft.raft_log.maybe_commit(tip.index, tip.term);
        }
    }

    /// The next entry to apply.
    pub(super) fn poll_committed(&mut self) -> Option<Placed> {
        let log = &self.raft.raft_log;
        let index = Some(log.applied + 1).filter(|it| *it <= log.committed.min(log.persisted))?;
        let placed = self.window().get(index).expect("it is not applied").clone();
        self.raft.commit_apply(index);
        let position = placed.entry.tip().position.saturating_sub(self.setup.window_bytes);
        self.raft.mut_store().trim(position);
        Some(placed)
    }

    /// Takes a change of the group that has been applied.
    pub(super) fn configure(&mut self, replicas: &Replicas) {
        use ConfChangeType::{AddLearnerNode, AddNode, RemoveNode};
        let old = std::mem::replace(&mut self.setup.replicas, replicas.clone());
        let added = replicas.voters.difference(&old.voters).map(|node| (*node, AddNode));
        let learning = replicas.learners.difference(&old.learners).map(|it| (*it, AddLearnerNode));
        let removed = old.all().filter(|node| replicas.all().all(|kept| kept != *node));
        for (node, kind) in added.chain(learning).chain(removed.map(|node| (node, RemoveNode))) {
            let mut change = ConfChangeSingle { node_id: node.0, ..Default::default() };
            change.set_change_type(kind);
            let change = ConfChangeV2 { changes: vec![change].into(), ..Default::default() };
            self.raft.apply_conf_change(&change).expect("one node changes, and a voter is left");
        }
        self.renew_lease();
    }

    /// Sends heartbeats, and stands for election after `rank` others have had their chance.
    pub(super) fn turn(&mut self, rank: u32, now: Moment) {
        if self.deadline().is_some_and(|at| at <= now) {
            self.tick_at = now.next_tick(TICK);
            self.raft.tick();
        }
        let applied = self.raft.raft_log.applied;
        if self.is_leader() {
            self.waiting_since = now;
            self.current_at = self.current_at.max(self.has_lease(now).then_some(now));
            return;
        }
        if let Some((_, at)) = self.leaders_commit.take_if(|(commit, _)| *commit <= applied) {
            self.current_at = Some(at);
        }
        (self.followers, self.lease_until) = (Followers::default(), Moment::ZERO);
        let log = &self.raft.raft_log;
        let is_settled = log.persisted == log.last_index() && applied == log.committed;
        if !is_settled || !self.raft.promotable() || self.floor.is_some() || self.is_hollow() {
            return;
        }
        if let Some(term) = self.summoned_in.take().filter(|term| *term == self.raft.term) {
            self.step(Message { term, ..self.local(MessageType::MsgTimeoutNow) });
            self.waiting_since = now;
        } else if self.setup.replicas.voters.len() == 1
            || now - self.waiting_since >= PATIENCE + PATIENCE_STEP * rank
        {
            self.step(self.local(MessageType::MsgHup));
            self.waiting_since = now;
        }
        self.renew_lease();
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.setup.is_replicated.then_some(self.tick_at)
    }

    /// Asks a follower to take over. Nothing more may be proposed or served in this term.
    pub(super) fn hand_over(&mut self, to: NodeId) {
        self.step(Message { from: to.0, ..self.local(MessageType::MsgTransferLeader) });
    }

    pub(super) fn resign(&mut self) {
        self.raft.become_follower(self.raft.term, raft::INVALID_ID);
    }

    /// The followers that need entries which are no longer in memory, each with its standing.
    pub(super) fn stragglers(&self, now: Moment) -> impl Iterator<Item = (NodeId, Standing)> {
        let is_behind = |node: NodeId| {
            self.raft.prs().get(node.0).is_some_and(|it| it.next_idx < self.window().first())
        };
        let heard = self.followers.iter().filter(move |(_, follower)| follower.is_heard(now));
        heard.filter(move |(node, _)| is_behind(*node)).map(|(node, it)| (node, it.standing))
    }

    /// An append of committed entries that come right after `tip`.
    pub(super) fn append_from_disk(
        &self,
        (to, tip): (NodeId, Tip),
        entries: &[Placed],
        standing: Standing,
        now: Moment,
    ) -> Parcel {
        let (term, commit) = (self.raft.term, self.raft.raft_log.committed);
        let (index, log_term) = (tip.index, tip.term);
        let message = Message {
            to: to.0,
            term,
            commit,
            index,
            log_term,
            ..self.local(MessageType::MsgAppend)
        };
        RaftMessage::parcel(&message, entries.iter(), now, standing)
    }

    /// Gives out what the others are to hear. The ballot must be on disk.
    pub(super) fn speak(&mut self, standing: Standing, now: Moment, out: &mut Vec<Parcel>) {
        let stamp = match self.leaders_stamp {
            _ if self.is_leader() => now,
            (term, stamp) if term == self.raft.term => stamp,
            _ => Moment::ZERO,
        };
        let (persisted, mut messages) = (self.raft.raft_log.persisted, Vec::new());
        let is_unproven = |message: &Message| {
            message.get_msg_type() == MessageType::MsgAppendResponse
                && !message.reject
                && message.index > persisted
                && !Bug::AcknowledgeBeforeSync.is_planted()
        };
        messages.extend(self.unproven.extract_if(.., |message| !is_unproven(message)).last());
        // What waited for the ballot may speak of entries that have been replaced since.
        let term = self.raft.term;
        for message in self.raft.msgs.drain(..).filter(|message| message.term >= term) {
            if is_unproven(&message) { &mut self.unproven } else { &mut messages }.push(message);
        }
        for message in messages {
            let entries = message.entries.iter().map(|entry| self.window().get(entry.index));
            if let Some(entries) = entries.collect::<Option<Vec<_>>>() {
                out.push(RaftMessage::parcel(&message, entries.into_iter(), stamp, standing));
            }
        }
    }

    fn may_consider(&self, request: &RaftMessage, now: Moment) -> bool {
        let is_too_low = self.floor.is_some_and(|floor| (request.log_term, request.index) < floor);
        if is_too_low {
            Mark::VoteWithheld.hit();
        }
        !is_too_low && (request.is_hand_over || now - self.heard_at >= PROMISE)
    }

    fn heard_leader(&mut self, message: &RaftMessage, now: Moment) {
        (self.heard_at, self.waiting_since) = (now, now);
        self.leaders_stamp = self.leaders_stamp.max((message.term, message.stamp));
        let Standing { applied, last_index, .. } = message.standing;
        // A leader has all that was committed once it has applied an entry of its own.
        if applied.term == message.term {
            self.leaders_commit.get_or_insert((applied.index, now));
        }
        // Whatever we once acknowledged to this leader, or was committed before, is in its log.
        self.floor = self.floor.map(|floor| floor.min((message.term, last_index)));
        let persisted = self.window().end_of(self.raft.raft_log.persisted).0;
        self.floor.take_if(|floor| *floor <= (persisted.term, persisted.index));
    }

    /// The library assumes that a follower's log never shrinks, and finds out slowly how long it is.
    fn correct_progress(&mut self, from: NodeId, standing: Standing) {
        let Some(progress) = self.raft.mut_prs().get_mut(from.0) else { return };
        if standing.last_index < progress.matched || progress.next_idx <= standing.applied.index {
            progress.matched = standing.applied.index;
            progress.become_probe();
        }
    }

    fn renew_lease(&mut self) {
        if self.is_leader() {
            let voters = self.setup.replicas.voters.iter().copied();
            self.lease_until = self.followers.lease(self.setup.own, voters);
        }
    }

    /// Moves entries that the library has just appended into the window.
    fn keep(&mut self, entries: &[Placed]) {
        entries.iter().for_each(|placed| self.raft.mut_store().put(placed.clone()));
        if let Some(last) = entries.last() {
            self.raft.raft_log.stable_entries(last.entry.header.index, last.entry.header.term);
        }
    }

    fn matched(&self, node: NodeId) -> u64 {
        self.raft.prs().get(node.0).map_or(0, |progress| progress.matched)
    }

    fn window(&self) -> &Window {
        self.raft.store()
    }

    fn local(&self, kind: MessageType) -> Message {
        let mut message = Message { from: self.setup.own.0, ..Message::default() };
        message.set_msg_type(kind);
        message
    }

    fn step(&mut self, message: Message) {
        self.raft.step(message).expect("only proposals are refused");
    }
}
