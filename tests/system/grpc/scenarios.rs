//! What each official client is made to do. It is the same on one node and on several.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use gantry_core::client::calls;
use gantry_core::wire::{Record, properties, sys_flag};
use serde_json::{Value, json};

use super::agent::{Agent, Language, Remote, Seen};
use super::{put_group, put_topic};
use crate::harness::client::{pull, send, subscription};
use crate::harness::{Client, queue};

/// A name, the kind of consumer that it is played with, and what happens.
pub(super) type Scenario = (&'static str, &'static str, fn(&Stage));

/// Those that a client has the means for.
pub(super) fn of(language: Language) -> Vec<Scenario> {
    let mut all: Vec<Scenario> = vec![
        ("normal", "simple", normal_messages_arrive_whole_and_filtered),
        ("fifo", "simple", a_message_group_keeps_its_order),
        ("delay", "simple", a_delayed_message_waits_for_its_time),
        ("transaction", "simple", only_committed_transactions_arrive),
        ("remoting", "simple", messages_cross_between_the_protocols),
    ];
    // The Rust client has no push consumer, recall, priority or change of the invisible time.
    if language != Language::Rust {
        let pushed: Vec<_> = all.iter().map(|&(name, _, play)| (name, "push", play)).collect();
        all.extend(pushed);
        all.extend::<[Scenario; _]>([
            ("retry", "simple", failures_are_retried_and_then_become_dead_letters),
            ("retry", "push", failures_are_retried_and_then_become_dead_letters),
            ("slow", "push", a_slow_message_blocks_only_its_own_group),
            ("recall", "simple", a_recalled_message_never_comes),
            ("priority", "simple", higher_priorities_come_first),
            ("lite", "lite", lite_topics_go_to_their_subscribers),
        ]);
    }
    all
}

pub(super) struct Stage<'a> {
    pub(super) agent: &'a Agent,
    /// What every client is started with: its `endpoints`, and any `user` and `secret`.
    pub(super) options: Value,
    /// Where remoting clients reach `broker-a`.
    pub(super) broker: SocketAddr,
    /// Of its topic and its group, neither of which exists.
    pub(super) name: String,
    pub(super) consumer_kind: &'a str,
}

impl Stage<'_> {
    pub(super) fn try_client(&self, kind: &str, more: Value) -> Result<Remote<'_>, String> {
        let mut command =
            json!({ "op": kind, "topic": self.name, "group": self.name, "filter": "*" });
        let given =
            [&self.options, &more].into_iter().flat_map(|it| it.as_object().unwrap().clone());
        command.as_object_mut().unwrap().extend(given);
        self.agent.client(command)
    }

    fn producer(&self) -> Remote<'_> {
        self.try_client("producer", json!({})).unwrap()
    }

    fn consumer(&self, more: Value) -> Remote<'_> {
        self.try_client(self.consumer_kind, more).unwrap()
    }

    fn administer(&self, call: impl calls::Call) {
        Client::connect(self.broker).call(call).success().unwrap();
    }
}

fn bodies(seen: &[Seen]) -> Vec<&str> {
    seen.iter().map(|it| it.body.as_str()).collect()
}

