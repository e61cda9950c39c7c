//! What `gantry_core::disk` promises of each operation.

use std::fs;
use std::future::poll_fn;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use gantry_core::disk::{
    BLOCK_BYTES, DiskError, DiskOp, DiskReply, DiskResult, DiskTicket, FileKind, FileName,
};
use gantry_runtime::disk::{Backend, Directory, Disk};
use gantry_runtime::{Error, Runtime};

on_every_combination!(
    what_is_written_is_read_back,
    names_follow_renames_and_removals,
    a_missing_file_is_not_found,
    many_operations_at_once_all_finish,
);

const OPEN_FILES: usize = 8;
const A: FileName = log(1);
const B: FileName = log(2);

const fn log(number: u64) -> FileName {
    FileName { shard: 0, kind: FileKind::Log, number }
}

struct Store {
    disk: Box<dyn Disk>,
    directory: Arc<Directory>,
}

fn with_store<R: Runtime>(backend: Backend, test: impl AsyncFnOnce(&mut Store) + 'static) {
    let scratch = crate::scratch();
    let directory = Arc::new(Directory::open(&scratch.path().join("data"), OPEN_FILES).unwrap());
    let run = async move {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let disk = R::disk(backend, directory.clone(), waker).unwrap();
        test(&mut Store { disk, directory }).await;
    };
    R::block_on(run).unwrap();
}

impl Store {
    /// Starts all of `ops` together, and gives their results in the same order.
    async fn all(&mut self, ops: impl IntoIterator<Item = DiskOp>) -> Vec<DiskResult> {
        let started = (0..).zip(ops).map(|(at, op)| self.disk.start(DiskTicket(at), op)).count();
        self.disk.submit();
        let mut results = Vec::new();
        while results.len() < started {
            results
                .push(poll_fn(|_| self.disk.finished().map_or(Poll::Pending, Poll::Ready)).await);
        }
        results.sort_by_key(|(ticket, _)| *ticket);
        assert!((0..).zip(&results).all(|(at, (ticket, _))| ticket.0 == at));
        results.into_iter().map(|(_, result)| result).collect()
    }

    async fn one(&mut self, op: DiskOp) -> DiskResult {
        self.all([op]).await.remove(0)
    }

    async fn each(&mut self, ops: impl IntoIterator<Item = DiskOp>) {
        for op in ops {
            let result = self.one(op.clone()).await;
            assert!(matches!(result, Ok(DiskReply::Done)), "{op}: {result:?}");
        }
    }

    async fn read(
        &mut self,
        file: FileName,
        offset: usize,
        len: usize,
    ) -> Result<Bytes, DiskError> {
        self.one(DiskOp::Read { file, offset: offset as u64, len }).await.map(data)
    }
}

fn data(reply: DiskReply) -> Bytes {
    let DiskReply::Data(data) = reply else { panic!("a read gave {reply:?}") };
    data
}

/// One block of `byte`, at an address fit for direct I/O.
fn block(byte: u8) -> Bytes {
    let memory = Bytes::from(vec![byte; 2 * BLOCK_BYTES]);
    let start = memory.as_ptr().align_offset(BLOCK_BYTES);
    memory.slice(start..start + BLOCK_BYTES)
}

/// A synced write of one block for each of `bytes`.
fn write(file: FileName, first_block: usize, bytes: &[u8], direct: bool) -> DiskOp {
    let (offset, chunks) = ((first_block * BLOCK_BYTES) as u64, bytes.iter().copied().map(block));
    DiskOp::Write { file, offset, chunks: chunks.collect(), direct, sync: true }
}

