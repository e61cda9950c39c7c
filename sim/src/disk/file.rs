//! One file: what reads see, what the platter holds, and the changes in between.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use gantry_core::disk::BLOCK_BYTES;
use rand::RngExt;

use crate::random::{Draw, Random};

/// The most that a device writes atomically.
const SECTOR_BYTES: usize = 512;

/// A file's bytes. Whole blocks share the writer's buffer, and an empty one stands for zeros.
#[derive(Debug, Default, Clone)]
struct Content {
    blocks: Vec<Bytes>,
    len: usize,
}

impl Content {
    fn read(&self, offset: usize, len: usize) -> Bytes {
        let end = self.len.min(offset.saturating_add(len));
        let mut bytes = BytesMut::with_capacity(end.saturating_sub(offset));
        let mut at = offset;
        while at < end {
            let (block, within) = (&self.blocks[at / BLOCK_BYTES], at % BLOCK_BYTES);
            let take = (BLOCK_BYTES - within).min(end - at);
            match block.get(within..within + take) {
                Some(part) => bytes.extend_from_slice(part),
                None => bytes.resize(bytes.len() + take, 0),
            }
            at += take;
        }
        bytes.freeze()
    }

    fn write(&mut self, mut at: usize, mut bytes: Bytes) {
        self.set_len(self.len.max(at + bytes.len()));
        while !bytes.is_empty() {
            let within = at % BLOCK_BYTES;
            let part = bytes.split_to(bytes.len().min(BLOCK_BYTES - within));
            let index = at / BLOCK_BYTES;
            at += part.len();
            if part.len() == BLOCK_BYTES {
                self.blocks[index] = part;
            } else {
                self.edit(index, |block| block[within..within + part.len()].copy_from_slice(&part));
            }
        }
    }

    fn set_len(&mut self, len: usize) {
        self.blocks.resize(len.div_ceil(BLOCK_BYTES), Bytes::new());
        if len < self.len && !len.is_multiple_of(BLOCK_BYTES) {
            self.edit(len / BLOCK_BYTES, |block| block[len % BLOCK_BYTES..].fill(0));
        }
        self.len = len;
    }

    fn edit(&mut self, index: usize, change: impl FnOnce(&mut [u8])) {
        let mut block = self.blocks[index].to_vec();
        block.resize(BLOCK_BYTES, 0);
        change(&mut block);
        self.blocks[index] = block.into();
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write { offset, bytes } => self.write(*offset, bytes.clone()),
            Change::SetLen(len) => self.set_len(*len),
        }
    }

    /// Applies as much of a change as reached the platter.
    fn apply_some(&mut self, change: &Change, luck: Luck, random: &mut Random) {
        let Change::Write { offset, bytes } = change else {
            if luck.keeps(random) {
                self.apply(change);
            }
            return;
        };
        let (end, old_len) = (offset + bytes.len(), self.len);
        let grain = random.pick(&[SECTOR_BYTES, BLOCK_BYTES, usize::MAX]);
        let mut at = *offset;
        while at < end {
            let next = end.min((at - at % grain).saturating_add(grain));
            if luck.keeps(random) {
                self.write(at, bytes.slice(at - offset..next - offset));
            }
            at = next;
        }
        // The length is metadata, which travels apart from the data.
        if end > old_len && random.one_in(2) {
            self.set_len(if luck.keeps(random) { end } else { old_len });
        }
    }
}

/// How much of what was not synced survives, in eighths.
#[derive(Debug, Clone, Copy)]
pub(super) struct Luck(u32);

impl Luck {
    /// Nothing and everything are as telling as a mixture, so they are drawn often.
    pub(super) fn draw(random: &mut Random) -> Self {
        Self(random.pick(&[0, 0, 1, 4, 7, 8]))
    }

    pub(super) fn keeps(self, random: &mut Random) -> bool {
        random.random_ratio(self.0, 8)
    }
}

