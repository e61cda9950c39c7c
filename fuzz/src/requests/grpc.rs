//! A script's lines as calls.

use bytes::{BufMut, Bytes};
use gantry_core::grpc::Client;
use gantry_core::grpc::schema::{ReceiveReply, SendReply};
use prost::encoding::{WireType, encode_key, encode_varint};

use super::Heard;

pub(super) struct Guest(Client);

impl Guest {
    pub(super) fn new(id: &str) -> Self {
        Self(Client::new(id, 1 << 20))
    }

    pub(super) fn request(&mut self, call: &str, fields: &[(&str, String)]) -> Bytes {
        let fields: Vec<_> = fields.iter().map(|(path, value)| (*path, value.as_str())).collect();
        let (message, mut framed) = (encode(&fields, 0), vec![0]);
        framed.put_u32(message.len() as u32);
        framed.extend(message);
        let is_name = call.bytes().all(|byte| byte.is_ascii_alphabetic());
        if let Some(Ok(stream)) = is_name.then(|| self.0.open(call)) {
            self.0.write(stream, framed, call != "Telemetry");
        }
        self.0.take_output().unwrap_or_default()
    }

    pub(super) fn hear(&mut self, received: Bytes, heard: &mut Heard) {
        self.0.feed(received);
        let mut note = |name: &str, said: String| {
            heard.extend((!said.is_empty()).then(|| (name.into(), said)));
        };
        for reply in self.0.poll() {
            let sent = reply.decode::<SendReply>().unwrap_or_default();
            for entry in sent.into_iter().flat_map(|sent| sent.entries) {
                note("transaction", entry.transaction_id);
                note("recall", entry.recall_handle);
            }
            let parts = reply.decode::<ReceiveReply>().unwrap_or_default();
            for message in parts.into_iter().filter_map(|part| part.message) {
                note("handle", message.system_properties.receipt_handle.unwrap_or_default());
            }
        }
    }
}

/// Neighbours whose paths start alike are in one nested message. A value that is a number is sent as one.
fn encode(fields: &[(&str, &str)], depth: usize) -> Vec<u8> {
    let step = |path: &str, depth| Some(path.split('.').nth(depth)?.parse::<u8>().unwrap_or(1));
    let is_nested = |path: &str| step(path, depth + 1).is_some();
    let mut out = Vec::new();
    for run in fields.chunk_by(|(one, _), (next, _)| {
        step(one, depth) == step(next, depth) && is_nested(one) && is_nested(next)
    }) {
        let (path, value) = run[0];
        let tag = step(path, depth).unwrap_or(1).max(1).into();
        if let (Ok(number), false) = (value.parse::<i64>(), is_nested(path)) {
            encode_key(tag, WireType::Varint, &mut out);
            encode_varint(number as u64, &mut out);
        } else {
            let inner = if is_nested(path) { encode(run, depth + 1) } else { value.into() };
            prost::encoding::bytes::encode(tag, &inner, &mut out);
        }
    }
    out
}
