//! What memory holds of a segment.

use serde::{Deserialize, Serialize};

use super::index::MemoryIndex;
use super::table::{Layout, Span};
use super::{Home, Logged, TimerKey, Unreadable, Waiter};
use crate::disk::{FileKind, FileName};
use crate::{Moment, Set};

/// A stretch of the log with a file of its own.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) base: u64,
    pub(crate) end: u64,
    /// The length of its file, which is less than its span once it has been compacted.
    pub(crate) stored_bytes: u64,
    /// How often it has been compacted.
    pub(super) generation: u16,
    /// The store times of its oldest and its newest message, if it has any.
    pub(crate) times_ms: Option<(i64, i64)>,
    /// Its first and its last timer to fire.
    pub(super) timers: Option<(TimerKey, TimerKey)>,
    pub(super) timer_bytes: u64,
    pub(super) layout: Layout,
    /// How many rows its index lacks, since it was rebuilt from a damaged file.
    #[serde(default)]
    pub(crate) lost_rows: u32,
}

impl Extent {
    /// What its checksums are salted with, which differs by generation, as its records' places do.
    pub(super) fn home(&self, home: Home) -> Home {
        Home { salt: home.salt.wrapping_add(u64::from(self.generation) << 48), ..home }
    }

    pub(super) fn file(&self, home: Home) -> FileName {
        home.file(
            if self.generation == 0 { FileKind::Log } else { FileKind::Kept },
            self.file_number(),
        )
    }

    pub(super) fn index_file(&self, home: Home) -> FileName {
        home.file(FileKind::Index, self.file_number())
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        self.stored_bytes + self.layout.file_len()
    }

    /// Bases are multiples of the block size, and each compaction at least halves a segment.
    pub(super) fn file_number(&self) -> u64 {
        self.base + u64::from(self.generation)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Segment {
    pub(super) extent: Extent,
    #[serde(skip)]
    pub(super) index: Index,
    /// Its file may still be longer than it is. It must not be recycled while it is being cut.
    #[serde(skip)]
    pub(super) uncut: bool,
    /// An attempt to compact it met damage, which must stay where readers are told of it.
    #[serde(skip)]
    pub(super) is_damaged: bool,
    /// The archive's epoch when it took the place of an earlier generation.
    #[serde(skip)]
    pub(super) since_epoch: u64,
    /// None of its timers that have yet to fire comes before this one.
    #[serde(skip)]
    pub(super) next_timer: Option<TimerKey>,
}

/// Where a segment's index is.
#[derive(Debug, Default)]
pub(super) enum Index {
    #[default]
    File,
    Memory(MemoryIndex),
    /// The file is missing or damaged. These wait for it to be rebuilt.
    Lost(Set<Waiter>),
    /// The rebuild failed, and is not tried again before the given moment.
    Unreadable(Unreadable, Moment),
}

impl Segment {
    pub(super) fn new(extent: Extent, index: Index) -> Self {
        Self {
            extent,
            index,
            uncut: extent.generation == 0,
            is_damaged: false,
            since_epoch: 0,
            next_timer: None,
        }
    }

    pub(super) fn empty(base: u64, generation: u16) -> Self {
        Self::new(
            Extent { base, end: base, generation, ..Extent::default() },
            Index::Memory(MemoryIndex::default()),
        )
    }

    /// Notes a record of a segment that is still being written.
    #[inline]
    pub(super) fn add(&mut self, span: Span, record: &Logged) {
        let (extent, Index::Memory(index)) = (&mut self.extent, &mut self.index) else {
            unreachable!("it is not sealed")
        };
        index.add(span, record, extent.generation > 0);
        extent.layout = index.layout();
        if let Logged::Message(stored) = record {
            let time = stored.message.store_ms;
            extent.times_ms = Some(
                extent
                    .times_ms
                    .map_or((time, time), |(first, newest)| (first.min(time), newest.max(time))),
            );
        }
        if let Some(key) = record.timer_key() {
            extent.timers = Some(
                extent.timers.map_or((key, key), |(first, last)| (first.min(key), last.max(key))),
            );
            extent.timer_bytes += u64::from(span.len);
        }
    }
}
