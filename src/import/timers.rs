//! Messages that wait in RocketMQ's own topics: timers, delay levels and retries.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use gantry_core::client::{Address, Error, calls};
use gantry_core::config::parse_duration;
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{Record, properties};
use serde::Deserialize;

use super::Import;
use super::messages::{TIMER_ORIGIN, next_page, offsets, parsed, put_copy, text};
use super::plan::{Place, Plan};
use super::positions::committed;
use crate::link::plain;

const WHEEL_TOPIC: &str = "rmq_sys_wheel_timer";
const LEVELS_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";

/// Makes a record in the wheel's topic the recall of the timer that it names.
const RECALLS: &str = "TIMER_DEL_UNIQKEY";

/// A timer may enter the wheel after its time. One that has fired is told by its copy.
const WHEEL_SLACK_MS: i64 = 60_000;

/// A queue in which messages wait, and how far it had fired before any message was copied.
pub(super) struct Cursor {
    place: Place,
    fired: Fired,
}

enum Fired {
    /// The wheel fires by due time.
    BeforeMs(i64),
    /// A level fires in order, each message this long after it was stored.
    Below(u64, Duration),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LevelOffsets {
    offset_table: BTreeMap<i32, u64>,
}

impl Import {
    pub(super) async fn read_timer_cursors(&mut self, plan: &Plan) -> Result<Vec<Cursor>, Error> {
        let mut cursors = Vec::new();
        for (broker, address) in &plan.brokers {
            // RocketMQ 4 has no wheel.
            let checkpoint =
                self.source.call(address, plain(request::TIMER_CHECKPOINT, &[], b"")).await?;
            match checkpoint.body().map(<[u8]>::first_chunk) {
                Ok(Some(read_ms)) => cursors.push(Cursor {
                    place: Place::new(address, broker, WHEEL_TOPIC, 0),
                    fired: Fired::BeforeMs(i64::from_be_bytes(*read_ms) - WHEEL_SLACK_MS),
                }),
                Ok(None)
                | Err(Error::Refused {
                    code: reply::NOT_SUPPORTED | reply::SYSTEM_ERROR, ..
                }) => {}
                Err(error) => return Err(error),
            }
            let fired = self.source.call(address, plain(request::DELAY_OFFSETS, &[], b"")).await?;
            let fired = match fired.json::<LevelOffsets>() {
                Err(Error::Refused { code: reply::NOT_SUPPORTED, .. }) => {
                    self.notes.push(format!(
                        "any timers and retries of {broker}, which cannot list them"
                    ));
                    continue;
                }
                other => other?.offset_table,
            };
            for (level, delay) in (1..).zip(self.delay_levels(address).await?) {
                let place = Place::new(address, broker, LEVELS_TOPIC, level - 1);
                let fired = Fired::Below(fired.get(&level).copied().unwrap_or(0), delay);
                cursors.push(Cursor { place, fired });
            }
        }
        Ok(cursors)
    }

    /// Unless `is_final`, they are only counted.
    pub(super) async fn copy_timers(
        &mut self,
        plan: &Plan,
        cursors: &[Cursor],
        is_final: bool,
    ) -> Result<(), Error> {
        let mut pending = 0;
        for cursor in cursors {
            let copied = self.copy_waiting(plan, cursor, is_final).await;
            pending += self.excuse(cursor.place.name(), copied)?.unwrap_or(0);
        }
        if is_final {
            self.copied.timers = pending;
        } else if pending > 0 {
            self.notes.push(format!("{pending} pending timers and retries, which --final copies"));
        }
        Ok(())
    }

    pub(super) async fn note_undecided(&mut self, plan: &Plan) -> Result<(), Error> {
        for (broker, address) in &plan.brokers {
            let halves = Place::new(address, broker, "RMQ_SYS_TRANS_HALF_TOPIC", 0);
            let held = offsets(&mut self.source, &halves).await?;
            let checked = committed(&mut self.source, "CID_RMQ_SYS_TRANS", &halves).await?;
            let open = held.end.saturating_sub(checked.unwrap_or(0).max(held.start));
            if open > 0 {
                self.notes.push(format!(
                    "up to {open} undecided transactions in {broker}; let their producers decide them \
                     there, and import again"
                ));
            }
        }
        Ok(())
    }

