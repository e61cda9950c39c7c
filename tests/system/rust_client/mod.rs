//! The Rust client: one suite on each runtime, against Gantry and on request against RocketMQ.

mod consuming;
mod faults;
mod sending;
mod with_java;

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture, join_all, select};
use gantry_client::{
    Client, Consumer, ConsumerBuilder, Delivery, Glommio, Message, Producer, Runtime, Smol, Tokio,
};

use crate::harness::{PATIENCE, Server};

#[test]
fn on_every_runtime() {
    let flags = ["--transaction-timeout=1s", "--transaction-check-interval=1s"];
    run_suite(&Server::new().with(&flags).started());
}

#[test]
#[ignore = "checks the client, not Gantry"]
fn real_rocketmq() {
    let settings = [
        "enablePropertyFilter=true",
        "recallMessageEnable=true",
        "transactionTimeOut=1000",
        "transactionCheckInterval=1000",
    ];
    run_suite(&Server::rocketmq().with(&settings).started());
}

/// Each function with its name.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {
        pub(super) const ALL: &[(&str, super::Scenario)] =
            &[$((stringify!($name), |stage| Box::pin($name(stage)))),*];
    };
}
use scenarios;

type Scenario = fn(Stage) -> LocalBoxFuture<'static, ()>;

fn run_suite(server: &Server) {
    let all = &[sending::ALL, consuming::ALL].concat();
    std::thread::scope(|scope| {
        scope.spawn(|| run::<Tokio>(server, all));
        scope.spawn(|| run::<Smol>(server, all));
        scope.spawn(|| run::<Glommio>(server, all));
    });
}

/// Runs scenarios side by side, on one thread.
fn run<R: Runtime>(server: &Server, scenarios: &[(&'static str, Scenario)]) {
    let client = Client::new::<R>(&server.ports.name_server.to_string()).unwrap();
    let runtime = std::any::type_name::<R>().rsplit(':').next().unwrap();
    let wanted = std::env::var("SCENARIO").unwrap_or_default();
    let chosen = scenarios.iter().filter(|(name, _)| name.contains(&wanted));
    let runs = chosen.map(|&(name, scenario)| {
        let name = format!("{runtime}-{}", &name[..name.len().min(50)]);
        let sleep = |span| async move { R::sleep_until(Instant::now() + span).await }.boxed_local();
        let stage = Stage { client: client.clone(), name: name.clone(), sleep };
        async move {
            if let Either::Right(_) = select(scenario(stage), sleep(PATIENCE)).await {
                panic!("{name} is stuck");
            }
        }
    });
    R::block_on(join_all(runs.collect::<Vec<_>>())).unwrap();
}

/// What a scenario has to itself.
struct Stage {
    client: Client,
    /// Of its topic and its group.
    name: String,
    sleep: fn(Duration) -> LocalBoxFuture<'static, ()>,
}

impl Stage {
    /// Makes the topic.
    async fn producer(&self, queues: u16) -> Producer {
        self.client.admin().create_topic(&self.name, queues).await.unwrap();
        self.until(async || self.client.admin().queues(&self.name).await.is_ok()).await;
        self.client.producer().start().unwrap()
    }

    async fn send_numbers(&self, producer: &Producer, numbers: std::ops::Range<u32>) {
        for number in numbers {
            producer.send(&self.name, Message::new(number.to_string())).await.unwrap();
        }
    }

    fn member(&self) -> ConsumerBuilder {
        self.client.consumer(&self.name).topic(&self.name)
    }

    /// Reads the group's dead letters.
    async fn undertaker(&self) -> Consumer {
        let builder = self.client.consumer(&format!("{}-dead", self.name));
        builder.topic(&format!("%DLQ%{}", self.name)).start().await.unwrap()
    }

    async fn until(&self, holds: impl AsyncFn() -> bool) {
        while !holds().await {
            (self.sleep)(Duration::from_millis(20)).await;
        }
    }

    async fn within<T>(&self, span: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), (self.sleep)(span)).await {
            Either::Left((result, _)) => Some(result),
            Either::Right(_) => None,
        }
    }
}

fn number(delivery: &gantry_client::Received) -> u32 {
    str::from_utf8(delivery.body()).unwrap().parse().unwrap()
}

async fn next(consumer: &Consumer) -> Delivery {
    consumer.recv().await.unwrap()
}

/// Acknowledges the next messages, and returns their numbers in the order in which they came.
async fn take(consumer: &Consumer, count: usize) -> Vec<u32> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        let delivery = next(consumer).await;
        numbers.push(number(&delivery));
        delivery.ack();
    }
    numbers
}

fn sorted(mut numbers: Vec<u32>) -> Vec<u32> {
    numbers.sort();
    numbers
}
