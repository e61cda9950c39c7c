//! Messages that wait: for their time, or for their transaction's decision.

use gantry_core::operator::{
    Action, Page, Query, Sighting, Standing, TimerCursor, Undecided, shard_of,
};
use serde::Deserialize;
use serde_json::json;

use super::{Limit, MAX_PAGE, Numbered, Reply, done, merged, page};
use crate::error::{Body, Error, Params, Path, Result, if_found};
use crate::message::{BodyBytes, Message, record};
use crate::visitor::{OVERSIGHT, Visitor, on_topic};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Timers {
    topic: Option<String>,
    cursor: Option<String>,
    limit: Limit,
    body_bytes: BodyBytes,
}

/// All topics' timers are in one order, so a page of one topic's may be short, or empty.
pub(super) async fn timers(visitor: Visitor, Params(asked): Params<Timers>) -> Reply {
    let need = asked.topic.as_ref().map_or(OVERSIGHT, |topic| on_topic(Action::Sub, topic));
    let broker = visitor.admit([need]).await?;
    let shards = match &asked.topic {
        Some(topic) => visitor.topic(topic).await?.placements.iter().map(|it| it.shard).collect(),
        None => broker.node().await?.shards,
    };
    let after = asked.cursor.as_deref().map(parse_cursor).transpose()?;
    let limit = if asked.topic.is_some() { MAX_PAGE } else { asked.limit.0 };
    let (mut timers, mut next) = (Vec::new(), None::<TimerCursor>);
    for shard in shards {
        let found: Page<Sighting, TimerCursor> =
            broker.query(shard, Query::Timers { after, limit }).await?;
        next = next.into_iter().chain(found.next).min();
        timers.extend(found.items.into_iter().filter_map(|timer| match timer.standing {
            Standing::Pending(_, cursor) => Some((cursor, timer)),
            _ => None,
        }));
    }
    // Past the first place at which a shard stopped, that shard may have earlier ones.
    timers.retain(|(cursor, timer)| {
        next.is_none_or(|next| *cursor <= next)
            && asked.topic.as_ref().is_none_or(|topic| topic.as_bytes() == record(timer).topic)
    });
    timers.sort_unstable_by_key(|(cursor, _)| *cursor);
    if timers.len() > asked.limit.0 {
        timers.truncate(asked.limit.0);
        next = timers.last().map(|(cursor, _)| *cursor);
    }
    let messages =
        timers.iter().map(|(_, timer)| Message::cut_to(asked.body_bytes, timer)).collect();
    page(
        visitor.readable(messages).await?,
        next.map(|it| format!("{}_{}", it.clock_ms, it.locator)),
    )
}

fn parse_cursor(text: &str) -> Result<TimerCursor> {
    let cursor = text.split_once('_').and_then(|(clock_ms, locator)| {
        Some(TimerCursor { clock_ms: clock_ms.parse().ok()?, locator: locator.parse().ok()? })
    });
    cursor.ok_or_else(|| Error::invalid("the cursor is not one that was given"))
}

pub(super) async fn cancel(visitor: Visitor, Path(locator): Path<u64>) -> Reply {
    let (shard, timer) = visitor.admit([]).await?.load(locator).await?;
    let Message { topic, id, .. } = Message::preview(&timer);
    let deed = format!("cancel the timer {locator} of {topic:?}");
    let broker = visitor.admit_to([on_topic(Action::Update, &topic)], deed).await?;
    match (timer.standing, id) {
        (Standing::Cancelled(_), _) => {}
        (Standing::Pending(..), Some(id)) => {
            broker.query(shard, Query::CancelTimer { locator, topic, id }).await?
        }
        (Standing::Pending(..), None) => {
            return Err(Error::conflict("a message without an id cannot be recalled"));
        }
        _ => return Err(Error::conflict("the message is not waiting for a time")),
    }
    done()
}

/// By shard, and the oldest first in each: a locator begins with its shard.
pub(super) async fn transactions(visitor: Visitor, Params(asked): Params<Numbered>) -> Reply {
    let broker = visitor.admit([OVERSIGHT]).await?;
    let (mut shards, mut items) = (broker.node().await?.shards, Vec::new());
    shards.retain(|shard| shard_of(asked.cursor).is_some_and(|first| *shard >= first));
    for shard in shards {
        let query = Query::Transactions { from: asked.cursor, limit: asked.limit.0 - items.len() };
        let found: Page<Undecided> = broker.query(shard, query).await?;
        for Undecided { locator, producer_group, checks, next_check_ms, .. } in found.items {
            let Some((_, half)) = if_found(broker.load(locator).await)? else { continue };
            let facts = json!({ "producer_group": producer_group, "checks": checks, "next_check_ms": next_check_ms });
            let message =
                visitor.readable(vec![Message::cut_to(asked.body_bytes, &half)]).await?.pop();
            items.extend(message.map(|message| merged(message, facts)));
        }
        if found.next.is_some() {
            return page(items, found.next);
        }
    }
    page(items, None::<u64>)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    decision: Decision,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Commit,
    Rollback,
}

pub(super) async fn resolve(
    visitor: Visitor,
    Path(locator): Path<u64>,
    Body(asked): Body<Resolution>,
) -> Reply {
    let (shard, half) = visitor.admit([]).await?.load(locator).await?;
    let (topic, commit) = (Message::preview(&half).topic, asked.decision == Decision::Commit);
    let deed = format!(
        "{} the transaction {locator} of {topic:?}",
        if commit { "commit" } else { "roll back" }
    );
    let broker = visitor.admit_to([on_topic(Action::Update, &topic)], deed).await?;
    broker.query::<()>(shard, Query::Resolve { locator, commit }).await?;
    done()
}
