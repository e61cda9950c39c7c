//! Consumer groups: where they are, and moving them.

use std::collections::BTreeMap;

use axum::Json;
use gantry_core::operator::{
    Action, Alteration, Backlog, GroupInfo, Page, Query, QueueName, Request, ResetTo, Shift,
    Sighting, TopicInfo, dead_letter_topic,
};
use serde::Deserialize;
use serde_json::json;

use super::{Names, Reply, dead_letters, done, merged, page};
use crate::broker::{Broker, placement};
use crate::error::{Body, Error, Params, Path, if_found};
use crate::message::Message;
use crate::survey::{Place, client_of, clients};
use crate::visitor::{OVERSIGHT, Visitor, on_group, on_topic};

/// A group's queues beyond these, which are the furthest behind, are only counted.
const MAX_QUEUES_SHOWN: usize = 2048;

pub(super) async fn list(visitor: Visitor, Params(names): Params<Names>) -> Reply {
    let broker = visitor.admit([OVERSIGHT]).await?;
    let groups: Page<GroupInfo, String> = broker.ask(Request::Groups(names.into())).await?;
    let survey = broker.survey().await?;
    let describe = |group: &GroupInfo| {
        let lanes = || survey.lanes.get(&group.name).into_iter().flat_map(BTreeMap::values);
        let figures = json!({
            "consumers": survey.crowds.get(&group.name).map_or(0, |crowd| clients(crowd).len()),
            "lag": lanes().map(|lane| lane.lag()).sum::<u64>(),
            "lag_ms": lanes().map(|lane| lane.age_ms(survey.node.now_ms)).max().unwrap_or(0),
            "dead_letters": survey.volumes.get(&dead_letter_topic(&group.name)).map_or(0, |it| it.held),
        });
        merged(group, figures)
    };
    page(groups.items.iter().map(describe).collect::<Vec<_>>(), groups.next)
}

