//! Tells one message's history from its records. It says what is recorded and no more: where that
//! leaves two possibilities, it names both.

use std::collections::BTreeMap;

use gantry_core::operator::{
    Handling, Reception, Standing, Verdict, dead_letter_group, retried_group,
};
use serde::Serialize;

use super::Found;
use crate::broker::Broker;
use crate::error::Result;
use crate::language::{Language, say};
use crate::message::{Message, record};
use crate::survey::client_of;

#[derive(Debug, Serialize)]
pub(super) struct Story {
    /// Its first record that is still stored.
    message: Message,
    events: Vec<Event>,
    groups: Vec<Outcome>,
}

#[derive(Debug, Serialize)]
struct Event {
    /// `None` where the broker records that it happened, and not when.
    at_ms: Option<i64>,
    kind: &'static str,
    group: Option<String>,
    due_ms: Option<i64>,
    text: String,
}

/// Where things stand between the message and one group.
#[derive(Debug, Serialize)]
struct Outcome {
    group: String,
    state: &'static str,
    client: Option<String>,
    text: String,
}

/// A group's last word on the message.
enum Latest<'a> {
    Reception(&'a Reception),
    Retrying,
    RetryCancelled,
    Dead,
    Discarded,
    /// A copy was made for the group, and nothing is known of that.
    Untold,
}

/// The order in which records were made. Those of two shards can have the same time.
pub(super) fn order(found: &Found) -> impl Ord + use<> {
    let is_dead = dead_letter_group(&found.message.topic).is_some();
    (
        found.message.stored_ms,
        found.message.topic != found.message.origin(),
        is_dead,
        record(&found.sighting).locator,
    )
}

impl Story {
    pub(super) async fn tell(
        records: &[Found],
        complete: bool,
        broker: &Broker,
        language: Language,
    ) -> Result<Self> {
        let mut teller =
            Teller { records, complete, language, events: Vec::new(), latest: BTreeMap::new() };
        for found in records {
            match (retried_group(&found.message.topic), dead_letter_group(&found.message.topic)) {
                (Some(group), _) => teller.retry(found, group),
                (_, Some(group)) => teller.dead_letter(found, group),
                _ => teller.original(found),
            }
        }
        let mut groups = Vec::new();
        for (group, latest) in &teller.latest {
            let client = match latest {
                Latest::Reception(Reception { owner: owner @ Some(_), .. }) => {
                    client_of(&broker.crowd(group).await?, *owner).map(String::from)
                }
                _ => None,
            };
            let (state, text) = outcome(latest, complete, language);
            groups.push(Outcome { group: (*group).into(), state, client, text });
        }
        Ok(Self { message: records[0].message.clone(), events: teller.events, groups })
    }
}

struct Teller<'a> {
    records: &'a [Found],
    complete: bool,
    language: Language,
    events: Vec<Event>,
    latest: BTreeMap<&'a str, Latest<'a>>,
}

impl<'a> Teller<'a> {
    fn original(&mut self, found: &'a Found) {
        let (language, stored, at) =
            (self.language, record(&found.sighting), Some(found.message.stored_ms));
        let commit_of = |half: u64| {
            self.records.iter().find(|it| record(&it.sighting).prepared_locator == half)
        };
        let is_commit = stored.prepared_locator != 0
            && commit_of(stored.prepared_locator).is_some_and(|first| std::ptr::eq(first, found));
        let was_committed = commit_of(stored.locator).is_some();
        if is_commit {
            self.note(
                at,
                "committed",
                None,
                say!(language, "its transaction was committed", "事务已提交"),
            );
        }
        let (producer, broker) = (&found.message.producer, &found.broker);
        let half = say!(
            language,
            "stored as a half message, from {producer}",
            "来自 {producer}，存为半消息"
        );
        match found.sighting.standing {
            Standing::Undecided(checks) => {
                self.note(at, "prepared", None, half);
                let text = say!(
                    language,
                    "its transaction is undecided; producers were asked {checks} times",
                    "事务尚未决定，已回查生产者 {checks} 次"
                );
                self.note(None, "undecided", None, text);
            }
            Standing::Decided { is_log_whole } => {
                self.note(at, "prepared", None, half);
                if !was_committed && is_log_whole && self.complete {
                    self.note(
                        None,
                        "rolled_back",
                        None,
                        say!(language, "its transaction was rolled back", "事务已回滚"),
                    );
                } else if !was_committed {
                    let text = say!(
                        language,
                        "its transaction was rolled back, or its committed copy is no longer found",
                        "事务已回滚，或提交后的副本已找不到"
                    );
                    self.note(None, "decided", None, text);
                }
            }
            Standing::Pending(..) | Standing::Cancelled(_) | Standing::Past(_) => {
                let text = say!(
                    language,
                    "stored as a timer, from {producer}",
                    "来自 {producer}，存为定时消息"
                );
                self.timer(found, "delayed", None, text);
            }
            Standing::Queued | Standing::Expired | Standing::Handled(_) => {
                let (queue, offset) = (stored.queue_id, stored.queue_offset);
                let text = say!(
                    language,
                    "stored in {broker} queue {queue} at offset {offset}, from {producer}",
                    "来自 {producer}，存入 {broker} 队列 {queue}，位点 {offset}"
                );
                self.note(at, "stored", None, text);
                if found.sighting.standing == Standing::Expired {
                    self.note(
                        None,
                        "expired",
                        None,
                        say!(language, "its retention has ended", "已过保留期"),
                    );
                }
                let receptions = found.sighting.receptions.iter();
                self.latest.extend(receptions.map(|it| (&*it.group, Latest::Reception(it))));
            }
        }
    }

