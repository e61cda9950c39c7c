//! What default clients see of each fault. docs/cluster.md has the figures and explains them.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::Signal;
use strum::VariantArray;

use super::nodes::{Cluster, NAMES, broker_address, first_queue};
use super::rounds::part;
use crate::harness::network::{Host, Network};
use crate::harness::{self, announce, root, scratch, wait_for};
use crate::stock_clients::Client;

/// Longer than two of the clients' 30 s periods.
const WATCH_FOR: Duration = Duration::from_secs(75);
const FEED_EVERY: Duration = Duration::from_millis(200);

/// What each client reports on: a plain producer, and for each name an ordered one and a consumer.
const STREAMS_PER_CLIENT: usize = 1 + 2 * NAMES.len();

#[derive(Debug, Clone, Copy, PartialEq, VariantArray)]
enum Fault {
    KillFirst,
    KillSecond,
    KillThird,
    SilentHost,
    CutOffLeader,
    RollingRestart,
}

#[test]
#[ignore = "a measurement of three minutes"]
fn directly() {
    measure(false);
}

#[test]
#[ignore = "a measurement of three minutes"]
fn behind_haproxy() {
    let installed = Command::new(root().join("scripts/require")).arg("haproxy=haproxy").status();
    assert!(installed.unwrap().success());
    measure(true);
}

/// Gives each fault a cluster, and has one process of each client use them all at once.
fn measure(is_balanced: bool) {
    let clients: Vec<_> = Client::chosen().collect();
    let Some(mut network) = Network::enter() else { return };
    let wanted = env::var("FAULT").unwrap_or_default();
    let faults = Fault::VARIANTS.iter().filter(|fault| format!("{fault:?}").contains(&wanted));
    let mut cases: Vec<_> = faults.map(|&it| Case::new(it, is_balanced, &mut network)).collect();
    let list = cases.iter().map(|case| format!("{:?}={}", case.fault, case.name_servers));
    let list = Vec::from_iter(list).join(" ");

    let (log, home) = (&Log::default(), scratch());
    let spans = thread::scope(|scope| {
        // Dropping them ends the clients, and with them the threads here.
        let mut inputs = Vec::new();
        for client in &clients {
            let mut command = client.command_within(home.path(), Duration::from_secs(400));
            command.env("SUITE", "stalls").env("CASES", &list);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            inputs.push(child.stdin.take());
            scope.spawn(move || {
                for line in BufReader::new(child.stdout.take().unwrap()).lines() {
                    log.take(&client.to_string(), &line.unwrap());
                }
                child.wait().unwrap();
            });
        }
        let count = clients.len();
        let runs = cases.iter_mut().map(|case| scope.spawn(move || case.run(log, count)));
        Vec::from_iter(runs).into_iter().map(|run| run.join().unwrap()).collect::<Vec<_>>()
    });

    let mut table = format!("Behind HAProxy: {is_balanced}\n");
    table += "| Fault | New leader | Client | Plain sends | Ordered sends | Consumer |\n";
    let mut misses = Vec::new();
    for (Case { fault, .. }, &span) in cases.iter().zip(&spans) {
        let seen = |who: &str, what: &str| log.stall(&format!("{fault:?} {who} {what}"), span);
        for client in clients.iter().map(Client::to_string) {
            let [plain, ordered, consumer] =
                ["plain", "ordered", "consumer"].map(|it| seen(&client, it));
            let leader = seen("test", "feed").longest;
            table += &format!(
                "| {fault:?} | {leader:.1?} | {client} | {plain} | {ordered} | {consumer} |\n"
            );
            let must_not_fail = match fault {
                Fault::RollingRestart => [plain.failures, ordered.failures].concat(),
                Fault::SilentHost | Fault::CutOffLeader => Vec::new(),
                // Java 4 waits out a send on a connection that the balancer takes and then closes.
                _ if client == "go" || is_balanced && client == "java4" => Vec::new(),
                _ => plain.failures,
            };
            misses.extend(must_not_fail.iter().map(|it| format!("{fault:?}, {client}: {it}")));
        }
    }
    announce(&table);
    assert!(misses.is_empty(), "{misses:#?}");
}

struct Case {
    fault: Fault,
    cluster: Cluster,
    hosts: [Host; 3],
    name_servers: String,
    _balancer: Option<Balancer>,
}

impl Case {
    fn new(fault: Fault, is_balanced: bool, network: &mut Network) -> Self {
        let hosts = [(); 3].map(|()| network.add_host());
        // Eighteen nodes share the machine.
        let mut cluster = Cluster::on(&hosts).with(&["--threads=1", "--pin-threads=false"]);
        let mut name_servers = cluster.name_servers();
        let balancer = is_balanced.then(|| Balancer::start(network.add_host(), &hosts));
        if let Some(Balancer { host, .. }) = &balancer {
            cluster = cluster.with(&[&format!("--advertise={}", host.ip)]);
            name_servers = format!("{}:9876", host.ip);
        }
        cluster.start();
        ["plain", "ordered", "feed"].iter().for_each(|topic| cluster.put_topic(topic, 1));
        Self { fault, cluster, hosts, name_servers, _balancer: balancer }
    }

