use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use serde_json::json;

use super::stage::{START, Stage, queue, route};
use crate::client::{
    Consumer, ConsumerEvent, ConsumerOptions, Delivery, Filter, Input, Loss, Outcome, Source, Start,
};
use crate::wire::body::MessageModel;
use crate::wire::code::reply;
use crate::wire::code::request::*;
use crate::wire::{FrameWriter, Head, Record, properties};

const SECOND: Duration = Duration::from_secs(1);

/// With one queue, a member called "first" takes it from this one.
fn options() -> ConsumerOptions {
    let options = ConsumerOptions::new(vec!["ns:1".into()], "billing", "me");
    ConsumerOptions { retry_topic: false, ..options.subscribe("orders", "*") }
}

/// Even offsets have the tag `Aa`, and odd ones `BB`, whose hash is the same.
fn records(offsets: Range<u64>) -> Vec<u8> {
    let mut out = Vec::new();
    for queue_offset in offsets {
        let mut tag = Vec::new();
        properties::put(&mut tag, properties::TAGS, ["Aa", "BB"][queue_offset as usize % 2]);
        let host = ([127, 0, 0, 1], 1).into();
        let record = Record {
            body_crc: 0,
            queue_id: 0,
            flag: 0,
            queue_offset,
            locator: 0,
            sys_flag: 0,
            born_ms: 0,
            born_host: host,
            store_ms: 0,
            store_host: host,
            reconsume_times: 0,
            prepared_locator: 0,
            body: b"hello",
            topic: b"orders",
            properties: &tag,
        };
        record.encode(&mut out);
    }
    out
}

impl Stage<Consumer> {
    fn joined(options: ConsumerOptions) -> Self {
        let mut stage = Self::new(Consumer::new(START, options, 7).unwrap());
        stage.grant(ROUTE, route(&["a"], 1));
        stage.grant(HEARTBEAT, "");
        stage
    }

    /// A consumer that has pulled the offsets 10 to 13.
    fn reading(options: ConsumerOptions) -> Self {
        let mut stage = Self::joined(options);
        stage.list_members(&["me"]);
        stage.answer_locks(true);
        stage.answer_offset(QUERY_OFFSET, 10);
        assert_eq!(stage.commits(), [10]);
        stage.answer_pull(0, 14, &records(10..14));
        assert_eq!(stage.events()[0], ConsumerEvent::Gained { queue: queue("a", 0), offset: 10 });
        stage
    }

    fn list_members(&mut self, members: &[&str]) {
        self.grant(CONSUMER_LIST, json!({ "consumerIdList": members }).to_string());
    }

    fn change_members(&mut self, members: &[&str]) {
        let (&connection, _) = self.connections.iter().find(|(_, to)| &***to == "a:1").unwrap();
        let mut bytes = BytesMut::new();
        FrameWriter::new(&mut bytes, Head::request(MEMBERS_CHANGED, 1).oneway()).end();
        self.input(Input::Received { connection, bytes: bytes.freeze() });
        self.list_members(members);
    }

    fn answer_locks(&mut self, granted: bool) {
        let queues = Vec::from_iter(granted.then(|| queue("a", 0)));
        for request in self.all(LOCK_QUEUES) {
            self.reply(&request, 0, &[], json!({ "lockOKMQSet": queues }).to_string());
        }
    }

    fn answer_offset(&mut self, code: i32, offset: u64) {
        let request = self.one(code);
        self.reply(&request, 0, &[("offset", offset)], "");
    }

    /// The queue holds the offsets 5 to 99.
    fn answer_pull(&mut self, code: i32, next: u64, records: &[u8]) {
        let request = self.one(PULL);
        let offsets = [("nextBeginOffset", next), ("minOffset", 5), ("maxOffset", 100)];
        self.reply(&request, code, &offsets, records);
    }

    fn commits(&mut self) -> Vec<u64> {
        let requests = self.all(COMMIT_OFFSET);
        requests.iter().for_each(|request| self.reply(request, 0, &[], ""));
        requests.iter().map(|request| request.field("commitOffset").parse().unwrap()).collect()
    }

    fn take(&mut self) -> Option<Delivery> {
        self.client.poll_delivery(self.now)
    }

    fn take_offsets(&mut self) -> Vec<u64> {
        std::iter::from_fn(|| self.take()).map(|delivery| delivery.offset).collect()
    }

    fn finish(&mut self, delivery: &Delivery) {
        self.client.finish(self.now, delivery.ticket);
    }

    fn losses(&mut self) -> Vec<Loss> {
        let loss = |event| match event {
            ConsumerEvent::Lost { reason, .. } => Some(reason),
            _ => None,
        };
        self.events().into_iter().filter_map(loss).collect()
    }
}

