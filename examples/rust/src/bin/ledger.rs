//! An idempotent consumer: an event's name is stored together with its effect, so a repeat has none.

use std::time::Duration;

use gantry_client::Received;
use gantry_examples::{Result, connect, crash_point, open};
use rusqlite::Connection;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS handled (event TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS charges (order_id INTEGER NOT NULL, cents INTEGER NOT NULL);";

#[tokio::main]
async fn main() -> Result {
    let (mut database, client) = (open("ledger.db", TABLES)?, connect()?);
    // With one name, a restart takes its queues back at once and need not wait for their locks.
    let consumer = client.consumer("ledger").client_id("ledger-1").topic("orders").start().await?;
    let mut repeats = 0;
    loop {
        let Ok(Some(delivery)) =
            tokio::time::timeout(Duration::from_millis(200), consumer.recv()).await
        else {
            // A service would go on waiting.
            let progress = client.admin().progress("ledger", "orders").await?;
            if progress.iter().all(|queue| queue.lag() == 0) {
                break;
            }
            continue;
        };
        let Some((event, order, cents)) = parse(&delivery) else {
            delivery.dead_letter();
            continue;
        };
        repeats += u32::from(!charge(&mut database, event, order, cents)?);
        delivery.ack();
        crash_point("acknowledged", order);
    }
    consumer.close().await?;
    println!("every order is charged; {repeats} repeats were ignored");
    Ok(())
}

fn parse(message: &Received) -> Option<(&str, i64, i64)> {
    let (order, cents) = str::from_utf8(message.body()).ok()?.split_once(' ')?;
    Some((message.keys().next()?, order.parse().ok()?, cents.parse().ok()?))
}

/// Returns false if the event has had its effect before.
fn charge(database: &mut Connection, event: &str, order: i64, cents: i64) -> Result<bool> {
    let transaction = database.transaction()?;
    let is_new = transaction.execute("INSERT OR IGNORE INTO handled VALUES (?)", [event])? == 1;
    if is_new {
        crash_point("noted", order);
        transaction.execute("INSERT INTO charges VALUES (?, ?)", (order, cents))?;
    }
    transaction.commit()?;
    crash_point("charged", order);
    Ok(is_new)
}
