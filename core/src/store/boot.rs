//! Opens the data directory: finds out what store it holds, or makes one.

use serde::{Deserialize, Serialize};

use super::generations::Generations;
use super::script::{Disk, Outcome, Replies, Task};
use super::vote::Vote;
use super::{Home, Listing, pack};
use crate::config::MAX_DEFAULT_SHARDS;
use crate::disk::{DiskOp, DiskReply, FileKind};
use crate::probe::Mark;
use crate::{Config, Fatal};

/// The identity holds the salt, so it cannot be salted itself.
const UNSALTED: Home = Home { shard: 0, salt: 0 };

/// What is fixed when a store is made. It is written after its shards' files, so a store either has
/// all of those or was never used.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) salt: u64,
    pub(crate) shards: u16,
    pub(crate) default_budget_bytes: u64,
}

impl Identity {
    pub(crate) fn shape(self) -> crate::catalog::Shape {
        crate::catalog::Shape { shards_per_broker: self.shards, cluster_brokers: 0 }
    }
}

#[derive(Debug)]
pub(crate) struct Boot {
    /// The identity that a new store would get.
    identity: Identity,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Listing,
    Reading(Listing),
    Preparing,
}

impl Boot {
    pub(crate) fn start(config: &Config, fresh_salt: u64, disk: &mut Disk) -> Self {
        // A killed process leaves names that a power cut could still take back.
        disk.run(0, Task::Boot, [DiskOp::SyncDirectory, DiskOp::List, DiskOp::FreeSpace]);
        let shards = config.shards.unwrap_or(config.workers.min(MAX_DEFAULT_SHARDS));
        let identity = Identity { salt: fresh_salt, shards, default_budget_bytes: 0 };
        Self { identity, stage: Stage::Listing }
    }

    /// Takes the next step, and at the end returns the store and its files.
    pub(crate) fn complete(
        &mut self,
        outcome: Outcome,
        config: &Config,
        disk: &mut Disk,
    ) -> Result<Option<(Identity, Listing)>, Fatal> {
        let mut replies = outcome?;
        let ops = match std::mem::replace(&mut self.stage, Stage::Preparing) {
            Stage::Listing => {
                let files = listing(&mut replies);
                self.identity.default_budget_bytes = replies.free_bytes() / 10 * 8;
                let reads: Vec<_> =
                    Generations::reads(UNSALTED, FileKind::Identity, &files).collect();
                if reads.is_empty() {
                    self.prepare(&files, &mut replies, config)?
                } else {
                    self.stage = Stage::Reading(files);
                    reads
                }
            }
            Stage::Reading(files) => self.prepare(&files, &mut replies, config)?,
            Stage::Preparing => return Ok(Some((self.identity, listing(&mut replies)))),
        };
        disk.run(0, Task::Boot, ops);
        Ok(None)
    }

    fn prepare(
        &mut self,
        files: &Listing,
        replies: &mut Replies,
        config: &Config,
    ) -> Result<Vec<DiskOp>, Fatal> {
        let loaded = Generations::load::<Identity>(UNSALTED, FileKind::Identity, files, replies)?;
        let stored = loaded.as_ref().map_or(0, |loaded| loaded.value.shards);
        let mut used_logs =
            files.iter().filter(|(file, len)| file.kind == FileKind::Log && **len > 0);
        if let Some((log, _)) = used_logs.find(|(file, _)| u16::from(file.shard) >= stored) {
            let problem = format!("is missing or damaged in both copies, though {log} holds data");
            return Err(Fatal::Damaged { file: UNSALTED.file(FileKind::Identity, 0), problem });
        }
        let mut ops = Vec::new();
        match loaded {
            None => {
                ops.extend(self.create_shards(0));
                ops.extend(Generations::create(
                    UNSALTED,
                    FileKind::Identity,
                    &pack(&self.identity),
                ));
            }
            Some(mut loaded) => {
                let asked = config.shards.unwrap_or(stored);
                if asked < stored {
                    return Err(Fatal::FewerShards { stored, asked });
                }
                self.identity = Identity { shards: asked, ..loaded.value };
                ops.push(loaded.confirm);
                ops.extend(loaded.mirror);
                if asked > stored {
                    Mark::ShardsRaised.hit();
                    ops.extend(self.create_shards(stored));
                    for _ in 0..2 {
                        ops.push(loaded.files.write(&pack(&self.identity)));
                        loaded.files.written();
                    }
                }
            }
        }
        ops.extend([DiskOp::SyncDirectory, DiskOp::List]);
        Ok(ops)
    }

    fn create_shards(&self, from: u16) -> Vec<DiskOp> {
        let mut ops = Vec::new();
        for shard in from..self.identity.shards {
            let home = Home { shard: shard as u8, salt: self.identity.salt };
            ops.extend(Generations::create(home, FileKind::Vote, &pack(&Vote::default())));
            ops.extend(Generations::create(home, FileKind::Checkpoint, &pack(&None::<()>)));
            ops.push(DiskOp::Create(home.file(FileKind::Log, 0)));
        }
        ops.push(DiskOp::SyncDirectory);
        ops
    }
}

fn listing(replies: &mut Replies) -> Listing {
    let DiskReply::Files(files) = replies.next() else { panic!("a listing gives files") };
    files.into_iter().collect()
}
