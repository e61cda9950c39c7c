//! Reads, writes and syncs through glommio's files.

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::{BufMut, Bytes};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use gantry_core::disk::{DiskError, DiskOp, DiskReply, DiskResult, DiskTicket, FileName};
use gantry_runtime::disk::{
    Directory, Disk, Threads, deserves_blocking_call, failure, sync_failure,
};
use glommio::GlommioError;
use glommio::io::{BufferedFile, DmaFile, OpenOptions};
use hashlink::LruCache;

/// Operations on glommio's rings beyond which reads go to the helper threads, to leave room for
/// writes.
const MAX_JOBS_BEFORE_A_READ: usize = 16;

/// Each of a worker's shards writes directly to its newest segment and its spare.
const DIRECT_FILES: usize = 8;

/// glommio's direct files can only be opened by glommio, so they have a cache of their own. Only
/// this worker writes, renames or removes them, so nobody else can make it stale.
type DirectFiles = Rc<RefCell<LruCache<FileName, Rc<DmaFile>>>>;

type Attempt = Result<DiskReply, Setback>;

enum Setback {
    Failed(DiskError),
    /// A short transfer, a refusal or a file that is not open: blocking calls will sort it out.
    NeedsThreads,
}

pub(crate) struct GlommioDisk {
    jobs: FuturesUnordered<LocalBoxFuture<'static, (DiskTicket, DiskOp, Attempt)>>,
    /// Jobs that ended while the others were being submitted.
    ended: Vec<(DiskTicket, DiskResult)>,
    direct_files: DirectFiles,
    directory: Arc<Directory>,
    threads: Threads,
    waker: Waker,
}

impl GlommioDisk {
    pub(crate) fn new(directory: Arc<Directory>, waker: Waker) -> Self {
        Self {
            jobs: FuturesUnordered::new(),
            ended: Vec::new(),
            direct_files: Rc::new(RefCell::new(LruCache::new(DIRECT_FILES))),
            threads: Threads::new(directory.clone(), waker.clone()),
            directory,
            waker,
        }
    }

    fn advance(&mut self) {
        let mut cx = Context::from_waker(&self.waker);
        while let Poll::Ready(Some((ticket, op, attempt))) = self.jobs.poll_next_unpin(&mut cx) {
            match attempt {
                Ok(reply) => self.ended.push((ticket, Ok(reply))),
                Err(Setback::Failed(error)) => self.ended.push((ticket, Err(error))),
                Err(Setback::NeedsThreads) => self.threads.start(ticket, op),
            }
        }
    }
}

impl Disk for GlommioDisk {
    fn start(&mut self, ticket: DiskTicket, op: DiskOp) {
        let close = |name| drop(self.direct_files.borrow_mut().remove(&name));
        match op {
            DiskOp::Create(name) | DiskOp::Remove(name) => close(name),
            DiskOp::Rename { from, to } => [from, to].into_iter().for_each(close),
            DiskOp::Read { .. } if self.jobs.len() >= MAX_JOBS_BEFORE_A_READ => {
                return self.threads.start(ticket, op);
            }
            _ => {}
        }
        let (directory, direct_files) = (self.directory.clone(), self.direct_files.clone());
        self.jobs.push(Box::pin(async move {
            let attempt = attempt(&op, &directory, &direct_files).await;
            (ticket, op, attempt)
        }));
    }

    fn submit(&mut self) {
        self.advance();
        if !self.ended.is_empty() {
            self.waker.wake_by_ref();
        }
    }

    fn finished(&mut self) -> Option<(DiskTicket, DiskResult)> {
        self.advance();
        self.ended.pop().or_else(|| self.threads.finished())
    }
}

async fn attempt(op: &DiskOp, directory: &Directory, direct_files: &DirectFiles) -> Attempt {
    let buffered = |name| {
        let file = directory.open_file(name, false).and_then(|file| file.try_clone().ok());
        file.map(adopt).ok_or(Setback::NeedsThreads)
    };
    let synced = match *op {
        DiskOp::Read { file, offset, len } if len > 0 => {
            let file = buffered(file)?;
            let data = file.read_at(offset, len).await?;
            whole(data.len(), len)?;
            return Ok(DiskReply::Data(Bytes::copy_from_slice(&data)));
        }
        DiskOp::Write { file, offset, ref chunks, direct, sync } => {
            let len = chunks.iter().map(Bytes::len).sum();
            if direct && directory.direct_io() && len > 0 {
                let file = open_direct(file, directory, direct_files).await?;
                // glommio writes only from buffers of its own.
                let mut buffer = file.alloc_dma_buffer(len);
                let mut rest = buffer.as_bytes_mut();
                chunks.iter().for_each(|chunk| rest.put_slice(chunk));
                whole(file.write_at(buffer, offset).await?, len)?;
                if sync { file.fdatasync().await } else { Ok(()) }
            } else {
                let file = buffered(file)?;
                whole(file.write_at(chunks.concat(), offset).await?, len)?;
                if sync { file.fdatasync().await } else { Ok(()) }
            }
        }
        DiskOp::Sync(file) => buffered(file)?.fdatasync().await,
        _ => return Err(Setback::NeedsThreads),
    };
    synced.map(|()| DiskReply::Done).map_err(|error| Setback::Failed(sync_failure(cause(error))))
}

async fn open_direct(
    name: FileName,
    directory: &Directory,
    direct_files: &DirectFiles,
) -> Result<Rc<DmaFile>, Setback> {
    if let Some(file) = direct_files.borrow_mut().get(&name) {
        return Ok(file.clone());
    }
    // glommio reads a device's first file to learn whether it can busy-poll. On an empty file that
    // succeeds for any device, and the writes then fail. Without read access it never polls.
    let file = Rc::new(OpenOptions::new().write(true).dma_open(directory.path_of(name)).await?);
    direct_files.borrow_mut().insert(name, file.clone());
    Ok(file)
}

#[expect(unsafe_code, reason = "glommio's ring takes an open file only as a raw descriptor")]
fn adopt(file: File) -> BufferedFile {
    // SAFETY: `into_raw_fd` gives up an open descriptor, so glommio becomes its only owner.
    unsafe { BufferedFile::from_raw_fd(file.into_raw_fd()) }
}

fn whole(transferred: usize, wanted: usize) -> Result<(), Setback> {
    if transferred == wanted { Ok(()) } else { Err(Setback::NeedsThreads) }
}

/// The system's own error, without the descriptor number that glommio adds to it.
fn cause(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}

impl From<GlommioError<()>> for Setback {
    fn from(error: GlommioError<()>) -> Self {
        match cause(error) {
            error if deserves_blocking_call(&error) => Self::NeedsThreads,
            error => Self::Failed(failure(error)),
        }
    }
}
