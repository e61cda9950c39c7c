//! Finding messages for people and tools: by time, by key and by locator.

use std::ops::ControlFlow;
use std::task::{Poll, ready};

use bytes::Bytes;

use super::Shard;
use crate::access::Principal;
use crate::context::Context;
use crate::message::{Notable, key_hash};
use crate::operation::{Answer, Inspect, Refusal, Search};
use crate::store::{
    Archive, Fetch, KeySearch, Placement, QueueKey, Reader, Seek, Stored, Target, TimerKey,
    Unreadable, Waiter,
};

/// A reply must fit a frame, and one message always does.
const MAX_SEARCH_BYTES: u64 = 8 * 1024 * 1024;

/// Candidates beyond those asked for, since a timer that has fired is indexed twice.
const CANDIDATES_PER_MESSAGE: usize = 2;
const MIN_CANDIDATES: usize = 16;

#[derive(Debug)]
pub(super) struct Inspecting {
    queue: QueueKey,
    question: Inspect,
    seek: Seek,
    /// Where the queue ended when the search began. It does not see what came later.
    end: u64,
    /// What a search by time has found. The seek then looks for the message before that.
    candidate: Option<u64>,
}

impl Inspecting {
    pub(super) fn new(queue: QueueKey, question: Inspect, archive: &Archive) -> Self {
        let target = match question {
            Inspect::FirstAt(time) => Target::StoreMs(time),
            Inspect::LastAt(time) => Target::StoreMs(time.saturating_add(1)),
            Inspect::MinOffset | Inspect::MaxOffset | Inspect::EarliestTime => {
                Target::Offset(archive.offsets(queue).start)
            }
        };
        let (seek, end) = (archive.start_seek(queue, target), archive.offsets(queue).end);
        Self { queue, question, seek, end, candidate: None }
    }

    pub(super) fn poll(
        &mut self,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<Answer, Refusal>> {
        let mut found = None;
        if !matches!(self.question, Inspect::MinOffset | Inspect::MaxOffset) {
            ready!(archive.seek(&mut self.seek, reader, |row| {
                found = Some(row);
                ControlFlow::Break(())
            }))?;
        }
        let offsets = archive.offsets(self.queue);
        let first = self.candidate.or(found.map(|row| row.offset)).unwrap_or(self.end);
        // Retention, or the deletion of the topic, may have overtaken the search.
        let first = first.clamp(offsets.start, offsets.end);
        // An index that was rebuilt from a damaged segment has gaps, and one may hide the answer.
        if matches!(self.question, Inspect::FirstAt(_) | Inspect::LastAt(_))
            && first > offsets.start
        {
            let before = first - 1;
            if self.candidate.replace(first).is_none() {
                self.seek = archive.start_seek(self.queue, Target::Offset(before));
                return self.poll(archive, reader);
            }
            if found.is_none_or(|row| row.offset != before) {
                let lost = Unreadable::Damaged(format!("the entry with offset {before} is lost"));
                return Poll::Ready(Err(lost.into()));
            }
        }
        Poll::Ready(Ok(match self.question {
            Inspect::MinOffset => Answer::Offset(offsets.start),
            Inspect::EarliestTime => Answer::Time(found.map(|row| row.store_ms)),
            Inspect::LastAt(_) => Answer::Offset(first.saturating_sub(1).max(offsets.start)),
            Inspect::MaxOffset => Answer::Offset(offsets.end),
            Inspect::FirstAt(_) => Answer::Offset(first),
        }))
    }
}

#[derive(Debug)]
pub(super) struct Searching {
    search: Box<Search>,
    keys: KeySearch,
    /// The archive's epoch when the search last began, and how far timers had fired. One that fires
    /// later is shown as it was then, since its copy is not among the candidates.
    began: Option<(u64, TimerKey)>,
    fetch: Option<Fetch>,
    /// There may be more candidates than were fetched.
    pub(super) is_cut: bool,
}

impl Searching {
    pub(super) fn new(search: Box<Search>) -> Self {
        let keys = KeySearch::new(
            search.topic,
            key_hash(search.key.as_bytes()),
            search.times_ms.clone(),
            max_candidates(&search),
        );
        Self { search, keys, began: None, fetch: None, is_cut: false }
    }

