//! Many tasks share a producer, and a handler works on eight messages at once.

use std::sync::atomic::{AtomicU32, Ordering};

use gantry_client::{Embedded, Failure, Message, Tokio};

const ORDERS: u32 = 20;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Embedded::start::<Tokio>()?;
    let client = broker.client();

    let (producer, mut sends) = (client.producer().start()?, tokio::task::JoinSet::new());
    for order in 1..=ORDERS {
        let producer = producer.clone();
        sends.spawn(async move { producer.send("orders", Message::new(order.to_string())).await });
    }
    for sent in sends.join_all().await {
        sent?;
    }

    let consumer = client.consumer("billing").topic("orders").start().await?;
    let billing = tokio::spawn(async move {
        let (consumer, billed) = (&consumer, &AtomicU32::new(0));
        let bill = |message: gantry_client::Received| async move {
            let order = str::from_utf8(message.body()).map_err(Failure::dead_letter)?;
            println!("billed order {order}");
            if billed.fetch_add(1, Ordering::Relaxed) + 1 == ORDERS {
                consumer.stop();
            }
            Ok(())
        };
        consumer.run(8, bill).await
    });
    Ok(billing.await??)
}
