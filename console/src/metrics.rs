//! A survey in Prometheus's text format. Where RocketMQ 5 has a metric, this has its name and labels.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gantry_core::operator::{Histogram, Outflow, Summary, retried_group};
use gantry_core::survey::NodeState;
use prometheus::TextEncoder;
use prometheus::proto::{
    self, Bucket, Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType,
};

use crate::survey::{Lane, Survey, clients};

/// Of one metric. Those with the highest values are kept.
const MAX_SERIES: usize = 1000;

type Labels<'a> = Vec<(&'static str, std::borrow::Cow<'a, str>)>;

struct Families<'a> {
    cluster: &'a str,
    families: Vec<MetricFamily>,
    omitted: usize,
}

pub(crate) fn render(survey: &Survey) -> String {
    let mut out = Families { cluster: &survey.node.cluster, families: Vec::new(), omitted: 0 };
    traffic(survey, &mut out);
    consumers(survey, &mut out);
    store(survey, &mut out);
    replication(&survey.node.replication, &mut out);
    let omitted = out.omitted as u64;
    out.one("gantry_series_omitted", "Series left out, past 1,000 for one metric.", omitted);
    TextEncoder::new().encode_to_string(&out.families).expect("each family has a name and a series")
}

fn traffic(survey: &Survey, out: &mut Families) {
    let topics =
        || survey.volumes.values().map(|volume| (vec![("topic", (&*volume.topic).into())], volume));
    out.many("rocketmq_messages_in_total", "Messages stored.", topics(), |it| {
        it.messages_in as f64
    });
    out.many("rocketmq_throughput_in_total", "Bytes stored.", topics(), |it| it.bytes_in as f64);
    // By shard, since each starts again with its leader.
    let shards = || {
        survey.shards.iter().map(|(number, it)| (vec![("shard", number.to_string().into())], it))
    };
    out.many("gantry_messages_in_total", "Messages stored, in all topics.", shards(), |it| {
        it.messages_in as f64
    });
    out.many("gantry_messages_out_total", "Messages handed out, to all groups.", shards(), |it| {
        it.messages_out as f64
    });
    let sends = [(
        vec![("request_code", "send_message".into()), ("response_code", "success".into())],
        &survey.meters.sends,
    )];
    let help = "Milliseconds from when this node takes a send until it is stored and answered.";
    out.histograms("rocketmq_rpc_latency", help, 1e3, sends.into_iter());
    out.one("gantry_send_errors_total", "Sends that this node refused.", survey.meters.send_errors);
    out.one("rocketmq_topic_number", "Topics.", survey.node.topics as u64);
    out.one("rocketmq_consumer_group_number", "Consumer groups.", survey.node.groups as u64);
}

