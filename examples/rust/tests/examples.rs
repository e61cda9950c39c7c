//! Runs each example, and crashes the outbox and the ledger at every step.

use std::process::Command;

use gantry_client::{Embedded, Tokio};
use rusqlite::Connection;

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_runtime_has_a_program_that_works() {
    assert_eq!(output(&mut Command::new(env!("CARGO_BIN_EXE_on-tokio"))).lines().count(), 20);
    let steps = output(&mut Command::new(env!("CARGO_BIN_EXE_on-smol")));
    assert_eq!(steps, "order 42 is placed\norder 42 is paid\norder 42 is shipped\n");
    #[cfg(target_os = "linux")]
    assert_eq!(output(&mut Command::new(env!("CARGO_BIN_EXE_on-glommio"))), "tea costs 3.50\n");
}

#[test]
fn every_order_is_charged_once_whatever_crashes() {
    let (broker, home) = (Embedded::start::<Tokio>().unwrap(), tempfile::tempdir().unwrap());
    let run_through = |program: &str, crashes: &[&str]| {
        let mut command = Command::new(program);
        command.current_dir(&home).env("NAMESRV_ADDR", broker.name_server().to_string());
        for crash in crashes {
            let status = command.env("CRASH_AT", crash).output().unwrap().status;
            assert_eq!(status.code(), Some(9), "it did not reach {crash}");
        }
        output(command.env_remove("CRASH_AT"))
    };
    run_through(env!("CARGO_BIN_EXE_outbox"), &["inserted:3", "placed:5", "sent:9", "sent:9"]);
    // These orders share a queue, so each run gets further than the last.
    let said =
        run_through(env!("CARGO_BIN_EXE_ledger"), &["noted:1", "charged:5", "acknowledged:9"]);
    assert!(!said.contains("; 0 repeats"), "{said}");

    let rows = |file: &str, query: &str| -> Vec<(i64, i64)> {
        let database = Connection::open(home.path().join(file)).unwrap();
        let mut query = database.prepare(query).unwrap();
        query.query_map((), |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    };
    let orders = rows("shop.db", "SELECT id, cents FROM orders ORDER BY id");
    assert_eq!(orders.len(), 50);
    assert_eq!(rows("ledger.db", "SELECT order_id, cents FROM charges ORDER BY order_id"), orders);
}
