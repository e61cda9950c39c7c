use std::collections::BTreeSet;

use gantry_core::disk::FileKind;

use super::*;
use crate::random;

const LOG: FileName = FileName { shard: 0, kind: FileKind::Log, number: 0 };

fn finish(disk: &mut Disk, key: usize) -> DiskResult {
    loop {
        if let Progress::Finished(result) = disk.advance(key) {
            return result;
        }
    }
}

fn run(disk: &mut Disk, op: DiskOp) -> DiskResult {
    let (key, _) = disk.start(op);
    finish(disk, key)
}

fn write(offset: u64, byte: u8, len: usize, sync: bool) -> DiskOp {
    DiskOp::Write { file: LOG, offset, chunks: vec![vec![byte; len].into()], direct: false, sync }
}

fn contents(disk: &mut Disk) -> Option<Vec<u8>> {
    match run(disk, DiskOp::Read { file: LOG, offset: 0, len: 1 << 20 }) {
        Ok(DiskReply::Data(bytes)) => Some(bytes.into()),
        _ => None,
    }
}

/// Everything that the file may hold after `story`, which starts with 1,024 durable ones.
fn outcomes(story: impl Fn(&mut Disk)) -> BTreeSet<Option<Vec<u8>>> {
    let outcome = |seed| {
        let mut disk = Disk::new(DiskSpec::default(), random::stream(seed, "disk"));
        for op in [DiskOp::Create(LOG), write(0, 1, 1024, true), DiskOp::SyncDirectory] {
            run(&mut disk, op).unwrap();
        }
        story(&mut disk);
        contents(&mut disk)
    };
    (0..300).map(outcome).collect()
}

fn sectors(bytes: &[u8]) -> Option<Vec<u8>> {
    Some(bytes.iter().flat_map(|&byte| [byte; 512]).collect())
}

#[test]
fn a_kill_keeps_unsynced_writes() {
    let left = outcomes(|disk| {
        run(disk, write(0, 2, 1024, false)).unwrap();
        disk.abandon_operations();
    });
    assert_eq!(left, [sectors(&[2, 2])].into());
}

#[test]
fn a_power_cut_keeps_any_subset_of_unsynced_sectors() {
    let left = outcomes(|disk| {
        run(disk, write(0, 2, 1024, false)).unwrap();
        disk.cut_power();
    });
    assert_eq!(left, [[1, 1], [1, 2], [2, 1], [2, 2]].map(|it| sectors(&it)).into());
}

#[test]
fn a_power_cut_may_undo_a_removal_until_the_directory_is_synced() {
    let remove = |then: &[DiskOp]| {
        outcomes(|disk| {
            run(disk, DiskOp::Remove(LOG)).unwrap();
            then.iter().for_each(|op| drop(run(disk, op.clone())));
            disk.cut_power();
        })
    };
    assert_eq!(remove(&[]), [None, sectors(&[1, 1])].into());
    assert_eq!(remove(&[DiskOp::SyncDirectory]), [None].into());
}

#[test]
fn a_sync_need_not_cover_a_write_that_is_in_flight_with_it() {
    let left = outcomes(|disk| {
        let keys = [write(0, 2, 512, false), DiskOp::Sync(LOG)].map(|op| disk.start(op).0);
        keys.into_iter().for_each(|key| drop(finish(disk, key)));
        disk.cut_power();
    });
    assert_eq!(left, [sectors(&[1, 1]), sectors(&[2, 1])].into());
}

#[test]
fn a_second_sync_does_not_make_up_for_a_failed_one() {
    let left = outcomes(|disk| {
        disk.arm(FaultKind::SyncError);
        assert!(matches!(run(disk, write(0, 2, 512, true)), Err(DiskError::Sync(_))));
        run(disk, DiskOp::Sync(LOG)).unwrap();
        assert_eq!(contents(disk), sectors(&[2, 1]));
        disk.cut_power();
    });
    assert!(left.contains(&sectors(&[1, 1])));
}

#[test]
fn a_full_disk_refuses_growth_but_not_overwrites() {
    outcomes(|disk| {
        disk.fill();
        assert_eq!(run(disk, write(0, 2, 1 << 18, false)).unwrap_err(), DiskError::Full);
        run(disk, write(0, 3, 1024, true)).unwrap();
        disk.make_room();
        run(disk, write(0, 4, 1 << 18, false)).unwrap();
    });
}

#[test]
fn restoring_undoes_a_flip() {
    let left = outcomes(|disk| {
        assert_eq!(disk.flip_bit(FileKind::Log, 0), None, "nothing was written that early");
        assert_eq!(disk.flip_bit(FileKind::Log, disk.step()), Some(LOG));
        assert!(disk.is_damaged());
        assert_ne!(contents(disk), sectors(&[1, 1]));
        disk.restore();
    });
    assert_eq!(left, [sectors(&[1, 1])].into());
}

#[test]
#[should_panic = "alignment"]
fn an_unaligned_direct_write_is_a_bug() {
    let chunks = vec![vec![0; 100].into()];
    let op = DiskOp::Write { file: LOG, offset: 0, chunks, direct: true, sync: false };
    Disk::new(DiskSpec::default(), random::stream(0, "disk")).start(op);
}
