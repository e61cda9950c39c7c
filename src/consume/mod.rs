//! `gantry consume`: a topic's messages on standard output.

pub(crate) mod show;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use gantry_client::{Driver, block_on, now, random_seed};
use gantry_core::client::{
    Consumer, ConsumerEvent, ConsumerOptions, Delivery, Error, Loss, Machine, Start,
};
use gantry_core::wire::body::MessageModel;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinHandle, spawn_blocking};

use self::show::Style;
use crate::name_servers::NameServers;

const EXAMPLES: &str = "\
A topic has several queues, and only the messages of one queue come in order. Each message is one
line, decompressed, with control characters and binary written as \\n, \\u{1b} and \\xff.

Examples:
  gantry consume orders                       everything stored, then whatever arrives
  gantry consume orders --count 1 --details
  gantry consume orders --from last --tag 'paid || refunded'
  gantry consume orders --group audit         goes on where the group left off
  gantry consume invoices --count 1 --raw > invoice.pdf";

/// The group that `mqadmin` reads under, which RocketMQ has even where it creates none on demand.
const ONLOOKERS: &str = "TOOLS_CONSUMER";

/// The most messages that share one write.
const BATCH_MESSAGES: u64 = 256;

/// How long a write may go on after a signal. Its reader may have seen all of it already.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// The command line of `gantry consume`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// What to read
    topic: String,
    /// Join this consumer group: share the queues with its other members, and mark what is shown as
    /// consumed. Without it, no group is affected
    #[arg(long, short)]
    group: Option<String>,
    /// Stop after this many messages, not only at Ctrl-C
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only messages with one of these tags, joined by "||"
    #[arg(long, value_name = "TAGS", default_value = "*")]
    tag: String,
    /// Where to start, unless the group has an offset. Brokers start a new group at the first
    /// message of a young topic either way
    #[arg(long, value_enum, ignore_case = true, default_value = "first")]
    from: End,
    /// Put each message's queue, offset, id, tag and key in front of it
    #[arg(long)]
    details: bool,
    /// Write the exact bytes of each body and nothing between them. Not to a terminal
    #[arg(long, conflicts_with = "details")]
    raw: bool,
    #[command(flatten)]
    name_servers: NameServers,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum End {
    First,
    Last,
}

/// Shows messages until there have been enough, the reader is gone or a signal comes.
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    ensure!(
        !(args.raw && io::stdout().is_terminal()),
        "--raw could garble a terminal, so send the output to a file or a pipe"
    );
    let consumer = Consumer::new(now(), options(&args), random_seed())?;
    let mut reader = Reader {
        driver: args.name_servers.driver(consumer)?,
        args,
        unfinished: Vec::new(),
        writing: None,
        reading: false,
        last_failure: None,
    };
    block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let shown = tokio::select! {
            result = reader.show_messages() => result,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        tokio::select! {
            left = reader.leave() => shown.and(left),
            _ = interrupt.recv() => bail!("interrupted again, so messages may be repeated"),
        }
    })
}

fn options(args: &Args) -> ConsumerOptions {
    let group = args.group.as_deref().unwrap_or(ONLOOKERS);
    let client_id = format!("gantry-consume@{:016x}", random_seed());
    let options = ConsumerOptions::new(args.name_servers.addresses.clone(), group, &client_id);
    ConsumerOptions {
        model: match args.group {
            Some(_) => MessageModel::Clustering,
            None => MessageModel::Broadcasting,
        },
        start: match args.from {
            End::First => Start::First,
            End::Last => Start::Last,
        },
        ..options.subscribe(&args.topic, &args.tag)
    }
}

struct Reader {
    driver: Driver<Consumer>,
    args: Args,
    /// Taken, and not known to be written.
    unfinished: Vec<Delivery>,
    writing: Option<JoinHandle<io::Result<()>>>,
    /// Once a queue has been gained, failures are waited out.
    reading: bool,
    last_failure: Option<Error>,
}

impl Reader {
    async fn show_messages(&mut self) -> anyhow::Result<()> {
        let style = match (self.args.raw, self.args.details) {
            (true, _) => Style::Raw,
            (_, true) => Style::Detailed,
            _ => Style::Line,
        };
        let mut wanted = self.args.count.unwrap_or(u64::MAX);
        while wanted > 0 {
            while let Some(event) = self.driver.machine.poll_event() {
                self.note(event)?;
            }
            let mut text = Vec::new();
            while (self.unfinished.len() as u64) < wanted.min(BATCH_MESSAGES)
                && text.len() < 1 << 20
                && let Some(delivery) = self.driver.machine.poll_delivery(now())
            {
                style.append(&delivery, &mut text);
                self.unfinished.push(delivery);
            }
            if self.unfinished.is_empty() {
                self.driver.turn().await;
                continue;
            }
            wanted -= self.unfinished.len() as u64;
            self.writing = Some(spawn_blocking(move || {
                io::stdout().write_all(&text).and_then(|()| io::stdout().flush())
            }));
            match self.finish_writing().await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written.context("cannot write to standard output")?,
            }
        }
        Ok(())
    }

    /// Stays in the group however long the reader takes. Safe to cancel.
    async fn finish_writing(&mut self) -> io::Result<()> {
        let Some(writing) = &mut self.writing else { return Ok(()) };
        let written = loop {
            tokio::select! {
                written = &mut *writing => break written,
                () = self.driver.turn() => {}
            }
        };
        self.writing = None;
        written??;
        for delivery in self.unfinished.drain(..) {
            self.driver.machine.finish(now(), delivery.ticket);
        }
        Ok(())
    }

    fn note(&mut self, event: ConsumerEvent) -> anyhow::Result<()> {
        match event {
            ConsumerEvent::Gained { .. } => self.reading = true,
            ConsumerEvent::Failed(error) if self.last_failure.as_ref() != Some(&error) => {
                match &error {
                    Error::NoRoute(topic) => eprintln!("Waiting for the topic {topic} to appear"),
                    _ if self.reading => eprintln!("warning: {error}; trying again"),
                    _ => return Err(self.args.name_servers.explain(error)),
                }
                self.last_failure = Some(error);
            }
            _ => {}
        }
        Ok(())
    }

    async fn leave(&mut self) -> anyhow::Result<()> {
        tokio::time::timeout(LAST_WRITE, self.finish_writing()).await.ok();
        for delivery in self.unfinished.drain(..) {
            self.driver.machine.give_back(now(), delivery);
        }
        self.driver.machine.stop(now());
        let mut committed = true;
        loop {
            match self.driver.next_event().await {
                ConsumerEvent::Lost { reason, .. } => committed &= reason == Loss::HandedOver,
                ConsumerEvent::Stopped => break,
                _ => {}
            }
        }
        ensure!(committed, "the group's offsets could not be stored, so messages may be repeated");
        Ok(())
    }
}
