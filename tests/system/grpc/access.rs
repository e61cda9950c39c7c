//! Every call, by whoever may not make it.

use std::time::Duration;

use gantry_core::grpc::framed;
use gantry_core::grpc::schema::*;
use gantry_core::wire::FrameWriter;
use gantry_core::wire::body::to_json;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::bare::*;
use crate::harness::Server;

const SECRET: &str = "secret-for-tests";
const DATE_TIME: &str = "20270102T150405Z";

/// The HMAC-SHA1 of the one under the other.
const SIGNATURE: &str = "288f9f988fead12b7bd97fd8315809427909e31d";

const PUBLISH: (&str, &str) = ("Topic:t", "Pub");
const SUBSCRIBE: (&str, &str) = ("Topic:t", "Sub");
const JOIN: (&str, &str) = ("Group:tests", "Sub");

/// Things to act on.
struct Targets {
    received: Message,
    half: SendResult,
    timer: SendResult,
}

/// A sound request for a call, and the permissions of which it needs each.
fn table(rpc: Rpc, targets: &Targets) -> (Vec<u8>, &'static [(&'static str, &'static str)]) {
    let (topic, group) = (Resource::from("t"), Resource::from(GROUP));
    let consuming = &[SUBSCRIBE, JOIN];
    match rpc {
        Rpc::QueryRoute => (framed(&QueryRouteRequest { topic, ..Default::default() }), &[PUBLISH]),
        Rpc::QueryAssignment => {
            (framed(&QueryAssignmentRequest { topic, group, ..Default::default() }), consuming)
        }
        Rpc::Heartbeat => {
            let client_type = ClientType::SimpleConsumer as i32;
            (framed(&HeartbeatRequest { group, client_type }), &[JOIN])
        }
        Rpc::NotifyClientTermination => (framed(&TerminationRequest { group }), &[JOIN]),
        Rpc::SendMessage => {
            (framed(&SendRequest { messages: vec![message("t", "new")] }), &[PUBLISH])
        }
        Rpc::ReceiveMessage => (framed(&receive("t")), consuming),
        Rpc::AckMessage => (framed(&ack(&targets.received)), consuming),
        Rpc::ChangeInvisibleDuration => {
            (framed(&change(&targets.received, Duration::ZERO)), consuming)
        }
        Rpc::ForwardMessageToDeadLetterQueue => {
            let receipt_handle = handle(&targets.received);
            (framed(&ForwardRequest { topic, group, receipt_handle }), consuming)
        }
        Rpc::EndTransaction => {
            let transaction_id = targets.half.transaction_id.clone();
            (
                framed(&EndTransactionRequest { topic, transaction_id, resolution: COMMIT }),
                &[PUBLISH],
            )
        }
        Rpc::RecallMessage => {
            let recall_handle = targets.timer.recall_handle.clone();
            (framed(&RecallRequest { topic, recall_handle }), &[PUBLISH])
        }
        Rpc::SyncLiteSubscription => {
            (framed(&LiteSubscriptionRequest { topic, group, ..Default::default() }), consuming)
        }
        Rpc::Telemetry => {
            let subscriptions = vec![SubscriptionEntry { topic, ..Default::default() }];
            let subscription = Some(Subscription { group, subscriptions, ..Default::default() });
            let settings = Settings { subscription, ..Default::default() };
            (introduction(ClientType::SimpleConsumer, settings), consuming)
        }
    }
}

fn introduction(kind: ClientType, settings: Settings) -> Vec<u8> {
    let settings = Some(Settings { client_type: Some(kind as i32), ..settings });
    framed(&TelemetryCommand { settings, ..Default::default() })
}

/// By `mqadmin`'s requests, while strangers may still administer.
fn add_user(server: &Server, name: &str, allowed: &[(&str, &str)]) {
    let subject = format!("User:{name}");
    let entry = |(resource, action): &(_, _)| json!({ "resource": resource, "actions": [action], "decision": "Allow" });
    let entries: Vec<Value> = allowed
        .iter()
        .chain(&[("Topic:other", "Pub"), ("Topic:other", "Sub")])
        .map(entry)
        .collect();
    let acl =
        json!({ "subject": subject, "policies": [{ "policyType": "Custom", "entries": entries }] });
    for (code, body) in [(3001, json!({ "username": name, "password": SECRET })), (3006, acl)] {
        let write = |frame: FrameWriter| {
            frame.text("username", name).text("subject", &subject).end_with(&to_json(&body));
        };
        server.client().call((code, write)).success().unwrap();
    }
}

fn signed(server: &Server, user: &str, signature: &str) -> Bare {
    let mut bare = Bare::connect(server.ports.grpc);
    let proof = format!(
        "MQv2-HMAC-SHA1 Credential={user}, SignedHeaders=x-mq-date-time, Signature={signature}"
    );
    bare.client.set_header("authorization", &proof);
    bare.client.set_header("x-mq-date-time", DATE_TIME);
    bare
}

/// The status in the first message of the reply.
fn attempt(mut bare: Bare, rpc: Rpc, request: &[u8]) -> Status {
    let stream = bare.client.open(&rpc.to_string()).unwrap();
    bare.client.write(stream, request.into(), rpc != Rpc::Telemetry);
    prost::Message::decode(bare.next_message(stream)).map(|it: StatusReply| it.status).unwrap()
}

