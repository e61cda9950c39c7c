//! Every kind of message for half an hour, while retention runs. Nothing may grow with time.

use std::time::{Duration, Instant};

use gantry_core::client::{Reply, calls};
use gantry_core::grpc::schema::Rpc;
use gantry_core::wire::body::Heartbeat;
use gantry_core::wire::{Record, batch};

use crate::grpc::bare::{self, Bare};
use crate::harness::client::{pull, send, subscription};
use crate::harness::{Client, Engine, GROUP, Server, announce, queue};

const BODY: &[u8] = &[7; 1024];
const PULLED: [&str; 5] = ["plain", "timed", "decided", "unique", "%RETRY%tests"];

/// `MINUTES` sets another length, of at least six.
#[test]
#[ignore = "it takes half an hour"]
fn memory_descriptors_and_disk_stay_flat() {
    let minutes: u32 = std::env::var("MINUTES").map_or(30, |text| text.parse().unwrap());
    let flags = ["--retention=30s", "--dead-letter-retention=30s", "--delay-levels=1s 1s 1s"];
    let server = Server::on(Engine::TOKIO_URING, 2).with(&flags).started();
    let (mut client, mut grpc) = (server.client(), Bare::connect(server.ports.grpc));
    let unique = [("attributes", "+deduplication.window=30s")];
    client.call(calls::with_fields(calls::put_topic("unique", 1), unique)).success().unwrap();
    let (mut offsets, mut round, mut peaks) = ([0; PULLED.len()], 0, Vec::new());
    for minute in 1..=minutes {
        let (start, mut peak) = (Instant::now(), [0; 3]);
        while start.elapsed() < Duration::from_secs(60) {
            let began = Instant::now();
            round += 1;
            produce(&mut client, round);
            consume(&mut client, &mut offsets);
            grpc.send(bare::in_group(&round.to_string(), bare::message("grouped", BODY)));
            for message in grpc.receive(&bare::receive("grouped")) {
                assert_eq!(grpc.status(Rpc::AckMessage, &bare::ack(&message)).code, 20000);
            }
            if round % 20 == 0 {
                come_and_go(&server, round);
                let descriptors = std::fs::read_dir(server.proc_dir().join("fd")).unwrap().count();
                let now =
                    [server.memory_bytes("RssAnon"), descriptors as u64, server.stored_bytes()];
                peak = std::array::from_fn(|at| now[at].max(peak[at]));
            }
            // With no catching up after a slow stretch, which would show as growth.
            std::thread::sleep(Duration::from_millis(20).saturating_sub(began.elapsed()));
        }
        announce(&format!("minute {minute}: round {round}, memory, descriptors and disk {peak:?}"));
        peaks.push(peak);
    }
    std::thread::sleep(Duration::from_secs(3));
    (0..5).for_each(|_| consume(&mut client, &mut offsets));
    assert_eq!(offsets, [17, 1, 1, 1, 1].map(|each| each * u64::from(round)));
    let thirds: Vec<_> = peaks.rchunks(peaks.len() / 3).collect();
    for (at, what) in ["memory", "descriptors", "disk"].into_iter().enumerate() {
        let [last, before] =
            [0, 1].map(|third| thirds[third].iter().map(|it| it[at]).max().unwrap());
        assert!(last <= before + before / 10, "{what} grew from {before} to {last}");
    }
    assert!(!server.log().contains("WARN") && !server.log().contains("ERROR"));
}

/// What adds 17 messages to the first of [`PULLED`], and one to each of the others.
fn produce(client: &mut Client, round: u32) {
    let keyed = format!("KEYS\u{1}{round}\u{2}UNIQ_KEY\u{1}U{round}\u{2}TAGS\u{1}a");
    let plain = store(client, "plain", &keyed).locator().unwrap();
    let (key, ever) = (round.to_string(), 0..=i64::MAX);
    assert_eq!(
        client.call(calls::query_by_key("plain", &key, ever, 1)).records().unwrap().len(),
        1
    );
    for delay_level in [1, -1] {
        client.call(calls::send_back(GROUP, plain, delay_level)).success().unwrap();
    }
    let mut items = Vec::new();
    (0..16).for_each(|_| batch::Item { flag: 0, body: BODY, properties: b"" }.encode(&mut items));
    client.call(calls::Send { batch: true, ..send(&queue("plain", 0), &items) }).success().unwrap();
    (0..2).for_each(|_| drop(store(client, "unique", &keyed)));
    store(client, "popped", "");
    store(client, "timed", "TIMER_DELAY_MS\u{1}1500");
    let handle =
        store(client, "timed", "TIMER_DELAY_SEC\u{1}20\u{2}UNIQ_KEY\u{1}T").recall_handle();
    client.call(calls::recall("timed", &handle.unwrap())).success().unwrap();
    for commit in [true, false] {
        let half = store(client, "decided", "TRAN_MSG\u{1}true\u{2}PGROUP\u{1}P");
        let (locator, token) = (half.locator().unwrap(), half.receipt().unwrap().offset);
        client.call(calls::end_transaction("P", locator, token, commit)).success().unwrap();
    }
}

fn store(client: &mut Client, topic: &str, properties: &str) -> Reply {
    let properties = properties.as_bytes();
    let reply = client.call(calls::Send { properties, ..send(&queue(topic, 0), BODY) });
    reply.success().unwrap();
    reply
}

fn consume(client: &mut Client, offsets: &mut [u64]) {
    for (topic, offset) in PULLED.into_iter().zip(offsets) {
        let queue = queue(topic, 0);
        let everything = subscription(&queue, "*");
        let reply = client
            .call(calls::Pull { commit: Some(*offset), ..pull(&queue, *offset, &everything) });
        *offset = reply.pulled().map_or(*offset, |pulled| pulled.next_offset);
    }
    let popped = queue("popped", 0);
    let pop = calls::Pop {
        group: "popping",
        subscription: &subscription(&popped, "*"),
        max_messages: 32,
        invisible: Duration::from_secs(1),
        hold: Duration::ZERO,
        born_ms: 0,
        from_first: true,
        attempt: None,
    };
    for (handle, _, record) in client.call(pop).popped().unwrap() {
        // Every tenth comes back once.
        if handle.offset % 10 > 0 || Record::parse(&mut &record[..]).unwrap().reconsume_times > 0 {
            let ack = calls::Popped { group: "popping", queue: &popped, handle }.ack();
            client.call(ack).success().unwrap();
        }
    }
}

/// A client, a topic and a group that are never seen again.
fn come_and_go(server: &Server, round: u32) {
    let (mut client, name) = (server.client(), format!("passing-{round}"));
    let heartbeat = Heartbeat { client_id: name.clone(), ..Heartbeat::default() };
    client.call(calls::heartbeat(&heartbeat)).success().unwrap();
    store(&mut client, &name, "");
    client.call(calls::put_group(&name)).success().unwrap();
    assert_eq!(client.call(calls::lock(&name, &name, &queue(&name, 0))).locked().unwrap().len(), 1);
    client.call(calls::commit_offset(&name, &queue(&name, 0), 1)).success().unwrap();
    client.call(calls::delete_group(&name, true)).success().unwrap();
    client.call(calls::delete_topic(&name)).success().unwrap();
}
