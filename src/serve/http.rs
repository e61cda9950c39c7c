//! The port of the console, the HTTP API and the metrics.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use gantry_core::Config;
use gantry_runtime::{Broker, Tls};

use crate::settings::Settings;

const USUAL_NAMESRV_PORT: u16 = 9876;
const USUAL_PORT: u16 = 9877;

/// Unless a port is named, no start fails for it. A broker beside the usual one takes no fixed
/// port either, since any that it chose could be the next broker's.
pub(super) fn bind(settings: &Settings, config: &Config) -> anyhow::Result<TcpListener> {
    let is_usual = settings.namesrv_port == USUAL_NAMESRV_PORT
        && ![USUAL_PORT, USUAL_PORT + 2].contains(&config.broker_port);
    let port = settings.http_port.unwrap_or(if is_usual { USUAL_PORT } else { 0 });
    let address = SocketAddr::new(settings.listen, port);
    let bound = match TcpListener::bind(address) {
        Err(error) if error.kind() == ErrorKind::AddrInUse && settings.http_port.is_none() => {
            TcpListener::bind((settings.listen, 0))
        }
        bound => bound,
    };
    bound.with_context(|| format!("cannot listen on {address} for the console"))
}

/// It answers probes while the store is still recovering.
pub(super) fn serve(
    listener: TcpListener,
    settings: &Settings,
    config: &Config,
    broker: &Broker,
    tls: &Tls,
) -> anyhow::Result<()> {
    let advertised = config.advertise.iter().map(|address| &address.host);
    let options = gantry_console::Options {
        host_names: settings.http_hosts.iter().flatten().chain(advertised).cloned().collect(),
        data_dir: settings.data_dir.clone(),
        tls: tls.clone(),
    };
    gantry_console::start(listener, broker.door(), options).context("cannot start the console")
}
