//! Reading sealed indexes, through a cache of their pages.

use std::collections::BTreeMap;
use std::task::{Poll, ready};

use bytes::Bytes;
use hashlink::LinkedHashMap;

use super::script::{Outcome, Task};
use super::segment::{Index, Segment};
use super::table::{Page, Rows, TableRow};
use super::{Archive, Reader, Unreadable, Waiter};
use crate::Set;
use crate::disk::DiskOp;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PageKey {
    /// The number of the index file.
    file: u64,
    page: Page,
}

#[derive(Debug)]
pub(super) struct Pages {
    /// Least recently used first.
    cached: LinkedHashMap<PageKey, Bytes, foldhash::fast::FixedState>,
    cached_bytes: usize,
    max_bytes: usize,
    awaited: BTreeMap<PageKey, Set<Waiter>>,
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

    pub(super) fn clear(&mut self) {
        self.cached.clear();
        self.cached_bytes = 0;
    }

    /// Caches a page. It stays at least until the next one comes, however small the cache.
    fn insert(&mut self, key: PageKey, page: Bytes) {
        while self.cached_bytes + page.len() > self.max_bytes
            && let Some((_, oldest)) = self.cached.pop_front()
        {
            self.cached_bytes -= oldest.len();
        }
        self.cached_bytes += page.len();
        self.cached_bytes -= self.cached.insert(key, page).map_or(0, |old| old.len());
    }
}

/// The fences that a search is using, so that the arrival of its block cannot push them out of a
/// small cache.
#[derive(Debug, Default)]
pub(crate) struct HeldFences(Option<(PageKey, u64, Bytes)>);

/// A place in a table.
pub(super) struct Bound<R> {
    /// How many rows come before it.
    pub(super) rank: usize,
    pub(super) previous: Option<R>,
    block: Rows<R>,
    at: usize,
}

impl<R: TableRow> Bound<R> {
    /// The rows from there to the end of their block. None only at the end of the table.
    pub(super) fn rows(self) -> impl Iterator<Item = R> {
        self.block.into_iter_from(self.at)
    }
}

impl Archive {
    /// Finds the first row for which `before` is false, in a segment whose index is not in memory.
    pub(super) fn lower_bound<R: TableRow>(
        &mut self,
        base: u64,
        held: &mut HeldFences,
        reader: &mut Reader,
        before: impl Fn(R) -> bool,
    ) -> Poll<Result<Bound<R>, Unreadable>> {
        let extent = self.segment(base).extent;
        let key = PageKey { file: extent.file_number(), page: Page::Fences(R::TABLE) };
        let bytes = match held.0.take() {
            Some((held, epoch, bytes)) if (held, epoch) == (key, self.epoch) => bytes,
            _ => ready!(self.page(base, key.page, reader))?,
        };
        held.0 = Some((key, self.epoch, bytes.clone()));
        let fences = Rows::<R>::new(base, bytes);
        let number = fences.partition_point(&before);
        let previous = number.checked_sub(1).and_then(|previous| fences.get(previous));
        if fences.get(number).is_none() {
            let rank = extent.layout.rows[R::TABLE as usize] as usize;
            return Poll::Ready(Ok(Bound {
                rank,
                previous,
                block: Rows::new(base, Bytes::new()),
                at: 0,
            }));
        }
        let block = Rows::<R>::new(
            base,
            ready!(self.page(base, Page::Block(R::TABLE, number as u32), reader))?,
        );
        let at = block.partition_point(before);
        let previous = at.checked_sub(1).map_or(previous, |previous| block.get(previous));
        Poll::Ready(Ok(Bound {
            rank: number * R::TABLE.rows_per_block() + at,
            previous,
            block,
            at,
        }))
    }

    pub(super) fn page(
        &mut self,
        base: u64,
        page: Page,
        reader: &mut Reader,
    ) -> Poll<Result<Bytes, Unreadable>> {
        let (home, extent) = (self.home, self.segment(base).extent);
        let key = PageKey { file: extent.file_number(), page };
        if let Some(bytes) = self.pages.cached.to_back(&key) {
            return Poll::Ready(Ok(bytes.clone()));
        }
        let number = self.segment_number(base);
        let waiters = match &mut self.stored.sealed[number].index {
            Index::Lost(waiters) => waiters,
            Index::Unreadable(error, until) if reader.now < *until => {
                return Poll::Ready(Err(error.clone()));
            }
            index => {
                *index = Index::File;
                self.pages.awaited.entry(key).or_insert_with(|| {
                    let (offset, len) = extent.layout.span(page);
                    let read = DiskOp::Read { file: extent.index_file(home), offset, len };
                    reader.disk.run(home.shard, Task::Page(key), [read]);
                    Set::default()
                })
            }
        };
        // Once each: a search waits for many pages, and asks for all again whenever one comes.
        waiters.insert(reader.waiter);
        Poll::Pending
    }

    pub(crate) fn complete_page(&mut self, key: PageKey, outcome: Outcome) {
        self.woken.extend(self.pages.awaited.remove(&key).unwrap_or_default());
        let (home, number) = (self.home, self.segment_number(key.file));
        let segment = self
            .stored
            .sealed
            .get_mut(number)
            .filter(|segment| segment.extent.file_number() == key.file);
        let Some(Segment { extent, index: index @ Index::File, .. }) = segment else { return };
        let read = outcome.ok().map(|mut replies| replies.data());
        match read
            .and_then(|bytes| extent.layout.open(extent.home(home), extent.base, key.page, &bytes))
        {
            Some(page) => self.pages.insert(key, page),
            None => {
                tracing::warn!(
                    "{} is missing or damaged; rebuilding it from the log",
                    extent.index_file(home)
                );
                *index = Index::Lost(Set::default());
                self.upkeep.index_changed(extent.base);
            }
        }
    }
}
