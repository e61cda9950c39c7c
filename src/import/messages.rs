//! Copying queues, and finding in a copy the place that an offset had in the original.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use gantry_core::client::{Error, PullStatus, calls};
use gantry_core::wire::body::{MessageQueue, Subscription};
use gantry_core::wire::code::request;
use gantry_core::wire::{Record, properties};

use super::Import;
use super::plan::{Lane, Place, Topic};
use crate::link::{Link, plain};

/// The property of every copy: `BROKER/TOPIC/QUEUE/OFFSET`, or [`TIMER_ORIGIN`].
const ORIGIN: &str = "IMPORTED_FROM";
pub(super) const TIMER_ORIGIN: &str = "timer";

/// The most that RocketMQ gives at once.
const PAGE_MESSAGES: u64 = 32;

/// Pages are gathered up to this size, since each write waits for the target's disk.
const WRITE_BYTES: usize = 1024 * 1024;

/// What each queue of the target holds, for those that are up to date.
pub(super) type Stretches = BTreeMap<MessageQueue, Range<u64>>;

impl Import {
    pub(super) async fn copy_messages(&mut self, topics: &[&Topic]) -> Result<Stretches, Error> {
        let (mut backlogs, mut stretches) = (Vec::new(), Stretches::new());
        for lane in topics.iter().flat_map(|topic| &topic.lanes) {
            let backlog = self.backlog(lane).await;
            if let Some(backlog) = self.excuse(lane.from.name(), backlog)? {
                self.progress.inc_length(backlog.end - backlog.start);
                backlogs.push((lane, backlog));
            }
        }
        for (lane, backlog) in backlogs {
            let copied = self.copy_queue(lane, backlog).await;
            if self.excuse(lane.from.name(), copied)?.is_some() {
                stretches.insert(lane.to.queue.clone(), offsets(&mut self.target, &lane.to).await?);
            }
        }
        Ok(stretches)
    }

    /// The offset in the target of the first copy that had `offset` or a later one.
    pub(super) async fn translate(
        &mut self,
        lane: &Lane,
        held: Range<u64>,
        offset: u64,
    ) -> Result<u64, Error> {
        let Range { start: mut low, end: mut high } = held;
        while low < high {
            let middle = low.midpoint(high);
            match self.last_copy(lane, low..middle + 1).await? {
                Some((at, original)) if original >= offset => high = at,
                _ => low = middle + 1,
            }
        }
        Ok(low)
    }

    /// Stores records, which are timers if each has its due time as its store time.
    pub(super) async fn write(
        &mut self,
        to: &Place,
        records: &[u8],
        are_timers: bool,
    ) -> Result<(), Error> {
        let (id, timers) = (to.queue.queue_id.to_string(), are_timers.to_string());
        let fields = [("topic", &*to.queue.topic), ("queueId", &id), ("timers", &timers)];
        self.target.call(&to.address, plain(request::IMPORT, &fields, records)).await?.success()
    }

    /// The source's offsets that have yet to be copied.
    async fn backlog(&mut self, lane: &Lane) -> Result<Range<u64>, Error> {
        let theirs = offsets(&mut self.source, &lane.from).await?;
        let ours = offsets(&mut self.target, &lane.to).await?;
        let Some((_, last)) = self.last_copy(lane, ours).await? else { return Ok(theirs) };
        if last >= theirs.end {
            return Err(Error::Invalid(format!(
                "it ends before offset {last}, which was copied earlier"
            )));
        }
        Ok(theirs.start.max(last + 1)..theirs.end)
    }

    async fn copy_queue(&mut self, lane: &Lane, mut backlog: Range<u64>) -> Result<(), Error> {
        let (mut records, mut count) = (BytesMut::new(), 0);
        while !backlog.is_empty() {
            let page = next_page(&mut self.source, &lane.from, &mut backlog).await?;
            for record in parsed(&page) {
                let record = record?;
                put_copy(
                    record,
                    &format!("{}/{}", lane.from.name(), record.queue_offset),
                    &[],
                    &mut records,
                );
                count += 1;
            }
            if count > 0 && (records.len() >= WRITE_BYTES || backlog.is_empty()) {
                self.write(&lane.to, &records.split(), false).await?;
                self.progress.inc(count);
                self.copied.messages += std::mem::take(&mut count);
            }
        }
        Ok(())
    }

