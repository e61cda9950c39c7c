//! `gantry serve`: from settings to a running broker.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Context;
use gantry_runtime::{Options, Stopper};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::engine::Engine;
use crate::settings::Settings;

mod banner;
mod engine;
mod http;
mod registrar;

/// Wrappers such as `timeout` signal both the process and its group, and mean it only once.
const SIGNAL_ECHO: Duration = Duration::from_millis(100);

/// Runs a broker until it is told to stop, or fails.
pub(crate) fn run(settings: &Settings) -> anyhow::Result<()> {
    let mut config = settings.core_config()?;
    if let Some(public) = &config.advertise
        && settings.listen.is_loopback()
        && !public.ip.is_loopback()
    {
        tracing::warn!(
            "clients are sent to {}, but only loopback is listened on: see --listen",
            public.host
        );
    }
    let engine = Engine::choose(settings.runtime, settings.disk)?;
    let tls = settings.security.tls()?;
    let listener = http::bind(settings, &config)?;
    config.http_port = Some(listener.local_addr()?.port());
    // From here on a signal is kept until the broker can act on it.
    let signals = Signals::new([SIGINT, SIGTERM]).context("cannot handle signals")?;
    let mut broker = (engine.start)(Options {
        config: config.clone(),
        data_dir: settings.data_dir.clone(),
        listen: settings.listen,
        namesrv_port: settings.namesrv_port,
        grpc_port: settings.grpc_port(),
        disk: engine.disk,
        pin_threads: settings.pin_threads,
        tls: Some(tls.clone()),
    })?;
    http::serve(listener, settings, &config, &broker, &tls)?;
    let stopper = broker.stopper();
    thread::Builder::new()
        .name("gantry-signals".into())
        .spawn(move || stop_on(signals, &stopper))
        .context("cannot handle signals")?;

    if let Some(store) = broker.ready() {
        let foreign = settings.register_with.as_deref().unwrap_or_default();
        registrar::start(broker.name_server_address(), foreign).context("cannot register")?;
        let banner = banner::render(settings, &config, &engine, &broker, &tls, store);
        // A closed or full standard output is no reason to stop serving.
        let _ = io::stdout().write_all(banner.as_bytes());
    }
    broker.wait()?;
    tracing::info!("stopped cleanly");
    Ok(())
}

/// The first signal asks for a clean stop. The second exits at once, which is as safe as a crash.
fn stop_on(mut signals: Signals, stopper: &Stopper) {
    let mut signals = signals.forever();
    signals.next();
    let first = Instant::now();
    stopper.stop();
    tracing::info!("stopping; a second signal exits at once");
    if let Some(signal) = signals.find(|_| first.elapsed() > SIGNAL_ECHO) {
        process::exit(128 + signal);
    }
}
