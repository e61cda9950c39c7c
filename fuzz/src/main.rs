//! libFuzzer over the target that `TARGET` names. Its seeds are first written to `CORPUS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use gantry_fuzz::{Target, mutate, target};
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    env::var("TARGET").ok().and_then(|name| target(&name)).expect("TARGET names a target")
});

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| (TARGET.seeds)());

fn write_seeds() {
    let Ok(corpus) = env::var("CORPUS") else { return };
    for (number, seed) in SEEDS.iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed).expect("CORPUS is a directory");
    }
}

fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    if seed.is_multiple_of(2) {
        return fuzzer_mutate(data, size, max_size);
    }
    let mutated = mutate(&data[..size], &SEEDS, seed.into());
    let len = mutated.len().min(max_size);
    data[..len].copy_from_slice(&mutated[..len]);
    len
});
