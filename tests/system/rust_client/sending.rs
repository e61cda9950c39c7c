//! Every kind of send, and the admin calls.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use gantry_client::{Codec, Decision, Error, Message, Received, Start};

use super::{Stage, next, number, scenarios, sorted, take};

scenarios![
    a_message_arrives_whole,
    concurrent_sends_each_learn_their_own_offset,
    keyed_sends_keep_their_order_under_back_pressure,
    oneway_and_batch_sends_arrive,
    a_send_that_is_cancelled_while_it_waits_is_not_made,
    large_bodies_are_compressed,
    a_delayed_message_waits_and_can_be_recalled,
    only_committed_transactions_are_delivered,
    a_request_gets_its_own_reply_or_an_error,
    namespaces_are_apart,
    a_group_can_be_watched_and_reset,
    what_no_broker_would_take_is_invalid,
];

fn numbered(number: u32) -> Message {
    Message::new(number.to_string())
}

async fn a_message_arrives_whole(s: Stage) {
    let message =
        Message::new("订单 1").with_tag("paid").with_key("a b").with_property("n", "\"é\"");
    let sent = s.producer(2).await.send(&s.name, message).await.unwrap();
    let consumer = s.member().start().await.unwrap();
    let got = next(&consumer).await;
    assert_eq!((got.body(), got.topic(), got.tag()), ("订单 1".as_bytes(), &*s.name, Some("paid")));
    assert_eq!((Vec::from_iter(got.keys()), got.property("n")), (vec!["a", "b"], Some("\"é\"")));
    assert_eq!((got.queue(), got.offset(), got.attempt()), (&sent.queue, sent.offset, 1));
    assert_eq!(got.id(), Some(&*sent.message_id.to_string()));
    s.until(async || s.client.admin().find(&s.name, "b").await.unwrap().len() == 1).await;
    assert!(s.client.admin().find(&s.name, "c").await.unwrap().is_empty());
}

async fn concurrent_sends_each_learn_their_own_offset(s: Stage) {
    let producer = s.producer(4).await;
    let sent = join_all((0..3000).map(|it| producer.send(&s.name, numbered(it)))).await;
    let (consumer, mut seen) = (s.member().start().await.unwrap(), BTreeSet::new());
    while seen.len() < sent.len() {
        let got = next(&consumer).await;
        let sent = sent[number(&got) as usize].as_ref().unwrap();
        assert_eq!((got.queue(), got.offset()), (&sent.queue, sent.offset));
        assert!(seen.insert(number(&got)));
        got.ack();
    }
}

async fn keyed_sends_keep_their_order_under_back_pressure(s: Stage) {
    s.producer(4).await;
    let producer = s.client.producer().max_in_flight_bytes(8000).start().unwrap();
    let keys = ["a", "b", "c", "d", "e"];
    let send = |it: u32| producer.send_ordered(&s.name, keys[it as usize % 5], numbered(it));
    assert!(join_all((0..300).map(send)).await.iter().all(Result::is_ok));
    let mut numbers = take(&s.member().ordered().start().await.unwrap(), 300).await;
    numbers.sort_by_key(|it| it % 5);
    assert!(numbers.is_sorted_by_key(|it| (it % 5, *it)), "{numbers:?}");
}

