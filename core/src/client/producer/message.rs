//! What an application sends.

use std::fmt;

use bytes::Bytes;

use crate::client::Error;
use crate::wire::properties;

/// A message to be sent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    pub(super) body: Bytes,
    properties: Vec<u8>,
    /// A property has a byte that the format keeps for itself.
    unencodable: bool,
}

impl Message {
    /// A message with no tag, key or other property.
    pub fn new(body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    /// Sets the tag that consumers filter by.
    pub fn with_tag(self, tag: &str) -> Self {
        self.with_property(properties::TAGS, tag)
    }

    /// Sets the business keys that it can be looked up by, separated by spaces.
    pub fn with_key(self, keys: &str) -> Self {
        self.with_property(properties::KEYS, keys)
    }

    /// Sets any property.
    pub fn with_property(mut self, name: &str, value: &str) -> Self {
        self.unencodable |= [name, value].iter().any(|text| text.contains(['\u{1}', '\u{2}']));
        properties::put(&mut self.properties, name, value);
        self
    }

    /// The message's properties, with those that every send carries.
    pub(super) fn stamped_properties(&self, id: MessageId) -> Result<Vec<u8>, Error> {
        let invalid = |rule: String| Err(Error::Invalid(rule));
        if self.body.is_empty() {
            return invalid("a message's body must not be empty".into());
        }
        if self.unencodable {
            return invalid("a tag, key or property must not hold the bytes 1 and 2".into());
        }
        let mut stamped = Vec::with_capacity(self.properties.len() + 64);
        stamped.extend_from_slice(&self.properties);
        id.stamp(&mut stamped);
        if stamped.len() > properties::MAX_BYTES {
            return invalid(format!("properties must fit in {} bytes", properties::MAX_BYTES));
        }
        Ok(stamped)
    }
}

/// The id that consumers see, as 32 hexadecimal digits. Every retry of a send carries the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(u128);

impl MessageId {
    /// The id of a producer's message number `sequence`. `origin` is the producer's random number.
    pub fn new(origin: u64, sequence: u64) -> Self {
        // `mqadmin` takes bytes 10 to 13 for the time since the month began, and searches from then
        // on, so they stay zero.
        let high = (u128::from(origin) << 16).wrapping_add((sequence >> 16).into());
        Self(high << 48 | u128::from(sequence as u16))
    }

    /// Appends the properties that every send carries, this id among them.
    pub fn stamp(self, out: &mut Vec<u8>) {
        properties::put(out, properties::UNIQUE_KEY, self.digits());
        // Without it RocketMQ may answer before it has flushed, whatever its settings.
        properties::put(out, "WAIT", "true");
    }

    /// The id as it is written in a message's properties.
    pub fn digits(self) -> [u8; 32] {
        let pairs = self.0.to_be_bytes().map(crate::wire::hex_pair);
        pairs.as_flattened().try_into().expect("two digits a byte")
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:032X}", self.0)
    }
}
