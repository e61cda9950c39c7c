//! The outbox, through which a shard moves messages to and from the dead letters.

use std::time::Duration;

use gantry_core::client::calls;
use gantry_core::operator::{Handling, Query, Request};
use gantry_core::wire::FrameWriter;
use gantry_core::wire::code::request;
use gantry_core::{Config, Input};

use crate::rig::{HOUR, Rig, everything, pop, queue, send, tiny};

#[test]
fn a_group_may_be_deleted_during_its_redrive_whenever_the_power_goes() {
    for disk_steps in 0..12 {
        let (mut rig, dead) = (Rig::new(tiny()), queue("%DLQ%G", 0));
        rig.succeed(calls::put_group("G"));
        (0..20).for_each(|_| rig.succeed(send(&dead, "", "dead")));
        rig.disk_steps = disk_steps;
        let (offsets, handling) = ((0..20).collect(), Handling::Redriven);
        let redrive = Request::Shard(0, Query::Handle { group: "G".into(), offsets, handling });
        rig.handle(Input::Operator { ticket: 0, request: Box::new(redrive) });
        rig.ask(calls::delete_group("G", true));

        rig.cut_power(HOUR, usize::MAX);
        assert_eq!(rig.contents(&dead).len(), 20);
    }
}

#[test]
fn pops_wait_while_the_outbox_is_full() {
    let (mut rig, all) = (Rig::new(Config::default()), everything("T"));
    rig.syncs_writes = false;
    rig.succeed(calls::put_topic("T", 4));
    rig.succeed((request::PUT_GROUP, |frame: FrameWriter| {
        frame.end_with(br#"{"groupName":"G","retryMaxTimes":0}"#)
    }));
    let queues = [0, 1, 2, 3].map(|id| queue("T", id));
    rig.ask_together(queues.iter().cycle().take(4100).map(|queue| send(queue, "", "failing")));
    while !rig.call(pop("G", &all)).unwrap().popped().unwrap().is_empty() {}
    rig.wait(Duration::from_secs(61));

    let refusal = rig.call(pop("G", &all)).unwrap().popped().unwrap_err();
    assert!(refusal.to_string().contains("4096 dead letters"), "{refusal}");
    assert!(rig.call(pop("G", &all)).unwrap().popped().unwrap().is_empty());
    assert_eq!(rig.contents(&queue("%DLQ%G", 0)).len(), 4100);
}
