//! The wrapper around everything stored outside the log: `magic | checksum | length | version`.
//!
//! Its layout never changes, so any release can tell a newer file from a damaged one.

use bytes::{Buf, BufMut, Bytes};

use super::{FORMAT_VERSION, Home};

const MAGIC: u32 = u32::from_be_bytes(*b"GNTY");

pub(super) const HEADER_BYTES: usize = 16;

/// Appends an envelope around whatever `write` appends. It opens only with the same `place`.
pub(super) fn seal(out: &mut Vec<u8>, home: Home, place: u64, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_bytes(0, HEADER_BYTES);
    write(out);
    let envelope = &mut out[start..];
    let payload_len = (envelope.len() - HEADER_BYTES) as u32;
    let mut fields = &mut envelope[8..];
    fields.put_u32(payload_len);
    fields.put_u16(FORMAT_VERSION);
    let checksum = home.checksum(place, &envelope[8..]);
    let mut fields = envelope;
    fields.put_u32(MAGIC);
    fields.put_u32(checksum);
}

/// The format version and payload of the envelope that `bytes` starts with, if it is intact.
pub(super) fn open(bytes: &Bytes, home: Home, place: u64) -> Option<(u16, Bytes)> {
    let mut header = bytes.get(..HEADER_BYTES)?;
    let (magic, checksum) = (header.get_u32(), header.get_u32());
    let end = HEADER_BYTES + header.get_u32() as usize;
    (magic == MAGIC && checksum == home.checksum(place, bytes.get(8..end)?))
        .then(|| (header.get_u16(), bytes.slice(HEADER_BYTES..end)))
}
