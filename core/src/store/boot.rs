//! Opens the data directory: finds out what store it holds, or makes one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::generations::Generations;
use super::script::{Disk, Outcome, Replies, Task};
use super::vote::Vote;
use super::{Home, Listing, NodeId, pack};
use crate::catalog::Shape;
use crate::config::{CLUSTER_BROKERS, MAX_CLUSTER_SHARDS, MAX_DEFAULT_SHARDS};
use crate::disk::{DiskOp, FileKind};
use crate::probe::Mark;
use crate::{Config, Fatal};

/// The identity holds the salt, so it cannot be salted itself.
pub(super) const UNSALTED: Home = Home { shard: 0, salt: 0 };

/// What is fixed when a store is made. It is written after its shards' files, so a store either has
/// all of those or was never used.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The same on every node of a cluster, and so the cluster's id.
    pub(crate) salt: u64,
    /// Of each broker name.
    pub(crate) shards: u16,
    pub(crate) default_budget_bytes: u64,
    #[serde(default)]
    pub(crate) member: Option<Member>,
}

/// Which node of its cluster a store is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) node: NodeId,
    address: Arc<str>,
}

impl Identity {
    pub(crate) fn shape(&self) -> Shape {
        let cluster_brokers = self.member.as_ref().map_or(0, |_| CLUSTER_BROKERS);
        Shape { shards_per_broker: self.shards, cluster_brokers }
    }
}

#[derive(Debug)]
pub(crate) struct Boot {
    /// The identity that the store is to have.
    identity: Identity,
    /// The one that it has, with its files.
    stored: Option<(Shape, Generations)>,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Listing,
    Reading(Listing),
    /// For the other nodes to say whether there is a cluster yet.
    Waiting(Vec<DiskOp>),
    Preparing,
}

#[derive(Debug)]
pub(crate) enum Booted {
    Open(Identity, Listing),
    /// It is to be part of a cluster, and is not yet. A single node's store has data.
    Unformed {
        has_data: bool,
    },
}

/// How a store becomes part of a cluster.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Forming {
    Found,
    Join { salt: u64, shards: u16, node: NodeId },
}

impl Boot {
    pub(crate) fn start(config: &Config, salt: u64, disk: &mut Disk) -> Self {
        // A killed process leaves names that a power cut could still take back.
        disk.run(0, Task::Boot, [DiskOp::SyncDirectory, DiskOp::List, DiskOp::FreeSpace]);
        let shards = config.shards.unwrap_or(config.workers.min(MAX_DEFAULT_SHARDS));
        let identity = Identity { salt, shards, default_budget_bytes: 0, member: None };
        Self { identity, stored: None, stage: Stage::Listing }
    }

    /// The identity that the store has, or would get.
    pub(crate) fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Takes the next step.
    pub(crate) fn complete(
        &mut self,
        outcome: Outcome,
        config: &Config,
        disk: &mut Disk,
    ) -> Result<Option<Booted>, Fatal> {
        let mut replies = outcome?;
        let files = match std::mem::replace(&mut self.stage, Stage::Preparing) {
            Stage::Listing => {
                let files = replies.listing();
                self.identity.default_budget_bytes = replies.free_bytes() / 10 * 8;
                let reads: Vec<_> =
                    Generations::reads(UNSALTED, FileKind::Identity, &files).collect();
                if !reads.is_empty() {
                    self.stage = Stage::Reading(files);
                    disk.run(0, Task::Boot, reads);
                    return Ok(None);
                }
                files
            }
            Stage::Reading(files) => files,
            _ => return Ok(Some(Booted::Open(self.identity.clone(), replies.listing()))),
        };
        let ops = self.load(&files, &mut replies, config)?;
        if config.cluster.is_some() && self.identity.member.is_none() {
            self.stage = Stage::Waiting(ops);
            return Ok(Some(Booted::Unformed { has_data: self.stored.is_some() }));
        }
        self.prepare(ops, disk);
        Ok(None)
    }

