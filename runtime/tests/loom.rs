//! Model checks of the code that threads share. The three files are the shipped ones, compiled
//! here against loom's mutex and atomics. Loom reports a lost wake-up as a deadlock.

use std::future::poll_fn;
use std::sync::Arc;

use loom::future::block_on;
use loom::thread;

use self::control::{Control, DeadMansSwitch, Order};
use self::doorbell::Doorbell;
use self::mailbox::{Inbox, Outbox, mailbox};

#[path = "../src/control.rs"]
mod control;
#[path = "../src/doorbell.rs"]
mod doorbell;
#[path = "../src/mailbox.rs"]
mod mailbox;

mod sync {
    pub(crate) use loom::sync::Mutex;
    pub(crate) use loom::sync::atomic::AtomicU8;
}

fn unpoisoned<T>(locked: std::sync::LockResult<T>) -> T {
    locked.expect("no thread of a model panics")
}

/// Explores every schedule with up to this many preemptions.
fn model(preemptions: usize, check: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(check);
}

/// The driver's loop: answer the bell, do a round, and sleep unless the bell has rung since.
fn drive(bell: &Doorbell, mut finished: impl FnMut(&[u64]) -> bool) {
    let mut tokens = Vec::new();
    loop {
        bell.answer(&mut tokens);
        if finished(&tokens) {
            return;
        }
        block_on(poll_fn(|cx| bell.poll_rung(cx.waker())));
    }
}

struct Worker {
    bell: Arc<Doorbell>,
    inbox: Inbox<u8>,
    outbox: Outbox<u8>,
}

/// Workers whose mailboxes hold a single letter.
fn workers<const N: usize>() -> [Worker; N] {
    let bells: [Arc<Doorbell>; N] = std::array::from_fn(|_| Arc::default());
    let (addresses, mut inboxes): (Vec<_>, Vec<_>) =
        bells.iter().map(|bell| mailbox(1, bell.waker(None))).unzip();
    bells.map(|bell| Worker {
        inbox: inboxes.remove(0),
        outbox: Outbox::new(&addresses, bell.waker(None)),
        bell,
    })
}

impl Worker {
    /// Runs until `letters` are delivered and `expected` others have come, and gives those.
    fn exchange(mut self, to: usize, letters: &[u8], expected: usize) -> Vec<u8> {
        letters.iter().for_each(|&letter| self.outbox.post(to, letter));
        let mut received = Vec::new();
        drive(&self.bell, |_| {
            let (delivered, before) = (self.outbox.flush(), received.len());
            self.inbox.take(&mut received);
            assert!(received.len() - before <= 1, "the mailbox overflowed");
            delivered && received.len() == expected
        });
        received
    }

    /// What a worker does once its core has stopped with mail still to deliver.
    fn stop_after(mut self, to: usize, letters: &[u8]) {
        letters.iter().for_each(|&letter| self.outbox.post(to, letter));
        drop(self.inbox);
        drive(&self.bell, |_| self.outbox.flush());
    }
}

#[test]
fn every_ring_is_heard_with_its_token() {
    model(4, || {
        let bell = Arc::new(Doorbell::default());
        for token in [1, 2] {
            let waker = bell.waker(Some(token));
            thread::spawn(move || waker.wake());
        }
        drive(&bell, |tokens| tokens == [1, 2] || tokens == [2, 1]);
    });
}

#[test]
fn two_workers_that_fill_each_others_mailbox_get_everything_in_order() {
    model(3, || {
        let [first, second] = workers();
        let other = thread::spawn(move || second.exchange(0, &[3, 4], 2));
        assert_eq!(first.exchange(1, &[1, 2], 2), [3, 4]);
        assert_eq!(other.join().unwrap(), [1, 2]);
    });
}

#[test]
fn two_senders_that_wait_for_one_mailbox_are_both_woken() {
    model(1, || {
        let [receiver, odd, even] = workers();
        thread::spawn(move || odd.exchange(0, &[1, 3], 0));
        thread::spawn(move || even.exchange(0, &[2], 0));
        let mut received = receiver.exchange(0, &[], 3);
        received.retain(|&letter| letter != 2);
        assert_eq!(received, [1, 3]);
    });
}

#[test]
fn a_stopped_workers_last_mail_arrives() {
    model(4, || {
        let [receiver, sender] = workers();
        thread::spawn(move || sender.stop_after(0, &[1, 2]));
        assert_eq!(receiver.exchange(1, &[7, 8], 2), [1, 2]);
    });
}

#[test]
fn workers_that_stop_together_do_not_wait_for_each_other() {
    model(4, || {
        let [first, second] = workers();
        let other = thread::spawn(move || second.stop_after(0, &[1, 2]));
        first.stop_after(1, &[3, 4]);
        other.join().unwrap();
    });
}

#[test]
fn a_stop_reaches_every_worker() {
    model(3, || {
        let bells: [Arc<Doorbell>; 2] = Default::default();
        let control = Arc::new(Control::new(bells.iter().map(|bell| bell.waker(None)).collect()));
        let threads = bells.map(|bell| {
            let (switch, control) = (DeadMansSwitch::hold(control.clone()), control.clone());
            thread::spawn(move || {
                drive(&bell, |_| control.order() != Order::Run);
                switch.release();
            })
        });
        control.give(Order::Stop);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(control.order(), Order::Stop);
    });
}

#[test]
fn a_thread_that_dies_aborts_the_others_even_during_a_stop() {
    model(4, || {
        let bell = Arc::new(Doorbell::default());
        let control = Arc::new(Control::new(vec![bell.waker(None)]));
        let (switch, stopper) = (DeadMansSwitch::hold(control.clone()), control.clone());
        thread::spawn(move || drop(switch));
        let stopping = thread::spawn(move || stopper.give(Order::Stop));
        drive(&bell, |_| control.order() == Order::Abort);
        stopping.join().unwrap();
        assert_eq!(control.order(), Order::Abort);
    });
}
