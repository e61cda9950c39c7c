//! Reads a whole store and checks it, and copies what it has checked if asked to. A broker may be
//! running on it.
//!
//! Each shard is read up to the same moment. Otherwise a copy could have a group's offset past a
//! message and lack that message's retry, which is in another shard.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::archive::Checkpoint;
use super::boot::UNSALTED;
use super::entry::{Entry, Tip};
use super::generations::{Generations, Loaded};
use super::scan::{Found, Scan};
use super::script::{Disk, Finished, Replies, Task};
use super::vote::Vote;
use super::{Extent, Home, Identity, Listing, Logged, pack};
use crate::Fatal;
use crate::disk::{DiskOp, DiskResult, FileKind, FileName};

/// A running broker deletes and compacts segments, so a round may find that one has gone. The next
/// has only what is new to read.
const MAX_ROUNDS: usize = 20;

const WRITE_BYTES: usize = 1024 * 1024;

/// What an audit needs of its caller. Each call blocks until it is done.
pub trait Auditee {
    /// Lists or reads the store. Nothing else is asked.
    fn read(&mut self, op: &DiskOp) -> DiskResult;

    /// Whether [`write`](Self::write) is to be called.
    fn wants_copy(&self) -> bool;

    /// Works on the copy's directory, which starts empty.
    fn write(&mut self, op: &DiskOp) -> DiskResult;

    /// The wall clock's last millisecond that has wholly passed, and not before this call began.
    fn moment_ms(&mut self) -> i64;
}

/// What an audit found. A copy can be opened only if there is no damage.
#[derive(Debug, Clone, Default)]
pub struct Audit {
    /// How many shards the store has.
    pub shards: usize,
    /// How many segments are intact.
    pub segments: usize,
    /// Their size.
    pub bytes: u64,
    /// The time of the last entry, if it is not in a checkpoint.
    pub newest_ms: Option<i64>,
    /// Each file that is damaged, and how.
    pub damage: BTreeMap<FileName, String>,
}

/// A shard's checkpoint and vote, and the segments that they list.
struct Layout {
    home: Home,
    vote: Vote,
    checkpoint: Bytes,
    tip: Tip,
    sealed: BTreeMap<u64, Extent>,
}

/// The one record of the log that changes which files there are. Only format 1 has it.
#[derive(Deserialize)]
enum Control {
    Replace { base: u64, compacted: Option<Extent> },
}

struct Auditor<'a> {
    store: &'a mut dyn Auditee,
    disk: Disk,
    report: Audit,
    /// The sealed segments that some round has found intact. These never change.
    intact: BTreeSet<FileName>,
    /// The files of the copy, and those of them that this round needs.
    written: BTreeSet<FileName>,
    needed: BTreeSet<FileName>,
}

impl Audit {
    /// Fails if the directory is no store that this release reads, or if the disk refuses a write.
    pub fn of(store: &mut dyn Auditee) -> Result<Self, Fatal> {
        let (disk, report, none) = (Disk::default(), Self::default(), BTreeSet::new());
        let (intact, written) = (none.clone(), none.clone());
        let mut auditor = Auditor { store, disk, report, intact, written, needed: none };
        let identity: Loaded<Identity> = auditor.load(UNSALTED, FileKind::Identity)?;
        if identity.value.member.is_some() && auditor.store.wants_copy() {
            return Err(Fatal::Cluster(
                "a cluster's node is restored from its peers: an old copy would take back its votes"
                    .into(),
            ));
        }
        let mut layouts = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let earlier = std::mem::take(&mut auditor.report).damage;
            layouts = auditor.round(&identity.value)?;
            if auditor.report.damage.is_empty() || auditor.report.damage == earlier {
                break;
            }
        }
        if auditor.report.damage.is_empty() {
            auditor.finish_copy(&layouts, &identity.packed)?;
        }
        Ok(auditor.report)
    }
}

