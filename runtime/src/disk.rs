//! Carrying out the core's [`DiskOp`]s.
//!
//! A [`Directory`] can do every operation with blocking calls. [`Threads`] runs those calls off the
//! worker's thread. The io_uring back ends take reads, writes and syncs of open files upon
//! themselves, and leave the rest, and anything unusual, to a [`Threads`] of their own.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use gantry_core::disk::{DiskError, DiskOp, DiskResult, DiskTicket};

pub use self::directory::{Directory, list};
pub use self::threads::Threads;

mod descriptors;
mod directory;
mod threads;
#[cfg(target_os = "linux")]
mod uring;

/// A way to do disk work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// An io_uring for each worker.
    Uring,
    /// Blocking calls on helper threads. Works everywhere.
    Threads,
}

impl Backend {
    /// Checks that this machine allows the back end.
    pub fn probe(self) -> io::Result<()> {
        match self {
            Self::Threads => Ok(()),
            #[cfg(target_os = "linux")]
            Self::Uring => uring::probe(),
            #[cfg(not(target_os = "linux"))]
            Self::Uring => Err(needs_linux()),
        }
    }

    /// Opens the back end for a runtime that can watch a descriptor.
    pub fn open<W: Watch>(
        self,
        directory: Arc<Directory>,
        waker: Waker,
    ) -> io::Result<Box<dyn Disk>> {
        match self {
            Self::Threads => Ok(Box::new(Threads::new(directory, waker))),
            #[cfg(target_os = "linux")]
            Self::Uring => Ok(Box::new(uring::Uring::<W>::new(directory, waker)?)),
            #[cfg(not(target_os = "linux"))]
            Self::Uring => Err(needs_linux()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn needs_linux() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "it exists only on Linux")
}

/// One worker's disk back end. No call blocks.
pub trait Disk {
    /// Takes on an operation. It may not begin before [`submit`](Self::submit).
    fn start(&mut self, ticket: DiskTicket, op: DiskOp);

    /// Begins all operations that were taken on.
    fn submit(&mut self) {}

    /// The worker is about to be busy for a while. Lets writes that were just submitted reach the
    /// device first, if they need the worker's core for that.
    fn give_way(&mut self) {}

    /// An operation that has finished. After a `None`, the next to finish wakes the waker.
    fn finished(&mut self) -> Option<(DiskTicket, DiskResult)>;
}

/// A descriptor in a runtime's reactor.
pub trait Watch: Sized + 'static {
    /// Starts watching.
    fn new(descriptor: OwnedFd) -> io::Result<Self>;

    /// Ready once each time that the descriptor becomes readable.
    fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>>;
}

/// The core's name for the failure of anything but a sync.
pub fn failure(error: io::Error) -> DiskError {
    match error.kind() {
        io::ErrorKind::NotFound => DiskError::NotFound,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => DiskError::Full,
        _ => DiskError::Other(error.to_string()),
    }
}

/// The core's name for the failure of a sync, whatever its cause.
pub fn sync_failure(error: io::Error) -> DiskError {
    DiskError::Sync(error.to_string())
}

/// Whether an error from a ring says nothing about the disk, so that the operation should be done
/// again by [`Threads`]. `EINVAL` is how a file system refuses direct I/O. Never ask this of a sync.
pub fn deserves_blocking_call(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, InvalidInput, WouldBlock};
    matches!(error.kind(), Interrupted | InvalidInput | WouldBlock)
}
