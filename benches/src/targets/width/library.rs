//! Each feature through the Rust client.

use std::time::Duration;

use anyhow::ensure;
use gantry_client::{Client, Decision, Filter, Tokio, block_on};

use super::{Feature, PASSES_ALL, Served, Stopwatch};
use crate::ClientLoad;
use crate::targets::Figures;
use crate::targets::features::IN_FLIGHT_BYTES;
use crate::targets::work::{QUEUES, Work};

/// Of the topic and the group.
pub(super) const NAME: &str = "width";

const IN_FLIGHT: usize = 4096;
const KEYS: u64 = 1024;

impl Work<'_> {
    pub(super) fn by_library(self, feature: Feature, served: &Served) -> anyhow::Result<Figures> {
        block_on(async {
            let (client, load) = self.open_topic(served).await?;
            let watch = Stopwatch::start(&served.broker)?;
            self.send_with(feature, &client, load).await?;
            let sent = watch.stop(load.messages)?;

            let watch = Stopwatch::start(&served.broker)?;
            let consumer = client.consumer(NAME);
            let consumer = match feature {
                Feature::Lookup | Feature::Admin => {
                    return watch.stop(ask(feature, &client, load).await?);
                }
                Feature::Sql92 => consumer.filtered(NAME, Filter::Sql(PASSES_ALL.into())),
                Feature::Pop => consumer.topic(NAME).pop(Duration::from_secs(60)),
                Feature::Ordered => consumer.topic(NAME).ordered(),
                _ => consumer.topic(NAME),
            };
            let rate = load.consume(consumer, feature == Feature::Retry).await?;
            let mut consumed = watch.stop(load.messages)?;
            consumed.insert("rate".into(), rate);
            use Feature::*;
            Ok(if matches!(feature, Pull | Sql92 | Pop | Ordered | Retry) {
                consumed
            } else {
                sent
            })
        })
    }

    pub(super) async fn open_topic(self, served: &Served) -> anyhow::Result<(Client, ClientLoad)> {
        let name_servers = vec![served.broker.name_server.clone()];
        let client = Client::from_parts::<Tokio>(name_servers, served.security.clone());
        client.admin().create_topic(NAME, QUEUES).await?;
        client.admin().create_group(NAME).await?;
        let (messages, body_bytes) = (self.plan.messages, self.plan.body_bytes);
        let in_flight = IN_FLIGHT.min(IN_FLIGHT_BYTES / body_bytes);
        Ok((client, ClientLoad { messages, body_bytes, in_flight }))
    }

    /// For look-ups, each message has its number as its key.
    pub(super) async fn send_with(
        self,
        feature: Feature,
        client: &Client,
        load: ClientLoad,
    ) -> anyhow::Result<()> {
        let (producer, message) = (&client.producer().start()?, &load.messages());
        let undecided = |_| async { Decision::Unknown };
        let transactor = &client.producer().start_transactional(NAME, &[NAME], undecided)?;
        let step = if feature == Feature::Batch { self.batch_messages() } else { 1 };
        load.for_each(step, async |first| {
            match feature {
                Feature::Batch => {
                    let batch = (first..load.messages).take(step).map(message);
                    producer.send_batch(NAME, None, batch).await?
                }
                Feature::Timer => {
                    producer.send(NAME, message(first).with_delay(Duration::from_secs(1))).await?
                }
                Feature::Transaction => {
                    return Ok(transactor.begin(NAME, message(first)).await?.commit().await?);
                }
                Feature::Ordered => {
                    producer.send_ordered(NAME, &(first % KEYS).to_string(), message(first)).await?
                }
                Feature::Lookup => {
                    producer.send(NAME, message(first).with_key(&first.to_string())).await?
                }
                _ => producer.send(NAME, message(first)).await?,
            };
            Ok(())
        })
        .await
    }
}

/// Asks a question for each tenth message, and returns how many that were.
async fn ask(feature: Feature, client: &Client, load: ClientLoad) -> anyhow::Result<u64> {
    const STEP: usize = 10;
    let admin = &client.admin();
    load.for_each(STEP, async |number| {
        let (found, expected) = match feature {
            Feature::Lookup => (admin.find(NAME, &number.to_string()).await?.len(), 1),
            _ => (admin.queues(NAME).await?.len(), QUEUES.into()),
        };
        ensure!(found == expected, "a question got {found} answers");
        Ok(())
    })
    .await?;
    Ok(load.messages.div_ceil(STEP as u64))
}