    /// The newest records that may have the key, in whatever state.
    pub(super) fn poll(
        &mut self,
        archive: &mut Archive,
        reader: &mut Reader,
    ) -> Poll<Result<Vec<Bytes>, Unreadable>> {
        loop {
            if let Some(fetch) = &mut self.fetch {
                let records = ready!(fetch.poll(archive));
                self.fetch = None;
                if !records.contains(&Err(Unreadable::Moved)) {
                    return Poll::Ready(records.into_iter().collect());
                }
            }
            self.began.take_if(|(epoch, _)| *epoch != archive.epoch());
            self.began.get_or_insert((archive.epoch(), archive.fired()));
            let mut spans = ready!(self.keys.poll(archive, reader))?;
            let mut bytes = 0;
            let fitting = spans.iter().take_while(|span| {
                bytes += u64::from(span.len);
                bytes <= MAX_SEARCH_BYTES
            });
            let fitting = fitting.count().max(1);
            self.is_cut = fitting < spans.len() || spans.len() == max_candidates(&self.search);
            spans.truncate(fitting);
            self.fetch = Some(archive.fetch(spans, reader));
        }
    }
}

fn max_candidates(search: &Search) -> usize {
    MIN_CANDIDATES.max(CANDIDATES_PER_MESSAGE * search.max_messages)
}

impl Shard {
    pub(super) fn poll_search(
        &mut self,
        searching: &mut Searching,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Answer, Refusal>> {
        let records = ready!(searching.poll(&mut self.applied.archive, &mut cx.reader(waiter)))?;
        let (search, fired) = (&searching.search, searching.began.unwrap_or_default().1);
        let is_found = |record: &Bytes| {
            let stored = Stored::read(record);
            let is_pending = stored.timer_key().is_some_and(|key| key > fired);
            stored.topic == search.topic
                && (is_pending || stored.placement == Placement::Queue && self.is_kept(&stored, cx))
                && Notable::find(stored.message.properties)
                    .keys()
                    .any(|key| key == search.key.as_bytes())
        };
        let messages: Vec<_> = records
            .into_iter()
            .filter(is_found)
            .take(search.max_messages)
            .map(Stored::wire_form)
            .collect();
        Poll::Ready(if messages.is_empty() {
            Err(Refusal::NoSuchKey)
        } else {
            Ok(Answer::Messages(messages))
        })
    }

    pub(super) fn view(
        &self,
        record: Bytes,
        topic: Option<&str>,
        principal: &Principal,
        cx: &Context,
    ) -> Result<Answer, Refusal> {
        let stored = Stored::read(&record);
        if !self.is_kept(&stored, cx) {
            return Err(Refusal::no_message(stored.message.locator));
        }
        cx.authorise_message(principal, &stored.message)?;
        if topic.is_some_and(|topic| topic.as_bytes() != stored.message.topic) {
            return Err(Refusal::Forbidden(
                "the message at this offset is of another topic".into(),
            ));
        }
        Ok(Answer::Messages(vec![Stored::wire_form(record)]))
    }

    /// Whether a message that is still on disk may be shown. A timer may be after it has fired,
    /// since its producer knows no other locator.
    pub(super) fn is_kept(&self, stored: &Stored, cx: &Context) -> bool {
        cx.catalog.topic_by_id(stored.topic).is_some()
            && match stored.placement {
                Placement::Queue => self
                    .applied
                    .archive
                    .offsets(stored.queue())
                    .contains(&stored.message.queue_offset),
                Placement::Timer(_) => true,
                Placement::Half(_) => self.decided.halves.contains_key(&stored.message.locator),
            }
    }
}
