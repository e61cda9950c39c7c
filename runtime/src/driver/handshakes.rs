//! Bounds how long a worker's TLS handshakes take, and how many there are.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use gantry_core::ConnectionId;
use hashlink::LinkedHashMap;

/// As long as Java clients allow for theirs.
const TIMEOUT: Duration = Duration::from_secs(10);

/// rustls holds at most 64 KiB of a handshake. The oldest makes room, so that stalled ones cannot
/// keep others out.
const MAX_HANDSHAKES: usize = 1024;

const WARNING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Handshakes {
    /// When each must have ended, which is the order in which they began.
    deadlines: LinkedHashMap<ConnectionId, Instant>,
    last_warning: Option<Instant>,
}

impl Handshakes {
    #[inline]
    pub(super) fn note(&mut self, id: ConnectionId, is_under_way: bool) {
        if is_under_way && !self.deadlines.contains_key(&id) {
            self.deadlines.insert(id, Instant::now() + TIMEOUT);
        } else if !is_under_way && !self.deadlines.is_empty() {
            self.deadlines.remove(&id);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadlines.front().map(|(_, deadline)| *deadline)
    }

    /// A connection that must be closed now.
    pub(super) fn pop_stalled(&mut self) -> Option<ConnectionId> {
        let is_stalled =
            self.deadline()? <= Instant::now() || self.deadlines.len() > MAX_HANDSHAKES;
        is_stalled.then(|| self.deadlines.pop_front()).flatten().map(|(id, _)| id)
    }

    /// Logs why TLS failed, though not so often that strangers could fill the log.
    pub(super) fn warn(&mut self, peer: SocketAddr, problem: impl Display) {
        if self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!(%peer, "closed a connection: {problem}");
        }
    }
}
