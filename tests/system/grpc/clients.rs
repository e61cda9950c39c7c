//! Runs the scenarios with each of the official clients, on its default settings.

use std::net::SocketAddr;
use std::{env, fs, thread};

use serde_json::json;

use super::agent::{Agent, Language};
use super::scenarios::{self, Stage};
use crate::harness::{Engine, Server, scratch};

/// Otherwise a check-back takes 6 s.
const FLAGS: &[&str] = &["--transaction-timeout=2s", "--transaction-check-interval=2s"];

#[test]
fn java() {
    on_one_node(Language::Java, Engine::TOKIO_URING);
}

#[test]
fn go() {
    on_one_node(Language::Go, Engine::GLOMMIO);
}

#[test]
fn python() {
    on_one_node(Language::Python, Engine::SMOL_THREADS);
}

#[test]
fn node() {
    on_one_node(Language::Node, Engine::TOKIO_THREADS);
}

#[test]
#[ignore = "its client takes minutes to build"]
fn rust() {
    on_one_node(Language::Rust, Engine::SMOL_URING);
}

fn on_one_node(language: Language, engine: Engine) {
    let agent = Agent::start(language);
    let server = Server::on(engine, 2).with(FLAGS).started();
    thread::scope(|scope| {
        scope.spawn(|| signatures_are_checked(&agent));
        play_all(&agent, &[server.ports.grpc], server.ports.broker);
    });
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
    // The Rust client's start fails on the telemetry stream, without the broker's text.
    assert!(
        refusal.contains("the secret is wrong") || agent.language == Language::Rust,
        "{refusal}"
    );
}
