//! Tests of the real `gantry` binary, as its users meet it. tests/README.md says how to run them.

#![cfg(target_os = "linux")]

mod access;
mod applications;
mod backups;
mod bad_delivery;
mod bad_input;
mod cluster;
mod commands;
mod crashes;
mod crowds;
mod damage;
mod delivery;
mod full_disk;
mod grpc;
mod harness;
mod hosts;
mod operations;
mod readme;
mod resources;
mod runtimes_report;
mod rust_client;
mod soak;
mod starting;
mod stock_clients;
mod stopping;
mod system_calls;
mod targets;
mod tls;
mod tooling;
