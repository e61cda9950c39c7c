//! Opens a shard: reads its checkpoint, replays the log after it, and decides whether what stops
//! the replay is an unfinished write or damage.

use std::collections::VecDeque;

use serde::de::DeserializeOwned;

use super::archive::Checkpoint;
use super::entry::{Entry, Tip};
use super::generations::{Generations, Loaded};
use super::scan::{Found, Scan};
use super::script::{Disk, Outcome, Replies, Task, write_synced};
use super::spare::Spare;
use super::vote::{Vote, VoteFile};
use super::writer::Writer;
use super::{Archive, Budget, Committed, Home, Listing, Log};
use crate::config::Flush;
use crate::disk::{DiskOp, FileKind, FileName};
use crate::probe::{Bug, Mark};
use crate::{Fatal, Now};

/// The most of a torn tail that is copied aside.
const MAX_TORN_BYTES: usize = 32 * 1024 * 1024;

/// What recovery hands to the shard, in this order.
pub(crate) enum Recovered<S> {
    /// The state at the checkpoint.
    Checkpoint(Box<Archive>, S),
    /// An entry to apply. Nobody may see its effects before the log is handed over.
    Entry(Committed),
    /// The log, ready for more.
    Log(Box<Log>),
}

pub(crate) struct Recovery {
    home: Home,
    budget: Budget,
    flush: Flush,
    files: Listing,
    stage: Stage,
    /// The script that the stage waits for has ended with these.
    replies: Option<Replies>,
}

enum Stage {
    Loading,
    Replaying(Box<Replay>),
    /// Making durable what was replayed.
    Confirming(Box<Replay>),
    /// Work that a full disk may prevent without harm.
    Tidying(Box<Replay>),
    Done,
}

struct Replay {
    vote: Loaded<Vote>,
    confirm: Vec<DiskOp>,
    tidy: Vec<DiskOp>,
    scan: Scan,
    tip: Tip,
    /// The log is known to have been durable up to here.
    durable: u64,
    /// Replayed entries above `durable`.
    unconfirmed: VecDeque<Entry>,
    /// What was found after the first thing that was not the next entry.
    torn: Option<Vec<u8>>,
}

impl Recovery {
    pub(crate) fn start(
        home: Home,
        budget: Budget,
        flush: Flush,
        files: Listing,
        disk: &mut Disk,
    ) -> Self {
        let reads = [FileKind::Vote, FileKind::Checkpoint]
            .into_iter()
            .flat_map(|kind| Generations::reads(home, kind, &files));
        // With every file gone there is nothing to read, and a script cannot be empty.
        disk.run(home.shard, Task::Recover, reads.chain([DiskOp::FreeSpace]));
        Self { home, budget, flush, files, stage: Stage::Loading, replies: None }
    }

    pub(crate) fn files(&self) -> &Listing {
        &self.files
    }