impl Auditor<'_> {
    fn round(&mut self, identity: &Identity) -> Result<Vec<Layout>, Fatal> {
        self.needed.clear();
        let mut layouts = Vec::new();
        for shard in identity.shape().shards() {
            self.report.shards += 1;
            let layout = self.layout(Home { shard, salt: identity.salt });
            layouts.extend(self.note(layout)?.filter(|layout| !layout.vote.is_hollow));
        }
        let (moment_ms, files) = (self.store.moment_ms(), self.list()?);
        for layout in &mut layouts {
            let read = self.read_tail(layout, moment_ms, &files);
            self.note(read)?;
        }
        for layout in &layouts {
            for extent in layout.sealed.values() {
                let read = self.read_sealed(layout.home, extent, &files);
                self.note(read)?;
            }
        }
        Ok(layouts)
    }

    /// The vote comes first: a newer one may have forgotten what only a newer checkpoint knows.
    fn layout(&mut self, home: Home) -> Result<Layout, Fatal> {
        let vote: Vote = self.load(home, FileKind::Vote)?.value;
        let mut layout = Layout {
            home,
            vote,
            checkpoint: Bytes::new(),
            tip: Tip::default(),
            sealed: BTreeMap::new(),
        };
        if layout.vote.is_hollow {
            return Ok(layout);
        }
        let loaded: Loaded<Option<(Checkpoint, IgnoredAny)>> =
            self.load(home, FileKind::Checkpoint)?;
        let (stored, _) = loaded.value.unwrap_or_default();
        (layout.checkpoint, layout.tip) = (loaded.packed, stored.tip);
        layout.sealed.extend(stored.sealed.iter().map(|it| (it.extent.base, it.extent)));
        for replaced in layout.vote.replaced.clone() {
            layout.replace(replaced.base, replaced.compacted);
        }
        Ok(layout)
    }

    /// Reads the log from the checkpoint up to a moment.
    fn read_tail(
        &mut self,
        layout: &mut Layout,
        moment_ms: i64,
        files: &Listing,
    ) -> Result<(), Fatal> {
        let (home, durable) = (layout.home, layout.vote.durable);
        let segments = files.range(
            home.file(FileKind::Log, layout.tip.position)..=home.file(FileKind::Log, u64::MAX),
        );
        let mut segments = segments.peekable();
        if segments.peek().is_none_or(|(file, _)| file.number != layout.tip.position) {
            let file = home.file(FileKind::Log, layout.tip.position);
            return Err(Fatal::Damaged { file, problem: "is missing".into() });
        }
        while let Some((&file, &len)) = segments.next() {
            let next = segments.peek().map(|(next, _)| next.number);
            let len = next.map_or(len, |next| len.min(next - file.number));
            let (mut is_cut, mut newest_ms) = (false, self.report.newest_ms);
            let bytes =
                self.read_segment(Scan::new(home, file, file.number, len), file, |entry| {
                    is_cut = entry.wall_ms() > moment_ms && layout.tip.position >= durable;
                    if is_cut || !entry.follows(layout.tip) {
                        return false;
                    }
                    (layout.tip, newest_ms) = (entry.tip(), newest_ms.max(Some(entry.wall_ms())));
                    for (_, record) in entry.records() {
                        if let Logged::Control(packed) = record
                            && let Ok(Control::Replace { base, compacted }) =
                                rmp_serde::from_slice(packed)
                        {
                            layout.replace(base, compacted);
                        }
                    }
                    true
                })?;
            if !is_cut && layout.tip.position < next.unwrap_or(durable) {
                return Err(changed(file, bytes));
            }
            self.report.newest_ms = newest_ms;
            self.count(file, bytes);
            if is_cut {
                break;
            }
        }
        Ok(())
    }

    fn read_sealed(&mut self, home: Home, extent: &Extent, files: &Listing) -> Result<(), Fatal> {
        let (file, index) = (extent.file(home), extent.index_file(home));
        if !self.intact.contains(&file) {
            let mut position = extent.base;
            let bytes = self.read_segment(Scan::of_sealed(home, extent), file, |entry| {
                std::mem::replace(&mut position, entry.tip().position) == entry.header.position
            })?;
            if bytes != extent.stored_bytes {
                return Err(changed(file, bytes));
            }
            self.intact.insert(file);
            self.copy_index(index, files.get(&index).copied().unwrap_or(0))?;
        }
        self.needed.insert(index);
        self.count(file, extent.stored_bytes);
        Ok(())
    }

    /// Copies a segment's entries for as long as they are intact and wanted, and tells their size.
    fn read_segment(
        &mut self,
        mut scan: Scan,
        file: FileName,
        mut is_wanted: impl FnMut(&Entry) -> bool,
    ) -> Result<u64, Fatal> {
        self.write([DiskOp::Create(file)])?;
        let (mut chunks, mut offset, mut end) = (Vec::new(), 0, 0);
        loop {
            match scan.next(&mut self.disk) {
                Found::Intact(entry) if is_wanted(&entry) => {
                    end += entry.bytes.len() as u64;
                    chunks.push(entry.bytes);
                }
                Found::Pending => {
                    for Finished { task, outcome, .. } in self.finish_reads() {
                        let Task::Scan { offset } = task else { unreachable!("only it has read") };
                        let unreadable = |failure| Fatal::Damaged {
                            file,
                            problem: format!("is out of reach: {failure}"),
                        };
                        scan.complete(offset, outcome.map_err(unreadable)?.data());
                    }
                }
                _ => break,
            }
            if end - offset >= WRITE_BYTES as u64 {
                let chunks = vec![chunks.split_off(0).concat().into()];
                self.write([DiskOp::Write { file, offset, chunks, direct: false, sync: false }])?;
                offset = end;
            }
        }
        self.disk = Disk::default();
        let chunks = vec![chunks.concat().into()];
        self.write([DiskOp::Write { file, offset, chunks, direct: false, sync: true }])?;
        Ok(end)
    }

    /// An index is checked when it is used, and rebuilt if it is damaged or missing.
    fn copy_index(&mut self, file: FileName, len: u64) -> Result<(), Fatal> {
        if !self.store.wants_copy() {
            return Ok(());
        }
        let read = self.read([DiskOp::Read { file, offset: 0, len: len as usize }]);
        let Ok(mut replies) = read else { return Ok(()) };
        self.write([DiskOp::Create(file), super::script::write_synced(file, 0, replies.data())])
    }

    /// The identity comes last, so that no unfinished copy can be opened.
    fn finish_copy(&mut self, layouts: &[Layout], identity: &[u8]) -> Result<(), Fatal> {
        let stale: Vec<_> = self.written.difference(&self.needed).copied().collect();
        self.write(stale.into_iter().map(DiskOp::Remove))?;
        for Layout { home, vote, checkpoint, tip, .. } in layouts {
            let vote = Vote { durable: tip.position, ..vote.clone() };
            self.write(Generations::create(*home, FileKind::Vote, &pack(&vote)))?;
            self.write(Generations::create(*home, FileKind::Checkpoint, checkpoint))?;
        }
        self.write([DiskOp::SyncDirectory])?;
        self.write(Generations::create(UNSALTED, FileKind::Identity, identity))?;
        self.write([DiskOp::SyncDirectory])
    }

    fn count(&mut self, file: FileName, bytes: u64) {
        self.needed.insert(file);
        (self.report.segments, self.report.bytes) =
            (self.report.segments + 1, self.report.bytes + bytes);
    }

    /// Damage is reported, and the audit goes on.
    fn note<T>(&mut self, result: Result<T, Fatal>) -> Result<Option<T>, Fatal> {
        match result {
            Err(Fatal::Damaged { file, problem }) => {
                self.report.damage.insert(file, problem);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn load<T: DeserializeOwned>(
        &mut self,
        home: Home,
        kind: FileKind,
    ) -> Result<Loaded<T>, Fatal> {
        let files = self.list()?;
        let mut replies =
            self.read(Generations::reads(home, kind, &files).chain([DiskOp::List]))?;
        Generations::require(home, kind, &files, &mut replies)
    }

    fn list(&mut self) -> Result<Listing, Fatal> {
        Ok(self.read([DiskOp::List])?.listing())
    }

    fn read(&mut self, ops: impl IntoIterator<Item = DiskOp>) -> Result<Replies, Fatal> {
        self.disk.run(0, Task::Boot, ops);
        Ok(self.finish_reads().pop().expect("it has ended").outcome?)
    }

    fn finish_reads(&mut self) -> Vec<Finished> {
        let mut finished = Vec::new();
        while let Some((ticket, op)) = self.disk.poll() {
            finished.extend(self.disk.complete(ticket, self.store.read(&op)));
        }
        finished
    }

    fn write(&mut self, ops: impl IntoIterator<Item = DiskOp>) -> Result<(), Fatal> {
        let wants_copy = self.store.wants_copy();
        for op in ops.into_iter().filter(|_| wants_copy) {
            if let DiskOp::Create(file) = op {
                self.written.insert(file);
            }
            self.store
                .write(&op)
                .map_err(|error| Fatal::Disk { action: format!("{op} in the copy"), error })?;
        }
        Ok(())
    }
}

impl Layout {
    fn replace(&mut self, base: u64, compacted: Option<Extent>) {
        match (self.sealed.get_mut(&base), compacted) {
            (Some(old), Some(new)) if old.generation < new.generation => *old = new,
            (_, None) => _ = self.sealed.remove(&base),
            _ => {}
        }
    }
}

fn changed(file: FileName, at: u64) -> Fatal {
    Fatal::Damaged { file, problem: format!("is changed or cut short at byte {at}") }
}
