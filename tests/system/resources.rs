//! What a broker takes from its machine when idle, and when clients ask too much of it.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use gantry_core::client::calls;

use crate::harness::client::{pull, subscription};
use crate::harness::{PATIENCE, Server, on_every_engine, queue, status_number, wait_for};

const MIB: u64 = 1 << 20;

#[test]
fn an_idle_broker_is_small_and_asleep() {
    let orders = queue("orders", 0);
    let servers: Vec<_> = on_every_engine().map(Server::started).collect();
    let waiting_consumer = |server: &Server| {
        let (mut client, everything) = (server.client(), subscription(&orders, "*"));
        assert_eq!(client.send(&orders, b"the only one"), Ok(0));
        client.post(calls::Pull { hold: PATIENCE, ..pull(&orders, 1, &everything) }).unwrap();
        client
    };
    let _consumers: Vec<_> = servers.iter().map(waiting_consumer).collect();
    // Long enough to prepare the spare segments.
    sleep(Duration::from_secs(2));
    assert_asleep(&servers);
    for server in &servers {
        // Pages of the program's file are left out: a debug build's say nothing of a release.
        let bytes = server.memory_bytes("RssAnon");
        assert!(bytes < 24 * MIB, "{bytes} bytes with {:?}", server.flags);
    }
}

#[test]
fn a_client_that_never_reads_costs_bounded_memory_and_holds_up_nobody() {
    let (orders, body) = (queue("orders", 0), vec![7; MIB as usize]);
    for server in on_every_engine().map(Server::started) {
        let (mut bystander, mut hoarder) = (server.client(), server.client());
        assert_eq!(bystander.send(&orders, &body), Ok(0));
        let everything = subscription(&orders, "*");
        for _ in 0..300 {
            hoarder.post(calls::Pull { max_messages: 1, ..pull(&orders, 0, &everything) }).unwrap();
        }
        for offset in 1..=20 {
            assert_eq!(bystander.send(&orders, b"meanwhile"), Ok(offset));
            sleep(Duration::from_millis(20));
        }
        let peak = server.memory_bytes("VmHWM");
        assert!(peak < 150 * MIB, "{peak} bytes for 300 MiB of unread replies");

        for _ in 0..300 {
            let pulled = hoarder.receive().unwrap().1.pulled().unwrap();
            assert_eq!((pulled.records.len() / body.len(), pulled.next_offset), (1, 1));
        }
        assert!(hoarder.read(&orders, 0)[0] == body);
    }
}

#[test]
fn more_connections_than_file_descriptors_stop_nothing() {
    let (orders, body) = (queue("orders", 0), vec![7; 256 * 1024]);
    for mut server in on_every_engine() {
        server.wrapper = ["prlimit", "--nofile=256"].map(String::from).into();
        server.start();
        let mut early = server.client();
        assert_eq!(early.send(&orders, &body), Ok(0));

        let crowd: Vec<_> = (0..300).map(|_| server.client()).collect();
        wait_for("a warning", || server.log().contains("WARN").then_some(()));
        // This fills several segments, and each needs new files.
        for offset in 1..40 {
            assert_eq!(early.send(&orders, &body), Ok(offset));
        }
        drop(crowd);
        let late = || server.client().try_call(calls::max_offset(&orders)).ok();
        assert_eq!(wait_for("a free descriptor", late).offset(), Ok(40));
    }
}

/// Counts how often threads were woken, which the machine's speed and load do not change.
fn assert_asleep(servers: &[Server]) {
    let before: Vec<_> = servers.iter().map(activity).collect();
    sleep(Duration::from_secs(3));
    for (server, before) in servers.iter().zip(before) {
        let switches = activity(server).saturating_sub(before);
        assert!(switches < 30, "{switches} context switches in 3 s with {:?}", server.flags);
    }
}

/// Context switches of all threads. One that spins is switched out against its will.
fn activity(server: &Server) -> u64 {
    let threads = fs::read_dir(server.proc_dir().join("task")).unwrap();
    let statuses =
        threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let switches = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
    statuses.flat_map(|status| switches.map(|name| status_number(&status, name))).sum()
}
