//! The names of files, which reach the platter apart from their contents.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use gantry_core::disk::{DiskError, FileName};

use super::file::{File, Luck};
use crate::random::Random;

/// A file lives for as long as a name, durable or not, or an operation refers to it.
pub(super) type Inode = Rc<RefCell<File>>;

type Names = BTreeMap<FileName, Inode>;

/// A creation has only `to`, a removal only `from`, and a rename both.
#[derive(Debug)]
struct Change {
    from: Option<FileName>,
    to: Option<FileName>,
    inode: Inode,
}

impl Change {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = self.from {
            names.remove(&from);
        }
        if let Some(to) = self.to {
            // If an earlier rename was lost, the file still has its old name. It never has two.
            if self.from.is_some() {
                names.retain(|_, inode| !Rc::ptr_eq(inode, &self.inode));
            }
            names.insert(to, Rc::clone(&self.inode));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Directory {
    visible: Names,
    durable: Names,
    /// Changes that no sync has covered, each with the number of the step that made it.
    unsynced: VecDeque<(u64, Change)>,
}

impl Directory {
    pub(super) fn files(&self) -> impl Iterator<Item = (FileName, &Inode)> {
        self.visible.iter().map(|(name, inode)| (*name, inode))
    }

    pub(super) fn open(&self, name: FileName) -> Result<Inode, DiskError> {
        self.visible.get(&name).cloned().ok_or(DiskError::NotFound)
    }

    pub(super) fn create(&mut self, step: u64, name: FileName) {
        match self.visible.get(&name) {
            Some(inode) => inode.borrow_mut().set_len(step, 0),
            None => self.change(step, Change { from: None, to: Some(name), inode: Rc::default() }),
        }
    }

    /// Renames a file, or removes it if it gets no new name.
    pub(super) fn rename(
        &mut self,
        step: u64,
        from: FileName,
        to: Option<FileName>,
    ) -> Result<(), DiskError> {
        self.change(step, Change { from: Some(from), to, inode: self.open(from)? });
        Ok(())
    }

    /// Removes a file for good, without a sync.
    pub(super) fn erase(&mut self, name: FileName) {
        self.visible.remove(&name);
        self.durable.remove(&name);
        self.unsynced.retain(|(_, change)| change.to != Some(name));
    }

    fn change(&mut self, step: u64, change: Change) {
        change.apply(&mut self.visible);
        self.unsynced.push_back((step, change));
    }

    /// Makes the changes up to `step` durable.
    pub(super) fn sync(&mut self, step: u64) {
        while let Some((_, change)) = self.unsynced.pop_front_if(|(made, _)| *made <= step) {
            change.apply(&mut self.durable);
        }
    }

    /// Keeps some of the unsynced names, and some of each file's unsynced sectors.
    pub(super) fn cut_power(&mut self, random: &mut Random) {
        let luck = Luck::draw(random);
        for (_, change) in self.unsynced.drain(..) {
            if luck.keeps(random) {
                change.apply(&mut self.durable);
            }
        }
        self.visible = self.durable.clone();
        for inode in self.visible.values() {
            let mut file = inode.borrow_mut();
            file.abandon_unsynced(Luck::draw(random), random);
            file.drop_cache();
        }
    }
}
