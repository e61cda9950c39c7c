//! How the broker is doing as a whole.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use gantry_core::operator::ProblemKind;
use serde::Deserialize;
use serde_json::json;

use super::Reply;
use crate::broker::Broker;
use crate::doctor::Doctor;
use crate::error::{Params, Result};
use crate::language::Language;
use crate::survey::clients;
use crate::visitor::{OVERSIGHT, Visitor};

const LANES_SHOWN: usize = 8;

pub(super) async fn overview(visitor: Visitor) -> Reply {
    let survey = visitor.admit([OVERSIGHT]).await?.survey().await?;
    let (node, sends) = (&survey.node, &survey.meters.sends);
    let mut behind: Vec<_> = survey.all_lanes().filter(|(.., lane)| lane.lag() > 0).collect();
    behind.sort_by_cached_key(|(.., lane)| Reverse(lane.lag()));
    let worst = behind.iter().take(LANES_SHOWN).map(|(group, topic, lane)| {
        json!({ "group": group, "topic": topic, "lag": lane.lag(), "lag_ms": lane.age_ms(node.now_ms) })
    });
    Ok(Json(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "cluster": node.cluster,
        "now_ms": node.now_ms,
        "topics": node.topics,
        "groups": node.groups,
        "consumers": survey.crowds.values().map(|crowd| clients(crowd).len()).sum::<usize>(),
        "messages_in": survey.total(|shard| shard.messages_in),
        "messages_out": survey.total(|shard| shard.messages_out),
        "sends": sends.count(),
        "send_us": sends.sum_us,
        "send_errors": survey.meters.send_errors,
        "lag": behind.iter().map(|(.., lane)| lane.lag()).sum::<u64>(),
        "dead_letters": survey.dead_letters().map(|(_, volume)| volume.held).sum::<u64>(),
        "timers": survey.total(|shard| shard.timers),
        "transactions": survey.total(|shard| shard.transactions),
        "disk_bytes": survey.total(|shard| shard.bytes),
        "budget_bytes": survey.budget_bytes(),
        "is_full": survey.is_full(),
        "furthest_behind": worst.collect::<Vec<_>>(),
    })))
}

pub(super) async fn cluster(visitor: Visitor) -> Reply {
    let survey = visitor.admit([OVERSIGHT]).await?.survey().await?;
    let replication = &survey.node.replication;
    let shards = survey.node.shards.iter().map(|number| {
        let summary = survey.shards.get(number);
        json!({
            "shard": number,
            "replication": replication.shards.iter().find(|it| it.shard == *number),
            "bytes": summary.map(|it| it.bytes),
            "oldest_ms": summary.and_then(|it| it.oldest_ms),
            "messages_in": summary.map(|it| it.messages_in),
            "problem": survey.silent.get(number),
        })
    });
    Ok(Json(json!({
        "cluster": survey.node.cluster,
        "brokers": survey.node.brokers,
        "workers": survey.node.workers,
        "has_quorum": replication.has_quorum,
        "nodes": replication.nodes,
        "free_bytes": survey.free_bytes,
        "shards": shards.collect::<Vec<_>>(),
    })))
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Consultation {
    patience_ms: u32,
    lang: Language,
}

impl Default for Consultation {
    fn default() -> Self {
        Self { patience_ms: 60_000, lang: Language::default() }
    }
}

pub(super) async fn doctor(visitor: Visitor, Params(asked): Params<Consultation>) -> Reply {
    let broker = visitor.admit([OVERSIGHT]).await?;
    let (survey, patience_ms) = (broker.survey().await?, asked.patience_ms.into());
    let doctor =
        Doctor { visitor: &visitor, broker, survey: &survey, patience_ms, language: asked.lang };
    Ok(Json(json!(doctor.examine().await?)))
}

pub(super) async fn metrics(visitor: Visitor) -> Result<impl IntoResponse> {
    let survey = visitor.admit([OVERSIGHT]).await?.survey().await?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], crate::metrics::render(&survey)))
}

/// The process is there. It may still be recovering, which must not get it restarted.
pub(super) async fn health() -> &'static str {
    "ok\n"
}

/// A full disk does not count: its consumers are what empties it.
pub(super) async fn readiness(State(broker): State<Arc<Broker>>) -> Result<&'static str> {
    let node = broker.node().await?;
    match (node.replication.has_quorum, node.is_leaving) {
        (true, false) => Ok("ready\n"),
        (false, _) => {
            Err(ProblemKind::Unavailable.because("the node is cut off from the majority").into())
        }
        (_, true) => Err(ProblemKind::Unavailable.because("the node is stopping").into()),
    }
}
