use std::time::Duration;

use super::stage::{Request, Stage, queue, route};
use crate::client::{
    Error, Message, Producer, ProducerEvent, ProducerOptions, QueueChoice, SendId, Sent,
};
use crate::wire::code::reply;
use crate::wire::code::request::{ROUTE, SEND_BATCH, SEND_SHORT};
use crate::wire::{batch, properties};

fn options() -> ProducerOptions {
    ProducerOptions::new(vec!["ns:1".into(), "ns:2".into()])
}

/// Each send gets its own request, at once.
fn stock() -> ProducerOptions {
    options().with_stock_habits()
}

impl Stage<Producer> {
    fn with(options: ProducerOptions) -> Self {
        Self::new(Producer::new(options, 7).unwrap())
    }

    fn send(&mut self, choice: QueueChoice) -> Result<SendId, Error> {
        self.client.send(self.now, "orders", choice, Message::new("hello"))
    }

    fn store(&mut self, request: &Request, offset: u64) {
        self.reply(request, 0, &[("queueId", 0), ("queueOffset", offset)], "");
    }

    fn results(&mut self) -> Vec<Result<Sent, Error>> {
        let result = |event| match event {
            ProducerEvent::Finished { result, .. } => Some(result),
            _ => None,
        };
        self.events().into_iter().filter_map(result).collect()
    }
}

#[test]
fn a_new_topic_is_sent_to_on_four_queues_of_the_template() {
    let mut stage = Stage::with(stock());
    for _ in 0..8 {
        stage.send(QueueChoice::Any).unwrap();
    }
    let lookup = stage.one(ROUTE);
    stage.reply(&lookup, reply::TOPIC_NOT_EXIST, &[], "");
    assert_eq!(stage.grant(ROUTE, route(&["a"], 8)).field("topic"), "TBW102");

    let sends = stage.all(SEND_SHORT);
    let mut queues: Vec<_> = sends.iter().map(|send| send.field("b") + &send.field("e")).collect();
    queues.sort();
    assert_eq!(queues, [0, 0, 1, 1, 2, 2, 3, 3].map(|id| format!("orders{id}")));
}

#[test]
fn keys_choose_the_queues_that_java_chooses() {
    let mut stage = Stage::with(stock());
    for key in ["order-1", "order-2", "customer-1234567", "polygenelubricants", "\u{1F600}"] {
        stage.send(QueueChoice::ByKey(key.into())).unwrap();
    }
    stage.grant(ROUTE, route(&["a"], 7));
    let queues: Vec<_> = stage.all(SEND_SHORT).iter().map(|send| send.field("e")).collect();
    assert_eq!(queues, ["6", "5", "4", "2", "2"]);
}

#[test]
fn a_retry_takes_the_same_id_to_another_broker() {
    for (options, refreshes) in [(options(), 1), (options().with_stock_habits(), 0)] {
        let mut stage = Stage::with(options);
        let send = stage.send(QueueChoice::Any).unwrap();
        stage.grant(ROUTE, route(&["a", "b"], 4));
        let first = stage.one(SEND_SHORT);
        stage.reset(first.connection);
        let second = stage.one(SEND_SHORT);
        assert_ne!(first.address, second.address);
        assert_eq!(first.field("i"), second.field("i"));
        stage.store(&second, 41);

        let [
            ProducerEvent::AttemptFailed { error, .. },
            ProducerEvent::Finished { send: finished, result: Ok(sent) },
        ] = &stage.events()[..]
        else {
            panic!("one failed attempt, then success");
        };
        assert!(error.may_have_happened());
        assert_eq!((*finished, sent.offset), (send, 41));
        assert!(second.field("i").contains(&sent.message_id.to_string()));
        stage.wait(Duration::from_secs(1));
        assert_eq!(stage.all(ROUTE).len(), refreshes);
    }
}

#[test]
fn a_keyed_send_is_retried_on_its_own_queue_only() {
    let mut stage = Stage::with(options());
    stage.send(QueueChoice::ByKey("order-1".into())).unwrap();
    stage.grant(ROUTE, route(&["a", "b"], 4));
    let first = stage.one(SEND_SHORT);
    stage.reply(&first, reply::SERVICE_NOT_AVAILABLE, &[], "");
    stage.wait(Duration::from_secs(1));
    let second = stage.one(SEND_SHORT);
    assert_eq!((first.field("n"), first.field("e")), (second.field("n"), second.field("e")));
}

#[test]
fn doubt_about_one_attempt_outlasts_later_refusals() {
    let mut stage = Stage::with(options());
    stage.send(QueueChoice::Exactly(queue("a", 3))).unwrap();
    stage.grant(ROUTE, route(&["a"], 4));
    let first = stage.one(SEND_SHORT);
    stage.down.push("a:1");
    stage.reset(first.connection);
    stage.wait(Duration::from_secs(10));
    assert!(matches!(&stage.results()[..], [Err(error)] if error.may_have_happened()));
}

#[test]
fn a_send_that_is_stored_but_not_flushed_is_no_success() {
    let mut stage = Stage::with(ProducerOptions { attempts: 1, ..options() });
    stage.send(QueueChoice::Any).unwrap();
    stage.grant(ROUTE, route(&["a"], 4));
    let send = stage.one(SEND_SHORT);
    stage.reply(&send, 10, &[("queueId", 0), ("queueOffset", 0)], "");
    assert!(matches!(&stage.results()[..], [Err(error)] if error.may_have_happened()));
}

