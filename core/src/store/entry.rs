//! The log's format: entries of whole blocks, each a header and some records.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Home, Logged, Span, record};
use crate::disk::BLOCK_BYTES;

const MAGIC: u32 = u32::from_be_bytes(*b"GLOG");

pub(super) const HEADER_BYTES: usize = 64;

/// Where a log ends, with what the next entry must agree with.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Tip {
    pub(super) position: u64,
    pub(super) index: u64,
    pub(super) term: u64,
    pub(super) checksum: u32,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub(super) records_len: u32,
    pub(super) position: u64,
    pub(super) term: u64,
    pub(super) index: u64,
    /// Everything below this position was committed, and synced on the leader, when the entry was made.
    /// That is how recovery knows what to apply, and a single node tells damage from a torn tail.
    pub(super) durable: u64,
    pub(super) wall_ms: i64,
    /// The checksum of the entry before.
    pub(super) previous: u32,
    /// A checksum of the records' checksums, which spares a second pass over the bodies.
    pub(super) digest: u32,
}

impl Header {
    pub(super) fn write(&self, home: Home, out: &mut [u8]) {
        let mut fields = &mut out[8..HEADER_BYTES];
        fields.put_u32(self.records_len);
        fields.put_u16(FORMAT_VERSION);
        fields.put_u16(0);
        for number in [self.position, self.term, self.index, self.durable] {
            fields.put_u64(number);
        }
        fields.put_i64(self.wall_ms);
        fields.put_u32(self.previous);
        fields.put_u32(self.digest);
        let checksum = home.checksum(self.position, &out[8..HEADER_BYTES]);
        let mut fields = out;
        fields.put_u32(MAGIC);
        fields.put_u32(checksum);
    }

    /// The header that `bytes` starts with, if it is intact and was written for `position`. A
    /// recycled file is full of intact headers for other positions.
    pub(super) fn check(home: Home, position: u64, bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..HEADER_BYTES)?;
        (fields.get_u32() == MAGIC && fields.get_u32() == home.checksum(position, fields))
            .then(|| Self::read(bytes))
            .filter(|header| header.position == position)
    }

    /// The position that the header at the start of `bytes` names, unchecked.
    pub(super) fn claimed_position(bytes: &[u8]) -> Option<u64> {
        Some(Self::read(bytes.get(..HEADER_BYTES)?).position)
    }

    fn read(bytes: &[u8]) -> Self {
        let mut fields = &bytes[8..HEADER_BYTES];
        let records_len = fields.get_u32();
        fields.advance(4);
        Self {
            records_len,
            position: fields.get_u64(),
            term: fields.get_u64(),
            index: fields.get_u64(),
            durable: fields.get_u64(),
            wall_ms: fields.get_i64(),
            previous: fields.get_u32(),
            digest: fields.get_u32(),
        }
    }

    /// The entry's length with its padding.
    pub(super) fn entry_len(&self) -> usize {
        (HEADER_BYTES + self.records_len as usize).next_multiple_of(BLOCK_BYTES)
    }
}

/// One batch of records, and one Raft entry.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub(super) header: Header,
    pub(super) bytes: Bytes,
}

/// An entry with the first position of the segment that holds it.
#[derive(Debug, Clone)]
pub(crate) struct Placed {
    pub(crate) entry: Entry,
    pub(super) segment: u64,
}

impl Entry {
    /// Takes the entry for `position` off the front of `bytes`, if it is whole and intact.
    pub(super) fn split_from(home: Home, position: u64, bytes: &mut Bytes) -> Option<Self> {
        let len = Header::check(home, position, bytes)?.entry_len();
        Some(Self::new(bytes.split_to(len.min(bytes.len())))).filter(|it| it.is_intact(home))
    }

    /// Wraps bytes whose header is known to be intact.
    pub(super) fn new(bytes: Bytes) -> Self {
        Self { header: Header::read(&bytes), bytes }
    }

    /// Whether every record is as it was written.
    pub(super) fn is_intact(&self, home: Home) -> bool {
        let (mut digest, mut checked) = (crc32fast::Hasher::new(), 0);
        for (position, record) in self.frames() {
            if !record::is_intact(home, position, record) {
                return false;
            }
            digest.update(&record[..4]);
            checked += record.len();
        }
        self.bytes.len() == self.header.entry_len()
            && checked == self.header.records_len as usize
            && digest.finalize() == self.header.digest
    }

    /// Whether this entry comes right after `tip`.
    pub(super) fn follows(&self, tip: Tip) -> bool {
        let Header { position, index, previous, .. } = self.header;
        (position, index, previous) == (tip.position, tip.index + 1, tip.checksum)
    }

    pub(super) fn tip(&self) -> Tip {
        let Header { position, index, term, .. } = self.header;
        let checksum = (&self.bytes[4..]).get_u32();
        Tip { position: position + self.bytes.len() as u64, index, term, checksum }
    }

    /// The leader's wall clock when it made the entry.
    pub(crate) fn wall_ms(&self) -> i64 {
        self.header.wall_ms
    }

    /// The records of an intact entry.
    pub(crate) fn records(&self) -> impl Iterator<Item = (Span, Logged<'_>)> {
        self.frames().map(|(position, record)| {
            (Span { position, len: record.len() as u32 }, Logged::read(record))
        })
    }

    /// Each record with its position, as far as their lengths make sense.
    pub(super) fn frames(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let end = self.bytes.len().min(HEADER_BYTES + self.header.records_len as usize);
        let mut at = HEADER_BYTES;
        std::iter::from_fn(move || {
            let rest = self.bytes.get(at..end)?;
            let record = rest.get(..record::claimed_len(rest)?)?;
            let position = self.header.position + at as u64;
            at += record.len();
            Some((position, record))
        })
    }
}
