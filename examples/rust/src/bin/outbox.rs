//! A transactional outbox: an order and its event are stored together, and the event is sent later.
//!
//! A crash can make an event go out twice, but never lose one or invent one. `ledger` shows how a
//! consumer makes that exactly once.

use gantry_client::{Message, Producer};
use gantry_examples::{Result, connect, crash_point, open};
use rusqlite::Connection;

const ORDERS: i64 = 50;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, cents INTEGER NOT NULL);
    -- AUTOINCREMENT never gives a deleted row's id out again, so it can name the event.
    CREATE TABLE IF NOT EXISTS outbox (
        event INTEGER PRIMARY KEY AUTOINCREMENT, order_id INTEGER NOT NULL, body TEXT NOT NULL
    );";

#[tokio::main]
async fn main() -> Result {
    let (mut database, producer) = (open("shop.db", TABLES)?, connect()?.producer().start()?);
    for order in 1..=ORDERS {
        place(&mut database, order, 100 * order)?;
        relay(&database, &producer).await?;
    }
    println!("{ORDERS} orders are placed, and their events are sent");
    Ok(())
}

fn place(database: &mut Connection, order: i64, cents: i64) -> Result {
    let transaction = database.transaction()?;
    if transaction.execute("INSERT OR IGNORE INTO orders VALUES (?, ?)", (order, cents))? == 1 {
        crash_point("inserted", order);
        let event = (order, format!("{order} {cents}"));
        transaction.execute("INSERT INTO outbox (order_id, body) VALUES (?, ?)", event)?;
    }
    transaction.commit()?;
    crash_point("placed", order);
    Ok(())
}

/// Sends what is in the outbox, oldest first. A row goes only once the broker has its event.
async fn relay(database: &Connection, producer: &Producer) -> Result {
    let mut query = database.prepare("SELECT event, order_id, body FROM outbox ORDER BY event")?;
    let rows = query.query_map((), |row| <(i64, i64, String)>::try_from(row))?;
    for (event, order, body) in rows.collect::<rusqlite::Result<Vec<_>>>()? {
        // Sending again gives a new message id, so the event needs a name of its own.
        let message = Message::new(body).with_key(&format!("shop-{event}"));
        producer.send_ordered("orders", &order.to_string(), message).await?;
        crash_point("sent", order);
        database.execute("DELETE FROM outbox WHERE event = ?", [event])?;
    }
    Ok(())
}
