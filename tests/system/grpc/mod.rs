//! The gRPC protocol: the five official clients, and a bare one for what they never send.

mod access;
mod agent;
pub(crate) mod bare;
mod clients;
mod limits;
mod protocol;
mod scenarios;

use gantry_core::client::calls::Call;
use gantry_core::wire::FrameWriter;
use gantry_core::wire::body::to_json;
use gantry_core::wire::code::request;
use serde_json::Value;

/// Makes a topic of one queue, with these attributes.
fn put_topic<'a>(name: &'a str, attributes: &'a str) -> impl Call {
    let write = move |frame: FrameWriter| {
        let queues = frame.number("readQueueNums", 1).number("writeQueueNums", 1);
        queues.text("topic", name).number("perm", 6).text("attributes", attributes).end();
    };
    (request::PUT_TOPIC, write)
}

/// Makes a group with these of RocketMQ's settings.
fn put_group(name: &str, mut settings: Value) -> impl Call + use<> {
    settings["groupName"] = name.into();
    (request::PUT_GROUP, move |frame: FrameWriter| frame.end_with(&to_json(&settings)))
}
