//! The seed picks a whole scenario. Each one leaves most features and faults out, since an even mix
//! of everything rarely fills or drains anything.

use std::time::Duration;

use gantry_core::config::{Flush, WhenFull};
use gantry_core::disk::BLOCK_BYTES;
use rand::RngExt;
use strum::VariantArray;

use super::broker::Buffer;
use super::*;
use crate::check::MIN_BODY_BYTES;
use crate::random::{self, Draw, Random};

const TAGS: [&str; 3] = ["red", "green", "blue"];

pub(super) fn draw(seed: u64) -> Spec {
    let random = &mut random::stream(seed, "swarm");
    // A second of a cluster takes far longer to simulate.
    let is_cluster = seed % 4 == 3;
    let duration = Span::secs(random.magnitude(16, if is_cluster { 80 } else { 400 }));
    let topics: Vec<_> = (1..=random.random_range(1..=4))
        .map(|number| TopicSpec {
            name: format!("topic-{number}"),
            queues: (!random.one_in(4)).then(|| random.magnitude(1, 8) as u16),
        })
        .collect();
    let producers: Vec<_> = (0..random.random_range(topics.len()..=topics.len() + 1))
        .map(|index| producer(random, index + 1, &topics[index % topics.len()], duration))
        .collect();
    let mut spec = Spec {
        duration,
        broker: broker(random, duration),
        network: NetworkSpec {
            latency: Span::micros(random.magnitude(20, 10_000)),
            window: Size::kib(random.magnitude(4, 1024)),
            split_frames: random.one_in(2),
        },
        disk: DiskSpec {
            latency: Span::micros(random.magnitude(50, 20_000)),
            ..DiskSpec::default()
        },
        groups: (1..=random.random_range(1..=3)).map(|it| group(random, it, &topics)).collect(),
        tools: (some_of(random, &ToolKind::VARIANTS[..ToolKind::Grower as usize]).into_iter())
            .map(|kind| tool(random, kind, duration))
            .collect(),
        workloads: WorkloadSpec::draw_some(&mut random::stream(seed, "workloads"), duration),
        faults: Vec::new(),
        topics,
        producers,
    };
    spec.broker.delivery = DeliverySpec::draw(&mut random::stream(seed, "delivery"));
    spec.faults = faults(random, &spec);
    if is_cluster {
        cluster::spread(&mut random::stream(seed, "cluster"), &mut spec);
    }
    // The grower takes every acknowledged message to be kept, and its own are no part of what the
    // retention workload expects on the disk.
    let keeps_all = spec.broker.flush == Flush::Sync
        && spec.broker.when_full == WhenFull::Refuse
        && spec.faults.iter().all(|fault| fault.kind != FaultKind::BitFlip)
        && spec.workloads.iter().all(|it| it.kind != WorkloadKind::Retention);
    if keeps_all && !is_cluster && random.one_in(3) {
        spec.tools.push(tool(random, ToolKind::Grower, duration));
    }
    let access = &mut random::stream(seed, "access");
    spec.tools.extend(access.one_in(5).then(|| tool(access, ToolKind::Intruder, duration)));
    spec
}

/// A subset, which is as likely to be small as to be large.
pub(super) fn some_of<T: Copy>(random: &mut Random, all: &[T]) -> Vec<T> {
    let chances = random.random_range(1..=4);
    all.iter().copied().filter(|_| random.one_in(chances)).collect()
}

fn broker(random: &mut Random, duration: Span) -> BrokerSpec {
    let mut spec = BrokerSpec {
        threads: random.random_range(1..=4),
        shards: random.one_in(2).then(|| random.random_range(1..=4)),
        flush: if random.one_in(6) { Flush::Async } else { Flush::Sync },
        ..BrokerSpec::default()
    };
    // The default sizes of files take long to write and are seldom filled, so few seeds keep them.
    let real_files = random.one_in(25);
    for &buffer in Buffer::VARIANTS {
        let (is_file, most_blocks) = match buffer {
            Buffer::FirstSegment | Buffer::Reserve => (true, 16),
            Buffer::Segment | Buffer::FreeFloor => (true, 256),
            _ => (false, 64),
        };
        if if is_file { !real_files } else { !random.one_in(4) } {
            let least_blocks = if is_file { most_blocks / 32 + 2 } else { 1 };
            let blocks = random.magnitude(least_blocks, most_blocks);
            spec.sizes.insert(buffer, Size(blocks * BLOCK_BYTES as u64));
        }
    }
    if random.one_in(3) {
        spec.retention = Span::secs(random.magnitude(1, duration.0.as_secs()));
    }
    if random.one_in(6) && !real_files {
        spec.disk_budget = Some(Size::kib(random.magnitude(1024, 8192)));
        spec.when_full = random.pick(&[WhenFull::Refuse, WhenFull::DropOldest]);
    }
    spec
}

