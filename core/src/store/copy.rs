//! Makes a hollow replica whole: fetches the leader's checkpoint and the files below it. The log
//! after that comes the usual way.
//!
//! Nothing is touched until a leader has answered, so damage on a node that is alone destroys no more.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::archive::Checkpoint;
use super::consensus::Height;
use super::generations::Generations;
use super::gossip::{Gossip, Manifest, Parcel, Piece};
use super::script::{Disk, Outcome, Task, write_synced};
use super::segment::{Index, Segment};
use super::vote::Revision;
use super::{Archive, Listing, Log, NodeId, pack};
use crate::disk::{DiskOp, FileKind, FileName};
use crate::probe::Mark;
use crate::{Fatal, Moment};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// What is left of a replica that has given up its log.
#[derive(Debug, Clone, Default)]
pub(crate) struct Remains {
    /// Sealed segments are the same on every replica, so these need not be copied.
    sound: Listing,
    /// How high the log was, if that is known.
    pub(super) height: Option<Height>,
}

impl Remains {
    /// What an archive has besides the segment with the position `suspect`.
    pub(crate) fn of(archive: &Archive, suspect: Option<u64>, log: Option<&Log>) -> Self {
        let extents = archive.stored.sealed.iter().map(|segment| segment.extent);
        let sound = extents.filter(|extent| {
            extent.generation == 0
                && suspect.is_none_or(|at| !(extent.base..extent.end).contains(&at))
        });
        let height = log.map(|log| {
            let (last, _) = log.consensus.last();
            (last.term, last.index).max(log.consensus.floor().unwrap_or_default())
        });
        Self { sound: sound.map(|it| (it.file(archive.home), it.stored_bytes)).collect(), height }
    }
}

#[derive(Debug)]
pub(crate) struct Copying {
    /// The files that are whole, with their lengths.
    have: Listing,
    source: Option<(NodeId, u64)>,
    wanted: VecDeque<(FileName, u64)>,
    /// How much of the first of those has come.
    offset: u64,
    /// The position of the checkpoint, and the checkpoint.
    checkpoint: (u64, Vec<u8>),
    stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    AskingManifest(Moment),
    /// The vote file is to say that the old files are worth nothing.
    Disowning(Revision),
    Listing,
    Clearing,
    AskingPiece(Moment),
    Writing(u64),
    Installing,
    Owning(Revision),
}

impl Copying {
    pub(crate) fn new(remains: Remains) -> Self {
        Self {
            have: remains.sound,
            source: None,
            wanted: VecDeque::new(),
            offset: 0,
            checkpoint: Default::default(),
            stage: Stage::AskingManifest(Moment::ZERO),
        }
    }

    /// Whether the shard can be opened from what has been copied.
    pub(crate) fn is_done(&self, log: &Log) -> bool {
        matches!(self.stage, Stage::Owning(revision) if log.vote.has_stored(revision))
    }

    pub(crate) fn turn(&mut self, log: &mut Log, now: Moment, disk: &mut Disk) {
        match (self.stage, log.leader()) {
            (Stage::AskingManifest(at) | Stage::AskingPiece(at), Some(node)) if at <= now => {
                log.parcels.push(Parcel { node, gossip: Gossip::AskManifest, body: Vec::new() });
                self.stage = Stage::AskingManifest(now + ASK_AGAIN_AFTER);
            }
            (Stage::Disowning(revision), _) if log.vote.has_stored(revision) => {
                disk.run(log.home.shard, Task::Copy, [DiskOp::List]);
                self.stage = Stage::Listing;
            }
            _ => {}
        }
    }

    /// `S` is the shard's part of a checkpoint.
    pub(crate) fn take_manifest<S: Serialize + DeserializeOwned>(
        &mut self,
        (from, manifest): (NodeId, Manifest),
        checkpoint: &[u8],
        log: &mut Log,
        now: Moment,
    ) {
        let decoded = rmp_serde::from_slice::<Option<(Checkpoint, S)>>(checkpoint);
        let (Stage::AskingManifest(_), Ok(mut decoded)) = (self.stage, decoded) else { return };
        let Manifest { source, extents } = manifest;
        if let Some((stored, _)) = &mut decoded {
            stored.sealed = extents.iter().map(|it| Segment::new(*it, Index::File)).collect();
        }
        let position = decoded.as_ref().map_or(0, |(stored, _)| stored.tip.position);
        let is_same_source = self.source.replace((from, source)) == Some((from, source));
        let (had, mut wanted) = (std::mem::take(&mut self.have), VecDeque::new());
        for extent in extents {
            let segment = (extent.file(log.home), extent.stored_bytes);
            let files = [segment, (extent.index_file(log.home), extent.layout.file_len())];
            if had.get(&segment.0) == Some(&segment.1) && (is_same_source || extent.generation == 0)
            {
                self.have.extend(files);
            } else {
                wanted.extend(files);
            }
        }
        (self.wanted, self.offset, self.checkpoint) = (wanted, 0, (position, pack(&decoded)));
        let floor = log.consensus.floor();
        let vote = log.vote.get_mut();
        (vote.is_hollow, vote.floor, vote.durable, vote.replaced) = (true, floor, 0, Vec::new());
        self.stage = Stage::Disowning(log.vote.store(now));
    }

