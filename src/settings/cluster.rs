//! The settings that make a node one of several, and finding out which of them it is.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use gantry_core::access::Access;
use gantry_core::config::Cluster;

use super::values::{Endpoint, Size, Span};
use crate::secret;

const CLUSTER: &str = "Cluster";

#[derive(Debug, clap::Args)]
pub(super) struct ClusterSettings {
    /// The 3 to 7 nodes of the cluster. A port is the one for nodes, by default one above the broker's
    #[arg(long, help_heading = CLUSTER, value_name = "HOST[:PORT],...", value_parser = endpoints)]
    // The full path keeps clap from taking this for a repeated option.
    cluster: Option<std::vec::Vec<Endpoint>>,

    /// Which of them this node is. By default, the one with its address or its host name
    #[arg(long, help_heading = CLUSTER, value_name = "HOST[:PORT]")]
    node: Option<Endpoint>,

    /// Holds the secret by which nodes know each other. By default, that of the user admin
    #[arg(long, help_heading = CLUSTER, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,

    /// Nodes of other sets, whose broker names and topics are shown beside this set's
    #[arg(long, help_heading = CLUSTER, value_name = "HOST[:PORT],...", value_parser = endpoints)]
    other_sets: Option<std::vec::Vec<Endpoint>>,

    /// How much of a broker name is sent each second to a node that is behind, on top of live traffic
    #[arg(long, help_heading = CLUSTER, value_parser = Size::within(1..=u64::MAX))]
    #[arg(value_name = "SIZE", default_value_t = Size(Cluster::CATCH_UP_BYTES_PER_SECOND))]
    catch_up_rate: Size,

    /// The longest that a stopping node goes on serving the clients that are connected to it
    #[arg(long, help_heading = CLUSTER)]
    #[arg(value_name = "DURATION", default_value_t = Span(Cluster::DRAIN))]
    drain: Span,
}

impl ClusterSettings {
    pub(super) fn resolve(
        &self,
        listen: IpAddr,
        broker_port: u16,
        access: &Access,
    ) -> anyhow::Result<Option<Cluster>> {
        let Some(members) = &self.cluster else {
            ensure!(self.other_sets.is_none(), "--other-sets needs --cluster");
            return Ok(None);
        };
        let port = broker_port.saturating_add(1);
        let addresses = |list: &[Endpoint]| list.iter().map(|it| it.with_port(port)).collect();
        let members: Vec<String> = addresses(members);
        let own = match &self.node {
            Some(node) => node.with_port(port),
            None => find_own(&members, listen, port)?,
        };
        let secret = self.cluster_secret_file.as_deref().map(secret::read).transpose()?;
        let others: Vec<String> = addresses(self.other_sets.as_deref().unwrap_or_default());
        Ok(Some(Cluster {
            secret: secret.or_else(|| access.admin_secret.clone()),
            // So that every set can be given the same list.
            other_sets: others.into_iter().filter(|other| !members.contains(other)).collect(),
            catch_up_bytes_per_second: self.catch_up_rate.0,
            drain: self.drain.0,
            ..Cluster::new(members, own)
        }))
    }
}

fn endpoints(list: &str) -> Result<Vec<Endpoint>, String> {
    let named = list.split([',', ';', ' ']).map(str::trim).filter(|word| !word.is_empty());
    named.map(|word| word.parse().map_err(|problem| format!("in {word:?}, {problem}"))).collect()
}

/// The host name comes first, since a new pod's name may not resolve yet, or still to its old address.
fn find_own(members: &[String], listen: IpAddr, usual_port: u16) -> anyhow::Result<String> {
    let system = rustix::system::uname();
    let first_label = |name: &str| name.split(['.', ':']).next().map(str::to_lowercase);
    let host = first_label(&system.nodename().to_string_lossy());
    let is_named = |member: &&String| first_label(member) == host;
    let is_local =
        |ip: IpAddr| ip == listen || listen.is_unspecified() && UdpSocket::bind((ip, 0)).is_ok();
    let is_here = |member: &&String| {
        member.to_socket_addrs().is_ok_and(|mut all| all.any(|it| is_local(it.ip())))
    };
    let mut found: Vec<_> = members.iter().filter(is_named).collect();
    if found.is_empty() {
        found = members.iter().filter(is_here).collect();
    }
    if found.len() > 1 {
        found.retain(|member| member.ends_with(&format!(":{usual_port}")));
    }
    let [own] = found[..] else {
        bail!(
            "cannot tell which of {} is this node, which listens on {listen}; give it --listen with its \
             own address, or name it with --node",
            members.join(", ")
        );
    };
    Ok(own.clone())
}
