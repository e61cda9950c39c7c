//! The receiving half of a stream: cuts its data into messages, in memory that is accounted for.
//!
//! A large message must claim all its length first. Until it can, its stream's window stays shut.

use std::task::Poll;

use bytes::{Bytes, BytesMut};
use h2::RecvStream;

use super::pipe::{PREFIX_BYTES, Pipe, framed_len};
use super::schema::{Status, code};
use super::tally::{Share, Tally};
use crate::Moment;
use crate::context::Context;
use crate::intake::MAX_PAUSE;
use crate::probe::Mark;
use crate::remoting::MAX_SILENCE_MID_FRAME;

/// What a client may send on a stream before we take any of it.
pub(super) const STREAM_WINDOW_BYTES: usize = 256 * 1024;

/// Up to this length a message never waits for memory.
const SMALL_BYTES: usize = 32 * 1024;

/// What all of a worker's unfinished messages hold. Each part has the same limit.
#[derive(Debug, Default)]
pub(super) struct Memory {
    large: Tally,
    /// Small messages, and the windows of large ones that wait.
    rest: Tally,
}

impl Memory {
    pub(super) fn bytes(&self) -> usize {
        self.large.sum() + self.rest.sum()
    }
}

#[derive(Debug)]
pub(super) struct Upload {
    body: RecvStream,
    max_len: usize,
    /// The stream has one message, which counts only once the stream has ended.
    is_unary: bool,
    /// Whole messages, or the start of one.
    buffer: Buffer,
    room: Room,
    progress_at: Moment,
}

/// Most requests come in one piece, and are not copied.
#[derive(Debug)]
enum Buffer {
    Piece(Bytes),
    Joined(BytesMut),
}

#[derive(Debug)]
enum Room {
    None,
    Awaited { _window: Share, since: Moment },
    Claimed { _message: Share },
}

#[derive(Debug)]
pub(super) enum Step {
    Message(Bytes),
    /// The client has more to send.
    Pending,
    /// Poll again soon, whether or not the client sends more.
    AwaitsMemory,
    /// The client has ended the stream between two messages, or has reset it.
    End,
}

impl Upload {
    pub(super) fn new(body: RecvStream, max_len: usize, is_unary: bool, now: Moment) -> Self {
        let (buffer, room) = (Buffer::Piece(Bytes::new()), Room::None);
        Self { body, max_len, is_unary, buffer, room, progress_at: now }
    }

    /// After an error, or a unary stream's message, it must not be polled again.
    pub(super) fn poll(&mut self, memory: &Memory, cx: &Context) -> Result<Step, Status> {
        let now = cx.now.monotonic;
        loop {
            let (have, len) = (self.buffer.bytes().len(), self.next_len()?);
            match len {
                Some(len) if have >= len && !self.is_unary => return Ok(self.take(len)),
                Some(len) if have > len => return Err(malformed("has more than one message")),
                Some(len) if have < len && len > SMALL_BYTES && !self.claim(len, memory, cx)? => {
                    return Ok(Step::AwaitsMemory);
                }
                _ => {}
            }
            match self.body.poll_data(&mut Pipe::context()) {
                Poll::Ready(Some(Ok(data))) => {
                    _ = self.body.flow_control().release_capacity(data.len());
                    self.progress_at = now;
                    self.buffer.push(data, len.unwrap_or(0));
                }
                Poll::Ready(Some(Err(_))) => return Ok(Step::End),
                Poll::Ready(None) if len == Some(have) => return Ok(self.take(have)),
                Poll::Ready(None) if have == 0 && !self.is_unary => return Ok(Step::End),
                Poll::Ready(None) => return Err(malformed("ends before its message does")),
                Poll::Pending if have == 0 && !self.is_unary => return Ok(Step::Pending),
                Poll::Pending if now - self.progress_at > MAX_SILENCE_MID_FRAME => {
                    return Err(malformed(&format!("stalled for {MAX_SILENCE_MID_FRAME:?}")));
                }
                Poll::Pending => {
                    if let (Room::None, Some(len)) = (&self.room, len) {
                        self.room = Room::Claimed { _message: share_of_rest(len, memory, cx)? };
                    }
                    self.buffer.stop_sharing(len.unwrap_or(0));
                    return Ok(Step::Pending);
                }
            }
        }
    }

    fn next_len(&self) -> Result<Option<usize>, Status> {
        let bytes = self.buffer.bytes();
        match framed_len(bytes) {
            Some(_) if bytes[0] != 0 => Err(Status::new(
                code::NOT_IMPLEMENTED,
                "the request is compressed, which the broker did not offer",
            )),
            Some(len) if len > self.max_len => Err(Status::new(
                code::MESSAGE_BODY_TOO_LARGE,
                format_args!("a request of {len} bytes is over the limit of {}", self.max_len),
            )),
            len => Ok(len),
        }
    }

    /// Tells whether a large message has its memory. One always gets it, so that some finishes.
    fn claim(&mut self, len: usize, memory: &Memory, cx: &Context) -> Result<bool, Status> {
        let (now, claimed) = (cx.now.monotonic, memory.large.sum());
        match self.room {
            Room::Claimed { .. } => return Ok(true),
            _ if claimed == 0 || claimed + len <= cx.config.sizes.partial_frame_bytes => {
                self.room = Room::Claimed { _message: memory.large.share(len) };
                self.progress_at = now;
                return Ok(true);
            }
            Room::Awaited { since, .. } if since + MAX_PAUSE <= now => return Err(out_of_memory()),
            Room::Awaited { .. } => {}
            Room::None => {
                let _window = share_of_rest(len.min(STREAM_WINDOW_BYTES), memory, cx)?;
                self.room = Room::Awaited { _window, since: now };
            }
        }
        Ok(false)
    }

    fn take(&mut self, len: usize) -> Step {
        let mut all = match std::mem::replace(&mut self.buffer, Buffer::Piece(Bytes::new())) {
            Buffer::Piece(piece) => piece,
            Buffer::Joined(joined) => joined.freeze(),
        };
        if all.len() > len {
            self.buffer = Buffer::Piece(all.split_off(len));
        }
        self.room = Room::None;
        bytes::Buf::advance(&mut all, PREFIX_BYTES);
        Step::Message(all)
    }
}

impl Buffer {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Piece(piece) => piece,
            Self::Joined(joined) => joined,
        }
    }

    fn push(&mut self, data: Bytes, expected_len: usize) {
        if self.bytes().is_empty() {
            *self = Self::Piece(data);
        } else if !data.is_empty()
            && let Self::Joined(joined) = self.stop_sharing(expected_len)
        {
            joined.extend_from_slice(&data);
        }
    }

    /// A piece keeps all of `h2`'s read buffer in memory.
    fn stop_sharing(&mut self, expected_len: usize) -> &mut Self {
        if let Self::Piece(piece) = self {
            let mut joined = BytesMut::with_capacity(expected_len);
            joined.extend_from_slice(piece);
            *self = Self::Joined(joined);
        }
        self
    }
}

fn share_of_rest(len: usize, memory: &Memory, cx: &Context) -> Result<Share, Status> {
    let has_room = memory.rest.sum() < cx.config.sizes.partial_frame_bytes;
    has_room.then(|| memory.rest.share(len)).ok_or_else(out_of_memory)
}

fn out_of_memory() -> Status {
    Mark::LargeFrameRefused.hit();
    Status::new(code::TOO_MANY_REQUESTS, "the broker is receiving too many large requests")
}

fn malformed(how: &str) -> Status {
    Status::new(code::BAD_REQUEST, format_args!("the request {how}"))
}
