//! The file that will be the next segment. A synced write over blocks that exist is about twice as
//! quick as one that grows a file, so an old segment is recycled or zeros are written while idle.

use super::Home;
use super::aligned::zeros;
use super::script::{Disk, Task};
use crate::disk::{BLOCK_BYTES, DiskOp, FileKind, FileName};
use crate::probe::Mark;

#[derive(Debug)]
pub(super) struct Spare {
    file: FileName,
    /// `None` while there is no file.
    len: Option<u64>,
    /// The length that the work in flight will give it.
    growing_to: Option<u64>,
}

impl Spare {
    pub(super) fn new(home: Home, len: Option<u64>) -> Self {
        let len = len.map(|len| len - len % BLOCK_BYTES as u64);
        Self { file: home.file(FileKind::Spare, 0), len, growing_to: None }
    }

    /// Hands over the file as it is, with its length, unless it is being worked on.
    pub(super) fn take(&mut self) -> Option<(FileName, u64)> {
        self.len.take_if(|_| self.growing_to.is_none()).map(|len| (self.file, len))
    }

    /// Keeps a segment that is no longer needed if there is no spare yet, or else removes it.
    pub(super) fn offer(&mut self, segment: FileName, len: u64, wanted: bool, disk: &mut Disk) {
        if wanted && self.len.is_none() && self.growing_to.is_none() {
            Mark::SegmentRecycled.hit();
            self.growing_to = Some(len);
            disk.run(
                self.file.shard,
                Task::Spare,
                [DiskOp::Rename { from: segment, to: self.file }],
            );
        } else {
            disk.run(self.file.shard, Task::Aside, [DiskOp::Remove(segment)]);
        }
    }

    pub(super) fn can_grow(&self, target: u64) -> bool {
        self.growing_to.is_none() && self.len.unwrap_or(0) < target
    }

    /// Writes the next piece of zeros.
    pub(super) fn grow(&mut self, target: u64, disk: &mut Disk) {
        let offset = self.len.unwrap_or(0);
        let piece = zeros(target - offset);
        let end = offset + piece.len() as u64;
        let create = self.len.is_none().then_some(DiskOp::Create(self.file));
        let (file, sync) = (self.file, end == target);
        let write = DiskOp::Write { file, offset, chunks: vec![piece], direct: true, sync };
        self.growing_to = Some(end);
        disk.run(file.shard, Task::Spare, create.into_iter().chain([write]));
    }

    pub(super) fn complete(&mut self, succeeded: bool) {
        let len = self.growing_to.take();
        if succeeded {
            self.len = len;
        }
    }
}
