//! Serves replicas that are too far behind for what is in memory: with entries from the log on disk,
//! or with a checkpoint and the files below it. One read is in flight, at a limited rate.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::entry::{Entry, Header, Placed, Tip};
use super::gossip::{Gossip, Manifest, Parcel, Piece};
use super::script::{Disk, Outcome, Task};
use super::{Archive, Extent, Home, Log, NodeId};
use crate::Moment;
use crate::disk::{DiskOp, FileKind, FileName};
use crate::probe::Mark;

/// How many full entries' worth go at once. The next piece waits until this one is on the other disk.
const ENTRIES_PER_PIECE: usize = 4;

const RESEND_AFTER: Duration = Duration::from_secs(1);

/// How long after the last piece its borrower is taken to want more.
const LOAN: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct Lender {
    /// Random, and new whenever this replica's files may have been exchanged.
    source: u64,
    /// By follower: the last index that it was sent, and when.
    sent: BTreeMap<NodeId, (u64, Moment)>,
    asked: VecDeque<(NodeId, Piece)>,
    /// With the file and the offset.
    reading: Option<(Reading, FileName, u64)>,
    not_before: Option<Moment>,
    /// Where the log ended when the last piece went.
    log_end: u64,
    lent_at: Option<Moment>,
}

#[derive(Debug, Clone, Copy)]
enum Reading {
    /// Those after a tip, from the segment that has its position.
    Entries(NodeId, Tip),
    Piece(NodeId, Piece),
}

impl Lender {
    pub(crate) fn new(source: u64) -> Self {
        let (sent, asked) = (BTreeMap::new(), VecDeque::new());
        Self { source, sent, asked, reading: None, not_before: None, log_end: 0, lent_at: None }
    }

    /// Whether files should stay as they are, so that a replica's catching up comes to an end.
    pub(crate) fn is_lending(&self, now: Moment) -> bool {
        self.lent_at.is_some_and(|at| now - at < LOAN)
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.not_before
    }

    pub(crate) fn send_manifest(
        &mut self,
        to: NodeId,
        log: &mut Log,
        archive: &Archive,
        now: Moment,
    ) {
        let (position, checkpoint) = archive.upkeep.latest_checkpoint().clone();
        let extents = archive.stored.sealed.iter().map(|segment| segment.extent);
        let extents = extents.filter(|extent| extent.end <= position).collect();
        let gossip = Gossip::Manifest(Manifest { source: self.source, extents });
        log.parcels.push(Parcel { node: to, gossip, body: vec![checkpoint] });
        self.lent_at = Some(now);
    }

    pub(crate) fn ask(&mut self, from: NodeId, piece: Piece) {
        self.asked.retain(|(node, _)| *node != from);
        self.asked.push_back((from, piece));
    }

    pub(crate) fn turn(&mut self, log: &mut Log, archive: &Archive, now: Moment, disk: &mut Disk) {
        self.not_before.take_if(|at| *at <= now);
        if self.reading.is_some() || self.not_before.is_some() {
            return;
        }
        let len = ENTRIES_PER_PIECE * log.budget.entry_bytes;
        let is_due = |node: &NodeId, applied: Tip| {
            let sent = self.sent.get(node);
            sent.is_none_or(|&(index, at)| index <= applied.index || now - at >= RESEND_AFTER)
        };
        let stragglers = log.consensus.stragglers(now);
        let due = stragglers.filter(|(node, it)| !it.is_hollow && is_due(node, it.applied));
        let waited_longest = due.min_by_key(|(node, _)| self.sent.get(node).map(|(_, at)| *at));
        if let Some((to, piece)) = self.asked.pop_front() {
            self.read(Reading::Piece(to, piece), len, archive, disk);
        } else if let Some((to, standing)) = waited_longest {
            let (after, extent) =
                (standing.applied, archive.segment(standing.applied.position).extent);
            self.sent.insert(to, (u64::MAX, now));
            if extent.generation > 0 || extent.base > after.position {
                let gossip = Gossip::TooFarBehind(after.position);
                log.parcels.push(Parcel { node: to, gossip, body: Vec::new() });
            } else if after.position < extent.end {
                self.read(Reading::Entries(to, after), len, archive, disk);
            }
        }
    }

