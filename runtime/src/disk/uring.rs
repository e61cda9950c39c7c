//! The `uring` back end: reads, writes and syncs on an io_uring that the runtime watches.
//!
//! A synced write is a write linked to an `fdatasync`, which costs one system call and gives one
//! completion. `O_DSYNC` would do the same, but on a ring it was seen to stall for 4 ms a write.
#![expect(unsafe_code, reason = "the kernel holds pointers into jobs while they are in flight")]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use gantry_core::disk::{DiskOp, DiskReply, DiskResult, DiskTicket};
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags};
use io_uring::{IoUring, opcode};
use slab::Slab;

use super::{Directory, Disk, Threads, Watch, deserves_blocking_call, failure, sync_failure};

/// Jobs on the ring at once. Any more go to the helper threads.
const MAX_JOBS: usize = 64;

/// Reads leave half of the ring, and of its kernel threads, to writes.
const MAX_JOBS_BEFORE_A_READ: usize = MAX_JOBS / 2;

/// A job is at most two entries, so the submission queue always has room.
const RING_ENTRIES: u32 = 2 * MAX_JOBS as u32;

/// Set in the user data of a job's `fdatasync`. The other bits are the job's key.
const SYNC_BIT: u64 = 1 << 63;

/// Checks that a ring can be made and entered. Container profiles often forbid both.
pub(super) fn probe() -> io::Result<()> {
    new_ring()?.submitter().submit_and_wait(0).map(drop)
}

fn new_ring() -> io::Result<IoUring> {
    let ring = IoUring::new(RING_ENTRIES)?;
    if !ring.params().is_feature_skip_cqe_on_success() {
        return Err(io::Error::new(ErrorKind::Unsupported, "it needs Linux 5.17 or later"));
    }
    Ok(ring)
}

pub(super) struct Uring<W> {
    ring: IoUring,
    /// The ring's own descriptor is readable while it has completions, so no eventfd is needed.
    watch: W,
    waker: Waker,
    jobs: Slab<Job>,
    /// Whether a write has gone on the ring in this round.
    fresh_write: bool,
    directory: Arc<Directory>,
    threads: Threads,
}

/// An operation on the ring, with everything that the kernel points into. All of that is on the
/// heap, so a job may move.
struct Job {
    ticket: DiskTicket,
    op: DiskOp,
    file: Arc<File>,
    /// Where a write's chunks are.
    vectors: Vec<libc::iovec>,
    /// What a read has got so far, with capacity for the rest.
    data: Vec<u8>,
}

