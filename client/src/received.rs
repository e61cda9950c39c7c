//! A message as the application reads it.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use gantry_core::wire::{Record, decompressed_body, properties, sys_flag};

use crate::Queue;
use crate::namespace::Namespace;

/// A message from a broker. It is cheap to clone, and keeps the read that brought it in memory, so
/// copy what you hold on to.
#[derive(Debug, Clone)]
pub struct Received {
    queue: Queue,
    record: Bytes,
    /// The body, if it is stored compressed.
    inflated: Option<Result<Bytes, String>>,
    pub(crate) attempt: u32,
    namespace: Namespace,
}

impl Received {
    pub(crate) fn new(queue: Queue, record: Bytes, namespace: &Namespace) -> Self {
        let parsed = parse(&record);
        let inflated = (parsed.sys_flag & sys_flag::COMPRESSED != 0).then(|| {
            decompressed_body(&parsed).map(|it| it.into_owned().into()).map_err(|it| it.to_string())
        });
        Self { queue, inflated, attempt: 1, namespace: namespace.clone(), record }
    }

    /// The body as its producer gave it, or as it is stored if it has a [`flaw`](Self::flaw).
    pub fn body(&self) -> &[u8] {
        match &self.inflated {
            Some(Ok(body)) => body,
            _ => self.record().body,
        }
    }

    /// Why the body cannot be decompressed, if so. No retry will cure that.
    pub fn flaw(&self) -> Option<&str> {
        self.inflated.as_ref()?.as_ref().err().map(String::as_str)
    }

    /// The topic that it was sent to, also when it comes as a retry.
    pub fn topic(&self) -> &str {
        let is_retry = gantry_core::operator::retried_group(&self.queue.topic).is_some();
        let original = is_retry.then(|| self.property("RETRY_TOPIC")).flatten();
        let topic = original.unwrap_or(&self.queue.topic);
        self.namespace.unwrap(topic).unwrap_or(topic)
    }

    /// The id that its producer gave it. Every copy and retry has the same. Messages in the Go client's
    /// batches have none.
    pub fn id(&self) -> Option<&str> {
        self.property(properties::UNIQUE_KEY)
    }

    /// Its tag.
    pub fn tag(&self) -> Option<&str> {
        self.property(properties::TAGS)
    }

    /// Its business keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.property(properties::KEYS).unwrap_or_default().split(' ').filter(|key| !key.is_empty())
    }

    /// One of its properties, if that is text.
    pub fn property(&self, name: &str) -> Option<&str> {
        str::from_utf8(properties::get(self.record().properties, name)?).ok()
    }

    /// All of its properties, the broker's own included.
    pub fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        let pairs = properties::iter(self.record().properties);
        pairs.map(|(name, value)| (String::from_utf8_lossy(name), String::from_utf8_lossy(value)))
    }

    /// The queue that it came from, by the name that brokers know it by.
    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Its place in that queue.
    pub fn offset(&self) -> u64 {
        self.record().queue_offset
    }

    /// 1 at first, and one more after each failure. A repeat after a crash does not count.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When it was sent, by its producer's clock.
    pub fn sent_at(&self) -> SystemTime {
        instant(self.record().born_ms)
    }

    /// When it reached its queue, by the broker's clock.
    pub fn stored_at(&self) -> SystemTime {
        instant(self.record().store_ms)
    }

    /// Every field, as the broker sent it.
    pub fn record(&self) -> Record<'_> {
        parse(&self.record)
    }
}

fn parse(mut record: &[u8]) -> Record<'_> {
    Record::parse(&mut record).expect("it was parsed when it arrived")
}

fn instant(wall_ms: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(wall_ms.max(0) as u64)
}
