//! Sends, single and batched.

use bytes::{BufMut, Bytes};
use rand::Rng;
use smallvec::{SmallVec, smallvec};

use super::Connection;
use super::exchange::{Exchange, Halt, Handled, Stall};
use super::pending::Awaits;
use crate::catalog::{TopicSettings, names};
use crate::filter::tag_hash;
use crate::operation::{Append, Draft, Edit, Refusal, ShardOp};
use crate::probe::Mark;
use crate::store::QueueKey;
use crate::wire::code::{perm, reply};
use crate::wire::{
    BadField, FrameWriter, Head, OffsetId, Text, batch, body_crc, properties, sys_flag,
};

/// 4 MiB of the smallest messages that applications batch is about 25,000.
const MAX_BATCH_MESSAGES: usize = 65_536;

/// What a message costs in memory on its way to the log, besides its bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 384;

const PROPERTIES_ARENA_BYTES: usize = 16 * 1024;

const REGION: &str = "DefaultRegion";

/// Properties that the broker owns. A consumer that sends a message on passes them back to us.
const BROKER_PROPERTIES: [&[u8]; 4] = [b"CLUSTER", b"MSG_REGION", b"TRACE_ON", b"POP_CK"];

/// The producer's id for a message, to echo in the reply. Those of stock clients have at most 56
/// characters; a longer one is not echoed.
pub(super) type UniqueKey = heapless::Vec<u8, 56>;

/// The header's fields, which have long names in one request code and letters in the others.
#[derive(Default)]
struct Fields<'a> {
    topic: Option<Text<'a>>,
    template: Option<Text<'a>>,
    template_queues: Option<Text<'a>>,
    queue_id: Option<Text<'a>>,
    sys_flag: Option<Text<'a>>,
    born_ms: Option<Text<'a>>,
    flag: Option<Text<'a>>,
    properties: Option<Text<'a>>,
    reconsume_times: Option<Text<'a>>,
    batch: Option<Text<'a>>,
}

