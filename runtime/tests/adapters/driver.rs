//! The shared driver with the real core, over real sockets.

use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use gantry_core::client::{PullStatus, calls};
use gantry_core::disk::{DiskOp, DiskResult, DiskTicket};
use gantry_core::wire::Record;
use gantry_core::wire::body::Subscription;
use gantry_runtime::disk::{Backend, Directory, Disk};
use gantry_runtime::{Broker, Error, Options, Runtime};

use crate::peer::{PATIENCE, Peer};

on_every_combination!(
    no_reply_leaves_before_its_sync_has_finished,
    a_stop_waits_for_the_sync_and_answers_the_send,
    a_worker_that_panics_ends_the_broker,
    large_messages_reach_a_slow_reader_whole,
    a_held_pull_ends_at_its_deadline,
    a_paused_connection_that_is_reset_keeps_nobody_awake,
);

fn start<R: Runtime>(disk: Backend, data_dir: &Path) -> Broker {
    let mut options = Options { disk, pin_threads: Some(false), ..Options::new(data_dir) };
    options.config.workers = 2;
    let mut broker = Broker::start::<R>(options).unwrap();
    assert!(broker.ready().is_some(), "{:?}", broker.wait());
    broker
}

fn no_reply_leaves_before_its_sync_has_finished<R: Runtime>(backend: Backend) {
    let scratch = crate::scratch();
    let gate = Gate::of(scratch.path());
    let broker = start::<Gated<R>>(backend, scratch.path());
    // One connection on each worker, so one of them has its topic on the other.
    let mut peers = [(); 2].map(|()| Peer::new(&broker, "orders"));
    for (offset, peer) in (0..).zip(&mut peers) {
        gate.set(Syncs::Held);
        peer.send(b"paid");
        gate.await_held_sync();
        let silent = peer.hears_nothing_for(Duration::from_millis(200));
        gate.set(Syncs::Pass);
        assert!(silent);
        assert_eq!(peer.reply().receipt().unwrap().offset, offset);
    }
}

fn a_stop_waits_for_the_sync_and_answers_the_send<R: Runtime>(backend: Backend) {
    let scratch = crate::scratch();
    let gate = Gate::of(scratch.path());
    let broker = start::<Gated<R>>(backend, scratch.path());
    let mut peer = Peer::new(&broker, "orders");
    gate.set(Syncs::Held);
    peer.send(b"paid");
    gate.await_held_sync();
    broker.stopper().stop();
    let silent = peer.hears_nothing_for(Duration::from_millis(100));
    gate.set(Syncs::Pass);
    assert!(silent);
    assert_eq!(peer.reply().receipt().unwrap().offset, 0);
    broker.wait().unwrap();

    // The lock has been released, and the message kept.
    let broker = start::<R>(backend, scratch.path());
    let mut peer = Peer::new(&broker, "orders");
    peer.send(b"shipped");
    assert_eq!(peer.reply().receipt().unwrap().offset, 1);
}

fn a_worker_that_panics_ends_the_broker<R: Runtime>(backend: Backend) {
    let scratch = crate::scratch();
    let gate = Gate::of(scratch.path());
    let broker = start::<Gated<R>>(backend, scratch.path());
    let mut peer = Peer::new(&broker, "orders");
    gate.set(Syncs::Panic);
    peer.send(b"paid");
    assert!(matches!(broker.wait(), Err(Error::Panicked(name)) if name.contains("worker")));
}

fn large_messages_reach_a_slow_reader_whole<R: Runtime>(backend: Backend) {
    let scratch = crate::scratch();
    let broker = start::<R>(backend, scratch.path());
    let mut peer = Peer::new(&broker, "scans");
    let body: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(16_000);
    peer.send(&body);
    peer.reply().receipt().unwrap();

    // Far more than the socket's buffers hold, so writes are cut short and the connection paused.
    (0..6).for_each(|_| pull(&mut peer, Duration::ZERO));
    let mut other = Peer::new(&broker, "orders");
    other.send(b"not held up");
    other.reply().receipt().unwrap();
    for _ in 0..6 {
        let mut pulled = peer.reply().pulled().unwrap();
        // A reader that is far behind is told to ask again.
        while pulled.status == PullStatus::Nothing {
            pull(&mut peer, Duration::ZERO);
            pulled = peer.reply().pulled().unwrap();
        }
        assert!(Record::parse(&mut &pulled.records[..]).unwrap().body == body);
    }
}

fn a_held_pull_ends_at_its_deadline<R: Runtime>(backend: Backend) {
    let scratch = crate::scratch();
    let broker = start::<R>(backend, scratch.path());
    let mut peer = Peer::new(&broker, "orders");
    // The timer is set for the first, and has to be brought forward for the second.
    pull(&mut peer, 2 * PATIENCE);
    assert!(peer.hears_nothing_for(Duration::from_millis(50)));
    let (asked, hold) = (Instant::now(), Duration::from_millis(100));
    pull(&mut peer, hold);
    assert_eq!(peer.reply().pulled().unwrap().status, PullStatus::Nothing);
    assert!(asked.elapsed() >= hold);
}

