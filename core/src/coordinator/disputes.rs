//! Groups whose members subscribe differently, as they do during every rolling upgrade that adds a
//! tag or a topic.
//!
//! Clients share out queues by the member list alone, and the group has one offset per queue. So a
//! member would take queues of a topic that it lacks, or pass over messages that another wants.
//! The cure is in the list that each is shown, and in what its pulls may pass over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::Map;
use crate::catalog::{GroupId, names};
use crate::filter::Filter;
use crate::operation::{Client, Interest, Membership, Peer, Quoted};

/// By the topic's name.
pub(crate) type Disputes = Map<String, Arc<Dispute>>;

/// What the coordinator tells every worker.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) enum DisputeNews {
    Of(GroupId, Arc<Disputes>),
    All(Map<GroupId, Arc<Disputes>>),
}

impl DisputeNews {
    pub(crate) fn apply(self, known: &mut Map<GroupId, Arc<Disputes>>) {
        match self {
            Self::Of(group, disputes) if disputes.is_empty() => drop(known.swap_remove(&group)),
            Self::Of(group, disputes) => drop(known.insert(group, disputes)),
            Self::All(all) => *known = all,
        }
    }
}

/// What a group's members want of a topic. Even if they agree, a reader may not: its heartbeat can be
/// half a minute behind its pulls.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Dispute {
    /// Each filter, with a client that has it.
    pub(crate) filters: Vec<(Filter, Arc<str>)>,
    /// The members that are to give up their queues.
    displaced: Arc<BTreeSet<Peer>>,
    members: Arc<BTreeSet<Peer>>,
}

impl Dispute {
    /// Whether this reader could pass over something that a member wants.
    pub(crate) fn concerns(&self, reader: Peer, filter: &Filter) -> bool {
        match &self.filters[..] {
            [(agreed, _)] => !self.members.contains(&reader) && !filter.covers(agreed),
            _ => true,
        }
    }

    /// Whether this reader is to give up its queues, or will be once it is a member.
    pub(crate) fn displaces(&self, reader: Peer, filter: &Filter) -> bool {
        let is_outdone =
            || self.filters.iter().any(|(other, _)| other != filter && other.covers(filter));
        self.displaced.contains(&reader) || !self.members.contains(&reader) && is_outdone()
    }
}

pub(super) type Seat<'a> = (Peer, &'a Client, &'a Membership);

/// A group's members, sorted by what they subscribe to.
#[derive(Debug)]
pub(super) struct Factions<'a>(Vec<Faction<'a>>);

#[derive(Debug)]
struct Faction<'a> {
    interests: Vec<&'a Interest>,
    members: Vec<(Peer, &'a Client)>,
    /// Another faction wants all that this one does and more, and so does its work too.
    is_displaced: bool,
}

impl<'a> Factions<'a> {
    pub(super) fn of(members: impl Iterator<Item = Seat<'a>>) -> Self {
        let mut factions: Vec<Faction> = Vec::new();
        for (peer, client, membership) in members {
            // Those that broadcast have offsets of their own, and are in nobody's way.
            let interests = membership
                .interests
                .iter()
                .filter(|it| !membership.broadcast && !names::is_retry_topic(&it.topic));
            let interests: Vec<_> = interests.collect();
            let same = |faction: &&mut Faction| {
                faction
                    .interests
                    .iter()
                    .map(|it| (&it.topic, &it.filter))
                    .eq(interests.iter().map(|it| (&it.topic, &it.filter)))
            };
            match factions.iter_mut().find(same) {
                Some(faction) => faction.members.push((peer, client)),
                None => factions.push(Faction {
                    interests,
                    members: vec![(peer, client)],
                    is_displaced: false,
                }),
            }
        }
        for at in 0..factions.len() {
            let outdoes =
                |other: &Faction| other.covers(&factions[at]) && !factions[at].covers(other);
            factions[at].is_displaced = factions.iter().any(outdoes);
        }
        Self(factions)
    }

    /// The client ids among which the member on this connection is to share out its queues. One that
    /// has reconnected has two connections until the old one is found dead, but is listed once.
    pub(super) fn list_for(&self, asker: Peer) -> Vec<Arc<str>> {
        let own = self.0.iter().find(|faction| {
            !faction.is_displaced && faction.members.iter().any(|(peer, _)| *peer == asker)
        });
        let shown = self.0.iter().filter(|faction| {
            !faction.is_displaced && own.is_none_or(|own| own.topics().eq(faction.topics()))
        });
        let ids: BTreeSet<_> = shown
            .flat_map(|faction| &faction.members)
            .map(|(_, client)| client.id.clone())
            .collect();
        ids.into_iter().collect()
    }

