//! The same mutations of each target's seeds on every run, and the inputs that once failed.

use std::fs;

use gantry_fuzz::{mutate, target};

fn check(name: &str, cases: u64) {
    let target = target(name).unwrap();
    let seeds = (target.seeds)();
    let mut deep = 0;
    for (number, seed) in (0..cases).zip(seeds.iter().cycle()) {
        let input = mutate(seed, &seeds, number);
        let outcome = std::panic::catch_unwind(|| (target.run)(&input));
        deep += u64::from(outcome.unwrap_or_else(|_| panic!("on {}", input.escape_ascii())));
    }
    assert!(deep > cases / 50, "only {deep} of {cases} got past the first checks");
}

#[test]
fn wire() {
    check("wire", 10_000);
}

#[test]
fn filters() {
    check("filters", 10_000);
}

#[test]
fn packed() {
    check("packed", 5_000);
}

#[test]
fn files() {
    check("files", 300);
}

#[test]
fn streams() {
    check("streams", 1000);
}

#[test]
fn requests() {
    check("requests", 1000);
}

/// A file's name starts with its target's.
#[test]
fn what_once_failed_passes() {
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/found")).unwrap() {
        let (file, name) = file.map(|file| (file.path(), file.file_name())).unwrap();
        println!("{}", name.display());
        let target = target(name.to_str().unwrap().split('-').next().unwrap()).unwrap();
        (target.run)(&fs::read(file).unwrap());
    }
}
