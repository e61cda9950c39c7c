//! Delivery over gRPC, in the corners that an official client cannot be steered into.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use gantry_core::client::calls;
use gantry_core::grpc::schema::*;
use rustix::process::Signal;
use serde_json::json;

use super::bare::*;
use super::{put_group, put_topic};
use crate::harness::{Server, queue};

fn started_with(topic: &str, attributes: &str) -> (Server, Bare) {
    let server = Server::new().started();
    server.client().call(put_topic(topic, attributes)).success().unwrap();
    let bare = Bare::connect(server.ports.grpc);
    (server, bare)
}

fn pushed(topic: &str, attempt_id: &str) -> ReceiveRequest {
    ReceiveRequest { auto_renew: true, attempt_id: attempt_id.into(), ..receive(topic) }
}

#[test]
fn a_run_returns_whole_and_only_its_first_message_is_blamed() {
    let (server, mut bare) = started_with("t", "");
    server.client().call(put_group(GROUP, json!({ "retryMaxTimes": 1 }))).success().unwrap();
    ["1", "2"].into_iter().for_each(|body| drop(bare.send(in_group("g", message("t", body)))));
    for expected in [&[("1", 1), ("2", 1)][..], &[("1", 2), ("2", 1)], &[("2", 2)]] {
        let batch = bare.receive(&waiting(receive("t")));
        assert_eq!(deliveries(&batch), expected);
        for message in batch.iter().rev() {
            assert!(bare.receive(&receive("t")).is_empty(), "some of the run is still out");
            let request = change(message, Duration::ZERO);
            assert_status(bare.status(Rpc::ChangeInvisibleDuration, &request), code::OK, "");
        }
    }
}

#[test]
fn message_groups_keep_their_places_through_a_crash() {
    let (mut server, mut bare) = started_with("t", "");
    for (group, body) in [("a", "a1"), ("a", "a2"), ("b", "b1"), ("b", "b2")] {
        bare.send(in_group(group, message("t", body)));
    }
    let first = bare.receive(&pushed("t", ""));
    assert_eq!(deliveries(&first), [("a1", 1), ("b1", 1)]);
    server.kill();
    server.start();
    let mut bare = Bare::connect(server.ports.grpc);
    assert!(bare.receive(&pushed("t", "")).is_empty());
    assert_status(bare.status(Rpc::AckMessage, &ack(&first[1])), code::OK, "");
    assert_eq!(deliveries(&bare.receive(&pushed("t", ""))), [("b2", 1)]);
    assert_eq!(server.client().call(calls::query_offset(GROUP, &queue("t", 0))).offset(), Ok(0));
}

#[test]
fn a_fifo_topic_orders_remoting_messages_by_their_queue() {
    let (server, mut bare) = started_with("t", "+message.type=FIFO");
    [b"1", b"2"]
        .into_iter()
        .for_each(|body| _ = server.client().send(&queue("t", 0), body).unwrap());
    let first = bare.receive(&pushed("t", ""));
    assert_eq!(deliveries(&first), [("1", 1)]);
    assert_status(bare.status(Rpc::AckMessage, &ack(&first[0])), code::OK, "");
    assert_eq!(deliveries(&bare.receive(&pushed("t", ""))), [("2", 1)]);
    let plain = SendRequest { messages: vec![message("t", "3")] };
    assert_status(bare.status(Rpc::SendMessage, &plain), 40014, "takes no NORMAL messages");
}

#[test]
fn what_a_client_never_got_returns_at_once_and_uncounted() {
    let (_server, mut bare) = started_with("t", "");
    assert!(bare.receive(&receive("t")).is_empty());
    let cancelled = bare.post(Rpc::ReceiveMessage, &waiting(receive("t")));
    bare.sync();
    bare.client.cancel(cancelled);
    bare.send(message("t", "1"));
    for _ in 0..2 {
        assert_eq!(deliveries(&bare.receive(&waiting(pushed("t", "same attempt")))), [("1", 1)]);
    }
}

#[test]
fn a_closing_push_consumer_lets_go_of_its_messages() {
    let (server, mut bare) = started_with("t", "");
    bare.send(message("t", "1"));
    bare.receive(&pushed("t", ""));
    let goodbye = TerminationRequest { group: GROUP.into() };
    assert_status(bare.status(Rpc::NotifyClientTermination, &goodbye), code::OK, "");
    // Its lease would have lasted 30 s.
    let next = ReceiveRequest { long_polling_timeout: Some(Time::from_ms(20_000)), ..receive("t") };
    assert_eq!(deliveries(&Bare::connect(server.ports.grpc).receive(&next)), [("1", 2)]);
}

