//! What all the parts on one worker share.

use std::sync::Arc;

use rand_xoshiro::Xoshiro256PlusPlus;

use crate::catalog::Catalog;
use crate::filter::FilterCache;
use crate::mail::Post;
use crate::store::{Disk, Usage};
use crate::{Config, Now, WorkerId};

pub(crate) struct Context {
    pub(crate) worker: WorkerId,
    pub(crate) config: Arc<Config>,
    pub(crate) now: Now,
    pub(crate) random: Xoshiro256PlusPlus,
    /// This worker's copy.
    pub(crate) catalog: Catalog,
    /// What each shard of the store last reported, once it has recovered.
    pub(crate) usage: Vec<Option<Usage>>,
    pub(crate) filters: FilterCache,
    pub(crate) post: Post,
    pub(crate) disk: Disk,
}

impl Context {
    pub(crate) fn shards(&self) -> u16 {
        self.usage.len() as u16
    }

    /// This worker's share of a limit on the whole process.
    pub(crate) fn share_of(&self, limit: usize) -> usize {
        limit.div_ceil(self.config.workers.into())
    }
}
