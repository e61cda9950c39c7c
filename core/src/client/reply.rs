//! Reading the answers to [`calls`](super::calls).

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Error;
use super::calls::PopHandle;
use crate::wire::body::{BrokerData, ConsumerList, LockReply, MessageQueue, Route};
use crate::wire::code::reply;
use crate::wire::{Frame, Record, properties};

/// One whole reply frame. Each method turns a code that it does not expect into
/// [`Error::Refused`].
#[derive(Debug, Clone)]
pub struct Reply(Bytes);

/// Where a broker has stored a send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Receipt {
    /// The queue.
    pub queue_id: i32,
    /// The offset of the message, or of the first in a batch.
    pub offset: u64,
}

/// What a pull brought.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pulled {
    /// How it went.
    pub status: PullStatus,
    /// Where the next pull should start.
    pub next_offset: u64,
    /// The queue's oldest message.
    pub min_offset: u64,
    /// The queue's next message.
    pub max_offset: u64,
    /// [`Record`]s, back to back.
    pub records: Bytes,
}

/// How a pull went.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PullStatus {
    /// There are records.
    Found,
    /// Nothing is new, or nothing that passes the filter.
    Nothing,
    /// The offset is outside the queue, or an operator has moved the group.
    Moved,
}

impl Reply {
    /// Wraps a frame from [`Frames`](super::Frames).
    pub fn new(frame: Bytes) -> Self {
        Self(frame)
    }

    /// The answer to a request that returns nothing.
    pub fn success(&self) -> Result<(), Error> {
        self.successful().map(drop)
    }

    /// The body of the answer to a request that has no method here.
    pub fn body(&self) -> Result<&[u8], Error> {
        Ok(self.successful()?.body)
    }

