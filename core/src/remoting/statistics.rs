//! The figures that RocketMQ's tools ask for: of queues, of groups and of traffic.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde_json::json;

use super::exchange::{Exchange, Handled};
use super::pending::Awaits;
use super::status;
use crate::catalog::{BrokerId, GroupId, Topic, TopicId, names};
use crate::context::Context;
use crate::figures::{Count, Figures, GroupFigures, Readers, Span, Survey, TopicFigures, Traffic};
use crate::operation::{Answer, Quoted, Refusal, ShardOp};
use crate::wire::body::{MessageQueue, to_json};

/// The shards' answers to a survey so far, and what is to be made of them.
#[derive(Debug)]
pub(super) struct Gathering {
    report: Report,
    left: usize,
    figures: Result<Figures, Refusal>,
}

#[derive(Debug)]
pub(super) enum Report {
    Topic,
    Group,
    /// Of every group, and perhaps of ordered topics only.
    Groups {
        ordered: bool,
    },
    Readers,
    Traffic(Flow, fn(Count) -> u64),
    Status(BrokerId),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Flow {
    TopicIn,
    GroupOut,
    GroupBack,
    BrokerIn,
    BrokerOut,
}

impl Exchange<'_> {
    pub(super) fn topic_stats(&mut self) -> Handled {
        let name = self.frame.text("topic")?;
        if let Some(topic) = self.topic(&name) {
            let survey = Survey { times: true, rates: true, ..of(vec![topic.id], Readers::None) };
            return self.survey(survey, Report::Topic);
        }
        let empty = json!({ "minOffset": 0, "maxOffset": 0, "lastUpdateTimestamp": 0 });
        let queue = |id: u16| MessageQueue {
            topic: name.to_string(),
            broker_name: self.broker_name().into(),
            queue_id: id.into(),
        };
        let table =
            by_queue((0..self.topic_settings(&name)?.queues()).map(|id| (queue(id), &empty)));
        self.succeed(format!(r#"{{"offsetTable":{table},"topicPutTps":0}}"#).as_bytes())
    }

    /// Tools ask only the name that has the group's retry topic, so it answers for all names.
    pub(super) fn group_stats(&mut self) -> Handled {
        let (frame, catalog) = (self.frame, &self.cx.catalog);
        let group = catalog.group_id_for(&frame.text("consumerGroup")?);
        let texts = ["topicList", "topic"].map(|key| frame.text(key).unwrap_or_default());
        let topics = texts.iter().find(|text| !text.trim().is_empty()).map(|names| {
            let names: BTreeSet<_> = names.split(';').map(str::trim).collect();
            names.into_iter().flat_map(|name| catalog.topics_named(name)).map(|it| it.id).collect()
        });
        let survey = Survey { topics, readers: Readers::One(group), times: true, rates: true };
        self.survey(survey, Report::Group)
    }

    pub(super) fn all_group_stats(&mut self) -> Handled {
        let ordered = self.frame.field("isOrder").is_some_and(|flag| flag.is_true());
        let survey = Survey { topics: None, readers: Readers::All, times: true, rates: true };
        self.survey(survey, Report::Groups { ordered })
    }

    pub(super) fn topic_readers(&mut self) -> Handled {
        let topics = self.cx.catalog.topics_named(&self.frame.text("topic")?);
        self.survey(
            of(topics.iter().map(|topic| topic.id).collect(), Readers::All),
            Report::Readers,
        )
    }

    pub(super) fn traffic_stats(&mut self) -> Handled {
        let (name, key) = (self.frame.text("statsName")?, self.frame.text("statsKey")?);
        let unknown = || Refusal::Failed(format!("{} has no {}", Quoted(&name), Quoted(&key)));
        let (subject, unit) = name.rsplit_once('_').ok_or_else(unknown)?;
        let unit: fn(Count) -> u64 = match unit {
            "NUMS" => |count| count.messages,
            "SIZE" => |count| count.bytes,
            _ => return Err(unknown().into()),
        };
        let flow = match subject {
            "TOPIC_PUT" => Flow::TopicIn,
            "GROUP_GET" => Flow::GroupOut,
            "SNDBCK_PUT" => Flow::GroupBack,
            "BROKER_PUT" => Flow::BrokerIn,
            "BROKER_GET" => Flow::BrokerOut,
            _ => return Err(unknown().into()),
        };
        let topic = |name| self.topic(name).map(|topic| vec![topic.id]);
        let survey = match flow {
            Flow::TopicIn => topic(&key).map(|topic| of(topic, Readers::None)),
            Flow::GroupOut | Flow::GroupBack => key.split_once('@').and_then(|(name, group)| {
                Some(of(topic(name)?, Readers::One(self.cx.catalog.group(group)?.id)))
            }),
            Flow::BrokerIn | Flow::BrokerOut => {
                (key == self.cx.config.cluster_name).then(|| of(Vec::new(), Readers::None))
            }
        };
        let survey = Survey { rates: true, ..survey.ok_or_else(unknown)? };
        self.survey(survey, Report::Traffic(flow, unit))
    }

    pub(super) fn broker_status(&mut self) -> Handled {
        let survey = Survey { rates: true, ..of(Vec::new(), Readers::None) };
        self.survey(survey, Report::Status(self.connection.broker))
    }

    /// Asks the shards of the listed topics, or else those of this broker name.
    fn survey(&mut self, survey: Survey, report: Report) -> Handled {
        let (cx, broker) = (&*self.cx, self.connection.broker);
        let listed = survey.topics.iter().flatten().filter_map(|id| cx.catalog.topic_by_id(*id));
        let mut shards: BTreeSet<u8> = listed.map(|topic| topic.shard).collect();
        if shards.is_empty() {
            let is_asked = |shard: &u8| {
                matches!(report, Report::Group) || cx.shape.broker_of(*shard) == broker
            };
            shards.extend(cx.shape.shards().filter(is_asked));
        }
        let gathering = Gathering { report, left: shards.len(), figures: Ok(Figures::default()) };
        let caller = self.caller(Awaits::Figures(Box::new(gathering)));
        for shard in shards {
            self.cx.post.ask_shard(shard, ShardOp::Survey(caller, Box::new(survey.clone())));
        }
        Ok(())
    }
}

fn of(topics: Vec<TopicId>, readers: Readers) -> Survey {
    Survey { topics: Some(topics), readers, ..Survey::default() }
}

impl Gathering {
    /// Takes one shard's answer. With the last, it gives them all.
    pub(super) fn add(
        &mut self,
        answer: Result<Answer, Refusal>,
    ) -> Option<Result<Answer, Refusal>> {
        match (&mut self.figures, answer) {
            (Ok(sum), Ok(Answer::Figures(figures))) => sum.add(*figures),
            (_, Err(refusal)) => self.figures = Err(refusal),
            _ => {}
        }
        self.left -= 1;
        let all =
            (self.left == 0).then(|| std::mem::replace(&mut self.figures, Ok(Figures::default())));
        all.map(|figures| figures.map(|figures| Answer::Figures(Box::new(figures))))
    }

    /// The reply's body, for a client that reached the broker at `address`.
    pub(super) fn body(&self, figures: &Figures, address: impl Display, cx: &Context) -> Vec<u8> {
        let topics = figures.topics.iter();
        let topics = topics.filter_map(|it| Some((&**cx.catalog.topic_by_id(it.topic)?, it)));
        let readings = topics.clone().flat_map(|(topic, figures)| {
            figures.groups.iter().map(move |group| Reading { topic, figures, group })
        });
        let name_of = |group: GroupId| {
            let group = cx.catalog.group_by_id(group).filter(|group| group.exists());
            group.map(|group| &*group.name)
        };
        match self.report {
            Report::Topic => topic_stats(topics, cx).into(),
            // A group that leaves no offsets here has no lag that could be known.
            Report::Group => group_stats(readings.filter(Reading::has_offsets), cx).into(),
            Report::Groups { ordered } => {
                let mut by_group = BTreeMap::<_, Vec<_>>::new();
                for reading in
                    readings.filter(|it| it.has_offsets() && (it.topic.settings.order || !ordered))
                {
                    if let Some(name) = name_of(reading.group.group) {
                        by_group.entry(name).or_default().push(reading);
                    }
                }
                all_group_stats(&by_group, address, cx).into()
            }
            Report::Readers => {
                let names = readings.filter_map(|reading| name_of(reading.group.group));
                let names: BTreeSet<_> = names.filter(|name| !names::is_tool_group(name)).collect();
                to_json(&json!({ "groupList": names }))
            }
            Report::Traffic(flow, unit) => {
                let mut traffic = Traffic::default();
                match flow {
                    Flow::TopicIn => topics.for_each(|(_, topic)| traffic.add(&topic.stored)),
                    Flow::GroupOut => readings.for_each(|it| traffic.add(&it.group.delivered)),
                    Flow::GroupBack => readings.for_each(|it| traffic.add(&it.group.sent_back)),
                    Flow::BrokerIn => traffic.add(&figures.stored),
                    Flow::BrokerOut => traffic.add(&figures.delivered),
                }
                traffic_stats(&traffic, unit)
            }
            Report::Status(broker) => {
                to_json(&json!({ "table": status::table(broker, figures, cx) }))
            }
        }
    }
}

/// One group in one topic.
#[derive(Clone, Copy)]
struct Reading<'a> {
    topic: &'a Topic,
    figures: &'a TopicFigures,
    group: &'a GroupFigures,
}

impl Reading<'_> {
    fn has_offsets(&self) -> bool {
        self.group.queues.iter().any(|position| position.committed.is_some())
    }
}

