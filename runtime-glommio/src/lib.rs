//! Runs Gantry on glommio, which uses io_uring for sockets and disk alike. Linux only.
#![cfg(target_os = "linux")]

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::{AsyncRead, AsyncWrite};
use gantry_runtime::disk::{Backend, Directory, Disk};
use gantry_runtime::{Runtime, Socket};
use glommio::net::TcpStream;
use glommio::timer::Timer;
use glommio::{GlommioError, LocalExecutorBuilder, Placement};
use socket2::SockRef;

mod disk;

/// The least that glommio takes. Its default pool would keep 10 MiB resident for each worker;
/// buffers that do not fit come from the heap.
const REGISTERED_BUFFER_BYTES: usize = 64 * 1024;

/// The glommio adapter, for [`Broker::start`](gantry_runtime::Broker::start).
/// Its disk back end is [`Backend::Uring`].
#[derive(Debug)]
pub struct Glommio;

impl Runtime for Glommio {
    type Socket = GlommioSocket;

    const USUAL_DISK: Backend = Backend::Uring;

    fn block_on<T: 'static>(future: impl Future<Output = T> + 'static) -> io::Result<T> {
        // glommio panics where io_uring is refused.
        Backend::Uring.probe()?;
        // The broker has pinned this thread already.
        let executor = LocalExecutorBuilder::new(Placement::Unbound)
            .io_memory(REGISTERED_BUFFER_BYTES)
            .make()
            .map_err(explain)?;
        Ok(executor.run(future))
    }

    fn adopt(stream: std::net::TcpStream) -> io::Result<GlommioSocket> {
        Ok(GlommioSocket(socket2::Socket::from(stream).into()))
    }

    fn disk(
        backend: Backend,
        directory: Arc<Directory>,
        waker: Waker,
    ) -> io::Result<Box<dyn Disk>> {
        match backend {
            Backend::Uring => Ok(Box::new(disk::GlommioDisk::new(directory, waker))),
            Backend::Threads => {
                Err(io::Error::new(ErrorKind::Unsupported, "glommio does its disk I/O on io_uring"))
            }
        }
    }

    async fn sleep_until(deadline: Instant) {
        Timer::new(deadline.saturating_duration_since(Instant::now())).await;
    }

    /// glommio looks at its rings only when no task can run, or after 100 ms. So a task that woke
    /// itself would starve them: it has to wait for something, however briefly.
    async fn yield_to_io() {
        let mut pause = Duration::from_nanos(250);
        loop {
            let (mut timer, mut waited) = (Timer::new(pause), false);
            std::future::poll_fn(|cx| {
                let expired = Pin::new(&mut timer).poll(cx);
                waited |= expired.is_pending();
                expired
            })
            .await;
            if waited {
                return;
            }
            pause *= 2;
        }
    }
}

/// glommio gives the limit on locked memory only in a debugging form, wrapped in an I/O error.
fn explain(error: GlommioError<()>) -> io::Error {
    let error = io::Error::from(error);
    if error.to_string().contains("MemLockLimit") {
        return io::Error::other("glommio needs 512 KiB of lockable memory; raise ulimit -l");
    }
    error
}

/// A connection whose readiness glommio's ring reports.
#[derive(Debug)]
pub struct GlommioSocket(TcpStream);

impl Socket for GlommioSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // glommio has no vectored write, so its own is used only to wait for room.
        match (SockRef::from(&self.0).send_vectored(slices), slices) {
            (Err(error), [first, ..]) if error.kind() == ErrorKind::WouldBlock => {
                Pin::new(&mut self.0).poll_write(cx, first)
            }
            (sent, _) => Poll::Ready(sent),
        }
    }
}
