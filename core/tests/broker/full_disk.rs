//! What a write that finds no room takes back.

use std::time::Duration;

use gantry_core::client::calls;
use gantry_core::wire::body::Subscription;

use crate::rig::{Rig, queue, send, tiny};

#[test]
fn an_ordered_pop_passes_no_message_whose_acknowledgement_was_dropped() {
    let (mut rig, queue) = (Rig::new(tiny()), queue("T", 0));
    rig.succeed(calls::put_topic("T", 1));
    rig.succeed(calls::put_group("G"));
    ["first", "second"].into_iter().for_each(|body| rig.succeed(send(&queue, "", body)));
    let subscription = &Subscription { topic: "T".into(), ..Subscription::default() };
    let pop = |attempt| calls::Pop {
        group: "G",
        subscription,
        max_messages: 2,
        invisible: Duration::from_secs(1),
        hold: Duration::ZERO,
        born_ms: 0,
        from_first: true,
        attempt: Some(attempt),
    };
    let handle = rig.call(pop("a")).unwrap().popped().unwrap()[0].0;
    rig.wait(Duration::from_secs(5));

    (rig.disk_steps, rig.disk.refuses_a_write) = (0, true);
    let ack = rig.ask(calls::Popped { group: "G", queue: &queue, handle }.ack());
    let overtaken = rig.ask(pop("b"));
    rig.disk_steps = usize::MAX;
    rig.run();
    rig.wait(Duration::from_secs(5));
    assert!(rig.reply_to(ack).unwrap().success().is_err());
    assert_eq!(rig.reply_to(overtaken).unwrap().popped().unwrap().len(), 0);
    assert_eq!(rig.call(pop("c")).unwrap().popped().unwrap()[0].0.offset, 0);
}
