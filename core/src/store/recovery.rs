//! Opens a shard: reads its checkpoint, replays the log after it, and decides whether what stops
//! the replay is an unfinished write or damage.

use std::collections::VecDeque;
use std::task::Poll;

use serde::de::DeserializeOwned;

use super::archive::Checkpoint;
use super::consensus::{Consensus, Setup};
use super::entry::{Entry, Tip};
use super::generations::{Generations, Loaded};
use super::scan::{Found, Scan};
use super::script::{Disk, Outcome, Replies, Task, write_synced};
use super::spare::Spare;
use super::vote::{Vote, VoteFile};
use super::window::Window;
use super::writer::{MAX_WRITE_BYTES, Writer};
use super::{Archive, Budget, Home, Identity, Listing, Log, NodeId, Placed, Remains, Replicas};
use crate::catalog::CATALOG_SHARD;
use crate::config::Flush;
use crate::disk::{DiskOp, FileKind, FileName};
use crate::probe::{Bug, Mark};
use crate::{Config, Fatal, Now};

/// The most of a torn tail that is copied aside.
const MAX_TORN_BYTES: usize = 32 * 1024 * 1024;

/// What recovery hands to the shard, in this order.
pub(crate) enum Recovered<S> {
    /// The state at the checkpoint.
    Checkpoint(Box<Archive>, S),
    /// An entry to apply. Nobody may see its effects before the log is handed over.
    Entry(Placed),
    /// There are no more, and the log may be [opened](Recovery::open_log).
    End,
}

pub(crate) struct Recovery {
    home: Home,
    budget: Budget,
    flush: Flush,
    /// `None` on a single node.
    member: Option<NodeId>,
    files: Listing,
    /// Set if the log is given up, and is not to be read.
    remains: Option<Remains>,
    stage: Stage,
    /// The script that the stage waits for has ended with these.
    replies: Option<Replies>,
}

enum Stage {
    Listing,
    Loading,
    Replaying(Box<Replay>),
    /// Making durable what was replayed.
    Confirming(Box<Replay>),
    /// Work that a full disk may prevent without harm.
    Tidying(Box<Replay>),
    Done(Box<Replay>),
    Gone,
}

struct Replay {
    vote: Loaded<Vote>,
    confirm: Vec<DiskOp>,
    tidy: Vec<DiskOp>,
    /// `None` for a hollow replica.
    scan: Option<Scan>,
    tip: Tip,
    /// The log is known to have been durable up to here.
    durable: u64,
    /// The last entries, which may be only in the page cache.
    unconfirmed: VecDeque<Entry>,
    /// The log is known to have been committed up to here.
    committed: u64,
    /// The end of the last entry that was handed out, and its segment.
    applied: (Tip, u64),
    unapplied: VecDeque<Placed>,
    /// What was found after the first thing that was not the next entry.
    torn: Option<Vec<u8>>,
}

impl Recovery {
    /// Lists the directory, unless its `files` are given. With `remains`, the replica opens hollow.
    pub(crate) fn start(
        shard: u8,
        (identity, config): (&Identity, &Config),
        files: Option<&Listing>,
        remains: Option<Remains>,
        disk: &mut Disk,
    ) -> Self {
        let mut recovery = Self {
            home: Home { shard, salt: identity.salt },
            budget: Budget::new(config, identity),
            flush: config.flush,
            member: identity.member.as_ref().map(|member| member.node),
            files: Listing::new(),
            remains,
            stage: Stage::Listing,
            replies: None,
        };
        match files {
            Some(files) => recovery.stage = recovery.read_generations(files, disk),
            None => disk.run(shard, Task::Recover, [DiskOp::SyncDirectory, DiskOp::List]),
        }
        recovery
    }

    pub(crate) fn files(&self) -> &Listing {
        &self.files
    }

    pub(crate) fn room(&self) -> super::Room {
        super::Room::new(self.home, self.budget, &self.files)
    }

    pub(crate) fn budget(&self) -> Budget {
        self.budget
    }

