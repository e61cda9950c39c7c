//! Sends: single and batched, delayed and transactional, and replies to requests.

use std::borrow::Cow;

use bytes::{BufMut, Bytes};
use rand::RngExt;
use smallvec::SmallVec;

use super::Connection;
use super::exchange::{Exchange, Halt, Handled, Stall};
use super::pending::Awaits;
use crate::catalog::{TopicSettings, names};
use crate::intake::recall::Handle;
use crate::intake::{self, DEFAULT_QUEUES, MESSAGE_OVERHEAD_BYTES, REGION, terms};
use crate::message::{Draft, Notable, check_properties, key_hash, with_properties};
use crate::operation::{
    Append, CoordinatorOp, Edit, Origin, Receipt, Refusal, Role, ShardOp, Terms,
};
use crate::probe::Mark;
use crate::store::QueueKey;
use crate::wire::code::{perm, reply};
use crate::wire::{
    BadField, FrameWriter, Head, OffsetId, Record, Text, batch, properties, sys_flag,
};

/// 4 MiB of the smallest messages that applications batch is about 25,000.
const MAX_BATCH_MESSAGES: usize = 65_536;

const PROPERTIES_ARENA_BYTES: usize = 16 * 1024;

/// Release 5.1.1, from which an ordered consumer counts one retry more when it gives up.
const COUNTS_PAST_MAX_VERSION: i32 = 435;

/// The producer's id for a message, to echo in the reply. Those of stock clients have at most 56
/// characters; a longer one is not echoed.
pub(super) type UniqueKey = heapless::Vec<u8, 56>;

/// What a send's header says.
struct Header<'a> {
    topic: Cow<'a, str>,
    template: Option<Text<'a>>,
    template_queues: Option<Text<'a>>,
    queue_id: i16,
    sys_flag: i32,
    born_ms: i64,
    flag: i32,
    properties: Option<Text<'a>>,
    reconsume_times: i32,
    max_reconsume_times: Option<Text<'a>>,
    is_batch: bool,
}

/// What is learned from a send's properties.
#[derive(Default)]
struct Requested {
    unique_key: UniqueKey,
    terms: Option<Box<Terms>>,
    recall: Option<Box<Handle>>,
    role: Option<Role>,
}

impl<'a> Exchange<'a> {
    pub(super) fn send(&mut self) -> Handled {
        self.admit_send()?;
        let mut header = self.send_header()?;
        let gave_up = self.divert_dead_letter(&mut header);
        let topic = self.cx.catalog.topic(self.connection.broker, &header.topic).map(|topic| {
            let any_queue =
                |_| self.cx.random.random_range(0..topic.settings.write_queue_nums.max(1));
            let queue = QueueKey {
                topic: topic.id,
                id: u16::try_from(header.queue_id).unwrap_or_else(any_queue),
            };
            (topic.shard, queue, topic.policy.deduplication.is_some())
        });
        self.start_properties(header.properties.map_or(0, Text::max_len));
        header.properties.inspect(|text| text.append_to(&mut self.requests.properties));
        let notable = Notable::find(&self.requests.properties);
        let deduplicates = topic.is_some_and(|(.., deduplicates)| deduplicates);
        let mut requested = self.requested(&header, &notable, deduplicates)?;
        requested.terms.take_if(|_| gave_up);
        let messages = if header.is_batch {
            let drafts = self.batch_drafts(&header.topic)?;
            // Java 4 gives a batch no id of its own, and Java 5 a new one each time it is sent.
            let first = drafts.first().filter(|_| deduplicates);
            if let Some(key) = first.and_then(|first| Notable::find(&first.properties).unique_key) {
                requested.terms.get_or_insert_default().unique_key = Some(key.into());
            }
            drafts
        } else {
            let (mut hashes, has_brokers) = (notable.hashes(), notable.has_brokers);
            let given_key = notable
                .unique_key
                .is_none()
                .then(|| format!("{:032X}", self.cx.random.random::<u128>()));
            hashes.keys.extend(given_key.as_ref().map(|key| key_hash(key.as_bytes())));
            let mut properties = self.finish_properties(has_brokers, given_key.as_deref());
            if let (Some(Terms { delay: Some(_), .. }), Some((_, queue, _))) =
                (requested.terms.as_deref(), topic)
            {
                properties = intake::with_destination(&properties, &header.topic, queue.id)?;
            }
            [Draft::new(header.flag, self.bytes.slice_ref(self.frame.body), properties, hashes)?]
                .into()
        };
        // Only now, so that a bad message makes no topic.
        let Some((shard, queue, _)) = topic else { return Err(self.create_topic(&header)) };
        let Requested { unique_key, terms, recall, role } = requested;
        if let Some(role) = role {
            self.introduce(role);
        }
        let bytes = self.bytes.len() + messages.len() * MESSAGE_OVERHEAD_BYTES;
        let began = self.cx.now.monotonic;
        let caller = self.caller(Awaits::Send { began, bytes, unique_key, recall });
        let Header { sys_flag, reconsume_times, born_ms, .. } = header;
        let (sys_flag, born_host) = (sys_flag & sys_flag::OF_THE_BODY, self.connection.peer);
        let append =
            Append { queue, sys_flag, reconsume_times, born_ms, born_host, messages, terms };
        self.cx.post.ask_shard(shard, ShardOp::Append(Origin::Client(caller), append));
        Ok(())
    }

