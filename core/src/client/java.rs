//! The parts of Java's `String` on which members of a mixed group must agree.

use std::cmp::Ordering;

/// `String.hashCode`.
pub(crate) fn hash_code(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

/// `String.compareTo`, which differs from Rust's order beyond the basic plane.
pub(super) fn compare(left: &str, right: &str) -> Ordering {
    left.encode_utf16().cmp(right.encode_utf16())
}