#[test]
fn every_call_refuses_whoever_lacks_a_permission_that_it_needs() {
    let mut server = Server::new().with(&["--allow-anonymous"]).started();
    let all = [PUBLISH, SUBSCRIBE, JOIN];
    add_user(&server, "owner", &all);
    add_user(&server, "outsider", &[JOIN]);
    for lacking in all {
        let rest: Vec<_> = all.into_iter().filter(|it| *it != lacking).collect();
        add_user(&server, &user_without(lacking), &rest);
    }
    server.kill();
    server.flags.clear();
    server.start();

    let mut owner = signed(&server, "owner", SIGNATURE);
    let (mut half, mut timer) = (message("t", "half"), message("t", "timer"));
    half.system_properties.message_type = MessageType::Transaction as i32;
    let in_an_hour = std::time::UNIX_EPOCH.elapsed().unwrap() + Duration::from_hours(1);
    timer.system_properties.delivery_timestamp = Some(in_an_hour.into());
    let (half, timer, _) = (owner.send(half), owner.send(timer), owner.send(message("t", "out")));
    let targets = Targets { received: owner.receive(&receive("t")).remove(0), half, timer };
    owner.send(message("t", "unread"));
    owner.send(message("other", "1"));

    for rpc in Rpc::iter() {
        let (request, needs) = table(rpc, &targets);
        let refuses = |bare, cause| assert_status(attempt(bare, rpc, &request), 40100, cause);
        refuses(Bare::connect(server.ports.grpc), "needs credentials");
        refuses(signed(&server, "owner", &"0".repeat(40)), "the secret is wrong");
        refuses(signed(&server, "nobody", SIGNATURE), "the secret is wrong");
        for need in needs {
            // Either permission on a topic shows its route.
            let user = if rpc == Rpc::QueryRoute { "outsider".into() } else { user_without(*need) };
            refuses(signed(&server, &user, SIGNATURE), "lacks");
        }
    }

    // Nor does it help to name a topic of one's own beside the handle of another.
    let (mut outsider, topic) = (signed(&server, "outsider", SIGNATURE), Resource::from("other"));
    let request = AckRequest { topic: topic.clone(), ..ack(&targets.received) };
    assert_status(outsider.status(Rpc::AckMessage, &request), 40013, "");
    let request =
        RecallRequest { topic: topic.clone(), recall_handle: targets.timer.recall_handle.clone() };
    assert_status(outsider.status(Rpc::RecallMessage, &request), 40000, "");
    let transaction_id = targets.half.transaction_id.clone();
    let request = EndTransactionRequest { topic, transaction_id, resolution: COMMIT };
    assert_status(outsider.status(Rpc::EndTransaction, &request), 40008, "");
    let request = SendRequest { messages: vec![message("other", "1"), message("t", "2")] };
    assert_status(outsider.status(Rpc::SendMessage, &request), 40100, "lacks");
    assert_status(outsider.status(Rpc::ReceiveMessage, &receive("%DLQ%theirs")), 40100, "lacks");

    // Nothing has changed, and each request was one that its owner can make.
    assert_eq!(deliveries(&owner.receive(&receive("t"))), [("unread", 1)]);
    assert!(owner.receive(&receive("t")).is_empty());
    let renewed: ChangeInvisibleReply = owner
        .call(Rpc::ChangeInvisibleDuration, &change(&targets.received, Duration::from_hours(1)));
    assert_status(renewed.status, code::OK, "");
    let mut targets = targets;
    targets.received.system_properties.receipt_handle = Some(renewed.receipt_handle);
    for rpc in Rpc::iter().filter(|rpc| *rpc != Rpc::ChangeInvisibleDuration) {
        let status = attempt(signed(&server, "owner", SIGNATURE), rpc, &table(rpc, &targets).0);
        assert_eq!(status.code, code::OK, "{rpc}: {status:?}");
    }
}

fn user_without((resource, action): (&str, &str)) -> String {
    format!("no-{action}-{}", resource.replace(':', "-"))
}

#[test]
fn a_check_back_goes_only_to_a_producer_that_may_send_to_its_topic() {
    let flags =
        ["--allow-anonymous", "--transaction-timeout=10ms", "--transaction-check-interval=10ms"];
    let server = Server::new().with(&flags).started();
    add_user(&server, "owner", &[PUBLISH]);
    add_user(&server, "outsider", &[]);
    let [(mut outsider, overheard), (mut owner, checks)] = ["outsider", "owner"].map(|user| {
        let mut bare = signed(&server, user, SIGNATURE);
        let publishing = Some(Publishing { topics: vec!["t".into()], ..Default::default() });
        let stream = bare.client.open("Telemetry").unwrap();
        let settings = Settings { publishing, ..Default::default() };
        bare.client.write(stream, introduction(ClientType::Producer, settings), false);
        bare.next_message(stream);
        (bare, stream)
    });
    let mut half = message("t", "half");
    half.system_properties.message_type = MessageType::Transaction as i32;
    let sent = owner.send(half);
    for _ in 0..15 {
        let command: TelemetryCommand = prost::Message::decode(owner.next_message(checks)).unwrap();
        assert_eq!(
            command.recover_orphaned_transaction.unwrap().transaction_id,
            sent.transaction_id
        );
    }
    outsider.sync();
    assert_eq!(outsider.client.take_message(overheard), None);
}

#[test]
fn a_groups_retry_topic_is_closed_to_its_members() {
    let server = Server::new().with(&["--allow-anonymous"]).started();
    add_user(&server, "member", &[JOIN]);
    let forged = framed(&SendRequest { messages: vec![message("%RETRY%tests", "new")] });
    let requests =
        [(Rpc::ReceiveMessage, framed(&receive("%RETRY%tests"))), (Rpc::SendMessage, forged)];
    for (rpc, request) in requests {
        let status = attempt(signed(&server, "member", SIGNATURE), rpc, &request);
        assert_eq!(status.code, code::UNAUTHORIZED);
        assert!(status.message.contains("not an administrator"), "{status:?}");
    }
}
