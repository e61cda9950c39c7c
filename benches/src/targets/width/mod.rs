//! Each feature through each interface at each body size, to find the worst gap.

mod commands;
mod grpc;
mod library;
mod remoting;

use std::fs;
use std::time::Instant;

use clap::ValueEnum;
use gantry_client::{Security, Trust, client_config, random_seed};
use gantry_core::access::{ADMINISTRATOR, Credentials};
use serde::Serialize;
use tempfile::NamedTempFile;

use super::features::cost;
use super::node::launch;
use super::work::{PIPELINED, Work};
use super::{Figures, Plan, Side};
use crate::Observer;
use crate::broker::{Broker, on_core, require_space, two_cores};
use crate::host::CpuMeter;

/// A cell has the plan's number of messages, but fewer if they are larger than this on average.
const FULL_COUNT_BYTES: u64 = 2560;

/// As stock producers and a broker's defaults allow.
const BATCH_MESSAGES: usize = 32;
const BATCH_BYTES: usize = 4 << 20;
const ITEM_OVERHEAD_BYTES: usize = 128;

const PASSES_ALL: &str = "absent IS NULL";

/// How a client reaches the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Interface {
    /// The frames of RocketMQ's classic clients
    Remoting,
    /// The calls of RocketMQ 5's clients
    Grpc,
    /// The Rust client, on tokio
    Rust,
    /// Gantry's commands, with a process for each
    Cli,
}

/// Something that clients do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    /// Plain sends
    Send,
    /// The same over TLS
    Tls,
    /// The same, signed
    Acl,
    /// Sends of up to 32 messages a request
    Batch,
    /// Delayed messages
    Timer,
    /// Half messages, each with its commit
    Transaction,
    /// Messages that fail once
    Retry,
    /// Pulls
    Pull,
    /// The same through a filter that passes everything
    Sql92,
    /// Pops, with an acknowledgement for each message
    Pop,
    /// Consuming in order
    Ordered,
    /// Look-ups by message id or key
    Lookup,
    /// Questions about a topic
    Admin,
    /// Pages of 50 messages from the console's API
    Console,
}

impl Interface {
    /// The features that it has.
    pub fn features(self) -> Vec<Feature> {
        use Feature::*;
        let absent: &[_] = match self {
            Self::Remoting | Self::Rust => &[Console],
            Self::Grpc => &[Pull, Lookup, Console],
            Self::Cli => &[Batch, Sql92, Pop],
        };
        Feature::value_variants().iter().copied().filter(|it| !absent.contains(it)).collect()
    }
}

/// One feature through one interface at one size.
#[derive(Debug, Clone, Serialize)]
pub struct Cell {
    /// The interface.
    pub interface: Interface,
    /// The feature.
    pub feature: Feature,
    /// The length of each body.
    pub body_bytes: usize,
    /// With `rate` and `cpu_us`. Empty if it failed, or if no batch holds such a body.
    pub figures: Figures,
    /// Why it failed.
    pub error: Option<String>,
}

/// A fresh Gantry, and what a client needs for the feature.
struct Served {
    broker: Broker,
    security: Security,
    secret_file: Option<NamedTempFile>,
}

impl Plan {
    /// Measures one of an interface's [features](Interface::features) on a fresh Gantry.
    pub fn cell(
        &self,
        interface: Interface,
        feature: Feature,
        observer: Observer<'_>,
    ) -> anyhow::Result<Cell> {
        anyhow::ensure!(
            interface.features().contains(&feature),
            "{interface:?} has no {feature:?}"
        );
        Work { plan: self, observer }.sends(PIPELINED, self.duration).validate()?;
        let (body_bytes, bytes) = (self.body_bytes, self.messages * FULL_COUNT_BYTES);
        require_space(&self.dir, 8 * bytes)?;
        let messages = self.messages.min(bytes.div_ceil(body_bytes as u64));
        let work = Work { plan: &Plan { messages, ..self.clone() }, observer };
        let (broker_core, load_core) = two_cores()?;
        let result = on_core(load_core, || {
            if feature == Feature::Batch && work.batch_messages() == 0 {
                return Ok(Figures::new());
            }
            let (mut plan, mut security, mut secret_file) =
                (self.clone(), Security::default(), None);
            if feature == Feature::Tls {
                // The broker is this program's own child, and has made its certificate itself.
                security.tls = Some(client_config(Trust::Anyone, None)?);
            } else if feature == Feature::Acl {
                let file = secret_file.insert(NamedTempFile::new()?);
                let secret = format!("{:032x}", random_seed());
                fs::write(&file, &secret)?;
                let (user, secret) = (ADMINISTRATOR.into(), secret.as_str().into());
                security.credentials = Some(Credentials { user, secret });
                plan.serve_flags.push(format!("--admin-secret-file={}", file.path().display()));
            }
            let broker = launch(&plan, Side::Gantry, [broker_core; 2], observer)?;
            let served = Served { broker, security, secret_file };
            match interface {
                Interface::Remoting => work.by_remoting(feature, served),
                Interface::Grpc => work.by_grpc(feature, &served),
                Interface::Rust => work.by_library(feature, &served),
                Interface::Cli => work.by_commands(feature, &served),
            }
        });
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        Ok(Cell { interface, feature, body_bytes, figures: result.unwrap_or_default(), error })
    }
}

impl Work<'_> {
    fn batch_messages(self) -> usize {
        BATCH_MESSAGES.min(BATCH_BYTES / (self.plan.body_bytes + ITEM_OVERHEAD_BYTES))
    }
}

/// The broker's CPU time and the time on the clock, from some moment on.
struct Stopwatch(CpuMeter, Instant);

impl Stopwatch {
    fn start(broker: &Broker) -> anyhow::Result<Self> {
        Ok(Self(CpuMeter::start(broker.pids()[0])?, Instant::now()))
    }

    fn stop(self, messages: u64) -> anyhow::Result<Figures> {
        Ok(cost(messages, self.0.spent()?, messages as f64 / self.1.elapsed().as_secs_f64()))
    }
}

/// The figures of `work`, which says how many messages it has handled.
fn timed(broker: &Broker, work: impl FnOnce() -> anyhow::Result<u64>) -> anyhow::Result<Figures> {
    let watch = Stopwatch::start(broker)?;
    watch.stop(work()?)
}
