//! The tables and charts of a contest.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use gantry_bench::{Entry, Report, Results, Spread, Summary, Verdict};

use super::chart::{Bar, Chart, Unit};
use super::page::Page;
use super::print::{caveats, describe};

/// Something that every run measures.
#[derive(Debug, Clone, Copy)]
pub(super) struct Figure {
    pub(super) column: &'static str,
    pub(super) title: &'static str,
    pub(super) unit: Unit,
    pub(super) of: fn(&Report) -> f64,
}

pub(super) const RATE: Figure =
    Figure { column: "sends/s", title: "Sends a second", unit: Unit::Count, of: |run| run.rate };
pub(super) const P50: Figure = time("p50", "Median latency", |run| run.latency_micros.p50);
const P90: Figure = time("p90", "p90 latency", |run| run.latency_micros.p90);
pub(super) const P99: Figure = time("p99", "p99 latency", |run| run.latency_micros.p99);
pub(super) const P99_9: Figure = time("p99.9", "p99.9 latency", |run| run.latency_micros.p99_9);
pub(super) const CPU: Figure =
    time("CPU/send", "CPU a send", |run| run.broker_cpu_micros_per_message.unwrap_or_default());
const MEMORY: Figure = Figure {
    column: "memory",
    title: "Peak memory",
    unit: Unit::Bytes,
    of: |run| run.broker_peak_bytes.unwrap_or_default() as f64,
};
const READS: Figure =
    Figure { column: "reads/s", title: "Reads a second", of: |run| run.read_back.rate, ..RATE };

const fn time(column: &'static str, title: &'static str, of: fn(&Report) -> f64) -> Figure {
    Figure { column, title, unit: Unit::Micros, of }
}

impl Figure {
    pub(super) fn median(self, summary: &Summary) -> String {
        self.unit.show(summary.spread(self.of).median)
    }

    fn range(self, summary: &Summary) -> String {
        let Spread { min, max, .. } = summary.spread(self.of);
        format!("{} - {}", self.unit.show(min), self.unit.show(max))
    }
}

/// A contest, with names for its contenders.
#[derive(Debug)]
pub(super) struct Standings<'a> {
    pub(super) results: &'a Results,
    /// The columns that say who a row is about.
    pub(super) titles: &'a [&'a str],
    /// For each contender, a cell under each title, and its name in a chart.
    pub(super) labels: &'a [(Vec<&'a str>, String)],
    /// System calls a message, by the contender's name and then by workload.
    pub(super) calls: Option<&'a BTreeMap<String, Vec<f64>>>,
}

impl Standings<'_> {
    /// The machine, who was refused, and a part for each shape.
    pub(super) fn add_to(&self, page: &mut Page) {
        let Results { host, broker_core, load_core, entries } = self.results;
        page.text(format!(
            "{}, {} cores, {}, {}. Brokers on core {broker_core}, load on core {load_core}.",
            host.cpu,
            host.cores,
            ByteSize(host.memory_bytes),
            host.kernel
        ));
        for entry in entries {
            if let Some(reason) = &entry.refused {
                page.text(format!("{} does not run here: {reason}", entry.name));
            }
        }
        let baselines = self.started().next().map_or(&[][..], |(_, entry)| &entry.summaries);
        for (workload, baseline) in baselines.iter().enumerate() {
            let (load, runs) = (&baseline.workload, baseline.runs.len());
            let (shape, duration) = (load.shape, humantime::format_duration(load.duration));
            page.heading(format!("{shape}, {}; medians of {runs} x {duration}", describe(load)));
            self.add_tables(page, workload, baseline);
            for (_, entry) in self.started() {
                for caveat in caveats(load, &entry.summaries[workload].runs) {
                    page.text(format!("{}: {caveat}", entry.name));
                }
            }
            self.add_charts(page, workload, &shape.to_string());
        }
    }

    fn add_tables(&self, page: &mut Page, workload: usize, baseline: &Summary) {
        let mut table = |columns: &[&str], cells: &dyn Fn(&Entry, &Summary) -> Vec<String>| {
            let rows = self.started().map(|(at, entry)| {
                let labels = self.labels[at].0.iter().map(ToString::to_string);
                labels.chain(cells(entry, &entry.summaries[workload])).collect()
            });
            page.table(&[self.titles, columns].concat(), self.titles.len(), rows.collect());
        };
        let mut columns =
            vec![RATE.column, "range", "ratio", READS.column, CPU.column, MEMORY.column];
        columns.extend(self.calls.map(|_| "syscalls/send"));
        table(&columns, &|entry, summary| {
            let mut cells =
                vec![RATE.median(summary), RATE.range(summary), ratio(summary, baseline)];
            cells.extend([READS, CPU, MEMORY].map(|figure| figure.median(summary)));
            cells.extend(self.calls.map(|calls| Unit::Ratio.show(calls[&entry.name][workload])));
            cells
        });
        table(
            &[P50.column, P90.column, P99.column, P99_9.column, "range of p99"],
            &|_, summary| {
                let medians = [P50, P90, P99, P99_9].map(|figure| figure.median(summary));
                medians.into_iter().chain([P99.range(summary)]).collect()
            },
        );
    }

    fn add_charts(&self, page: &mut Page, workload: usize, shape: &str) {
        let mut chart = |title: &str, unit, spread: &dyn Fn(&Entry) -> Spread| {
            let bars = self.started().map(|(at, entry)| Bar {
                label: self.labels[at].1.clone(),
                colour: at,
                spread: spread(entry),
            });
            page.chart(Chart::bars(&format!("{title}, {shape}"), unit, bars.collect()));
        };
        for Figure { title, unit, of, .. } in [RATE, CPU, P50, P99, MEMORY] {
            chart(title, unit, &|entry| entry.summaries[workload].spread(of));
        }
        if let Some(calls) = self.calls {
            let spread = |entry: &Entry| Spread::of(vec![calls[&entry.name][workload]]);
            chart("System calls a send", Unit::Ratio, &spread);
        }
    }

    fn started(&self) -> impl Iterator<Item = (usize, &Entry)> {
        self.results.entries.iter().enumerate().filter(|(_, entry)| entry.refused.is_none())
    }
}

fn ratio(summary: &Summary, baseline: &Summary) -> String {
    let is_tie =
        !std::ptr::eq(summary, baseline) && summary.against(baseline, RATE.of) == Verdict::Tie;
    let ratio = summary.spread(RATE.of).median / baseline.spread(RATE.of).median;
    format!("{}{ratio:.2}x", if is_tie { "tie, " } else { "" })
}
