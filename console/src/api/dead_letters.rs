//! Dead letters: listing them, and giving them back to their group or giving them up.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use axum::Json;
use gantry_core::operator::{
    Action, GroupInfo, Handling, Page, ProblemKind, Query, QueueName, Request, Sighting, Span,
    Standing, TopicInfo, dead_letter_topic,
};
use serde::Deserialize;
use serde_json::json;

use super::{Names, Numbered, Reply, merged, page};
use crate::broker::Broker;
use crate::error::{Body, Error, Params, Path, Result, if_found};
use crate::message::{Message, record};
use crate::visitor::{OVERSIGHT, Visitor, on_group, on_topic};

/// One request works for about this long. Its caller asks again for the rest, so an interrupted
/// redrive stops, and a repeated one goes on.
const TIME_SLICE: Duration = Duration::from_secs(1);

const MAX_AT_ONCE: usize = 64;
const MAX_OFFSETS: usize = 1000;
const BUSY_PAUSE: Duration = Duration::from_millis(20);

/// Where a group's dead letters are.
pub(super) struct Store {
    shard: u8,
    queue: QueueName,
    pub(super) span: Span,
}

impl Store {
    /// `None` if it has never had any.
    pub(super) async fn find(broker: &Broker, group: &str) -> Result<Option<Self>> {
        let topic = broker.ask::<TopicInfo>(Request::Topic(dead_letter_topic(group))).await;
        let Some(topic) = if_found(topic)? else { return Ok(None) };
        let shard = topic.placements[0].shard;
        let spans: Vec<Span> = broker.query(shard, Query::Queues(topic.name.clone())).await?;
        let queue = QueueName { topic: topic.name, id: 0 };
        Ok(spans.first().map(|span| Self { shard, queue, span: *span }))
    }

    async fn read(&self, broker: &Broker, from: u64, limit: usize) -> Result<Page<Sighting>> {
        broker.query(self.shard, Query::Read { queue: self.queue.clone(), from, limit }).await
    }
}

pub(super) async fn groups(visitor: Visitor, Params(names): Params<Names>) -> Reply {
    let survey = visitor.admit([OVERSIGHT]).await?.survey().await?;
    let part = names.contains.trim().to_lowercase();
    let mut groups = survey.dead_letters().filter(|(group, volume)| {
        (volume.held > 0 || names.all)
            && **group > *names.cursor
            && group.to_lowercase().contains(&part)
    });
    let shown: Vec<_> = groups.by_ref().take(names.limit.0).collect();
    let next = groups.next().and(shown.last()).map(|(group, _)| group);
    let items = shown
        .iter()
        .map(|(group, it)| json!({ "group": group, "waiting": it.held, "total": it.total }));
    page(items.collect::<Vec<_>>(), next)
}

pub(super) async fn list(
    visitor: Visitor,
    Path(group): Path<String>,
    Params(asked): Params<Numbered>,
) -> Reply {
    let broker = visitor.admit([on_group(Action::Sub, &group)]).await?;
    let Some(store) = Store::find(broker, &group).await? else {
        visitor.group(&group).await?;
        return Ok(Json(json!({ "items": [], "next": null, "waiting": 0, "end": 0 })));
    };
    // More than a glimpse takes what reading the whole message does.
    if asked.body_bytes > Default::default() {
        visitor.admit([on_topic(Action::Sub, &store.queue.topic)]).await?;
    }
    let found = store.read(broker, asked.cursor, asked.limit.0).await?;
    let letters = found.items.iter().map(|letter| Message::cut_to(asked.body_bytes, letter));
    let Json(page) = page(letters.collect::<Vec<_>>(), found.next)?;
    Ok(Json(merged(page, json!({ "waiting": store.span.held, "end": store.span.end }))))
}

/// Which dead letters are meant: some by their offsets, or all from `cursor` up to `before`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    offsets: Option<Vec<u64>>,
    before: Option<u64>,
    cursor: Option<String>,
    /// A second.
    rate: Option<NonZeroU32>,
}

pub(super) async fn redrive(
    visitor: Visitor,
    Path(group): Path<String>,
    Body(choice): Body<Choice>,
) -> Reply {
    handle(visitor, group, choice, Handling::Redriven).await
}

pub(super) async fn discard(
    visitor: Visitor,
    Path(group): Path<String>,
    Body(choice): Body<Choice>,
) -> Reply {
    handle(visitor, group, choice, Handling::Discarded).await
}

