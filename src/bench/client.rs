//! `gantry bench client`.

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use gantry_bench::{ClientLoad, ClientRates};
use gantry_client::{Client, Runtime, Smol, Tokio};
use indicatif::HumanCount;

use crate::name_servers::NameServers;
use crate::settings::RuntimeName;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How many messages to send, and then to consume
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = at_most(1 << 30))]
    messages: u64,
    /// The size of each message's body
    #[arg(long, default_value = "1KiB")]
    size: ByteSize,
    /// How many sends are awaited at once
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = at_most(1 << 20))]
    in_flight: u64,
    /// The client's runtime
    #[arg(long, default_value = "tokio", ignore_case = true)]
    runtime: RuntimeName,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    name_servers: NameServers,
}

pub(super) fn run(args: &Args) -> anyhow::Result<String> {
    let rates = match args.runtime {
        RuntimeName::Tokio => measure::<Tokio>(args),
        RuntimeName::Smol => measure::<Smol>(args),
        #[cfg(target_os = "linux")]
        RuntimeName::Glommio => measure::<gantry_client::Glommio>(args),
        #[cfg(not(target_os = "linux"))]
        RuntimeName::Glommio => anyhow::bail!("--runtime glommio exists only on Linux"),
    };
    let rates = rates.map_err(|error| {
        error.downcast().map_or_else(|it| it, |it| args.name_servers.explain(it))
    })?;
    if args.json {
        return Ok(serde_json::to_string(&rates)?);
    }
    let [sent, consumed] = [rates.sent, rates.consumed].map(|rate| HumanCount(rate as u64));
    Ok(format!("Sent        {sent} a second\nConsumed    {consumed} a second, all intact"))
}

fn measure<R: Runtime>(args: &Args) -> anyhow::Result<ClientRates> {
    let Args { messages, size, in_flight, name_servers, .. } = args;
    let client = Client::from_parts::<R>(name_servers.addresses.clone(), name_servers.security()?);
    let (body_bytes, in_flight) = (size.as_u64() as usize, *in_flight as usize);
    anyhow::ensure!(body_bytes <= 4 << 20, "the size must be at most 4 MiB");
    R::block_on(ClientLoad { messages: *messages, body_bytes, in_flight }.run(client))?
}

fn at_most(most: u64) -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..=most)
}