    /// What is left of the replica, if it has opened hollow.
    pub(crate) fn remains(&self) -> Option<&Remains> {
        self.remains.as_ref()
    }

    pub(crate) fn complete(&mut self, task: Task, outcome: Outcome) -> Result<(), Fatal> {
        match (&mut self.stage, task, outcome) {
            (Stage::Replaying(replay), Task::Scan { offset }, outcome) => {
                replay.scan.as_mut().expect("it has read").complete(offset, outcome?.data());
            }
            (Stage::Tidying(_), _, Err(failure)) => {
                failure.tolerate_full()?;
                self.replies = Some(Replies::default());
            }
            (_, _, outcome) => self.replies = Some(outcome?),
        }
        Ok(())
    }

    /// The next thing recovered, or `None` until more disk work completes.
    pub(crate) fn poll<S: DeserializeOwned + Default>(
        &mut self,
        disk: &mut Disk,
    ) -> Result<Option<Recovered<S>>, Fatal> {
        let (stage, step) =
            match (std::mem::replace(&mut self.stage, Stage::Gone), self.replies.take()) {
                (Stage::Listing, Some(mut replies)) => {
                    (self.read_generations(&replies.listing(), disk), None)
                }
                (Stage::Loading, Some(mut replies)) => {
                    let (replay, checkpoint) = self.load(&mut replies)?;
                    (Stage::Replaying(replay), Some(checkpoint))
                }
                (Stage::Replaying(mut replay), _) => {
                    match self.next_committed(&mut replay, disk)? {
                        Poll::Ready(Some(placed)) => {
                            (Stage::Replaying(replay), Some(Recovered::Entry(placed)))
                        }
                        Poll::Ready(None) => {
                            self.confirm(&mut replay, disk);
                            (Stage::Confirming(replay), None)
                        }
                        Poll::Pending => (Stage::Replaying(replay), None),
                    }
                }
                (Stage::Confirming(mut replay), Some(_)) => {
                    disk.run(self.home.shard, Task::Recover, std::mem::take(&mut replay.tidy));
                    (Stage::Tidying(replay), None)
                }
                (Stage::Tidying(replay), Some(_)) => (Stage::Done(replay), Some(Recovered::End)),
                (waiting, _) => (waiting, None),
            };
        self.stage = stage;
        Ok(step)
    }

    /// The log, ready for more, in the group that has been applied.
    pub(crate) fn open_log(&mut self, replicas: &Replicas, now: Now) -> Log {
        let Stage::Done(replay) = std::mem::replace(&mut self.stage, Stage::Gone) else {
            unreachable!("the replay has ended")
        };
        let Replay { vote, scan, tip, applied: (applied, segment), unapplied, .. } = *replay;
        let (home, base) = (self.home, scan.map_or(0, |scan| scan.base()));
        let spare = Spare::new(home, self.files.get(&home.file(FileKind::Spare, 0)).copied());
        let later = self.files.range(self.segment(segment)..=self.segment(base));
        let segments = later.map(|(file, _)| file.number).filter(|number| *number < base);
        let file_len = self.files.get(&self.segment(base)).copied().unwrap_or(0);
        let segments = (segments.chain([base]).collect(), file_len);
        let writer = Writer::new(home, self.flush, self.budget, segments, tip, spare);
        let setup = Setup {
            own: self.member.unwrap_or(NodeId::FOUNDER),
            is_replicated: self.member.is_some(),
            is_hollow: self.remains.is_some(),
            replicas: replicas.clone(),
            announces_commits: home.shard == CATALOG_SHARD,
            message_bytes: self.budget.entry_bytes,
            window_bytes: self.member.map_or(0, |_| self.budget.tail_cache_bytes as u64),
        };
        let Vote { term, voted_for, floor, is_hollow, .. } = vote.value;
        // Damage hides how much was acknowledged, but not in which term at most.
        let lost = self
            .remains
            .as_ref()
            .filter(|_| !is_hollow)
            .map(|it| it.height.unwrap_or((term, u64::MAX)));
        let floor = floor.max(lost).filter(|_| !Bug::VoteAfterLoss.is_planted());
        let window = Window::new(applied, segment, unapplied);
        let consensus =
            Consensus::new(setup, window, applied.index, (term, voted_for), floor, now.monotonic);
        let vote = VoteFile::new(home.shard, vote.files, vote.value);
        Log::open(home, self.budget, consensus, writer, vote, now)
    }

