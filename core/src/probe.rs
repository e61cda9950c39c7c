//! How the simulator sees into the core: marks on rare branches, and bugs planted on purpose.
//!
//! Both are per thread, since a simulation runs on one. The core only ever adds to the marks, so
//! they cannot change what it does.

use std::cell::Cell;

use strum::{EnumCount, IntoEnumIterator};

/// A rare branch. One that no seed reaches is a blind spot of the simulator.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumCount,
    strum::EnumIter,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Mark {
    /// Recovery cut an unfinished write from the end of the log.
    TornTailCut,
    /// Recovery found synced data changed or missing.
    DamageStopsStart,
    /// A group was kept out of a queue that was added.
    NewQueueWithheld,
    /// A pull was sent to where its group had been reset.
    PullDiverted,
    /// Recovery replayed more than one segment.
    ReplayCrossesSegments,
    /// Only one of two identity, vote or checkpoint files could be read.
    OneGenerationIntact,
    /// Recovery removed a segment or index that had been trimmed.
    LeftoverRemoved,
    /// A store was given more shards.
    ShardsRaised,
    /// A failed sync stopped the broker.
    SyncFailureStops,
    /// A full disk made a log drop its uncommitted entries.
    WriteAbandoned,
    /// Those entries held a change of the catalog.
    CatalogChangeAbandoned,
    /// A full disk was found to have room.
    DiskHasRoomAgain,
    /// An index or a checkpoint could not be written.
    UpkeepRetried,
    /// A segment was started from the spare file.
    SpareUsed,
    /// A small write that grew its segment was followed by zeros.
    ZerosAhead,
    /// A deleted segment became the spare file.
    SegmentRecycled,
    /// A segment was ended before it was full, so that it can expire.
    SegmentEndedByAge,
    /// An expired segment was kept for a group that has not read it.
    RetentionKeepsOwed,
    /// Unread messages were deleted to stay within the disk budget.
    UnreadDropped,
    /// A pull went to the disk.
    ColdRead,
    /// A search by offset or time bisected the segments.
    SeekBisects,
    /// A search passed a segment that lacks its queue.
    SeekSkipsSegment,
    /// A missing or damaged index was rebuilt.
    IndexRebuilt,
    /// A pull reached a damaged message.
    PullMeetsDamage,
    /// A pull asked for an offset that its queue does not hold.
    PullOutOfRange,
    /// A pull waited in vain.
    HeldPullTimedOut,
    /// A pull came before the heartbeat with its subscription.
    PullWaitsForHeartbeat,
    /// A pull on a new connection was filtered by the logged subscription.
    PullUsesLoggedSubscription,
    /// A pull was put off, since its client had not taken the earlier replies.
    PullDeferredForSlowReader,
    /// A pull that was put off for other clients' unread replies had its turn.
    PullWaitedForCrowd,
    /// A connection was closed to free the memory that a crowd held.
    StuckConnectionClosed,
    /// A new group's offset query waited for its start to be logged.
    OffsetWaitsForStart,
    /// A queue was held by another client.
    LockDenied,
    /// A queue's holder stopped renewing.
    LeaseExpired,
    /// A member stopped sending heartbeats.
    MemberTimedOut,
    /// A topic was made that a running consumer had subscribed to.
    TopicAfterConsumer,
    /// A shard dropped a deleted topic.
    TopicDropped,
    /// A shard dropped a deleted group.
    GroupDropped,
    /// Mail had to wait for the receiver's catalog.
    MailAheadOfCatalog,
    /// A send was refused because the disk is full.
    SendRefusedDiskFull,
    /// A send was refused at the disk budget.
    SendRefusedAtBudget,
    /// A connection was paused until other sends were answered.
    SenderPaused,
    /// A consumer waited for a read that another queue's had started.
    ReadShared,
    /// A producer put two sends into one request.
    SendsGathered,
    /// A send was refused after the longest pause.
    SendShed,
    /// A connection was paused until it took its replies.
    SlowReaderPaused,
    /// A large frame was skipped for lack of memory.
    LargeFrameRefused,
    /// A connection was closed for a malformed frame.
    BadFrameCloses,
    /// A connection was closed for its silence.
    SilentConnectionClosed,
    /// A mostly dead segment was compacted.
    SegmentCompacted,
    /// A message was looked for by its locator in a compacted segment.
    LoadFromCompacted,
    /// A segment was compacted or deleted while a consumer was reading it.
    ReadOvertaken,
    /// A shard noticed a step of the wall clock.
    ClockStepped,
    /// Timers were taken from a sealed segment's index file.
    TimersReadFromDisk,
    /// Firing went back to the last committed timer.
    TimersRewound,
    /// A timer for an instant was put off, since the wall clock was set back.
    TimerWaitsForWallClock,
    /// A recalled timer came due.
    RecalledTimerSkipped,
    /// A transaction that was decided already got another decision.
    LateDecision,
    /// A check-back found no producer to ask.
    NoProducerToCheck,
    /// A transaction was asked about for the last time.
    ChecksRanOut,
    /// A repeated send was answered with the first one's result.
    DuplicateSend,
    /// A send-back made a dead letter.
    RetriesRanOut,
    /// A shard was sent a move that it had taken before.
    MoveRepeated,
    /// A pop delivered a message again.
    PopRedelivers,
    /// Another pop claimed the messages that one had read.
    PopOvertaken,
    /// A pop passed a message whose lane was busy, or not subscribed to.
    PassedInLane,
    /// A message's invisibility was changed for its holder.
    InvisibilityRenewed,
    /// Popped messages that no client got were made visible again.
    PoppedGivenBack,
    /// An acknowledgement came after its delivery had ended.
    AckTooLate,
    /// A popped message became a dead letter.
    PopAttemptsRanOut,
    /// A member was kept from passing a message that the one taking over wants.
    DisplacedMemberStopped,
    /// A message that only another member wants became a dead letter.
    ContestedMessageParked,
    /// A segment whose start failed, or whose entries were replaced, was removed.
    StraySegmentRemoved,
    /// A new leader's entries took the place of some that were on disk.
    EntriesReplaced,
    /// A follower was sent entries that were no longer in memory.
    CaughtUpFromDisk,
    /// A replica started over from its leader's checkpoint.
    CheckpointCopied,
    /// A running replica gave up a damaged segment.
    DamageRepaired,
    /// A replica found damage at its start, and waited for a copy.
    DamageRepairedAtStart,
    /// A replica that had given up its log ignored a candidate that might lack some of it.
    VoteWithheld,
    /// A leader gave way to a better node.
    LeadershipHandedOver,
    /// A shard's Raft group changed.
    ReplicasChanged,
    /// A request went to another node.
    RequestForwarded,
    /// A node passed a request back.
    RequestBounced,
    /// A request was sent again, after its leader or link was lost.
    RequestResent,
    /// A request was refused for want of a leader.
    NoLeaderInTime,
    /// A link between nodes was closed for its silence.
    SilentLinkClosed,
    /// A handshake between nodes failed.
    PeerRefused,
    /// The coordinator forgot a silent node's connections.
    NodesMembersDropped,
}

