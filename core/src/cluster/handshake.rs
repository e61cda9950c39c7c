//! How two nodes prove that they know the cluster's secret, and decide whether they belong together.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use rand::RngExt;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::context::Context;
use crate::operation::{Life, Quoted};
use crate::store::NodeId;

pub(super) type Digest = [u8; 32];

/// What a node says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) address: Arc<str>,
    pub(super) life: Life,
    pub(super) store: Store,
    /// The member list that it was started with, sorted.
    members: Vec<Arc<str>>,
    catalog_version: u64,
    cluster_name: String,
    first_broker_name: String,
    /// It is of another set, and wants only routes.
    pub(super) is_guest: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Store {
    #[default]
    Empty,
    /// A single node's, which is to grow into the cluster.
    Single,
    Member {
        salt: u64,
        shards: u16,
        node: NodeId,
    },
}

/// The two nonces of a connection, the dialler's first.
#[derive(Debug, Clone, Copy)]
pub(super) struct Nonces(pub(super) Digest, pub(super) Digest);

/// Hashed, so that it tells nothing of the generator behind it.
pub(super) fn nonce(cx: &mut Context) -> Digest {
    let random: Digest = cx.random.random();
    keyed(cx).chain_update(b"nonce").chain_update(random).finalize().into_bytes().into()
}

impl Nonces {
    pub(super) fn proof(self, by_dialler: bool, cx: &Context) -> Digest {
        self.mac(by_dialler, cx).finalize().into_bytes().into()
    }

    pub(super) fn check(
        self,
        proof: &Digest,
        by_dialler: bool,
        cx: &Context,
    ) -> Result<(), String> {
        let is_right = self.mac(by_dialler, cx).verify_slice(proof).is_ok();
        is_right.then_some(()).ok_or_else(|| "the two nodes have different cluster secrets".into())
    }

    fn mac(self, by_dialler: bool, cx: &Context) -> Hmac<Sha256> {
        keyed(cx).chain_update([u8::from(by_dialler)]).chain_update(self.0).chain_update(self.1)
    }
}

fn keyed(cx: &Context) -> Hmac<Sha256> {
    let secret = cx.cluster_config().secret.as_ref().map_or("", |secret| secret.expose());
    Hmac::new_from_slice(secret.as_bytes()).expect("a key may have any length")
}

impl Card {
    pub(super) fn own(store: Store, is_guest: bool, cx: &Context) -> Self {
        let cluster = cx.cluster_config();
        let mut members: Vec<Arc<str>> =
            cluster.members.iter().map(|it| it.as_str().into()).collect();
        members.sort();
        Self {
            address: cluster.own.as_str().into(),
            life: cx.life,
            store,
            members,
            catalog_version: cx.catalog.version(),
            cluster_name: cx.config.cluster_name.clone(),
            first_broker_name: cx.config.broker_name.clone(),
            is_guest,
        }
    }

    /// The node's id, if it has a replica of each of our shards.
    pub(super) fn node(&self) -> Option<NodeId> {
        match self.store {
            Store::Member { node, .. } if !self.is_guest => Some(node),
            _ => None,
        }
    }

    /// Why the node that dialled with the card `theirs` is not let in.
    pub(super) fn judge(&self, theirs: &Self, cx: &Context) -> Result<(), String> {
        let (we, they) = (&self.address, Quoted(&theirs.address));
        let differ = |what: &str, ours: &str, theirs: &str| {
            Err(format!("{they} has the {what} {}, and {we} has {}", Quoted(theirs), Quoted(ours)))
        };
        if self.cluster_name != theirs.cluster_name {
            return differ("cluster name", &self.cluster_name, &theirs.cluster_name);
        }
        if theirs.is_guest {
            return Ok(());
        }
        if self.first_broker_name != theirs.first_broker_name {
            return differ("broker name", &self.first_broker_name, &theirs.first_broker_name);
        }
        match (self.store, theirs.store) {
            (Store::Empty, _) | (_, Store::Empty) => {}
            (Store::Member { salt: ours, .. }, Store::Member { salt, .. }) if ours == salt => {}
            _ => {
                return Err(format!(
                    "the data directories of {they} and {we} belong to different clusters; \
                     a node that is to join needs an empty one"
                ));
            }
        }
        let roster = cx.catalog.roster();
        let is_known = match roster.seats() {
            // It may know of a change that we have yet to hear of.
            _ if theirs.catalog_version > self.catalog_version => true,
            [] => theirs.members == self.members,
            _ => {
                roster.has_had(&theirs.members)
                    && (theirs.node().is_some() || roster.seat(&theirs.address).is_some())
            }
        };
        if is_known {
            return Ok(());
        }
        let seated: Vec<_> = roster.seats().iter().map(|seat| seat.address.clone()).collect();
        let ours = if seated.is_empty() { &self.members } else { &seated };
        differ("member list", &ours.join(","), &theirs.members.join(",")).map_err(|problem| {
            format!("{problem}; members are changed with `gantry cluster add` and `remove`")
        })
    }
}
