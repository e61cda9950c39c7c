//! Gantry's HTTP API, web console and metrics. `docs/api.md` describes the routes.
//!
//! They are served by one thread of their own, whatever runtime the broker has, and reach the broker
//! only through its [`Door`].

mod api;
mod broker;
mod client;
mod doctor;
mod error;
mod guard;
mod history;
mod language;
mod message;
mod metrics;
mod pages;
mod server;
mod survey;
mod visitor;

use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use gantry_runtime::{Door, Tls};

pub use self::client::{Client, Failure};
pub use message::MAX_LISTED_BODY_BYTES;

/// What the console is told at its start.
#[derive(Debug, Clone)]
pub struct Options {
    /// The names by which browsers may reach it, besides `localhost` and any IP address.
    pub host_names: Vec<String>,
    /// The broker's directory, whose file system's free space is reported.
    pub data_dir: PathBuf,
    /// The certificates, and whether cleartext is refused.
    pub tls: Tls,
}

/// Serves on a new thread until the process ends.
pub fn start(listener: TcpListener, door: Door, options: Options) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = {
        let _within = runtime.enter();
        tokio::net::TcpListener::from_std(listener)?
    };
    let broker = Arc::new(broker::Broker::new(door, options));
    let serve = move || runtime.block_on(server::accept(listener, broker));
    std::thread::Builder::new().name("gantry-http".into()).spawn(serve).map(drop)
}
