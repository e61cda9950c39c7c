//! A shard's log on disk, expressed as disk operations. `docs/storage.md` has the formats.
//!
//! The [`Log`] takes records and hands them back once they are committed. The [`Archive`] indexes
//! what was committed, reads it back and checkpoints it. [`Recovery`] rebuilds both after a start.

mod aligned;
mod archive;
mod audit;
mod batch;
mod boot;
mod budget;
mod compact;
mod consensus;
mod copy;
mod entry;
mod envelope;
mod fetch;
mod followers;
mod generations;
mod gossip;
mod index;
mod lend;
mod log;
mod lookup;
mod overview;
mod pages;
mod record;
mod recovery;
mod replica;
mod replicas;
mod room;
mod scan;
mod script;
mod seek;
mod segment;
mod spare;
mod stretches;
mod table;
mod tail;
mod timers;
mod upkeep;
mod vote;
mod window;
mod writer;

use std::collections::BTreeMap;

pub(crate) use aligned::aligned_buffer;
pub(crate) use archive::{Archive, Part, Reader, Repairs, Waiter};
pub use audit::{Audit, Auditee};
pub(crate) use boot::{Boot, Booted, Forming, Identity};
pub(crate) use budget::{Budget, Usage};
pub(crate) use compact::Compacting;
pub(crate) use copy::{Copying, Remains};
pub(crate) use entry::Placed;
pub(crate) use fetch::Fetch;
pub(crate) use gossip::{Gossip, Parcel};
pub(crate) use lend::Lender;
pub(crate) use log::Log;
pub(crate) use lookup::{KeySearch, Load, position_of, shard_of};
pub(crate) use overview::TimerScan;
pub(crate) use pages::HeldFences;
pub(crate) use record::{Due, Logged, Placement, Recall, Stored, TimerKey, Wrapping};
pub(crate) use recovery::{Recovered, Recovery};
pub(crate) use replicas::{NodeId, Replicas};
pub(crate) use room::Room;
pub(crate) use script::{Disk, Finished, Outcome, Task};
pub(crate) use seek::{Seek, Target};
pub(crate) use segment::Extent;
use serde::{Deserialize, Serialize};
pub(crate) use table::{Row, Span, TimerRow};
pub(crate) use writer::Written;

use crate::catalog::TopicId;
use crate::disk::{FileKind, FileName};

/// The version that every file is written with, and the newest that this release reads.
const FORMAT_VERSION: u16 = 2;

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

impl QueueKey {
    /// Every queue that a topic can have had. Looking these up costs less than going through those of
    /// a great many topics.
    pub(crate) fn all_of(topic: TopicId) -> impl Iterator<Item = Self> {
        (0..crate::config::MAX_QUEUES).map(move |id| Self { topic, id })
    }
}

/// Why acknowledged data could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// The disk gave an error, which it may not the next time.
    #[error("stored data is damaged or out of reach: {0}")]
    Refused(String),
    /// Its segment was compacted or deleted meanwhile, so it must be looked for again.
    #[error("stored data has moved")]
    Moved,
}

impl Unreadable {
    fn being_repaired() -> Self {
        Self::Refused("it is being repaired from another node".into())
    }
}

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

/// Reads `packed` as the payload of each file that has generations.
#[cfg(feature = "fuzzing")]
pub(crate) fn is_any_payload<S: serde::de::DeserializeOwned>(packed: &[u8]) -> bool {
    rmp_serde::from_slice::<Identity>(packed).is_ok()
        | rmp_serde::from_slice::<vote::Vote>(packed).is_ok()
        | rmp_serde::from_slice::<Option<(archive::Checkpoint, S)>>(packed).is_ok()
}

/// Encodes state as MessagePack. Structs are arrays, so a field may only be added at the end, with
/// a default; enum variants go by name.
pub(crate) fn pack(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(value).expect("state has no type that MessagePack lacks")
}
