//! Users and permissions: nobody gets past them, by the front door or by any other.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use gantry_core::client::calls::{self, Call};
use gantry_core::client::{Error, Reply};
use gantry_core::wire::body::{ConsumerData, Heartbeat, MessageQueue, ProducerData};
use gantry_core::wire::code::{reply, request};
use gantry_core::wire::{Frame, FrameWriter};
use serde_json::json;

use crate::commands::{complaint, run};
use crate::harness::client::{pull, send, subscription};
use crate::harness::{Client, GROUP, Server, assert_refused, queue, scratch, wait_for};
use crate::stock_clients;

const HALF: &[u8] = b"TRAN_MSG\x01true\x02PGROUP\x01payers\x02";

/// A broker that asks for credentials.
struct Guarded {
    server: Server,
    admin_secret: String,
}

impl Guarded {
    fn start(flags: &[&str]) -> Self {
        let server = Server::new().with(&["--threads=2", "--delay-levels=10ms"]).with(flags);
        let path = server.data_dir().with_file_name("admin.secret");
        let server = server.with(&[&format!("--admin-secret-file={}", path.display())]).started();
        Self { server, admin_secret: fs::read_to_string(path).unwrap().trim().into() }
    }

    fn admin(&self) -> Client {
        self.server.client().signing("admin", &self.admin_secret)
    }

    /// Runs `gantry user` as the administrator.
    #[track_caller]
    fn manage(&self, line: &str) -> String {
        run(&self.server, &format!("user {line} --secret-file {}", self.file("admin.secret")))
    }

    /// Makes a user with these rules, and returns its secret, which is also in the file of its name.
    fn user(&self, name: &str, rules: &[&str]) -> String {
        let secret = self.manage(&format!("add {name}"));
        fs::write(self.file(name), &secret).unwrap();
        rules.iter().for_each(|rule| drop(self.manage(&format!("allow {name} {rule}"))));
        secret.trim().into()
    }

    fn client(&self, name: &str, rules: &[&str]) -> Client {
        self.server.client().signing(name, &self.user(name, rules))
    }

    fn file(&self, name: &str) -> String {
        self.server.data_dir().with_file_name(name).display().to_string()
    }
}

/// Sends a message, and returns its locator and the offset in the reply.
fn store(client: &mut Client, queue: &MessageQueue, properties: &[u8]) -> (u64, u64) {
    client.post(calls::Send { properties, ..send(queue, b"private") }).unwrap();
    let reply = client.receive_frame().unwrap();
    let reply = Frame::parse(&reply).unwrap();
    let locator = u64::from_str_radix(&reply.text("msgId").unwrap()[16..], 16).unwrap();
    (locator, reply.number("queueOffset").unwrap())
}

fn code_of(reply: &Reply) -> i32 {
    match reply.success() {
        Err(Error::Refused { code, .. }) => code,
        other => other.map(|()| reply::SUCCESS).unwrap(),
    }
}

#[track_caller]
fn assert_forbidden(client: &mut Client, call: impl Call, cause: &str) {
    assert_refused(client.call(call).success(), reply::NO_PERMISSION, cause);
}

/// A request that says all that any code could want, about things that exist.
fn everything(code: i32, stored: u64, (half, token): (u64, u64)) -> impl Call {
    let (topic, group) = ("orders", GROUP);
    let body = json!({
        "topic": topic, "consumerGroup": group, "groupName": group, "mode": "POP",
        "topicList": [topic], "groupNameList": [group], "clientId": "c", "clientID": "c",
        "mqSet": [queue(topic, 0)], "consumerDataSet": [{ "groupName": group }],
        "acks": [{ "c": group, "t": topic, "q": 0, "so": 0, "b": "AQ==" }],
    });
    (code, move |frame: FrameWriter| {
        let names = ["topic", "b", "key"].map(|key| (key, topic)).into_iter();
        let names = names.chain(["consumerGroup", "group", "groupName"].map(|key| (key, group)));
        let ones = ["readQueueNums", "writeQueueNums", "maxMsgNums", "commitOffset", "delayLevel"];
        let zeros = ["queueId", "queueOffset", "sysFlag", "timestamp", "perm"];
        let fields = names.chain(ones.map(|key| (key, "1"))).chain(zeros.map(|key| (key, "0")));
        fields
            .fold(frame, |frame, (key, value)| frame.text(key, value))
            .number("offset", stored)
            .number("commitLogOffset", half)
            .number("tranStateTableOffset", token)
            .number("commitOrRollback", 8)
            .text("producerGroup", "payers")
            .end_with(body.to_string().as_bytes());
    })
}

