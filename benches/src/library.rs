//! How fast the Rust client sends and consumes, on one thread.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use gantry_client::{Client, ConsumerBuilder, Message, random_seed};
use serde::Serialize;

use crate::requests::{SEQUENCE_BYTES, filler, sequence_of};

/// What the client is to carry.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct ClientLoad {
    /// How many messages.
    pub messages: u64,
    /// The length of each body.
    pub body_bytes: usize,
    /// How many sends are awaited at once.
    pub in_flight: usize,
}

/// Messages a second.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct ClientRates {
    /// Sent and acknowledged.
    pub sent: f64,
    /// Received, checked and acknowledged, from the first on.
    pub consumed: f64,
}

impl ClientLoad {
    /// Sends to a topic of its own, consumes all of it, and deletes the topic and the group.
    pub async fn run(self, client: Client) -> anyhow::Result<ClientRates> {
        ensure!(
            self.body_bytes >= SEQUENCE_BYTES,
            "the size must be at least {SEQUENCE_BYTES} bytes"
        );
        let (name, admin) = (format!("gantry-bench-{:08x}", random_seed() as u32), client.admin());
        admin.create_topic(&name, gantry_core::client::calls::NEW_TOPIC_QUEUES).await?;
        let rates = async {
            admin.create_group(&name).await?;
            let sent = self.send(&client, &name).await?;
            let consumed = self.consume(client.consumer(&name).topic(&name), false).await?;
            anyhow::Ok(ClientRates { sent, consumed })
        };
        let rates = rates.await;
        admin.delete_group(&name).await?;
        admin.delete_topic(&name).await?;
        rates
    }

    /// Makes the message of each number.
    pub(crate) fn messages(self) -> impl Fn(u64) -> Message {
        let filler = filler(self.body_bytes);
        move |number| Message::new(Bytes::from([&number.to_be_bytes()[..], &filler].concat()))
    }

    /// Does `work` for each `step`th number, many at once.
    pub(crate) async fn for_each(
        self,
        step: usize,
        work: impl AsyncFn(u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let numbers = stream::iter((0..self.messages).step_by(step).map(Ok));
        numbers.try_for_each_concurrent(self.in_flight.div_ceil(step), |it| work(it)).await
    }

    async fn send(self, client: &Client, topic: &str) -> anyhow::Result<f64> {
        let (producer, message) = (client.producer().start()?, self.messages());
        let start = Instant::now();
        self.for_each(1, async |it| Ok(producer.send(topic, message(it)).await.map(drop)?)).await?;
        Ok(self.messages as f64 / start.elapsed().as_secs_f64())
    }

    /// Checks and acknowledges every message, at its second attempt if `fails_once`.
    pub(crate) async fn consume(
        self,
        consumer: ConsumerBuilder,
        fails_once: bool,
    ) -> anyhow::Result<f64> {
        let (consumer, filler) = (consumer.start().await?, filler(self.body_bytes));
        let (mut has_come, mut left) = (vec![false; self.messages as usize], self.messages);
        let mut start = None;
        while left > 0 {
            let delivery = consumer.recv().await.context("the consumer has stopped")?;
            start.get_or_insert_with(Instant::now);
            if fails_once && delivery.attempt() == 1 {
                delivery.retry_after(Duration::ZERO);
                continue;
            }
            let came =
                sequence_of(delivery.body(), &filler).and_then(|it| has_come.get_mut(it as usize));
            left -= u64::from(!std::mem::replace(came.context("a body has changed")?, true));
            delivery.ack();
        }
        let took = start.context("there must be at least one message")?.elapsed();
        consumer.close().await?;
        Ok(self.messages as f64 / took.as_secs_f64())
    }
}
