//! Runs the state machines of [`gantry_core::client`] over sockets, on tokio.

mod driver;
mod security;

use std::hash::{BuildHasher, RandomState};
use std::io;

pub use driver::{Driver, now};
pub use gantry_core::wire::decompressed_body;
pub use security::{Security, rustls, server_name};

/// A number that no other client is likely to draw, for seeds and names.
pub fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}

/// Runs `work` to its end on the calling thread, for programs that have no runtime of their own.
pub fn block_on<T, E: From<io::Error>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name look-up or a write to a full pipe may be stuck, and is of no use any more.
    runtime.shutdown_background();
    result
}
