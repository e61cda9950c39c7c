//! Each feature through Gantry's commands. All but `send` and `consume` use the console's API.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::future::select;
use gantry_client::{Client, Decision, block_on};
use tempfile::NamedTempFile;

use super::library::NAME;
use super::{Feature, Served, timed};
use crate::broker::gantry;
use crate::requests::{SEQUENCE_BYTES, filler};
use crate::targets::Figures;
use crate::targets::work::Work;
use crate::{ClientLoad, PROGRESS_EVERY, Progress};

/// Each is a process, so they are far fewer than the messages.
const RUNS: u64 = 40;

impl Work<'_> {
    pub(super) fn by_commands(self, feature: Feature, served: &Served) -> anyhow::Result<Figures> {
        block_on(async {
            let (client, load) = self.open_topic(served).await?;
            self.store_for(feature, &client, load).await
        })?;
        let (body, messages) = (NamedTempFile::new()?, self.plan.messages);
        fs::write(&body, filler(self.plan.body_bytes + SEQUENCE_BYTES))?;
        let run = |line: String| {
            (self.observer)(Progress { stage: &line, done: 0.0 })?;
            let mut command = gantry(&self.plan.program);
            command.args(line.split(' ')).args(["--namesrv", &served.broker.name_server]);
            command.args(served.security.tls.as_ref().map(|_| "--tls-insecure"));
            command.envs(served.secret_file.iter().map(|it| ("GANTRY_SECRET_FILE", it.path())));
            command.stdin(File::open(&body)?).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.spawn()?;
            let printed = BufReader::new(child.stdout.take().expect("it is piped"));
            let lines = printed.split(b'\n').count() as u64;
            let output = child.wait_with_output()?;
            ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
            Ok(lines)
        };
        let list = |line: String| {
            let lines = run(line)?;
            ensure!(lines >= messages, "{lines} of {messages} were printed");
            Ok(lines)
        };
        let line = |number| match feature {
            Feature::Lookup => format!("message trace {} --topic {NAME}", number * messages / RUNS),
            Feature::Admin => format!("topic show {NAME}"),
            Feature::Console => format!("message list {NAME} --queue 0 --json"),
            Feature::Ordered => format!("send {NAME} --key {number}"),
            _ => format!("send {NAME}"),
        };
        timed(&served.broker, || match feature {
            Feature::Pull => {
                run(format!("consume {NAME} --raw --count {messages}")).map(|_| messages)
            }
            Feature::Timer => list("timer export".into()),
            Feature::Transaction => list("tx export".into()),
            Feature::Retry => list(format!("dlq export {NAME}")),
            _ => (0..RUNS).try_for_each(|number| run(line(number)).map(drop)).map(|()| RUNS),
        })
    }

    /// Stores what the feature's command reads. No command makes a timer, a transaction or a retry.
    async fn store_for(
        self,
        feature: Feature,
        client: &Client,
        load: ClientLoad,
    ) -> anyhow::Result<()> {
        let (producer, message) = (&client.producer().start()?, &load.messages());
        match feature {
            Feature::Timer => {
                let timer = |number| message(number).with_delay(Duration::from_hours(1));
                load.for_each(1, async |it| Ok(producer.send(NAME, timer(it)).await.map(drop)?))
                    .await
            }
            Feature::Transaction => {
                let undecided = |_| async { Decision::Unknown };
                let halves = &client.producer().start_transactional(NAME, &[NAME], undecided)?;
                load.for_each(1, async |it| Ok(halves.begin(NAME, message(it)).await.map(drop)?))
                    .await
            }
            Feature::Retry => {
                self.send_with(Feature::Send, client, load).await?;
                let consumer = client.consumer(NAME).topic(NAME).start().await?;
                // A message comes again if the broker was too busy to take it.
                let bury = async {
                    while let Some(delivery) = consumer.recv().await {
                        delivery.dead_letter();
                    }
                    bail!("the consumer has stopped")
                };
                select(pin!(bury), pin!(self.await_consumed(client))).await.factor_first().0?;
                Ok(consumer.close().await?)
            }
            _ => self.send_with(Feature::Lookup, client, load).await,
        }
    }

    async fn await_consumed(self, client: &Client) -> anyhow::Result<()> {
        loop {
            let queues = client.admin().progress(NAME, NAME).await?;
            if queues.iter().flat_map(|queue| queue.committed).sum::<u64>() == self.plan.messages {
                return Ok(());
            }
            (self.observer)(Progress { stage: "making dead letters", done: 0.0 })?;
            tokio::time::sleep(PROGRESS_EVERY).await;
        }
    }
}
