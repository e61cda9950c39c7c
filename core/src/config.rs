//! What a broker is told at start, with the defaults and the reasons for them.

use std::net::IpAddr;
use std::time::Duration;

pub(crate) use self::cluster::MAX_CLUSTER_SHARDS;
pub use self::cluster::{BROKER_PORT_STEP, CLUSTER_BROKERS, CLUSTER_SIZES, Cluster};
use crate::access::Access;
use crate::disk::BLOCK_BYTES;

mod cluster;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Java clients drop a connection on a larger frame, so none is sent or accepted.
pub const MAX_FRAME_BYTES: usize = 16 * MIB;

/// The highest [`Limits::message_bytes`]: a frame less the header, topic and properties around it.
pub const MAX_MESSAGE_BYTES: usize = MAX_FRAME_BYTES - 256 * KIB;

/// A message's locator has eight bits for its shard.
pub const MAX_SHARDS: u16 = 256;

/// Shards share one device, where more than a few logs only split the group commit.
pub(crate) const MAX_DEFAULT_SHARDS: u16 = 4;

/// Read or write queues of one topic.
pub const MAX_QUEUES: u16 = 1024;

/// The longest that a message may wait, or stay invisible.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(366 * 24 * 3600);

/// A broker's settings. All its workers get the same.
#[derive(Debug, Clone)]
pub struct Config {
    /// The cluster's name in routes.
    pub cluster_name: String,
    /// The broker's name in routes, or the first of a cluster's [names](Self::broker_names).
    pub broker_name: String,
    /// The port that the broker listens on, for the routes that the name server gives.
    pub broker_port: u16,
    /// The port of the HTTP API, if something serves one. The name server tells it to tools.
    pub http_port: Option<u16>,
    /// The address in routes. Without it, each client gets the one on which it reached us.
    pub advertise: Option<Advertise>,
    /// Set if the node is one of several.
    pub cluster: Option<Cluster>,
    /// Whether it tells other name servers its topics, and so whoever asks for them.
    pub registers_elsewhere: bool,
    /// How many workers there are.
    pub workers: u16,
    /// How many shards the store has. Without it, as many as it had, or for a new store one per
    /// worker, up to 4.
    pub shards: Option<u16>,
    /// When a send is acknowledged.
    pub flush: Flush,
    /// How long a message is kept after nobody is owed it.
    pub retention: Duration,
    /// How much the store may fill. Without it, 80% of what was free when the store was made.
    pub disk_budget_bytes: Option<u64>,
    /// What happens at the budget.
    pub when_full: WhenFull,
    /// Whether a send creates its topic.
    pub auto_create_topics: bool,
    /// Whether a consumer creates its group.
    pub auto_create_groups: bool,
    /// Who may come in.
    pub access: Access,
    /// Delays, transactions and dead letters.
    pub delivery: Delivery,
    /// What clients may ask for.
    pub limits: Limits,
    /// The sizes of files, buffers and caches.
    pub sizes: Sizes,
}

/// The broker's address as clients should use it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Advertise {
    /// A name or an address, as it goes into routes.
    pub host: String,
    /// What `host` resolves to. Message ids have room only for an address.
    pub ip: IpAddr,
    /// The broker's port on that host.
    pub port: u16,
}

/// When a send is acknowledged.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Flush {
    /// Once it is synced to disk.
    Sync,
    /// Once the kernel has it. A power cut can take back the last half second.
    Async,
}

/// What happens when the store reaches its budget.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum WhenFull {
    /// Refuse sends until retention frees space.
    Refuse,
    /// Delete the oldest messages, read or not.
    DropOldest,
}

/// Delays, transactions and dead letters.
#[derive(Debug, Clone)]
pub struct Delivery {
    /// The delay of each level, from level 1 on. Retries start at level 3.
    pub delay_levels: Vec<Duration>,
    /// How long a transaction may stay undecided before its producers are asked.
    pub transaction_timeout: Duration,
    /// How long until they are asked again.
    pub transaction_check_interval: Duration,
    /// How often they are asked. After that the transaction is kept, undecided.
    pub transaction_checks: u32,
    /// How long dead letters are kept, if that is longer than other messages are.
    pub dead_letter_retention: Duration,
}

