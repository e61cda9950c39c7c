//! `gantry topic`.

use std::num::NonZeroU16;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use serde_json::{Map, Value, json};

use super::Session;
use super::output::{Column, facts, items, moment, size, table, text};
use super::session::{Consent, Paging, Route};

pub(super) const EXAMPLES: &str = "\
Examples:
  gantry topic list --contains order
  gantry topic create orders --queues 8 --set retention.time=7d
  gantry topic update orders --queues 16
  gantry topic update orders --writable false
  gantry topic delete orders --dry-run";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List topics by name
    List {
        /// Only those with this in their names
        #[arg(long, value_name = "TEXT")]
        contains: Option<String>,
        /// Also those of groups' retries and dead letters
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a topic's settings, groups and queues
    Show {
        /// The topic
        topic: String,
    },
    /// Make a topic
    Create {
        /// The topic
        topic: String,
        /// Its queues under each broker name
        #[arg(long, value_name = "N", default_value = "4")]
        queues: NonZeroU16,
        /// An attribute, such as retention.time=7d or deduplication.window=10m
        #[arg(long, value_name = "KEY=VALUE", value_parser = attribute)]
        set: Vec<(String, String)>,
    },
    /// Change a topic
    Update(Update),
    /// Delete a topic with its messages
    Delete {
        /// The topic
        topic: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, clap::Args)]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
pub(crate) struct Update {
    /// The topic
    topic: String,
    /// Its queues under each broker name. A multiple of what it has keeps each key's order
    #[arg(long, group = "change", value_name = "N")]
    queues: Option<NonZeroU16>,
    /// Use the queues at once, in any number, although a key's messages may then be reordered
    #[arg(long, requires = "queues")]
    allow_reorder: bool,
    /// Whether it may be consumed
    #[arg(long, group = "change", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    readable: Option<bool>,
    /// Whether it takes sends
    #[arg(long, group = "change", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    writable: Option<bool>,
    /// Set an attribute, such as retention.time=7d
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = attribute)]
    set: Vec<(String, String)>,
    /// Remove an attribute
    #[arg(long, group = "change", value_name = "KEY")]
    unset: Vec<String>,
    #[command(flatten)]
    consent: Consent,
}

const LIST: [Column; 5] = [
    ("TOPIC", |it| text(&it["name"])),
    ("QUEUES", |it| text(&it["queue_count"])),
    ("MESSAGES", |it| text(&it["messages"])),
    ("SIZE", |it| size(&it["bytes"])),
    ("GROUPS", |it| items(&it["groups"]).len().to_string()),
];

const FACTS: [Column; 7] = [
    ("Topic", |it| text(&it["name"])),
    ("Created", |it| moment(&it["created_ms"])),
    ("Readable", |it| text(&it["readable"])),
    ("Writable", |it| text(&it["writable"])),
    ("Attributes", |it| text(&it["attributes"])),
    ("Groups", |it| text(&it["groups"])),
    ("Messages", |it| format!("{}, {}", it["messages"], size(&it["bytes"]))),
];

const QUEUES: [Column; 5] = [
    ("BROKER", |it| text(&it["broker"])),
    ("QUEUE", |it| text(&it["queue"])),
    ("START", |it| text(&it["start"])),
    ("END", |it| text(&it["end"])),
    ("SIZE", |it| size(&it["bytes"])),
];

impl Verb {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        let topic = match self {
            Self::List { contains, all, paging } => {
                let route =
                    Route::new(&["topics"]).with("contains", contains).with("all", Some(all));
                return session.list(&route, paging, &LIST);
            }
            Self::Show { topic } => session.get(&Route::new(&["topics", &topic]))?,
            Self::Create { topic, queues, set } => {
                let new = json!({ "name": topic.trim(), "queues": queues, "attributes": attributes(set, Vec::new()) });
                session.call("POST", &Route::new(&["topics"]), &new)?
            }
            Self::Update(update) => return update.run(session),
            Self::Delete { topic, consent } => return delete(&topic, consent, session),
        };
        session.show(&topic, describe)
    }
}

impl Update {
    fn run(self, session: &mut Session) -> Result<()> {
        let route = Route::new(&["topics", &self.topic]);
        let topic = session.get(&route)?;
        let mut effects = Vec::new();
        let old = topic["placements"][0]["write_queues"].as_u64().unwrap_or(0);
        if let Some(new) = self.queues.map(|it| u64::from(it.get())).filter(|new| *new != old) {
            let order = match (self.allow_reorder, new < old) {
                (false, false) => {
                    "To keep each key's order, a group reads the new queues only once producers have \
                     seen them and it has drained what came before."
                }
                (true, false) => "A key's later messages may be consumed before its earlier ones.",
                (true, true) => {
                    "What the last queues hold will not be consumed, and keys may be reordered."
                }
                (false, true) => {
                    anyhow::bail!("fewer queues cannot keep the order of keys; add --allow-reorder")
                }
            };
            effects.push(format!(
                "Going from {old} queues to {new} moves keys between queues. {order}"
            ));
        }
        let mut keys = self.set.iter().map(|(key, _)| key).chain(&self.unset);
        if keys.any(|key| key.starts_with("retention")) {
            effects.push(
                "Messages past the new retention are deleted, unless a group has yet to read them."
                    .into(),
            );
        }
        let change = json!({
            "queues": self.queues,
            "keep_order": !self.allow_reorder,
            "readable": self.readable,
            "writable": self.writable,
            "attributes": attributes(self.set, self.unset),
        });
        let consent = if effects.is_empty() { self.consent.taken_as_given() } else { self.consent };
        effects.insert(0, format!("This changes the topic {}.", text(&topic["name"])));
        if !session.confirm(consent, &change, &effects.join("\n"))? {
            return Ok(());
        }
        let topic = session.call("PATCH", &route, &change)?;
        session.show(&topic, describe)
    }
}

fn delete(name: &str, consent: Consent, session: &mut Session) -> Result<()> {
    let route = Route::new(&["topics", name]);
    let topic = session.get(&route)?;
    let plan = format!(
        "{}\n\nThis deletes the topic with its messages, timers and transactions.",
        facts(&topic, &FACTS)
    );
    if session.confirm(consent, &topic, &plan)? {
        session.call("DELETE", &route, &Value::Null)?;
        session.show(&topic, |_| format!("Deleted {}", text(&topic["name"])))?;
    }
    Ok(())
}

fn describe(topic: &Value) -> String {
    format!("{}\n\n{}", facts(topic, &FACTS), table(&topic["queues"], &QUEUES))
}

fn attribute(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').ok_or("expected KEY=VALUE, such as retention.time=7d")?;
    Ok((key.trim().trim_start_matches('+').into(), value.trim().into()))
}

fn attributes(set: Vec<(String, String)>, unset: Vec<String>) -> Map<String, Value> {
    let set = set.into_iter().map(|(key, value)| (key, value.into()));
    set.chain(unset.into_iter().map(|key| (key, Value::Null))).collect()
}
