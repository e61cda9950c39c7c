//! The broker's status under RocketMQ's keys, all of which its exporter parses unguarded.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::catalog::BrokerId;
use crate::context::Context;
use crate::figures::{Count, Figures, Span, Traffic};
use crate::wire::VERSION;

/// The release that [`VERSION`] stands for.
const VERSION_NAME: &str = "V5_5_1";

/// These describe RocketMQ's thread pools, locks, buffers and timer wheel, which Gantry lacks.
const WITHOUT_COUNTERPART: [&str; 23] = [
    "sendThreadPoolQueueSize",
    "sendThreadPoolQueueCapacity",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueCapacity",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "ackThreadPoolQueueSize",
    "ackThreadPoolQueueHeadWaitTimeMills",
    "dispatchMaxBuffer",
    "dispatchBehindBytes",
    "pageCacheLockTimeMills",
    "putMessageEntireTimeMax",
    "getMessageEntireTimeMax",
    "startAcceptSendRequestTimeStamp",
    "remainTransientStoreBufferNumbs",
    "timerReadBehind",
    "timerOffsetBehind",
    "timerCongestNum",
    "timerEnqueueTps",
    "timerDequeueTps",
];

pub(super) fn table(broker: BrokerId, figures: &Figures, cx: &Context) -> BTreeMap<String, String> {
    let Figures { stored, delivered, missed, log, store_bytes, budget_bytes, .. } = figures;
    let mut asked = delivered.clone();
    asked.add(missed);
    let (messages, requests) = (|count: Count| count.messages, |count: Count| count.requests);
    let fullness = *store_bytes as f64 / (*budget_bytes).max(1) as f64;
    let (total, free) = (gib(*budget_bytes), gib(budget_bytes.saturating_sub(*store_bytes)));
    let running = Duration::from_secs((cx.now.wall_ms - cx.started_ms).max(0) as u64 / 1000);
    let average_bytes = stored.total.bytes as f64 / stored.total.messages.max(1) as f64;
    let rows = [
        ("brokerVersion", VERSION.to_string()),
        ("brokerVersionDesc", VERSION_NAME.into()),
        ("gantryVersion", env!("CARGO_PKG_VERSION").into()),
        ("brokerActive", (cx.catalog.tuning().permission(broker) != 0).to_string()),
        ("bootTimestamp", cx.started_ms.to_string()),
        ("runtime", format!("[ {} ]", humantime::format_duration(running))),
        ("putTps", rates(stored, messages)),
        ("getFoundTps", rates(delivered, requests)),
        ("getMissTps", rates(missed, requests)),
        ("getTotalTps", rates(&asked, requests)),
        ("getTransferredTps", rates(delivered, messages)),
        // Release 4 spells it so.
        ("getTransferedTps", rates(delivered, messages)),
        ("putMessageTimesTotal", stored.total.messages.to_string()),
        ("putMessageSizeTotal", stored.total.bytes.to_string()),
        ("putMessageAverageSize", format!("{average_bytes:.1}")),
        ("putMessageDistributeTime", "null".into()),
        ("remainHowManyDataToFlush", "0 B".into()),
        ("commitLogMinOffset", log.start.to_string()),
        ("commitLogMaxOffset", log.end.to_string()),
        ("earliestMessageTimeStamp", figures.oldest_ms.unwrap_or(cx.now.wall_ms).to_string()),
        ("commitLogDiskRatio", format!("{fullness:.4}")),
        ("consumeQueueDiskRatio", format!("{fullness:.4}")),
        ("commitLogDirCapacity", format!("Total : {total:.1} GiB, Free : {free:.1} GiB.")),
    ];
    let rows = rows.into_iter().chain(WITHOUT_COUNTERPART.map(|key| (key, "0".into())));
    let mut table: BTreeMap<_, _> = rows.map(|(key, value)| (key.to_string(), value)).collect();
    for (verb, traffic) in [("Put", stored), ("Get", delivered)] {
        let [yesterday, today] =
            traffic.recent.as_ref().map(|it| it.at_midnights).unwrap_or_default();
        let totals =
            [("YesterdayMorning", yesterday), ("TodayMorning", today), ("TodayNow", traffic.total)];
        table.extend(
            totals.map(|(when, it)| (format!("msg{verb}Total{when}"), it.messages.to_string())),
        );
    }
    table
}

fn rates(traffic: &Traffic, unit: fn(Count) -> u64) -> String {
    let spans = [Span::TenSeconds, Span::Minute, Span::TenMinutes];
    spans.map(|span| format!("{:.3}", traffic.window(span).per_second(unit))).join(" ")
}

fn gib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 30)
}