    /// A reply goes straight to the client that waits for it, and is not stored.
    pub(super) fn send_reply(&mut self) -> Handled {
        self.admit_send()?;
        let (header, mut sent) = (self.send_header()?, Vec::new());
        names::check_topic(&header.topic)?;
        header.properties.inspect(|text| text.append_to(&mut sent));
        check_properties(&sent)?;
        let client = Notable::find(&sent)
            .reply_to
            .ok_or(Refusal::BadMessage("a reply needs the property REPLY_TO_CLIENT".into()))?;
        let reply = Record {
            queue_id: header.queue_id.max(0) as u32,
            flag: header.flag,
            sys_flag: header.sys_flag & sys_flag::OF_THE_BODY,
            born_ms: header.born_ms,
            born_host: self.connection.peer,
            store_ms: self.cx.now.wall_ms,
            body: self.frame.body,
            topic: header.topic.as_bytes(),
            properties: &with_properties(
                &sent,
                &[("PUSH_REPLY_TIME", self.cx.now.wall_ms.to_string().as_bytes())],
            ),
            ..Record::EMPTY
        };
        let (client, reply) = (String::from_utf8_lossy(client).into(), reply.to_bytes());
        let caller = self.caller(Awaits::Send {
            began: self.cx.now.monotonic,
            bytes: reply.len(),
            unique_key: UniqueKey::new(),
            recall: None,
        });
        self.cx.post.ask_coordinator(CoordinatorOp::Relay { caller, client, reply });
        Ok(())
    }

    fn admit_send(&self) -> Handled {
        let overloaded = self.requests.is_overloaded(self.cx);
        if overloaded && self.requests.shedding {
            Mark::SendShed.hit();
            return Err(Refusal::overloaded().into());
        }
        if overloaded || self.requests.must_queue {
            Mark::SenderPaused.hit();
            return Err(Halt::Stall(Stall::Sends));
        }
        Ok(())
    }

