//! Reads both directions of a gRPC connection at the broker's socket. It needs no header, so it keeps
//! no table of them.

use bytes::{Buf, Bytes, BytesMut};
use gantry_core::Map;
use gantry_core::grpc::{PREFIX_BYTES, framed_len};
use gantry_core::wire::{Frame, Head};

use super::{Enclosure, replies};
use crate::check::{Rule, Verdict};

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const END_STREAM: u8 = 1;

#[derive(Debug, Default)]
pub(crate) struct Tap {
    inbound: Direction,
    outbound: Direction,
    preface_seen: usize,
    /// By stream, each with the messages of its reply so far.
    calls: Map<u32, (Head, Vec<Bytes>)>,
}

#[derive(Debug, Default)]
struct Direction {
    unparsed: BytesMut,
    /// The start of each stream's next message.
    streams: Map<u32, BytesMut>,
}

impl Tap {
    /// The frames of the requests that these bytes complete.
    pub(crate) fn requests(&mut self, mut read: Bytes) -> Bytes {
        let skipped = read.split_to(read.len().min(PREFACE_BYTES - self.preface_seen));
        self.preface_seen += skipped.len();
        let mut frames = BytesMut::new();
        for (stream, message) in self.inbound.take(&read) {
            let enclosure = message.map(<Enclosure as prost::Message>::decode);
            let frame = enclosure.map(|it| it.expect("a relay wrote it").frame).unwrap_or_default();
            // Settings have none.
            if !frame.is_empty() {
                let parsed = Frame::parse(&frame).expect("the workload wrote it");
                self.calls.insert(stream, (parsed.head, Vec::new()));
                frames.extend_from_slice(&frame);
            }
        }
        frames.freeze()
    }

    /// The frames of the replies and check-backs that these bytes complete.
    pub(crate) fn replies(&mut self, sent: &[u8]) -> Verdict<Bytes> {
        let mut frames = BytesMut::new();
        for (stream, message) in self.outbound.take(sent) {
            match (self.calls.get_mut(&stream), message) {
                (Some((_, reply)), Some(message)) => reply.push(message),
                (Some((head, reply)), None) => {
                    let malformed = || Rule::SaneReplies.broken(format!("{head:?} got {reply:?}"));
                    frames
                        .extend_from_slice(&replies::to_frame(*head, reply).ok_or_else(malformed)?);
                    self.calls.swap_remove(&stream);
                }
                (None, command) => {
                    let check = command.and_then(|command| replies::check_to_frame(&command));
                    frames.extend_from_slice(&check.unwrap_or_default());
                }
            }
        }
        Ok(frames.freeze())
    }
}

impl Direction {
    /// Each message with its stream, and `None` for a stream's end.
    fn take(&mut self, bytes: &[u8]) -> Vec<(u32, Option<Bytes>)> {
        self.unparsed.extend_from_slice(bytes);
        let mut found = Vec::new();
        while let Some(mut head) = self.unparsed.get(..FRAME_HEAD_BYTES) {
            let (len, kind) = (head.get_uint(3) as usize, head.get_u8());
            let (flags, stream) = (head.get_u8(), head.get_u32());
            if self.unparsed.len() < FRAME_HEAD_BYTES + len {
                break;
            }
            let frame = self.unparsed.split_to(FRAME_HEAD_BYTES + len);
            if kind == DATA {
                let data = self.streams.entry(stream).or_default();
                data.extend_from_slice(&frame[FRAME_HEAD_BYTES..]);
                while let Some(len) = framed_len(data).filter(|len| *len <= data.len()) {
                    found.push((stream, Some(data.split_to(len).freeze().slice(PREFIX_BYTES..))));
                }
            }
            if matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0 {
                self.streams.swap_remove(&stream);
                found.push((stream, None));
            }
        }
        found
    }
}
