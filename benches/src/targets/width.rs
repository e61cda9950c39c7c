//! Each feature of the remoting interface at each body size, to find the worst gap.

use std::time::Instant;
use std::{fs, slice};

use anyhow::ensure;
use gantry_client::{Security, random_seed};
use gantry_core::access::{ADMINISTRATOR, Credentials};
use gantry_core::client::calls;
use gantry_core::wire::Record;
use serde::Serialize;

use super::features::{IN_FLIGHT_BYTES, Kind, Popping, cost};
use super::node::{Node, launch};
use super::pipe::ask_all;
use super::table::figures;
use super::work::{PIPELINED, QUEUES, Work};
use super::{Figures, Plan, Side};
use crate::broker::{on_core, require_space, two_cores};
use crate::readback::STOCK_PULL;
use crate::requests::{filler, sequence_of};
use crate::series::Series;
use crate::{Observer, Workload, measure};

/// A cell has the plan's number of messages, but fewer if they are larger than this on average.
const FULL_COUNT_BYTES: u64 = 2560;

/// As stock producers and a broker's defaults allow.
const BATCH_MESSAGES: usize = 32;
const BATCH_BYTES: usize = 4 << 20;
const ITEM_OVERHEAD_BYTES: usize = 128;

/// Something that clients do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    /// Sends in the shape 16x64
    Send,
    /// The same over TLS
    Tls,
    /// The same, signed
    Acl,
    /// Sends of up to 32 messages a request
    Batch,
    /// Timers, until they have fired
    Timer,
    /// Half messages, each with its commit
    Transaction,
    /// Messages that are sent back, until they are in the retry topic
    Retry,
    /// Pulls of 32
    Pull,
    /// The same through a filter that passes everything
    Sql92,
    /// Pops, with an acknowledgement for each message
    Pop,
    /// The same, in order
    Ordered,
    /// Look-ups by message id
    Lookup,
    /// Requests for a queue's end
    Admin,
}

/// One feature at one size.
#[derive(Debug, Clone, Serialize)]
pub struct Cell {
    /// The feature.
    pub feature: Feature,
    /// The length of each body.
    pub body_bytes: usize,
    /// With `rate` and `cpu_us`. Empty if it failed, or if no batch holds such a body.
    pub figures: Figures,
    /// Why it failed.
    pub error: Option<String>,
}

impl Plan {
    /// Measures a feature on a fresh Gantry. `tls` must trust any certificate.
    pub fn cell(
        &self,
        feature: Feature,
        tls: &Security,
        observer: Observer<'_>,
    ) -> anyhow::Result<Cell> {
        Work { plan: self, observer }.sends(PIPELINED, self.duration).validate()?;
        let (body_bytes, bytes) = (self.body_bytes, self.messages * FULL_COUNT_BYTES);
        require_space(&self.dir, 8 * bytes)?;
        let messages = self.messages.min(bytes.div_ceil(body_bytes as u64));
        let work = Work { plan: &Plan { messages, ..self.clone() }, observer };
        let (broker_core, load_core) = two_cores()?;
        let result = on_core(load_core, || {
            let node = || Node::start(work.plan, Side::Gantry, [broker_core; 2], observer);
            let secured = |flags: Vec<String>, security: &Security| {
                let serve_flags = [self.serve_flags.clone(), flags].concat();
                let plan = Plan { serve_flags, ..self.clone() };
                let broker = launch(&plan, Side::Gantry, [broker_core; 2], observer)?;
                let sends = work.sends(work.flood(), self.duration);
                let sends = Workload { max_bytes: 2 * bytes, ..sends };
                let name_servers = slice::from_ref(&broker.name_server);
                let report = measure(name_servers, security, &sends, &broker.pids(), observer)?;
                ensure!(report.refusals.is_empty(), "sends were refused: {:?}", report.refusals);
                let cpu = report.broker_cpu_micros_per_message.unwrap_or_default();
                Ok(figures([("rate", report.rate), ("cpu_us", cpu)]))
            };
            match feature {
                Feature::Send => secured(Vec::new(), &Security::default()),
                Feature::Tls => secured(Vec::new(), tls),
                Feature::Acl => {
                    let file = tempfile::NamedTempFile::new()?;
                    let secret = format!("{:032x}", random_seed());
                    fs::write(&file, &secret)?;
                    let (user, secret) = (ADMINISTRATOR.into(), secret.as_str().into());
                    let credentials = Some(Credentials { user, secret });
                    let flag = format!("--admin-secret-file={}", file.path().display());
                    secured(vec![flag], &Security { credentials, tls: None })
                }
                Feature::Batch => match BATCH_BYTES / (body_bytes + ITEM_OVERHEAD_BYTES) {
                    0 => Ok(Figures::new()),
                    fits => work.sends_of(Kind::Batch(fits.min(BATCH_MESSAGES)), &node()?),
                },
                Feature::Timer => work.sends_of(Kind::Timer, &node()?),
                Feature::Transaction => work.sends_of(Kind::Transaction, &node()?),
                Feature::Retry => work.retries(&node()?),
                Feature::Pull => work.pulls(&node()?, "TAG", "*"),
                Feature::Sql92 => work.pulls(&node()?, "SQL92", "UNIQ_KEY IS NOT NULL"),
                Feature::Pop => work.pop(&node()?, Popping::Concurrent),
                Feature::Ordered => work.pop(&node()?, Popping::Ordered),
                Feature::Lookup => work.lookups(&node()?),
                Feature::Admin => work.queue_ends(&node()?),
            }
        });
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        Ok(Cell { feature, body_bytes, figures: result.unwrap_or_default(), error })
    }
}

