//! What particular stock clients need, going by their sources.

use std::time::Duration;

use gantry_core::Config;
use gantry_core::client::calls;
use gantry_core::wire::body::{ConsumerData, Heartbeat, Subscription};
use gantry_core::wire::code::request;
use gantry_core::wire::{FrameWriter, Language, Record};

use crate::rig::{HOUR, Rig, everything, pop, queue, send};

const JAVA_4_9_7: (Language, i32) = (Language::Java, 407);
const JAVA_5_1_0: (Language, i32) = (Language::Java, 433);
const JAVA_5_1_1: (Language, i32) = (Language::Java, 435);
const GO: (Language, i32) = (Language::Go, 317);

fn rig_with(topic: &str, client: (Language, i32)) -> Rig {
    let mut rig = Rig::new(Config::default());
    rig.succeed(calls::put_topic(topic, 1));
    rig.client = client;
    rig
}

fn subscribe(rig: &mut Rig, group: &str, subscription: &Subscription) {
    let (group_name, subscription_data_set) = (group.into(), vec![subscription.clone()]);
    let consumer = ConsumerData { group_name, subscription_data_set, ..Default::default() };
    let (client_id, consumer_data_set) = ("c".into(), vec![consumer]);
    rig.succeed(calls::heartbeat(&Heartbeat {
        client_id,
        consumer_data_set,
        ..Default::default()
    }));
}

fn pulled_bodies(rig: &mut Rig, subscription: &Subscription, self_contained: bool) -> Vec<Vec<u8>> {
    let (queue, hold, commit) = (&queue("T", 0), Duration::ZERO, None);
    let pull = calls::Pull {
        group: "G",
        queue,
        offset: 0,
        max_messages: 9,
        hold,
        commit,
        subscription,
        self_contained,
    };
    let pulled = rig.call(pull).unwrap().pulled().unwrap();
    let mut records = &pulled.records[..];
    std::iter::from_fn(|| Some(Record::parse(&mut records)?.body.to_vec())).collect()
}

#[test]
fn an_ordered_consumer_gives_up_at_the_count_of_its_release() {
    for (client, dead_letters) in [(JAVA_4_9_7, 1), (JAVA_5_1_0, 1), (JAVA_5_1_1, 0)] {
        let mut rig = rig_with("%RETRY%G", client);
        rig.succeed((request::SEND_SHORT, |frame: FrameWriter| {
            frame.text("b", "%RETRY%G").number("j", 2).number("l", 2).end_with(b"failed")
        }));
        assert_eq!(rig.contents(&queue("%DLQ%G", 0)).len(), dead_letters, "{client:?}");
    }
}

#[test]
fn a_retry_that_its_client_could_not_read_is_refused() {
    for (client, name_bytes, is_taken) in
        [(JAVA_4_9_7, 120, true), (JAVA_4_9_7, 121, false), (JAVA_5_1_0, 121, true)]
    {
        let mut rig = rig_with("T", client);
        let (locator, _) = rig.store(send(&queue("T", 0), "", "failed"));
        let reply = rig.call(calls::send_back(&"g".repeat(name_bytes), locator, 1)).unwrap();
        assert_eq!(reply.success().is_ok(), is_taken, "{client:?}, {name_bytes}");
        rig.succeed(calls::send_back(&"g".repeat(name_bytes), locator, -1));
    }
}

#[test]
fn a_popped_message_is_a_dead_letter_before_java_would_drop_it() {
    let (mut rig, all) = (rig_with("T", JAVA_5_1_1), everything("T"));
    rig.succeed(send(&queue("T", 0), "", "failing"));
    let mut deliveries = 0;
    while !rig.call(pop("G", &all)).unwrap().popped().unwrap().is_empty() {
        deliveries += 1;
        rig.wait(Duration::from_secs(61));
    }
    assert_eq!((deliveries, rig.contents(&queue("%DLQ%G", 0)).len()), (16, 1));
}

#[test]
fn an_acknowledgement_may_leave_out_the_groups_namespace() {
    let (mut rig, all) = (rig_with("ns%T", JAVA_5_1_1), everything("ns%T"));
    rig.succeed(calls::put_topic("T", 1));
    subscribe(&mut rig, "ns%G", &all);
    rig.succeed(send(&queue("ns%T", 0), "", "once"));
    let (handle, ..) = rig.call(pop("ns%G", &all)).unwrap().popped().unwrap().remove(0);
    rig.succeed(calls::Popped { group: "ns%G", queue: &queue("T", 0), handle }.ack());
    rig.wait(Duration::from_secs(61));
    assert!(rig.call(pop("ns%G", &all)).unwrap().popped().unwrap().is_empty());
}

#[test]
fn a_go_pull_that_calls_its_sql_a_tag_is_filtered_as_sql() {
    let mut rig = rig_with("T", GO);
    rig.succeed(send(&queue("T", 0), "amount\u{1}5", "small"));
    rig.succeed(send(&queue("T", 0), "amount\u{1}500", "large"));
    let filter = |language: &str| Subscription {
        expression_type: language.into(),
        sub_string: "amount >= 100".into(),
        ..everything("T")
    };
    subscribe(&mut rig, "G", &filter("SQL92"));
    assert_eq!(pulled_bodies(&mut rig, &filter("TAG"), true), [b"large"]);
}

#[test]
fn a_later_filter_replaces_one_that_go_dated_in_nanoseconds() {
    let mut rig = rig_with("T", GO);
    let filter = |tag: &str, sub_version| Subscription {
        sub_string: tag.into(),
        sub_version,
        ..everything("T")
    };
    let now_ms = rig.now.wall_ms;
    subscribe(&mut rig, "G", &filter("old", now_ms * 1_000_000));
    rig.client = JAVA_5_1_1;
    subscribe(&mut rig, "G", &filter("new", now_ms + 1));
    rig.succeed(send(&queue("T", 0), "TAGS\u{1}new", "wanted"));
    rig.cut_power(HOUR, usize::MAX);
    assert_eq!(pulled_bodies(&mut rig, &filter("new", now_ms + 1), false), [b"wanted"]);
}
