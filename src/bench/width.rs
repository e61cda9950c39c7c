//! `gantry bench width`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use bytesize::ByteSize;
use gantry_bench::targets::{Cell, Feature, Interface, Plan};
use gantry_bench::{Host, Progress};
use serde_json::json;

use super::chart::Unit;
use super::page::Page;
use super::targets::{name, or_all};
use super::trials::count;
use super::with_progress;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// What to go through, separated by commas. By default, everything
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    interfaces: Vec<Interface>,
    /// What to measure, separated by commas. By default, everything
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    features: Vec<Feature>,
    /// The sizes of the bodies, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "100B,1KiB,64KiB,4MiB")]
    sizes: Vec<ByteSize>,
    /// The messages of each measurement. Bodies over 2,560 bytes get as many fewer
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = count())]
    messages: u64,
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
        duration: Duration::from_micros(10 * args.messages.max(20_000)),
        messages: args.messages,
        ..Plan::default()
    };
    let features = or_all(&args.features);
    let rows = or_all(&args.interfaces).into_iter().flat_map(|interface| {
        let chosen = interface.features().into_iter().filter(|it| features.contains(it));
        chosen.map(move |feature| (interface, feature))
    });
    let rows: Vec<_> = rows.collect();
    anyhow::ensure!(
        !rows.is_empty(),
        "none of those features is measured through those interfaces"
    );
    let cells = with_progress(|observer| {
        let mut cells = Vec::new();
        for &(interface, feature) in &rows {
            for size in &args.sizes {
                let done = cells.len() as f64 / (rows.len() * args.sizes.len()) as f64;
                let stage = &format!("{}, {}, {size}", name(interface), name(feature));
                let observer = |_: Progress<'_>| observer(Progress { stage, done });
                observer(Progress { stage, done })?;
                let plan = Plan { body_bytes: size.as_u64() as usize, ..plan.clone() };
                cells.push(plan.cell(interface, feature, &observer)?);
            }
        }
        Ok(cells)
    })?;
    let text = match args.json {
        true => serde_json::to_string_pretty(&json!({ "host": Host::this(), "cells": cells }))?,
        false => table(&cells, &args.sizes),
    };
    let failures =
        cells.iter().filter_map(|Cell { interface, feature, body_bytes, error, .. }| {
            let (interface, feature, error) = (name(interface), name(feature), error.as_ref()?);
            Some(format!("{feature} through {interface} with {body_bytes} bytes failed: {error}"))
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
    let rows = cells.chunks(sizes.len()).map(|row| {
        [name(row[0].interface), name(row[0].feature)]
            .into_iter()
            .chain(row.iter().map(show))
            .collect()
    });
    let sizes: Vec<_> = sizes.iter().map(ByteSize::to_string).collect();
    let titles: Vec<_> =
        ["interface", "feature"].into_iter().chain(sizes.iter().map(String::as_str)).collect();
    let mut page = Page::new("Features by size");
    page.text("Messages a second, and the broker's CPU time for each.");
    page.table(&titles, 2, rows.collect());
    page.to_text()
}
