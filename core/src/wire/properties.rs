//! A message's properties: `key 0x01 value 0x02`, repeated, with no escaping.

use bytes::BufMut;

/// The most that a record's length field can say.
pub const MAX_BYTES: usize = i16::MAX as usize;

/// The one tag that consumers filter by.
pub const TAGS: &str = "TAGS";
/// Business keys, separated by spaces.
pub const KEYS: &str = "KEYS";
/// The id that the producer gave the message.
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
/// Messages with the same value are delivered to gRPC consumers in order.
pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
/// The lite topic, within its topic, that the message was sent to.
pub const LITE_TOPIC: &str = "__LITE_TOPIC";

const AFTER_KEY: u8 = 1;
const AFTER_VALUE: u8 = 2;

/// Each key with its value, in order. Pieces with no key are skipped, as clients skip them.
pub fn iter(mut properties: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        while !properties.is_empty() {
            let end = memchr::memchr(AFTER_VALUE, properties).unwrap_or(properties.len());
            let pair = &properties[..end];
            properties = properties.get(end + 1..).unwrap_or_default();
            if let Some(at) = pair.iter().position(|&byte| byte == AFTER_KEY) {
                return Some((&pair[..at], &pair[at + 1..]));
            }
        }
        None
    })
}

/// The value of `key`. Of two, it is the later one, which is the one that a client's map keeps.
pub fn get<'a>(properties: &'a [u8], key: &str) -> Option<&'a [u8]> {
    iter(properties).filter(|(name, _)| *name == key.as_bytes()).last().map(|(_, value)| value)
}

/// Appends one property.
pub fn put(out: &mut impl BufMut, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
    out.put_slice(key.as_ref());
    out.put_u8(AFTER_KEY);
    out.put_slice(value.as_ref());
    out.put_u8(AFTER_VALUE);
}

/// Ends the last property if its sender left that out, so that another can follow.
pub fn terminate(properties: &mut bytes::BytesMut) {
    if properties.last().is_some_and(|&last| last != AFTER_VALUE) {
        properties.put_u8(AFTER_VALUE);
    }
}
