//! A single node's store in each released format, with every kind of record and file, which every later
//! release must open whole. Never write one again: a new format gets a directory of its own.

use std::path::PathBuf;
use std::time::Duration;

use gantry_core::Config;
use gantry_core::client::calls::{self, Call};
use gantry_core::disk::FileKind;
use gantry_core::wire::body::Subscription;
use gantry_core::wire::{Frame, Record};

use crate::disk::Disk;
use crate::rig::{HOUR, Rig, put_topic, queue, send, tiny};

const HALF: &str = "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}P";
const TIMER: &str = "TIMER_DELAY_SEC\u{1}7200\u{2}UNIQ_KEY\u{1}T1";
const KEYED: &str = "KEYS\u{1}order-1\u{2}UNIQ_KEY\u{1}U1";

const NEWEST: u16 = 2;

#[test]
fn the_first_format_opens_whole() {
    opens_whole(1, (36928, 1268043749));
}

#[test]
fn the_second_format_opens_whole() {
    opens_whole(2, (36928, 2119295946));
}

/// `undecided` is the locator and the token that the half message was given.
fn opens_whole(format: u16, undecided: (u64, u64)) {
    let mut disk = Disk::default();
    #[expect(clippy::disallowed_methods, reason = "the store comes from outside the core")]
    for file in std::fs::read_dir(directory(format)).unwrap().map(Result::unwrap) {
        disk.put(
            file.file_name().to_str().unwrap().parse().unwrap(),
            std::fs::read(file.path()).unwrap(),
        );
    }
    let mut rig = Rig::with_disk_steps(config(), 0);
    rig.disk = disk;
    rig.cut_power(HOUR + Duration::from_secs(30), usize::MAX);
    let (orders, timed) = (queue("Orders", 0), queue("Timed", 0));
    let bodies = |rig: &mut Rig, queue: &_| Vec::from_iter(rig.contents(queue).into_values());

    assert_eq!(bodies(&mut rig, &orders), ["first", "second", "third"]);
    assert_eq!(rig.call(calls::min_offset(&queue("Brief", 0))).unwrap().offset().unwrap(), 12);
    assert_eq!(rig.call(calls::query_offset("Pulling", &orders)).unwrap().offset().unwrap(), 1);
    assert_eq!(rig.call(calls::lock("Pulling", "another", &orders)).unwrap().locked().unwrap(), []);
    assert_eq!(rig.call(send(&orders, KEYED, "first")).unwrap().receipt().unwrap().offset, 0);
    assert_eq!(
        first_body(&mut rig, calls::query_by_key("Orders", "order-1", 0..=i64::MAX, 1)),
        "first"
    );
    assert_eq!(bodies(&mut rig, &queue("%DLQ%Pulling", 0)), ["first"]);
    assert_eq!(first_body(&mut rig, pop(&subscription())), "third");

    rig.succeed(calls::end_transaction("P", undecided.0, undecided.1, true));
    assert_eq!(bodies(&mut rig, &timed), ["half"]);
    rig.wait(HOUR);
    assert_eq!(bodies(&mut rig, &timed), ["half", "timer"]);
}

#[test]
#[ignore = "writes the store of a new format"]
fn write_the_store() {
    let mut rig = Rig::new(config());
    let (orders, timed) = (queue("Orders", 0), queue("Timed", 0));
    rig.succeed(put_topic("Orders", "+deduplication.window=1d"));
    rig.succeed(put_topic("Timed", ""));
    rig.succeed(put_topic("Brief", "+retention.time=1m"));
    let (first, _) = rig.store(send(&orders, KEYED, "first"));
    rig.succeed(send(&orders, "", "second"));
    rig.succeed(send(&timed, TIMER, "timer"));
    let reply = rig.call_for_frame(send(&timed, TIMER, "recalled"));
    rig.succeed(calls::recall(
        "Timed",
        &Frame::parse(&reply).unwrap().text("recallHandle").unwrap(),
    ));
    println!("undecided is {:?}", rig.store(send(&timed, HALF, "half")));
    (0..12).for_each(|_| rig.succeed(send(&queue("Brief", 0), "", "gone")));
    rig.succeed(calls::send_back("Pulling", first, -1));
    rig.succeed(calls::commit_offset("Pulling", &orders, 1));
    rig.succeed(pop(&subscription()));
    rig.wait(HOUR);
    rig.succeed(calls::lock("Pulling", "holder", &orders));
    rig.succeed(send(&orders, "", "third"));

    assert!(rig.disk.files().any(|(name, _)| name.kind == FileKind::Kept));
    std::fs::create_dir(directory(NEWEST)).unwrap();
    #[expect(clippy::disallowed_methods, reason = "the store goes outside the core")]
    for (name, bytes) in rig
        .disk
        .files()
        .filter(|(name, _)| !matches!(name.kind, FileKind::Spare | FileKind::Reserve))
    {
        std::fs::write(directory(NEWEST).join(name.to_string()), bytes).unwrap();
    }
}

fn directory(format: u16) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), &format!("tests/broker/format-{format}")].iter().collect()
}

fn config() -> Config {
    Config { shards: Some(1), ..tiny() }
}

fn subscription() -> Subscription {
    Subscription { topic: "Orders".into(), ..Default::default() }
}

fn pop(subscription: &Subscription) -> impl Call {
    calls::Pop {
        group: "Popping",
        subscription,
        max_messages: 32,
        invisible: 24 * HOUR,
        hold: Duration::ZERO,
        born_ms: 0,
        from_first: true,
        attempt: None,
    }
}

fn first_body(rig: &mut Rig, call: impl Call) -> String {
    let frame = rig.call_for_frame(call);
    String::from_utf8(Record::parse(&mut Frame::parse(&frame).unwrap().body).unwrap().body.into())
        .unwrap()
}
