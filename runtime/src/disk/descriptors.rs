//! The open files of a store, shared by all its workers and their helper threads.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use gantry_core::disk::FileName;
use hashlink::LruCache;

use crate::unpoisoned;

/// A file may be open once in each mode.
type Key = (FileName, Mode);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    /// Through the page cache, into which the kernel reads only what is asked for.
    Buffered,
    Direct,
    /// Through the page cache, with the kernel reading ahead.
    Sequential,
}

impl Mode {
    const ALL: [Self; 3] = [Self::Buffered, Self::Direct, Self::Sequential];
}

/// Keeps the most recently used descriptors. One that is in use stays open until that use ends.
///
/// Nothing is opened or closed under the lock, since the last close of a removed file is slow.
#[derive(Debug)]
pub(super) struct DescriptorCache(Mutex<State>);

#[derive(Debug)]
struct State {
    files: LruCache<Key, Arc<File>>,
    /// How often a name has changed its meaning.
    changes: u64,
}

impl DescriptorCache {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Mutex::new(State { files: LruCache::new(capacity), changes: 0 }))
    }

    pub(super) fn get(&self, key: Key) -> Option<Arc<File>> {
        unpoisoned(self.0.lock()).files.get(&key).cloned()
    }

    pub(super) fn get_or_open(
        &self,
        key: Key,
        open: impl FnOnce() -> io::Result<File>,
    ) -> io::Result<Arc<File>> {
        let mut state = unpoisoned(self.0.lock());
        if let Some(file) = state.files.get(&key) {
            return Ok(file.clone());
        }
        let changes = state.changes;
        drop(state);
        let file = Arc::new(open()?);
        let mut state = unpoisoned(self.0.lock());
        // If a rename or removal came in between, the name may no longer mean this file.
        let _evicted = (state.changes == changes).then(|| {
            let full = state.files.len() == state.files.capacity();
            (full.then(|| state.files.remove_lru()), state.files.insert(key, file.clone()))
        });
        drop(state);
        Ok(file)
    }

    /// To be called *after* `name` has come to mean another file, or none.
    pub(super) fn forget(&self, name: FileName) {
        let mut state = unpoisoned(self.0.lock());
        state.changes += 1;
        let _forgotten = Mode::ALL.map(|mode| state.files.remove(&(name, mode)));
        drop(state);
    }
}

#[cfg(test)]
mod tests {
    use gantry_core::disk::FileKind;

    use super::*;

    #[test]
    fn a_file_that_is_removed_while_being_opened_is_not_kept() {
        let name = FileName { shard: 0, kind: FileKind::Log, number: 0 };
        let cache = DescriptorCache::new(4);
        let open_and_lose = || tempfile::tempfile().inspect(|_| cache.forget(name));
        cache.get_or_open((name, Mode::Buffered), open_and_lose).unwrap();
        assert!(cache.get((name, Mode::Buffered)).is_none());

        cache.get_or_open((name, Mode::Buffered), tempfile::tempfile).unwrap();
        assert!(cache.get((name, Mode::Buffered)).is_some());
    }
}
