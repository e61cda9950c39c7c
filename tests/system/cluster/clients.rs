//! The stock clients' scenarios, on clusters.
//!
//! They make their topics under the first broker name, whose leader is the node that is killed.

use std::thread;

use super::nodes::{Cluster, survey};
use crate::delivery::SHORT_TIMES;
use crate::harness::wait_for;
use crate::stock_clients::{Client, start_with_old_topic};

#[test]
#[ignore = "18 nodes keep two cores busy for two minutes"]
fn basics() {
    for_each_client(|client| {
        let mut steady = Cluster::of(3);
        let mut first = steady.nodes.remove(0);
        first.flags.retain(|flag| !flag.starts_with("--cluster="));
        steady.nodes.insert(0, start_with_old_topic(first));
        steady.nodes[0].kill();
        steady.list_members();
        passes(client, "basics", steady.started(), Cluster::of(3).started())
    });
}

#[test]
fn delivery() {
    let cluster = || Cluster::of(3).with(&SHORT_TIMES).started();
    for_each_client(|client| passes(client, "delivery", cluster(), cluster()));
}

#[test]
fn two_sets_appear_as_one_cluster() {
    let sets = [Cluster::of(3), Cluster::of(3).with(&["--broker-name=broker-d"])];
    let all = format!("--other-sets={},{}", sets[0].members(), sets[1].members());
    let [first, second] = sets.map(|set| set.with(&[&all]).started());
    for node in first.nodes.iter().chain(&second.nodes) {
        wait_for("the other set", || (survey(node).other_brokers.len() == 3).then_some(()));
    }
    assert!(passes(Client::Java5, "sets", first, second));
}

fn for_each_client(passes: impl Fn(Client) -> bool + Sync) {
    thread::scope(|scope| {
        for client in Client::chosen() {
            let passes = &passes;
            scope.spawn(move || assert!(passes(client), "a scenario of {client} failed"));
        }
    });
}

fn passes(client: Client, suite: &str, mut steady: Cluster, mut restarted: Cluster) -> bool {
    client.run_suite(suite, steady.nodes.remove(0), restarted.nodes.remove(0))
}
