//! The HTTP port: who may use it, and where it is.

use std::fs;
use std::net::TcpListener;
use std::process::Output;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{assert_fails, broker, command, console, json, printed, request, send_with};
use crate::harness::{Server, if_permitted, on_every_engine, queue, scratch};

const JSON: &str = "Content-Type: application/json";

#[test]
fn every_runtime_serves_it_on_a_port_that_the_name_server_tells() {
    for server in on_every_engine().map(Server::started).collect::<Vec<_>>() {
        assert_eq!(server.client().send(&queue("orders", 0), b"one"), Ok(0));
        assert_eq!(json(&server, "topic show orders")["messages"], 1);
        assert_eq!(
            ["GET /healthz", "GET /readyz"].map(|line| request(&server, line, &[], "").0),
            [200; 2]
        );
    }
}

#[test]
fn the_usual_port_is_taken_only_beside_the_usual_name_server() {
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = occupant.local_addr().unwrap().port();
    Server::new()
        .with(&[&format!("--http-port={port}")])
        .assert_start_fails(&["console", "in use"]);

    let Some(isolated) = if_permitted(&["unshare", "--map-root-user", "--net"]) else { return };
    // The second of each pair is started beside the first, in a network of their own.
    let script = r#"
        serve() { "$GANTRY" serve --threads 1 --data-dir "$1" "${@:2}" > "$1.out" 2>&1 & pids="$pids $!"
                  until grep -qE '^(Ready|error)' "$1.out"; do sleep 0.05; done; grep -E '://|error' "$1.out"; }
        serve a $1; serve b $2; kill $pids; wait"#;
    let ports = |first: &str, second: &str| {
        let (home, mut command) = (scratch(), std::process::Command::new(&isolated[0]));
        command.args(&isolated[1..]).args([
            "bash",
            "-c",
            &format!("ip link set lo up; {script}"),
            "-",
            first,
            second,
        ]);
        let output = command
            .current_dir(home.path())
            .env("GANTRY", env!("CARGO_BIN_EXE_gantry"))
            .output()
            .unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        assert_eq!(text.matches("http://").count(), 2, "{text}");
        text.lines().map(|line| line.ends_with(":9877")).collect::<Vec<_>>()
    };
    assert_eq!(ports("--namesrv-port=19876 --broker-port=20911", ""), [false, true]);
    assert_eq!(ports("--namesrv-port=9877 --broker-port=0", ""), [false, false]);
}

