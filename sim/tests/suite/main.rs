//! The fixed set of simulations. `gantry sim --for 20m` goes on to fresh seeds.

mod drills;
mod files;
mod planted;

use std::ops::Range;

use gantry_sim::{Report, Scenario};

/// They all pass as the core is, so one that fails with a planted bug has caught it.
const SEEDS: Range<u64> = 0..100;

/// Crashes while dead letters move between shards. The swarm takes hundreds of seeds to hit the
/// instant between their two writes.
const MOVES: &str = include_str!("../regressions/dead-letter-for-a-recovering-shard.toml");

fn swarm(seed: u64) -> Report {
    gantry_sim::run(&Scenario::from_seed(seed), seed)
}
