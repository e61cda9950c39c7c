//! A message on its way into the log, and the properties that mean something to the broker.

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use crate::filter::tag_hash;
use crate::operation::Refusal;
use crate::store::Stored;
use crate::wire::{Record, body_crc, properties};

/// What the index keeps of a key.
pub(crate) fn key_hash(key: &[u8]) -> u32 {
    crc32fast::hash(key)
}

/// One message, checksummed and hashed by the worker that received it.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Draft {
    pub(crate) flag: i32,
    pub(crate) body: Bytes,
    pub(crate) body_crc: u32,
    pub(crate) properties: Bytes,
    pub(crate) hashes: Hashes,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Hashes {
    pub(crate) tag: u32,
    pub(crate) keys: SmallVec<u32, 4>,
}

impl Draft {
    #[inline]
    pub(crate) fn new(
        flag: i32,
        body: Bytes,
        properties: Bytes,
        hashes: Hashes,
    ) -> Result<Self, Refusal> {
        check_properties(&properties)?;
        Ok(Self { flag, body_crc: body_crc(&body), body, properties, hashes })
    }

    /// A copy of a stored message, with the same keys and tag and with these properties set.
    pub(crate) fn copy_of(record: &Bytes, stored: &Stored, set: &[(&str, &[u8])]) -> Self {
        let Record { flag, body, body_crc, properties, .. } = stored.message;
        let properties = if set.is_empty() {
            record.slice_ref(properties)
        } else {
            with_properties(properties, set)
        };
        let hashes = Hashes { tag: stored.tag_hash, keys: stored.key_hashes().collect() };
        Self { flag, body: record.slice_ref(body), body_crc, properties, hashes }
    }
}

#[inline]
pub(crate) fn check_properties(properties: &[u8]) -> Result<(), Refusal> {
    match (properties.len(), properties::MAX_BYTES) {
        (len, limit) if len > limit => Err(Refusal::BadMessage(format!(
            "properties of {len} bytes, with the broker's, are over the limit of {limit}"
        ))),
        _ => Ok(()),
    }
}

/// The properties with some set. One that would not fit is left out, since that is better than
/// losing the message.
pub(crate) fn with_properties(old: &[u8], set: &[(&str, &[u8])]) -> Bytes {
    let mut new = BytesMut::with_capacity(old.len() + 128);
    let kept = properties::iter(old)
        .filter(|(name, _)| set.iter().all(|(key, _)| key.as_bytes() != *name));
    for (name, value) in kept.chain(set.iter().map(|(key, value)| (key.as_bytes(), *value))) {
        // The last separator may be left out.
        if new.len() + name.len() + 1 + value.len() <= properties::MAX_BYTES {
            properties::put(&mut new, name, value);
        }
    }
    new.truncate(properties::MAX_BYTES);
    new.freeze()
}

/// The properties that the broker acts on, found in one pass.
#[derive(Debug, Default)]
pub(crate) struct Notable<'a> {
    pub(crate) tag: Option<&'a [u8]>,
    keys: &'a [u8],
    pub(crate) unique_key: Option<&'a [u8]>,
    pub(crate) delay_level: Option<&'a [u8]>,
    pub(crate) delay_seconds: Option<&'a [u8]>,
    pub(crate) delay_ms: Option<&'a [u8]>,
    pub(crate) deliver_ms: Option<&'a [u8]>,
    pub(crate) is_transactional: bool,
    pub(crate) producer_group: Option<&'a [u8]>,
    pub(crate) immunity_seconds: Option<&'a [u8]>,
    pub(crate) reply_to: Option<&'a [u8]>,
    /// It has properties that the broker gives, as when a consumer sends a message on.
    pub(crate) has_brokers: bool,
}

impl<'a> Notable<'a> {
    pub(crate) const BROKERS: [&'static [u8]; 4] =
        [b"CLUSTER", b"MSG_REGION", b"TRACE_ON", b"POP_CK"];

    #[inline]
    pub(crate) fn find(properties: &'a [u8]) -> Self {
        let mut found = Self::default();
        for (name, value) in properties::iter(properties) {
            match name {
                b"TAGS" => found.tag = Some(value),
                b"KEYS" => found.keys = value,
                b"UNIQ_KEY" => found.unique_key = Some(value),
                b"DELAY" => found.delay_level = Some(value),
                b"TIMER_DELAY_SEC" => found.delay_seconds = Some(value),
                b"TIMER_DELAY_MS" => found.delay_ms = Some(value),
                b"TIMER_DELIVER_MS" => found.deliver_ms = Some(value),
                b"TRAN_MSG" => found.is_transactional = value.eq_ignore_ascii_case(b"true"),
                b"PGROUP" => found.producer_group = Some(value),
                b"CHECK_IMMUNITY_TIME_IN_SECONDS" => found.immunity_seconds = Some(value),
                b"REPLY_TO_CLIENT" => found.reply_to = Some(value),
                _ => found.has_brokers |= Self::BROKERS.contains(&name),
            }
        }
        found
    }

    /// Everything that the message can be looked up by.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.keys.split(|byte| *byte == b' ').chain(self.unique_key).filter(|key| !key.is_empty())
    }

    #[inline]
    pub(crate) fn hashes(&self) -> Hashes {
        Hashes { tag: self.tag.map_or(0, tag_hash), keys: self.keys().map(key_hash).collect() }
    }
}
