//! The load generator: one thread, and as few system calls as the shape allows.

mod connection;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use gantry_client::now;
use gantry_core::client::{Error, Receipt};
use hdrhistogram::Histogram;
use mio::{Events, Poll, Token};

use self::connection::{Connection, InFlight};
use crate::host::CpuMeter;
use crate::ledger::Ledger;
use crate::requests::{Requests, queue_of};
use crate::series::{Property, Series};
use crate::target::Target;
use crate::{
    Latency, Observer, PROGRESS_EVERY, Progress, Refusal, Report, SENDING_SHARE, Workload,
};

/// How long replies are awaited after the last send.
const LAST_REPLIES: Duration = Duration::from_secs(10);

/// The poller may oversleep by this much, so the end of a wait for a paced send is spun.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// Work that shares the generator's thread, so that no scheduler comes between the two.
pub(crate) trait Companion {
    /// Hears where an acknowledged message is. `queue` is an index into the target's.
    fn acknowledged(&mut self, _queue: usize, _offset: u64, _sequence: u64) -> anyhow::Result<()> {
        Ok(())
    }

    /// Does a little work without waiting. Paced sends are due from `start` on. At over 500 of
    /// them a second the generator never sleeps, and calls this all the time.
    fn step(&mut self, _start: Instant) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Companion for () {}

/// Sends the workload, or its start if `is_enough` says so of the number sent. Returns the report so
/// far, and what is to be read back.
pub(crate) fn run(
    target: &Target,
    workload: &Workload,
    series: Series,
    is_enough: &dyn Fn(u64) -> bool,
    observer: Observer<'_>,
) -> anyhow::Result<(Report, Ledger)> {
    run_beside(&mut (), target, workload, series, is_enough, observer)
}

/// Like [`run`], with a companion.
pub(crate) fn run_beside(
    companion: &mut impl Companion,
    target: &Target,
    workload: &Workload,
    series: Series,
    is_enough: &dyn Fn(u64) -> bool,
    observer: Observer<'_>,
) -> anyhow::Result<(Report, Ledger)> {
    let mut poll = Poll::new()?;
    let mut connections = Vec::new();
    for token in 0..workload.shape.connections as usize {
        let (master, in_flight) = (token % target.masters.len(), workload.shape.in_flight);
        let address = &target.masters[master];
        let stream = TcpStream::connect(&**address)
            .with_context(|| format!("cannot open connection {} to {address}", token + 1))?;
        connections.push(Connection::new(
            stream,
            (target, master),
            in_flight,
            &poll,
            Token(token),
        )?);
    }
    let mut events = Events::with_capacity(connections.len());
    let mut scratch = vec![0; 64 * 1024];
    let mut load = Load::new(target, workload, series, is_enough)?;
    let cpu = CpuMeter::start(std::process::id())?;

    let mut report_at = Duration::ZERO;
    loop {
        let elapsed = load.start.elapsed();
        if elapsed >= load.end && (load.in_flight == 0 || elapsed >= load.end + LAST_REPLIES) {
            break;
        }
        if elapsed >= report_at {
            report_at = elapsed + PROGRESS_EVERY;
            let stage = if elapsed < workload.warm_up { "warming up" } else { "sending" };
            let done = SENDING_SHARE * elapsed.div_duration_f64(load.end).min(1.0);
            observer(Progress { stage, done })?;
        }
        companion.step(load.start)?;
        let wake_at = load.send_paced(&mut connections)?.unwrap_or(report_at).min(report_at);
        match poll.poll(&mut events, Some(wake_at.saturating_sub(load.start.elapsed()))) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            let connection = &mut connections[event.token().0];
            if event.is_readable() {
                // Once a read, after it: every reply in it had arrived by then.
                let (mut read_at, queues) = (None, connection.queues.clone());
                connection.read(&mut scratch, |send, result| {
                    let at = *read_at.get_or_insert_with(|| load.start.elapsed());
                    load.answered(send, queues.clone(), result, at, companion)
                })?;
            }
            load.refill(connection)?;
        }
    }
    let generator_cpu_share = cpu.spent()?.div_duration_f64(load.start.elapsed());
    let (report, ledger) = load.finish(&connections)?;
    Ok((Report { generator_cpu_share, ..report }, ledger))
}

/// What has been sent and answered. Times count from `start`.
struct Load<'a> {
    target: &'a Target,
    workload: &'a Workload,
    is_enough: &'a dyn Fn(u64) -> bool,
    requests: Requests,
    /// How much of each wait for a paced send is spun.
    spin: Duration,
    start: Instant,
    /// When sending and measuring stop.
    end: Duration,
    sent: u64,
    sent_bytes: u64,
    in_flight: u64,
    /// Whose turn it is to carry a paced send.
    next_connection: usize,
    acknowledged: u64,
    latency_nanos: Histogram<u64>,
    refusals: BTreeMap<i32, Refusal>,
    ledger: Ledger,
}

