//! Timers when the wall clock is stepped.

use std::time::Duration;

use gantry_core::client::calls;

use crate::rig::{HOUR, Rig, queue, send, tiny};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_delay_takes_its_time_whatever_the_wall_clock_does() {
    for step_ms in [-86_400_000, 86_400_000] {
        let (mut rig, queue) = (Rig::new(tiny()), queue("T", 0));
        rig.succeed(send(&queue, "TIMER_DELAY_SEC\u{1}3600", "late"));
        rig.now.wall_ms += step_ms;
        rig.wait(HOUR);
        assert_eq!(rig.contents(&queue).len(), 0);
        rig.wait(Duration::from_millis(1));
        assert_eq!(rig.contents(&queue).len(), 1);
    }
}

#[test]
fn an_instant_that_had_passed_holds_again_if_the_clock_is_set_back_before_the_commit() {
    let (mut rig, queue) = (Rig::new(tiny()), queue("T", 0));
    let properties =
        format!("TRAN_MSG\u{1}true\u{2}PGROUP\u{1}P\u{2}TIMER_DELIVER_MS\u{1}{}", rig.now.wall_ms);
    let (locator, token) = rig.store(send(&queue, &properties, "late"));
    rig.now.wall_ms -= 2000;
    rig.succeed(calls::end_transaction("P", locator, token, true));
    rig.wait(SECOND);
    assert_eq!(rig.contents(&queue).len(), 0);
    rig.wait(SECOND);
    assert_eq!(rig.contents(&queue).len(), 1);
}
