//! What an application sends.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;

use crate::client::Error;
use crate::wire::{Codec, properties};

/// What a producer adds to the properties of each message.
const STAMP_BYTES: usize = 64;

/// Brokers act on properties whose names start so, and on none within a batch.
const NOT_IN_BATCHES: [&str; 6] =
    ["DELAY", "TIMER_", "TRAN_MSG", "REPLY_TO_CLIENT", "_SYS_", properties::LITE_TOPIC];

/// A message to be sent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    body: Bytes,
    /// The body's length before any compression.
    pub(super) plain_len: usize,
    pub(super) sys_flag: i32,
    properties: Vec<u8>,
    /// A property has a byte that the format keeps for itself.
    unencodable: bool,
    has_terms: bool,
}

impl Message {
    /// A message with no tag, key or other property.
    pub fn new(body: impl Into<Bytes>) -> Self {
        let body = body.into();
        Self { plain_len: body.len(), body, ..Self::default() }
    }

    /// Sets the tag that consumers filter by.
    pub fn with_tag(self, tag: &str) -> Self {
        self.with_property(properties::TAGS, tag)
    }

    /// Sets the business keys that it can be looked up by, separated by spaces.
    pub fn with_key(self, keys: &str) -> Self {
        self.with_property(properties::KEYS, keys)
    }

    /// Sets any property, for SQL92 filters or for the application.
    pub fn with_property(mut self, name: &str, value: &str) -> Self {
        self.unencodable |= [name, value].iter().any(|text| text.contains(['\u{1}', '\u{2}']));
        self.has_terms |= NOT_IN_BATCHES.iter().any(|start| name.starts_with(start));
        self.properties.reserve(name.len() + value.len() + 2 + STAMP_BYTES);
        properties::put(&mut self.properties, name, value);
        self
    }

    /// Keeps it from consumers for this long after the broker has it. RocketMQ 4 ignores this.
    pub fn with_delay(self, delay: Duration) -> Self {
        self.with_property("TIMER_DELAY_MS", &delay.as_millis().to_string())
    }

    /// Keeps it from consumers until these milliseconds since the Unix epoch, by the broker's clock.
    /// RocketMQ 4 ignores this.
    pub fn with_delivery_ms(self, wall_ms: i64) -> Self {
        self.with_property("TIMER_DELIVER_MS", &wall_ms.to_string())
    }

    /// Keeps it from consumers for one of the broker's delay levels: 1 is a second, 18 two hours.
    pub fn with_delay_level(self, level: u8) -> Self {
        self.with_property("DELAY", &level.to_string())
    }

    /// Compresses the body, unless that saves nothing. Consumers undo it by themselves.
    pub fn compressed(mut self, codec: Codec) -> Self {
        if self.sys_flag == 0
            && let Some((sys_flag, body)) = codec.compress(&self.body)
        {
            (self.sys_flag, self.body) = (sys_flag, body.into());
        }
        self
    }

    /// The length of the body as it was given.
    pub fn body_len(&self) -> usize {
        self.plain_len
    }

    /// A property that has been set.
    pub fn property(&self, name: &str) -> Option<&str> {
        str::from_utf8(properties::get(&self.properties, name)?).ok()
    }

    /// Whether it means the same in a batch.
    pub(super) fn is_plain(&self) -> bool {
        !self.has_terms && self.sys_flag == 0
    }

    /// The message's properties, with those that every send carries, and its body.
    pub(super) fn stamped(mut self, id: MessageId) -> Result<(Vec<u8>, Bytes), Error> {
        let invalid = |rule: String| Err(Error::Invalid(rule));
        if self.body.is_empty() {
            return invalid("a message's body must not be empty".into());
        }
        if self.unencodable {
            return invalid("a tag, key or property must not hold the bytes 1 and 2".into());
        }
        self.properties.reserve(STAMP_BYTES);
        id.stamp(&mut self.properties);
        if self.properties.len() > properties::MAX_BYTES {
            return invalid(format!("properties must fit in {} bytes", properties::MAX_BYTES));
        }
        Ok((self.properties, self.body))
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
