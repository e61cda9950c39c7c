//! The state of the whole broker, gathered in small steps, for the overview, the metrics and the doctor.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gantry_core::WorkerId;
use gantry_core::operator::{
    Backlog, Crowd, Link, Meters, Node, Position, Query, Request, Summary, Volume,
    dead_letter_group,
};

use crate::broker::Broker;
use crate::error::{Error, Result};

/// Counting what a filter wants may read the disk, so only the longest backlogs are counted.
const MAX_BACKLOGS_COUNTED: usize = 1000;

/// A survey is used again for this many times as long as it took, which bounds its share of the
/// workers' time however many ask.
const REST_FACTOR: u32 = 10;
const MAX_REST: Duration = Duration::from_secs(30);

pub(crate) struct Cached {
    survey: Arc<Survey>,
    until: Instant,
}

pub(crate) struct Survey {
    pub(crate) node: Node,
    pub(crate) meters: Meters,
    pub(crate) shards: BTreeMap<u8, Summary>,
    /// The shards that gave no answer, and why.
    pub(crate) silent: BTreeMap<u8, String>,
    /// By topic, over all its shards.
    pub(crate) volumes: BTreeMap<String, Volume>,
    /// By group and topic.
    pub(crate) lanes: BTreeMap<String, BTreeMap<String, Lane>>,
    pub(crate) crowds: BTreeMap<String, Crowd>,
    /// What the file system of this node's store has left.
    pub(crate) free_bytes: Option<u64>,
}

/// One group in one topic.
#[derive(Default)]
pub(crate) struct Lane(pub(crate) Vec<Place>);

/// One group in one queue.
pub(crate) struct Place {
    pub(crate) shard: u8,
    pub(crate) position: Position,
    pub(crate) backlog: Backlog,
}

impl Place {
    pub(crate) fn age_ms(&self, now_ms: i64) -> i64 {
        self.backlog.oldest.map_or(0, |(_, stored_ms)| (now_ms - stored_ms).max(0))
    }
}

impl Lane {
    pub(crate) fn lag(&self) -> u64 {
        self.0.iter().map(|place| place.backlog.wanted).sum()
    }

    pub(crate) fn age_ms(&self, now_ms: i64) -> i64 {
        self.0.iter().map(|place| place.age_ms(now_ms)).max().unwrap_or(0)
    }

    pub(crate) fn sum(&self, figure: impl Fn(&Position) -> u64) -> u64 {
        self.0.iter().map(|place| figure(&place.position)).sum()
    }
}

/// The ids of a group's clients, each of which may have several connections.
pub(crate) fn clients(crowd: &Crowd) -> Vec<String> {
    let mut ids = crowd.factions.concat();
    ids.sort_unstable();
    ids.dedup();
    ids
}

pub(crate) fn client_of(crowd: &Crowd, link: Option<Link>) -> Option<&str> {
    crowd.members.iter().find(|member| Some(member.link) == link).map(|member| &*member.client)
}

impl Survey {
    pub(crate) fn total(&self, figure: impl Fn(&Summary) -> u64) -> u64 {
        self.shards.values().map(figure).sum()
    }

    pub(crate) fn budget_bytes(&self) -> u64 {
        self.shards.values().map(|shard| shard.budget_bytes).max().unwrap_or(0)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.shards.values().any(|shard| shard.is_full)
    }

    /// Each group with a topic that it reads.
    pub(crate) fn all_lanes(&self) -> impl Iterator<Item = (&str, &str, &Lane)> {
        self.lanes.iter().flat_map(|(group, topics)| {
            topics.iter().map(move |(topic, lane)| (&**group, &**topic, lane))
        })
    }

    /// Each group that has had dead letters, with its topic of them.
    pub(crate) fn dead_letters(&self) -> impl Iterator<Item = (&str, &Volume)> {
        self.volumes.values().filter_map(|volume| Some((dead_letter_group(&volume.topic)?, volume)))
    }
}

impl Broker {
    pub(crate) async fn survey(&self) -> Result<Arc<Survey>> {
        let mut cached = self.survey.lock().await;
        let began = Instant::now();
        if let Some(cached) = cached.as_ref().filter(|cached| began < cached.until) {
            return Ok(cached.survey.clone());
        }
        let survey = Arc::new(self.take_survey().await?);
        let until = Instant::now() + (began.elapsed() * REST_FACTOR).min(MAX_REST);
        *cached = Some(Cached { survey: survey.clone(), until });
        Ok(survey)
    }

