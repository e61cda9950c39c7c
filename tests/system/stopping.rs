//! Stopping when asked to, and when the disk can no longer be trusted.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use gantry_core::client::calls;
use rustix::process::Signal;

use crate::harness::client::{pull, send, subscription};
use crate::harness::{Engine, GROUP, PATIENCE, Server, on_every_engine, queue, skip};

#[test]
fn sigterm_and_sigint_stop_a_busy_broker_cleanly() {
    let (orders, quiet) = (queue("orders", 0), queue("orders", 1));
    for mut server in on_every_engine().map(Server::started) {
        for signal in [Signal::TERM, Signal::INT] {
            let mut producer = server.client();
            let first = producer.send(&orders, b"first").unwrap();

            // Neither a held pull nor half a frame may keep the broker from stopping. The commit
            // that comes with a pull is not written at once, but a clean stop must keep it.
            let (mut consumer, everything) = (server.client(), subscription(&quiet, "*"));
            let read = producer.send(&quiet, b"read").unwrap() + 1;
            let held = calls::Pull { hold: 2 * PATIENCE, ..pull(&quiet, read, &everything) };
            consumer.post(held).unwrap();
            let committing = calls::Pull { commit: Some(read), ..pull(&quiet, read, &everything) };
            consumer.call(committing).pulled().unwrap();
            let mut stalled = server.client();
            stalled.write(&[0, 0, 1]).unwrap();
            for _ in 0..200 {
                producer.post(send(&orders, b"in flight")).unwrap();
            }

            assert_eq!(server.stop(signal).code(), Some(0));
            assert!(server.log().lines().all(|line| line.contains("INFO")));
            let replies = std::iter::from_fn(|| producer.receive().ok());
            let acknowledged = replies.filter(|(_, reply)| reply.receipt().is_ok()).count();

            server.start();
            let mut client = server.client();
            assert!(client.read(&orders, first + 1).len() >= acknowledged);
            assert_eq!(client.call(calls::query_offset(GROUP, &quiet)).offset(), Ok(read));
            assert!(server.log().lines().all(|line| line.contains("INFO")));
        }
    }
}

/// strace fails system calls, so it cannot do this to io_uring. The simulator covers the core.
#[test]
fn after_a_failed_sync_nothing_is_acknowledged() {
    let mut server = Server::on(Engine::TOKIO_THREADS, 1).started();
    let (mut client, orders) = (server.client(), queue("orders", 0));
    assert_eq!(client.send(&orders, b"synced"), Ok(0));

    // Only each thread's first sync fails, so a broker that tried again would succeed.
    let mut strace = Command::new("strace")
        .args(["-f", "-o", "/dev/null", "-e", "inject=fsync,fdatasync:error=EIO:when=1", "-p"])
        .arg(server.pid().as_raw_pid().to_string())
        .stderr(Stdio::piped())
        .spawn()
        .expect("strace is installed");
    let mut remarks = BufReader::new(strace.stderr.take().unwrap()).lines();
    let remark = remarks.next().unwrap().unwrap();
    if !remark.contains("attached") {
        strace.wait().unwrap();
        return skip(&remark);
    }

    for _ in 0..5 {
        let reply = client.try_call(send(&orders, b"in doubt"));
        assert!(!reply.is_ok_and(|reply| reply.receipt().is_ok()), "a send was acknowledged");
    }
    assert_eq!(server.await_exit().code(), Some(1));
    strace.wait().unwrap();
    assert!(server.log().contains("Input/output error"));

    server.start();
    assert_eq!(server.client().read(&orders, 0)[0], b"synced");
}