    pub(crate) fn complete(&mut self, task: Task, outcome: Outcome) -> Result<(), Fatal> {
        match (&mut self.stage, task, outcome) {
            (Stage::Replaying(replay), Task::Scan { offset }, outcome) => {
                replay.scan.complete(offset, outcome?.data());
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
        now: Now,
        disk: &mut Disk,
    ) -> Result<Option<Recovered<S>>, Fatal> {
        let (stage, step) =
            match (std::mem::replace(&mut self.stage, Stage::Done), self.replies.take()) {
                (Stage::Loading, Some(mut replies)) => {
                    let (replay, checkpoint) = self.load(&mut replies)?;
                    (Stage::Replaying(replay), Some(checkpoint))
                }
                (Stage::Replaying(mut replay), _) => match self.replay(&mut replay, disk)? {
                    Found::Intact(entry) => {
                        let committed = Committed { entry, segment: replay.scan.base() };
                        (Stage::Replaying(replay), Some(Recovered::Entry(committed)))
                    }
                    Found::End => {
                        self.confirm(&mut replay, disk);
                        (Stage::Confirming(replay), None)
                    }
                    _ => (Stage::Replaying(replay), None),
                },
                (Stage::Confirming(mut replay), Some(_)) => {
                    disk.run(self.home.shard, Task::Recover, std::mem::take(&mut replay.tidy));
                    (Stage::Tidying(replay), None)
                }
                (Stage::Tidying(replay), Some(_)) => {
                    (Stage::Done, Some(self.open_log(*replay, now)))
                }
                (waiting, _) => (waiting, None),
            };
        self.stage = stage;
        Ok(step)
    }

    fn load<S: DeserializeOwned + Default>(
        &self,
        replies: &mut Replies,
    ) -> Result<(Box<Replay>, Recovered<S>), Fatal> {
        let mut vote: Loaded<Vote> = self.load_either(FileKind::Vote, replies)?;
        let checkpoint: Loaded<Option<(Checkpoint, S)>> =
            self.load_either(FileKind::Checkpoint, replies)?;
        let (stored, state) = checkpoint.value.unwrap_or_default();
        let tip = stored.tip;
        let replay = Replay {
            confirm: vec![vote.confirm.clone(), checkpoint.confirm],
            tidy: [std::mem::take(&mut vote.mirror), checkpoint.mirror].concat(),
            scan: self.scan(tip.position)?,
            tip,
            durable: vote.value.durable,
            unconfirmed: VecDeque::new(),
            torn: None,
            vote,
        };
        let archive = Archive::new(self.home, self.budget, stored, checkpoint.files);
        Ok((Box::new(replay), Recovered::Checkpoint(Box::new(archive), state)))
    }

    fn load_either<T: DeserializeOwned>(
        &self,
        kind: FileKind,
        replies: &mut Replies,
    ) -> Result<Loaded<T>, Fatal> {
        Generations::load(self.home, kind, &self.files, replies)?.ok_or_else(|| Fatal::Damaged {
            file: self.home.file(kind, 0),
            problem: "is missing or damaged in both copies".into(),
        })
    }

    /// Finds the next entry of the log, across segments. Never returns a broken one.
    fn replay(&self, replay: &mut Replay, disk: &mut Disk) -> Result<Found, Fatal> {
        loop {
            match replay.scan.next(disk) {
                Found::Intact(entry) if replay.torn.is_none() && entry.follows(replay.tip) => {
                    replay.tip = entry.tip();
                    replay.durable = replay.durable.max(entry.header.durable);
                    replay.unconfirmed.push_back(entry.clone());
                    while replay
                        .unconfirmed
                        .pop_front_if(|old| old.tip().position <= replay.durable)
                        .is_some()
                    {}
                    return Ok(Found::Intact(entry));
                }
                Found::Intact(entry) | Found::Broken(entry) => {
                    replay.durable = replay.durable.max(entry.header.durable);
                    let torn = replay.torn.get_or_insert_default();
                    torn.extend(entry.bytes.iter().take(MAX_TORN_BYTES - torn.len()));
                }
                Found::Pending => return Ok(Found::Pending),
                Found::End => {
                    // A segment is started only once all before it is durable. What is known to be
                    // durable beyond that is for the later segments to hold.
                    let next = self.segment_after(replay.scan.base());
                    let durable = next.unwrap_or(replay.durable);
                    let overlooked = Bug::CutDamageSilently.is_planted() && next.is_none();
                    if replay.tip.position < durable && !overlooked {
                        Mark::DamageStopsStart.hit();
                        let at = replay.tip.position - replay.scan.base();
                        let problem =
                            format!("is changed or cut short at byte {at}, which had been synced");
                        return Err(Fatal::Damaged {
                            file: self.segment(replay.scan.base()),
                            problem,
                        });
                    }
                    let Some(next) = next else { return Ok(Found::End) };
                    Mark::ReplayCrossesSegments.hit();
                    replay.unconfirmed.clear();
                    replay.scan = self.scan(next)?;
                }
            }
        }
    }

    /// Cuts a torn tail, and writes again the entries that may be only in the page cache.
    fn confirm(&mut self, replay: &mut Replay, disk: &mut Disk) {
        let base = replay.scan.base();
        let (file, len) = (self.segment(base), replay.tip.position - base);
        let mut ops = std::mem::take(&mut replay.confirm);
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

    fn open_log<S>(&self, replay: Replay, now: Now) -> Recovered<S> {
        let (home, base) = (self.home, replay.scan.base());
        let spare = Spare::new(home, self.files.get(&home.file(FileKind::Spare, 0)).copied());
        let segment = (base, self.files[&self.segment(base)]);
        let writer = Writer::new(home, self.flush, self.budget, segment, replay.tip, spare);
        let vote = VoteFile::new(home.shard, replay.vote.files, replay.vote.value);
        Recovered::Log(Box::new(Log::open(home, self.budget, writer, vote, now)))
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
