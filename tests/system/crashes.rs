//! `kill -9` under load. It keeps what the kernel holds, so power cuts are tested in the core.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use gantry_core::client::calls;
use gantry_core::wire::body::MessageQueue;

use crate::harness::{Client, Engine, GROUP, Server, announce, client, queue, wait_for};

const TOPICS: [&str; 4] = ["orders", "payments", "refunds", "stock"];
const QUEUES_PER_TOPIC: u16 = 2;
const PRODUCERS: usize = 3;
const SENDS_IN_FLIGHT: usize = 24;

#[test]
fn a_hundred_kills_lose_nothing_and_reuse_no_offset() {
    kill_under_load(100, "--flush=sync");
}

#[test]
fn only_a_power_cut_can_take_back_what_async_flush_acknowledged() {
    kill_under_load(30, "--flush=async");
}

#[test]
fn the_audit_notices_a_loss() {
    let (mut server, ledger) = (Server::new().started(), Ledger::new());
    create_topics(&server);
    ledger.load_and_kill(&mut server, 100);

    let amnesiac = Server::new().started();
    create_topics(&amnesiac);
    ledger.start_over();
    let mut reader = amnesiac.client();
    let outcome = catch_unwind(AssertUnwindSafe(|| ledger.audit(&mut reader)));
    assert!(outcome.unwrap_err().downcast::<String>().unwrap().contains("lost from"));
}

fn kill_under_load(rounds: u64, flush: &str) {
    let mut server = Server::new();
    let ledger = Ledger::new();
    for round in 0..rounds {
        // Five engines and three thread counts: each pairing comes up, over the same store.
        server.switch_to(Engine::ALL[round as usize % 5], 1 + round as u16 % 3);
        server = server.with(&["--shards=3", flush]);
        if round % 4 == 0 {
            // This kill meets the store's creation, or its recovery from the last one.
            server.spawn();
            thread::sleep(Duration::from_millis(5 + scatter(round) % 60));
            server.kill();
        }
        server.start();
        if round == 0 {
            create_topics(&server);
        }
        ledger.audit(&mut server.client());
        ledger.load_and_kill(&mut server, 1 + scatter(round) % 1200);
        let log = server.log();
        assert!(!log.contains("ERROR") && !log.contains("panicked"), "in round {round}");
    }

    server.start();
    ledger.start_over();
    ledger.audit(&mut server.client());
    let acknowledged = ledger.acknowledged.load(Relaxed);
    announce(&format!("{rounds} kills with {flush} kept all {acknowledged} acknowledged messages"));
}

fn create_topics(server: &Server) {
    for topic in TOPICS {
        server.client().call(calls::put_topic(topic, QUEUES_PER_TOPIC)).success().unwrap();
    }
}

/// All that the broker has told its clients.
struct Ledger {
    queues: Vec<Mutex<Account>>,
    next_id: AtomicU64,
    acknowledged: AtomicU64,
}

/// What the broker has said of one queue.
#[derive(Default)]
struct Account {
    /// The message at each offset, as an acknowledgement or a pull has shown it.
    ids: BTreeMap<u64, u64>,
    /// Everything below this offset has been read back.
    audited: u64,
    /// The last commit that was answered, and the last that was sent.
    commits: (u64, u64),
}

impl Account {
    fn record(&mut self, offset: u64, id: u64) {
        let first = *self.ids.entry(offset).or_insert(id);
        assert_eq!(first, id, "offset {offset} was given to two messages");
    }
}

impl Ledger {
    fn new() -> Self {
        let queues = (0..TOPICS.len() * usize::from(QUEUES_PER_TOPIC)).map(|_| Mutex::default());
        Self { queues: queues.collect(), next_id: 0.into(), acknowledged: 0.into() }
    }

    /// Kills the broker with sends, pulls and commits in flight, after so many acknowledgements.
    fn load_and_kill(&self, server: &mut Server, acknowledgements: u64) {
        let goal = self.acknowledged.load(Relaxed) + acknowledgements;
        let (producers, consumer) = ([(); PRODUCERS].map(|()| server.client()), server.client());
        thread::scope(|scope| {
            let mut clients = vec![scope.spawn(|| self.consume(consumer))];
            clients.extend(producers.map(|producer| scope.spawn(|| self.produce(producer))));
            let cut_off = wait_for("acknowledgements", || {
                let cut_off = clients.iter().any(|client| client.is_finished());
                (cut_off || self.acknowledged.load(Relaxed) >= goal).then_some(cut_off)
            });
            server.kill();
            assert!(!cut_off, "a client failed before the kill");
        });
    }