    fn retry(&mut self, found: &'a Found, group: &'a str) {
        let (language, retry) = (self.language, record(&found.sighting).reconsume_times);
        let failed = say!(
            language,
            "failed, and was sent back for retry {retry}",
            "消费失败，安排第 {retry} 次重试"
        );
        let at = Some(found.message.stored_ms);
        if found.message.offset.is_none() {
            self.timer(found, "retried", Some(group), failed);
        } else if retry == 0 && found.message.properties.contains_key("REDRIVEN_FROM") {
            self.note(at, "redriven", Some(group), say!(language, "was redriven", "已重新投递"));
        } else if !matches!(self.latest.get(group), Some(Latest::Retrying)) {
            self.note(at, "retried", Some(group), failed);
        }
        let latest = match found.sighting.standing {
            Standing::Pending(..) | Standing::Past(_) => Latest::Retrying,
            Standing::Cancelled(_) => Latest::RetryCancelled,
            _ => {
                let reception = found.sighting.receptions.iter().find(|it| it.group == group);
                reception.map_or(Latest::Untold, Latest::Reception)
            }
        };
        self.latest.insert(group, latest);
    }

    fn dead_letter(&mut self, found: &'a Found, group: &'a str) {
        let (language, offset) = (self.language, record(&found.sighting).queue_offset);
        let reason = found.message.properties.get("DEAD_LETTER_REASON").map(|it| format!(": {it}"));
        let reason = reason.unwrap_or_default();
        let text =
            say!(language, "became dead letter {offset}{reason}", "成为第 {offset} 号死信{reason}");
        self.note(Some(found.message.stored_ms), "dead_lettered", Some(group), text);
        let latest = match found.sighting.standing {
            Standing::Handled(Handling::Discarded) => Latest::Discarded,
            Standing::Handled(Handling::Redriven) => Latest::Untold,
            Standing::Handled(Handling::Redelivered) => {
                self.note(
                    None,
                    "redriven",
                    Some(group),
                    say!(language, "was redriven", "已重新投递"),
                );
                let mut receptions = self.records.iter().flat_map(|it| &it.sighting.receptions);
                receptions.find(|it| it.group == group).map_or(Latest::Untold, Latest::Reception)
            }
            _ => Latest::Dead,
        };
        self.latest.insert(group, latest);
    }

    fn timer(&mut self, found: &Found, kind: &'static str, group: Option<&str>, text: String) {
        let (at_ms, due_ms) = (Some(found.message.stored_ms), found.message.due_ms);
        self.events.push(Event { at_ms, kind, group: group.map(Into::into), due_ms, text });
        if let Standing::Cancelled(_) = found.sighting.standing {
            self.note(
                None,
                "cancelled",
                group,
                say!(self.language, "its timer was cancelled", "定时已取消"),
            );
        }
    }

    fn note(&mut self, at_ms: Option<i64>, kind: &'static str, group: Option<&str>, text: String) {
        self.events.push(Event { at_ms, kind, group: group.map(Into::into), due_ms: None, text });
    }
}

fn outcome(latest: &Latest, complete: bool, language: Language) -> (&'static str, String) {
    let (state, english, chinese) = match latest {
        Latest::Retrying => ("retrying", "it waits for its next retry", "等待下一次重试"),
        Latest::RetryCancelled => ("discarded", "its retry was cancelled", "重试已被取消"),
        Latest::Dead => {
            ("dead_lettered", "it is among the group's dead letters", "位于该组的死信中")
        }
        Latest::Discarded => {
            ("discarded", "an operator discarded its dead letter", "死信已被运维人员丢弃")
        }
        Latest::Untold => {
            ("unknown", "nothing is recorded of its last copy", "最后一个副本没有消费记录")
        }
        Latest::Reception(reception) => match reception.verdict {
            Verdict::BeforeStart => {
                ("before_start", "the group started after it", "该组的起始位点在它之后")
            }
            Verdict::Filtered => (
                "filtered",
                "the group's present filter does not want it",
                "不符合该组当前的过滤条件",
            ),
            Verdict::Skipped => {
                ("skipped", "an operator moved the group past it", "位点被运维人员移到它之后")
            }
            Verdict::Consumed if complete => (
                "consumed",
                "the group acknowledged it or committed past it, and no later retry is stored",
                "该组已确认或已提交其后的位点，且之后没有重试记录",
            ),
            Verdict::Consumed => (
                "passed",
                "the group committed past it; this search may have missed a retry",
                "该组已提交其后的位点；本次查询可能漏掉了重试记录",
            ),
            Verdict::Delivered => {
                ("delivered", "it was handed out, and is not acknowledged yet", "已投递，尚未确认")
            }
            Verdict::Waiting => {
                ("waiting", "the group has not got to it yet", "该组尚未消费到这里")
            }
            Verdict::Untracked => (
                "unknown",
                "the group has no offsets here: it broadcasts, or has not begun",
                "该组没有位点记录：使用广播模式，或尚未开始消费",
            ),
        },
    };
    (state, say!(language, "{english}", "{chinese}"))
}
