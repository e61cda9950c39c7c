//! The thread that accepts connections and deals them to the workers.
//!
//! Accepting is rare and needs no runtime, so one blocking thread does it for every adapter.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use gantry_core::Service;
use rustix::event::{PollFd, PollFlags, poll};

use crate::Error;
use crate::control::{Control, Order};
use crate::driver::Letter;
use crate::mailbox::Outbox;

/// Room for every client of a large site to reconnect at once, also while the store recovers.
const BACKLOG: i32 = 4096;

/// An error such as `EMFILE` leaves the connection queued, so trying again at once would spin.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// A bound port.
pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) service: Service,
    pub(crate) address: SocketAddr,
}

impl Listener {
    pub(crate) fn bind(
        ip: IpAddr,
        port: u16,
        service: Service,
        purpose: &'static str,
    ) -> Result<Self, Error> {
        let address = SocketAddr::new(ip, port);
        let bind = || {
            let socket = TcpListener::bind(address)?;
            rustix::net::listen(&socket, BACKLOG)?;
            socket.set_nonblocking(true)?;
            Ok(Self { address: socket.local_addr()?, socket, service })
        };
        bind().map_err(|cause| Error::Listen { address, purpose, cause })
    }
}

/// A connection on its way to a worker.
pub(crate) struct Accepted {
    pub(crate) stream: TcpStream,
    pub(crate) service: Service,
    pub(crate) local: SocketAddr,
    pub(crate) peer: SocketAddr,
    pub(crate) seat: Seat,
    /// The address that was dialled, if we made the connection.
    pub(crate) dial: Option<Arc<str>>,
}

/// Counts as one of a worker's connections for as long as it lives.
pub(crate) type Seat = Arc<()>;

/// Makes a waker that interrupts the acceptor, and the end on which the acceptor hears it.
pub(crate) fn interrupt() -> io::Result<(Waker, UnixStream)> {
    struct Interrupt(UnixStream);
    impl Wake for Interrupt {
        fn wake(self: Arc<Self>) {
            // If the socket is full a wake-up is already due; if closed, none is needed.
            let _ = (&self.0).write(&[0]);
        }
    }
    let (sender, receiver) = UnixStream::pair()?;
    sender.set_nonblocking(true)?;
    Ok((Arc::new(Interrupt(sender)).into(), receiver))
}

pub(crate) struct Acceptor {
    listeners: Vec<Listener>,
    interrupts: UnixStream,
    outbox: Outbox<Letter>,
    dealer: Dealer,
    last_warning: Option<Instant>,
}

impl Acceptor {
    pub(crate) fn new(
        listeners: Vec<Listener>,
        interrupts: UnixStream,
        outbox: Outbox<Letter>,
        dealer: Dealer,
    ) -> Self {
        Self { listeners, interrupts, outbox, dealer, last_warning: None }
    }

    /// Accepts until the broker is told to end, and then closes the ports.
    pub(crate) fn run(mut self, control: &Control) {
        while control.order() < Order::Stop {
            if let Err(error) = self.step() {
                self.warn(format_args!("cannot accept connections: {error}"));
                thread::sleep(PAUSE_AFTER_ERROR);
            }
        }
    }

    fn step(&mut self) -> io::Result<()> {
        let mut watched = vec![PollFd::new(&self.interrupts, PollFlags::IN)];
        // While a worker is behind with its mail, new connections wait in the kernel.
        if self.outbox.flush() {
            watched.extend(self.listeners.iter().map(|at| PollFd::new(&at.socket, PollFlags::IN)));
        }
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        if ready[0] {
            self.interrupts.read_exact(&mut [0])?;
        }
        (0..ready.len() - 1).filter(|at| ready[at + 1]).try_for_each(|at| self.accept(at))
    }

    fn accept(&mut self, listener: usize) -> io::Result<()> {
        let Listener { socket, service, .. } = &self.listeners[listener];
        let service = *service;
        let (stream, peer) = match socket.accept() {
            Ok(accepted) => accepted,
            Err(error) => {
                let gave_up =
                    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted);
                return if gave_up { Ok(()) } else { Err(error) };
            }
        };
        let Some((worker, seat)) = self.dealer.deal(service) else {
            let limit = self.dealer.limit;
            self.warn(format_args!(
                "refusing connections: the limit on open files (ulimit -n) leaves room for {limit}"
            ));
            return Ok(());
        };
        match prepare(&stream) {
            Ok(local) => {
                let (local, peer) = (canonical(local), canonical(peer));
                let accepted = Accepted { stream, service, local, peer, seat, dial: None };
                self.outbox.post(worker, Letter::Connection(accepted));
            }
            Err(error) => tracing::debug!(%peer, %error, "a new connection broke"),
        }
        Ok(())
    }

    fn warn(&mut self, message: std::fmt::Arguments<'_>) {
        if self.last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}

pub(crate) fn prepare(stream: &TcpStream) -> io::Result<SocketAddr> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    stream.local_addr()
}

/// A listener on `::` sees IPv4 clients as `::ffff:a.b.c.d`, which is of no use in their routes.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

/// Gives each connection to the worker that has fewest.
///
/// The services are counted apart: clients open one connection to each in turn, so a single
/// count would give one worker all the busy ones.
pub(crate) struct Dealer {
    name_server: Vec<Seat>,
    broker: Vec<Seat>,
    peer: Vec<Seat>,
    limit: usize,
}

impl Dealer {
    pub(crate) fn new(workers: u16, limit: usize) -> Self {
        let seats = || (0..workers).map(|_| Seat::default()).collect();
        Self { name_server: seats(), broker: seats(), peer: seats(), limit }
    }

    fn deal(&self, service: Service) -> Option<(usize, Seat)> {
        let taken = |seat: &Seat| Arc::strong_count(seat) - 1;
        // Clients must not crowd the other nodes out. The core bounds how many of those there are.
        if service != Service::Peer
            && self.name_server.iter().chain(&self.broker).map(taken).sum::<usize>() >= self.limit
        {
            return None;
        }
        let seats = match service {
            Service::NameServer => &self.name_server,
            Service::Peer => &self.peer,
            Service::Broker | Service::Grpc => &self.broker,
        };
        let (worker, seat) = seats.iter().enumerate().min_by_key(|(_, seat)| taken(seat))?;
        Some((worker, seat.clone()))
    }
}

#[cfg(test)]
mod tests {
    use gantry_core::Service::{Broker, NameServer};

    use super::Dealer;

    #[test]
    fn each_service_is_dealt_evenly_up_to_the_limit() {
        let dealer = Dealer::new(2, 4);
        let mut dealt =
            Vec::from([NameServer, Broker, NameServer, Broker].map(|to| dealer.deal(to)));
        let workers: Vec<_> = dealt.iter().flatten().map(|(worker, _)| *worker).collect();
        assert_eq!(workers, [0, 0, 1, 1]);
        assert!(dealer.deal(Broker).is_none());

        dealt.pop();
        assert_eq!(dealer.deal(Broker).map(|(worker, _)| worker), Some(1));
    }
}
