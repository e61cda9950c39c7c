//! `gantry bench`: the command line of the load generator.

mod chart;
mod client;
mod grpc;
mod page;
mod print;
mod runtimes;
mod standings;
mod targets;
mod trials;
mod width;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use gantry_bench::{Contender, Contest, Host, Observer, Progress, Shape, Workload};
use gantry_core::client::Error;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::page::Page;
use self::standings::Standings;
use crate::name_servers::NameServers;

const EXAMPLES: &str = "\
Each run makes a topic of its own, reads back all that was acknowledged, and deletes the topic.

Examples:
  gantry bench                                as fast as the broker on this machine can go
  gantry bench --shape 64x1 --size 100B
  gantry bench -n mq.example.com:9876 --rate 10000 --duration 1m --json
  gantry bench runtimes                       io_uring or epoll, on this machine?
  gantry bench timers                         many pending, many at once, and how late
  gantry bench lookup --messages 1000000";

/// The command line of `gantry bench`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    kind: Option<Kind>,
    /// Connections x requests in flight on each
    #[arg(long, default_value = "16x64")]
    shape: Shape,
    /// How long to send before measuring
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    warm_up: humantime::Duration,
    /// The brokers' processes on this machine, to report their CPU time per message
    #[arg(long, value_name = "PID,...", value_delimiter = ',')]
    broker_pid: Vec<u32>,
    #[command(flatten)]
    load: LoadArgs,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(Debug, clap::Subcommand)]
enum Kind {
    /// Start Gantry on each runtime and disk back end, and report which to use (about 3 minutes)
    Runtimes(runtimes::Args),
    /// Start Gantry and RocketMQ with SYNC_FLUSH, and compare them
    Compare {
        /// The script that runs RocketMQ, from Gantry's source
        #[arg(long, value_name = "FILE", default_value = "scripts/rocketmq")]
        rocketmq: PathBuf,
        /// How long RocketMQ is loaded before it is measured
        #[arg(long, value_name = "DURATION", default_value = "80s")]
        rocketmq_warm_up: humantime::Duration,
        /// Gantry's runtime, if not its default
        #[arg(long)]
        runtime: Option<String>,
        /// Gantry's disk back end, if not its default
        #[arg(long)]
        disk: Option<String>,
        #[command(flatten)]
        contest: ContestArgs,
    },
    /// Start Gantry, and measure the CPU that a message costs it over gRPC
    Grpc(grpc::Args),
    /// Measure the Rust client, sending and consuming through a running broker
    Client(client::Args),
    /// Start Gantry, and measure its timers
    Timers(trials::TimersArgs),
    /// Start Gantry, fill it, and measure look-ups by key
    Lookup(trials::LookupArgs),
    /// Start Gantry, RocketMQ, Kafka and NATS, and measure Gantry against its targets
    Targets(targets::Args),
    /// Start Gantry, and time each feature at each body size
    Width(width::Args),
}

#[derive(Debug, clap::Args)]
struct LoadArgs {
    /// The size of each message's body
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// The topic's queues under each broker name
    #[arg(long, value_name = "N", default_value_t = 8)]
    queues: u16,
    /// Pace the sends at this many a second. Without it, each reply lets the next send go
    #[arg(long, value_name = "N")]
    rate: Option<u32>,
    /// How long to measure
    #[arg(long, default_value = "5s")]
    duration: humantime::Duration,
    /// End a run early once it has sent this much
    #[arg(long, value_name = "SIZE", default_value = "8GiB")]
    max_bytes: ByteSize,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, clap::Args)]
struct ContestArgs {
    /// Connections x requests in flight on each. Several are separated by commas
    #[arg(long, value_delimiter = ',', default_value = "16x64,64x1")]
    shape: Vec<Shape>,
    /// Make Gantry three nodes, and RocketMQ a SYNC_MASTER with a slave, on the same one core
    #[arg(long)]
    replicated: bool,
    /// How often each run is repeated
    #[arg(long, value_name = "N", default_value_t = 3)]
    rounds: u32,
    /// Where the brokers keep their data meanwhile, which chooses the disk that is measured
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    load: LoadArgs,
}

