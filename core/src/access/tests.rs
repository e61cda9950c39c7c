use bytes::BytesMut;

use super::Action::{Delete, Get, Pub, Sub};
use super::Resource::{Cluster, Group, Topic};
use super::plain::PlainAccount;
use super::*;
use crate::wire::{Encoding, Frame, FrameWriter, Head, Language};

/// Each rule is written as `+Pub,Sub Topic:orders` or `-All * 10.0.0.0/8`.
fn account(rules: &[&str]) -> Account {
    let rule = |text: &&str| {
        let mut words = text[1..].split(' ');
        Rule {
            denies: text.starts_with('-'),
            actions: words.next().unwrap().parse().unwrap(),
            pattern: words.next().unwrap().parse().unwrap(),
            sources: words.map(|word| parse_source(word).unwrap()).collect(),
        }
    };
    let rules = rules.iter().map(rule).collect();
    Account { name: "alice".into(), is_admin: false, is_enabled: true, rules }
}

fn allows(account: &Account, action: Action, resource: Resource) -> bool {
    account.allows(action, resource, "Main", [10, 1, 2, 3].into())
}

#[test]
fn the_narrowest_rule_decides_and_a_denial_wins_a_tie() {
    let alice = account(&[
        "+All *",
        "-Pub Topic:*",
        "+Pub Topic:or*",
        "-Pub Topic:orders*",
        "+Pub Topic:orders",
        "+Sub Group:g",
        "-Sub Group:g",
        "-All Topic:near 10.0.0.0/8",
        "-All Topic:far 192.0.2.1",
        "-All Cluster:Other",
    ]);
    for (action, resource, expected) in [
        (Pub, Topic("audit"), false),
        (Sub, Topic("audit"), true),
        (Pub, Topic("origin"), true),
        (Pub, Topic("orders-eu"), false),
        (Pub, Topic("orders"), true),
        (Sub, Group("g"), false),
        (Sub, Topic("near"), false),
        (Sub, Topic("far"), true),
        (Get, Cluster, true),
    ] {
        assert_eq!(allows(&alice, action, resource), expected, "{action} on {resource}");
    }
}

#[test]
fn using_something_lets_one_look_at_it_and_no_more() {
    let alice = account(&["+Pub Topic:orders"]);
    assert!(allows(&alice, Get, Topic("orders")));
    assert!(!allows(&alice, Sub, Topic("orders")) && !allows(&alice, Delete, Topic("orders")));
    assert!(!allows(&alice, Get, Group("orders")) && !allows(&alice, Get, Cluster));
}

#[test]
fn a_groups_topics_are_not_opened_by_a_wildcard_alone() {
    let reads = |rules: &[&str]| {
        ["%RETRY%g", "%DLQ%g"].map(|topic| allows(&account(rules), Sub, Topic(topic)))
    };
    assert_eq!(reads(&["+All Topic:*"]), [false, false]);
    assert_eq!(reads(&["+Sub Group:*"]), [true, false]);
    assert_eq!(reads(&["+Sub Group:g", "+Sub Topic:*"]), [true, true]);
    assert_eq!(reads(&["+Sub Topic:%DLQ%*"]), [false, true]);
    assert_eq!(reads(&["+All *", "-Sub Topic:%DLQ%g"]), [true, false]);
}

#[test]
fn a_plain_entry_takes_the_place_of_the_default() {
    let plain = PlainAccount {
        access_key: "alice".into(),
        secret_key: Some("12345678".into()),
        admin: Some(false),
        default_topic_perm: Some("PUB|SUB".into()),
        topic_perms: Some(vec!["a=DENY".into(), " b = SUB".into()]),
        ..PlainAccount::default()
    };
    let access = Access { allow_anonymous: true, ..Access::default() };
    let changes = changes_for(&[plain.to_edit().unwrap()], &Users::new(), &access).unwrap();
    let alice = &changes[0].1.as_ref().unwrap().account;
    let uses = |topic| [Pub, Sub].map(|action| allows(alice, action, Topic(topic)));
    assert_eq!(["a", "b", "c"].map(uses), [[false, false], [false, true], [true, true]]);
    assert!(!allows(alice, Sub, Group("g")));
    assert_eq!(PlainAccount::of(alice).topic_perms.unwrap(), ["a=DENY", "b=SUB"]);
}

