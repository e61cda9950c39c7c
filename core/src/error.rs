//! Why a broker stops, or does not start.

use crate::disk::{DiskError, FileName};

/// A fault after which a broker must acknowledge nothing more.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fatal {
    /// The disk refused something that the store cannot do without.
    #[error("cannot {action}: {error}")]
    Disk {
        /// What was being done, such as "write 000-0000000000000000.log".
        action: String,
        /// What the disk said.
        error: DiskError,
    },
    /// Data that was acknowledged is missing or changed.
    #[error("the store is damaged: {file} {problem}; restore the data directory from a backup")]
    Damaged {
        /// Where the damage is.
        file: FileName,
        /// What is wrong with it.
        problem: String,
    },
    /// A later release wrote this store.
    #[error("{file} has format {found}, and this release reads up to {known}; run a newer Gantry")]
    NewerFormat {
        /// The file that says so.
        file: FileName,
        /// Its format version.
        found: u16,
        /// The newest version that this release reads.
        known: u16,
    },
    /// The node does not belong in the cluster that its settings name.
    #[error("{0}")]
    Cluster(String),
    /// The settings ask for fewer shards than the store has.
    #[error("the store has {stored} shards and cannot shrink to {asked}; leave --shards out")]
    FewerShards {
        /// How many it has.
        stored: u16,
        /// How many the settings name.
        asked: u16,
    },
}
