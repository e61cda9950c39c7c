//! Crowds of careless clients, and large stores, under a memory cap of 256 MB.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use gantry_core::client::calls::{self, Call};
use gantry_core::grpc::schema::Rpc;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::grpc::bare::{self, Bare};
use crate::harness::client::{frame, pull, send, subscription};
use crate::harness::{Capped, Client, PATIENCE, Server, gantry, queue, skip, wait_for};

const MIB: usize = 1 << 20;

#[test]
fn ten_thousand_connections_with_and_without_half_a_request() {
    if !may_open(12_000) {
        return;
    }
    let (orders, body) = (queue("orders", 0), vec![7; 32_000]);
    Capped::start().endure(|server| {
        let mut crowd: Vec<_> = (0..10_000).map(|_| server.client()).collect();
        crowd.iter_mut().for_each(|client| _ = client.post(send(&orders, b"hello")).unwrap());
        crowd.iter_mut().for_each(|client| _ = client.receive().unwrap().1.receipt().unwrap());
        assert!(!server.log().contains("WARN"));

        let request = frame(send(&orders, &body), 1);
        crowd.iter_mut().for_each(|client| client.write(&request[..body.len()]).unwrap());
        await_log(server, "memory is full of requests that they did not finish");
        sleep(Duration::from_secs(2));
        let mut late = server.client();
        assert_eq!(wait_for("room", || late.send(&orders, &vec![7; MIB]).ok()), 10_000);
    });
    // Not a test of its own, or the two would need twice the descriptors.
    Capped::start().endure(|server| {
        let greet = |_| {
            let mut client = Bare::connect(server.ports.grpc);
            client.sync();
            client
        };
        let mut crowd: Vec<_> = (0..8000).map(greet).collect();
        crowd[0].send(bare::message("t", "hello"));
    });
}

#[test]
fn readers_that_stall_are_closed_and_those_that_are_slow_are_served() {
    let (orders, body) = (queue("orders", 0), vec![7; 3000]);
    let everything = subscription(&orders, "*");
    let large = calls::Pull { max_messages: 1000, ..pull(&orders, 0, &everything) };
    Capped::start().endure(|server| {
        pipeline(&mut server.client(), (0..400).map(|_| send(&orders, &body)));
        let ask = |_| {
            let mut client = server.client();
            (0..10).for_each(|_| _ = client.post(large).unwrap());
            client
        };
        let (_stalled, slow): (Vec<_>, Vec<_>) =
            ((0..300).map(ask).collect(), (0..8).map(ask).collect());
        std::thread::scope(|scope| {
            for mut client in slow {
                scope.spawn(move || {
                    for _ in 0..10 {
                        assert!(
                            client.receive().unwrap().1.pulled().unwrap().records.len() > MIB / 2
                        );
                        sleep(Duration::from_millis(50));
                    }
                });
            }
        });
        await_log(server, "memory is full of replies that they did not read");
        assert_eq!(server.client().read(&orders, 0).len(), 400);
    });
}

#[test]
fn grpc_clients_that_keep_their_windows_shut_are_closed() {
    Capped::start().endure(|server| {
        let mut other = Bare::connect(server.ports.grpc);
        (0..300).for_each(|_| drop(other.send(bare::message("t", vec![1; MIB]))));
        let ask = |_| {
            let mut shut = Bare::with_window(server.ports.grpc, 0);
            shut.post(Rpc::ReceiveMessage, &bare::waiting(bare::receive("t")));
            shut
        };
        let _crowd: Vec<_> = (0..290).map(ask).collect();
        await_log(server, "memory is full of unread replies");
        assert_eq!(other.receive(&bare::waiting(bare::receive("t")))[0].body.len(), MIB);
    });
}

