//! How a thread that is not a worker puts an operator's requests to the core.

use std::future::poll_fn;
use std::slice;
use std::sync::Arc;
use std::task::Poll;

use gantry_core::WorkerId;
use gantry_core::operator::{Problem, Report, Request};

use crate::driver::Letter;
use crate::mailbox::{Address, Outbox};

/// Takes the answer, on the worker's thread. It is dropped unused if the broker ends first.
pub(crate) type Reply = Box<dyn FnOnce(Result<Report, Problem>) + Send>;

/// The way in for [operators' requests](gantry_core::operator), from any thread and any runtime.
#[derive(Clone)]
pub struct Door(pub(crate) Arc<[Address<Letter>]>);

impl Door {
    /// Hands a request to a worker, as soon as its mailbox has room. `reply` must not block, and is
    /// dropped unused if the broker ends first.
    ///
    /// # Panics
    ///
    /// If the broker has no such worker.
    pub async fn ask(
        &self,
        worker: WorkerId,
        request: Request,
        reply: impl FnOnce(Result<Report, Problem>) + Send + 'static,
    ) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let mut outbox = Outbox::new(slice::from_ref(&self.0[usize::from(worker.0)]), waker);
        outbox.post(0, Letter::Operator(Box::new(request), Box::new(reply)));
        poll_fn(|_| if outbox.flush() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

impl std::fmt::Debug for Door {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Door").finish_non_exhaustive()
    }
}
