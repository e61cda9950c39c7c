//! One connection with many requests in flight, for a thread that may have other work.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use gantry_core::client::calls::Call;
use gantry_core::client::{Error, Reply};
use gantry_core::wire::{Frame, FrameWriter, Head, frame_len};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use crate::PROGRESS_EVERY;
use crate::stream::Stream;
use crate::target::{BROKER_TIMEOUT, Target};

/// One read holds up the thread's other work for some tens of microseconds at most.
const READ_BYTES: usize = 128 * 1024;

/// Each request has a `T`, which comes back with its reply.
pub(super) struct Pipe<T> {
    socket: TcpStream,
    poll: Poll,
    events: Events,
    out: BytesMut,
    inbox: Vec<u8>,
    unread: Range<usize>,
    /// By `opaque`.
    tags: BTreeMap<i32, T>,
    last_opaque: i32,
}

impl<T> Pipe<T> {
    pub(super) fn connect(target: &Target) -> anyhow::Result<Self> {
        let socket = std::net::TcpStream::connect(&*target.masters[0])?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let (mut socket, poll) = (TcpStream::from_std(socket), Poll::new()?);
        poll.registry().register(&mut socket, Token(0), Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self {
            socket,
            poll,
            events: Events::with_capacity(1),
            out: BytesMut::new(),
            inbox: Vec::new(),
            unread: 0..0,
            tags: BTreeMap::new(),
            last_opaque: 0,
        })
    }

    pub(super) fn in_flight(&self) -> usize {
        self.tags.len()
    }

    /// Adds a request to the next write.
    pub(super) fn send(&mut self, tag: T, call: impl Call) {
        self.last_opaque += 1;
        self.tags.insert(self.last_opaque, tag);
        let head = Head::request(call.code(), self.last_opaque);
        call.write(FrameWriter::new(&mut self.out, head));
    }

    /// Writes as much as the socket takes.
    pub(super) fn flush(&mut self) -> anyhow::Result<()> {
        let written = self.socket.write_some(&self.out)?;
        self.out.advance(written);
        Ok(())
    }

    /// Waits for the next reply.
    pub(super) fn reply(&mut self) -> anyhow::Result<(T, Reply)> {
        let start = Instant::now();
        loop {
            if let Some(reply) = self.take()? {
                return Ok(reply);
            }
            if !self.exchange()? {
                ensure!(start.elapsed() < BROKER_TIMEOUT, "the broker does not answer");
                match self.poll.poll(&mut self.events, Some(PROGRESS_EVERY)) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    result => result?,
                }
            }
        }
    }

    /// The next reply, if at most one read brings it.
    pub(super) fn try_reply(&mut self) -> anyhow::Result<Option<(T, Reply)>> {
        if let Some(reply) = self.take()? {
            return Ok(Some(reply));
        }
        self.exchange()?;
        self.take()
    }

    fn take(&mut self) -> anyhow::Result<Option<(T, Reply)>> {
        loop {
            let unread = &self.inbox[self.unread.clone()];
            let len = frame_len(unread).map_err(Error::from)?;
            let Some(frame) = len.and_then(|len| unread.get(..len)) else { return Ok(None) };
            self.unread.start += frame.len();
            let head = Frame::parse(frame).map_err(Error::from)?.head;
            if head.is_reply() {
                let tag = self.tags.remove(&head.opaque);
                let tag = tag.context("the broker answered a request that is not in flight")?;
                return Ok(Some((tag, Reply::new(Bytes::copy_from_slice(frame)))));
            }
        }
    }

    /// Writes, reads once, and says whether anything came.
    fn exchange(&mut self) -> anyhow::Result<bool> {
        self.flush()?;
        if self.unread.start > 0 {
            self.inbox.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let room = self.unread.end..self.unread.end + READ_BYTES;
        self.inbox.resize(self.inbox.len().max(room.end), 0);
        match self.socket.read(&mut self.inbox[room]) {
            Ok(0) => bail!("the broker closed a connection"),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            read => self.unread.end += read.context("cannot read from the broker")?,
        }
        Ok(true)
    }
}

/// Makes all of `calls`, many at a time, and returns their replies in the same order.
pub(super) fn ask_all(
    target: &Target,
    calls: impl IntoIterator<Item = impl Call>,
) -> anyhow::Result<Vec<Reply>> {
    const IN_FLIGHT: usize = 256;
    let (mut pipe, mut replies) = (Pipe::connect(target)?, BTreeMap::new());
    for (index, call) in calls.into_iter().enumerate() {
        pipe.send(index, call);
        if pipe.in_flight() == IN_FLIGHT {
            replies.extend([pipe.reply()?]);
        }
    }
    while pipe.in_flight() > 0 {
        replies.extend([pipe.reply()?]);
    }
    Ok(replies.into_values().collect())
}