#[test]
fn no_edit_leaves_the_broker_without_an_administrator() {
    let add = |name, is_admin| UserEdit {
        secret: Some("12345678".into()),
        is_admin: Some(is_admin),
        ..UserEdit::new(Intent::Create, name)
    };
    let (access, mut users) = (Access::default(), Users::new());
    changes_for(&[add("alice", false)], &users, &access).unwrap_err();
    let changes = changes_for(&[add("alice", false), add("root", true)], &users, &access).unwrap();
    assert_eq!(&*changes[0].0, "root");
    assert!(!format!("{changes:?} {}", add("alice", false)).contains("12345678"));
    users.extend(changes.into_iter().map(|(name, user)| (name, user.unwrap())));
    assert!(changes_for(&[add("alice", false)], &users, &access).unwrap().is_empty());
    changes_for(&[add("alice", true)], &users, &access).unwrap_err();
    changes_for(&[UserEdit::new(Intent::Delete, "root")], &users, &access).unwrap_err();
}

/// The expected signatures are from `openssl dgst -sha1 -hmac 12345678`.
#[test]
fn each_remoting_dialect_is_understood() {
    let signature = "eNw+lvqgCg5tsaz66GkH+TNeYJs=";
    for (language, version, unsigned, is_proven) in [
        (Language::Java, 515, "__ZONE_NAME", true),
        (Language::Java, 399, "_UNIQUE_KEY_QUERY", true),
        (Language::Java, 407, "_UNIQUE_KEY_QUERY", false),
        (Language::Go, 317, "SecurityToken", true),
        (Language::Java, 515, "SecurityToken", false),
        (Language::Cpp, 63, "extra", false),
    ] {
        let header = format!(
            r#"{{"code":10,"language":"{}","version":{version},"extFields":{{"topic":"t","queueId":3,
            "OnsChannel":"ALIYUN","properties":"K\u0001v\u0002","{unsigned}":"x","AccessKey":"alice",
            "Signature":"{}"}}}}"#,
            <&str>::from(language),
            signature.replace('/', "\\/"),
        );
        let prefix = [header.len() as u32 + 8, header.len() as u32].map(u32::to_be_bytes).concat();
        let bytes = [&prefix, header.as_bytes(), b"body"].concat();
        let frame = Frame::parse(&bytes).unwrap();
        let claim = Claim::remoting(&frame);
        assert_eq!(claim.is_proven_by(Some(&"12345678".into())), is_proven, "{header}");
        assert!(!claim.is_proven_by(Some(&"12345679".into())) && !claim.is_proven_by(None));
    }
}

#[test]
fn a_signature_covers_the_fields_and_the_body() {
    let credentials = Credentials { user: "alice".into(), secret: "12345678".into() };
    for encoding in [Encoding::Json, Encoding::Binary] {
        let (mut plain, mut signed) = (BytesMut::new(), BytesMut::new());
        let head = Head { encoding, ..Head::request(10, 1) };
        FrameWriter::new(&mut plain, head).text("topic", "\"orders\u{1}").end_with(b"body");
        credentials.sign(&plain, &mut signed);
        let is_proven = |bytes: &[u8]| {
            let frame = Frame::parse(bytes).unwrap();
            Claim::remoting(&frame).is_proven_by(Some(&credentials.secret))
        };
        assert!(is_proven(&signed));
        for word in ["orders", "body", "alice"] {
            let mut changed = signed.clone();
            changed[memchr::memmem::find(&signed, word.as_bytes()).unwrap()] ^= 2;
            assert!(!is_proven(&changed), "{word}");
        }
    }
}

#[test]
fn each_grpc_dialect_is_understood() {
    let (time, signature) = ("20270102T030405Z", "1682cf9db6d0dcda96fbf7ede0d839842b227ed1");
    let proven = |credential: &str, signature: &str, time: &str| {
        let header = format!(
            "MQv2-HMAC-SHA1 Credential={credential}, SignedHeaders=x-mq-date-time, Signature={signature}"
        );
        let claim = Claim::grpc(Some(header.as_bytes()), Some(time.as_bytes()));
        claim.user() == Some("alice") && claim.is_proven_by(Some(&"12345678".into()))
    };
    assert!(proven("alice", signature, time));
    assert!(proven("alice//Rocketmq", &signature.to_uppercase(), time));
    assert!(!proven("alice", signature, "20270102T030406Z"));
    assert!(!proven("alice", &signature[..38], time) && !proven("alice", "", time));
    assert!(!proven("", signature, time));
    // What a remoting request for the topic `orders` is signed with.
    assert!(!proven("alice", "b7db48ca522c312bbc654f94d0556400cc2725f4", "aliceorders"));
}
