//! Which connections have which roles, looked up either way.

use std::collections::{BTreeMap, BTreeSet};

use crate::operation::{Peer, Role};

/// As many as one heartbeat may name.
pub(crate) const MAX_ROLES_PER_PEER: usize = 40_000;

#[derive(Debug, Default)]
pub(super) struct Roles {
    by_peer: BTreeMap<Peer, BTreeSet<Role>>,
    /// The newest last.
    by_role: BTreeMap<Role, Vec<Peer>>,
}

impl Roles {
    /// Tells whether the connection has the role now.
    pub(super) fn add(&mut self, peer: Peer, role: Role) -> bool {
        let roles = self.by_peer.entry(peer).or_default();
        if roles.len() < MAX_ROLES_PER_PEER && roles.insert(role.clone()) {
            self.by_role.entry(role).or_default().push(peer);
            return true;
        }
        roles.contains(&role)
    }

    /// Takes one role from a connection, or all, and returns those that it had.
    pub(super) fn remove(&mut self, peer: Peer, only: Option<&Role>) -> Vec<Role> {
        let removed: Vec<_> = match only {
            Some(role) => {
                let taken = self.by_peer.get_mut(&peer).and_then(|roles| roles.take(role));
                if self.by_peer.get(&peer).is_some_and(BTreeSet::is_empty) {
                    self.by_peer.remove(&peer);
                }
                taken.into_iter().collect()
            }
            None => self.by_peer.remove(&peer).into_iter().flatten().collect(),
        };
        for role in &removed {
            let peers = self.by_role.entry(role.clone()).or_default();
            peers.retain(|other| *other != peer);
            if peers.is_empty() {
                self.by_role.remove(role);
            }
        }
        removed
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Role, Peer)> {
        self.by_role.iter().flat_map(|(role, peers)| peers.iter().map(move |peer| (role, *peer)))
    }

    pub(super) fn peers(&self, role: &Role) -> &[Peer] {
        self.by_role.get(role).map_or(&[], Vec::as_slice)
    }
}