impl Work<'_> {
    fn retries(self, node: &Node) -> anyhow::Result<Figures> {
        let (mut target, mut locators) = (node.new_topics(1, QUEUES)?, Vec::new());
        self.send_as(Kind::Plain, &target, Series::new(None), |reply| {
            locators.push(reply.locator()?);
            Ok(())
        })?;
        target.queues.truncate(1);
        target.queues[0].topic = format!("%RETRY%{}", target.name);
        self.deliver(node, &target, || {
            for locators in locators.chunks(IN_FLIGHT_BYTES.div_ceil(self.plan.body_bytes)) {
                let returns = locators.iter().map(|&it| calls::send_back(&target.name, it, 1));
                ask_all(&target, returns)?.iter().try_for_each(|reply| reply.success())?;
            }
            Ok(())
        })
    }

    fn pulls(self, node: &Node, language: &str, filter: &str) -> anyhow::Result<Figures> {
        let target = node.new_topics(1, QUEUES)?;
        let book = self.fill(node, &target, self.plan.messages)?;
        let mut reader = self.reader(&target, &book, STOCK_PULL)?;
        reader.subscription.expression_type = language.into();
        reader.subscription.sub_string = filter.into();
        timed(node, || book.check(&mut reader, false, self.observer))
    }

    fn lookups(self, node: &Node) -> anyhow::Result<Figures> {
        let (target, series) = (node.new_topics(1, QUEUES)?, Series::new(None));
        self.send_as(Kind::Plain, &target, series, |_| Ok(()))?;
        let sample = (0..self.plan.messages).step_by(10);
        let ids: Vec<_> = sample.clone().map(|it| series.id(it).to_string()).collect();
        let filler = filler(self.plan.body_bytes);
        timed(node, || {
            let queries =
                ids.iter().map(|id| calls::query_by_key(&target.name, id, 0..=i64::MAX, 1));
            for (reply, sequence) in ask_all(&target, queries)?.iter().zip(sample) {
                let found = Record::parse(&mut reply.body()?);
                let found = found.and_then(|record| sequence_of(record.body, &filler));
                ensure!(found == Some(sequence), "message {sequence} was not found by its id");
            }
            Ok(ids.len() as u64)
        })
    }

    fn queue_ends(self, node: &Node) -> anyhow::Result<Figures> {
        let target = node.new_topics(1, QUEUES)?;
        let queues = target.queues.iter().cycle().take(self.plan.messages as usize);
        timed(node, || {
            for reply in ask_all(&target, queues.map(calls::max_offset))? {
                ensure!(reply.offset()? == 0, "an empty queue has messages");
            }
            Ok(self.plan.messages)
        })
    }
}

/// The figures of `work`, which says how many messages it has handled.
fn timed(node: &Node, work: impl FnOnce() -> anyhow::Result<u64>) -> anyhow::Result<Figures> {
    let (cpu, start) = (node.cpu()?, Instant::now());
    let messages = work()?;
    let rate = messages as f64 / start.elapsed().as_secs_f64();
    Ok(cost(messages, cpu.spent()?, rate))
}
