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
    /// A pull's messages were dropped, since its client is not reading.
    PullDeferredForSlowReader,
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
    pub fn is_planted(self) -> bool {
        #[cfg(feature = "planted-bugs")]
        return PLANTED.get() == Some(self);
        #[cfg(not(feature = "planted-bugs"))]
        false
    }
}
