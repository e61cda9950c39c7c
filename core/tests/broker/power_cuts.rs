//! A killed process leaves its unsynced writes in the page cache, so only a power cut shows that
//! the syncs are all there. One story is told again and again, and cut short one operation later
//! each time.

use std::collections::BTreeMap;
use std::time::Duration;

use gantry_core::Config;
use gantry_core::client::calls;
use gantry_core::probe::Mark;

use crate::rig::{Rig, queue, send, tiny};

const RETENTION: Duration = Duration::from_secs(40);
const TIMER: &str = "TIMER_DELAY_SEC\u{1}100";

/// What the broker has acknowledged.
#[derive(Default)]
struct Promises {
    /// By offset, of a queue that a group is owed.
    owed: BTreeMap<u64, String>,
    /// Where the queue ends that nobody is owed, and whose messages expire.
    unowed_end: u64,
    timers: Vec<String>,
    committed: Option<u64>,
}

#[test]
fn nothing_acknowledged_is_lost_wherever_the_power_fails() {
    let mut whole = Rig::new(config());
    assert!(tell_story(&mut whole, &mut Promises::default()).is_some());
    let steps = usize::MAX - whole.disk_steps;
    let marks = BTreeMap::from_iter(Mark::take_counts());
    for mark in
        [Mark::SpareUsed, Mark::SegmentRecycled, Mark::SegmentCompacted, Mark::RetentionKeepsOwed]
    {
        assert!(marks[&mark] > 0, "the story no longer reaches {mark}");
    }

    for cut in 0..=steps {
        let (mut rig, mut promises) = (Rig::with_disk_steps(config(), cut), Promises::default());
        tell_story(&mut rig, &mut promises);
        // Recovery is cut short too, at each of its steps in turn.
        rig.cut_power(Duration::ZERO, cut % 24);
        rig.cut_power(Duration::ZERO, usize::MAX);
        assert_kept(&mut rig, &promises, cut);
    }
}

#[test]
#[cfg(feature = "planted-bugs")]
fn the_story_notices_a_missing_sync() {
    use gantry_core::probe::Bug;
    for bug in [Bug::ReplyBeforeSync, Bug::SkipDirectorySync] {
        Bug::plant(Some(bug));
        let outcome =
            std::panic::catch_unwind(nothing_acknowledged_is_lost_wherever_the_power_fails);
        assert!(outcome.is_err(), "{bug} went unnoticed");
    }
}

fn config() -> Config {
    Config { retention: RETENTION, shards: Some(2), ..tiny() }
}

/// Ends at the first request that gets no reply.
fn tell_story(rig: &mut Rig, promises: &mut Promises) -> Option<()> {
    let (owed, unowed, timed) = (queue("A", 0), queue("A", 1), queue("B", 0));
    rig.call(calls::put_topic("A", 2))?.success().unwrap();
    rig.call(calls::commit_offset("G", &owed, 0))?.success().unwrap();
    rig.call(calls::commit_offset("G", &unowed, 1000))?.success().unwrap();
    for round in 0..12 {
        let body = format!("message {round}");
        let receipt = rig.call(send(&owed, "", &body))?.receipt().unwrap();
        promises.owed.insert(receipt.offset, body.clone());
        promises.unowed_end =
            rig.call(send(&unowed, "", &body.repeat(700)))?.receipt().unwrap().offset + 1;
        rig.call(send(&timed, TIMER, &body))?.success().unwrap();
        promises.timers.push(body);
        rig.call(calls::commit_offset("H", &timed, round))?.success().unwrap();
        promises.committed = Some(round);
        rig.wait(RETENTION / 4);
    }
    Some(())
}

fn assert_kept(rig: &mut Rig, promises: &Promises, cut: usize) {
    let owed = rig.contents(&queue("A", 0));
    assert!(
        promises.owed.iter().all(|(offset, body)| owed.get(offset) == Some(body)),
        "cut at {cut}: {owed:?}"
    );
    let next = rig.call(send(&queue("A", 1), "", "after")).unwrap().receipt().unwrap().offset;
    assert!(next >= promises.unowed_end, "cut at {cut}: offset {next} is used again");
    if let Some(committed) = promises.committed {
        let offset = rig.call(calls::query_offset("H", &queue("B", 0))).unwrap().offset().unwrap();
        assert!((committed..=committed + 1).contains(&offset), "cut at {cut}: {offset}");
    }
    // Read as they fire, since they then expire.
    let mut fired = BTreeMap::new();
    for _ in 0..12 {
        fired.extend(rig.contents(&queue("B", 0)));
        rig.wait(RETENTION / 4);
    }
    let fired: Vec<_> = fired.into_values().collect();
    assert!(
        fired.starts_with(&promises.timers) && fired.len() <= promises.timers.len() + 1,
        "cut at {cut}: {fired:?}"
    );
}