impl<W: Watch> Uring<W> {
    pub(super) fn new(directory: Arc<Directory>, waker: Waker) -> io::Result<Self> {
        let ring = new_ring()?;
        ring.submitter().register_iowq_max_workers(&mut [MAX_JOBS as u32, 0])?;
        // The ring's kernel threads would otherwise ignore both pinning and `taskset`.
        // SAFETY: a CPU set is plain bits, and the call writes no more than its size.
        let cores = unsafe {
            let mut cores: libc::cpu_set_t = mem::zeroed();
            (libc::sched_getaffinity(0, size_of_val(&cores), &mut cores) == 0).then_some(cores)
        };
        if let Some(Err(error)) = cores.map(|cores| ring.submitter().register_iowq_aff(&cores)) {
            tracing::debug!(%error, "cannot keep the ring's threads on the worker's cores");
        }
        // SAFETY: the ring, which owns the descriptor, outlives this statement.
        let descriptor =
            unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) }.try_clone_to_owned()?;
        Ok(Self {
            watch: W::new(descriptor)?,
            ring,
            threads: Threads::new(directory.clone(), waker.clone()),
            waker,
            jobs: Slab::new(),
            fresh_write: false,
            directory,
        })
    }

    /// The open file of an operation that can go on the ring now.
    fn admit(&self, op: &DiskOp) -> Option<Arc<File>> {
        let (name, direct, limit) = match *op {
            DiskOp::Read { file, len, .. } if i32::try_from(len).is_ok() => {
                (file, false, MAX_JOBS_BEFORE_A_READ)
            }
            DiskOp::Write { file, direct, .. } => (file, direct, MAX_JOBS),
            DiskOp::Sync(file) => (file, false, MAX_JOBS),
            _ => return None,
        };
        (self.jobs.len() < limit).then(|| self.directory.open_file(name, direct))?
    }

    /// Queues a job's entries. Exactly one completion comes of them.
    fn enqueue(&mut self, job: Job) {
        let key = self.jobs.insert(job);
        let job = &mut self.jobs[key];
        let (key, fd) = (key as u64, Fd(job.file.as_raw_fd()));
        let fdatasync =
            || opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build().user_data(key | SYNC_BIT);
        let entries: &[Entry] = match job.op {
            DiskOp::Read { offset, len, .. } => {
                let got = job.data.len();
                job.data.reserve_exact(len - got);
                let rest = job.data.spare_capacity_mut().as_mut_ptr().cast();
                let read = opcode::Read::new(fd, rest, (len - got) as u32);
                &[read.offset(offset + got as u64).build().user_data(key)]
            }
            DiskOp::Write { offset, ref chunks, sync, .. } => {
                self.fresh_write = true;
                job.vectors.extend(chunks.iter().map(|chunk| libc::iovec {
                    iov_base: chunk.as_ptr().cast_mut().cast(),
                    iov_len: chunk.len(),
                }));
                let write = opcode::Writev::new(fd, job.vectors.as_ptr(), job.vectors.len() as u32);
                let write = write.offset(offset).build().user_data(key);
                // A whole write is silent and the sync reports. A failed or short write reports,
                // and the sync is cancelled in silence.
                if sync {
                    &[write.flags(Flags::IO_LINK | Flags::SKIP_SUCCESS), fdatasync()]
                } else {
                    &[write]
                }
            }
            _ => &[fdatasync()],
        };
        // SAFETY: the entries point only at the job's descriptor and heap buffers. The job stays in
        // the slab, untouched, until its completion is reaped, which `drop` also waits for.
        unsafe { self.ring.submission().push_multiple(entries) }.expect("the ring has room");
    }

    /// Interprets a completion. Gives nothing if the operation has further to go.
    fn complete(&mut self, user_data: u64, code: i32) -> Option<(DiskTicket, DiskResult)> {
        let mut job = self.jobs.remove((user_data & !SYNC_BIT) as usize);
        let outcome = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
        let result = match (&job.op, outcome) {
            (_, outcome) if user_data & SYNC_BIT != 0 => {
                outcome.map(|_| DiskReply::Done).map_err(sync_failure)
            }
            (_, Err(error)) if !deserves_blocking_call(&error) => Err(failure(error)),
            (&DiskOp::Read { len, .. }, Ok(got)) => {
                // SAFETY: the kernel has written `got` bytes into the spare capacity it was given.
                unsafe { job.data.set_len(job.data.len() + got) };
                if got > 0 && job.data.len() < len {
                    self.enqueue(job);
                    self.submit();
                    return None;
                }
                Ok(DiskReply::Data(job.data.into()))
            }
            (DiskOp::Write { chunks, sync: false, .. }, Ok(written))
                if written == chunks.iter().map(|chunk| chunk.len()).sum::<usize>() =>
            {
                Ok(DiskReply::Done)
            }
            // Writing the same bytes again is harmless, and finds out why the write was short.
            _ => {
                self.threads.start(job.ticket, job.op);
                return None;
            }
        };
        Some((job.ticket, result))
    }
}

impl<W: Watch> Disk for Uring<W> {
    fn start(&mut self, ticket: DiskTicket, op: DiskOp) {
        match self.admit(&op) {
            Some(file) => {
                self.enqueue(Job { ticket, op, file, vectors: Vec::new(), data: Vec::new() });
            }
            None => self.threads.start(ticket, op),
        }
    }

    fn submit(&mut self) {
        while !self.ring.submission().is_empty() {
            match self.ring.submit() {
                Ok(_) => {}
                // The kernel is short of memory. `finished` tries again in the next round.
                Err(error) if is_transient(&error) => return self.waker.wake_by_ref(),
                Err(error) => panic!("cannot submit to the ring: {error}"),
            }
        }
    }

    /// A write that grows its file is issued by a kernel thread on this core, which does not preempt
    /// the worker. The disk would stay idle until the last reply was written.
    fn give_way(&mut self) {
        if mem::take(&mut self.fresh_write) {
            std::thread::yield_now();
        }
    }

    fn finished(&mut self) -> Option<(DiskTicket, DiskResult)> {
        self.fresh_write = false;
        self.submit();
        loop {
            let completion = self.ring.completion().next();
            if let Some(completion) = completion {
                match self.complete(completion.user_data(), completion.result()) {
                    None => continue,
                    finished => return finished,
                }
            }
            match self.watch.poll_readable(&mut Context::from_waker(&self.waker)) {
                Poll::Pending => return self.threads.finished(),
                Poll::Ready(readable) => readable.expect("the runtime watches the ring"),
            }
        }
    }
}

impl<W> Drop for Uring<W> {
    fn drop(&mut self) {
        let mut in_flight = self.jobs.len();
        while in_flight > 0 {
            if self.ring.submit_and_wait(1).is_err_and(|error| !is_transient(&error)) {
                // The kernel may still use the buffers, so they must never be freed.
                return mem::forget(mem::take(&mut self.jobs));
            }
            in_flight -= self.ring.completion().count();
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM))
}
