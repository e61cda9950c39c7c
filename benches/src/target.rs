//! The broker under load, and the topic that a run makes on it.

use std::time::Duration;

use anyhow::Context;
use gantry_client::{Driver, Security, now, random_seed};
use gantry_core::client::calls::{self, Call};
use gantry_core::client::{Address, CallEvent, Caller, Error, Reply};
use gantry_core::wire::body::MessageQueue;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// A broker that has just been flooded may be slow for a while.
pub(crate) const BROKER_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Target {
    /// Of the topic and of the group, which belong to this run alone.
    pub(crate) name: String,
    pub(crate) address: Address,
    pub(crate) queues: Vec<MessageQueue>,
    pub(crate) security: Security,
    name_server: Address,
}

impl Target {
    /// Picks the first broker by name that the name servers know.
    pub(crate) async fn find(
        name_servers: &[Address],
        security: &Security,
        queues: u16,
    ) -> anyhow::Result<Self> {
        let mut found = Err(Error::Invalid("there is no name server to ask".into()));
        for name_server in name_servers {
            let reply = Line::secured(security)
                .ask(name_server, LOOKUP_TIMEOUT, calls::cluster_info())
                .await;
            found = reply.and_then(|reply| Ok((name_server.clone(), reply.brokers()?)));
            if found.is_ok() {
                break;
            }
        }
        let (name_server, brokers) = found?;
        let (broker_name, address) = brokers
            .iter()
            .find_map(|broker| Some((&broker.broker_name, broker.broker_addrs.get(&0)?)))
            .with_context(|| format!("the name server {name_server} knows no broker"))?;
        let name = format!("gantry-bench-{:08x}", random_seed() as u32);
        let queue = |queue_id| MessageQueue {
            topic: name.clone(),
            broker_name: broker_name.clone(),
            queue_id,
        };
        let queues = (0..queues.into()).map(queue).collect();
        Ok(Self {
            name,
            address: address.as_str().into(),
            queues,
            security: security.clone(),
            name_server,
        })
    }

    /// Finds the broker again after a restart, which has given it other ports.
    pub(crate) async fn follow(&mut self, name_server: &Address) -> anyhow::Result<()> {
        let found = Self::find(std::slice::from_ref(name_server), &self.security, 0).await?;
        (self.address, self.name_server) = (found.address, found.name_server);
        Ok(())
    }

    /// How many messages have reached the topic's queues.
    pub(crate) async fn readable(&self, line: &mut Line) -> anyhow::Result<u64> {
        let mut messages = 0;
        for queue in &self.queues {
            messages += line
                .ask(&self.address, BROKER_TIMEOUT, calls::max_offset(queue))
                .await?
                .offset()?;
        }
        Ok(messages)
    }

    pub(crate) async fn create(&self) -> anyhow::Result<()> {
        let created = async {
            self.command(&self.address, calls::put_topic(&self.name, self.queues.len() as u16))
                .await?;
            self.command(&self.address, calls::put_group(&self.name)).await
        };
        created.await.with_context(|| format!("cannot create the topic and group {}", self.name))
    }

    pub(crate) async fn remove(&self) -> anyhow::Result<()> {
        let removed = async {
            self.command(&self.address, calls::delete_group(&self.name, true)).await?;
            self.command(&self.address, calls::delete_topic(&self.name)).await?;
            self.command(&self.name_server, calls::delete_route(&self.name)).await
        };
        removed.await.with_context(|| format!("cannot delete the topic and group {}", self.name))
    }

    async fn command(&self, address: &Address, call: impl Call) -> Result<(), Error> {
        Line::secured(&self.security).ask(address, BROKER_TIMEOUT, call).await?.success()
    }
}

/// Makes one request at a time, and stays connected between them.
pub(crate) struct Line(Driver<Caller<()>>);

impl Line {
    pub(crate) fn new() -> Self {
        Self::secured(&Security::default())
    }

    fn secured(security: &Security) -> Self {
        Self(Driver::secured(Caller::default(), security.clone()))
    }

    pub(crate) async fn ask(
        &mut self,
        address: &Address,
        timeout: Duration,
        call: impl Call,
    ) -> Result<Reply, Error> {
        self.0.machine.call(now(), address, timeout, (), call);
        loop {
            if let CallEvent::Answered { result, .. } = self.0.next_event().await {
                return result;
            }
        }
    }
}