#[test]
fn no_commit_passes_an_unfinished_message() {
    let mut stage = Stage::reading(options());
    let [first, second, third] = [(); 3].map(|()| stage.take().unwrap());
    stage.finish(&third);
    stage.finish(&first);
    stage.wait(SECOND);
    assert_eq!(stage.commits(), [11]);

    stage.client.give_back(stage.now, second, Duration::ZERO);
    stage.wait(SECOND);
    assert!(stage.commits().is_empty());
    let again = stage.take().unwrap();
    assert_eq!(again.record().queue_offset, 11);
    stage.finish(&again);
    assert_eq!(stage.commits(), [13]);
}

#[test]
fn a_queue_is_finished_then_committed_then_unlocked() {
    let mut stage = Stage::reading(options());
    let running = stage.take().unwrap();
    stage.change_members(&["first", "me"]);
    assert!(stage.take().is_none() && stage.all(UNLOCK_QUEUES).is_empty());
    stage.finish(&running);
    assert!(stage.all(UNLOCK_QUEUES).is_empty());
    assert_eq!(stage.commits(), [11]);
    stage.one(UNLOCK_QUEUES);
    assert_eq!(stage.losses(), [Loss::HandedOver]);
}

#[test]
fn with_stock_habits_a_queue_is_dropped_unfinished() {
    let mut stage = Stage::reading(options().with_stock_habits());
    let [first, _running] = [(); 2].map(|()| stage.take().unwrap());
    stage.finish(&first);
    stage.wait(4 * SECOND);
    assert!(stage.commits().is_empty());
    stage.change_members(&["first", "me"]);
    let commit = stage.one(COMMIT_OFFSET);
    assert!(commit.head.is_oneway() && commit.field("commitOffset") == "11");
    assert_eq!(stage.losses(), [Loss::Dropped]);
}

#[test]
fn only_an_unordered_member_gives_up_on_the_lock() {
    for ordered in [false, true] {
        let mut stage = Stage::joined(ConsumerOptions { ordered, ..options() });
        stage.list_members(&["me"]);
        for _ in 0..5 {
            assert!(stage.all(QUERY_OFFSET).is_empty());
            stage.answer_locks(false);
            stage.wait(SECOND);
        }
        stage.answer_locks(false);
        stage.wait(SECOND);
        stage.answer_locks(false);
        assert_eq!(stage.all(QUERY_OFFSET).is_empty(), ordered);
    }
}

#[test]
fn an_ordered_queue_gives_one_message_at_a_time_while_its_lease_lasts() {
    for (renewed, losses) in [(true, &[][..]), (false, &[Loss::LockLost])] {
        let mut stage = Stage::reading(ConsumerOptions { ordered: true, ..options() });
        let running = stage.take().unwrap();
        assert!(stage.take().is_none());
        stage.wait(20 * SECOND);
        if renewed {
            stage.answer_locks(true);
        }
        stage.wait(10 * SECOND);
        assert_eq!(stage.losses(), losses);
        stage.finish(&running);
        assert_eq!(stage.take().is_some(), renewed);
        assert_eq!(stage.commits().contains(&11), renewed);
    }
}

#[test]
fn a_paused_process_does_not_deliver_on_an_expired_lease() {
    let mut stage = Stage::reading(ConsumerOptions { ordered: true, ..options() });
    stage.now.monotonic = stage.now.monotonic + 30 * SECOND;
    assert!(stage.take().is_none());
    assert_eq!(stage.losses(), [Loss::LockLost]);
}

#[test]
fn only_a_missing_offset_lets_the_member_choose_its_start() {
    for (start, code) in
        [(Start::First, MIN_OFFSET), (Start::Last, MAX_OFFSET), (Start::Time(1), SEARCH_OFFSET)]
    {
        let mut stage = Stage::joined(ConsumerOptions { start, ..options() });
        stage.list_members(&["me"]);
        stage.answer_locks(true);
        for refusal in [reply::SYSTEM_ERROR, reply::QUERY_NOT_FOUND] {
            assert!(stage.all(code).is_empty());
            let query = stage.one(QUERY_OFFSET);
            stage.reply(&query, refusal, &[], "");
            stage.wait(SECOND);
        }
        stage.answer_offset(code, 42);
        assert_eq!(stage.one(PULL).field("queueOffset"), "42");
    }
}

#[test]
fn tags_are_matched_by_their_text() {
    let subscriptions = vec![("orders".into(), Filter::Tags(" Aa || other ".into()))];
    let mut stage = Stage::reading(ConsumerOptions { subscriptions, ..options() });
    assert_eq!(stage.take_offsets(), [10, 12]);
}

#[test]
fn a_damaged_record_is_pulled_again_and_not_skipped() {
    let mut stage = Stage::reading(options());
    let records = records(14..16);
    stage.answer_pull(0, 16, &records[..records.len() - 1]);
    stage.wait(SECOND);
    assert_eq!(stage.one(PULL).field("queueOffset"), "15");
}

