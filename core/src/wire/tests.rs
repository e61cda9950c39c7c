use bytes::{BufMut, BytesMut};
use proptest::prelude::*;

use super::body::{ConsumeFrom, ConsumeType, Heartbeat, MessageModel};
use super::*;
use crate::testing::seeded;

fn framed(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32((4 + header.len() + body.len()) as u32);
    frame.put_u32(u32::from(encoding) << 24 | header.len() as u32);
    [&frame, header, body].concat()
}

fn record<'a>(topic: &'a [u8], born_host: &str) -> Record<'a> {
    Record {
        body_crc: body_crc(b"paid"),
        queue_id: 3,
        flag: 9,
        queue_offset: 5,
        locator: 0x1040,
        sys_flag: 0,
        born_ms: 1,
        born_host: born_host.parse().unwrap(),
        store_ms: 2,
        store_host: "0.0.0.0:0".parse().unwrap(),
        reconsume_times: 4,
        prepared_locator: 0,
        body: b"paid",
        topic,
        properties: b"TAGS\x01A",
    }
}

#[test]
fn a_java_send_is_read() {
    let header = br#"{"code":310,"extFields":{"a":"G","b":"Orders","e":"2","i":"TAGS\u0001a\"\\\u0002K\u0001\ud83d\ude00\u4e2d"},"flag":2,"language":"JAVA","opaque":-7,"serializeTypeCurrentRPC":"JSON","version":407}"#;
    let bytes = framed(0, header, b"body");
    assert_eq!(frame_len(&bytes), Ok(Some(bytes.len())));
    let frame = Frame::parse(&bytes).unwrap();
    let expected = Head { language: Language::Java, version: 407, ..Head::request(310, -7) };
    assert_eq!(frame.head, expected.oneway());
    assert_eq!(frame.text("i").unwrap(), "TAGS\u{1}a\"\\\u{2}K\u{1}😀中");
    assert_eq!(frame.number::<i32>("e"), Ok(2));
    assert_eq!(frame.number::<i32>("b"), Err(BadField::OutOfRange("b")));
    assert_eq!(frame.number::<i32>("z"), Err(BadField::Missing("z")));
    assert_eq!(frame.body, b"body");
}

#[test]
fn a_cpp_header_has_numbers_spaces_and_a_newline() {
    let header = b"{ \"code\" : 310, \"new\":{\"a\":[1,\"}\"]},\n\"extFields\" : {\"e\" : 3, \"m\":\"1\", \"k\":null}, \"language\":\"CPP\",\"remark\":null}\n";
    let bytes = framed(0, header, b"");
    let frame = Frame::parse(&bytes).unwrap();
    assert_eq!((frame.head.language, frame.number::<i32>("e")), (Language::Cpp, Ok(3)));
    assert!(frame.field("m").unwrap().is_true());
    assert_eq!((frame.field("k"), frame.remark), (None, None));
}

#[test]
fn a_binary_header_has_these_bytes() {
    let mut out = BytesMut::new();
    let head = Head { encoding: Encoding::Binary, ..Head::request(11, 6) }.reply(22);
    FrameWriter::with_remark(&mut out, head, "no").number("n", 42).end_with(b"!");
    let header = b"\0\x16\0\x02\x03\0\0\0\x06\0\0\0\x01\0\0\0\x02no\0\0\0\x09\0\x01n\0\0\0\x0242";
    assert_eq!(out, framed(1, header, b"!"));
}

#[test]
fn bad_frames_name_their_fault() {
    assert_eq!(frame_len(&[1, 0, 0, 0]), Err(FrameError::TooLarge(16 * 1024 * 1024 + 4)));
    assert_eq!(frame_len(&[0, 0, 0, 3]), Err(FrameError::Truncated));
    assert_eq!(frame_len(&[0, 0, 0]), Ok(None));
    let fault = |bytes: &[u8]| Frame::parse(bytes).unwrap_err();
    assert_eq!(fault(&[0, 0, 0, 4, 0, 0, 0, 9]), FrameError::Truncated);
    assert_eq!(fault(&framed(2, b"{}", b"")), FrameError::UnknownEncoding(2));
    for header in ["{}", "{\"code\":1", "{\"code\":\"x\"}", "{\"code\":1}x", "[1]", "{\"code\":1,}"]
    {
        assert_eq!(fault(&framed(0, header.as_bytes(), b"")), FrameError::MalformedHeader);
    }
    let wide = format!("{{\"code\":1,\"extFields\":{{{}\"a\":1}}}}", "\"a\":1,".repeat(40));
    assert_eq!(fault(&framed(0, wide.as_bytes(), b"")), FrameError::TooManyFields);
}