fn a_paused_connection_that_is_reset_keeps_nobody_awake<R: Runtime>(backend: Backend) {
    let scratch = crate::scratch();
    let gate = Gate::of(scratch.path());
    let broker = start::<Gated<R>>(backend, scratch.path());
    let peer = Peer::new(&broker, "orders");
    gate.set(Syncs::Held);
    peer.reset_once_paused();
    let before = gate.0.lock().unwrap().rounds;
    thread::sleep(Duration::from_millis(200));
    let rounds = gate.0.lock().unwrap().rounds - before;
    gate.set(Syncs::Pass);
    assert!(rounds < 200, "{rounds} rounds");
}

fn pull(peer: &mut Peer, hold: Duration) {
    let queue = peer.queue.clone();
    peer.request(calls::Pull {
        group: "consumers",
        queue: &queue,
        offset: 0,
        max_messages: 1,
        hold,
        commit: None,
        subscription: &Subscription {
            topic: queue.topic.clone(),
            sub_string: "*".into(),
            ..Subscription::default()
        },
        self_contained: true,
    });
}

/// What happens to operations that sync.
#[derive(Clone, Copy, Default, PartialEq)]
enum Syncs {
    #[default]
    Pass,
    Held,
    Panic,
}

/// Stands between the workers of one broker and their disks.
#[derive(Clone, Default)]
struct Gate(Arc<Mutex<GateState>>);

#[derive(Default)]
struct GateState {
    syncs: Syncs,
    holding: bool,
    /// How often a worker has looked for finished operations, as each round does.
    rounds: usize,
    workers: Vec<Waker>,
}

impl Gate {
    /// A runtime is a type and no value, so a test and its workers meet at their data directory.
    fn of(data_dir: &Path) -> Self {
        static GATES: Mutex<BTreeMap<PathBuf, Gate>> = Mutex::new(BTreeMap::new());
        GATES.lock().unwrap().entry(data_dir.to_owned()).or_default().clone()
    }

    fn set(&self, syncs: Syncs) {
        let mut state = self.0.lock().unwrap();
        (state.syncs, state.holding) = (syncs, false);
        state.workers.iter().for_each(Waker::wake_by_ref);
    }

    fn await_held_sync(&self) {
        let start = Instant::now();
        while !self.0.lock().unwrap().holding {
            assert!(start.elapsed() < PATIENCE, "nothing was synced");
            thread::sleep(Duration::from_millis(1));
        }
    }
}

struct GatedDisk {
    disk: Box<dyn Disk>,
    gate: Gate,
    held: Vec<(DiskTicket, DiskOp)>,
}

impl Disk for GatedDisk {
    fn start(&mut self, ticket: DiskTicket, op: DiskOp) {
        let syncs = matches!(op, DiskOp::Sync(_) | DiskOp::Write { sync: true, .. });
        let mut gate = self.gate.0.lock().unwrap();
        if !syncs || gate.syncs == Syncs::Pass {
            return self.disk.start(ticket, op);
        }
        gate.holding = true;
        let verdict = gate.syncs;
        drop(gate);
        assert!(verdict == Syncs::Held, "this panic is part of the test");
        self.held.push((ticket, op));
    }

    fn submit(&mut self) {
        self.disk.submit();
    }

    fn finished(&mut self) -> Option<(DiskTicket, DiskResult)> {
        let mut gate = self.gate.0.lock().unwrap();
        gate.rounds += 1;
        if gate.syncs == Syncs::Pass {
            self.held.drain(..).for_each(|(ticket, op)| self.disk.start(ticket, op));
            self.disk.submit();
        }
        drop(gate);
        self.disk.finished()
    }
}

/// The runtime `R`, with a [`Gate`] before its disk.
struct Gated<R>(PhantomData<R>);

impl<R: Runtime> Runtime for Gated<R> {
    type Socket = R::Socket;

    fn block_on<T: 'static>(future: impl Future<Output = T> + 'static) -> io::Result<T> {
        R::block_on(future)
    }

    fn adopt(stream: TcpStream) -> io::Result<R::Socket> {
        R::adopt(stream)
    }

    fn disk(kind: Backend, directory: Arc<Directory>, waker: Waker) -> io::Result<Box<dyn Disk>> {
        let gate = Gate::of(directory.path());
        gate.0.lock().unwrap().workers.push(waker.clone());
        Ok(Box::new(GatedDisk { disk: R::disk(kind, directory, waker)?, gate, held: Vec::new() }))
    }

    fn sleep_until(deadline: Instant) -> impl Future<Output = ()> {
        R::sleep_until(deadline)
    }

    fn yield_to_io() -> impl Future<Output = ()> {
        R::yield_to_io()
    }
}