async fn handle(visitor: Visitor, group: String, mut choice: Choice, handling: Handling) -> Reply {
    let verb = if handling == Handling::Discarded { "discard" } else { "redrive" };
    let which = match (&mut choice.offsets, choice.before) {
        (Some(offsets), None) if offsets.len() <= MAX_OFFSETS => {
            offsets.sort_unstable();
            format!("at {offsets:?}")
        }
        (None, Some(before)) => format!("before offset {before}"),
        _ => {
            return Err(Error::invalid(format!(
                "give either before, or up to {MAX_OFFSETS} offsets"
            )));
        }
    };
    let from = choice.cursor.as_deref().unwrap_or("0").parse();
    let mut from: u64 = from.map_err(|_| Error::invalid("the cursor is not one that was given"))?;
    let deed = format!("{verb} the dead letters of {group:?} {which}");
    let broker = visitor.admit_to([on_group(Action::Update, &group)], deed).await?;
    let group = visitor.group(&group).await?;
    let store = Store::find(broker, &group.name).await?;
    let store =
        store.ok_or_else(|| Error::not_found(format!("{:?} has no dead letters", group.name)))?;
    let held = store.span.start..store.span.end;
    if let Some(offset) = choice.offsets.iter().flatten().find(|offset| !held.contains(offset)) {
        return Err(Error::not_found(format!("there is no dead letter at offset {offset}")));
    }
    let before = choice.before.unwrap_or(held.end).min(held.end);
    // A tenth of a second's worth, so that the rate holds over short times too.
    let at_once =
        choice.rate.map_or(MAX_AT_ONCE, |rate| (rate.get() as usize / 10).clamp(1, MAX_AT_ONCE));
    let (began, mut handled) = (Instant::now(), 0);
    loop {
        let next = match &choice.offsets {
            Some(offsets) => offsets.iter().copied().find(|offset| *offset >= from),
            None => Some(from).filter(|from| *from < before),
        };
        let Some(next) = next.filter(|_| began.elapsed() < TIME_SLICE) else {
            return Ok(Json(json!({ "handled": handled, "next": next.map(|it| it.to_string()) })));
        };
        let mut found = store.read(broker, next, at_once).await?;
        found.items.retain(|letter| {
            let offset = record(letter).queue_offset;
            offset < before
                && choice.offsets.as_ref().is_none_or(|it| it.binary_search(&offset).is_ok())
        });
        match settle(broker, &group, store.shard, &found.items, handling).await {
            Ok(count) => (handled, from) = (handled + count, found.next.unwrap_or(u64::MAX)),
            Err(Error(busy)) if busy.kind == ProblemKind::Unavailable => {
                if handled == 0 && began.elapsed() + BUSY_PAUSE >= TIME_SLICE {
                    return Err(Error(busy));
                }
                tokio::time::sleep(BUSY_PAUSE).await;
            }
            Err(error) => return Err(error),
        }
        if let Some(rate) = choice.rate {
            tokio::time::sleep_until((began + Duration::from_secs(handled) / rate.get()).into())
                .await;
        }
    }
}

async fn settle(
    broker: &Broker,
    group: &GroupInfo,
    shard: u8,
    letters: &[Sighting],
    mut handling: Handling,
) -> Result<u64> {
    // Consumers that only pop never look at the retry topic.
    if handling == Handling::Redriven && !group.reads_retries {
        for letter in letters {
            redeliver(broker, &group.name, letter).await?;
        }
        handling = Handling::Redelivered;
    }
    let offsets = letters.iter().map(|letter| record(letter).queue_offset).collect();
    broker.query(shard, Query::Handle { group: group.name.clone(), offsets, handling }).await
}

/// Has the group pop a dead letter's original again.
async fn redeliver(broker: &Broker, group: &str, letter: &Sighting) -> Result<()> {
    let (message, copy) = (Message::preview(letter), record(letter));
    let topic = if_found(broker.ask::<TopicInfo>(Request::Topic(message.origin().into())).await)?;
    let key = message.id.as_ref().or(message.keys.first());
    for (topic, key) in topic.iter().zip(key) {
        for placement in &topic.placements {
            let find = Query::Find { topic: topic.name.clone(), key: key.clone() };
            let found: Page<Sighting> = broker.query(placement.shard, find).await?;
            let queued = found.items.iter().filter(|it| it.standing == Standing::Queued);
            let original =
                queued.map(record).find(|it| (it.born_ms, it.body) == (copy.born_ms, copy.body));
            if let Some(original) = original {
                let queue = QueueName { topic: topic.name.clone(), id: original.queue_id as u16 };
                let query = Query::Redeliver(group.into(), queue, original.queue_offset);
                return broker.query(placement.shard, query).await;
            }
        }
    }
    Err(Error::conflict(format!(
        "the dead letter at offset {} cannot reach {group:?}: the group does not read its retry \
         topic, and the original is no longer stored; export it, then discard it",
        copy.queue_offset
    )))
}
