//! The runtimes that a client can run on.

use crate::Task;

/// An async runtime. A client is made inside it, and keeps its connections in tasks there.
pub trait Runtime: gantry_runtime::Runtime {
    /// Lets [`Task::run`] go on in the background.
    fn spawn(task: Task);
}

/// It needs the I/O and time drivers, as `#[tokio::main]` has them.
#[cfg(feature = "tokio")]
impl Runtime for crate::Tokio {
    fn spawn(task: Task) {
        tokio::spawn(task.run::<Self>());
    }
}

/// Tasks run on smol's global executor.
#[cfg(feature = "smol")]
impl Runtime for crate::Smol {
    fn spawn(task: Task) {
        smol::spawn(task.run::<Self>()).detach();
    }
}

/// Tasks run on the calling thread's executor.
#[cfg(all(feature = "glommio", target_os = "linux"))]
impl Runtime for crate::Glommio {
    fn spawn(task: Task) {
        glommio::spawn_local(task.run::<Self>()).detach();
    }
}

/// Runs `work` to its end on the calling thread, for programs that have no runtime of their own.
/// Clients that are made within it name [`Tokio`](crate::Tokio).
#[cfg(feature = "tokio")]
pub fn block_on<T, E: From<std::io::Error>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A write to a full pipe may be stuck, and is of no use any more.
    runtime.shutdown_background();
    result
}
