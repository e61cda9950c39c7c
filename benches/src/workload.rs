//! What a run sends.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::ensure;
use gantry_core::config::{MAX_MESSAGE_BYTES, MAX_QUEUES};
use serde::{Serialize, Serializer};

use crate::requests::SEQUENCE_BYTES;

/// The most connections, and the most requests in flight on each.
const MAX_SHAPE: u32 = 10_000;
const MAX_IN_FLIGHT: u32 = 1_000_000;
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

/// What a run sends.
#[derive(Debug, Clone, Serialize)]
pub struct Workload {
    /// Connections and requests in flight.
    pub shape: Shape,
    /// The length of each body.
    pub body_bytes: usize,
    /// The topic's queues under each broker name, which are sent to in turn.
    pub queues: u16,
    /// Sends a second. Without it, each reply makes room for the next send at once.
    pub pace: Option<u32>,
    /// How long to send before measuring.
    #[serde(rename = "warm_up_seconds", serialize_with = "seconds")]
    pub warm_up: Duration,
    /// How long to measure.
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Duration,
    /// Sending ends early once the requests add up to this, which bounds the disk that they fill.
    pub max_bytes: u64,
}

impl Workload {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            (SEQUENCE_BYTES..=MAX_MESSAGE_BYTES).contains(&self.body_bytes),
            "the size must be {SEQUENCE_BYTES} to {MAX_MESSAGE_BYTES} bytes"
        );
        ensure!((1..=MAX_QUEUES).contains(&self.queues), "there must be 1 to {MAX_QUEUES} queues");
        ensure!(self.pace != Some(0), "the rate must be at least 1 a second");
        ensure!(!self.duration.is_zero(), "the duration must be longer than zero");
        ensure!(
            self.duration.max(self.warm_up) <= MAX_DURATION,
            "the duration and the warm-up must be at most a day"
        );
        Ok(())
    }
}

pub(crate) fn seconds<S: Serializer>(span: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(span.as_secs_f64())
}

/// A number of connections, each with up to a number of requests in flight. Written as `16x64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub(crate) connections: u32,
    pub(crate) in_flight: u32,
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count =
            |digits: &str| digits.trim().parse().ok().filter(|n| (1..=MAX_SHAPE).contains(n));
        text.split_once(['x', 'X', '×'])
            .and_then(|(left, right)| {
                Some(Self { connections: count(left)?, in_flight: count(right)? })
            })
            .filter(|shape| shape.connections * shape.in_flight <= MAX_IN_FLIGHT)
            .ok_or_else(|| {
                format!(
                    "write connections x requests in flight, as in 16x64: each 1 to {MAX_SHAPE}, \
                     and at most {MAX_IN_FLIGHT} requests in all"
                )
            })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}x{}", self.connections, self.in_flight)
    }
}

impl Serialize for Shape {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
