//! Setting a consumer up.

use std::fmt;
use std::future::{poll_fn, ready};
use std::task::Poll;
use std::time::Duration;

use futures_channel::mpsc;
use futures_util::{FutureExt, StreamExt};
use gantry_core::client::{self, ConsumerOptions, Popper, Source};
use gantry_core::wire::body::MessageModel;

use super::Consumer;
use super::receiving::Receiving;
use crate::task::Handle;
use crate::{Client, ConsumerEvent, Error, Filter, Queue, Start, Strategy, now, random_seed};

/// Gantry gives this many, or 1 MiB. RocketMQ gives 32 however many are asked for.
const PULL_MESSAGES: u32 = 512;

/// A queue's unfinished messages. The bytes that wait are bounded too, at 4 MiB.
const BUFFER_MESSAGES: usize = 2048;

/// The settings of a [`Consumer`]. All members of a group should have the same.
#[must_use = "it does nothing until it is started"]
pub struct ConsumerBuilder {
    client: Client,
    options: ConsumerOptions,
    pops: bool,
    observer: Option<Box<dyn FnMut(ConsumerEvent) + Send>>,
}

impl ConsumerBuilder {
    pub(crate) fn new(client: Client, group: &str) -> Self {
        let (group, id) = (client.namespace.wrap(group), format!("gantry@{:016x}", random_seed()));
        let options = ConsumerOptions {
            pull_messages: PULL_MESSAGES,
            buffer_messages: BUFFER_MESSAGES,
            ..ConsumerOptions::new(client.name_servers.clone(), &group, &id)
        };
        Self { client, options, pops: false, observer: None }
    }

    /// Reads all messages of a topic. It need not exist yet.
    pub fn topic(self, topic: &str) -> Self {
        self.filtered(topic, Filter::All)
    }

    /// Reads some of a topic's messages. The broker leaves the others out.
    pub fn filtered(mut self, topic: &str, filter: Filter) -> Self {
        self.options.subscriptions.push((self.client.namespace.wrap(topic).into(), filter));
        self
    }

    /// Gives one message of a queue at a time. A failed one holds its queue until it has succeeded.
    pub fn ordered(mut self) -> Self {
        self.options.ordered = true;
        self
    }

    /// Gives this member every message, rather than a share. No broker keeps its place: see
    /// [`resume_from`](Self::resume_from).
    pub fn broadcast(mut self) -> Self {
        self.options.model = MessageModel::Broadcasting;
        self
    }

    /// Has the broker hand out single messages, so that any number of members can share any queue.
    /// One stays hidden for as long as it is worked on, and comes again `invisible` after a crash.
    pub fn pop(mut self, invisible: Duration) -> Self {
        (self.pops, self.options.invisible) = (true, invisible);
        self
    }

    /// Where to start in a queue for which the group has no offset. By default at the first message.
    pub fn start_at(mut self, start: Start) -> Self {
        self.options.start = start;
        self
    }

    /// Where a broadcasting member goes on: what [`Consumer::offsets`] last said.
    pub fn resume_from(mut self, offsets: impl IntoIterator<Item = (Queue, u64)>) -> Self {
        self.options.local_offsets = offsets.into_iter().collect();
        self
    }

    /// How often a failed message is retried before it becomes a dead letter. By default 16 times, or
    /// as the group is set up, a popped one 15 times, and an ordered one for ever.
    pub fn max_retries(mut self, retries: u32) -> Self {
        self.options.max_retries = Some(retries);
        self
    }

    /// How members share the queues. By default as the Java client's do.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.options.strategy = strategy;
        self
    }

    /// How long unordered messages may take to finish when their queue goes to another member, or the
    /// consumer stops. One that takes longer comes again. By default 5 s.
    pub fn handover(mut self, patience: Duration) -> Self {
        self.options.habits.handover = patience;
        self
    }

    /// The name by which tools show this member. No other may have it. By default it is random.
    pub fn client_id(mut self, id: &str) -> Self {
        self.options.client_id = id.into();
        self
    }

    /// Hears of queues gained and lost, of commits and of failed requests. It must not block.
    pub fn on_event(self, observer: impl FnMut(ConsumerEvent) + Send + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }

    /// Joins the group. It fails if no name server answers or a broker refuses the member. From then
    /// on the consumer waits out every failure, and logs it.
    pub async fn start(self) -> Result<Consumer, Error> {
        let Self { client, options, pops, observer } = self;
        let committed = options.local_offsets.iter().cloned().collect();
        let source: Box<dyn Source + Send> = match pops {
            true => Box::new(Popper::new(now(), options)?),
            false => Box::new(client::Consumer::new(now(), options, random_seed())?),
        };
        let (sender, events) = mpsc::unbounded();
        let receiving = Receiving::new(source, committed, observer.is_some().then_some(sender));
        let handle = Handle::start(client.spawn, &client.security, receiving, |_| {
            let mut observer = observer;
            let observe = move |event| ready(_ = observer.as_mut().map(|observer| observer(event)));
            events.for_each(observe).boxed()
        });
        poll_fn(|cx| {
            let mut state = handle.0.lock();
            match state.service.source.debut() {
                Some(debut) => Poll::Ready(debut.clone()),
                None if state.has_ended => Poll::Ready(Err(Error::Closed)),
                None => state.service.wait(cx),
            }
        })
        .await?;
        Ok(Consumer { handle, namespace: client.namespace })
    }
}

impl fmt::Debug for ConsumerBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ConsumerBuilder").field("options", &self.options).finish_non_exhaustive()
    }
}
