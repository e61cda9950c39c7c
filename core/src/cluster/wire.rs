//! The peer protocol as bytes.
//!
//! Whoever dials sends [`PREAMBLE`] and its version. After that both sides send frames: the lengths of
//! a head and a body (4 + 4), the head as MessagePack, and the body. A body is log entries or a piece
//! of a file, and arrives in memory from which it can be written directly.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::handshake::{Card, Digest};
use super::lanes::{Request, Target};
use super::sets::SetRoutes;
use super::view::NodeStatus;
use crate::coordinator::DisputeNews;
use crate::operation::{Answer, Refusal};
use crate::store::{Gossip, aligned_buffer};

const PREAMBLE: &[u8] = b"GANTRY";

/// Raised with any change to frames that an older node could not read. [`Frame::Refused`] never changes.
const VERSION: u16 = 1;

const LENGTHS_BYTES: usize = 8;

/// What a stranger can make us hold.
const MAX_HANDSHAKE_BYTES: usize = 8 * 1024;

/// A checkpoint is the largest thing that is sent whole.
const MAX_FRAME_BYTES: usize = 1024 * 1024 * 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Frame {
    Refused(String),
    /// With the dialler's nonce.
    Hello(Digest),
    /// With the acceptor's nonce.
    Challenge(Digest),
    /// The dialler's proof that it knows the secret, and then the acceptor's.
    Proof(Digest, Box<Card>),
    /// Both ends keep sending it, so that silence means a fault.
    Ping,
    Gossip {
        shard: u8,
        clock_ms: Option<i64>,
        gossip: Gossip,
    },
    /// A request for the leader of `term`, from a worker whose catalog has this version.
    Ask {
        ticket: u64,
        term: u64,
        catalog_version: u64,
        request: Request,
    },
    /// Without a result, the request was not taken, and may be sent again.
    Answer {
        target: Target,
        ticket: u64,
        catalog_version: u64,
        result: Option<Result<Answer, Refusal>>,
    },
    Status(Arc<NodeStatus>),
    Disputes(DisputeNews),
    /// From another set, with the version of our topics that it has.
    AskRoutes(u64),
    Routes(Box<SetRoutes>),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Garbled {
    #[error("it does not speak Gantry's peer protocol; clients belong on the broker's port")]
    Foreign,
    #[error("it speaks version {0} of the peer protocol, and the other node version {VERSION}")]
    Version(u16),
    #[error("a frame of {0} bytes is over the limit")]
    TooLarge(usize),
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] rmp_serde::decode::Error),
}

/// What is to be written to one connection.
#[derive(Debug, Default)]
pub(super) struct Writer {
    chunks: Vec<Bytes>,
    open: BytesMut,
    /// What the socket has not taken, whether it has been given to the adapter or not.
    pub(super) unsent_bytes: usize,
}

impl Writer {
    pub(super) fn put_preamble(&mut self) {
        self.open.put_slice(PREAMBLE);
        self.open.put_u16(VERSION);
        self.unsent_bytes += PREAMBLE.len() + 2;
    }

    pub(super) fn put(&mut self, frame: &impl Serialize, body: Vec<Bytes>) {
        let (start, body_len) = (self.open.len(), body.iter().map(Bytes::len).sum::<usize>());
        self.open.put_bytes(0, LENGTHS_BYTES);
        rmp_serde::encode::write(&mut (&mut self.open).writer(), frame).expect("it is plain data");
        let head_len = self.open.len() - start - LENGTHS_BYTES;
        let mut lengths = &mut self.open[start..];
        lengths.put_u32(head_len as u32);
        lengths.put_u32(body_len as u32);
        self.unsent_bytes += LENGTHS_BYTES + head_len + body_len;
        if body_len > 0 {
            self.chunks.push(self.open.split().freeze());
            self.chunks.extend(body);
        }
    }

    pub(super) fn take(&mut self) -> Option<Vec<Bytes>> {
        if !self.open.is_empty() {
            self.chunks.push(self.open.split().freeze());
        }
        (!self.chunks.is_empty()).then(|| std::mem::take(&mut self.chunks))
    }
}

/// Puts frames together from reads that are cut anywhere.
#[derive(Debug)]
pub(super) struct Reader {
    awaits_preamble: bool,
    head: Vec<u8>,
    body: Option<BytesMut>,
}

impl Reader {
    pub(super) fn new(awaits_preamble: bool) -> Self {
        Self { awaits_preamble, head: Vec::new(), body: None }
    }