#[test]
fn a_record_has_its_fields_where_clients_read_them() {
    let mut bytes = Vec::new();
    record(b"T", "10.0.0.1:80").encode(&mut bytes);
    assert_eq!(bytes.len(), 91 + 4 + 1 + 6);
    assert_eq!(bytes[..8], [0, 0, 0, 102, 0xDA, 0xA3, 0x20, 0xA7]);
    assert_eq!(bytes[28..36], 0x1040_u64.to_be_bytes());
    assert_eq!(bytes[48..56], [10, 0, 0, 1, 0, 0, 0, 80]);
    assert_eq!(&bytes[84..], b"\0\0\0\x04paid\x01T\0\x06TAGS\x01A");
}

#[test]
fn readdressing_changes_only_the_store_host() {
    for (topic, born_host) in [(&[b'T'; 127][..], "10.0.0.1:80"), (&[b'T'; 128], "[::2]:80")] {
        for store_host in ["127.0.0.1:10911", "[::1]:10911"].map(|host| host.parse().unwrap()) {
            let (mut stored, mut sent, mut expected) = (Vec::new(), Vec::new(), Vec::new());
            record(topic, born_host).encode(&mut stored);
            let rest = Record::readdress(&stored, store_host, &mut sent);
            sent.extend(&stored[rest..]);
            Record { store_host, ..record(topic, born_host) }.encode(&mut expected);
            assert_eq!(sent, expected);
            let parsed = Record::parse(&mut &sent[..]).unwrap();
            assert_eq!((parsed.store_host, parsed.topic), (store_host, topic));
            assert_eq!(parsed.encoded_len(), Record::readdressed_len(&stored, store_host));
        }
    }
}

#[test]
fn an_offset_id_is_address_port_and_locator() {
    let mut id = Vec::new();
    OffsetId { store_host: "127.0.0.1:10911".parse().unwrap(), locator: 0xAB }.encode(&mut id);
    assert_eq!(id, b"7F00000100002A9F00000000000000AB");
}

#[test]
fn a_cpp_heartbeat_has_ordinals_and_quoted_numbers() {
    let heartbeat: Heartbeat = serde_json::from_str(
        r#"{"clientID":"c","consumerDataSet":[{"groupName":"G","consumeType":0,"messageModel":0,
        "consumeFromWhere":4,"subscriptionDataSet":[{"topic":"T","subVersion":"12","codeSet":["7"]}]}]}"#,
    )
    .unwrap();
    let consumer = &heartbeat.consumer_data_set[0];
    assert_eq!(
        (consumer.consume_type, consumer.message_model, consumer.consume_from_where),
        (ConsumeType::Pull, MessageModel::Broadcasting, ConsumeFrom::First)
    );
    assert_eq!(consumer.subscription_data_set[0].sub_version, 12);
}

#[test]
fn only_number_keys_go_bare() {
    let broker_addrs = [(0, "a:1".into()), (1, "b:2".into())].into();
    let broker = body::BrokerData { broker_addrs, broker_name: "7".into(), cluster: String::new() };
    let expected = br#"{"brokerAddrs":{0:"a:1",1:"b:2"},"brokerName":"7","cluster":""}"#;
    assert_eq!(body::to_json_with_bare_keys(&broker), expected);
}

#[test]
fn the_later_of_two_properties_counts() {
    let text = b"A\x011\x02junk\x02\x02B\x01\x02A\x012";
    assert_eq!(properties::iter(text).count(), 3);
    assert_eq!(properties::get(text, "A"), Some(&b"2"[..]));
    assert_eq!(properties::get(text, "junk"), None);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_survives_either_encoding(value: Vec<u8>, remark: String, binary: bool) {
        let encoding = if binary { Encoding::Binary } else { Encoding::Json };
        let head = Head { encoding, ..Head::request(10, 1) };
        let mut out = BytesMut::new();
        FrameWriter::with_remark(&mut out, head, &remark).text("v", &value).number("n", -1).end();
        let frame = Frame::parse(&out).unwrap();
        let mut read = Vec::new();
        frame.field("v").unwrap().append_to(&mut read);
        prop_assert_eq!((frame.head, read, frame.number("n")), (head, value, Ok(-1)));
        prop_assert_eq!(frame.remark.map(Text::to_str).unwrap_or_default(), remark);
    }

    #[test]
    fn strings_are_read_as_a_json_library_writes_them(value: String) {
        let header = serde_json::json!({"code": 1, "extFields": {"v": value}}).to_string();
        let bytes = framed(0, header.as_bytes(), b"");
        prop_assert_eq!(Frame::parse(&bytes).unwrap().text("v").unwrap(), value);
    }

    #[test]
    fn a_batch_item_parses_only_when_whole(body: Vec<u8>, properties: Vec<u8>, cut in 1..22_usize) {
        let item = batch::Item { flag: 3, body: &body, properties: &properties };
        let mut bytes = Vec::new();
        item.encode(&mut bytes);
        prop_assert_eq!(batch::Item::parse(&mut &bytes[..]), Some(item));
        prop_assert_eq!(batch::Item::parse(&mut &bytes[..bytes.len() - cut]), None);
    }
}
