//! Runs disk operations one after another and reports once, so that "create, write, sync" needs no
//! state machine of its own.

use std::collections::VecDeque;

use bytes::Bytes;
use slab::Slab;
use smallvec::SmallVec;

use super::pages::PageKey;
use crate::Fatal;
use crate::disk::{DiskError, DiskOp, DiskReply, DiskResult, DiskTicket};

/// Who is waiting for a script.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    Boot,
    Recover,
    /// A piece of a segment that is being read through.
    Scan {
        offset: u64,
    },
    LogWrite,
    LogSync,
    Vote,
    Spare,
    Reserve,
    FreeSpace,
    /// The archive's background work.
    Upkeep,
    Page(PageKey),
    /// One of the reads of a fetch.
    Fetch {
        key: usize,
        read: usize,
    },
    /// A read for a replica that is behind.
    Lend,
    /// A step of copying a checkpoint from the leader.
    Copy,
    /// Nobody: the work is a hint or tidying, and may fail.
    Aside,
}

/// The values that a script's operations gave, in order, or its first failure.
pub(crate) type Outcome = Result<Replies, Failure>;

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) shard: u8,
    pub(crate) task: Task,
    pub(crate) outcome: Outcome,
}

#[derive(Debug, Default)]
pub(crate) struct Replies(VecDeque<DiskReply>);

impl Replies {
    pub(super) fn next(&mut self) -> DiskReply {
        self.0.pop_front().expect("the script has an operation for each reply taken")
    }

    pub(super) fn data(&mut self) -> Bytes {
        let DiskReply::Data(bytes) = self.next() else { panic!("a read gives data") };
        bytes
    }

    pub(super) fn listing(&mut self) -> super::Listing {
        let DiskReply::Files(files) = self.next() else { panic!("a listing gives files") };
        files.into_iter().collect()
    }

    pub(super) fn free_bytes(&mut self) -> u64 {
        let DiskReply::FreeBytes(free) = self.next() else { panic!("free space is a number") };
        free
    }
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot {action}: {error}")]
pub(crate) struct Failure {
    action: String,
    pub(crate) error: DiskError,
}

impl Failure {
    /// Passes if the disk was only full, which it may not stay.
    pub(super) fn tolerate_full(self) -> Result<(), Fatal> {
        if self.error == DiskError::Full { Ok(()) } else { Err(self.into()) }
    }
}

impl From<Failure> for Fatal {
    fn from(Failure { action, error }: Failure) -> Self {
        Self::Disk { action, error }
    }
}

/// A worker's scripts.
#[derive(Debug, Default)]
pub(crate) struct Disk {
    running: Slab<Script>,
    unissued: VecDeque<(DiskTicket, DiskOp)>,
}

#[derive(Debug)]
struct Script {
    shard: u8,
    task: Task,
    /// The operation in flight, without its bytes, to name it if it fails.
    current: DiskOp,
    /// The operations to come, last first.
    rest: SmallVec<DiskOp, 1>,
    replies: Replies,
}

impl Disk {
    /// Starts `ops`, of which there must be at least one.
    pub(super) fn run(&mut self, shard: u8, task: Task, ops: impl IntoIterator<Item = DiskOp>) {
        let mut rest: SmallVec<_, _> = ops.into_iter().collect();
        rest.reverse();
        let script =
            Script { shard, task, current: DiskOp::List, rest, replies: Replies::default() };
        let key = self.running.insert(script);
        assert!(self.issue_next(key), "a script has at least one operation");
    }

    /// Takes one operation's result, and returns the script if that ended it.
    pub(crate) fn complete(&mut self, ticket: DiskTicket, result: DiskResult) -> Option<Finished> {
        let key = ticket.0 as usize;
        let error = match result {
            Ok(DiskReply::Done) => None,
            Ok(reply) => {
                self.running[key].replies.0.push_back(reply);
                None
            }
            Err(DiskError::NotFound) if matches!(self.running[key].current, DiskOp::Remove(_)) => {
                None
            }
            Err(error) => Some(error),
        };
        if error.is_none() && self.issue_next(key) {
            return None;
        }
        let Script { shard, task, current, replies, .. } = self.running.remove(key);
        let failure = error.map(|error| Failure { action: current.to_string(), error });
        Some(Finished { shard, task, outcome: failure.map_or(Ok(replies), Err) })
    }

    pub(crate) fn is_working_for(&self, shard: u8) -> bool {
        self.running.iter().any(|(_, script)| script.shard == shard)
    }

    /// The next operation for the adapter.
    pub(crate) fn poll(&mut self) -> Option<(DiskTicket, DiskOp)> {
        self.unissued.pop_front()
    }

    fn issue_next(&mut self, key: usize) -> bool {
        let script = &mut self.running[key];
        let Some(op) = script.rest.pop() else { return false };
        script.current = match op {
            DiskOp::Write { file, offset, direct, sync, .. } => {
                DiskOp::Write { file, offset, chunks: Vec::new(), direct, sync }
            }
            ref other => other.clone(),
        };
        // Every sender waits for the log, so its writes go first.
        let at = if script.task == Task::LogWrite { 0 } else { self.unissued.len() };
        self.unissued.insert(at, (DiskTicket(key as u64), op));
        true
    }
}

/// A synced write through the page cache, for files that are small or written once.
pub(super) fn write_synced(file: crate::disk::FileName, offset: u64, bytes: Bytes) -> DiskOp {
    DiskOp::Write { file, offset, chunks: vec![bytes], direct: false, sync: true }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::{FileKind, FileName};

    #[test]
    fn a_file_that_is_gone_counts_as_removed_and_as_nothing_else() {
        let file = FileName { shard: 0, kind: FileKind::Index, number: 0 };
        for (op, succeeds) in [(DiskOp::Remove(file), true), (DiskOp::Sync(file), false)] {
            let mut disk = Disk::default();
            disk.run(0, Task::Aside, [op]);
            let (ticket, _) = disk.poll().unwrap();
            let finished = disk.complete(ticket, Err(DiskError::NotFound)).unwrap();
            assert_eq!(finished.outcome.is_ok(), succeeds);
        }
    }
}
