//! `gantry send`: one message from the command line.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, bail};
use gantry_client::{Error, Message, Sent, block_on};
use gantry_core::config::MAX_MESSAGE_BYTES;

use crate::name_servers::NameServers;

const EXAMPLES: &str = "\
Examples:
  gantry send orders hello
  gantry send orders '{\"id\":42}' --tag paid --key order-42
  gantry send -n mq.example.com:9876 invoices < invoice.pdf";

/// The command line of `gantry send`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where to send it. A new topic is created, if the broker allows that
    topic: String,
    /// The message. Without it, or as "-", it is all of standard input
    body: Option<OsString>,
    /// A tag that consumers can filter by
    #[arg(long)]
    tag: Option<String>,
    /// A business key. Messages with the same key share a queue, and so keep their order
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    name_servers: NameServers,
}

/// Sends the message, and says where the broker has stored it.
pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut message = Message::new(body(args.body)?);
    if let Some(tag) = &args.tag {
        message = message.with_tag(tag);
    }
    if let Some(key) = &args.key {
        message = message.with_key(key);
    }
    // Brokers have their own limits, and say so.
    let producer = args.name_servers.client()?.producer().max_message_bytes(MAX_MESSAGE_BYTES);
    let explain = |error: Error| match error.may_have_happened() {
        true => args.name_servers.explain(error).context("the message may or may not be stored"),
        false => args.name_servers.explain(error),
    };
    let Sent { queue, offset, message_id, .. } = block_on(async {
        let producer = producer.attempts(3).start()?;
        match &args.key {
            Some(key) => producer.send_ordered(&args.topic, key, message).await.map_err(explain),
            None => producer.send(&args.topic, message).await.map_err(explain),
        }
    })?;
    let (topic, broker, queue) = (args.topic, queue.broker_name.escape_debug(), queue.queue_id);
    // The message is stored, whether or not anyone still reads this.
    writeln!(
        io::stdout(),
        "Sent {message_id} to {topic}: {broker}, queue {queue}, offset {offset}"
    )
    .ok();
    Ok(())
}

fn body(argument: Option<OsString>) -> anyhow::Result<Vec<u8>> {
    match argument {
        Some(body) if body != "-" => return Ok(body.into_encoded_bytes()),
        None if io::stdin().is_terminal() => {
            bail!("there is no message: give it after the topic, or pipe it in")
        }
        _ => {}
    }
    let mut body = Vec::new();
    let mut input = io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1);
    if input.read_to_end(&mut body).context("cannot read standard input")? > MAX_MESSAGE_BYTES {
        bail!("standard input is over {MAX_MESSAGE_BYTES} bytes, the most that a message can hold");
    }
    Ok(body)
}
