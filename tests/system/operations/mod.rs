//! What an operator uses: the commands, the HTTP API, the console and the metrics.

mod browser;
mod commands;
mod doctor;
mod http;
mod monitoring;
mod repairs;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Output, Stdio};

use gantry_core::client::calls;
use gantry_core::wire::body::{ConsumerData, Heartbeat, MessageQueue, Subscription};
use gantry_core::wire::{Record, properties};
use serde_json::Value;

use crate::harness::client::{pull, send, subscription};
use crate::harness::{Client, PATIENCE, Server, queue};

/// A body and a property that would act on a page or a terminal, were they not kept as text.
const MARKUP: &str = "<img src=x onerror=alert(1)>\x1b[2J\u{9b}\u{202e}订单";

/// Two workers, so that a group's retries and dead letters are in other shards than its topics.
fn broker() -> Server {
    Server::new().with(&["--threads=2"])
}

fn command(server: &Server, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gantry"));
    command.args(shlex::split(line).unwrap()).stdin(Stdio::null()).env_clear();
    command.env("NAMESRV_ADDR", server.ports.name_server.to_string());
    command
}

#[track_caller]
fn printed(server: &Server, line: &str) -> String {
    let Output { status, stdout, stderr } = command(server, line).output().unwrap();
    assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn json(server: &Server, line: &str) -> Value {
    serde_json::from_str(&printed(server, &format!("{line} --json"))).unwrap()
}

#[track_caller]
fn assert_fails(server: &Server, line: &str, code: i32, words: &str) {
    let Output { status, stderr, .. } = command(server, line).output().unwrap();
    let complaint = String::from_utf8_lossy(&stderr);
    assert!(
        status.code() == Some(code) && complaint.contains(words),
        "{line}: {status}, {complaint}"
    );
}

/// One field of each item, as text.
fn column(items: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    items.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

/// The console's address, as the banner gives it.
fn console(server: &Server) -> SocketAddr {
    let banner = server.banner();
    let line = banner.lines().find(|line| line.trim().starts_with("console")).unwrap();
    line.split_once("://").unwrap().1.parse().unwrap()
}

/// The status and the whole response. A `Host` is added unless the headers have one.
fn request(server: &Server, line: &str, headers: &[&str], body: &str) -> (u16, String) {
    let address = console(server);
    let host = format!("Host: {address}");
    let host = headers.iter().all(|it| !it.starts_with("Host:")).then_some(&*host);
    let head: String = headers.iter().copied().chain(host).flat_map(|it| [it, "\r\n"]).collect();
    let (mut socket, mut response, len) =
        (TcpStream::connect(address).unwrap(), String::new(), body.len());
    let whole = format!(
        "{line} HTTP/1.1\r\n{head}Connection: close\r\nContent-Length: {len}\r\n\r\n{body}"
    );
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(whole.as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response)
}

fn metrics(server: &Server) -> String {
    let (status, response) = request(server, "GET /metrics", &[], "");
    assert_eq!(status, 200, "{response}");
    response.split_once("\r\n\r\n").unwrap().1.into()
}

/// The sum of a metric's series that have this in their labels.
fn metric(server: &Server, name: &str, label: &str) -> f64 {
    let text = metrics(server);
    let series =
        text.lines().filter(|line| line.starts_with(&format!("{name}{{")) && line.contains(label));
    series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

fn encoded(pairs: &[(&str, &str)]) -> Vec<u8> {
    let mut encoded = Vec::new();
    pairs.iter().for_each(|(name, value)| properties::put(&mut encoded, name, value));
    encoded
}

#[track_caller]
fn send_with(client: &mut Client, queue: &MessageQueue, pairs: &[(&str, &str)], body: &[u8]) {
    client
        .call(calls::Send { properties: &encoded(pairs), ..send(queue, body) })
        .receipt()
        .unwrap();
}

/// Subscribes a group to a topic and to its retries, from a connection that then goes.
fn subscribe(server: &Server, group: &str, wanted: Subscription) {
    let retries = subscription(&queue(&format!("%RETRY%{group}"), 0), "*");
    let consumer = ConsumerData {
        group_name: group.into(),
        subscription_data_set: vec![wanted, retries],
        ..ConsumerData::default()
    };
    let heartbeat = Heartbeat {
        client_id: "tester".into(),
        consumer_data_set: vec![consumer],
        ..Heartbeat::default()
    };
    server.client().call(calls::heartbeat(&heartbeat)).success().unwrap();
}

/// Has a group read a queue to its end, and give up on every message.
fn fail_all(server: &Server, group: &str, queue: &MessageQueue) {
    let (mut client, everything, mut offset) = (server.client(), subscription(queue, "*"), 0);
    subscribe(server, group, everything.clone());
    loop {
        let pulled = client
            .call(calls::Pull { group, ..pull(queue, offset, &everything) })
            .pulled()
            .unwrap();
        let mut records = &pulled.records[..];
        while let Some(record) = Record::parse(&mut records) {
            client.call(calls::send_back(group, record.locator, -1)).success().unwrap();
        }
        if std::mem::replace(&mut offset, pulled.next_offset) == offset {
            return client.call(calls::commit_offset(group, queue, offset)).success().unwrap();
        }
    }
}
