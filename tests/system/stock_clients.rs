//! The scenarios in `tests/java` and `tests/go`, on every runtime, with one worker and with two.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::Duration;
use std::{env, fs, thread};

use gantry_core::client::calls;

use crate::harness::{Engine, Server, announce, queue, root, scratch};

#[test]
fn tokio_with_one_worker() {
    run_clients(|| Server::on(Engine::TOKIO_URING, 1));
}

#[test]
fn tokio_with_two_workers() {
    run_clients(|| Server::on(Engine::TOKIO_THREADS, 2));
}

#[test]
fn smol_with_one_worker() {
    run_clients(|| Server::on(Engine::SMOL_THREADS, 1));
}

#[test]
fn smol_with_two_workers() {
    run_clients(|| Server::on(Engine::SMOL_URING, 2));
}

#[test]
fn glommio_with_one_worker() {
    run_clients(|| Server::on(Engine::GLOMMIO, 1));
}

#[test]
fn glommio_with_two_workers() {
    run_clients(|| Server::on(Engine::GLOMMIO, 2));
}

/// Shows that what the scenarios expect is what RocketMQ does. It takes one client at a time,
/// because each needs two brokers of two JVMs.
#[test]
#[ignore = "checks the scenarios, not Gantry"]
fn real_rocketmq() {
    let passed = Client::chosen().map(|client| client.run(Server::rocketmq));
    assert!(passed.fold(true, |all, passed| all & passed), "a scenario failed");
}

/// Clients spend most of their time waiting for their own 30 s timers, so they run side by side.
fn run_clients(server: fn() -> Server) {
    thread::scope(|scope| {
        for client in Client::chosen() {
            scope.spawn(move || assert!(client.run(server), "a scenario of {client} failed"));
        }
    });
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Client {
    Java4,
    Java5,
    Go,
}

impl Client {
    /// All, unless `CLIENT` names some.
    pub(crate) fn chosen() -> impl Iterator<Item = Self> {
        let wanted = env::var("CLIENT").unwrap_or_default().to_lowercase();
        let mut clients = vec![Self::Java4, Self::Java5, Self::Go];
        clients.retain(|client| client.to_string().contains(&wanted));
        assert!(!clients.is_empty(), "CLIENT must be java, java4, java5 or go");
        build_once();
        clients.into_iter()
    }

    /// Runs the client's scenarios, and says whether all passed.
    fn run(self, server: fn() -> Server) -> bool {
        self.run_suite("basics", start_with_old_topic(server()), server().started())
    }

    /// Runs one suite of them on these running brokers, and says whether all passed.
    pub(crate) fn run_suite(self, suite: &str, mut steady: Server, mut restarted: Server) -> bool {
        let home = scratch();
        let mut command = self.command(home.path());
        command.env("SUITE", suite).env("BROKER", steady.product());
        command.env("GANTRY", env!("CARGO_BIN_EXE_gantry"));
        for (prefix, server) in [("", &steady), ("RESTARTED_", &restarted)] {
            command.env(format!("{prefix}NAMESRV_ADDR"), server.ports.name_server.to_string());
            command.env(format!("{prefix}BROKER_ADDR"), server.ports.broker.to_string());
        }
        let (output, writer) = std::io::pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let mut child = command.spawn().unwrap();
        drop(command);

        for line in BufReader::new(output).split(b'\n') {
            let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
            if line == "RESTART" {
                restarted.kill();
                restarted.start();
                writeln!(child.stdin.as_ref().unwrap()).unwrap();
            } else if line.starts_with("note ") {
                announce(&format!(
                    "{self} on {} {}: {line}",
                    steady.product(),
                    steady.flags.join(" ")
                ));
            } else if !line.starts_with("=== ") && !line.starts_with("--- SKIP") {
                println!("{self}: {line}");
            }
        }
        let passed = child.wait().unwrap().success();
        if !passed {
            println!("{self} has its logs in {}", home.keep().display());
            println!("Its brokers logged:\n{}\n{}", steady.log(), restarted.log());
        }
        // Both must have lived through it.
        steady.kill();
        restarted.kill();
        passed
    }

    /// Each of a scenario's waits has a limit. The one here is for a client that hangs itself.
    pub(crate) fn command(self, home: &Path) -> Command {
        self.command_within(home, Duration::from_secs(300))
    }

    /// The client's program, which `SUITE` tells what to do.
    pub(crate) fn command_within(self, home: &Path, limit: Duration) -> Command {
        build_once();
        let built = root().join("target").join(self.to_string());
        let mut command = Command::new("timeout");
        command
            .args(["--foreground", &limit.as_secs().to_string()])
            .current_dir(home)
            .env("HOME", home);
        if let Self::Go = self {
            let only = format!("-test.run=(?i){}", env::var("SCENARIO").unwrap_or_default());
            command.arg(built.join("scenarios")).args(["-test.v", "-test.parallel=100", &only]);
        } else {
            let libraries = fs::read_to_string(built.join("classpath")).unwrap();
            command
                .args(["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"])
                .arg(format!("-Duser.home={}", home.display()))
                .env("CLASSPATH", format!("{}:{libraries}", built.join("classes").display()))
                .arg("Main");
        }
        command
    }
}

/// Starts a broker whose topic `old` has one queue, with the message "from before". Gantry stored
/// that two hours ago, by its clock. RocketMQ does not care for a topic's age.
pub(crate) fn start_with_old_topic(mut server: Server) -> Server {
    let is_gantry = server.product() == "gantry";
    if is_gantry {
        server.wrapper = crate::hosts::faking_time(&["FAKETIME=-2h"]);
    }
    server.start();
    let mut client = server.client();
    client.call(calls::put_topic("old", 1)).success().unwrap();
    assert_eq!(client.send(&queue("old", 0), b"from before"), Ok(0));
    if is_gantry {
        assert!(!server.log().contains("LD_PRELOAD"), "faketime is not installed");
        server.kill();
        server.wrapper.clear();
        server.start();
    }
    server
}

fn build_once() {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        let status = Command::new(root().join("scripts/build-clients")).status().unwrap();
        assert!(status.success(), "cannot build the clients; scripts/test installs what it takes");
    });
}
