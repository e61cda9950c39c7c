//! What a gRPC reply says, as the remoting frame that would say the same. A locator that it does not
//! tell is 0.

use bytes::{Bytes, BytesMut};
use gantry_core::grpc::schema::*;
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{FrameWriter, Head, Record, body_crc, properties};

/// `None` if the reply is malformed.
pub(super) fn to_frame(asked: Head, messages: &[Bytes]) -> Option<Bytes> {
    // A call that ends without a message has failed with a status of gRPC's own.
    let code = messages.first().map_or(Some(code::TOO_MANY_REQUESTS), |first| {
        Some(decode::<StatusReply>(first)?.status.code)
    })?;
    let translated = match code {
        code::OK => reply::SUCCESS,
        code::MESSAGE_NOT_FOUND => reply::POLLING_TIMEOUT,
        code::TOO_MANY_REQUESTS => reply::SERVICE_NOT_AVAILABLE,
        code::INVALID_RECEIPT_HANDLE => reply::NO_MESSAGE,
        code::BAD_REQUEST | code::INVALID_TRANSACTION_ID => reply::ILLEGAL_OPERATION,
        _ => reply::SYSTEM_ERROR,
    };
    let mut out = BytesMut::new();
    let frame = FrameWriter::new(&mut out, asked.reply(translated));
    match asked.code {
        _ if code != code::OK => frame.end(),
        request::SEND_SHORT => {
            let [entry] = &decode::<SendReply>(&messages[0])?.entries[..] else { return None };
            let (locator, offset) =
                half_named(&entry.transaction_id).unwrap_or((0, entry.offset as u64));
            let id = format!("{locator:032X}");
            let frame = frame.text("msgId", id).number("queueId", 0).number("queueOffset", offset);
            match &*entry.recall_handle {
                "" => frame.end(),
                handle => frame.text("recallHandle", handle).end(),
            }
        }
        request::POP => {
            let received = received(messages)?;
            let token = token_of(received.first()?.system_properties.receipt_handle.as_ref()?)?;
            let records: Vec<_> = received.iter().map(record).collect::<Option<_>>()?;
            frame.number("popTime", token).end_with(&records.concat());
        }
        request::CHANGE_INVISIBLE_TIME => {
            let handle = decode::<ChangeInvisibleReply>(&messages[0])?.receipt_handle;
            frame.number("popTime", token_of(&handle)?).end();
        }
        _ => frame.end(),
    }
    Some(out.freeze())
}

/// `None` for a command that is no check-back.
pub(super) fn check_to_frame(command: &Bytes) -> Option<Bytes> {
    let check = decode::<TelemetryCommand>(command)?.recover_orphaned_transaction?;
    let (locator, token) = half_named(&check.transaction_id)?;
    let message = record(&check.message)?;
    let named = Record { locator, queue_offset: token, ..Record::parse(&mut &message[..])? };
    let mut out = BytesMut::new();
    FrameWriter::new(&mut out, Head::request(request::CHECK_TRANSACTION, 0).oneway())
        .number("commitLogOffset", locator)
        .number("tranStateTableOffset", token)
        .end_with(&named.to_bytes());
    Some(out.freeze())
}

pub(super) fn received(messages: &[Bytes]) -> Option<Vec<Message>> {
    let replies: Vec<ReceiveReply> = messages.iter().map(decode).collect::<Option<_>>()?;
    Some(replies.into_iter().filter_map(|reply| reply.message).collect())
}

/// The checkers order a message's deliveries by it.
pub(super) fn token_of(handle: &str) -> Option<i64> {
    handle.split(' ').nth(4)?.parse().ok()
}

fn half_named(transaction_id: &str) -> Option<(u64, u64)> {
    let (locator, token) = transaction_id.split_at_checked(16)?;
    u64::from_str_radix(locator, 16).ok().zip(u64::from_str_radix(token, 16).ok())
}

fn record(
    Message { topic, user_properties, system_properties: system, body }: &Message,
) -> Option<Bytes> {
    let mut stored = Vec::new();
    properties::put(&mut stored, properties::TAGS, system.tag.as_ref()?);
    user_properties.iter().for_each(|it| properties::put(&mut stored, &it.key, &it.value));
    let digest = &system.body_digest.as_ref()?.checksum;
    let record = Record {
        body_crc: body_crc(body),
        queue_id: system.queue_id as u32,
        queue_offset: system.queue_offset? as u64,
        store_ms: system.store_timestamp.as_ref()?.to_ms(),
        reconsume_times: system.delivery_attempt? - 1,
        body,
        topic: topic.name.as_bytes(),
        properties: &stored,
        ..Record::EMPTY
    };
    (*digest == format!("{:X}", crc32fast::hash(body))).then(|| record.to_bytes())
}

fn decode<T: prost::Message + Default>(message: &Bytes) -> Option<T> {
    T::decode(message.clone()).ok()
}
