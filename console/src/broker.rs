//! The broker as the routes see it: typed questions through its door.

use std::time::Duration;

use gantry_core::WorkerId;
use gantry_core::operator::{
    Crowd, GroupInfo, Listing, Node, Page, Placement, ProblemKind, Query, Report, Request,
    Sighting, TopicInfo,
};
use gantry_runtime::Door;
use tokio::sync::{Mutex, oneshot};

use crate::Options;
use crate::error::{Error, Result};
use crate::survey::Cached;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// How many names are compared with one that is unknown, in each of three tries.
const NAMES_COMPARED: usize = 300;

/// How many topics a worker goes through for a list before it gets back to its sends.
const TOPICS_PER_STEP: usize = 4096;

pub(crate) struct Broker {
    door: Door,
    pub(crate) options: Options,
    pub(crate) survey: Mutex<Option<Cached>>,
}

impl Broker {
    pub(crate) fn new(door: Door, options: Options) -> Self {
        Self { door, options, survey: Mutex::default() }
    }

    pub(crate) async fn ask<T: TryFrom<Report>>(&self, request: Request) -> Result<T> {
        self.ask_worker(WorkerId(0), request).await
    }

    pub(crate) async fn ask_worker<T: TryFrom<Report>>(
        &self,
        worker: WorkerId,
        request: Request,
    ) -> Result<T> {
        let (reply, replied) = oneshot::channel();
        let answer = async {
            self.door.ask(worker, request, move |result| drop(reply.send(result))).await;
            replied.await
        };
        let unavailable = |why| ProblemKind::Unavailable.because(why);
        let report = tokio::time::timeout(ANSWER_TIMEOUT, answer)
            .await
            .map_err(|_| unavailable("the broker did not answer in time, and may still do it"))?
            .map_err(|_| unavailable("the broker has stopped"))??;
        T::try_from(report)
            .map_err(|_| Error(ProblemKind::Failed.because("an answer is of the wrong kind")))
    }

    pub(crate) async fn query<T: TryFrom<Report>>(&self, shard: u8, query: Query) -> Result<T> {
        self.ask(Request::Shard(shard, query)).await
    }

    /// Every page of a list, given the request for the one at a cursor.
    pub(crate) async fn all<T>(&self, page_at: impl Fn(u64) -> Request) -> Result<Vec<T>>
    where
        Page<T>: TryFrom<Report>,
    {
        let (mut items, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            let page: Page<T> = self.ask(page_at(from)).await?;
            items.extend(page.items);
            next = page.next;
        }
        Ok(items)
    }

    pub(crate) async fn node(&self) -> Result<Node> {
        self.ask(Request::Node).await
    }

    pub(crate) async fn topics(&self, listing: Listing) -> Result<Page<TopicInfo, String>> {
        let (mut items, mut has_more) = (Vec::<TopicInfo>::new(), false);
        let count = self.node().await?.topics;
        for start in (0..count).step_by(TOPICS_PER_STEP) {
            let request = Request::Topics(listing.clone(), start..start + TOPICS_PER_STEP);
            let part: Page<TopicInfo, String> = self.ask(request).await?;
            items.extend(part.items);
            items.sort_by(|one, other| one.name.cmp(&other.name));
            items.dedup_by(|one, other| one.name == other.name);
            has_more |= part.next.is_some() || items.len() > listing.limit;
            items.truncate(listing.limit);
        }
        let next = items.last().filter(|_| has_more).map(|topic| topic.name.clone());
        Ok(Page { items, next })
    }

    pub(crate) async fn crowd(&self, group: &str) -> Result<Crowd> {
        let census = |from| Request::Census { group: Some(group.into()), from };
        Ok(self.all::<Crowd>(census).await?.pop().unwrap_or_default())
    }

    /// The record at a locator, with its shard.
    pub(crate) async fn load(&self, locator: u64) -> Result<(u8, Sighting)> {
        let missing = || Error::not_found(format!("no message is stored at locator {locator}"));
        let shard = gantry_core::operator::shard_of(locator).ok_or_else(missing)?;
        let mut found: Page<Sighting> = self.query(shard, Query::Load(locator)).await?;
        Ok((shard, found.items.pop().ok_or_else(missing)?))
    }

    /// The names that are most like an unknown one are among those that begin or end as it does.
    pub(crate) async fn nearest(&self, name: &str, is_topic: bool) -> Result<Option<String>> {
        let (start, end) =
            (name.floor_char_boundary(4), name.floor_char_boundary(name.len().saturating_sub(4)));
        let mut names = Vec::new();
        for part in [&name[..start], &name[end..], ""] {
            let (containing, with_group_topics) = (part.into(), name.starts_with('%'));
            let listing = Listing {
                containing,
                with_group_topics,
                limit: NAMES_COMPARED,
                after: String::new(),
            };
            if is_topic {
                let page = self.topics(listing).await?;
                names.extend(page.items.into_iter().map(|topic| topic.name));
            } else {
                let page: Page<GroupInfo, String> = self.ask(Request::Groups(listing)).await?;
                names.extend(page.items.into_iter().map(|group| group.name));
            }
        }
        let name = name[..name.floor_char_boundary(255)].to_lowercase();
        let scored =
            names.into_iter().map(|it| (strsim::osa_distance(&name, &it.to_lowercase()), it));
        Ok(scored.min().filter(|(edits, _)| *edits <= 1 + name.len() / 4).map(|(_, it)| it))
    }
}

/// A topic under the broker name that is asked for, which need not be named if there is one.
pub(crate) fn placement<'a>(topic: &'a TopicInfo, broker: Option<&str>) -> Result<&'a Placement> {
    match (&topic.placements[..], broker) {
        ([only], None) => Ok(only),
        (all, _) => all.iter().find(|it| Some(&*it.broker) == broker).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|it| &*it.broker).collect();
            Error::invalid(format!("name a broker that has {}: {}", topic.name, names.join(", ")))
        }),
    }
}
