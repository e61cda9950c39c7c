//! Sharing a topic's queues among a group's members.

use std::collections::BTreeMap;

use md5::{Digest, Md5};

use crate::client::{Queue, java};

/// The Java client's default number of points on the ring per member.
const RING_POINTS: usize = 10;

/// How members share queues. Each decides for itself, and gets the Java client's answer, so that
/// a group can mix both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// A run of neighbouring queues each.
    Average,
    /// Dealt out like cards.
    Circle,
    /// By hashes on a ring: less even, but few queues move when members come and go.
    ConsistentHash,
}

impl Strategy {
    /// The share of `member`, of `queues` in their sorted order. One that is not among `members`
    /// gets none.
    pub fn share(self, queues: &[Queue], members: &[String], member: &str) -> Vec<Queue> {
        let mut members: Vec<&str> = members.iter().map(String::as_str).collect();
        members.sort_by(|left, right| java::compare(left, right));
        let Some(index) = members.iter().position(|&other| other == member) else {
            return Vec::new();
        };
        match self {
            Self::Average => {
                let (each, spare) = (queues.len() / members.len(), queues.len() % members.len());
                let start = |index: usize| index * each + index.min(spare);
                queues[start(index)..start(index + 1)].to_vec()
            }
            Self::Circle => queues.iter().skip(index).step_by(members.len()).cloned().collect(),
            Self::ConsistentHash => {
                let mut ring = BTreeMap::new();
                for owner in members {
                    ring.extend((0..RING_POINTS).map(|n| (hash(&format!("{owner}-{n}")), owner)));
                }
                let is_mine = |queue: &&Queue| {
                    let point = hash(&format!(
                        "MessageQueue [topic={}, brokerName={}, queueId={}]",
                        queue.topic, queue.broker_name, queue.queue_id
                    ));
                    ring.range(point..).chain(&ring).next().is_some_and(|(_, &it)| it == member)
                };
                queues.iter().filter(is_mine).cloned().collect()
            }
        }
    }
}

fn hash(key: &str) -> u32 {
    let digest = Md5::digest(key);
    u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
}