    /// The same, as the JSON that RocketMQ writes.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        parse_json(&quote_number_keys(self.successful()?.body))
    }

    /// The answer to a send.
    pub fn receipt(&self) -> Result<Receipt, Error> {
        Receipt::read(&Frame::parse(&self.0)?)
    }

    /// In the answer to a send, what takes the message back if it is a timer.
    pub fn recall_handle(&self) -> Option<String> {
        Some(self.successful().ok()?.text("recallHandle").ok()?.into())
    }

    /// In the answer to a send, the message's locator.
    pub fn locator(&self) -> Result<u64, Error> {
        let id = self.successful()?.text("msgId")?;
        let locator = id.rsplit(',').next().and_then(crate::wire::OffsetId::locator_of);
        locator.ok_or_else(|| Error::Malformed("a message's offset id is not hexadecimal".into()))
    }

    /// The [`Record`]s in the body.
    pub fn records(&self) -> Result<Vec<Bytes>, Error> {
        let (mut rest, mut records) = (self.body()?, Vec::new());
        while !rest.is_empty() {
            let start = rest;
            Record::parse(&mut rest)
                .ok_or_else(|| Error::Malformed("a record is damaged".into()))?;
            records.push(self.0.slice_ref(&start[..start.len() - rest.len()]));
        }
        Ok(records)
    }

    /// The answer to a pop: each message's handle, queue id and [`Record`].
    pub fn popped(&self) -> Result<Vec<(PopHandle, i32, Bytes)>, Error> {
        let frame = Frame::parse(&self.0)?;
        if matches!(frame.head.code, reply::POLLING_TIMEOUT | reply::PULL_NOT_FOUND) {
            return Ok(Vec::new());
        }
        let common = self.hidden(PopHandle::default())?;
        let starts = frame.text("startOffsetInfo").unwrap_or_default();
        let start_of = |queue_id: u32| {
            let prefix = format!("0 {queue_id} ");
            starts.split(';').find_map(|start| start.strip_prefix(&prefix)?.parse().ok())
        };
        let read = |bytes: Bytes| {
            let record = Record::parse(&mut &bytes[..])?;
            // RocketMQ gives a retried message its handle. The others' are made here.
            let (handle, queue_id) = match properties::get(record.properties, "POP_CK") {
                Some(text) => PopHandle::parse(text)?,
                None => {
                    let (offset, first_offset) = (record.queue_offset, start_of(record.queue_id)?);
                    (PopHandle { offset, first_offset, ..common }, record.queue_id as i32)
                }
            };
            Some((handle, queue_id, bytes))
        };
        let popped = self.records()?.into_iter().map(read).collect::<Option<_>>();
        popped.ok_or_else(|| Error::Malformed("a popped message has no handle".into()))
    }

    /// The handle that a popped message has after a change of its invisibility.
    pub fn hidden(&self, old: PopHandle) -> Result<PopHandle, Error> {
        let frame = self.successful()?;
        Ok(PopHandle {
            first_offset: old.offset,
            pop_ms: frame.number("popTime")?,
            invisible_ms: frame.number("invisibleTime")?,
            revive_queue: frame.number("reviveQid")?,
            ..old
        })
    }

    /// The names of a name server's topics.
    pub fn topics(&self) -> Result<Vec<String>, Error> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listing {
            topic_list: Vec<String>,
        }
        self.json().map(|listing: Listing| listing.topic_list)
    }

    /// The answer to a pull.
    pub fn pulled(&self) -> Result<Pulled, Error> {
        let frame = Frame::parse(&self.0)?;
        let status = match frame.head.code {
            reply::SUCCESS => PullStatus::Found,
            reply::PULL_NOT_FOUND | reply::PULL_RETRY_IMMEDIATELY => PullStatus::Nothing,
            reply::PULL_OFFSET_MOVED => PullStatus::Moved,
            _ => return Err(refusal(&frame)),
        };
        Ok(Pulled {
            status,
            next_offset: frame.number("nextBeginOffset")?,
            min_offset: frame.number("minOffset")?,
            max_offset: frame.number("maxOffset")?,
            records: self.0.slice_ref(frame.body),
        })
    }

    /// An offset. A group that has none is refused with [`reply::QUERY_NOT_FOUND`].
    pub fn offset(&self) -> Result<u64, Error> {
        Ok(self.successful()?.number("offset")?)
    }

    /// A route. A topic that has none is refused with [`reply::TOPIC_NOT_EXIST`].
    pub fn route(&self) -> Result<Route, Error> {
        self.json()
    }

    /// Every broker name that a name server knows, in order.
    pub fn brokers(&self) -> Result<Vec<BrokerData>, Error> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Listing {
            broker_addr_table: BTreeMap<String, BrokerData>,
        }
        let listing: Listing = self.json()?;
        Ok(listing.broker_addr_table.into_values().collect())
    }

    /// The client ids of a group's members.
    pub fn members(&self) -> Result<Vec<String>, Error> {
        parse_json(self.successful()?.body).map(|list: ConsumerList| list.consumer_id_list)
    }

    /// The queues whose locks were granted.
    pub fn locked(&self) -> Result<Vec<MessageQueue>, Error> {
        parse_json(self.successful()?.body).map(|locks: LockReply| locks.granted)
    }

    fn successful(&self) -> Result<Frame<'_>, Error> {
        let frame = Frame::parse(&self.0)?;
        require_success(&frame)?;
        Ok(frame)
    }
}

impl Receipt {
    /// Reads the answer to a send. One that the broker stored but could not make safe is refused.
    pub fn read(frame: &Frame<'_>) -> Result<Self, Error> {
        require_success(frame)?;
        Ok(Self { queue_id: frame.number("queueId")?, offset: frame.number("queueOffset")? })
    }
}

fn require_success(frame: &Frame<'_>) -> Result<(), Error> {
    if frame.head.code == reply::SUCCESS { Ok(()) } else { Err(refusal(frame)) }
}

fn refusal(frame: &Frame<'_>) -> Error {
    let remark = frame.remark.map(|remark| remark.to_str().into_owned()).unwrap_or_default();
    Error::Refused { code: frame.head.code, remark }
}

fn parse_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(json).map_err(|error| Error::Malformed(error.to_string()))
}

/// Older name servers write `{0:"host:port"}`, whatever the request asks for.
fn quote_number_keys(mut json: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(json.len());
    let (mut in_string, mut escaped) = (false, false);
    while let [byte, rest @ ..] = json {
        if !in_string && byte.is_ascii_digit() {
            let digits = json.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (number, rest) = json.split_at(digits);
            let quote = if rest.starts_with(b":") { &b"\""[..] } else { b"" };
            quoted.extend([quote, number, quote].concat());
            json = rest;
            continue;
        }
        in_string ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        quoted.push(*byte);
        json = rest;
    }
    quoted
}
