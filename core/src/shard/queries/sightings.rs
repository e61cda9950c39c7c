//! Fetches records for an operator, and says what has become of each.

use std::task::{Poll, ready};

use bytes::Bytes;

use crate::catalog::TopicId;
use crate::context::Context;
use crate::message::Notable;
use crate::operation::{Refusal, Search};
use crate::operator::{Page, Report, Sighting, Standing, TimerCursor};
use crate::shard::Shard;
use crate::shard::lookup::Searching;
use crate::shard::reading::Reading;
use crate::store::{
    Fetch, Load, Placement, QueueKey, Stored, TimerKey, TimerRow, TimerScan, Unreadable, Waiter,
};

const MAX_MESSAGES: usize = 256;

/// Exceeded only by a single message.
const MAX_BYTES: usize = 4 * 1024 * 1024;

/// Half of the records that a search by key looks at. A message that is retried 16 times has 32.
const MAX_FOUND: usize = 64;

#[derive(Debug)]
pub(in crate::shard) struct Sighter(Stage);

#[derive(Debug)]
enum Stage {
    Queue(Reading),
    Key(Searching, TopicId, String),
    Locator(Load),
    Timers {
        scan: TimerScan,
        limit: usize,
        fetch: Option<(Fetch, Option<TimerCursor>)>,
    },
    /// Looking up, for each timer that was found, whether it has been taken back.
    Recalls {
        records: Page<Bytes>,
        cancelled: Vec<bool>,
        scan: Option<TimerScan>,
    },
}

impl Sighter {
    pub(super) fn of_key(topic: TopicId, key: String) -> Self {
        let times_ms = i64::MIN..=i64::MAX;
        let search = Search { topic, key: key.clone(), times_ms, max_messages: MAX_FOUND };
        Self(Stage::Key(Searching::new(Box::new(search)), topic, key))
    }

    pub(super) fn of_locator(locator: u64) -> Self {
        Self(Stage::Locator(Load::new(locator)))
    }
}

impl Shard {
    pub(super) fn sight_queue(&self, queue: QueueKey, from: u64, limit: usize) -> Sighter {
        let held = self.applied.archive.offsets(queue);
        let from = from.clamp(held.start, held.end);
        let from = self.decided.handled.get(&queue).map_or(from, |it| it.next_unmarked(from));
        Sighter(Stage::Queue(Reading::of_some(
            queue,
            from,
            limit.clamp(1, MAX_MESSAGES),
            MAX_BYTES,
        )))
    }

    pub(super) fn sight_timers(&self, after: Option<TimerCursor>, limit: usize) -> Sighter {
        let after =
            after.map(|it| TimerKey { due_ms: it.clock_ms, locator: it.locator, fires: true });
        let after = after.unwrap_or_default().max(self.applied.archive.fired());
        let limit = limit.clamp(1, MAX_MESSAGES);
        Sighter(Stage::Timers { scan: TimerScan::new(after, limit), limit, fetch: None })
    }

