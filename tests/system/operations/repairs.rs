//! `gantry dlq`, `timer` and `tx`.

use std::process::Stdio;
use std::time::{Duration, Instant};

use gantry_core::client::calls;
use gantry_core::wire::{Record, sys_flag};
use serde_json::json;

use super::{
    assert_fails, broker, column, command, encoded, fail_all, json, metric, printed, send_with,
};
use crate::harness::client::{send, subscription};
use crate::harness::{Server, queue, wait_for};

fn history(server: &Server, key: &str) -> Vec<String> {
    let story = &json(server, &format!("message trace {key}"))["items"][0];
    [column(&story["events"], "kind"), column(&story["groups"], "state")].concat()
}

#[test]
fn each_dead_letter_is_redriven_once_although_the_broker_is_killed() {
    let (mut server, orders, retries) =
        (broker().started(), queue("orders", 0), queue("%RETRY%billing", 0));
    let (mut client, bodies) =
        (server.client(), (0..60).map(|it| format!("order {it}").into_bytes()));
    let mut bodies: Vec<_> =
        bodies.inspect(|body| _ = client.send(&orders, body).unwrap()).collect();
    fail_all(&server, "billing", &orders);
    assert_eq!(
        json(&server, "dlq list")["items"],
        json!([{ "group": "billing", "waiting": 60, "total": 60 }])
    );

    assert_eq!(json(&server, "dlq redrive billing --all --dry-run")["count"], 60);
    assert_fails(&server, "dlq redrive billing --all", 6, "redrive 60");
    assert_eq!(json(&server, "dlq discard billing 7 --yes")["handled"], 1);
    assert_eq!(json(&server, "dlq redrive billing 50,1 --yes")["handled"], 2);
    assert_fails(&server, "dlq redrive billing 2 7 --yes", 3, "offset 7");

    let began = Instant::now();
    let mut slow = command(&server, "dlq redrive billing --all --rate 10 --yes")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let seen = wait_for("some copies", || {
        Some(client.read(&retries, 0).len()).filter(|count| *count >= 8)
    });
    server.kill();
    assert!(seen as f64 <= 3.0 + 10.0 * began.elapsed().as_secs_f64(), "{seen} is over the rate");
    slow.wait().unwrap();
    server.start();
    printed(&server, "dlq redrive billing --all --rate 1000 --yes");
    assert_eq!(json(&server, "dlq redrive billing --all --yes")["handled"], 0);
    wait_for("the outbox to empty", || {
        (metric(&server, "gantry_pending_moves", "") == 0.0).then_some(())
    });

    let mut copies = server.client().read(&retries, 0);
    assert_eq!(server.client().read(&orders, 0), bodies, "other groups see nothing of it");
    bodies.remove(7);
    copies.sort();
    bodies.sort();
    assert_eq!(copies, bodies);
    assert_eq!(json(&server, "dlq list")["items"], json!([]));
}

#[test]
fn a_group_that_only_pops_is_unblocked_and_gets_its_dead_letter_back() {
    let (server, orders) = (broker().started(), queue("orders", 0));
    let (mut client, everything) = (server.client(), subscription(&orders, "*"));
    send_with(&mut client, &orders, &[("KEYS", "poison")], b"first");
    send_with(&mut client, &orders, &[], b"second");
    let mut pop = |attempt| {
        let (invisible, hold) = (Duration::from_secs(600), Duration::ZERO);
        let pop = calls::Pop {
            group: "poppers",
            subscription: &everything,
            max_messages: 1,
            invisible,
            hold,
            born_ms: 0,
            from_first: true,
            attempt,
        };
        let reply = client.call(pop);
        Record::parse(&mut reply.body().ok()?)
            .map(|record| (record.body.to_vec(), record.reconsume_times))
    };
    assert_eq!(pop(Some("a")), Some((b"first".into(), 0)));
    assert_eq!(pop(Some("b")), None);
    assert_eq!(json(&server, "group show poppers")["lag"], 2);

    assert_eq!(json(&server, "group unblock poppers orders --queue 0 --yes")["offset"], 0);
    assert_eq!(pop(Some("c")), Some((b"second".into(), 0)));
    wait_for("the dead letter", || {
        (json(&server, "group show poppers")["dead_letters"] == 1).then_some(())
    });
    assert_eq!(history(&server, "poison"), ["stored", "dead_lettered", "dead_lettered"]);

    printed(&server, "dlq redrive poppers 0 --yes");
    assert_eq!(pop(None), Some((b"first".into(), 0)));
    assert_eq!(history(&server, "poison"), ["stored", "dead_lettered", "redriven", "delivered"]);
}

