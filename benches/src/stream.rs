//! A connection of a load, with or without TLS, that never blocks.

use std::io::{ErrorKind, Read, Write};

use anyhow::Context;
use gantry_client::rustls::{ClientConnection, StreamOwned};
use gantry_client::{Security, server_name};
use mio::net::TcpStream;
use mio::{Interest, Poll, Token};

use crate::target::BROKER_TIMEOUT;

pub(crate) trait Stream: Read + Write {
    /// Writes as much as the socket takes, and tells how much that was.
    fn write_some(&mut self, bytes: &[u8]) -> anyhow::Result<usize> {
        let mut written = 0;
        let mut write = || {
            while written < bytes.len() {
                written += self.write(&bytes[written..])?;
            }
            self.flush()
        };
        match write() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(written),
            result => result.map(|()| written).context("cannot write to the broker"),
        }
    }
}

impl<T: Read + Write> Stream for T {}

/// Finishes any handshake, so that no send's time includes it, and joins the `poll`.
pub(crate) fn open(
    mut socket: std::net::TcpStream,
    address: &str,
    security: &Security,
    poll: &Poll,
    token: Token,
) -> anyhow::Result<Box<dyn Stream>> {
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(BROKER_TIMEOUT))?;
    let tls = security.tls.clone().map(|config| {
        let mut tls = ClientConnection::new(config, server_name(address)?)?;
        tls.complete_io(&mut socket).context("the TLS handshake failed")?;
        anyhow::Ok(tls)
    });
    let tls = tls.transpose()?;
    socket.set_nonblocking(true)?;
    let mut socket = TcpStream::from_std(socket);
    poll.registry().register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
    Ok(match tls {
        Some(tls) => Box::new(StreamOwned::new(tls, socket)),
        None => Box::new(socket),
    })
}
