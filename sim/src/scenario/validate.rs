//! Reading a scenario file, and saying where it is wrong.

use std::fmt::Display;
use std::ops::RangeInclusive;

use gantry_core::config::{CLUSTER_SIZES, Flush, MAX_QUEUES};
use gantry_core::disk::BLOCK_BYTES;
use toml::de::{DeTable, DeValue};

use super::{Fault, FaultKind, Size, Span, Spec, ToolKind, WorkloadSpec};
use crate::check::MIN_BODY_BYTES;

const MAX_DURATION: Span = Span::secs(30 * 24 * 3600);
const MAX_LATENCY: Span = Span::secs(60);
const MAX_THREADS: u16 = 16;
const MAX_CLIENTS: usize = 200;
const MAX_FAULTS: usize = 1000;

/// The simulated disk is held in memory.
const MAX_WRITTEN: Size = Size(4 << 30);

/// What the log and the checkers keep for a message, apart from its body.
const MESSAGE_OVERHEAD_BYTES: u64 = 400;

/// Why a scenario file cannot be run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, {}: {problem}", if key.is_empty() { "top level" } else { key })]
pub struct ScenarioError {
    /// Where the mistake is, counting from 1.
    pub line: usize,
    /// The key that it concerns, such as `producer.rate`, or else the text of the line.
    pub key: String,
    /// What is wrong.
    pub problem: String,
}

pub(super) fn parse(text: &str) -> Result<Spec, ScenarioError> {
    let line_at = |offset: usize| text.bytes().take(offset).filter(|&b| b == b'\n').count() + 1;
    let offset_of = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    let document = DeTable::parse(text).map_err(|error| {
        let line = line_at(offset_of(&error));
        let source = text.lines().nth(line - 1).unwrap_or_default().trim();
        let key = format!("{:?}", source.chars().take(40).collect::<String>());
        ScenarioError { line, key, problem: error.message().into() }
    })?;
    let mut places = Vec::new();
    locate(&DeValue::Table(document.into_inner()), "", &mut places);
    let error_at = |offset: usize, path: &str, problem: &str| ScenarioError {
        line: line_at(offset),
        key: Vec::from_iter(path.split('.').filter(|part| part.parse::<usize>().is_err()))
            .join(".")
            .escape_debug()
            .to_string(),
        problem: problem.replace(char::is_control, "\u{fffd}"),
    };
    let spec: Spec = toml::from_str(text).map_err(|error| {
        let offset = offset_of(&error);
        let place = places.iter().filter(|(_, at)| *at <= offset).max_by_key(|(_, at)| *at);
        let is_whole_file = error.span().is_none_or(|span| span.is_empty());
        let path = place.filter(|_| !is_whole_file).map_or("", |(path, _)| path);
        error_at(offset, path, error.message())
    })?;
    check(&spec).map_err(|Mistake { path, problem }| {
        // A key that is missing is reported at its table.
        let enclosing =
            places.iter().filter(|(at, _)| format!("{path}.").starts_with(&format!("{at}.")));
        let offset = enclosing.max_by_key(|(at, _)| at.len()).map_or(0, |(_, offset)| *offset);
        error_at(offset, &path, &problem)
    })?;
    Ok(spec)
}

/// Lists each key and array element by its path, such as `fault.2.at`, with where it starts.
fn locate(value: &DeValue, path: &str, places: &mut Vec<(String, usize)>) {
    let mut visit = |name: &dyn Display, offset, value: &DeValue| {
        let path = if path.is_empty() { name.to_string() } else { format!("{path}.{name}") };
        places.push((path.clone(), offset));
        locate(value, &path, places);
    };
    match value {
        DeValue::Table(table) => {
            table
                .iter()
                .for_each(|(key, item)| visit(key.get_ref(), key.span().start, item.get_ref()));
        }
        DeValue::Array(array) => {
            let items = array.iter().enumerate();
            items.for_each(|(index, item)| visit(&index, item.span().start, item.get_ref()));
        }
        _ => {}
    }
}

struct Mistake {
    path: String,
    problem: String,
}

/// A table of the file, by its path with the closing dot.
struct Table(String);