fn topic_stats<'a>(
    topics: impl Iterator<Item = (&'a Topic, &'a TopicFigures)> + Clone,
    cx: &Context,
) -> String {
    let table = by_queue(topics.clone().flat_map(|(topic, figures)| {
        (0..).zip(&figures.queues).map(|(id, queue)| {
            let value = json!({
                "minOffset": queue.offsets.start,
                "maxOffset": queue.offsets.end,
                "lastUpdateTimestamp": queue.newest_ms.unwrap_or(0),
            });
            (queue_of(topic, id, cx), value)
        })
    }));
    let rate = topics.fold(0.0, |sum, (_, figures)| sum + messages_per_second(&figures.stored));
    format!(r#"{{"offsetTable":{table},"topicPutTps":{rate}}}"#)
}

fn group_stats<'a>(readings: impl Iterator<Item = Reading<'a>> + Clone, cx: &Context) -> String {
    let table = by_queue(readings.clone().flat_map(|Reading { topic, figures, group }| {
        let queues =
            (0..topic.settings.read_queue_nums).zip(figures.queues.iter().zip(&group.queues));
        queues.map(|(id, (queue, position))| {
            let value = json!({
                "brokerOffset": queue.offsets.end,
                "consumerOffset": position.next,
                "pullOffset": position.pulled,
                "lastTimestamp": position.done_ms.unwrap_or(0),
            });
            (queue_of(topic, id, cx), value)
        })
    }));
    let rate = readings.fold(0.0, |sum, it| sum + messages_per_second(&it.group.delivered));
    format!(r#"{{"consumeTps":{rate},"offsetTable":{table}}}"#)
}

fn all_group_stats(
    by_group: &BTreeMap<&str, Vec<Reading>>,
    address: impl Display,
    cx: &Context,
) -> String {
    let (mut lag, mut in_flight) = (0, 0);
    for Reading { figures, group, .. } in by_group.values().flatten() {
        for (queue, position) in figures.queues.iter().zip(&group.queues) {
            lag += queue.offsets.end - position.next;
            in_flight += position.pulled - position.next;
        }
    }
    let groups = by_group.iter().map(|(name, readings)| {
        let topics: Vec<_> = readings.iter().map(|it| group_stats([*it].into_iter(), cx)).collect();
        format!(r#"{{"{name}":[{}]}}"#, topics.join(","))
    });
    let groups = groups.collect::<Vec<_>>().join(",");
    let totals = format!(r#""totalDiff":{lag},"totalInflightDiff":{in_flight}"#);
    format!(r#"{{"brokerAddr":"{address}","consumeStatsList":[{groups}],{totals}}}"#)
}

fn traffic_stats(traffic: &Traffic, unit: fn(Count) -> u64) -> Vec<u8> {
    let [minute, hour, day] = [Span::Minute, Span::Hour, Span::Day].map(|span| {
        let window = traffic.window(span);
        let per_request = unit(window.count) as f64 / window.count.requests.max(1) as f64;
        json!({ "sum": unit(window.count), "tps": window.per_second(unit), "avgpt": per_request })
    });
    to_json(&json!({ "statsMinute": minute, "statsHour": hour, "statsDay": day }))
}

fn messages_per_second(traffic: &Traffic) -> f64 {
    traffic.window(Span::Minute).per_second(|count| count.messages)
}

pub(super) fn queue_of(topic: &Topic, id: u16, cx: &Context) -> MessageQueue {
    let broker_name = cx.broker_name(topic.broker).into();
    MessageQueue { topic: topic.name.to_string(), broker_name, queue_id: id.into() }
}

/// A table whose keys are objects, which is not JSON but what Java's parser expects.
pub(super) fn by_queue(rows: impl Iterator<Item = (MessageQueue, impl Display)>) -> String {
    let rows: Vec<_> = rows.map(|(queue, value)| format!("{}:{value}", json!(queue))).collect();
    format!("{{{}}}", rows.join(","))
}
