//! `gantry bench targets`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use bytesize::ByteSize;
use clap::ValueEnum;
use gantry_bench::Host;
use gantry_bench::targets::{Bound, Outcome, Plan, Row, Side, Term};
use serde::Serialize;
use serde_json::json;

use super::chart::{Bar, Chart, Unit};
use super::page::Page;
use super::trials::count;
use super::with_progress;

const TITLE: &str = "Gantry against its targets";

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// What to measure, separated by commas. By default, everything
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    rows: Vec<Row>,
    /// The other brokers that take part in the rows that need them. By default, all
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    peers: Vec<Side>,
    /// Start no other broker
    #[arg(long, conflicts_with = "peers")]
    gantry_only: bool,
    /// How many turns each broker has in a row
    #[arg(long, value_name = "N", default_value_t = 3)]
    rounds: u32,
    /// How long a turn sends. By default 10s, or 60s with --recycle
    #[arg(long)]
    duration: Option<humantime::Duration>,
    /// Measure on stores that drop their oldest messages at this size, not on fresh ones
    #[arg(long, value_name = "SIZE", num_args = 0..=1, default_missing_value = "4GiB")]
    recycle: Option<ByteSize>,
    /// How long RocketMQ is loaded before its first turn. The other warm-ups are shares of it
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    warm_up: humantime::Duration,
    /// The size of each message's body
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// The messages of a backlog
    #[arg(long, value_name = "N", default_value_t = 500_000, value_parser = count())]
    backlog: u64,
    /// The timers, transactions or pops of a turn
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = count())]
    messages: u64,
    /// The size of the store in the row "stored"
    #[arg(long, value_name = "SIZE", default_value = "20GB")]
    stored: ByteSize,
    /// Read back only the last N messages of a turn of sends, to save time
    #[arg(long, value_name = "N", value_parser = count())]
    read_back: Option<u64>,
    /// Where the brokers keep their data meanwhile, which chooses the disk that is measured
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The scripts that install and run the other brokers, from Gantry's source
    #[arg(long, value_name = "DIR", default_value = "scripts")]
    scripts: PathBuf,
    /// The Gantry to measure, if not this one
    #[arg(long, value_name = "FILE")]
    gantry: Option<PathBuf>,
    /// Save a page, its charts, and every figure of every turn as JSON there, after each row
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print that JSON at the end, in place of the text
    #[arg(long)]
    json: bool,
    /// Further options of `gantry serve`
    #[arg(last = true)]
    serve_flags: Vec<String>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<String> {
    let (plan, host, mut outcomes) = (args.plan()?, Host::this(), Vec::new());
    let save = |outcomes: &[Outcome]| {
        let json = json!({ "host": host, "plan": plan, "rows": outcomes });
        let json = serde_json::to_string_pretty(&json)?;
        if let Some(dir) = &args.out {
            let mut page = Page::new(TITLE);
            page.text(format!("{}, {} cores, {}", host.cpu, host.cores, host.kernel));
            outcomes.iter().for_each(|outcome| describe(outcome, &mut page));
            page.save(dir, "targets", &json)?;
        }
        anyhow::Ok(json)
    };
    save(&outcomes)?;
    with_progress(|observer| {
        plan.run(observer, |outcome| {
            if !args.json {
                let mut page = Page::new(TITLE);
                describe(&outcome, &mut page);
                writeln!(io::stdout(), "{}\n", page.to_text().trim())?;
            }
            outcomes.push(outcome);
            save(&outcomes).map(drop)
        })
    })?;
    let mut turns = outcomes.iter().flat_map(|outcome| &outcome.turns);
    if let Some((side, error)) = turns.find_map(|turn| Some((turn.side, turn.error.as_ref()?))) {
        bail!("a turn of {} failed: {error}", name(side));
    }
    if args.json {
        return save(&outcomes);
    }
    let verdicts = outcomes.iter().flat_map(|outcome| &outcome.verdicts);
    let count = |is_met| verdicts.clone().filter(|it| it.is_met == Some(is_met)).count();
    Ok(format!("Targets: {} met, {} missed.", count(true), count(false)))
}

