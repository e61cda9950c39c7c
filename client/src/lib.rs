//! A client for Gantry and for Apache RocketMQ, and a broker to embed.
//!
//! Turn on the feature of your runtime, `tokio`, `smol` or `glommio`, and name it once, to
//! [`Client::new`]. Every future here is safe to cancel.
//!
//! ```
//! # use gantry_client::{Embedded, Message, Tokio};
//! # gantry_client::block_on(async {
//! let broker = Embedded::start::<Tokio>()?;
//! let client = broker.client(); // or Client::new::<Tokio>("127.0.0.1:9876")?
//!
//! let producer = client.producer().start()?;
//! producer.send("orders", Message::new("order 1 is paid")).await?;
//!
//! let consumer = client.consumer("billing").topic("orders").start().await?;
//! let delivery = consumer.recv().await.expect("it has not been stopped");
//! assert_eq!(delivery.body(), b"order 1 is paid");
//! delivery.ack();
//! consumer.close().await?;
//! # Ok::<_, Box<dyn std::error::Error>>(()) }).unwrap();
//! ```

mod admin;
mod client;
mod consumer;
mod embedded;
mod namespace;
mod producer;
mod received;
mod runtime;
mod security;
mod spans;
mod task;
mod wires;

use std::hash::{BuildHasher, RandomState};

pub use admin::{Admin, QueueProgress};
pub use client::Client;
pub use consumer::{Consumer, ConsumerBuilder, Delivery, Failure};
pub use embedded::Embedded;
pub use gantry_core::client::{
    ConsumerEvent, Error, Filter, Loss, Message, MessageId, Queue, Sent, Start, Strategy,
};
pub use gantry_core::wire::Codec;
pub use gantry_runtime::tls::{Identity, Trust, client_config};
pub use gantry_runtime::{Error as BrokerError, Options as BrokerOptions};
#[cfg(all(feature = "glommio", target_os = "linux"))]
pub use gantry_runtime_glommio::Glommio;
#[cfg(feature = "smol")]
pub use gantry_runtime_smol::Smol;
#[cfg(feature = "tokio")]
pub use gantry_runtime_tokio::Tokio;
pub use producer::{Decision, Producer, ProducerBuilder, Transaction, Transactor};
pub use received::Received;
pub use runtime::Runtime;
#[cfg(feature = "tokio")]
pub use runtime::block_on;
pub use security::{Security, rustls, server_name};
pub use task::{Task, now};

/// A number that no other client is likely to draw, for seeds and names.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}
