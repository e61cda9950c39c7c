//! What a cluster has acknowledged in the topic `orders`, and must give back.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use gantry_core::client::{PullStatus, calls};
use gantry_core::wire::Record;
use gantry_core::wire::body::MessageQueue;

use super::nodes::{NAMES, ask, broker_address, first_queue};
use crate::harness::{Server, client, wait_for};

pub(super) const TOPIC: &str = "orders";

#[derive(Default)]
pub(super) struct Ledger {
    /// The bodies in the first queue of each name, by offset.
    queues: [BTreeMap<u64, Vec<u8>>; NAMES.len()],
    sent: u64,
}

impl Ledger {
    /// Stores a message under each name, through this node.
    #[track_caller]
    pub(super) fn send_to_all(&mut self, node: &Server) {
        for name in 0..NAMES.len() {
            self.send(node, name, 100);
        }
    }

    /// Stores a message unlike any other, and returns its body.
    #[track_caller]
    pub(super) fn send(&mut self, node: &Server, name: usize, body_bytes: usize) -> Vec<u8> {
        self.sent += 1;
        let mut body = format!("message number {:05}", self.sent).into_bytes();
        body.resize(body_bytes, b'.');
        let queue = first_queue(TOPIC, name);
        let receipt = ask(broker_address(node, name), || client::send(&queue, &body)).receipt();
        let offset = receipt.unwrap().offset;
        let last = self.queues[name].keys().next_back();
        assert!(last < Some(&offset), "{queue:?} gave offset {offset} after {last:?}");
        self.queues[name].insert(offset, body.clone());
        body
    }

    /// Checks that this node gives back every message.
    #[track_caller]
    pub(super) fn audit(&self, node: &Server) {
        for name in (0..NAMES.len()).filter(|&name| !self.queues[name].is_empty()) {
            self.audit_from(node, name, 0);
        }
    }

    #[track_caller]
    pub(super) fn audit_from(&self, node: &Server, name: usize, start: u64) {
        let bodies = bodies(node, name, TOPIC, start);
        for (offset, body) in self.queues[name].range(start..) {
            let found = bodies.get((offset - start) as usize);
            assert!(found == Some(body), "offset {offset} of {} is lost", NAMES[name]);
        }
    }
}

/// The bodies in the first queue of a topic, from an offset on.
#[track_caller]
pub(super) fn bodies(node: &Server, name: usize, topic: &str, start: u64) -> Vec<Vec<u8>> {
    let records = records(broker_address(node, name), &first_queue(topic, name), start);
    let mut rest = &records[..];
    std::iter::from_fn(|| Some(Record::parse(&mut rest)?.body.to_vec())).collect()
}

/// A queue's records from an offset on. Like a stock consumer, it tries again after any error.
#[track_caller]
pub(super) fn records(address: SocketAddr, queue: &MessageQueue, mut offset: u64) -> Vec<u8> {
    let (everything, mut records) = (client::subscription(queue, "*"), Vec::new());
    loop {
        let pull =
            || calls::Pull { max_messages: 1024, ..client::pull(queue, offset, &everything) };
        let pulled = wait_for("a pull to succeed", || ask(address, pull).pulled().ok());
        assert_ne!(pulled.status, PullStatus::Moved, "offset {offset} is outside {queue:?}");
        records.extend(pulled.records);
        offset = pulled.next_offset;
        if offset >= pulled.max_offset {
            return records;
        }
    }
}
