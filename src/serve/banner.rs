//! What a broker tells its operator once it is ready.

use std::fmt::Display;

use bytesize::ByteSize;
use gantry_core::config::{Flush, WhenFull};
use gantry_core::{Config, StoreSummary};
use gantry_runtime::disk::Backend;
use gantry_runtime::{Broker, GrpcPort, Tls};

use super::engine::Engine;
use crate::settings::Settings;

/// The last line starts with `Ready`, for scripts to wait on.
pub(super) fn render(
    settings: &Settings,
    config: &Config,
    engine: &Engine,
    broker: &Broker,
    tls: &Tls,
    store: StoreSummary,
) -> String {
    let name_server = broker.name_server_address();
    let rows = [
        ("name server", name_server.to_string()),
        ("broker", addresses(config, broker)),
        ("gRPC", grpc(settings, broker)),
        ("access", access(config).into()),
        ("tls", encryption(tls)),
        ("console", console(config, name_server, tls)),
        ("runtime", format!("{}, {}", settings.runtime, threads(config, broker))),
        ("disk", disk(engine, broker)),
        ("flush", flush(config.flush).into()),
        (
            "data",
            format!("{}, {}", broker.directory().path().display(), count(store.shards, "shard")),
        ),
        ("budget", budget(config, store)),
        ("retention", settings.retention.to_string()),
    ];
    let cluster = config
        .cluster
        .as_ref()
        .map(|it| ("cluster", format!("{} of {}", it.own, list(&it.members))));
    let rows = rows.into_iter().chain(cluster);
    let rows: String = rows.map(|(label, text)| format!("  {label:<12} {text}\n")).collect();
    let names = config.broker_names().take(if config.cluster.is_some() { usize::MAX } else { 1 });
    let (broker_name, cluster_name) = (list(&Vec::from_iter(names)), &config.cluster_name);
    let version = env!("CARGO_PKG_VERSION");
    let target = if name_server.ip().is_unspecified() {
        format!("port {} of this machine", name_server.port())
    } else {
        name_server.to_string()
    };
    format!(
        "Gantry {version}: {broker_name} of {cluster_name}\n{rows}Ready: point clients at {target}\n"
    )
}

fn addresses(config: &Config, broker: &Broker) -> String {
    let listening = list(broker.broker_addresses());
    match &config.advertise {
        Some(public) => format!("{listening}, advertised as {} port {}", public.host, public.port),
        None => listening,
    }
}

fn access(config: &Config) -> &'static str {
    match (config.access.allow_anonymous, &config.access.admin_secret) {
        (true, _) => "open to whoever can reach the ports",
        (false, Some(_)) => "clients need credentials",
        (false, None) => "open to this machine, unless the store has users",
    }
}

fn encryption(tls: &Tls) -> String {
    let settings = tls.settings();
    let demand = match settings.client_ca {
        Some(_) => "required, with a client certificate",
        None if settings.required => "required",
        None => "offered beside cleartext",
    };
    match &settings.identity {
        Some(identity) => format!("{demand}; {}", identity.certificate.display()),
        None => format!("{demand}; self-signed"),
    }
}

fn grpc(settings: &Settings, broker: &Broker) -> String {
    match (broker.grpc_address(), settings.grpc_port()) {
        (Some(address), GrpcPort::Preferred(port)) if address.port() != port => {
            format!("{address}, because port {port} is taken; --grpc-port fixes it")
        }
        (Some(address), _) => address.to_string(),
        (None, _) => "off".into(),
    }
}

fn console(config: &Config, mut address: std::net::SocketAddr, tls: &Tls) -> String {
    address.set_port(config.http_port.unwrap_or_default());
    format!("{}://{address}", if tls.is_required() { "https" } else { "http" })
}

fn threads(config: &Config, broker: &Broker) -> String {
    let threads = count(config.workers, "thread");
    match broker.pinned_cores() {
        [] => format!("{threads}, not pinned"),
        [core] => format!("{threads}, pinned to core {core}"),
        cores => format!("{threads}, pinned to cores {}", list(cores)),
    }
}

fn disk(engine: &Engine, broker: &Broker) -> String {
    let backend = match (engine.disk, &engine.refusal) {
        (Backend::Uring, _) => "uring".into(),
        (Backend::Threads, None) => "threads".into(),
        (Backend::Threads, Some(why)) => format!("threads, because io_uring is refused: {why}"),
    };
    if broker.directory().direct_io() {
        format!("{backend}; direct I/O is available")
    } else {
        format!("{backend}; buffered, because the file system has no direct I/O")
    }
}

fn flush(flush: Flush) -> &'static str {
    match flush {
        Flush::Sync => "sync: a send is on disk before it is acknowledged",
        Flush::Async => "async: a power cut can lose the last acknowledged sends",
    }
}

fn budget(config: &Config, store: StoreSummary) -> String {
    let then = match config.when_full {
        WhenFull::Refuse => "sends are refused",
        WhenFull::DropOldest => "the oldest messages are deleted",
    };
    format!("{}, then {then}", ByteSize(store.disk_budget_bytes))
}

fn count(number: u16, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn list(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
