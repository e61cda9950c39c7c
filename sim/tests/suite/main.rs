//! The fixed set of simulations. `gantry sim --for 20m` goes on to fresh seeds.

mod drills;
mod files;
mod planted;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gantry_sim::{Report, Scenario};

/// They all pass as the core is, so one that fails with a planted bug has caught it.
const SEEDS: Range<u64> = 0..100;

/// The same, for the scenarios in files.
const FILE_SEEDS: Range<u64> = 0..16;

fn swarm(seed: u64) -> Report {
    gantry_sim::run(&Scenario::from_seed(seed), seed)
}

/// The scenarios in a directory of `tests`, by name.
#[expect(clippy::disallowed_methods, reason = "files are read before any simulation starts")]
fn scenarios_in(directory: &str) -> BTreeMap<String, Scenario> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(directory));
    let load = |path: PathBuf| {
        let scenario = Scenario::parse(&fs::read_to_string(&path).unwrap()).unwrap();
        (path.file_stem().unwrap().display().to_string(), scenario)
    };
    entries.unwrap().map(|entry| load(entry.unwrap().path())).collect()
}
