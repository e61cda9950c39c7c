//! A shard's log on disk, expressed as disk operations. `docs/storage.md` has the formats.
//!
//! The [`Log`] takes records and hands them back once they are committed. The [`Archive`] indexes
//! what was committed, reads it back and checkpoints it. [`Recovery`] rebuilds both after a start.

mod archive;
mod batch;
mod boot;
mod budget;
mod consensus;
mod entry;
mod envelope;
mod fetch;
mod generations;
mod index;
mod log;
mod pages;
mod recovery;
mod scan;
mod script;
mod seek;
mod spare;
mod tail;
mod upkeep;
mod vote;
mod writer;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(crate) use archive::{Archive, Extent, Waiter};
pub(crate) use boot::{Boot, Identity};
pub(crate) use budget::{Budget, Room, Usage};
pub(crate) use entry::{Logged, MESSAGE_PREFIX_BYTES, StoredMessage};
pub(crate) use fetch::Fetch;
pub(crate) use index::Row;
pub(crate) use log::{Committed, Log};
pub(crate) use recovery::{Recovered, Recovery};
pub(crate) use script::{Disk, Finished, Outcome, Task};
pub(crate) use seek::{Seek, Target};
pub(crate) use writer::Written;

use crate::catalog::TopicId;
use crate::disk::{FileKind, FileName};

/// The version that every file is written with, and the newest that this release reads.
const FORMAT_VERSION: u16 = 1;

/// The bits of a locator that hold the position. The eight above them hold the shard.
const POSITION_BITS: u32 = 55;

/// Files with their lengths.
pub(crate) type Listing = BTreeMap<FileName, u64>;

/// One queue of one topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct QueueKey {
    pub(crate) topic: TopicId,
    pub(crate) id: u16,
}

/// Acknowledged data that cannot be read back as it was written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("stored data is damaged or unreadable: {0}")]
pub(crate) struct Unreadable(pub(crate) String);

/// What names a shard's files and salts their checksums.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Home {
    pub(crate) shard: u8,
    /// Random per store, so that neither another store's bytes nor a message body can pass for
    /// ours.
    pub(crate) salt: u64,
}

impl Home {
    fn file(self, kind: FileKind, number: u64) -> FileName {
        FileName { shard: self.shard, kind, number }
    }

    /// The locator of the record at `position`.
    fn locator(self, position: u64) -> u64 {
        u64::from(self.shard) << POSITION_BITS | position
    }

    /// A checksum of `bytes` that holds only in this store and shard, and at this `place`.
    fn checksum(self, place: u64, bytes: &[u8]) -> u32 {
        let seed = (self.locator(place) ^ self.salt).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        let mut hasher = crc32fast::Hasher::new_with_initial(seed as u32);
        hasher.update(bytes);
        hasher.finalize()
    }
}

/// Encodes state as MessagePack. Structs are arrays, so a field may only be added at the end, with
/// a default; enum variants go by name.
pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("state has no type that MessagePack lacks")
}