/// It tries every number rather than trusting a list, so a new code is covered by being served.
#[test]
fn every_request_code_refuses_whoever_may_not_use_it() {
    const FOR_ANYONE: &[i32] = &[request::ROUTE, request::HTTP_PORT];
    const FOR_ANY_USER: &[i32] = &[
        request::ROUTE,
        request::HTTP_PORT,
        request::CLUSTER_INFO,
        request::SYSTEM_TOPICS,
        request::BROKER_SYSTEM_TOPICS,
        request::UNREGISTER,
        request::CHECK_SUBSCRIPTION,
    ];
    let broker = Guarded::start(&["--transaction-timeout=1h"]);
    let (mut admin, orders) = (broker.admin(), queue("orders", 0));
    let ((stored, _), half) = (store(&mut admin, &orders, b""), store(&mut admin, &orders, HALF));
    admin.call(calls::commit_offset(GROUP, &orders, 0)).success().unwrap();
    let secret = broker.user("mallory", &["all Topic:other* Group:other*"]);
    let state = |admin: &mut Client| {
        let topics = admin.call((request::ALL_TOPIC_CONFIGS, |frame: FrameWriter| frame.end()));
        let offset = admin.call(calls::query_offset(GROUP, &orders)).offset();
        (topics.body().unwrap().to_vec(), offset, admin.read(&orders, 0))
    };
    let before = state(&mut admin);

    let mut served = 0;
    for port in [broker.server.ports.broker, broker.server.ports.name_server] {
        let mut codes: Vec<_> = (0..10_000).chain(200_000..201_000).collect();
        let mut prober = Client::connect(port);
        codes.retain(|&code| {
            code_of(&prober.call((code, |frame: FrameWriter| frame.end()))) != reply::NOT_SUPPORTED
        });
        served += codes.len();
        for (who, mut client, open) in [
            ("unsigned", Client::connect(port), FOR_ANYONE),
            ("wrong secret", Client::connect(port).signing("admin", &secret), FOR_ANYONE),
            ("unknown user", Client::connect(port).signing("nobody", ""), FOR_ANYONE),
            ("other rules", Client::connect(port).signing("mallory", &secret), FOR_ANY_USER),
        ] {
            for &code in &codes {
                let answer = code_of(&client.call(everything(code, stored, half)));
                let is_refused = answer == reply::NO_PERMISSION;
                assert_eq!(is_refused, !open.contains(&code), "{who}: {code} got {answer}");
            }
        }
    }
    assert!(served > 70, "only {served} codes were found");
    assert_eq!(state(&mut admin), before);
    admin.call(calls::end_transaction("payers", half.0, half.1, false)).success().unwrap();
}

