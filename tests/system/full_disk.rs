//! Out of room, the broker refuses sends, serves consumers, and recovers by itself.

use std::fs::{self, File};
use std::io;

use gantry_core::client::calls;
use gantry_core::wire::code::reply;

use crate::harness::{
    Client, Engine, GROUP, Server, assert_refused, if_permitted, on_every_engine, queue, wait_for,
};

const BODY_BYTES: usize = 20_000;

#[test]
fn a_disk_that_something_else_fills_pauses_only_sends() {
    for mut server in on_every_engine() {
        let data_dir = server.data_dir();
        fs::create_dir(&data_dir).unwrap();
        let mount = r#"mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@""#;
        let directory = data_dir.to_str().unwrap();
        let on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, directory];
        let Some(wrapper) = if_permitted(&on_small_disk) else { return };
        server.wrapper = wrapper;
        server.start();
        let mut client = server.client();
        assert_eq!(client.send(&queue("orders", 0), &body(0)), Ok(0));

        // Only the broker's own view of the file system has the small disk in it.
        let filler = server.proc_dir().join(format!("root{directory}/filler"));
        let filled = io::copy(&mut io::repeat(1), &mut File::create(&filler).unwrap());
        assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
        let stored = send_until_refused(&mut client, 1, "full");
        assert_consumers_go_on(&mut client, stored);

        fs::remove_file(filler).unwrap();
        assert_sends_resume(&mut client, stored);
    }
}

#[test]
fn the_budget_holds_and_a_larger_one_makes_room() {
    const BUDGET_BYTES: u64 = 16 << 20;
    let mut server = Server::on(Engine::TOKIO_URING, 2).with(&["--disk-budget=16MiB"]).started();
    let mut client = server.client();
    let stored = send_until_refused(&mut client, 0, "budget");
    assert!(stored * BODY_BYTES as u64 > BUDGET_BYTES / 2, "it took only {stored} messages");
    assert_consumers_go_on(&mut client, stored);
    server.kill();
    let used = server.stored_bytes();
    assert!(used <= BUDGET_BYTES, "the store has {used} bytes");

    server.start();
    assert_eq!(send_until_refused(&mut server.client(), stored, "budget"), stored);
    server.kill();
    server.switch_to(Engine::TOKIO_URING, 2);
    let server = server.with(&["--disk-budget=32MiB"]).started();
    assert_sends_resume(&mut server.client(), stored);
}

#[test]
fn retention_makes_room_once_the_group_has_read() {
    let server = Server::new().with(&["--disk-budget=8MiB", "--retention=1s"]).started();
    let (mut client, orders) = (server.client(), queue("orders", 0));
    assert_eq!(client.send(&orders, &body(0)), Ok(0));
    client.call(calls::put_group(GROUP)).success().unwrap();
    client.call(calls::commit_offset(GROUP, &orders, 0)).success().unwrap();
    let stored = send_until_refused(&mut client, 1, "budget");

    // Past their time, the messages are still owed to the group.
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_consumers_go_on(&mut client, stored);
    assert_sends_resume(&mut client, stored);
    assert!(client.call(calls::min_offset(&orders)).offset().unwrap() > 0);
}

/// Returns how many messages the queue then has.
fn send_until_refused(client: &mut Client, first: u64, cause: &str) -> u64 {
    for offset in first..5000 {
        match client.send(&queue("orders", 0), &body(offset)) {
            Ok(given) => assert_eq!(given, offset),
            refusal => {
                assert_refused(refusal, reply::SERVICE_NOT_AVAILABLE, cause);
                return offset;
            }
        }
    }
    panic!("the broker took more than there is room for");
}

/// Reads all that was acknowledged, and nothing that was refused, then commits it in steps.
fn assert_consumers_go_on(client: &mut Client, stored: u64) {
    let orders = queue("orders", 0);
    let bodies = client.read(&orders, 0);
    assert_eq!(bodies.len() as u64, stored);
    assert!(bodies.into_iter().eq((0..stored).map(body)));
    for offset in (0..20).rev().map(|back| stored.saturating_sub(back)) {
        client.call(calls::commit_offset(GROUP, &orders, offset)).success().unwrap();
        assert_eq!(client.call(calls::query_offset(GROUP, &orders)).offset(), Ok(offset));
    }
}

fn assert_sends_resume(client: &mut Client, stored: u64) {
    let orders = queue("orders", 0);
    let offset = wait_for("room", || client.send(&orders, &body(stored)).ok());
    assert_eq!(offset, stored);
    assert!(client.read(&orders, stored) == [body(stored)]);
}

fn body(offset: u64) -> Vec<u8> {
    offset.to_be_bytes().repeat(BODY_BYTES / 8)
}
