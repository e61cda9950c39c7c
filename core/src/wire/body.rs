//! The JSON bodies of requests and replies. Members are named as on the wire; unknown ones are
//! ignored and absent ones take their default, since each client leaves out different ones.
#![expect(missing_docs, reason = "members mirror the wire")]

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Deserializer, Serialize};

/// One queue of a topic on one broker. The order is the one in which consumers share queues out.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MessageQueue {
    pub topic: String,
    pub broker_name: String,
    pub queue_id: i32,
}

/// Where a topic's queues are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Route {
    pub broker_datas: Vec<BrokerData>,
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    pub queue_datas: Vec<QueueData>,
}

/// A broker name and its addresses, of which number 0 takes sends.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerData {
    pub broker_addrs: BTreeMap<u64, String>,
    pub broker_name: String,
    pub cluster: String,
}

impl BrokerData {
    /// The address that takes sends.
    pub fn master(&self) -> Option<&str> {
        self.broker_addrs.get(&0).map(String::as_str)
    }
}

/// A topic's queues under one broker name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueData {
    pub broker_name: String,
    pub perm: u8,
    pub read_queue_nums: u16,
    pub topic_sys_flag: i32,
    pub write_queue_nums: u16,
}

/// A client's statement of who it is and what it consumes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    pub producer_data_set: Vec<ProducerData>,
    pub consumer_data_set: Vec<ConsumerData>,
}

/// A producer group in a heartbeat.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerData {
    pub group_name: String,
}

/// A consumer group in a heartbeat.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerData {
    pub group_name: String,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub consume_from_where: ConsumeFrom,
    pub subscription_data_set: Vec<Subscription>,
}

/// A topic and a filter. The tag sets that clients add are not read: each client hashes them
/// differently, and `sub_string` says the same.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Subscription {
    pub topic: String,
    pub sub_string: String,
    /// `TAG` or `SQL92`. Empty means `TAG`.
    pub expression_type: String,
    #[serde(deserialize_with = "number_or_digits")]
    pub sub_version: i64,
    #[serde(skip_deserializing)]
    pub tags_set: Vec<String>,
    #[serde(skip_deserializing)]
    pub code_set: Vec<i32>,
}

/// Whether the application pulls for itself or is called back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Word")]
pub enum ConsumeType {
    #[serde(rename = "CONSUME_ACTIVELY")]
    Pull,
    #[default]
    #[serde(rename = "CONSUME_PASSIVELY")]
    Push,
}

/// Whether a group's members share the messages or each get them all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Word", rename_all = "UPPERCASE")]
pub enum MessageModel {
    Broadcasting,
    #[default]
    Clustering,
}

/// Where a group with no offset wants to start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Word")]
pub enum ConsumeFrom {
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET")]
    Last,
    #[serde(rename = "CONSUME_FROM_FIRST_OFFSET")]
    First,
    #[serde(rename = "CONSUME_FROM_TIMESTAMP")]
    Timestamp,
    #[default]
    #[serde(rename = "UNKNOWN")]
    Unknown,
}

/// The reply to a request for a group's members.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerList {
    pub consumer_id_list: Vec<String>,
}

/// A request to lock or unlock queues.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockRequest {
    pub consumer_group: String,
    pub client_id: String,
    #[serde(default)]
    pub mq_set: Vec<MessageQueue>,
}

/// The queues that a lock request got.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockReply {
    #[serde(rename = "lockOKMQSet", default)]
    pub granted: Vec<MessageQueue>,
}

/// Writes a body as compact JSON.
pub fn to_json(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("bodies have only string and number keys")
}

/// Writes a body with number keys left unquoted, as `{0:"host:port"}`. Go clients up to 2.1.1 take
/// every quoted key for 0.
pub(crate) fn to_json_with_bare_keys(body: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::new();
    body.serialize(&mut serde_json::Serializer::with_formatter(&mut json, BareKeys::Elsewhere))
        .expect("bodies have only string and number keys");
    json
}

/// Holds back a key's opening quote until the key turns out to be text.
#[derive(PartialEq)]
enum BareKeys {
    AtKey,
    Elsewhere,
}

impl serde_json::ser::Formatter for BareKeys {
    fn begin_object_key<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        *self = Self::AtKey;
        out.write_all(if first { b"" } else { b"," })
    }

    fn begin_string<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if *self == Self::AtKey { b"" } else { b"\"" })
    }

    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if std::mem::replace(self, Self::Elsewhere) == Self::AtKey {
            out.write_all(b"\"")?;
        }
        out.write_all(text.as_bytes())
    }

    fn end_string<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.begin_string(out)?;
        *self = Self::Elsewhere;
        Ok(())
    }
}

/// C++ clients send enums by ordinal and some numbers as strings.
#[derive(Deserialize)]
#[serde(untagged)]
enum Word {
    Number(i64),
    Text(String),
    Null(()),
}

impl Word {
    fn is(&self, ordinal: i64, name: &str) -> bool {
        matches!(self, Self::Number(number) if *number == ordinal)
            || matches!(self, Self::Text(text) if text.eq_ignore_ascii_case(name))
    }
}

impl From<Word> for ConsumeType {
    fn from(word: Word) -> Self {
        if word.is(0, "CONSUME_ACTIVELY") { Self::Pull } else { Self::Push }
    }
}

impl From<Word> for MessageModel {
    fn from(word: Word) -> Self {
        if word.is(0, "BROADCASTING") { Self::Broadcasting } else { Self::Clustering }
    }
}

impl From<Word> for ConsumeFrom {
    fn from(word: Word) -> Self {
        let known = [
            (0, "CONSUME_FROM_LAST_OFFSET", Self::Last),
            (4, "CONSUME_FROM_FIRST_OFFSET", Self::First),
            (5, "CONSUME_FROM_TIMESTAMP", Self::Timestamp),
        ];
        let found = known.into_iter().find(|(ordinal, name, _)| word.is(*ordinal, name));
        found.map_or(Self::Unknown, |(.., from)| from)
    }
}

fn number_or_digits<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    match Word::deserialize(input)? {
        Word::Number(number) => Ok(number),
        Word::Text(digits) => digits.parse().map_err(serde::de::Error::custom),
        Word::Null(()) => Ok(0),
    }
}
