//! Starting each side's broker with its best settings, and preparing it for a turn.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};
use std::{slice, thread};

use anyhow::{Context, ensure};
use core_affinity::CoreId;
use gantry_client::{block_on, random_seed};
use gantry_core::client::calls;
use gantry_core::wire::body::MessageQueue;

use super::pipe::ask_all;
use super::{Plan, Side};
use crate::broker::{Broker, free_ports, gantry};
use crate::host::CpuMeter;
use crate::target::Target;
use crate::{Observer, Progress};

/// RocketMQ would shed load that has waited 200 ms, and cut a pull at 32 messages, or at 8 from disk.
const ROCKETMQ_SETTINGS: [&str; 8] = [
    "waitTimeMillsInSendQueue=10000",
    "waitTimeMillsInTransactionQueue=10000",
    "waitTimeMillsInAckQueue=10000",
    "osPageCacheBusyTimeOutMills=10000",
    "maxTransferCountOnMessageInMemory=1024",
    "maxTransferCountOnMessageInDisk=1024",
    "maxTransferBytesOnMessageInMemory=4194304",
    "maxTransferBytesOnMessageInDisk=4194304",
];

/// A broker is idle once it uses at most a tenth of its core for this long.
const IDLE_FOR: Duration = Duration::from_millis(200);
const SETTLE_WITHIN: Duration = Duration::from_secs(20);

/// A side's running broker.
pub(super) struct Node {
    pub(super) broker: Broker,
    /// Where it is, if it speaks RocketMQ's protocol. A name server forgets a suspended broker.
    place: Option<Target>,
}

/// The script that installs and runs a peer.
pub(super) fn script(side: Side) -> Option<&'static str> {
    match side {
        Side::Gantry | Side::GantryTwoWorkers | Side::GantryManyTopics => None,
        Side::RocketmqSynced | Side::RocketmqUnsynced => Some("rocketmq"),
        Side::KafkaSynced | Side::KafkaUnsynced => Some("kafka"),
        Side::NatsSynced | Side::NatsUnsynced => Some("nats"),
    }
}

impl Node {
    pub(super) fn start(
        plan: &Plan,
        side: Side,
        cores: [CoreId; 2],
        observer: Observer<'_>,
    ) -> anyhow::Result<Self> {
        let broker = launch(plan, side, cores, observer)?;
        match script(side) {
            None | Some("rocketmq") => Self::of(broker),
            _ => Ok(Self { broker, place: None }),
        }
    }

    /// Finds a broker that speaks RocketMQ's protocol.
    pub(super) fn of(broker: Broker) -> anyhow::Result<Self> {
        let mut node = Self { broker, place: None };
        node.locate()?;
        Ok(node)
    }

    /// Kills Gantry and starts it again, at an address that `target` follows. Returns how long the
    /// start took.
    pub(super) fn restart(
        &mut self,
        target: &mut Target,
        observer: Observer<'_>,
    ) -> anyhow::Result<Duration> {
        let took = self.broker.kill_and_restart(observer)?;
        target.masters = self.locate()?.masters.clone();
        Ok(took)
    }

    fn locate(&mut self) -> anyhow::Result<&Target> {
        let name_servers = slice::from_ref(&self.broker.name_server);
        Ok(self.place.insert(block_on(Target::find(name_servers, &Default::default(), 1))?))
    }

    /// Makes a group and `topics` topics. The first topic is named as the group is.
    pub(super) fn new_topics(&self, topics: u32, queues: u16) -> anyhow::Result<Target> {
        let mut target = self.place.clone().context("this broker has another protocol")?;
        target.name = format!("gantry-bench-{:08x}", random_seed() as u32);
        let others = (1..topics).map(|topic| format!("{}-{topic}", target.name));
        let names: Vec<_> = [target.name.clone()].into_iter().chain(others).collect();
        let mut replies = ask_all(&target, [calls::put_group(&target.name)])?;
        replies.extend(ask_all(&target, names.iter().map(|it| calls::put_topic(it, queues)))?);
        replies.iter().try_for_each(|reply| reply.success()).context("cannot make a topic")?;
        let broker_name = target.queues[0].broker_name.clone();
        let ids = names.iter().flat_map(|name| (0..queues.into()).map(move |id| (name, id)));
        target.queues = ids
            .map(|(topic, queue_id)| MessageQueue {
                topic: topic.clone(),
                broker_name: broker_name.clone(),
                queue_id,
            })
            .collect();
        Ok(target)
    }

