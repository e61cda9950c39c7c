//! A disk that keeps the promises of [`gantry_core::disk`] and not one more.

mod damage;
mod directory;
mod file;

use std::time::Duration;

use bytes::Bytes;
use gantry_core::disk::{
    BLOCK_BYTES, DiskError, DiskOp, DiskReply, DiskResult, FileKind, FileName,
};
use rand::RngExt;
use rand::seq::SliceRandom;
use slab::Slab;

use self::directory::{Directory, Inode};
use self::file::Luck;
use crate::random::{Draw, Random};
use crate::scenario::{DiskSpec, FaultKind};

/// How far an operation has come.
#[derive(Debug)]
enum Stage {
    Queued,
    /// Syncing what was changed up to `step`, in a file or else in the directory.
    Syncing {
        file: Option<Inode>,
        step: u64,
    },
    Done(DiskResult),
}

/// What became of an operation when its time was up.
#[derive(Debug)]
pub(crate) enum Progress {
    /// It needs this much longer.
    Later(Duration),
    Finished(DiskResult),
}

/// One data directory, on a device of its own.
#[derive(Debug)]
pub(crate) struct Disk {
    spec: DiskSpec,
    random: Random,
    directory: Directory,
    /// Counts changes, so that a sync covers only those made before it began.
    step: u64,
    in_flight: Slab<(DiskOp, Stage)>,
    /// The latencies and capacities that present faults impose.
    latencies: Vec<Duration>,
    capacities: Vec<u64>,
    /// Errors that wait for an operation of their kind.
    armed: Vec<FaultKind>,
    /// Those that have struck.
    struck: Vec<FaultKind>,
}

impl Disk {
    pub(crate) fn new(spec: DiskSpec, random: Random) -> Self {
        Self {
            spec,
            random,
            directory: Directory::default(),
            step: 0,
            in_flight: Slab::new(),
            latencies: Vec::new(),
            capacities: Vec::new(),
            armed: Vec::new(),
            struck: Vec::new(),
        }
    }

    /// Begins an operation. Call [`advance`](Self::advance) with its key after the delay.
    pub(crate) fn start(&mut self, op: DiskOp) -> (usize, Duration) {
        self.enforce_contract(&op);
        // It takes effect at its start or at its end, so those in flight together have no order.
        let stage = if self.random.one_in(2) { self.perform(&op) } else { Stage::Queued };
        let delay = self.delay(&stage);
        (self.in_flight.insert((op, stage)), delay)
    }

    pub(crate) fn advance(&mut self, key: usize) -> Progress {
        let (op, stage) = self.in_flight.remove(key);
        let stage = match stage {
            Stage::Queued => self.perform(&op),
            Stage::Syncing { file, step } => Stage::Done(self.sync(file, step)),
            done @ Stage::Done(_) => done,
        };
        if let Stage::Done(result) = stage {
            return Progress::Finished(result);
        }
        let delay = self.delay(&stage);
        assert_eq!(self.in_flight.insert((op, stage)), key, "a slab reuses its last free key");
        Progress::Later(delay)
    }

    /// The process dies. Each operation in flight has happened, in part or whole, or has not.
    pub(crate) fn abandon_operations(&mut self) {
        let mut abandoned: Vec<_> = std::mem::take(&mut self.in_flight).into_iter().collect();
        abandoned.shuffle(&mut self.random);
        for (_, (op, stage)) in abandoned {
            match (stage, &op, self.random.random_range(0..3)) {
                (Stage::Queued, DiskOp::Write { file, offset, chunks, .. }, 0) => {
                    drop(self.write(*file, *offset, chunks, true));
                }
                (Stage::Queued, _, 1) => drop(self.perform(&op)),
                _ => {}
            }
        }
        if self.random.one_in(2) {
            self.directory.files().for_each(|(_, inode)| inode.borrow_mut().drop_cache());
        }
    }

    pub(crate) fn cut_power(&mut self) {
        self.abandon_operations();
        self.directory.cut_power(&mut self.random);
    }

    /// The typical time of a sync, as things are.
    pub(crate) fn latency(&self) -> Duration {
        self.latencies.iter().copied().fold(self.spec.latency.0, Duration::max)
    }

    fn delay(&mut self, stage: &Stage) -> Duration {
        let share = if matches!(stage, Stage::Syncing { .. }) { 1 } else { 4 };
        self.random.latency(self.latency() / share)
    }

    fn enforce_contract(&self, op: &DiskOp) {
        let is_written = |name: &FileName| {
            let mut ops = self.in_flight.iter().map(|(_, (op, _))| op);
            ops.any(|op| matches!(op, DiskOp::Write { file, .. } if file == name))
        };
        let allowed = match op {
            DiskOp::Write { offset, chunks, direct: true, .. } => {
                let edges = chunks.iter().flat_map(|chunk| [chunk.as_ptr().addr(), chunk.len()]);
                edges.chain([*offset as usize]).all(|edge| edge.is_multiple_of(BLOCK_BYTES))
            }
            DiskOp::Rename { from, to } => !is_written(from) && !is_written(to),
            DiskOp::Remove(file) => !is_written(file),
            _ => true,
        };
        assert!(allowed, "it breaks the disk's rules on alignment or overlap to {op}");
    }

    fn perform(&mut self, op: &DiskOp) -> Stage {
        self.try_perform(op).unwrap_or_else(|error| Stage::Done(Err(error)))
    }

