//! Topics.

use std::collections::BTreeMap;

use axum::Json;
use gantry_core::operator::{Action, Alteration, Query, Request, Span, TopicInfo};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Names, Reply, done, merged, page};
use crate::broker::Broker;
use crate::error::{Body, Error, Params, Path, Result, if_found};
use crate::visitor::{OVERSIGHT, Visitor, on_topic};

/// Stock producers fetch routes every 30 s.
const ORDERED_GROWTH: (&str, &str) = ("ordered.growth", "40s");

pub(super) async fn list(visitor: Visitor, Params(names): Params<Names>) -> Reply {
    let broker = visitor.admit([OVERSIGHT]).await?;
    let topics = broker.topics(names.into()).await?;
    let mut items = Vec::new();
    for topic in topics.items {
        items.extend(if_found(describe(broker, &topic, false).await)?);
    }
    page(items, topics.next)
}

pub(super) async fn show(visitor: Visitor, Path(name): Path<String>) -> Reply {
    let broker = visitor.admit([on_topic(Action::Get, &name)]).await?;
    describe(broker, &visitor.topic(&name).await?, true).await.map(Json)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Creation {
    name: String,
    queues: Option<std::num::NonZeroU16>,
    #[serde(default)]
    attributes: BTreeMap<String, Option<String>>,
}

pub(super) async fn create(visitor: Visitor, Body(new): Body<Creation>) -> Reply {
    let deed = format!("create the topic {:?}", new.name);
    let broker = visitor.admit_to([on_topic(Action::Create, &new.name)], deed).await?;
    let alteration = Alteration::Topic {
        name: new.name.clone(),
        shard: None,
        queues: new.queues.map(Into::into),
        readable: None,
        writable: None,
        attributes: edits(&new.attributes)?,
    };
    broker.ask::<()>(Request::Alter(alteration)).await?;
    describe(broker, &visitor.topic(&new.name).await?, true).await.map(Json)
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Update {
    queues: Option<std::num::NonZeroU16>,
    keep_order: Option<bool>,
    readable: Option<bool>,
    writable: Option<bool>,
    attributes: BTreeMap<String, Option<String>>,
}

pub(super) async fn update(
    visitor: Visitor,
    Path(name): Path<String>,
    Body(mut update): Body<Update>,
) -> Reply {
    let deed = format!("change the topic {name:?}: {update:?}");
    let broker = visitor.admit_to([on_topic(Action::Update, &name)], deed).await?;
    let (topic, queues) = (visitor.topic(&name).await?, update.queues.map(u16::from));
    if let Some(queues) =
        queues.filter(|new| topic.placements.iter().any(|it| it.write_queues != *new))
    {
        let (key, wait) = ORDERED_GROWTH;
        let shrinks = topic.placements.iter().any(|it| queues < it.read_queues);
        let wait = match update.keep_order {
            None => {
                return Err(Error::conflict(
                    "another number of queues moves keys between queues, which can reorder their \
                     messages; say whether to keep_order",
                ));
            }
            Some(true) if shrinks => {
                return Err(Error::invalid("order can be kept only while queues are added"));
            }
            Some(true) => Some(topic.attributes.get(key).map_or(wait, String::as_str).into()),
            Some(false) => None,
        };
        update.attributes.entry(key.into()).or_insert(wait);
    }
    for placement in &topic.placements {
        let alteration = Alteration::Topic {
            name: name.clone(),
            shard: Some(placement.shard),
            queues,
            readable: update.readable,
            writable: update.writable,
            attributes: edits(&update.attributes)?,
        };
        broker.ask::<()>(Request::Alter(alteration)).await?;
    }
    describe(broker, &visitor.topic(&name).await?, true).await.map(Json)
}

pub(super) async fn delete(visitor: Visitor, Path(name): Path<String>) -> Reply {
    let deed = format!("delete the topic {name:?}");
    let broker = visitor.admit_to([on_topic(Action::Delete, &name)], deed).await?;
    visitor.topic(&name).await?;
    broker.ask::<()>(Request::Alter(Alteration::DeleteTopic(name))).await?;
    done()
}

async fn describe(broker: &Broker, topic: &TopicInfo, with_queues: bool) -> Result<Value> {
    let (mut queues, mut messages, mut bytes) = (Vec::new(), 0, 0);
    for placement in &topic.placements {
        let spans: Vec<Span> =
            broker.query(placement.shard, Query::Queues(topic.name.clone())).await?;
        for span in spans {
            (messages, bytes) = (messages + span.held, bytes + span.bytes);
            queues.push(merged(span, json!({ "broker": placement.broker })));
        }
    }
    let mut figures = json!({ "messages": messages, "bytes": bytes, "queue_count": queues.len() });
    if with_queues {
        figures["queues"] = queues.into();
    }
    Ok(merged(topic, figures))
}

/// Attributes to set, and those without a value to remove, as the broker takes them.
fn edits(attributes: &BTreeMap<String, Option<String>>) -> Result<String> {
    let edit = |(key, value): (&String, &Option<String>)| match value {
        _ if key.trim().is_empty() || key.contains([',', '=']) => {
            Err(Error::invalid(format!("{key:?} cannot be an attribute's name")))
        }
        Some(value) if value.contains(',') => {
            Err(Error::invalid(format!("the value of {key:?} cannot hold a comma")))
        }
        Some(value) => Ok(format!("+{}={value}", key.trim())),
        None => Ok(format!("-{}", key.trim())),
    };
    Ok(attributes.iter().map(edit).collect::<Result<Vec<_>>>()?.join(","))
}
