//! A broker process that lives for a measurement, with a store of its own.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use core_affinity::CoreId;
use gantry_core::client::Address;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Contender, Observer, Progress};

/// Enough for a JVM on one busy core.
const START_WITHIN: Duration = Duration::from_secs(180);
const STOP_WITHIN: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// Dropping it stops the process and deletes the store.
pub(crate) struct Broker {
    pub(crate) name_server: Address,
    /// The processes that do the broker's work: its own, then any slave's.
    own_pids: Vec<u32>,
    /// The other nodes of its cluster.
    peers: Vec<Broker>,
    command: Command,
    core: CoreId,
    child: Child,
    dir: TempDir,
}

/// A broker ended before it was ready, with these last words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Refused(String);

impl Broker {
    /// Starts a broker on `core` with an empty store under `parent`, and waits until it is ready.
    pub(crate) fn start(
        contender: &Contender,
        parent: &Path,
        core: CoreId,
        observer: Observer<'_>,
    ) -> anyhow::Result<Self> {
        Self::start_with(contender, &[], parent, core, observer)
    }

    /// Like [`start`](Self::start), but three nodes of Gantry, or RocketMQ with a slave.
    pub(crate) fn start_replicated(
        contender: &Contender,
        parent: &Path,
        core: CoreId,
        observer: Observer<'_>,
    ) -> anyhow::Result<Self> {
        let start = |flags: &[String]| Self::start_with(contender, flags, parent, core, observer);
        let Contender::Gantry { program, .. } = contender else {
            return start(&["--slave".into()]);
        };
        // Loopback addresses that nobody else is likely to have leave room for the usual ports.
        let [high, low, ..] = gantry_client::random_seed().to_le_bytes();
        let members = [1, 2, 3].map(|node| format!("127.{}.{low}.{node}", high | 128));
        let [first, others @ ..] = members.each_ref().map(|own| {
            ["--cluster", &members.join(","), "--listen", own, "--drain", "1s"].map(String::from)
        });
        let mut broker = start(&first)?;
        broker.peers = others.iter().map(|flags| start(flags)).collect::<Result<_, _>>()?;

        let mut status = gantry(program);
        status.args(["cluster", "status", "--wait", "60s", "--namesrv", &broker.name_server]);
        let status = status.output()?;
        ensure!(status.status.success(), "{}", String::from_utf8_lossy(&status.stderr).trim());
        Ok(broker)
    }

    /// Like [`start`](Self::start), with further options that both brokers' commands take.
    pub(crate) fn start_with(
        contender: &Contender,
        flags: &[String],
        parent: &Path,
        core: CoreId,
        observer: Observer<'_>,
    ) -> anyhow::Result<Self> {
        Self::launch(|store| command(contender, flags, store), parent, core, observer)
    }

    /// Starts what `command` makes of a store's path. It must print a line that starts with `Ready`.
    /// A script names the processes that do its work in the store's `broker.pid`.
    pub(crate) fn launch(
        command: impl FnOnce(&Path) -> anyhow::Result<Command>,
        parent: &Path,
        core: CoreId,
        observer: Observer<'_>,
    ) -> anyhow::Result<Self> {
        let dir = tempfile::Builder::new().prefix("gantry-bench-").tempdir_in(parent)?;
        let mut command = command(&dir.path().join("store"))?;
        let child = spawn(&mut command, dir.path(), core)?;
        let (name_server, own_pids, peers) = (Address::default(), vec![child.id()], Vec::new());
        let mut broker = Self { name_server, own_pids, peers, command, core, child, dir };
        broker.name_server = broker.await_ready(observer)?.to_string().into();
        if broker.store().join("broker.pid").exists() {
            let lines = broker.read("store/broker.pid")?;
            broker.own_pids = lines.lines().map(str::parse).collect::<Result<_, _>>()?;
        }
        Ok(broker)
    }

    /// One for each copy of the messages.
    pub(crate) fn pids(&self) -> Vec<u32> {
        self.peers.iter().chain([self]).flat_map(|it| &it.own_pids).copied().collect()
    }