impl Table {
    fn each<'a, T>(name: &str, items: &'a [T]) -> impl Iterator<Item = (Self, &'a T)> {
        items.iter().enumerate().map(move |(index, item)| (Self(format!("{name}.{index}.")), item))
    }

    fn require(&self, key: &str, holds: bool, problem: impl Display) -> Result<(), Mistake> {
        let mistake = || Mistake { path: format!("{}{key}", self.0), problem: problem.to_string() };
        holds.then_some(()).ok_or_else(mistake)
    }

    fn within<T: PartialOrd + Display>(
        &self,
        key: &str,
        value: impl Into<Option<T>>,
        range: RangeInclusive<T>,
    ) -> Result<(), Mistake> {
        let holds = value.into().is_none_or(|value| range.contains(&value));
        self.require(key, holds, format!("must be from {} to {}", range.start(), range.end()))
    }

    fn word(&self, key: &str, word: &str) -> Result<(), Mistake> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let holds = (1..=60).contains(&word.len()) && word.bytes().all(plain);
        self.require(key, holds, format!("{word:?} must be 1 to 60 letters, digits, _ or -"))
    }

    fn among(&self, key: &str, name: &String, known: &[String]) -> Result<(), Mistake> {
        let problem = format!("there is no {key} {name:?}, only {}", known.join(", "));
        self.require(key, known.contains(name), problem)
    }

    fn new_name(&self, key: &str, name: String, taken: &mut Vec<String>) -> Result<(), Mistake> {
        self.word(key, &name)?;
        self.require(key, !taken.contains(&name), format!("{name:?} is used twice"))?;
        taken.push(name);
        Ok(())
    }
}

fn check(spec: &Spec) -> Result<(), Mistake> {
    let top = Table(String::new());
    top.within("duration", spec.duration, Span::secs(1)..=MAX_DURATION)?;
    top.within("broker.threads", spec.broker.threads, 1..=MAX_THREADS)?;
    top.within("broker.shards", spec.broker.shards, 1..=MAX_THREADS)?;
    let nodes = spec.broker.nodes;
    top.require(
        "broker.nodes",
        nodes == 1 || CLUSTER_SIZES.contains(&nodes.into()),
        "must be 1, or from 3 to 7",
    )?;
    top.require(
        "broker.flush",
        nodes == 1 || spec.broker.flush == Flush::Sync,
        "a cluster always syncs",
    )?;
    let config = spec.broker.config();
    config.validate().or_else(|error| top.require("broker", false, error))?;
    top.within("network.latency", spec.network.latency, Span::micros(1)..=Span::millis(100))?;
    top.within("network.window", spec.network.window, Size::kib(1)..=Size::kib(16 << 10))?;
    top.within("disk.latency", spec.disk.latency, Span::micros(1)..=Span::millis(100))?;
    top.within("disk.capacity", spec.disk.capacity, Size::kib(64 << 10)..=Size(1 << 50))?;

    let (mut topics, mut clients) = (Vec::new(), Vec::new());
    top.require("topic", (1..=100).contains(&spec.topics.len()), "there must be 1 to 100")?;
    for (table, topic) in Table::each("topic", &spec.topics) {
        table.new_name("name", topic.name.clone(), &mut topics)?;
        table.within("queues", topic.queues, 1..=MAX_QUEUES / 4)?;
    }
    let mut written = 0u128;
    for (table, producer) in Table::each("producer", &spec.producers) {
        table.new_name("name", producer.name.clone(), &mut clients)?;
        table.among("topic", &producer.topic, &topics)?;
        table.within("rate", producer.rate, 1..=1_000_000)?;
        table.within("burst", producer.burst, 1..=10_000)?;
        table.within("keys", producer.keys, 1..=u32::MAX)?;
        let largest = Size(config.limits.message_bytes as u64);
        table.within("size", producer.size, Size(MIN_BODY_BYTES as u64)..=largest)?;
        table.within("max_size", producer.max_size, producer.size..=largest)?;
        producer.tags.iter().try_for_each(|tag| table.word("tags", tag))?;

        let body_bytes = producer.max_size.unwrap_or(producer.size).0;
        let padding_bytes = BLOCK_BYTES as u64 / u64::from(producer.burst);
        let count = u128::from(producer.rate) * u128::from(spec.duration.0.as_secs());
        written += count.max(producer.burst.into())
            * u128::from(body_bytes + padding_bytes + MESSAGE_OVERHEAD_BYTES);
        let problem = format!(
            "the run could write over {MAX_WRITTEN}, all held in memory; lower the rate, the size \
             or the duration, or raise the burst"
        );
        table.require("rate", written <= MAX_WRITTEN.0.into(), problem)?;
    }
    let mut groups = Vec::new();
    for (table, group) in Table::each("group", &spec.groups) {
        table.new_name("name", group.name.clone(), &mut groups)?;
        table.among("topic", &group.topic, &topics)?;
        table.within("consumers", group.consumers, 1..=50)?;
        table.within("processing", group.processing, Span::secs(0)..=Span::secs(1))?;
        group.consumer_names().try_for_each(|name| table.new_name("name", name, &mut clients))?;
        group.tags.iter().try_for_each(|tag| table.word("tags", tag))?;
    }
    for (table, tool) in Table::each("tool", &spec.tools) {
        // The others' checks count on being alone.
        let is_crowd = matches!(tool.kind, ToolKind::SlowReader | ToolKind::Garbage);
        table.within("clients", tool.clients, 1..=if is_crowd { 50 } else { 1 })?;
        tool.client_names().try_for_each(|name| table.new_name("kind", name, &mut clients))?;
        let shortest = Span(spec.duration.0 / 10_000).max(Span::millis(1));
        table.within("every", tool.every, shortest..=MAX_DURATION)?;
    }
    for (table, workload) in Table::each("workload", &spec.workloads) {
        table.within("clients", workload.clients, 1..=WorkloadSpec::MAX_CLIENTS)?;
        workload.client_names().try_for_each(|name| table.new_name("kind", name, &mut clients))?;
        let problem = format!("the kind {} cannot use gRPC", workload.kind);
        table.require("grpc", !workload.grpc || workload.kind.suits_grpc(), problem)?;
        let is_served = workload.kind != super::WorkloadKind::MessageGroups
            || workload.grpc && workload.clients > 1;
        table.require("kind", is_served, "it needs grpc = true and a second client".to_string())?;
        let shortest = Span(spec.duration.0 / 2000).max(Span::millis(1));
        table.within("every", workload.every, shortest..=MAX_DURATION)?;
        table.within("longest", workload.longest, Span::millis(1)..=Span::secs(24 * 3600))?;
        table.within("retention", workload.retention, Span::secs(1)..=MAX_DURATION)?;
    }
    let problem = format!("there may be {MAX_CLIENTS} clients in all");
    top.require("group", clients.len() <= MAX_CLIENTS, problem)?;
    top.require("fault", spec.faults.len() <= MAX_FAULTS, format!("there may be {MAX_FAULTS}"))?;
    Table::each("fault", &spec.faults)
        .try_for_each(|(table, fault)| check_fault(&table, fault, spec, &clients))
}

