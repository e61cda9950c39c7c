//! Where a group starts that has no offset.

use std::time::Duration;

use gantry_core::client::calls;
use gantry_core::wire::body::{ConsumeFrom, ConsumeType, ConsumerData, Heartbeat, Subscription};

use crate::rig::{HOUR, Rig, queue, send, tiny};

/// The start in queue 0, which had three messages when the group subscribed and has had two since,
/// and in queue 1, which was added since. `None` leaves it to the client.
fn starts(
    topic_age: Duration,
    consume_type: ConsumeType,
    consume_from_where: ConsumeFrom,
) -> [Option<u64>; 2] {
    let (mut rig, queues) = (Rig::new(tiny()), [queue("T", 0), queue("T", 1)]);
    rig.succeed(calls::put_topic("T", 1));
    (0..3).for_each(|_| rig.succeed(send(&queues[0], "", "before")));
    rig.wait(topic_age);
    let subscription_data_set = vec![Subscription { topic: "T".into(), ..Default::default() }];
    let consumer = ConsumerData {
        group_name: "G".into(),
        consume_type,
        consume_from_where,
        subscription_data_set,
        ..Default::default()
    };
    rig.succeed(calls::heartbeat(&Heartbeat {
        client_id: "c".into(),
        consumer_data_set: vec![consumer],
        ..Default::default()
    }));
    rig.succeed(calls::put_topic("T", 2));
    queues.iter().cycle().take(4).for_each(|queue| rig.succeed(send(queue, "", "after")));
    // The answer depends neither on the caches nor on when it is asked for.
    rig.cut_power(5 * HOUR, usize::MAX);
    queues.map(|queue| rig.call(calls::query_offset("G", &queue)).unwrap().offset().ok())
}

#[test]
fn from_last_starts_where_the_queue_ended_when_the_group_subscribed() {
    assert_eq!(starts(HOUR, ConsumeType::Push, ConsumeFrom::Last), [Some(3), Some(0)]);
}

#[test]
fn a_topic_under_an_hour_old_is_read_from_its_beginning() {
    let age = HOUR - Duration::from_secs(1);
    assert_eq!(starts(age, ConsumeType::Push, ConsumeFrom::Last), [Some(0), Some(0)]);
    assert_eq!(starts(age, ConsumeType::Pull, ConsumeFrom::Last), [Some(0), Some(0)]);
}

#[test]
fn from_first_starts_at_the_beginning() {
    assert_eq!(starts(HOUR, ConsumeType::Push, ConsumeFrom::First), [Some(0), Some(0)]);
}

#[test]
fn a_client_whose_wish_is_unknown_decides_for_itself() {
    assert_eq!(starts(Duration::ZERO, ConsumeType::Push, ConsumeFrom::Timestamp), [None, Some(0)]);
    assert_eq!(starts(HOUR, ConsumeType::Pull, ConsumeFrom::Last), [None, Some(0)]);
}