#[test]
fn a_groups_member_reaches_no_other_topic_through_it() {
    let broker = Guarded::start(&[]);
    let (mut admin, payroll, orders) = (broker.admin(), queue("payroll", 0), queue("orders", 0));
    let (retries, dead) = (queue("%RETRY%tests", 0), queue("%DLQ%tests", 0));
    let (private, _) = store(&mut admin, &payroll, b"");
    let mut member = broker.client("member", &["pub,sub Topic:orders", "sub Group:*"]);

    // What its producer says of a message's origin must not block the group's retries.
    let (own, _) = store(&mut member, &orders, b"RETRY_TOPIC\x01payroll\x02");
    member.call(calls::view_message(own)).success().unwrap();
    member.call(calls::send_back(GROUP, own, 1)).success().unwrap();
    wait_for("the retry", || member.read(&retries, 0).pop());

    assert_forbidden(&mut member, calls::view_message(private), "payroll");
    assert_forbidden(&mut member, calls::send_back(GROUP, private, 1), "payroll");
    let forged = calls::Send { properties: b"RETRY_TOPIC\x01payroll\x02", ..send(&retries, b"x") };
    assert_forbidden(&mut member, forged, "payroll");
    for keys in [["b", "topic"], ["topic", "b"]] {
        let two_topics = |frame: FrameWriter| {
            frame.text(keys[0], "orders").text(keys[1], "payroll").end_with(b"x");
        };
        assert_forbidden(&mut member, (request::SEND, two_topics), "payroll");
    }

    admin.call(calls::send_back(GROUP, private, 1)).success().unwrap();
    admin.call(calls::send_back(GROUP, private, -1)).success().unwrap();
    wait_for("the other retry", || admin.read(&retries, 1).pop());
    assert_forbidden(&mut member, pull(&retries, 0, &subscription(&retries, "*")), "payroll");
    assert_forbidden(&mut member, pull(&dead, 0, &subscription(&dead, "*")), "%DLQ%");
    assert_forbidden(&mut member, send(&dead, b"x"), "%DLQ%");
    assert_eq!(admin.read(&payroll, 0).len(), 1);
}

#[test]
fn a_transaction_is_shown_to_and_ended_by_only_its_topics_producers() {
    let broker =
        Guarded::start(&["--transaction-timeout=10ms", "--transaction-check-interval=20ms"]);
    let (mut payer, mut stranger) =
        (broker.client("payer", &["pub Topic:orders"]), broker.client("stranger", &[]));
    let claim = Heartbeat {
        client_id: "c".into(),
        producer_data_set: vec![ProducerData { group_name: "payers".into() }],
        ..Heartbeat::default()
    };
    stranger.call(calls::heartbeat(&claim)).success().unwrap();
    let (half, token) = store(&mut payer, &queue("orders", 0), HALF);
    // Each check goes to one of the two at random.
    for _ in 0..12 {
        let check = payer.receive_frame().unwrap();
        assert_eq!(Frame::parse(&check).unwrap().head.code, request::CHECK_TRANSACTION);
    }
    // A check-back ahead of this reply would fail the call.
    assert_forbidden(&mut stranger, calls::end_transaction("payers", half, token, true), "orders");
    assert_eq!(broker.admin().read(&queue("orders", 0), 0).len(), 0);
}

#[test]
fn a_heartbeat_may_name_the_groups_own_pop_retries_and_no_others() {
    let broker = Guarded::start(&[]);
    let mut member = broker.client("member", &["sub Topic:orders Group:tests"]);
    let naming = |topic: &str| {
        let subscription_data_set = vec![subscription(&queue(topic, 0), "*")];
        let consumer = ConsumerData {
            group_name: "tests".into(),
            subscription_data_set,
            ..Default::default()
        };
        Heartbeat { client_id: "c".into(), consumer_data_set: vec![consumer], ..Default::default() }
    };
    member.call(calls::heartbeat(&naming("%RETRY%tests_orders"))).success().unwrap();
    assert_forbidden(&mut member, calls::heartbeat(&naming("%RETRY%other_orders")), "other_orders");
}

#[test]
fn a_held_pull_gets_nothing_once_its_rule_is_gone() {
    let (broker, orders) = (Guarded::start(&[]), queue("orders", 0));
    broker.admin().send(&orders, b"first").unwrap();
    let mut reader = broker.client("reader", &["sub Topic:orders Group:tests"]);
    assert_eq!(reader.read(&orders, 0).len(), 1);
    let (hold, everything) = (Duration::from_secs(60), subscription(&orders, "*"));
    reader.post(calls::Pull { hold, ..pull(&orders, 1, &everything) }).unwrap();
    broker.manage("revoke reader Topic:orders");
    broker.admin().send(&orders, b"second").unwrap();
    assert_refused(reader.receive().unwrap().1.pulled(), reply::NO_PERMISSION, "orders");
}

