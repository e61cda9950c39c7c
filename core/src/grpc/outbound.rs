//! From a stored message, which either protocol may have sent, to what a gRPC client is given.

use std::borrow::Cow;

use bytes::Bytes;
use md5::{Digest as _, Md5};

use super::inbound::{
    BORN_HOST, DELIVER_MS, IMMUNITY_SECONDS, PRIORITY, TRACE_CONTEXT, is_reserved,
};
use super::schema::*;
use crate::catalog::names;
use crate::wire::{Language, Record, decompressed_body, properties, sys_flag};

/// `stored` is in wire form. Text that is not UTF-8, which remoting allows, gets replacement
/// characters.
pub(super) fn message(stored: &Bytes, language: Language, store_host: &str) -> Message {
    let record = Record::parse(&mut &stored[..]).expect("the broker encoded it");
    // Node reads only gzip and Rust nothing at all. What we cannot undo is left for the client to try.
    let (body, body_encoding) = match decompressed_body(&record) {
        Ok(Cow::Owned(plain)) => (plain.into(), ENCODING_IDENTITY),
        Ok(Cow::Borrowed(plain)) => (stored.slice_ref(plain), ENCODING_IDENTITY),
        Err(_) => (stored.slice_ref(record.body), ENCODING_GZIP),
    };
    let topic = String::from_utf8_lossy(record.topic);
    let mut system = SystemProperties {
        body_digest: Some(digest(&body, language)),
        body_encoding,
        born_timestamp: Some(Time::from_ms(record.born_ms)),
        store_timestamp: Some(Time::from_ms(record.store_ms)),
        store_host: store_host.into(),
        queue_id: record.queue_id as i32,
        queue_offset: Some(record.queue_offset as i64),
        delivery_attempt: Some(record.reconsume_times.max(0).saturating_add(1)),
        ..SystemProperties::default()
    };
    let (mut user_properties, mut is_delayed, mut origin) = (Vec::new(), false, None);
    for (name, value) in properties::iter(record.properties) {
        let (name, value) = (String::from_utf8_lossy(name), String::from_utf8_lossy(value));
        match &*name {
            properties::TAGS => system.tag = Some(value.into()),
            properties::KEYS => {
                system.keys =
                    value.split(' ').filter(|key| !key.is_empty()).map(Into::into).collect()
            }
            properties::UNIQUE_KEY => system.message_id = value.into(),
            properties::MESSAGE_GROUP => system.message_group = Some(value.into()),
            properties::LITE_TOPIC => system.lite_topic = Some(value.into()),
            BORN_HOST => system.born_host = value.into(),
            TRACE_CONTEXT => system.trace_context = Some(value.into()),
            PRIORITY => system.priority = value.parse().ok(),
            DELIVER_MS => system.delivery_timestamp = value.parse().ok().map(Time::from_ms),
            IMMUNITY_SECONDS => {
                let seconds = value.parse().ok();
                system.orphaned_transaction_recovery_duration =
                    seconds.map(|seconds| Time { seconds, nanos: 0 });
            }
            "DELAY" | "TIMER_DELAY_SEC" | "TIMER_DELAY_MS" => is_delayed |= value != "0",
            "RETRY_TOPIC" => origin = Some(value),
            name if is_reserved(name) => {}
            _ => user_properties.push(Property { key: name.into(), value: value.into() }),
        }
    }
    if system.message_id.is_empty() {
        // The batches of Go's remoting client have no ids.
        system.message_id = format!("{:032X}", record.locator);
    }
    if system.born_host.is_empty() {
        system.born_host = record.born_host.ip().to_string();
    }
    system.dead_letter_queue =
        origin.filter(|_| names::is_dead_letter_topic(&topic)).map(|topic| DeadLetterOrigin {
            topic: topic.into(),
            message_id: system.message_id.clone(),
        });
    system.message_type = match () {
        _ if record.sys_flag & sys_flag::TRANSACTION != 0 => MessageType::Transaction,
        _ if is_delayed || system.delivery_timestamp.is_some() => MessageType::Delay,
        _ if system.message_group.is_some() => MessageType::Fifo,
        _ if system.lite_topic.is_some() => MessageType::Lite,
        _ if system.priority.is_some() => MessageType::Priority,
        _ => MessageType::Normal,
    } as i32;
    Message { topic: (&*topic).into(), user_properties, system_properties: system, body }
}

/// MD5 takes fifty times as long, but is the only digest that all clients write alike.
fn digest(body: &[u8], language: Language) -> Digest {
    let (kind, checksum) = match language {
        Language::Java | Language::Go | Language::Rust => {
            (DIGEST_CRC32, format!("{:X}", crc32fast::hash(body)))
        }
        Language::Python => (DIGEST_CRC32, format!("{:08X}", crc32fast::hash(body))),
        Language::Cpp | Language::Other => {
            (DIGEST_MD5, format!("{:032X}", u128::from_be_bytes(Md5::digest(body).into())))
        }
    };
    Digest { kind, checksum }
}
