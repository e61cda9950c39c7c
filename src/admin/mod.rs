//! The commands that look into a running broker and mend things, over its HTTP API.

mod dead_letters;
mod doctor;
mod groups;
mod messages;
mod output;
mod session;
mod time;
mod topics;
mod waiting;

use std::process::ExitCode;

use gantry_console::Failure;
use gantry_core::operator::ProblemKind;

use self::session::{Connection, Session};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List, make, change and delete topics
    #[command(after_help = topics::EXAMPLES)]
    Topic(Noun<topics::Verb>),
    /// See consumer groups' lag and members; pause, reset or unblock them
    #[command(after_help = groups::EXAMPLES)]
    Group(Noun<groups::Verb>),
    /// Find out what became of a message, or read stored ones
    #[command(after_help = messages::EXAMPLES)]
    Message(Noun<messages::Verb>),
    /// List, export, redrive and discard dead letters
    #[command(after_help = dead_letters::EXAMPLES)]
    Dlq(Noun<dead_letters::Verb>),
    /// List, export and cancel messages that wait for a time
    #[command(after_help = waiting::TIMER_EXAMPLES)]
    Timer(Noun<waiting::TimerVerb>),
    /// List, export and decide undecided transactions
    #[command(after_help = waiting::TRANSACTION_EXAMPLES)]
    Tx(Noun<waiting::TransactionVerb>),
    /// Say what is wrong, who causes it and what to do
    #[command(after_help = doctor::EXAMPLES)]
    Doctor(doctor::Args),
}

/// A command with verbs. Its options may stand before or after the verb.
#[derive(Debug, clap::Args)]
#[command(mut_args = |option| option.global(true))]
pub(crate) struct Noun<V: clap::Subcommand> {
    #[command(subcommand)]
    verb: V,
    #[command(flatten)]
    connection: Connection,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Topic(it) => it.verb.run(&mut it.connection.open()?),
            Self::Group(it) => it.verb.run(&mut it.connection.open()?),
            Self::Message(it) => it.verb.run(&mut it.connection.open()?),
            Self::Dlq(it) => it.verb.run(&mut it.connection.open()?),
            Self::Timer(it) => it.verb.run(&mut it.connection.open()?),
            Self::Tx(it) => it.verb.run(&mut it.connection.open()?),
            Self::Doctor(args) => doctor::run(args),
        }
    }
}

/// An ending that has an exit code of its own, and is not the server's doing.
#[derive(Debug, Clone, Copy, strum::Display)]
enum Ending {
    #[strum(to_string = "nothing was changed")]
    NotConfirmed = 6,
    #[strum(to_string = "the broker needs attention")]
    Findings = 7,
}

impl std::error::Error for Ending {}

/// `docs/operations.md` lists these. clap has 2 for a wrong command line.
pub(crate) fn exit_code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match error.downcast_ref::<Failure>().map(|failure| failure.kind) {
        Some(ProblemKind::NotFound) => 3,
        Some(ProblemKind::Unauthenticated | ProblemKind::Forbidden) => 4,
        Some(ProblemKind::Unavailable) => 5,
        _ => error.downcast_ref::<Ending>().map_or(1, |ending| *ending as u8),
    })
}

fn not_found(message: String) -> anyhow::Error {
    Failure { kind: ProblemKind::NotFound, message }.into()
}
