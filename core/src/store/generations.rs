//! A value kept in two files that are overwritten in turn, so that a torn write or a damaged file
//! leaves the other.

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;

use super::script::{Replies, write_synced};
use super::{FORMAT_VERSION, Home, Listing, envelope};
use crate::Fatal;
use crate::disk::{DiskOp, FileKind, FileName};
use crate::probe::Mark;

#[derive(Debug, Clone, Copy)]
pub(super) struct Generations {
    home: Home,
    kind: FileKind,
    newest: u64,
    /// The file that does not hold the newest generation.
    free_slot: u64,
}

/// The newest intact generation, and the work that makes it safe to rely on.
#[derive(Debug)]
pub(super) struct Loaded<T> {
    pub(super) value: T,
    pub(super) packed: Bytes,
    pub(super) files: Generations,
    /// Writes the same bytes again. What we read may be only in the page cache, and after a failed
    /// sync the kernel would never write it.
    pub(super) confirm: DiskOp,
    /// Copies it over the other file, which may be torn, damaged or missing.
    pub(super) mirror: Vec<DiskOp>,
}

impl Generations {
    pub(super) fn new(home: Home, kind: FileKind) -> Self {
        Self { home, kind, newest: 0, free_slot: 0 }
    }

    /// Makes both files, holding `packed`. Their names still need a directory sync.
    pub(super) fn create(home: Home, kind: FileKind, packed: &[u8]) -> Vec<DiskOp> {
        let bytes = Self::new(home, kind).encode(packed);
        Self::slots(home, kind)
            .flat_map(|file| [DiskOp::Create(file), write_synced(file, 0, bytes.clone())])
            .collect()
    }

    /// The reads whose replies [`load`](Self::load) takes.
    pub(super) fn reads(
        home: Home,
        kind: FileKind,
        files: &Listing,
    ) -> impl Iterator<Item = DiskOp> {
        Self::slots(home, kind)
            .filter_map(|file| Some(DiskOp::Read { file, offset: 0, len: Self::len(files, file)? }))
    }

    /// `None` if neither file is intact.
    pub(super) fn load<T: DeserializeOwned>(
        home: Home,
        kind: FileKind,
        files: &Listing,
        replies: &mut Replies,
    ) -> Result<Option<Loaded<T>>, Fatal> {
        let mut intact = Vec::new();
        for file in Self::slots(home, kind).filter(|file| Self::len(files, *file).is_some()) {
            let bytes = replies.data();
            let Some((found, mut payload)) = envelope::open(&bytes, home, kind as u64) else {
                continue;
            };
            if found > FORMAT_VERSION {
                return Err(Fatal::NewerFormat { file, found, known: FORMAT_VERSION });
            }
            let whole = bytes.slice(..envelope::HEADER_BYTES + payload.len());
            if let Ok(generation) = payload.try_get_u64() {
                intact.push((generation, file, payload, whole));
            }
        }
        let alone = intact.len() == 1;
        let Some((newest, file, packed, whole)) = intact.into_iter().max_by_key(|copy| copy.0)
        else {
            return Ok(None);
        };
        let other = home.file(kind, 1 - file.number);
        if alone {
            Mark::OneGenerationIntact.hit();
            tracing::warn!("{other} is torn, damaged or missing; using {file}");
        }
        let value = rmp_serde::from_slice(&packed).map_err(|error| Fatal::Damaged {
            file,
            problem: format!("cannot be read: {error}"),
        })?;
        let mut mirror = vec![write_synced(other, 0, whole.clone())];
        if !files.contains_key(&other) {
            mirror.splice(..0, [DiskOp::Create(other), DiskOp::SyncDirectory]);
        }
        let files = Self { home, kind, newest, free_slot: other.number };
        Ok(Some(Loaded { value, packed, files, confirm: write_synced(file, 0, whole), mirror }))
    }

    /// Like [`load`](Self::load), for a value that must be there.
    pub(super) fn require<T: DeserializeOwned>(
        home: Home,
        kind: FileKind,
        files: &Listing,
        replies: &mut Replies,
    ) -> Result<Loaded<T>, Fatal> {
        Self::load(home, kind, files, replies)?.ok_or_else(|| Fatal::Damaged {
            file: home.file(kind, 0),
            problem: "is missing or damaged in both copies".into(),
        })
    }

    /// Writes the next generation. Call [`written`](Self::written) once that has succeeded.
    pub(super) fn write(&self, packed: &[u8]) -> DiskOp {
        write_synced(self.home.file(self.kind, self.free_slot), 0, self.encode(packed))
    }

    pub(super) fn written(&mut self) {
        self.newest += 1;
        self.free_slot = 1 - self.free_slot;
    }

    fn encode(&self, packed: &[u8]) -> Bytes {
        let mut bytes = Vec::with_capacity(envelope::HEADER_BYTES + 8 + packed.len());
        envelope::seal(&mut bytes, self.home, self.kind as u64, |payload| {
            payload.put_u64(self.newest + 1);
            payload.put_slice(packed);
        });
        bytes.into()
    }

    fn slots(home: Home, kind: FileKind) -> impl Iterator<Item = FileName> {
        (0..2).map(move |slot| home.file(kind, slot))
    }

    fn len(files: &Listing, file: FileName) -> Option<usize> {
        files.get(&file).map(|&len| len as usize).filter(|&len| len > 0)
    }
}
