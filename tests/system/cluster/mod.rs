//! Clusters of the real binary.

mod clients;
mod failover;
mod ledger;
mod members;
mod nodes;
mod refusals;
mod released;
mod repair;
mod rounds;
mod stalls;
