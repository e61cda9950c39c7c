//! The `threads` back end: blocking calls on helper threads.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::task::Waker;
use std::thread::{self, JoinHandle};

use gantry_core::disk::{DiskOp, DiskResult, DiskTicket};

use super::{Directory, Disk, failure};
use crate::unpoisoned;

/// Each lane's name and most threads. A lane has its own queue, so that a log write never waits
/// behind cold reads or the removal of a large file.
const LANES: [(&str, usize); 3] = [("gantry-write", 16), ("gantry-read", 8), ("gantry-files", 4)];

fn lane_of(op: &DiskOp) -> usize {
    match op {
        DiskOp::Write { .. } | DiskOp::Sync(_) | DiskOp::SyncDirectory => 0,
        DiskOp::Read { .. } | DiskOp::Prefetch { .. } => 1,
        _ => 2,
    }
}

/// Does disk work on threads that are started as they are needed.
/// Dropping it waits for the operations that have begun, and discards the others.
#[derive(Debug)]
pub struct Threads {
    lanes: [Lane; LANES.len()],
    directory: Arc<Directory>,
    waker: Waker,
    report: mpsc::Sender<Report>,
    reports: mpsc::Receiver<Report>,
}

/// A lane, a ticket, and the operation's result or panic.
type Report = (usize, DiskTicket, thread::Result<DiskResult>);

#[derive(Debug, Default)]
struct Lane {
    queue: Arc<Queue>,
    threads: Vec<JoinHandle<()>>,
    in_flight: usize,
}

#[derive(Debug, Default)]
struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct QueueState {
    jobs: VecDeque<(DiskTicket, DiskOp)>,
    closed: bool,
}

impl Threads {
    /// A back end that wakes `waker` whenever an operation has finished.
    pub fn new(directory: Arc<Directory>, waker: Waker) -> Self {
        let (report, reports) = mpsc::channel();
        Self { lanes: Default::default(), directory, waker, report, reports }
    }

    fn add_thread(&mut self, lane: usize) -> std::io::Result<()> {
        let (queue, directory) = (self.lanes[lane].queue.clone(), self.directory.clone());
        let (report, waker) = (self.report.clone(), self.waker.clone());
        let thread = thread::Builder::new().name(LANES[lane].0.into()).spawn(move || {
            while let Some((ticket, op)) = queue.next() {
                let result = panic::catch_unwind(AssertUnwindSafe(|| directory.perform(&op)));
                // The core reuses a write's buffer only if nobody else holds it any more.
                drop(op);
                let _ = report.send((lane, ticket, result));
                waker.wake_by_ref();
            }
        })?;
        self.lanes[lane].threads.push(thread);
        Ok(())
    }
}

impl Disk for Threads {
    fn start(&mut self, ticket: DiskTicket, op: DiskOp) {
        let lane = lane_of(&op);
        self.lanes[lane].in_flight += 1;
        let threads = self.lanes[lane].threads.len();
        if threads < self.lanes[lane].in_flight.min(LANES[lane].1)
            && let Err(error) = self.add_thread(lane)
            && threads == 0
        {
            let _ = self.report.send((lane, ticket, Ok(Err(failure(error)))));
            return self.waker.wake_by_ref();
        }
        let queue = &self.lanes[lane].queue;
        unpoisoned(queue.state.lock()).jobs.push_back((ticket, op));
        queue.changed.notify_one();
    }

    fn finished(&mut self) -> Option<(DiskTicket, DiskResult)> {
        let (lane, ticket, result) = self.reports.try_recv().ok()?;
        self.lanes[lane].in_flight -= 1;
        // A helper's panic becomes the worker's, which ends the broker.
        Some((ticket, result.unwrap_or_else(|panic| panic::resume_unwind(panic))))
    }
}

impl Queue {
    fn next(&self) -> Option<(DiskTicket, DiskOp)> {
        let idle = |state: &mut QueueState| state.jobs.is_empty() && !state.closed;
        unpoisoned(self.changed.wait_while(unpoisoned(self.state.lock()), idle)).jobs.pop_front()
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        *unpoisoned(self.queue.state.lock()) = QueueState { jobs: VecDeque::new(), closed: true };
        self.queue.changed.notify_all();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
