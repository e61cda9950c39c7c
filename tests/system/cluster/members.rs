//! Adding and removing nodes, and growing a single one into three.

use std::fs;

use gantry_core::client::calls;
use rustix::process::Signal;

use super::ledger::{Ledger, TOPIC, bodies};
use super::nodes::{Cluster, ask, command, first_queue, host, route};
use crate::harness::root;

#[test]
fn every_node_is_exchanged_for_a_new_one() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    let too_few = command(&cluster.nodes[0], &["remove", &host(&cluster.nodes[2])]);
    assert!(too_few.unwrap_err().contains("add the new one first"));
    for _ in 0..3 {
        ledger.send_to_all(&cluster.nodes[0]);
        cluster.add_node();
        cluster.list_members();
        let advice = command(&cluster.nodes[1], &["add", &host(&cluster.nodes[3])]).unwrap();
        assert!(advice.contains("with an empty data directory"), "{advice}");
        cluster.nodes[3].start();
        cluster.await_whole();

        let mut old = cluster.nodes.remove(0);
        command(&cluster.nodes[0], &["remove", &host(&old)]).unwrap();
        cluster.await_whole();
        assert!(old.stop(Signal::TERM).success());
    }
    ledger.audit(&cluster.nodes[0]);
    cluster.nodes[0].kill();
    ledger.send_to_all(&cluster.nodes[1]);
    ledger.audit(&cluster.nodes[2]);
}

#[test]
fn a_single_node_grows_into_three() {
    let (mut cluster, mut ledger) = (Cluster::of(3), Ledger::default());
    // It need not be the first in the list.
    let single = &mut cluster.nodes[1];
    single.flags.retain(|flag| !flag.starts_with("--cluster="));
    single.start();
    for _ in 0..10 {
        ledger.send(single, 0, 256 * 1024);
    }
    let queues = route(single, TOPIC).unwrap().queue_datas;
    assert!(single.stop(Signal::TERM).success());

    cluster.list_members();
    cluster.start();
    cluster.nodes[1].kill();
    ledger.send(&cluster.nodes[2], 0, 100);
    ledger.audit(&cluster.nodes[0]);
    assert_eq!(route(&cluster.nodes[2], TOPIC).unwrap().queue_datas, queues, "keys would move");
}

/// core/tests/broker/released_format.rs says what is in it.
#[test]
fn a_store_of_the_first_format_grows_into_three() {
    let mut cluster = Cluster::of(3).with(&["--retention=100years", "--disk-budget=1GiB"]);
    let directory = cluster.nodes[0].data_dir();
    fs::create_dir(&directory).unwrap();
    for file in fs::read_dir(root().join("core/tests/broker/format-1")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), directory.join(file.file_name())).unwrap();
    }
    cluster.start();
    cluster.nodes[0].kill();

    let node = &cluster.nodes[1];
    assert_eq!(bodies(node, 0, "Orders", 0), [&b"first"[..], b"second", b"third"]);
    assert_eq!(bodies(node, 0, "%DLQ%Pulling", 0), [b"first"]);
    let orders = first_queue("Orders", 0);
    assert_eq!(ask(node.ports.broker, || calls::query_offset("Pulling", &orders)).offset(), Ok(1));
    ask(node.ports.broker, || calls::end_transaction("P", 36928, 1268043749, true));
    assert!(bodies(node, 0, "Timed", 0).contains(&b"half".to_vec()));
}
