//! The log's format: entries of whole blocks, each a header and some records.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use super::{FORMAT_VERSION, Home, QueueKey};
use crate::catalog::TopicId;
use crate::disk::BLOCK_BYTES;
use crate::wire::Record;

const MAGIC: u32 = u32::from_be_bytes(*b"GLOG");

pub(super) const HEADER_BYTES: usize = 64;

/// A record's checksum, the length of its payload, and its kind.
pub(super) const RECORD_PREFIX_BYTES: usize = 9;

/// What stands before a message's wire form: the record's prefix, a topic id and a tag hash.
pub(crate) const MESSAGE_PREFIX_BYTES: usize = RECORD_PREFIX_BYTES + 8;

#[derive(Debug, Clone, Copy)]
pub(super) enum RecordKind {
    Message = 1,
    Control = 2,
}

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
    /// Everything below this position was committed and synced when the entry was made. That is
    /// how recovery tells damage from a torn tail.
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

impl Entry {
    /// Wraps bytes whose header is known to be intact.
    pub(super) fn new(bytes: Bytes) -> Self {
        Self { header: Header::read(&bytes), bytes }
    }

    /// Whether every record is as it was written.
    pub(super) fn is_intact(&self, home: Home) -> bool {
        let (mut digest, mut checked) = (crc32fast::Hasher::new(), 0);
        for (position, record) in self.frames() {
            if !record_is_intact(home, position, record) {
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
    pub(crate) fn records(&self) -> impl Iterator<Item = Logged<'_>> {
        self.frames().map(|(position, record)| {
            let mut payload = &record[RECORD_PREFIX_BYTES..];
            if record[RECORD_PREFIX_BYTES - 1] == RecordKind::Control as u8 {
                return Logged::Control(payload);
            }
            let (topic, tag_hash) = (TopicId(payload.get_u32()), payload.get_u32());
            let message = Record::parse(&mut payload).expect("an intact record holds a message");
            Logged::Message(StoredMessage {
                queue: QueueKey { topic, id: message.queue_id as u16 },
                row: super::Row {
                    offset: message.queue_offset,
                    store_ms: message.store_ms,
                    position,
                    len: record.len() as u32,
                    tag_hash,
                },
            })
        })
    }

    /// Each record with its position, as far as their lengths make sense.
    fn frames(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let end = self.bytes.len().min(HEADER_BYTES + self.header.records_len as usize);
        let mut at = HEADER_BYTES;
        std::iter::from_fn(move || {
            let rest = self.bytes.get(at..end)?;
            let record = rest.get(..RECORD_PREFIX_BYTES + rest.get(4..8)?.get_u32() as usize)?;
            let position = self.header.position + at as u64;
            at += record.len();
            Some((position, record))
        })
    }
}

/// A record of the log.
#[derive(Debug)]
pub(crate) enum Logged<'a> {
    Message(StoredMessage),
    /// Any other change of state, packed by the shard.
    Control(&'a [u8]),
}

/// What the index needs to know of a message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredMessage {
    pub(crate) queue: QueueKey,
    pub(crate) row: super::Row,
}

/// Fills in the checksum and length of a record whose kind and payload are in place.
pub(super) fn seal_record(home: Home, position: u64, record: &mut [u8]) {
    let payload_len = (record.len() - RECORD_PREFIX_BYTES) as u32;
    record[4..8].copy_from_slice(&payload_len.to_be_bytes());
    let checksum = home.checksum(position, &record[4..]);
    record[..4].copy_from_slice(&checksum.to_be_bytes());
}

/// Whether `record` is exactly what was written at `position`.
pub(super) fn record_is_intact(home: Home, position: u64, mut record: &[u8]) -> bool {
    record.len() >= RECORD_PREFIX_BYTES && record.get_u32() == home.checksum(position, record)
}
