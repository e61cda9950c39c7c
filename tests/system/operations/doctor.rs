//! The doctor's problems, staged by the stock Java clients in `tests/java/src/Diagnoses.java`.

use std::thread;

use crate::delivery::gantry;
use crate::stock_clients::Client;

#[test]
fn each_problem_is_named_and_a_healthy_broker_is_clean() {
    thread::scope(|scope| {
        for client in Client::chosen().filter(|client| !matches!(client, Client::Go)) {
            scope.spawn(move || {
                let ailing = gantry().with(&["--disk-budget=128MiB", "--transaction-checks=1000"]);
                let passed = client.run_suite("doctor", ailing.started(), gantry().started());
                assert!(passed, "a scenario of {client} failed");
            });
        }
    });
}
