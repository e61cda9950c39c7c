//! `gantry bench timers` and `gantry bench lookup`.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use gantry_bench::{Host, Lookup, Timers, Trial};
use serde_json::json;

use super::{print, with_progress};

const MAX_MESSAGES: u64 = 10_000_000_000;

#[derive(Debug, clap::Args)]
pub(super) struct TimersArgs {
    /// What to measure. Several are separated by commas
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "pending,burst,steady")]
    parts: Vec<Part>,
    /// Timers that are hours ahead
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = count())]
    pending: u64,
    /// Timers that are due at one instant
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = count())]
    burst: u64,
    /// Steady timers a second, and sends a second during the burst
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    rate: u32,
    /// How long steady timers are sent
    #[arg(long, default_value = "20s")]
    duration: humantime::Duration,
    /// How far ahead the burst and each steady timer are due
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    delay: humantime::Duration,
    /// The size of each message's body
    #[arg(long, default_value = "256B")]
    size: ByteSize,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// Memory and restart with many timers waiting
    Pending,
    /// How fast timers fire, and the latency of sends meanwhile
    Burst,
    /// How late timers reach a consumer
    Steady,
}

#[derive(Debug, clap::Args)]
pub(super) struct LookupArgs {
    /// Messages to store, each with a key of its own
    #[arg(long, value_name = "N", default_value_t = 20_000_000, value_parser = count())]
    messages: u64,
    /// Keys to look up that are present, and as many that are absent
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = count())]
    keys: u64,
    /// The size of each message's body
    #[arg(long, default_value = "100B")]
    size: ByteSize,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Debug, clap::Args)]
struct CommonArgs {
    /// Where the broker keeps its data meanwhile, which chooses the disk that is measured
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn timers(args: &TimersArgs) -> anyhow::Result<String> {
    let trial = args.common.trial(args.size)?;
    let timers = Timers::new(trial.clone(), args.rate, *args.delay)?;
    let wants = |part| args.parts.contains(&part);
    let (pending, burst, steady) = with_progress(|observer| {
        Ok((
            wants(Part::Pending).then(|| timers.pending(args.pending, observer)).transpose()?,
            wants(Part::Burst).then(|| timers.burst(args.burst, observer)).transpose()?,
            wants(Part::Steady).then(|| timers.steady(*args.duration, observer)).transpose()?,
        ))
    })?;
    if args.common.json {
        return Ok(serde_json::to_string_pretty(&json!({
            "host": Host::this(),
            "trial": trial,
            "pending": pending,
            "burst": burst,
            "steady": steady,
        }))?);
    }
    let parts = [
        pending.as_ref().map(print::pending),
        burst.as_ref().map(print::burst),
        steady.as_ref().map(print::steady),
    ];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

pub(super) fn lookup(args: &LookupArgs) -> anyhow::Result<String> {
    let trial = args.common.trial(args.size)?;
    let lookup = Lookup { trial, messages: args.messages, keys: args.keys };
    let report = with_progress(|observer| lookup.run(observer))?;
    if args.common.json {
        let json = json!({ "host": Host::this(), "trial": lookup.trial, "report": report });
        return Ok(serde_json::to_string_pretty(&json)?);
    }
    Ok(print::lookup(&report))
}

impl CommonArgs {
    fn trial(&self, size: ByteSize) -> anyhow::Result<Trial> {
        let (program, dir) = (std::env::current_exe()?, self.dir.clone());
        Ok(Trial { program, dir, body_bytes: size.as_u64() as usize })
    }
}

pub(super) fn count() -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..=MAX_MESSAGES)
}
