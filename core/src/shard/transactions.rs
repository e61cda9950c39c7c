//! Half messages, their decisions, and asking producers about those that have none.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use rand::Rng;

use super::append::POSTING_BYTES;
use super::jobs::Purpose;
use super::ledger::{Half, Ledger, Posting};
use super::{Shard, clock};
use crate::Moment;
use crate::access::{Action, Resource};
use crate::context::Context;
use crate::message::with_properties;
use crate::operation::{
    Answer, Append, Caller, CoordinatorOp, Decision, Peer, Push, Receipt, Refusal, Transaction,
};
use crate::probe::{Bug, Mark};
use crate::store::{Due, Placement, Stored};
use crate::wire::{Record, sys_flag};

/// Each takes about 200 bytes of memory. A healthy producer decides within milliseconds.
pub(super) const MAX_UNDECIDED: usize = 1_000_000;

/// Check-backs that may be between the coordinator and the disk at once.
const MAX_CHECKS_IN_FLIGHT: usize = 64;

/// When a check-back is taken to have been lost between nodes.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Checks {
    /// When each half message is next asked about, and its locator.
    due: BTreeSet<(i64, u64)>,
    /// By locator, each with when it is given up.
    in_flight: BTreeMap<u64, Moment>,
    /// Those whose commit is waiting for the message to be read. It came first, so it wins.
    committing: BTreeSet<u64>,
    wake_at: Option<Moment>,
}

impl Checks {
    pub(super) fn plan(&mut self, ledger: &Ledger) {
        self.due = ledger
            .halves
            .iter()
            .filter_map(|(locator, half)| Some((half.check_ms?, *locator)))
            .collect();
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        Moment::earliest([self.wake_at, self.in_flight.values().min().copied()])
    }
}

impl Shard {
    pub(super) fn store_half(
        &mut self,
        append: &Append,
        transaction: &Transaction,
        due: Due,
        clock_ms: i64,
        extra_bytes: usize,
        cx: &mut Context,
    ) -> Receipt {
        let receipt = self.store(append, Placement::Half(due), extra_bytes, cx);
        let (locator, check_ms) =
            (receipt.locators[0], clock::after(clock_ms, transaction.first_check_after));
        let half = Half {
            topic: append.queue.topic,
            producer_group: transaction.producer_group.clone(),
            token: cx.random.next_u32() >> 1,
            record_len: (self.log.locator(self.log.end()) - locator) as u32,
            checks: 0,
            check_ms: Some(check_ms),
        };
        let receipt = Receipt { first_offset: half.token.into(), ..receipt };
        self.post(Posting::HalfStored(locator, half), cx);
        self.checks.due.insert((check_ms, locator));
        receipt
    }

    pub(super) fn end_transaction(
        &mut self,
        caller: Caller,
        decision: &Decision,
        cx: &mut Context,
    ) {
        let Decision { locator, token, producer_group, commit, principal } = decision;
        let ledger =
            if Bug::CommitTwice.is_planted() { &self.applied.state.ledger } else { &self.decided };
        let is_named = |half: &&Half| {
            u64::from(half.token) == *token && *half.producer_group == **producer_group
        };
        let half = ledger.halves.get(locator).filter(is_named);
        if let Some(topic) = half.and_then(|half| cx.catalog.topic_by_id(half.topic))
            && let Err(refusal) = cx.authorise(principal, Action::Pub, Resource::Topic(&topic.name))
        {
            return cx.post.answer(caller, Err(refusal));
        }
        if half.is_none() || self.checks.committing.contains(locator) {
            Mark::LateDecision.hit();
            let problem = "no undecided transaction of this producer group has these offsets";
            return cx.post.answer(caller, Err(Refusal::BadHandle(problem.into())));
        }
        if *commit {
            self.checks.committing.insert(*locator);
            self.load(*locator, Purpose::Commit(caller), cx);
        } else {
            self.watch.rollbacks += 1;
            self.decide(*locator, cx);
            self.answer_after_commit(caller, Answer::Done, cx);
        }
    }

