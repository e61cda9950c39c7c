//! What a host does to a process: gives it no privileges, suspends it, and steps its clock.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::time::{Duration, UNIX_EPOCH};

use gantry_core::client::calls;
use gantry_core::wire::Record;
use rustix::process::{Signal, kill_process};

use crate::harness::client::send;
use crate::harness::{Client, PATIENCE, gantry, if_permitted, on_every_engine, queue, scratch};

const NOBODY: u32 = 65534;

#[test]
fn a_user_without_privileges_runs_it_and_its_files_are_private() {
    let as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
    let program = gantry();
    if if_permitted(&[&as_nobody[..], &["sh", "-c", r#"test -x "$0""#, &program]].concat())
        .is_none()
    {
        return;
    }
    for mut server in on_every_engine() {
        let data_dir = server.data_dir();
        chown(data_dir.parent().unwrap(), Some(NOBODY), Some(NOBODY)).unwrap();
        server.wrapper = as_nobody.map(String::from).into();
        server.start();
        assert_eq!(server.client().send(&queue("orders", 0), b"paid"), Ok(0));
        server.kill();
        server.start();
        assert_eq!(server.client().read(&queue("orders", 0), 0), [b"paid"]);
        server.kill();
        let files = fs::read_dir(&data_dir).unwrap().map(|file| file.unwrap().path());
        for path in files.chain([data_dir.clone()]) {
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
}

/// For longer than a connection may be silent within a large frame, or sends may wait.
#[test]
fn a_suspended_broker_carries_on_with_what_was_under_way() {
    let (orders, timed, body) = (queue("orders", 0), queue("timed", 0), vec![7; 100_000]);
    let request = crate::harness::client::frame(send(&orders, &body), 1);
    let mut paused = Vec::new();
    for server in on_every_engine().map(|server| server.started()) {
        let (mut producer, mut large) = (server.client(), server.client());
        assert_eq!(producer.send(&orders, b"first"), Ok(0));
        large.write(&request[..50_000]).unwrap();
        set_timer(&mut producer, 2, b"due meanwhile");
        (0..200).for_each(|_| _ = producer.post(send(&orders, b"in flight")).unwrap());
        kill_process(server.pid(), Signal::STOP).unwrap();
        large.write(&request[50_000..]).unwrap();
        paused.push((server, producer, large));
    }
    std::thread::sleep(Duration::from_secs(11));
    for (server, mut producer, mut large) in paused {
        kill_process(server.pid(), Signal::CONT).unwrap();
        (0..200).for_each(|_| _ = producer.receive().unwrap().1.receipt().unwrap());
        large.receive().unwrap().1.receipt().unwrap();
        assert_eq!(producer.read(&orders, 0).len(), 202);
        assert_eq!(producer.page(&timed, 0, PATIENCE).unwrap().unwrap(), [b"due meanwhile"]);
    }
}

#[test]
fn a_stepped_clock_neither_hurries_nor_holds_a_delay() {
    let home = scratch();
    let (clock, next, timed) =
        (home.path().join("clock"), home.path().join("next"), queue("timed", 0));
    let step = |to: &str| fs::write(&next, to).and_then(|()| fs::rename(&next, &clock)).unwrap();
    let setting = format!("FAKETIME_TIMESTAMP_FILE={}", clock.display());
    for mut server in on_every_engine() {
        step("+0");
        server.wrapper = faking_time(&[&setting, "FAKETIME_NO_CACHE=1"]);
        server.start();
        let mut client = server.client();
        set_timer(&mut client, 3600, b"in an hour");
        let mut stored_ms = Vec::new();
        for (offset, to) in (0..).zip(["+2d", "-2d"]) {
            set_timer(&mut client, 1, to.as_bytes());
            step(to);
            assert_eq!(client.page(&timed, offset, PATIENCE).unwrap().unwrap(), [to.as_bytes()]);
            let sent = client.call(send(&queue("witness", 0), b"now")).locator().unwrap();
            let found = client.call(calls::view_message(sent)).records().unwrap();
            stored_ms.push(Record::parse(&mut &found[0][..]).unwrap().store_ms);
        }
        let now_ms = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        assert!(stored_ms[0] > now_ms + 86_400_000, "the clock was not stepped");
        server.kill();
        server.start();
        assert_eq!(server.client().read(&timed, 0), [b"+2d", b"-2d"]);
    }
}

/// A wrapper that gives a program another wall clock. The faketime command itself would stand between
/// us and the broker's process.
pub(crate) fn faking_time(settings: &[&str]) -> Vec<String> {
    let preload = "LD_PRELOAD=/usr/$LIB/faketime/libfaketimeMT.so.1";
    let words = ["env", preload, "FAKETIME_DONT_FAKE_MONOTONIC=1"];
    words.iter().chain(settings).map(ToString::to_string).collect()
}

fn set_timer(client: &mut Client, seconds: u32, body: &[u8]) {
    let (timed, properties) = (queue("timed", 0), format!("TIMER_DELAY_SEC\u{1}{seconds}"));
    let timer = calls::Send { properties: properties.as_bytes(), ..send(&timed, body) };
    client.call(timer).success().unwrap();
}