    /// The fields have long names in some request codes, and letters in others.
    #[inline]
    fn send_header(&self) -> Result<Header<'a>, Halt> {
        let mut fields = [None; 11];
        for (key, value) in self.frame.fields() {
            fields[match key {
                b"b" | b"topic" => 0,
                b"c" | b"defaultTopic" => 1,
                b"d" | b"defaultTopicQueueNums" => 2,
                b"e" | b"queueId" => 3,
                b"f" | b"sysFlag" => 4,
                b"g" | b"bornTimestamp" => 5,
                b"h" | b"flag" => 6,
                b"i" | b"properties" => 7,
                b"j" | b"reconsumeTimes" => 8,
                b"l" | b"maxReconsumeTimes" => 9,
                b"m" | b"batch" => 10,
                _ => continue,
            }] = Some(value);
        }
        let [
            topic,
            template,
            template_queues,
            queue_id,
            sys_flag,
            born_ms,
            flag,
            properties,
            reconsume_times,
            max_reconsume_times,
            batch,
        ] = fields;
        let header = Header {
            topic: topic.ok_or(BadField::Missing("topic"))?.to_str(),
            template,
            template_queues,
            queue_id: number(queue_id, "queueId")?,
            sys_flag: number(sys_flag, "sysFlag")?,
            born_ms: number(born_ms, "bornTimestamp")?,
            flag: number(flag, "flag")?,
            properties,
            reconsume_times: number(reconsume_times, "reconsumeTimes")?,
            max_reconsume_times,
            is_batch: batch.is_some_and(Text::is_true),
        };
        intake::check_body_len(self.frame.body.len(), &self.cx.config)?;
        Ok(header)
    }

    /// An ordered consumer that is out of retries sends the message to its retry topic, as does any
    /// whose send-back failed. Tells whether this is one to become a dead letter instead.
    #[inline]
    fn divert_dead_letter(&self, header: &mut Header) -> bool {
        let Some(group) = names::retried_group(&header.topic).filter(|_| !header.is_batch) else {
            return false;
        };
        let settings = self.cx.catalog.group(group).and_then(|group| group.settings.as_ref());
        let max = header.max_reconsume_times.and_then(Text::number).filter(|max: &i32| *max >= 0);
        let max = max.or(settings.map(|settings| settings.retry_max_times)).unwrap_or(i32::MAX);
        let gave_up = header.reconsume_times > max
            || header.reconsume_times == max && self.frame.head.version < COUNTS_PAST_MAX_VERSION;
        if gave_up {
            (header.topic, header.queue_id) = (names::dead_letter_topic(group).into(), 0);
        }
        gave_up
    }

    #[inline]
    fn requested(
        &self,
        header: &Header,
        notable: &Notable,
        deduplicates: bool,
    ) -> Result<Requested, Refusal> {
        let config = &self.cx.config;
        let is_marked = notable.is_transactional
            || header.sys_flag & sys_flag::TRANSACTION == sys_flag::PREPARED;
        // A consumer that retries a committed message by sending it keeps the marks.
        let is_half = is_marked && !names::is_group_topic(&header.topic);
        let transaction = is_half.then(|| terms::transaction(notable, config)).transpose()?;
        let delay = terms::delay(notable, config, self.cx.now.wall_ms)?;
        if header.is_batch && (is_half || delay.is_some()) {
            return Err(Refusal::BadMessage("a batch cannot be delayed or transactional".into()));
        }
        // Its first heartbeat may be half a minute away, and a check-back or a reply comes sooner.
        let producer = transaction
            .as_ref()
            .map(|transaction| Role::Producer(transaction.producer_group.clone()));
        let role = producer.or_else(|| {
            super::consumers::client_id(str::from_utf8(notable.reply_to?).ok()?)
                .ok()
                .map(Role::Client)
        });
        let recall = notable.unique_key.filter(|_| !is_half && terms::is_recallable(notable));
        let recall = recall.map(|key| {
            Box::new(Handle::new(
                &header.topic,
                self.broker_name(),
                delay,
                self.cx.now.wall_ms,
                key,
            ))
        });
        let unique_key = notable.unique_key.filter(|_| deduplicates).map(Box::from);
        Ok(Requested {
            unique_key: notable.unique_key.and_then(|key| key.try_into().ok()).unwrap_or_default(),
            terms: (is_half || delay.is_some() || unique_key.is_some())
                .then(|| Box::new(Terms { delay, transaction, unique_key })),
            recall,
            // A request that a consumer sends on names another client than that consumer.
            role: role.filter(|_| !notable.has_brokers || is_half),
        })
    }

    fn create_topic(&mut self, header: &Header) -> Halt {
        let name = &*header.topic;
        let from_template = || {
            let template = self.topic_settings(&header.template?.to_str()).ok()?;
            let queues = header
                .template_queues
                .and_then(Text::number)
                .unwrap_or(DEFAULT_QUEUES)
                .min(template.write_queue_nums);
            let settings = TopicSettings {
                perm: template.perm & !perm::INHERIT,
                ..TopicSettings::with_queues(queues.max(1))
            };
            (template.perm & perm::INHERIT != 0).then_some(settings)
        };
        match intake::settings_for_new(name, from_template(), &self.cx.config) {
            Ok(settings) => {
                self.edit_first(Edit::EnsureTopic(self.connection.broker, name.into(), settings))
            }
            Err(refusal) => refusal.into(),
        }
    }

    fn batch_drafts(&mut self, topic: &str) -> Result<SmallVec<Draft, 1>, Refusal> {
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
            intake::check_body_len(item.body.len(), &self.cx.config)?;
            let notable = Notable::find(item.properties);
            if terms::delay(&notable, &self.cx.config, self.cx.now.wall_ms)?.is_some() {
                return Err(Refusal::BadMessage(format!(
                    "message {number} of the batch is delayed, and no batch can be"
                )));
            }
            let properties = if notable.has_brokers {
                without_brokers(item.properties).freeze()
            } else {
                self.bytes.slice_ref(item.properties)
            };
            drafts.push(Draft::new(
                item.flag,
                self.bytes.slice_ref(item.body),
                properties,
                notable.hashes(),
            )?);
        }
        Ok(drafts)
    }

    fn start_properties(&mut self, len: usize) {
        let arena = &mut self.requests.properties;
        arena.clear();
        if arena.capacity() < len + 256 {
            arena.reserve(PROPERTIES_ARENA_BYTES.max(len + 256));
        }
    }

    /// Takes a single message's properties from the arena, with the broker's added.
    #[inline]
    fn finish_properties(&mut self, has_brokers: bool, given_key: Option<&str>) -> Bytes {
        let arena = &mut self.requests.properties;
        if has_brokers {
            *arena = without_brokers(arena);
        }
        properties::terminate(arena);
        given_key.inspect(|key| properties::put(arena, properties::UNIQUE_KEY, key));
        intake::put_brokers_properties(arena, &self.cx.config);
        arena.split().freeze()
    }
}

