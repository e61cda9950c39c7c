//! Shards that do not answer, and nodes whose copies are behind.

use bytesize::ByteSize;
use gantry_core::survey::NodeState;

use super::{Diagnosis, Doctor, Finding, Severity};
use crate::language::say;

impl Doctor<'_> {
    pub(super) fn check_shards(&self, found: &mut Diagnosis) {
        let language = self.language;
        for (shard, why) in &self.survey.silent {
            found.add(Finding {
                kind: "shard_unavailable",
                severity: Severity::Critical,
                problem: say!(language, "Shard {shard} does not answer: {why}.", "分片 {shard} 没有响应：{why}。"),
                fix: say!(
                    language,
                    "Its topics are not served, or examined here. Look at the nodes and their logs.",
                    "该分片上的主题不可用，也未纳入本次检查。请查看各节点及其日志。"
                ),
                ..Finding::default()
            });
        }
    }

    pub(super) fn check_replicas(&self, found: &mut Diagnosis) {
        let (language, set) = (self.language, &self.survey.node.replication);
        for node in set.nodes.iter().filter(|node| node.is_member()) {
            let (address, mut shards, mut lag_bytes) = (&node.address, Vec::new(), 0);
            for shard in set.shards.iter().filter(|shard| shard.leader.is_some()) {
                let replica = shard.replicas.iter().find(|replica| replica.node == *address);
                if !replica.is_some_and(|replica| replica.votes && replica.keeps_up) {
                    shards.push(shard.shard.to_string());
                    lag_bytes += replica.and_then(|replica| replica.lag_bytes).unwrap_or(0);
                }
            }
            let (names, lag) = (language.list(&shards), ByteSize(lag_bytes));
            let (problem, fix) = match node.state {
                NodeState::Down => (
                    say!(
                        language,
                        "The node {address} is not heard, so each message has one copy fewer.",
                        "节点 {address} 失去联系，每条消息都少了一个副本。"
                    ),
                    say!(
                        language,
                        "Start it again. If its disk is lost, start it with an empty directory; if the machine is, replace it with `gantry cluster add` and `remove`.",
                        "请重新启动它。如果磁盘已损坏，用空目录启动；如果机器已报废，用 `gantry cluster add` 和 `remove` 替换。"
                    ),
                ),
                _ if shards.is_empty() => continue,
                _ => (
                    say!(
                        language,
                        "The node {address} is behind in shards {names}, by {lag} or more.",
                        "节点 {address} 在分片 {names} 上至少落后 {lag}。"
                    ),
                    say!(
                        language,
                        "Stop no other node until it has caught up. If it does not, look at its disk and its network.",
                        "在它追上之前不要停止其他节点。如果一直追不上，请检查它的磁盘和网络。"
                    ),
                ),
            };
            found.add(Finding {
                kind: "lagging_replica",
                clients: vec![address.clone()],
                problem,
                fix,
                ..Finding::default()
            });
        }
    }
}
