//! Forming, forwarding, and the death and return of nodes.

use std::net::{Ipv4Addr, SocketAddr};

use gantry_core::client::calls;
use gantry_core::wire::body::Route;
use gantry_core::wire::code::reply;
use rustix::process::Signal;

use super::ledger::{Ledger, TOPIC, bodies};
use super::nodes::{
    Cluster, NAMES, ask, broker_address, command, first_queue, peer_address, route, set_flag,
    survey,
};
use crate::harness::{GROUP, Ports, Server, assert_refused, wait_for};

#[test]
fn each_name_has_its_own_leader_and_any_node_takes_any_request() {
    let (cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    // The first send makes the topic, under every name at once.
    ledger.send(&cluster.nodes[2], 1, 100);
    for (index, node) in cluster.nodes.iter().enumerate() {
        let route = route(node, TOPIC).unwrap();
        let names = route.queue_datas.iter().map(|it| (&*it.broker_name, it.write_queue_nums));
        assert_eq!(Vec::from_iter(names), NAMES.map(|name| (name, 4)));
        await_masters(node, [0, 1, 2].map(|name| broker_address(&cluster.nodes[name], name)));
        ledger.send_to_all(node);

        let next = &cluster.nodes[(index + 1) % 3];
        ledger.audit(next);
        for name in 0..NAMES.len() {
            let (queue, offset) = (first_queue(TOPIC, name), index as u64 + 1);
            let commit = || calls::commit_offset(GROUP, &queue, offset);
            ask(broker_address(node, name), commit).success().unwrap();
            let committed = ask(broker_address(next, name), || calls::query_offset(GROUP, &queue));
            assert_eq!(committed.offset(), Ok(offset));
        }
    }

    let status = command(&cluster.nodes[1], &["status", "--wait=90s"]).unwrap();
    assert!(status.ends_with("The cluster is whole.\n"), "{status}");
    assert!(cluster.nodes.iter().all(|node| status.contains(&peer_address(node).to_string())));
}

#[test]
fn any_node_may_be_killed_and_leads_again_when_it_is_back() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    ledger.send_to_all(&cluster.nodes[0]);
    let queues = route(&cluster.nodes[0], TOPIC).unwrap().queue_datas;
    for victim in 0..3 {
        let (queue, address) =
            (first_queue(TOPIC, victim), broker_address(&cluster.nodes[victim], victim));
        ask(address, || calls::commit_offset(GROUP, &queue, 1)).success().unwrap();
        let lock = |address, client| ask(address, || calls::lock(GROUP, client, &queue)).locked();
        assert_eq!(lock(address, "holder").unwrap().len(), 1);
        cluster.nodes[victim].kill();

        let survivor = &cluster.nodes[(victim + 1) % 3];
        wait_for("another master", || {
            let route = route(survivor, TOPIC).unwrap();
            assert_eq!(route.queue_datas, queues);
            (masters(&route)[victim] != address).then_some(())
        });
        ledger.send_to_all(survivor);
        ledger.audit(survivor);
        let heir = broker_address(survivor, victim);
        assert_eq!(ask(heir, || calls::query_offset(GROUP, &queue)).offset(), Ok(1));
        assert_eq!(lock(heir, "rival"), Ok(Vec::new()));
        assert!(command(survivor, &["status", "--wait=1s"]).unwrap_err().contains("not whole"));

        cluster.nodes[victim].start();
        cluster.await_whole();
        let usual = [0, 1, 2].map(|name| broker_address(&cluster.nodes[name], name));
        await_masters(&cluster.nodes[victim], usual);
        ledger.audit(&cluster.nodes[victim]);
    }
}

#[test]
fn five_nodes_do_without_two() {
    let (mut cluster, mut ledger) = (Cluster::of(5).started(), Ledger::default());
    ledger.send_to_all(&cluster.nodes[4]);
    cluster.nodes[..2].iter_mut().for_each(Server::kill);
    ledger.send_to_all(&cluster.nodes[3]);
    ledger.audit(&cluster.nodes[2]);

    cluster.nodes[..2].iter_mut().for_each(Server::start);
    cluster.await_whole();
    ledger.audit(&cluster.nodes[0]);
}

