//! The peer protocol, and the state that is stored as MessagePack.

use gantry_core::disk::FileKind;
use gantry_core::fuzzing::{is_stored_state, peer_frames};

/// The envelope and the generation number.
const BEFORE_PAYLOAD_BYTES: usize = 24;

const PREAMBLE: &[u8] = b"GANTRY\0\x01";

pub(crate) fn run(input: &[u8]) -> bool {
    // As a whole stream, and as the head of a frame from a node that has proved itself.
    assert_eq!(peer_frames(input, 3, false), peer_frames(input, usize::MAX, false));
    let read = peer_frames(&stream_of(input), usize::MAX, true);
    assert_eq!(peer_frames(&read, 7, true), read);
    is_stored_state(input) | (read != PREAMBLE) | input.starts_with(PREAMBLE)
}

fn stream_of(head: &[u8]) -> Vec<u8> {
    [PREAMBLE, &(head.len() as u32).to_be_bytes(), &[0, 0, 0, 2], head, b"ab"].concat()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let kinds = [FileKind::Identity, FileKind::Vote, FileKind::Checkpoint];
    let files = crate::files::STORE.iter().filter(|(name, _)| kinds.contains(&name.kind));
    let heads: [&[u8]; 4] = [
        b"\xa4Ping",
        b"\x81\xa7Refused\xa2no",
        b"\x81\xa6Answer\x94\x81\xa5Shard\x01\x02\x03\x81\xa2Ok\x81\xa6Offset\x07",
        b"\x81\xa9AskRoutes\x07",
    ];
    let payloads = files.map(|(_, bytes)| bytes[BEFORE_PAYLOAD_BYTES..].to_vec());
    payloads.chain(heads.map(Vec::from)).chain([stream_of(heads[1])]).collect()
}
