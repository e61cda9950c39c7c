//! Figures for people.

use bytesize::ByteSize;
use gantry_bench::{
    Burst, Latency, LookupReport, Memory, Pending, Refusal, Report, Steady, Workload,
};
use indicatif::HumanCount;

/// Past this share of a core, a closed loop measures the generator as much as the broker.
const GENERATOR_BOUND: f64 = 0.9;

const EVERY_TIMER: &str = "every timer came intact, none early and none twice";

/// One run.
pub(super) fn run(workload: &Workload, report: &Report) -> String {
    let (sent, read) = (HumanCount(report.acknowledged), HumanCount(report.read_back.messages));
    let mut lines = vec![
        ("Load", format!("{}, {}", workload.shape, describe(workload))),
        ("Rate", format!("{} a second ({sent} in {:.1} s)", count(report.rate), report.seconds)),
        ("Latency", percentiles(report.latency_micros)),
        ("Read back", format!("all {read} intact, {} a second", count(report.read_back.rate))),
    ];
    if let Some(micros) = report.broker_cpu_micros_per_message {
        lines.push(("Broker CPU", format!("{} a message", span(micros))));
    }
    lines
        .extend(caveats(workload, std::slice::from_ref(report)).into_iter().map(|it| ("Note", it)));
    labelled(&lines)
}

pub(super) fn pending(pending: &Pending) -> String {
    let Pending { timers, rate, filled, restart_seconds, restarted, sampled } = *pending;
    let memory = |Memory { peak_bytes, steady_bytes }| {
        let [peak, steady] = [peak_bytes, steady_bytes].map(|it| ByteSize(it).display().si());
        format!("peak {peak}, steady {steady}")
    };
    labelled(&[
        ("Pending", format!("{} timers, sent at {} a second", HumanCount(timers), count(rate))),
        ("Memory", memory(filled)),
        (
            "Restart",
            format!(
                "{} after SIGKILL; memory then {}",
                span(restart_seconds * 1e6),
                memory(restarted)
            ),
        ),
        ("Checked", format!("none fired, and a sample of {} found intact", HumanCount(sampled))),
    ])
}

pub(super) fn burst(burst: &Burst) -> String {
    let (timers, took) = (HumanCount(burst.timers), span(burst.readable_seconds * 1e6));
    let mut lines = vec![
        ("Burst", format!("{timers} timers due at one instant, all readable after {took}")),
        ("Sends", format!("{} a second meanwhile", count(burst.sends.rate))),
        ("Latency", percentiles(burst.sends.latency_micros)),
        ("Checked", EVERY_TIMER.into()),
    ];
    lines.extend(fates(std::slice::from_ref(&burst.sends)).into_iter().map(|it| ("Note", it)));
    labelled(&lines)
}

pub(super) fn steady(steady: &Steady) -> String {
    let (timers, read) =
        (HumanCount(steady.timers), ByteSize(steady.disk_read_bytes).display().si());
    labelled(&[
        (
            "Steady",
            format!("{timers} timers at {} a second, {read} read from disk", count(steady.rate)),
        ),
        ("Lateness", percentiles(steady.lateness_micros)),
        ("Checked", EVERY_TIMER.into()),
    ])
}

pub(super) fn lookup(report: &LookupReport) -> String {
    let (messages, keys) = (HumanCount(report.messages), HumanCount(report.keys));
    let mut lines = vec![
        ("Look-up", format!("{keys} present and {keys} absent keys among {messages} messages")),
        ("Very first", span(report.very_first_micros)),
    ];
    for (label, pass) in [("First time", &report.first_time), ("Repeated", &report.repeated)] {
        lines.push((label, format!("present: {}", percentiles(pass.present_micros))));
        lines.push(("", format!("absent:  {}", percentiles(pass.absent_micros))));
    }
    lines.push(("Checked", format!("every answer, and all {messages} read back intact")));
    labelled(&lines)
}

/// What became of the sends that were not acknowledged.
fn fates(runs: &[Report]) -> Vec<String> {
    let total = |figure: &dyn Fn(&Report) -> u64| runs.iter().map(figure).sum::<u64>();
    let mut refusals: Vec<Refusal> = Vec::new();
    for refusal in runs.iter().flat_map(|run| &run.refusals) {
        match refusals.iter_mut().find(|earlier| earlier.code == refusal.code) {
            Some(earlier) => earlier.count += refusal.count,
            None => refusals.push(refusal.clone()),
        }
    }
    let refused = refusals.iter().map(|Refusal { code, count, remark }| {
        (*count, format!("refused with code {code} ({})", remark.escape_debug()))
    });
    let others = [
        (total(&|run| run.unanswered), "never answered".into()),
        (total(&|run| run.unsent), "due but never made: the pace was not kept".into()),
    ];
    (refused.chain(others).filter(|(sends, _)| *sends > 0))
        .map(|(sends, fate)| format!("{} sends were {fate}", HumanCount(sends)))
        .collect()
}

/// Whatever a reader must know before trusting the figures of these runs.
pub(super) fn caveats(workload: &Workload, runs: &[Report]) -> Vec<String> {
    let mut caveats = fates(runs);
    if runs.iter().any(|run| run.cut_short) {
        caveats
            .push(format!("sending ended early, at --max-bytes {}", ByteSize(workload.max_bytes)));
    }
    if workload.pace.is_none() && runs.iter().any(|run| run.generator_cpu_share > GENERATOR_BOUND) {
        caveats.push("the load generator's core was full, so the broker may be faster".into());
    }
    caveats
}

pub(super) fn describe(workload: &Workload) -> String {
    let Workload { body_bytes, queues, pace, .. } = workload;
    let pace = pace.map_or("closed loop".into(), |pace| format!("{} a second", count(pace.into())));
    format!("{} bodies, {queues} queues, {pace}", ByteSize(*body_bytes as u64))
}

fn labelled(lines: &[(&str, String)]) -> String {
    lines.iter().map(|(label, text)| format!("{label:<12}{text}\n")).collect()
}

fn percentiles(Latency { p50, p90, p99, p99_9, max }: Latency) -> String {
    [("p50", p50), ("p90", p90), ("p99", p99), ("p99.9", p99_9), ("max", max)]
        .map(|(name, micros)| format!("{name} {}", span(micros)))
        .join(", ")
}

pub(super) fn count(figure: f64) -> String {
    HumanCount(figure.round() as u64).to_string()
}

pub(super) fn span(micros: f64) -> String {
    match micros {
        ..100.0 => format!("{micros:.1} µs"),
        ..1e3 => format!("{micros:.0} µs"),
        ..1e5 => format!("{:.2} ms", micros / 1e3),
        _ => format!("{:.0} ms", micros / 1e3),
    }
}
