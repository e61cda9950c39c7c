//! `gantry dlq`.

use std::num::NonZeroU32;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::groups::Named;
use super::messages::{self, BODY, KEYS, OFFSET, STORED};
use super::output::{Column, items, table, text};
use super::session::{Consent, Paging, Route};
use super::{Session, not_found};

pub(super) const EXAMPLES: &str = "\
Examples:
  gantry dlq list
  gantry dlq list billing
  gantry dlq export billing > billing.jsonl
  gantry dlq redrive billing 17 18
  gantry dlq redrive billing --all --rate 20";

/// How many are shown before the question.
const SHOWN: usize = 10;

const GROUPS: [Column; 3] = [
    ("GROUP", |it| text(&it["group"])),
    ("WAITING", |it| text(&it["waiting"])),
    ("EVER", |it| text(&it["total"])),
];

const LETTERS: [Column; 6] = [
    OFFSET,
    STORED,
    ("TOPIC", |it| text(&it["properties"]["RETRY_TOPIC"])),
    KEYS,
    ("REASON", |it| text(&it["properties"]["DEAD_LETTER_REASON"])),
    BODY,
];

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List a group's waiting dead letters, or the groups that have any
    List {
        /// The consumer group
        group: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one in full
    Show {
        #[command(flatten)]
        named: Named,
        /// Its offset, as the list gives it
        offset: u64,
    },
    /// Write all that are waiting in full, each as a line of JSON
    Export(Named),
    /// Give them back to their group alone, with a new set of retries
    Redrive {
        #[command(flatten)]
        choice: Choice,
        /// How many a second
        #[arg(long, value_name = "N", default_value = "100")]
        rate: NonZeroU32,
    },
    /// Give them up. They leave the list, and can no longer be redriven
    Discard(Choice),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Choice {
    #[command(flatten)]
    named: Named,
    /// Their offsets, as the list gives them
    #[arg(value_delimiter = ',', required_unless_present = "all", conflicts_with = "all")]
    offsets: Vec<u64>,
    /// All that are waiting now
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Verb {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::List { group: None, paging } => {
                session.list(&Route::new(&["dead-letters"]), paging, &GROUPS)
            }
            Self::List { group: Some(group), paging } => {
                session.list(&letters(&Named { group }), paging, &LETTERS)
            }
            Self::Show { named, offset } => {
                let locator = text(&waiting(&named, offset, session)?["locator"]).parse()?;
                let message = messages::fetch(locator, session)?;
                session.show(&message, messages::describe)
            }
            Self::Export(named) => session.export(&letters(&named)),
            Self::Redrive { choice, rate } => choice.run("redrive", Some(rate), session),
            Self::Discard(choice) => choice.run("discard", None, session),
        }
    }
}

impl Choice {
    fn run(mut self, verb: &str, rate: Option<NonZeroU32>, session: &mut Session) -> Result<()> {
        self.offsets.sort_unstable();
        self.offsets.dedup();
        let (first, count, mut request) = if self.all {
            let page = session.get(&letters(&self.named).with("limit", Some(SHOWN)))?;
            (
                page["items"].clone(),
                page["waiting"].as_u64().unwrap_or(0),
                json!({ "before": page["end"] }),
            )
        } else {
            let chosen = self.offsets.iter().map(|offset| waiting(&self.named, *offset, session));
            let first = chosen.collect::<Result<Vec<_>>>()?.into_iter().take(SHOWN).collect();
            (first, self.offsets.len() as u64, json!({ "offsets": self.offsets }))
        };
        if count == 0 {
            return session
                .show(&json!({ "handled": 0 }), |_| "No dead letters are waiting".into());
        }
        let effect = rate
            .map_or(" for good".into(), |rate| format!(" to that group alone, at {rate} a second"));
        let plan = format!(
            "{}\n\nThis will {verb} {count} of {}'s dead letters{effect}.",
            table(&first, &LETTERS),
            self.named.group
        );
        if !session.confirm(self.consent, &json!({ "count": count, "first": first }), &plan)? {
            return Ok(());
        }
        let (route, progress) =
            (self.named.route(&["dead-letters", verb]), ProgressBar::new(count));
        request["rate"] = json!(rate);
        loop {
            let step = session.call("POST", &route, &request);
            let step = step.with_context(|| {
                format!(
                    "stopped after {} or more; running it again repeats none",
                    progress.position()
                )
            })?;
            progress.inc(step["handled"].as_u64().unwrap_or(0));
            request["cursor"] = step["next"].clone();
            if step["next"].is_null() {
                break;
            }
        }
        let handled = progress.position();
        progress.finish_and_clear();
        session.show(&json!({ "handled": handled }), |_| {
            format!("{} {handled}", if rate.is_some() { "Redrove" } else { "Discarded" })
        })
    }
}

fn letters(named: &Named) -> Route {
    named.route(&["dead-letters"])
}

fn waiting(named: &Named, offset: u64, session: &mut Session) -> Result<Value> {
    let page = session.get(&letters(named).with("cursor", Some(offset)).with("limit", Some(1)))?;
    let found = items(&page["items"]).iter().find(|letter| letter["offset"] == offset).cloned();
    found.ok_or_else(|| not_found(format!("no dead letter is waiting at offset {offset}")))
}
