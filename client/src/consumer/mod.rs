//! Consuming.

mod builder;
mod delivery;
mod receiving;

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

pub use builder::ConsumerBuilder;
pub use delivery::{Delivery, Failure};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tracing::Instrument;

use self::receiving::Receiving;
use crate::namespace::Namespace;
use crate::task::{Handle, Service};
use crate::{Error, Queue, Received, Start};

/// One member of a consumer group, and a [`Stream`] of its messages.
///
/// Take as many at once as you like, and settle them in any order. No offset is committed past one that
/// is unfinished. Before a queue goes to another member, what is out of it is finished and committed.
/// After a crash, messages since the last commit come again: up to a second's worth.
///
/// Dropping it leaves the group in the background. [`close`](Self::close) waits for that.
///
/// ```no_run
/// # use gantry_client::{Client, Error, Failure, Filter};
/// # async fn charge(_: u64) -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: Client) -> Result<(), Error> {
/// let paid = Filter::Tags("paid".into());
/// let consumer = client.consumer("billing").filtered("orders", paid).start().await?;
/// consumer
///     .run(16, |message| async move {
///         let order = String::from_utf8_lossy(message.body()).parse();
///         Ok(charge(order.map_err(Failure::dead_letter)?).await?)
///     })
///     .await
/// # }
/// ```
#[derive(Debug)]
pub struct Consumer {
    handle: Handle<Receiving>,
    namespace: Namespace,
}

impl Consumer {
    /// The next message, or none once the consumer has been stopped.
    pub async fn recv(&self) -> Option<Delivery> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// Gives each message to `handler`, up to `concurrency` at once, all within this future. A message
    /// is acknowledged if its handler succeeds. A panic counts as a failure.
    ///
    /// After [`stop`](Self::stop) it lets the running handlers finish, and [closes](Self::close).
    pub async fn run<F: Future<Output = Result<(), Failure>>>(
        &self,
        concurrency: usize,
        handler: impl Fn(Received) -> F,
    ) -> Result<(), Error> {
        let handler = &handler;
        let work = |delivery: Delivery| async move {
            let (message, span) = (Received::clone(&delivery), delivery.span().clone());
            let work = async { handler(message).await }.instrument(span);
            match AssertUnwindSafe(work).catch_unwind().await {
                Ok(Ok(())) => delivery.ack(),
                Ok(Err(failure)) => failure.befall(delivery),
                Err(_) => Failure::retry("it panicked").befall(delivery),
            }
        };
        stream::poll_fn(|cx| self.poll_recv(cx))
            .for_each_concurrent(concurrency.max(1), work)
            .await;
        self.close().await
    }

    /// Gives no more messages, and begins to leave the group. Those that are out should be settled.
    pub fn stop(&self) {
        _ = self.handle.0.call(Receiving::let_go);
    }

    /// Stops, and waits until all that was settled is committed and the group is left. Fails with
    /// [`Error::Unsettled`] if a message was still out after the [handover](ConsumerBuilder::handover),
    /// or a broker could not be told. An ordered consumer waits for as long as a message is out.
    pub async fn close(&self) -> Result<(), Error> {
        self.stop();
        poll_fn(|cx| {
            let mut state = self.handle.0.lock();
            match (state.service.has_stopped(), state.has_ended) {
                (true, _) if state.service.has_dropped => Poll::Ready(Err(Error::Unsettled)),
                (true, _) => Poll::Ready(Ok(())),
                (false, true) => Poll::Ready(Err(Error::Closed)),
                (false, false) => state.service.wait(cx),
            }
        })
        .await
    }

    /// The queues that this member reads at the moment, the group's retry topic among them. One that
    /// pops has none.
    pub fn queues(&self) -> Vec<Queue> {
        self.handle.0.lock().service.held.iter().cloned().collect()
    }

    /// Goes on from another place in one of its [`queues`](Self::queues). Settling a message that it gave
    /// before does nothing. [`Admin::reset`](crate::Admin::reset) moves a whole group.
    pub fn seek(&self, queue: &Queue, to: Start) -> Result<(), Error> {
        self.handle.0.call(|receiving, now| receiving.source.seek(now, queue, to))?
    }

    /// The last offset that it committed in each queue. A broadcasting member keeps these for its next
    /// start, best after [`close`](Self::close).
    pub fn offsets(&self) -> Vec<(Queue, u64)> {
        self.handle.0.lock().service.committed.clone().into_iter().collect()
    }

    fn poll_recv(&self, cx: &Context<'_>) -> Poll<Option<Delivery>> {
        let shared = &self.handle.0;
        shared
            .poll_delivery(cx)
            .map(|next| next.map(|it| Delivery::new(it, shared, &self.namespace)))
    }
}

impl Stream for Consumer {
    type Item = Delivery;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.poll_recv(cx)
    }
}