    /// Commits a half message whose `record` has been read.
    pub(super) fn commit_half(
        &mut self,
        caller: Caller,
        locator: u64,
        record: Result<Bytes, Refusal>,
        cx: &mut Context,
    ) {
        self.checks.committing.remove(&locator);
        let record = match record {
            Ok(_) if self.room.is_exhausted() => {
                return cx.post.answer(caller, Err(Refusal::disk_full()));
            }
            Ok(record) => record,
            Err(refusal) => {
                tracing::error!(
                    "a transaction cannot be committed, and stays undecided: {refusal}"
                );
                return cx.post.answer(caller, Err(refusal));
            }
        };
        let (stored, clock_ms) = (Stored::read(&record), self.clock_ms(cx));
        let Placement::Half(due) = stored.placement else {
            unreachable!("the ledger named a half message")
        };
        let sys_flag = stored.message.sys_flag & !sys_flag::TRANSACTION | sys_flag::COMMITTED;
        let committed = Record { sys_flag, prepared_locator: locator, ..stored.message };
        let due =
            Due { clock_ms: due.clock_ms.max(clock_ms + (due.wall_ms - cx.now.wall_ms)), ..due };
        self.log.reserve(record.len() + POSTING_BYTES, cx.now);
        self.store_again(&stored, committed, self.placement_for(due, clock_ms), cx);
        self.watch.commits += 1;
        self.decide(locator, cx);
        self.answer_after_commit(caller, Answer::Done, cx);
    }

    /// Looks for producers to ask about the half messages that are due.
    pub(super) fn start_checks(&mut self, cx: &mut Context) {
        let clock_ms = self.clock_ms(cx);
        let lost = self.checks.in_flight.iter().filter(|(_, until)| **until <= cx.now.monotonic);
        for locator in lost.map(|(locator, _)| *locator).collect::<Vec<_>>() {
            self.checked(locator, false, cx);
        }
        self.checks.wake_at = None;
        while self.checks.in_flight.len() < MAX_CHECKS_IN_FLIGHT
            && let Some(&(due_ms, locator)) = self.checks.due.first()
        {
            if due_ms > clock_ms {
                self.checks.wake_at = Some(clock::moment_of(due_ms, clock_ms, cx.now.monotonic));
                return;
            }
            self.checks.due.pop_first();
            if let Some(half) = self.due_half(locator, clock_ms) {
                let producer_group = half.producer_group.clone();
                self.checks.in_flight.insert(locator, cx.now.monotonic + CHECK_TIMEOUT);
                cx.post.ask_coordinator(CoordinatorOp::FindProducer {
                    producer_group,
                    shard: self.number,
                    locator,
                });
            }
        }
    }

    pub(super) fn producer_found(
        &mut self,
        locator: u64,
        producer: Option<Peer>,
        cx: &mut Context,
    ) {
        match producer {
            Some(producer) => self.load(locator, Purpose::Check(producer), cx),
            None => {
                Mark::NoProducerToCheck.hit();
                self.check(locator, None, cx);
            }
        }
    }

    /// Asks a producer about a half message whose record has been read, if there are both.
    pub(super) fn check(&mut self, locator: u64, asking: Option<(Peer, Bytes)>, cx: &mut Context) {
        let clock_ms = self.clock_ms(cx);
        let Some((half, (producer, record))) = self.due_half(locator, clock_ms).zip(asking) else {
            return self.checked(locator, false, cx);
        };
        let (checks, token) = ((half.checks + 1).to_string(), half.token.into());
        let half = Stored::read(&record).message;
        let properties =
            with_properties(half.properties, &[("TRANSACTION_CHECK_TIMES", checks.as_bytes())]);
        let message = Record { queue_offset: token, properties: &properties, ..half }.to_bytes();
        cx.post.push(producer, Push::Check { message, token, shard: self.number, locator });
    }

    /// Ends a check. It counts only if it `was_sent` to a producer, and is otherwise put off.
    pub(super) fn checked(&mut self, locator: u64, was_sent: bool, cx: &Context) {
        self.checks.in_flight.remove(&locator);
        let clock_ms = self.clock_ms(cx);
        let Some(half) = self.due_half(locator, clock_ms) else { return };
        let is_last = was_sent && half.checks + 1 >= cx.config.delivery.transaction_checks;
        if is_last {
            Mark::ChecksRanOut.hit();
            tracing::warn!(locator, group = ?half.producer_group, "asked about a transaction for the last time; it is kept until decided");
        }
        let next_ms = (!is_last)
            .then(|| clock::after(clock_ms, cx.config.delivery.transaction_check_interval));
        self.checks.due.extend(next_ms.map(|next_ms| (next_ms, locator)));
        if was_sent {
            self.post(Posting::HalfChecked { locator, next_ms }, cx);
        }
    }

    /// A check that was on its way when the log dropped its records has been started again, so the
    /// half message may have been asked about since.
    fn due_half(&self, locator: u64, clock_ms: i64) -> Option<&Half> {
        self.decided
            .halves
            .get(&locator)
            .filter(|half| half.check_ms.is_some_and(|at| at <= clock_ms))
    }

    fn decide(&mut self, locator: u64, cx: &Context) {
        if let Some(check_ms) = self.decided.halves.get(&locator).and_then(|half| half.check_ms) {
            self.checks.due.remove(&(check_ms, locator));
        }
        self.post(Posting::HalfDecided(locator), cx);
    }
}
