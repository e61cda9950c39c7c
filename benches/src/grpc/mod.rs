//! What a message costs over gRPC: to send, and to receive and acknowledge.

mod lines;
mod load;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gantry_client::Security;
use gantry_core::client::calls;
use serde::Serialize;

use self::load::Load;
use crate::broker::{Broker, on_core, require_space, two_cores};
use crate::host::CpuMeter;
use crate::target::{BROKER_TIMEOUT, Line, Target};
use crate::{Contender, Observer, Progress, Shape};

const QUEUES: u16 = 8;

/// Bounds the disk, and the time that it takes to receive them.
const MAX_MESSAGES_PER_RUN: u64 = 300_000;

/// The gRPC benchmark. The brokers share one core and take turns, and the load has another.
#[derive(Debug, Clone)]
pub struct GrpcContest {
    /// Each with its name.
    pub contenders: Vec<(String, Contender)>,
    /// Connections, and calls in flight on each.
    pub shapes: Vec<Shape>,
    /// The length of each body.
    pub body_bytes: usize,
    /// How long each run sends. It then receives all that it has sent.
    pub duration: Duration,
    /// How often each run is repeated.
    pub rounds: u32,
    /// Where the brokers keep their data.
    pub dir: PathBuf,
}

/// One broker's run with one shape.
#[derive(Debug, Clone, Serialize)]
pub struct GrpcRun {
    /// The contender's name.
    pub broker: String,
    /// Connections, and calls in flight on each.
    pub shape: Shape,
    /// Each was sent, received and acknowledged.
    pub messages: u64,
    /// One call for each message.
    pub send: Cost,
    /// Up to 32 messages in each receive, and a call to acknowledge each.
    pub receive: Cost,
}

/// What half of a run took.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Cost {
    /// Of all the broker's threads.
    pub cpu_micros_per_message: f64,
    /// Over the whole half.
    pub messages_per_second: f64,
}

struct Entrant<'a> {
    name: &'a str,
    broker: Broker,
    load: Load,
}

impl GrpcContest {
    /// Every run, in the order in which they were made.
    pub fn run(&self, observer: Observer<'_>) -> anyhow::Result<Vec<GrpcRun>> {
        ensure!((8..=1 << 20).contains(&self.body_bytes), "the size must be 8 B to 1 MiB");
        ensure!(self.rounds > 0, "there must be at least one round");
        let runs = u64::from(self.rounds) * self.shapes.len() as u64;
        require_space(
            &self.dir,
            (runs + 8) * self.most_messages() * (self.body_bytes as u64 + 512),
        )?;
        let (broker_core, load_core) = two_cores()?;
        on_core(load_core, || {
            let mut entrants = Vec::new();
            for (name, contender) in &self.contenders {
                let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
                let flags = ["--grpc-port".into(), address.port().to_string()];
                let broker =
                    Broker::start_with(contender, &flags, &self.dir, broker_core, observer)
                        .with_context(|| format!("{name} did not start"))?;
                let load = prepare(&broker, address, &Security::default(), self.body_bytes)?;
                let mut entrant = Entrant { name, broker, load };
                let warm_up = match contender {
                    Contender::RocketMq { warm_up, .. } => *warm_up,
                    Contender::Gantry { .. } => Duration::ZERO,
                };
                let warm_at = Instant::now() + warm_up;
                for &shape in self.shapes.iter().cycle().take_while(|_| Instant::now() < warm_at) {
                    let progress = Progress { stage: "warming up", done: 0.0 };
                    self.run_once(&mut entrant, shape, &|| observer(progress))?;
                }
                entrants.push(entrant);
            }
            let mut all = Vec::new();
            for (number, &shape) in (0..runs).zip(self.shapes.iter().cycle()) {
                for entrant in &mut entrants {
                    let progress =
                        Progress { stage: entrant.name, done: number as f64 / runs as f64 };
                    all.push(self.run_once(entrant, shape, &|| observer(progress))?);
                }
            }
            Ok(all)
        })
    }

    fn most_messages(&self) -> u64 {
        MAX_MESSAGES_PER_RUN * 1024 / self.body_bytes.max(1024) as u64
    }

    fn run_once(
        &self,
        Entrant { name, broker, load }: &mut Entrant,
        shape: Shape,
        go_on: &dyn Fn() -> anyhow::Result<()>,
    ) -> anyhow::Result<GrpcRun> {
        let measured = |work: &mut dyn FnMut() -> anyhow::Result<u64>| {
            let (meter, start) = (CpuMeter::start(broker.pids()[0])?, Instant::now());
            let messages = work().with_context(|| format!("{name} failed"))?;
            let messages_per_second = messages as f64 / start.elapsed().as_secs_f64();
            let cpu_micros_per_message = meter.spent()?.as_secs_f64() * 1e6 / messages as f64;
            anyhow::Ok((messages, Cost { cpu_micros_per_message, messages_per_second }))
        };
        let mut producers = load.connect(shape, false)?;
        let (messages, send) = measured(&mut || {
            load.send(&mut producers, self.duration, self.most_messages(), go_on)
        })?;
        drop(producers);
        let mut consumers = load.connect(shape, true)?;
        let (_, receive) =
            measured(&mut || load.receive(&mut consumers, go_on).map(|()| messages))?;
        load.finish(consumers)?;
        Ok(GrpcRun { broker: (*name).into(), shape, messages, send, receive })
    }
}

/// RocketMQ makes neither topics nor groups for gRPC clients, and may start a group at the end.
pub(crate) fn prepare(
    broker: &Broker,
    address: SocketAddr,
    security: &Security,
    body_bytes: usize,
) -> anyhow::Result<Load> {
    gantry_client::block_on(async {
        let target =
            Target::find(std::slice::from_ref(&broker.name_server), security, QUEUES).await?;
        target.create().await?;
        for queue in &target.queues {
            let commit = calls::commit_offset(&target.name, queue, 0);
            Line::secured(security)
                .ask(&target.masters[0], BROKER_TIMEOUT, commit)
                .await?
                .success()?;
        }
        Ok(Load::new(address, security.clone(), target.name, body_bytes))
    })
}
