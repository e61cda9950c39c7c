//! A bad expression, delay, handle or locator is refused with its cause, and changes nothing.

use std::fs;

use bytes::Bytes;
use gantry_core::client::calls::{self, Call};
use gantry_core::client::{Error, Reply};
use gantry_core::disk::FileKind;
use gantry_core::wire::body::Subscription;
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{Frame, FrameWriter, Record, properties, sys_flag};

use crate::delivery::gantry;
use crate::harness::client::{pull, send, subscription};
use crate::harness::{Client, GROUP, assert_refused, queue, wait_for};

const TOPIC: &str = "orders";
const HOUR_MS: &str = "3600000";

#[test]
fn a_bad_expression_is_refused_with_its_position() {
    let server = gantry().started();
    let (mut client, orders) = (server.client(), queue(TOPIC, 0));
    store(&mut client, b"first", &[]).unwrap();
    let nested = format!("{}a = 1{}", "(".repeat(5000), ")".repeat(5000));
    for (text, cause) in [("a != 1", "character 3"), ("a = 'open", "character"), (&nested, "64")] {
        let sql = Subscription { expression_type: "SQL92".into(), ..subscription(&orders, text) };
        let code = reply::SUBSCRIPTION_PARSE_FAILED;
        assert_refused(client.call(pull(&orders, 0, &sql)).pulled(), code, cause);
        assert_refused(pop(&mut client, &[("expType", "SQL92"), ("exp", text)]), code, cause);
    }
    assert_eq!(pop(&mut client, &[]).unwrap().bodies(), [b"first"]);
}

#[test]
fn a_bad_delay_or_transaction_stores_nothing() {
    let server = gantry().started();
    let mut client = server.client();
    let (largest, half) = (i64::MAX.to_string(), [("TRAN_MSG", "true"), ("PGROUP", GROUP)]);
    let cases: [(&[_], _); 8] = [
        (&[("DELAY", "soon")], "DELAY"),
        (&[("TIMER_DELAY_MS", "1.5")], "TIMER_DELAY_MS"),
        (&[("TIMER_DELAY_SEC", "99999999999999999999")], "TIMER_DELAY_SEC"),
        (&[("TIMER_DELAY_SEC", &largest)], "limit"),
        (&[("TIMER_DELAY_MS", &largest)], "limit"),
        (&[("TIMER_DELIVER_MS", &largest)], "limit"),
        (&half[..1], "producer group"),
        (&[half[0], half[1], ("CHECK_IMMUNITY_TIME_IN_SECONDS", "1m")], "IMMUNITY"),
    ];
    for (set, cause) in cases {
        let keyed = [set, &[("KEYS", "refused")]].concat();
        assert_refused(store(&mut client, b"refused", &keyed), reply::MESSAGE_ILLEGAL, cause);
    }
    // The distant past is no mistake.
    store(&mut client, b"overdue", &[("TIMER_DELIVER_MS", &i64::MIN.to_string())]).unwrap();

    assert_eq!(client.read(&queue(TOPIC, 0), 0), [b"overdue"]);
    let times = [("beginTimestamp", "0"), ("endTimestamp", &largest), ("maxNum", "32")];
    let search = [&times[..], &[("topic", TOPIC), ("key", "refused")]].concat();
    assert_refused(ask(&mut client, request::QUERY_BY_KEY, &search), reply::QUERY_NOT_FOUND, "key");
}

#[test]
fn a_bad_attribute_leaves_no_topic() {
    let server = gantry().started();
    let mut client = server.client();
    let settings =
        [("topic", TOPIC), ("readQueueNums", "1"), ("writeQueueNums", "1"), ("perm", "6")];
    for (attributes, cause) in [
        ("+deduplication.window=10", "duration"),
        ("+deduplication=true", "deduplication.window"),
        ("+retention.time=-1h", "retention.time"),
        ("+retention.size=large", "a size"),
    ] {
        let fields = [&settings[..], &[("attributes", attributes)]].concat();
        assert_refused(
            ask(&mut client, request::PUT_TOPIC, &fields),
            reply::INVALID_PARAMETER,
            cause,
        );
    }
    let config = ask(&mut client, request::TOPIC_CONFIG, &settings[..1]);
    assert_refused(config, reply::TOPIC_NOT_EXIST, TOPIC);
}

#[test]
fn a_bad_recall_handle_recalls_nothing() {
    let server = gantry().started();
    let mut client = server.client();
    client.send(&queue("other", 0), b"makes the topic").unwrap();
    let timer = [("TIMER_DELAY_SEC", "3"), ("UNIQ_KEY", "C0A8")];
    let handle = store(&mut client, b"timed", &timer).unwrap().field("recallHandle");
    let shortened = (0..handle.len()).map(|len| (TOPIC, &handle[..len]));
    for (topic, handle) in shortened.chain([(TOPIC, "not base64"), ("other", &handle)]) {
        let recall =
            ask(&mut client, request::RECALL, &[("topic", topic), ("recallHandle", handle)]);
        assert_refused(recall, reply::ILLEGAL_OPERATION, "handle");
    }
    await_bodies(&mut client, TOPIC, &[b"timed"]);
}

