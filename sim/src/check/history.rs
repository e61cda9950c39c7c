//! Judging real processes, by the model of queues and messages that judges simulated ones.
//!
//! Clients write down what they did and were told. Once the faults are over, everything is read
//! back, and [`judge`] holds the two against each other.

use std::fmt;

use gantry_core::wire::Record;
use gantry_core::{Map, Moment, Set};
use serde::Deserialize;

use super::messages::{MIN_BODY_BYTES, Messages, Serial};
use super::queue::Queue;
use super::{Verdict, Violation, ensure};

/// One thing that a client did or was told. A history has them in the order in which they happened.
///
/// Messages are numbered from 0 as they are made. A body is that number, in 8 bytes, little-endian.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each variant explains its members")]
pub enum Event {
    /// The next message is made.
    Made { topic: String, terms: Terms },
    /// It is about to be sent to a queue, perhaps not for the first time.
    Attempted { serial: usize, queue: QueueName },
    /// Its latest attempt has succeeded. The offset means nothing for a timer or a transaction.
    Acknowledged { serial: usize, queue: QueueName, offset: u64 },
    /// Its producer has decided its transaction, and will tell whoever asks.
    Decided { serial: usize, commit: bool },
    /// One group reads this topic from its start, and is owed all of it before the history ends.
    Subscribed { topic: String },
    /// An application has been handed a message.
    Delivered { serial: usize, queue: QueueName, offset: u64, wall_ms: i64 },
    /// The creation of a topic has been acknowledged, and this is one of its queues.
    TopicMade { queue: QueueName },
}

/// What a message is promised.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Terms {
    /// It is stored.
    Plain,
    /// It is consumed after the earlier ones with this key, each of which was acknowledged first.
    Ordered(u32),
    /// It is stored no sooner than this, in milliseconds since the epoch.
    Timer(i64),
    /// It is stored if it is committed.
    Transaction,
}

/// Which queue.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct QueueName {
    /// Its topic.
    pub topic: String,
    /// Its broker name.
    pub broker: String,
    /// Its number there.
    pub id: u32,
}

/// A queue that exists in the end.
#[derive(Debug, Clone)]
pub struct Contents {
    /// Which.
    pub queue: QueueName,
    /// All its records, back to back as pulls bring them.
    pub records: Vec<u8>,
}

/// How many promises of each kind were kept.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Acknowledged plain messages.
    pub plain: u64,
    /// Acknowledged ordered messages.
    pub ordered: u64,
    /// Acknowledged timers.
    pub timers: u64,
    /// Committed transactions.
    pub committed: u64,
    /// Transactions whose half message was acknowledged, and then rolled back.
    pub rolled_back: u64,
    /// Topics that were made by request or by a send.
    pub topics: u64,
    /// Attempts that were not acknowledged, and so promised nothing.
    pub failed_attempts: u64,
    /// Deliveries of a message that had been delivered before.
    pub repeats: u64,
}

/// Finds the first promise that a history and the queues' final contents show to be broken.
///
/// # Panics
/// If a producer's event names a message that was never made.
pub fn judge(history: &[Event], contents: &[Contents]) -> Result<Tally, Violation> {
    let mut judge = Judge::default();
    history.iter().try_for_each(|event| judge.take(event))?;
    contents.iter().try_for_each(|contents| judge.read_back(contents))?;
    judge.conclude(contents)
}

#[derive(Debug, Default)]
struct Judge {
    sent: Messages,
    /// By serial number.
    promises: Vec<Promise>,
    topics: Set<String>,
    /// The topics that have a consumer.
    consumed: Set<usize>,
    queues: Map<QueueName, Queue>,
    /// How far each queue has been consumed in order.
    progress: Map<QueueName, u64>,
    /// The latest message of each key to have been delivered for the first time.
    latest: Map<u32, usize>,
    tally: Tally,
}

#[derive(Debug)]
struct Promise {
    terms: Terms,
    /// The end that its queue was known to have when its latest attempt began.
    behind: u64,
    decision: Option<bool>,
    is_delivered: bool,
}

impl Judge {
    fn take(&mut self, event: &Event) -> Verdict {
        match *event {
            Event::Made { ref topic, terms } => {
                let topic = self.topics.insert_full(topic.clone()).0;
                self.sent.make(Moment::ZERO, topic, MIN_BODY_BYTES, None);
                let promise = Promise { terms, behind: 0, decision: None, is_delivered: false };
                self.promises.push(promise);
            }
            Event::Attempted { serial, ref queue } => {
                self.sent.all[serial].attempts += 1;
                self.promises[serial].behind = self.queues.get(queue).map_or(0, Queue::end);
            }
            Event::Acknowledged { serial, ref queue, offset } => {
                self.sent.all[serial].acknowledged = true;
                let Promise { terms, behind, .. } = self.promises[serial];
                if matches!(terms, Terms::Plain | Terms::Ordered(_)) {
                    self.seen(serial, queue, offset)?;
                    ensure!(
                        offset >= behind,
                        QueueOrder,
                        "message {serial} got offset {offset} of {queue}, which had {behind} messages"
                    );
                }
            }
            Event::Decided { serial, commit } => self.promises[serial].decision = Some(commit),
            Event::Subscribed { ref topic } => {
                self.consumed.insert(self.topics.insert_full(topic.clone()).0);
            }
            Event::Delivered { serial, ref queue, offset, wall_ms } => {
                ensure!(serial < self.promises.len(), NothingChanged, "nobody sent {serial}");
                self.may_appear(serial, wall_ms)?;
                self.seen(serial, queue, offset)?;
                self.delivered(serial, queue, offset)?;
            }
            Event::TopicMade { ref queue } => {
                self.topics.insert(queue.topic.clone());
                model_of(&mut self.queues, queue);
            }
        }
        Ok(())
    }

