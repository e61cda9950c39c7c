//! A broker in a child process, with its own ports and directory.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use gantry_core::disk::FileKind;
use rustix::process::{Pid, Signal, kill_process};

use super::ports::Ports;
use super::{Client, root, scratch, wait_for};

/// A runtime and, where it has the choice, a disk back end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Engine(&'static [&'static str]);

impl Engine {
    pub(crate) const TOKIO_URING: Self = Self(&["--runtime", "tokio", "--disk", "uring"]);
    pub(crate) const TOKIO_THREADS: Self = Self(&["--runtime", "tokio", "--disk", "threads"]);
    pub(crate) const SMOL_URING: Self = Self(&["--runtime", "smol", "--disk", "uring"]);
    pub(crate) const SMOL_THREADS: Self = Self(&["--runtime", "smol", "--disk", "threads"]);
    pub(crate) const GLOMMIO: Self = Self(&["--runtime", "glommio"]);

    pub(crate) const ALL: [Self; 5] = [
        Self::TOKIO_URING,
        Self::SMOL_THREADS,
        Self::GLOMMIO,
        Self::TOKIO_THREADS,
        Self::SMOL_URING,
    ];
}

/// A broker that can be started, stopped and started again over the same data.
pub(crate) struct Server {
    pub(crate) ports: Ports,
    /// What follows the directory and the ports on the command line of the next start.
    pub(crate) flags: Vec<String>,
    /// A command that runs the broker's, such as `unshare --user`.
    pub(crate) wrapper: Vec<String>,
    /// Whether the command line has `--grpc-port`.
    pub(crate) names_grpc_port: bool,
    is_rocketmq: bool,
    home: tempfile::TempDir,
    child: Option<Child>,
}

impl Server {
    /// Gantry with its default settings, not yet started.
    pub(crate) fn new() -> Self {
        Self {
            ports: Ports::claim(),
            flags: Vec::new(),
            wrapper: Vec::new(),
            names_grpc_port: true,
            is_rocketmq: false,
            home: scratch(),
            child: None,
        }
    }

    /// The real RocketMQ, not yet started.
    pub(crate) fn rocketmq() -> Self {
        let mut server = Self::new();
        server.is_rocketmq = true;
        server
    }

    /// Gantry on this engine, not yet started.
    pub(crate) fn on(engine: Engine, threads: u16) -> Self {
        let mut server = Self::new();
        server.switch_to(engine, threads);
        server
    }

    /// Replaces the flags of the next start.
    pub(crate) fn switch_to(&mut self, engine: Engine, threads: u16) {
        self.flags = vec![format!("--threads={threads}")];
        self.flags.extend(engine.0.iter().map(ToString::to_string));
    }

