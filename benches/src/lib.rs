//! Loads any RocketMQ-protocol broker, and compares brokers side by side.
//!
//! [`measure`] makes one run against a broker that is already up. A [`Contest`] starts brokers
//! itself, and has them take turns. A [`Trial`] starts Gantry to measure its [`Timers`] or its
//! [`Lookup`]. docs/benchmarks.md describes the method.

mod broker;
mod contest;
mod grpc;
mod host;
mod ledger;
mod library;
mod load;
mod lookup;
mod readback;
mod report;
mod requests;
mod runtimes;
mod series;
mod stream;
mod system_calls;
mod target;
pub mod targets;
mod timers;
mod trial;
mod verdict;
mod workload;

use std::time::Duration;

use gantry_client::Security;
use gantry_core::client::Address;

pub use contest::{Contender, Contest, Entry, Results, Spread, Summary};
pub use grpc::{Cost, GrpcContest, GrpcRun};
pub use host::Host;
pub use library::{ClientLoad, ClientRates};
pub use lookup::{Lookup, LookupReport, Pass};
pub use report::{Latency, ReadBack, Refusal, Report};
pub use runtimes::{
    CallCounts, Combination, Comparison, Difference, Findings, Lead, Recommendation, Runtimes,
    Subject,
};
pub use system_calls::{NotCounted, SystemCalls};
pub use timers::{Burst, Memory, Pending, Steady, Timers};
pub use trial::Trial;
pub use verdict::Verdict;
pub use workload::{Shape, Workload};

use self::host::CpuMeter;
use self::series::Series;
use self::target::Target;

/// Hears how far a run has come, several times a second. An error ends the run.
pub type Observer<'a> = &'a (dyn Fn(Progress<'_>) -> anyhow::Result<()> + Sync);

/// How far a run has come.
#[derive(Debug, Clone, Copy)]
pub struct Progress<'a> {
    /// What is going on, for people.
    pub stage: &'a str,
    /// The share of the whole that is done, from 0 to 1.
    pub done: f64,
}

/// How often an [`Observer`] hears from a run.
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// The share of a run's progress that its sends stand for. The rest is the read-back.
const SENDING_SHARE: f64 = 0.8;

/// Sends to a topic of its own, reads back what was acknowledged, and deletes the topic.
///
/// `broker_pids` are processes on this machine whose CPU time is to be reported.
pub fn measure(
    name_servers: &[Address],
    security: &Security,
    workload: &Workload,
    broker_pids: &[u32],
    observer: Observer<'_>,
) -> anyhow::Result<Report> {
    workload.validate()?;
    gantry_client::block_on(async {
        let target = Target::find(name_servers, security, workload.queues).await?;
        let report = async {
            target.create().await?;
            let meters: Vec<_> =
                broker_pids.iter().map(|&pid| CpuMeter::start(pid)).collect::<Result<_, _>>()?;
            let (mut report, ledger) =
                load::run(&target, workload, Series::new(None), &|_| false, observer)?;
            if !meters.is_empty() {
                let spent: Duration = meters.iter().map(CpuMeter::spent).sum::<Result<_, _>>()?;
                let micros = spent.as_secs_f64() * 1e6;
                report.broker_cpu_micros_per_message = Some(micros / ledger.acknowledged() as f64);
            }
            report.read_back = readback::run(
                &target,
                workload.body_bytes,
                &ledger,
                readback::STOCK_PULL,
                observer,
            )
            .await?;
            anyhow::Ok(report)
        }
        .await;
        let removed = target.remove().await;
        report.and_then(|report| removed.map(|()| report))
    })
}
