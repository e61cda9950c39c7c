//! Where the brokers are and who is asking, and single requests.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::FutureExt;
use gantry_core::access::Credentials;
use gantry_core::client::calls::Call;
use gantry_core::client::{Address, CallEvent, Caller, Machine, Reply, parse_addresses};

use crate::namespace::Namespace;
use crate::rustls::ClientConfig;
use crate::task::{Handle, Service};
use crate::{Admin, ConsumerBuilder, Error, ProducerBuilder, Runtime, Security, Task};

/// Makes producers and consumers, each with connections of its own. It is cheap to clone.
///
/// ```no_run
/// # use gantry_client::{Client, Tokio, Trust, client_config};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::new::<Tokio>("mq-1:9876;mq-2:9876")?
///     .with_credentials("checkout", &std::env::var("MQ_SECRET")?)
///     .with_tls(client_config(Trust::Authorities("ca.pem".as_ref()), None)?)
///     .with_namespace("staging");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) spawn: fn(Task),
    pub(crate) name_servers: Vec<Address>,
    pub(crate) security: Security,
    pub(crate) namespace: Namespace,
    /// Started by the first call.
    calling: Arc<OnceLock<Handle<Calling>>>,
}

impl Client {
    /// A client on the runtime `R`, with name servers as `host:port`, separated by `;`. It connects
    /// when it first has to.
    pub fn new<R: Runtime>(name_servers: &str) -> Result<Self, Error> {
        Ok(Self::from_parts::<R>(parse_addresses(name_servers)?, Security::default()))
    }

    /// The same, from settings that have been read already.
    pub fn from_parts<R: Runtime>(name_servers: Vec<Address>, security: Security) -> Self {
        let (namespace, calling) = Default::default();
        Self { spawn: R::spawn, name_servers, security, namespace, calling }
    }

    /// Signs every request as this user, which RocketMQ calls the access key.
    pub fn with_credentials(mut self, user: &str, secret: &str) -> Self {
        self.security.credentials = Some(Credentials { user: user.into(), secret: secret.into() });
        Self { calling: Arc::default(), ..self }
    }

    /// Uses TLS on every connection. [`client_config`](crate::client_config) makes the settings.
    pub fn with_tls(mut self, config: Arc<ClientConfig>) -> Self {
        self.security.tls = Some(config);
        Self { calling: Arc::default(), ..self }
    }

    /// Puts `namespace%` in front of every topic and group, as the Java client does.
    pub fn with_namespace(self, namespace: &str) -> Self {
        Self { namespace: Namespace::new(namespace), ..self }
    }

    /// Begins to set up a producer.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.clone())
    }

    /// Begins to set up a member of a consumer group.
    pub fn consumer(&self, group: &str) -> ConsumerBuilder {
        ConsumerBuilder::new(self.clone(), group)
    }

    /// Manages topics and groups.
    pub fn admin(&self) -> Admin {
        Admin(self.clone())
    }

    /// Makes any one request of the protocol, from [`gantry_core::client::calls`], and gives its reply
    /// whatever the code. Any number may be in flight.
    pub async fn call(
        &self,
        to: &Address,
        timeout: Duration,
        call: impl Call,
    ) -> Result<Reply, Error> {
        let start = || {
            let calling = Calling(Caller::default());
            Handle::start(self.spawn, &self.security, calling, |_| async {}.boxed())
        };
        let (sender, reply) = oneshot::channel();
        let shared = &self.calling.get_or_init(start).0;
        shared.call(|calling, now| calling.0.call(now, to, timeout, sender, call))?;
        reply.await.unwrap_or(Err(Error::Closed))
    }
}

struct Calling(Caller<oneshot::Sender<Result<Reply, Error>>>);

impl Service for Calling {
    type Machine = Caller<oneshot::Sender<Result<Reply, Error>>>;

    fn machine(&mut self) -> &mut Self::Machine {
        &mut self.0
    }

    fn attend(&mut self) {
        while let Some(event) = self.0.poll_event() {
            if let CallEvent::Answered { tag, result } = event {
                _ = tag.send(result);
            }
        }
    }

    fn is_finished(&self, is_wanted: bool) -> bool {
        !is_wanted
    }

    fn abandon(&mut self) {
        self.0 = Caller::default();
    }
}
