//! What piles up in the store: dead letters, undecided transactions, and bytes.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use gantry_core::operator::{Page, Query, Undecided};

use super::{Diagnosis, Doctor, Finding, Severity};
use crate::error::{Result, if_found};
use crate::language::say;
use crate::message::Message;

const HOUR_MS: i64 = 3600 * 1000;
const DAY_MS: i64 = 24 * HOUR_MS;

/// A disk that fills later than this is not mentioned.
const DISK_HORIZON_MS: i64 = 14 * DAY_MS;

/// Of each shard's undecided transactions, the oldest.
const TRANSACTIONS_EXAMINED: usize = 1000;

impl Doctor<'_> {
    pub(super) fn check_dead_letters(&self, found: &mut Diagnosis) {
        let language = self.language;
        for (group, volume) in self.survey.dead_letters().filter(|(_, volume)| volume.held > 0) {
            let count = volume.held;
            found.add(Finding {
                kind: "dead_letters",
                group: Some(group.into()),
                problem: say!(language, "{group} has dead letters that nobody has dealt with: {count}.", "{group} 有 {count} 条死信尚未处理。"),
                fix: say!(
                    language,
                    "See why with `gantry dlq list {group}`, mend the consumer, then `gantry dlq redrive {group} --all`.",
                    "用 `gantry dlq list {group}` 查看原因，修复消费者后执行 `gantry dlq redrive {group} --all`。"
                ),
                ..Finding::default()
            });
        }
    }

    pub(super) async fn check_transactions(&self, found: &mut Diagnosis) -> Result<()> {
        let language = self.language;
        for (&shard, _) in
            self.survey.shards.iter().filter(|(_, it)| it.transactions > 0).collect::<Vec<_>>()
        {
            let query = Query::Transactions { from: 0, limit: TRANSACTIONS_EXAMINED };
            let page: Page<Undecided> = self.broker.query(shard, query).await?;
            let mut by_source = BTreeMap::<_, Vec<_>>::new();
            for half in &page.items {
                by_source.entry((&half.producer_group, &half.topic)).or_default().push(half);
            }
            for ((group, topic), halves) in by_source {
                let Some((_, oldest)) = if_found(self.broker.load(halves[0].locator).await)? else {
                    continue;
                };
                let Message { id, producer, stored_ms, .. } = Message::preview(&oldest);
                let age_ms = self.survey.node.now_ms - stored_ms;
                if age_ms < self.patience_ms {
                    continue;
                }
                let count =
                    format!("{}{}", halves.len(), if page.next.is_some() { "+" } else { "" });
                let (age, checks) = (language.span(age_ms), halves[0].checks);
                let why = match (checks, halves[0].next_check_ms) {
                    (0, _) => say!(
                        language,
                        "no producer has been asked about it yet",
                        "还没有回查过任何生产者"
                    ),
                    (_, Some(_)) => say!(
                        language,
                        "{checks} checks have had no answer",
                        "{checks} 次回查都没有结果"
                    ),
                    (_, None) => {
                        say!(language, "its {checks} checks have run out", "{checks} 次回查已用完")
                    }
                };
                found.add(Finding {
                    kind: "undecided_transactions",
                    topic: Some(topic.clone()),
                    problem: say!(
                        language,
                        "The producer group {group} has undecided transactions in {topic}: {count}. The oldest came from {producer} {age} ago, and {why}.",
                        "生产者组 {group} 在 {topic} 上有 {count} 个未决事务。最早的一个在 {age}前来自 {producer}，{why}。"
                    ),
                    fix: say!(
                        language,
                        "Have a producer of that group running whose check can tell, or look them up with `gantry tx list` and decide with `gantry tx commit` or `rollback`.",
                        "请运行该组中能正确回查的生产者，或用 `gantry tx list` 查看后执行 `gantry tx commit` 或 `rollback`。"
                    ),
                    clients: vec![producer],
                    message_id: id,
                    ..Finding::default()
                });
            }
        }
        Ok(())
    }

    pub(super) fn check_disk(&self, found: &mut Diagnosis) {
        let (language, survey) = (self.language, self.survey);
        let (used, now_ms) = (survey.total(|shard| shard.bytes), survey.node.now_ms);
        let left =
            survey.budget_bytes().saturating_sub(used).min(survey.free_bytes.unwrap_or(u64::MAX));
        // A burst in a store's first minutes says little about its days.
        let since_ms = survey.shards.values().filter_map(|shard| shard.recent_since_ms).min();
        let span_ms = since_ms.map_or(0, |since_ms| now_ms - since_ms).max(HOUR_MS);
        let bytes_per_ms = survey.total(|shard| shard.recent_bytes) as f64 / span_ms as f64;
        let full_in_ms = (left as f64 / bytes_per_ms) as i64;
        let held = survey.lanes.iter().map(|(group, lanes)| {
            let tracked =
                lanes.values().filter(|lane| lane.0.iter().any(|it| it.position.has_committed));
            let age_ms = lanes.values().map(|lane| lane.age_ms(now_ms)).max().unwrap_or(0);
            (tracked.map(|lane| lane.sum(|it| it.unread_bytes)).sum::<u64>(), age_ms, group)
        });
        let outlives_retention =
            held.clone().any(|(_, age_ms, _)| age_ms > survey.node.retention_ms);
        // Otherwise retention frees as much as comes in, once it has been reached.
        let levels_off = bytes_per_ms * (survey.node.retention_ms as f64) < (used + left) as f64;
        let will_fill = full_in_ms < DISK_HORIZON_MS && (outlives_retention || !levels_off);
        let holder = held.max().filter(|(bytes, ..)| *bytes >= used / 10);
        // Dropping the oldest is the operator's choice, and harms only a group that is behind.
        if !survey.is_full() && (!will_fill || survey.node.drops_oldest && holder.is_none()) {
            return;
        }
        let (size, room, rate) =
            (ByteSize(used), ByteSize(left), ByteSize((bytes_per_ms * DAY_MS as f64) as u64));
        let days = full_in_ms as f64 / DAY_MS as f64;
        let mut problem = match survey.is_full() {
            true => say!(
                language,
                "The store is full at {size}, and sends are refused.",
                "存储已满（{size}），发送被拒绝。"
            ),
            false => say!(
                language,
                "The store has {size} and room for {room} more. At {rate} a day it is full in {days:.1} days.",
                "存储已用 {size}，还剩 {room}。按每天 {rate} 计算，{days:.1} 天后写满。"
            ),
        };
        let mut fix = say!(
            language,
            "Shorten --retention or a topic's retention.time, or raise --disk-budget on a larger disk.",
            "请缩短 --retention 或主题的 retention.time，或扩容磁盘并调大 --disk-budget。"
        );
        if let Some((bytes, _, group)) = holder {
            let bytes = ByteSize(bytes);
            problem += &say!(
                language,
                " {group} holds about {bytes} of it, unread.",
                "其中约 {bytes} 因 {group} 尚未消费而被保留。"
            );
            fix = say!(
                language,
                "Get {group} to catch up, or reset or delete it: what it has not read is kept past the retention. {fix}",
                "请让 {group} 追上进度，或重置、删除该组：它未消费的消息过了保留期也不会删除。{fix}"
            );
        }
        found.add(Finding {
            kind: "disk_filling",
            severity: if survey.is_full() || full_in_ms < DAY_MS {
                Severity::Critical
            } else {
                Severity::Warning
            },
            group: holder.map(|(.., group)| group.clone()),
            problem,
            fix,
            ..Finding::default()
        });
    }
}