impl<'a> Load<'a> {
    fn new(
        target: &'a Target,
        workload: &'a Workload,
        series: Series,
        is_enough: &'a dyn Fn(u64) -> bool,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            target,
            workload,
            is_enough,
            // It matters little when a timer is sent, and its consumer needs the core.
            spin: match series.property {
                Some(Property::Due(_)) => Duration::ZERO,
                _ => TIMER_SLACK,
            },
            requests: Requests::new(&target.name, &target.queues, workload.body_bytes, series),
            end: workload.warm_up + workload.duration,
            sent: 0,
            sent_bytes: 0,
            in_flight: 0,
            next_connection: 0,
            acknowledged: 0,
            latency_nanos: Histogram::new(3)?,
            refusals: BTreeMap::new(),
            ledger: Ledger::new(target.queues.len()),
            start: Instant::now(),
        })
    }

    /// Writes what is left over and, in a closed loop, a new send for every free slot.
    fn refill(&mut self, connection: &mut Connection) -> anyhow::Result<()> {
        loop {
            let (elapsed, wall_ms) = (self.start.elapsed(), now().wall_ms);
            let may_send = |load: &Self| load.workload.pace.is_none() && elapsed < load.end;
            while may_send(self) && connection.has_room() {
                self.send(connection, elapsed, elapsed, wall_ms);
            }
            connection.flush()?;
            if !(may_send(self) && connection.has_room()) {
                return Ok(());
            }
        }
    }

    /// Makes the paced sends that are due. Returns when to be back, unless replies are awaited.
    fn send_paced(&mut self, connections: &mut [Connection]) -> anyhow::Result<Option<Duration>> {
        let Some(pace) = self.workload.pace else { return Ok(None) };
        let (elapsed, wall_ms) = (self.start.elapsed(), now().wall_ms);
        let due = |sent: u64| Duration::from_secs(sent) / pace;
        let mut full = 0;
        while elapsed < self.end && due(self.sent) <= elapsed && full < connections.len() {
            self.next_connection = (self.next_connection + 1) % connections.len();
            let connection = &mut connections[self.next_connection];
            if connection.has_room() {
                self.send(connection, due(self.sent), elapsed, wall_ms);
                full = 0;
            } else {
                full += 1;
            }
        }
        connections.iter_mut().try_for_each(Connection::flush)?;
        let can_send = elapsed < self.end && connections.iter().any(Connection::has_room);
        Ok(can_send.then(|| due(self.sent).saturating_sub(self.spin)))
    }

    fn send(
        &mut self,
        connection: &mut Connection,
        due: Duration,
        elapsed: Duration,
        wall_ms: i64,
    ) {
        let send = InFlight { sequence: self.sent, due };
        self.sent_bytes += connection.add(&self.requests, send, wall_ms) as u64;
        self.sent += 1;
        self.in_flight += 1;
        if self.sent_bytes >= self.workload.max_bytes || (self.is_enough)(self.sent) {
            self.end = elapsed;
        }
    }

    fn answered(
        &mut self,
        send: InFlight,
        queues: Range<usize>,
        result: Result<Receipt, Error>,
        at: Duration,
        companion: &mut impl Companion,
    ) -> anyhow::Result<()> {
        self.in_flight -= 1;
        let measured = send.due >= self.workload.warm_up;
        match result {
            Ok(Receipt { queue_id, offset }) => {
                // The target's queues may be those of several topics, one topic after another.
                let asked = queue_of(send.sequence, &queues);
                let queue = (asked - self.target.queues[asked].queue_id as usize)
                    .checked_add(queue_id as usize)
                    .filter(|queue| queues.contains(queue))
                    .context("the broker named a queue that does not exist")?;
                self.ledger.queues[queue].add(offset, send.sequence);
                companion.acknowledged(queue, offset, send.sequence)?;
                self.acknowledged += u64::from((self.workload.warm_up..self.end).contains(&at));
                if measured {
                    self.latency_nanos.record(at.saturating_sub(send.due).as_nanos() as u64)?;
                }
            }
            Err(Error::Refused { code, remark }) => {
                self.ledger.doubt(send.sequence);
                if measured {
                    self.refusals
                        .entry(code)
                        .or_insert(Refusal { code, count: 0, remark })
                        .count += 1;
                }
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn finish(mut self, connections: &[Connection]) -> anyhow::Result<(Report, Ledger)> {
        let Workload { warm_up, duration, pace, .. } = *self.workload;
        ensure!(self.end > warm_up, "the limit on bytes was reached before measuring began");
        if self.latency_nanos.is_empty() {
            match self.refusals.into_values().next() {
                Some(Refusal { code, remark, .. }) => {
                    bail!("no send was acknowledged: {}", Error::Refused { code, remark })
                }
                None => bail!("no send was both made and acknowledged after the warm-up"),
            }
        }
        for send in connections.iter().flat_map(Connection::in_flight) {
            self.ledger.doubt(send.sequence);
        }
        let seconds = (self.end - warm_up).as_secs_f64();
        let came_due = pace.map_or(0, |pace| (self.end * pace).as_secs());
        let report = Report {
            seconds,
            cut_short: self.end < warm_up + duration,
            acknowledged: self.acknowledged,
            rate: self.acknowledged as f64 / seconds,
            latency_micros: Latency::from_nanos(&self.latency_nanos),
            refusals: self.refusals.into_values().collect(),
            unanswered: self.in_flight,
            unsent: came_due.saturating_sub(self.sent),
            ..Report::default()
        };
        Ok((report, self.ledger))
    }
}