    pub(crate) fn take_piece(
        &mut self,
        piece: Piece,
        bytes: Bytes,
        log: &mut Log,
        now: Moment,
        disk: &mut Disk,
    ) {
        if !matches!(self.stage, Stage::AskingPiece(_)) || Some(piece) != self.next_piece() {
            return;
        }
        let Piece { file, offset, .. } = piece;
        if !bytes.is_empty() {
            self.stage = Stage::Writing(bytes.len() as u64);
            let create = (offset == 0).then_some(DiskOp::Create(file));
            let ops = create.into_iter().chain([write_synced(file, offset, bytes)]);
            disk.run(file.shard, Task::Copy, ops);
        } else if file.kind == FileKind::Index {
            // It is rebuilt when it is needed.
            self.wanted.pop_front();
            self.offset = 0;
            self.go_on(log, now, disk);
        } else {
            self.stage = Stage::AskingManifest(now);
        }
    }

    /// Takes the end of a [`Task::Copy`].
    pub(crate) fn complete(
        &mut self,
        outcome: Outcome,
        log: &mut Log,
        now: Moment,
        disk: &mut Disk,
    ) -> Result<(), Fatal> {
        match (self.stage, outcome) {
            (_, Err(failure)) => {
                tracing::error!("{failure}; will try again");
                failure.tolerate_full()?;
                self.stage = Stage::AskingManifest(now + ASK_AGAIN_AFTER);
            }
            (Stage::Listing, Ok(mut replies)) => self.clear(&replies.listing(), log, now, disk),
            (Stage::Installing, Ok(_)) => {
                Mark::CheckpointCopied.hit();
                log.vote.get_mut().is_hollow = false;
                self.stage = Stage::Owning(log.vote.store(now));
            }
            (stage, Ok(_)) => {
                self.offset += if let Stage::Writing(len) = stage { len } else { 0 };
                if let Some((file, len)) = self.wanted.pop_front_if(|(_, len)| *len <= self.offset)
                {
                    self.have.insert(file, len);
                    self.offset = 0;
                }
                self.go_on(log, now, disk);
            }
        }
        Ok(())
    }

    /// Removes every segment and index that will not be part of the copy as it is.
    fn clear(&mut self, files: &Listing, log: &Log, now: Moment, disk: &mut Disk) {
        let is_short = |(file, len): (&FileName, &u64)| {
            file.kind != FileKind::Index && files.get(file).is_none_or(|found| found < len)
        };
        if self.have.iter().any(is_short) {
            self.have.retain(|file, len| !is_short((file, len)));
            self.stage = Stage::AskingManifest(now);
            return;
        }
        let ours =
            files.keys().filter(|file| file.shard == log.home.shard && file.kind.is_of_a_segment());
        let removals =
            ours.filter(|file| !self.have.contains_key(file)).copied().map(DiskOp::Remove);
        disk.run(log.home.shard, Task::Copy, removals.chain([DiskOp::SyncDirectory]));
        self.stage = Stage::Clearing;
    }

    fn go_on(&mut self, log: &mut Log, now: Moment, disk: &mut Disk) {
        if let (Some(piece), Some((node, _))) = (self.next_piece(), self.source) {
            log.parcels.push(Parcel { node, gossip: Gossip::AskPiece(piece), body: Vec::new() });
            self.stage = Stage::AskingPiece(now + 5 * ASK_AGAIN_AFTER);
            return;
        }
        let (position, checkpoint) = &self.checkpoint;
        let mut ops = Generations::create(log.home, FileKind::Checkpoint, checkpoint);
        ops.extend([
            DiskOp::Create(log.home.file(FileKind::Log, *position)),
            DiskOp::SyncDirectory,
        ]);
        disk.run(log.home.shard, Task::Copy, ops);
        self.stage = Stage::Installing;
    }

    fn next_piece(&self) -> Option<Piece> {
        Some(Piece { source: self.source?.1, file: self.wanted.front()?.0, offset: self.offset })
    }
}
