//! What a run consists of. The swarm draws one from a seed, and users write theirs as TOML.

mod broker;
mod cluster;
mod fault;
mod swarm;
mod units;
mod validate;
mod workload;

use serde::{Deserialize, Serialize};

pub(crate) use self::broker::BrokerSpec;
pub(crate) use self::fault::{Direction, Fault, FaultKind, StoreFile};
pub(crate) use self::units::{Size, Span};
pub use self::validate::ScenarioError;
pub(crate) use self::workload::{DeliverySpec, WorkloadKind, WorkloadSpec};

/// The scenarios that come with the simulator, as the files that a user could have written.
pub const NAMED: [(&str, &str); 5] = [
    ("crash", include_str!("../../scenarios/crash.toml")),
    ("rebalance", include_str!("../../scenarios/rebalance.toml")),
    ("partition", include_str!("../../scenarios/partition.toml")),
    ("disk-full", include_str!("../../scenarios/disk-full.toml")),
    ("failover", include_str!("../../scenarios/failover.toml")),
];

/// A broker, its clients and a list of faults.
#[derive(Debug, Clone, PartialEq)]
pub struct Scenario(pub(crate) Spec);

impl Scenario {
    /// The scenario that the swarm picks for a seed.
    pub fn from_seed(seed: u64) -> Self {
        Self(swarm::draw(seed))
    }

    /// Whether the broker is several nodes.
    pub fn is_cluster(&self) -> bool {
        self.0.broker.nodes > 1
    }

    /// Reads the text of a scenario file.
    pub fn parse(text: &str) -> Result<Self, ScenarioError> {
        validate::parse(text).map(Self)
    }

    /// A scenario file that runs exactly as this scenario does.
    pub fn to_toml(&self) -> String {
        toml::to_string(&self.0).expect("every part of a scenario has a form in TOML")
    }

    /// Each fault as a line of text, in the order of their numbers.
    pub fn faults(&self) -> impl ExactSizeIterator<Item = String> {
        self.0.faults.iter().map(|fault| format!("at {}, {fault}", fault.at))
    }

    /// The same scenario with only the faults of these numbers, which count from 1.
    pub fn with_only_faults(&self, numbers: &[usize]) -> Self {
        let numbered = self.0.faults.iter().zip(1..);
        let kept = numbered.filter(|(_, number)| numbers.contains(number));
        Self(Spec { faults: kept.map(|(fault, _)| fault.clone()).collect(), ..self.0.clone() })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    /// For how long producers send. Then every fault ends, and the backlog must drain.
    pub(crate) duration: Span,
    #[serde(default)]
    pub(crate) broker: BrokerSpec,
    #[serde(default)]
    pub(crate) network: NetworkSpec,
    #[serde(default)]
    pub(crate) disk: DiskSpec,
    #[serde(rename = "topic")]
    pub(crate) topics: Vec<TopicSpec>,
    #[serde(rename = "producer", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) producers: Vec<ProducerSpec>,
    #[serde(rename = "group", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) groups: Vec<GroupSpec>,
    #[serde(rename = "tool", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tools: Vec<ToolSpec>,
    #[serde(rename = "workload", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) workloads: Vec<WorkloadSpec>,
    #[serde(rename = "fault", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) faults: Vec<Fault>,
}

impl Spec {
    /// The broker's settings. It checks signatures only if some client makes them.
    pub(crate) fn config(&self) -> gantry_core::Config {
        let has_intruder = self.tools.iter().any(|tool| tool.kind == ToolKind::Intruder);
        let access = has_intruder.then(crate::client::intruder::access).unwrap_or_default();
        gantry_core::Config { access, ..self.broker.config() }
    }

