//! Stages what `tests/console/screens.js` then looks at and mends in Chromium.

use std::process::Command;

use gantry_core::client::calls;

use super::{MARKUP, broker, console, fail_all, send_with, subscribe};
use crate::harness::client::{pull, subscription};
use crate::harness::{Server, queue, root, scratch};

#[test]
fn every_screen_works_and_no_other_site_gets_in() {
    let (server, orders) = (broker().started(), queue("orders", 0));
    let (mut client, everything) = (server.client(), subscription(&orders, "*"));
    send_with(&mut client, &orders, &[("KEYS", "order-1"), ("note", MARKUP)], MARKUP.as_bytes());
    send_with(&mut client, &orders, &[("KEYS", "order-2")], br#"{"order":2,"total":"19.90"}"#);
    send_with(&mut client, &orders, &[("KEYS", "order-3")], b"\xff\x00binary");
    fail_all(&server, "billing", &orders);
    subscribe(&server, "shipping", everything.clone());
    client.call(calls::lock("shipping", "tester", &orders)).locked().unwrap();
    client
        .call(calls::Pull { group: "shipping", ..pull(&orders, 0, &everything) })
        .pulled()
        .unwrap();
    send_with(&mut client, &orders, &[("KEYS", "order-4"), ("TIMER_DELAY_SEC", "3600")], b"remind");
    send_with(
        &mut client,
        &orders,
        &[("KEYS", "order-5"), ("TRAN_MSG", "true"), ("PGROUP", "checkout")],
        b"half",
    );

    let home = scratch();
    let secret = home.path().join("admin.secret");
    let guarded = Server::new()
        .with(&["--threads=1", &format!("--admin-secret-file={}", secret.display())])
        .started();
    let mut node = Command::new("node");
    node.arg("screens.js").current_dir(root().join("tests/console")).env("SECRET_FILE", secret);
    node.env("CONSOLE", console(&server).to_string())
        .env("GUARDED_CONSOLE", console(&guarded).to_string());
    let output = node.env("SCREENSHOTS", root().join("target/screenshots")).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}