    pub(super) fn cpu(&self) -> anyhow::Result<CpuMeter> {
        CpuMeter::start(self.broker.pids()[0])
    }

    pub(super) fn disk_read_bytes(&self) -> anyhow::Result<u64> {
        self.broker.kernel_figure("io", "read_bytes")
    }

    /// Lets it finish what it has put off, such as compiling, or what came due while it was suspended.
    pub(super) fn settle(&self, observer: Observer<'_>) -> anyhow::Result<()> {
        let start = Instant::now();
        while start.elapsed() < SETTLE_WITHIN {
            observer(Progress { stage: "settling", done: 0.0 })?;
            let cpu = self.cpu()?;
            thread::sleep(IDLE_FOR);
            if cpu.spent()? <= IDLE_FOR / 10 {
                break;
            }
        }
        Ok(())
    }

    /// Takes what was stored from `since` on out of the page cache.
    ///
    /// RocketMQ maps its files, and the kernel ignores advice about mapped pages. It does drop those
    /// that a direct write covers, so each such file is written over with its own bytes.
    pub(super) fn make_cold(&mut self, since: SystemTime) -> anyhow::Result<()> {
        const BLOCK_BYTES: u64 = 1 << 20;
        self.broker.suspend(true)?;
        self.broker.sync()?;
        let mapped =
            ["store/commitlog", "store/consumequeue"].map(|it| self.broker.store().join(it));
        for path in self.broker.files() {
            let stat = path.metadata()?;
            if mapped.iter().any(|dir| path.starts_with(dir)) && stat.modified()? >= since {
                // They are sparse, and filled from the front.
                let blocks = (stat.blocks() * 512).div_ceil(BLOCK_BYTES);
                let mut copy = Command::new("dd");
                copy.args(["if", "of"].map(|end| format!("{end}={}", path.display())));
                copy.args([format!("bs={BLOCK_BYTES}"), format!("count={blocks}")]);
                copy.args(["conv=notrunc,fdatasync", "oflag=direct", "status=none"]);
                ensure!(copy.status()?.success(), "cannot rewrite {}", path.display());
            }
        }
        self.broker.uncache()?;
        self.broker.suspend(false)
    }
}

pub(super) fn launch(
    plan: &Plan,
    side: Side,
    cores: [CoreId; 2],
    observer: Observer<'_>,
) -> anyhow::Result<Broker> {
    let command = |store: &Path| match script(side) {
        None => Ok(gantry_command(plan, side, cores, store)),
        Some(name) => peer_command(&plan.scripts.join(name), side, store),
    };
    Broker::launch(command, &plan.dir, cores[0], observer).context("it did not start")
}

fn gantry_command(plan: &Plan, side: Side, cores: [CoreId; 2], store: &Path) -> Command {
    let mut command = if side == Side::GantryTwoWorkers {
        let mut command = gantry(Path::new("taskset"));
        command.args(["--cpu-list", &format!("{},{}", cores[0].id, cores[1].id)]);
        command.arg(&plan.program).args(["serve", "--threads", "2"]);
        command
    } else {
        let mut command = gantry(&plan.program);
        command.args(["serve", "--threads", "1"]);
        command
    };
    for port in ["--namesrv-port", "--broker-port", "--grpc-port"] {
        command.args([port, "0"]);
    }
    if let Some(bytes) = plan.recycle_bytes {
        command.args(["--when-full", "drop-oldest", "--disk-budget", &format!("{bytes}B")]);
    }
    command.arg("--data-dir").arg(store).args(&plan.serve_flags);
    command
}

fn peer_command(script: &Path, side: Side, store: &Path) -> anyhow::Result<Command> {
    let (first, second) = free_ports()?;
    let (mut command, first, second) =
        (Command::new(script), first.to_string(), second.to_string());
    match side {
        Side::NatsSynced => command.args([&first, "synced"]).arg(store),
        Side::NatsUnsynced => command.args([&first, "unsynced"]).arg(store),
        Side::KafkaSynced | Side::KafkaUnsynced => command.args([first, second]).arg(store),
        _ => command
            .args(["--namesrv-port", &first, "--broker-port", &second])
            .arg(store)
            .args(ROCKETMQ_SETTINGS)
            .args((side == Side::RocketmqSynced).then_some("flushDiskType=SYNC_FLUSH")),
    };
    Ok(command)
}