impl Delivery {
    /// The delay of a level, or of the nearest that there is.
    pub fn delay_of_level(&self, level: i32) -> Duration {
        self.delay_levels[(level.max(1) as usize).min(self.delay_levels.len()) - 1]
    }
}

impl Default for Delivery {
    fn default() -> Self {
        let minutes = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 30, 60, 120].map(|minutes| 60 * minutes);
        Self {
            delay_levels: [1, 5, 10, 30]
                .into_iter()
                .chain(minutes)
                .map(Duration::from_secs)
                .collect(),
            transaction_timeout: Duration::from_secs(6),
            transaction_check_interval: Duration::from_secs(30),
            transaction_checks: 15,
            dead_letter_retention: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

/// What clients may ask for. Past a limit they get a refusal that names it.
#[derive(Debug, Clone)]
pub struct Limits {
    /// A message's body, or all of a batch.
    pub message_bytes: usize,
    /// Open connections, shared evenly among the workers.
    pub connections: usize,
    /// Pulls that wait for a message, shared evenly among the workers.
    pub held_pulls: usize,
    /// Topics, those for retries included.
    pub topics: usize,
    /// Consumer groups.
    pub groups: usize,
}

/// The sizes of files, buffers and caches. Small ones make rare paths routine in the simulator.
#[derive(Debug, Clone)]
pub struct Sizes {
    /// A shard's first segment. Each next one doubles.
    pub first_segment_bytes: usize,
    /// The largest segment, and so about the most that a restart reads per shard.
    pub segment_bytes: usize,
    /// A log entry, unless one send is larger.
    pub entry_bytes: usize,
    /// Recent log entries kept in memory, shared evenly among the shards.
    pub tail_cache_bytes: usize,
    /// Pages of sealed indexes kept in memory, shared evenly among the shards. As much again holds
    /// what cold reads have brought of other queues.
    pub index_cache_bytes: usize,
    /// Sends that one worker has accepted and not yet answered. Past it, sockets are paused.
    pub pending_send_bytes: usize,
    /// Large frames that one worker is still receiving. Past it, further ones wait their turn.
    pub partial_frame_bytes: usize,
    /// Replies that one connection has not taken yet. Past it, its requests wait.
    pub unsent_bytes: usize,
    /// Disk that each shard holds back, so that offsets can be committed when others fill the disk.
    pub reserve_bytes: usize,
    /// Sends are refused when the file system has less than this left.
    pub free_floor_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster_name: "DefaultCluster".into(),
            broker_name: "broker-a".into(),
            broker_port: 10911,
            http_port: None,
            advertise: None,
            cluster: None,
            registers_elsewhere: false,
            workers: 1,
            shards: None,
            flush: Flush::Sync,
            retention: Duration::from_secs(72 * 3600),
            disk_budget_bytes: None,
            when_full: WhenFull::Refuse,
            auto_create_topics: true,
            auto_create_groups: true,
            access: Access::default(),
            delivery: Delivery::default(),
            limits: Limits::default(),
            sizes: Sizes::default(),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: 4 * MIB,
            connections: 65_536,
            held_pulls: 262_144,
            topics: 200_000,
            groups: 100_000,
        }
    }
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            first_segment_bytes: MIB,
            segment_bytes: 128 * MIB,
            entry_bytes: MIB,
            tail_cache_bytes: 32 * MIB,
            index_cache_bytes: 8 * MIB,
            pending_send_bytes: 16 * MIB,
            partial_frame_bytes: 32 * MIB,
            unsent_bytes: 4 * MIB,
            reserve_bytes: 2 * MIB,
            free_floor_bytes: 32 * MIB,
        }
    }
}

/// A setting that no broker could run with.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidConfig(String);

