//! How anything gets a worker's attention.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use crate::sync::Mutex;
use crate::unpoisoned;

/// Collects a worker's wake-ups, and passes one on to its executor only while it sleeps. Ringing
/// a worker that is awake therefore costs no system call.
#[derive(Debug, Default)]
pub(crate) struct Doorbell(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    rung: bool,
    /// Which of the worker's sockets have rung.
    tokens: Vec<u64>,
    sleeper: Option<Waker>,
}

impl Doorbell {
    /// A waker that rings, and leaves `token` if there is one.
    pub(crate) fn waker(self: &Arc<Self>, token: Option<u64>) -> Waker {
        Arc::new(Button { bell: self.clone(), token }).into()
    }

    /// Takes note of all rings so far, moving their tokens to `tokens`. Look for work *after* this:
    /// whatever comes later rings anew.
    pub(crate) fn answer(&self, tokens: &mut Vec<u64>) {
        let mut state = unpoisoned(self.0.lock());
        state.rung = false;
        state.sleeper = None;
        tokens.append(&mut state.tokens);
    }

    /// Ready if the bell has rung since it was answered. Otherwise the next ring wakes `sleeper`.
    pub(crate) fn poll_rung(&self, sleeper: &Waker) -> Poll<()> {
        let mut state = unpoisoned(self.0.lock());
        if state.rung {
            return Poll::Ready(());
        }
        state.sleeper = Some(sleeper.clone());
        Poll::Pending
    }
}

struct Button {
    bell: Arc<Doorbell>,
    token: Option<u64>,
}

impl Wake for Button {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = unpoisoned(self.bell.0.lock());
        state.rung = true;
        state.tokens.extend(self.token);
        let sleeper = mem::take(&mut state.sleeper);
        drop(state);
        if let Some(sleeper) = sleeper {
            sleeper.wake();
        }
    }
}