    pub(super) fn disputes(&self) -> Disputes {
        let mut filters = BTreeMap::<&str, Vec<(Filter, Arc<str>)>>::new();
        for faction in &self.0 {
            for interest in &faction.interests {
                let known = filters.entry(&interest.topic).or_default();
                if known.iter().all(|(filter, _)| *filter != interest.filter) {
                    known.push((interest.filter.clone(), faction.members[0].1.id.clone()));
                }
            }
        }
        let displaced = self
            .0
            .iter()
            .filter(|faction| faction.is_displaced)
            .flat_map(|faction| &faction.members);
        let displaced: Arc<BTreeSet<_>> = Arc::new(displaced.map(|(peer, _)| *peer).collect());
        let members = self.0.iter().flat_map(|faction| &faction.members);
        let members: Arc<BTreeSet<_>> = Arc::new(members.map(|(peer, _)| *peer).collect());
        let dispute =
            |filters| Dispute { filters, displaced: displaced.clone(), members: members.clone() };
        filters
            .into_iter()
            .map(|(topic, filters)| (topic.into(), Arc::new(dispute(filters))))
            .collect()
    }

    /// Each faction's client ids.
    pub(super) fn client_ids(&self) -> Vec<Vec<String>> {
        let ids = |faction: &Faction| {
            let ids: BTreeSet<_> = faction.members.iter().map(|(_, client)| &client.id).collect();
            ids.into_iter().map(ToString::to_string).collect()
        };
        self.0.iter().map(ids).collect()
    }

    /// Each client id that several processes use, with their addresses.
    pub(super) fn shared_ids(&self) -> impl Iterator<Item = (&Arc<str>, Vec<String>)> {
        let mut addresses = BTreeMap::<_, Vec<String>>::new();
        let members = self.0.iter().flat_map(|faction| &faction.members);
        for (_, client) in at_one_door(members, |(_, client)| client) {
            addresses.entry(&client.id).or_default().push(client.address.to_string());
        }
        addresses.into_iter().filter(|(_, addresses)| addresses.len() > 1)
    }

    /// What an operator should put right, as sentences.
    pub(super) fn findings(&self) -> Vec<String> {
        let shared = self.shared_ids().map(|(id, addresses)| {
            format!(
                "the client id {} is used from {}; they take the same queues, so give each its own instance name",
                Quoted(id),
                addresses.join(" and ")
            )
        });
        let mixed = self.0.iter().filter(|_| self.0.len() > 1).map(|faction| {
            let ids: BTreeSet<_> = faction.members.iter().map(|(_, client)| &client.id).collect();
            let clients = listed(ids.into_iter().map(|id| Quoted(id).to_string()));
            let interests = listed(
                faction
                    .interests
                    .iter()
                    .map(|it| format!("{} {}", it.topic, Quoted(&it.expression.text))),
            );
            let effect = if faction.is_displaced {
                ", and are given no queues since others want all that and more"
            } else {
                ""
            };
            format!(
                "subscriptions are mixed: the clients {clients} subscribe to {interests}{effect}"
            )
        });
        shared.chain(mixed).collect()
    }
}

impl Faction<'_> {
    fn topics(&self) -> impl Iterator<Item = &str> {
        self.interests.iter().map(|interest| interest.topic.as_str())
    }

    fn covers(&self, other: &Self) -> bool {
        other.interests.iter().all(|theirs| {
            let ours = self.interests.binary_search_by(|ours| ours.topic.cmp(&theirs.topic));
            ours.is_ok_and(|at| self.interests[at].filter.covers(&theirs.filter))
        })
    }
}

/// One connection for each process. A client of a cluster connects to each of its addresses, so two
/// connections with one id are of two processes only if both came through the same door.
pub(super) fn at_one_door<'a, T: 'a>(
    connections: impl Iterator<Item = &'a T> + Clone,
    client: fn(&T) -> &Client,
) -> impl Iterator<Item = &'a T> {
    let mut counts = BTreeMap::<_, BTreeMap<_, usize>>::new();
    for client in connections.clone().map(client) {
        *counts.entry(&client.id).or_default().entry(client.door).or_default() += 1;
    }
    connections.filter(move |connection| {
        let Client { id, door, .. } = client(connection);
        counts[id].iter().max_by_key(|(_, count)| **count).is_some_and(|(most, _)| most == door)
    })
}

/// The first few of some items.
fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    match (items.len(), items.take(SHOWN).collect::<Vec<_>>().join(", ")) {
        (0, _) => "nothing".into(),
        (..=SHOWN, all) => all,
        (count, first) => format!("{first} and {} more", count - SHOWN),
    }
}
