//! What the outbox and the ledger share.

use std::path::Path;
use std::{env, process};

use gantry_client::{Client, Tokio};
use rusqlite::Connection;

/// Any error ends the program. It is safe to run again.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A client of the broker at `NAMESRV_ADDR`, or of the one on this machine.
pub fn connect() -> Result<Client> {
    Ok(Client::new::<Tokio>(&env::var("NAMESRV_ADDR").unwrap_or("127.0.0.1:9876".into()))?)
}

/// Opens a database whose commits are on disk when they return, and makes its tables.
pub fn open(path: impl AsRef<Path>, tables: &str) -> Result<Connection> {
    let database = Connection::open(path)?;
    database.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
    database.execute_batch(tables)?;
    Ok(database)
}

/// Dies on the spot if `CRASH_AT` names this step and this order, as in `sent:7`.
pub fn crash_point(step: &str, order: i64) {
    if env::var("CRASH_AT").is_ok_and(|at| at == format!("{step}:{order}")) {
        eprintln!("crashing at {step}:{order}");
        process::exit(9);
    }
}
