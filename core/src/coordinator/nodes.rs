//! The coordinator's part in a cluster: keeping the roster, and knowing whose connections it has heard of.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Coordinator;
use crate::Moment;
use crate::catalog::{Change, Roster};
use crate::context::Context;
use crate::operation::{Life, Presence, Role};
use crate::probe::Mark;
use crate::shard::Shard;

/// How long a new coordinator waits for the nodes to say who is connected to them.
pub(super) const GATHERING: Duration = Duration::from_millis(500);

/// A process that is silent for this long has lost its links, and will rejoin if it comes back.
const MAX_SILENCE: Duration = Duration::from_secs(3);

/// The processes that have rejoined, each with when it was last in the view.
#[derive(Debug, Default)]
pub(super) struct Lives(BTreeMap<Life, Moment>);

impl Lives {
    pub(super) fn are_all_here(&self, cx: &Context) -> bool {
        let others = cx.cluster.others.iter().map(|other| other.life);
        others.chain([cx.life]).all(|life| self.0.contains_key(&life))
    }
}

impl Coordinator {
    /// Takes all that a process knows of its connections, in place of what was known before.
    pub(super) fn rejoin(&mut self, life: Life, present: Vec<Presence>, cx: &mut Context) {
        self.lives.0.insert(life, cx.now.monotonic);
        self.clients.retain(|peer, _| peer.life != life);
        let known = self.roles.all().filter(|(_, peer)| peer.life == life);
        let mut stale: std::collections::BTreeSet<_> =
            known.map(|(role, peer)| (peer, role.clone())).collect();
        for Presence { peer, heartbeats, mut roles } in present {
            for heartbeat in heartbeats {
                roles.push(Role::Client(heartbeat.client.id.clone()));
                self.clients.insert(peer, (heartbeat.client.clone(), cx.now.wall_ms));
                roles.extend(
                    heartbeat.producer_groups.iter().map(|it| Role::Producer(it.as_str().into())),
                );
                let groups = heartbeat.groups.iter().filter_map(|it| cx.catalog.group(&it.group));
                roles.extend(groups.map(|group| Role::Consumer(group.id)));
                self.join(peer, heartbeat, &[], cx);
            }
            for role in roles {
                self.roles.add(peer, role.clone());
                stale.remove(&(peer, role));
            }
        }
        stale.into_iter().for_each(|(peer, role)| self.leave(peer, Some(role), cx));
    }

    /// Forgets the connections of processes that have gone silent.
    pub(super) fn sweep_lives(&mut self, cx: &mut Context) {
        let now = cx.now.monotonic;
        let is_heard = |life| life == cx.life || cx.cluster.others.iter().any(|it| it.life == life);
        let silent = self.lives.0.extract_if(.., |life, heard_at| {
            *heard_at = if is_heard(*life) { now } else { *heard_at };
            now - *heard_at > MAX_SILENCE
        });
        for life in silent.map(|(life, _)| life).collect::<Vec<_>>() {
            Mark::NodesMembersDropped.hit();
            self.rejoin(life, Vec::new(), cx);
            self.lives.0.remove(&life);
        }
    }

    /// Makes the roster, and gives each seat to the data directory that is at its address. One that
    /// was there before has lost its disk, unless it is still heard.
    pub(crate) fn tend_roster(&mut self, shard: &mut Shard, cx: &Context) {
        let (roster, view) = (self.decided.roster(), &cx.cluster);
        let is_heard = |node| node == view.node || view.others.iter().any(|it| it.node == node);
        let newcomer = view.others.iter().find(|other| {
            roster.seat(&other.address).is_some_and(|seat| !seat.node.is_some_and(is_heard))
        });
        let next = match newcomer {
            _ if roster.seats().is_empty() => {
                Roster::found(&cx.cluster_config().own, &cx.cluster_config().members)
            }
            Some(other) => {
                tracing::info!(node = %other.node, "{} has joined with a new data directory", other.address);
                roster.seated(&other.address, other.node)
            }
            None => return,
        };
        let change = Change::Roster(Arc::new(next));
        self.decided.apply(&change);
        shard.log_change(change, cx);
    }
}
