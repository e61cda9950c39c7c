//! The settings of `gantry serve`. Each is declared once, here, and is then a flag, a `GANTRY_*`
//! variable and a key of the configuration file.

use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::thread;

use anyhow::ensure;
use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{ArgAction, ValueEnum, value_parser};
use gantry_core::client::Address;
use gantry_core::config::{
    Config, Delivery, Flush, Limits, MAX_MESSAGE_BYTES, MAX_SHARDS, Sizes, WhenFull,
};
use gantry_runtime::GrpcPort;

pub(crate) use self::layers::Layers;
use self::security::Security;
use self::values::{Size, Span, Spans};

pub(crate) use self::values::Endpoint;

mod broker_conf;
mod cluster;
mod file;
mod layers;
mod security;
#[cfg(test)]
mod tests;
mod values;

/// As many cores as an affinity mask can name.
const MAX_THREADS: u16 = 1024;

/// That of RocketMQ's proxy.
const DEFAULT_GRPC_PORT: u16 = 8081;

static DEFAULT: LazyLock<Config> = LazyLock::new(Config::default);

const NETWORK: &str = "Network";
const STORAGE: &str = "Storage";
const RUNTIME: &str = "Runtime";
const BROKER: &str = "Broker";
const DELIVERY: &str = "Delivery";
const LIMITS: &str = "Limits";

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// What there is to say about the file, once the log that the settings describe has been set up.
    #[arg(skip)]
    pub(crate) notes: Vec<String>,
    /// The address to listen on. Any but loopback needs --admin-secret-file or --allow-anonymous
    #[arg(long, help_heading = NETWORK)]
    #[arg(value_name = "IP", default_value = "127.0.0.1")]
    pub(crate) listen: IpAddr,

    /// The broker's address in routes. By default, the one on which each client reached it
    #[arg(long, help_heading = NETWORK, value_name = "HOST[:PORT]")]
    advertise: Option<Endpoint>,

    /// Refuse to start without --advertise. The container image sets this
    #[arg(long, help_heading = NETWORK)]
    #[arg(value_name = "BOOL", default_value = "false", default_missing_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, value_parser = BoolishValueParser::new())]
    require_advertise: bool,

    /// The name server's port, or 0 for any free one
    #[arg(long, help_heading = NETWORK)]
    #[arg(value_name = "PORT", default_value = "9876")]
    pub(crate) namesrv_port: u16,

    /// The broker's port, or 0 for any free one. A fixed port's VIP channel is two below it
    #[arg(long, help_heading = NETWORK)]
    #[arg(value_name = "PORT", default_value_t = DEFAULT.broker_port)]
    broker_port: u16,

    /// The port for gRPC clients, or 0 for any free one. By default 8081, or any if that is taken or the broker's port is 0
    #[arg(long, help_heading = NETWORK, value_name = "PORT")]
    grpc_port: Option<u16>,

    /// The port of the console, the HTTP API and /metrics, or 0 for any free one. By default 9877 if
    /// that is free and the name server has 9876, and otherwise any free one
    #[arg(long, help_heading = NETWORK, value_name = "PORT")]
    pub(crate) http_port: Option<u16>,

    /// The names that it answers to, joined by commas, besides IP addresses, localhost and --advertise
    #[arg(long, help_heading = NETWORK, value_name = "NAMES", value_parser = values::host_names)]
    // The full path keeps clap from taking this for a repeated option.
    pub(crate) http_hosts: Option<std::vec::Vec<String>>,

    /// RocketMQ's name servers, separated by ";", in whose routes the broker also appears
    #[arg(long, help_heading = NETWORK, value_name = "HOST:PORT")]
    #[arg(value_parser = gantry_core::client::parse_addresses)]
    pub(crate) register_with: Option<std::vec::Vec<Address>>,

    #[command(flatten)]
    pub(crate) security: Security,

    /// Where messages are kept. Made if it is missing
    #[arg(long, help_heading = STORAGE)]
    #[arg(value_name = "DIR", default_value = "gantry-data")]
    pub(crate) data_dir: PathBuf,

    /// When a send is acknowledged: once on disk (sync), or once the kernel has it (async)
    #[arg(long, help_heading = STORAGE)]
    #[arg(value_name = "sync|async", default_value_t = DEFAULT.flush)]
    #[arg(value_parser = values::one_of([Flush::Sync, Flush::Async]))]
    flush: Flush,

    /// How long a message is kept after nobody is owed it
    #[arg(long, help_heading = STORAGE)]
    #[arg(value_name = "DURATION", default_value_t = Span(DEFAULT.retention))]
    pub(crate) retention: Span,

    /// How much the store may fill. By default, 80% of what was free when it was made
    #[arg(long, help_heading = STORAGE, value_name = "SIZE")]
    #[arg(value_parser = Size::within(1..=u64::MAX))]
    disk_budget: Option<Size>,

    /// What happens at the budget: refuse sends, or delete the oldest messages, read or not
    #[arg(long, help_heading = STORAGE)]
    #[arg(value_name = "refuse|drop-oldest", default_value_t = DEFAULT.when_full)]
    #[arg(value_parser = values::one_of([WhenFull::Refuse, WhenFull::DropOldest]))]
    when_full: WhenFull,

    /// How many logs the store has; can only grow. By default, one per thread at creation, up to 4
    #[arg(long, help_heading = STORAGE, value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u16>,

    /// Memory for recent messages, which consumers then get without a disk read
    #[arg(long, help_heading = STORAGE)]
    #[arg(value_name = "SIZE", default_value_t = Size(DEFAULT.sizes.tail_cache_bytes as u64))]
    #[arg(value_parser = Size::within(1..=usize::MAX as u64))]
    cache_size: Size,

    /// The async runtime
    #[arg(long, help_heading = RUNTIME, ignore_case = true)]
    #[arg(value_name = "tokio|smol|glommio", default_value = "tokio")]
    pub(crate) runtime: RuntimeName,

    /// How disk work is done. By default uring, or threads where io_uring is refused
    #[arg(long, help_heading = RUNTIME, ignore_case = true)]
    #[arg(value_name = "uring|threads")]
    pub(crate) disk: Option<DiskName>,

    /// How many workers there are. By default, one for each core that the process may use
    #[arg(long, help_heading = RUNTIME, value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..=i64::from(MAX_THREADS)))]
    threads: Option<u16>,

    /// Keep each worker on one core. By default, true if there are as many workers as cores
    #[arg(long, help_heading = RUNTIME, value_name = "BOOL")]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub(crate) pin_threads: Option<bool>,

    /// How the log on standard error is written: for people, or as one JSON object a line
    #[arg(long, help_heading = RUNTIME, ignore_case = true)]
    #[arg(value_name = "text|json", default_value = "text")]
    pub(crate) log_format: LogFormat,

    #[command(flatten)]
    cluster: cluster::ClusterSettings,

    /// The cluster's name in routes
    #[arg(long, help_heading = BROKER, value_parser = values::name)]
    #[arg(value_name = "NAME", default_value_t = DEFAULT.cluster_name.clone())]
    cluster_name: String,

    /// The broker's name in routes. A cluster also has the two that follow it
    #[arg(long, help_heading = BROKER, value_parser = values::name)]
    #[arg(value_name = "NAME", default_value_t = DEFAULT.broker_name.clone())]
    broker_name: String,

    /// Whether a send creates its topic
    #[arg(long, help_heading = BROKER, value_name = "BOOL")]
    #[arg(default_value_t = DEFAULT.auto_create_topics, default_missing_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, value_parser = BoolishValueParser::new())]
    auto_create_topics: bool,

    /// Whether a consumer creates its group
    #[arg(long, help_heading = BROKER, value_name = "BOOL")]
    #[arg(default_value_t = DEFAULT.auto_create_groups, default_missing_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, value_parser = BoolishValueParser::new())]
    auto_create_groups: bool,

    /// The delay of each level, from level 1 on. Retries start at level 3
    #[arg(long, help_heading = DELIVERY)]
    #[arg(value_name = "DURATIONS", default_value_t = Spans(DEFAULT.delivery.delay_levels.clone()))]
    delay_levels: Spans,

    /// How long a transaction may stay undecided before its producers are asked
    #[arg(long, help_heading = DELIVERY)]
    #[arg(value_name = "DURATION", default_value_t = Span(DEFAULT.delivery.transaction_timeout))]
    transaction_timeout: Span,

    /// How long until they are asked again
    #[arg(long, help_heading = DELIVERY)]
    #[arg(value_name = "DURATION")]
    #[arg(default_value_t = Span(DEFAULT.delivery.transaction_check_interval))]
    transaction_check_interval: Span,

    /// How often they are asked. After that the transaction is kept, undecided
    #[arg(long, help_heading = DELIVERY, value_name = "N")]
    #[arg(default_value_t = DEFAULT.delivery.transaction_checks)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    transaction_checks: u32,

    /// How long dead letters are kept, if that is longer than the retention
    #[arg(long, help_heading = DELIVERY)]
    #[arg(value_name = "DURATION", default_value_t = Span(DEFAULT.delivery.dead_letter_retention))]
    dead_letter_retention: Span,

    /// The largest message body or batch, up to 15.75MiB
    #[arg(long, help_heading = LIMITS)]
    #[arg(value_name = "SIZE", default_value_t = Size(DEFAULT.limits.message_bytes as u64))]
    #[arg(value_parser = Size::within(1..=MAX_MESSAGE_BYTES as u64))]
    max_message_size: Size,

    /// The most open connections
    #[arg(long, help_heading = LIMITS, value_parser = count())]
    #[arg(value_name = "N", default_value_t = DEFAULT.limits.connections)]
    max_connections: usize,

    /// The most pulls that wait for a message
    #[arg(long, help_heading = LIMITS, value_parser = count())]
    #[arg(value_name = "N", default_value_t = DEFAULT.limits.held_pulls)]
    max_held_pulls: usize,

    /// The most topics, those for retries included
    #[arg(long, help_heading = LIMITS, value_parser = count())]
    #[arg(value_name = "N", default_value_t = DEFAULT.limits.topics)]
    max_topics: usize,

    /// The most consumer groups
    #[arg(long, help_heading = LIMITS, value_parser = count())]
    #[arg(value_name = "N", default_value_t = DEFAULT.limits.groups)]
    max_groups: usize,
}