#[test]
fn users_outlive_a_crash_and_their_secrets_show_nowhere() {
    let mut broker = Guarded::start(&[]);
    let secret = broker.user("alice", &["pub,sub Topic:orders", "sub Group:*"]);
    let acl =
        "accounts:\r\n- accessKey: bob\r\n  secretKey: 0011223344\r\n  defaultTopicPerm: PUB\r\n";
    fs::write(broker.file("plain_acl.yml"), format!("\u{feff}{acl}")).unwrap();
    broker.manage(&format!("import {}", broker.file("plain_acl.yml")));
    broker.admin().call(calls::put_topic("orders", 1)).success().unwrap();
    let mut shown = broker.server.log() + &broker.server.banner() + &broker.manage("list");
    assert!(shown.contains(r#"the user "admin" asks to create the user "alice""#));
    assert!(shown.contains(r#"the user "admin" asks to Create the topic "orders""#));
    for code in [request::PLAIN_ACCOUNTS, request::USERS, request::ACLS, request::BROKER_CONFIG] {
        let reply = broker.admin().call((code, |frame: FrameWriter| frame.end()));
        shown += str::from_utf8(reply.body().unwrap()).unwrap();
    }
    for secret in [&secret, &broker.admin_secret, "0011223344"] {
        assert!(!shown.contains(secret));
    }
    let stored = fs::read_dir(broker.server.data_dir()).unwrap().map(|it| it.unwrap().path());
    for path in stored.chain([broker.file("admin.secret").into()]) {
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }

    // Without its setting the administrator is gone, and the door stays locked.
    broker.server.kill();
    broker.server.flags.clear();
    broker.server.start();
    let (server, orders) = (&broker.server, queue("orders", 0));
    assert_forbidden(&mut broker.admin(), send(&orders, b"x"), "unknown");
    assert!(complaint(server, "send orders x").contains("--secret-file"));
    assert_eq!(server.client().signing("bob", "0011223344").send(&orders, b"from bob"), Ok(0));
    let alice = format!("--access-key alice --secret-file {}", broker.file("alice"));
    run(server, &format!("send orders x {alice}"));
    assert!(run(server, &format!("consume orders --count 2 {alice}")).contains("from bob"));
    assert!(complaint(server, &format!("user add eve {alice}")).contains("not an administrator"));
    assert!(complaint(server, "consume orders --count 1").contains("credentials"));
}

#[test]
fn the_first_user_locks_an_open_broker_unless_anonymous_clients_are_allowed() {
    let (mut server, orders) = (Server::new().started(), queue("orders", 0));
    assert_eq!(server.client().signing("any", "thing").send(&orders, b"x"), Ok(0));
    assert!(complaint(&server, "user add alice").contains("without an administrator"));
    let secret = run(&server, "user add root --admin");
    assert_forbidden(&mut server.client(), send(&orders, b"x"), "credentials");
    assert_eq!(server.client().signing("root", secret.trim()).send(&orders, b"x"), Ok(1));
    server.kill();

    let server = server.with(&["--allow-anonymous"]).started();
    assert_eq!(server.client().send(&orders, b"x"), Ok(2));
    assert_forbidden(&mut server.client().signing("root", "wrong"), send(&orders, b"x"), "wrong");
}

#[test]
fn java_clients_and_mqadmin_work_with_credentials_over_tls() {
    let is_java = |client: &_| !matches!(client, stock_clients::Client::Go);
    for client in stock_clients::Client::chosen().filter(is_java) {
        let (broker, home) =
            (Guarded::start(&["--require-tls", "--transaction-timeout=1s"]), scratch());
        let mut java = client.command(home.path());
        java.env("SUITE", "security").env("ADMIN_SECRET", &broker.admin_secret);
        java.env("NAMESRV_ADDR", broker.server.ports.name_server.to_string());
        let output = java.output().unwrap();
        assert!(output.status.success(), "{client}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
