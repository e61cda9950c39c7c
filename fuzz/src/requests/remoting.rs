//! A script's lines as frames.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use gantry_core::client::Reply;
use gantry_core::wire::{Frame, batch, frame_len};
use serde_json::json;

use super::{Fields, Heard};

#[derive(Default)]
pub(super) struct Guest {
    /// Request codes, by the number that their reply will bear.
    pub(super) awaited: BTreeMap<i32, i32>,
    last_opaque: i32,
}

impl Guest {
    pub(super) fn request(&mut self, code: &str, fields: Fields) -> Bytes {
        let (code, mut named, mut body) = (code.parse().unwrap_or(0), BTreeMap::new(), Vec::new());
        for (key, value) in fields {
            match key {
                "body" => body = value.replace("\\n", "\n").into(),
                "item" => batch::Item { flag: 0, body: b"x", properties: value.as_bytes() }
                    .encode(&mut body),
                _ => _ = named.insert(key, value),
            }
        }
        self.last_opaque += 1;
        self.awaited.insert(self.last_opaque, code);
        let header =
            json!({ "code": code, "opaque": self.last_opaque, "extFields": named }).to_string();
        let lengths =
            [4 + header.len() + body.len(), header.len()].map(|len| (len as u32).to_be_bytes());
        [lengths.as_flattened(), header.as_bytes(), &body].concat().into()
    }

    pub(super) fn hear(&mut self, received: &mut BytesMut, heard: &mut Heard) {
        while let Some(len) = frame_len(received).unwrap() {
            let bytes = received.split_to(len).freeze();
            let frame = Frame::parse(&bytes).unwrap();
            if frame.head.is_reply() {
                self.awaited.remove(&frame.head.opaque).expect("one reply for each request");
            }
            for (name, value) in frame.fields() {
                heard.insert(String::from_utf8_lossy(name).into(), value.to_str().into());
            }
            let locator = Reply::new(bytes.clone()).locator().ok();
            heard.extend(locator.map(|locator| ("locator".into(), locator.to_string())));
        }
    }
}