fn count() -> RangedU64ValueParser<usize> {
    (1..=u64::from(u32::MAX)).into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum RuntimeName {
    Tokio,
    Smol,
    Glommio,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum DiskName {
    Uring,
    Threads,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl Settings {
    /// Without the setting, a second broker on the machine starts too.
    pub(crate) fn grpc_port(&self) -> GrpcPort {
        match self.grpc_port {
            Some(port) => GrpcPort::Fixed(port),
            None if self.broker_port == 0 => GrpcPort::Fixed(0),
            None => GrpcPort::Preferred(DEFAULT_GRPC_PORT),
        }
    }

    /// Checks the settings against each other, and gives the core its share of them.
    pub(crate) fn core_config(&self) -> anyhow::Result<Config> {
        ensure!(
            self.register_with.is_none()
                || self.advertise.is_some()
                || !self.listen.is_unspecified(),
            "--register-with needs --advertise, the address on which clients reach this machine"
        );
        ensure!(
            self.advertise.is_some() || !self.require_advertise,
            "a container cannot know the address on which clients reach it; give that as \
             --advertise HOST or GANTRY_ADVERTISE, along with --admin-secret-file FILE to ask \
             clients for credentials, or --allow-anonymous if the network is trusted"
        );
        let advertise = self.advertise.as_ref().map(|endpoint| endpoint.resolve(self.broker_port));
        let access = self.security.access(self.listen)?;
        Ok(Config {
            cluster: self.cluster.resolve(self.listen, self.broker_port, &access)?,
            cluster_name: self.cluster_name.clone(),
            broker_name: self.broker_name.clone(),
            broker_port: self.broker_port,
            http_port: None,
            advertise: advertise.transpose()?,
            registers_elsewhere: self.register_with.is_some(),
            workers: self.threads.unwrap_or_else(usable_cores),
            shards: self.shards,
            flush: self.flush,
            retention: self.retention.0,
            disk_budget_bytes: self.disk_budget.map(|size| size.0),
            when_full: self.when_full,
            auto_create_topics: self.auto_create_topics,
            auto_create_groups: self.auto_create_groups,
            access,
            delivery: Delivery {
                delay_levels: self.delay_levels.0.clone(),
                transaction_timeout: self.transaction_timeout.0,
                transaction_check_interval: self.transaction_check_interval.0,
                transaction_checks: self.transaction_checks,
                dead_letter_retention: self.dead_letter_retention.0,
            },
            limits: Limits {
                message_bytes: self.max_message_size.0.try_into()?,
                connections: self.max_connections,
                held_pulls: self.max_held_pulls,
                topics: self.max_topics,
                groups: self.max_groups,
            },
            sizes: Sizes { tail_cache_bytes: self.cache_size.0.try_into()?, ..Sizes::default() },
        })
    }
}

/// Counts the affinity mask and a container's CPU quota.
fn usable_cores() -> u16 {
    let cores = thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    NonZeroU16::try_from(cores).map_or(MAX_THREADS, |cores| cores.get().min(MAX_THREADS))
}
