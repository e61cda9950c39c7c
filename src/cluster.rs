//! `gantry cluster`: showing a cluster, and changing its members.

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use gantry_core::Config;
use gantry_core::config::parse_duration;
use gantry_core::survey::{Replica, Survey};
use gantry_core::wire::FrameWriter;
use gantry_core::wire::code::request;

use crate::name_servers::NameServers;
use crate::settings::Endpoint;

const EXAMPLES: &str = "\
Examples:
  gantry cluster status
  gantry cluster status --wait 5min      # before restarting the next node
  gantry cluster add mq-4.example.com    # then start that node, with an empty data directory
  gantry cluster remove mq-1.example.com";

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The command line of `gantry cluster`.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Debug, clap::Subcommand)]
enum Verb {
    /// Show the nodes, the leaders and how far each replica is behind
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Wait this long for every node to be up and have every shard, and fail if they do not
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        name_servers: NameServers,
    },
    /// Make room for a new node. Start it afterwards, with the new member list
    Add(Member),
    /// Take a node out. Stop it once `status` no longer lists it under any shard
    Remove(Member),
}

#[derive(Debug, clap::Args)]
struct Member {
    /// The node, as it is in --cluster
    #[arg(value_name = "HOST[:PORT]")]
    node: Endpoint,
    #[command(flatten)]
    name_servers: NameServers,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let text = match args.verb {
        Verb::Status { json, wait, name_servers } => return status(&name_servers, json, wait),
        Verb::Add(member) => edit(&member, request::ADD_NODE)?,
        Verb::Remove(member) => edit(&member, request::REMOVE_NODE)?,
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

fn status(name_servers: &NameServers, json: bool, wait: Option<Duration>) -> anyhow::Result<()> {
    let until = Instant::now() + wait.unwrap_or_default();
    let mut survey = ask(name_servers);
    while !survey.as_ref().is_ok_and(Survey::is_healthy) && Instant::now() < until {
        thread::sleep(POLL_INTERVAL);
        survey = ask(name_servers);
    }
    let survey = survey?;
    let text = if json { serde_json::to_string_pretty(&survey)? + "\n" } else { render(&survey) };
    io::stdout().write_all(text.as_bytes())?;
    if wait.is_some() && !survey.is_healthy() {
        bail!("the cluster is not whole yet");
    }
    Ok(())
}

fn edit(Member { node, name_servers }: &Member, code: i32) -> anyhow::Result<String> {
    let port_of = |address: &str| address.rsplit_once(':')?.1.parse().ok();
    let usual_port = ask(name_servers)?.nodes.first().and_then(|first| port_of(&first.address));
    let address = node.with_port(usual_port.unwrap_or(Config::default().broker_port + 1));
    name_servers.call(code, |frame: FrameWriter| frame.text("address", &address).end())?;
    let nodes = ask(name_servers)?.nodes.into_iter().filter(|it| it.is_member());
    let members = nodes.map(|node| node.address).collect::<Vec<_>>().join(",");
    Ok(match code {
        request::ADD_NODE => {
            format!("Start {address} with an empty data directory and --cluster {members}\n")
        }
        _ => format!("The members are {members}. Stop {address} once no shard lists it.\n"),
    })
}

fn ask(name_servers: &NameServers) -> anyhow::Result<Survey> {
    let reply = name_servers.call(request::CLUSTER_STATUS, |frame: FrameWriter| frame.end())?;
    serde_json::from_slice(reply.body()?).context("the name server's answer is malformed")
}

fn render(survey: &Survey) -> String {
    if survey.nodes.is_empty() {
        return "This is a single node.\n".into();
    }
    let table = |header: &[&str], rows: Vec<Vec<String>>| {
        let mut table = Table::new();
        let rows =
            rows.into_iter().map(|row| row.into_iter().map(|it| it.escape_debug().to_string()));
        table.load_style(presets::NOTHING).set_header(header).add_rows(rows.map(Vec::from_iter));
        table.trim_fmt()
    };
    let nodes = survey.nodes.iter().map(|node| {
        let led = survey.shards.iter().filter(|shard| shard.leader.as_ref() == Some(&node.address));
        let id = node.id.clone().unwrap_or_else(|| "-".into());
        vec![node.address.clone(), node.state.to_string(), led.count().to_string(), id]
    });
    let shards = survey.shards.iter().map(|shard| {
        let followers = shard.replicas.iter().filter(|it| Some(&it.node) != shard.leader.as_ref());
        let leader = shard.leader.clone().unwrap_or_else(|| "none".into());
        vec![
            shard.shard.to_string(),
            if shard.shard == 0 { "(catalog)".into() } else { shard.broker.clone() },
            if shard.is_formed { leader } else { format!("{leader} (forming)") },
            shard.term.to_string(),
            followers.map(describe).collect::<Vec<_>>().join(", "),
        ]
    });
    let verdict = match survey {
        Survey { has_quorum: false, .. } => {
            "This node is out of touch with the majority, and serves nobody."
        }
        _ if survey.is_healthy() => "The cluster is whole.",
        _ => "The cluster serves, but is not whole.",
    };
    let others = match &survey.other_brokers[..] {
        [] => String::new(),
        names => format!("Other sets: {}\n", names.join(", ").escape_debug()),
    };
    let nodes = table(&["NODE", "STATE", "LEADS", "ID"], nodes.collect());
    let shards =
        table(&["SHARD", "BROKER", "LEADER", "TERM", "FOLLOWERS AND THEIR LAG"], shards.collect());
    format!("{nodes}\n\n{shards}\n\n{others}{verdict}\n")
}

fn describe(replica: &Replica) -> String {
    let lag = replica.lag_bytes.map_or("unknown".into(), |bytes| ByteSize(bytes).to_string());
    let doing = match replica {
        Replica { is_copying: true, .. } => " (copying)",
        Replica { votes: false, .. } => " (learning)",
        _ => "",
    };
    format!("{} {lag}{doing}", replica.node)
}
