//! A broker inside the program.

use std::net::SocketAddr;

use gantry_runtime::Broker;
use tempfile::TempDir;

use crate::{BrokerError, BrokerOptions, Client, Runtime, Security};

/// A whole broker on threads of this process, with free loopback ports and a temporary directory.
/// Dropping it stops the broker, waits for that, and deletes the directory.
///
/// ```
/// # use gantry_client::{Embedded, Tokio};
/// let broker = Embedded::start_with::<Tokio>(|options| options.config.auto_create_topics = false)?;
/// println!("NAMESRV_ADDR={}", broker.name_server());
/// # Ok::<_, gantry_client::BrokerError>(())
/// ```
#[derive(Debug)]
pub struct Embedded {
    broker: Broker,
    client: Client,
    /// Last, so that it outlives the broker.
    _directory: TempDir,
}

impl Embedded {
    /// Starts a broker on the runtime `R`, and blocks for the few milliseconds until it is ready.
    pub fn start<R: Runtime>() -> Result<Self, BrokerError> {
        Self::start_with::<R>(|_| {})
    }

    /// The same, with other settings. A `data_dir` of your own is kept afterwards.
    pub fn start_with<R: Runtime>(
        adjust: impl FnOnce(&mut BrokerOptions),
    ) -> Result<Self, BrokerError> {
        let directory = TempDir::with_prefix("gantry-")
            .map_err(|cause| BrokerError::Directory { path: std::env::temp_dir(), cause })?;
        let mut options = BrokerOptions::new(directory.path());
        // The cores are the program's.
        (options.disk, options.pin_threads) = (R::USUAL_DISK, Some(false));
        adjust(&mut options);
        let mut broker = Broker::start::<R>(options)?;
        if broker.ready().is_none() {
            return Err(broker.wait().expect_err("nobody has stopped it"));
        }
        let name_server = broker.name_server_address().to_string().into();
        let client = Client::from_parts::<R>(vec![name_server], Security::default());
        Ok(Self { broker, client, _directory: directory })
    }

    /// A client of this broker, on the same kind of runtime.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// The address for any other RocketMQ client.
    pub fn name_server(&self) -> SocketAddr {
        self.broker.name_server_address()
    }
}