    fn read_generations(&mut self, files: &Listing, disk: &mut Disk) -> Stage {
        let ours = files.iter().filter(|(file, _)| file.shard == self.home.shard);
        self.files = ours.map(|(file, len)| (*file, *len)).collect();
        let reads = [FileKind::Vote, FileKind::Checkpoint]
            .into_iter()
            .flat_map(|kind| Generations::reads(self.home, kind, &self.files));
        // With every file gone there is nothing to read, and a script cannot be empty.
        disk.run(self.home.shard, Task::Recover, reads.chain([DiskOp::FreeSpace]));
        Stage::Loading
    }

    fn load<S: DeserializeOwned + Default>(
        &mut self,
        replies: &mut Replies,
    ) -> Result<(Box<Replay>, Recovered<S>), Fatal> {
        let mut vote: Loaded<Vote> =
            Generations::require(self.home, FileKind::Vote, &self.files, replies)?;
        if vote.value.is_hollow {
            self.remains.get_or_insert_default();
        }
        let (mut confirm, mut tidy) =
            (vec![vote.confirm.clone()], std::mem::take(&mut vote.mirror));
        let (value, packed, files) = if self.remains.is_some() {
            (None, Default::default(), Generations::new(self.home, FileKind::Checkpoint))
        } else {
            let loaded: Loaded<Option<(Checkpoint, S)>> =
                Generations::require(self.home, FileKind::Checkpoint, &self.files, replies)?;
            confirm.push(loaded.confirm);
            tidy.extend(loaded.mirror);
            (loaded.value, loaded.packed, loaded.files)
        };
        let (stored, state) = value.unwrap_or_default();
        let tip = stored.tip;
        let mut archive =
            Archive::new(self.home, self.budget, (stored, packed), files, self.member.is_some());
        for replaced in &mut vote.value.replaced {
            archive.replace(replaced.base, replaced.compacted);
            replaced.known_after = tip.position;
        }
        let replay = Replay {
            confirm,
            tidy,
            scan: self.remains.is_none().then(|| self.scan(tip.position)).transpose()?,
            tip,
            durable: vote.value.durable,
            unconfirmed: VecDeque::new(),
            // A single node commits whatever it has.
            committed: self.member.map_or(u64::MAX, |_| vote.value.durable),
            applied: (tip, tip.position),
            unapplied: VecDeque::new(),
            torn: None,
            vote,
        };
        Ok((Box::new(replay), Recovered::Checkpoint(Box::new(archive), state)))
    }

