//! Lets Python clients connect that are given several addresses.
//!
//! gRPC's C core then sends `:authority: a:8081,b:8081`, which `h2` refuses for its colons. With `@`
//! for each comma it is well-formed and as long as before, so the two ends' header tables still agree.
//! The broker never reads it.

use bytes::{Buf, Bytes, BytesMut};

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;

/// `h2` ends the connection on a larger one.
const MAX_FRAME_BYTES: usize = 16 * 1024;

const HEADERS: u8 = 1;

/// The name and its length, as the C core writes them: literally, and with no Huffman code.
const NAME: &[u8] = b"\x0a:authority";

/// Stands between a connection and `h2`. It steps aside if the first call needs no mending.
#[derive(Debug)]
pub(super) struct Mender {
    /// What is left of the preface, or of a frame of another kind.
    passing: usize,
    /// The start of a frame.
    held: BytesMut,
    has_mended: bool,
    is_retired: bool,
}

impl Default for Mender {
    fn default() -> Self {
        Self { passing: PREFACE_BYTES, held: BytesMut::new(), has_mended: false, is_retired: false }
    }
}

impl Mender {
    /// Takes the next bytes, and returns those that can be passed on.
    #[inline]
    pub(super) fn mend(&mut self, bytes: Bytes) -> Bytes {
        if self.is_retired {
            return bytes;
        }
        let mut all = std::mem::take(&mut self.held);
        all.extend_from_slice(&bytes);
        let mut done = self.passing;
        while let Some(mut head) =
            all.get(done..done + FRAME_HEAD_BYTES).filter(|_| !self.is_retired)
        {
            let (len, kind) = (head.get_uint(3) as usize, head.get_u8());
            let payload = done + FRAME_HEAD_BYTES..done + FRAME_HEAD_BYTES + len;
            if kind == HEADERS && len <= MAX_FRAME_BYTES {
                let Some(block) = all.get_mut(payload.clone()) else { break };
                self.has_mended |= replace_commas(block).is_some();
                self.is_retired = !self.has_mended;
            }
            done = payload.end;
        }
        self.passing = done.saturating_sub(all.len());
        if !self.is_retired && done < all.len() {
            self.held = all[done..].into();
            all.truncate(done);
        }
        all.freeze()
    }
}

/// `None` if there were none.
fn replace_commas(block: &mut [u8]) -> Option<()> {
    let at = memchr::memmem::find(block, NAME)? + NAME.len();
    let (len, rest) = match &mut block[at..] {
        [len @ 0..127, rest @ ..] => (usize::from(*len), rest),
        [127, more @ 0..128, rest @ ..] => (127 + usize::from(*more), rest),
        _ => return None,
    };
    rest.get_mut(..len)?.iter_mut().filter(|byte| **byte == b',').map(|comma| *comma = b'@').last()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, authority: &str) -> Vec<u8> {
        let block = [b"@", NAME, &[authority.len() as u8], authority.as_bytes(), b",,"].concat();
        [&[0, 0, block.len() as u8, kind, 0, 0, 0, 0, 1][..], &block].concat()
    }

    #[test]
    fn only_the_authority_is_changed_however_the_bytes_are_cut() {
        let stream = |first, later| {
            [vec![b','; 24], frame(HEADERS, first), frame(0, "a,b"), frame(HEADERS, later)].concat()
        };
        let cases = [
            (stream("a:1,b:2,c:3", "a,b"), stream("a:1@b:2@c:3", "a@b")),
            (stream("a:1", "a,b"), stream("a:1", "a,b")),
        ];
        for (sent, expected) in cases {
            for cut in 1..=sent.len() {
                let mut mender = Mender::default();
                let pieces = sent.chunks(cut).map(Bytes::copy_from_slice);
                assert_eq!(Vec::from_iter(pieces.flat_map(|it| mender.mend(it))), expected);
            }
        }
    }
}