fn consumers(survey: &Survey, out: &mut Families) {
    let now_ms = survey.node.now_ms;
    let lanes = || {
        survey.all_lanes().map(|(group, topic, lane)| {
            let is_retry = if retried_group(topic).is_some() { "true" } else { "false" };
            (
                vec![
                    ("consumer_group", group.into()),
                    ("is_retry", is_retry.into()),
                    ("topic", topic.into()),
                ],
                lane,
            )
        })
    };
    let flow = |lane: &Lane, figure: fn(Outflow) -> u64| {
        lane.sum(|it| it.outflow.map_or(0, figure)) as f64
    };
    out.many("rocketmq_messages_out_total", "Messages handed out.", lanes(), |it| {
        flow(it, |it| it.messages)
    });
    out.many("rocketmq_throughput_out_total", "Bytes handed out.", lanes(), |it| {
        flow(it, |it| it.bytes)
    });
    out.many(
        "gantry_retries_total",
        "Messages that consumers sent back as failed.",
        lanes(),
        |it| flow(it, |it| it.sent_back),
    );
    let help = "Messages that the group's filter wants, and that it is not done with.";
    out.many("rocketmq_consumer_lag_messages", help, lanes(), |it| it.lag() as f64);
    let age = "The age of the oldest of those, in";
    out.many("rocketmq_consumer_lag_latency", &format!("{age} milliseconds."), lanes(), |it| {
        it.age_ms(now_ms) as f64
    });
    let in_flight = |lane: &Lane| lane.sum(|it| it.in_flight).min(lane.lag());
    out.many(
        "rocketmq_consumer_inflight_messages",
        "The part of the lag that is handed out.",
        lanes(),
        |it| in_flight(it) as f64,
    );
    out.many("rocketmq_consumer_ready_messages", "The rest of the lag.", lanes(), |it| {
        (it.lag() - in_flight(it)) as f64
    });

    let queues = || {
        lanes().flat_map(|(labels, lane): (Labels, _)| {
            lane.0.iter().map(move |place| {
                let queue = [("queue", place.position.queue.id), ("shard", place.shard.into())];
                (
                    labels
                        .iter()
                        .cloned()
                        .chain(queue.map(|(name, it)| (name, it.to_string().into())))
                        .collect(),
                    place,
                )
            })
        })
    };
    out.many("gantry_queue_lag_messages", help, queues(), |it| it.backlog.wanted as f64);
    out.many("gantry_queue_lag_seconds", &format!("{age} seconds."), queues(), |it| {
        it.age_ms(now_ms) as f64 / 1e3
    });

    let crowds = || survey.crowds.values().map(|crowd| (of_group(&crowd.group), crowd));
    out.many("rocketmq_consumer_connections", "The group's clients.", crowds(), |it| {
        clients(it).len() as f64
    });
    out.many("gantry_rebalances_total", "Changes of the group's members.", crowds(), |it| {
        it.rebalances as f64
    });
    let dead = || survey.dead_letters().map(|(group, volume)| (of_group(group), volume));
    out.many(
        "rocketmq_send_to_dlq_messages_total",
        "Messages that became dead letters.",
        dead(),
        |it| it.total as f64,
    );
    out.many(
        "gantry_dead_letters",
        "Dead letters that are neither redriven nor discarded.",
        dead(),
        |it| it.held as f64,
    );

    let mut acks = BTreeMap::<_, Histogram>::new();
    for (group, histogram) in survey.shards.values().flat_map(|shard| &shard.acks) {
        acks.entry(group).or_default().add(histogram);
    }
    let help = "Seconds from a message's delivery until it is acknowledged, or an offset past it is committed.";
    out.histograms(
        "gantry_ack_seconds",
        help,
        1e6,
        acks.iter().map(|(group, it)| (of_group(group), it)),
    );
}

fn store(survey: &Survey, out: &mut Families) {
    type Figure = fn(&Summary) -> u64;
    let sums: [(_, _, Figure); 6] = [
        ("rocketmq_timing_messages", "Pending timers, those of retries included.", |it| it.timers),
        ("rocketmq_half_messages", "Undecided transactions.", |it| it.transactions),
        ("rocketmq_commit_messages_total", "Transactions committed.", |it| it.commits),
        ("rocketmq_rollback_messages_total", "Transactions rolled back.", |it| it.rollbacks),
        ("rocketmq_storage_size", "Bytes that the store fills.", |it| it.bytes),
        ("gantry_pending_moves", "Dead letters and redrives on their way to their topics.", |it| {
            it.moves
        }),
    ];
    sums.into_iter().for_each(|(name, help, figure)| out.one(name, help, survey.total(figure)));
    let late_ms = survey.shards.values().map(|shard| shard.timers_late_ms).max().unwrap_or(0);
    out.one(
        "rocketmq_timer_dequeue_latency",
        "Milliseconds by which timers are late.",
        late_ms as u64,
    );
    let oldest_ms = survey.shards.values().filter_map(|shard| shard.oldest_ms).min();
    let age_ms = oldest_ms.map_or(0, |oldest_ms| (survey.node.now_ms - oldest_ms).max(0));
    out.one(
        "rocketmq_storage_message_reserve_time",
        "The age of the oldest message, in milliseconds.",
        age_ms as u64,
    );
    out.one(
        "gantry_storage_budget_bytes",
        "What the store may fill before sends are refused.",
        survey.budget_bytes(),
    );
    out.one(
        "gantry_storage_full",
        "1 while sends are refused for lack of space.",
        survey.is_full().into(),
    );
    let free = survey.free_bytes.into_iter().map(|bytes| (Vec::new(), bytes));
    out.many("gantry_disk_free_bytes", "What this node's file system has left.", free, |bytes| {
        bytes as f64
    });
    out.one("gantry_shards_unavailable", "Shards that do not answer.", survey.silent.len() as u64);
}

