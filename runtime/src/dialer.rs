//! Connects to other nodes. Resolving a name blocks, and dialling is rare, so each attempt gets a
//! short-lived thread, whatever the runtime.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use gantry_core::{DialTicket, Service};

use crate::acceptor::{Accepted, Seat, prepare};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

type Dialled = (DialTicket, io::Result<Accepted>);

pub(crate) struct Dialer {
    sender: mpsc::Sender<Dialled>,
    receiver: mpsc::Receiver<Dialled>,
    waker: Waker,
}

impl Dialer {
    /// `waker` is woken when an attempt has ended.
    pub(crate) fn new(waker: Waker) -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver, waker }
    }

    pub(crate) fn dial(&self, ticket: DialTicket, address: Arc<str>) {
        let (sender, waker) = (self.sender.clone(), self.waker.clone());
        let attempt = move || {
            let result = dial(&address);
            let result =
                result.inspect_err(|error| tracing::debug!(%address, %error, "cannot connect"));
            // The worker may have stopped meanwhile.
            let _ = sender.send((ticket, result));
            waker.wake();
        };
        if let Err(error) = thread::Builder::new().name("gantry-dial".into()).spawn(attempt) {
            let _ = self.sender.send((ticket, Err(error)));
        }
    }

    pub(crate) fn finished(&self) -> Option<Dialled> {
        self.receiver.try_recv().ok()
    }
}

fn dial(address: &Arc<str>) -> io::Result<Accepted> {
    let stream = connect(address, CONNECT_TIMEOUT)?;
    let (local, peer) = (stream.local_addr()?, stream.peer_addr()?);
    let (service, seat, dial) = (Service::Peer, Seat::default(), Some(address.clone()));
    Ok(Accepted { stream, service, local, peer, seat, dial })
}

/// Connects to `host:port`, ready for [`Runtime::adopt`](crate::Runtime::adopt). It blocks, for up to
/// `timeout` on each address that the host has.
pub fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
    for peer in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&peer, timeout) {
            Ok(stream) => return prepare(&stream).map(|_| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