    pub(super) fn poll_sighter(
        &mut self,
        Sighter(stage): &mut Sighter,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Report, Refusal>> {
        loop {
            let archive = &mut self.applied.archive;
            let records = match stage {
                Stage::Queue(reading) => return self.poll_queue(reading, waiter, cx),
                Stage::Key(searching, topic, key) => {
                    let mut items = ready!(searching.poll(archive, &mut cx.reader(waiter)))?;
                    items.retain(|record| {
                        let stored = Stored::read(record);
                        let mut keys = Notable::find(stored.message.properties).keys();
                        stored.topic == *topic && keys.any(|it| it == key.as_bytes())
                    });
                    Page { items, next: searching.is_cut.then_some(0) }
                }
                Stage::Locator(load) => {
                    let record = ready!(load.poll(archive, &mut cx.reader(waiter)))?;
                    Page { items: record.into_iter().collect(), next: None }
                }
                Stage::Timers { scan, limit, fetch: fetch @ None } => {
                    let rows = ready!(scan.poll(archive, &mut cx.reader(waiter)))?;
                    let (live, next) = live_timers(&rows, *limit);
                    let spans = live.iter().map(|row| row.span).collect();
                    *fetch = Some((archive.fetch(spans, &mut cx.reader(waiter)), next));
                    continue;
                }
                Stage::Timers { fetch, .. } => {
                    let records = ready!(fetch.as_mut().expect("it is some").0.poll(archive));
                    let next = fetch.take().and_then(|(_, next)| next);
                    if records.contains(&Err(Unreadable::Moved)) {
                        continue;
                    }
                    let records: Vec<Bytes> = records.into_iter().collect::<Result<_, _>>()?;
                    let items = records.into_iter().filter_map(|it| self.sighting(it, false, cx));
                    return Poll::Ready(Ok(Report::Timers(Page { items: items.collect(), next })));
                }
                Stage::Recalls { records, cancelled, scan } => {
                    while let Some(record) = records.items.get(cancelled.len()) {
                        let Some(key) = Stored::read(record).timer_key() else {
                            cancelled.push(false);
                            continue;
                        };
                        let before = TimerKey { locator: key.locator - 1, ..key };
                        let scanning = scan.get_or_insert_with(|| TimerScan::new(before, 1));
                        let rows = ready!(scanning.poll(archive, &mut cx.reader(waiter)))?;
                        let recall = TimerKey { fires: false, ..key };
                        cancelled.push(rows.first().is_some_and(|row| row.key == recall));
                        *scan = None;
                    }
                    let found =
                        records.items.iter().zip(cancelled).filter_map(|(record, cancelled)| {
                            let mut sighting = self.sighting(record.clone(), *cancelled, cx)?;
                            if sighting.standing == Standing::Queued {
                                sighting.receptions =
                                    self.receptions(&Stored::read(record), &sighting.message, cx);
                            }
                            Some(sighting)
                        });
                    let page = Page { items: found.collect(), next: records.next };
                    return Poll::Ready(Ok(Report::Sightings(page)));
                }
            };
            *stage = Stage::Recalls { records, cancelled: Vec::new(), scan: None };
        }
    }

    fn poll_queue(
        &mut self,
        reading: &mut Reading,
        waiter: Waiter,
        cx: &mut Context,
    ) -> Poll<Result<Report, Refusal>> {
        let (archive, handled) =
            (&mut self.applied.archive, self.decided.handled.get(&reading.queue));
        let wants = |row: crate::store::Row| handled.is_none_or(|it| it.get(row.offset).is_none());
        let read = ready!(reading.poll(archive, &mut cx.reader(waiter), wants))?;
        let held = archive.offsets(reading.queue);
        let (records, next) = read.map_or((Vec::new(), held.start), |it| (it.records, it.next));
        let next = handled.map_or(next, |it| it.next_unmarked(next));
        let items = records.into_iter().filter_map(|(_, record)| self.sighting(record, false, cx));
        let page =
            Page { items: items.collect(), next: Some(next).filter(|next| *next < held.end) };
        Poll::Ready(Ok(Report::Sightings(page)))
    }

    /// `None` if its topic has been deleted.
    fn sighting(&self, record: Bytes, is_cancelled: bool, cx: &Context) -> Option<Sighting> {
        let (stored, archive) = (Stored::read(&record), &self.applied.archive);
        cx.catalog.topic_by_id(stored.topic)?;
        let (locator, offset) = (stored.message.locator, stored.message.queue_offset);
        let standing = match stored.placement {
            Placement::Queue if !self.is_kept(&stored, cx) => Standing::Expired,
            Placement::Queue => {
                let handling =
                    self.decided.handled.get(&stored.queue()).and_then(|it| it.get(offset));
                handling.map_or(Standing::Queued, Standing::Handled)
            }
            Placement::Timer(due) => {
                let due_ms =
                    if due.wall_ms > 0 { due.wall_ms } else { due.clock_ms - self.clock.skew_ms };
                match stored.timer_key() > Some(archive.fired()) {
                    _ if is_cancelled => Standing::Cancelled(due_ms),
                    true => {
                        Standing::Pending(due_ms, TimerCursor { clock_ms: due.clock_ms, locator })
                    }
                    false => Standing::Past(due_ms),
                }
            }
            Placement::Half(_) => match self.applied.state.ledger.halves.get(&locator) {
                Some(half) => Standing::Undecided(half.checks),
                None => Standing::Decided { is_log_whole: archive.is_whole_from(locator) },
            },
        };
        Some(Sighting { message: Stored::wire_form(record), standing, receptions: Vec::new() })
    }
}

/// The timers among a scan's rows that no recall precedes, as many as fit a page, and where to go on.
fn live_timers(rows: &[TimerRow], limit: usize) -> (Vec<TimerRow>, Option<TimerCursor>) {
    let (mut live, mut bytes) = (Vec::new(), 0);
    let cursor =
        |row: &TimerRow| TimerCursor { clock_ms: row.key.due_ms, locator: row.key.locator };
    for timer in rows.chunk_by(|one, other| cursor(one) == cursor(other)) {
        if timer[0].key.fires {
            live.push(timer[0]);
            bytes += timer[0].span.len as usize;
        }
        if bytes >= MAX_BYTES {
            return (live, Some(cursor(&timer[0])));
        }
    }
    (live, rows.last().filter(|_| rows.len() == limit).map(cursor))
}