/// It takes longer than one lease.
#[test]
fn a_push_consumer_keeps_a_message_until_its_connection_ends() {
    let (server, mut working) = started_with("t", "");
    let (mut gone, mut other) =
        (Bare::connect(server.ports.grpc), Bare::connect(server.ports.grpc));
    other.send(message("t", "kept"));
    let kept = working.receive(&pushed("t", "")).remove(0);
    other.send(message("t", "lost"));
    gone.receive(&pushed("t", ""));
    drop(gone);
    assert_eq!(deliveries(&other.receive(&waiting(receive("t")))), [("lost", 2)]);
    assert!(other.receive(&receive("t")).is_empty());
    assert_status(working.status(Rpc::AckMessage, &ack(&kept)), code::OK, "");
}

#[test]
fn a_handle_serves_one_delivery_of_one_group() {
    let (server, mut bare) = started_with("t", "");
    bare.send(message("t", "1"));
    let old = bare.receive(&receive("t")).remove(0);
    Bare::connect(server.ports.grpc)
        .receive(&ReceiveRequest { group: "other".into(), ..receive("t") });
    let foreign = AckRequest { group: "other".into(), ..ack(&old) };
    assert_status(bare.status(Rpc::AckMessage, &foreign), 40013, "this topic and group");

    let too_long = change(&old, Duration::from_hours(13));
    let reply: ChangeInvisibleReply = bare.call(Rpc::ChangeInvisibleDuration, &too_long);
    assert_eq!(reply.receipt_handle, handle(&old));
    assert_status(reply.status, 40011, "the invisibleTime is too large");

    bare.status(Rpc::ChangeInvisibleDuration, &change(&old, Duration::ZERO));
    let new = bare.receive(&waiting(receive("t"))).remove(0);
    let both = AckRequest { entries: [ack(&old).entries, ack(&new).entries].concat(), ..ack(&new) };
    let reply: AckReply = bare.call(Rpc::AckMessage, &both);
    let codes =
        [&reply.status, &reply.entries[0].status, &reply.entries[1].status].map(|it| it.code);
    assert_eq!(codes, [code::MULTIPLE_RESULTS, code::INVALID_RECEIPT_HANDLE, code::OK]);
    assert_status(bare.status(Rpc::AckMessage, &ack(&new)), code::OK, "");
}

#[test]
fn a_message_that_is_forwarded_twice_is_one_dead_letter() {
    let (_server, mut bare) = started_with("t", "");
    bare.send(message("t", "1"));
    let receipt_handle = handle(&bare.receive(&receive("t"))[0]);
    let forward = ForwardRequest { group: GROUP.into(), topic: "t".into(), receipt_handle };
    for _ in 0..2 {
        assert_status(bare.status(Rpc::ForwardMessageToDeadLetterQueue, &forward), code::OK, "");
    }
    let dead = bare.receive(&waiting(receive("%DLQ%tests")));
    let origin = DeadLetterOrigin { topic: "t".into(), message_id: "id".into() };
    assert_eq!((dead.len(), &dead[0].system_properties.dead_letter_queue), (1, &Some(origin)));
    assert!(bare.receive(&receive("%DLQ%tests")).is_empty());
}

#[test]
fn a_message_that_node_gives_up_early_gets_its_other_attempts() {
    let server = Server::new().with(&["--delay-levels=10ms"]).started();
    server.client().call(put_group(GROUP, json!({ "retryMaxTimes": 1 }))).success().unwrap();
    let mut bare = Bare::connect(server.ports.grpc);
    bare.client.set_header("x-mq-language", "HTTP");
    bare.send(message("t", "1"));
    for attempt in [1, 2] {
        let got = bare.receive(&waiting(pushed("t", "")));
        assert_eq!(deliveries(&got), [("1", attempt)]);
        let forward = ForwardRequest {
            group: GROUP.into(),
            topic: "t".into(),
            receipt_handle: handle(&got[0]),
        };
        for _ in 0..2 {
            assert_status(
                bare.status(Rpc::ForwardMessageToDeadLetterQueue, &forward),
                code::OK,
                "",
            );
        }
    }
    assert_eq!(bare.receive(&waiting(receive("%DLQ%tests"))).len(), 1);
}

#[test]
fn a_producer_keeps_its_own_number_of_attempts() {
    let (_server, mut bare) = started_with("t", "");
    let settings = Some(Settings {
        client_type: Some(ClientType::Producer as i32),
        publishing: Some(Publishing::default()),
        backoff_policy: Some(RetryPolicy { max_attempts: 1, ..RetryPolicy::default() }),
        ..Settings::default()
    });
    let stream = bare.client.open("Telemetry").unwrap();
    let command = TelemetryCommand { settings, ..TelemetryCommand::default() };
    bare.client.write(stream, gantry_core::grpc::framed(&command), false);
    let reply: TelemetryCommand = prost::Message::decode(bare.next_message(stream)).unwrap();
    assert_eq!(reply.settings.unwrap().backoff_policy.unwrap().max_attempts, 1);
}