    /// Returns when the fault came, and when the watching ended.
    fn run(&mut self, log: &Log, clients: usize) -> (Instant, Instant) {
        let fault = self.fault;
        // The last node is the one that is least often out of reach.
        let addresses = |name| {
            Vec::from_iter(self.cluster.nodes.iter().rev().map(|it| broker_address(it, name)))
        };
        let addresses = [0, 1, 2].map(addresses);
        thread::scope(|scope| {
            // Each feeds until its sender is dropped.
            let mut feeders = Vec::new();
            for (name, addresses) in addresses.iter().enumerate() {
                let (alive, is_over) = mpsc::channel::<()>();
                feeders.push(alive);
                scope.spawn(move || {
                    let mut client = None;
                    while is_over.recv_timeout(FEED_EVERY) == Err(RecvTimeoutError::Timeout) {
                        if feed(&mut client, addresses, name) {
                            log.take("test", &format!("{fault:?} feed/{name} ok"));
                        }
                    }
                });
            }
            let streams = clients * STREAMS_PER_CLIENT + NAMES.len();
            wait_for("every client", || (log.streams_of(fault) == streams).then_some(()));
            thread::sleep(Duration::from_secs(5));
            self.cluster.await_whole();
            let start = Instant::now();
            self.inflict();
            thread::sleep(WATCH_FOR.saturating_sub(start.elapsed()).max(Duration::from_secs(10)));
            (start, Instant::now())
        })
    }

    /// Only a rolling restart ends. The first node also leads the catalog.
    fn inflict(&mut self) {
        let [first, others @ ..] = &self.hosts;
        match self.fault {
            Fault::KillFirst => self.cluster.nodes[0].kill(),
            Fault::KillSecond => self.cluster.nodes[1].kill(),
            Fault::KillThird => self.cluster.nodes[2].kill(),
            Fault::SilentHost => first.fall_silent(),
            Fault::CutOffLeader => others.iter().for_each(|other| part(first, other)),
            Fault::RollingRestart => {
                for index in 0..3 {
                    assert!(self.cluster.nodes[index].stop(Signal::TERM).success());
                    self.cluster.nodes[index].start();
                    self.cluster.await_whole();
                }
            }
        }
    }
}

/// Sends one message to a name through any node that takes connections, and says if it was stored.
fn feed(client: &mut Option<harness::Client>, nodes: &[SocketAddr], name: usize) -> bool {
    let connect = || nodes.iter().find_map(|&node| harness::Client::try_connect(node).ok());
    let Some(mut line) = client.take().or_else(connect) else { return false };
    let Ok(reply) = line.try_call(harness::client::send(&first_queue("feed", name), b"feed"))
    else {
        return false;
    };
    *client = Some(line);
    reply.success().is_ok()
}

/// HAProxy on a host of its own, with the example's configuration.
struct Balancer {
    host: Host,
    process: Child,
}

impl Balancer {
    fn start(host: Host, nodes: &[Host; 3]) -> Self {
        let wrapper = host.wrapper();
        let mut command = Command::new(&wrapper[0]);
        command.args(&wrapper[1..]).args(["haproxy", "-q", "-db", "-f"]);
        command.arg(root().join("examples/haproxy.cfg"));
        command.envs(nodes.iter().zip(1..).map(|(it, n)| (format!("NODE_{n}"), it.ip.to_string())));
        Self { host, process: command.spawn().unwrap() }
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Each outcome with its time and any error, under "FAULT CLIENT STREAM".
#[derive(Default)]
struct Log(Mutex<BTreeMap<String, Vec<Outcome>>>);

type Outcome = (Instant, Option<String>);

#[derive(Default)]
struct Stall {
    /// The longest time without a success.
    longest: Duration,
    failures: Vec<String>,
}

impl Log {
    /// Takes a line of the form "FAULT STREAM ok" or "FAULT STREAM failed WHY".
    fn take(&self, client: &str, line: &str) {
        let (fault, stream, failure) = match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            [fault, stream, "ok"] => (fault, stream, None),
            [fault, stream, "failed", why] => (fault, stream, Some(why.into())),
            _ => return println!("{client}: {line}"),
        };
        let mut streams = self.0.lock().unwrap();
        streams
            .entry(format!("{fault} {client} {stream}"))
            .or_default()
            .push((Instant::now(), failure));
    }

    /// How many have had a success.
    fn streams_of(&self, fault: Fault) -> usize {
        let (streams, prefix) = (self.0.lock().unwrap(), format!("{fault:?} "));
        let streams = streams.iter().filter(|(name, _)| name.starts_with(&prefix));
        streams.filter(|(_, outcomes)| outcomes.iter().any(|(_, why)| why.is_none())).count()
    }

    /// The worst of the streams whose names start like this, and the failures of them all.
    fn stall(&self, prefix: &str, (start, end): (Instant, Instant)) -> Stall {
        let mut stall = Stall::default();
        for (_, outcomes) in self.0.lock().unwrap().iter().filter(|it| it.0.starts_with(prefix)) {
            let mut last = start;
            for (at, failure) in outcomes.iter().filter(|(at, _)| (start..end).contains(at)) {
                stall.longest = stall.longest.max(*at - last);
                match failure {
                    Some(why) => stall.failures.push(why.clone()),
                    None => last = *at,
                }
            }
            stall.longest = stall.longest.max(end - last);
        }
        stall
    }
}

impl std::fmt::Display for Stall {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:.1} s", self.longest.as_secs_f64())?;
        match self.failures.len() {
            0 => Ok(()),
            count => write!(out, ", {count} failed"),
        }
    }
}
