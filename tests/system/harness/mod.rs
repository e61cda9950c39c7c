//! What the tests share: brokers as child processes, and a small client.

mod cap;
pub(crate) mod client;
pub(crate) mod network;
mod ports;
mod server;

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub(crate) use cap::Capped;
pub(crate) use client::{Client, GROUP, assert_refused, queue};
pub(crate) use ports::Ports;
pub(crate) use server::{Engine, Server};

/// No test asserts on speed, so this is long enough that only a hang runs into it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// The root of the repository.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The binary under test. `GANTRY_BIN` names another, such as a release build for figures.
pub(crate) fn gantry() -> String {
    std::env::var("GANTRY_BIN").unwrap_or(env!("CARGO_BIN_EXE_gantry").into())
}

/// A number in a `status` file of `/proc`.
pub(crate) fn status_number(status: &str, name: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

/// A directory on a real disk. The system's temporary one may be a tmpfs, without direct I/O.
pub(crate) fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Waits until `probe` gives a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), PATIENCE / 500));
    }
}

/// Prints a line even if the test passes, when the test runner would swallow `println!`.
pub(crate) fn announce(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Gantry with two workers on each engine in turn, not yet started.
pub(crate) fn on_every_engine() -> impl Iterator<Item = Server> {
    Engine::ALL.into_iter().map(|engine| Server::on(engine, 2))
}

/// The words of `wrapper`, if this user may run commands under it. If not, says that the test is
/// skipped.
pub(crate) fn if_permitted(wrapper: &[&str]) -> Option<Vec<String>> {
    let trial = Command::new(wrapper[0]).args(&wrapper[1..]).arg("true").output();
    let trial = trial.unwrap_or_else(|error| panic!("cannot run {}: {error}", wrapper[0]));
    if !trial.status.success() {
        skip(String::from_utf8_lossy(&trial.stderr).trim());
        return None;
    }
    Some(wrapper.iter().map(ToString::to_string).collect())
}

/// Says that the running test lacks a privilege, and so checks nothing.
pub(crate) fn skip(reason: &str) {
    announce(&format!("SKIPPED {}: {reason}", std::thread::current().name().unwrap_or_default()));
}
