use std::time::Duration;

use bytes::{Bytes, BytesMut};
use proptest::collection::vec;
use proptest::prelude::*;

use super::stage::Stage;
use crate::client::{CallEvent, Caller, Error, Frames, Input, calls};
use crate::wire::code::{reply, request};
use crate::wire::{FrameWriter, Head};

const TIMEOUT: Duration = Duration::from_secs(2);

fn calling(count: u32) -> Stage<Caller<u32>> {
    let mut stage = Stage::new(Caller::default());
    for tag in 0..count {
        stage.client.call(stage.now, &"a:1".into(), TIMEOUT, tag, calls::route("orders"));
    }
    stage
}

fn outcomes(stage: &mut Stage<Caller<u32>>) -> Vec<(u32, Option<Error>)> {
    let outcome = |event| match event {
        CallEvent::Answered { tag, result } => Some((tag, result.err())),
        _ => None,
    };
    stage.events().into_iter().filter_map(outcome).collect()
}

#[test]
fn a_late_call_fails_alone_while_its_server_answers_others() {
    let mut stage = calling(2);
    let requests = stage.all(request::ROUTE);
    stage.reply(&requests[1], 0, &[], "");
    stage.wait(TIMEOUT);
    stage.reply(&requests[0], 0, &[], "");
    assert_eq!(outcomes(&mut stage), [(1, None), (0, Some(Error::TimedOut("a:1".into())))]);
    assert_eq!(stage.connections.len(), 1);
}

#[test]
fn a_silent_connection_is_closed() {
    let mut stage = calling(1);
    stage.wait(TIMEOUT);
    assert!(stage.connections.is_empty());
}

#[test]
fn only_a_call_that_was_written_may_have_happened() {
    let mut stage = calling(1);
    stage.down.push("a:1");
    assert!(matches!(&outcomes(&mut stage)[..], [(0, Some(error))] if !error.may_have_happened()));

    let mut stage = calling(4);
    let requests = stage.all(request::ROUTE);
    stage.reply(&requests[0], 0, &[], "");
    stage.reset(requests[0].connection);
    let lost = Error::ConnectionLost { address: "a:1".into(), cause: "reset".into() };
    assert!(lost.may_have_happened());
    assert_eq!(outcomes(&mut stage)[1..], [1, 2, 3].map(|tag| (tag, Some(lost.clone()))));
}

#[test]
fn another_protocol_fails_the_call_at_once() {
    let mut stage = calling(1);
    let connection = stage.one(request::ROUTE).connection;
    stage.input(Input::Received { connection, bytes: "HTTP/1.1 400 Bad Request\r\n".into() });
    assert!(matches!(outcomes(&mut stage)[..], [(0, Some(Error::Malformed(_)))]));
    assert!(stage.connections.is_empty());
}

#[test]
fn an_unknown_request_from_a_broker_is_refused() {
    let mut stage = calling(1);
    let connection = stage.one(request::ROUTE).connection;
    let mut bytes = BytesMut::new();
    FrameWriter::new(&mut bytes, Head::request(307, 99)).end();
    stage.input(Input::Received { connection, bytes: bytes.freeze() });
    assert_eq!(stage.one(reply::NOT_SUPPORTED).head.opaque, 99);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn frames_survive_any_cuts(lengths in vec(4u32..40, 0..8), cuts in vec(1usize..60, 1..8)) {
        let frame = |len: &u32| [&len.to_be_bytes()[..], &vec![*len as u8; *len as usize]].concat();
        let sent: Vec<_> = lengths.iter().map(frame).collect();
        let (mut stream, mut frames) = (Bytes::from(sent.concat()), Frames::default());
        let (mut cuts, mut received) = (cuts.into_iter().cycle(), Vec::new());
        while !stream.is_empty() {
            let mut read = stream.split_to(cuts.next().unwrap().min(stream.len()));
            received.extend(std::iter::from_fn(|| frames.take(&mut read).unwrap()));
        }
        prop_assert_eq!(received, sent);
    }
}

#[test]
fn lists_are_read_as_people_write_them() {
    let expected: Vec<crate::client::Address> = vec!["mq-1:9876".into(), "[::1]:9877".into()];
    for list in ["mq-1:9876;[::1]:9877", " mq-1:9876 , [::1]:9877;\r\n"] {
        assert_eq!(crate::client::parse_addresses(list).unwrap(), expected);
    }
    for list in ["", ";", "mq-1", "mq-1:", ":9876", "mq-1:0", "mq-1:99999", "http://mq-1:9876"] {
        assert!(crate::client::parse_addresses(list).is_err(), "{list:?}");
    }
}
