//! `gantry bench width`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use bytesize::ByteSize;
use clap::{ValueEnum, value_parser};
use gantry_bench::targets::{Cell, Feature, Plan};
use gantry_bench::{Host, Progress};
use gantry_client::Security;
use gantry_runtime::tls::{self, Trust};
use serde_json::json;

use super::chart::Unit;
use super::page::Page;
use super::targets::name;
use super::with_progress;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// What to measure, separated by commas. By default, everything
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    features: Vec<Feature>,
    /// The sizes of the bodies, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "100B,1KiB,64KiB,4MiB")]
    sizes: Vec<ByteSize>,
    /// Multiplies the usual 100,000 messages or 256 MB of each measurement
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100))]
    scale: u32,
    /// Where the broker keeps its data meanwhile, which chooses the disk that is measured
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The Gantry to measure, if not this one
    #[arg(long, value_name = "FILE")]
    gantry: Option<PathBuf>,
    /// Print every figure as JSON
    #[arg(long)]
    json: bool,
    /// Further options of `gantry serve`
    #[arg(last = true)]
    serve_flags: Vec<String>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<String> {
    let plan = Plan {
        program: args.gantry.clone().map_or_else(std::env::current_exe, Ok)?,
        serve_flags: args.serve_flags.clone(),
        dir: args.dir.clone(),
        duration: Duration::from_secs(args.scale.into()),
        messages: 100_000 * u64::from(args.scale),
        ..Plan::default()
    };
    // The broker is this command's own child, and has made its certificate itself.
    let tls = Security { credentials: None, tls: Some(tls::client_config(Trust::Anyone, None)?) };
    let features =
        if args.features.is_empty() { Feature::value_variants() } else { &args.features };
    let cells = with_progress(|observer| {
        let mut cells = Vec::new();
        for &feature in features {
            for size in &args.sizes {
                let done = cells.len() as f64 / (features.len() * args.sizes.len()) as f64;
                let stage = &format!("{}, {size}", name(feature));
                let observer = |_: Progress<'_>| observer(Progress { stage, done });
                observer(Progress { stage, done })?;
                let plan = Plan { body_bytes: size.as_u64() as usize, ..plan.clone() };
                cells.push(plan.cell(feature, &tls, &observer)?);
            }
        }
        Ok(cells)
    })?;
    let text = match args.json {
        true => serde_json::to_string_pretty(&json!({ "host": Host::this(), "cells": cells }))?,
        false => table(&cells, &args.sizes),
    };
    let failures = cells.iter().filter_map(|Cell { feature, body_bytes, error, .. }| {
        Some(format!("{} with {body_bytes} bytes failed: {}", name(feature), error.as_ref()?))
    });
    let failures: Vec<_> = failures.collect();
    if !failures.is_empty() {
        println!("{text}");
        bail!("{}", failures.join("\n"));
    }
    Ok(text)
}

fn table(cells: &[Cell], sizes: &[ByteSize]) -> String {
    let show = |cell: &Cell| match cell.figures.get("rate").zip(cell.figures.get("cpu_us")) {
        Some((&rate, &cpu)) => format!("{}, {}", Unit::Count.show(rate), Unit::Micros.show(cpu)),
        None => if cell.error.is_some() { "failed" } else { "too large" }.into(),
    };
    let rows = cells
        .chunks(sizes.len())
        .map(|row| [name(row[0].feature)].into_iter().chain(row.iter().map(show)).collect());
    let sizes: Vec<_> = sizes.iter().map(ByteSize::to_string).collect();
    let titles: Vec<_> = ["feature"].into_iter().chain(sizes.iter().map(String::as_str)).collect();
    let mut page = Page::new("Features by size");
    page.text("Messages a second, and the broker's CPU time for each.");
    page.table(&titles, 1, rows.collect());
    page.to_text()
}