#[test]
fn a_bad_pop_handle_settles_nothing() {
    let server = gantry().started();
    let mut client = server.client();
    store(&mut client, b"popped", &[]).unwrap();
    store(&mut client, b"waiting", &[]).unwrap();
    assert_refused(pop(&mut client, &[("maxMsgNums", "33")]), reply::INVALID_PARAMETER, "32");
    let negative = pop(&mut client, &[("invisibleTime", "-1")]);
    assert_refused(negative, reply::INVALID_PARAMETER, "invisibleTime");
    let pop_ms = pop(&mut client, &[("maxMsgNums", "1")]).unwrap().field("popTime");

    let handle = |pop_ms: &str| format!("0 {pop_ms} {HOUR_MS} 0 0 broker-a 0 0");
    let mut settle = |code, offset, handle: &str| {
        let own = [("offset", offset), ("extraInfo", handle), ("invisibleTime", "0")];
        let place = [("consumerGroup", GROUP), ("topic", TOPIC), ("queueId", "0")];
        ask(&mut client, code, &[own, place].concat())
    };
    let (ack, change, real) = (request::ACK, request::CHANGE_INVISIBLE_TIME, handle(&pop_ms));
    for offset in ["1", "2", "-1"] {
        assert_refused(settle(ack, offset, &real), reply::NO_MESSAGE, "not popped");
    }
    assert_refused(settle(change, "0", "nonsense"), reply::INVALID_PARAMETER, "handle");
    assert_refused(settle(change, "0", &handle("1")), reply::NO_MESSAGE, "handle");
    settle(change, "0", &real).unwrap();
    assert_refused(settle(change, "0", &real), reply::NO_MESSAGE, "out of date");

    let mut rest = Vec::new();
    wait_for("both messages", || {
        rest.extend(pop(&mut client, &[]).unwrap().bodies());
        (rest.len() >= 2).then_some(())
    });
    rest.sort();
    assert_eq!(rest, [&b"popped"[..], b"waiting"]);
}

#[test]
fn only_its_own_producer_group_and_offsets_decide_a_transaction() {
    let server = gantry().started();
    let mut client = server.client();
    let plain = store(&mut client, b"plain", &[]).unwrap();
    let half = store(&mut client, b"half", &[("TRAN_MSG", "true"), ("PGROUP", GROUP)]).unwrap();
    let (locator, token) = (half.locator(), half.field("queueOffset").parse().unwrap());
    for decision in [sys_flag::COMMITTED, sys_flag::ROLLED_BACK] {
        for (group, locator, token) in [
            ("strangers", locator, token),
            (GROUP, locator, token + 1),
            (GROUP, locator + 1, token),
            (GROUP, plain.locator(), 0),
        ] {
            let ended = end(&mut client, group, locator, token, decision);
            assert_refused(ended, reply::ILLEGAL_OPERATION, "no undecided transaction");
        }
    }
    assert_refused(end(&mut client, GROUP, locator, token, 4), reply::INVALID_PARAMETER, "commit");
    // A half message is not a consumer's to fail.
    assert_refused(dead_letter(&mut client, locator), reply::SYSTEM_ERROR, "no message");
    assert_eq!(client.read(&queue(TOPIC, 0), 0), [b"plain"]);

    end(&mut client, GROUP, locator, token, sys_flag::COMMITTED).unwrap();
    assert_eq!(client.read(&queue(TOPIC, 0), 0), [&b"plain"[..], b"half"]);
}

/// The second message's body holds the first, both as it is pulled and as it is on disk.
#[test]
fn a_locator_yields_a_message_only_where_one_begins() {
    let mut server = gantry().started();
    let mut client = server.client();
    let first = store(&mut client, b"the original", &[]).unwrap().locator();
    let pulled = view(&mut client, first).unwrap().body();
    let on_disk = server.files(FileKind::Log).into_iter().find_map(|path| {
        let bytes = fs::read(path).unwrap();
        let at = bytes.windows(12).position(|window| window == b"the original")?;
        Some(bytes[at.saturating_sub(300)..at + 300].to_vec())
    });
    let decoy = [pulled, on_disk.unwrap()].concat();
    let second = store(&mut client, &decoy, &[]).unwrap().locator();
    let far = [0, -1, i64::MIN, i64::MAX, first ^ (1 << 55), first ^ (1 << 62), first + (1 << 40)];
    let near = (first - 100..first + 300).chain(second - 100..second + decoy.len() as i64 + 400);
    let forged: Vec<_> = near.chain(far).filter(|at| ![first, second].contains(at)).collect();

    // The first round is served from memory, and the second from the disk.
    for _ in 0..2 {
        let mut client = server.client();
        for &locator in &forged {
            assert_refused(view(&mut client, locator), reply::SYSTEM_ERROR, "no message");
            assert_refused(dead_letter(&mut client, locator), reply::SYSTEM_ERROR, "no message");
        }
        assert_eq!(view(&mut client, second).unwrap().bodies(), [&decoy[..]]);
        server.stop(rustix::process::Signal::TERM);
        server.start();
    }
    let mut client = server.client();
    dead_letter(&mut client, first).unwrap();
    await_bodies(&mut client, &format!("%DLQ%{GROUP}"), &[b"the original"]);
}

