//! The stock clients' delivery suite: retries, timers, transactions, pop, filters and look-up.
//!
//! All of that is decided in the core, so one runtime is enough. Two workers put a group's retry
//! and dead-letter topics in other shards than the topics that it reads.

use std::thread;

use crate::harness::Server;
use crate::stock_clients::Client;

pub(crate) const SHORT_TIMES: [&str; 3] = [
    "--delay-levels=1s 2s 3s 4s 5s",
    "--transaction-timeout=2s",
    "--transaction-check-interval=2s",
];

#[test]
fn on_gantry() {
    thread::scope(|scope| {
        for client in Client::chosen() {
            scope.spawn(move || assert!(passes(client, gantry), "a scenario of {client} failed"));
        }
    });
}

#[test]
#[ignore = "checks the scenarios, not Gantry"]
fn on_real_rocketmq() {
    let passed = Client::chosen().map(|client| passes(client, rocketmq));
    assert!(passed.fold(true, |all, passed| all & passed), "a scenario failed");
}

/// Gantry with short delay levels and transaction checks, not yet started.
pub(crate) fn gantry() -> Server {
    Server::new().with(&["--threads=2"]).with(&SHORT_TIMES)
}

/// RocketMQ with the same times, and with the features that Gantry always has.
pub(crate) fn rocketmq() -> Server {
    Server::rocketmq().with(&[
        "messageDelayLevel=1s 2s 3s 4s 5s",
        "transactionTimeOut=2000",
        "transactionCheckInterval=2000",
        "enablePropertyFilter=true",
        "traceTopicEnable=true",
        "recallMessageEnable=true",
    ])
}

fn passes(client: Client, server: fn() -> Server) -> bool {
    client.run_suite("delivery", server().started(), server().started())
}
