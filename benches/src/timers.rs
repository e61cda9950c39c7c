//! What pending timers cost, how fast they can fire, and how late they come.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use gantry_client::now;
use gantry_core::wire::Record;
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::broker::Broker;
use crate::readback::{self, LARGE_PULL, STOCK_PULL};
use crate::series::{Property, Schedule, Series};
use crate::target::{Line, Target};
use crate::trial::new_topic;
use crate::{Latency, Observer, PROGRESS_EVERY, Progress, Report, SENDING_SHARE, Trial, load};

const HOUR: Duration = Duration::from_secs(3600);

/// Pending timers are due in two hours and over the day after that.
const PENDING_DELAY: Duration = Duration::from_hours(2);
const PENDING_SCATTER: Duration = Duration::from_hours(24);

/// How many pending timers are looked up, since they cannot be pulled.
const SAMPLE: u64 = 1000;

/// How long a broker idles before its memory counts as steady.
const SETTLE: Duration = Duration::from_secs(1);

/// How often the queues' ends are asked for during a burst.
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// A burst has failed once no timer has fired for this long.
const STALLED_MS: i64 = 10_000;

/// The most by which the delays of a steady stream differ.
const STEADY_SCATTER: Duration = Duration::from_secs(2);

/// The timer benchmarks. Each has a broker of its own.
#[derive(Debug, Clone)]
pub struct Timers {
    trial: Trial,
    pace: u32,
    delay: Duration,
}

/// A store full of timers that are hours ahead.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Pending {
    /// How many.
    pub timers: u64,
    /// How many were acknowledged a second.
    pub rate: f64,
    /// Of the process that took them.
    pub filled: Memory,
    /// From the start of the next process until it is ready, with nothing in the page cache.
    pub restart_seconds: f64,
    /// Of that process, after it has found the sample.
    pub restarted: Memory,
    /// How many of the timers it was asked for by their ids. It gave them all.
    pub sampled: u64,
}

/// The resident memory of a broker's process.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Memory {
    /// The most since it started.
    pub peak_bytes: u64,
    /// After a second with no request.
    pub steady_bytes: u64,
}

/// Timers that are all due at one instant.
#[derive(Debug, Clone, Serialize)]
pub struct Burst {
    /// How many.
    pub timers: u64,
    /// From that instant until all are in their queues.
    pub readable_seconds: f64,
    /// The paced sends to another topic in that time.
    pub sends: Report,
}

/// Timers that are sent and come due at an even rate.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Steady {
    /// How many.
    pub timers: u64,
    /// How many were acknowledged a second.
    pub rate: f64,
    /// From when a timer was due until a waiting consumer had it.
    pub lateness_micros: Latency,
    /// What the broker read from the device, which tells whether the timers had left its cache.
    pub disk_read_bytes: u64,
}

impl Timers {
    /// `pace` is of the steady timers and of the sends during a burst. Both kinds of timer are due
    /// after `delay`.
    pub fn new(trial: Trial, pace: u32, delay: Duration) -> anyhow::Result<Self> {
        trial.workload(Some(pace)).validate()?;
        ensure!(
            !delay.is_zero() && delay <= HOUR,
            "the delay must be over zero and at most an hour"
        );
        Ok(Self { trial, pace, delay })
    }

    /// Measures the memory that `timers` take, and a restart after `SIGKILL`.
    pub fn pending(&self, timers: u64, observer: Observer<'_>) -> anyhow::Result<Pending> {
        self.trial.with_broker(timers, observer, async |broker| {
            let mut target = new_topic(broker).await?;
            let schedule = schedule(PENDING_DELAY, None, PENDING_SCATTER);
            let series = Series::new(Some(Property::Due(schedule)));
            let (report, _) = self.trial.fill(&target, series, timers, None, observer)?;
            let filled = memory(broker)?;
            let restart_seconds = broker.kill_and_restart(observer)?.as_secs_f64();
            target.follow(&broker.name_server).await?;

            let (mut line, mut sampled) = (Line::new(), 0);
            // From the newest back, as a crash is likeliest to lose that one.
            for sequence in (0..timers).rev().step_by(timers.div_ceil(SAMPLE) as usize) {
                observer(Progress { stage: "looking up", done: SENDING_SHARE })?;
                let id = series.id(sequence).to_string();
                self.trial.look_up(&target, &mut line, &id, Some(sequence)).await?;
                sampled += 1;
            }
            let restarted = memory(broker)?;
            let fired = target.readable(&mut line).await?;
            ensure!(fired == 0, "{fired} timers fired early");
            Ok(Pending { timers, rate: report.rate, filled, restart_seconds, restarted, sampled })
        })
    }

