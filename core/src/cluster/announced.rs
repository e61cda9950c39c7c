//! What this node's connections have told the coordinator. Membership is not logged, so a new
//! coordinator hears it all again from here, and need not wait half a minute for heartbeats.

use std::collections::{BTreeMap, BTreeSet};

use crate::Moment;
use crate::context::Context;
use crate::coordinator::MEMBER_TIMEOUT;
use crate::operation::{CoordinatorOp, Heartbeat, Peer, Presence, Role};

#[derive(Debug, Default)]
pub(super) struct Announced(BTreeMap<Peer, Connection>);

#[derive(Debug, Default)]
struct Connection {
    /// The last of each client on it, and when that came.
    heartbeats: Vec<(Heartbeat, Moment)>,
    roles: BTreeSet<Role>,
}

impl Announced {
    pub(super) fn note(&mut self, op: &CoordinatorOp, cx: &Context) {
        match op {
            CoordinatorOp::Heartbeat(caller, heartbeat) => {
                let heartbeats = &mut self.0.entry(caller.peer).or_default().heartbeats;
                heartbeats.retain(|(old, at)| {
                    old.client.id != heartbeat.client.id && cx.now.monotonic - *at < MEMBER_TIMEOUT
                });
                heartbeats.push((Heartbeat::clone(heartbeat), cx.now.monotonic));
            }
            CoordinatorOp::Introduce(peer, role) => {
                let roles = &mut self.0.entry(*peer).or_default().roles;
                if roles.len() < crate::coordinator::MAX_ROLES_PER_PEER {
                    roles.insert(role.clone());
                }
            }
            CoordinatorOp::Leave(peer, None) => drop(self.0.remove(peer)),
            CoordinatorOp::Leave(peer, Some(role)) => {
                let Some(connection) = self.0.get_mut(peer) else { return };
                connection.roles.remove(role);
                for (heartbeat, _) in &mut connection.heartbeats {
                    heartbeat
                        .groups
                        .retain(|it| *role != Role::Consumer(cx.catalog.group_id_for(&it.group)));
                    heartbeat
                        .producer_groups
                        .retain(|it| *role != Role::Producer(it.as_str().into()));
                }
            }
            _ => {}
        }
    }

    pub(super) fn replay(&self, now: Moment) -> Vec<Presence> {
        let presence = |(peer, connection): (&Peer, &Connection)| {
            let live = connection.heartbeats.iter().filter(|(_, at)| now - *at < MEMBER_TIMEOUT);
            let heartbeats = live.map(|(heartbeat, _)| heartbeat.clone()).collect();
            Presence { peer: *peer, heartbeats, roles: connection.roles.iter().cloned().collect() }
        };
        self.0.iter().map(presence).collect()
    }
}
