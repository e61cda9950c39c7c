//! Runs Gantry on tokio: one current-thread runtime for each worker.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use gantry_runtime::disk::{Backend, Directory, Disk, Watch};
use gantry_runtime::{Runtime, Socket};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::coop::unconstrained;

/// The tokio adapter, for [`Broker::start`](gantry_runtime::Broker::start).
#[derive(Debug)]
pub struct Tokio;

impl Runtime for Tokio {
    type Socket = TokioSocket;

    fn block_on<T: 'static>(future: impl Future<Output = T> + 'static) -> io::Result<T> {
        let runtime = Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .build_local(LocalOptions::default())?;
        // The reactor wakes a task for free, but the main future through its eventfd. The driver
        // has its own budgets; tokio's would only make ready sockets look idle.
        let task = runtime.spawn_local(unconstrained(future));
        runtime.block_on(task).map_err(|error| std::panic::resume_unwind(error.into_panic()))
    }

    fn adopt(stream: std::net::TcpStream) -> io::Result<TokioSocket> {
        TcpStream::from_std(stream).map(TokioSocket)
    }

    fn disk(
        backend: Backend,
        directory: Arc<Directory>,
        waker: Waker,
    ) -> io::Result<Box<dyn Disk>> {
        backend.open::<TokioWatch>(directory, waker)
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
        tokio::time::sleep_until(deadline.into())
    }

    fn yield_to_io() -> impl Future<Output = ()> {
        tokio::task::yield_now()
    }
}

/// A connection in tokio's reactor.
#[derive(Debug)]
pub struct TokioSocket(TcpStream);

impl Socket for TokioSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        // Unlike `try_read`, this takes a short read to mean that the socket is empty.
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(&mut self.0).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len())
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match slices {
            // `send` skips the file layer that `writev` goes through.
            [only] => Pin::new(&mut self.0).poll_write(cx, only),
            _ => Pin::new(&mut self.0).poll_write_vectored(cx, slices),
        }
    }
}

struct TokioWatch(AsyncFd<OwnedFd>);

impl Watch for TokioWatch {
    #[expect(unsafe_code, reason = "tokio cannot tell that the ring's descriptor is owned")]
    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        // SAFETY: an `OwnedFd` stays open, and the same, until the `AsyncFd` drops it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?))
    }

    fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_read_ready(cx).map_ok(|mut readiness| readiness.clear_ready())
    }
}
