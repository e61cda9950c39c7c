//! Nodes that have lost their disk, are far behind, or have a damaged file.

use gantry_core::client::calls;
use rustix::process::Signal;

use super::ledger::{Ledger, TOPIC};
use super::nodes::{Cluster, ask, broker_address, first_queue, lose_disk};
use crate::damage::{find, flip};
use crate::harness::{Server, wait_for};

#[test]
fn each_node_in_turn_loses_its_disk() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    for victim in 0..3 {
        ledger.send_to_all(&cluster.nodes[victim]);
        cluster.nodes[victim].kill();
        lose_disk(&cluster.nodes[victim]);
        cluster.nodes[victim].start();
        cluster.await_whole();
    }
    ledger.audit(&cluster.nodes[0]);
}

#[test]
fn a_node_that_is_behind_the_log_copies_a_checkpoint() {
    let small = ["--disk-budget=16MiB", "--when-full=drop-oldest"];
    let (mut cluster, mut ledger) = (Cluster::of(3).with(&small).started(), Ledger::default());
    ledger.send(&cluster.nodes[2], 2, 100);
    cluster.nodes[2].kill();
    let queue = first_queue(TOPIC, 2);
    let start = |node: &Server| {
        ask(broker_address(node, 2), || calls::min_offset(&queue)).offset().unwrap()
    };
    // Each of the others has a budget of its own, and must have dropped what the third one lacks.
    for _ in 0..400 {
        ledger.send(&cluster.nodes[0], 2, 64 * 1024);
    }
    assert!(start(&cluster.nodes[0]) > 1, "nothing was dropped");

    cluster.nodes[2].start();
    cluster.await_whole();
    let node = &cluster.nodes[2];
    assert!(node.log().contains("copying the shard from its leader"));
    ledger.send(node, 2, 100);
    assert!(start(node) < 350, "too little was copied");
    ledger.audit_from(node, 2, 350);
}

#[test]
fn a_flipped_bit_in_a_sealed_segment_is_repaired_from_a_peer() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    let bodies: Vec<_> = (0..40).map(|_| ledger.send(&cluster.nodes[0], 0, 256 * 1024)).collect();
    let node = &mut cluster.nodes[0];
    assert!(node.stop(Signal::TERM).success());
    let (path, at) = find(node, &bodies[1]).unwrap();
    flip(&path, at);
    node.start();
    // It leads again, so it is the one that reads the segment.
    cluster.await_whole();

    let node = &cluster.nodes[0];
    ledger.audit(node);
    assert!(node.log().contains("repaired from a peer"));
    wait_for("the repair", || find(node, &bodies[1]));
    cluster.await_whole();
    ledger.audit(node);
}