impl Exchange<'_> {
    pub(super) fn send(&mut self) -> Handled {
        self.admit_send()?;
        let fields = self.send_fields();
        let name = fields.topic.ok_or(BadField::Missing("topic"))?.to_str();
        let sys_flag: i32 = number(fields.sys_flag, "sysFlag")?;
        let flag = number(fields.flag, "flag")?;
        let born_ms = number(fields.born_ms, "bornTimestamp")?;
        let reconsume_times = number(fields.reconsume_times, "reconsumeTimes")?;
        let queue_id: i16 = number(fields.queue_id, "queueId")?;
        if sys_flag & sys_flag::TRANSACTION != 0 {
            return Err(
                Refusal::Unsupported("transactional messages are not supported".into()).into()
            );
        }
        self.check_body_len(self.frame.body.len())?;

        let mut unique_key = UniqueKey::new();
        let messages = if fields.batch.is_some_and(Text::is_true) {
            self.batch_drafts(&name)?
        } else {
            self.reserve_properties(fields.properties.map_or(0, Text::max_len));
            fields.properties.inspect(|text| text.append_to(&mut self.requests.properties));
            smallvec![self.draft(flag, self.frame.body, Some(&mut unique_key))?]
        };
        // Only now, so that a bad message makes no topic.
        let Some(topic) = self.cx.catalog.topic(&name) else {
            return Err(self.create_topic(&name, &fields));
        };
        let any_queue = |_| self.cx.random.random_range(0..topic.settings.write_queue_nums.max(1));
        let queue =
            QueueKey { topic: topic.id, id: u16::try_from(queue_id).unwrap_or_else(any_queue) };
        let (shard, born_host) = (topic.shard, self.connection.peer);

        let bytes = self.bytes.len() + messages.len() * MESSAGE_OVERHEAD_BYTES;
        let caller = self.caller(Awaits::Send { bytes, unique_key });
        let sys_flag = sys_flag & sys_flag::OF_THE_BODY;
        let append = Append { queue, sys_flag, reconsume_times, born_ms, born_host, messages };
        self.cx.post.ask_shard(shard, ShardOp::Append(caller, append));
        Ok(())
    }

    fn admit_send(&self) -> Handled {
        let overloaded = self.requests.is_overloaded(self.cx);
        if overloaded && self.requests.shedding {
            Mark::SendShed.hit();
            return Err(Refusal::Unavailable(
                "the broker is overloaded: its disk is not keeping up".into(),
            )
            .into());
        }
        if overloaded || self.requests.must_queue {
            Mark::SenderPaused.hit();
            return Err(Halt::Stall(Stall::Sends));
        }
        Ok(())
    }

    fn check_body_len(&self, len: usize) -> Result<(), Refusal> {
        match self.cx.config.limits.message_bytes {
            _ if len == 0 => Err(Refusal::BadMessage("the message's body is empty".into())),
            limit if len > limit => Err(Refusal::BadMessage(format!(
                "a body of {len} bytes is over the limit of {limit}"
            ))),
            _ => Ok(()),
        }
    }

    fn create_topic(&mut self, name: &str, fields: &Fields) -> Halt {
        if let Err(refusal) = names::check_topic(name) {
            return refusal.into();
        }
        let config = &self.cx.config;
        let from_template = || {
            let template = fields.template?.to_str();
            let stored = self.cx.catalog.topic(&template).map(|topic| topic.settings.clone());
            let template = stored.or_else(|| names::implied_topic(&template, config))?;
            let queues = fields
                .template_queues
                .and_then(Text::number)
                .unwrap_or(4)
                .min(template.write_queue_nums);
            let settings = TopicSettings {
                perm: template.perm & !perm::INHERIT,
                ..TopicSettings::with_queues(queues.max(1))
            };
            (config.auto_create_topics && template.perm & perm::INHERIT != 0).then_some(settings)
        };
        match names::implied_topic(name, config).or_else(from_template) {
            Some(settings) => self.edit_first(Edit::EnsureTopic(name.into(), settings)),
            None => Refusal::no_topic(name).into(),
        }
    }

    fn batch_drafts(&mut self, topic: &str) -> Result<SmallVec<[Draft; 1]>, Refusal> {
        if names::is_retry_topic(topic) {
            return Err(Refusal::BadMessage("a retry topic takes no batches".into()));
        }
        let (mut rest, mut drafts) = (self.frame.body, SmallVec::new());
        while !rest.is_empty() {
            let number = drafts.len() + 1;
            if number > MAX_BATCH_MESSAGES {
                return Err(Refusal::BadMessage(format!(
                    "a batch has at most {MAX_BATCH_MESSAGES} messages"
                )));
            }
            let cut_short =
                || Refusal::BadMessage(format!("message {number} of the batch is cut short"));
            let item = batch::Item::parse(&mut rest).ok_or_else(cut_short)?;
            self.check_body_len(item.body.len())?;
            self.reserve_properties(item.properties.len());
            self.requests.properties.put_slice(item.properties);
            drafts.push(self.draft(item.flag, item.body, None)?);
        }
        Ok(drafts)
    }

    fn reserve_properties(&mut self, len: usize) {
        let arena = &mut self.requests.properties;
        arena.clear();
        if arena.capacity() < len + 256 {
            arena.reserve(PROPERTIES_ARENA_BYTES.max(len + 256));
        }
    }

    /// Makes a message of `body` and the properties in the arena. Given somewhere to put its
    /// `unique_key`, it is a single message and gets the broker's properties.
    #[inline]
    fn draft(
        &mut self,
        flag: i32,
        body: &[u8],
        unique_key: Option<&mut UniqueKey>,
    ) -> Result<Draft, Refusal> {
        let arena = &mut self.requests.properties;
        let (mut tag, mut key, mut has_broker_properties) = (None, None, false);
        for (name, value) in properties::iter(arena) {
            match name {
                b"TAGS" => tag = Some(value),
                b"UNIQ_KEY" => key = Some(value),
                b"DELAY" if value == b"0" => {}
                b"DELAY" | b"TIMER_DELAY_SEC" | b"TIMER_DELAY_MS" | b"TIMER_DELIVER_MS" => {
                    return Err(Refusal::Unsupported("delayed messages are not supported".into()));
                }
                _ => has_broker_properties |= BROKER_PROPERTIES.contains(&name),
            }
        }
        let tag_hash = tag.map_or(0, tag_hash);
        if let Some(unique_key) = unique_key {
            let has_key = key.is_some();
            *unique_key = key.and_then(|key| key.try_into().ok()).unwrap_or_default();
            if has_broker_properties {
                let sent = arena.split();
                let kept =
                    properties::iter(&sent).filter(|(name, _)| !BROKER_PROPERTIES.contains(name));
                kept.for_each(|(name, value)| properties::put(arena, name, value));
            }
            properties::terminate(arena);
            if !has_key {
                properties::put(
                    arena,
                    properties::UNIQUE_KEY,
                    format!("{:032X}", self.cx.random.random::<u128>()),
                );
            }
            properties::put(arena, "CLUSTER", &self.cx.config.cluster_name);
            properties::put(arena, "MSG_REGION", REGION);
            properties::put(arena, "TRACE_ON", "true");
        }
        let properties: Bytes = arena.split().freeze();
        if properties.len() > properties::MAX_BYTES {
            let (len, limit) = (properties.len(), properties::MAX_BYTES);
            return Err(Refusal::BadMessage(format!(
                "properties of {len} bytes, with the broker's, are over the limit of {limit}"
            )));
        }
        Ok(Draft {
            flag,
            body: self.bytes.slice_ref(body),
            body_crc: body_crc(body),
            properties,
            tag_hash,
        })
    }
}

