//! Each target takes any bytes, and panics if the code under it does or gives a wrong result.
//! `scripts/fuzz` guides them by coverage, and the tests give them seeded mutations.

#[expect(dead_code, reason = "the core's tests, whose disk this is, use more of it")]
#[path = "../../core/tests/broker/disk.rs"]
mod disk;
mod files;
mod filters;
mod mutation;
mod packed;
mod requests;
#[expect(dead_code, reason = "the core's tests, whose rig this is, use more of it")]
#[path = "../../core/tests/broker/rig.rs"]
mod rig;
mod streams;
mod wire;

pub use mutation::mutate;

/// Something to fuzz.
#[derive(Debug)]
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Tries one input, and tells whether it got past the first checks.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that do, from which the others are made.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
const TARGETS: [Target; 6] = [
    Target { name: "wire", run: wire::run, seeds: wire::seeds },
    Target { name: "filters", run: filters::run, seeds: filters::seeds },
    Target { name: "packed", run: packed::run, seeds: packed::seeds },
    Target { name: "files", run: files::run, seeds: files::seeds },
    Target { name: "streams", run: streams::run, seeds: streams::seeds },
    Target { name: "requests", run: requests::run, seeds: requests::seeds },
];

/// The target of this name.
pub fn target(name: &str) -> Option<&'static Target> {
    TARGETS.iter().find(|target| target.name == name)
}
