//! Bounds what a crowd of connections can hold, each of them within its own limit: replies that are
//! not taken, or requests that are not finished.

use std::cmp::Reverse;
use std::time::Duration;

use crate::probe::{Bug, Mark};
use crate::{Config, ConnectionId, Map, Moment};

/// How often a full worker looks at all its connections.
const INTERVAL: Duration = Duration::from_millis(10);

/// Longer than TCP takes to send a lost packet again twice.
const MAX_STUCK: Duration = Duration::from_secs(1);

/// A stock client's pull of 32 ordinary messages fits.
const SMALL_REPLY_BYTES: usize = 64 * 1024;

/// How much of one protocol's replies a worker holds before it sends no more messages.
pub(crate) fn reply_limit(config: &Config) -> usize {
    if Bug::IgnoreCrowd.is_planted() {
        return usize::MAX / 2;
    }
    (8 * config.sizes.unsent_bytes).max(3 * config.limits.message_bytes)
}

/// Whether each connection is to have only one reply at a time, when all have `held_bytes`.
pub(crate) fn is_crowded(held_bytes: usize, config: &Config) -> bool {
    held_bytes >= reply_limit(config) / 2
}

/// Whether a reply with messages may join them. Small ones go on while the crowd is cleared.
pub(crate) fn admits(held_bytes: usize, reply_bytes: usize, config: &Config) -> bool {
    let limit = reply_limit(config);
    held_bytes < limit + if reply_bytes <= SMALL_REPLY_BYTES { limit / 4 } else { 0 }
}

/// Finds who is to be closed while a limit is passed.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// What each held at the last look, and when that had last shrunk.
    holders: Map<ConnectionId, (usize, Moment)>,
    next_look: Option<Moment>,
}

impl Watch {
    pub(crate) fn deadline(&self) -> Option<Moment> {
        self.next_look
    }

    /// Has it look at least once more.
    pub(crate) fn wake(&mut self, now: Moment) {
        self.next_look.get_or_insert(now + INTERVAL);
    }

    /// Names who is to be closed, if it is time for a look. Holding the `limit` wakes it.
    pub(crate) fn turn(
        &mut self,
        held_bytes: usize,
        limit: usize,
        holders: impl Iterator<Item = (ConnectionId, usize)>,
        now: Moment,
    ) -> Option<Vec<ConnectionId>> {
        if held_bytes >= limit {
            self.wake(now);
        }
        let due = self.next_look.take_if(|at| *at <= now)?;
        // It was the worker that stood still.
        if now - due > MAX_STUCK / 2 {
            self.holders.clear();
        }
        Some(self.look(holders, limit, now))
    }

    /// Names those that are stuck, and beyond one and a half times the limit those closest to it.
    fn look(
        &mut self,
        holders: impl Iterator<Item = (ConnectionId, usize)>,
        limit: usize,
        now: Moment,
    ) -> Vec<ConnectionId> {
        let dated = holders.filter(|(_, bytes)| *bytes > 0).map(|(id, bytes)| {
            let earlier = self.holders.get(&id).filter(|(before, _)| *before <= bytes);
            (id, (bytes, earlier.map_or(now, |(_, since)| *since)))
        });
        self.holders = dated.collect();
        let mut total: usize = self.holders.values().map(|(bytes, _)| bytes).sum();
        if total < limit {
            self.holders = Map::default();
            return Vec::new();
        }
        self.wake(now);
        self.holders.sort_by_cached_key(|_, (bytes, since)| (*since, Reverse(*bytes)));
        let leaving = self.holders.iter().take_while(|(_, (bytes, since))| {
            let must_go = *since + MAX_STUCK <= now || total >= limit + limit / 2;
            total -= bytes;
            must_go
        });
        leaving.map(|(id, _)| *id).inspect(|_| Mark::StuckConnectionClosed.hit()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(watch: &mut Watch, at_ms: u64, held: &[usize]) -> Vec<u64> {
        let holders = (0..).map(ConnectionId).zip(held.iter().copied());
        let leaving = watch.look(holders, 100, Moment::ZERO + Duration::from_millis(at_ms));
        leaving.into_iter().map(|id| id.0).collect()
    }

    #[test]
    fn over_the_limit_only_those_that_stand_still_for_a_second_go() {
        let watch = &mut Watch::default();
        assert!(look(watch, 0, &[50, 50, 10]).is_empty());
        assert!(look(watch, 999, &[50, 49, 11]).is_empty());
        assert_eq!(look(watch, 1000, &[50, 49, 11]), [0, 2]);
    }

    #[test]
    fn under_the_limit_nobody_goes_and_no_time_counts() {
        let watch = &mut Watch::default();
        assert!(look(watch, 0, &[99]).is_empty() && look(watch, 5000, &[99]).is_empty());
        assert!(look(watch, 5010, &[99, 1]).is_empty());
    }

    #[test]
    fn far_over_the_limit_the_oldest_and_largest_go_at_once() {
        let watch = &mut Watch::default();
        assert!(look(watch, 0, &[40, 70]).is_empty());
        assert_eq!(look(watch, 10, &[40, 70, 80]), [1]);
    }
}
