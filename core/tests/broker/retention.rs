//! What is kept, for how long, and in how much space.

use std::time::Duration;

use gantry_core::Config;
use gantry_core::client::calls;
use gantry_core::config::Sizes;
use gantry_core::disk::FileKind;

use crate::rig::{HOUR, Rig, put_topic, queue, send, tiny};

const DAY: Duration = Duration::from_hours(24);
const MINUTE: Duration = Duration::from_secs(60);

fn rig() -> Rig {
    Rig::new(Config { sizes: Sizes { segment_bytes: 256 << 10, ..tiny().sizes }, ..tiny() })
}

fn fill(rig: &mut Rig, topic: &str, messages: usize) {
    (0..messages).for_each(|_| rig.succeed(send(&queue(topic, 0), "", &"x".repeat(3500))));
}

/// Lets days pass while the broker is off, and then gives it a minute.
fn skip(rig: &mut Rig, span: Duration) {
    rig.cut_power(span, usize::MAX);
    rig.wait(MINUTE);
}

#[test]
fn a_quiet_broker_deletes_on_time_though_its_segment_never_fills() {
    let mut rig = rig();
    fill(&mut rig, "T", 1);
    skip(&mut rig, 71 * HOUR);
    assert_eq!(rig.contents(&queue("T", 0)).len(), 1);
    rig.wait(HOUR);
    assert_eq!(rig.contents(&queue("T", 0)).len(), 0);
}

#[test]
fn a_stuck_queue_a_dead_letter_and_a_far_timer_hold_only_their_own_bytes() {
    let (mut rig, stuck, dead) = (rig(), queue("Stuck", 0), queue("%DLQ%G", 0));
    for _ in 0..3 {
        rig.succeed(send(&stuck, "", "owed"));
        rig.succeed(send(&dead, "", "dead"));
        rig.succeed(send(&queue("Timed", 0), "TIMER_DELAY_SEC\u{1}31000000", "late"));
        fill(&mut rig, "Busy", 100);
    }
    rig.succeed(calls::commit_offset("G", &stuck, 0));
    assert!(rig.disk.log_bytes() > 1200 << 10);

    skip(&mut rig, 4 * DAY);
    // The active segment ends in 256 KiB of zeros.
    assert!(rig.disk.log_bytes() < (128 + 256) << 10, "{} bytes", rig.disk.log_bytes());
    let lens = |rig: &mut Rig| {
        [queue("Busy", 0), stuck.clone(), dead.clone()].map(|queue| rig.contents(&queue).len())
    };
    assert_eq!(lens(&mut rig), [0, 3, 3]);
    skip(&mut rig, 4 * DAY);
    assert_eq!(lens(&mut rig), [0, 0, 3], "a group that is silent for a week is owed nothing");
    skip(&mut rig, 23 * DAY);
    assert_eq!(lens(&mut rig), [0, 0, 0]);
    skip(&mut rig, 327 * DAY);
    assert_eq!(rig.contents(&queue("Timed", 0)).len(), 0);
    skip(&mut rig, DAY);
    assert_eq!(rig.contents(&queue("Timed", 0)).len(), 3);
}

#[test]
fn a_stuck_group_that_keeps_committing_stays_owed() {
    let (mut rig, stuck) = (rig(), queue("T", 0));
    fill(&mut rig, "T", 1);
    for _ in 0..5 {
        rig.succeed(calls::commit_offset("G", &stuck, 0));
        skip(&mut rig, 3 * DAY);
    }
    assert_eq!(rig.contents(&stuck).len(), 1);
}

#[test]
fn a_topic_may_have_a_time_or_a_size_of_its_own() {
    let mut rig = rig();
    rig.succeed(put_topic("Brief", "+retention.time=10m"));
    rig.succeed(put_topic("Small", "+retention.size=400KiB"));
    for topic in ["Brief", "Small", "Plain"] {
        fill(&mut rig, topic, 300);
    }
    rig.wait(11 * MINUTE);
    let [brief, small, plain] =
        ["Brief", "Small", "Plain"].map(|topic| rig.contents(&queue(topic, 0)).len());
    assert_eq!((brief, plain), (0, 300));
    assert!((40..=112).contains(&small), "{small} messages are within a segment of 400 KiB");
}