fn sorted(mut bodies: Vec<&str>) -> Vec<&str> {
    bodies.sort_unstable();
    bodies
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

fn labelled(tag: &str) -> Value {
    json!({ "tag": tag, "keys": ["key-1", "key-2"], "properties": { "region": "华东" } })
}

#[track_caller]
fn assert_labelled(seen: &Seen, tag: &str) {
    let keys = seen.keys.iter().flatten().map(String::as_str);
    assert_eq!((seen.tag.as_deref(), sorted(keys.collect())), (Some(tag), vec!["key-1", "key-2"]));
    assert_eq!(seen.properties, Some(BTreeMap::from([("region".into(), "华东".into())])));
}

/// The consumer starts before there is a topic.
pub(super) fn normal_messages_arrive_whole_and_filtered(stage: &Stage) {
    let (consumer, producer) =
        (stage.consumer(json!({ "filter": "paid || sent" })), stage.producer());
    let large = "订单".repeat(200_000);
    let first = producer.send("small", labelled("paid"));
    producer.send("unwanted", labelled("made"));
    producer.send(&large, labelled("sent"));
    let mut seen = consumer.consume(2);
    seen.sort_by_key(|it| it.body.len());
    assert!(bodies(&seen) == ["small", &large]);
    assert_eq!((&json!(seen[0].message_id), seen[0].attempt), (&first["message_id"], 1));
    assert_labelled(&seen[0], "paid");
    assert_labelled(&seen[1], "sent");
}

/// Neither the topic nor the group is told of any order.
fn a_message_group_keeps_its_order(stage: &Stage) {
    let producer = stage.producer();
    for number in 0..24 {
        producer
            .send(&number.to_string(), json!({ "message_group": format!("order-{}", number % 3) }));
    }
    let seen = stage.consumer(json!({})).consume(24);
    for first in 0..3 {
        let own = seen.iter().filter(|it| it.message_group == Some(format!("order-{first}")));
        assert!(
            own.map(|it| it.body.parse::<u32>().unwrap()).eq((first..24).step_by(3)),
            "{seen:?}"
        );
    }
}

fn a_delayed_message_waits_for_its_time(stage: &Stage) {
    let (consumer, producer) = (stage.consumer(json!({})), stage.producer());
    let due_seconds = unix_time().as_secs() + 6;
    producer.send("later", json!({ "deliver_at": due_seconds }));
    assert_eq!(consumer.next().body, "later");
    assert!(unix_time().as_secs() >= due_seconds);
}

/// An agent's checker commits what says so in its body.
fn only_committed_transactions_arrive(stage: &Stage) {
    let producer = stage.producer();
    producer.send("commit, but rolled back", json!({ "transaction": "rollback" }));
    producer.send("roll back when asked", json!({ "transaction": "open" }));
    producer.send("commit when asked", json!({ "transaction": "open" }));
    producer.send("decided", json!({ "transaction": "commit" }));
    let seen = stage.consumer(json!({})).consume(2);
    assert_eq!(sorted(bodies(&seen)), ["commit when asked", "decided"]);
}

fn messages_cross_between_the_protocols(stage: &Stage) {
    stage.administer(put_topic(&stage.name, ""));
    let (queue, text) = (queue(&stage.name, 0), "compressed ".repeat(1000));
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(text.as_bytes()).unwrap();
    let labels = "TAGS\x01old\x02KEYS\x01key-1 key-2\x02region\x01华东\x02".as_bytes();
    let (body, sys_flag) = (zlib.finish().unwrap(), sys_flag::COMPRESSED);
    stage.administer(calls::Send { sys_flag, properties: labels, ..send(&queue, &body) });
    let seen = stage.consumer(json!({})).next();
    assert!(seen.body == text);
    assert_labelled(&seen, "old");

    let sent = stage.producer().send("from gRPC", labelled("new"));
    let pulled = Client::connect(stage.broker).call(pull(&queue, 0, &subscription(&queue, "new")));
    let records = pulled.pulled().unwrap().records;
    let record = Record::parse(&mut &records[..]).unwrap();
    let property =
        |name| str::from_utf8(properties::get(record.properties, name).unwrap()).unwrap();
    assert_eq!((record.body, property("region")), (&b"from gRPC"[..], "华东"));
    assert_eq!(sorted(property("KEYS").split(' ').collect()), ["key-1", "key-2"]);
    assert_eq!(property("UNIQ_KEY"), sent["message_id"]);
}

/// The next of its message group waits all the while.
fn failures_are_retried_and_then_become_dead_letters(stage: &Stage) {
    stage.administer(put_group(&stage.name, json!({ "retryMaxTimes": 1 })));
    let (consumer, producer) = (stage.consumer(json!({})), stage.producer());
    let sent = producer.send("poison", json!({ "message_group": "order" }));
    let first = consumer.next();
    let failed_at = unix_time();
    consumer.fail(&first);
    let second = consumer.next();
    assert!(unix_time() >= failed_at + Duration::from_secs(1), "there was no back-off");
    assert_eq!((first.attempt, second.attempt, &*second.body), (1, 2, "poison"));
    producer.send("next", json!({ "message_group": "order" }));
    assert!(consumer.poll().is_empty());
    consumer.fail(&second);
    assert_eq!(bodies(&consumer.consume(1)), ["next"]);

    let (topic, group) = (format!("%DLQ%{}", stage.name), format!("{}-undertaker", stage.name));
    let dead =
        stage.try_client("simple", json!({ "topic": topic, "group": group })).unwrap().next();
    assert_eq!((&*dead.body, &json!(dead.message_id)), ("poison", &sent["message_id"]));
}

/// Even in one queue and one batch, and with the flag that makes RocketMQ block the queue.
fn a_slow_message_blocks_only_its_own_group(stage: &Stage) {
    stage.administer(put_topic(&stage.name, "+message.type=FIFO"));
    stage.administer(put_group(&stage.name, json!({ "consumeMessageOrderly": true })));
    let producer = stage.producer();
    for body in ["slow 1", "slow 2", "quick 1", "quick 2", "quick 3"] {
        producer.send(body, json!({ "message_group": body.split(' ').next() }));
    }
    let (consumer, mut slow, mut quick) = (stage.consumer(json!({})), Vec::new(), Vec::new());
    crate::harness::wait_for("the quick messages", || {
        for seen in consumer.poll() {
            if seen.body.starts_with("quick") {
                consumer.finish(&seen);
                quick.push(seen);
            } else {
                slow.push(seen);
            }
        }
        (quick.len() >= 3 && !slow.is_empty()).then_some(())
    });
    slow.extend(consumer.poll());
    assert_eq!(
        (bodies(&slow), bodies(&quick)),
        (vec!["slow 1"], vec!["quick 1", "quick 2", "quick 3"])
    );
    consumer.finish(&slow[0]);
    assert_eq!(consumer.next().body, "slow 2");
}

fn a_recalled_message_never_comes(stage: &Stage) {
    let (consumer, producer) = (stage.consumer(json!({})), stage.producer());
    let due_seconds = unix_time().as_secs() + 10;
    let sent = producer.send("recalled", json!({ "deliver_at": due_seconds }));
    producer.ask("recall", json!({ "handle": sent["handle"] })).unwrap();
    producer.send("kept", json!({ "deliver_at": due_seconds + 1 }));
    assert_eq!(bodies(&consumer.consume(1)), ["kept"]);
}

fn higher_priorities_come_first(stage: &Stage) {
    let producer = stage.producer();
    for priority in [3, 1, 9, 5] {
        producer.send(&priority.to_string(), json!({ "priority": priority }));
    }
    assert_eq!(bodies(&stage.consumer(json!({})).consume(4)), ["9", "5", "3", "1"]);
}

/// One that is subscribed to later has kept its messages.
fn lite_topics_go_to_their_subscribers(stage: &Stage) {
    let (early, producer) = (stage.consumer(json!({ "lite_topics": ["a"] })), stage.producer());
    for body in ["b1", "a1", "c1", "b2", "a2"] {
        producer.send(body, json!({ "lite_topic": &body[..1] }));
    }
    assert_eq!(bodies(&early.consume(2)), ["a1", "a2"]);
    assert_eq!(bodies(&stage.consumer(json!({ "lite_topics": ["b"] })).consume(2)), ["b1", "b2"]);
}