    /// Measures how long `timers` that are due together take to fire, and what sends see of that.
    pub fn burst(&self, timers: u64, observer: Observer<'_>) -> anyhow::Result<Burst> {
        self.trial.with_broker(timers, observer, async |broker| {
            let (target, bystander) = (new_topic(broker).await?, new_topic(broker).await?);
            let schedule = schedule(self.delay, None, Duration::ZERO);
            let series = Series::new(Some(Property::Due(schedule)));
            self.trial.fill(&target, series, timers, None, observer)?;
            ensure!(
                now().wall_ms < schedule.first_ms,
                "the timers were due before all were sent; raise --delay"
            );
            wait_until(schedule.first_ms, observer)?;

            let has_ended = AtomicBool::new(false);
            let (readable, sent) = thread::scope(|scope| {
                let watcher = scope.spawn(|| {
                    let watch = await_readable(&target, timers, schedule.first_ms, observer);
                    let readable = gantry_client::block_on(watch);
                    has_ended.store(true, Ordering::Relaxed);
                    readable
                });
                let workload = self.trial.workload(Some(self.pace));
                let is_enough = |_| has_ended.load(Ordering::Relaxed);
                let sent =
                    load::run(&bystander, &workload, Series::new(None), &is_enough, &|_| Ok(()));
                (join(watcher), sent)
            });
            let (readable_seconds, (mut sends, ledger)) = (readable?.as_secs_f64(), sent?);
            // They were meant to end with the burst.
            sends.cut_short = false;
            sends.read_back =
                readback::run(&bystander, self.trial.body_bytes, &ledger, LARGE_PULL, observer)
                    .await?;
            self.consume(&target, schedule, timers, LARGE_PULL, observer).await?;
            Ok(Burst { timers, readable_seconds, sends })
        })
    }

    /// Measures how late timers reach a consumer, when they are sent for `duration`.
    pub fn steady(&self, duration: Duration, observer: Observer<'_>) -> anyhow::Result<Steady> {
        let timers = duration.saturating_mul(self.pace).as_secs();
        self.trial.with_broker(timers, observer, async |broker| {
            let target = new_topic(broker).await?;
            let schedule = schedule(self.delay, Some(self.pace), STEADY_SCATTER.min(self.delay));
            let series = Series::new(Some(Property::Due(schedule)));
            // The sender and the consumer both report, so neither's own progress is shown.
            let (start, length) = (Instant::now(), duration + self.delay + STEADY_SCATTER);
            let observer = |_: Progress<'_>| {
                observer(Progress {
                    stage: "firing",
                    done: start.elapsed().div_duration_f64(length),
                })
            };
            let (sent, lateness) = thread::scope(|scope| {
                let consumer = scope.spawn(|| {
                    wait_until(schedule.first_ms - PROGRESS_EVERY.as_millis() as i64, &observer)?;
                    gantry_client::block_on(
                        self.consume(&target, schedule, timers, STOCK_PULL, &observer),
                    )
                });
                (
                    self.trial.fill(&target, series, timers, Some(self.pace), &observer),
                    join(consumer),
                )
            });
            Ok(Steady {
                timers,
                rate: sent?.0.rate,
                lateness_micros: lateness?,
                disk_read_bytes: broker.kernel_figure("io", "read_bytes")?,
            })
        })
    }

    /// Receives every timer, checks it, and returns how late they came.
    async fn consume(
        &self,
        target: &Target,
        schedule: Schedule,
        timers: u64,
        pull_messages: u32,
        observer: Observer<'_>,
    ) -> anyhow::Result<Latency> {
        let queues = target.queues.len() as u64;
        let ends: Vec<_> =
            (0..queues).map(|queue| timers.saturating_sub(queue).div_ceil(queues)).collect();
        let mut arrivals = Arrivals::new(schedule, timers, queues)?;
        let note = |queue, record: &Record<'_>, sequence| {
            arrivals.note(queue as u64, sequence, record.store_ms, SystemTime::now())
        };
        readback::drain(target, self.trial.body_bytes, &ends, pull_messages, observer, note)
            .await?;
        let (came, fired) =
            (arrivals.lateness_nanos.len(), target.readable(&mut Line::new()).await?);
        ensure!(
            came == timers && fired == timers,
            "{timers} timers were acknowledged, {fired} fired and {came} were received"
        );
        Ok(Latency::from_nanos(&arrivals.lateness_nanos))
    }
}