#[test]
fn timers_are_listed_in_order_from_every_segment_and_shard() {
    let mut server = broker().started();
    let (mut client, mut expected) = (server.client(), Vec::new());
    let queues = [queue("reminders", 0), queue("timeouts", 0)];
    for number in 0..400 {
        // The bodies fill several segments, and the due times are shuffled across them.
        let minutes = 10 + number * 37 % 400;
        let (key, seconds) = (format!("timer-{minutes:03}"), (60 * minutes).to_string());
        let pairs = [("KEYS", &*key), ("TIMER_DELAY_SEC", &seconds)];
        send_with(&mut client, &queues[minutes % 2], &pairs, &[b'x'; 16_000]);
        expected.push(format!("[\"{key}\"]"));
    }
    expected.sort();
    server.kill();
    server.start();
    let listed = json(&server, "timer list --limit 1000");
    assert_eq!(column(&listed["items"], "keys"), expected);

    let locator = &listed["items"][2]["locator"];
    assert_fails(&server, &format!("timer cancel {locator}"), 6, "timer-012");
    printed(&server, &format!("timer cancel {locator} --yes"));
    assert_fails(&server, &format!("timer cancel {locator} --yes"), 1, "cancelled, not pending");
    assert_eq!(history(&server, "timer-012"), ["delayed", "cancelled"]);
    assert_eq!(history(&server, "timer-014"), ["delayed"]);
    assert_eq!(metric(&server, "rocketmq_timing_messages", ""), 399.0);

    let first = json(&server, "timer list --topic reminders --limit 2");
    let next = json(
        &server,
        &format!("timer list --topic reminders --limit 1 --cursor {}", first["next"]),
    );
    let keys = [column(&first["items"], "keys"), column(&next["items"], "keys")].concat();
    assert_eq!(keys, [0, 4, 6].map(|at| expected[at].clone()));
    assert_eq!(printed(&server, "timer export --topic timeouts").lines().count(), 200);

    send_with(
        &mut server.client(),
        &queues[0],
        &[("KEYS", "soon"), ("TIMER_DELAY_MS", "50")],
        b"x",
    );
    wait_for("it to fire", || (history(&server, "soon") == ["delayed", "stored"]).then_some(()));
    wait_for("the count", || {
        (metric(&server, "rocketmq_timing_messages", "") == 399.0).then_some(())
    });
}

#[test]
fn transactions_are_listed_and_decided_once() {
    let server = broker().started();
    let (mut client, queues) = (server.client(), [queue("orders", 0), queue("payments", 0)]);
    for (key, queue) in ["kept", "dropped"].into_iter().zip(&queues) {
        let properties = &encoded(&[("KEYS", key), ("TRAN_MSG", "true"), ("PGROUP", "checkout")]);
        client
            .call(calls::Send { properties, sys_flag: sys_flag::PREPARED, ..send(queue, b"half") })
            .receipt()
            .unwrap();
    }
    let first = json(&server, "tx list --limit 1");
    let second = json(&server, &format!("tx list --cursor {}", first["next"]));
    let [kept, dropped] = [first, second].map(|page| page["items"][0].clone());
    assert_eq!(
        (&kept["producer_group"], &dropped["keys"]),
        (&json!("checkout"), &json!(["dropped"]))
    );
    assert_eq!(printed(&server, "tx export").lines().count(), 2);

    printed(&server, &format!("tx commit {} --yes", kept["locator"]));
    printed(&server, &format!("tx rollback {} --yes", dropped["locator"]));
    assert_fails(
        &server,
        &format!("tx commit {} --yes", dropped["locator"]),
        1,
        "decided, not undecided",
    );
    assert_fails(&server, "tx commit 12345 --yes", 3, "no message");
    assert_eq!(queues.map(|queue| client.read(&queue, 0).len()), [1, 0]);
    assert_eq!(history(&server, "kept"), ["prepared", "committed", "stored"]);
    assert_eq!(history(&server, "dropped"), ["prepared", "rolled_back"]);
    assert_eq!(json(&server, "tx list")["items"], json!([]));
}
