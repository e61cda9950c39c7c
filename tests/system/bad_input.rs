//! Bad frames and bad requests cost their sender a connection or a refusal, and others nothing.

use gantry_core::client::calls::{self, Call};
use gantry_core::config::MAX_FRAME_BYTES;
use gantry_core::wire::FrameWriter;
use gantry_core::wire::code::{reply, request};

use crate::harness::client::{frame, pull, send, subscription};
use crate::harness::{Client, GROUP, Server, assert_refused, on_every_engine, queue, wait_for};

#[test]
fn a_bad_frame_closes_only_its_connection_with_one_log_line() {
    let oversized = [(MAX_FRAME_BYTES as u32 + 1).to_be_bytes(), [0, 0, 0, 2]].concat();
    let cases = [
        (oversized, "over the limit"),
        (vec![0xFF; 8], "over the limit"),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(), "over the limit"),
        (vec![0, 0, 0, 6, 0, 0, 0, 99, b'{', b'}'], "shorter than its header"),
        (with_header(7, b"{}"), "unknown encoding"),
        (with_header(0, br#"{"code":310,"extFields":{"a":"#), "malformed"),
        (with_header(1, b"\x01\x36\x00"), "malformed"),
    ];
    for server in on_every_engine().map(Server::started) {
        let (mut bystander, orders) = (server.client(), queue("orders", 0));
        for (offset, (bytes, cause)) in (0..).zip(&cases) {
            let logged = server.log().len();
            let ports = [server.ports.broker, server.ports.vip, server.ports.name_server];
            let mut culprit = Client::connect(ports[offset as usize % 3]);
            let address = culprit.address().to_string();
            culprit.write(bytes).unwrap();
            assert!(culprit.receive().is_err(), "{bytes:?} was answered");

            assert_eq!(bystander.send(&orders, b"unharmed"), Ok(offset));
            let log = wait_for("a log line", || {
                Some(server.log().split_off(logged)).filter(|new| new.contains(&address))
            });
            let mut complaints = log.lines().filter(|line| !line.contains("INFO"));
            let line = complaints.next().unwrap();
            assert!(line.contains(&address) && line.contains(cause), "expected {cause:?}: {line}");
            assert_eq!(complaints.next(), None);
        }
    }
}

#[test]
fn a_frame_may_come_in_pieces_and_half_of_one_stores_nothing() {
    for server in on_every_engine().map(Server::started) {
        let orders = queue("orders", 0);
        let abandoned = frame(send(&orders, b"never finished"), 1);
        server.client().write(&abandoned[..abandoned.len() - 1]).unwrap();

        let mut slow = server.client();
        for byte in frame(send(&orders, b"byte by byte"), 1) {
            slow.write(&[byte]).unwrap();
        }
        assert_eq!(slow.receive().unwrap().1.receipt().unwrap().offset, 0);
        assert_eq!(slow.read(&orders, 0), [b"byte by byte"]);
    }
}

#[test]
fn a_bad_send_is_refused_with_its_cause() {
    let server = Server::new().with(&["--max-message-size=64KiB"]).started();
    let (mut client, orders) = (server.client(), queue("orders", 0));
    let largest = vec![7; 65_536];
    assert_eq!(client.send(&orders, &largest), Ok(0));

    let mut refused = |send, code, cause| assert_refused(client.call(send).success(), code, cause);
    let (too_large, long_name) = ([7; 65_537], "t".repeat(128));
    let properties = [&b"padding\x01"[..], &[b'p'; 32_767]].concat();
    let targets = [queue("orders", 4), queue("two words", 0), queue(&long_name, 0)];
    let system = queue("SCHEDULE_TOPIC_XXXX", 0);
    let plain = send(&orders, b"body");
    refused(send(&orders, &too_large), reply::MESSAGE_ILLEGAL, "65536");
    refused(send(&orders, b""), reply::MESSAGE_ILLEGAL, "empty");
    refused(calls::Send { properties: &properties, ..plain }, reply::MESSAGE_ILLEGAL, "properties");
    refused(calls::Send { batch: true, ..plain }, reply::MESSAGE_ILLEGAL, "batch");
    refused(send(&targets[0], b"body"), reply::INVALID_PARAMETER, "queue");
    refused(send(&targets[1], b"body"), reply::INVALID_PARAMETER, "letters");
    refused(send(&targets[2], b"body"), reply::INVALID_PARAMETER, "127");
    refused(send(&system, b"body"), reply::NO_PERMISSION, "SCHEDULE_TOPIC_XXXX");

    assert_eq!(client.read(&orders, 0), [largest]);
}

#[test]
fn any_other_bad_request_is_refused_with_its_cause() {
    let server = Server::new().started();
    let (mut client, orders, absent) = (server.client(), queue("orders", 0), queue("absent", 0));
    assert_eq!(client.send(&orders, b"first"), Ok(0));
    let everything = subscription(&orders, "*");

    let mut name_server = Client::connect(server.ports.name_server);
    assert_refused(
        name_server.call(calls::route("absent")).route(),
        reply::TOPIC_NOT_EXIST,
        "absent",
    );
    let mut pulled = |pull| client.call(pull).pulled();
    assert_refused(pulled(pull(&absent, 0, &everything)), reply::TOPIC_NOT_EXIST, "absent");
    let beyond = queue("orders", 4);
    assert_refused(pulled(pull(&beyond, 0, &everything)), reply::INVALID_PARAMETER, "queue");
    let unannounced = calls::Pull { self_contained: false, ..pull(&orders, 0, &everything) };
    assert_refused(pulled(unannounced), reply::SUBSCRIPTION_NOT_EXIST, "subscription");

    let commit = client.call(calls::commit_offset(GROUP, &absent, 1));
    assert_refused(commit.success(), reply::TOPIC_NOT_EXIST, "absent");
    let template = client.call(calls::put_topic("TBW102", 1));
    assert_refused(template.success(), reply::INVALID_PARAMETER, "TBW102");

    let mut answer = |code, fields, body| client.call(raw(code, fields, body)).success();
    assert_refused(answer(31_999, &[], ""), reply::NOT_SUPPORTED, "31999");
    assert_refused(
        answer(request::MAX_OFFSET, &[("queueId", "0")], ""),
        reply::INVALID_PARAMETER,
        "topic",
    );
    let not_a_number = &[("topic", "orders"), ("queueId", "first")];
    assert_refused(
        answer(request::MAX_OFFSET, not_a_number, ""),
        reply::INVALID_PARAMETER,
        "queueId",
    );
    assert_refused(
        answer(request::HEARTBEAT, &[], "{\"clientID\":"),
        reply::INVALID_PARAMETER,
        "body",
    );

    assert_eq!(client.send(&orders, b"second"), Ok(1));
}

/// A frame whose lengths are right, whatever its header holds.
fn with_header(encoding: u8, header: &[u8]) -> Vec<u8> {
    let len = header.len() as u8;
    [&[0, 0, 0, 4 + len, encoding, 0, 0, len], header].concat()
}

fn raw(code: i32, fields: &'static [(&str, &str)], body: &'static str) -> impl Call {
    (code, move |frame: FrameWriter<'_>| {
        let frame = fields.iter().fold(frame, |frame, (key, value)| frame.text(key, value));
        frame.end_with(body.as_bytes());
    })
}