/// The timers that a consumer has had.
struct Arrivals {
    schedule: Schedule,
    queues: u64,
    /// By number.
    has_come: Vec<bool>,
    lateness_nanos: Histogram<u64>,
}

impl Arrivals {
    fn new(schedule: Schedule, timers: u64, queues: u64) -> anyhow::Result<Self> {
        let has_come = vec![false; timers as usize];
        Ok(Self { schedule, queues, has_come, lateness_nanos: Histogram::new(3)? })
    }

    fn note(
        &mut self,
        queue: u64,
        sequence: u64,
        store_ms: i64,
        at: SystemTime,
    ) -> anyhow::Result<()> {
        let has_come = self.has_come.get_mut(sequence as usize);
        let has_come = has_come.with_context(|| format!("timer {sequence} was never sent"))?;
        ensure!(!std::mem::replace(has_come, true), "timer {sequence} came twice");
        ensure!(sequence % self.queues == queue, "timer {sequence} came in another queue");
        let due_ms = self.schedule.due_ms(sequence);
        let lateness = at.duration_since(instant(due_ms)).ok().filter(|_| store_ms >= due_ms);
        let lateness = lateness.with_context(|| format!("timer {sequence} came early"))?;
        Ok(self.lateness_nanos.record(lateness.as_nanos() as u64)?)
    }
}

/// Returns how long after `due_ms` the topic was seen to hold `timers`.
async fn await_readable(
    target: &Target,
    timers: u64,
    due_ms: i64,
    observer: Observer<'_>,
) -> anyhow::Result<Duration> {
    let (mut line, mut readable, mut moved_ms) = (Line::new(), 0, due_ms);
    loop {
        let before = std::mem::replace(&mut readable, target.readable(&mut line).await?);
        if readable >= timers {
            return Ok(instant(due_ms).elapsed()?);
        } else if readable > before {
            moved_ms = now().wall_ms;
        }
        ensure!(now().wall_ms < moved_ms + STALLED_MS, "only {readable} of {timers} timers fired");
        observer(Progress { stage: "firing", done: SENDING_SHARE })?;
        thread::sleep(LOOK_EVERY);
    }
}

fn schedule(delay: Duration, pace: Option<u32>, scatter: Duration) -> Schedule {
    let first_ms = now().wall_ms + delay.as_millis() as i64;
    Schedule { first_ms, pace, scatter_ms: scatter.as_millis() as u64 }
}

fn memory(broker: &Broker) -> anyhow::Result<Memory> {
    thread::sleep(SETTLE);
    let bytes = |name| broker.kernel_figure("status", name).map(|kib| kib * 1024);
    Ok(Memory { steady_bytes: bytes("VmRSS")?, peak_bytes: bytes("VmHWM")? })
}

fn wait_until(wall_ms: i64, observer: Observer<'_>) -> anyhow::Result<()> {
    while let Ok(left) = instant(wall_ms).duration_since(SystemTime::now()) {
        observer(Progress { stage: "waiting", done: SENDING_SHARE })?;
        thread::sleep(left.min(PROGRESS_EVERY));
    }
    Ok(())
}

fn instant(wall_ms: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(wall_ms as u64)
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timer_must_come_once_in_its_queue_and_not_early() {
        let schedule = Schedule { first_ms: 5000, pace: Some(100), scatter_ms: 0 };
        let mut arrivals = Arrivals::new(schedule, 6, 2).unwrap();
        let mut note = |queue, sequence, store_ms, at_ms| {
            arrivals.note(queue, sequence, store_ms, instant(at_ms)).map_err(|it| it.to_string())
        };
        assert_eq!(note(1, 1, 5010, 5013), Ok(()));
        assert_eq!(note(1, 1, 5010, 5013), Err("timer 1 came twice".into()));
        assert_eq!(note(0, 2, 5020, 5019), Err("timer 2 came early".into()));
        assert_eq!(note(1, 3, 5029, 9000), Err("timer 3 came early".into()));
        assert_eq!(note(1, 4, 9000, 9000), Err("timer 4 came in another queue".into()));
        assert_eq!(note(0, 6, 9000, 9000), Err("timer 6 was never sent".into()));
        assert!(arrivals.lateness_nanos.equivalent(arrivals.lateness_nanos.max(), 3_000_000));
    }
}
