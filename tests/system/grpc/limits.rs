//! Bad requests, oversized ones and floods: each is refused, changes nothing and costs little.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use gantry_core::client::calls;
use gantry_core::grpc::framed;
use gantry_core::grpc::schema::*;

use super::bare::*;
use crate::harness::{PATIENCE, Server};

const MIB: usize = 1 << 20;

fn peak_memory_mib(server: &Server) -> usize {
    server.memory_bytes("VmHWM") as usize / MIB
}

/// The start of a request that says it has `len` bytes.
fn prefix(len: usize) -> Vec<u8> {
    [&[0][..], &(len as u32).to_be_bytes()].concat()
}

#[test]
fn a_bad_message_is_refused_by_name_and_makes_no_topic() {
    fn property(key: &str, value: &str) -> Property {
        Property { key: key.into(), value: value.into() }
    }
    type Spoil = fn(&mut Message);
    let cases: [(Spoil, _, _); _] = [
        (|it| it.topic.name = "a b".into(), 40002, "\"a b\""),
        (|it| it.body.clear(), 41302, "empty"),
        (|it| it.body = vec![1; 4 * MIB + 1].into(), 41301, "over the limit of 4194304"),
        (|it| it.system_properties.tag = Some("a|b".into()), 40004, "has a |"),
        (|it| it.system_properties.keys = vec![" ".into()], 40005, "blank"),
        (|it| it.system_properties.message_group = Some("g".repeat(64)), 40006, "63 bytes"),
        (|it| it.user_properties = vec![property("TRAN_MSG", "true")], 40007, "reserved"),
        (|it| it.user_properties = vec![property("a", "b\x02DELAY\x013")], 40007, "control"),
        (|it| it.system_properties.born_host = "\x02DELAY\x013".into(), 40000, "control"),
        (|it| it.user_properties = vec![property("a", "b"); 129], 43101, "128 properties"),
        (|it| it.system_properties.message_id.clear(), 40009, "blank"),
        (
            |it| it.system_properties.delivery_timestamp = Some(Time::from_ms(i64::MAX)),
            40012,
            "366 days",
        ),
        (|it| it.system_properties.lite_topic = Some("a$b".into()), 40020, "letters"),
        (|it| it.system_properties.priority = Some(-1), 40000, "negative"),
        (|it| it.system_properties.keys = vec![String::new(); MIB], 41300, "besides bodies"),
    ];
    let server = Server::new().started();
    let mut bare = Bare::connect(server.ports.grpc);
    for (spoil, code, cause) in cases {
        let mut message = message("t", "body");
        spoil(&mut message);
        assert_status(
            bare.status(Rpc::SendMessage, &SendRequest { messages: vec![message] }),
            code,
            cause,
        );
    }
    let mut name_server = crate::harness::Client::connect(server.ports.name_server);
    assert!(name_server.call(calls::route("t")).success().is_err());

    // Nor is a good message stored that comes with a bad one.
    bare.send(message("t", vec![b'1'; 4 * MIB]));
    let mixed = SendRequest { messages: vec![message("t", "2"), message("t", "")] };
    assert_status(bare.status(Rpc::SendMessage, &mixed), 41302, "empty");
    assert_eq!(bare.receive(&receive("t"))[0].body.len(), 4 * MIB);
    assert!(bare.receive(&receive("t")).is_empty());
}

#[test]
fn a_malformed_request_ends_only_its_own_call() {
    let server = Server::new().started();
    let mut bare = Bare::connect(server.ports.grpc);
    let good = framed(&SendRequest { messages: vec![message("t", "1")] });
    for (bytes, is_last, code, cause) in [
        (prefix(u32::MAX as usize), false, 41301, "over the limit"),
        ([&[1], &good[1..]].concat(), true, 50100, "compressed"),
        (good[..9].to_vec(), true, 40000, "ends before its message"),
        (good.repeat(2), true, 40000, "more than one message"),
        ([prefix(2), vec![0x0A, 0x7F]].concat(), true, 40000, "malformed"),
        ([prefix(4096), [0x0A, 0].repeat(2048)].concat(), true, 41300, "1024 messages"),
    ] {
        let stream = bare.client.open("SendMessage").unwrap();
        bare.client.write(stream, bytes, is_last);
        assert_status(bare.status_of(stream), code, cause);
    }
    let short =
        ReceiveRequest { invisible_duration: Some(Duration::from_secs(9).into()), ..receive("t") };
    assert_status(
        bare.status(Rpc::ReceiveMessage, &short),
        40011,
        "the invisibleTime is too small",
    );
    let filter_expression = FilterExpression { kind: FILTER_SQL, expression: "a >".into() };
    let unparsed = ReceiveRequest { filter_expression, ..receive("t") };
    assert_status(bare.status(Rpc::ReceiveMessage, &unparsed), 40010, "");
    bare.send(message("t", "1"));
    let forged = EndTransactionRequest {
        topic: "t".into(),
        transaction_id: "0".repeat(24),
        resolution: COMMIT,
    };
    assert_status(bare.status(Rpc::EndTransaction, &forged), 40008, "transaction");
    bare.client.headers.remove("x-mq-client-id");
    assert_status(bare.status(Rpc::ReceiveMessage, &receive("t")), 40017, "x-mq-client-id");
}

