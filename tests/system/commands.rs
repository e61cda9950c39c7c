//! `gantry send`, `gantry consume` and `gantry bench`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::{fs, thread};

use gantry_core::client::calls;
use gantry_core::wire::sys_flag;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::{Server, client, queue, scratch, wait_for};

/// Starts `gantry` with the words of `line`, and the server's address in its environment.
fn spawn(server: &Server, line: &str) -> Child {
    Command::new(env!("CARGO_BIN_EXE_gantry"))
        .args(line.split(' '))
        .env("NAMESRV_ADDR", server.ports.name_server.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The output must fit in a pipe.
fn finish(mut child: Child) -> Output {
    drop(child.stdin.take());
    wait_for("the command to end", || child.try_wait().unwrap());
    child.wait_with_output().unwrap()
}

#[track_caller]
fn printed(child: Child) -> String {
    let Output { status, stdout, stderr } = finish(child);
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
pub(crate) fn run(server: &Server, line: &str) -> String {
    printed(spawn(server, line))
}

#[track_caller]
pub(crate) fn complaint(server: &Server, line: &str) -> String {
    let Output { status, stdout, stderr } = finish(spawn(server, line));
    assert!(!status.success() && stdout.is_empty());
    String::from_utf8(stderr).unwrap()
}

fn first_line(pipe: impl std::io::Read) -> String {
    BufReader::new(pipe).lines().next().unwrap().unwrap()
}

#[test]
fn a_newcomer_sees_the_message_as_often_as_they_look() {
    let server = Server::new().started();
    let receipt = run(&server, "send orders hello --tag paid --key order-1");
    for _ in 0..2 {
        assert_eq!(run(&server, "consume orders --count 1"), "hello\n");
    }
    let id = receipt.split(' ').nth(1).unwrap();
    let details = run(&server, "consume orders --count 1 --details");
    assert!(
        details.ends_with(&format!("offset=0 id={id} tag=paid key=order-1\thello\n")),
        "{details}"
    );
}

#[test]
fn a_group_goes_on_after_the_last_message_shown() {
    let server = Server::new().started();
    for (body, tag) in [("one", "a"), ("two", "b"), ("three", "a")] {
        run(&server, &format!("send orders {body} --key same --tag {tag}"));
    }
    assert_eq!(run(&server, "consume orders --group audit --count 1"), "one\n");
    assert_eq!(run(&server, "consume orders --group audit --count 2"), "two\nthree\n");
    assert_eq!(run(&server, "consume orders --tag a --count 2"), "one\nthree\n");
}

#[test]
fn a_consumer_waits_for_its_topic_and_commits_when_interrupted() {
    let server = Server::new().started();
    let mut consumer = spawn(&server, "consume orders --group audit");
    assert!(first_line(consumer.stderr.as_mut().unwrap()).contains("Waiting for the topic orders"));
    run(&server, "send orders one --key same");
    assert_eq!(first_line(consumer.stdout.as_mut().unwrap()), "one");
    kill_process(Pid::from_child(&consumer), Signal::INT).unwrap();
    assert_eq!(printed(consumer), "");

    run(&server, "send orders two --key same");
    assert_eq!(run(&server, "consume orders --group audit --count 1"), "two\n");
}

#[test]
fn a_message_that_nobody_read_is_not_consumed() {
    let server = Server::new().started();
    let mut consumer = spawn(&server, "consume orders --group audit");
    drop(consumer.stdout.take());
    run(&server, "send orders one");
    printed(consumer);
    assert_eq!(run(&server, "consume orders --group audit --count 1"), "one\n");
}

#[test]
fn binary_from_a_pipe_is_harmless_unless_asked_for_raw() {
    let (server, body) = (Server::new().started(), b"\x1b[2J\xff\n");
    let mut sender = spawn(&server, "send files");
    sender.stdin.as_mut().unwrap().write_all(body).unwrap();
    printed(sender);
    assert_eq!(run(&server, "consume files --count 1"), "\\u{1b}[2J\\xff\\n\n");
    assert_eq!(finish(spawn(&server, "consume files --count 1 --raw")).stdout, body);
}

#[test]
fn a_compressed_body_is_shown_decompressed() {
    let (server, orders) = (Server::new().started(), queue("orders", 0));
    let zlib_hello = b"\x78\x9c\xcb\x48\xcd\xc9\xc9\x07\x00\x06\x2c\x02\x15";
    for body in [&zlib_hello[..], b"not zlib"] {
        let send = calls::Send { sys_flag: sys_flag::COMPRESSED, ..client::send(&orders, body) };
        server.client().call(send).receipt().unwrap();
    }
    let Output { stdout, stderr, .. } = finish(spawn(&server, "consume orders --count 2"));
    assert_eq!(stdout, b"hello\nnot zlib\n");
    assert!(String::from_utf8_lossy(&stderr).contains("offset=1 is shown as stored"));
}

#[test]
fn an_unreachable_server_gets_one_sentence() {
    let stopped = Server::new();
    for line in ["send orders hello", "consume orders", "bench"] {
        let complaint = complaint(&stopped, line);
        let errors: Vec<_> = complaint.lines().filter(|it| !it.contains("debug build")).collect();
        let start = format!("error: cannot connect to {}", stopped.ports.name_server);
        assert!(
            matches!(errors[..], [it] if it.starts_with(&start) && it.contains("gantry serve"))
        );
    }
}

#[test]
fn bad_arguments_are_named() {
    let server = Server::new();
    for (line, words) in [
        ("send or/ders hello", "topic name \"or/ders\""),
        ("send orders", "must not be empty"),
        ("send orders hello -n localhost", "HOST:PORT"),
        ("consume orders --tag ||", "names no tag"),
        ("bench --shape 0x64", "16x64"),
        ("bench --size 1B", "size must be"),
        ("bench --rate 0", "at least 1"),
        ("bench runtimes --rounds 0", "one round"),
        ("bench runtimes --loads 50,101", "from 1 to 100"),
        ("bench runtimes --out /dev/null/report", "cannot write in the directory"),
        ("bench timers --burst 0", "is not in 1.."),
        ("bench timers --delay 2h", "at most an hour"),
        ("bench lookup --messages 0", "is not in 1.."),
    ] {
        let complaint = complaint(&server, line);
        assert!(complaint.contains(words), "{line}: {complaint}");
    }
}

#[test]
fn bench_reads_back_what_it_sent() {
    let server = Server::new().started();
    for load in ["--shape 4x16", "--shape 2x1 --rate 5000"] {
        let line = format!("bench {load} --warm-up 0s --duration 1m --max-bytes 1MB --size 100KB");
        let json: Value = serde_json::from_str(&run(&server, &format!("{line} --json"))).unwrap();
        assert_eq!(json["report"]["read_back"]["messages"], 10);
        assert!(run(&server, &line).contains("all 10 intact"));
    }
}

#[test]
fn bench_timers_and_lookup_check_what_they_measure() {
    if thread::available_parallelism().unwrap().get() < 2 {
        return crate::harness::skip("it takes two cores");
    }
    let (server, dir) = (Server::new(), scratch());
    let run = |line: &str| run(&server, &format!("bench {line} --dir {}", dir.path().display()));

    let timers = "timers --pending 3000 --burst 500 --rate 200 --duration 1s --delay 3s --json";
    let json: Value = serde_json::from_str(&run(timers)).unwrap();
    let counts = ["pending", "burst", "steady"].map(|part| json[part]["timers"].as_u64());
    assert_eq!(counts, [3000, 500, 200].map(Some));
    assert!(run("lookup --messages 9000 --keys 50").contains("all 9,000 read back"));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