    /// Where Gantry has said that it serves gRPC.
    pub(crate) fn grpc_address(&self) -> anyhow::Result<SocketAddr> {
        let banner = self.read("stdout")?;
        let line = banner.lines().find(|line| line.contains("gRPC"));
        line.and_then(first_address).context("the broker names no port for gRPC")
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    /// Every file of the store.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let (mut files, mut unseen) = (Vec::new(), vec![self.store()]);
        while let Some(path) = unseen.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => unseen.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => files.push(path),
            }
        }
        files
    }

    /// Writes the store's dirty pages, which the kernel would otherwise do in another broker's turn.
    pub(crate) fn sync(&self) -> anyhow::Result<()> {
        Ok(self.open_files().try_for_each(|file| file.sync_data())?)
    }

    /// Drops the store from the page cache, but for pages that are dirty or mapped.
    pub(crate) fn uncache(&self) -> anyhow::Result<()> {
        #[cfg(target_os = "linux")]
        for file in self.open_files() {
            rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        Ok(())
    }

    /// A running broker may delete any of them meanwhile.
    fn open_files(&self) -> impl Iterator<Item = File> {
        self.files().into_iter().filter_map(|path| File::open(path).ok())
    }

    /// Suspends the processes that do its work, or lets them go on.
    pub(crate) fn suspend(&mut self, is_suspended: bool) -> anyhow::Result<()> {
        let signal = if is_suspended { Signal::STOP } else { Signal::CONT };
        ensure!(self.child.try_wait()?.is_none(), "the broker has stopped");
        for pid in self.own_pids.iter().filter_map(|&pid| Pid::from_raw(pid as i32)) {
            kill_process(pid, signal)?;
        }
        Ok(())
    }

    /// Ends Gantry with `SIGKILL`, drops its store from the page cache, and starts it again. Returns
    /// how long the start took.
    pub(crate) fn kill_and_restart(&mut self, observer: Observer<'_>) -> anyhow::Result<Duration> {
        self.child.kill()?;
        self.child.wait()?;
        self.uncache()?;
        let start = Instant::now();
        self.child = spawn(&mut self.command, self.dir.path(), self.core)?;
        self.own_pids = vec![self.child.id()];
        self.name_server = self.await_ready(observer)?.to_string().into();
        Ok(start.elapsed())
    }

    /// The number after `name:` in one of the files that Linux keeps on the process.
    pub(crate) fn kernel_figure(&self, file: &str, name: &str) -> anyhow::Result<u64> {
        crate::host::kernel_figure(self.own_pids[0], file, name)
    }

    /// Returns the name server's address, which is the first on the line that starts with `Ready`.
    fn await_ready(&mut self, observer: Observer<'_>) -> anyhow::Result<SocketAddr> {
        let deadline = Instant::now() + START_WITHIN;
        loop {
            let banner = self.read("stdout")?;
            let is_ready = |line: &&str| line.starts_with("Ready") && line.ends_with('\n');
            if let Some(line) = banner.split_inclusive('\n').find(is_ready) {
                return first_address(line)
                    .with_context(|| format!("there is no address in {line:?}"));
            }
            observer(Progress { stage: "starting", done: 0.0 })?;
            if let Some(status) = self.child.try_wait()? {
                let errors = self.read("stderr")?;
                let words = errors.rsplit_once("error: ").map_or(&*errors, |(_, last)| last).trim();
                bail!(Refused(if words.is_empty() { status.to_string() } else { words.into() }));
            }
            ensure!(Instant::now() < deadline, "it was not ready in {START_WITHIN:?}");
            thread::sleep(LOOK_EVERY);
        }
    }

    fn read(&self, file: &str) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.dir.path().join(file))?).into_owned())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let deadline = Instant::now() + STOP_WITHIN;
        self.suspend(false).ok();
        // The id of a child that has been waited for may be another process's by now.
        if matches!(self.child.try_wait(), Ok(None)) {
            kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
        }
        while matches!(self.child.try_wait(), Ok(None)) {
            if Instant::now() >= deadline {
                self.child.kill().ok();
            }
            thread::sleep(LOOK_EVERY);
        }
    }
}