    /// Sends until the connection ends.
    fn produce(&self, mut producer: Client) -> io::Result<()> {
        let mut in_flight = HashMap::new();
        loop {
            while in_flight.len() < SENDS_IN_FLIGHT {
                let id = self.next_id.fetch_add(1, Relaxed);
                let queue = nth_queue(self.queue_of(id));
                in_flight.insert(producer.post(client::send(&queue, &body(id)))?, id);
            }
            let (request, reply) = producer.receive()?;
            let id = in_flight.remove(&request).expect("each send is answered once");
            let offset = reply.receipt().unwrap().offset;
            self.queues[self.queue_of(id)].lock().unwrap().record(offset, id);
            self.acknowledged.fetch_add(1, Relaxed);
        }
    }

    /// Reads the queues in turn and commits what it read, until the connection ends.
    fn consume(&self, mut consumer: Client) -> io::Result<()> {
        for (index, account) in self.queues.iter().enumerate().cycle() {
            let queue = nth_queue(index);
            let from = account.lock().unwrap().audited;
            let page = consumer.page(&queue, from, Duration::ZERO)?.unwrap();
            let end = self.record_page(index, from, &page);
            account.lock().unwrap().commits.1 = end;
            consumer.try_call(calls::commit_offset(GROUP, &queue, end))?.success().unwrap();
            account.lock().unwrap().commits.0 = end;
        }
        Ok(())
    }

    /// Has the next audit read every queue from its beginning.
    fn start_over(&self) {
        self.queues.iter().for_each(|account| account.lock().unwrap().audited = 0);
    }

    /// Checks a restarted broker against all that it said before.
    fn audit(&self, reader: &mut Client) {
        for (index, account) in self.queues.iter().enumerate() {
            let queue = nth_queue(index);
            let from = account.lock().unwrap().audited.saturating_sub(100);
            let end = self.record_page(index, from, &reader.read(&queue, from));
            let account = account.lock().unwrap();
            assert_eq!(account.ids.range(end..).next(), None, "lost from {queue:?}");
            let distinct: HashSet<_> = account.ids.range(from..).map(|(_, id)| id).collect();
            assert_eq!(distinct.len() as u64, end - from, "stored twice in {queue:?}");

            let (answered, sent) = account.commits;
            if answered > 0 {
                let offset = reader.call(calls::query_offset(GROUP, &queue)).offset().unwrap();
                assert!((answered..=sent).contains(&offset), "{offset} for {answered}..={sent}");
            }
        }
    }

    /// Checks and notes what a pull gave, and returns the offset after it.
    fn record_page(&self, index: usize, from: u64, bodies: &[Vec<u8>]) -> u64 {
        let mut account = self.queues[index].lock().unwrap();
        for (offset, found) in (from..).zip(bodies) {
            let id = u64::from_be_bytes(*found.first_chunk().unwrap());
            let was_sent = id < self.next_id.load(Relaxed) && self.queue_of(id) == index;
            assert!(was_sent && *found == body(id), "offset {offset} holds what nobody sent there");
            account.record(offset, id);
        }
        account.audited = from + bodies.len() as u64;
        account.audited
    }

    fn queue_of(&self, id: u64) -> usize {
        id as usize % self.queues.len()
    }
}

fn nth_queue(index: usize) -> MessageQueue {
    queue(TOPICS[index % TOPICS.len()], (index / TOPICS.len()) as i32)
}

/// Mostly up to 1 KiB, and now and then many blocks long.
fn body(id: u64) -> Vec<u8> {
    let most_words = if id.is_multiple_of(101) { 8192 } else { 128 };
    id.to_be_bytes().repeat(1 + (scatter(id) % most_words) as usize)
}

/// Spreads consecutive numbers, the same way in every run.
fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
}
