//! RocketMQ's own tools against Gantry, and moving in from another broker.

use std::process::Command;
use std::{fs, thread};

use gantry_core::client::calls;
use gantry_core::wire::FrameWriter;
use gantry_core::wire::code::{reply, request};

use crate::harness::{Server, assert_refused, queue, scratch, wait_for};
use crate::stock_clients::Client;

#[test]
fn mqadmin() {
    let gantry = || Server::new().with(&["--threads=2"]).started();
    thread::scope(|scope| {
        for client in Client::chosen().filter(|client| !matches!(client, Client::Go)) {
            let passes = move || client.run_suite("tools", gantry(), gantry());
            scope.spawn(move || assert!(passes(), "a scenario of {client} failed"));
        }
    });
}

#[test]
#[ignore = "runs RocketMQ"]
fn an_import_from_real_rocketmq_loses_nothing() {
    let rocketmq = Server::rocketmq().with(&["recallMessageEnable=true"]).started();
    assert!(java5().run_suite("copying", rocketmq, Server::new().started()));
}

#[test]
#[ignore = "runs RocketMQ"]
fn traffic_moves_over_from_real_rocketmq() {
    let rocketmq = Server::rocketmq().started();
    let joins = format!("--register-with={}", rocketmq.ports.name_server);
    let gantry = Server::new().with(&[&joins, "--broker-name=broker-g"]).started();
    assert!(java5().run_suite("joining", rocketmq, gantry));
}

fn java5() -> Client {
    Client::chosen().find(|client| matches!(client, Client::Java5)).expect("CLIENT allows java5")
}

/// Whether it succeeded, and what it printed.
fn import(source: &Server, target: &Server) -> (bool, String) {
    let [from, to] = [source, target].map(|server| server.ports.name_server.to_string());
    let mut command = Command::new(env!("CARGO_BIN_EXE_gantry"));
    let output = command.args(["import", "--from", &from, "-n", &to]).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn an_import_stops_at_what_is_refused_and_goes_on_from_there() {
    let (source, mut target) =
        (Server::new().started(), Server::new().with(&["--max-message-size=2MiB"]));
    let (mut client, orders) = (source.client(), queue("orders", 1));
    let bodies: Vec<_> =
        (0..100u8).map(|n| vec![n; if n == 70 { 3 << 20 } else { 40_000 }]).collect();
    bodies.iter().for_each(|body| _ = client.send(&orders, body).unwrap());
    client.call(calls::commit_offset("billing", &orders, 83)).success().unwrap();

    target.start();
    let (succeeded, printed) = import(&source, &target);
    assert!(!succeeded && printed.contains("Failed: broker-a/orders/1"), "{printed}");
    let copied = target.client().read(&orders, 0);
    assert!(!copied.is_empty() && bodies[..70].starts_with(&copied));

    target.kill();
    target.flags.clear();
    target.start();
    let (succeeded, printed) = import(&source, &target);
    assert!(
        succeeded && printed.contains(&format!(" {} messages", 100 - copied.len())),
        "{printed}"
    );
    assert!(target.client().read(&orders, 0) == bodies);
    assert_eq!(target.client().call(calls::query_offset("billing", &orders)).offset(), Ok(83));

    target.client().send(&orders, b"new").unwrap();
    let (succeeded, printed) = import(&source, &target);
    assert!(!succeeded && printed.contains("has messages from elsewhere"), "{printed}");
    target.client().call(calls::put_topic("orders", 8)).success().unwrap();
    let (succeeded, printed) = import(&source, &target);
    assert!(!succeeded && printed.contains("more queues in Gantry"), "{printed}");
    let (succeeded, printed) = import(&target, &target);
    assert!(!succeeded && printed.contains("no broker to copy"), "{printed}");
}

#[test]
fn an_import_of_the_settings_alone_keeps_a_topic_read_only() {
    let (source, target) = (Server::new().started(), Server::new().started());
    source
        .client()
        .call((request::PUT_TOPIC, |frame: FrameWriter| {
            let frame = frame.text("topic", "archive").number("perm", 4);
            frame.number("readQueueNums", 1).number("writeQueueNums", 1).end()
        }))
        .success()
        .unwrap();
    crate::commands::run(
        &target,
        &format!("import --settings-only --from {}", source.ports.name_server),
    );
    let send = target.client().send(&queue("archive", 0), b"late");
    assert_refused(send, reply::NO_PERMISSION, "not writable");
}

#[test]
fn an_import_signs_for_each_side() {
    let directory = scratch();
    let secrets = ["source", "target"].map(|name| directory.path().join(name));
    let [source, target] = secrets.each_ref().map(|secret| {
        Server::new().with(&[&format!("--admin-secret-file={}", secret.display())]).started()
    });
    let gantry = |verb: &str, server: &Server, secret: &std::path::Path| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gantry"));
        command.args([verb, "-n", &server.ports.name_server.to_string(), "--secret-file"]);
        command.arg(secret);
        command
    };
    let sent = gantry("send", &source, &secrets[0]).args(["orders", "paid"]).output().unwrap();
    assert!(sent.status.success(), "{sent:?}");
    let mut import = gantry("import", &target, &secrets[1]);
    import.args(["--from", &source.ports.name_server.to_string()]);
    assert!(!import.output().unwrap().status.success());
    import.args(["--from-access-key", "admin", "--from-secret-file"]).arg(&secrets[0]);
    let output = import.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 messages"), "{output:?}");
}

