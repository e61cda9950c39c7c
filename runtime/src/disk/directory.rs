//! The data directory, and each disk operation as blocking system calls.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use gantry_core::disk::{DiskOp, DiskReply, DiskResult, FileName};
use rustix::buffer::spare_capacity;
use rustix::fs::Access;
use rustix::io::retry_on_intr;

use super::descriptors::{DescriptorCache, Mode};
use super::{failure, sync_failure};
use crate::Error;

/// The kernel releases the lock however its holder ends, so the file is never stale.
const LOCK_FILE: &str = "lock";

/// A data directory, locked against other brokers for as long as this lives.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    handle: File,
    descriptors: DescriptorCache,
    direct_io: AtomicBool,
    _lock: File,
}

impl Directory {
    /// Makes the directory if need be, and locks it. At most `open_files` idle files stay open.
    pub fn open(path: &Path, open_files: usize) -> Result<Self, Error> {
        let unusable = |cause| Error::Directory { path: path.to_owned(), cause };
        let path = create_durably(path).map_err(unusable)?;
        let lock_path = path.join(LOCK_FILE);
        let lock = private().create(true).open(&lock_path).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(Error::Locked(path)),
            Err(TryLockError::Error(cause)) => return Err(unusable(cause)),
        }
        Ok(Self {
            handle: File::open(&path).map_err(unusable)?,
            path,
            descriptors: DescriptorCache::new(open_files),
            direct_io: open(&lock_path, Mode::Direct).is_ok().into(),
            _lock: lock,
        })
    }

    /// Where the directory is, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where one of its files is.
    pub fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// Whether its file system takes direct writes. If not, they go through the page cache.
    pub fn direct_io(&self) -> bool {
        self.direct_io.load(Ordering::Relaxed)
    }

    /// The file, if it is open already. Never touches the disk.
    pub fn open_file(&self, name: FileName, direct: bool) -> Option<Arc<File>> {
        self.descriptors.get((name, self.mode(direct)))
    }

    /// Does one operation, blocking for as long as it takes.
    pub fn perform(&self, op: &DiskOp) -> DiskResult {
        let done = |result: io::Result<()>| result.map(|()| DiskReply::Done).map_err(failure);
        let synced =
            |result: io::Result<()>| result.map(|()| DiskReply::Done).map_err(sync_failure);
        let open = |name| self.file(name, Mode::Buffered).map_err(failure);
        match *op {
            DiskOp::List => list(&self.path).map(DiskReply::Files).map_err(failure),
            DiskOp::FreeSpace => self.free_bytes().map(DiskReply::FreeBytes).map_err(failure),
            DiskOp::Create(name) => done(self.create(name)),
            DiskOp::Read { file, offset, len } => {
                read(&*open(file)?, offset, len).map(DiskReply::Data).map_err(failure)
            }
            DiskOp::Prefetch { file, offset, len } => {
                done(self.file(file, Mode::Sequential).and_then(|it| prefetch(&it, offset, len)))
            }
            DiskOp::Write { file, offset, ref chunks, direct, sync } => {
                let file = self.write(file, offset, chunks, direct).map_err(failure)?;
                synced(if sync { file.sync_data() } else { Ok(()) })
            }
            DiskOp::Sync(name) => synced(open(name)?.sync_data()),
            DiskOp::Truncate { file, len } => done(open(file)?.set_len(len)),
            DiskOp::Rename { from, to } => {
                let renamed = fs::rename(self.path_of(from), self.path_of(to));
                self.descriptors.forget(from);
                self.descriptors.forget(to);
                done(renamed)
            }
            DiskOp::Remove(name) => {
                let removed = fs::remove_file(self.path_of(name));
                self.descriptors.forget(name);
                done(removed)
            }
            DiskOp::SyncDirectory => synced(self.handle.sync_all()),
        }
    }

    fn mode(&self, direct: bool) -> Mode {
        if direct && self.direct_io() { Mode::Direct } else { Mode::Buffered }
    }

    fn file(&self, name: FileName, mode: Mode) -> io::Result<Arc<File>> {
        self.descriptors.get_or_open((name, mode), || open(&self.path_of(name), mode))
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let stats = rustix::fs::fstatvfs(&self.handle)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn create(&self, name: FileName) -> io::Result<()> {
        let created = private().create(true).truncate(true).open(self.path_of(name));
        self.descriptors.forget(name);
        created.map(drop)
    }

    fn write(
        &self,
        name: FileName,
        offset: u64,
        chunks: &[Bytes],
        direct: bool,
    ) -> io::Result<Arc<File>> {
        let attempt = |mode| {
            let file = self.file(name, mode)?;
            write_all(&file, offset, chunks).map(|()| file)
        };
        if self.mode(direct) == Mode::Buffered {
            return attempt(Mode::Buffered);
        }
        match attempt(Mode::Direct) {
            // Some file systems accept the flag when a file is opened, and refuse it only here.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                let file = attempt(Mode::Buffered)?;
                if self.direct_io.swap(false, Ordering::Relaxed) {
                    tracing::warn!(%name, "a direct write was refused: using the page cache");
                }
                Ok(file)
            }
            result => result,
        }
    }
}

