//! `gantry topic`, `group` and `message`.

use gantry_core::client::calls;
use gantry_core::wire::body::Subscription;
use serde_json::{Value, json};

use super::{
    MARKUP, assert_fails, broker, column, command, json, metric, printed, send_with, subscribe,
};
use crate::harness::client::{pull, subscription};
use crate::harness::{Server, queue, wait_for};

#[test]
fn a_topic_is_made_changed_and_deleted_only_with_consent() {
    let server = broker().started();
    let made = json(&server, "topic create orders --queues 2 --set retention.time=7d");
    assert_eq!(
        (&made["queue_count"], &made["attributes"]),
        (&json!(2), &json!({ "retention.time": "7d" }))
    );
    assert_fails(&server, "topic create orders", 1, "exists already");
    assert_fails(&server, "topic create 'a b'", 1, "letters, digits");
    assert_fails(&server, "topic update orders --set retention.tiem=1d --yes", 1, "retention.time");
    assert_eq!(server.client().send(&queue("orders", 1), b"one"), Ok(0));

    assert_fails(&server, "topic update orders --queues 4", 6, "moves keys between queues");
    assert_fails(&server, "topic update orders --queues 3 --yes", 1, "multiple of the 2");
    let grown = json(&server, "topic update orders --queues 4 --yes");
    assert_eq!(
        (&grown["queue_count"], &grown["attributes"]["ordered.growth"]),
        (&json!(4), &json!("40s"))
    );
    assert_eq!(
        json(&server, "topic update orders --queues 5 --allow-reorder -y")["queue_count"],
        5
    );
    printed(&server, "topic update orders --writable false");
    assert!(server.client().send(&queue("orders", 1), b"two").is_err());

    assert_fails(&server, "topic delete orders", 6, "--yes");
    assert_eq!(json(&server, "topic delete orders --dry-run --yes")["messages"], 1);
    assert_eq!(json(&server, "topic show orders")["messages"], 1);
    printed(&server, "topic delete orders --yes");
    assert_fails(&server, "topic show orders", 3, "does not exist");
    assert!(server.log().contains(r#"asks to delete the topic "orders""#));
}

#[test]
fn lists_are_paged_and_unknown_names_get_the_nearest() {
    let server = broker().started();
    let (mut client, mut names) = (server.client(), Vec::new());
    // So many that the broker goes through them in two steps.
    for number in 0..4500 {
        names.push(format!("topic-{:04}", number * 7 % 4500));
        client.post(calls::put_topic(&names[number], 1)).unwrap();
    }
    names.iter().for_each(|_| client.receive().unwrap().1.success().unwrap());
    names.sort();
    let first = json(&server, "topic list --limit 4470");
    let rest = json(&server, &format!("topic list --cursor {}", first["next"]));
    assert_eq!([column(&first["items"], "name"), column(&rest["items"], "name")].concat(), names);
    assert_eq!(rest["next"], Value::Null);
    assert_eq!(
        column(&json(&server, "topic list --contains C-449")["items"], "name"),
        names[4490..]
    );

    printed(&server, "group create billing");
    assert_fails(&server, "topic show Topic_4299", 3, r#"did you mean "topic-4299"?"#);
    assert_fails(&server, "dlq list biling", 3, r#"did you mean "billing"?"#);
    assert_fails(&server, "group reset billing topic-0001 --to yesterday", 2, "-2h");
    assert_fails(&Server::new(), "topic list", 5, "gantry serve");
    assert!(printed(&server, "completions bash").contains("redrive"));
}

#[test]
fn lag_counts_what_the_filter_wants_and_a_reset_shows_its_effect_first() {
    let (server, orders) = (broker().started(), queue("orders", 0));
    let mut client = server.client();
    for number in 0..10 {
        let tag = if number % 5 == 4 { "paid" } else { "viewed" };
        send_with(&mut client, &orders, &[("TAGS", tag), ("n", &number.to_string())], b"body");
    }
    let by_sql =
        Subscription { expression_type: "SQL92".into(), ..subscription(&orders, "n >= 7") };
    let filters = [
        ("all", subscription(&orders, "*"), 9),
        ("tags", subscription(&orders, "paid"), 2),
        ("sql", by_sql, 3),
    ];
    for (group, wanted, lag) in filters {
        subscribe(&server, group, wanted);
        client.call(calls::commit_offset(group, &orders, 1)).success().unwrap();
        let shown = &json(&server, &format!("group show {group}"))["queues"][0];
        assert_eq!(
            (&shown["lag"], &shown["lag_is_estimate"]),
            (&json!(lag), &json!(false)),
            "{group}"
        );
        wait_for("the metric", || {
            (metric(&server, "gantry_queue_lag_messages", &format!("\"{group}\""))
                == f64::from(lag))
            .then_some(())
        });
    }

    let plan = printed(&server, "group reset all orders --to end --dry-run");
    assert!(plan.contains("9 messages are skipped"), "{plan}");
    assert_eq!(json(&server, "group show all")["lag"], 9);
    for (to, lag) in
        [("--to -1h", 10), ("--queue 0 --offset 6", 4), ("--to 2999-01-01", 0), ("--to START", 10)]
    {
        printed(&server, &format!("group reset all orders {to} --yes"));
        assert_eq!(json(&server, "group show all")["lag"], lag, "{to}");
    }
    printed(&server, "group pause all");
    let everything = subscription(&orders, "*");
    assert!(
        client
            .call(calls::Pull { group: "all", ..pull(&orders, 0, &everything) })
            .pulled()
            .is_err()
    );
}

#[test]
fn an_export_has_whole_bodies_on_both_sides_of_what_a_list_shows() {
    let (server, orders) = (broker().started(), queue("orders", 0));
    let (mut client, lengths) = (server.client(), [257, 16_384, 16_385]);
    for length in lengths {
        send_with(&mut client, &orders, &[("TIMER_DELAY_SEC", "3600")], &vec![b'x'; length]);
    }
    let exported = printed(&server, "timer export");
    let timers = exported.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(Vec::from_iter(timers.map(|it| it["body"].as_str().unwrap().len())), lengths);
}

#[test]
fn an_id_that_ends_in_a_locator_traces_its_own_message() {
    let (server, orders) = (broker().started(), queue("orders", 0));
    let mut client = server.client();
    send_with(&mut client, &orders, &[("KEYS", "other")], b"other");
    let other = json(&server, "message trace other")["items"][0]["message"]["locator"].clone();
    let id = format!("AB00000000000000{:016X}", other.as_str().unwrap().parse::<u64>().unwrap());
    send_with(&mut client, &orders, &[("UNIQ_KEY", &id)], b"own");
    let items = json(&server, &format!("message trace {id}"))["items"].clone();
    assert_eq!(
        (items.as_array().unwrap().len(), items[0]["message"]["id"].as_str()),
        (1, Some(&*id))
    );
}

#[test]
fn a_history_has_each_group_and_outlasts_a_crash() {
    let (mut server, orders) = (broker().started(), queue("orders", 0));
    let (mut client, everything) = (server.client(), subscription(&orders, "*"));
    send_with(&mut client, &orders, &[("KEYS", "order-1 shop-7"), ("TAGS", "paid")], b"one");
    for group in ["consumes", "holds", "is-moved", "waits"] {
        subscribe(&server, group, everything.clone());
        client.call(calls::commit_offset(group, &orders, 0)).success().unwrap();
    }
    subscribe(&server, "filters", subscription(&orders, "shipped"));
    client.call(calls::commit_offset("filters", &orders, 1)).success().unwrap();
    client.call(calls::commit_offset("consumes", &orders, 1)).success().unwrap();
    client.call(calls::Pull { group: "holds", ..pull(&orders, 0, &everything) }).pulled().unwrap();
    printed(&server, "group reset is-moved orders --to end --yes");
    subscribe(&server, "never-ran", everything);
    super::fail_all(&server, "fails", &orders);

    let mut states =
        ["consumed", "dead_lettered", "filtered", "delivered", "skipped", "unknown", "waiting"];
    let story = json(&server, "message trace order-1")["items"][0].clone();
    assert_eq!(column(&story["events"], "kind"), ["stored", "dead_lettered"]);
    assert_eq!(column(&story["groups"], "state"), states);

    server.kill();
    server.start();
    // A delivery is not logged, so it is no longer claimed.
    states[3] = "waiting";
    let locator: u64 = story["message"]["locator"].as_str().unwrap().parse().unwrap();
    let (id, offset_id) =
        (story["message"]["id"].to_string(), format!("7F00000100002A9F{locator:016X}"));
    for key in ["shop-7 --topic orders", &id, &offset_id, &locator.to_string()] {
        let traced = json(&server, &format!("message trace {key}"));
        assert_eq!(
            (traced["items"].as_array().unwrap().len(), &traced["complete"]),
            (1, &json!(true)),
            "{key}"
        );
        assert_eq!(column(&traced["items"][0]["groups"], "state"), states, "{key}");
    }
    assert_fails(&server, "message trace order-2", 3, "no stored message");
}

#[test]
fn what_clients_sent_stays_text() {
    let (server, orders) = (broker().started(), queue("orders", 0));
    let mut client = server.client();
    send_with(
        &mut client,
        &orders,
        &[("KEYS", "k \x1b]0;title\x07"), (MARKUP, MARKUP)],
        MARKUP.as_bytes(),
    );
    send_with(&mut client, &orders, &[], b"\xff\x00\x1b[2J");
    super::fail_all(&server, "billing", &orders);
    let locators = column(&json(&server, "message list orders")["items"], "locator");
    let lines = [
        "message list orders",
        "message trace k",
        "dlq list billing",
        "dlq show billing 0",
        "dlq export billing",
    ];
    for line in lines.into_iter().flat_map(|line| [line.into(), format!("{line} --json")]) {
        let text = printed(&server, &line);
        assert!(text.contains("<img"), "{line}: {text}");
        assert!(
            !text.contains(|it: char| it != '\n' && it.is_control() || it == '\u{202e}'),
            "{line}: {text:?}"
        );
    }
    let export = printed(&server, "dlq export billing");
    let letters: Vec<Value> =
        export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (&letters[0]["body"], &letters[0]["properties"][MARKUP]),
        (&json!(MARKUP), &json!(MARKUP))
    );
    assert_eq!(
        (&letters[1]["body"], &letters[1]["body_encoding"]),
        (&json!("/wAbWzJK"), &json!("base64"))
    );
    let raw = command(&server, &format!("message show {} --body", locators[1])).output().unwrap();
    assert_eq!(raw.stdout, b"\xff\x00\x1b[2J");
}
