//! What a run found.

use hdrhistogram::Histogram;
use serde::Serialize;

/// What a run found. Counts and rates leave the warm-up out, except those of the read-back.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Report {
    /// How long was measured.
    pub seconds: f64,
    /// Whether [`max_bytes`](crate::Workload::max_bytes) ended the run before its time.
    pub cut_short: bool,
    /// Sends acknowledged in that time.
    pub acknowledged: u64,
    /// The same, a second.
    pub rate: f64,
    /// Of acknowledged sends.
    pub latency_micros: Latency,
    /// Sends that the broker refused, by code. They count in no rate or latency.
    pub refusals: Vec<Refusal>,
    /// Sends whose reply never came.
    pub unanswered: u64,
    /// Paced sends that came due and were never made, because too many were in flight.
    pub unsent: u64,
    /// The share of one core that the load generator used. Near 1 in a closed loop, it is the limit.
    pub generator_cpu_share: f64,
    /// The CPU time of the brokers' processes over all the sends, if they were watched.
    pub broker_cpu_micros_per_message: Option<f64>,
    /// The most resident memory that the brokers' processes have had since their start, the
    /// read-back included, if they were watched.
    pub broker_peak_bytes: Option<u64>,
    /// The check of what was acknowledged.
    pub read_back: ReadBack,
}

/// The time from when a send was due until its acknowledgement was read.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[expect(missing_docs, reason = "percentiles")]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

impl Latency {
    pub(crate) fn from_nanos(histogram: &Histogram<u64>) -> Self {
        let at = |quantile| histogram.value_at_quantile(quantile) as f64 / 1e3;
        Self { p50: at(0.5), p90: at(0.9), p99: at(0.99), p99_9: at(0.999), max: at(1.0) }
    }
}

/// Sends refused with one code.
#[derive(Debug, Clone, Serialize)]
pub struct Refusal {
    /// The reply's code.
    pub code: i32,
    /// How many.
    pub count: u64,
    /// What the broker said of the first.
    pub remark: String,
}

/// Every acknowledged message was found intact at its offset. Otherwise the run fails.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct ReadBack {
    /// How many.
    pub messages: u64,
    /// How many were read a second.
    pub rate: f64,
}