#[test]
fn a_timer_whose_queue_was_taken_away_fires_into_another() {
    let mut rig = rig();
    rig.succeed(calls::put_topic("T", 4));
    rig.succeed(send(&queue("T", 3), "TIMER_DELAY_SEC\u{1}30", "late"));
    rig.succeed(calls::put_topic("T", 2));
    rig.wait(MINUTE);
    assert_eq!(rig.contents(&queue("T", 1)).len(), 1);
}

#[test]
fn a_search_that_the_deletion_of_its_topic_overtakes_finds_it_empty() {
    let (mut rig, queue) = (Rig::new(tiny()), queue("T", 0));
    fill(&mut rig, "T", 40);
    rig.disk_steps = 0;
    let search = rig.ask(calls::search_offset(&queue, i64::MAX));
    rig.ask(calls::delete_topic("T"));
    rig.disk_steps = usize::MAX;
    rig.run();
    assert_eq!(rig.reply_to(search).unwrap().offset().unwrap(), 0);
}

#[test]
fn a_pull_over_many_segments_brings_what_a_few_reads_find() {
    let (mut rig, queue) = (Rig::new(tiny()), queue("Thin", 0));
    for _ in 0..100 {
        rig.succeed(send(&queue, "", "rare"));
        fill(&mut rig, "Busy", 8);
    }
    let (hold, subscription) = (Duration::ZERO, &Default::default());
    let pull = calls::Pull {
        group: "G",
        queue: &queue,
        offset: 0,
        max_messages: 1000,
        hold,
        commit: None,
        subscription,
        self_contained: true,
    };
    assert!((1..50).contains(&rig.call(pull).unwrap().pulled().unwrap().next_offset));
    assert_eq!(rig.contents(&queue).len(), 100);
}

#[test]
fn a_mistyped_attribute_is_refused() {
    for attributes in
        ["+retention.time=soon", "+retention.size=big", "+retention.ms=5", "+dedup.window=1m"]
    {
        let error =
            rig().call(put_topic("T", attributes)).unwrap().success().unwrap_err().to_string();
        assert!(error.contains(attributes[1..].split('=').next().unwrap()), "{error}");
    }
}

#[test]
fn a_power_cut_gives_sealed_segments_no_zeros_back() {
    let mut rig = rig();
    rig.succeed(put_topic("T", "+retention.time=4h"));
    for _ in 0..5 {
        fill(&mut rig, "T", 1);
        rig.succeed(calls::commit_offset("G", &queue("T", 0), 0));
        rig.wait(HOUR + MINUTE);
    }
    let before = rig.disk.log_bytes();
    rig.disk.cut_power();
    assert_eq!(rig.disk.log_bytes(), before);
}

#[test]
fn a_damaged_segment_stays_while_what_it_hides_is_owed() {
    let (mut rig, queue) = (rig(), queue("T", 0));
    fill(&mut rig, "T", 20);
    rig.succeed(send(&queue, "", "hidden"));
    fill(&mut rig, "Other", 200);
    rig.succeed(calls::commit_offset("G", &queue, 20));
    let mut damaged = None;
    for (name, mut bytes) in rig.disk.files().collect::<Vec<_>>() {
        if name.kind == FileKind::Index {
            bytes.clear();
        } else if let Some(at) = bytes.windows(6).position(|it| it == b"hidden") {
            (bytes[at], damaged) = (0, Some(name));
        }
        rig.disk.put(name, bytes);
    }
    let is_there = |rig: &Rig| rig.disk.files().any(|(name, _)| Some(name) == damaged);
    skip(&mut rig, 4 * DAY);
    assert!(is_there(&rig));
    skip(&mut rig, 4 * DAY);
    assert!(!is_there(&rig), "a group that is silent for a week is owed nothing");
}