#[test]
fn a_gzip_body_is_stored_so_that_remoting_consumers_can_read_it() {
    let (server, mut bare) = started_with("t", "");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(b"plain").unwrap();
    let mut message = message("t", gzip.finish().unwrap());
    message.system_properties.body_encoding = ENCODING_GZIP;
    bare.send(message);
    assert_eq!(server.client().read(&queue("t", 0), 0), [b"plain"]);
}

#[test]
fn a_deduplicating_topic_stores_a_repeated_send_once() {
    let (_server, mut bare) = started_with("t", "+deduplication.window=1h");
    assert_eq!([(); 2].map(|()| bare.send(message("t", "1")).offset), [0, 0]);
    assert_eq!(bare.receive(&receive("t")).len(), 1);
}

#[test]
fn a_consumer_of_unknown_kind_gets_nothing_of_a_lite_topic() {
    let (_server, mut bare) = started_with("t", "+message.type=LITE");
    let mut lite = message("t", "1");
    lite.system_properties.lite_topic = Some("a".into());
    bare.send(lite);
    assert!(bare.receive(&receive("t")).is_empty());
    let poll = bare.post(Rpc::ReceiveMessage, &waiting(receive("t")));
    for name in ["b", "a"] {
        let (topic, group, lite_topics) = ("t".into(), GROUP.into(), vec![name.into()]);
        let request = LiteSubscriptionRequest { topic, group, lite_topics, ..Default::default() };
        assert_status(bare.status(Rpc::SyncLiteSubscription, &request), code::OK, "");
    }
    assert_eq!(deliveries(&bare.received(poll)), [("1", 1)]);
}

#[test]
fn without_auto_creation_an_unknown_name_is_refused() {
    let server =
        Server::new().with(&["--auto-create-topics=false", "--auto-create-groups=false"]).started();
    let mut bare = Bare::connect(server.ports.grpc);
    let route = QueryRouteRequest { topic: "t".into(), ..Default::default() };
    assert_status(bare.status(Rpc::QueryRoute, &route), 40402, "\"t\" does not exist");
    let send = SendRequest { messages: vec![message("t", "1")] };
    assert_status(bare.status(Rpc::SendMessage, &send), 40402, "\"t\" does not exist");
    server.client().call(put_topic("t", "")).success().unwrap();
    assert_status(
        bare.status(Rpc::ReceiveMessage, &receive("t")),
        40403,
        "\"tests\" does not exist",
    );
}

#[test]
fn a_stop_ends_polls_with_a_status_that_clients_retry_on() {
    let (mut server, mut bare) = started_with("t", "");
    bare.receive(&receive("t"));
    let poll = bare.post(Rpc::ReceiveMessage, &waiting(receive("t")));
    bare.sync();
    assert!(server.stop(Signal::TERM).success());
    assert_eq!(bare.reply(poll).grpc_status, Some(14));
}

#[test]
fn a_busy_port_fails_the_start_only_if_it_was_asked_for() {
    let mut server = Server::new();
    let taken = TcpListener::bind(server.ports.grpc).unwrap();
    server.assert_start_fails(&["gRPC", &taken.local_addr().unwrap().to_string()]);

    let unasked = [(); 2].map(|()| {
        let mut server = Server::new();
        server.names_grpc_port = false;
        server.started()
    });
    assert!(unasked[1].banner().contains("because port 8081 is taken"));
}

/// A simple consumer names one broker name, and is served from all.
#[test]
fn any_node_serves_any_call_also_after_one_has_died() {
    let mut nodes = super::clients::start_cluster(crate::harness::Engine::TOKIO_THREADS);
    let [mut first, mut second, mut third] =
        nodes.each_ref().map(|it| Bare::connect(it.ports.grpc));
    let poll = second.post(Rpc::ReceiveMessage, &waiting(receive("t")));
    (0..12).for_each(|_| drop(first.send(message("t", "1"))));
    let mut received = second.received(poll);
    while received.len() < 12 {
        received.extend(second.receive(&waiting(receive("t"))));
    }
    nodes[0].kill();
    for message in &received {
        let is_acked =
            || (third.status(Rpc::AckMessage, &ack(message)).code == code::OK).then_some(());
        crate::harness::wait_for("a new leader", is_acked);
    }
    assert!(third.receive(&receive("t")).is_empty());
}
