//! Runs Gantry on smol: each worker blocks on its own future, and all share smol's one reactor.

use std::io::{self, IoSlice};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use gantry_runtime::disk::{Backend, Directory, Disk, Watch};
use gantry_runtime::{Runtime, Socket};
use smol::io::{AsyncRead, AsyncWrite};
use smol::{Async, Timer};

/// The smol adapter, for [`Broker::start`](gantry_runtime::Broker::start).
#[derive(Debug)]
pub struct Smol;

impl Runtime for Smol {
    type Socket = SmolSocket;

    fn block_on<T: 'static>(future: impl Future<Output = T> + 'static) -> io::Result<T> {
        Ok(smol::block_on(future))
    }

    fn adopt(stream: TcpStream) -> io::Result<SmolSocket> {
        Ok(SmolSocket { stream: Async::new_nonblocking(stream)?, emptied: true })
    }

    fn disk(
        backend: Backend,
        directory: Arc<Directory>,
        waker: Waker,
    ) -> io::Result<Box<dyn Disk>> {
        backend.open::<SmolWatch>(directory, waker)
    }

    async fn sleep_until(deadline: Instant) {
        Timer::at(deadline).await;
    }

    fn yield_to_io() -> impl Future<Output = ()> {
        smol::future::yield_now()
    }
}

/// A connection in smol's reactor.
#[derive(Debug)]
pub struct SmolSocket {
    stream: Async<TcpStream>,
    /// Whether the last read left nothing behind. smol itself would try another to find out.
    emptied: bool,
}

impl Socket for SmolSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        if self.emptied {
            ready!(self.stream.poll_readable(cx))?;
        }
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.emptied = !matches!(read, Poll::Ready(Ok(len)) if len == buffer.len());
        read
    }

    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }
}

struct SmolWatch(Async<OwnedFd>);

impl Watch for SmolWatch {
    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        Async::new_nonblocking(descriptor).map(Self)
    }

    fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_readable(cx)
    }
}