fn producer(random: &mut Random, number: usize, topic: &TopicSpec, duration: Span) -> ProducerSpec {
    let large = random.one_in(8);
    let messages = if large { random.magnitude(50, 300) } else { random.magnitude(400, 2000) };
    let size = random.magnitude(MIN_BODY_BYTES as u64, 512);
    ProducerSpec {
        name: format!("producer-{number}"),
        topic: topic.name.clone(),
        rate: messages.div_ceil(duration.0.as_secs()) as u32,
        burst: random.magnitude(1, 40) as u32,
        size: Size(size),
        max_size: Some(Size(random.magnitude(size, if large { 256 << 10 } else { 2048 }))),
        tags: some_tags(random),
        keys: random.one_in(4).then(|| random.magnitude(1, 100) as u32),
        habits: random.pick(Habits::VARIANTS),
    }
}

fn some_tags(random: &mut Random) -> Vec<String> {
    some_of(random, &TAGS).into_iter().map(String::from).collect()
}

fn group(random: &mut Random, number: usize, topics: &[TopicSpec]) -> GroupSpec {
    use Mode::*;
    GroupSpec {
        name: format!("group-{}", char::from(b'a' + number as u8 - 1)),
        topic: random.pick(topics).name,
        consumers: random.random_range(1..=3),
        mode: random.pick(&[Concurrent, Concurrent, Concurrent, Ordered, Ordered, Broadcast]),
        tags: if random.one_in(3) { some_tags(random) } else { Vec::new() },
        processing: if random.one_in(2) { Span::default() } else { Span(random.millis(1, 50)) },
        strategy: random.pick(Strategy::VARIANTS),
        habits: random.pick(Habits::VARIANTS),
    }
}

fn tool(random: &mut Random, kind: ToolKind, duration: Span) -> ToolSpec {
    let turns = match kind {
        ToolKind::Flood | ToolKind::SlowReader => random.magnitude(2, 6),
        _ => random.magnitude(30, 300),
    };
    ToolSpec { kind, every: Span::millis(duration.0.as_millis() as u64 / turns), clients: 1 }
}

fn faults(random: &mut Random, spec: &Spec) -> Vec<Fault> {
    let mut kinds = some_of(random, &FaultKind::VARIANTS[..FaultKind::Isolate as usize]);
    // Crashes bring out what the other faults have done.
    kinds.extend([random.pick(&[FaultKind::Kill, FaultKind::PowerCut]); 2]);
    let clients: Vec<_> = spec.client_names().collect();
    let end_ms = spec.duration.0.as_millis() as u64;
    let mut faults: Vec<Fault> = Vec::new();
    for _ in 0..if random.one_in(20) { 0 } else { random.magnitude(4, 40) } {
        // Some come on the heels of another, to land in a recovery or a rebalance.
        let after_last = faults.last().map(|last| (last.at.0 + last.span()).as_millis() as u64);
        let at_ms = match after_last.filter(|&at_ms| at_ms < end_ms && random.one_in(4)) {
            Some(at_ms) => at_ms,
            None if random.one_in(30) => 0,
            None => random.random_range(0..end_ms),
        };
        let kind = random.pick(&kinds);
        let client =
            (kind.can_hit_client() && random.random_ratio(2, 5)).then(|| random.pick(&clients));
        let fault = Fault { client, ..Fault::new(Span::millis(at_ms), kind) };
        faults.push(detail(random, fault, end_ms));
    }
    faults.sort_by_key(|fault| fault.at);
    faults
}

fn detail(random: &mut Random, mut fault: Fault, end_ms: u64) -> Fault {
    use FaultKind::*;
    if fault.kind.lasts() {
        // Only a long absence outlasts a lock or a membership.
        let long = fault.client.is_some() && random.one_in(2);
        let span =
            if long { random.millis(end_ms / 4, end_ms) } else { random.millis(20, end_ms / 5) };
        fault.lasts = Some(Span(span));
    }
    match fault.kind {
        Partition => {
            let ways = [Direction::Both, Direction::ToBroker, Direction::FromBroker];
            fault.direction = Some(random.pick(&ways));
        }
        SlowNetwork | SlowDisk => fault.by = Some(Span(random.millis(20, 3000))),
        ClockForward | ClockBack => {
            fault.by = Some(Span(random.millis(100, Duration::from_hours(4).as_millis() as u64)));
        }
        BitFlip => fault.file = random.one_in(2).then(|| random.pick(StoreFile::VARIANTS)),
        _ => {}
    }
    let meets_disk = matches!(fault.kind, Kill | PowerCut | DiskFull | WriteError | SyncError);
    if fault.client.is_none() && meets_disk && !random.one_in(3) {
        fault.file = random.one_in(3).then(|| random.pick(StoreFile::VARIANTS));
        let most = if fault.file.is_some() { 4 } else { 60 };
        fault.after_disk_ops = Some(random.magnitude(1, most) as u32);
    }
    if fault.client.is_none() && fault.kind.is_outage() {
        fault.threads = random.one_in(3).then(|| random.random_range(1..=4));
        fault.shards = random.one_in(8).then(|| random.random_range(2..=6));
    }
    fault
}
