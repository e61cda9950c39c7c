//! One Gantry on a fresh store, and the steps that the timer and look-up benchmarks share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use gantry_core::client::{Error, calls};
use gantry_core::wire::Record;
use gantry_core::wire::code::reply;
use serde::Serialize;

use crate::broker::{Broker, on_core, require_space, two_cores};
use crate::ledger::Ledger;
use crate::requests::{filler, sequence_of};
use crate::series::Series;
use crate::target::{BROKER_TIMEOUT, Line, Target};
use crate::workload::MAX_DURATION;
use crate::{Contender, Observer, Progress, Refusal, Report, SENDING_SHARE, Shape, Workload, load};

const SHAPE: Shape = Shape { connections: 16, in_flight: 64 };
const QUEUES: u16 = 8;

/// What a stored message takes besides its body, index rows included, rounded up.
const OVERHEAD_BYTES: u64 = 350;

/// A timer is stored again when it fires, and a broker fills only part of the free space.
const STORE_FACTOR: u64 = 3;

/// Where and with what Gantry is measured.
#[derive(Debug, Clone, Serialize)]
pub struct Trial {
    /// The `gantry` binary.
    #[serde(skip)]
    pub program: PathBuf,
    /// Where the store is made, which chooses the disk.
    #[serde(skip)]
    pub dir: PathBuf,
    /// The length of each body.
    pub body_bytes: usize,
}

impl Trial {
    /// Starts a broker that will hold `messages`, and runs `work` on another core.
    pub(crate) fn with_broker<T: Send>(
        &self,
        messages: u64,
        observer: Observer<'_>,
        work: impl AsyncFnOnce(&mut Broker) -> anyhow::Result<T> + Send,
    ) -> anyhow::Result<T> {
        ensure!(messages > 0, "there must be at least one message");
        self.workload(None).validate()?;
        let message_bytes = self.body_bytes as u64 + OVERHEAD_BYTES;
        require_space(&self.dir, messages.saturating_mul(message_bytes * STORE_FACTOR))?;
        let (broker_core, load_core) = two_cores()?;
        let gantry = Contender::Gantry { program: self.program.clone(), runtime: None, disk: None };
        let mut broker = Broker::start(&gantry, &self.dir, broker_core, observer)?;
        on_core(load_core, || gantry_client::block_on(work(&mut broker)))
    }

    /// Sends with no end of their own.
    pub(crate) fn workload(&self, pace: Option<u32>) -> Workload {
        Workload {
            shape: SHAPE,
            body_bytes: self.body_bytes,
            queues: QUEUES,
            pace,
            warm_up: Duration::ZERO,
            duration: MAX_DURATION,
            max_bytes: u64::MAX,
        }
    }

    /// Sends exactly `messages`, all of which must be acknowledged.
    pub(crate) fn fill(
        &self,
        target: &Target,
        series: Series,
        messages: u64,
        pace: Option<u32>,
        observer: Observer<'_>,
    ) -> anyhow::Result<(Report, Ledger)> {
        let progress = AtomicU64::new(0);
        let is_enough = |sent| {
            progress.store(sent, Ordering::Relaxed);
            sent == messages
        };
        let observer = |Progress { stage, .. }: Progress<'_>| {
            let sent = progress.load(Ordering::Relaxed);
            observer(Progress { stage, done: SENDING_SHARE * sent as f64 / messages as f64 })
        };
        let (report, ledger) =
            load::run(target, &self.workload(pace), series, &is_enough, &observer)?;
        if let Some(Refusal { code, count, remark }) = report.refusals.first().cloned() {
            bail!("{count} sends failed: {}", Error::Refused { code, remark });
        }
        let acknowledged = ledger.acknowledged();
        ensure!(acknowledged == messages, "{acknowledged} of {messages} sends were acknowledged");
        Ok((report, ledger))
    }

    /// Looks a key up over all time, which must give the message number `expected` and no other.
    pub(crate) async fn look_up(
        &self,
        target: &Target,
        line: &mut Line,
        key: &str,
        expected: Option<u64>,
    ) -> anyhow::Result<()> {
        let query = calls::query_by_key(&target.name, key, 0..=i64::MAX, 64);
        let reply = line.ask(&target.masters[0], BROKER_TIMEOUT, query).await?;
        let mut records = match reply.body() {
            Err(Error::Refused { code: reply::QUERY_NOT_FOUND, .. }) => &[],
            body => body?,
        };
        let (filler, mut found) = (filler(self.body_bytes), Vec::new());
        while !records.is_empty() {
            let sequence = Record::parse(&mut records).and_then(|it| sequence_of(it.body, &filler));
            found
                .push(sequence.with_context(|| format!("the message with key {key} has changed"))?);
        }
        let expected = expected.as_slice();
        ensure!(found == expected, "the key {key} gave the messages {found:?}, not {expected:?}");
        Ok(())
    }
}

/// Makes a topic and a group on the broker.
pub(crate) async fn new_topic(broker: &Broker) -> anyhow::Result<Target> {
    let target =
        Target::find(std::slice::from_ref(&broker.name_server), &Default::default(), QUEUES)
            .await?;
    target.create().await?;
    Ok(target)
}