    async fn delay_levels(&mut self, address: &Address) -> Result<Vec<Duration>, Error> {
        let reply = self.source.call(address, plain(request::BROKER_CONFIG, &[], b"")).await?;
        let settings = String::from_utf8_lossy(reply.body()?);
        let levels = settings.lines().find_map(|line| line.strip_prefix("messageDelayLevel="));
        let levels =
            levels.and_then(|it| it.split_whitespace().map(|it| parse_duration(it).ok()).collect());
        levels.ok_or_else(|| Error::Malformed("its messageDelayLevel cannot be read".into()))
    }

    /// Tells how many the target lacked.
    async fn copy_waiting(
        &mut self,
        plan: &Plan,
        cursor: &Cursor,
        is_final: bool,
    ) -> Result<u64, Error> {
        let mut wanted = offsets(&mut self.source, &cursor.place).await?;
        let recalled = match cursor.fired {
            Fired::BeforeMs(_) => self.recalls(&cursor.place, wanted.clone()).await?,
            Fired::Below(offset, _) => {
                wanted.start = wanted.start.max(offset);
                BTreeSet::new()
            }
        };
        let mut lacking = 0;
        while !wanted.is_empty() {
            for record in parsed(&next_page(&mut self.source, &cursor.place, &mut wanted).await?) {
                let record = record?;
                let (topic, id) =
                    (text(&record, "REAL_TOPIC"), text(&record, properties::UNIQUE_KEY));
                let (topic, id) = (topic.unwrap_or_default(), id.unwrap_or_default());
                // Older releases name the timer without its topic.
                let is_void = text(&record, RECALLS).is_some()
                    || recalled.contains(id)
                    || recalled.contains(&format!("{topic}+{id}"));
                let Some(store_ms) = cursor.due_ms(&record).filter(|_| !is_void) else { continue };
                let (queue_id, place) =
                    (text(&record, "REAL_QID").and_then(|it| it.parse().ok()), &cursor.place);
                let Some(lane) =
                    queue_id.and_then(|id| plan.lane(topic, &place.queue.broker_name, id))
                else {
                    self.notes
                        .push(format!("the timer {id} for {topic}, whose queue is not copied"));
                    continue;
                };
                let made_id = format!("{}/{}", place.name(), record.queue_offset);
                let more = id.is_empty().then_some((properties::UNIQUE_KEY, &*made_id));
                if self.has_copy(&lane.to, more.map_or(id, |(_, id)| id), &record).await? {
                    continue;
                }
                if is_final {
                    let mut copy = BytesMut::new();
                    put_copy(
                        Record { store_ms, ..record },
                        TIMER_ORIGIN,
                        more.as_slice(),
                        &mut copy,
                    );
                    self.write(&lane.to, &copy, true).await?;
                }
                lacking += 1;
            }
        }
        Ok(lacking)
    }

    async fn recalls(
        &mut self,
        wheel: &Place,
        mut wanted: Range<u64>,
    ) -> Result<BTreeSet<String>, Error> {
        let mut recalled = BTreeSet::new();
        while !wanted.is_empty() {
            for record in parsed(&next_page(&mut self.source, wheel, &mut wanted).await?) {
                recalled.extend(text(&record?, RECALLS).map(String::from));
            }
        }
        Ok(recalled)
    }

    /// Whether an earlier run has brought it, or it has fired and was copied with its queue.
    async fn has_copy(&mut self, to: &Place, id: &str, timer: &Record<'_>) -> Result<bool, Error> {
        let search = calls::query_by_key(&to.queue.topic, id, 0..=i64::MAX, 64);
        let found = self.target.call(&to.address, search).await?;
        // A message object that is sent twice keeps its id, and so does each retry.
        let is_it = |other: Record| {
            (other.born_ms, other.reconsume_times, other.body)
                == (timer.born_ms, timer.reconsume_times, timer.body)
                && text(&other, "TIMER_OUT_MS") == text(timer, "TIMER_OUT_MS")
        };
        match found.body() {
            Err(Error::Refused { code: reply::QUERY_NOT_FOUND, .. }) => Ok(false),
            records => Ok(parsed(records?).flatten().any(is_it)),
        }
    }
}

impl Cursor {
    /// When a record of its queue is due, unless it has surely fired.
    fn due_ms(&self, record: &Record) -> Option<i64> {
        match self.fired {
            Fired::BeforeMs(fired_ms) => {
                text(record, "TIMER_OUT_MS")?.parse().ok().filter(|due_ms| *due_ms >= fired_ms)
            }
            Fired::Below(_, delay) => Some(record.store_ms + delay.as_millis() as i64),
        }
    }
}