    fn seen(&mut self, serial: usize, name: &QueueName, offset: u64) -> Verdict {
        let queue = model_of(&mut self.queues, name);
        queue.ends_at(Moment::ZERO, offset.saturating_add(1), 0, &self.sent)?;
        queue.holds(offset, Serial(serial), &mut self.sent)
    }

    fn may_appear(&self, serial: usize, wall_ms: i64) -> Verdict {
        match self.promises[serial] {
            Promise { terms: Terms::Timer(due_ms), .. } => {
                let early_ms = due_ms - wall_ms;
                ensure!(early_ms <= 0, NothingEarly, "message {serial} came {early_ms} ms early");
            }
            Promise { terms: Terms::Transaction, decision, .. } => {
                ensure!(decision == Some(true), NothingRevoked, "{serial} came without a commit");
            }
            _ => {}
        }
        Ok(())
    }

    /// A consumer may go back to its last commit, but never past what it has yet to get.
    fn delivered(&mut self, serial: usize, queue: &QueueName, offset: u64) -> Verdict {
        let promise = &mut self.promises[serial];
        let is_repeat = std::mem::replace(&mut promise.is_delivered, true);
        self.tally.repeats += u64::from(is_repeat);
        let Terms::Ordered(key) = promise.terms else { return Ok(()) };
        let next = self.progress.entry(queue.clone()).or_default();
        ensure!(offset <= *next, NothingSkipped, "offset {offset} of {queue} came before {next}");
        *next = (offset + 1).max(*next);
        if !is_repeat && let Some(latest) = self.latest.insert(key, serial) {
            ensure!(
                latest < serial,
                QueueOrder,
                "message {latest} came before {serial} of its key"
            );
        }
        Ok(())
    }

    fn read_back(&mut self, Contents { queue: name, records }: &Contents) -> Verdict {
        let mut rest = &records[..];
        let records: Vec<_> = std::iter::from_fn(|| Record::parse(&mut rest)).collect();
        ensure!(rest.is_empty(), NothingChanged, "{name} has a malformed record");
        let queue = model_of(&mut self.queues, name);
        queue.ends_at(Moment::ZERO, records.len() as u64, queue.end(), &self.sent)?;
        let topic = self.topics.insert_full(name.topic.clone()).0;
        for (record, offset) in records.iter().zip(0..) {
            ensure!(record.queue_offset == offset, NothingLost, "{name} lacks offset {offset}");
            let Serial(serial) = self.sent.identify(record, topic)?;
            self.may_appear(serial, record.store_ms)?;
            self.seen(serial, name, offset)?;
        }
        Ok(())
    }

    fn conclude(mut self, contents: &[Contents]) -> Verdict<Tally> {
        let remaining: Set<_> = contents.iter().map(|it| &it.queue).collect();
        for queue in self.queues.keys() {
            ensure!(remaining.contains(queue), NothingLost, "{queue} is gone");
        }
        let topics: Set<_> = self.queues.keys().map(|queue| &queue.topic).collect();
        self.tally.topics = topics.len() as u64;
        for (serial, (message, promise)) in self.sent.all.iter().zip(&self.promises).enumerate() {
            let tally = &mut self.tally;
            tally.failed_attempts +=
                u64::from(message.attempts.saturating_sub(message.acknowledged.into()));
            let kept = match (promise.terms, promise.decision) {
                _ if !message.acknowledged => continue,
                (Terms::Plain, _) => &mut tally.plain,
                (Terms::Ordered(_), _) => &mut tally.ordered,
                (Terms::Timer(_), _) => &mut tally.timers,
                (Terms::Transaction, Some(true)) => &mut tally.committed,
                (Terms::Transaction, _) => {
                    tally.rolled_back += 1;
                    continue;
                }
            };
            *kept += 1;
            let terms = promise.terms;
            ensure!(message.copies > 0, NothingLost, "message {serial}, {terms:?}, is in no queue");
            ensure!(
                promise.is_delivered || !self.consumed.contains(&message.topic),
                Progress,
                "message {serial}, {terms:?}, was never delivered"
            );
        }
        Ok(self.tally)
    }
}

fn model_of<'a>(queues: &'a mut Map<QueueName, Queue>, name: &QueueName) -> &'a mut Queue {
    queues.entry(name.clone()).or_insert_with(|| Queue::named(name.to_string()))
}

impl fmt::Display for QueueName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}/{}", self.topic, self.broker, self.id)
    }
}
