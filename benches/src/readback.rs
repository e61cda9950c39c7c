//! Reading back everything that was acknowledged.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gantry_client::{Driver, now};
use gantry_core::client::{CallEvent, Caller, PullStatus, calls};
use gantry_core::wire::Record;
use gantry_core::wire::body::Subscription;

use crate::ledger::{Ledger, Tally};
use crate::requests::filler;
use crate::target::{BROKER_TIMEOUT, Target};
use crate::{Observer, PROGRESS_EVERY, Progress, ReadBack, SENDING_SHARE, Workload};

/// As stock consumers ask for.
const PULL_MESSAGES: u32 = 32;

/// RocketMQ indexes a message some time after it has acknowledged it.
const INDEX_LAG: Duration = Duration::from_secs(10);

/// Drains the topic as one stock consumer would: one connection, and one pull out per queue.
pub(crate) async fn run(
    target: &Target,
    workload: &Workload,
    ledger: &Ledger,
    observer: Observer<'_>,
) -> anyhow::Result<ReadBack> {
    let subscription = Subscription {
        topic: target.name.clone(),
        sub_string: "*".into(),
        expression_type: "TAG".into(),
        ..Subscription::default()
    };
    let pull = |caller: &mut Caller<(usize, u64)>, queue: usize, offset: u64| {
        let call = calls::Pull {
            group: &target.name,
            queue: &target.queues[queue],
            offset,
            max_messages: PULL_MESSAGES,
            hold: INDEX_LAG,
            commit: None,
            subscription: &subscription,
            self_contained: true,
        };
        caller.call(now(), &target.address, BROKER_TIMEOUT, (queue, offset), call);
    };
    let filler = filler(workload.body_bytes);
    let mut found = vec![Tally::default(); ledger.queues.len()];
    let mut driver = Driver::new(Caller::default());
    let mut open_queues = 0;
    for queue in (0..found.len()).filter(|&queue| ledger.queues[queue].count > 0) {
        pull(&mut driver.machine, queue, 0);
        open_queues += 1;
    }

    let (start, messages) = (Instant::now(), ledger.acknowledged());
    let mut report_at = start;
    while open_queues > 0 {
        if Instant::now() >= report_at {
            report_at = Instant::now() + PROGRESS_EVERY;
            let read = found.iter().map(|tally| tally.count).sum::<u64>() as f64 / messages as f64;
            let done = SENDING_SHARE + (1.0 - SENDING_SHARE) * read;
            observer(Progress { stage: "reading back", done })?;
        }
        let CallEvent::Answered { tag: (queue, offset), result } = driver.next_event().await else {
            continue;
        };
        let pulled = result.and_then(|reply| reply.pulled()).context("cannot read back")?;
        let (expected, found) = (ledger.queues[queue], &mut found[queue]);
        let mut records = &pulled.records[..];
        while !records.is_empty() {
            let record = Record::parse(&mut records).with_context(|| {
                format!("queue {queue} has a malformed record from offset {offset}")
            })?;
            let at = record.queue_offset;
            let (sequence, _) = (record.body.split_first_chunk())
                .filter(|(_, rest)| *rest == filler)
                .with_context(|| format!("the body at offset {at} of queue {queue} has changed"))?;
            let sequence = u64::from_be_bytes(*sequence);
            if !ledger.is_doubtful(sequence) {
                found.add(at, sequence);
            }
        }
        let goes_on = pulled.status != PullStatus::Moved && pulled.next_offset > offset;
        if goes_on && pulled.next_offset < expected.end {
            pull(&mut driver.machine, queue, pulled.next_offset);
            continue;
        }
        ensure!(
            found.count == expected.count,
            "the broker acknowledged {} messages in queue {queue}, and gave back {}",
            expected.count,
            found.count
        );
        ensure!(
            *found == expected,
            "messages in queue {queue} are not at their acknowledged offsets"
        );
        open_queues -= 1;
    }
    Ok(ReadBack { messages, rate: messages as f64 / start.elapsed().as_secs_f64() })
}
