//! `gantry import`: copies a running RocketMQ into a running Gantry.
//!
//! It keeps no state. Each copy says where it came from, so a run goes on after the last one there.
//! Positions and timers' cursors are read first and used last: whatever moves meanwhile is then
//! seen twice rather than never.

mod messages;
mod plan;
mod positions;
mod settings;
mod timers;

use std::fmt::Display;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use gantry_client::{Security, block_on};
use gantry_core::access::Credentials;
use gantry_core::client::{Address, Error, parse_addresses};
use indicatif::{ProgressBar, ProgressStyle};

use self::plan::Plan;
use crate::link::Link;
use crate::name_servers::NameServers;
use crate::secret;

const EXAMPLES: &str = "\
It changes nothing in RocketMQ, and can be stopped and run again at any time.

Examples:
  gantry import --from rocketmq:9876                  # while RocketMQ serves, as often as you like
  gantry import --from rocketmq:9876 --final          # once its producers and consumers have stopped
  gantry import --from rocketmq:9876 --settings-only  # for a Gantry that serves beside it";

/// The command line of `gantry import`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// RocketMQ's name server, or several separated by ";"
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_addresses)]
    from: std::vec::Vec<Address>,
    /// The cluster to copy, if that name server has several
    #[arg(long, value_name = "NAME")]
    from_cluster: Option<String>,
    /// An administrator of RocketMQ, if it checks access
    #[arg(long, value_name = "USER", requires = "from_secret_file")]
    from_access_key: Option<String>,
    /// A file with that user's secret
    #[arg(long, value_name = "FILE", requires = "from_access_key")]
    from_secret_file: Option<PathBuf>,
    /// Make the topics and groups, and copy no message
    #[arg(long)]
    settings_only: bool,
    /// Also copy pending timers and retries, which fire in both brokers from then on
    #[arg(long = "final", conflicts_with = "settings_only")]
    is_final: bool,
    #[command(flatten)]
    name_servers: NameServers,
}

/// One run.
struct Import {
    source: Link,
    target: Link,
    progress: ProgressBar,
    copied: Copied,
    /// What should have been brought and was not.
    failures: Vec<String>,
    /// What an import cannot bring.
    notes: Vec<String>,
}

#[derive(Default)]
struct Copied {
    topics: u64,
    groups: u64,
    messages: u64,
    positions: u64,
    timers: u64,
}

/// Copies what is new, and says what it did.
pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(!args.from.is_empty(), "name RocketMQ's name server with --from HOST:PORT");
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} messages, {eta} left")?;
    let secret = args.from_secret_file.as_deref().map(secret::read).transpose()?;
    let credentials =
        args.from_access_key.clone().zip(secret).map(|(user, secret)| Credentials { user, secret });
    let mut import = Import {
        source: Link::new(Security { credentials, tls: None }),
        target: Link::new(args.name_servers.security()?),
        progress: ProgressBar::new(0).with_style(style),
        copied: Copied::default(),
        failures: Vec::new(),
        notes: Vec::new(),
    };
    let outcome = block_on(import.copy(args));
    import.progress.finish_and_clear();
    if outcome.is_ok() || import.copied.topics > 0 {
        import.report().ok();
    }
    outcome?;
    ensure!(
        import.failures.is_empty(),
        "not everything was copied; remove the cause and run it again"
    );
    Ok(())
}

impl Import {
    async fn copy(&mut self, args: &Args) -> anyhow::Result<()> {
        let plan = Plan::survey(self, args).await?;
        let positions =
            self.read_positions(&plan).await.context("cannot read groups' positions")?;
        let cursors = self.read_timer_cursors(&plan).await.context("cannot read the timers")?;
        let topics = self.put_settings(&plan).await?;
        if args.settings_only {
            self.start_groups(&positions).await?;
            return Ok(self.restrict_topics(&topics).await?);
        }
        let stretches = self.copy_messages(&topics).await?;
        self.copy_timers(&plan, &cursors, args.is_final).await?;
        self.put_positions(&positions, &stretches).await?;
        self.restrict_topics(&topics).await?;
        Ok(self.note_undecided(&plan).await?)
    }

    /// A refusal costs only its subject. Anything else ends the run.
    fn excuse<T>(
        &mut self,
        subject: impl Display,
        result: Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match result {
            Err(error @ (Error::Refused { .. } | Error::Invalid(_))) => {
                self.failures.push(format!("{subject}: {error}"));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn report(&self) -> io::Result<()> {
        let Copied { topics, groups, messages, positions, timers } = self.copied;
        let mut out = io::stdout().lock();
        writeln!(
            out,
            "Copied {topics} topics, {groups} groups, {messages} messages, {positions} positions and \
             {timers} timers"
        )?;
        for (label, lines) in [("Left behind", &self.notes), ("Failed", &self.failures)] {
            for line in lines {
                // Names come from another server.
                writeln!(out, "{label}: {}", line.replace(char::is_control, "\u{fffd}"))?;
            }
        }
        Ok(())
    }
}
