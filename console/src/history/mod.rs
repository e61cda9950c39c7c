//! Where is my message? Finds every record that the broker has made of it, in any topic.

mod story;

use std::collections::BTreeMap;

use gantry_core::operator::{
    Action, Listing, Page, Query, Request, Sighting, TopicInfo, dead_letter_topic, retry_topic,
};
use gantry_core::wire::OffsetId;
use serde::Serialize;

use self::story::Story;
use crate::broker::Broker;
use crate::error::{Error, Result, if_found};
use crate::language::Language;
use crate::message::{Message, record};
use crate::visitor::{OVERSIGHT, Visitor, on_topic};

/// Keys are indexed by topic, so a search without one asks each.
const MAX_TOPICS_SEARCHED: usize = 2000;

const MAX_STORIES: usize = 32;

#[derive(Debug, Serialize)]
pub(crate) struct Traced {
    /// The newest first.
    items: Vec<Story>,
    /// False if the key has more records than a search looks at.
    complete: bool,
}

/// One record of a message.
struct Found {
    broker: String,
    sighting: Sighting,
    message: Message,
}

pub(crate) async fn trace(
    visitor: &Visitor,
    key: &str,
    topic: Option<&str>,
    language: Language,
) -> Result<Traced> {
    let broker = visitor.admit([topic.map_or(OVERSIGHT, |it| on_topic(Action::Sub, it))]).await?;
    let (mut found, mut complete) = (Vec::new(), true);
    if let Some(sighting) = by_locator(broker, key).await? {
        let message = Message::preview(&sighting);
        let topic = broker.ask(Request::Topic(message.origin().into())).await;
        let topic = match if_found(topic)? {
            Some(origin) => origin,
            None => broker.ask(Request::Topic(message.topic.clone())).await?,
        };
        let (topics, wanted) =
            (with_group_topics(broker, topic).await?, identity(&sighting, &message));
        if let Some(key) = message.id.as_ref().or(message.keys.first()) {
            (found, complete) = search(broker, &topics, key).await?;
            found.retain(|it| identity(&it.sighting, &it.message) == wanted);
        }
        if found.is_empty() {
            found.push(Found { broker: String::new(), sighting, message });
            complete = false;
        }
    }
    // An order number can look like a locator, and a message's own id like an offset id.
    let is_number = key.parse::<u64>().is_ok();
    if found.is_empty() || is_number || OffsetId::locator_of(key).is_some() {
        let topics = match topic {
            Some(topic) => with_group_topics(broker, visitor.topic(topic).await?).await,
            None => all_topics(broker).await,
        };
        if found.is_empty() || topics.is_ok() {
            let (more, is_all) = search(broker, &topics?, key).await?;
            if !is_number && !more.is_empty() {
                (found, complete) = (Vec::new(), true);
            }
            complete &= is_all || more.is_empty() && !is_number && !found.is_empty();
            found.extend(more);
        }
    }
    found.retain(|it| {
        topic.is_none_or(|topic| topic == it.message.origin() || topic == it.message.topic)
    });
    let mut messages = BTreeMap::<_, Vec<Found>>::new();
    for found in found {
        messages.entry(identity(&found.sighting, &found.message)).or_default().push(found);
    }
    let mut messages: Vec<_> = messages.into_values().collect();
    for records in &mut messages {
        records.sort_by_key(story::order);
        records.dedup_by_key(|it| record(&it.sighting).locator);
    }
    messages.sort_by_key(|records| std::cmp::Reverse(records[0].message.stored_ms));
    let mut items = Vec::new();
    for records in &messages[..messages.len().min(MAX_STORIES)] {
        if visitor.may(records[0].message.needs()).await? {
            items.push(Story::tell(records, complete, broker, language).await?);
        }
    }
    Ok(Traced { items, complete: complete && messages.len() <= MAX_STORIES })
}

/// What all records of one message share. Go's batches have no ids.
fn identity(sighting: &Sighting, message: &Message) -> (String, String) {
    let record = record(sighting);
    let id =
        message.id.clone().unwrap_or_else(|| format!("{} {}", record.born_ms, record.body_crc));
    (message.origin().into(), id)
}

/// The record that an offset id names, or a locator as the API shows it.
async fn by_locator(broker: &Broker, text: &str) -> Result<Option<Sighting>> {
    let Some(locator) = OffsetId::locator_of(text).or(text.parse().ok()) else { return Ok(None) };
    Ok(if_found(broker.load(locator).await)?.map(|(_, sighting)| sighting))
}

async fn all_topics(broker: &Broker) -> Result<Vec<TopicInfo>> {
    if broker.node().await?.topics > MAX_TOPICS_SEARCHED {
        return Err(Error::invalid(format!(
            "there are over {MAX_TOPICS_SEARCHED} topics, so name the one to search"
        )));
    }
    let listing =
        Listing { with_group_topics: true, limit: MAX_TOPICS_SEARCHED, ..Listing::default() };
    Ok(broker.topics(listing).await?.items)
}

/// A topic, and those in which its groups' retries and dead letters are.
async fn with_group_topics(broker: &Broker, topic: TopicInfo) -> Result<Vec<TopicInfo>> {
    let mut topics = Vec::new();
    for group in &topic.groups {
        for name in [retry_topic(group), dead_letter_topic(group)] {
            topics.extend(if_found(broker.ask(Request::Topic(name)).await)?);
        }
    }
    topics.push(topic);
    Ok(topics)
}

/// The records that have a key, and whether those are all.
async fn search(broker: &Broker, topics: &[TopicInfo], key: &str) -> Result<(Vec<Found>, bool)> {
    let (mut found, mut complete) = (Vec::new(), true);
    for topic in topics {
        for placement in &topic.placements {
            let find = Query::Find { topic: topic.name.clone(), key: key.into() };
            let Some(page) = if_found(broker.query::<Page<Sighting>>(placement.shard, find).await)?
            else {
                continue;
            };
            complete &= page.next.is_none();
            found.extend(page.items.into_iter().map(|mut sighting| {
                let message = Message::preview(&sighting);
                // Only its head is needed from here on, and a key may find many large messages.
                sighting.message =
                    gantry_core::wire::Record { body: &[], ..record(&sighting) }.to_bytes();
                Found { broker: placement.broker.clone(), sighting, message }
            }));
        }
    }
    Ok((found, complete))
}
