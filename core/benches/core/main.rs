//! Times the core without I/O: `cargo bench -p gantry-core`. Filters, indexes and timers are
//! private, so they are reached through a whole worker.

mod codecs;
#[expect(dead_code, reason = "the tests, whose disk this is, also cut its power")]
#[path = "../../tests/broker/disk.rs"]
mod disk;
#[expect(dead_code, reason = "the tests, whose rig this is, use more of it")]
#[path = "../../tests/broker/rig.rs"]
mod rig;
#[path = "../../tests/broker/traffic.rs"]
mod traffic;

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use criterion::measurement::{Measurement, WallTime};
use criterion::{Criterion, SamplingMode, Throughput};
use gantry_core::client::Strategy;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args();
    codecs::bench(&mut criterion);
    assignment(&mut criterion);
    whole_worker(&mut criterion);
    criterion.final_summary();
}

/// One member's share of 1,024 queues among 100.
fn assignment(criterion: &mut Criterion) {
    let queues: Vec<_> = (0..1024).map(|id| Arc::new(rig::queue("orders", id))).collect();
    let members: Vec<_> = (0..100).map(|n| format!("10.0.0.{n}@4321")).collect();
    for strategy in [Strategy::Average, Strategy::Circle, Strategy::ConsistentHash] {
        criterion.bench_function(&format!("assignment/{strategy:?}"), |bencher| {
            bencher.iter(|| strategy.share(black_box(&queues), black_box(&members), &members[50]));
        });
    }
}

/// Only the time inside the worker counts: not the client's, nor the disk's, nor the preparation.
fn whole_worker(criterion: &mut Criterion) {
    let nanos: rig::Meter = |work| {
        let start = WallTime.start();
        work();
        WallTime.end(start).as_nanos() as u64
    };
    for traffic in &traffic::ALL {
        let (group, name) = traffic.name.split_once('/').expect("a name starts with its group");
        let mut group = criterion.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(traffic::MESSAGES));
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|times| {
                Duration::from_nanos((0..times).map(|_| traffic.cost(nanos)).sum())
            });
        });
    }
}
