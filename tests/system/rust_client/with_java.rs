//! A Rust and a Java consumer in one group.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::join;
use gantry_client::{Client, Codec, Message, Tokio};
use gantry_runtime::Runtime;

use super::number;
use crate::harness::{PATIENCE, Server, scratch};
use crate::stock_clients;

const QUEUES: u32 = 8;

/// Who finished which number, from which queue.
type Seen = Arc<Mutex<Vec<(&'static str, i32, u32)>>>;

#[test]
fn they_share_a_group() {
    share(&Server::new().started());
}

#[test]
#[ignore = "checks the client, not Gantry"]
fn real_rocketmq() {
    share(&Server::rocketmq().started());
}

fn share(server: &Server) {
    let (address, home, seen) = (server.ports.name_server.to_string(), scratch(), Seen::default());
    let client = Client::new::<Tokio>(&address).unwrap();
    let mut java = stock_clients::Client::Java5.command(home.path());
    java.env("SUITE", "sharing").env("NAMESRV_ADDR", address);
    java.stdin(Stdio::piped()).stdout(Stdio::piped());
    let heard = seen.clone();
    let start_java = move || {
        let mut child = java.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
        thread::spawn(move || {
            for line in lines {
                if let ["got", queue, number] = Vec::from_iter(line.split(' '))[..] {
                    let entry = ("java", queue.parse().unwrap(), number.parse().unwrap());
                    heard.lock().unwrap().push(entry);
                }
            }
        });
        child
    };
    Tokio::block_on(story(client, seen, start_java)).unwrap();
}

async fn story(client: Client, seen: Seen, start_java: impl FnOnce() -> std::process::Child) {
    client.admin().create_topic("shared", QUEUES as u16).await.unwrap();
    let deadline = Instant::now() + PATIENCE;
    let until = async |holds: &dyn Fn() -> bool| {
        while !holds() {
            assert!(Instant::now() < deadline, "it is stuck at {:?}", seen.lock().unwrap());
            Tokio::sleep_until(Instant::now() + Duration::from_millis(10)).await;
        }
    };
    let consumer = client.consumer("shared").topic("shared").start().await.unwrap();
    let own = || {
        let queues = consumer.queues().into_iter().filter(|queue| queue.topic == "shared");
        BTreeSet::from_iter(queues.map(|queue| queue.queue_id))
    };
    // Padded, so that Java has to undo our compression.
    let producer = client.producer().compress(Codec::Zlib, 0).start().unwrap();
    let round = async |round: u32| {
        let numbers = round * 5 * QUEUES..(round + 1) * 5 * QUEUES;
        for it in numbers.clone() {
            producer.send("shared", Message::new(format!("{it:0>200}"))).await.unwrap();
        }
        let of_round = || {
            let mut all = seen.lock().unwrap().clone();
            all.retain(|(.., it)| numbers.contains(it));
            all
        };
        until(&|| numbers.clone().all(|it| of_round().iter().any(|seen| seen.2 == it))).await;
        of_round()
    };
    let seen = &seen;
    let consume = consumer.run(4, |message| async move {
        seen.lock().unwrap().push(("rust", message.queue().queue_id, number(&message)));
        Ok(())
    });
    let direct = async {
        until(&|| own().len() == QUEUES as usize).await;
        round(0).await;
        let mut java = start_java();
        // Java takes its queues without waiting for us, so this round may be seen twice.
        join(round(1), until(&|| own().len() == QUEUES as usize / 2)).await;
        let shared = round(2).await;
        assert_eq!(shared.len() as u32, 5 * QUEUES);
        for (member, queue, _) in shared {
            assert_eq!(member == "rust", own().contains(&queue), "queue {queue} of {member}");
        }
        consumer.close().await.unwrap();
        let left = round(3).await;
        drop(java.stdin.take());
        assert!(java.wait().unwrap().success());
        assert!(left.iter().all(|(member, ..)| *member == "java"));
        let since_sharing = seen.lock().unwrap().iter().filter(|it| it.2 >= 10 * QUEUES).count();
        assert_eq!(since_sharing as u32, 10 * QUEUES, "our leaving repeated a message");
    };
    join(consume, direct).await.0.unwrap();
}
