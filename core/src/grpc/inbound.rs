//! From a producer's message to the form in which both protocols store it.

use std::io::Read;

use bytes::{BufMut, Bytes, BytesMut};
use prost::encoding::{DecodeContext, decode_key, skip_field};

use super::connection::MAX_REQUEST_BYTES;
use super::schema::{ENCODING_GZIP, Message, MessageType, Status, SystemProperties, code};
use crate::Config;
use crate::intake;
use crate::operation::Quoted;
use crate::wire::{properties, sys_flag};

pub(super) const MAX_LITE_TOPIC_BYTES: usize = 64;

/// For a send or an acknowledgement. Stock clients have one in each.
pub(super) const MAX_ENTRIES: usize = 1024;

// These three are RocketMQ's.
const MAX_USER_PROPERTIES: usize = 128;
const MAX_PROPERTY_BYTES: usize = 16 * 1024;
const MAX_MESSAGE_GROUP_BYTES: usize = 63;

const MAX_MESSAGE_ID_BYTES: usize = 256;

pub(super) const BORN_HOST: &str = "__BORNHOST";
pub(super) const DELIVER_MS: &str = "TIMER_DELIVER_MS";
pub(super) const IMMUNITY_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub(super) const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
pub(super) const TRACE_CONTEXT: &str = "TRACE_CONTEXT";

/// The names that RocketMQ keeps for itself. Producers may not set them, and consumers do not see them.
#[rustfmt::skip]
pub(super) fn is_reserved(name: &str) -> bool {
    match name.strip_prefix("TIMER_") {
        Some(rest) => matches!(
            rest,
            "DELAY_LEVEL" | "DELAY_MS" | "DELAY_SEC" | "DELIVER_MS" | "DEL_UNIQKEY" | "DEQUEUE_MS"
            | "ENQUEUE_MS" | "OUT_MS" | "ROLL_TIMES"
        ),
        None => matches!(
            name,
            "1ST_POP_TIME" | "ARRIVE_TIME" | "BORN_TIMESTAMP" | "BUYER_ID" | "CLUSTER"
            | "CONSUME_START_TIME" | "CORRECTION_FLAG" | "CORRELATION_ID" | "DELAY"
            | "DLQ_ORIGIN_MESSAGE_ID" | "DLQ_ORIGIN_TOPIC" | "DUP_INFO" | "EXTEND_UNIQ_INFO"
            | "INNER_MULTI_QUEUE_OFFSET" | "INSTANCE_ID" | "KEYS" | "MAX_OFFSET"
            | "MAX_RECONSUME_TIMES" | "MIN_OFFSET" | "MQ2_FLAG" | "MSG_REGION" | "MSG_TYPE"
            | "ORIGIN_GROUP" | "ORIGIN_MESSAGE_ID" | "PGROUP" | "POP_CK" | "POP_CK_OFFSET"
            | "PUSH_REPLY_TIME" | "REAL_QID" | "REAL_TOPIC" | "RECONSUME_TIME" | "REPLY_TO_CLIENT"
            | "RETRY_TOPIC" | "TAGS" | "TRACE_ON" | "TRANSFER_FLAG" | "TRAN_MSG"
            | "TRAN_PREPARED_QUEUE_OFFSET" | "TTL" | "UNIQ_KEY" | "WAIT" | "__CRC32#"
            | BORN_HOST | PRIORITY | properties::LITE_TOPIC
        ),
    }
}

/// Bounds what decoding a send can cost: two bytes of an empty message would become hundreds.
pub(super) fn check_outline(request: &[u8]) -> Result<(), Status> {
    let (mut messages, mut body_bytes) = (0, 0);
    for message in fields(request, 1) {
        messages += 1;
        body_bytes += fields(message, 4).map(<[u8]>::len).sum::<usize>();
    }
    if messages > MAX_ENTRIES || request.len() - body_bytes > MAX_REQUEST_BYTES {
        let rule = format!(
            "a send has at most {MAX_ENTRIES} messages, and {MAX_REQUEST_BYTES} bytes besides bodies"
        );
        return Err(Status::new(code::PAYLOAD_TOO_LARGE, rule));
    }
    Ok(())
}

/// The contents of each field with this number, as far as the message is well-formed.
fn fields(mut message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        // A failure to decode allocates.
        while !message.is_empty() {
            let (tag, wire_type) = decode_key(&mut message).ok()?;
            if tag == number {
                let len = prost::decode_length_delimiter(&mut message).ok()?;
                return message.split_off(..len);
            }
            skip_field(wire_type, tag, &mut message, DecodeContext::default()).ok()?;
        }
        None
    })
}

/// What a message asks to be, by what it has.
pub(super) fn type_of(system: &SystemProperties) -> Result<MessageType, Status> {
    let is_transactional = system.message_type == MessageType::Transaction as i32;
    let marks = [
        (MessageType::Transaction, is_transactional),
        (MessageType::Delay, system.delivery_timestamp.is_some()),
        (MessageType::Fifo, present(&system.message_group).is_some()),
        (MessageType::Lite, present(&system.lite_topic).is_some()),
        (MessageType::Priority, system.priority.is_some()),
    ];
    let mut types = marks.into_iter().filter_map(|(kind, is_marked)| is_marked.then_some(kind));
    match (types.next(), types.next_back()) {
        (Some(first), Some(last @ (MessageType::Lite | MessageType::Priority))) => {
            Err(Status::new(
                code::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE,
                format_args!("a message cannot be both {first} and {last}"),
            ))
        }
        (first, _) => Ok(first.unwrap_or(MessageType::Normal)),
    }
}

