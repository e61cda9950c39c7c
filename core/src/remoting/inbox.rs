//! Cuts a connection's bytes into frames. A frame that came whole in one read is not copied.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

use crate::probe::Bug;
use crate::wire::{FrameError, frame_len, request_header_end};

/// Any connection may buffer a frame of this size. A larger one needs the worker's leave.
const SMALL_FRAME_BYTES: usize = 32 * 1024;

/// What to do on meeting a large frame that has not come whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LargeFrame {
    Receive,
    Wait,
    /// Keep its header, to refuse it by, and drop its body as it comes.
    Skip,
}

#[derive(Debug)]
pub(super) enum Next {
    Frame(Bytes),
    /// A frame without its body.
    Skipped(Bytes),
    MustWait,
    Incomplete,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// The start of a frame that spans reads.
    partial: BytesMut,
    /// The length of the large frame in `partial`, and what was decided for it.
    large: Option<(usize, LargeFrame)>,
    /// What follows `partial`.
    reads: VecDeque<Bytes>,
    /// Some of `reads` are slices of the adapter's buffers.
    shared: bool,
    to_skip: usize,
}

impl Inbox {
    pub(super) fn push(&mut self, bytes: Bytes) {
        self.reads.push_back(bytes);
        self.shared = true;
    }

    /// Makes the frame that was just taken the next one again.
    pub(super) fn put_back(&mut self, frame: Bytes) {
        if Bug::RequeueAtBack.is_planted() {
            return self.reads.push_back(frame);
        }
        self.reads.push_front(frame);
    }

    /// Copies what waits here, so that a few bytes do not keep a whole read buffer alive.
    pub(super) fn stop_sharing(&mut self) {
        if std::mem::take(&mut self.shared) {
            self.reads.iter_mut().for_each(|read| *read = Bytes::copy_from_slice(read));
        }
    }

    /// The bytes held, counting all of a large frame that is being received.
    pub(super) fn len(&self) -> usize {
        let claimed = self.large.filter(|_| self.has_large_frame()).map(|(len, _)| len);
        claimed.unwrap_or(self.partial.len()) + self.reads.iter().map(Bytes::len).sum::<usize>()
    }

    pub(super) fn has_large_frame(&self) -> bool {
        matches!(self.large, Some((_, LargeFrame::Receive)))
    }

    #[inline]
    pub(super) fn next(&mut self, large_frame: LargeFrame) -> Result<Next, FrameError> {
        loop {
            let Some(read) = self.reads.front_mut() else { return Ok(Next::Incomplete) };
            let skipped = self.to_skip.min(read.len());
            read.advance(skipped);
            self.to_skip -= skipped;
            if read.is_empty() {
                self.reads.pop_front();
            } else if self.partial.is_empty()
                && let Some(len) = frame_len(read)?.filter(|len| *len <= read.len())
            {
                request_header_end(read)?;
                return Ok(Next::Frame(read.split_to(len)));
            } else {
                return self.assemble(large_frame);
            }
        }
    }

    fn assemble(&mut self, large_frame: LargeFrame) -> Result<Next, FrameError> {
        let has_prefix = self.fill(8);
        let Some(len) = frame_len(&self.partial)?.filter(|_| has_prefix) else {
            return Ok(Next::Incomplete);
        };
        let header_end = request_header_end(&self.partial)?;
        if len > SMALL_FRAME_BYTES && self.large.is_none() {
            if large_frame == LargeFrame::Wait {
                // `next` goes on only while there is a read, and no other may come.
                self.reads.push_front(std::mem::take(&mut self.partial).freeze());
                return Ok(Next::MustWait);
            }
            self.large = Some((len, large_frame));
        }
        let skip = matches!(self.large, Some((_, LargeFrame::Skip)));
        let wanted = if skip { header_end.min(len) } else { len };
        self.partial.reserve(wanted - self.partial.len());
        if !self.fill(wanted) {
            return Ok(Next::Incomplete);
        }
        (self.large, self.to_skip) = (None, len - wanted);
        let bytes = std::mem::take(&mut self.partial).freeze();
        Ok(if skip { Next::Skipped(bytes) } else { Next::Frame(bytes) })
    }

    /// Moves bytes to `partial` until it has `len`, and tells whether it has.
    fn fill(&mut self, len: usize) -> bool {
        while self.partial.len() < len
            && let Some(read) = self.reads.front_mut()
        {
            let moved = read.len().min(len - self.partial.len());
            self.partial.extend_from_slice(&read[..moved]);
            read.advance(moved);
            self.reads.pop_front_if(|read| read.is_empty());
        }
        self.partial.len() >= len
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::wire::{Frame, FrameWriter, Head};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn frames_come_out_whole_wherever_reads_are_cut(
            body_lens in prop::collection::vec(prop_oneof![0..100_usize, 30_000..70_000_usize], 1..6),
            read_lens in prop::collection::vec(prop_oneof![1..12_usize, 1..50_000_usize], 1..8),
            choices in prop::collection::vec(0..3_usize, 1..5),
        ) {
            let mut stream = BytesMut::new();
            for (number, len) in (0..).zip(&body_lens) {
                FrameWriter::new(&mut stream, Head::request(10, number)).end_with(&vec![number as u8; *len]);
            }
            let (mut inbox, mut seen) = (Inbox::default(), 0);
            let mut read_lens = read_lens.into_iter().chain([1000]).cycle();
            let mut choices = choices.into_iter().chain([0]).cycle();
            while !stream.is_empty() {
                inbox.push(stream.split_to(stream.len().min(read_lens.next().unwrap())).freeze());
                loop {
                    let choice = [LargeFrame::Receive, LargeFrame::Wait, LargeFrame::Skip][choices.next().unwrap()];
                    let (bytes, body_len) = match inbox.next(choice).unwrap() {
                        Next::Frame(bytes) => (bytes, body_lens[seen]),
                        Next::Skipped(bytes) => (bytes, 0),
                        Next::MustWait => continue,
                        Next::Incomplete => break,
                    };
                    let frame = Frame::parse(&bytes).unwrap();
                    prop_assert_eq!(frame.head.opaque, seen as i32);
                    prop_assert!(frame.body == vec![seen as u8; body_len]);
                    seen += 1;
                }
            }
            prop_assert_eq!((seen, inbox.len()), (body_lens.len(), 0));
        }
    }
}