    fn try_perform(&mut self, op: &DiskOp) -> Result<Stage, DiskError> {
        self.step += 1;
        let (step, mut reply) = (self.step, DiskReply::Done);
        match op {
            DiskOp::List => {
                let len = |inode: &Inode| inode.borrow().len() as u64;
                let mut files: Vec<_> = self.directory.files().map(|(n, i)| (n, len(i))).collect();
                files.shuffle(&mut self.random);
                reply = DiskReply::Files(files);
            }
            DiskOp::FreeSpace => reply = DiskReply::FreeBytes(self.free_bytes()),
            DiskOp::Create(file) => {
                if self.directory.open(*file).is_err() && self.free_bytes() == 0 {
                    return Err(DiskError::Full);
                }
                self.directory.create(step, *file);
            }
            DiskOp::Read { file, offset, len } => {
                let inode = self.directory.open(*file)?;
                self.maybe_fail(FaultKind::ReadError).map_err(DiskError::Other)?;
                reply = DiskReply::Data(inode.borrow().read(*offset as usize, *len));
            }
            DiskOp::Prefetch { .. } => {}
            DiskOp::Write { file, offset, chunks, sync, .. } => {
                let failure = self.maybe_fail(FaultKind::WriteError);
                let inode = self.write(*file, *offset, chunks, failure.is_err())?;
                failure.map_err(DiskError::Other)?;
                if *sync {
                    return Ok(Stage::Syncing { file: Some(inode), step: self.step });
                }
            }
            DiskOp::Sync(file) => {
                return Ok(Stage::Syncing { file: Some(self.directory.open(*file)?), step });
            }
            DiskOp::Truncate { file, len } => {
                self.directory.open(*file)?.borrow_mut().set_len(step, *len as usize);
            }
            DiskOp::Rename { from, to } => self.directory.rename(step, *from, Some(*to))?,
            DiskOp::Remove(file) => self.directory.rename(step, *file, None)?,
            DiskOp::SyncDirectory => return Ok(Stage::Syncing { file: None, step }),
        }
        Ok(Stage::Done(Ok(reply)))
    }

    /// Writes as much as there is room for, or if `cut_short` only some blocks of that.
    fn write(
        &mut self,
        name: FileName,
        offset: u64,
        chunks: &[Bytes],
        cut_short: bool,
    ) -> Result<Inode, DiskError> {
        self.step += 1;
        let inode = self.directory.open(name)?;
        let mut at = offset as usize;
        let end = at + chunks.iter().map(Bytes::len).sum::<usize>();
        let allocated = inode.borrow().len().next_multiple_of(BLOCK_BYTES);
        let room = if end > allocated { allocated + self.free_bytes() as usize } else { end };
        let mut stop = end.min(room);
        if cut_short {
            stop = self.random.random_range(at.min(stop)..=stop) / BLOCK_BYTES * BLOCK_BYTES;
        }
        let mut file = inode.borrow_mut();
        for chunk in chunks {
            let part = chunk.slice(..chunk.len().min(stop.saturating_sub(at)));
            if !part.is_empty() {
                file.write(self.step, at, part);
            }
            at += chunk.len();
        }
        file.interrupted |= stop < end;
        drop(file);
        if end > room { Err(DiskError::Full) } else { Ok(inode) }
    }

    fn sync(&mut self, file: Option<Inode>, step: u64) -> DiskResult {
        let outcome = self.maybe_fail(FaultKind::SyncError);
        match (file, &outcome) {
            (Some(inode), Ok(())) => inode.borrow_mut().sync(step),
            (Some(inode), Err(_)) => {
                let luck = Luck::draw(&mut self.random);
                inode.borrow_mut().abandon_unsynced(luck, &mut self.random);
            }
            (None, Ok(())) => self.directory.sync(step),
            (None, Err(_)) => {}
        }
        outcome.map(|()| DiskReply::Done).map_err(DiskError::Sync)
    }

    fn maybe_fail(&mut self, kind: FaultKind) -> Result<(), String> {
        let Some(at) = self.armed.iter().position(|&armed| armed == kind) else { return Ok(()) };
        self.struck.push(self.armed.remove(at));
        Err("Input/output error".into())
    }

    /// The length of each of a shard's segments but the one that is being written.
    pub(crate) fn sealed_segments(&self, shard: u8) -> Vec<u64> {
        let is_segment = |name: &FileName| matches!(name.kind, FileKind::Log | FileKind::Kept);
        let own =
            self.directory.files().filter(|(name, _)| name.shard == shard && is_segment(name));
        let mut files: Vec<_> = own.map(|(name, it)| (name.number, it.borrow().len())).collect();
        files.sort_unstable();
        files.iter().rev().skip(1).map(|&(_, len)| len as u64).collect()
    }

    pub(crate) fn used_bytes(&self) -> u64 {
        let lens = self.directory.files().map(|(_, inode)| inode.borrow().len());
        lens.map(|len| len.next_multiple_of(BLOCK_BYTES) as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        let capacity = self.capacities.iter().copied().fold(self.spec.capacity.0, u64::min);
        capacity.saturating_sub(self.used_bytes()) / BLOCK_BYTES as u64 * BLOCK_BYTES as u64
    }
}

#[cfg(test)]
mod tests;
