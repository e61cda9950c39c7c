//! How long a look-up by key takes in a large store.

use std::time::Instant;

use anyhow::ensure;
use gantry_client::random_seed;
use hdrhistogram::Histogram;
use rand::SeedableRng;
use rand::seq::index;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;

use crate::readback::{self, LARGE_PULL};
use crate::series::{Property, Series};
use crate::target::{Line, Target};
use crate::trial::new_topic;
use crate::{Latency, Observer, Progress, SENDING_SHARE, Trial};

/// The look-up benchmark.
#[derive(Debug, Clone)]
pub struct Lookup {
    /// The broker and the bodies.
    pub trial: Trial,
    /// How many are stored, each with a key of its own besides its id.
    pub messages: u64,
    /// How many present keys are looked up, and how many absent ones.
    pub keys: u64,
}

/// What the look-up benchmark found.
#[derive(Debug, Clone, Serialize)]
pub struct LookupReport {
    /// How many were stored and read back.
    pub messages: u64,
    /// How many keys of each kind were looked up in each pass.
    pub keys: u64,
    /// The first look-up after the restart, with nothing cached. It counts in no pass.
    pub very_first_micros: f64,
    /// Keys that have not been asked for since the store was dropped from the page cache.
    pub first_time: Pass,
    /// The same keys again.
    pub repeated: Pass,
}

/// One look-up of each key, one at a time.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Pass {
    /// Keys that one message has.
    pub present_micros: Latency,
    /// Keys that none has.
    pub absent_micros: Latency,
}

impl Lookup {
    /// Fills a broker, restarts it with nothing cached, and looks up random keys.
    pub fn run(&self, observer: Observer<'_>) -> anyhow::Result<LookupReport> {
        let Self { ref trial, messages, keys } = *self;
        ensure!((1..messages).contains(&keys), "there must be more messages than keys to look up");
        trial.with_broker(messages, observer, async |broker| {
            let mut target = new_topic(broker).await?;
            let series = Series::new(Some(Property::Key));
            let (_, ledger) = trial.fill(&target, series, messages, None, observer)?;
            broker.kill_and_restart(observer)?;
            target.follow(&broker.name_server).await?;

            let mut line = Line::new();
            ensure!(target.readable(&mut line).await? == messages, "the restart lost messages");
            let mut random = Xoshiro256PlusPlus::seed_from_u64(random_seed());
            let mut chosen =
                index::sample(&mut random, messages as usize, keys as usize + 1).into_vec();
            let very_first = chosen.split_off(keys as usize);
            let very_first = self.pass(&target, &mut line, &very_first, observer).await?;
            let first_time = self.pass(&target, &mut line, &chosen, observer).await?;
            let repeated = self.pass(&target, &mut line, &chosen, observer).await?;

            readback::run(&target, trial.body_bytes, &ledger, LARGE_PULL, observer).await?;
            let very_first_micros = very_first.present_micros.max;
            Ok(LookupReport { messages, keys, very_first_micros, first_time, repeated })
        })
    }

    /// Looks up the key of each chosen message, each followed by a key that was never sent.
    async fn pass(
        &self,
        target: &Target,
        line: &mut Line,
        chosen: &[usize],
        observer: Observer<'_>,
    ) -> anyhow::Result<Pass> {
        let (mut present, mut absent) = (Histogram::new(3)?, Histogram::new(3)?);
        for sequence in chosen.iter().map(|&sequence| sequence as u64) {
            observer(Progress { stage: "looking up", done: SENDING_SHARE })?;
            for (nanos, sequence) in
                [(&mut present, sequence), (&mut absent, sequence + self.messages)]
            {
                let key = Property::Key.value(sequence).to_string();
                let expected = (sequence < self.messages).then_some(sequence);
                let start = Instant::now();
                self.trial.look_up(target, line, &key, expected).await?;
                nanos.record(start.elapsed().as_nanos() as u64)?;
            }
        }
        Ok(Pass {
            present_micros: Latency::from_nanos(&present),
            absent_micros: Latency::from_nanos(&absent),
        })
    }
}
