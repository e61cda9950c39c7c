//! `gantry sim`: fault drills, and the search for bugs, without a cluster.

use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, fs, thread};

use anyhow::{Context, bail};
use gantry_sim::{NAMED, Report, Scenario, Summary, Violation};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::Writer;

const EXAMPLES: &str = "\
Examples:
  gantry sim crash --timeline crash.html   One drill, with a picture of it
  gantry sim --seeds 1000                  A thousand random scenarios, on all cores
  gantry sim --seed 42                     One of them again, exactly as it was
  gantry sim rebalance --print > my.toml   A scenario to edit, for gantry sim my.toml";

/// The settings of `gantry sim`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// crash, rebalance, partition, disk-full, failover or a TOML file [default: one drawn from each seed]
    scenario: Option<String>,
    /// The seed, or the first of many [default: a fresh one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run this many seeds
    #[arg(long, value_name = "COUNT", conflicts_with = "one")]
    seeds: Option<NonZero<u64>>,
    /// Run seeds for this long, such as 20m
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "one")]
    #[arg(value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// How many seeds run at once [default: one per core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<u16>>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    one: OneRun,
}

#[derive(Debug, clap::Args)]
#[group(id = "one")]
#[command(next_help_heading = "For one seed")]
struct OneRun {
    /// Write a picture of the run, as one HTML page
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
    /// Keep only the faults with these numbers, such as 2,5, or 0 for none
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    faults: Option<Vec<usize>>,
    /// Print the scenario as TOML instead of running it
    #[arg(long, conflicts_with_all = ["timeline", "json"])]
    print: bool,
    /// Show the broker's log in simulated time: info, debug, or trace for every request
    #[arg(long, value_name = "LEVEL")]
    log: Option<LevelFilter>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let plan = Plan::new(args)?;
    let fresh =
        || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_micros() as u64 % (1 << 40));
    let seed = args.seed.unwrap_or_else(fresh);
    if args.seeds.is_some() || args.time_limit.is_some() {
        let summary = plan.run_many(seed);
        let first = summary.violations.first_key_value();
        return plan.conclude(&summary, first.map(|(&seed, violation)| (seed, violation)));
    }
    let (all, OneRun { timeline, faults, print, log }) = (plan.whole_scenario(seed), &args.one);
    let count = all.faults().len();
    if let Some(number) = faults.iter().flatten().find(|&&number| number > count) {
        bail!("there is no fault {number}: the scenario has {count}");
    }
    let scenario = plan.scenario(seed);
    if *print {
        let text = NAMED.iter().find(|(name, _)| Some(*name) == args.scenario.as_deref());
        let commented = text.filter(|_| faults.is_none()).map(|(_, text)| (*text).into());
        return Ok(write!(io::stdout(), "{}", commented.unwrap_or_else(|| scenario.to_toml()))?);
    }
    let simulate = || match timeline {
        None => Ok(gantry_sim::run(&scenario, seed)),
        Some(path) => draw(&scenario, seed, args.scenario.as_deref().unwrap_or("swarm"), path),
    };
    let report = match log {
        Some(level) => tracing::subscriber::with_default(virtual_log(*level), simulate),
        None => simulate(),
    }?;
    plan.conclude(&report, report.violation.as_ref().map(|violation| (seed, violation)))
}

struct Plan<'a> {
    args: &'a Args,
    /// `None` for the swarm.
    fixed: Option<Scenario>,
}

/// How to see a failure again.
#[derive(Debug, Serialize)]
struct Replay {
    command: String,
    shrunk_command: String,
    shrunk_faults: Vec<String>,
}

impl<'a> Plan<'a> {
    fn new(args: &'a Args) -> anyhow::Result<Self> {
        Ok(Self { args, fixed: args.scenario.as_deref().map(load).transpose()? })
    }

    fn whole_scenario(&self, seed: u64) -> Scenario {
        self.fixed.clone().unwrap_or_else(|| Scenario::from_seed(seed))
    }

    fn scenario(&self, seed: u64) -> Scenario {
        let whole = self.whole_scenario(seed);
        self.args.one.faults.as_ref().map(|kept| whole.with_only_faults(kept)).unwrap_or(whole)
    }

