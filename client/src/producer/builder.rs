//! Setting a producer up.

use std::sync::Arc;
use std::time::Duration;

use futures_channel::mpsc;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use gantry_core::client::{self, ProducerOptions};

use super::sending::Sending;
use super::transaction::{Transactor, answer_questions};
use super::{Inner, Producer};
use crate::task::{Handle, Shared};
use crate::{Client, Codec, Decision, Error, Received, now, random_seed};

/// Brokers' questions that wait for the application's check.
const QUEUED_QUESTIONS: usize = 1024;

/// The settings of a [`Producer`] or a [`Transactor`].
#[derive(Debug, Clone)]
#[must_use = "it does nothing until it is started"]
pub struct ProducerBuilder {
    client: Client,
    options: ProducerOptions,
    compression: Option<(Codec, usize)>,
}

impl ProducerBuilder {
    pub(crate) fn new(client: Client) -> Self {
        let options = ProducerOptions::new(client.name_servers.clone());
        // The time limit is what users reason about.
        Self {
            client,
            options: ProducerOptions { attempts: u32::MAX, ..options },
            compression: None,
        }
    }

    /// How long a send is retried once its topic has a route. By default 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.send_timeout = timeout;
        self
    }

    /// The most attempts of a send. By default as many as fit in its time.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.options.attempts = attempts;
        self
    }

    /// The largest body, or all of a batch. By default 4 MiB, as on brokers.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.options.message_bytes = bytes;
        self
    }

    /// Sends wait while unfinished ones take this much memory. By default 32 MiB.
    pub fn max_in_flight_bytes(mut self, bytes: usize) -> Self {
        self.options.in_flight_bytes = bytes;
        self
    }

    /// Compresses bodies of at least `min_bytes`, which then get a request each. By default none is.
    pub fn compress(self, codec: Codec, min_bytes: usize) -> Self {
        Self { compression: Some((codec, min_bytes)), ..self }
    }

    /// Starts the producer, which connects with its first send.
    pub fn start(self) -> Result<Producer, Error> {
        let producer = client::Producer::new(self.options.clone(), random_seed())?;
        Ok(self.launch(Sending::new(producer, None), |_| async {}.boxed()))
    }

    /// Starts a producer of transactions to `topics`.
    ///
    /// If a transaction stays undecided, as after a crash, its broker has any running producer of the
    /// `group` `check` what became of it. So the group must be this application's alone.
    pub fn start_transactional<F>(
        mut self,
        group: &str,
        topics: &[&str],
        check: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Result<Transactor, Error>
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        let namespace = self.client.namespace.clone();
        self.options.group = namespace.wrap(group).into();
        let mut producer = client::Producer::new(self.options.clone(), random_seed())?;
        topics.iter().try_for_each(|topic| producer.answer_for(now(), &namespace.wrap(topic)))?;
        let (sender, questions) = mpsc::channel(QUEUED_QUESTIONS);
        let answer = |shared| answer_questions(shared, questions, namespace, check).boxed();
        Ok(Transactor(self.launch(Sending::new(producer, Some(sender)), answer)))
    }

    fn launch(
        self,
        sending: Sending,
        companion: impl FnOnce(Arc<Shared<Sending>>) -> BoxFuture<'static, ()>,
    ) -> Producer {
        let Self { client, compression, .. } = self;
        let handle = Handle::start(client.spawn, &client.security, sending, companion);
        Producer(Arc::new(Inner { handle, client, compression }))
    }
}
