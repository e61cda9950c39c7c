//! Kills, pauses and partitions under stock Java clients, judged by the simulator's checker.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, thread};

use gantry_core::client::Error;
use gantry_core::wire::Record;
use gantry_core::wire::body::MessageQueue;
use gantry_core::wire::code::reply;
use gantry_sim::Rule;
use gantry_sim::history::{Contents, Event, QueueName, Tally, Terms, judge};
use rustix::process::{Signal, kill_process};
use strum::VariantArray;

use super::ledger::records;
use super::nodes::{Cluster, NAMES, broker_address, peer_address, route};
use crate::delivery::SHORT_TIMES;
use crate::harness::network::{Host, Network};
use crate::harness::{PATIENCE, Server, announce, scratch};
use crate::stock_clients::Client;

/// As in `Rounds.java`.
const TOPICS: [&str; 4] = ["plain", "ordered", "timers", "transactions"];

/// Too short for the cluster always to be whole again, so faults also meet its recovery.
const CALM: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, VariantArray)]
enum Fault {
    Kill,
    Pause,
    /// From the other nodes, both ways. Clients still reach it.
    CutOff,
    /// It hears no other node, and they hear it.
    Deaf,
    KillAll,
    /// The links that it dials fail, and those that others dial work.
    Mute,
    /// From one other node, while both reach the third.
    Split,
    /// From nodes and clients alike.
    Silent,
}

#[test]
fn faults_lose_nothing_and_keep_the_order() {
    let rounds = env::var("ROUNDS").map_or(Fault::VARIANTS.len(), |text| text.parse().unwrap());
    let Some(mut network) = Network::enter() else { return };
    let hosts = [(); 3].map(|()| network.add_host());
    let patient = ["--transaction-checks=1000"];
    let mut cluster = Cluster::on(&hosts).with(&SHORT_TIMES).with(&patient).started();
    TOPICS.iter().for_each(|topic| cluster.put_topic(topic, 2));

    // It is deleted only if all goes well.
    let home = scratch().keep();
    println!("The history and the logs are in {}", home.display());
    let limit = 4 * PATIENCE + Duration::from_secs(15) * rounds as u32;
    let mut command = Client::Java5.command_within(&home, limit);
    command.env("SUITE", "rounds").env("NAMESRV_ADDR", cluster.name_servers());
    let mut clients = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(clients.stdout.take().unwrap()).lines();
    assert!(output.any(|line| line.unwrap() == "READY"), "the clients did not start");

    for round in 0..rounds {
        thread::sleep(CALM);
        let fault = Fault::VARIANTS[round % Fault::VARIANTS.len()];
        // Some end before an election, and most after it.
        let lasts = Duration::from_millis(4000 - round as u64 * 700 % 3100);
        println!("round {round}: {fault:?} of node {} for {lasts:?}", round % 3);
        fault.inflict(&mut cluster, &hosts, round % 3, lasts, &home);
    }
    cluster.await_whole();
    writeln!(clients.stdin.take().unwrap()).unwrap();
    assert!(clients.wait().unwrap().success());
    cluster.nodes.iter().for_each(|node| keep_log(node, &home));

    let lines = fs::read_to_string(home.join("history")).unwrap();
    let history: Vec<Event> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let contents = read_everything(&cluster.nodes[0], &history);
    let tally = judge(&history, &contents).unwrap_or_else(|violation| panic!("{violation}"));
    announce(&format!("{rounds} rounds of faults kept {tally:?}"));
    let Tally { plain, ordered, timers, committed, rolled_back, failed_attempts, .. } = tally;
    assert!(![plain, ordered, timers, committed, rolled_back, failed_attempts].contains(&0));
    assert_forgeries_are_caught(&history, &contents);
    fs::remove_dir_all(home).unwrap();
}

impl Fault {
    fn inflict(
        self,
        cluster: &mut Cluster,
        hosts: &[Host; 3],
        at: usize,
        lasts: Duration,
        home: &Path,
    ) {
        let [host, second, third] = [0, 1, 2].map(|step| &hosts[(at + step) % 3]);
        let (pid, peer_port) = (cluster.nodes[at].pid(), peer_address(&cluster.nodes[at]).port());
        let mut killed = 0..0;
        match self {
            Self::Kill => killed = at..at + 1,
            Self::KillAll => killed = 0..3,
            Self::Pause => kill_process(pid, Signal::STOP).unwrap(),
            Self::CutOff => [second, third].iter().for_each(|other| part(host, other)),
            Self::Deaf => [second, third].iter().for_each(|other| host.stop_hearing(other)),
            Self::Mute => host.stop_dialling(peer_port),
            Self::Split => part(host, second),
            Self::Silent => host.fall_silent(),
        }
        let killed = &mut cluster.nodes[killed];
        killed.iter_mut().for_each(Server::kill);
        thread::sleep(lasts);

        if let Self::Pause = self {
            kill_process(pid, Signal::CONT).unwrap();
        }
        hosts.iter().for_each(Host::heal);
        for node in killed {
            keep_log(node, home);
            node.start();
        }
    }
}

