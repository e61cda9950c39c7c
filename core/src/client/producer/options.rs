//! How a producer behaves.

use std::time::Duration;

use crate::client::{Address, RouteHabits};

/// How a [`Producer`](super::Producer) behaves.
#[derive(Debug, Clone)]
pub struct ProducerOptions {
    /// Where to ask for routes. They are tried in turn.
    pub name_servers: Vec<Address>,
    /// The producer's group.
    pub group: String,
    /// How eagerly routes are kept fresh.
    pub routes: RouteHabits,
    /// How long a send may take over all its attempts, from when it first has a route.
    pub send_timeout: Duration,
    /// How long one attempt may take.
    pub attempt_timeout: Duration,
    /// The most attempts of one send.
    pub attempts: u32,
    /// The pause before trying the same broker again. It doubles with each attempt.
    pub backoff: Duration,
    /// Whether a send by key or to a chosen queue is retried, on that same queue. If so, the queue's
    /// later sends wait for it, and then share a request.
    pub retry_pinned: bool,
    /// The largest body, or all of a batch.
    pub message_bytes: usize,
    /// The most bytes of sends that share a request. At zero each has its own.
    pub gather_bytes: usize,
    /// No send is accepted while unfinished ones take this much memory.
    pub in_flight_bytes: usize,
}

impl ProducerOptions {
    /// The defaults: a send outlives a broker's failure if the route changes within seconds.
    pub fn new(name_servers: Vec<Address>) -> Self {
        Self {
            name_servers,
            group: "gantry-producer".into(),
            routes: RouteHabits::default(),
            send_timeout: Duration::from_secs(10),
            attempt_timeout: Duration::from_secs(3),
            attempts: 5,
            backoff: Duration::from_millis(100),
            retry_pinned: true,
            message_bytes: 4 << 20,
            gather_bytes: 128 << 10,
            in_flight_bytes: 32 << 20,
        }
    }

    /// Behaves as RocketMQ's Java client does: three attempts at once on a stale route.
    pub fn with_stock_habits(self) -> Self {
        Self {
            routes: RouteHabits::STOCK,
            send_timeout: Duration::from_secs(3),
            attempts: 3,
            backoff: Duration::ZERO,
            retry_pinned: false,
            gather_bytes: 0,
            ..self
        }
    }
}