pub(super) async fn show(visitor: Visitor, Path(name): Path<String>) -> Reply {
    let broker = visitor.admit([on_group(Action::Get, &name)]).await?;
    describe(broker, &visitor.group(&name).await?).await
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Creation {
    name: String,
    max_retries: Option<u16>,
}

pub(super) async fn create(visitor: Visitor, Body(new): Body<Creation>) -> Reply {
    let Creation { name, max_retries } = new;
    let deed = format!("create the group {name:?}");
    let broker = visitor.admit_to([on_group(Action::Create, &name)], deed).await?;
    if if_found(broker.ask::<GroupInfo>(Request::Group(name.clone())).await)?.is_some() {
        return Err(Error::conflict(format!("the group {name:?} exists already")));
    }
    let alteration = Alteration::Group { name: name.clone(), paused: None, max_retries };
    broker.ask::<()>(Request::Alter(alteration)).await?;
    describe(broker, &visitor.group(&name).await?).await
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Update {
    paused: Option<bool>,
    max_retries: Option<u16>,
}

pub(super) async fn update(
    visitor: Visitor,
    Path(name): Path<String>,
    Body(update): Body<Update>,
) -> Reply {
    let deed = format!("change the group {name:?}: {update:?}");
    let broker = visitor.admit_to([on_group(Action::Update, &name)], deed).await?;
    let (name, Update { paused, max_retries }) = (visitor.group(&name).await?.name, update);
    broker
        .ask::<()>(Request::Alter(Alteration::Group { name: name.clone(), paused, max_retries }))
        .await?;
    describe(broker, &visitor.group(&name).await?).await
}

/// Its dead letters and retries stay, as topics of their own.
pub(super) async fn delete(visitor: Visitor, Path(name): Path<String>) -> Reply {
    let deed = format!("delete the group {name:?}");
    let broker = visitor.admit_to([on_group(Action::Delete, &name)], deed).await?;
    visitor.group(&name).await?;
    broker.ask::<()>(Request::Alter(Alteration::DeleteGroup(name))).await?;
    done()
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    topic: String,
    to: Target,
    broker: Option<String>,
    queue: Option<u16>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Target {
    Start,
    End,
    TimeMs(i64),
    Offset(u64),
}

pub(super) async fn reset(
    visitor: Visitor,
    Path(group): Path<String>,
    Body(reset): Body<Reset>,
) -> Reply {
    let needs = [on_group(Action::Update, &group), on_topic(Action::Get, &reset.topic)];
    let deed = (!reset.dry_run).then(|| format!("reset the group {group:?}: {reset:?}"));
    let broker = visitor.admit_to(needs, deed).await?;
    let (group, topic) = (visitor.group(&group).await?.name, visitor.topic(&reset.topic).await?);
    let to = match reset.to {
        Target::Start => ResetTo::Start,
        Target::End => ResetTo::End,
        Target::TimeMs(time_ms) => ResetTo::TimeMs(time_ms),
        Target::Offset(offset) if reset.queue.is_some() => ResetTo::Offset(offset),
        Target::Offset(_) => return Err(Error::invalid("an offset is of one queue, so name that")),
    };
    let placements = match (&reset.broker, reset.queue) {
        (None, None) => &topic.placements[..],
        (name, _) => std::slice::from_ref(placement(&topic, name.as_deref())?),
    };
    let mut queues = Vec::new();
    for placement in placements {
        let (group, topic) = (group.clone(), topic.name.clone());
        let query = Query::Reset { group, topic, queue: reset.queue, to, dry_run: reset.dry_run };
        for Shift { queue_id, from, to } in
            broker.query::<Vec<Shift>>(placement.shard, query).await?
        {
            queues.push(json!({
                "broker": placement.broker,
                "queue": queue_id,
                "from": from,
                "to": to,
                "skipped": to.saturating_sub(from),
                "repeated": from.saturating_sub(to),
            }));
        }
    }
    Ok(Json(json!({ "queues": queues })))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Unblock {
    topic: String,
    broker: Option<String>,
    queue: u16,
    /// What a dry run showed, in case the group has moved on since.
    offset: Option<u64>,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn unblock(
    visitor: Visitor,
    Path(group): Path<String>,
    Body(asked): Body<Unblock>,
) -> Reply {
    let needs = [on_group(Action::Update, &group), on_topic(Action::Sub, &asked.topic)];
    let deed = (!asked.dry_run).then(|| format!("unblock the group {group:?}: {asked:?}"));
    let broker = visitor.admit_to(needs, deed).await?;
    let (group, topic) = (visitor.group(&group).await?.name, visitor.topic(&asked.topic).await?);
    let shard = placement(&topic, asked.broker.as_deref())?.shard;
    let queue = QueueName { topic: topic.name, id: asked.queue };
    let backlog: Backlog =
        broker.query(shard, Query::Backlog(group.clone(), queue.clone())).await?;
    let (offset, _) = backlog
        .oldest
        .ok_or_else(|| Error::conflict("the group has nothing left in that queue"))?;
    if asked.offset.is_some_and(|expected| expected != offset) {
        return Err(Error::conflict(format!("the group is at offset {offset} now")));
    }
    let read = Query::Read { queue: queue.clone(), from: offset, limit: 1 };
    let found: Page<Sighting> = broker.query(shard, read).await?;
    let message = visitor.readable(found.items.iter().map(Message::preview).collect()).await?.pop();
    if !asked.dry_run {
        broker.query::<Vec<Shift>>(shard, Query::Unblock(group, queue, offset)).await?;
    }
    Ok(Json(json!({ "offset": offset, "message": message })))
}

async fn describe(broker: &Broker, group: &GroupInfo) -> Reply {
    let (node, crowd) = (broker.node().await?, broker.crowd(&group.name).await?);
    let mut places = Vec::new();
    for &shard in &node.shards {
        places.extend(broker.places(shard, Some(&group.name)).await?);
    }
    broker.count_backlogs(&mut places).await;
    let (queue_count, lag) = (places.len(), places.iter().map(|it| it.backlog.wanted).sum::<u64>());
    places.sort_by_key(|place| std::cmp::Reverse(place.backlog.wanted));
    places.truncate(MAX_QUEUES_SHOWN);
    places.sort_by_cached_key(|Place { shard, position, .. }| {
        (
            position.queue.topic.starts_with('%'),
            position.queue.topic.clone(),
            *shard,
            position.queue.id,
        )
    });
    let mut queues = Vec::new();
    for lane in places.chunk_by(|one, other| one.position.queue.topic == other.position.queue.topic)
    {
        let topic = lane[0].position.queue.topic.clone();
        let Some(topic) = if_found(broker.ask::<TopicInfo>(Request::Topic(topic)).await)? else {
            continue;
        };
        queues.extend(lane.iter().map(|place @ Place { shard, position, backlog }| {
            json!({
                "topic": topic.name,
                "broker": topic.placements.iter().find(|it| it.shard == *shard).map(|it| &it.broker),
                "queue": position.queue.id,
                "offset": position.offset,
                "end": position.end,
                "lag": backlog.wanted,
                "lag_is_estimate": backlog.is_estimate,
                "lag_ms": place.age_ms(node.now_ms),
                "in_flight": position.in_flight,
                "owner": client_of(&crowd, position.owner),
                "pops": position.attempts.is_some(),
                "locked": position.is_locked,
                "withheld": position.is_withheld,
            })
        }));
    }
    let mut members: Vec<_> = crowd.members.iter().collect();
    members.sort_by_key(|member| (&member.client, member.address.ip()));
    // One process has a connection to each broker name.
    members.dedup_by_key(|member| (member.client.clone(), member.address.ip()));
    let members = members.into_iter().map(|member| {
        json!({
            "client": member.client,
            "address": member.address,
            "language": member.language,
            "broadcast": member.broadcast,
            "subscriptions": member.subscriptions.iter().cloned().collect::<BTreeMap<_, _>>(),
        })
    });
    let dead_letters = dead_letters::Store::find(broker, &group.name).await?;
    let figures = json!({
        "lag": lag,
        "dead_letters": dead_letters.map_or(0, |store| store.span.held),
        "rebalances": crowd.rebalances,
        "members": members.collect::<Vec<_>>(),
        "queue_count": queue_count,
        "queues": queues,
    });
    Ok(Json(merged(group, figures)))
}