/// Some clients write an empty text for none.
pub(super) fn present(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

pub(super) fn check_lite_topic(name: &str) -> Result<(), Status> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if (1..=MAX_LITE_TOPIC_BYTES).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    let rule = format!("must be 1 to {MAX_LITE_TOPIC_BYTES} letters, digits, _ or -");
    Err(Status::new(
        code::ILLEGAL_LITE_TOPIC,
        format_args!("the lite topic {} {rule}", Quoted(name)),
    ))
}

/// The body to store, and the flags that describe it. Remoting consumers undo zlib but not gzip.
pub(super) fn body(message: &Message, config: &Config) -> Result<(Bytes, i32), Status> {
    let (mut body, mut flags) = (message.body.clone(), 0);
    if message.system_properties.body_encoding == ENCODING_GZIP {
        if body.starts_with(&[0x1F, 0x8B]) {
            let (mut plain, most) = (Vec::new(), config.limits.message_bytes as u64 + 1);
            let read = flate2::read::GzDecoder::new(&*body).take(most).read_to_end(&mut plain);
            read.map_err(|why| {
                Status::new(code::MESSAGE_CORRUPTED, format_args!("the body is not gzip: {why}"))
            })?;
            body = plain.into();
        } else {
            flags = sys_flag::COMPRESSED;
        }
    }
    let code =
        if body.is_empty() { code::MESSAGE_BODY_EMPTY } else { code::MESSAGE_BODY_TOO_LARGE };
    intake::check_body_len(body.len(), config).map_err(|why| Status::new(code, why))?;
    Ok((body, flags))
}

/// A message's properties as a remoting producer would have sent them, with the broker's own.
pub(super) fn stored_properties(message: &Message, config: &Config) -> Result<Bytes, Status> {
    let Message { topic, user_properties, system_properties: system, .. } = message;
    let mut out = BytesMut::with_capacity(256);
    for property in user_properties {
        let (key, value) = (&property.key, &property.value);
        if is_reserved(key) || key.is_empty() || has_control(key) || has_control(value) {
            let problem = "has a reserved or empty name, or a control character";
            let problem = format_args!("the property {} {problem}", Quoted(key));
            return Err(Status::new(code::ILLEGAL_MESSAGE_PROPERTY_KEY, problem));
        }
        properties::put(&mut out, key, value);
    }
    if let Some(tag) = present(&system.tag) {
        check_text(tag, !tag.contains('|'), code::ILLEGAL_MESSAGE_TAG, "tag", "has a |")?;
        properties::put(&mut out, properties::TAGS, tag);
    }
    if let Some((first, rest)) = system.keys.split_first() {
        for key in &system.keys {
            check_text(key, true, code::ILLEGAL_MESSAGE_KEY, "key", "is empty")?;
        }
        properties::put(&mut out, properties::KEYS, first);
        for key in rest {
            *out.last_mut().expect("a separator") = b' ';
            out.put_slice(key.as_bytes());
            properties::terminate(&mut out);
        }
    }
    if user_properties.len() > MAX_USER_PROPERTIES || out.len() > MAX_PROPERTY_BYTES {
        let rule = format!(
            "a message has at most {MAX_USER_PROPERTIES} properties, and {MAX_PROPERTY_BYTES} bytes of them with its tag and keys"
        );
        return Err(Status::new(code::MESSAGE_PROPERTIES_TOO_LARGE, rule));
    }
    let id = &system.message_id;
    check_text(
        id,
        id.len() <= MAX_MESSAGE_ID_BYTES,
        code::ILLEGAL_MESSAGE_ID,
        "id",
        "is over 256 bytes",
    )?;
    properties::put(&mut out, properties::UNIQUE_KEY, id);
    if let Some(group) = present(&system.message_group) {
        let fits = group.len() <= MAX_MESSAGE_GROUP_BYTES;
        check_text(group, fits, code::ILLEGAL_MESSAGE_GROUP, "group", "is over 63 bytes")?;
        properties::put(&mut out, properties::MESSAGE_GROUP, group);
    }
    if let Some(name) = present(&system.lite_topic) {
        check_lite_topic(name)?;
        properties::put(&mut out, properties::LITE_TOPIC, name);
    }
    for (name, text) in
        [(BORN_HOST, Some(&*system.born_host)), (TRACE_CONTEXT, present(&system.trace_context))]
    {
        match text {
            Some(text) if has_control(text) => {
                return Err(Status::new(
                    code::BAD_REQUEST,
                    format_args!("{name} has a control character"),
                ));
            }
            Some(text) if !text.is_empty() => properties::put(&mut out, name, text),
            _ => {}
        }
    }
    if system.message_type == MessageType::Transaction as i32 {
        properties::put(&mut out, "TRAN_MSG", "true");
        properties::put(&mut out, "PGROUP", &topic.name);
    }
    let numbers = [
        (DELIVER_MS, system.delivery_timestamp.as_ref().map(|at| at.to_ms())),
        (
            IMMUNITY_SECONDS,
            system.orphaned_transaction_recovery_duration.as_ref().map(|it| it.seconds),
        ),
        (PRIORITY, system.priority.map(i64::from)),
    ];
    for (name, number) in numbers {
        number
            .inspect(|number| properties::put(&mut out, name, itoa::Buffer::new().format(*number)));
    }
    intake::put_brokers_properties(&mut out, config);
    Ok(out.freeze())
}

/// Two of them separate stored properties.
fn has_control(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_control())
}

fn check_text(
    text: &str,
    holds: bool,
    code: i32,
    what: &str,
    otherwise: &str,
) -> Result<(), Status> {
    let problem = match holds {
        _ if text.trim().is_empty() => "is blank",
        _ if has_control(text) => "has a control character",
        false => otherwise,
        true => return Ok(()),
    };
    Err(Status::new(code, format_args!("the message's {what} {} {problem}", Quoted(text))))
}
