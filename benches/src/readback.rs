//! Reading back everything that was acknowledged.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use gantry_client::{Client, Tokio};
use gantry_core::client::{PullStatus, calls};
use gantry_core::wire::Record;

use crate::ledger::{Ledger, Tally};
use crate::requests::{filler, sequence_of};
use crate::target::{BROKER_TIMEOUT, Target};
use crate::{Observer, PROGRESS_EVERY, Progress, ReadBack, SENDING_SHARE};

/// As stock consumers ask for.
pub(crate) const STOCK_PULL: u32 = 32;

/// For reading that is only a check, and is not measured.
pub(crate) const LARGE_PULL: u32 = 1024;

/// RocketMQ indexes a message some time after it has acknowledged it.
const INDEX_LAG: Duration = Duration::from_secs(10);

/// Checks that the topic holds what the ledger says.
pub(crate) async fn run(
    target: &Target,
    body_bytes: usize,
    ledger: &Ledger,
    pull_messages: u32,
    observer: Observer<'_>,
) -> anyhow::Result<ReadBack> {
    let (start, messages) = (Instant::now(), ledger.acknowledged());
    let ends: Vec<_> = ledger.queues.iter().map(|tally| tally.end).collect();
    let mut found = vec![Tally::default(); ends.len()];
    let note = |queue: usize, record: &Record<'_>, sequence| {
        if !ledger.is_doubtful(sequence) {
            found[queue].add(record.queue_offset, sequence);
        }
        Ok(())
    };
    drain(target, body_bytes, &ends, pull_messages, observer, note).await?;
    for (queue, (found, expected)) in found.iter().zip(&ledger.queues).enumerate() {
        ensure!(
            found.count == expected.count,
            "the broker acknowledged {} messages in queue {queue}, and gave back {}",
            expected.count,
            found.count
        );
        ensure!(
            found == expected,
            "messages in queue {queue} are not at their acknowledged offsets"
        );
    }
    Ok(ReadBack { messages, rate: messages as f64 / start.elapsed().as_secs_f64() })
}

/// Reads as one stock consumer would: one connection, and one held pull out per queue. A queue is
/// read up to its offset in `ends`, or until it gives no more. `visit` gets each intact message with
/// its queue and its number.
pub(crate) async fn drain(
    target: &Target,
    body_bytes: usize,
    ends: &[u64],
    pull_messages: u32,
    observer: Observer<'_>,
    mut visit: impl FnMut(usize, &Record<'_>, u64) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let subscription = target.everything();
    let client = Client::from_parts::<Tokio>(Vec::new(), target.security.clone());
    let pull = async |queue: usize, offset: u64| {
        let call = calls::Pull {
            group: &target.name,
            queue: &target.queues[queue],
            offset,
            max_messages: pull_messages,
            hold: INDEX_LAG,
            commit: None,
            subscription: &subscription,
            self_contained: true,
        };
        (queue, offset, client.call(target.master_of(queue), BROKER_TIMEOUT, call).await)
    };
    let filler = filler(body_bytes);
    let unread = (0..ends.len()).filter(|&queue| ends[queue] > 0);
    let mut pulls: FuturesUnordered<_> = unread.map(|queue| pull(queue, 0)).collect();

    let (mut read, mut report_at) = (0_u64, Instant::now());
    while let Some((queue, offset, result)) = pulls.next().await {
        if Instant::now() >= report_at {
            report_at = Instant::now() + PROGRESS_EVERY;
            let share = read as f64 / ends.iter().map(|&end| end as f64).sum::<f64>();
            let done = SENDING_SHARE + (1.0 - SENDING_SHARE) * share.min(1.0);
            observer(Progress { stage: "reading back", done })?;
        }
        let pulled = result.and_then(|reply| reply.pulled()).context("cannot read back")?;
        let mut records = &pulled.records[..];
        while !records.is_empty() {
            let record = Record::parse(&mut records).with_context(|| {
                format!("queue {queue} has a malformed record from offset {offset}")
            })?;
            let sequence = sequence_of(record.body, &filler).with_context(|| {
                format!("the body at offset {} of queue {queue} has changed", record.queue_offset)
            })?;
            visit(queue, &record, sequence)?;
            read += 1;
        }
        let goes_on = pulled.status != PullStatus::Moved && pulled.next_offset > offset;
        if goes_on && pulled.next_offset < ends[queue] {
            pulls.push(pull(queue, pulled.next_offset));
        }
    }
    Ok(())
}
