//! The `gantry` command.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::settings::LogFormat;

mod admin;
mod bench;
mod cluster;
mod consume;
mod harmless;
mod import;
mod link;
mod name_servers;
mod secret;
mod send;
mod serve;
mod settings;
mod sim;
mod small_file;
mod store;
mod user;

/// A durable message broker for Apache RocketMQ clients.
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the broker and its name server
    Serve(Box<settings::Layers>),
    /// Send one message
    Send(send::Args),
    /// Show a topic's messages
    Consume(consume::Args),
    #[command(flatten)]
    Admin(admin::Command),
    /// Show a cluster, and add or remove its nodes
    Cluster(cluster::Args),
    /// Copy topics, groups, messages, positions and timers from a running RocketMQ
    Import(import::Args),
    /// Check, back up and restore a data directory
    Store(store::Args),
    /// Manage users and their permissions
    User(user::Args),
    /// Measure any RocketMQ-protocol broker, or compare Gantry's runtimes
    Bench(Box<bench::Args>),
    /// Run the broker and its clients through faults, in simulated time
    Sim(sim::Args),
    /// Print a script that completes this command line in a shell
    #[command(after_help = "Example:\n  gantry completions bash > /etc/bash_completion.d/gantry")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(settings) => {
                let settings = settings.resolve()?;
                log_to_stderr(settings.log_format);
                settings.notes.iter().for_each(|note| tracing::warn!("{note}"));
                serve::run(&settings)
            }
            Self::Admin(command) => command.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "gantry", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Send(args) => send::run(args),
            Self::Consume(args) => consume::run(args),
            Self::Cluster(args) => cluster::run(args),
            Self::Import(args) => import::run(&args),
            Self::Store(args) => store::run(&args),
            Self::User(args) => user::run(args),
            Self::Bench(args) => bench::run(*args),
            Self::Sim(args) => sim::run(&args),
        }
    }
}

fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    // A simulated broker's log is shown only on request, in its own time. A real one's has settings.
    if !matches!(command, Command::Sim(_) | Command::Serve(_)) {
        log_to_stderr(LogFormat::Text);
    }
    match command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            admin::exit_code(&error)
        }
    }
}

/// `GANTRY_LOG` chooses what is logged, as in `debug` or `info,gantry_core=trace`.
fn log_to_stderr(format: LogFormat) {
    let directive = |text: &str| text.parse().expect("the directive is well formed");
    let filter = EnvFilter::builder()
        .with_env_var("GANTRY_LOG")
        .with_default_directive(LevelFilter::INFO.into())
        .from_env_lossy()
        // glommio logs an error when the adapter, on purpose, keeps it from busy-polling the disk.
        .add_directive(directive("glommio::reactor=off"))
        // The commands say what the client warns of, in their own words.
        .add_directive(directive("gantry_client=error"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}
