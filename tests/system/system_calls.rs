//! How many system calls the broker makes for a message.

use gantry_bench::SystemCalls;

use crate::harness::client::{frame, send};
use crate::harness::{Engine, Server, queue, skip};

const ROUNDS: u64 = 15;
const PIPELINED: i32 = 32;

/// System calls a message, a little above what they are.
const CEILINGS: [(Engine, f64); 5] = [
    (Engine::TOKIO_URING, 0.22),
    (Engine::TOKIO_THREADS, 0.34),
    (Engine::SMOL_URING, 0.68),
    (Engine::SMOL_THREADS, 0.68),
    (Engine::GLOMMIO, 1.25),
];

/// Each round is one write, small enough to arrive whole, and ends with its last reply. So how the
/// broker batches does not depend on the machine's speed.
#[test]
fn sends_that_arrive_together_share_their_system_calls() {
    let (orders, body) = (queue("orders", 0), [7; 256]);
    let round: Vec<u8> = (0..PIPELINED).flat_map(|n| frame(send(&orders, &body), n)).collect();
    let mut too_many = Vec::new();
    for (engine, ceiling) in CEILINGS {
        let server = Server::on(engine, 1).started();
        let mut client = server.client();
        let mut send_rounds = |rounds| {
            for _ in 0..rounds {
                client.write(&round).unwrap();
                for _ in 0..PIPELINED {
                    client.receive().unwrap().1.receipt().unwrap();
                }
            }
        };
        // These make the topic, and start the threads.
        send_rounds(10);
        let mut calls = match SystemCalls::start(&[server.pid().as_raw_pid() as u32]) {
            Ok(calls) => calls,
            Err(reason) => return skip(&reason.to_string()),
        };
        // A busy machine adds wake-ups, so the quietest stretch counts.
        let stretches = [(); 5].map(|()| {
            let before = calls.count().unwrap();
            send_rounds(ROUNDS);
            calls.count().unwrap() - before
        });
        let count = stretches.into_iter().min().unwrap();
        assert!(count >= ROUNDS, "only {count} were counted with {engine:?}");
        let each = count as f64 / ROUNDS as f64 / f64::from(PIPELINED);
        println!("{engine:?}: {each:.3} system calls a message, of at most {ceiling}");
        too_many.extend((each > ceiling).then_some(engine));
    }
    assert!(too_many.is_empty(), "over their ceilings: {too_many:?}");
}
