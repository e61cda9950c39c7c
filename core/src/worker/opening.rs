//! From the data directory to open shards, at the start and whenever a replica starts over.

use std::sync::Arc;

use super::Worker;
use crate::catalog::CATALOG_SHARD;
use crate::cluster::Store;
use crate::mail::Letter;
use crate::shard::{Opened, Opening, Reopening};
use crate::store::{Booted, Budget, Identity, Listing, Outcome, Task};
use crate::{Fatal, StoreSummary};

impl Worker {
    /// False while a node of a cluster, though ready, has yet to make or open part of its store.
    pub fn is_open(&self) -> bool {
        self.identity.is_some() && self.opening.is_empty()
    }
    pub(super) fn continue_boot(&mut self, outcome: Outcome) -> Result<(), Fatal> {
        let (boot, cx) = (self.boot.as_mut().expect("it is booting"), &mut self.cx);
        let (identity, files) = match boot.complete(outcome, &cx.config, &mut cx.disk)? {
            None => return Ok(()),
            Some(Booted::Open(identity, files)) => (identity, Ok(Arc::new(files))),
            Some(Booted::Unformed { has_data }) => {
                tracing::info!("waiting for the other nodes, to found or join the cluster");
                (boot.identity().clone(), Err(if has_data { Store::Single } else { Store::Empty }))
            }
        };
        self.boot.take_if(|_| files.is_ok());
        let life = cx.life;
        cx.post.broadcast(|| Letter::Open(Box::new(identity.clone()), life, files.clone()));
        Ok(())
    }

    /// Founds or joins the cluster as soon as the other nodes have been heard.
    pub(super) fn form(&mut self) -> Result<(), Fatal> {
        let (Some(cluster), cx) = (&self.cluster, &mut self.cx) else { return Ok(()) };
        if let Some(boot) = &mut self.boot
            && let Some(forming) = cluster.forming(cx)
        {
            boot.form(forming, &cx.config, &mut cx.disk)?;
        }
        cluster.check_welcome(cx)
    }

    /// Without `files`, the store is not part of its cluster yet, and is only what the error says.
    pub(super) fn open(&mut self, identity: Identity, files: Result<Arc<Listing>, Store>) {
        let cx = &mut self.cx;
        let disk_budget_bytes = Budget::new(&cx.config, &identity).total_bytes;
        self.summary = Some(StoreSummary { shards: identity.shards, disk_budget_bytes });
        if let Some(cluster) = &mut self.cluster {
            let Identity { salt, shards, .. } = identity;
            let member =
                identity.member.as_ref().map(|it| Store::Member { salt, shards, node: it.node });
            cluster.set_store(member.or(files.clone().err()).unwrap_or_default(), cx.now.monotonic);
        }
        let Ok(files) = files else {
            self.is_unformed = true;
            return;
        };
        cx.shape = identity.shape();
        if let Some(member) = &identity.member {
            Arc::make_mut(&mut cx.cluster).node = member.node;
        }
        for shard in cx.shape.shards() {
            if cx.post.host_of(shard) == cx.worker {
                let opening =
                    Opening::start(shard, &identity, Some(&files), Reopening::default(), cx);
                self.opening.insert(shard, opening);
            }
        }
        self.identity = Some(identity);
    }

    pub(super) fn continue_opening(
        &mut self,
        number: u8,
        task: Task,
        outcome: Outcome,
    ) -> Result<(), Fatal> {
        let (Some(opening), cx) = (self.opening.get_mut(&number), &mut self.cx) else {
            return Ok(());
        };
        let Some(opened) = opening.complete(task, outcome, cx)? else { return Ok(()) };
        self.opening.remove(&number);
        match opened {
            Opened::Again(reopening) => drop(self.closed.insert(number, reopening)),
            Opened::Shard(mut shard) => {
                if number == CATALOG_SHARD {
                    cx.post.broadcast(|| Letter::Catalog(Box::new(shard.catalog().clone())));
                }
                if self.has_catalog {
                    shard.reconcile(cx);
                }
                self.shards.insert(number, *shard);
                self.seat_coordinator();
            }
        }
        Ok(())
    }

    /// Closes the replicas that are to start over, and opens them once their disk work has ended.
    pub(super) fn reopen(&mut self) {
        let (Some(identity), cx) = (&self.identity, &mut self.cx) else { return };
        self.shards.retain(|number, shard| {
            shard.reopening(cx).map(|reopening| self.closed.insert(*number, reopening)).is_none()
        });
        let at_rest = self.closed.extract_if(.., |number, _| !cx.disk.is_working_for(*number));
        for (number, reopening) in at_rest.collect::<Vec<_>>() {
            self.opening.insert(number, Opening::start(number, identity, None, reopening, cx));
        }
    }
}
