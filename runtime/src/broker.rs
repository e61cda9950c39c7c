//! Starting and ending a broker's threads.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use gantry_core::config::{BROKER_PORT_STEP, CLUSTER_BROKERS};
use gantry_core::{Config, Service, StoreSummary, WorkerId};

use crate::acceptor::{self, Acceptor, Dealer, Listener};
use crate::control::{Control, DeadMansSwitch, Order};
use crate::disk::{Backend, Directory};
use crate::doorbell::Doorbell;
use crate::driver::{self, Wiring};
use crate::host::{self, Descriptors};
use crate::mailbox::{Outbox, mailbox};
use crate::{Door, Error, Runtime, Tls};

/// A letter is a whole turn's mail, so a worker that is this far behind should slow the others.
const MAILBOX_LETTERS: usize = 256;

/// Where and how a broker runs.
#[derive(Debug, Clone)]
pub struct Options {
    /// The core's settings. A `broker_port` of 0 takes any free port, and opens no VIP port.
    pub config: Config,
    /// The store's directory, made if it is missing.
    pub data_dir: PathBuf,
    /// The address to listen on.
    pub listen: IpAddr,
    /// The name server's port, or 0 for any free one.
    pub namesrv_port: u16,
    /// The port for gRPC clients, which need the core's `grpc` feature.
    pub grpc_port: GrpcPort,
    /// How disk work is done.
    pub disk: Backend,
    /// Whether each worker keeps to one core. By default it does if there is a worker for every
    /// core: otherwise the machine is shared, and its other brokers would pick the same cores.
    pub pin_threads: Option<bool>,
    /// The certificates. Without any, TLS is offered with a self-signed one.
    pub tls: Option<Tls>,
}

/// Where gRPC is served. Port 0 is any free one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GrpcPort {
    /// Nowhere.
    Off,
    /// On this port, or the start fails.
    Fixed(u16),
    /// On this port, or on any free one if it is taken.
    Preferred(u16),
}

impl Options {
    /// One worker on free loopback ports, with the disk back end that works everywhere.
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            config: Config { broker_port: 0, ..Config::default() },
            data_dir: data_dir.into(),
            listen: Ipv4Addr::LOCALHOST.into(),
            namesrv_port: 0,
            grpc_port: GrpcPort::Off,
            disk: Backend::Threads,
            pin_threads: None,
            tls: None,
        }
    }
}

/// A running broker. Dropping it stops it, and waits for that.
///
/// ```no_run
/// # use gantry_runtime::{Broker, Error, Options, Runtime};
/// # fn example<R: Runtime>() -> Result<(), Error> {
/// let mut broker = Broker::start::<R>(Options::new("gantry-data"))?;
/// if broker.ready().is_some() {
///     println!("point clients at {}", broker.name_server_address());
///     broker.stopper().stop();
/// }
/// broker.wait()
/// # }
/// ```
#[derive(Debug)]
pub struct Broker {
    name_server_address: SocketAddr,
    broker_addresses: Vec<SocketAddr>,
    grpc_address: Option<SocketAddr>,
    pinned_cores: Vec<usize>,
    directory: Arc<Directory>,
    control: Arc<Control>,
    stop: Order,
    door: Door,
    recovered: mpsc::Receiver<StoreSummary>,
    summary: Option<StoreSummary>,
    threads: Vec<JoinHandle<Result<(), Error>>>,
}

impl Broker {
    /// Binds the ports, locks the data directory and starts recovery on the runtime `R`.
    /// Connections are accepted once recovery has finished.
    pub fn start<R: Runtime>(options: Options) -> Result<Self, Error> {
        options.config.validate()?;
        let listeners = bind(&options)?;
        let grpc = bind_grpc(&options)?;
        let Options { mut config, data_dir, disk, pin_threads, tls, .. } = options;
        let tls = tls.map_or_else(|| Tls::new(Default::default()), Ok)?;
        config.broker_port = listeners[1].address.port();
        let workers = config.workers;
        let descriptors = Descriptors::claim(workers);
        let directory = Arc::new(Directory::open(&data_dir, descriptors.files)?);

        let bells: Vec<Arc<Doorbell>> = (0..workers).map(|_| Arc::default()).collect();
        let (addresses, inboxes): (Vec<_>, Vec<_>) =
            bells.iter().map(|bell| mailbox(MAILBOX_LETTERS, bell.waker(None))).unzip();
        let addresses: Arc<[_]> = addresses.into();
        let (interrupt, interrupts) = acceptor::interrupt().map_err(Error::Start)?;
        let wakers = bells.iter().map(|bell| bell.waker(None)).chain([interrupt.clone()]);
        let (announce, recovered) = mpsc::channel();
        let mut broker = Self {
            name_server_address: listeners[0].address,
            broker_addresses: listeners
                .iter()
                .filter(|it| it.service == Service::Broker)
                .map(|listener| listener.address)
                .collect(),
            stop: if config.cluster.is_some() { Order::Leave } else { Order::Stop },
            grpc_address: grpc.as_ref().map(|listener| listener.address),
            pinned_cores: cores_to_pin(workers, pin_threads),
            directory,
            control: Arc::new(Control::new(wakers.collect())),
            door: Door(addresses.clone()),
            recovered,
            summary: None,
            threads: Vec::new(),
        };

        let (config, origin) = (Arc::new(config), Instant::now());
        let (ready, ready_workers) = mpsc::channel();
        for (id, (bell, inbox)) in (0..workers).zip(bells.into_iter().zip(inboxes)) {
            let wiring = Wiring {
                id: WorkerId(id),
                config: config.clone(),
                origin,
                backend: disk,
                tls: tls.clone(),
                directory: broker.directory.clone(),
                control: broker.control.clone(),
                outbox: Outbox::new(&addresses, bell.waker(None)),
                inbox,
                bell,
                ready: Some(ready.clone()),
            };
            let core = broker.pinned_cores.get(usize::from(id)).copied();
            broker.spawn(format!("gantry-worker-{id}"), move || {
                if let Some(core) = core {
                    host::pin_to(core);
                }
                R::block_on(driver::run::<R>(wiring)).map_err(Error::Start)?
            })?;
        }
        drop(ready);

        let listeners = listeners.into_iter().chain(grpc).collect();
        let dealer = Dealer::new(workers, descriptors.connections);
        let acceptor =
            Acceptor::new(listeners, interrupts, Outbox::new(&addresses, interrupt), dealer);
        let control = broker.control.clone();
        broker.spawn("gantry-accept".into(), move || {
            // Each worker reports once, or drops its sender by ending first.
            if let Some(summary) = ready_workers.iter().nth(usize::from(workers) - 1) {
                let _ = announce.send(summary);
                acceptor.run(&control);
            }
            Ok(())
        })?;
        Ok(broker)
    }