fn what_is_written_is_read_back<R: Runtime>(backend: Backend) {
    with_store::<R>(backend, async |store| {
        let direct_io = store.directory.direct_io();
        let text = |offset, chunks: &[&'static str]| {
            let chunks = chunks.iter().copied().map(Bytes::from).collect();
            DiskOp::Write { file: A, offset, chunks, direct: false, sync: false }
        };
        store.each([DiskOp::Create(A), text(0, &["ab", "", "cd"]), text(3, &["ef"])]).await;
        store.each([text(0, &[]), DiskOp::Sync(A), DiskOp::SyncDirectory]).await;
        assert_eq!(store.read(A, 1, 3).await.unwrap(), "bce");
        assert_eq!(store.read(A, 1, 100).await.unwrap(), "bcef");
        assert_eq!(store.read(A, 100, 1).await.unwrap(), "");
        assert_eq!(store.read(A, 0, 0).await.unwrap(), "");

        // Direct writes must show through pages that earlier reads have cached.
        for (byte, direct) in [(1, true), (3, true), (5, false), (7, true)] {
            store.each([write(A, 0, &[byte, byte + 1], direct)]).await;
            assert_eq!(store.read(A, BLOCK_BYTES - 1, 2).await.unwrap(), [byte, byte + 1][..]);
        }
        // More chunks than one system call takes.
        let many: Vec<u8> = (0..1100).map(|at| at as u8).collect();
        for direct in [true, false] {
            store.each([DiskOp::Truncate { file: A, len: 0 }, write(A, 0, &many, direct)]).await;
            store.each([DiskOp::Prefetch { file: A, offset: 0, len: 1 << 20 }]).await;
            let read = store.read(A, 0, 8 << 20).await.unwrap();
            assert!(read.chunks(BLOCK_BYTES).eq(many.iter().map(|&byte| block(byte))));
        }
        assert_eq!(store.directory.direct_io(), direct_io);
    });
}

fn names_follow_renames_and_removals<R: Runtime>(backend: Backend) {
    with_store::<R>(backend, async |store| {
        for (file, byte) in [(A, 1), (B, 2)] {
            store.each([DiskOp::Create(file), write(file, 0, &[byte], true)]).await;
            assert_eq!(store.read(file, 0, 1).await.unwrap(), [byte][..]);
        }
        store.each([DiskOp::Rename { from: A, to: B }, write(B, 1, &[3], true)]).await;
        assert_eq!(store.read(B, BLOCK_BYTES - 1, 2).await.unwrap(), [1, 3][..]);
        assert_eq!(store.read(A, 0, 1).await, Err(DiskError::NotFound));

        store.each([DiskOp::Create(A), write(A, 0, &[4], true), DiskOp::Create(B)]).await;
        assert_eq!(store.read(B, 0, 1).await.unwrap(), "");
        let path = store.directory.path().to_owned();
        fs::write(path.join("notes.txt"), "not ours").unwrap();
        let Ok(DiskReply::Files(mut files)) = store.one(DiskOp::List).await else { panic!() };
        files.sort();
        assert_eq!(files, [(A, BLOCK_BYTES as u64), (B, 0)]);
        assert!(matches!(store.one(DiskOp::FreeSpace).await, Ok(DiskReply::FreeBytes(1..))));
        let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!([path, store.directory.path_of(A)].map(mode), [0o700, 0o600]);

        store.each([DiskOp::Remove(A)]).await;
        assert_eq!(store.read(A, 0, 1).await, Err(DiskError::NotFound));
    });
}

fn a_missing_file_is_not_found<R: Runtime>(backend: Backend) {
    with_store::<R>(backend, async |store| {
        let ops = [
            write(A, 0, &[1], true),
            write(A, 0, &[1], false),
            DiskOp::Sync(A),
            DiskOp::Truncate { file: A, len: 0 },
            DiskOp::Rename { from: A, to: B },
            DiskOp::Remove(A),
        ];
        for result in store.all(ops).await {
            assert_eq!(result.unwrap_err(), DiskError::NotFound);
        }
    });
}

fn many_operations_at_once_all_finish<R: Runtime>(backend: Backend) {
    with_store::<R>(backend, async |store| {
        store.each([DiskOp::Create(A), write(A, 0, &[0], true)]).await;
        store.read(A, 0, 1).await.unwrap();
        let writes = (0..=255).map(|byte| write(A, byte.into(), &[byte], true));
        assert!(store.all(writes).await.iter().all(Result::is_ok));
        let reads = (0..256).map(|at| DiskOp::Read { file: A, offset: at * 4096, len: 4096 });
        let blocks = store.all(reads).await.into_iter().map(|result| data(result.unwrap()));
        assert!(blocks.eq((0..=255).map(block)));
    });
}

#[test]
fn a_directory_has_one_owner_at_a_time() {
    let scratch = crate::scratch();
    let owner = Directory::open(scratch.path(), 1).unwrap();
    assert!(matches!(Directory::open(scratch.path(), 1), Err(Error::Locked(_))));
    drop(owner);
    Directory::open(scratch.path(), 1).unwrap();
}

