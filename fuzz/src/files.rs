//! A store whose files were changed while it was down. It may refuse to start or to serve, but what
//! it serves must be what was sent, with no gap that it keeps quiet about.

use std::sync::LazyLock;
use std::time::Duration;

use gantry_core::client::{PullStatus, calls};
use gantry_core::disk::{BLOCK_BYTES, FileKind, FileName};
use gantry_core::wire::Record;
use gantry_core::wire::body::Subscription;

use crate::disk::Disk;
use crate::rig::{HOUR, Rig, put_topic, queue, send, tiny};

const MESSAGES: u64 = 24;

/// Sealed, compacted and open segments, with keys, a timer and a group's offset.
pub(crate) static STORE: LazyLock<Vec<(FileName, Vec<u8>)>> = LazyLock::new(|| {
    let (mut rig, orders) = (Rig::new(tiny()), queue("Orders", 0));
    rig.succeed(put_topic("Orders", "+deduplication.window=1d"));
    rig.succeed(put_topic("Brief", "+retention.time=1m"));
    rig.succeed(send(&queue("Brief", 0), "TIMER_DELAY_SEC\u{1}3660", "timer"));
    for offset in 0..MESSAGES {
        rig.succeed(send(&orders, &format!("KEYS\u{1}key-{offset}"), &body(offset)));
        if offset == 3 {
            (0..12).for_each(|_| rig.succeed(send(&queue("Brief", 0), "", "gone")));
            rig.succeed(calls::commit_offset("G", &orders, 1));
            rig.wait(HOUR);
        }
    }
    rig.wait(Duration::from_secs(5));
    let files = rig.disk.files();
    files.filter(|(name, _)| !matches!(name.kind, FileKind::Spare | FileKind::Reserve)).collect()
});

fn body(offset: u64) -> String {
    format!("order {offset}")
}

/// Each five bytes are a change: its kind, the file, a block, a place in that, and a value.
pub(crate) fn run(input: &[u8]) -> bool {
    let (mut files, mut has_lost_votes) = (STORE.clone(), false);
    for &[kind, file, block, at, value] in input.as_chunks().0.iter().take(8) {
        let (file, other) = (usize::from(file) % files.len(), usize::from(value) % files.len());
        has_lost_votes |= files[file].0.kind == FileKind::Vote;
        let (donor, bytes) = (files[other].1.clone(), &mut files[file].1);
        let len = bytes.len().max(1);
        let block = usize::from(block) % len.div_ceil(BLOCK_BYTES) * BLOCK_BYTES;
        let at = (block + usize::from(at) * (1 + usize::from(kind / 8) % 4)) % len;
        match kind % 8 {
            0..=2 => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= value),
            3 => bytes.truncate(at),
            4 => bytes.iter_mut().skip(block).take(BLOCK_BYTES).for_each(|byte| *byte = value),
            5 => bytes.iter_mut().skip(block).zip(donor).for_each(|(byte, new)| *byte = new),
            6 => bytes.extend(donor),
            _ => _ = files.remove(file),
        }
    }
    let mut rig = Rig::with_disk_steps(tiny(), 0);
    (rig.disk, rig.may_fail) = (Disk::default(), true);
    files.into_iter().for_each(|(name, bytes)| rig.disk.put(name, bytes));
    rig.cut_power(HOUR, usize::MAX);
    rig.wait(Duration::from_secs(90));
    if rig.failure.is_some() {
        return false;
    }
    let orders = queue("Orders", 0);
    let end = rig.call(calls::max_offset(&orders)).unwrap().offset().unwrap();
    // Only the vote files tell the loss of the last write from a torn one.
    assert!(end == MESSAGES || has_lost_votes, "the queue ends at {end}");
    (0..end).for_each(|offset| read(&mut rig, offset));
    true
}

fn read(rig: &mut Rig, offset: u64) {
    let pull = calls::Pull {
        group: "G",
        queue: &queue("Orders", 0),
        offset,
        max_messages: 1,
        hold: Duration::ZERO,
        commit: None,
        subscription: &Subscription::default(),
        self_contained: true,
    };
    let is_right =
        |mut bytes: &[u8]| Record::parse(&mut bytes).unwrap().body == body(offset).as_bytes();
    if let Ok(pulled) = rig.call(pull).unwrap().pulled() {
        assert!(pulled.status == PullStatus::Found && is_right(&pulled.records), "{pulled:?}");
    }
    let key = format!("key-{offset}");
    let found = rig.call(calls::query_by_key("Orders", &key, 0..=i64::MAX, 8)).unwrap().records();
    assert!(found.unwrap_or_default().iter().all(|record| is_right(record)));
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let files = 0..STORE.len() as u8;
    files.flat_map(|file| [vec![0, file, 0, 70, 1], vec![7, file, 0, 0, 0]]).collect()
}
