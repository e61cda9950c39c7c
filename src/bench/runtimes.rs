//! `gantry bench runtimes`.

use std::path::{Path, PathBuf};

use gantry_bench::{
    CallCounts, Combination, Comparison, Difference, Entry, Findings, Lead, Recommendation, Report,
    Runtimes, Subject, Summary, Verdict,
};

use super::chart::{Chart, Line};
use super::page::{Page, make_dir};
use super::print::{caveats, count};
use super::standings::{CPU, Figure, P50, P99, P99_9, RATE, Standings};
use super::{ContestArgs, with_progress};

const DEFAULT_OUT: &str = "gantry-report";

const UNSENT: Figure = Figure { column: "never made", of: |run| run.unsent as f64, ..RATE };

/// Each with its name, its two sides, and what the reader should know.
const SUBJECTS: [(Subject, &str, [&str; 2], &str); 3] = [
    (
        Subject::Network,
        "Network",
        ["io_uring", "epoll"],
        "All have the disk on io_uring, though glommio has it in its own way.",
    ),
    (Subject::Disk, "Disk", ["io_uring", "threads"], "Each pair has the same runtime."),
    (
        Subject::Runtime,
        "Runtime",
        ["tokio", "smol"],
        "Each pair has epoll, and the same disk back end.",
    ),
];

// Many short runs tell a tie from a lead better than a few long ones.
#[derive(Debug, clap::Args)]
#[command(
    mut_arg("rounds", |arg| arg.default_value("5")),
    mut_arg("duration", |arg| arg.default_value("1s"))
)]
pub(super) struct Args {
    #[command(flatten)]
    contest: ContestArgs,
    /// Measure latency at these shares of the first shape's highest rate
    #[arg(
        long,
        value_name = "PERCENT,...",
        value_delimiter = ',',
        default_value = "5,25,50,75",
        value_parser = percent,
        conflicts_with = "rate"
    )]
    loads: Vec<u8>,
    /// Leave latency against load out, which saves a third of the time
    #[arg(long, conflicts_with = "loads")]
    no_loads: bool,
    /// Where the web page, its charts and the JSON are written [default: gantry-report]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub(super) fn run(args: Args) -> anyhow::Result<String> {
    args.out.as_deref().map(make_dir).transpose()?;
    let program = std::env::current_exe()?;
    let runtimes = Runtimes {
        contest: args.contest.of(Combination::ALL.map(|it| it.contender(&program)).into()),
        load_percents: if args.no_loads { Vec::new() } else { args.loads },
    };
    let findings = with_progress(|observer| runtimes.run(observer))?;
    let (page, json) = (page(&findings), serde_json::to_string_pretty(&findings)?);
    // The figures took minutes, so they are printed whatever becomes of the files.
    match page.save(args.out.as_deref().unwrap_or(Path::new(DEFAULT_OUT)), "runtimes", &json) {
        Ok(path) => eprintln!("The report with its charts is in {}\n", path.display()),
        Err(error) => eprintln!("warning: {error:#}; choose a place for the charts with --out\n"),
    }
    Ok(if args.contest.load.json { json } else { page.to_text() })
}

fn percent(text: &str) -> Result<u8, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|it| (1..=100).contains(it)).ok_or("write a whole percentage from 1 to 100")
}

fn page(findings: &Findings) -> Page {
    let mut page = Page::new("io_uring or epoll, on this machine?");
    if cfg!(debug_assertions) {
        page.text("These figures are from a debug build, and say little.");
    }
    let calls = match &findings.system_calls {
        CallCounts::PerMessage(calls) => Some(calls),
        CallCounts::NotCounted(reason) => {
            page.text(format!("System calls were not counted: {reason}"));
            None
        }
    };
    page.text("A shape such as 16x64 is connections x sends in flight on each.");
    page.text("Ranges run from the lowest round to the highest. Ones that overlap are a tie.");
    let labels = Combination::ALL
        .map(|it| (vec![it.runtime, it.sockets_by, it.disk_by], short_name(&it.flags())));
    let titles = &["runtime", "sockets", "disk"];
    Standings { results: &findings.results, titles, labels: &labels, calls }.add_to(&mut page);
    add_loads(&mut page, &findings.paced);
    let answers = SUBJECTS.map(|(subject, name, sides, note)| {
        let pairs: Vec<_> =
            findings.comparisons.iter().filter(|it| it.subject == subject).collect();
        if !pairs.is_empty() {
            page.heading(format!("{name}: {} against {}", sides[0], sides[1]));
            page.text(note);
            add_comparisons(&mut page, &pairs, sides);
        }
        format!("{name}: {}.", answer(&pairs, sides))
    });
    page.heading("Recommendation");
    for answer in answers {
        page.summary(&answer);
        page.text(answer);
    }
    add_recommendation(&mut page, &findings.recommendation);
    page
}

