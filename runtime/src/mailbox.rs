//! Bounded, ordered delivery between threads, where nobody ever blocks.
//!
//! A sender keeps what does not fit and is woken when there is room. A receiver empties its inbox
//! whether or not its own mail is stuck, so two full mailboxes cannot wait for each other.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use crate::sync::Mutex;
use crate::unpoisoned;

/// Makes a mailbox that holds `capacity` letters and wakes `receiver` when one arrives.
pub(crate) fn mailbox<T>(capacity: usize, receiver: Waker) -> (Address<T>, Inbox<T>) {
    let state = Mutex::new(State { letters: Vec::new(), waiting: Vec::new(), closed: false });
    let shared = Arc::new(Shared { capacity, receiver, state });
    (Address(shared.clone()), Inbox(shared))
}

struct Shared<T> {
    capacity: usize,
    receiver: Waker,
    state: Mutex<State<T>>,
}

struct State<T> {
    letters: Vec<T>,
    /// Senders that found no room, each at most once.
    waiting: Vec<Waker>,
    closed: bool,
}

/// Where letters for one receiver go.
pub(crate) struct Address<T>(Arc<Shared<T>>);

/// The receiving end. Once it is dropped, letters to it are discarded.
pub(crate) struct Inbox<T>(Arc<Shared<T>>);

impl<T> Inbox<T> {
    /// Moves every letter to the end of `letters`.
    pub(crate) fn take(&self, letters: &mut Vec<T>) {
        self.make_room(|state| letters.append(&mut state.letters));
    }

    fn make_room<R>(&self, empty: impl FnOnce(&mut State<T>) -> R) -> R {
        let mut state = unpoisoned(self.0.state.lock());
        let taken = empty(&mut state);
        let waiting = mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
        taken
    }
}

impl<T> Drop for Inbox<T> {
    fn drop(&mut self) {
        self.make_room(|state| {
            state.closed = true;
            mem::take(&mut state.letters)
        });
    }
}

/// One thread's sending end for all mailboxes.
pub(crate) struct Outbox<T> {
    routes: Vec<Route<T>>,
    /// The routes that have letters, so that a flush costs nothing per idle receiver.
    loaded: Vec<usize>,
    sender: Waker,
}

struct Route<T> {
    to: Arc<Shared<T>>,
    kept: VecDeque<T>,
}

impl<T> Outbox<T> {
    /// `sender` is woken when a mailbox that was full has room.
    pub(crate) fn new(addresses: &[Address<T>], sender: Waker) -> Self {
        let route = |address: &Address<T>| Route { to: address.0.clone(), kept: VecDeque::new() };
        Self { routes: addresses.iter().map(route).collect(), loaded: Vec::new(), sender }
    }

    /// Queues a letter for the next [`flush`](Self::flush). `to` counts the addresses from 0.
    pub(crate) fn post(&mut self, to: usize, letter: T) {
        let kept = &mut self.routes[to].kept;
        if kept.is_empty() {
            self.loaded.push(to);
        }
        kept.push_back(letter);
    }

    /// Delivers what fits, and tells whether that was everything.
    pub(crate) fn flush(&mut self) -> bool {
        self.loaded.retain(|&to| !self.routes[to].deliver(&self.sender));
        self.loaded.is_empty()
    }
}

impl<T> Route<T> {
    fn deliver(&mut self, sender: &Waker) -> bool {
        let mut state = unpoisoned(self.to.state.lock());
        if state.closed {
            drop(state);
            self.kept.clear();
            return true;
        }
        let fitting = self.kept.len().min(self.to.capacity - state.letters.len());
        state.letters.extend(self.kept.drain(..fitting));
        if !self.kept.is_empty() && !state.waiting.iter().any(|other| other.will_wake(sender)) {
            state.waiting.push(sender.clone());
        }
        drop(state);
        if fitting > 0 {
            self.to.receiver.wake_by_ref();
        }
        self.kept.is_empty()
    }
}
