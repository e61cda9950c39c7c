//! The core's producer and consumer, over real sockets.

use std::cell::RefCell;
use std::time::Duration;

use gantry_client::{Driver, block_on, now};
use gantry_core::client::{
    Address, Consumer, ConsumerEvent, ConsumerOptions, Machine, Message, Producer, ProducerEvent,
    ProducerOptions, QueueChoice, Strategy,
};
use tokio::time::{sleep, timeout};

use crate::harness::{PATIENCE, Server};

const KEYS: u32 = 8;
const BATCH: u32 = 5;

#[test]
fn members_come_and_go_without_gaps_or_repeats() {
    hand_over(&Server::new().started());
}

#[test]
#[ignore = "checks the client, not Gantry"]
fn real_rocketmq() {
    hand_over(&Server::rocketmq().started());
}

fn hand_over(server: &Server) {
    for (ordered, strategy) in [(false, Strategy::Average), (true, Strategy::Circle)] {
        let story = Story {
            name_servers: vec![server.ports.name_server.to_string().into()],
            name: format!("ordered-{ordered}"),
            ordered,
            strategy,
            seen: RefCell::default(),
            sent: RefCell::default(),
        };
        block_on(async { anyhow::Ok(timeout(PATIENCE, story.play()).await?) }).unwrap();

        let mut seen: Vec<_> = story.seen.take().into_iter().map(|(_, number)| number).collect();
        // Stable, so that each key's messages stay in the order in which they were seen.
        seen.sort_by_key(|number| number / BATCH % KEYS);
        let mut expected: Vec<_> = (0..story.sent.take().unwrap()).collect();
        expected.sort_by_key(|number| number / BATCH % KEYS);
        assert_eq!(seen, expected);
    }
}

/// While numbers are sent, a second member joins the first, which then leaves.
struct Story {
    name_servers: Vec<Address>,
    /// Of the topic and the group.
    name: String,
    ordered: bool,
    strategy: Strategy,
    /// Which member finished which number.
    seen: RefCell<Vec<(&'static str, u32)>>,
    /// How many numbers there are, once all are sent.
    sent: RefCell<Option<u32>>,
}

impl Story {
    async fn play(&self) {
        let second = async {
            while self.seen_by("first") < 40 {
                sleep(Duration::from_millis(5)).await;
            }
            let is_all = |sent| self.seen.borrow().len() >= sent as usize;
            self.consume("second", || self.sent.borrow().is_some_and(is_all)).await;
        };
        tokio::join!(
            self.produce(),
            self.consume("first", || self.seen_by("second") >= 40),
            second
        );
    }

    fn seen_by(&self, member: &str) -> usize {
        self.seen.borrow().iter().filter(|(other, _)| *other == member).count()
    }

    async fn produce(&self) {
        let options = ProducerOptions::new(self.name_servers.clone());
        let mut driver = Driver::new(Producer::new(options, self.ordered.into()).unwrap());
        let mut sent = 0;
        while self.seen_by("second") < 120 {
            let batch: Vec<_> =
                (sent..sent + BATCH).map(|it| Message::new(it.to_string())).collect();
            let key = QueueChoice::ByKey((sent / BATCH % KEYS).to_string());
            driver.machine.send_batch(now(), &self.name, key, &batch).unwrap();
            let event = driver.next_event().await;
            assert!(matches!(event, ProducerEvent::Finished { result: Ok(_), .. }), "{event:?}");
            sent += BATCH;
            sleep(Duration::from_millis(20)).await;
        }
        self.sent.replace(Some(sent));
    }

    async fn consume(&self, member: &'static str, has_had_enough: impl Fn() -> bool) {
        let options = ConsumerOptions::new(self.name_servers.clone(), &self.name, member);
        let (ordered, strategy) = (self.ordered, self.strategy);
        let options = ConsumerOptions { ordered, strategy, ..options.subscribe(&self.name, "*") };
        let mut driver = Driver::new(Consumer::new(now(), options, 1).unwrap());
        while driver.machine.poll_event() != Some(ConsumerEvent::Stopped) {
            let running = driver.machine.poll_delivery(now());
            if has_had_enough() {
                driver.machine.stop(now());
            }
            // A message is out while the group changes.
            timeout(Duration::from_millis(1), driver.turn()).await.ok();
            if let Some(delivery) = running {
                let number = str::from_utf8(delivery.record().body).unwrap().parse().unwrap();
                self.seen.borrow_mut().push((member, number));
                driver.machine.finish(now(), delivery.ticket);
            }
        }
    }
}