fn replication(set: &gantry_core::survey::Survey, out: &mut Families) {
    out.one(
        "gantry_quorum",
        "1 while this node is in touch with a majority.",
        set.has_quorum.into(),
    );
    let members = set.nodes.iter().filter(|node| node.is_member());
    let members = members
        .map(|node| (vec![("node", (&*node.address).into())], node.state != NodeState::Down));
    out.many("gantry_node_up", "1 while this node hears that member.", members, f64::from);
    let replicas = || {
        set.shards.iter().flat_map(|shard| {
            shard.replicas.iter().map(|it| {
                (vec![("node", (&*it.node).into()), ("shard", shard.shard.to_string().into())], it)
            })
        })
    };
    let lags = replicas().filter_map(|(labels, it)| Some((labels, it.lag_bytes?)));
    out.many(
        "gantry_replica_lag_bytes",
        "What a replica lacks of what is committed.",
        lags,
        |bytes| bytes as f64,
    );
    out.many("gantry_replica_in_sync", "1 while a replica votes and keeps up.", replicas(), |it| {
        (it.votes && it.keeps_up).into()
    });
    let shards =
        set.shards.iter().map(|it| (vec![("shard", it.shard.to_string().into())], it.term));
    out.many("gantry_shard_term", "Raft's term, which rises with each election.", shards, |term| {
        term as f64
    });
}

fn of_group(group: &str) -> Labels<'_> {
    vec![("consumer_group", group.into())]
}

impl Families<'_> {
    fn one(&mut self, name: &str, help: &str, value: u64) {
        self.many(name, help, [(Vec::new(), value)].into_iter(), |value| value as f64);
    }

    /// A counter if its name says so, and otherwise a gauge.
    fn many<'a, T>(
        &mut self,
        name: &str,
        help: &str,
        series: impl Iterator<Item = (Labels<'a>, T)>,
        value_of: impl Fn(T) -> f64,
    ) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let mut series: Vec<_> = series.map(|(labels, it)| (labels, value_of(it))).collect();
        if series.len() > MAX_SERIES {
            series.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        }
        self.family(name, help, kind, series, |metric, value| {
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            if kind == MetricType::COUNTER {
                metric.set_counter(counter)
            } else {
                metric.set_gauge(gauge)
            }
        });
    }

    fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        us_per_unit: f64,
        series: impl Iterator<Item = (Labels<'a>, &'a Histogram)>,
    ) {
        let mut series: Vec<_> = series.collect();
        series.sort_by_key(|(_, histogram)| Reverse(histogram.count()));
        self.family(name, help, MetricType::HISTOGRAM, series, |metric, ours| {
            let (mut histogram, mut below) = (proto::Histogram::default(), 0);
            let buckets =
                Histogram::BOUNDS_US.into_iter().zip(ours.counts).map(|(bound_us, count)| {
                    let mut bucket = Bucket::default();
                    below += count;
                    bucket.set_upper_bound(bound_us as f64 / us_per_unit);
                    bucket.set_cumulative_count(below);
                    bucket
                });
            histogram.set_bucket(buckets.collect());
            histogram.set_sample_count(ours.count());
            histogram.set_sample_sum(ours.sum_us as f64 / us_per_unit);
            metric.set_histogram(histogram);
        });
    }

    fn family<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: Vec<(Labels, T)>,
        fill: impl Fn(&mut Metric, T),
    ) {
        if series.is_empty() {
            return;
        }
        self.omitted += series.len().saturating_sub(MAX_SERIES);
        let metrics = series.into_iter().take(MAX_SERIES).map(|(labels, value)| {
            let labels = labels.iter().map(|(name, value)| (*name, &**value));
            let pairs =
                [("cluster", self.cluster)].into_iter().chain(labels).map(|(name, value)| {
                    let mut pair = LabelPair::default();
                    pair.set_name(name.into());
                    pair.set_value(value.into());
                    pair
                });
            let mut metric = Metric::from_label(pairs.collect());
            fill(&mut metric, value);
            metric
        });
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics.collect());
        self.families.push(family);
    }
}
