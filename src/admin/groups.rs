//! `gantry group`.

use anyhow::Result;
use serde_json::{Value, json};

use super::output::{Column, age, facts, items, sum, table, text};
use super::session::{Consent, Paging, Route};
use super::{Session, messages, time};

pub(super) const EXAMPLES: &str = "\
Examples:
  gantry group list
  gantry group show billing
  gantry group reset billing orders --to -2h --dry-run
  gantry group reset billing orders --to '2027-01-31 14:00' --yes
  gantry group unblock billing orders --queue 3";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Verb {
    /// List groups by name, with their lag
    List {
        /// Only those with this in their names
        #[arg(long, value_name = "TEXT")]
        contains: Option<String>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show a group's members, and its lag and owner in each queue
    Show(Named),
    /// Make a group
    Create {
        #[command(flatten)]
        named: Named,
        /// Retries before a dead letter, where the client names no number
        #[arg(long, value_name = "N")]
        max_retries: Option<u16>,
    },
    /// Change a group
    Update {
        #[command(flatten)]
        named: Named,
        /// Retries before a dead letter, where the client names no number
        #[arg(long, value_name = "N")]
        max_retries: u16,
    },
    /// Hand the group no more messages
    Pause(Named),
    /// Let a paused group go on
    Resume(Named),
    /// Move a group back or forward in a topic, whether or not it is running
    Reset(Reset),
    /// Make the message that holds up a queue a dead letter, so that the rest go on
    Unblock(Unblock),
    /// Delete a group with its offsets
    Delete {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Named {
    /// The consumer group
    pub(super) group: String,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Reset {
    #[command(flatten)]
    named: Named,
    /// The topic
    topic: String,
    /// start, end, or a time: now, -2h, 2027-01-31, "2027-01-31 14:00", 2027-01-31T14:00+08:00
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true, value_parser = target)]
    #[arg(required_unless_present = "offset", conflicts_with = "offset")]
    to: Option<Value>,
    /// The next offset to consume, in one queue
    #[arg(long, requires = "queue")]
    offset: Option<u64>,
    /// Only this queue
    #[arg(long)]
    queue: Option<u16>,
    /// Only under this broker name
    #[arg(long)]
    broker: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Unblock {
    #[command(flatten)]
    named: Named,
    /// The topic
    topic: String,
    /// The queue
    #[arg(long)]
    queue: u16,
    /// Its broker name, if the topic has several
    #[arg(long)]
    broker: Option<String>,
    #[command(flatten)]
    consent: Consent,
}

const LIST: [Column; 6] = [
    ("GROUP", |it| text(&it["name"])),
    ("CONSUMERS", |it| text(&it["consumers"])),
    ("LAG", |it| text(&it["lag"])),
    ("OLDEST", |it| age(&it["lag_ms"])),
    ("DEAD LETTERS", |it| text(&it["dead_letters"])),
    ("PAUSED", |it| text(&it["paused"])),
];

const FACTS: [Column; 6] = [
    ("Group", |it| text(&it["name"])),
    ("Paused", |it| text(&it["paused"])),
    ("Max retries", |it| text(&it["max_retries"])),
    ("Consumers", |it| items(&it["members"]).len().to_string()),
    ("Lag", |it| text(&it["lag"])),
    ("Dead letters", |it| text(&it["dead_letters"])),
];

const MEMBERS: [Column; 4] = [
    ("CLIENT", |it| text(&it["client"])),
    ("ADDRESS", |it| text(&it["address"])),
    ("LANGUAGE", |it| text(&it["language"])),
    ("SUBSCRIPTIONS", |it| text(&it["subscriptions"])),
];

const QUEUES: [Column; 8] = [
    ("TOPIC", |it| text(&it["topic"])),
    ("BROKER", |it| text(&it["broker"])),
    ("QUEUE", |it| text(&it["queue"])),
    ("OFFSET", |it| text(&it["offset"])),
    ("END", |it| text(&it["end"])),
    ("LAG", |it| format!("{}{}", if it["lag_is_estimate"] == true { "~" } else { "" }, it["lag"])),
    ("OLDEST", |it| age(&it["lag_ms"])),
    ("OWNER", |it| match (it["withheld"] == true, it["pops"] == true) {
        (true, _) => "(waits for the older queues)".into(),
        (_, true) => "(popped by all)".into(),
        _ => text(&it["owner"]),
    }),
];

const SHIFTS: [Column; 4] = [
    ("BROKER", |it| text(&it["broker"])),
    ("QUEUE", |it| text(&it["queue"])),
    ("FROM", |it| text(&it["from"])),
    ("TO", |it| text(&it["to"])),
];

impl Named {
    pub(super) fn route(&self, rest: &[&str]) -> Route {
        Route::new(&[&["groups", &self.group], rest].concat())
    }
}

impl Verb {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        let (method, route, body) = match self {
            Self::List { contains, paging } => {
                return session.list(
                    &Route::new(&["groups"]).with("contains", contains),
                    paging,
                    &LIST,
                );
            }
            Self::Reset(reset) => return reset.run(session),
            Self::Unblock(unblock) => return unblock.run(session),
            Self::Delete { named, consent } => return delete(&named, consent, session),
            Self::Show(named) => ("GET", named.route(&[]), Value::Null),
            Self::Create { named, max_retries } => (
                "POST",
                Route::new(&["groups"]),
                json!({ "name": named.group.trim(), "max_retries": max_retries }),
            ),
            Self::Update { named, max_retries } => {
                ("PATCH", named.route(&[]), json!({ "max_retries": max_retries }))
            }
            Self::Pause(named) => ("PATCH", named.route(&[]), json!({ "paused": true })),
            Self::Resume(named) => ("PATCH", named.route(&[]), json!({ "paused": false })),
        };
        let group = session.call(method, &route, &body)?;
        session.show(&group, |group| {
            let tables = [("members", &MEMBERS[..]), ("queues", &QUEUES)].into_iter();
            let tables = tables.filter(|(list, _)| !items(&group[list]).is_empty());
            tables.fold(facts(group, &FACTS), |all, (list, columns)| {
                all + "\n\n" + &table(&group[list], columns)
            })
        })
    }
}

impl Reset {
    fn run(self, session: &mut Session) -> Result<()> {
        let (route, to) =
            (self.named.route(&["reset"]), self.to.unwrap_or(json!({ "offset": self.offset })));
        let mut reset = json!({
            "topic": self.topic.trim(), "to": to, "queue": self.queue, "broker": self.broker, "dry_run": true,
        });
        let effect = |shifts: &Value| {
            let (skipped, repeated) =
                (sum(&shifts["queues"], "skipped"), sum(&shifts["queues"], "repeated"));
            format!("{skipped} messages are skipped, and {repeated} are consumed again.")
        };
        let plan = session.call("POST", &route, &reset)?;
        if session.confirm(
            self.consent,
            &plan,
            &format!("{}\n\n{}", table(&plan["queues"], &SHIFTS), effect(&plan)),
        )? {
            reset["dry_run"] = false.into();
            let done = session.call("POST", &route, &reset)?;
            session.show(&done, |done| format!("The group is reset: {}", effect(done)))?;
        }
        Ok(())
    }
}

impl Unblock {
    fn run(self, session: &mut Session) -> Result<()> {
        let route = self.named.route(&["unblock"]);
        let mut unblock = json!({ "topic": self.topic.trim(), "queue": self.queue, "broker": self.broker, "dry_run": true });
        let plan = session.call("POST", &route, &unblock)?;
        let effect =
            "This message becomes a dead letter, and the later ones of its queue go on without it.";
        if session.confirm(
            self.consent,
            &plan,
            &format!("{}\n\n{effect}", messages::describe(&plan["message"])),
        )? {
            (unblock["dry_run"], unblock["offset"]) = (false.into(), plan["offset"].clone());
            let done = session.call("POST", &route, &unblock)?;
            session.show(&done, |done| {
                format!("The message at offset {} is a dead letter", done["offset"])
            })?;
        }
        Ok(())
    }
}

fn delete(named: &Named, consent: Consent, session: &mut Session) -> Result<()> {
    let group = session.get(&named.route(&[]))?;
    let effect = "This deletes the group with its offsets. Its dead letters stay until their retention ends.";
    if session.confirm(consent, &group, &format!("{}\n\n{effect}", facts(&group, &FACTS)))? {
        session.call("DELETE", &named.route(&[]), &Value::Null)?;
        session.show(&group, |_| format!("Deleted {}", text(&group["name"])))?;
    }
    Ok(())
}

fn target(text: &str) -> Result<Value, String> {
    match &*text.trim().to_lowercase() {
        "start" | "earliest" | "first" => Ok("start".into()),
        "end" | "latest" | "last" => Ok("end".into()),
        _ => Ok(json!({ "time_ms": time::parse(text)? })),
    }
}
