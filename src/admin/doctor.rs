//! `gantry doctor`.

use std::time::Duration;

use gantry_core::config::parse_duration;
use serde_json::Value;

use super::output::{items, text};
use super::session::Route;
use super::{Connection, Ending};

pub(super) const EXAMPLES: &str = "\
The exit code is 0 if nothing was found, and 7 if something was.

Examples:
  gantry doctor
  gantry doctor --patience 10m --json";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How long a message may wait, or a queue stand still, before that counts
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    patience: Duration,
    /// The language of the findings
    #[arg(long, default_value = "en", value_parser = ["en", "zh"])]
    lang: String,
    #[command(flatten)]
    connection: Connection,
}

pub(super) fn run(Args { patience, lang, connection }: Args) -> anyhow::Result<()> {
    let patience_ms = u32::try_from(patience.as_millis()).unwrap_or(u32::MAX);
    let route =
        Route::new(&["doctor"]).with("patience_ms", Some(patience_ms)).with("lang", Some(lang));
    let mut session = connection.open()?;
    let diagnosis = session.get(&route)?;
    let findings = items(&diagnosis["findings"]);
    let tell = |it: &Value| {
        let (severity, kind) =
            (text(&it["severity"]).to_uppercase(), text(&it["kind"]).replace('_', " "));
        format!("{severity}: {kind}\n  {}\n  Fix: {}\n", text(&it["problem"]), text(&it["fix"]))
    };
    session.show(&diagnosis, |_| match (findings, diagnosis["omitted"].as_u64()) {
        ([], _) => "No problems found.".into(),
        (_, omitted) => {
            let more = omitted
                .filter(|count| *count > 0)
                .map(|count| format!("{count} more are not shown."));
            findings.iter().map(tell).chain(more).collect::<Vec<_>>().join("\n")
        }
    })?;
    if findings.is_empty() { Ok(()) } else { Err(Ending::Findings.into()) }
}
