//! `gantry bench targets` and `gantry bench width`, at sizes that only show that they work.

use std::fs;
use std::thread::available_parallelism;

use serde_json::Value;

use crate::commands::run;
use crate::harness::{Server, scratch, skip};

/// The command fails if any message does not come back as it was acknowledged.
fn bench(line: &str) -> Option<Value> {
    if available_parallelism().unwrap().get() < 2 {
        skip("it takes two cores");
        return None;
    }
    let dir = scratch();
    let json = run(&Server::new(), &format!("bench {line} --json --dir {}", dir.path().display()));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    Some(serde_json::from_str(&json).unwrap())
}

#[test]
fn every_turn_reads_back_what_was_acknowledged() {
    let rows = "--rows 16x64,1x1,consume,workers,stored --stored 5MB";
    let line = format!("targets --gantry-only --rounds 1 --duration 200ms {rows}");
    let Some(json) = bench(&line) else { return };
    let rows = json["rows"].as_array().unwrap();
    let turns: Vec<_> = rows.iter().flat_map(|row| row["turns"].as_array().unwrap()).collect();
    assert_eq!(turns.len(), 6);
    for figures in turns.iter().map(|turn| &turn["figures"]) {
        assert!(figures["acknowledged"].as_f64() > Some(0.0));
        assert_eq!(figures["read_back"], figures["acknowledged"]);
    }
    // Its peers did not run.
    assert!(rows[0]["verdicts"][0]["is_met"].is_null());
}

#[test]
fn each_feature_works_through_each_interface() {
    let Some(json) = bench("width --messages 64 --sizes 1KiB") else { return };
    let cells = json["cells"].as_array().unwrap();
    assert_eq!(cells.len(), 48);
    assert!(cells.iter().all(|cell| cell["figures"]["rate"].is_number()));
}
