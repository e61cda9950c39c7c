//! The brokers under load, and the topic that a run makes on them.

use std::time::Duration;

use anyhow::{Context, ensure};
use gantry_client::{Client, Security, Tokio, random_seed};
use gantry_core::client::calls::{self, Call};
use gantry_core::client::{Address, Error, Reply};
use gantry_core::wire::body::{MessageQueue, Subscription};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

/// A broker that has just been flooded may be slow for a while.
pub(crate) const BROKER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Target {
    /// Of the topic and of the group, which belong to this run alone.
    pub(crate) name: String,
    /// Where each broker name takes sends.
    pub(crate) masters: Vec<Address>,
    /// As many under each name, and in the order of the names.
    pub(crate) queues: Vec<MessageQueue>,
    pub(crate) security: Security,
    name_server: Address,
}

impl Target {
    /// Takes every broker name that the name servers know, for a topic with `queues` under each.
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
        let name = format!("gantry-bench-{:08x}", random_seed() as u32);
        let (mut masters, mut all_queues) = (Vec::new(), Vec::new());
        for broker in brokers {
            let Some(master) = broker.master() else { continue };
            masters.push(master.into());
            all_queues.extend((0..queues.into()).map(|queue_id| MessageQueue {
                topic: name.clone(),
                broker_name: broker.broker_name.clone(),
                queue_id,
            }));
        }
        ensure!(!masters.is_empty(), "the name server {name_server} knows no broker");
        Ok(Self { name, masters, queues: all_queues, security: security.clone(), name_server })
    }

    pub(crate) fn everything(&self) -> Subscription {
        let (topic, sub_string, expression_type) = (self.name.clone(), "*".into(), "TAG".into());
        Subscription { topic, sub_string, expression_type, ..Subscription::default() }
    }

    pub(crate) fn queues_per_master(&self) -> usize {
        self.queues.len() / self.masters.len()
    }

    /// Where the queue with this index is.
    pub(crate) fn master_of(&self, queue: usize) -> &Address {
        &self.masters[queue / self.queues_per_master()]
    }

    /// Finds the broker again after a restart, which has given it other ports.
    pub(crate) async fn follow(&mut self, name_server: &Address) -> anyhow::Result<()> {
        let found = Self::find(std::slice::from_ref(name_server), &self.security, 0).await?;
        (self.masters, self.name_server) = (found.masters, found.name_server);
        Ok(())
    }

    /// How many messages have reached the topic's queues.
    pub(crate) async fn readable(&self, line: &mut Line) -> anyhow::Result<u64> {
        let mut messages = 0;
        for (index, queue) in self.queues.iter().enumerate() {
            messages += line
                .ask(self.master_of(index), BROKER_TIMEOUT, calls::max_offset(queue))
                .await?
                .offset()?;
        }
        Ok(messages)
    }

    pub(crate) async fn create(&self) -> anyhow::Result<()> {
        let created = async {
            for master in &self.masters {
                let queues = self.queues_per_master() as u16;
                self.command(master, calls::put_topic(&self.name, queues)).await?;
                self.command(master, calls::put_group(&self.name)).await?;
            }
            Ok::<_, Error>(())
        };
        created.await.with_context(|| format!("cannot create the topic and group {}", self.name))
    }

    pub(crate) async fn remove(&self) -> anyhow::Result<()> {
        let removed = async {
            for master in &self.masters {
                self.command(master, calls::delete_group(&self.name, true)).await?;
                self.command(master, calls::delete_topic(&self.name)).await?;
            }
            self.command(&self.name_server, calls::delete_route(&self.name)).await
        };
        removed.await.with_context(|| format!("cannot delete the topic and group {}", self.name))
    }

    async fn command(&self, address: &Address, call: impl Call) -> Result<(), Error> {
        Line::secured(&self.security).ask(address, BROKER_TIMEOUT, call).await?.success()
    }
}

/// Makes one request at a time, and stays connected between them.
pub(crate) struct Line(Client);

impl Line {
    pub(crate) fn new() -> Self {
        Self::secured(&Security::default())
    }

    pub(crate) fn secured(security: &Security) -> Self {
        Self(Client::from_parts::<Tokio>(Vec::new(), security.clone()))
    }

    pub(crate) async fn ask(
        &mut self,
        address: &Address,
        timeout: Duration,
        call: impl Call,
    ) -> Result<Reply, Error> {
        self.0.call(address, timeout, call).await
    }
}