    /// The last copy among these offsets of the target: where it is, and where it was.
    async fn last_copy(
        &mut self,
        lane: &Lane,
        among: Range<u64>,
    ) -> Result<Option<(u64, u64)>, Error> {
        let prefix = format!("{}/", lane.from.name());
        for at in among.rev() {
            let page = next_page(&mut self.target, &lane.to, &mut (at..at + 1)).await?;
            let Some(record) = parsed(&page).next().transpose()? else { break };
            let origin = text(&record, ORIGIN).unwrap_or_default();
            if let Some(original) = origin.strip_prefix(&prefix).and_then(|it| it.parse().ok()) {
                return Ok(Some((at, original)));
            }
            // Among other messages, no offset would be right for a group.
            if origin != TIMER_ORIGIN {
                let MessageQueue { topic, queue_id, .. } = &lane.to.queue;
                return Err(Error::Invalid(format!(
                    "queue {queue_id} of {topic} in Gantry has messages from elsewhere"
                )));
            }
        }
        Ok(None)
    }
}

impl Place {
    pub(super) fn name(&self) -> String {
        let MessageQueue { topic, broker_name, queue_id } = &self.queue;
        format!("{broker_name}/{topic}/{queue_id}")
    }
}

pub(super) async fn offsets(link: &mut Link, place: &Place) -> Result<Range<u64>, Error> {
    let start = link.call(&place.address, calls::min_offset(&place.queue)).await?.offset()?;
    let end = link.call(&place.address, calls::max_offset(&place.queue)).await?.offset()?;
    Ok(start.min(end)..end)
}

/// The first few records of `wanted`, which then starts after them. What has expired is passed over.
pub(super) async fn next_page(
    link: &mut Link,
    place: &Place,
    wanted: &mut Range<u64>,
) -> Result<Bytes, Error> {
    let everything = Subscription {
        sub_string: "*".into(),
        expression_type: "TAG".into(),
        ..Subscription::default()
    };
    let pull = calls::Pull {
        group: "TOOLS_CONSUMER",
        queue: &place.queue,
        offset: wanted.start,
        max_messages: (wanted.end - wanted.start).min(PAGE_MESSAGES) as u32,
        hold: Duration::ZERO,
        commit: None,
        subscription: &everything,
        self_contained: true,
    };
    let pulled = link.call(&place.address, pull).await?.pulled()?;
    if pulled.next_offset <= wanted.start {
        return Err(Error::Invalid(format!("the broker gives nothing at offset {}", wanted.start)));
    }
    wanted.start = pulled.next_offset;
    Ok(if pulled.status == PullStatus::Found { pulled.records } else { Bytes::new() })
}

pub(super) fn parsed(mut records: &[u8]) -> impl Iterator<Item = Result<Record<'_>, Error>> {
    std::iter::from_fn(move || {
        let record = (!records.is_empty()).then(|| Record::parse(&mut records))?;
        Some(record.ok_or_else(|| {
            records = &[];
            Error::Malformed("a message is cut short".into())
        }))
    })
}

pub(super) fn text<'a>(record: &Record<'a>, property: &str) -> Option<&'a str> {
    str::from_utf8(properties::get(record.properties, property)?).ok()
}

/// Appends a record that says where it came from, with these further properties.
pub(super) fn put_copy(record: Record, origin: &str, more: &[(&str, &str)], out: &mut BytesMut) {
    let mut all = Vec::new();
    let kept = properties::iter(record.properties).filter(|(key, _)| *key != ORIGIN.as_bytes());
    kept.for_each(|(key, value)| properties::put(&mut all, key, value));
    more.iter()
        .chain([&(ORIGIN, origin)])
        .for_each(|(key, value)| properties::put(&mut all, key, value));
    Record { properties: &all, ..record }.encode(out);
}
