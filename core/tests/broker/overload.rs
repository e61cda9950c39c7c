//! What clients see when the disk stalls, or when they ask for more than their connection holds.

use std::time::Duration;

use gantry_core::client::{Error, calls};
use gantry_core::config::{Limits, Sizes};
use gantry_core::wire::Record;
use gantry_core::wire::body::Subscription;
use gantry_core::{Config, Input, Service};

use crate::rig::{Rig, queue, send, tiny};

/// A broker whose disk has stalled with more sends than it has room for, and those sends.
fn overloaded() -> (Rig, Vec<i32>) {
    let mut rig =
        Rig::new(Config { sizes: Sizes { pending_send_bytes: 4096, ..tiny().sizes }, ..tiny() });
    rig.succeed(calls::put_topic("T", 1));
    rig.disk_steps = 0;
    let sends = (0..5).map(|_| rig.ask(send(&queue("T", 0), "", &"x".repeat(2000)))).collect();
    assert!(rig.is_paused);
    (rig, sends)
}

#[test]
fn a_short_stall_only_pauses_the_socket() {
    let (mut rig, sends) = overloaded();
    rig.wait(Duration::from_millis(1999));
    rig.disk_steps = usize::MAX;
    rig.run();
    let offsets: Vec<_> =
        sends.iter().map(|send| rig.reply_to(*send).unwrap().receipt().unwrap().offset).collect();
    assert_eq!((offsets, rig.is_paused), (vec![0, 1, 2, 3, 4], false));
}

#[test]
fn after_two_seconds_only_sends_are_refused() {
    let (mut rig, sends) = overloaded();
    rig.wait(Duration::from_secs(2));
    assert!(!rig.is_paused);
    for send in &sends[2..] {
        assert!(matches!(
            rig.reply_to(*send).unwrap().success(),
            Err(Error::Refused { code: 14, .. })
        ));
    }
    assert_eq!(rig.call(calls::max_offset(&queue("T", 0))).unwrap().offset().unwrap(), 0);
    rig.disk_steps = usize::MAX;
    rig.run();
    assert_eq!(rig.contents(&queue("T", 0)).len(), 2);
}

#[test]
fn a_short_stall_refuses_none_of_many_large_sends() {
    let sizes = Sizes { pending_send_bytes: 4096, partial_frame_bytes: 64 << 10, ..tiny().sizes };
    let limits = Limits { message_bytes: 64 << 10, ..Limits::default() };
    let mut rig = Rig::new(Config { sizes, limits, ..tiny() });
    rig.succeed(calls::put_topic("T", 1));
    rig.disk_steps = 0;
    let body = "x".repeat(40_000);
    let sends: Vec<_> =
        (0..8).map(|_| rig.ask_as_another(send(&queue("T", 0), "", &body))).collect();
    rig.disk_steps = usize::MAX;
    rig.run();
    sends.iter().for_each(|send| rig.reply_to(*send).unwrap().success().unwrap());
}

#[test]
fn popped_messages_that_do_not_fit_a_connection_come_back_at_once() {
    let mut rig =
        Rig::new(Config { sizes: Sizes { unsent_bytes: 1024, ..Sizes::default() }, ..tiny() });
    rig.succeed(calls::put_topic("T", 1));
    rig.succeed(calls::put_group("G"));
    (0..3).for_each(|_| rig.succeed(send(&queue("T", 0), "", &"x".repeat(3000))));
    let pop = calls::Pop {
        group: "G",
        subscription: &Subscription { topic: "T".into(), ..Subscription::default() },
        max_messages: 1,
        invisible: Duration::from_secs(60),
        hold: Duration::ZERO,
        born_ms: 0,
        from_first: true,
        attempt: None,
    };
    let mut rounds = Vec::new();
    for _ in 0..3 {
        let pops = rig.ask_together((0..3).map(|_| calls::Pop { ..pop }));
        let popped = pops.flat_map(|pop| rig.reply_to(pop).unwrap().popped().unwrap());
        let attempts =
            popped.map(|(.., bytes)| Record::parse(&mut &bytes[..]).unwrap().reconsume_times);
        rounds.push(attempts.collect::<Vec<_>>());
        rig.wait(Duration::from_millis(10));
    }
    assert_eq!(rounds, [[0], [0], [0]]);
}

#[test]
fn a_suspended_worker_blames_no_connection_for_the_silence() {
    let mut rig = Rig::new(tiny());
    let connection = rig.admit(Service::Broker);
    let start_of_a_large_frame = vec![0, 1, 0, 0, 0, 0, 0, 9].into();
    rig.handle(Input::Received { connection, bytes: start_of_a_large_frame });
    rig.now.monotonic = rig.now.monotonic + Duration::from_secs(60);
    rig.run();
    assert!(rig.guests.contains_key(&connection));
    rig.wait(Duration::from_secs(5));
    assert!(!rig.guests.contains_key(&connection));
}