    /// Waits for recovery. Gives nothing if the broker ended first; [`wait`](Self::wait) says why.
    pub fn ready(&mut self) -> Option<StoreSummary> {
        self.summary = self.summary.or_else(|| self.recovered.recv().ok());
        self.summary
    }

    /// Waits until the broker has ended: because it was stopped, or because it failed.
    pub fn wait(mut self) -> Result<(), Error> {
        self.join()
    }

    /// A handle with which any thread can stop the broker.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.control.clone(), self.stop)
    }

    /// A handle with which any thread can put operators' requests to the broker.
    pub fn door(&self) -> Door {
        self.door.clone()
    }

    /// Where the name server listens: the address to give to clients.
    pub fn name_server_address(&self) -> SocketAddr {
        self.name_server_address
    }

    /// Where the broker listens: each name's port, then its VIP port if it has one.
    pub fn broker_addresses(&self) -> &[SocketAddr] {
        &self.broker_addresses
    }

    /// Where gRPC clients are served, if they are.
    pub fn grpc_address(&self) -> Option<SocketAddr> {
        self.grpc_address
    }

    /// Each worker's core. Empty if they are not pinned.
    pub fn pinned_cores(&self) -> &[usize] {
        &self.pinned_cores
    }

    /// The data directory.
    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    fn spawn(
        &mut self,
        name: String,
        work: impl FnOnce() -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let switch = DeadMansSwitch::hold(self.control.clone());
        let control = self.control.clone();
        let thread = thread::Builder::new().name(name).spawn(move || {
            let result = work();
            // After a fatal error the cores tell each other, and all end in good order.
            if let Ok(()) | Err(Error::Fatal(_)) = result {
                switch.release();
                control.give(Order::Stop);
            }
            result
        });
        self.threads.push(thread.map_err(Error::Start)?);
        Ok(())
    }

    fn join(&mut self) -> Result<(), Error> {
        let mut outcome = Ok(());
        for thread in self.threads.drain(..) {
            let name = thread.thread().name().unwrap_or_default().to_owned();
            outcome = outcome.and(thread.join().unwrap_or(Err(Error::Panicked(name))));
        }
        outcome
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.control.give(Order::Stop);
        if let Err(error) = self.join() {
            tracing::error!("{error}");
        }
    }
}

/// Stops a [`Broker`] from any thread.
#[derive(Debug, Clone)]
pub struct Stopper(Arc<Control>, Order);

impl Stopper {
    /// Tells the broker to close its ports, make what it has accepted durable, and end. A node of a
    /// cluster first passes its work on.
    pub fn stop(&self) {
        self.0.give(self.1);
    }
}

/// The name server's listener, the first broker name's, and then the rest.
fn bind(options: &Options) -> Result<Vec<Listener>, Error> {
    let (first, cluster) = (options.config.broker_port, options.config.cluster.as_ref());
    let names = 0..cluster.map_or(1, |_| CLUSTER_BROKERS.into());
    let brokers = names.map(|place: u16| first + place * BROKER_PORT_STEP).flat_map(|port| {
        let vip = (port > 2).then(|| (port - 2, Service::Broker, "broker's VIP channel"));
        [(port, Service::Broker, "broker")].into_iter().chain(vip)
    });
    let for_peers = cluster.and_then(|cluster| cluster.own.rsplit_once(':')?.1.parse().ok());
    [(options.namesrv_port, Service::NameServer, "name server")]
        .into_iter()
        .chain(brokers)
        .chain(for_peers.map(|port| (port, Service::Peer, "cluster's other nodes")))
        .map(|(port, service, purpose)| Listener::bind(options.listen, port, service, purpose))
        .collect()
}

fn bind_grpc(options: &Options) -> Result<Option<Listener>, Error> {
    let bind = |port| Listener::bind(options.listen, port, Service::Grpc, "gRPC service").map(Some);
    match options.grpc_port {
        GrpcPort::Off => Ok(None),
        GrpcPort::Fixed(port) => bind(port),
        GrpcPort::Preferred(port) => bind(port).or_else(|_| bind(0)),
    }
}

fn cores_to_pin(workers: u16, wanted: Option<bool>) -> Vec<usize> {
    let (cores, workers) = (host::cores(), usize::from(workers));
    let pin = wanted.unwrap_or(cores.len() == workers);
    cores.into_iter().cycle().take(if pin { workers } else { 0 }).collect()
}
