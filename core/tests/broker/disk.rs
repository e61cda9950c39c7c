//! A disk in memory. A power cut takes back everything that was not synced.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use gantry_core::disk::{DiskError, DiskOp, DiskReply, DiskResult, FileKind, FileName};

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

type Directory = BTreeMap<FileName, Rc<RefCell<File>>>;

#[derive(Default)]
pub(crate) struct Disk {
    /// The next write finds no room.
    pub(crate) refuses_a_write: bool,
    files: Directory,
    synced: Directory,
}

impl Disk {
    pub(crate) fn cut_power(&mut self) {
        self.files = self.synced.clone();
        for file in self.files.values() {
            let File { bytes, synced } = &mut *file.borrow_mut();
            bytes.clone_from(synced);
        }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = (FileName, Vec<u8>)> {
        self.files.iter().map(|(name, file)| (*name, file.borrow().bytes.clone()))
    }

    /// Adds a file that is durable.
    pub(crate) fn put(&mut self, name: FileName, bytes: Vec<u8>) {
        self.files.insert(name, Rc::new(RefCell::new(File { synced: bytes.clone(), bytes })));
        self.synced = self.files.clone();
    }

    /// The size of the files that hold messages.
    pub(crate) fn log_bytes(&self) -> usize {
        let logs = self
            .files
            .iter()
            .filter(|(name, _)| matches!(name.kind, FileKind::Log | FileKind::Kept));
        logs.map(|(_, file)| file.borrow().bytes.len()).sum()
    }

    pub(crate) fn run(&mut self, op: &DiskOp) -> DiskResult {
        if matches!(op, DiskOp::Write { .. }) && std::mem::take(&mut self.refuses_a_write) {
            return Err(DiskError::Full);
        }
        let open =
            |name| self.files.get(name).map(|file| file.borrow_mut()).ok_or(DiskError::NotFound);
        match op {
            DiskOp::List => {
                let files =
                    self.files.iter().map(|(name, file)| (*name, file.borrow().bytes.len() as u64));
                return Ok(DiskReply::Files(files.collect()));
            }
            DiskOp::FreeSpace => return Ok(DiskReply::FreeBytes(1 << 40)),
            DiskOp::Read { file, offset, len } => {
                let bytes = &open(file)?.bytes;
                let [start, end] =
                    [*offset as usize, *offset as usize + len].map(|at| at.min(bytes.len()));
                return Ok(DiskReply::Data(bytes[start..end].to_vec().into()));
            }
            DiskOp::Prefetch { .. } => {}
            DiskOp::Create(file) => self.files.entry(*file).or_default().borrow_mut().bytes.clear(),
            DiskOp::Write { file, offset, chunks, sync, .. } => {
                let (File { bytes, synced }, data) = (&mut *open(file)?, chunks.concat());
                let range = *offset as usize..*offset as usize + data.len();
                bytes.resize(bytes.len().max(range.end), 0);
                bytes[range].copy_from_slice(&data);
                if *sync {
                    synced.clone_from(bytes);
                }
            }
            DiskOp::Sync(file) => {
                let File { bytes, synced } = &mut *open(file)?;
                synced.clone_from(bytes);
            }
            DiskOp::Truncate { file, len } => open(file)?.bytes.truncate(*len as usize),
            DiskOp::Rename { from, to } => {
                let file = self.files.remove(from).ok_or(DiskError::NotFound)?;
                self.files.insert(*to, file);
            }
            DiskOp::Remove(file) => drop(self.files.remove(file).ok_or(DiskError::NotFound)?),
            DiskOp::SyncDirectory => self.synced = self.files.clone(),
        }
        Ok(DiskReply::Done)
    }
}
