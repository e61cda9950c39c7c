//! Faults as plain data, so that a list of them can be printed, saved and shrunk.

use std::fmt;
use std::time::Duration;

use gantry_core::disk::FileKind;
use serde::{Deserialize, Serialize};

use super::Span;

/// One thing that goes wrong.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fault {
    pub(crate) at: Span,
    pub(crate) kind: FaultKind,
    /// The client that it hits, instead of the broker.
    pub(crate) client: Option<String>,
    /// The one node of a cluster that it hits, counting from 1. Without it, all.
    pub(crate) node: Option<u8>,
    /// The one node from which that is isolated. Without it, all.
    pub(crate) peer: Option<u8>,
    #[serde(rename = "for")]
    pub(crate) lasts: Option<Span>,
    /// Holds the fault back until the broker starts this many more disk operations.
    pub(crate) after_disk_ops: Option<u32>,
    /// The kind of file to damage, or whose operations are counted.
    pub(crate) file: Option<StoreFile>,
    pub(crate) direction: Option<Direction>,
    /// The latency while something is slow, the size of a clock's jump, or how often an isolation flaps.
    pub(crate) by: Option<Span>,
    /// How many threads the broker comes back with.
    pub(crate) threads: Option<u16>,
    /// How many shards the broker comes back with, if that is more than it has.
    pub(crate) shards: Option<u16>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum FaultKind {
    Kill,
    PowerCut,
    Stop,
    Freeze,
    Partition,
    Reset,
    SlowNetwork,
    SlowDisk,
    DiskFull,
    ReadError,
    WriteError,
    SyncError,
    BitFlip,
    LoseIndex,
    ClockForward,
    ClockBack,
    /// Between nodes, where a partition is between them and clients.
    Isolate,
    LoseDisk,
    AddNode,
    RemoveNode,
    /// The cluster is a single node until then.
    Grow,
}

impl FaultKind {
    /// Whether it takes a process down, to be started again afterwards.
    pub(crate) fn is_outage(self) -> bool {
        matches!(self, Self::Kill | Self::PowerCut | Self::Stop | Self::LoseDisk)
    }

    pub(crate) fn needs_cluster(self) -> bool {
        use FaultKind::*;
        matches!(self, Isolate | LoseDisk | AddNode | RemoveNode | Grow)
    }

    /// Whether it goes on for a while.
    pub(crate) fn lasts(self) -> bool {
        use FaultKind::*;
        self.is_outage()
            || matches!(self, Freeze | Partition | SlowNetwork | SlowDisk | DiskFull | Isolate)
    }

    pub(crate) fn can_hit_client(self) -> bool {
        use FaultKind::*;
        self.is_outage() && self != LoseDisk
            || matches!(self, Freeze | Partition | Reset | SlowNetwork | ClockForward | ClockBack)
    }

    pub(crate) fn needs_amount(self) -> bool {
        matches!(self, Self::SlowNetwork | Self::SlowDisk | Self::ClockForward | Self::ClockBack)
    }
}

/// Which way a partition blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Direction {
    Both,
    ToBroker,
    FromBroker,
}

/// The kinds of file that hold something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum StoreFile {
    Log,
    Index,
    Checkpoint,
    Vote,
    Identity,
}

impl From<StoreFile> for FileKind {
    fn from(file: StoreFile) -> Self {
        match file {
            StoreFile::Log => Self::Log,
            StoreFile::Index => Self::Index,
            StoreFile::Checkpoint => Self::Checkpoint,
            StoreFile::Vote => Self::Vote,
            StoreFile::Identity => Self::Identity,
        }
    }
}

impl Fault {
    /// How long a fault lasts that does not say.
    const USUAL_SPAN: Duration = Duration::from_secs(1);

    pub(crate) fn new(at: Span, kind: FaultKind) -> Self {
        Self {
            at,
            kind,
            client: None,
            node: None,
            peer: None,
            lasts: None,
            after_disk_ops: None,
            file: None,
            direction: None,
            by: None,
            threads: None,
            shards: None,
        }
    }

    pub(crate) fn span(&self) -> Duration {
        let usual = if self.kind.lasts() { Self::USUAL_SPAN } else { Duration::ZERO };
        self.lasts.map_or(usual, |span| span.0)
    }

    pub(crate) fn amount(&self) -> Duration {
        self.by.unwrap_or_default().0
    }

    pub(crate) fn jump_ms(&self) -> i64 {
        self.amount().as_millis() as i64 * if self.kind == FaultKind::ClockBack { -1 } else { 1 }
    }

    /// The node that it hits, counting from 0.
    pub(crate) fn node_index(&self) -> Option<usize> {
        self.node.map(|number| usize::from(number) - 1)
    }
}

/// Everything but the time at which it is due.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.client.clone().or(self.node.map(|node| format!("node {node}")));
        write!(f, "{}: {}", target.as_deref().unwrap_or("broker"), self.kind)?;
        let parts = [
            self.peer.map(|peer| format!("from node {peer}")),
            self.direction.map(|direction| format!("({direction})")),
            self.by.map(|by| format!("by {by}")),
            self.lasts.map(|span| format!("for {span}")),
            self.after_disk_ops.map(|count| format!("at disk operation {count}")),
            self.file.map(|file| format!("on {} files", FileKind::from(file))),
            self.threads.map(|threads| format!("(then {threads} threads)")),
            self.shards.map(|shards| format!("(then {shards} shards)")),
        ];
        parts.iter().flatten().try_for_each(|part| write!(f, " {part}"))
    }
}