#[test]
fn whatever_is_not_http2_or_stalls_is_closed() {
    let server = Server::new().started();
    let mut bare = Bare::connect(server.ports.grpc);
    let stalled = bare.client.open("SendMessage").unwrap();
    bare.client.write(stalled, prefix(100), false);
    bare.flush();
    for greeting in ["GET / HTTP/1.1\r\nHost: broker\r\n\r\n", "PRI * HTTP/2"] {
        let mut socket = TcpStream::connect(server.ports.grpc).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(greeting.as_bytes()).unwrap();
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    assert_status(bare.status_of(stalled), 40000, "stalled");
}

#[test]
fn many_large_requests_at_once_are_held_in_bounded_memory() {
    let server = Server::new().with(&["--threads=1"]).started();
    let mut bare = Bare::connect(server.ports.grpc);
    // Unfinished, these would take 400 MiB.
    let start = |_| {
        let stream = bare.client.open("SendMessage").unwrap();
        bare.client.write(stream, [prefix(4 * MIB), vec![0; 4 * MIB - 1]].concat(), false);
        stream
    };
    let streams: Vec<_> = (0..100).map(start).collect();
    assert_status(bare.status_of(streams[99]), 42900, "too many large requests");
    assert!(peak_memory_mib(&server) < 200, "{} MiB", peak_memory_mib(&server));
    streams.into_iter().for_each(|stream| bare.client.cancel(stream));
    bare.send(message("t", vec![1; 4 * MIB]));
}

#[test]
fn polls_that_are_opened_and_reset_do_not_pile_up() {
    let server = Server::new().with(&["--threads=1", "--max-held-pulls=500"]).started();
    let mut bare = Bare::connect(server.ports.grpc);
    bare.send(message("t", "1"));
    bare.receive(&receive("t"));
    let mut refusals = 0;
    for _ in 0..100 {
        let polls = [(); 100].map(|()| bare.post(Rpc::ReceiveMessage, &waiting(receive("t"))));
        refusals += usize::from(bare.status(Rpc::ReceiveMessage, &receive("t")).code == 42900);
        polls.into_iter().for_each(|stream| bare.client.cancel(stream));
    }
    assert!(refusals > 0 && peak_memory_mib(&server) < 100);
    bare.send(message("t", "2"));
    let got = crate::harness::wait_for("the polls to be let go of", || {
        let stream = bare.post(Rpc::ReceiveMessage, &receive("t"));
        bare.reply(stream).decode::<ReceiveReply>().unwrap().into_iter().find_map(|it| it.message)
    });
    assert_eq!(deliveries(&[got]), [("2", 1)]);
}

#[test]
fn a_client_that_keeps_its_window_shut_is_given_few_messages() {
    let server = Server::new().started();
    let mut other = Bare::connect(server.ports.grpc);
    (0..30).for_each(|_| drop(other.send(message("t", vec![1; MIB]))));
    let mut shut = Bare::with_window(server.ports.grpc, 0);
    (0..30).for_each(|_| _ = shut.post(Rpc::ReceiveMessage, &waiting(receive("t"))));
    shut.sync();
    for _ in 0..25 {
        assert_eq!(
            other.receive(&waiting(receive("t")))[0].system_properties.delivery_attempt,
            Some(1)
        );
    }
}

#[test]
fn both_protocols_share_the_limit_on_connections() {
    let server = Server::new().with(&["--threads", "1", "--max-connections", "3"]).started();
    let mut held = [(); 3].map(|()| server.client());
    held.iter_mut().for_each(|client| drop(client.call(calls::cluster_info())));
    let mut refused = TcpStream::connect(server.ports.grpc).unwrap();
    assert_eq!(refused.read(&mut [0]).unwrap(), 0);
    assert!(server.log().contains("refused a connection: the limit is 3"));
}
