//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Property tests try the same cases on every run.
pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A message in wire form with this tag.
pub(crate) fn tagged_record(tag: &str) -> Vec<u8> {
    let (mut properties, mut record) = (Vec::new(), Vec::new());
    crate::wire::properties::put(&mut properties, crate::wire::properties::TAGS, tag);
    crate::wire::Record { properties: &properties, ..crate::wire::Record::EMPTY }
        .encode(&mut record);
    record
}