impl<'a> Exchange<'a> {
    #[inline]
    fn send_fields(&self) -> Fields<'a> {
        let mut fields = Fields::default();
        for (key, value) in self.frame.fields() {
            *match key {
                b"b" | b"topic" => &mut fields.topic,
                b"c" | b"defaultTopic" => &mut fields.template,
                b"d" | b"defaultTopicQueueNums" => &mut fields.template_queues,
                b"e" | b"queueId" => &mut fields.queue_id,
                b"f" | b"sysFlag" => &mut fields.sys_flag,
                b"g" | b"bornTimestamp" => &mut fields.born_ms,
                b"h" | b"flag" => &mut fields.flag,
                b"i" | b"properties" => &mut fields.properties,
                b"j" | b"reconsumeTimes" => &mut fields.reconsume_times,
                b"m" | b"batch" => &mut fields.batch,
                _ => continue,
            } = Some(value);
        }
        fields
    }
}

/// A number that is 0 if it is absent.
#[inline]
fn number<T: std::str::FromStr + Default>(
    field: Option<Text>,
    name: &'static str,
) -> Result<T, BadField> {
    field.map_or(Ok(T::default()), |text| text.number().ok_or(BadField::OutOfRange(name)))
}

impl Connection {
    #[inline]
    pub(super) fn reply_to_send(
        &mut self,
        head: Head,
        unique_key: &[u8],
        queue_id: u16,
        first_offset: u64,
        locators: &[u64],
    ) {
        let store_host = self.store_host;
        let frame = FrameWriter::new(self.outbox.buffer(), head.reply(reply::SUCCESS))
            .field("msgId", |out| {
                for (number, &locator) in locators.iter().enumerate() {
                    out.put_slice(if number == 0 { b"" } else { b"," });
                    OffsetId { store_host, locator }.encode(out);
                }
            })
            .number("queueId", queue_id)
            .number("queueOffset", first_offset)
            .field("MSG_REGION", |out| out.put_slice(REGION.as_bytes()))
            .field("TRACE_ON", |out| out.put_slice(b"true"));
        if unique_key.is_empty() { frame } else { frame.text("transactionId", unique_key) }.end();
    }
}