#[test]
fn other_sites_and_malformed_requests_are_refused() {
    let server = broker().with(&["--http-hosts=mq.example.com"]).started();
    let create = |headers: &[&str], body| request(&server, "POST /api/v1/topics", headers, body);
    let orders = r#"{"name":"orders"}"#;
    for (headers, body, status, words) in [
        (&[JSON, "Origin: http://127.0.0.1:1"][..], orders, 403, "other sites"),
        (&[JSON, "Sec-Fetch-Site: cross-site"], orders, 403, "other sites"),
        (&[JSON, "Host: rebound.test", "Origin: http://rebound.test"], orders, 403, "--http-hosts"),
        (&["Content-Type: text/plain"], orders, 400, "application/json"),
        (&[JSON], r#"{"name":"orders","queus":2}"#, 400, "queues"),
        (&[JSON], r#"{"name":"#, 400, "EOF"),
        (&[JSON, "Authorization: Bearer x"], orders, 401, "Basic"),
    ] {
        let (given, response) = create(headers, body);
        assert!(given == status && response.contains(words), "{headers:?} {body}: {response}");
    }
    assert_eq!(json(&server, "topic list")["items"], serde_json::json!([]));
    assert_eq!(create(&[JSON, "Host: MQ.example.com:443"], orders).0, 200);
    for (line, status) in [
        ("GET /api/v1/topics?limit=0", 400),
        ("GET /api/v1/topics?limit=100000", 400),
        ("GET /api/v1/topics/orders/messages?queue=9", 400),
        ("GET /api/v1/timers?cursor=x", 400),
        ("GET /api/v1/messages/18446744073709551615", 404),
        ("GET /api/v1/messages/4097", 404),
        ("GET /api/v1/trace?key=%E8%AE%A2%E5%8D%95aaaaaaaaaaaaaaaaaaaaaaa%E8%AE%A2", 200),
        ("GET /../Cargo.toml", 404),
    ] {
        assert_eq!(request(&server, line, &[], "").0, status, "{line}");
    }
}

#[test]
fn every_route_obeys_the_users() {
    let home = scratch();
    let secret = home.path().join("admin.secret");
    let mut server = broker().started();
    send_with(
        &mut server.client(),
        &queue("orders", 0),
        &[("KEYS", "k"), ("TIMER_DELAY_SEC", "600")],
        b"x",
    );
    printed(&server, "group create billing");
    let locator = json(&server, "timer list")["items"][0]["locator"].as_str().unwrap().to_owned();
    server.kill();
    let server = server.with(&[&format!("--admin-secret-file={}", secret.display())]).started();
    let as_admin =
        |line: &str| printed(&server, &format!("{line} --secret-file {}", secret.display()));
    let basic =
        |pair: String| format!("Authorization: Basic {}", BASE64_STANDARD.encode(pair.trim()));
    let nobody = basic(format!("nobody:{}", as_admin("user add nobody")));
    let admin = basic(format!("admin:{}", fs::read_to_string(&secret).unwrap()));

    // Each row of the table in the manual, with a body that is well formed.
    let manual = include_str!("../../../docs/api.md");
    let routes = manual
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split_once('`')?.0.split_once(" /"));
    let routes: Vec<_> = routes.filter(|(_, path)| !path.ends_with('z')).collect();
    assert!(routes.len() > 25);
    for (method, path) in routes {
        let body = match path.rsplit('/').next().unwrap() {
            _ if method != "POST" => "{}",
            "reset" => r#"{"topic":"orders","to":"end"}"#,
            "unblock" => r#"{"topic":"orders","queue":0}"#,
            "redrive" | "discard" => r#"{"before":1}"#,
            "{locator}" => r#"{"decision":"commit"}"#,
            _ => r#"{"name":"new"}"#,
        };
        let path = path
            .replace("{topic}", "orders")
            .replace("{group}", "billing")
            .replace("{locator}", &locator);
        let prefix = if path == "metrics" { "" } else { "/api/v1" };
        let line = format!("{method} {prefix}/{}", path.replace("trace", "trace?key=k"));
        let status = |headers: &[&str]| request(&server, &line, headers, body).0;
        assert_eq!(
            [status(&[JSON]), status(&[JSON, &basic("admin:wrong".into())])],
            [401; 2],
            "{line}"
        );
        assert_eq!(status(&[JSON, &nobody]), 403, "{line}");
        assert!(method != "GET" || status(&[JSON, &admin]) == 200, "{line}");
    }

    // Seeing that there are messages is not reading them.
    as_admin("user allow nobody get,list *");
    for (line, status) in [
        ("topics/orders", 200),
        ("timers", 200),
        ("trace?key=k", 200),
        ("topics/orders/messages", 403),
    ] {
        let (given, response) = request(&server, &format!("GET /api/v1/{line}"), &[&nobody], "");
        assert!(given == status && !response.contains("\"body\""), "{line}: {response}");
    }
    assert_fails(&server, "topic list", 4, "--access-key");
    assert!(as_admin("timer list").contains(&locator));
}

#[test]
fn where_tls_is_required_only_probes_get_through_without() {
    let server = broker().with(&["--require-tls"]).started();
    assert_eq!(request(&server, "GET /metrics", &[], "").0, 403);
    assert_eq!(request(&server, "GET /readyz", &[], "").0, 200);
    assert_fails(&server, &format!("topic list --http {}", console(&server)), 4, "HTTPS");
    let Output { status, stdout, .. } = command(&server, "doctor --tls-insecure").output().unwrap();
    assert_eq!((status.code(), &stdout[..]), (Some(0), &b"No problems found.\n"[..]));
}

#[test]
fn the_log_can_be_json() {
    let server = broker().with(&["--log-format=json"]).started();
    assert_fails(&server, "topic create 'a\nb\x1b'", 1, "letters");
    let log = server.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let audit = lines.iter().find(|line| line["target"] == "audit").unwrap();
    assert_eq!([&audit["level"], &audit["from"]], ["INFO", "127.0.0.1"]);
    assert!(
        audit["message"].as_str().unwrap().ends_with(r#"create the topic "a\nb\u{1b}""#),
        "{audit}"
    );
}
