//! How a broker's threads are told to end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;

use crate::sync::AtomicU8;

/// What the threads should be doing. It only ever moves down this list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Order {
    Run,
    /// Stop, but accept connections until the workers have passed their work on to other nodes.
    Leave,
    /// Finish what was accepted, together, and then end.
    Stop,
    /// End at once. A thread is gone, so an orderly stop might wait for it for ever.
    Abort,
}

/// The order in force, and the threads that must hear of a change.
#[derive(Debug)]
pub(crate) struct Control {
    order: AtomicU8,
    threads: Vec<Waker>,
}

impl Control {
    pub(crate) fn new(threads: Vec<Waker>) -> Self {
        Self { order: AtomicU8::new(Order::Run as u8), threads }
    }

    pub(crate) fn order(&self) -> Order {
        [Order::Run, Order::Leave, Order::Stop, Order::Abort]
            [usize::from(self.order.load(Ordering::Acquire))]
    }

    pub(crate) fn give(&self, order: Order) {
        if self.order.fetch_max(order as u8, Ordering::AcqRel) < order as u8 {
            self.threads.iter().for_each(Waker::wake_by_ref);
        }
    }
}

/// Held by each thread. Aborts the others if the thread ends, by a panic or an error, without
/// having called [`release`](Self::release).
pub(crate) struct DeadMansSwitch(Option<Arc<Control>>);

impl DeadMansSwitch {
    pub(crate) fn hold(control: Arc<Control>) -> Self {
        Self(Some(control))
    }

    pub(crate) fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for DeadMansSwitch {
    fn drop(&mut self) {
        if let Some(control) = &self.0 {
            control.give(Order::Abort);
        }
    }
}