fn check_fault(
    table: &Table,
    fault: &Fault,
    spec: &Spec,
    clients: &[String],
) -> Result<(), Mistake> {
    let (kind, end, nodes) = (fault.kind, spec.duration, spec.broker.nodes);
    table.require(
        "kind",
        nodes > 1 || !kind.needs_cluster(),
        "needs a cluster, as with nodes = 3 under [broker]",
    )?;
    let needs_node = matches!(kind, FaultKind::LoseDisk | FaultKind::RemoveNode);
    table.require(
        "node",
        fault.node.is_some() || !needs_node,
        format!("a {kind} fault needs it"),
    )?;
    table.within("node", fault.node, 1..=nodes)?;
    table.within("peer", fault.peer, 1..=nodes)?;
    let isolates = kind == FaultKind::Isolate;
    table.require("at", fault.at < end, format!("must be less than the duration, {end}"))?;
    let restarts_broker = kind.is_outage() && fault.client.is_none();
    let takes_file = kind == FaultKind::BitFlip || fault.after_disk_ops.is_some();
    for (key, given, allowed) in [
        ("client", fault.client.is_some(), kind.can_hit_client()),
        ("node", fault.node.is_some(), !matches!(kind, FaultKind::AddNode | FaultKind::Grow)),
        ("peer", fault.peer.is_some(), isolates),
        ("for", fault.lasts.is_some(), kind.lasts()),
        ("file", fault.file.is_some(), takes_file),
        ("direction", fault.direction.is_some(), kind == FaultKind::Partition || isolates),
        ("by", fault.by.is_some(), kind.needs_amount() || isolates),
        ("threads", fault.threads.is_some(), restarts_broker),
        ("shards", fault.shards.is_some(), restarts_broker && nodes == 1),
    ] {
        table.require(key, allowed || !given, format!("does not apply to this {kind} fault"))?;
    }
    if let Some(client) = &fault.client {
        table.among("client", client, clients)?;
    }
    let problem = format!(r#"a {kind} fault needs it, as in by = "500ms""#);
    table.require("by", fault.by.is_some() || !kind.needs_amount(), problem)?;
    let is_latency = matches!(kind, FaultKind::SlowDisk | FaultKind::SlowNetwork);
    let most = if is_latency { MAX_LATENCY } else { MAX_DURATION };
    table.within(
        "by",
        fault.by,
        if isolates { Span::millis(10) } else { Span::micros(1) }..=most,
    )?;
    table.within("for", fault.lasts, Span::secs(0)..=MAX_DURATION)?;
    table.within("after_disk_ops", fault.after_disk_ops, 1..=u32::MAX)?;
    table.within("threads", fault.threads, 1..=MAX_THREADS)?;
    table.within("shards", fault.shards, 1..=MAX_THREADS)
}