#[test]
fn without_a_quorum_nothing_is_acknowledged() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    ledger.send_to_all(&cluster.nodes[0]);
    cluster.nodes[1..].iter_mut().for_each(Server::kill);

    let (last, queue) = (&cluster.nodes[0], first_queue(TOPIC, 0));
    // It still takes itself for the leader, and may store this one after all.
    assert_refused(last.client().send(&queue, b"in doubt"), reply::SERVICE_NOT_AVAILABLE, "");
    wait_for("the node to notice", || (!survey(last).has_quorum).then_some(()));
    let refused = last.client().send(&queue, b"refused");
    assert_refused(refused, reply::SERVICE_NOT_AVAILABLE, "out of reach");
    assert!(command(last, &["status"]).unwrap().contains("out of touch with the majority"));

    cluster.nodes[2].start();
    ledger.send_to_all(&cluster.nodes[0]);
    ledger.audit(&cluster.nodes[2]);
    assert!(!bodies(&cluster.nodes[0], 0, TOPIC, 0).contains(&b"refused".to_vec()));
}

#[test]
fn a_node_that_is_told_to_stop_hands_over_first() {
    let (mut cluster, mut ledger) = (Cluster::of(3).started(), Ledger::default());
    for leaver in 0..3 {
        ledger.send_to_all(&cluster.nodes[leaver]);
        // A client keeps it draining.
        let (mut client, queue) = (cluster.nodes[leaver].client(), first_queue(TOPIC, 0));
        client.call(calls::max_offset(&queue));
        rustix::process::kill_process(cluster.nodes[leaver].pid(), Signal::TERM).unwrap();
        let address = Some(peer_address(&cluster.nodes[leaver]).to_string());
        wait_for("other leaders", || {
            let shards = survey(&cluster.nodes[(leaver + 1) % 3]).shards;
            shards.iter().all(|it| it.leader.is_some() && it.leader != address).then_some(())
        });
        client.send(&queue, b"forwarded").unwrap();
        drop(client);
        assert!(cluster.nodes[leaver].await_exit().success());
        cluster.nodes[leaver].start();
        cluster.await_whole();
    }
    ledger.audit(&cluster.nodes[0]);
}

#[test]
fn members_may_be_host_names_with_ports() {
    let mut cluster = Cluster::of(3).with(&["--listen=127.0.0.1"]);
    // These stay below the ports that other tests claim.
    let first = 3 * u16::from(cluster.subnet() % 25) + 1;
    for (node, block) in cluster.nodes.iter_mut().zip(first..) {
        node.ports = Ports::usual(Ipv4Addr::LOCALHOST, 100 * block);
    }
    let names = cluster.nodes.iter().map(|node| format!("localhost:{}", peer_address(node).port()));
    let flag = format!("--cluster={}", Vec::from_iter(names).join(","));
    cluster.nodes.iter_mut().for_each(|node| set_flag(node, &flag));
    cluster.start();

    let mut ledger = Ledger::default();
    ledger.send_to_all(&cluster.nodes[0]);
    cluster.nodes[0].kill();
    ledger.audit(&cluster.nodes[1]);
}

/// Where each name takes sends. All three must have such an address at all times.
fn masters(route: &Route) -> [SocketAddr; 3] {
    NAMES.map(|name| {
        let broker = route.broker_datas.iter().find(|it| it.broker_name == name);
        broker.expect("every name is in the route").broker_addrs[&0].parse().unwrap()
    })
}

fn await_masters(node: &Server, expected: [SocketAddr; 3]) {
    wait_for("the usual masters", || {
        (masters(&route(node, TOPIC).unwrap()) == expected).then_some(())
    });
}
