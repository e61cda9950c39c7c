//! Each feature in the calls of RocketMQ 5's clients.

use gantry_core::grpc::schema::{FILTER_SQL, FilterExpression, MessageType};

use super::{Feature, PASSES_ALL, Served, timed};
use crate::grpc::prepare;
use crate::targets::Figures;
use crate::targets::work::Work;
use crate::workload::MAX_DURATION;
use crate::{Progress, Shape};

impl Work<'_> {
    pub(super) fn by_grpc(self, feature: Feature, served: &Served) -> anyhow::Result<Figures> {
        let Served { broker, security, .. } = served;
        let mut load = prepare(broker, broker.grpc_address()?, security, self.plan.body_bytes)?;
        match feature {
            Feature::Batch => load.batch = self.batch_messages(),
            Feature::Timer => load.kind = MessageType::Delay,
            Feature::Transaction => load.kind = MessageType::Transaction,
            Feature::Ordered => load.kind = MessageType::Fifo,
            Feature::Retry => load.fails_once = true,
            Feature::Sql92 => {
                load.filter = FilterExpression { kind: FILTER_SQL, expression: PASSES_ALL.into() };
            }
            _ => {}
        }
        let go_on = &|| (self.observer)(Progress { stage: "calling", done: 0.0 });
        let in_flight = self.flood().in_flight.div_ceil(load.batch as u32);
        let shape = Shape { connections: 4, in_flight };
        let mut producers = load.connect(shape, false)?;
        if feature == Feature::Admin {
            return timed(broker, || load.ask_routes(&mut producers, self.plan.messages));
        }
        let send = || load.send(&mut producers, MAX_DURATION, self.plan.messages, go_on);
        let sent = timed(broker, send)?;
        let mut consumers = load.connect(shape, true)?;
        let receive = || load.receive(&mut consumers, go_on).map(|()| sent["read_back"] as u64);
        let received = timed(broker, receive)?;
        let consumes =
            matches!(feature, Feature::Pop | Feature::Retry | Feature::Sql92 | Feature::Ordered);
        Ok(if consumes { received } else { sent })
    }
}