impl Args {
    fn plan(&self) -> anyhow::Result<Plan> {
        let usual = Duration::from_secs(if self.recycle.is_some() { 60 } else { 10 });
        Ok(Plan {
            program: self.gantry.clone().map_or_else(std::env::current_exe, Ok)?,
            serve_flags: self.serve_flags.clone(),
            scripts: self.scripts.clone(),
            dir: self.dir.clone(),
            rows: or_all(&self.rows),
            peers: if self.gantry_only { Vec::new() } else { or_all(&self.peers) },
            rounds: self.rounds,
            duration: self.duration.map_or(usual, Into::into),
            warm_up: *self.warm_up,
            recycle_bytes: self.recycle.map(|size| size.as_u64()),
            body_bytes: self.size.as_u64() as usize,
            backlog: self.backlog,
            messages: self.messages,
            stored_bytes: self.stored.as_u64(),
            read_back: self.read_back.unwrap_or(u64::MAX),
        })
    }
}

/// Each side's medians with their ranges, the verdicts, and a chart of each figure that has one.
fn describe(outcome: &Outcome, page: &mut Page) {
    let row = name(outcome.row);
    page.heading(&row);
    let sides: BTreeSet<_> = outcome.turns.iter().map(|turn| turn.side).collect();
    let figures: BTreeSet<_> = outcome.turns.iter().flat_map(|turn| turn.figures.keys()).collect();
    let cell = |side, figure| {
        let Some(spread) = outcome.spread(side, figure) else { return String::new() };
        let [min, median, max] = [spread.min, spread.median, spread.max].map(number);
        if min == max { median } else { format!("{median} ({min}–{max})") }
    };
    let rows = figures.into_iter().map(|figure| {
        [figure.clone()].into_iter().chain(sides.iter().map(|&side| cell(side, figure))).collect()
    });
    let names: Vec<_> = sides.iter().map(name).collect();
    let titles: Vec<_> = ["figure"].into_iter().chain(names.iter().map(String::as_str)).collect();
    page.table(&titles, 1, rows.collect());
    for turn in &outcome.turns {
        if let Some(error) = &turn.error {
            page.text(format!("A turn of {} failed: {error}", name(turn.side)));
        }
    }

    let verdicts = outcome.verdicts.iter().map(|verdict| {
        let term = |(side, figure): Term| format!("{} {figure}", name(side));
        let against = verdict.against.map(|it| format!(" / {}", term(it))).unwrap_or_default();
        let target = match verdict.bound {
            Bound::AtLeast(least) => format!("at least {least}"),
            Bound::AtMost(most) => format!("at most {most}"),
            Bound::None => String::new(),
        };
        let measured = verdict.measured.map_or("not measured".into(), number);
        let word = verdict.is_met.map_or("", |is_met| if is_met { "met" } else { "MISSED" });
        vec![term(verdict.ours) + &against, target, measured, word.into()]
    });
    page.table(&["median", "target", "measured", "verdict"], 1, verdicts.collect());

    for figure in outcome.verdicts.iter().map(|it| it.ours.1).collect::<BTreeSet<_>>() {
        let bars = sides.iter().filter_map(|&side| {
            // Both settings of a peer have one colour.
            let (colour, spread) =
                ((side as usize).saturating_sub(1) / 2, outcome.spread(side, figure)?);
            Some(Bar { label: name(side), colour, spread })
        });
        let bars: Vec<_> = bars.collect();
        if bars.len() > 1 {
            page.chart(Chart::bars(&format!("{row}: {figure}"), Unit::Ratio, bars));
        }
    }
}

pub(super) fn or_all<T: ValueEnum>(chosen: &[T]) -> Vec<T> {
    if chosen.is_empty() { T::value_variants() } else { chosen }.to_vec()
}

/// As the command line and the JSON have it.
pub(super) fn name(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

fn number(figure: f64) -> String {
    if figure.fract() == 0.0 { Unit::Count } else { Unit::Ratio }.show(figure)
}