/// The store's files in a directory, with their lengths.
pub fn list(path: &Path) -> io::Result<Vec<(FileName, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let Ok(name) = entry.file_name().to_string_lossy().parse() else { continue };
        match fs::metadata(entry.path()) {
            Ok(metadata) => files.push((name, metadata.len())),
            // Another shard has just removed it.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(files)
}

/// Makes the directory so that it survives a power cut, and checks that files can be made in it.
fn create_durably(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path).map_err(|error| {
        if error.kind() == ErrorKind::AlreadyExists {
            ErrorKind::NotADirectory.into()
        } else {
            error
        }
    })?;
    for parent in path.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    rustix::fs::access(&path, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK)?;
    Ok(path)
}

/// Messages are their owner's business alone.
fn private() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).mode(0o600);
    options
}

#[cfg(target_os = "linux")]
fn open(path: &Path, mode: Mode) -> io::Result<File> {
    use rustix::fs::{Advice, fadvise};
    let advice = match mode {
        Mode::Direct => return private().custom_flags(libc::O_DIRECT).open(path),
        // The core knows what it will read next. The kernel would read other queues' messages too.
        Mode::Buffered => Advice::Random,
        Mode::Sequential => Advice::Sequential,
    };
    let file = private().open(path)?;
    fadvise(&file, 0, None, advice)?;
    Ok(file)
}

#[cfg(not(target_os = "linux"))]
fn open(path: &Path, mode: Mode) -> io::Result<File> {
    match mode {
        Mode::Direct => Err(ErrorKind::Unsupported.into()),
        Mode::Buffered | Mode::Sequential => private().open(path),
    }
}

fn read(file: &File, offset: u64, len: usize) -> io::Result<Bytes> {
    let mut data = Vec::with_capacity(len);
    while data.len() < len {
        let at = offset + data.len() as u64;
        if retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut data), at))? == 0 {
            break;
        }
    }
    data.truncate(len);
    Ok(data.into())
}

/// Sends a range to nowhere, which copies nothing. The kernel's own read-ahead then fills the cache
/// with large folios. `POSIX_FADV_WILLNEED` would fill it page by page, for six times the CPU.
#[cfg(target_os = "linux")]
fn prefetch(file: &File, mut offset: u64, len: usize) -> io::Result<()> {
    let nowhere = File::options().write(true).open("/dev/null")?;
    rustix::fs::sendfile(&nowhere, file, Some(&mut offset), len)?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn prefetch(_file: &File, _offset: u64, _len: usize) -> io::Result<()> {
    Ok(())
}

fn write_all(file: &File, mut offset: u64, chunks: &[Bytes]) -> io::Result<()> {
    let mut slices: Vec<_> =
        chunks.iter().filter(|chunk| !chunk.is_empty()).map(|chunk| IoSlice::new(chunk)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        let written = retry_on_intr(|| rustix::io::pwritev(file, rest, offset))?;
        if written == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        offset += written as u64;
        IoSlice::advance_slices(&mut rest, written);
    }
    Ok(())
}
