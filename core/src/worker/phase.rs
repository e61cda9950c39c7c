//! A worker's life from its start to its stop.

use std::time::Duration;

use super::Worker;
use crate::mail::Letter;
use crate::{Fatal, Moment, Output};

/// How long a stop waits for accepted requests to be answered, and the answers to be taken.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a node that leaves tries to hand its shards over, however short its drain time is.
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq)]
pub(super) enum Phase {
    Starting,
    Serving,
    /// Serving, since this moment, while other nodes take over and clients move to them. The moment
    /// goes once this worker is needed no more.
    Leaving(Option<Moment>),
    /// Answering what was accepted, until this moment at the latest.
    Draining(Moment),
    /// Waiting for the other workers to drain, and then for the logs.
    Settling,
    /// The result is yet to be put out.
    Stopping(Result<(), Fatal>),
    Stopped,
}

impl Worker {
    pub(super) fn has_stopped(&self) -> bool {
        matches!(self.phase, Phase::Stopping(_) | Phase::Stopped)
    }

    pub(super) fn begin_stop(&mut self) {
        match (&self.phase, &mut self.cluster) {
            (Phase::Starting | Phase::Serving, Some(cluster)) => {
                cluster.leave();
                self.phase = Phase::Leaving(Some(self.cx.now.monotonic));
            }
            (Phase::Starting | Phase::Serving, None) => self.begin_drain(),
            _ => {}
        }
    }

    pub(super) fn advance_phase(&mut self) {
        let (now, workers) = (self.cx.now.monotonic, self.cx.config.workers);
        match (&self.phase, self.summary) {
            (Phase::Starting, Some(summary))
                if self.is_unformed || self.has_catalog && self.cx.has_every_shard_opened() =>
            {
                self.outputs.push_back(Output::Ready(summary));
                self.phase = Phase::Serving;
            }
            (Phase::Leaving(Some(since)), _) if !self.is_needed(now - *since) => {
                self.cx.post.broadcast(|| Letter::Idle);
                self.phase = Phase::Leaving(None);
            }
            (Phase::Leaving(None), _) if self.idle_workers == workers => self.begin_drain(),
            (Phase::Draining(until), _) if self.front.is_drained() || *until <= now => {
                self.front.close_all(&mut self.cx);
                self.cx.post.broadcast(|| Letter::Drained);
                self.phase = Phase::Settling;
            }
            (Phase::Settling, _) if self.drained_workers == workers => {
                // Without the catalog no request was served, so there is nothing to finish.
                let open = self.shards.values_mut().filter(|_| self.has_catalog);
                if open.map(|shard| shard.settle(&mut self.cx)).filter(|settled| !settled).count()
                    == 0
                {
                    self.phase = Phase::Stopping(Ok(()));
                }
            }
            _ => {}
        }
    }

    pub(super) fn fail(&mut self, fatal: Fatal) {
        self.cx.post.broadcast(|| Letter::Failed(fatal.clone()));
        self.phase = Phase::Stopping(Err(fatal));
    }

    /// Whether staying would spare clients a fault. They move when they next fetch routes.
    fn is_needed(&self, leaving_for: Duration) -> bool {
        let (view, drain) = (&self.cx.cluster, self.cx.cluster_config().drain);
        let has_heir = view.has_quorum && view.others.iter().any(|other| !other.is_leaving);
        let leads =
            self.shards.values().any(|shard| shard.reign().1.is_none_or(|it| it == view.node));
        has_heir
            && (leads && leaving_for < HAND_OVER_TIMEOUT.max(drain)
                || self.has_clients() && leaving_for < drain)
    }

    fn has_clients(&self) -> bool {
        self.front.has_broker_clients()
    }

    fn begin_drain(&mut self) {
        self.phase = Phase::Draining(self.cx.now.monotonic + DRAIN_TIMEOUT);
        self.front.begin_stop(&mut self.cx);
        self.cluster.iter_mut().for_each(|cluster| cluster.give_up(&mut self.cx));
    }
}
