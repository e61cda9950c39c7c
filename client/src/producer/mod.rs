//! Sending.

mod builder;
mod sending;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

pub use builder::ProducerBuilder;
use futures_channel::oneshot::Receiver;
use gantry_core::Now;
use gantry_core::client::{self, ProducerEvent, QueueChoice, SendId};
use tracing::{Instrument, Span};
pub use transaction::{Decision, Transaction, Transactor};

use self::sending::Sending;
use crate::task::Handle;
use crate::{Client, Codec, Error, Message, Queue, Received, Sent, spans};

/// Sends messages. Clone it freely: sends that are made at the same time share requests, and none
/// waits for that.
///
/// A send is made when its future is first polled and there is room for it. From then on it goes
/// through even if the future is dropped. A failed attempt is repeated with the same message id, on
/// another broker if there is one. If [`Error::may_have_happened`], the message may be stored.
///
/// ```no_run
/// # use gantry_client::{Client, Error, Message};
/// # use std::time::Duration;
/// # async fn example(client: Client) -> Result<(), Error> {
/// let producer = client.producer().start()?;
/// producer.send_ordered("orders", "order-42", Message::new("paid").with_tag("paid")).await?;
///
/// let reminder = Message::new("order-42").with_delay(Duration::from_secs(1800));
/// if let Some(handle) = producer.send("unpaid", reminder).await?.recall_handle {
///     producer.recall(&handle).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Producer(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    handle: Handle<Sending>,
    client: Client,
    compression: Option<(Codec, usize)>,
}

impl Producer {
    /// Sends to any queue of a topic, and returns once the broker has stored the message. A topic that
    /// does not exist is created, if the broker allows that.
    pub async fn send(&self, topic: &str, message: Message) -> Result<Sent, Error> {
        self.send_by(client::Producer::send, &self.wrap(topic), QueueChoice::Any, message).await
    }

    /// Sends to the queue of a key, which is the one that Java's `SelectMessageQueueByHash` picks.
    /// Messages with one key are stored in the order in which they were sent, also through retries.
    pub async fn send_ordered(
        &self,
        topic: &str,
        key: &str,
        message: Message,
    ) -> Result<Sent, Error> {
        let choice = QueueChoice::ByKey(key.into());
        self.send_by(client::Producer::send, &self.wrap(topic), choice, message).await
    }

    /// Sends to one queue, in order.
    pub async fn send_to(&self, queue: &Queue, message: Message) -> Result<Sent, Error> {
        let choice = QueueChoice::Exactly(queue.clone());
        self.send_by(client::Producer::send, &queue.topic, choice, message).await
    }

    /// Sends messages that are stored together or not at all, in the queue of `key` if there is one.
    pub async fn send_batch(
        &self,
        topic: &str,
        key: Option<&str>,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Sent, Error> {
        let choice = key.map_or(QueueChoice::Any, |key| QueueChoice::ByKey(key.into()));
        let traced = messages.into_iter().map(|message| spans::of_send(topic, message));
        let ((_spans, messages), topic): ((Vec<_>, Vec<_>), _) = (traced.unzip(), self.wrap(topic));
        sent(
            self.submit(|producer, now| producer.send_batch(now, &topic, choice, &messages))
                .await?,
        )
        .await
    }

    /// Sends without waiting for the broker, only for room. It is retried like any other. If it fails
    /// all the same, that is logged, and [`flush`](Self::flush) says so.
    pub async fn send_oneway(&self, topic: &str, message: Message) -> Result<(), Error> {
        let (topic, (_span, message)) = (self.wrap(topic), self.prepare(topic, message));
        let send = |it: &mut client::Producer, now| it.send(now, &topic, QueueChoice::Any, message);
        self.submit(send).await.map(drop)
    }

    /// Waits for every send that has been made so far. It fails if one that nobody waited for has
    /// failed since the last flush. Call it before the program exits.
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.handle.0.call(|sending, _| sending.flush())?.await.unwrap_or(Err(Error::Closed))
    }

    /// Takes a delayed message back by its [`Sent::recall_handle`]. It is refused once the message is due.
    pub async fn recall(&self, handle: &str) -> Result<(), Error> {
        self.0.client.admin().recall(handle).await
    }

    /// Sends a message, and waits for a consumer's [`reply`](Self::reply).
    pub async fn request(
        &self,
        topic: &str,
        message: Message,
        timeout: Duration,
    ) -> Result<Received, Error> {
        let (topic, (span, message)) = (self.wrap(topic), self.prepare(topic, message));
        let request = |it: &mut client::Producer, now| it.request(now, &topic, message, timeout);
        match self.0.handle.0.submit(true, request).await?.instrument(span).await {
            Ok(ProducerEvent::Replied { result, .. }) => {
                result.map(|(queue, record)| Received::new(queue, record, &self.0.client.namespace))
            }
            Ok(ProducerEvent::Finished { result: Err(error), .. }) => Err(error),
            _ => Err(Error::Closed),
        }
    }

    /// Answers a request. The reply goes straight to the client that waits for it.
    pub async fn reply(&self, request: &Received, message: Message) -> Result<(), Error> {
        let (span, message) = self.prepare(request.topic(), message);
        let request = (request.queue(), request.record().properties);
        let end = self.submit(|producer, now| producer.reply(now, request, message)).await?;
        sent(end).instrument(span).await.map(drop)
    }

    async fn send_by(
        &self,
        send: fn(&mut client::Producer, Now, &str, QueueChoice, Message) -> Result<SendId, Error>,
        topic: &str,
        choice: QueueChoice,
        message: Message,
    ) -> Result<Sent, Error> {
        let (span, message) = self.prepare(topic, message);
        let end = self.submit(|producer, now| send(producer, now, topic, choice, message)).await?;
        sent(end).instrument(span).await
    }

    /// The work on a message that needs no lock.
    fn prepare(&self, topic: &str, message: Message) -> (Span, Message) {
        match (spans::of_send(topic, message), self.0.compression) {
            ((span, message), Some((codec, min_bytes))) if message.body_len() >= min_bytes => {
                (span, message.compressed(codec))
            }
            (prepared, _) => prepared,
        }
    }

    async fn submit(
        &self,
        send: impl FnOnce(&mut client::Producer, Now) -> Result<SendId, Error>,
    ) -> Result<Receiver<ProducerEvent>, Error> {
        self.0.handle.0.submit(false, send).await
    }

    fn wrap<'a>(&self, topic: &'a str) -> std::borrow::Cow<'a, str> {
        self.0.client.namespace.wrap(topic)
    }
}

async fn sent(end: Receiver<ProducerEvent>) -> Result<Sent, Error> {
    match end.await {
        Ok(ProducerEvent::Finished { result, .. }) => result,
        _ => Err(Error::Closed),
    }
}
