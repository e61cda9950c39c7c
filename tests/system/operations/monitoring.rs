//! The metrics, and the alert rules and the dashboard in `monitoring/`, by Prometheus's own tool.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use gantry_core::client::calls;
use serde_json::{Value, json};

use super::{broker, column, command, fail_all, json, metric, metrics, request};
use crate::harness::{Server, queue, root, scratch, wait_for};

const RULES: &str = include_str!("../../../monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../monitoring/grafana.json");

#[track_caller]
fn promtool(words: &[&str], input: impl Into<Stdio>) {
    let mut promtool = Command::new("promtool");
    let output = promtool.args(words).current_dir(root().join("monitoring")).stdin(input).output();
    let output = output.expect("promtool is missing; scripts/test installs it");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
fn each_alert_fires_when_it_should_and_not_before() {
    promtool(&["test", "rules", "alerts.test.yml"], Stdio::null());
    let tests = fs::read_to_string(root().join("monitoring/alerts.test.yml")).unwrap();
    for alert in RULES.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.matches(&format!("alertname: {alert}")).count() >= 2, "{alert} lacks a test");
    }
}

#[test]
fn the_dashboards_queries_are_valid() {
    let (dashboard, home) = (serde_json::from_str::<Value>(DASHBOARD).unwrap(), scratch());
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| column(&it["targets"], "expr"));
    let rules = (0..).zip(targets).map(|(at, query): (u32, _)| {
        json!({ "record": format!("panel{at}"), "expr": query.replace("$__rate_interval", "1m") })
    });
    let (path, rules) = (home.path().join("rules.yml"), rules.collect::<Vec<_>>());
    fs::write(&path, json!({ "groups": [{ "name": "panels", "rules": rules }] }).to_string())
        .unwrap();
    promtool(&["check", "rules", path.to_str().unwrap()], Stdio::null());
}

#[test]
fn the_figures_are_true_and_their_labels_bounded() {
    let (server, orders) = (broker().started(), queue("orders", 0));
    let mut client = server.client();
    (0..5).for_each(|offset| assert_eq!(client.send(&orders, b"12345"), Ok(offset)));
    assert!(client.send(&orders, b"").is_err() && client.send(&queue("orders", 99), b"x").is_err());
    fail_all(&server, "billing", &orders);
    assert_eq!(client.send(&orders, b"unread"), Ok(5));
    for (name, label, value) in [
        ("rocketmq_messages_in_total", "\"orders\"", 6),
        ("rocketmq_messages_out_total", "\"billing\"", 5),
        ("rocketmq_rpc_latency_count", "", 6),
        ("gantry_send_errors_total", "", 2),
        ("rocketmq_consumer_lag_messages", "\"billing\"", 1),
        ("rocketmq_send_to_dlq_messages_total", "\"billing\"", 5),
        ("gantry_retries_total", "\"billing\"", 5),
        ("gantry_ack_seconds_count", "\"billing\"", 5),
    ] {
        assert_eq!(metric(&server, name, label), f64::from(value), "{name}");
    }

    let many: Vec<_> = (0..1100).map(|number| queue(&format!("topic-{number}"), 0)).collect();
    many.iter().for_each(|queue| _ = client.post(calls::put_topic(&queue.topic, 1)).unwrap());
    many.iter().for_each(|_| client.receive().unwrap().1.success().unwrap());
    many.iter()
        .for_each(|queue| _ = client.post(crate::harness::client::send(queue, b"x")).unwrap());
    many.iter().for_each(|_| _ = client.receive().unwrap().1.receipt().unwrap());
    wait_for("a new survey", || {
        (metric(&server, "gantry_series_omitted", "") == 2.0 * 102.0).then_some(())
    });
    let text = metrics(&server);
    assert_eq!(text.matches("\nrocketmq_messages_in_total{").count(), 1000);
    assert!(
        text.contains(r#"rocketmq_messages_in_total{cluster="DefaultCluster",topic="orders"} 6"#)
    );
}

#[test]
fn a_cluster_has_every_metric_that_is_used_and_names_its_lost_node() {
    let (mut nodes, hosts) =
        ([(); 3].map(|()| Server::new()), [1, 2, 3].map(|it| Ipv4Addr::new(127, 0, 8, it)));
    let (name_server, broker) = (nodes[0].ports.name_server.port(), nodes[0].ports.broker.port());
    for (node, host) in nodes.iter_mut().zip(hosts) {
        (node.ports.name_server, node.ports.broker) =
            ((host, name_server).into(), (host, broker).into());
        node.flags = vec![
            "--threads=1".into(),
            format!("--listen={host}"),
            "--cluster=127.0.8.1,127.0.8.2,127.0.8.3".into(),
        ];
    }
    nodes[0].start();
    assert_eq!(
        ["GET /healthz", "GET /readyz"].map(|line| request(&nodes[0], line, &[], "").0),
        [200, 503]
    );
    nodes[1..].iter_mut().for_each(Server::start);
    super::printed(&nodes[0], "cluster status --wait 80s");
    let orders = queue("orders", 0);
    assert_eq!(nodes[0].client().send(&orders, b"one"), Ok(0));
    fail_all(&nodes[0], "billing", &orders);
    assert_eq!(json(&nodes[1], "topic show orders")["queue_count"], 12);
    assert_eq!(json(&nodes[2], "dlq redrive billing --all --yes")["handled"], 1);

    let (text, home) = (metrics(&nodes[1]), scratch());
    fs::write(home.path().join("metrics"), &text).unwrap();
    promtool(&["check", "metrics"], File::open(home.path().join("metrics")).unwrap());
    let words = [RULES, DASHBOARD]
        .into_iter()
        .flat_map(|it| it.split(|it: char| it != '_' && !it.is_alphanumeric()));
    for name in words.filter(|word| word.starts_with("gantry_") || word.starts_with("rocketmq_")) {
        assert!(text.contains(&format!("\n{name}{{")), "there is no metric {name}");
    }

    nodes[2].kill();
    wait_for("the doctor to name the node", || {
        let output = command(&nodes[0], "doctor --json").output().unwrap();
        let findings = serde_json::from_slice::<Value>(&output.stdout).ok()?["findings"].take();
        let is_named = column(&findings, "kind") == ["lagging_replica"]
            && findings[0]["clients"].to_string().contains("127.0.8.3");
        is_named.then_some(())
    });
    wait_for("the metric", || (metric(&nodes[0], "gantry_node_up", "") == 2.0).then_some(()));
    assert_eq!(request(&nodes[0], "GET /readyz", &[], "").0, 200);
    nodes[1].kill();
    wait_for("it not to be ready", || {
        (request(&nodes[0], "GET /readyz", &[], "").0 == 503).then_some(())
    });
}
