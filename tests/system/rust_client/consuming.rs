//! Every kind of consumer, and what becomes of a message that fails.

use std::cell::{Cell, RefCell};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::join3;
use gantry_client::{Consumer, Error, Failure, Filter, Message, Start, Strategy};

use super::{Stage, next, number, scenarios, sorted, take};

scenarios![
    members_come_and_go_without_gaps_or_repeats,
    ordered_members_come_and_go_without_gaps_or_repeats,
    an_unfinished_message_comes_to_the_next_member,
    filters_choose_by_tag_and_by_sql,
    a_failed_message_is_retried_and_then_dead,
    an_ordered_failure_holds_its_queue,
    a_handler_is_bounded_and_its_panic_is_a_failure,
    every_broadcasting_member_gets_all_and_can_resume,
    a_member_can_seek_by_offset_and_by_time,
    popped_messages_are_retried_and_buried_singly,
    a_popped_message_stays_hidden_while_it_is_worked_on,
];

const SECOND: Duration = Duration::from_secs(1);

async fn members_come_and_go_without_gaps_or_repeats(s: Stage) {
    let seen = hand_over(&s, async || s.member().start().await.unwrap()).await;
    assert_eq!(sorted(seen.clone()), Vec::from_iter(0..seen.len() as u32));
}

async fn ordered_members_come_and_go_without_gaps_or_repeats(s: Stage) {
    let join = async || s.member().ordered().strategy(Strategy::Circle).start().await.unwrap();
    let mut seen = hand_over(&s, join).await;
    // Stable, so that each key's messages stay in the order in which they were seen.
    seen.sort_by_key(|it| it % 8);
    let mut expected = Vec::from_iter(0..seen.len() as u32);
    expected.sort_by_key(|it| it % 8);
    assert_eq!(seen, expected);
}

/// While numbers are sent, a second member joins the first, which then leaves. Returns the numbers as
/// they were finished.
async fn hand_over(s: &Stage, join: impl AsyncFn() -> Consumer) -> Vec<u32> {
    let (producer, seen, sent) = (s.producer(4).await, RefCell::new(Vec::new()), Cell::new(None));
    let seen_by = |member| seen.borrow().iter().filter(|(other, _)| *other == member).count();
    let produce = async {
        let mut it = 0;
        while seen_by("second") < 60 {
            let (key, message) = ((it % 8).to_string(), Message::new(it.to_string()));
            producer.send_ordered(&s.name, &key, message).await.unwrap();
            (s.sleep)(Duration::from_millis(10)).await;
            it += 1;
        }
        sent.set(Some(it));
    };
    let consume = async |member, has_had_enough: &dyn Fn() -> bool| {
        let (consumer, seen) = (join().await, &seen);
        // Some message is out whenever the group changes.
        let work = consumer.run(4, |message| async move {
            (s.sleep)(Duration::from_millis(15)).await;
            seen.borrow_mut().push((member, number(&message)));
            Ok(())
        });
        let stop = async {
            s.until(async || has_had_enough()).await;
            consumer.stop();
        };
        futures_util::future::join(work, stop).await.0.unwrap();
    };
    let second = async {
        s.until(async || seen_by("first") >= 20).await;
        consume("second", &|| sent.get().is_some_and(|sent| seen.borrow().len() >= sent)).await;
    };
    join3(produce, consume("first", &|| seen_by("second") >= 20), second).await;
    seen.take().into_iter().map(|(_, number)| number).collect()
}

async fn an_unfinished_message_comes_to_the_next_member(s: Stage) {
    s.send_numbers(&s.producer(1).await, 0..3).await;
    let mut first = s.member().handover(SECOND / 10).start().await.unwrap();
    let [done, unfinished, later] = Vec::try_into(first.by_ref().take(3).collect().await).unwrap();
    done.ack();
    later.ack();
    assert_eq!(first.close().await, Err(Error::Unsettled));
    assert!(first.recv().await.is_none());
    unfinished.ack();

    let second = s.member().start().await.unwrap();
    drop(next(&second).await);
    assert_eq!(sorted(take(&second, 2).await), [1, 2]);
}

async fn filters_choose_by_tag_and_by_sql(s: Stage) {
    let producer = s.producer(1).await;
    // The hashes of the first two tags are the same.
    for (it, tag) in ["Aa", "BB", "c", "Aa"].into_iter().enumerate() {
        let message =
            Message::new(it.to_string()).with_tag(tag).with_property("n", &it.to_string());
        producer.send(&s.name, message).await.unwrap();
    }
    let filtered = |group: &str, filter| {
        s.client.consumer(&format!("{}-{group}", s.name)).filtered(&s.name, filter).start()
    };
    let tags = filtered("tags", Filter::Tags("Aa || c".into())).await.unwrap();
    assert_eq!(take(&tags, 3).await, [0, 2, 3]);
    let sql = filtered("sql", Filter::Sql("n > 0 AND TAGS <> 'c'".into())).await.unwrap();
    assert_eq!(take(&sql, 2).await, [1, 3]);
    assert!(matches!(filtered("bad", Filter::Sql("n >".into())).await, Err(Error::Invalid(_))));
}

