//! Runs the scenarios with each of the official clients, on its default settings.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::{env, fs, thread};

use serde_json::json;

use super::agent::{Agent, Language};
use super::scenarios::{self, Stage};
use crate::harness::{Engine, Server, scratch};

/// Otherwise a check-back takes 6 s.
const FLAGS: &[&str] = &["--transaction-timeout=2s", "--transaction-check-interval=2s"];

#[test]
fn java() {
    on_one_node_and_on_three(Language::Java, Engine::TOKIO_URING);
}

#[test]
fn go() {
    on_one_node_and_on_three(Language::Go, Engine::GLOMMIO);
}

#[test]
fn python() {
    on_one_node_and_on_three(Language::Python, Engine::SMOL_THREADS);
}

#[test]
fn node() {
    on_one_node_and_on_three(Language::Node, Engine::TOKIO_THREADS);
}

#[test]
#[ignore = "its client takes minutes to build"]
fn rust() {
    on_one_node_and_on_three(Language::Rust, Engine::SMOL_URING);
}

fn on_one_node_and_on_three(language: Language, engine: Engine) {
    let agent = Agent::start(language);
    let server = Server::on(engine, 2).with(FLAGS).started();
    thread::scope(|scope| {
        scope.spawn(|| signatures_are_checked(&agent));
        play_all(&agent, &[server.ports.grpc], server.ports.broker);
    });
    // A new process, so that the clients of a broker that has gone do not keep it busy.
    drop((agent, server));
    let (agent, nodes) = (Agent::start(language), start_cluster(engine));
    let access_points = nodes.each_ref().map(|node| node.ports.grpc);
    // These two cannot be given a list of addresses; docs/grpc.md says why.
    let first = if matches!(language, Language::Go | Language::Node) { 2 } else { 0 };
    play_all(&agent, &access_points[first..], nodes[0].ports.broker);
}

/// Each node has a loopback address of its own, since it takes more ports than a block has.
pub(super) fn start_cluster(engine: Engine) -> [Server; 3] {
    let nodes = [(); 3].map(|()| {
        let mut node = Server::on(engine, 1).with(FLAGS);
        let ports = &mut node.ports;
        let [high, low] = ports.broker.port().to_be_bytes();
        let ip = Ipv4Addr::new(127, high, low, 1).into();
        [&mut ports.name_server, &mut ports.broker, &mut ports.grpc]
            .into_iter()
            .for_each(|it| it.set_ip(ip));
        node.with(&[&format!("--listen={ip}")])
    });
    let peer =
        |node: &Server| format!("{}:{}", node.ports.broker.ip(), node.ports.broker.port() + 1);
    let members = format!("--cluster={}", nodes.each_ref().map(peer).join(","));
    let nodes = nodes.map(|node| node.with(&[&members]).started());
    for node in &nodes {
        let mut status = Command::new(env!("CARGO_BIN_EXE_gantry"));
        status
            .args(["cluster", "status", "--wait=80s", "-n"])
            .arg(node.ports.name_server.to_string());
        let output = status.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    nodes
}

/// All at once, unless `SCENARIO` names some.
fn play_all(agent: &Agent, access_points: &[SocketAddr], broker: SocketAddr) {
    let wanted = env::var("SCENARIO").unwrap_or_default().to_lowercase();
    let endpoints: Vec<_> = access_points.iter().map(SocketAddr::to_string).collect();
    let separator = if agent.language == Language::Rust { "," } else { ";" };
    thread::scope(|scope| {
        for (name, consumer_kind, play) in scenarios::of(agent.language) {
            let (name, options) = (
                format!("{name}-{consumer_kind}"),
                json!({ "endpoints": endpoints.join(separator) }),
            );
            if name.contains(&wanted) {
                let thread = thread::Builder::new().name(format!("{} {name}", agent.language));
                let stage = Stage { agent, options, broker, name, consumer_kind };
                thread.spawn_scoped(scope, move || play(&stage)).unwrap();
            }
        }
    });
}

/// Each client has its own dialect of them.
fn signatures_are_checked(agent: &Agent) {
    let (home, secret) = (scratch(), "a secret of 27 characters é");
    let file = home.path().join("secret");
    fs::write(&file, secret).unwrap();
    let server =
        Server::new().with(&[&format!("--admin-secret-file={}", file.display())]).started();
    let endpoints = server.ports.grpc.to_string();
    let options = json!({ "endpoints": endpoints, "user": "admin", "secret": secret });
    let (broker, name) = (server.ports.broker, "signed".into());
    let stage = Stage { agent, options, broker, name, consumer_kind: "simple" };
    scenarios::normal_messages_arrive_whole_and_filtered(&stage);

    let intruder = stage.try_client("producer", json!({ "secret": "another secret" }));
    let refusal = intruder.and_then(|it| it.ask("send", json!({ "body": "forged" }))).unwrap_err();
    // These do not pass the broker's text on.
    let is_terse = matches!(agent.language, Language::Python | Language::Node | Language::Rust);
    assert!(refusal.contains("the secret is wrong") || is_terse, "{refusal}");
}
