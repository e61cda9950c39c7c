//! Fixed amounts of work for a whole worker. The tests count what each allocates, and the
//! benchmarks time it. Each checks its answers, so that a refusal cannot pass for cheap work.

use std::iter::from_fn;
use std::time::Duration;

use gantry_core::Config;
use gantry_core::client::calls::{self, Call};
use gantry_core::config::Sizes;
use gantry_core::wire::body::{MessageQueue, Subscription};
use gantry_core::wire::{Frame, Record};

use crate::rig::{Meter, Rig, put_topic, queue};

/// How many messages each kind of traffic sends, delivers, examines or finds.
pub(crate) const MESSAGES: u64 = 2048;

const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const BODY: [u8; 1024] = [b'x'; 1024];
const PIPELINED: u64 = 64;
/// What stock clients ask for in a pull or a pop.
const PAGE: u32 = 32;
/// The messages have this many tags in turn.
const TAGS: u64 = 8;
/// Timers are due within this.
const HORIZON: Duration = Duration::from_secs(10);

pub(crate) struct Traffic {
    pub(crate) name: &'static str,
    prepare: fn() -> Rig,
    work: fn(&mut Rig),
}

pub(crate) const ALL: [Traffic; 10] = [
    Traffic { name: "core/send pipelined", prepare: cached, work: |rig| send(rig, PIPELINED) },
    Traffic { name: "core/send one by one", prepare: cached, work: |rig| send(rig, 1) },
    Traffic { name: "core/pull", prepare: cached, work: |rig| drain(rig, "TAG", "*", MESSAGES) },
    Traffic { name: "core/pop and ack", prepare: cached, work: pop_and_ack },
    Traffic {
        name: "filters/tag",
        prepare: cached,
        work: |rig| drain(rig, "TAG", "tag-1 || tag-5", 2 * MESSAGES / TAGS),
    },
    Traffic {
        name: "filters/sql",
        prepare: cached,
        work: |rig| {
            let sql = "TAGS IN ('tag-1', 'tag-5') AND amount BETWEEN 0 AND 1023";
            drain(rig, "SQL92", sql, 2 * 1024 / TAGS);
        },
    },
    Traffic { name: "indexes/by offset", prepare: sealed, work: find_by_offset },
    Traffic { name: "indexes/by key", prepare: sealed, work: find_by_key },
    Traffic { name: "timers/set", prepare: cached, work: set_timers },
    Traffic { name: "timers/fire", prepare: with_timers, work: fire_timers },
];

impl Traffic {
    /// What the core spends on this work, on a new worker.
    pub(crate) fn cost(&self, meter: Meter) -> u64 {
        let mut rig = (self.prepare)();
        rig.meter = meter;
        (self.work)(&mut rig);
        rig.cost
    }
}

/// A worker with the default settings, whose messages are all in its cache.
fn cached() -> Rig {
    filled(Sizes::default())
}

/// A worker whose messages are on the disk, most of them in segments with a sealed index.
fn sealed() -> Rig {
    let (segment_bytes, entry_bytes) = (512 << 10, 128 << 10);
    filled(Sizes {
        first_segment_bytes: segment_bytes,
        segment_bytes,
        entry_bytes,
        tail_cache_bytes: 0,
        ..Sizes::default()
    })
}

fn with_timers() -> Rig {
    let mut rig = cached();
    set_timers(&mut rig);
    rig
}

fn filled(sizes: Sizes) -> Rig {
    let mut rig = Rig::new(Config { sizes, ..Config::default() });
    rig.syncs_writes = false;
    rig.succeed(put_topic(TOPIC, ""));
    rig.succeed(calls::put_group(GROUP));
    send(&mut rig, PIPELINED);
    rig
}

fn send(rig: &mut Rig, together: u64) {
    send_with(rig, together, |n| {
        format!("TAGS\x01tag-{}\x02KEYS\x01key-{n}\x02amount\x01{n}", n % TAGS)
    });
}

fn set_timers(rig: &mut Rig) {
    let delay_ms = |n| 1000 + scattered(n) * (HORIZON.as_millis() as u64 - 2000) / MESSAGES;
    send_with(rig, PIPELINED, |n| format!("TIMER_DELAY_MS\x01{}", delay_ms(n)));
}

fn fire_timers(rig: &mut Rig) {
    assert_eq!(end(rig), MESSAGES);
    rig.wait(HORIZON);
    assert_eq!(end(rig), 2 * MESSAGES);
}

