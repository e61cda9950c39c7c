//! How often the core allocates for a message. It is deterministic, and so are the counts.

use crate::traffic::{ALL, MESSAGES};

/// Allocations a message, a little above what they are. Growing a buffer counts as one.
const CEILINGS: [(&str, f64); ALL.len()] = [
    ("core/send pipelined", 0.25),
    ("core/send one by one", 5.5),
    ("core/pull", 0.46),
    ("core/pop and ack", 8.5),
    ("filters/tag", 0.16),
    ("filters/sql", 0.16),
    ("indexes/by offset", 17.0),
    ("indexes/by key", 20.0),
    ("timers/set", 12.0),
    ("timers/fire", 7.6),
];

#[test]
fn a_message_takes_no_more_allocations_than_it_used_to() {
    let mut too_many = Vec::new();
    for (traffic, (name, ceiling)) in ALL.iter().zip(CEILINGS) {
        assert_eq!(traffic.name, name);
        let allocations = traffic.cost(|work| allocation_counter::measure(work).count_total);
        assert!(allocations > 0, "nothing was counted");
        let each = allocations as f64 / MESSAGES as f64;
        println!("{name}: {each:.3} allocations a message, of at most {ceiling}");
        too_many.extend((each > ceiling).then_some(name));
    }
    assert!(too_many.is_empty(), "over their ceilings: {too_many:?}");
}
