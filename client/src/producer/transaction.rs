//! Messages that are delivered only if a local transaction commits.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_channel::mpsc;
use futures_util::{FutureExt, StreamExt};
use gantry_core::client::{self, Half, ProducerEvent, QueueChoice};

use super::sending::{Question, Sending};
use crate::namespace::Namespace;
use crate::task::Shared;
use crate::{Error, Message, MessageId, Producer, Received};

const CHECKS_AT_ONCE: usize = 16;

/// What became of a local transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// It committed, so the message is to be delivered.
    Commit,
    /// It failed and can no longer commit, so the message is to be dropped.
    RollBack,
    /// It may still be running. The broker asks again later, as it does if the check panics.
    Unknown,
}

/// Sends messages that stay hidden until they are committed. It is cheap to clone.
///
/// ```no_run
/// # use gantry_client::{Client, Decision, Error, Message};
/// # async fn look_up_order(_: &[u8]) -> Decision { Decision::Unknown }
/// # async fn insert_order(_: &str) -> Result<(), ()> { Ok(()) }
/// # async fn example(client: Client) -> Result<(), Error> {
/// let check = |message: gantry_client::Received| async move { look_up_order(message.body()).await };
/// let checkout = client.producer().start_transactional("checkout", &["orders"], check)?;
///
/// let transaction = checkout.begin("orders", Message::new("order-42")).await?;
/// match insert_order("order-42").await {
///     Ok(()) => transaction.commit().await?,
///     Err(()) => transaction.roll_back().await?,
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Transactor(pub(super) Producer);

impl Transactor {
    /// Stores a message, hidden. Do the local work only once this has succeeded.
    pub async fn begin(&self, topic: &str, message: Message) -> Result<Transaction, Error> {
        self.begin_in(topic, QueueChoice::Any, message).await
    }

    /// The same, in the queue of a key. Messages join a queue in the order of their commits.
    pub async fn begin_ordered(
        &self,
        topic: &str,
        key: &str,
        message: Message,
    ) -> Result<Transaction, Error> {
        self.begin_in(topic, QueueChoice::ByKey(key.into()), message).await
    }

    async fn begin_in(
        &self,
        topic: &str,
        choice: QueueChoice,
        message: Message,
    ) -> Result<Transaction, Error> {
        let (producer, topic) = (self.0.clone(), self.0.wrap(topic));
        let sent = producer.send_by(client::Producer::send_half, &topic, choice, message).await?;
        let half = sent.half.expect("it was sent as a half message");
        Ok(Transaction { producer, half, message_id: sent.message_id })
    }
}

/// A message that is stored and hidden. If it is dropped, or its decision fails, the check decides.
#[derive(Debug)]
#[must_use = "the message stays hidden until the broker asks about it"]
pub struct Transaction {
    producer: Producer,
    half: Box<Half>,
    message_id: MessageId,
}

impl Transaction {
    /// What [`Received::id`] will be, for the check and for consumers.
    pub fn message_id(&self) -> MessageId {
        self.message_id
    }

    /// Has the message delivered.
    pub async fn commit(self) -> Result<(), Error> {
        decide(&self.producer.0.handle.0, &self.half, true).await
    }

    /// Has the message dropped.
    pub async fn roll_back(self) -> Result<(), Error> {
        decide(&self.producer.0.handle.0, &self.half, false).await
    }
}

async fn decide(shared: &Shared<Sending>, half: &Half, commit: bool) -> Result<(), Error> {
    let end = shared.call(|sending, now| {
        let decision = sending.producer.decide(now, half, commit);
        sending.await_end(decision, false)
    })?;
    match end.await {
        Ok(ProducerEvent::Decided { result, .. }) => result,
        _ => Err(Error::Closed),
    }
}

pub(super) async fn answer_questions<F: Future<Output = Decision>>(
    shared: Arc<Shared<Sending>>,
    questions: mpsc::Receiver<Question>,
    namespace: Namespace,
    check: impl Fn(Received) -> F,
) {
    let (shared, namespace, check) = (&*shared, &namespace, &check);
    let answer = |(half, record): Question| async move {
        let message = Received::new(half.queue.clone(), record, namespace);
        let decision = AssertUnwindSafe(async { check(message).await }).catch_unwind().await;
        if let Ok(decision @ (Decision::Commit | Decision::RollBack)) = decision
            && let Err(error) = decide(shared, &half, decision == Decision::Commit).await
        {
            tracing::warn!(%error, "cannot answer a broker about a transaction");
        }
    };
    questions.for_each_concurrent(CHECKS_AT_ONCE, answer).await
}