    /// Finds the next entry that is known to be committed, across segments.
    fn next_committed(
        &self,
        replay: &mut Replay,
        disk: &mut Disk,
    ) -> Result<Poll<Option<Placed>>, Fatal> {
        while let Some(scan) = &mut replay.scan {
            let is_committed = |it: &mut Placed| it.entry.tip().position <= replay.committed;
            if let Some(placed) = replay.unapplied.pop_front_if(is_committed) {
                replay.applied = (placed.entry.tip(), placed.segment);
                return Ok(Poll::Ready(Some(placed)));
            }
            let (found, base) = (scan.next(disk), scan.base());
            // In a cluster, a header speaks of the leader's disk and not of this one.
            if let (Found::Intact(entry) | Found::Broken(entry), None) = (&found, self.member) {
                replay.durable = replay.durable.max(entry.header.durable);
            }
            match found {
                Found::Intact(entry) if replay.torn.is_none() && entry.follows(replay.tip) => {
                    replay.tip = entry.tip();
                    replay.committed = replay.committed.max(entry.header.durable);
                    // There, each write was synced before the next began.
                    let last_write = self
                        .member
                        .map_or(0, |_| replay.tip.position.saturating_sub(MAX_WRITE_BYTES));
                    let synced = replay.durable.max(last_write);
                    replay.unconfirmed.push_back(entry.clone());
                    while replay
                        .unconfirmed
                        .pop_front_if(|old| old.tip().position <= synced)
                        .is_some()
                    {}
                    replay.unapplied.push_back(Placed { entry, segment: base });
                }
                Found::Intact(entry) | Found::Broken(entry) => {
                    let torn = replay.torn.get_or_insert_default();
                    torn.extend(entry.bytes.iter().take(MAX_TORN_BYTES - torn.len()));
                }
                Found::Pending => return Ok(Poll::Pending),
                Found::End => {
                    // A segment is started only once all before it is durable. What is known to be
                    // durable beyond that is for the later segments to hold.
                    let next = self.segment_after(base);
                    let durable = next.unwrap_or(replay.durable);
                    let overlooked = Bug::CutDamageSilently.is_planted() && next.is_none();
                    if replay.tip.position < durable && !overlooked {
                        Mark::DamageStopsStart.hit();
                        let at = replay.tip.position - base;
                        let mut problem =
                            format!("is changed or cut short at byte {at}, which had been synced");
                        // Nothing says where the last segments begin but their own names.
                        if replay.torn.is_none() && at > 0 {
                            let following = self.segment(replay.tip.position);
                            problem += &format!(", or {following} is missing");
                        }
                        return Err(Fatal::Damaged { file: self.segment(base), problem });
                    }
                    let Some(next) = next else { break };
                    Mark::ReplayCrossesSegments.hit();
                    replay.unconfirmed.clear();
                    replay.scan = Some(self.scan(next)?);
                }
            }
        }
        Ok(Poll::Ready(None))
    }

    /// Cuts a torn tail, and writes again the entries that may be only in the page cache.
    fn confirm(&mut self, replay: &mut Replay, disk: &mut Disk) {
        let mut ops = std::mem::take(&mut replay.confirm);
        let Some(base) = replay.scan.as_ref().map(Scan::base) else {
            return disk.run(self.home.shard, Task::Recover, ops);
        };
        let (file, len) = (self.segment(base), replay.tip.position - base);
        ops.extend(replay.unconfirmed.drain(..).map(|entry| {
            let offset = entry.header.position - base;
            DiskOp::Write { file, offset, chunks: vec![entry.bytes], direct: false, sync: false }
        }));
        if let Some(torn) = replay.torn.take() {
            Mark::TornTailCut.hit();
            let aside = self.home.file(FileKind::Torn, 0);
            tracing::warn!(
                "cut a torn tail, a write that was never acknowledged as synced, from {file} at \
                 byte {len}; a copy is in {aside}"
            );
            ops.push(DiskOp::Truncate { file, len });
            replay.tidy.extend([DiskOp::Create(aside), write_synced(aside, 0, torn.into())]);
        }
        ops.push(DiskOp::Sync(file));
        disk.run(self.home.shard, Task::Recover, ops);
    }

    fn scan(&self, base: u64) -> Result<Scan, Fatal> {
        let file = self.segment(base);
        let len =
            self.files.get(&file).ok_or(Fatal::Damaged { file, problem: "is missing".into() })?;
        let up_to_next = self.segment_after(base).map_or(u64::MAX, |next| next - base);
        Ok(Scan::new(self.home, file, base, up_to_next.min(*len)))
    }

    fn segment_after(&self, base: u64) -> Option<u64> {
        let later = self.segment(base + 1)..=self.segment(u64::MAX);
        self.files.range(later).next().map(|(file, _)| file.number)
    }

    fn segment(&self, base: u64) -> FileName {
        self.home.file(FileKind::Log, base)
    }
}
