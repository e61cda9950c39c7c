//! Whole applications, built and started as their users would.

use std::fs;
use std::process::Command;

use gantry_core::client::calls;

use crate::delivery::{gantry, rocketmq};
use crate::harness::{Server, root, scratch};

#[test]
fn the_order_service_prints_what_its_readme_shows() {
    order_service(&gantry().started());
}

#[test]
fn each_kind_of_spring_listener_gets_its_messages() {
    spring(&gantry().started());
}

#[test]
#[ignore = "checks the applications, not Gantry"]
fn on_real_rocketmq() {
    let server = rocketmq().started();
    order_service(&server);
    spring(&server);
}

fn order_service(server: &Server) {
    let readme = fs::read_to_string(root().join("examples/order-service/README.md")).unwrap();
    let shown = readme.split("```").find_map(|block| block.strip_prefix("text\n")).unwrap();
    let printed = run("examples/order-service", server);
    assert!(printed.contains(shown), "it printed:\n{printed}");
}

fn spring(server: &Server) {
    let mut client = server.client();
    for topic in ["steps", "amounts", "reminders", "orders", "poison", "questions"] {
        client.call(calls::put_topic(topic, 4)).success().unwrap();
    }
    assert!(run("tests/spring", server).contains("all listeners got their messages"));
}

/// The output of a Maven project's main class, which must succeed.
fn run(project: &str, server: &Server) -> String {
    let logs = scratch();
    let output = Command::new("timeout")
        .args(["--foreground", "300", "mvn", "--batch-mode", "--quiet", "compile", "exec:java"])
        .arg(format!("-Drocketmq.log.root={}", logs.path().display()))
        .current_dir(root().join(project))
        .env("NAMESRV_ADDR", server.ports.name_server.to_string())
        .env("BROKER", server.product())
        .output()
        .unwrap();
    let [printed, errors] =
        [output.stdout, output.stderr].map(String::from_utf8).map(Result::unwrap);
    assert!(output.status.success(), "{project} failed:\n{printed}\n{errors}");
    printed
}
