//! A set of nodes, on addresses of its own and with the default ports.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::Command;

use gantry_core::client::calls::{self, Call};
use gantry_core::client::{Error, Reply};
use gantry_core::config::BROKER_PORT_STEP;
use gantry_core::survey::Survey;
use gantry_core::wire::FrameWriter;
use gantry_core::wire::body::{MessageQueue, Route};
use gantry_core::wire::code::{reply, request};

use crate::harness::network::Host;
use crate::harness::{Client, Engine, Ports, Server, wait_for};

/// The node with the same index leads each whenever it can.
pub(super) const NAMES: [&str; 3] = ["broker-a", "broker-b", "broker-c"];

/// Nodes differ in runtime and in workers, so every test has all three runtimes work together.
pub(super) struct Cluster {
    pub(super) nodes: Vec<Server>,
    made: usize,
    /// Tells tests in any process that the addresses `127.0.SUBNET.*` are taken.
    claim: TcpListener,
}

impl Cluster {
    /// On loopback, and not yet started.
    pub(super) fn of(size: usize) -> Self {
        let claim = |subnet| TcpListener::bind((Ipv4Addr::new(127, 0, subnet, 254), 7000)).ok();
        let claim = (100..=255).find_map(claim).expect("no subnet is free");
        let mut this = Self { nodes: Vec::new(), made: 0, claim };
        (0..size).for_each(|_| this.add_node());
        this.list_members();
        this
    }

    /// With a node on each host, not yet started.
    pub(super) fn on(hosts: &[Host]) -> Self {
        let mut this = Self::of(hosts.len()).with(&["--allow-anonymous"]);
        for (node, host) in this.nodes.iter_mut().zip(hosts) {
            (node.ports, node.wrapper) = (Ports::usual(host.ip, 0), host.wrapper());
            set_flag(node, &format!("--listen={}", host.ip));
        }
        this.list_members();
        this
    }

    /// Gives every node these flags, each one word.
    pub(super) fn with(mut self, flags: &[&str]) -> Self {
        for node in &mut self.nodes {
            flags.iter().for_each(|flag| set_flag(node, flag));
        }
        self
    }

    pub(super) fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Starts every node, and returns once the cluster is whole.
    pub(super) fn start(&mut self) {
        self.nodes.iter_mut().for_each(Server::start);
        self.await_whole();
    }

    /// Makes one more node, of which nobody knows yet.
    pub(super) fn add_node(&mut self) {
        let index = self.made;
        self.made += 1;
        let ip = Ipv4Addr::new(127, 0, self.subnet(), index as u8 + 1);
        let mut node = Server::on(Engine::ALL[index % 5], [2, 1, 1][index % 3]);
        node.ports = Ports::usual(ip, 0);
        set_flag(&mut node, &format!("--listen={ip}"));
        self.nodes.push(node);
    }

    /// Has each node name all of them at its next start.
    pub(super) fn list_members(&mut self) {
        let flag = format!("--cluster={}", self.members());
        self.nodes.iter_mut().for_each(|node| set_flag(node, &flag));
    }

    pub(super) fn members(&self) -> String {
        self.nodes.iter().map(host).collect::<Vec<_>>().join(",")
    }

    /// The name servers, as clients list them.
    pub(super) fn name_servers(&self) -> String {
        let addresses = self.nodes.iter().map(|node| node.ports.name_server.to_string());
        addresses.collect::<Vec<_>>().join(";")
    }

    pub(super) fn subnet(&self) -> u8 {
        let SocketAddr::V4(claimed) = self.claim.local_addr().unwrap() else { unreachable!() };
        claimed.ip().octets()[2]
    }

    /// Waits until each node finds that all are up, have every shard and lead what they should.
    #[track_caller]
    pub(super) fn await_whole(&self) {
        let is_whole = |node: &Server| {
            let survey = survey(node);
            let members = survey.nodes.iter().filter(|node| node.is_member());
            survey.is_healthy() && members.count() == self.nodes.len()
        };
        wait_for("the cluster to be whole", || self.nodes.iter().all(is_whole).then_some(()));
    }

    /// Makes a topic under every broker name.
    pub(super) fn put_topic(&self, topic: &str, queues: u16) {
        for name in 0..NAMES.len() {
            let put = || calls::put_topic(topic, queues);
            ask(broker_address(&self.nodes[0], name), put).success().unwrap();
        }
    }
}

/// Sets a flag such as `--drain=1s` for the next start, in place of any earlier value.
pub(super) fn set_flag(node: &mut Server, flag: &str) {
    node.flags.retain(|old| old.split('=').next() != flag.split('=').next());
    node.flags.push(flag.into());
}

pub(super) fn host(node: &Server) -> String {
    node.ports.broker.ip().to_string()
}

pub(super) fn peer_address(node: &Server) -> SocketAddr {
    SocketAddr::new(node.ports.broker.ip(), node.ports.broker.port() + 1)
}

/// Where a node listens for one of the [`NAMES`].
pub(super) fn broker_address(node: &Server, name: usize) -> SocketAddr {
    let port = node.ports.broker.port() + BROKER_PORT_STEP * name as u16;
    SocketAddr::new(node.ports.broker.ip(), port)
}

/// Queue 0 of a topic under one of the [`NAMES`].
pub(super) fn first_queue(topic: &str, name: usize) -> MessageQueue {
    MessageQueue { topic: topic.into(), broker_name: NAMES[name].into(), queue_id: 0 }
}

/// Makes a request until it meets no election, which a busy machine can cause at any time.
#[track_caller]
pub(super) fn ask<C: Call>(address: SocketAddr, call: impl Fn() -> C) -> Reply {
    wait_for("a leader to answer", || {
        let answer = Client::connect(address).try_call(call()).ok()?;
        let code = match answer.success() {
            Err(Error::Refused { code, .. }) => code,
            _ => reply::SUCCESS,
        };
        (code != reply::SERVICE_NOT_AVAILABLE).then_some(answer)
    })
}

pub(super) fn route(node: &Server, topic: &str) -> Result<Route, Error> {
    ask(node.ports.name_server, || calls::route(topic)).route()
}

pub(super) fn survey(node: &Server) -> Survey {
    let call = || (request::CLUSTER_STATUS, |frame: FrameWriter| frame.end());
    serde_json::from_slice(ask(node.ports.name_server, call).body().unwrap()).unwrap()
}

/// Runs `gantry cluster` against a node. Returns its output, or else its error.
pub(super) fn command(node: &Server, words: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gantry"));
    command.arg("cluster").args(words).arg(format!("--namesrv={}", node.ports.name_server));
    let output = command.env_clear().output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub(super) fn lose_disk(node: &Server) {
    fs::remove_dir_all(node.data_dir()).unwrap();
}