/// Faults and observations that need Linux's `/dev` and `/proc`.
#[cfg(target_os = "linux")]
mod linux {
    use std::os::unix::fs::symlink;
    use std::time::{Duration, Instant};

    use rustix::process::{Resource, Rlimit, setrlimit};

    use super::*;

    on_every_combination!(
        a_full_disk_and_a_failed_sync_are_told_apart,
        a_short_write_is_no_success,
        a_refused_direct_write_goes_through_the_page_cache,
        descriptors_are_bounded_and_closed_on_removal,
    );

    fn a_full_disk_and_a_failed_sync_are_told_apart<R: Runtime>(backend: Backend) {
        with_store::<R>(backend, async |store| {
            // One takes no write, and the other no sync.
            symlink("/dev/full", store.directory.path_of(A)).unwrap();
            symlink("/dev/null", store.directory.path_of(B)).unwrap();
            // The first use of a file opens it on a helper thread, and the second is on the ring.
            for _ in 0..2 {
                assert_eq!(store.one(write(A, 0, &[1], false)).await.unwrap_err(), DiskError::Full);
                for result in store.all([write(B, 0, &[1], false), DiskOp::Sync(B)]).await {
                    assert!(matches!(result, Err(DiskError::Sync(_))), "{result:?}");
                }
            }
        });
    }

    fn a_short_write_is_no_success<R: Runtime>(backend: Backend) {
        // The limit holds for the whole process, and is far beyond what the other tests write.
        const LIMIT_BYTES: u64 = 1 << 32;
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default()).unwrap();
        let limit = Some(LIMIT_BYTES);
        setrlimit(Resource::Fsize, Rlimit { current: limit, maximum: limit }).unwrap();
        with_store::<R>(backend, async |store| {
            store.each([DiskOp::Create(A)]).await;
            for direct in [true, false] {
                store.each([write(A, 0, &[1], direct)]).await;
                let last_block = LIMIT_BYTES as usize / BLOCK_BYTES - 1;
                let result = store.one(write(A, last_block, &[2, 3], direct)).await;
                assert!(matches!(&result, Err(DiskError::Other(why)) if why.contains("too large")));
                store.each([write(A, 0, &[4], direct)]).await;
            }
        });
    }

    fn a_refused_direct_write_goes_through_the_page_cache<R: Runtime>(backend: Backend) {
        with_store::<R>(backend, async |store| {
            store.each([DiskOp::Create(A), write(A, 0, &[1], true)]).await;
            // Misaligned, which earns the same error as a file system without direct I/O gives.
            let chunks = vec![block(2)];
            store
                .each([DiskOp::Write { file: A, offset: 1, chunks, direct: true, sync: true }])
                .await;
            assert_eq!(store.read(A, 0, 2).await.unwrap(), [1, 2][..]);
        });
    }

    fn descriptors_are_bounded_and_closed_on_removal<R: Runtime>(backend: Backend) {
        with_store::<R>(backend, async |store| {
            let files = || (0..5 * OPEN_FILES as u64).map(log);
            for file in files() {
                store.each([DiskOp::Create(file), write(file, 0, &[1], true)]).await;
                store.read(file, 0, 1).await.unwrap();
            }
            // glommio has a second cache, for direct writes.
            assert!(open_logs_come_down_to::<R>(2 * OPEN_FILES, store).await);
            store.each(files().map(DiskOp::Remove)).await;
            assert!(open_logs_come_down_to::<R>(0, store).await);
        });
    }

    /// glommio closes a file a moment after it is dropped.
    async fn open_logs_come_down_to<R: Runtime>(most: usize, store: &Store) -> bool {
        for _ in 0..500 {
            let links = fs::read_dir("/proc/self/fd").unwrap().flatten();
            let open = links
                .filter_map(|link| fs::read_link(link.path()).ok())
                .filter(|path| path.starts_with(store.directory.path()))
                .filter(|path| path.to_string_lossy().contains(".log"));
            if open.count() <= most {
                return true;
            }
            R::sleep_until(Instant::now() + Duration::from_millis(10)).await;
        }
        false
    }
}
