//! The machine that measures.

use std::time::Duration;

use anyhow::Context;
use serde::Serialize;
use sysinfo::{
    CpuRefreshKind, MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind,
    System,
};

/// The machine that figures were taken on.
#[derive(Debug, Clone, Serialize)]
pub struct Host {
    /// The processor's model.
    pub cpu: String,
    /// Its logical cores.
    pub cores: usize,
    /// The machine's memory.
    pub memory_bytes: u64,
    /// The kernel's name and release.
    pub kernel: String,
}

impl Host {
    /// Describes this machine.
    pub fn this() -> Self {
        let (cpu, memory) = (CpuRefreshKind::nothing(), MemoryRefreshKind::nothing().with_ram());
        let wanted = RefreshKind::nothing().with_cpu(cpu).with_memory(memory);
        let system = System::new_with_specifics(wanted).ok();
        let cpus = system.as_ref().map_or(&[][..], System::cpus);
        Self {
            cpu: cpus.first().map_or("unknown", |cpu| cpu.brand()).into(),
            cores: cpus.len(),
            memory_bytes: system.as_ref().map_or(0, System::total_memory),
            kernel: System::kernel_long_version().unwrap_or_else(|_| "unknown".into()),
        }
    }
}

/// The most resident memory that a process has had since its start. It takes Linux.
pub(crate) fn peak_resident_bytes(pid: u32) -> anyhow::Result<u64> {
    Ok(1024 * kernel_figure(pid, "status", "VmHWM")?)
}

/// The number after `name:` in one of the files that Linux keeps on a process.
pub(crate) fn kernel_figure(pid: u32, file: &str, name: &str) -> anyhow::Result<u64> {
    let path = format!("/proc/{pid}/{file}");
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok())
        .with_context(|| format!("{path} has no {name}"))
}

/// The CPU time of all threads of a process, in user and kernel mode. Linux counts it in steps of
/// 10 ms.
pub(crate) struct CpuMeter {
    pid: Pid,
    at_start: Duration,
}

impl CpuMeter {
    pub(crate) fn start(pid: u32) -> anyhow::Result<Self> {
        let pid = Pid::from_u32(pid);
        Ok(Self { pid, at_start: cpu_time(pid)? })
    }

    pub(crate) fn spent(&self) -> anyhow::Result<Duration> {
        Ok(cpu_time(self.pid)?.saturating_sub(self.at_start))
    }
}

fn cpu_time(pid: Pid) -> anyhow::Result<Duration> {
    let mut system = System::new()?;
    let only_cpu = ProcessRefreshKind::nothing().without_tasks().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, only_cpu);
    let process = system.process(pid).with_context(|| format!("there is no process {pid}"))?;
    Ok(Duration::from_millis(process.accumulated_cpu_time()))
}
