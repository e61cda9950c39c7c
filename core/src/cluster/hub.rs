//! The first worker's part: gathers what the node and its peers report, and makes the [`View`] of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::handshake::Store;
use super::links::Links;
use super::sets::SetRoutes;
use super::view::{NodeStatus, ReplicaReport, View};
use super::wire::Frame;
use crate::Moment;
use crate::catalog::CATALOG_SHARD;
use crate::context::Context;
use crate::mail::Letter;
use crate::store::NodeId;

/// How often the status goes round when nothing changes.
pub(super) const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// A node that has not been heard for this long is left out of routes.
const MAX_SILENCE: Duration = Duration::from_millis(1500);

/// Longer than an election, which is no reason to turn clients away.
const MAX_STALENESS: Duration = Duration::from_secs(4);

/// How long a change of the catalog waits for a node that is slow to apply it.
const MAX_CATALOG_WAIT: Duration = Duration::from_millis(500);

/// Something for the first worker.
#[derive(Debug)]
pub(crate) enum Report {
    Replica(u8, ReplicaReport),
    Node(Arc<NodeStatus>),
}

#[derive(Debug)]
pub(super) struct Hub {
    view: View,
    others: BTreeMap<NodeId, Other>,
    /// The version that all of this node's workers have reached.
    catalog_version: u64,
    publish_at: Moment,
}

#[derive(Debug)]
struct Other {
    status: Arc<NodeStatus>,
    heard_at: Moment,
    /// The last time that its catalog was as new as ours.
    level_at: Moment,
}

impl NodeStatus {
    pub(super) fn own(view: &View, cx: &Context) -> Self {
        let own = &cx.cluster_config().own;
        let listed = own.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
        let public = cx.config.advertise.as_ref();
        Self {
            node: view.node,
            life: cx.life,
            address: own.as_str().into(),
            host: public.map_or(listed, |public| &public.host).into(),
            broker_port: public.map_or(cx.config.broker_port, |public| public.port),
            is_leaving: view.is_leaving,
            has_quorum: view.has_quorum,
            catalog_version: cx.catalog.version(),
            replicas: view.replicas.clone(),
        }
    }
}

impl Hub {
    pub(super) fn new() -> Self {
        Self {
            view: View::new(true),
            others: BTreeMap::new(),
            catalog_version: 0,
            publish_at: Moment::ZERO,
        }
    }

    pub(super) fn take(&mut self, report: Report, now: Moment) {
        let is_news = match report {
            Report::Replica(shard, report) => {
                let old = self.view.replicas.insert(shard, report.clone());
                old.is_none_or(|old| old.leader != report.leader)
            }
            Report::Node(status) => {
                let new = Other { status: status.clone(), heard_at: now, level_at: now };
                let old = self.others.remove(&status.node);
                let level_at = old.as_ref().map_or(now, |old| old.level_at);
                self.others.insert(status.node, Other { level_at, ..new });
                let gist = |it: &NodeStatus| (it.life, it.is_leaving, it.has_quorum);
                old.is_none_or(|old| gist(&old.status) != gist(&status))
            }
        };
        if is_news {
            self.publish_at = now;
        }
    }

    pub(super) fn take_routes(&mut self, routes: SetRoutes, cx: &Context) {
        let is_ours = |name: &String| cx.shape.brokers().any(|ours| cx.broker_name(ours) == name);
        if let Some(broker) = routes.brokers.iter().find(|broker| is_ours(&broker.name)) {
            return tracing::error!(
                "another set has the name {} too; give it its own --broker-name",
                broker.name
            );
        }
        // A set that was made anew has another id, and takes the place of the old one.
        let first_name = |set: &SetRoutes| set.brokers.first().map(|broker| broker.name.clone());
        let sets = &mut self.view.other_sets;
        sets.retain(|set| set.salt == routes.salt || first_name(set) != first_name(&routes));
        match sets.iter_mut().find(|set| set.salt == routes.salt) {
            Some(set) => set.update(routes),
            None => sets.push(routes),
        }
    }

    pub(super) fn leave(&mut self) {
        (self.view.is_leaving, self.publish_at) = (true, Moment::ZERO);
    }

    /// The version that the catalog has on every node that keeps up, given what it has on this one.
    pub(super) fn catalog_everywhere(&mut self, here: u64, now: Moment) -> u64 {
        let old = std::mem::replace(&mut self.catalog_version, here);
        if old != here {
            self.publish_at = now;
        }
        let mut everywhere = here;
        for other in self.others.values_mut().filter(|other| other.status.has_quorum) {
            if other.status.catalog_version >= old {
                other.level_at = now;
            }
            if now - other.level_at < MAX_CATALOG_WAIT {
                everywhere = everywhere.min(other.status.catalog_version);
            }
        }
        everywhere
    }

    pub(super) fn turn(&mut self, links: &mut Links, cx: &mut Context) {
        let (Store::Member { node, .. }, now) = (links.store, cx.now.monotonic) else { return };
        let catalog = self.view.replicas.get(&CATALOG_SHARD).filter(|it| it.replicas.is_formed);
        let has_quorum =
            catalog.and_then(|it| it.current_at).is_some_and(|at| now - at < MAX_STALENESS);
        if self.publish_at > now && has_quorum == self.view.has_quorum {
            return;
        }
        self.publish_at = now.next_tick(STATUS_INTERVAL);
        self.others.retain(|_, other| now - other.heard_at < MAX_SILENCE);
        let view = &mut self.view;
        (view.node, view.has_quorum, view.is_informed) =
            (node, has_quorum, view.is_informed || has_quorum);
        view.others = self.others.values().map(|other| other.status.clone()).collect();
        let status =
            NodeStatus { catalog_version: self.catalog_version, ..NodeStatus::own(view, cx) };
        links.broadcast(&Frame::Status(Arc::new(status)));
        let view = Arc::new(view.clone());
        cx.post.broadcast(|| Letter::View(view.clone()));
    }

    /// Asks one node of each other set for its routes.
    pub(super) fn ask_for_routes(&self, links: &mut Links) {
        let sets = links.dialled().filter_map(|(id, card)| match card.store {
            Store::Member { salt, .. } if card.is_guest => Some((salt, id)),
            _ => None,
        });
        for (salt, id) in sets.collect::<BTreeMap<_, _>>() {
            let known = self.view.other_sets.iter().find(|set| set.salt == salt);
            let ask = Frame::AskRoutes(known.map_or(0, |set| set.catalog_version));
            links.get_mut(id).expect("it was just listed").send(&ask);
        }
    }
}