/// Measures, and prints the figures.
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so its figures say little");
    }
    let text = match args.kind {
        None => one_run(args)?,
        Some(Kind::Runtimes(args)) => runtimes::run(args)?,
        Some(Kind::Grpc(args)) => grpc::run(args)?,
        Some(Kind::Client(args)) => client::run(&args)?,
        Some(Kind::Timers(timers)) => trials::timers(&timers)?,
        Some(Kind::Lookup(lookup)) => trials::lookup(&lookup)?,
        Some(Kind::Targets(args)) => targets::run(&args)?,
        Some(Kind::Width(args)) => width::run(&args)?,
        Some(Kind::Compare { rocketmq, rocketmq_warm_up, runtime, disk, contest }) => {
            let gantry = Contender::Gantry { program: std::env::current_exe()?, runtime, disk };
            let rocketmq = Contender::RocketMq { program: rocketmq, warm_up: *rocketmq_warm_up };
            compare(&contest, gantry, rocketmq)?
        }
    };
    Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
}

fn one_run(args: Args) -> anyhow::Result<String> {
    let workload = args.load.workload(args.shape, *args.warm_up);
    let security = args.name_servers.security()?;
    let report = with_progress(|observer| {
        gantry_bench::measure(
            &args.name_servers.addresses,
            &security,
            &workload,
            &args.broker_pid,
            observer,
        )
    });
    let report = report.map_err(|error| match error.downcast_ref::<Error>() {
        Some(unreachable @ Error::Unreachable { .. }) => {
            args.name_servers.explain(unreachable.clone())
        }
        _ => error,
    })?;
    if args.load.json {
        let json =
            serde_json::json!({ "host": Host::this(), "workload": workload, "report": report });
        return Ok(serde_json::to_string_pretty(&json)?);
    }
    Ok(print::run(&workload, &report))
}

fn compare(args: &ContestArgs, gantry: Contender, rocketmq: Contender) -> anyhow::Result<String> {
    let names = match args.replicated {
        false => ["RocketMQ SYNC_FLUSH", "Gantry"],
        true => ["RocketMQ SYNC_MASTER and slave, SYNC_FLUSH", "Gantry, three nodes"],
    };
    let contest = args.of(names.map(String::from).into_iter().zip([rocketmq, gantry]).collect());
    let results = with_progress(|observer| contest.run(observer))?;
    for entry in &results.entries {
        if let Some(reason) = &entry.refused {
            bail!("{} did not start: {reason}", entry.name);
        }
    }
    if args.load.json {
        return Ok(serde_json::to_string_pretty(&results)?);
    }
    let (mut page, labels) = (Page::new("Comparison"), &names.map(|it| (vec![it], it.into())));
    Standings { results: &results, titles: &["broker"], labels, calls: None }.add_to(&mut page);
    Ok(page.to_text())
}

impl LoadArgs {
    fn workload(&self, shape: Shape, warm_up: Duration) -> Workload {
        Workload {
            shape,
            body_bytes: self.size.as_u64() as usize,
            queues: self.queues,
            pace: self.rate,
            warm_up,
            duration: *self.duration,
            max_bytes: self.max_bytes.as_u64(),
        }
    }
}

impl ContestArgs {
    fn of(&self, contenders: Vec<(String, Contender)>) -> Contest {
        // With no warm-up, a figure includes what a fresh store has to do first.
        let workloads = self.shape.iter().map(|&shape| self.load.workload(shape, Duration::ZERO));
        let (is_replicated, rounds, dir) = (self.replicated, self.rounds, self.dir.clone());
        Contest { contenders, workloads: workloads.collect(), is_replicated, rounds, dir }
    }
}

/// Shows a bar on a terminal. A signal ends the work by an error, so that it cleans up after itself.
fn with_progress<T>(work: impl FnOnce(Observer<'_>) -> anyhow::Result<T>) -> anyhow::Result<T> {
    const STEPS: u64 = 1000;
    let interrupted = Arc::new(AtomicBool::new(false));
    // A second Ctrl-C does not wait.
    signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let bar = ProgressBar::new(STEPS)
        .with_style(ProgressStyle::with_template("{bar:24} {percent:>3}% {elapsed:>3} {wide_msg}")?)
        .with_finish(ProgressFinish::AndClear);
    let check = || {
        ensure!(!interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    };
    let result = work(&|Progress { stage, done }| {
        bar.set_message(stage.to_owned());
        bar.set_position((done * STEPS as f64) as u64);
        check()
    });
    // Ctrl-C also stops the brokers, which the work may have noticed first.
    check().and(result)
}
