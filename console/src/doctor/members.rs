//! What can be wrong with who is in a group.

use std::collections::BTreeSet;

use gantry_core::operator::{Crowd, retried_group};

use super::{Diagnosis, Doctor, Finding, Severity};
use crate::language::say;
use crate::survey::{client_of, clients};

/// This many clients leaving within the time is a storm. Each stops the group's queues twice.
const STORM_DEPARTURES: usize = 10;
const STORM_MS: i64 = 5 * 60 * 1000;

impl Doctor<'_> {
    pub(super) fn check_members(&self, found: &mut Diagnosis) {
        for crowd in self.survey.crowds.values() {
            let others = [self.mixed(crowd), self.idle(crowd), self.storm(crowd)];
            for finding in self.shared_ids(crowd).chain(others.into_iter().flatten()) {
                found.add(Finding { group: Some(crowd.group.clone()), ..finding });
            }
        }
    }

    fn mixed(&self, crowd: &Crowd) -> Option<Finding> {
        let (language, group) = (self.language, &crowd.group);
        let wishes = |ids: &Vec<String>| {
            let member = crowd.members.iter().find(|member| ids.first() == Some(&member.client));
            let own = member
                .into_iter()
                .flat_map(|it| &it.subscriptions)
                .filter(|(topic, _)| retried_group(topic).is_none());
            let own: Vec<_> = own.map(|(topic, filter)| format!("{topic} {filter:?}")).collect();
            let (who, what) = (language.list(ids), language.list(&own));
            say!(language, "{who} to {what}", "{who} 订阅 {what}")
        };
        let all = (crowd.factions.len() > 1).then(|| crowd.factions.iter().take(5).map(wishes))?;
        let all = all.collect::<Vec<_>>().join("; ");
        Some(Finding {
            kind: "mixed_subscriptions",
            clients: clients(crowd),
            problem: say!(
                language,
                "The members of {group} subscribe differently: {all}.",
                "{group} 的成员订阅不一致：{all}。"
            ),
            fix: say!(
                language,
                "Finish the rollout, or give each application a group of its own. Meanwhile some members get no queues, and what only another member wants becomes a dead letter.",
                "请完成发布，或为每个应用使用独立的消费组。在此期间，部分成员分不到队列，只有其他成员需要的消息会成为死信。"
            ),
            ..Finding::default()
        })
    }

    fn shared_ids(&self, crowd: &Crowd) -> impl Iterator<Item = Finding> {
        let (language, group) = (self.language, &crowd.group);
        crowd.shared_ids.iter().map(move |(id, addresses)| {
            let addresses = language.list(addresses);
            Finding {
                kind: "duplicate_client_id",
                severity: Severity::Critical,
                clients: vec![id.clone()],
                problem: say!(
                    language,
                    "In {group}, the client id {id} is used from {addresses}. They take the same queues, so messages are consumed twice.",
                    "{group} 中的客户端 ID {id} 同时被 {addresses} 使用。它们分到相同的队列，消息会被重复消费。"
                ),
                fix: say!(
                    language,
                    "Give each process its own instance name. Containers on the host's network share an address, and often a process id.",
                    "请为每个进程设置不同的 instanceName。使用宿主机网络的容器地址相同，进程号也常常相同。"
                ),
                ..Finding::default()
            }
        })
    }

    fn idle(&self, crowd: &Crowd) -> Option<Finding> {
        let (language, group, mut idle) = (self.language, &crowd.group, clients(crowd));
        let lanes = self
            .survey
            .lanes
            .get(group)?
            .iter()
            .filter(|(topic, _)| retried_group(topic).is_none());
        let (topic, widest) = lanes.clone().max_by_key(|(_, lane)| lane.0.len())?;
        let positions = lanes.flat_map(|(_, lane)| &lane.0).map(|place| &place.position);
        let shares_queues = positions.clone().any(|position| position.attempts.is_some())
            || crowd.members.iter().any(|member| member.broadcast);
        let (members, queues) = (idle.len(), widest.0.len());
        if members <= queues || shares_queues {
            return None;
        }
        let busy: BTreeSet<_> = positions.filter_map(|it| client_of(crowd, it.owner)).collect();
        idle.retain(|id| !busy.contains(&**id));
        // Each broker name has that many queues, in a shard of its own. Keys move between the names.
        let shards: BTreeSet<_> = widest.0.iter().map(|place| place.shard).collect();
        let enough = match shards.len() {
            1 => members.next_multiple_of(queues).to_string(),
            broker_names => format!("{} --allow-reorder", members.div_ceil(broker_names)),
        };
        let names = language.list(&idle);
        (!idle.is_empty()).then(|| Finding {
            kind: "more_consumers_than_queues",
            topic: Some(topic.clone()),
            problem: say!(
                language,
                "{group} has {members} consumers for the {queues} queues of {topic}, which leaves none for {names}.",
                "{group} 有 {members} 个消费者，而 {topic} 只有 {queues} 个队列，{names} 分不到队列。"
            ),
            fix: say!(
                language,
                "Add queues with `gantry topic update {topic} --queues {enough}`, or have the group pop.",
                "用 `gantry topic update {topic} --queues {enough}` 增加队列，或让该组改用 pop 模式。"
            ),
            clients: idle,
            ..Finding::default()
        })
    }

    fn storm(&self, crowd: &Crowd) -> Option<Finding> {
        let (language, group) = (self.language, &crowd.group);
        let recent =
            crowd.departures.iter().filter(|(at_ms, _)| self.survey.node.now_ms - at_ms < STORM_MS);
        let count = recent.clone().count();
        let ids: Vec<_> =
            recent.map(|(_, id)| id.clone()).collect::<BTreeSet<_>>().into_iter().collect();
        let (names, span) = (language.list(&ids), language.span(STORM_MS));
        (count >= STORM_DEPARTURES).then(|| Finding {
            kind: "rebalance_storm",
            problem: say!(
                language,
                "Clients left {group} at least {count} times in {span}: {names}. Each time its queues change hands, and messages are repeated.",
                "{span}内客户端至少 {count} 次离开 {group}：{names}。每次都会重新分配队列，并造成重复消费。"
            ),
            fix: say!(
                language,
                "Unless this is a rollout, look at those clients for crash loops, long pauses, or a consumer that is made for each request.",
                "如果不是正在发布，请检查这些客户端是否反复崩溃、长时间停顿，或为每个请求都新建消费者。"
            ),
            clients: ids,
            ..Finding::default()
        })
    }
}