/// A consumer that sends a message on passes the broker's own properties back to it.
fn without_brokers(sent: &[u8]) -> bytes::BytesMut {
    let mut kept = bytes::BytesMut::with_capacity(sent.len() + 256);
    properties::iter(sent)
        .filter(|(name, _)| !Notable::BROKERS.contains(name))
        .for_each(|(name, value)| properties::put(&mut kept, name, value));
    kept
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
        receipt: &Receipt,
        unique_key: &[u8],
        recall: Option<&Handle>,
    ) {
        let store_host = self.store_host;
        let mut frame = FrameWriter::new(self.outbox.buffer(), head.reply(reply::SUCCESS))
            .field("msgId", |out| {
                for (number, &locator) in receipt.locators.iter().enumerate() {
                    out.put_slice(if number == 0 { b"" } else { b"," });
                    OffsetId { store_host, locator }.encode(out);
                }
            })
            .number("queueId", receipt.queue_id)
            .number("queueOffset", receipt.first_offset)
            .field("MSG_REGION", |out| out.put_slice(REGION.as_bytes()))
            .field("TRACE_ON", |out| out.put_slice(b"true"));
        if let Some(handle) = recall {
            frame = frame.text("recallHandle", handle.encode(receipt.locators[0]));
        }
        if unique_key.is_empty() { frame } else { frame.text("transactionId", unique_key) }.end();
    }
}