    /// Takes the end of a [`Task::Lend`]. `bytes_per_second` is on top of the log's own growth.
    pub(crate) fn complete(
        &mut self,
        outcome: Outcome,
        (log, archive): (&mut Log, &mut Archive),
        bytes_per_second: u64,
        now: Moment,
        disk: &mut Disk,
    ) {
        let (reading, file, offset) = self.reading.take().expect("a read was in flight");
        // A file that has left the archive may have been recycled during the read.
        let read =
            outcome.ok().filter(|_| archive.file_len(file).is_some()).map(|mut it| it.data());
        let (extent, mut entries) = (archive.segment(file.number).extent, Vec::new());
        if let Some(bytes) = read.as_ref().filter(|_| file.kind != FileKind::Index) {
            let (home, position) = (extent.home(log.home), extent.base + offset);
            let first_len = Header::check(home, position, bytes).map_or(0, |it| it.entry_len());
            if first_len > bytes.len() && bytes.len() == ENTRIES_PER_PIECE * log.budget.entry_bytes
            {
                return self.read(reading, first_len, archive, disk);
            }
            entries = intact_entries(home, position, extent, bytes.clone());
            // Damage is passed on only when there is no better copy.
            if entries.is_empty() && archive.suspect(file.number) {
                return;
            }
        }
        let parcel = match reading {
            Reading::Piece(node, piece) => {
                let body = match read.filter(|_| piece.source == self.source) {
                    Some(_) if !entries.is_empty() => {
                        entries.into_iter().map(|it| it.entry.bytes).collect()
                    }
                    read => Vec::from_iter(read),
                };
                Parcel { node, gossip: Gossip::Piece(piece), body }
            }
            Reading::Entries(..) if read.is_none() || !log.is_leader() => return,
            Reading::Entries(to, after) => match entries.last() {
                Some(last) => {
                    Mark::CaughtUpFromDisk.hit();
                    self.sent.insert(to, (last.entry.header.index, now));
                    log.consensus.append_from_disk((to, after), &entries, log.standing(true), now)
                }
                None => Parcel {
                    node: to,
                    gossip: Gossip::TooFarBehind(after.position),
                    body: Vec::new(),
                },
            },
        };
        let len: usize = parcel.body.iter().map(Bytes::len).sum();
        let growth = archive.end() - std::mem::replace(&mut self.log_end, archive.end());
        let charged = (len as u64).saturating_sub(growth);
        self.not_before = Some(now + Duration::from_micros(charged * 1_000_000 / bytes_per_second));
        self.lent_at = Some(now);
        log.parcels.push(parcel);
    }

    fn read(&mut self, reading: Reading, len: usize, archive: &Archive, disk: &mut Disk) {
        let (file, offset) = match reading {
            Reading::Piece(_, piece) => (piece.file, piece.offset),
            Reading::Entries(_, after) => {
                let extent = archive.segment(after.position).extent;
                (extent.file(archive.home), after.position - extent.base)
            }
        };
        let left = archive.file_len(file).unwrap_or(0).saturating_sub(offset);
        self.reading = Some((reading, file, offset));
        let read = DiskOp::Read { file, offset, len: len.min(left as usize) };
        disk.run(archive.home.shard, Task::Lend, [read]);
    }
}

/// The entries that `bytes` start with, as far as they are whole.
fn intact_entries(home: Home, mut position: u64, extent: Extent, mut bytes: Bytes) -> Vec<Placed> {
    let next = || {
        let entry = Entry::split_from(home, position, &mut bytes)?;
        position += entry.bytes.len() as u64;
        Some(Placed { entry, segment: extent.base })
    };
    std::iter::from_fn(next).collect()
}
