//! What a broker asks of the operating system: descriptors and cores.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Enough for the segments and indexes that a few dozen lagging consumers read at once.
const MAX_OPEN_FILES: usize = 256;

/// A worker's executor, rings and wake-up channels, and the files of its operations in flight.
const DESCRIPTORS_PER_WORKER: usize = 64;

/// What the rest of the process may hold, such as the console's 64 connections.
const DESCRIPTORS_ELSEWHERE: usize = 72;

/// How the process's descriptors are shared out, so that a flood of connections cannot leave the
/// store unable to open its next segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Descriptors {
    pub(crate) files: usize,
    pub(crate) connections: usize,
}

impl Descriptors {
    /// Raises the soft limit as far as allowed, and shares out the result.
    pub(crate) fn claim(workers: u16) -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // macOS reports no hard limit, and refuses to lift the soft one beyond this.
        let current = maximum.or(Some(10_240));
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
            tracing::debug!(%error, "cannot raise the limit on open files");
        }
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        Self::share(limit.unwrap_or(usize::MAX), workers)
    }

    fn share(limit: usize, workers: u16) -> Self {
        let files = (limit / 8).clamp(1, MAX_OPEN_FILES);
        let reserved =
            files + DESCRIPTORS_PER_WORKER * usize::from(workers) + DESCRIPTORS_ELSEWHERE;
        Self { files, connections: limit - reserved.min(limit - limit / 4) }
    }
}

/// The cores in the process's affinity mask. Empty where threads cannot be pinned.
pub(crate) fn cores() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    if let Ok(mask) = rustix::thread::sched_getaffinity(None) {
        return (0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).collect();
    }
    Vec::new()
}

/// Keeps the calling thread, and those that it starts, on one of [`cores`].
pub(crate) fn pin_to(core: usize) {
    #[cfg(target_os = "linux")]
    {
        let mut mask = rustix::thread::CpuSet::new();
        mask.set(core);
        if let Err(error) = rustix::thread::sched_setaffinity(None, &mask) {
            return tracing::warn!(core, %error, "cannot pin a worker");
        }
    }
    tracing::debug!(core, "pinned a worker");
}

#[cfg(test)]
mod tests {
    use super::Descriptors;

    #[test]
    fn connections_never_get_the_stores_descriptors() {
        assert_eq!(Descriptors::share(1024, 2), Descriptors { files: 128, connections: 696 });
        assert_eq!(Descriptors::share(65_536, 2), Descriptors { files: 256, connections: 65_080 });
        assert_eq!(Descriptors::share(64, 2), Descriptors { files: 8, connections: 16 });
    }
}