async fn oneway_and_batch_sends_arrive(s: Stage) {
    let producer = s.producer(1).await;
    for it in 0..10 {
        producer.send_oneway(&s.name, numbered(it)).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert_eq!(
        producer.send_batch(&s.name, None, (10..15).map(numbered)).await.unwrap().offset,
        10
    );
    assert_eq!(take(&s.member().start().await.unwrap(), 15).await, Vec::from_iter(0..15));
}

async fn a_send_that_is_cancelled_while_it_waits_is_not_made(s: Stage) {
    s.producer(1).await;
    let producer = s.client.producer().max_in_flight_bytes(1).start().unwrap();
    // The first is made and holds all the room, for at least two round trips.
    let both = join(producer.send(&s.name, numbered(0)), producer.send(&s.name, numbered(1)));
    assert!(both.now_or_never().is_none());
    assert_eq!(producer.send(&s.name, numbered(2)).await.unwrap().offset, 1);
}

async fn large_bodies_are_compressed(s: Stage) {
    s.producer(1).await;
    let (consumer, body) = (s.member().start().await.unwrap(), "order ".repeat(500_000));
    for codec in [Codec::Zlib, Codec::Lz4] {
        let producer = s.client.producer().compress(codec, 4096).start().unwrap();
        producer.send(&s.name, Message::new(body.clone())).await.unwrap();
        let got = next(&consumer).await;
        assert!(got.body() == body.as_bytes() && got.record().body.len() < body.len() / 10);
        got.ack();
    }
}

async fn a_delayed_message_waits_and_can_be_recalled(s: Stage) {
    let (producer, start) = (s.producer(1).await, Instant::now());
    let delayed = |it, seconds| numbered(it).with_delay(Duration::from_secs(seconds));
    let recalled = producer.send(&s.name, delayed(0, 6)).await.unwrap();
    producer.recall(&recalled.recall_handle.unwrap()).await.unwrap();
    producer.send(&s.name, delayed(1, 8)).await.unwrap();
    producer.send(&s.name, numbered(2).with_delay_level(1)).await.unwrap();
    assert_eq!(take(&s.member().start().await.unwrap(), 2).await, [2, 1]);
    // RocketMQ rounds down to whole seconds.
    assert!(start.elapsed() >= Duration::from_secs(7));
}

async fn only_committed_transactions_are_delivered(s: Stage) {
    let plain = s.producer(1).await;
    let start = |decide: fn(u32) -> Decision| {
        let check = move |message: Received| async move { decide(number(&message)) };
        s.client.producer().start_transactional(&s.name, &[&s.name], check).unwrap()
    };
    let first = start(|_| Decision::Unknown);
    first.begin(&s.name, numbered(0)).await.unwrap().roll_back().await.unwrap();
    first.begin_ordered(&s.name, "order-1", numbered(1)).await.unwrap().commit().await.unwrap();
    for undecided in [2, 3] {
        drop(first.begin(&s.name, numbered(undecided)).await.unwrap());
    }
    drop(first);
    let _second = start(|it| if it == 3 { Decision::Commit } else { Decision::RollBack });
    let consumer = s.member().start().await.unwrap();
    assert_eq!(take(&consumer, 2).await, [1, 3]);
    plain.send(&s.name, numbered(4)).await.unwrap();
    // RocketMQ may ask twice, and delivers the message for each answer.
    let mut later = take(&consumer, 1).await;
    while later == [3] {
        later = take(&consumer, 1).await;
    }
    assert_eq!(later, [4]);
}

async fn a_request_gets_its_own_reply_or_an_error(s: Stage) {
    let (requester, responder) = (s.producer(2).await, s.client.producer().start().unwrap());
    let consumer = s.member().start().await.unwrap();
    let respond = async {
        for _ in 0..3 {
            let request = next(&consumer).await;
            responder.reply(&request, numbered(number(&request) * 10)).await.unwrap();
            request.ack();
        }
    };
    let ask = |it| requester.request(&s.name, numbered(it), Duration::from_secs(60));
    let (replies, ()) = join(join_all([1, 2, 3].map(ask)), respond).await;
    assert_eq!(Vec::from_iter(replies.iter().map(|it| number(it.as_ref().unwrap()))), [10, 20, 30]);
    let unanswered = requester.request(&s.name, numbered(4), Duration::from_millis(300)).await;
    assert_eq!(unanswered.unwrap_err(), Error::NoReply);
}

async fn namespaces_are_apart(s: Stage) {
    let spaces =
        ["red", "blue"].map(|it| s.client.clone().with_namespace(&format!("{}-{it}", s.name)));
    for (it, client) in spaces.iter().enumerate() {
        client.producer().start().unwrap().send("orders", numbered(it as u32)).await.unwrap();
    }
    for (it, client) in spaces.iter().enumerate() {
        let consumer = client.consumer("billing").topic("orders").start().await.unwrap();
        let got = next(&consumer).await;
        assert_eq!((got.topic(), number(&got)), ("orders", it as u32));
        let mut topics = client.admin().topics().await.unwrap();
        topics.retain(|topic| !topic.starts_with("%RETRY%"));
        assert_eq!(topics, ["orders"]);
    }
}

async fn a_group_can_be_watched_and_reset(s: Stage) {
    let admin = s.client.admin();
    s.send_numbers(&s.producer(2).await, 0..6).await;
    admin.create_group(&s.name).await.unwrap();
    let lag = async || {
        admin.progress(&s.name, &s.name).await.unwrap().iter().map(|it| it.lag()).sum::<u64>()
    };
    s.until(async || lag().await == 6).await;
    for _ in 0..2 {
        let consumer = s.member().start().await.unwrap();
        assert_eq!(sorted(take(&consumer, 6).await), Vec::from_iter(0..6));
        consumer.close().await.unwrap();
        assert_eq!(lag().await, 0);
        admin.reset(&s.name, &s.name, Start::First).await.unwrap();
    }
    admin.delete_group(&s.name).await.unwrap();
    admin.delete_topic(&s.name).await.unwrap();
    s.until(async || matches!(admin.queues(&s.name).await, Err(Error::NoRoute(_)))).await;
}

async fn what_no_broker_would_take_is_invalid(s: Stage) {
    let producer = s.producer(1).await;
    let oversized = Message::new(vec![1; (4 << 20) + 1]);
    for (topic, message) in [("two words", numbered(0)), (&s.name, oversized.clone())] {
        let error = producer.send(topic, message).await.unwrap_err();
        assert!(matches!(error, Error::Invalid(_)) && !error.is_transient(), "{error}");
    }
    let hopeful = s.client.producer().max_message_bytes(8 << 20).start().unwrap();
    let error = hopeful.send(&s.name, oversized.clone()).await.unwrap_err();
    assert!(matches!(error, Error::Refused { .. }) && !error.is_transient(), "{error}");
    hopeful.send_oneway(&s.name, oversized).await.unwrap();
    assert_eq!(hopeful.flush().await, Err(error));
}