#[test]
fn a_thousand_half_sent_frames_of_four_megabytes() {
    if !may_open(2000) {
        return;
    }
    let (orders, body) = (queue("orders", 0), vec![7; 4 * MIB]);
    let request = frame(send(&orders, &body), 1);
    Capped::start().endure(|server| {
        let connect = |_| {
            let socket = TcpStream::connect(server.ports.broker).unwrap();
            // Otherwise the kernel would take it all.
            rustix::net::sockopt::set_socket_send_buffer_size(&socket, 64 << 10).unwrap();
            socket.set_nonblocking(true).unwrap();
            (socket, &request[..2 * MIB])
        };
        let mut crowd: Vec<_> = (0..1000).map(connect).collect();
        wait_for("the halves to be taken", || {
            for (socket, rest) in &mut crowd {
                while !rest.is_empty() {
                    match socket.write(rest) {
                        Ok(len) => *rest = &rest[len..],
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        Err(_) => *rest = &[],
                    }
                }
            }
            crowd.iter().all(|(_, rest)| rest.is_empty()).then_some(())
        });
        let mut late = server.client();
        assert_eq!(wait_for("room", || late.send(&orders, &body).ok()), 0);
    });
}

#[test]
fn a_hundred_thousand_held_pulls_wake_at_once() {
    let (orders, body) = (queue("orders", 0), [7; 1024]);
    let everything = subscription(&orders, "*");
    Capped::start().endure(|server| {
        assert_eq!(server.client().send(&orders, b"first"), Ok(0));
        let mut crowd: Vec<_> = (0..100).map(|_| server.client()).collect();
        let held = calls::Pull { hold: 3 * PATIENCE, ..pull(&orders, 1, &everything) };
        for client in &mut crowd {
            client.write(&frame(held, 0).repeat(1000)).unwrap();
            assert_eq!(client.call(calls::max_offset(&orders)).offset(), Ok(1));
        }
        assert_eq!(server.client().send(&orders, &body), Ok(1));
        std::thread::scope(|scope| {
            for client in &mut crowd {
                scope.spawn(|| {
                    (0..1000).for_each(|_| {
                        assert_eq!(client.receive().unwrap().1.pulled().unwrap().next_offset, 2)
                    });
                });
            }
        });
    });
}

#[test]
fn a_hundred_thousand_topics_with_a_message_each() {
    let queues: Vec<_> = (0..100_000).map(|n| queue(&format!("topic-{n}"), 0)).collect();
    let mut capped = Capped::start();
    capped.endure(|server| {
        let client = &mut server.client();
        pipeline(client, queues.iter().map(|queue| calls::put_topic(&queue.topic, 4)));
        pipeline(client, queues.iter().map(|queue| send(queue, queue.topic.as_bytes())));
    });
    capped.server.kill();
    capped.server.start();
    capped.endure(|server| {
        let mut client = server.client();
        for queue in queues.iter().step_by(997) {
            assert_eq!(client.read(queue, 0), [queue.topic.as_bytes()]);
        }
    });
}

#[test]
#[ignore = "it writes 12 GB"]
fn a_backlog_of_forty_times_the_cap() {
    Capped::start().endure(|server| {
        let name_server = server.ports.name_server.to_string();
        let limits = ["--max-bytes=11GB", "--duration=20min", "--warm-up=1ms"];
        let mut bench = Command::new(gantry());
        let mut bench = bench.args(["bench", "-n", &name_server]).args(limits).spawn().unwrap();
        let mut most = 0;
        while bench.try_wait().unwrap().is_none() {
            most = server.stored_bytes().max(most);
            sleep(Duration::from_secs(1));
        }
        assert!(bench.wait().unwrap().success() && most > 10_240_000_000, "{most} bytes");
    });
}

/// Has each call succeed, with up to 200 in flight.
fn pipeline(client: &mut Client, mut calls: impl Iterator<Item = impl Call>) {
    loop {
        let posted = calls.by_ref().take(200).map(|call| client.post(call).unwrap()).count();
        (0..posted).for_each(|_| client.receive().unwrap().1.success().unwrap());
        if posted == 0 {
            return;
        }
    }
}

#[track_caller]
fn await_log(server: &Server, words: &str) {
    wait_for(words, || server.log().contains(words).then_some(()));
}

/// Lets this process have as many files as it may, and tells whether that is enough.
fn may_open(files: u64) -> bool {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let is_enough = maximum.is_none_or(|most| most >= files);
    if !is_enough {
        skip(&format!("ulimit -Hn is below {files}"));
    }
    is_enough
}
