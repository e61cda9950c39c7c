//! What senders see when the disk stalls.

use std::time::Duration;

use gantry_core::Config;
use gantry_core::client::{Error, calls};
use gantry_core::config::Sizes;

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