#[derive(Debug)]
enum Change {
    Write { offset: usize, bytes: Bytes },
    SetLen(usize),
}

/// A file apart from its name.
#[derive(Debug, Default)]
pub(super) struct File {
    visible: Content,
    durable: Content,
    /// Changes that no sync has covered, each with the number of the step that made it.
    unsynced: VecDeque<(u64, Change)>,
    /// The step and the first byte of each change.
    history: Vec<(u64, usize)>,
    /// The inverted bits that nothing has overwritten, by byte and bit.
    flips: Vec<(usize, u8)>,
    /// A fault cut a change short since the file was last written from its start.
    pub(super) interrupted: bool,
}

impl File {
    pub(super) fn len(&self) -> usize {
        self.visible.len
    }

    pub(super) fn read(&self, offset: usize, len: usize) -> Bytes {
        self.visible.read(offset, len)
    }

    pub(super) fn write(&mut self, step: u64, offset: usize, bytes: Bytes) {
        self.interrupted &= offset > 0;
        self.change(step, offset..offset + bytes.len(), Change::Write { offset, bytes });
    }

    pub(super) fn set_len(&mut self, step: u64, len: usize) {
        self.change(step, len..usize::MAX, Change::SetLen(len));
    }

    fn change(&mut self, step: u64, range: Range<usize>, change: Change) {
        self.history.push((step, range.start));
        self.repair(range);
        self.visible.apply(&change);
        self.unsynced.push_back((step, change));
    }

    /// Makes the changes up to `step` durable.
    pub(super) fn sync(&mut self, step: u64) {
        while let Some((_, change)) = self.unsynced.pop_front_if(|(made, _)| *made <= step) {
            self.durable.apply(&change);
        }
    }

    /// Gives up on the unsynced changes, as Linux does when a sync fails: reads still see them, and
    /// the next sync succeeds without writing them.
    pub(super) fn abandon_unsynced(&mut self, luck: Luck, random: &mut Random) {
        for (_, change) in self.unsynced.drain(..) {
            self.durable.apply_some(&change, luck, random);
            self.interrupted = true;
        }
    }

    /// Forgets what only the page cache held.
    pub(super) fn drop_cache(&mut self) {
        self.visible = self.durable.clone();
        for (_, change) in &self.unsynced {
            self.visible.apply(change);
        }
    }

    /// How many bytes at the start are durable and unchanged since `step`.
    pub(super) fn len_settled_by(&self, step: u64) -> usize {
        let step = self.unsynced.front().map_or(step, |(made, _)| step.min(made - 1));
        let later = self.history.iter().rev().take_while(|(made, _)| *made > step);
        later.fold(self.durable.len.min(self.len()), |len, &(_, offset)| len.min(offset))
    }

    /// Inverts a bit below `end`. Padding is mostly passed over, since nothing depends on it.
    pub(super) fn flip(&mut self, end: usize, random: &mut Random) {
        let offsets: [usize; 64] = std::array::from_fn(|_| random.random_range(0..end));
        let used = offsets.iter().find(|&&at| self.read(at, 8).iter().any(|&byte| byte != 0));
        let flip = (*used.unwrap_or(&offsets[0]), random.random_range(0..8));
        self.invert(flip);
        self.flips.push(flip);
    }

    pub(super) fn is_flipped(&self) -> bool {
        !self.flips.is_empty()
    }

    /// Undoes the flips in a range.
    pub(super) fn repair(&mut self, range: Range<usize>) {
        let undone: Vec<_> = self.flips.extract_if(.., |(at, _)| range.contains(at)).collect();
        undone.into_iter().for_each(|flip| self.invert(flip));
    }

    fn invert(&mut self, (offset, bit): (usize, u8)) {
        for content in [&mut self.visible, &mut self.durable] {
            content.edit(offset / BLOCK_BYTES, |block| block[offset % BLOCK_BYTES] ^= 1 << bit);
        }
    }
}
