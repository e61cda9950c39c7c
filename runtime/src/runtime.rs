//! What an adapter provides.

use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use crate::disk::{Backend, Directory, Disk};

/// An async runtime that can drive a worker.
///
/// Nothing it makes has to be `Send`. A broker calls all other functions from inside
/// [`block_on`](Self::block_on), on its thread. A client calls them from the application's executor.
pub trait Runtime: 'static {
    /// A connection that the runtime watches.
    type Socket: Socket;

    /// A disk back end that works wherever the runtime does.
    const USUAL_DISK: Backend = Backend::Threads;

    /// Runs `future` on a new single-threaded executor, on the calling thread.
    fn block_on<T: 'static>(future: impl Future<Output = T> + 'static) -> io::Result<T>;

    /// Starts watching a connected, non-blocking socket.
    fn adopt(stream: TcpStream) -> io::Result<Self::Socket>;

    /// Opens a disk back end, which wakes `waker` when an operation has finished.
    fn disk(backend: Backend, directory: Arc<Directory>, waker: Waker)
    -> io::Result<Box<dyn Disk>>;

    /// Finishes at `deadline` or a little later.
    fn sleep_until(deadline: Instant) -> impl Future<Output = ()>;

    /// Finishes once the executor has looked for new I/O, without waiting for any.
    fn yield_to_io() -> impl Future<Output = ()>;
}

/// A non-blocking stream of bytes. Dropping it closes it.
pub trait Socket {
    /// Reads what has arrived. Zero bytes mean that the peer has closed.
    ///
    /// Callers read until they see `Pending`. A read that leaves room in `buffer` has emptied the
    /// socket, so the next should wait for readiness and spare the system call.
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>>;

    /// Writes as much of `slices` as fits, in one system call.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;
}