fn add_loads(page: &mut Page, paced: &[Entry]) {
    let Some(first @ Summary { workload, .. }) = paced.iter().find_map(|it| it.summaries.first())
    else {
        return;
    };
    let (shape, duration) = (workload.shape, humantime::format_duration(workload.duration));
    let runs = first.runs.len();
    page.heading(format!("Latency against load, {shape}; medians of {runs} x {duration}"));
    page.text("Sends are paced, and each is timed from when it was due.");
    page.text(
        "Where sends were never made, the broker or the load generator did not keep the pace.",
    );
    let pace = |summary: &Summary| f64::from(summary.workload.pace.unwrap_or_default());

    for figure in [P50, P99, P99_9, CPU] {
        let started = paced.iter().enumerate().filter(|(_, entry)| entry.refused.is_none());
        let lines = started.map(|(colour, entry)| Line {
            label: short_name(&entry.name),
            colour,
            points: entry.summaries.iter().map(|it| (pace(it), it.spread(figure.of))).collect(),
        });
        let title = format!("{} against load, {shape}", figure.title);
        page.chart(Chart::lines(&title, "sends due a second", figure.unit, lines.collect()));
    }

    let mut summaries: Vec<_> =
        paced.iter().flat_map(|entry| entry.summaries.iter().map(move |it| (entry, it))).collect();
    summaries.sort_by_key(|(_, summary)| summary.workload.pace);
    let figures = [RATE, P50, P99, P99_9, CPU, UNSENT];
    let rows = summaries.iter().map(|(entry, summary)| {
        let medians = figures.map(|figure| figure.median(summary));
        [short_name(&entry.name), count(pace(summary))].into_iter().chain(medians).collect()
    });
    let titles = [&["runtime, disk", "due/s"][..], &figures.map(|it| it.column)].concat();
    page.table(&titles, 1, rows.collect());
    for (entry, summary) in summaries {
        // Those never made have their column.
        let runs: Vec<_> =
            summary.runs.iter().map(|run| Report { unsent: 0, ..run.clone() }).collect();
        for caveat in caveats(&summary.workload, &runs) {
            page.text(format!("{} at {}: {caveat}", entry.name, count(pace(summary))));
        }
    }
}

fn add_comparisons(page: &mut Page, pairs: &[&Comparison], [first, second]: [&str; 2]) {
    let cell = |Difference { ratio, lead }| {
        let factor = ratio.max(ratio.recip());
        match lead {
            Lead::First => format!("{first}, {factor:.2}x"),
            Lead::Second => format!("{second}, {factor:.2}x"),
            Lead::Tie => "tie".into(),
            Lead::TooFewRuns => "too few rounds".into(),
        }
    };
    let rows = pairs.iter().map(|it| {
        let labels = [short_name(&it.first), short_name(&it.second), it.shape.to_string()];
        labels.into_iter().chain([it.rate, it.p99, it.cpu].map(cell)).collect()
    });
    page.table(&[first, second, "shape", "more sends", "lower p99", "less CPU"], 3, rows.collect());
}

fn answer(pairs: &[&Comparison], [first, second]: [&str; 2]) -> String {
    let times = |lead| pairs.iter().filter(|it| it.lead == lead).count();
    let all = pairs.len();
    match (times(Lead::First), times(Lead::Second), times(Lead::Tie)) {
        _ if all == 0 => format!("{first} and {second} could not both be measured"),
        (0, 0, 0) => format!("it takes {} rounds to tell {first} from {second}", Verdict::MIN_RUNS),
        (0, 0, _) => format!("{first} and {second} tie"),
        (wins, 0, _) => {
            format!("{first} is faster in {wins} of {all} comparisons, {second} in none")
        }
        (0, wins, _) => {
            format!("{second} is faster in {wins} of {all} comparisons, {first} in none")
        }
        (wins, losses, _) => {
            format!("{first} is faster in {wins} of {all} comparisons, {second} in {losses}")
        }
    }
}

fn add_recommendation(page: &mut Page, recommendation: &Recommendation) {
    let Recommendation { flags, reason, ties, faster_in_part } = recommendation;
    let advice = format!("Use {flags}. {reason}");
    page.summary(&advice);
    page.text(advice);
    for (words, others) in [("These tie with it", ties), ("Faster in some shape", faster_in_part)] {
        if !others.is_empty() {
            page.text(format!("{words}: {}.", others.join("; ")));
        }
    }
    page.command(format!("gantry serve {flags}"));
}

/// Turns `--runtime tokio --disk uring` into `tokio, uring`.
fn short_name(flags: &str) -> String {
    flags.split(' ').filter(|word| !word.starts_with("--")).collect::<Vec<_>>().join(", ")
}
