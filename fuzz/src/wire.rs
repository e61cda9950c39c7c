//! Frames, headers, batches, properties, records, compressed bodies and a client's handles.

use bytes::{Bytes, BytesMut};
use gantry_core::client::{Reply, calls};
use gantry_core::wire::{
    Encoding, Frame, FrameWriter, Head, Record, batch, body_start, frame_len, properties,
};
use serde_json::Value;

/// An input is a header, and after a newline a body. Its first byte tells the encoding.
pub(crate) fn run(input: &[u8]) -> bool {
    if let Ok(Some(len)) = frame_len(input) {
        _ = input.get(..len).map(Frame::parse);
    }
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let (header, body) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    read_body(body);
    let lengths =
        [4 + input.len() as u32, u32::from(!input.starts_with(b"{")) << 24 | header.len() as u32];
    let bytes = Bytes::from([lengths.map(u32::to_be_bytes).as_flattened(), header, body].concat());
    let Ok(frame) = Frame::parse(&bytes) else { return false };
    assert_eq!(frame.body, body);
    compare_with_library(&frame, header);
    for (_, value) in frame.fields() {
        let mut decoded = Vec::new();
        value.append_to(&mut decoded);
        assert!(decoded.len() <= value.max_len());
        assert!(properties::iter(&decoded).all(|(key, _)| !key.contains(&1)));
        calls::recall_target(&value.to_str());
    }
    let reply = Reply::new(bytes.clone());
    _ = (reply.receipt(), reply.locator(), reply.pulled(), reply.popped(), reply.route());
    _ = (reply.brokers(), reply.members(), reply.locked(), reply.topics());
    true
}

/// Where both read a JSON header, they must read the same.
fn compare_with_library(frame: &Frame, header: &[u8]) {
    let Ok(Value::Object(json)) = serde_json::from_slice(header) else { return };
    let Some(Value::Object(fields)) = json.get("extFields") else { return };
    // Each of several with one name is a field to us, and the library keeps the last.
    let is_unambiguous = fields.len() == frame.fields().count()
        && header.windows(9).filter(|word| word == b"extFields").count() == 1;
    for (key, ours) in frame.fields().filter(|(key, _)| is_unambiguous && !key.contains(&b'\\')) {
        if let Some(Value::String(theirs)) = fields.get(&*String::from_utf8_lossy(key)) {
            assert!(
                frame.fields().any(|(name, it)| name == key && it.to_str() == *theirs),
                "{ours:?}"
            );
        }
    }
}

fn read_body(body: &[u8]) {
    let mut rest = body;
    while let Some(item) = batch::Item::parse(&mut rest) {
        let mut again = Vec::new();
        item.encode(&mut again);
        assert_eq!(batch::Item::parse(&mut &again[..]), Some(item));
    }
    rest = body;
    while let Some(record) = Record::parse(&mut rest) {
        assert_eq!(Record::parse(&mut &record.to_bytes()[..]), Some(record));
        _ = body_start(&record, 4096);
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let properties = b"POP_CK\x010 5 6 0 0 broker-a 0 1\x02TAGS\x01\"a\"";
    let mut bodies = vec![br#"{"brokerDatas":[{"brokerAddrs":{0:"a:1"}}]}"#.to_vec(), Vec::new()];
    batch::Item { flag: 1, body: b"paid", properties }.encode(&mut bodies[1]);
    // The first bytes of zlib, LZ4 and Zstandard.
    let compressed: [(_, &[u8]); 3] =
        [(1, b"x\x9cK\x04\0"), (0x101, b"\x04\"M\x18`@\x82"), (0x201, b"(\xb5/\xfd \x01\t\0\0a")];
    for (sys_flag, body) in compressed {
        bodies.push(Record { sys_flag, body, properties, ..Record::EMPTY }.to_bytes().into());
    }
    let headers = [Encoding::Json, Encoding::Binary].map(|encoding| {
        let mut out = BytesMut::new();
        FrameWriter::with_remark(&mut out, Head { encoding, ..Head::request(0, 1) }, "é\t")
            .text("i", properties)
            .text("msgId", "7F00000100002A9F00000000000000AB")
            .text("recallHandle", "djEgVCBicm9rZXItYSAxIEsgNjQ=")
            .text("startOffsetInfo", "0 0 0")
            .number("popTime", 5)
            .number("invisibleTime", 6)
            .number("reviveQid", 0)
            .end();
        out.split_off(8)
    });
    let with_bodies = |header: &BytesMut| -> Vec<_> {
        bodies.iter().map(|body| [&header[..], b"\n", body].concat()).collect()
    };
    headers.iter().flat_map(with_bodies).collect()
}