#[test]
fn malformed_records_are_not_imported() {
    let server = Server::new().started();
    let mut client = server.client();
    client.call(calls::put_topic("orders", 1)).success().unwrap();
    let record =
        gantry_core::wire::Record { body: b"x", ..gantry_core::wire::Record::EMPTY }.to_bytes();
    for body in [Vec::new(), [&record[..], &record[..50]].concat()] {
        let write =
            |frame: FrameWriter| frame.text("topic", "orders").number("queueId", 0).end_with(&body);
        assert_refused(
            client.call((request::IMPORT, write)).success(),
            reply::MESSAGE_ILLEGAL,
            "malformed",
        );
    }
    assert!(client.read(&queue("orders", 0), 0).is_empty());
}

#[test]
fn a_name_that_is_taken_is_not_registered() {
    let other = Server::new().started();
    let joins = format!("--register-with={}", other.ports.name_server);
    let server = Server::new().with(&[&joins]).started();
    wait_for("the complaint", || server.log().contains("it already has a broker-a").then_some(()));
}

#[test]
fn growth_that_would_reorder_is_refused() {
    let server = Server::new().started();
    let grow = |queues: u16| {
        let write = |frame: FrameWriter| {
            let frame = frame.text("topic", "orders").text("attributes", "+ordered.growth=40s");
            frame
                .number("readQueueNums", queues)
                .number("writeQueueNums", queues)
                .number("perm", 6)
                .end();
        };
        server.client().call((request::PUT_TOPIC, write)).success()
    };
    grow(4).unwrap();
    assert_refused(grow(6), reply::INVALID_PARAMETER, "such as 8");
    grow(8).unwrap();
}

#[test]
fn a_stock_broker_conf_starts_a_broker_that_syncs() {
    let directory = scratch();
    let path = directory.path().join("broker.conf");
    fs::write(&path, "brokerName = orders\ndeleteWhen = 04\nfileReservedTime = 48\nflushDiskType = ASYNC_FLUSH\n").unwrap();
    let server = Server::new().with(&[&format!("--config={}", path.display())]).started();
    let (banner, log) = (server.banner(), server.log());
    assert!(
        ["orders of", "48h", "sync: a send is on disk"].iter().all(|it| banner.contains(it)),
        "{banner}"
    );
    assert!(
        log.contains("line 4: ASYNC_FLUSH is not taken") && log.contains("ignores: deleteWhen")
    );

    fs::write(&path, "brokerRole = SYNC_MASTER").unwrap();
    let mut server = Server::new().with(&[&format!("--config={}", path.display())]);
    server.assert_start_fails(&["broker.conf line 1", "SYNC_MASTER", "--cluster"]);
}