#[test]
fn a_reset_drops_what_was_pulled() {
    let mut stage = Stage::reading(options());
    stage.answer_pull(reply::PULL_OFFSET_MOVED, 7, &[]);
    assert!(stage.take().is_none());
    stage.answer_pull(0, 9, &records(7..9));
    assert_eq!(stage.take_offsets(), [7, 8]);
}

#[test]
fn pulls_wait_for_the_application() {
    let mut stage = Stage::reading(ConsumerOptions { buffer_messages: 4, ..options() });
    let first = stage.take().unwrap();
    assert!(stage.all(PULL).is_empty());
    stage.finish(&first);
    assert_eq!(stage.one(PULL).field("queueOffset"), "14");
}

#[test]
fn a_lost_connection_is_followed_by_a_heartbeat() {
    let mut stage = Stage::reading(options());
    let pull = stage.one(PULL);
    stage.reset(pull.connection);
    stage.wait(SECOND);
    stage.grant(HEARTBEAT, "");
    stage.list_members(&["me"]);
    assert_eq!(stage.one(PULL).field("queueOffset"), "14");
}

#[test]
fn a_broadcasting_member_keeps_its_offsets_to_itself() {
    let (model, local_offsets) = (MessageModel::Broadcasting, vec![(queue("a", 0), 10)]);
    let mut stage = Stage::joined(ConsumerOptions { model, local_offsets, ..options() });
    stage.answer_pull(0, 11, &records(10..11));
    let only = stage.take().unwrap();
    stage.finish(&only);
    let committed = ConsumerEvent::Committed { queue: queue("a", 0), offset: 11, confirmed: true };
    assert_eq!(stage.events().last(), Some(&committed));
    assert!(
        [CONSUMER_LIST, LOCK_QUEUES, COMMIT_OFFSET].iter().all(|&code| stage.all(code).is_empty())
    );
}

#[test]
fn stopping_hands_over_and_leaves_even_if_the_broker_is_silent() {
    for (answers, loss) in [(true, Loss::HandedOver), (false, Loss::Dropped)] {
        let mut stage = Stage::reading(options());
        let running = stage.take().unwrap();
        stage.client.stop(stage.now);
        stage.finish(&running);
        if answers {
            assert_eq!(stage.commits(), [11]);
            stage.grant(UNLOCK_QUEUES, "");
            stage.grant(UNREGISTER, "");
        } else {
            stage.wait(10 * SECOND);
        }
        let events = stage.events();
        assert!(events.contains(&ConsumerEvent::Lost { queue: queue("a", 0), reason: loss }));
        assert_eq!(events.last(), Some(&ConsumerEvent::Stopped));
        assert!(stage.connections.is_empty());
    }
}

#[test]
fn a_retried_message_is_unfinished_until_the_broker_has_its_copy() {
    let mut stage = Stage::reading(options());
    let first = stage.take().unwrap();
    stage.client.settle(stage.now, first, Outcome::Retry(Some(7 * SECOND)));
    let refused = stage.one(SEND_BACK);
    assert_eq!(refused.field("delayLevel"), "3");
    stage.reply(&refused, reply::SYSTEM_ERROR, &[], "");
    stage.wait(SECOND);
    assert!(stage.commits().is_empty());

    let again = stage.take().unwrap();
    assert_eq!((again.offset, again.attempt()), (10, 2));
    stage.client.settle(stage.now, again, Outcome::DeadLetter);
    assert_eq!(stage.grant(SEND_BACK, "").field("delayLevel"), "-1");
    assert_eq!(stage.commits(), [11]);
}

#[test]
fn an_ordered_message_that_fails_holds_its_queue_until_it_is_out_of_retries() {
    let mut stage =
        Stage::reading(ConsumerOptions { ordered: true, max_retries: Some(1), ..options() });
    for attempt in [1, 2] {
        let first = stage.take().unwrap();
        assert_eq!((first.offset, first.attempt()), (10, attempt));
        stage.client.settle(stage.now, first, Outcome::Retry(None));
        assert!(stage.take().is_none());
        stage.wait(SECOND);
    }
    assert_eq!(stage.grant(SEND_BACK, "").field("delayLevel"), "-1");
    assert_eq!(stage.take().unwrap().offset, 11);
}

#[test]
fn a_seek_voids_the_pull_and_the_messages_from_before_it() {
    let mut stage = Stage::reading(options());
    let (old, old_pull) = (stage.take().unwrap(), stage.one(PULL));
    stage.client.seek(stage.now, &queue("a", 0), Start::Offset(10)).unwrap();
    let offsets = [("nextBeginOffset", 15), ("minOffset", 5), ("maxOffset", 100)];
    stage.reply(&old_pull, 0, &offsets, records(14..15));
    assert!(stage.take().is_none());

    stage.answer_pull(0, 11, &records(10..11));
    assert_eq!(stage.take().unwrap().offset, 10);
    stage.finish(&old);
    stage.wait(SECOND);
    assert!(stage.commits().is_empty());
}