#[test]
fn a_locator_does_not_outlive_its_topic() {
    let server = gantry().started();
    let mut client = server.client();
    let stale = store(&mut client, b"deleted", &[]).unwrap().locator();
    let foreign = [("offset", &*stale.to_string()), ("topic", "other")];
    assert_refused(
        ask(&mut client, request::VIEW_MESSAGE, &foreign),
        reply::NO_PERMISSION,
        "topic",
    );
    client.call(calls::delete_topic(TOPIC)).success().unwrap();
    store(&mut client, b"in the new topic of that name", &[]).unwrap();
    assert_refused(view(&mut client, stale), reply::SYSTEM_ERROR, "no message");
    assert_refused(dead_letter(&mut client, stale), reply::SYSTEM_ERROR, "no message");
}

/// The frame of a successful reply.
#[derive(Debug)]
struct Answer(Bytes);

impl Answer {
    fn to(client: &mut Client, call: impl Call) -> Result<Self, Error> {
        client.post(call).unwrap();
        let frame = client.receive_frame().unwrap();
        Reply::new(frame.clone()).success().map(|()| Self(frame))
    }

    fn field(&self, key: &'static str) -> String {
        Frame::parse(&self.0).unwrap().text(key).unwrap().into_owned()
    }

    /// The last 8 bytes of a send's offset id.
    fn locator(&self) -> i64 {
        i64::from_str_radix(&self.field("msgId")[16..], 16).unwrap()
    }

    fn body(&self) -> Vec<u8> {
        Frame::parse(&self.0).unwrap().body.to_vec()
    }

    fn bodies(&self) -> Vec<Vec<u8>> {
        let mut records = Frame::parse(&self.0).unwrap().body;
        std::iter::from_fn(|| Some(Record::parse(&mut records)?.body.to_vec())).collect()
    }
}

type Fields<'a> = [(&'static str, &'a str)];

fn ask(client: &mut Client, code: i32, fields: &Fields) -> Result<Answer, Error> {
    let write = |frame: FrameWriter<'_>| {
        fields.iter().fold(frame, |frame, (key, value)| frame.text(key, value)).end();
    };
    Answer::to(client, (code, write))
}

/// Sends to queue 0 with these properties.
fn store(client: &mut Client, body: &[u8], set: &Fields) -> Result<Answer, Error> {
    let mut encoded = Vec::new();
    for (key, value) in set {
        properties::put(&mut encoded, key, value);
    }
    let sys_flag = if set.contains(&("TRAN_MSG", "true")) { sys_flag::PREPARED } else { 0 };
    Answer::to(
        client,
        calls::Send { properties: &encoded, sys_flag, ..send(&queue(TOPIC, 0), body) },
    )
}

fn pop(client: &mut Client, changed: &Fields) -> Result<Answer, Error> {
    let mut fields = vec![
        ("consumerGroup", GROUP),
        ("topic", TOPIC),
        ("queueId", "-1"),
        ("maxMsgNums", "32"),
        ("invisibleTime", HOUR_MS),
        ("pollTime", "15000"),
        ("initMode", "0"),
    ];
    fields.retain(|(key, _)| changed.iter().all(|(other, _)| other != key));
    ask(client, request::POP, &[&fields[..], changed].concat())
}

fn view(client: &mut Client, locator: i64) -> Result<Answer, Error> {
    ask(client, request::VIEW_MESSAGE, &[("offset", &locator.to_string())])
}

fn dead_letter(client: &mut Client, locator: i64) -> Result<Answer, Error> {
    let fields = [("offset", &*locator.to_string()), ("group", GROUP), ("delayLevel", "-1")];
    ask(client, request::SEND_BACK, &fields)
}

fn end(
    client: &mut Client,
    group: &str,
    locator: i64,
    token: i64,
    decision: i32,
) -> Result<Answer, Error> {
    let fields = [
        ("producerGroup", group),
        ("commitLogOffset", &locator.to_string()),
        ("tranStateTableOffset", &token.to_string()),
        ("commitOrRollback", &decision.to_string()),
    ];
    ask(client, request::END_TRANSACTION, &fields)
}

fn await_bodies(client: &mut Client, topic: &str, expected: &[&[u8]]) {
    let read = || Some(client.read(&queue(topic, 0), 0)).filter(|bodies| !bodies.is_empty());
    assert_eq!(wait_for("a message", read), expected);
}
