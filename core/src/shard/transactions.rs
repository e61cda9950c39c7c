//! Half messages, their decisions, and asking producers about those that have none.

use std::collections::BTreeSet;

use bytes::Bytes;
use rand::RngCore;

use super::append::POSTING_BYTES;
use super::jobs::Purpose;
use super::ledger::{Half, Ledger, Posting};
use super::{Shard, clock};
use crate::Moment;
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

#[derive(Debug, Default)]
pub(super) struct Checks {
    /// When each half message is next asked about, and its locator.
    due: BTreeSet<(i64, u64)>,
    in_flight: usize,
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
        self.wake_at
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
        let Decision { locator, token, producer_group, commit } = decision;
        let ledger =
            if Bug::CommitTwice.is_planted() { &self.applied.state.ledger } else { &self.decided };
        let is_named = |half: &&Half| {
            u64::from(half.token) == *token && *half.producer_group == **producer_group
        };
        if ledger.halves.get(locator).filter(is_named).is_none()
            || self.checks.committing.contains(locator)
        {
            Mark::LateDecision.hit();
            let problem = "no undecided transaction of this producer group has these offsets";
            return cx.post.answer(caller, Err(Refusal::BadHandle(problem.into())));
        }
        if *commit {
            self.checks.committing.insert(*locator);
            self.load(*locator, Purpose::Commit(caller), cx);
        } else {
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
        self.decide(locator, cx);
        self.answer_after_commit(caller, Answer::Done, cx);
    }

    /// Looks for producers to ask about the half messages that are due.
    pub(super) fn start_checks(&mut self, cx: &mut Context) {
        let clock_ms = self.clock_ms(cx);
        self.checks.wake_at = None;
        while self.checks.in_flight < MAX_CHECKS_IN_FLIGHT
            && let Some(&(due_ms, locator)) = self.checks.due.first()
        {
            if due_ms > clock_ms {
                self.checks.wake_at = Some(clock::moment_of(due_ms, clock_ms, cx.now.monotonic));
                return;
            }
            self.checks.due.pop_first();
            if let Some(half) = self
                .decided
                .halves
                .get(&locator)
                .filter(|half| half.check_ms.is_some_and(|at| at <= clock_ms))
            {
                self.checks.in_flight += 1;
                let producer_group = half.producer_group.clone();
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

    /// Asks a producer about a half message whose record has been read. With nobody to ask, or
    /// nothing to show, it is put off and does not count.
    pub(super) fn check(&mut self, locator: u64, asking: Option<(Peer, Bytes)>, cx: &mut Context) {
        self.checks.in_flight -= 1;
        let clock_ms = self.clock_ms(cx);
        let next_ms = clock::after(clock_ms, cx.config.delivery.transaction_check_interval);
        // A check that was on its way when the log dropped its records has been started again.
        let is_due = |half: &&Half| half.check_ms.is_some_and(|at| at <= clock_ms);
        let Some(half) = self.decided.halves.get(&locator).filter(is_due) else { return };
        let Some((producer, record)) = asking else {
            self.checks.due.insert((next_ms, locator));
            return;
        };
        let (checks, token) = (half.checks + 1, half.token.into());
        let next_ms = (checks < cx.config.delivery.transaction_checks).then_some(next_ms);
        if next_ms.is_none() {
            Mark::ChecksRanOut.hit();
            tracing::warn!(locator, group = ?half.producer_group, "asking about a transaction for the last time; it is kept until decided");
        }
        self.post(Posting::HalfChecked { locator, next_ms }, cx);
        self.checks.due.extend(next_ms.map(|next_ms| (next_ms, locator)));

        let half = Stored::read(&record).message;
        let properties = with_properties(
            half.properties,
            &[("TRANSACTION_CHECK_TIMES", checks.to_string().as_bytes())],
        );
        let message = Record { queue_offset: token, properties: &properties, ..half }.to_bytes();
        cx.post.push(producer, Push::Check { message, token });
    }

    fn decide(&mut self, locator: u64, cx: &Context) {
        if let Some(check_ms) = self.decided.halves.get(&locator).and_then(|half| half.check_ms) {
            self.checks.due.remove(&(check_ms, locator));
        }
        self.post(Posting::HalfDecided(locator), cx);
    }
}
