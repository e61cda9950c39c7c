//! A group's lock on one queue.

use std::time::Duration;

use gantry_core::{Map, Moment};

/// Sixty seconds, less what the broker's clock may gain.
const LEASE: Duration = Duration::from_millis(59_900);

/// When a request came, and its place among those of its connection, which keep their order.
pub(super) type Arrival = (Moment, u64);

/// The place of a request whose connection was given up.
const UNHEARD: u64 = u64::MAX;

/// One client's dealings with the lock.
#[derive(Debug, Default)]
struct Claim {
    /// When the last request that was granted arrived, and when it was answered.
    grant: Option<(Arrival, Moment)>,
    open_unlocks: u32,
    /// No unlock can undo a request that arrives after this.
    unlocked: Option<Arrival>,
    /// The broker may have dropped the grant without the client's knowing.
    in_doubt: bool,
}

impl Claim {
    fn is_binding(&self, now: Moment) -> bool {
        self.grant.is_some_and(|(asked, _)| {
            now < asked.0 + LEASE && self.unlocked < Some(asked) && self.open_unlocks == 0
        }) && !self.in_doubt
    }
}

#[derive(Debug, Default)]
pub(super) struct Lock {
    claims: Map<String, Claim>,
}

impl Lock {
    /// Takes in a grant. Returns another client that still has the lock.
    pub(super) fn grant(
        &mut self,
        now: Moment,
        client: &str,
        asked: Arrival,
        heard: bool,
    ) -> Option<&str> {
        let claim = self.claims.entry(client.into()).or_default();
        claim.grant = claim.grant.max(Some((asked, now)));
        // An unlock that was given up, and ended only after this arrived, may have come before or after.
        let is_clouded = claim.unlocked.is_some_and(|it| it.1 == UNHEARD && it > asked);
        claim.in_doubt = !heard || is_clouded;
        if !claim.is_binding(now) {
            return None;
        }
        let mut others = self.claims.iter().filter(|(name, _)| *name != client);
        others.find(|(_, other)| other.is_binding(now)).map(|(name, _)| name.as_str())
    }

    pub(super) fn begin_unlock(&mut self, client: &str) {
        self.claims.entry(client.into()).or_default().open_unlocks += 1;
    }

    /// An unlock that is not `heard` was never answered, or came on a connection that the client had
    /// given up. It can undo a later lock, and the protocol gives no way to tell.
    pub(super) fn end_unlock(&mut self, now: Moment, client: &str, asked: Arrival, heard: bool) {
        let claim = &mut self.claims[client];
        claim.open_unlocks -= 1;
        claim.unlocked = claim.unlocked.max(Some(if heard { asked } else { (now, UNHEARD) }));
        claim.in_doubt |= !heard;
    }

    /// No longer counts on the grants made from `since` on.
    pub(super) fn doubt(&mut self, since: Moment) {
        for claim in self.claims.values_mut() {
            claim.in_doubt |= claim.grant.is_some_and(|(_, answered)| answered >= since);
        }
    }

    /// Whether a client has the lock, or has good reason to think so.
    pub(super) fn entitles(&self, now: Moment, client: &str) -> bool {
        self.claims.get(client).is_some_and(|claim| {
            let is_recent = claim.grant.is_some_and(|(asked, _)| now < asked.0 + LEASE);
            claim.is_binding(now) || is_recent && (claim.in_doubt || claim.open_unlocks > 0)
        })
    }
}
