//! `gantry bench runtimes`, with runs of a few messages.

use std::{fs, thread};

use gantry_bench::SystemCalls;
use serde_json::Value;

use crate::commands::run;
use crate::harness::{Server, scratch, skip};
use crate::starting::{refuse, refuse_io_uring};

struct Report {
    text: String,
    json: Value,
    html: String,
}

/// Gives nothing on a machine with one core.
fn report(flags: &str) -> Option<Report> {
    if thread::available_parallelism().unwrap().get() < 2 {
        skip("it takes two cores");
        return None;
    }
    let (stores, out) = (scratch(), scratch());
    let line = format!(
        "bench runtimes --rounds 1 --shape 2x4 --duration 1m --max-bytes 100KB {flags} --dir {} --out {}",
        stores.path().display(),
        out.path().display()
    );
    let text = run(&Server::new(), &line);
    assert_eq!(fs::read_dir(&stores).unwrap().count(), 0);
    let file = |name| fs::read_to_string(out.path().join(name)).unwrap();
    assert!(file("runtimes-sends-a-second-2x4.svg").starts_with("<svg"));
    let json = serde_json::from_str(&file("runtimes.json")).unwrap();
    Some(Report { text, json, html: file("runtimes.html") })
}

#[test]
fn every_combination_gets_every_figure() {
    let Some(Report { text, json, html }) = report("--loads 50") else { return };
    let can_count = SystemCalls::start(&[std::process::id()]).is_ok();
    for at in 0..5 {
        let entry = &json["entries"][at];
        let run = &entry["summaries"][0]["runs"][0];
        assert!(run["broker_peak_bytes"].as_u64().unwrap() > 1 << 20);
        assert!(run["read_back"]["messages"].as_u64().unwrap() > 50);
        assert!(json["paced"][at]["summaries"][0]["workload"]["pace"].is_u64());
        let calls = &json["system_calls"]["per_message"][entry["name"].as_str().unwrap()][0];
        assert_eq!(calls.as_f64().is_some_and(|calls| calls > 0.0), can_count);
    }
    assert!(text.contains("it takes 3 rounds to tell io_uring from epoll"), "{text}");
    assert!(text.ends_with("gantry serve --runtime tokio --disk uring\n"), "{text}");
    assert!(html.contains("p99 latency against load, 2x4"));
}

#[test]
fn what_the_machine_refuses_is_listed_with_the_reason() {
    let confined = || {
        refuse_io_uring();
        refuse(libc::SYS_perf_event_open);
        report("--no-loads")
    };
    let Some(Report { text, json, html }) = thread::spawn(confined).join().unwrap() else { return };
    for shown in [&text, &html] {
        let refusals = shown.lines().filter(|line| line.contains("does not run here"));
        assert_eq!(refusals.filter(|line| line.contains("not permitted")).count(), 3, "{shown}");
        assert!(shown.contains("System calls were not counted: "), "{shown}");
    }
    assert!(json["system_calls"]["not_counted"].is_string());
    assert_eq!(json["recommendation"]["flags"], "--runtime tokio --disk threads");
}
