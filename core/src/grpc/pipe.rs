//! What lets `h2` run without a runtime: a socket made of two buffers, and gRPC's framing.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A flag and a length stand before each message of a stream.
pub const PREFIX_BYTES: usize = 5;

/// A socket that never blocks a write, and wakes nobody: whoever feeds it polls afterwards.
#[derive(Debug, Clone, Default)]
pub(super) struct Pipe(Rc<RefCell<Buffers>>);

#[derive(Debug, Default)]
struct Buffers {
    unread: VecDeque<Bytes>,
    written: Vec<u8>,
}

impl Pipe {
    /// The context in which to poll whatever runs on a pipe.
    pub(super) fn context() -> Context<'static> {
        Context::from_waker(Waker::noop())
    }

    /// Adds bytes for it to read.
    pub(super) fn feed(&self, bytes: Bytes) {
        self.0.borrow_mut().unread.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
    }

    /// What has been written since the last call.
    pub(super) fn take(&self) -> Option<Bytes> {
        let written = std::mem::take(&mut self.0.borrow_mut().written);
        (!written.is_empty()).then(|| written.into())
    }

    pub(super) fn written_len(&self) -> usize {
        self.0.borrow().written.len()
    }
}

impl AsyncRead for Pipe {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        let unread = &mut self.0.borrow_mut().unread;
        let Some(first) = unread.front_mut() else { return Poll::Pending };
        let len = first.len().min(out.remaining());
        out.put_slice(&first[..len]);
        first.advance(len);
        unread.pop_front_if(|first| first.is_empty());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().written.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Appends a message with its prefix.
pub(super) fn put_message(out: &mut Vec<u8>, message: &impl prost::Message) {
    let len = message.encoded_len();
    out.reserve(PREFIX_BYTES + len);
    out.put_u8(0);
    out.put_u32(len as u32);
    message.encode_raw(out);
}

/// A message with its prefix.
pub fn framed(message: &impl prost::Message) -> Vec<u8> {
    let mut out = Vec::new();
    put_message(&mut out, message);
    out
}

/// The length, with its prefix, of the message that `bytes` starts with, once that is known.
pub fn framed_len(bytes: &[u8]) -> Option<usize> {
    Some(PREFIX_BYTES + bytes.get(1..PREFIX_BYTES)?.get_u32() as usize)
}