#[test]
fn a_send_fails_at_once_when_every_name_server_is_down() {
    let mut stage = Stage::with(options());
    stage.down = vec!["ns:1", "ns:2"];
    stage.send(QueueChoice::Any).unwrap();
    assert!(matches!(stage.results()[..], [Err(Error::Unreachable { .. })]));

    stage.down.pop();
    stage.send(QueueChoice::Any).unwrap();
    stage.wait(Duration::from_millis(100));
    assert_eq!(&*stage.one(ROUTE).address, "ns:2");
}

#[test]
fn memory_is_bounded_until_a_send_finishes() {
    let mut stage = Stage::with(ProducerOptions { in_flight_bytes: 1, ..options() });
    stage.send(QueueChoice::Any).unwrap();
    assert_eq!(stage.send(QueueChoice::Any), Err(Error::Full));
    stage.grant(ROUTE, route(&["a"], 4));
    let send = stage.one(SEND_SHORT);
    stage.store(&send, 0);
    assert_eq!(stage.send(QueueChoice::Any), Ok(SendId(1)));
}

#[test]
fn each_message_of_a_batch_has_its_own_id() {
    let mut stage = Stage::with(options());
    let messages = [Message::new("one").with_tag("paid"), Message::new("two")];
    stage.client.send_batch(stage.now, "orders", QueueChoice::Any, &messages).unwrap();
    stage.grant(ROUTE, route(&["a"], 4));
    let send = stage.one(SEND_BATCH);
    let mut body = send.body();
    let [one, two] = [(); 2].map(|()| batch::Item::parse(&mut body).unwrap());
    assert_eq!((one.body, two.body, body), (&b"one"[..], &b"two"[..], &[][..]));
    assert_eq!(properties::get(one.properties, properties::TAGS), Some(&b"paid"[..]));
    let ids =
        [one, two].map(|item| properties::get(item.properties, properties::UNIQUE_KEY).unwrap());
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn what_no_broker_would_take_is_refused_here() {
    let mut stage = Stage::with(ProducerOptions { message_bytes: 5, ..options() });
    for (topic, message) in [
        ("two words", Message::new("hello")),
        ("orders", Message::new("")),
        ("orders", Message::new("hello!")),
        ("orders", Message::new("hello").with_tag("a\u{2}DELAY\u{1}3")),
        ("orders", Message::new("hello").with_key(&"k".repeat(properties::MAX_BYTES))),
    ] {
        let result = stage.client.send(stage.now, topic, QueueChoice::Any, message);
        assert!(matches!(result, Err(Error::Invalid(_))), "{result:?}");
    }
}

#[test]
fn sends_between_two_writes_share_a_request_and_a_refusal_splits_it() {
    let mut stage = Stage::with(options());
    (0..3).for_each(|_| _ = stage.send(QueueChoice::Any).unwrap());
    stage.grant(ROUTE, route(&["a"], 4));
    let shared = stage.one(SEND_BATCH);
    stage.store(&shared, 7);
    assert_eq!(Vec::from_iter(stage.results().into_iter().map(|it| it.unwrap().offset)), [7, 8, 9]);

    (0..2).for_each(|_| _ = stage.send(QueueChoice::Any).unwrap());
    let shared = stage.one(SEND_BATCH);
    stage.reply(&shared, reply::MESSAGE_ILLEGAL, &[], "");
    let [good, bad] = stage.all(SEND_SHORT).try_into().unwrap();
    stage.store(&good, 10);
    stage.reply(&bad, reply::MESSAGE_ILLEGAL, &[], "");
    assert!(matches!(stage.results()[..], [Ok(_), Err(_)]));
}

#[test]
fn no_keyed_send_overtakes_one_that_is_retried() {
    let (mut stage, key) = (Stage::with(options()), QueueChoice::ByKey("order-1".into()));
    stage.send(key.clone()).unwrap();
    stage.grant(ROUTE, route(&["a"], 4));
    let first = stage.one(SEND_SHORT);
    stage.send(key).unwrap();
    stage.reply(&first, reply::SERVICE_NOT_AVAILABLE, &[], "");
    stage.wait(Duration::from_secs(1));
    let again = stage.one(SEND_SHORT);
    assert_eq!(again.field("i"), first.field("i"));
    stage.store(&again, 0);
    assert_ne!(stage.one(SEND_SHORT).field("i"), first.field("i"));
}

#[test]
fn a_refused_signature_is_not_tried_again_on_the_same_broker() {
    let mut stage = Stage::with(options());
    stage.send(QueueChoice::Any).unwrap();
    stage.grant(ROUTE, route(&["a"], 4));
    let send = stage.one(SEND_SHORT);
    stage.reply(&send, reply::NO_PERMISSION, &[], "");
    assert!(matches!(&stage.results()[..], [Err(it)] if it.is_denied() && !it.is_transient()));
}

#[test]
fn a_late_send_keeps_its_own_time_behind_others_that_wait() {
    let mut stage = Stage::with(options());
    let (timeout, in_order) = (options().send_timeout, || QueueChoice::ByKey("order-1".into()));
    stage.send(in_order()).unwrap();
    stage.grant(ROUTE, route(&["a"], 1));
    stage.one(SEND_SHORT);
    stage.send(in_order()).unwrap();
    stage.wait(timeout * 9 / 10);
    stage.send(in_order()).unwrap();
    stage.wait(timeout / 2);
    assert_eq!(stage.results().len(), 2);
}
