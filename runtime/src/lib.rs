//! Everything between Gantry's pure core and an async runtime.
//!
//! A [`Broker`] is a few worker threads. Each runs the same driver loop on the executor of a
//! [`Runtime`], which lends it nothing but socket readiness, a timer and a [`disk`] back end. The
//! adapters are crates of their own, so a program builds only the one it uses.

mod acceptor;
mod broker;
mod buffers;
mod control;
mod dialer;
pub mod disk;
mod door;
mod doorbell;
mod driver;
mod error;
mod host;
mod mailbox;
mod runtime;
pub mod tls;

pub use broker::{Broker, GrpcPort, Options, Stopper};
pub use buffers::ReadBuffers;
pub use dialer::connect;
pub use door::Door;
pub use error::Error;
pub use runtime::{Runtime, Socket};
pub use tls::Tls;

/// What `doorbell`, `mailbox` and `control` synchronise with. `tests/loom.rs` compiles the same
/// three files against loom's versions.
mod sync {
    pub(crate) use std::sync::Mutex;
    pub(crate) use std::sync::atomic::AtomicU8;
}

/// A mutex here guards a few plain assignments, so a panic elsewhere cannot leave it half changed,
/// and the threads that then shut down still need it.
fn unpoisoned<T>(locked: std::sync::LockResult<T>) -> T {
    locked.unwrap_or_else(std::sync::PoisonError::into_inner)
}
