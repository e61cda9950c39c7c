//! Why a broker did not start, or did not stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use gantry_core::Fatal;
use gantry_core::config::InvalidConfig;

/// Why a broker did not start, or did not stop cleanly. Each message is one whole sentence.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings contradict each other or a limit.
    #[error(transparent)]
    Config(#[from] InvalidConfig),
    /// No certificate could be made.
    #[error(transparent)]
    Tls(#[from] crate::tls::Unusable),
    /// A port could not be opened.
    #[error("cannot listen on {address} for the {purpose}: {cause}")]
    Listen {
        /// The address and port.
        address: SocketAddr,
        /// What would have been served there.
        purpose: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// Another broker has the data directory.
    #[error("the data directory {0} is locked by another running broker")]
    Locked(PathBuf),
    /// The data directory cannot be made, read or written.
    #[error("cannot write to the data directory {path}: {cause}")]
    Directory {
        /// The directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The system refused a thread, an executor or a ring.
    #[error("cannot start the broker's threads: {0}")]
    Start(io::Error),
    /// The store failed.
    #[error(transparent)]
    Fatal(#[from] Fatal),
    /// A bug. The panic's own message has gone to standard error.
    #[error("thread {0} panicked, so the broker stopped; acknowledged messages are kept")]
    Panicked(String),
}