async fn a_failed_message_is_retried_and_then_dead(s: Stage) {
    s.send_numbers(&s.producer(1).await, 0..2).await;
    let consumer = s.member().max_retries(1).start().await.unwrap();
    let (first, hopeless) = (next(&consumer).await, next(&consumer).await);
    let id = first.id().unwrap().to_owned();
    hopeless.dead_letter();
    first.retry_after(SECOND);
    let again = next(&consumer).await;
    assert_eq!((again.id(), again.topic(), again.attempt()), (Some(&*id), &*s.name, 2));
    again.retry();
    assert_eq!(sorted(take(&s.undertaker().await, 2).await), [0, 1]);
    consumer.close().await.unwrap();
}

async fn an_ordered_failure_holds_its_queue(s: Stage) {
    s.send_numbers(&s.producer(1).await, 0..2).await;
    let consumer = s.member().ordered().max_retries(2).start().await.unwrap();
    for attempt in 1..=3 {
        let got = next(&consumer).await;
        assert_eq!((number(&got), got.attempt()), (0, attempt));
        got.retry_after(SECOND / 10);
    }
    assert_eq!(take(&consumer, 1).await, [1]);
    assert_eq!(take(&s.undertaker().await, 1).await, [0]);
}

async fn a_handler_is_bounded_and_its_panic_is_a_failure(s: Stage) {
    s.send_numbers(&s.producer(2).await, 0..20).await;
    let consumer = &s.member().start().await.unwrap();
    let (running, most, done) = (&Cell::new(0), &Cell::new(0), &RefCell::new(Vec::new()));
    let handler = |message| async move {
        running.set(running.get() + 1);
        most.set(most.get().max(running.get()));
        (s.sleep)(SECOND / 20).await;
        running.set(running.get() - 1);
        match (number(&message), gantry_client::Received::attempt(&message)) {
            (0, 1) => std::panic::resume_unwind(Box::new("on purpose")),
            (1, 1) => return Err(Failure::retry_after(SECOND, "not yet")),
            (2, _) => return Err(Failure::dead_letter("never")),
            seen => done.borrow_mut().push(seen),
        }
        if done.borrow().len() == 19 {
            consumer.stop();
        }
        Ok(())
    };
    consumer.run(3, handler).await.unwrap();
    assert!(done.borrow().contains(&(0, 2)) && done.borrow().contains(&(1, 2)), "{done:?}");
    assert_eq!(most.get(), 3);
    assert_eq!(take(&s.undertaker().await, 1).await, [2]);
}

async fn every_broadcasting_member_gets_all_and_can_resume(s: Stage) {
    let producer = s.producer(2).await;
    s.send_numbers(&producer, 0..4).await;
    let first = s.member().broadcast().start().await.unwrap();
    let second = s.member().broadcast().start().await.unwrap();
    next(&second).await.retry_after(SECOND / 10);
    for member in [&first, &second] {
        assert_eq!(sorted(take(member, 4).await), [0, 1, 2, 3]);
    }
    first.close().await.unwrap();
    s.send_numbers(&producer, 4..6).await;
    let resumed = s.member().broadcast().resume_from(first.offsets()).start().await.unwrap();
    assert_eq!(sorted(take(&resumed, 2).await), [4, 5]);
}

async fn a_member_can_seek_by_offset_and_by_time(s: Stage) {
    let producer = s.producer(1).await;
    s.send_numbers(&producer, 0..3).await;
    (s.sleep)(SECOND / 20).await;
    s.send_numbers(&producer, 3..5).await;
    let consumer = s.member().start().await.unwrap();
    assert_eq!(take(&consumer, 3).await, [0, 1, 2]);
    let fourth = next(&consumer).await;
    let stored = fourth.stored_at().duration_since(SystemTime::UNIX_EPOCH).unwrap();

    consumer.seek(fourth.queue(), Start::Offset(1)).unwrap();
    assert_eq!(take(&consumer, 1).await, [1]);
    consumer.seek(fourth.queue(), Start::Time(stored.as_millis() as i64)).unwrap();
    assert_eq!(take(&consumer, 2).await, [3, 4]);
    consumer.close().await.unwrap();
    assert_eq!(s.client.admin().progress(&s.name, &s.name).await.unwrap()[0].committed, Some(5));
}

async fn popped_messages_are_retried_and_buried_singly(s: Stage) {
    s.send_numbers(&s.producer(2).await, 0..40).await;
    let consumer = s.member().pop(30 * SECOND).start().await.unwrap();
    let mut done = Vec::new();
    while done.len() < 39 {
        let got = next(&consumer).await;
        match (number(&got), got.attempt()) {
            (7, 1 | 2) => got.retry_after(SECOND),
            (8, _) => got.dead_letter(),
            (it, attempt) => {
                assert_eq!((got.topic(), attempt), (&*s.name, if it == 7 { 3 } else { 1 }));
                done.push(it);
                got.ack();
            }
        }
    }
    assert_eq!(sorted(done), Vec::from_iter((0..40).filter(|it| *it != 8)));
    consumer.close().await.unwrap();
    assert_eq!(take(&s.undertaker().await, 1).await, [8]);
}

async fn a_popped_message_stays_hidden_while_it_is_worked_on(s: Stage) {
    s.send_numbers(&s.producer(1).await, 0..1).await;
    let consumer = s.member().pop(8 * SECOND).start().await.unwrap();
    let slow = next(&consumer).await;
    assert!(s.within(10 * SECOND, consumer.recv()).await.is_none());
    slow.ack();
    assert!(s.within(10 * SECOND, consumer.recv()).await.is_none());
    consumer.close().await.unwrap();
}
