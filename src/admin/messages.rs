//! `gantry message`.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::output::{Column, excerpt, facts, items, moment, table, text};
use super::session::{Paging, Route};
use super::{Session, not_found, time};

pub(super) const EXAMPLES: &str = "\
Examples:
  gantry message trace order-12345
  gantry message trace 7F0000010B3E18B4AAC2 --topic orders
  gantry message list orders --queue 2 --since -10m
  gantry message show 1052672 --body > invoice.pdf";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// Tell a message's history, and where each group stands to it
    Trace {
        /// One of its keys, its id, its offset id or its locator
        key: String,
        /// Its topic. Without it, all are searched
        #[arg(long)]
        topic: Option<String>,
    },
    /// List a queue's messages, without consuming them
    List {
        /// The topic
        topic: String,
        /// The queue
        #[arg(long, default_value = "0")]
        queue: u16,
        /// Its broker name, if the topic has several
        #[arg(long)]
        broker: Option<String>,
        /// Start at this time: -2h, 2027-01-31, "2027-01-31 14:00", 2027-01-31T14:00+08:00
        #[arg(long, value_name = "WHEN", allow_hyphen_values = true, value_parser = time::parse)]
        since: Option<i64>,
        /// Start at this offset
        #[arg(long, conflicts_with_all = ["since", "cursor"])]
        offset: Option<u64>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one message in full
    Show(Show),
}

#[derive(Debug, clap::Args)]
pub(crate) struct Show {
    /// Its locator, as a list gives it
    locator: u64,
    /// Write only the body, byte for byte, to a file or a pipe
    #[arg(long)]
    body: bool,
}

pub(super) const LOCATOR: Column = ("LOCATOR", |it| text(&it["locator"]));
pub(super) const OFFSET: Column = ("OFFSET", |it| text(&it["offset"]));
pub(super) const STORED: Column = ("STORED", |it| moment(&it["stored_ms"]));
pub(super) const TOPIC: Column = ("TOPIC", |it| text(&it["topic"]));
pub(super) const KEYS: Column = ("KEYS", |it| text(&it["keys"]));
pub(super) const BODY: Column = ("BODY", excerpt);

const FACTS: [Column; 12] = [
    ("Id", |it| text(&it["id"])),
    ("Locator", |it| text(&it["locator"])),
    ("Topic", |it| text(&it["topic"])),
    ("Place", |it| format!("queue {}, offset {}", it["queue"], text(&it["offset"]))),
    ("State", |it| text(&it["state"])),
    ("Stored", |it| moment(&it["stored_ms"])),
    ("Due", |it| moment(&it["due_ms"])),
    ("Producer", |it| text(&it["producer"])),
    ("Tag", |it| text(&it["tag"])),
    ("Keys", |it| text(&it["keys"])),
    ("Properties", |it| text(&it["properties"])),
    ("Body", |it| {
        let encoding = if it["body_encoding"] == "base64" { "(base64) " } else { "" };
        format!(
            "{encoding}{}{}",
            text(&it["body"]),
            if it["body_is_cut"] == true { "..." } else { "" }
        )
    }),
];

const HEAD: [Column; 4] = [FACTS[0], FACTS[2], FACTS[9], ("Body", excerpt)];

const EVENTS: [Column; 3] = [
    ("TIME", |it| moment(&it["at_ms"])),
    ("GROUP", |it| text(&it["group"])),
    ("EVENT", |it| match &it["due_ms"] {
        Value::Null => text(&it["text"]),
        due_ms => format!("{}; due at {}", text(&it["text"]), moment(due_ms)),
    }),
];

const OUTCOMES: [Column; 4] = [
    ("GROUP", |it| text(&it["group"])),
    ("STATE", |it| text(&it["state"])),
    ("CLIENT", |it| text(&it["client"])),
    ("BECAUSE", |it| text(&it["text"])),
];

impl Verb {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        match self {
            Self::Trace { key, topic } => trace(&key, topic, session),
            Self::List { topic, queue, broker, since, offset, mut paging } => {
                let route = Route::new(&["topics", &topic, "messages"]);
                let route =
                    route.with("queue", Some(queue)).with("broker", broker).with("since_ms", since);
                paging.cursor = offset.map(|offset| offset.to_string()).or(paging.cursor);
                session.list(
                    &route,
                    paging,
                    &[OFFSET, STORED, LOCATOR, ("TAG", FACTS[8].1), KEYS, BODY],
                )
            }
            Self::Show(show) => show.run(session),
        }
    }
}

impl Show {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        let message = fetch(self.locator, session)?;
        if let Some(problem) = message.get("body_problem") {
            eprintln!("warning: the body is as it was stored, not decompressed: {}", text(problem));
        }
        if !self.body {
            return session.show(&message, describe);
        }
        ensure!(
            !io::stdout().is_terminal(),
            "a raw body could act on the terminal; send it to a file or a pipe"
        );
        let body = message["body"].as_str().unwrap_or_default();
        let body = if message["body_encoding"] == "base64" {
            BASE64_STANDARD.decode(body)?
        } else {
            body.into()
        };
        io::stdout()
            .write_all(&body)
            .and_then(|()| io::stdout().flush())
            .context("cannot write the body")
    }
}

pub(super) fn fetch(locator: u64, session: &mut Session) -> Result<Value> {
    session.get(&Route::new(&["messages", &locator.to_string()]))
}

pub(super) fn describe(message: &Value) -> String {
    facts(message, &FACTS)
}

fn trace(key: &str, topic: Option<String>, session: &mut Session) -> Result<()> {
    let traced =
        session.get(&Route::new(&["trace"]).with("key", Some(key)).with("topic", topic))?;
    if items(&traced["items"]).is_empty() {
        return Err(not_found(format!(
            "no stored message has the key or id {key:?}: it was never stored, or its retention has ended"
        )));
    }
    let tell = |story: &Value| {
        let told =
            format!("{}\n\n{}", facts(&story["message"], &HEAD), table(&story["events"], &EVENTS));
        match items(&story["groups"]) {
            [] => told,
            _ => format!("{told}\n\n{}", table(&story["groups"], &OUTCOMES)),
        }
    };
    session.show(&traced, |it| {
        items(&it["items"]).iter().map(tell).collect::<Vec<_>>().join("\n\n\n")
    })?;
    if traced["complete"] == false {
        eprintln!("Only the newest records were looked at. Trace one message by its id.");
    }
    Ok(())
}
