//! `gantry consume`: a topic's messages on standard output.

mod show;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::FutureExt;
use gantry_client::{
    Consumer, ConsumerBuilder, ConsumerEvent, Delivery, Error, Filter, Start, block_on, random_seed,
};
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
    let builder = builder(&args)?;
    block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut signalled = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        let consumer = tokio::select! {
            started = builder.start() => started.map_err(|it| args.name_servers.explain(it))?,
            () = signalled() => return Ok(()),
        };
        let mut reader = Reader { consumer, unfinished: Vec::new(), writing: None };
        let shown = tokio::select! {
            result = reader.show_messages(&args) => result,
            () = signalled() => Ok(()),
        };
        tokio::select! {
            left = reader.leave() => shown.and(left),
            _ = interrupt.recv() => bail!("interrupted again, so messages may be repeated"),
        }
    })
}

fn builder(args: &Args) -> anyhow::Result<ConsumerBuilder> {
    let (mut is_under_way, mut last_failure) = (false, None);
    let report = move |event| match event {
        ConsumerEvent::Gained { .. } => is_under_way = true,
        ConsumerEvent::Failed(error) if last_failure.as_ref() != Some(&error) => {
            match &error {
                Error::NoRoute(topic) => eprintln!("Waiting for the topic {topic} to appear"),
                // A first failure may end the command, which then says so itself.
                _ if !is_under_way => return is_under_way = true,
                _ => eprintln!("warning: {error}; trying again"),
            }
            last_failure = Some(error);
        }
        _ => {}
    };
    let builder = (args.name_servers.client()?)
        .consumer(args.group.as_deref().unwrap_or(ONLOOKERS))
        .client_id(&format!("gantry-consume@{:016x}", random_seed()))
        .filtered(&args.topic, Filter::Tags(args.tag.clone()))
        .start_at(match args.from {
            End::First => Start::First,
            End::Last => Start::Last,
        })
        .on_event(report);
    Ok(if args.group.is_some() { builder } else { builder.broadcast() })
}

struct Reader {
    consumer: Consumer,
    /// Taken, and not known to be written.
    unfinished: Vec<Delivery>,
    writing: Option<JoinHandle<io::Result<()>>>,
}

impl Reader {
    async fn show_messages(&mut self, args: &Args) -> anyhow::Result<()> {
        let style = match (args.raw, args.details) {
            (true, _) => Style::Raw,
            (_, true) => Style::Detailed,
            _ => Style::Line,
        };
        let mut wanted = args.count.unwrap_or(u64::MAX);
        while wanted > 0 {
            let (mut next, mut text) = (self.consumer.recv().await, Vec::new());
            while let Some(delivery) = next.take() {
                style.append(&delivery, &mut text);
                self.unfinished.push(delivery);
                if (self.unfinished.len() as u64) < wanted.min(BATCH_MESSAGES)
                    && text.len() < 1 << 20
                {
                    next = self.consumer.recv().now_or_never().flatten();
                }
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

    /// Safe to cancel.
    async fn finish_writing(&mut self) -> io::Result<()> {
        let Some(writing) = &mut self.writing else { return Ok(()) };
        let written = writing.await;
        self.writing = None;
        written??;
        self.unfinished.drain(..).for_each(Delivery::ack);
        Ok(())
    }

    async fn leave(&mut self) -> anyhow::Result<()> {
        tokio::time::timeout(LAST_WRITE, self.finish_writing()).await.ok();
        self.unfinished.clear();
        let closed = self.consumer.close().await;
        ensure!(
            closed.is_ok(),
            "the group's offsets could not be stored, so messages may be repeated"
        );
        Ok(())
    }
}