thread_local! {
    static MARKS: [Cell<u64>; Mark::COUNT] = const { [const { Cell::new(0) }; Mark::COUNT] };
}

impl Mark {
    /// Counts one pass through the branch.
    pub fn hit(self) {
        MARKS.with(|marks| marks[self as usize].update(|count| count + 1));
    }

    /// Every mark with its count on this thread since the last call.
    pub fn take_counts() -> Vec<(Self, u64)> {
        MARKS.with(|marks| Self::iter().map(|mark| (mark, marks[mark as usize].take())).collect())
    }
}

/// A deliberate fault, which a checker must catch. Without the `planted-bugs` feature none can be
/// planted, and their branches compile to nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Bug {
    /// Log writes are acknowledged without a sync.
    ReplyBeforeSync,
    /// Requests are answered as soon as they are appended.
    ReplyBeforeCommit,
    /// A failed sync is taken for a success.
    IgnoreSyncFailure,
    /// A new segment's name is not made durable.
    SkipDirectorySync,
    /// With asynchronous flush, a segment is sealed and checkpointed without being synced.
    CheckpointAheadOfLog,
    /// Messages read from disk are not checked.
    SkipChecksum,
    /// Recovery takes damage for a torn tail.
    CutDamageSilently,
    /// Some commits do not wake held pulls.
    LoseWakeUp,
    /// A queue is locked for a second client while the first one's lease runs.
    GrantLockTwice,
    /// A restart forgets who holds which queue.
    ForgetLocks,
    /// Retention does not ask what groups are owed.
    DeleteUnread,
    /// Sends are accepted however many are waiting for the disk.
    IgnoreBackpressure,
    /// An offset commit is answered before it is logged.
    AnswerCommitEarly,
    /// A reading passes over the message that fills it.
    SkipLastOfReading,
    /// A request that must wait goes behind the rest of its connection's.
    RequeueAtBack,
    /// That timers have fired is not logged.
    ForgetFiredTimers,
    /// Timers follow the wall clock's steps.
    TrustWallClock,
    /// A recalled timer fires.
    IgnoreRecall,
    /// Compaction takes pending timers for dead.
    CompactionDropsTimers,
    /// A transaction's decision is checked only against what is committed.
    CommitTwice,
    /// A send is checked only against those that are committed.
    DeduplicateOnlyCommitted,
    /// A message that is out of retries is retried.
    RetryForEver,
    /// A repeated move between shards is stored again.
    MoveTwice,
    /// A new message is delivered though its lane has another out.
    IgnoreLanes,
    /// Acknowledgements of popped messages are not logged.
    ForgetAcks,
    /// A member's filter passes over messages that another member wants.
    SkipWhatOthersWant,
    /// A request is taken to be from the user that it names.
    TrustAnySignature,
    /// A leader commits what only it has.
    CommitOnMinority,
    /// A follower acknowledges entries that are not on its disk.
    AcknowledgeBeforeSync,
    /// A leader goes on serving when another may have been elected.
    ServeWithoutLease,
    /// A leader that is elected again goes on with timers from where it was itself.
    KeepOldSchedule,
    /// A replica that has given up its log votes like any other.
    VoteAfterLoss,
    /// A send that a lost leader may have stored is sent to the next.
    ResendSends,
    /// A group may read added queues before it has drained the old ones.
    OpenNewQueuesEarly,
    /// A member's pulls go on after a reset.
    PullPastReset,
    /// Unread replies are limited for each connection, and not in all.
    IgnoreCrowd,
}

#[cfg(feature = "planted-bugs")]
thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

impl Bug {
    /// Makes `bug` the one fault of all cores on this thread.
    #[cfg(feature = "planted-bugs")]
    pub fn plant(bug: Option<Self>) {
        PLANTED.set(bug);
    }

    /// Whether this fault is switched on.
    #[inline(always)]
    pub(crate) fn is_planted(self) -> bool {
        #[cfg(feature = "planted-bugs")]
        return PLANTED.get() == Some(self);
        #[cfg(not(feature = "planted-bugs"))]
        false
    }
}
