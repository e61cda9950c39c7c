//! Each feature in the frames of RocketMQ's classic clients.

use std::slice;

use anyhow::ensure;
use gantry_core::client::calls;
use gantry_core::wire::Record;

use super::{Feature, Served, timed};
use crate::readback::STOCK_PULL;
use crate::requests::{filler, sequence_of};
use crate::series::Series;
use crate::targets::Figures;
use crate::targets::features::{IN_FLIGHT_BYTES, Kind, Popping};
use crate::targets::node::Node;
use crate::targets::pipe::ask_all;
use crate::targets::table::figures;
use crate::targets::work::{QUEUES, Work};
use crate::{Workload, measure};

impl Work<'_> {
    pub(super) fn by_remoting(self, feature: Feature, served: Served) -> anyhow::Result<Figures> {
        if matches!(feature, Feature::Send | Feature::Tls | Feature::Acl) {
            return self.flood_with_sends(&served);
        }
        let node = &Node::of(served.broker)?;
        match feature {
            Feature::Batch => self.sends_of(Kind::Batch(self.batch_messages()), node),
            Feature::Timer => self.sends_of(Kind::Timer, node),
            Feature::Transaction => self.sends_of(Kind::Transaction, node),
            Feature::Retry => self.retries(node),
            Feature::Pull => self.pulls(node, "TAG", "*"),
            Feature::Sql92 => self.pulls(node, "SQL92", super::PASSES_ALL),
            Feature::Pop => self.pop(node, Popping::Concurrent),
            Feature::Ordered => self.pop(node, Popping::Ordered),
            Feature::Lookup => self.lookups(node),
            _ => self.queue_ends(node),
        }
    }

    fn flood_with_sends(self, Served { broker, security, .. }: &Served) -> anyhow::Result<Figures> {
        let max_bytes = 4 * self.plan.messages * self.plan.body_bytes.max(1024) as u64;
        let sends = Workload { max_bytes, ..self.sends(self.flood(), self.plan.duration) };
        let name_servers = slice::from_ref(&broker.name_server);
        let report = measure(name_servers, security, &sends, &broker.pids(), self.observer)?;
        ensure!(report.refusals.is_empty(), "sends were refused: {:?}", report.refusals);
        let cpu = report.broker_cpu_micros_per_message.unwrap_or_default();
        Ok(figures([("rate", report.rate), ("cpu_us", cpu)]))
    }

    fn retries(self, node: &Node) -> anyhow::Result<Figures> {
        let (mut target, mut locators) = (node.new_topics(1, QUEUES)?, Vec::new());
        self.send_as(Kind::Plain, &target, Series::new(None), |reply| {
            locators.push(reply.locator()?);
            Ok(())
        })?;
        target.queues.truncate(1);
        target.queues[0].topic = gantry_core::operator::retry_topic(&target.name);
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
        timed(&node.broker, || book.check(&mut reader, false, self.observer))
    }

    fn lookups(self, node: &Node) -> anyhow::Result<Figures> {
        let (target, series) = (node.new_topics(1, QUEUES)?, Series::new(None));
        self.send_as(Kind::Plain, &target, series, |_| Ok(()))?;
        let sample = (0..self.plan.messages).step_by(10);
        let ids: Vec<_> = sample.clone().map(|it| series.id(it).to_string()).collect();
        let filler = filler(self.plan.body_bytes);
        timed(&node.broker, || {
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
        timed(&node.broker, || {
            for reply in ask_all(&target, queues.map(calls::max_offset))? {
                ensure!(reply.offset()? == 0, "an empty queue has messages");
            }
            Ok(self.plan.messages)
        })
    }
}
