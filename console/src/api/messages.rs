//! Reading messages, and finding out what has become of one.

use axum::Json;
use gantry_core::operator::{Action, Page, Query, QueueName, Sighting};
use serde::Deserialize;
use serde_json::json;

use super::{Limit, Reply, page};
use crate::broker::placement;
use crate::error::{Error, Params, Path};
use crate::history;
use crate::language::Language;
use crate::message::Message;
use crate::visitor::{Visitor, on_topic};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Browsing {
    broker: Option<String>,
    queue: u16,
    /// An offset.
    cursor: Option<u64>,
    since_ms: Option<i64>,
    limit: Limit,
}

pub(super) async fn list(
    visitor: Visitor,
    Path(topic): Path<String>,
    Params(asked): Params<Browsing>,
) -> Reply {
    let broker = visitor.admit([on_topic(Action::Sub, &topic)]).await?;
    let topic = visitor.topic(&topic).await?;
    let shard = placement(&topic, asked.broker.as_deref())?.shard;
    let queue = QueueName { topic: topic.name, id: asked.queue };
    let from = match (asked.cursor, asked.since_ms) {
        (None, Some(since_ms)) => {
            broker.query(shard, Query::OffsetAt(queue.clone(), since_ms)).await?
        }
        (offset, _) => offset.unwrap_or(0),
    };
    let found: Page<Sighting> =
        broker.query(shard, Query::Read { queue, from, limit: asked.limit.0 }).await?;
    page(visitor.readable(found.items.iter().map(Message::preview).collect()).await?, found.next)
}

pub(super) async fn show(visitor: Visitor, Path(locator): Path<u64>) -> Reply {
    let (_, sighting) = visitor.admit([]).await?.load(locator).await?;
    visitor.admit(Message::preview(&sighting).needs()).await?;
    Ok(Json(json!(Message::whole(&sighting))))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Tracing {
    key: String,
    topic: Option<String>,
    #[serde(default)]
    lang: Language,
}

pub(super) async fn trace(visitor: Visitor, Params(asked): Params<Tracing>) -> Reply {
    let (key, topic) = (asked.key.trim(), asked.topic.as_deref().map(str::trim));
    if key.is_empty() {
        return Err(Error::invalid("the key is empty"));
    }
    let traced =
        history::trace(&visitor, key, topic.filter(|it| !it.is_empty()), asked.lang).await?;
    Ok(Json(json!(traced)))
}