    /// Ends the wait of a store that is [unformed](Booted::Unformed). Later calls do nothing.
    pub(crate) fn form(
        &mut self,
        forming: Forming,
        config: &Config,
        disk: &mut Disk,
    ) -> Result<(), Fatal> {
        let (Stage::Waiting(ops), Some(cluster)) = (&mut self.stage, &config.cluster) else {
            return Ok(());
        };
        let (ops, mut node) = (std::mem::take(ops), NodeId::FOUNDER);
        if let Forming::Join { salt, shards, node: given } = forming {
            (self.identity.salt, self.identity.shards, node) = (salt, shards, given);
        }
        self.identity.member = Some(Member { node, address: cluster.own.as_str().into() });
        self.check_member(config)?;
        self.stage = Stage::Preparing;
        self.prepare(ops, disk);
        Ok(())
    }

    /// Takes the stored identity, if there is one, and returns the work that makes it safe to rely on.
    fn load(
        &mut self,
        files: &Listing,
        replies: &mut Replies,
        config: &Config,
    ) -> Result<Vec<DiskOp>, Fatal> {
        let loaded = Generations::load::<Identity>(UNSALTED, FileKind::Identity, files, replies)?;
        self.stored = loaded.as_ref().map(|loaded| (loaded.value.shape(), loaded.files));
        let mut used = files.iter().filter(|(file, len)| file.kind.is_of_a_segment() && **len > 0);
        if let Some((log, _)) = used.find(|(file, _)| !self.has_shard(file.shard)) {
            let problem = format!("is missing or damaged in both copies, though {log} holds data");
            return Err(Fatal::Damaged { file: UNSALTED.file(FileKind::Identity, 0), problem });
        }
        let Some(loaded) = loaded else { return Ok(Vec::new()) };
        self.identity = loaded.value;
        self.check_member(config)?;
        let (stored, asked) = (self.identity.shards, config.shards.unwrap_or(self.identity.shards));
        if asked < stored {
            return Err(Fatal::FewerShards { stored, asked });
        }
        self.identity.shards = asked;
        Ok([loaded.confirm].into_iter().chain(loaded.mirror).collect())
    }

    fn check_member(&self, config: &Config) -> Result<(), Fatal> {
        let (Some(Member { address, .. }), shards) = (&self.identity.member, self.identity.shards)
        else {
            return Ok(());
        };
        Err(Fatal::Cluster(match &config.cluster {
            None => format!("the data directory is that of {address} in a cluster; add --cluster"),
            Some(cluster) if *cluster.own != **address => format!(
                "the data directory belongs to another node: it is that of {address}, and this is {}",
                cluster.own
            ),
            _ if config.shards.is_some_and(|asked| asked != shards) => format!(
                "the cluster has {shards} shards for each broker name, for good; leave --shards out"
            ),
            _ if shards > MAX_CLUSTER_SHARDS => format!(
                "a cluster has at most {MAX_CLUSTER_SHARDS} shards for each broker name, not {shards}"
            ),
            _ => return Ok(()),
        }))
    }

    fn prepare(&mut self, mut ops: Vec<DiskOp>, disk: &mut Disk) {
        let (shape, packed) = (self.identity.shape(), pack(&self.identity));
        if self.stored.is_none_or(|(stored, _)| stored != shape) {
            for shard in shape.shards().filter(|shard| !self.has_shard(*shard)) {
                let home = Home { shard, salt: self.identity.salt };
                ops.extend(Generations::create(home, FileKind::Vote, &pack(&Vote::default())));
                ops.extend(Generations::create(home, FileKind::Checkpoint, &pack(&None::<()>)));
                ops.push(DiskOp::Create(home.file(FileKind::Log, 0)));
            }
            ops.push(DiskOp::SyncDirectory);
            if let Some((_, files)) = &mut self.stored {
                Mark::ShardsRaised.hit();
                for _ in 0..2 {
                    ops.push(files.write(&packed));
                    files.written();
                }
            } else {
                ops.extend(Generations::create(UNSALTED, FileKind::Identity, &packed));
            }
        }
        ops.extend([DiskOp::SyncDirectory, DiskOp::List]);
        disk.run(0, Task::Boot, ops);
    }

    fn has_shard(&self, shard: u8) -> bool {
        self.stored.is_some_and(|(shape, _)| shape.shards().any(|stored| stored == shard))
    }
}
