//! Groups that do not get through their messages, and queues that get more than their share.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gantry_core::operator::{
    Action, Crowd, GroupInfo, Page, Placement, Query, QueueName, Request, Sighting, Span, TopicInfo,
};

use super::{Diagnosis, Doctor, Finding, Severity};
use crate::error::{Result, if_found};
use crate::language::say;
use crate::message::Message;
use crate::survey::{Lane, Place, client_of};
use crate::visitor::on_topic;

/// A popped message that has come back this often is not just slow.
const STUCK_ATTEMPTS: u32 = 3;

/// A backlog that takes longer than this to clear counts as one that will not.
const SLOWEST_CLEARING_MS: f64 = 3600.0 * 1000.0;

/// A queue is hot if, in this time, it got so many messages, and so many times the others' mean.
const HOT_WINDOW_MS: i64 = 10 * 60 * 1000;
const HOT_MESSAGES: u64 = 1000;
const HOT_RATIO: u64 = 4;

/// The busiest topics are looked at for a hot queue, until they have this many queues between them.
const MAX_QUEUES_COMPARED: usize = 4096;

impl Doctor<'_> {
    pub(super) async fn check_lag(&self, found: &mut Diagnosis) -> Result<()> {
        let (now_ms, nobody) = (self.survey.node.now_ms, Crowd::default());
        let is_old =
            |(.., lane): &(_, _, &Lane)| lane.lag() > 0 && lane.age_ms(now_ms) >= self.patience_ms;
        let old: Vec<_> = self.survey.all_lanes().filter(is_old).collect();
        for (group, topic, lane) in old {
            let crowd = self.survey.crowds.get(group).unwrap_or(&nobody);
            let Some(info) =
                if_found(self.broker.ask::<GroupInfo>(Request::Group(group.into())).await)?
            else {
                continue;
            };
            let stuck: Vec<_> =
                lane.0.iter().filter(|it| !info.paused && self.is_stuck(it, crowd)).collect();
            let mut findings = Vec::new();
            if stuck.is_empty() {
                findings.extend(self.behind(&info, topic, lane, crowd));
            }
            for place in stuck {
                if found.has_room_for("stuck_queue") {
                    findings.extend(if_found(self.stuck(place, crowd).await)?);
                }
            }
            for finding in findings {
                found.add(Finding {
                    group: Some(group.into()),
                    topic: Some(topic.into()),
                    ..finding
                });
            }
        }
        Ok(())
    }

    pub(super) async fn check_hot_queues(&self, found: &mut Diagnosis) -> Result<()> {
        let mut busy: Vec<_> =
            self.survey.volumes.values().filter(|it| it.total >= HOT_MESSAGES).collect();
        busy.sort_by_key(|volume| Reverse(volume.messages_in));
        let mut compared = 0;
        for volume in busy {
            if compared >= MAX_QUEUES_COMPARED || !self.survey.silent.is_empty() {
                break;
            }
            let topic = self.broker.ask::<TopicInfo>(Request::Topic(volume.topic.clone())).await;
            let Some(topic) = if_found(topic)? else { continue };
            compared +=
                topic.placements.iter().map(|it| usize::from(it.write_queues)).sum::<usize>();
            if let Some(finding) = if_found(self.hot_queue(&topic).await)?.flatten() {
                found.add(finding);
            }
        }
        Ok(())
    }

    fn is_stuck(&self, place: &Place, crowd: &Crowd) -> bool {
        let position = &place.position;
        let is_held_up = match position.attempts {
            Some(attempts) => attempts >= STUCK_ATTEMPTS,
            None => {
                position.in_flight > 0
                    && client_of(crowd, position.owner).is_some()
                    && position.still_ms.is_some_and(|still_ms| still_ms >= self.patience_ms)
            }
        };
        is_held_up
            && place.backlog.oldest.is_some()
            && place.age_ms(self.survey.node.now_ms) >= self.patience_ms
    }

    async fn stuck(&self, place: &Place, crowd: &Crowd) -> Result<Finding> {
        let (language, Place { shard, position, backlog }) = (self.language, place);
        let (group, QueueName { topic, id: queue }) = (&position.group, &position.queue);
        let (offset, lag) = (backlog.oldest.map_or(0, |(offset, _)| offset), backlog.wanted);
        let read = Query::Read { queue: position.queue.clone(), from: offset, limit: 1 };
        let first: Page<Sighting> = self.broker.query(*shard, read).await?;
        let message_id = first.items.first().and_then(|it| Message::preview(it).id);
        let info: TopicInfo = self.broker.ask(Request::Topic(topic.clone())).await?;
        let broker =
            info.placements.iter().find(|it| it.shard == *shard && info.placements.len() > 1);
        let broker = broker.map(|it| format!(" --broker {}", it.broker)).unwrap_or_default();
        let (client, id) = (client_of(crowd, position.owner), message_id.as_deref().unwrap_or("-"));
        let why = match (position.attempts, client) {
            (None, Some(client)) => {
                let span = language.span(position.still_ms.unwrap_or(0));
                say!(
                    language,
                    "{client} has not finished it in {span}",
                    "{client} 已 {span}未处理完"
                )
            }
            (attempts, _) => {
                let attempts = attempts.unwrap_or(0);
                say!(
                    language,
                    "it was popped {attempts} times and never acknowledged",
                    "已被 pop {attempts} 次仍未确认"
                )
            }
        };
        Ok(Finding {
            kind: "stuck_queue",
            severity: Severity::Critical,
            clients: client.into_iter().map(Into::into).collect(),
            problem: say!(
                language,
                "{group} is stuck in queue {queue} of {topic} at offset {offset}, message {id}: {why}. The queue's lag is {lag}.",
                "{group} 卡在 {topic} 队列 {queue} 的位点 {offset}（消息 {id}）：{why}。该队列积压 {lag} 条。"
            ),
            fix: say!(
                language,
                "Look in the consumer's log for this message. To make it a dead letter and go on: `gantry group unblock {group} {topic} --queue {queue}{broker}`.",
                "请在消费者日志中查找这条消息。要把它转为死信并继续消费：`gantry group unblock {group} {topic} --queue {queue}{broker}`。"
            ),
            message_id,
            ..Finding::default()
        })
    }

    fn behind(&self, info: &GroupInfo, topic: &str, lane: &Lane, crowd: &Crowd) -> Option<Finding> {
        let (language, group, lag) = (self.language, &info.name, lane.lag());
        let readers = crowd
            .members
            .iter()
            .filter(|it| it.subscriptions.iter().any(|(name, _)| name == topic));
        let mut clients: Vec<_> = readers.map(|member| member.client.clone()).collect();
        clients.sort_unstable();
        clients.dedup();
        let positions = || lane.0.iter().map(|place| &place.position);
        let is_moving =
            positions().any(|it| it.still_ms.is_some_and(|still_ms| still_ms < self.patience_ms));
        let (why, fix) = if info.paused {
            let fix = say!(
                language,
                "Run `gantry group resume {group}`.",
                "执行 `gantry group resume {group}`。"
            );
            (say!(language, "the group is paused", "该组已暂停"), fix)
        } else if clients.is_empty() && !is_moving {
            let fix = say!(
                language,
                "Start its consumers. If it is no longer used, `gantry group delete {group}` lets its backlog expire.",
                "请启动消费者。如果该组已废弃，`gantry group delete {group}` 可让积压的消息正常过期。"
            );
            (say!(language, "no consumer of it is connected", "没有消费者在线"), fix)
        } else {
            let trends = || {
                positions()
                    .filter_map(|it| it.trend)
                    .filter(|it| it.span_ms >= self.patience_ms.max(1))
            };
            let (produced, consumed) = trends().fold((0.0, 0.0), |(produced, consumed), it| {
                let per_second = 1000.0 / it.span_ms as f64;
                (
                    produced + it.produced as f64 * per_second,
                    consumed + it.consumed as f64 * per_second,
                )
            });
            let clearing_ms = 1000.0 * lane.sum(|it| it.unread) as f64 / (consumed - produced);
            if trends().next().is_none() || (0.0..SLOWEST_CLEARING_MS).contains(&clearing_ms) {
                return None;
            }
            let names = language.list(&clients);
            let why = say!(
                language,
                "{produced:.1} a second arrive, and its consumers ({names}) get through {consumed:.1}",
                "每秒写入 {produced:.1} 条，而消费者（{names}）每秒只处理 {consumed:.1} 条"
            );
            let fix = say!(
                language,
                "Add consumers, up to one for each queue, or give each more threads. `gantry group reset` skips what is no longer needed.",
                "请增加消费者（最多每个队列一个）或消费线程。`gantry group reset` 可以跳过不再需要的消息。"
            );
            (why, fix)
        };
        let age = language.span(lane.age_ms(self.survey.node.now_ms));
        Some(Finding {
            kind: "lag_will_not_clear",
            clients,
            problem: say!(
                language,
                "{group} has a lag of {lag} in {topic}, up to {age} old, and is not catching up: {why}.",
                "{group} 在 {topic} 上积压 {lag} 条，最早的已等待 {age}，且追不上：{why}。"
            ),
            fix,
            ..Finding::default()
        })
    }

    async fn hot_queue(&self, info: &TopicInfo) -> Result<Option<Finding>> {
        let (language, topic, mut recent) = (self.language, &info.name, Vec::new());
        for placement in &info.placements {
            let spans: Vec<Span> =
                self.broker.query(placement.shard, Query::Queues(topic.clone())).await?;
            for span in spans.into_iter().take(placement.write_queues.into()) {
                let queue = QueueName { topic: topic.clone(), id: span.queue };
                let since = Query::OffsetAt(queue, self.survey.node.now_ms - HOT_WINDOW_MS);
                let first: u64 = self.broker.query(placement.shard, since).await?;
                recent.push((span.end.saturating_sub(first), span, placement));
            }
        }
        let (total, queues) =
            (recent.iter().map(|(count, ..)| count).sum::<u64>(), recent.len() as u64);
        let hottest = recent.into_iter().max_by_key(|(count, ..)| *count).filter(|(count, ..)| {
            *count >= HOT_MESSAGES && count * (queues - 1) > HOT_RATIO * (total - count)
        });
        let Some((count, span, placement)) = hottest else { return Ok(None) };
        let (producer, key) = self.commonest_source(topic, placement, span).await?;
        let (queue, share, window) =
            (span.queue, 100 * count / total, language.span(HOT_WINDOW_MS));
        let key = key
            .map(|key| say!(language, ", with the key {key:?}", "，键为 {key:?}"))
            .unwrap_or_default();
        let (broker, from) = (&placement.broker, producer.as_deref().unwrap_or("-"));
        Ok(Some(Finding {
            kind: "hot_queue",
            topic: Some(topic.clone()),
            problem: say!(
                language,
                "Queue {queue} of {topic} on {broker}, one of {queues}, got {share}% of its {total} messages in {window}. Of the latest, most are from {from}{key}.",
                "{window}内，{topic} 的 {total} 条消息有 {share}% 进入了 {broker} 的队列 {queue}（共 {queues} 个队列）。最近的消息多来自 {from}{key}。"
            ),
            fix: say!(
                language,
                "One consumer gets all of a queue, so have that producer choose queues by a key with more values.",
                "一个队列只由一个消费者处理，请让该生产者按取值更分散的键选择队列。"
            ),
            clients: producer.into_iter().collect(),
            ..Finding::default()
        }))
    }

    /// The producer that sent the most of a queue's latest messages, and the key that most have.
    async fn commonest_source(
        &self,
        topic: &str,
        placement: &Placement,
        span: Span,
    ) -> Result<(Option<String>, Option<String>)> {
        const SAMPLE: usize = 64;
        let queue = QueueName { topic: topic.into(), id: span.queue };
        let read =
            Query::Read { queue, from: span.end.saturating_sub(SAMPLE as u64), limit: SAMPLE };
        let latest: Page<Sighting> = self.broker.query(placement.shard, read).await?;
        let latest: Vec<_> = latest.items.iter().map(Message::preview).collect();
        let may_read = self.visitor.may([on_topic(Action::Sub, topic)]).await?;
        let producer = commonest(latest.iter().map(|it| &it.producer));
        let key = commonest(latest.iter().flat_map(|it| &it.keys));
        let key = key.filter(|(_, count)| may_read && 2 * count > latest.len());
        Ok((producer.map(|(it, _)| it), key.map(|(it, _)| it)))
    }
}

fn commonest<'a>(values: impl Iterator<Item = &'a String>) -> Option<(String, usize)> {
    let mut counts = BTreeMap::<_, usize>::new();
    values.for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, count)| (value.clone(), count))
}
