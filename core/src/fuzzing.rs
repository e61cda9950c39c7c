//! The private parsers, for the fuzzer. What a worker does with their results it reaches by itself.

use crate::filter::{Expression, Filter, tag_hash};
use crate::wire::{Record, properties};

/// Whether a filter wants a message with these properties, unless it is refused.
///
/// # Panics
/// If the index would hide such a message, or another node would read the filter differently.
pub fn filter(language: &str, text: &str, properties: &[u8]) -> Option<bool> {
    let filter = Filter::parse(language, text).ok()?;
    let is_wanted = filter.matches(&Record { properties, ..Record::EMPTY }.to_bytes());
    let tag = properties::get(properties, properties::TAGS).unwrap_or_default();
    assert!(!is_wanted || filter.may_match(tag_hash(tag)));
    assert_eq!(Filter::try_from(Expression::from(filter.clone())), Ok(filter));
    Some(is_wanted)
}

/// The frames of a stream from another node, written anew, when it comes in reads of `cut` bytes.
pub fn peer_frames(stream: &[u8], cut: usize, is_trusted: bool) -> Vec<u8> {
    crate::cluster::fuzzing::reframe(stream, cut, is_trusted)
}

/// Whether the bytes are a control record, or the payload of an identity, vote or checkpoint.
pub fn is_stored_state(packed: &[u8]) -> bool {
    crate::shard::is_any_packed(packed)
}