fn end(rig: &mut Rig) -> u64 {
    rig.call(calls::max_offset(&queue(TOPIC, 0))).unwrap().offset().unwrap()
}

fn send_with(rig: &mut Rig, together: u64, properties: impl Fn(u64) -> String) {
    let (queue, first_id) = (&queue(TOPIC, 0), end(rig));
    for first in (0..MESSAGES).step_by(together as usize) {
        let properties: Vec<_> = (first..first + together)
            .map(|n| {
                format!("UNIQ_KEY\x01{:032X}\x02WAIT\x01true\x02{}", first_id + n, properties(n))
            })
            .collect();
        let sends = properties.iter().map(|properties| calls::Send {
            group: GROUP,
            queue,
            born_ms: 0,
            sys_flag: 0,
            properties: properties.as_bytes(),
            batch: false,
            body: &BODY,
        });
        all_succeed(rig, sends);
    }
}

fn drain(rig: &mut Rig, language: &str, filter: &str, expected: u64) {
    let (queue, subscription) = (queue(TOPIC, 0), subscription(language, filter));
    let (mut offset, mut delivered) = (0, 0);
    while offset < MESSAGES {
        let pull = calls::Pull { commit: Some(offset), ..pull(&queue, offset, &subscription) };
        let pulled = rig.call(pull).unwrap().pulled().unwrap();
        assert!(pulled.next_offset > offset);
        offset = pulled.next_offset;
        delivered += offsets(&pulled.records).len() as u64;
    }
    assert_eq!(delivered, expected);
}

fn pop_and_ack(rig: &mut Rig) {
    let (queue, subscription) = (&queue(TOPIC, 0), &subscription("TAG", "*"));
    for _ in 0..MESSAGES / u64::from(PAGE) {
        let reply = rig.call_for_frame(calls::Pop {
            group: GROUP,
            subscription,
            max_messages: PAGE,
            invisible: Duration::from_secs(60),
            hold: Duration::ZERO,
            born_ms: 0,
            from_first: true,
            attempt: None,
        });
        let reply = Frame::parse(&reply).unwrap();
        let (offsets, pop_ms) = (offsets(reply.body), reply.number("popTime").unwrap());
        assert_eq!(offsets.len(), PAGE as usize);
        let ack = |offset| calls::Popped::at(GROUP, queue, offset, pop_ms).ack();
        all_succeed(rig, offsets.into_iter().map(ack));
    }
}

fn find_by_offset(rig: &mut Rig) {
    let (queue, subscription) = (queue(TOPIC, 0), subscription("TAG", "*"));
    for offset in (0..MESSAGES).map(scattered) {
        let pull = calls::Pull { max_messages: 1, ..pull(&queue, offset, &subscription) };
        assert_eq!(offsets(&rig.call(pull).unwrap().pulled().unwrap().records), [offset]);
    }
}

fn find_by_key(rig: &mut Rig) {
    for offset in (0..MESSAGES).map(scattered) {
        let key = format!("key-{offset}");
        let reply = rig.call(calls::query_by_key(TOPIC, &key, 0..=i64::MAX, PAGE)).unwrap();
        assert_eq!(offsets(reply.body().unwrap()), [offset]);
    }
}

fn all_succeed(rig: &mut Rig, calls: impl Iterator<Item = impl Call>) {
    for opaque in rig.ask_together(calls) {
        rig.reply_to(opaque).unwrap().success().unwrap();
    }
}

fn pull<'a>(queue: &'a MessageQueue, offset: u64, filter: &'a Subscription) -> calls::Pull<'a> {
    calls::Pull {
        group: GROUP,
        queue,
        offset,
        max_messages: PAGE,
        hold: Duration::ZERO,
        commit: None,
        subscription: filter,
        self_contained: true,
    }
}

fn subscription(language: &str, filter: &str) -> Subscription {
    Subscription {
        topic: TOPIC.into(),
        sub_string: filter.into(),
        expression_type: language.into(),
        ..Subscription::default()
    }
}

fn offsets(mut records: &[u8]) -> Vec<u64> {
    from_fn(|| Record::parse(&mut records)).map(|record| record.queue_offset).collect()
}

/// Gives each number below [`MESSAGES`] once, since the two have no common factor.
fn scattered(n: u64) -> u64 {
    n * 797 % MESSAGES
}