impl Config {
    /// The names that a cluster has, in order: after `broker-a` comes `broker-b`, and after `orders`
    /// comes `orders-2`.
    pub fn broker_names(&self) -> impl Iterator<Item = String> {
        (0..CLUSTER_BROKERS).map(|place| match self.broker_name.as_bytes() {
            _ if place == 0 => self.broker_name.clone(),
            [stem @ .., b'-', letter @ b'a'..=b'x'] => {
                format!("{}-{}", &self.broker_name[..stem.len()], char::from(letter + place))
            }
            _ => format!("{}-{}", self.broker_name, place + 1),
        })
    }

    /// Checks the settings against each other and against what the formats can hold.
    pub fn validate(&self) -> Result<(), InvalidConfig> {
        let require = |holds: bool, rule: String| holds.then_some(()).ok_or(InvalidConfig(rule));
        for (what, name) in [("cluster", &self.cluster_name), ("broker", &self.broker_name)] {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
            require(
                (1..=100).contains(&name.len()) && name.bytes().all(plain),
                format!("the {what} name {name:?} must be 1 to 100 letters, digits, _, - or ."),
            )?;
        }
        if let Some(cluster) = &self.cluster {
            cluster.problem().map_or(Ok(()), |problem| Err(InvalidConfig(problem)))?;
            require(self.flush == Flush::Sync, "a cluster always syncs: a replica that forgot what it acknowledged could lose it for all".into())?;
            let last_port =
                self.broker_port.checked_add(BROKER_PORT_STEP * u16::from(CLUSTER_BROKERS));
            require(
                self.broker_port > 2 && last_port.is_some(),
                "a cluster needs a fixed broker port, with room for two more above it".into(),
            )?;
        }
        require(self.workers > 0, "there must be at least one thread".into())?;
        require(
            self.shards.is_none_or(|shards| (1..=MAX_SHARDS).contains(&shards)),
            format!("there must be 1 to {MAX_SHARDS} shards"),
        )?;
        require(
            (1..=MAX_MESSAGE_BYTES).contains(&self.limits.message_bytes),
            format!("the message size must be 1 to {MAX_MESSAGE_BYTES} bytes, to fit a frame"),
        )?;
        require(!self.retention.is_zero(), "the retention must be longer than zero".into())?;
        let Delivery { delay_levels, transaction_check_interval, transaction_checks, .. } =
            &self.delivery;
        require(
            !delay_levels.is_empty() && delay_levels.iter().all(|delay| *delay <= MAX_DELAY),
            "there must be at least one delay level, and none over a year".into(),
        )?;
        require(
            !transaction_check_interval.is_zero() && *transaction_checks > 0,
            "transactions must be checked at least once, at an interval longer than zero".into(),
        )?;
        let Sizes { first_segment_bytes, segment_bytes, entry_bytes, reserve_bytes, .. } =
            self.sizes;
        require(
            [first_segment_bytes, segment_bytes, entry_bytes, reserve_bytes].iter().all(|bytes| {
                (BLOCK_BYTES..=1024 * MIB).contains(bytes) && bytes.is_multiple_of(BLOCK_BYTES)
            }),
            "segments, entries and the reserve must be multiples of 4 KiB, up to 1 GiB".into(),
        )
    }
}

/// Reads a length of time as people type it, such as `10s`, `72h` or `1h 30min`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    /// As good as for ever, and far from overflowing a count of milliseconds.
    const MAX_SPAN: Duration = Duration::from_hours(1000 * 8766);

    // To humantime `30M` is thirty months, which whoever types it is unlikely to mean.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M is ambiguous: write min or months");
    }
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(span) if span < Duration::from_millis(1) => Err("it must be at least 1ms"),
        Ok(span) if span > MAX_SPAN => Err("it must be at most 1000 years"),
        Ok(span) => Ok(span),
        Err(_) => Err("expected a duration such as 10s, 30min, 72h or 7d"),
    }
}