    /// Adds flags, each one word such as `--flush=async`.
    pub(crate) fn with(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(ToString::to_string));
        self
    }

    pub(crate) fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Returns once the broker says that it is ready.
    #[track_caller]
    pub(crate) fn start(&mut self) {
        if let Err(status) = self.try_start() {
            panic!("the broker did not start: {status}");
        }
    }

    /// Returns once the broker says that it is ready, or has exited.
    pub(crate) fn try_start(&mut self) -> Result<(), ExitStatus> {
        self.spawn();
        wait_for("the broker to start", || match self.exit_status() {
            Some(status) => Some(Err(status)),
            None => self.banner().lines().any(|line| line.starts_with("Ready")).then_some(Ok(())),
        })
    }

    /// Returns at once.
    pub(crate) fn spawn(&mut self) {
        assert!(self.child.is_none(), "the broker is already running");
        let output = |name| File::create(self.home.path().join(name)).unwrap();
        let mut command = self.command();
        command.stdin(Stdio::null()).stdout(output("stdout")).stderr(output("stderr"));
        self.child = Some(command.spawn().unwrap());
    }

    /// Checks that the start fails, with one sentence that has all these words.
    #[track_caller]
    pub(crate) fn assert_start_fails(&mut self, words: &[&str]) {
        let status = self.try_start().expect_err("the broker started");
        assert_eq!(status.code(), Some(1));
        let log = self.log();
        assert_eq!(log.lines().count(), 1, "expected one line");
        assert!(words.iter().all(|word| log.contains(word)), "expected the words {words:?}");
        assert_eq!(self.banner(), "");
    }

    /// A new connection to the broker's port.
    pub(crate) fn client(&self) -> Client {
        Client::connect(self.ports.broker)
    }

    /// Sends a signal, and waits for the broker to exit.
    pub(crate) fn stop(&mut self, signal: Signal) -> ExitStatus {
        assert_eq!(self.exit_status(), None, "the broker had already exited");
        kill_process(self.pid(), signal).unwrap();
        self.await_exit()
    }

    /// Ends Gantry without warning. RocketMQ would lose offsets to that, so it is asked to stop.
    pub(crate) fn kill(&mut self) {
        self.stop(self.kill_signal());
    }

    pub(crate) fn await_exit(&mut self) -> ExitStatus {
        wait_for("the broker to exit", || self.exit_status())
    }

    pub(crate) fn product(&self) -> &'static str {
        if self.is_rocketmq { "rocketmq" } else { "gantry" }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().expect("the broker is not running"))
    }

    /// What the kernel shows of the running broker.
    pub(crate) fn proc_dir(&self) -> PathBuf {
        format!("/proc/{}", self.pid().as_raw_pid()).into()
    }

    /// One of the sizes in its `/proc/PID/status`, such as `VmHWM`.
    pub(crate) fn memory_bytes(&self, name: &str) -> u64 {
        1024 * super::status_number(
            &fs::read_to_string(self.proc_dir().join("status")).unwrap(),
            name,
        )
    }

    pub(crate) fn stored_bytes(&self) -> u64 {
        let files = fs::read_dir(self.data_dir()).unwrap();
        files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The store's files of one kind, by shard and then by number.
    pub(crate) fn files(&self, kind: FileKind) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.data_dir()).unwrap().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths.collect();
        paths.retain(|path| path.extension().is_some_and(|end| *end == *kind.to_string()));
        paths.sort();
        paths
    }

    /// The standard output of the latest start.
    pub(crate) fn banner(&self) -> String {
        self.output("stdout")
    }

    /// The standard error of the latest start.
    pub(crate) fn log(&self) -> String {
        self.output("stderr")
    }

    fn output(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join(name)).unwrap_or_default()).into()
    }

    fn command(&self) -> Command {
        let ports = [
            "--namesrv-port".into(),
            self.ports.name_server.port().to_string(),
            "--broker-port".into(),
            self.ports.broker.port().to_string(),
        ];
        if self.is_rocketmq {
            let mut command = Command::new(root().join("scripts/rocketmq"));
            command.args(ports).args(["--heap", "1g"]).arg(self.data_dir());
            // Otherwise it turns sends away whenever its young JVM stalls, and its name server
            // misses a topic's update that coincides with another's.
            command.args(["brokerFastFailureEnable=false", "enableSingleTopicRegister=true"]);
            command.args(&self.flags);
            return command;
        }
        let program = super::gantry();
        let gantry = [&program, "serve", "--data-dir"];
        let mut words = self.wrapper.iter().map(String::as_str).chain(gantry);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg(self.data_dir()).args(ports).args(&self.flags);
        command
            .args(self.names_grpc_port.then(|| format!("--grpc-port={}", self.ports.grpc.port())));
        // Settings also come from the environment.
        command.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH"));
        command
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        let child = self.child.as_mut().expect("the broker is not running");
        child.try_wait().unwrap().inspect(|_| self.child = None)
    }

    fn kill_signal(&self) -> Signal {
        if self.is_rocketmq { Signal::TERM } else { Signal::KILL }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            kill_process(Pid::from_child(&child), self.kill_signal()).ok();
            child.wait().ok();
        }
        if std::thread::panicking() {
            self.home.disable_cleanup(true);
            let (home, flags) = (self.home.path().display(), self.flags.join(" "));
            eprintln!("The broker in {home}, with flags [{flags}], logged:\n{}", self.log());
        }
    }
}
