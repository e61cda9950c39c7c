//! The steps of one order, sent by its key and read as a stream.

use gantry_client::{Embedded, Message, Smol};
use smol::stream::StreamExt;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Embedded::start::<Smol>()?;
    let client = broker.client();
    smol::block_on(async {
        let producer = client.producer().start()?;
        for step in ["placed", "paid", "shipped"] {
            producer.send_ordered("orders", "order-42", Message::new(step)).await?;
        }

        let mut consumer = client.consumer("tracking").topic("orders").ordered().start().await?;
        let mut steps = (&mut consumer).take(3);
        while let Some(delivery) = steps.next().await {
            println!("order 42 is {}", delivery.body().escape_ascii());
            delivery.ack();
        }
        Ok(consumer.close().await?)
    })
}
