//! Nodes that do not belong, and strangers on the port for nodes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::ledger::Ledger;
use super::nodes::{Cluster, host, lose_disk, peer_address, set_flag};
use crate::harness::{PATIENCE, Server, scratch};

#[test]
fn a_node_with_other_settings_is_told_why_it_cannot_join() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    ledger.send_to_all(&cluster.nodes[0]);
    let secrets = scratch();
    let secret = secrets.path().join("secret");
    fs::write(&secret, "not what the others know\n").unwrap();
    let longer_list = format!("{},127.0.{}.9", cluster.members(), cluster.subnet());

    let node = &mut cluster.nodes[2];
    node.kill();
    lose_disk(node);
    for (flag, cause) in [
        (format!("--cluster={longer_list}"), "member list"),
        (format!("--cluster-secret-file={}", secret.display()), "different cluster secrets"),
        ("--cluster-name=Other".into(), "cluster name"),
        ("--broker-name=broker-d".into(), "broker name"),
        ("--flush=async".into(), "a cluster always syncs"),
    ] {
        let right = node.flags.clone();
        set_flag(node, &flag);
        assert_gives_up(node, cause);
        node.flags = right;
    }
    node.start();
    cluster.await_whole();
    ledger.audit(&cluster.nodes[2]);
}

#[test]
fn a_data_directory_of_another_node_or_cluster_is_refused_and_kept() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    ledger.send_to_all(&cluster.nodes[0]);
    cluster.nodes.iter_mut().for_each(Server::kill);
    let aside = |node: &Server| node.data_dir().with_extension("aside");
    for node in &cluster.nodes {
        fs::rename(node.data_dir(), aside(node)).unwrap();
    }
    // Another cluster at the same addresses.
    cluster.start();

    let second = host(&cluster.nodes[1]);
    let [of_second, own] = [1, 2].map(|index| aside(&cluster.nodes[index]));
    let node = &mut cluster.nodes[2];
    node.kill();
    lose_disk(node);
    for (directory, cause) in [
        (of_second, format!("belongs to another node: it is that of {second}")),
        (own, "belong to different clusters".into()),
    ] {
        fs::rename(&directory, node.data_dir()).unwrap();
        assert_gives_up(node, &cause);
        fs::rename(node.data_dir(), directory).unwrap();
    }

    for node in &mut cluster.nodes[..2] {
        node.kill();
        lose_disk(node);
    }
    for node in &cluster.nodes {
        fs::rename(aside(node), node.data_dir()).unwrap();
    }
    cluster.nodes[0].flags.retain(|flag| !flag.starts_with("--cluster="));
    assert_gives_up(&mut cluster.nodes[0], "add --cluster");
    cluster.list_members();
    cluster.start();
    ledger.audit(&cluster.nodes[2]);
}

#[test]
fn garbage_on_the_port_for_nodes_costs_only_its_connection() {
    let (cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    let garbage: [(&[u8], _); 3] = [
        (b"GET / HTTP/1.1\r\n\r\n", "does not speak Gantry's peer protocol"),
        (b"GANTRY\x00\x63", "version 99"),
        (b"GANTRY\x00\x01\x7f\xff\xff\xff\x7f\xff\xff\xff", "bytes"),
    ];
    // A node logs only the first of several such connections.
    for (node, (bytes, cause)) in cluster.nodes.iter().zip(garbage) {
        let mut socket = TcpStream::connect(peer_address(node)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        assert!(String::from_utf8_lossy(&answer).contains(cause), "{}", answer.escape_ascii());
        assert!(node.log().contains(cause));
        ledger.send_to_all(node);
    }
    ledger.audit(&cluster.nodes[0]);
}

#[track_caller]
fn assert_gives_up(node: &mut Server, cause: &str) {
    node.spawn();
    assert_eq!(node.await_exit().code(), Some(1));
    let log = node.log();
    assert!(log.lines().last().is_some_and(|line| line.contains(cause)), "expected {cause:?}");
}
