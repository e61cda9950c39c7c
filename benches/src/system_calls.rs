//! Counts the system calls of other processes.

/// Counts every system call that some processes make, on any thread, from its start on.
///
/// It uses Linux's tracepoint `raw_syscalls:sys_enter`, which as a rule only root may use. While it
/// exists, system calls are slower on the whole machine, so nothing should be timed meanwhile. An
/// operation on an io_uring is no system call.
#[derive(Debug)]
pub struct SystemCalls {
    #[cfg(target_os = "linux")]
    threads: Vec<perf_event::Counter>,
}

/// Why this machine does not let system calls be counted.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotCounted(String);

#[cfg(target_os = "linux")]
impl SystemCalls {
    /// Begins to count. A thread that is being started at this very moment may be missed.
    pub fn start(pids: &[u32]) -> Result<Self, NotCounted> {
        use std::{fs, io};

        const ID: &str = "/sys/kernel/tracing/events/raw_syscalls/sys_enter/id";
        let id = fs::read_to_string(ID)
            .and_then(|text| text.trim().parse().map_err(io::Error::other))
            .map_err(|error| {
                NotCounted(format!("it takes root and a mounted tracefs to read {ID}: {error}"))
            })?;
        let mut builder = perf_event::Builder::new(perf_event::events::Tracepoint::with_id(id));
        builder.include_kernel().inherit(true).enabled(true);

        // All are listed before any is counted, or a new thread could be counted twice.
        let mut thread_ids: Vec<i32> = Vec::new();
        for pid in pids {
            let tasks = fs::read_dir(format!("/proc/{pid}/task"))
                .map_err(|error| NotCounted(format!("cannot list process {pid}: {error}")))?;
            let names = tasks.flatten().map(|task| task.file_name());
            thread_ids.extend(names.filter_map(|name| name.to_str()?.parse::<i32>().ok()));
        }
        let has_ended = |error: &io::Error| {
            rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::SRCH)
        };
        let threads = (thread_ids.into_iter().map(|id| builder.observe_pid(id).build()))
            .filter(|counter| !counter.as_ref().is_err_and(has_ended))
            .collect::<Result<_, _>>()
            .map_err(|error| NotCounted(format!("the kernel refuses perf_event_open: {error}")))?;
        Ok(Self { threads })
    }

    /// How many there have been.
    pub fn count(&mut self) -> std::io::Result<u64> {
        self.threads.iter_mut().map(perf_event::Counter::read).sum()
    }
}

#[cfg(not(target_os = "linux"))]
impl SystemCalls {
    /// Always refuses.
    pub fn start(_: &[u32]) -> Result<Self, NotCounted> {
        Err(NotCounted("it takes Linux".into()))
    }

    /// Always fails.
    pub fn count(&mut self) -> std::io::Result<u64> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