    /// Whoever has changed something should see that next.
    pub(crate) async fn forget_survey(&self) {
        *self.survey.lock().await = None;
    }

    /// Where one group, or every group, is in a shard's queues. Backlogs are not counted yet.
    pub(crate) async fn places(&self, shard: u8, group: Option<&str>) -> Result<Vec<Place>> {
        let page_at =
            |from| Request::Shard(shard, Query::Positions { group: group.map(Into::into), from });
        let place = |position: Position| {
            let wanted = if position.is_tracked { position.unread } else { 0 };
            Place {
                shard,
                position,
                backlog: Backlog { wanted, is_estimate: wanted > 0, oldest: None },
            }
        };
        Ok(self.all::<Position>(page_at).await?.into_iter().map(place).collect())
    }

    /// Narrows the longest backlogs down to what their groups' filters want, and finds their age.
    pub(crate) async fn count_backlogs(&self, places: &mut [Place]) {
        let mut behind: Vec<_> = places.iter_mut().filter(|it| it.backlog.wanted > 0).collect();
        behind.sort_by_key(|place| Reverse(place.backlog.wanted));
        behind.truncate(MAX_BACKLOGS_COUNTED);
        for Place { shard, position, backlog } in behind {
            let query = Query::Backlog(position.group.clone(), position.queue.clone());
            // One queue that cannot be read must not hide the others. It stays an estimate.
            *backlog = self.query(*shard, query).await.unwrap_or(*backlog);
        }
    }

    async fn take_survey(&self) -> Result<Survey> {
        let free = rustix::fs::statvfs(&self.options.data_dir).ok();
        let mut survey = Survey {
            node: self.node().await?,
            meters: Meters::default(),
            shards: BTreeMap::new(),
            silent: BTreeMap::new(),
            volumes: BTreeMap::new(),
            lanes: BTreeMap::new(),
            crowds: BTreeMap::new(),
            free_bytes: free.map(|it| it.f_bavail * it.f_frsize),
        };
        for worker in 0..survey.node.workers {
            let meters: Meters = self.ask_worker(WorkerId(worker), Request::Meters).await?;
            survey.meters.sends.add(&meters.sends);
            survey.meters.send_errors += meters.send_errors;
        }
        let mut places = Vec::new();
        for shard in survey.node.shards.clone() {
            // A question would wait for the election, and the rest is wanted most at such a time.
            let replication = &survey.node.replication;
            if !replication.has_quorum
                || replication.shards.iter().any(|it| it.shard == shard && it.leader.is_none())
            {
                survey.silent.insert(shard, "it has no leader within reach".into());
                continue;
            }
            match self.survey_shard(shard, &mut survey).await {
                Ok(found) => places.extend(found),
                Err(Error(problem)) => _ = survey.silent.insert(shard, problem.message),
            }
        }
        self.count_backlogs(&mut places).await;
        for place in places {
            let topics = survey.lanes.entry(place.position.group.clone()).or_default();
            topics.entry(place.position.queue.topic.clone()).or_default().0.push(place);
        }
        // The coordinator is where the first shard is led.
        if !survey.silent.contains_key(&0) {
            let crowds = self.all::<Crowd>(|from| Request::Census { group: None, from }).await?;
            survey.crowds = crowds.into_iter().map(|it| (it.group.clone(), it)).collect();
        }
        Ok(survey)
    }

    async fn survey_shard(&self, shard: u8, survey: &mut Survey) -> Result<Vec<Place>> {
        survey.shards.insert(shard, self.query(shard, Query::Summary).await?);
        for part in
            self.all::<Volume>(|from| Request::Shard(shard, Query::Volumes { from })).await?
        {
            let sum = survey.volumes.entry(part.topic.clone()).or_default();
            *sum = Volume {
                topic: part.topic,
                total: sum.total + part.total,
                held: sum.held + part.held,
                bytes: sum.bytes + part.bytes,
                messages_in: sum.messages_in + part.messages_in,
                bytes_in: sum.bytes_in + part.bytes_in,
            };
        }
        self.places(shard, None).await
    }
}
