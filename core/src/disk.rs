//! Disk work as values. A store is one flat directory, and operations name files directly: keeping
//! descriptors open is the back end's business.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

/// The unit of direct I/O, and of the log's padding.
pub const BLOCK_BYTES: usize = 4096;

/// What a file is for. The lower-case name is its extension.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    strum::Display,
    strum::EnumString,
    serde::Serialize,
    serde::Deserialize,
)]
#[strum(serialize_all = "lowercase")]
pub enum FileKind {
    /// One of two copies of the store's identity.
    Identity,
    /// One of two generations of a shard's term, vote and known durable position.
    Vote,
    /// One of two generations of a shard's state.
    Checkpoint,
    /// A segment of a shard's log, numbered by its first position.
    Log,
    /// What compaction left of a segment, numbered by its first position plus its generation.
    Kept,
    /// The index of the sealed segment with the same number.
    Index,
    /// A file that will become the next segment.
    Spare,
    /// Space that is given up when the disk fills.
    Reserve,
    /// A copy of what recovery cut from the end of the log.
    Torn,
}

impl FileKind {
    /// Whether such a file holds a segment or its index.
    pub(crate) fn is_of_a_segment(self) -> bool {
        matches!(self, Self::Log | Self::Kept | Self::Index)
    }
}

/// A file in the data directory, such as `002-0000000000100000.log`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct FileName {
    /// The shard that owns it. Only that shard's worker writes it.
    pub shard: u8,
    /// What it is for.
    pub kind: FileKind,
    /// A log position or a generation, as the kind says.
    pub number: u64,
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:03}-{:016x}.{}", self.shard, self.number, self.kind)
    }
}

/// The name is not one that a store uses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ForeignFile;

impl FromStr for FileName {
    type Err = ForeignFile;

    fn from_str(text: &str) -> Result<Self, ForeignFile> {
        let parse = || {
            let (shard, rest) = text.split_once('-')?;
            let (number, kind) = rest.split_once('.')?;
            let number = u64::from_str_radix(number, 16).ok()?;
            Some(Self { shard: shard.parse().ok()?, kind: kind.parse().ok()?, number })
        };
        parse().filter(|name| name.to_string() == text).ok_or(ForeignFile)
    }
}

/// Ties a result to its operation. Unique among a worker's operations in flight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DiskTicket(pub u64);

/// One step of disk work.
///
/// Operations in flight together have no order. A file's bytes and length survive a power cut once
/// a sync of that file has finished; its name does once a [`SyncDirectory`](Self::SyncDirectory)
/// has. The core never renames or removes a file while it is writing to it, but reads may overlap.
#[derive(Debug, Clone)]
pub enum DiskOp {
    /// List the store's files, leaving out foreign names. Gives [`DiskReply::Files`].
    List,
    /// Ask how much more the file system would take. Gives [`DiskReply::FreeBytes`].
    FreeSpace,
    /// Make an empty file, emptying any that has the name.
    Create(FileName),
    /// Read through the page cache. Gives [`DiskReply::Data`], short only at the end of the file.
    Read {
        /// The file.
        file: FileName,
        /// Where to start.
        offset: u64,
        /// How many bytes.
        len: usize,
    },
    /// Hint that a range will be read soon. May do nothing.
    Prefetch {
        /// The file.
        file: FileName,
        /// Where to start.
        offset: u64,
        /// How many bytes.
        len: usize,
    },
    /// Write all of `chunks`, back to back, to a file that exists, growing it as needed.
    Write {
        /// The file.
        file: FileName,
        /// Where to start.
        offset: u64,
        /// The bytes.
        chunks: Vec<Bytes>,
        /// Bypass the page cache where the file system allows. The offset and each chunk's address
        /// and length are then multiples of [`BLOCK_BYTES`].
        direct: bool,
        /// Follow the write with a [`Sync`](Self::Sync), and finish only after that.
        sync: bool,
    },
    /// Make the file's bytes and length durable, as `fdatasync` does.
    Sync(FileName),
    /// Shorten a file.
    Truncate {
        /// The file.
        file: FileName,
        /// Its new length.
        len: u64,
    },
    /// Give a file another name, atomically, replacing any file that has it.
    Rename {
        /// The present name.
        from: FileName,
        /// The new name.
        to: FileName,
    },
    /// Delete a file and free its space.
    Remove(FileName),
    /// Make all finished creations, renames and removals durable.
    SyncDirectory,
}

impl fmt::Display for DiskOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List => f.write_str("list the data directory"),
            Self::FreeSpace => f.write_str("measure the free space"),
            Self::Create(file) => write!(f, "create {file}"),
            Self::Read { file, .. } | Self::Prefetch { file, .. } => write!(f, "read {file}"),
            Self::Write { file, .. } => write!(f, "write {file}"),
            Self::Sync(file) => write!(f, "sync {file}"),
            Self::Truncate { file, .. } => write!(f, "truncate {file}"),
            Self::Rename { from, to } => write!(f, "rename {from} to {to}"),
            Self::Remove(file) => write!(f, "remove {file}"),
            Self::SyncDirectory => f.write_str("sync the data directory"),
        }
    }
}

/// What a successful operation gives.
#[derive(Debug, Clone)]
pub enum DiskReply {
    /// The operation has no value.
    Done,
    /// The bytes read.
    Data(Bytes),
    /// Each file with its length, in any order.
    Files(Vec<(FileName, u64)>),
    /// The bytes that an unprivileged process may still write.
    FreeBytes(u64),
}

/// Why an operation failed. A failed write may have written any part of its bytes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DiskError {
    /// The file does not exist.
    #[error("no such file")]
    NotFound,
    /// The file system or the quota is full. Never reported for a sync.
    #[error("no space left on the device")]
    Full,
    /// A sync failed, for whatever reason, so nothing is known about what it covered.
    #[error("the sync failed: {0}")]
    Sync(String),
    /// Anything else, in the system's words.
    #[error("{0}")]
    Other(String),
}

/// How a disk operation ended.
pub type DiskResult = Result<DiskReply, DiskError>;