/// Loses the packets between two hosts, both ways.
pub(super) fn part(one: &Host, other: &Host) {
    one.stop_hearing(other);
    other.stop_hearing(one);
}

fn keep_log(node: &Server, home: &Path) {
    let (log, path) = (node.log(), home.join(format!("{}.log", node.ports.broker.ip())));
    let mut file = fs::File::options().append(true).create(true).open(path).unwrap();
    file.write_all(log.as_bytes()).unwrap();
    assert!(!log.contains("ERROR") && !log.contains("panicked"));
}

/// Every queue of every topic that the history names.
fn read_everything(node: &Server, history: &[Event]) -> Vec<Contents> {
    let topics = history.iter().filter_map(|event| match event {
        Event::Made { topic, .. } | Event::TopicMade { queue: QueueName { topic, .. } } => {
            Some(topic)
        }
        _ => None,
    });
    let mut contents = Vec::new();
    for topic in BTreeSet::from_iter(topics) {
        let names = match route(node, topic) {
            Err(Error::Refused { code: reply::TOPIC_NOT_EXIST, .. }) => continue,
            route => route.unwrap().queue_datas,
        };
        for name in names {
            let broker = name.broker_name;
            let address = broker_address(node, NAMES.iter().position(|it| *it == broker).unwrap());
            for id in 0..name.read_queue_nums {
                let (topic, broker) = (topic.clone(), broker.clone());
                let (broker_name, queue_id) = (broker.clone(), id.into());
                let queue = MessageQueue { topic: topic.clone(), broker_name, queue_id };
                let records = records(address, &queue, 0);
                contents
                    .push(Contents { queue: QueueName { topic, broker, id: id.into() }, records });
            }
        }
    }
    contents
}

/// Shows that the checker can fail: each of these changes to a sound run must break its rule.
fn assert_forgeries_are_caught(history: &[Event], contents: &[Contents]) {
    let caught = |rule, forge: &dyn Fn(&mut Vec<Event>, &mut Vec<Contents>)| {
        let (mut history, mut contents) = (history.to_vec(), contents.to_vec());
        forge(&mut history, &mut contents);
        assert_eq!(judge(&history, &contents).map_err(|violation| violation.rule), Err(rule));
    };
    let is_delivery = |event: &Event, topic: &str| matches!(event, Event::Delivered { queue, .. } if queue.topic == topic);
    for topic in TOPICS {
        // Its messages are gone, and no consumer saw them before.
        caught(Rule::NothingLost, &|history, contents| {
            history.retain(|event| !is_delivery(event, topic));
            history.retain(|event| !matches!(event, Event::Subscribed { .. }));
            contents
                .iter_mut()
                .filter(|it| it.queue.topic == topic)
                .for_each(|it| it.records.clear());
        });
        caught(Rule::Progress, &|history, _| history.retain(|event| !is_delivery(event, topic)));
    }
    caught(Rule::NothingLost, &|_, contents| {
        contents.retain(|it| !it.queue.topic.starts_with("asked-for"));
    });
    caught(Rule::NothingSkipped, &|history, _| {
        let is_first = |event: &Event| matches!(event, Event::Delivered { offset: 0, .. });
        history.retain(|event| !(is_delivery(event, "ordered") && is_first(event)));
    });
    caught(Rule::NothingChanged, &|_, contents| {
        let records = &mut contents.iter_mut().find(|it| !it.records.is_empty()).unwrap().records;
        let body = Record::parse(&mut &records[..]).unwrap().body;
        let at = body.as_ptr().addr() - records.as_ptr().addr();
        records[at] ^= 1;
    });
    let everywhere = |rule, forge: fn(&mut Event)| {
        caught(rule, &|history, _| history.iter_mut().for_each(forge));
    };
    everywhere(Rule::NothingRevoked, |event| {
        if let Event::Decided { commit, .. } = event {
            *commit = false;
        }
    });
    everywhere(Rule::NothingEarly, |event| {
        if let Event::Made { terms: Terms::Timer(due_ms), .. } = event {
            *due_ms += 60_000;
        }
    });
    everywhere(Rule::QueueOrder, |event| {
        if let Event::Made { terms: Terms::Ordered(key), .. } = event {
            *key = 0;
        }
    });
    everywhere(Rule::OneMessagePerOffset, |event| {
        if let Event::Delivered { offset, queue, .. } = event
            && queue.topic == "timers"
        {
            *offset = 0;
        }
    });
}