    fn run_many(&self, first: u64) -> Summary {
        let Args { seeds, time_limit, jobs, .. } = *self.args;
        let (count, started) = (seeds.map_or(u64::MAX, NonZero::get), Instant::now());
        let jobs =
            jobs.map_or_else(|| thread::available_parallelism().ok(), |jobs| Some(jobs.into()));
        let template = "{wide_bar} {percent}%, {msg}, {eta} to go";
        let style = ProgressStyle::with_template(template).expect("the template is well-formed");
        let bar =
            ProgressBar::new(time_limit.map_or(count, |limit| limit.as_secs())).with_style(style);
        let (taken, (sender, reports)) = (&AtomicU64::new(0), mpsc::channel());
        let summary = thread::scope(|scope| {
            for sender in vec![sender; jobs.map_or(1, NonZero::get)] {
                scope.spawn(move || {
                    while time_limit.is_none_or(|limit| started.elapsed() < limit) {
                        let index = taken.fetch_add(1, Ordering::Relaxed);
                        let seed = first.wrapping_add(index);
                        if index >= count
                            || sender.send(gantry_sim::run(&self.scenario(seed), seed)).is_err()
                        {
                            break;
                        }
                    }
                });
            }
            let mut failed = 0;
            Summary::of(reports.iter().zip(1..).map(|(report, done): (Report, u64)| {
                failed += u64::from(report.violation.is_some());
                bar.set_message(format!("{done} seeds, {failed} failed"));
                bar.set_position(time_limit.map_or(done, |_| started.elapsed().as_secs()));
                report
            }))
        });
        bar.finish_and_clear();
        summary
    }

    /// Prints the outcome, and for a failure how to replay it.
    fn conclude<T: Serialize + fmt::Display>(
        &self,
        outcome: &T,
        failure: Option<(u64, &Violation)>,
    ) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Json<'a, T> {
            #[serde(flatten)]
            outcome: &'a T,
            replay: Option<Replay>,
        }
        let replay = || failure.map(|(seed, violation)| self.replay(seed, violation));
        let mut out = io::stdout();
        if self.args.json {
            writeln!(
                out,
                "{}",
                serde_json::to_string_pretty(&Json { outcome, replay: replay() })?
            )?;
        } else {
            writeln!(out, "{outcome}")?;
            replay().map(|replay| writeln!(out, "\n{replay}")).transpose()?;
        }
        failure.map_or(Ok(()), |(seed, violation)| bail!("seed {seed} broke {}", violation.rule))
    }

    fn replay(&self, seed: u64, violation: &Violation) -> Replay {
        let whole = self.whole_scenario(seed);
        let mut given: Vec<_> = (1..=whole.faults().len()).collect();
        given.retain(|number| self.args.one.faults.as_ref().is_none_or(|it| it.contains(number)));
        let needed = gantry_sim::shrink(&self.scenario(seed), seed, violation.rule);
        let needed: Vec<_> = needed.iter().map(|place| given[place - 1]).collect();
        let name =
            self.args.scenario.iter().map(|name| shlex::try_quote(name).unwrap_or_default() + " ");
        let base = format!("gantry sim {}--seed {seed}", name.collect::<String>());
        let with = |numbers: &[usize]| {
            let list: Vec<_> = numbers.iter().map(usize::to_string).collect();
            format!("{base} --faults {}", if list.is_empty() { "0".into() } else { list.join(",") })
        };
        Replay {
            command: if self.args.one.faults.is_some() { with(&given) } else { base.clone() },
            shrunk_command: with(&needed),
            shrunk_faults: whole.with_only_faults(&needed).faults().collect(),
        }
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "To replay it:  {}", self.command)?;
        match self.shrunk_faults.len() {
            0 => writeln!(f, "It fails without any fault.")?,
            _ => writeln!(f, "These faults are enough:")?,
        }
        self.shrunk_faults.iter().try_for_each(|fault| writeln!(f, "  {fault}"))?;
        write!(f, "To replay that:  {}", self.shrunk_command)
    }
}

fn load(name: &str) -> anyhow::Result<Scenario> {
    if let Some((_, text)) = NAMED.iter().find(|(known, _)| *known == name) {
        return Ok(Scenario::parse(text)?);
    }
    let names = NAMED.map(|(name, _)| name).join(", ");
    let read = || anyhow::Ok(String::from_utf8(crate::small_file::read(name.as_ref())?)?);
    let text = read()
        .with_context(|| format!("{name:?} is not one of {names}, and cannot be read as a file"))?;
    Scenario::parse(&text).with_context(|| name.to_owned())
}

fn draw(scenario: &Scenario, seed: u64, title: &str, path: &Path) -> anyhow::Result<Report> {
    let (report, page) = gantry_sim::run_with_timeline(scenario, seed, title);
    fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(report)
}

fn virtual_log(level: LevelFilter) -> impl tracing::Subscriber {
    let timer: fn(&mut Writer<'_>) -> fmt::Result =
        |out| write!(out, "{:11.6}", gantry_sim::virtual_time().as_secs_f64());
    let builder = tracing_subscriber::fmt().with_max_level(level).with_timer(timer);
    builder.with_writer(io::stderr).with_ansi(false).with_target(false).finish()
}
