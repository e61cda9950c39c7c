//! Gantry's protocol, broker, store and client as pure state machines.
//!
//! Nothing here touches a socket, a file, a thread or a clock. An adapter feeds a [`Worker`]
//! [`Input`]s and carries out its [`Output`]s, so production and the simulator run the same code.

#![cfg_attr(not(feature = "grpc"), expect(dead_code, reason = "only gRPC makes some operations"))]

pub mod access;
mod catalog;
pub mod client;
mod cluster;
pub mod config;
mod context;
mod coordinator;
mod crowding;
pub mod disk;
mod error;
mod figures;
mod filter;
mod fronts;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
#[cfg(feature = "grpc")]
pub mod grpc;
mod intake;
mod io;
mod lane;
mod mail;
mod message;
mod operation;
pub mod operator;
pub mod probe;
mod refusal;
mod remoting;
mod shard;
mod store;
#[cfg(test)]
mod testing;
mod time;
pub mod wire;
mod worker;

pub use cluster::survey;
pub use config::Config;
pub use error::Fatal;
pub use io::{ConnectionId, DialTicket, Input, Output, Service, StoreSummary, WorkerId};
pub use mail::Mail;
pub use store::{Audit, Auditee};
pub use time::{Moment, Now};
pub use worker::Worker;

/// A hash map that iterates in insertion order, whatever the process.
pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::FixedState>;

/// A hash set that iterates in insertion order, whatever the process.
pub type Set<K> = indexmap::IndexSet<K, foldhash::fast::FixedState>;
