//! The pages of sealed indexes that are in memory or on their way there.

use std::collections::BTreeMap;

use hashlink::LinkedHashMap;

use super::Waiter;
use super::index::{Page, Rows};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PageKey {
    pub(super) segment: u64,
    pub(super) page: Page,
}

#[derive(Debug)]
pub(super) struct Pages {
    /// Least recently used first.
    cached: LinkedHashMap<PageKey, Rows, foldhash::fast::FixedState>,
    cached_bytes: usize,
    max_bytes: usize,
    awaited: BTreeMap<PageKey, Vec<Waiter>>,
}

impl Pages {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            cached: LinkedHashMap::default(),
            cached_bytes: 0,
            max_bytes,
            awaited: BTreeMap::new(),
        }
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.cached_bytes
    }

    pub(super) fn get(&mut self, key: PageKey) -> Option<Rows> {
        self.cached.to_back(&key).cloned()
    }

    /// Notes who waits for a page, and tells whether they are the first.
    pub(super) fn await_page(&mut self, key: PageKey, waiter: Waiter) -> bool {
        let waiters = self.awaited.entry(key).or_default();
        waiters.push(waiter);
        waiters.len() == 1
    }

    pub(super) fn take_waiters(&mut self, key: PageKey) -> Vec<Waiter> {
        self.awaited.remove(&key).unwrap_or_default()
    }

    /// Caches a page. It stays at least until the next one comes, however small the cache.
    pub(super) fn insert(&mut self, key: PageKey, rows: Rows) {
        while self.cached_bytes + rows.byte_len() > self.max_bytes
            && let Some((_, oldest)) = self.cached.pop_front()
        {
            self.cached_bytes -= oldest.byte_len();
        }
        self.cached_bytes += rows.byte_len();
        self.cached_bytes -= self.cached.insert(key, rows).map_or(0, |old| old.byte_len());
    }

    pub(super) fn clear(&mut self) {
        self.cached.clear();
        self.cached_bytes = 0;
    }
}
