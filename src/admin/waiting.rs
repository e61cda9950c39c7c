//! `gantry timer` and `gantry tx`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Session;
use super::messages::{self, BODY, KEYS, LOCATOR, STORED, Show, TOPIC};
use super::output::{Column, moment, text};
use super::session::{Consent, Paging, Route};

pub(super) const TIMER_EXAMPLES: &str = "\
Examples:
  gantry timer list --topic reminders
  gantry timer cancel 1052672";

pub(super) const TRANSACTION_EXAMPLES: &str = "\
Examples:
  gantry tx list
  gantry tx commit 1052672";

#[derive(Debug, clap::Subcommand)]
pub(crate) enum TimerVerb {
    /// List pending timers, the next first. Retries that wait are among them
    List {
        #[command(flatten)]
        of: OfTopic,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show one in full
    Show(Show),
    /// Write all in full, each as a line of JSON
    Export(OfTopic),
    /// Take one back, so that it is never delivered
    Cancel(Chosen),
}

#[derive(Debug, clap::Subcommand)]
pub(crate) enum TransactionVerb {
    /// List undecided transactions
    List(Paging),
    /// Show one's message in full
    Show(Show),
    /// Write all in full, each as a line of JSON
    Export,
    /// Deliver one's message
    Commit(Chosen),
    /// Drop one's message
    Rollback(Chosen),
}

#[derive(Debug, clap::Args)]
pub(crate) struct OfTopic {
    /// Only this topic's
    #[arg(long)]
    topic: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Chosen {
    /// Its locator, as the list gives it
    locator: u64,
    #[command(flatten)]
    consent: Consent,
}

const TIMERS: [Column; 5] = [LOCATOR, ("DUE", |it| moment(&it["due_ms"])), TOPIC, KEYS, BODY];

const TRANSACTIONS: [Column; 7] = [
    LOCATOR,
    STORED,
    TOPIC,
    ("PRODUCER GROUP", |it| text(&it["producer_group"])),
    ("CHECKS", |it| {
        format!("{}{}", it["checks"], if it["next_check_ms"].is_null() { ", no more" } else { "" })
    }),
    KEYS,
    BODY,
];

impl TimerVerb {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        let timers = |of: OfTopic| Route::new(&["timers"]).with("topic", of.topic);
        match self {
            Self::List { of, paging } => session.list(&timers(of), paging, &TIMERS),
            Self::Show(show) => show.run(session),
            Self::Export(of) => session.export(&timers(of)),
            Self::Cancel(chosen) => {
                if chosen.confirm("pending", "This message will never be delivered.", session)? {
                    let done = session.call("DELETE", &chosen.route("timers"), &Value::Null)?;
                    session.show(&done, |_| "Cancelled".into())?;
                }
                Ok(())
            }
        }
    }
}

impl TransactionVerb {
    pub(super) fn run(self, session: &mut Session) -> Result<()> {
        let (chosen, decision, effect, said) = match self {
            Self::List(paging) => {
                return session.list(&Route::new(&["transactions"]), paging, &TRANSACTIONS);
            }
            Self::Show(show) => return show.run(session),
            Self::Export => return session.export(&Route::new(&["transactions"])),
            Self::Commit(chosen) => {
                (chosen, "commit", "This message will be delivered.", "Committed")
            }
            Self::Rollback(chosen) => {
                (chosen, "rollback", "This message will never be delivered.", "Rolled back")
            }
        };
        if chosen.confirm("undecided", effect, session)? {
            let done = session.call(
                "POST",
                &chosen.route("transactions"),
                &json!({ "decision": decision }),
            )?;
            session.show(&done, |_| said.into())?;
        }
        Ok(())
    }
}

impl Chosen {
    fn route(&self, list: &str) -> Route {
        Route::new(&[list, &self.locator.to_string()])
    }

    fn confirm(&self, state: &str, effect: &str, session: &mut Session) -> Result<bool> {
        let message = messages::fetch(self.locator, session)?;
        ensure!(
            message["state"] == state,
            "the message is {}, not {state}",
            text(&message["state"])
        );
        session.confirm(
            self.consent,
            &message,
            &format!("{}\n\n{effect}", messages::describe(&message)),
        )
    }
}
