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