    /// The clients that a fault can name: producers, then consumers, tools and workloads.
    pub(crate) fn client_names(&self) -> impl Iterator<Item = String> {
        let producers = self.producers.iter().map(|producer| producer.name.clone());
        let consumers = self.groups.iter().flat_map(GroupSpec::consumer_names);
        let tools = self.tools.iter().flat_map(ToolSpec::client_names);
        let workers = self.workloads.iter().flat_map(WorkloadSpec::client_names);
        producers.chain(consumers).chain(tools).chain(workers)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NetworkSpec {
    /// One way.
    pub(crate) latency: Span,
    /// What a connection holds in each direction before its writer must wait.
    pub(crate) window: Size,
    pub(crate) split_frames: bool,
}

impl Default for NetworkSpec {
    fn default() -> Self {
        Self { latency: Span::micros(200), window: Size::kib(256), split_frames: true }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DiskSpec {
    /// Of a sync. Other operations take a quarter of it.
    pub(crate) latency: Span,
    pub(crate) capacity: Size,
}

impl Default for DiskSpec {
    fn default() -> Self {
        Self { latency: Span::millis(1), capacity: Size(100 << 30) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TopicSpec {
    pub(crate) name: String,
    /// Without it, the first send creates the topic.
    pub(crate) queues: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProducerSpec {
    pub(crate) name: String,
    pub(crate) topic: String,
    /// Messages a second.
    pub(crate) rate: u32,
    /// How many are sent at the same instant.
    #[serde(default = "one")]
    pub(crate) burst: u32,
    #[serde(default = "ProducerSpec::usual_size")]
    pub(crate) size: Size,
    /// With it, sizes vary from `size` up to this.
    pub(crate) max_size: Option<Size>,
    /// Each message gets one of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tags: Vec<String>,
    /// With it, each message has one of this many keys, which chooses its queue.
    pub(crate) keys: Option<u32>,
    #[serde(default)]
    pub(crate) habits: Habits,
}

impl ProducerSpec {
    fn usual_size() -> Size {
        Size(256)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GroupSpec {
    pub(crate) name: String,
    pub(crate) topic: String,
    #[serde(default = "one")]
    pub(crate) consumers: u32,
    #[serde(default)]
    pub(crate) mode: Mode,
    /// The tags that it subscribes to. Without any, all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tags: Vec<String>,
    /// How long the application takes over a message.
    #[serde(default)]
    pub(crate) processing: Span,
    #[serde(default)]
    pub(crate) strategy: Strategy,
    #[serde(default)]
    pub(crate) habits: Habits,
}

impl GroupSpec {
    pub(crate) fn consumer_names(&self) -> impl Iterator<Item = String> {
        (1..=self.consumers).map(|number| format!("{}-{number}", self.name))
    }
}

/// How a group's members divide the messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Mode {
    #[default]
    Concurrent,
    /// One message of a queue at a time, under the broker's lock.
    Ordered,
    /// Every member gets every message.
    Broadcast,
}

/// How queues are shared out among a group's members.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Strategy {
    #[default]
    Average,
    Circle,
    ConsistentHash,
}

/// Whose timers and reactions a client has.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Habits {
    /// Those of RocketMQ's clients: stale routes, commits every 5 s, slow rebalancing.
    #[default]
    Stock,
    /// Those of Gantry's own client.
    Prompt,
}

/// A client that speaks the protocol directly, for what producers and consumers never do.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToolSpec {
    pub(crate) kind: ToolKind,
    pub(crate) every: Span,
    #[serde(default = "one")]
    pub(crate) clients: u32,
}

impl ToolSpec {
    pub(crate) fn client_names(&self) -> impl Iterator<Item = String> {
        (1..=self.clients).map(|number| match number {
            1 => self.kind.to_string(),
            _ => format!("{}-{number}", self.kind),
        })
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum ToolKind {
    /// Adds queues, and creates, uses and deletes a topic and a group of its own.
    Admin,
    /// Pulls from anywhere in a queue, with filters, and seeks by time.
    Browser,
    /// Sends batches, oneway messages and binary headers.
    Batcher,
    /// Sends far more at once than the broker's buffers hold.
    Flood,
    /// Asks for a lot, and reads it late.
    SlowReader,
    /// Competes for queue locks under several client ids.
    Locker,
    /// Sends malformed frames and requests.
    Garbage,
    /// Adds queues to a topic of its own and resets its group, and checks each key's order.
    Grower,
    /// Does as the others do, as a user who may not, or with a wrong secret.
    Intruder,
}

fn one() -> u32 {
    1
}
