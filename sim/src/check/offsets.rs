//! A group's offset in one queue: a register where the last write wins, and some get no answer.

use gantry_core::Moment;

#[derive(Debug)]
struct Commit {
    value: u64,
    arrived: Moment,
    /// When it had taken effect, if it ever would.
    over: Option<Moment>,
    /// It did take effect, and durably.
    certain: bool,
}

#[derive(Debug, Default)]
pub(super) struct Offset {
    commits: Vec<Commit>,
}

impl Offset {
    /// Returns the commit's number, for [`settle`](Self::settle).
    pub(super) fn begin(&mut self, now: Moment, value: u64) -> usize {
        self.commits.push(Commit { value, arrived: now, over: None, certain: false });
        self.commits.len() - 1
    }

    pub(super) fn settle(&mut self, now: Moment, number: usize, certain: bool) {
        self.commits[number].over = Some(now);
        self.commits[number].certain = certain;
    }

    /// No longer counts on the commits that were settled from `since` on.
    pub(super) fn doubt(&mut self, since: Moment) {
        self.commits.iter_mut().for_each(|commit| commit.certain &= commit.over < Some(since));
    }

    /// The values that a query which arrived at `asked` may get. `None` if no commit was certain.
    pub(super) fn allowed(&self, asked: Moment) -> Option<Vec<u64>> {
        let certain = |commit: &&Commit| commit.certain && commit.over < Some(asked);
        let last = self.commits.iter().rfind(certain)?;
        let standing = |commit: &&Commit| commit.over.is_none_or(|over| over >= last.arrived);
        Some(self.commits.iter().filter(standing).map(|commit| commit.value).collect())
    }

    /// Since when the broker has known that the group reads this queue.
    pub(super) fn known_since(&self) -> Option<Moment> {
        self.commits.iter().find(|commit| commit.certain)?.over
    }

    /// The furthest that the group ever claimed to be.
    pub(super) fn highest(&self) -> u64 {
        self.commits.iter().map(|commit| commit.value).max().unwrap_or(0)
    }
}
