//! Keeps the broker in the routes of RocketMQ's name servers, beside the brokers that they have.
//!
//! A name server forgets a broker when its connection closes, so there is no leave to take.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, ensure};
use gantry_client::{Security, block_on};
use gantry_core::client::{Address, calls};
use gantry_core::wire::body::{BrokerData, to_json};
use gantry_core::wire::code::request;

use crate::link::{Link, plain};

/// How soon a new topic is registered.
const POLL_EVERY: Duration = Duration::from_secs(1);

/// How soon a name server that has restarted knows the broker again.
const RENEW_EVERY: Duration = Duration::from_secs(10);

/// The catalog's version, and each broker name with the body of its registration.
type Registration = (u64, Vec<(BrokerData, serde_json::Value)>);

struct Registrar {
    link: Link,
    own: Address,
    foreign: Address,
    /// When it last succeeded and with which version, unless it has failed since.
    renewed: Option<(Instant, u64)>,
}

/// Starts a thread for each name server, so that one that hangs keeps no other waiting.
pub(super) fn start(mut own: SocketAddr, name_servers: &[Address]) -> io::Result<()> {
    if own.ip().is_unspecified() {
        own.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    for foreign in name_servers.iter().cloned() {
        let register = move || {
            let (link, own) = (Link::new(Security::default()), own.to_string().into());
            let registrar = Registrar { link, own, foreign, renewed: None };
            block_on(registrar.run())
                .inspect_err(|error| tracing::error!("cannot register: {error}"))
        };
        thread::Builder::new().name("gantry-register".into()).spawn(register)?;
    }
    Ok(())
}

impl Registrar {
    async fn run(mut self) -> io::Result<()> {
        let mut last_complaint = String::new();
        loop {
            match self.keep_up().await {
                Ok(()) => last_complaint.clear(),
                Err(error) => {
                    self.renewed = None;
                    let complaint = format!("cannot register with {}: {error:#}", self.foreign);
                    if complaint != last_complaint {
                        tracing::error!("{complaint}");
                        last_complaint = complaint;
                    }
                }
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    async fn keep_up(&mut self) -> anyhow::Result<()> {
        // A cluster's addresses change without its catalog.
        let is_fresh = |(at, _): &(Instant, u64)| at.elapsed() < RENEW_EVERY;
        let known =
            self.renewed.filter(is_fresh).map_or(u64::MAX, |(_, version)| version).to_string();
        let reply = self
            .link
            .call(&self.own, plain(request::REGISTRATION, &[("version", &known)], b""))
            .await?;
        if reply.body()?.is_empty() {
            return Ok(());
        }
        let (version, brokers): Registration = reply.json()?;
        let present = self.link.call(&self.foreign, calls::cluster_info()).await?.brokers()?;
        for (ours, body) in &brokers {
            let (name, address) = (&ours.broker_name, ours.master().context("no address")?);
            // The name server would give that broker's clients to us, and its offsets mean nothing here.
            let rival = present.iter().filter(|theirs| theirs.broker_name == *name);
            let rival = rival
                .flat_map(|theirs| theirs.broker_addrs.values())
                .find(|it| !ours.broker_addrs.values().any(|own| own == *it));
            ensure!(
                rival.is_none(),
                "it already has a {name}, at {:?}; choose another --broker-name",
                rival.map_or("", String::as_str)
            );
            let fields = [
                ("brokerName", name.as_str()),
                ("brokerAddr", address),
                ("clusterName", &ours.cluster),
                ("haServerAddr", address),
                ("brokerId", "0"),
                ("compressed", "false"),
            ];
            let body = to_json(body);
            self.link
                .call(&self.foreign, plain(request::REGISTER_BROKER, &fields, &body))
                .await?
                .success()?;
        }
        if self.renewed.replace((Instant::now(), version)).is_none() {
            tracing::info!("registered with the name server {}", self.foreign);
        }
        Ok(())
    }
}
