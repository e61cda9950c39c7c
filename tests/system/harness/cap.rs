//! A broker under a memory cap, with a well-behaved client that must be served throughout.

use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use super::{Engine, Server, announce, queue};

const CAP_BYTES: u64 = 256_000_000;

pub(crate) struct Capped {
    pub(crate) server: Server,
    _group: Option<ControlGroup>,
}

impl Capped {
    /// Two workers and the default sizes. Where no control group can be made, the peak is only read.
    pub(crate) fn start() -> Self {
        let mut server = Server::on(Engine::TOKIO_URING, 2);
        let group = ControlGroup::below_our_own(server.ports.broker.port());
        if let Some(ControlGroup(path)) = &group {
            let enter = r#"echo $$ >"$0/cgroup.procs" && exec "$@""#;
            server.wrapper = ["sh", "-c", enter, path.to_str().unwrap()].map(String::from).into();
        }
        Self { server: server.started(), _group: group }
    }

    /// Runs `work` while the bystander sends and pulls, and prints what that cost it.
    pub(crate) fn endure(&self, work: impl FnOnce(&Server)) {
        let (mut client, (running, ended)) = (self.server.client(), channel::<()>());
        let bystander = std::thread::spawn(move || {
            let (own, body, mut times) = (queue("bystander", 0), [7; 1024], Vec::new());
            loop {
                let start = Instant::now();
                let offset = client.send(&own, &body).unwrap();
                assert_eq!(client.page(&own, offset, Duration::ZERO).unwrap().unwrap(), [body]);
                times.push(start.elapsed());
                if ended.recv_timeout(Duration::from_millis(5)) != Err(RecvTimeoutError::Timeout) {
                    return times;
                }
            }
        });
        work(&self.server);
        drop(running);
        let mut times = bystander.join().unwrap();
        // The kernel can drop the pages of the program's file, which are many in a debug build.
        let peak = self.server.memory_bytes("VmHWM") - self.server.memory_bytes("RssFile");
        times.sort();
        let [p50, p99, max] = [50, 99, 100].map(|share| times[(times.len() - 1) * share / 100]);
        announce(&format!(
            "{}: peak {} MB, {}; a send and its pull: p50 {p50:.1?}, p99 {p99:.1?}, max {max:.1?}",
            std::thread::current().name().unwrap_or_default(),
            peak / 1_000_000,
            if self._group.is_some() { "capped" } else { "not capped" },
        ));
        assert!(peak < CAP_BYTES);
    }
}

/// Of version 1. In version 2 a group with processes can have no children with limits.
struct ControlGroup(PathBuf);

impl ControlGroup {
    fn below_our_own(port: u16) -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let (_, own) = groups.lines().find_map(|line| line.split_once(":memory:"))?;
        let path = PathBuf::from(format!("/sys/fs/cgroup/memory{own}/gantry-test-{port}"));
        fs::create_dir_all(&path).ok()?;
        let group = Self(path);
        fs::write(group.0.join("memory.limit_in_bytes"), CAP_BYTES.to_string()).ok()?;
        Some(group)
    }
}

impl Drop for ControlGroup {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).ok();
    }
}
