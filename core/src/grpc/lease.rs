//! Keeping a push consumer's messages invisible for as long as it works on them.
//!
//! Renewals end with the connection, since the client may never have got what was last sent on it.

use std::time::Duration;

use super::pending::{Awaits, Desk};
use super::receive::Source;
use crate::Map;
use crate::context::Context;
use crate::operation::{Batch, Handle, Peer, Popped, Renew, ShardOp};

/// How long messages stay invisible after the last renewal.
pub(super) const LEASE: Duration = Duration::from_secs(30);

/// For the acknowledgements of a client that is closing to arrive.
const LAST_LEASE: Duration = Duration::from_secs(1);

/// What one client has been given.
#[derive(Debug)]
pub(super) struct Leases {
    /// Random, and not 0.
    pub(super) holder: u32,
    by_source: Map<Source, Held>,
}

#[derive(Debug, Default)]
struct Held {
    /// Those that may have a message out, and that no renewal is under way for.
    batches: Vec<Batch>,
    last_attempt: String,
    last_given: Vec<Handle>,
}

impl Leases {
    pub(super) fn new(holder: u32) -> Self {
        Self { holder, by_source: Map::default() }
    }

    pub(super) fn note_given(&mut self, source: Source, attempt: String, popped: &Popped) {
        let held = self.by_source.entry(source).or_default();
        held.batches.push((popped.queue_id, popped.token));
        (held.last_attempt, held.last_given) = (attempt, source.all_of(popped).collect());
    }

    /// What an attempt got that is being made again, which shows that its reply came too late.
    pub(super) fn take_missed(&mut self, attempt: &str) -> Vec<Handle> {
        let mut all = self.by_source.values_mut().filter(|_| !attempt.is_empty());
        let held = all.find(|held| held.last_attempt == attempt);
        held.map(|held| std::mem::take(&mut held.last_given)).unwrap_or_default()
    }

    pub(super) fn renew(&mut self, peer: Peer, desk: &mut Desk, cx: &mut Context) {
        for (&source, held) in self.by_source.iter_mut().filter(|(_, it)| !it.batches.is_empty()) {
            let (Source { shard, group, topic }, holder) = (source, self.holder);
            let mut batches = std::mem::take(&mut held.batches);
            batches.sort_unstable();
            let caller =
                desk.start(peer, Awaits::Renewal { holder, source, asked: batches.clone() });
            let renew = Renew { group, topic, holder, invisible: LEASE, batches: Some(batches) };
            cx.post.ask_shard(shard, ShardOp::Renew(caller, renew));
        }
    }

    /// Takes back the batches of a renewal that need another.
    pub(super) fn keep(&mut self, source: Source, batches: Vec<Batch>) {
        self.by_source.entry(source).or_default().batches.extend(batches);
    }

    pub(super) fn end(&self, peer: Peer, desk: &mut Desk, cx: &mut Context) {
        for &Source { shard, group, topic } in self.by_source.keys() {
            let renew =
                Renew { group, topic, holder: self.holder, invisible: LAST_LEASE, batches: None };
            cx.post.ask_shard(shard, ShardOp::Renew(desk.start(peer, Awaits::Nothing), renew));
        }
    }
}