fn first_address(line: &str) -> Option<SocketAddr> {
    line.split([' ', ',', '\n']).find_map(|word| word.parse().ok())
}

fn spawn(command: &mut Command, dir: &Path, core: CoreId) -> anyhow::Result<Child> {
    command
        .stdin(Stdio::null())
        .stdout(File::create(dir.join("stdout"))?)
        .stderr(File::create(dir.join("stderr"))?);
    // A child starts on the cores of the thread that spawns it.
    on_core(core, || {
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
    })
}

fn command(contender: &Contender, flags: &[String], store: &Path) -> anyhow::Result<Command> {
    match contender {
        Contender::Gantry { program, runtime, disk } => {
            let mut command = gantry(program);
            command.args(["serve", "--threads", "1", "--data-dir"]).arg(store).args(flags);
            for (flag, choice) in [("--runtime", runtime), ("--disk", disk)] {
                command.args(choice.iter().flat_map(|choice| [flag, choice]));
            }
            // The nodes of a cluster need fixed ports.
            if !flags.iter().any(|flag| flag == "--cluster") {
                command.args(["--namesrv-port", "0", "--broker-port", "0"]);
            }
            Ok(command)
        }
        Contender::RocketMq { program, .. } => {
            let (mut command, (namesrv_port, broker_port)) = (Command::new(program), free_ports()?);
            command.args(["--namesrv-port", &namesrv_port.to_string()]);
            command.args(["--broker-port", &broker_port.to_string()]);
            command.args(flags).arg(store).arg("flushDiskType=SYNC_FLUSH");
            Ok(command)
        }
    }
}

/// A setting left over in the shell, `GANTRY_FLUSH=async` say, would falsify the figures.
pub(crate) fn gantry(program: &Path) -> Command {
    let mut command = Command::new(program);
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"GANTRY_")) {
        command.env_remove(name);
    }
    command
}

/// A port for the name server, and one for the broker.
pub(crate) fn free_ports() -> anyhow::Result<(u16, u16)> {
    /// Where else the broker and its slave listen, counted from the broker's port.
    const NEIGHBOURS: [i16; 5] = [-2, 1, 8, 10, 11];
    let bind = |port| TcpListener::bind(("127.0.0.1", port));
    for _ in 0..100 {
        let (name_server, broker) = (bind(0)?, bind(0)?);
        let broker_port = broker.local_addr()?.port();
        let is_free =
            |step| broker_port.checked_add_signed(step).is_some_and(|it| bind(it).is_ok());
        if NEIGHBOURS.into_iter().all(is_free) {
            return Ok((name_server.local_addr()?.port(), broker_port));
        }
    }
    bail!("cannot find free ports")
}

/// Refuses a run that could fill the disk.
pub(crate) fn require_space(dir: &Path, needed_bytes: u64) -> anyhow::Result<()> {
    let stats = rustix::fs::statvfs(dir)
        .with_context(|| format!("cannot use the directory {}", dir.display()))?;
    let free_bytes = stats.f_bavail * stats.f_frsize;
    ensure!(
        free_bytes >= needed_bytes,
        "a run may need {} MiB in {}, where {} MiB are free; send less or use --dir",
        needed_bytes >> 20,
        dir.display(),
        free_bytes >> 20
    );
    Ok(())
}

/// The first core that this process may use, for the broker, and the last, for the load.
pub(crate) fn two_cores() -> anyhow::Result<(CoreId, CoreId)> {
    match core_affinity::get_core_ids().unwrap_or_default()[..] {
        [broker, .., load] => Ok((broker, load)),
        _ => bail!("this needs two cores, one for the broker and one for the load"),
    }
}

/// Runs `work` on a thread of its own that is pinned to `core`.
pub(crate) fn on_core<T: Send>(
    core: CoreId,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    thread::scope(|scope| {
        let pinned = scope.spawn(|| {
            ensure!(
                core_affinity::set_for_current(core),
                "cannot pin a thread to core {}",
                core.id
            );
            work()
        });
        pinned.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