    /// Takes from `input` until a frame is whole.
    pub(super) fn next(
        &mut self,
        input: &mut Bytes,
        is_trusted: bool,
    ) -> Result<Option<(Frame, Bytes)>, Garbled> {
        let has_lengths = fill(&mut self.head, LENGTHS_BYTES, input);
        if self.awaits_preamble {
            if self.head.iter().zip(PREAMBLE).any(|(theirs, ours)| theirs != ours) {
                return Err(Garbled::Foreign);
            }
            return match has_lengths.then(|| (&self.head[PREAMBLE.len()..]).get_u16()) {
                None => Ok(None),
                Some(VERSION) => {
                    *self = Self::new(false);
                    self.next(input, is_trusted)
                }
                Some(other) => Err(Garbled::Version(other)),
            };
        }
        if !has_lengths {
            return Ok(None);
        }
        let mut lengths = &self.head[..];
        let (head_len, body_len) = (lengths.get_u32() as usize, lengths.get_u32() as usize);
        if head_len + body_len > if is_trusted { MAX_FRAME_BYTES } else { MAX_HANDSHAKE_BYTES } {
            return Err(Garbled::TooLarge(head_len + body_len));
        }
        if !fill(&mut self.head, LENGTHS_BYTES + head_len, input) {
            return Ok(None);
        }
        if body_len > 0 {
            let body = self.body.get_or_insert_with(|| aligned_buffer(body_len));
            body.put(input.take(body_len - body.len()));
            if body.len() < body_len {
                return Ok(None);
            }
        }
        let frame = rmp_serde::from_slice(&self.head[LENGTHS_BYTES..])?;
        self.head.clear();
        self.head.shrink_to(MAX_HANDSHAKE_BYTES);
        Ok(Some((frame, self.body.take().unwrap_or_default().freeze())))
    }
}

/// Moves bytes until `buffer` has `len`, and tells whether it has.
fn fill(buffer: &mut Vec<u8>, len: usize, input: &mut Bytes) -> bool {
    buffer.put(input.take(len.saturating_sub(buffer.len())));
    buffer.len() >= len
}

#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing {
    use super::*;

    /// Each frame that `stream` has before any fault, written anew, when it comes in reads of `cut`.
    pub(crate) fn reframe(stream: &[u8], cut: usize, is_trusted: bool) -> Vec<u8> {
        let (mut reader, mut writer) = (Reader::new(true), Writer::default());
        writer.put_preamble();
        'reads: for mut read in stream.chunks(cut).map(Bytes::copy_from_slice) {
            loop {
                match reader.next(&mut read, is_trusted) {
                    Ok(Some((frame, body))) => writer.put(&frame, vec![body]),
                    Ok(None) => break,
                    Err(_) => break 'reads,
                }
            }
        }
        writer.take().unwrap_or_default().concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_come_whole_and_aligned_however_the_reads_are_cut() {
        let mut writer = Writer::default();
        writer.put_preamble();
        writer.put(&Frame::AskRoutes(7), vec!["abc".into(), "de".into()]);
        writer.put(&Frame::Ping, Vec::new());
        let sent = writer.take().unwrap().concat();
        assert_eq!(sent.len(), writer.unsent_bytes);
        for cut in 1..sent.len() {
            let (mut reader, mut frames) = (Reader::new(true), Vec::new());
            for mut read in sent.chunks(cut).map(Bytes::copy_from_slice) {
                frames.extend(std::iter::from_fn(|| reader.next(&mut read, false).unwrap()));
            }
            let [(Frame::AskRoutes(7), body), (Frame::Ping, _)] = &frames[..] else {
                panic!("{frames:?}")
            };
            assert_eq!(
                (&body[..], body.as_ptr().addr() % crate::disk::BLOCK_BYTES),
                (&b"abcde"[..], 0)
            );
        }
    }

    #[test]
    fn strangers_are_refused_with_the_cause() {
        let refusal =
            |bytes: &'static [u8]| Reader::new(true).next(&mut bytes.into(), false).unwrap_err();
        assert!(matches!(refusal(b"GET"), Garbled::Foreign));
        assert!(matches!(refusal(b"GANTRY\x00\x09"), Garbled::Version(9)));
        assert!(matches!(
            refusal(b"GANTRY\x00\x01\x00\x01\x00\x00\x00\x00\x00\x00"),
            Garbled::TooLarge(65_536)
        ));
        assert!(matches!(
            refusal(b"GANTRY\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00\xc1"),
            Garbled::Malformed(_)
        ));
    }
}
