//! A [`Socket`] that turns out, by its first byte, to carry TLS or cleartext.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};

use super::Tls;
use crate::Socket;

/// Starts every TLS connection. A remoting frame starts with 0 or 1, and HTTP and peers with a letter.
const HANDSHAKE_RECORD: u8 = 0x16;

/// A record that earlier reads began can add this much to a read's cleartext.
const RECORD_BYTES: usize = 18 * 1024;

/// A socket, with TLS or without. A read needs a buffer of at least 64 KiB.
pub struct Layer<S> {
    socket: S,
    mode: Mode,
    /// A write was put off until the connection is ready for it, and nothing else will wake it.
    write_waits: bool,
}

enum Mode {
    Undecided(Tls),
    Clear,
    Secure(Box<Session>),
}

struct Session {
    tls: Connection,
    /// Cleartext that is encrypted and not all written yet. It is reported as taken only once it
    /// is, so that the caller keeps polling, and sees a slow reader as it would without TLS.
    unreported: usize,
}

impl<S: Socket> Layer<S> {
    pub(crate) fn accepted(socket: S, tls: &Tls) -> Self {
        Self { socket, mode: Mode::Undecided(tls.clone()), write_waits: false }
    }

    /// A connection to the node at `host:port`.
    pub(crate) fn dialled(socket: S, tls: &Tls, address: &str) -> io::Result<Self> {
        Self::client(socket, tls.peer_config(), address)
    }

    /// A connection to the server at `host:port`. The first read starts any handshake.
    pub fn client(socket: S, config: Option<Arc<ClientConfig>>, address: &str) -> io::Result<Self> {
        let mode = match config {
            Some(config) => {
                let name = gantry_core::client::host_of(address).to_owned();
                let name = name.try_into().map_err(invalid)?;
                let tls = ClientConnection::new(config, name).map_err(invalid)?.into();
                Mode::Secure(Box::new(Session { tls, unreported: 0 }))
            }
            None => Mode::Clear,
        };
        Ok(Self { socket, mode, write_waits: false })
    }

    /// Whether a handshake is under way, or is required and has yet to begin.
    pub fn is_handshaking(&self) -> bool {
        match &self.mode {
            Mode::Undecided(tls) => tls.is_required(),
            Mode::Clear => false,
            Mode::Secure(session) => session.tls.is_handshaking(),
        }
    }

    /// Tells a TLS peer that the end is meant, if the socket has room for that.
    pub(crate) fn say_goodbye(&mut self, cx: &mut Context<'_>) {
        if let Mode::Secure(session) = &mut self.mode {
            session.tls.send_close_notify();
            let _ = session.poll_flush(&mut self.socket, cx);
        }
    }

    /// Ciphertext goes into the end of `buffer`, and is decrypted into its start.
    fn poll_decrypt(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let (clear, cipher) = buffer.split_at_mut((buffer.len() + RECORD_BYTES) / 2);
        if let Mode::Secure(session) = &mut self.mode {
            session.flush_own_records(&mut self.socket, cx)?;
        }
        let len = ready!(self.socket.poll_read(cx, cipher))?;
        if len == 0 {
            return Poll::Ready(Ok(0));
        }
        if let Mode::Undecided(tls) = &self.mode {
            self.mode = decide(cipher[0], tls)?;
        }
        let read = match &mut self.mode {
            Mode::Secure(session) => {
                let read = session.decrypt(&cipher[..len], clear);
                // After an error this is the alert that tells the peer why.
                let flushed = session.flush_own_records(&mut self.socket, cx);
                read.and_then(|read| flushed.map(|()| read))?
            }
            _ => {
                clear[..len].copy_from_slice(&cipher[..len]);
                Some(len)
            }
        };
        // With no cleartext to show, other connections get their turn before the next read.
        if read.is_none() || !self.is_handshaking() && mem::take(&mut self.write_waits) {
            cx.waker().wake_by_ref();
        }
        read.map_or(Poll::Pending, |len| Poll::Ready(Ok(len)))
    }
}

fn decide(first_byte: u8, tls: &Tls) -> io::Result<Mode> {
    if first_byte == HANDSHAKE_RECORD {
        let tls = ServerConnection::new(tls.server_config()).map_err(invalid)?.into();
        Ok(Mode::Secure(Box::new(Session { tls, unreported: 0 })))
    } else if tls.is_required() {
        Err(invalid("it speaks cleartext, and TLS is required"))
    } else {
        Ok(Mode::Clear)
    }
}

impl<S: Socket> Socket for Layer<S> {
    /// Fails with [`ErrorKind::InvalidData`] if the peer breaks a rule of TLS, or of the settings.
    #[inline]
    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        match self.mode {
            Mode::Clear => self.socket.poll_read(cx, buffer),
            _ => self.poll_decrypt(cx, buffer),
        }
    }

    /// After `Pending`, the next call must start with the same bytes.
    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.mode {
            Mode::Clear => self.socket.poll_write(cx, slices),
            Mode::Secure(session) if !session.tls.is_handshaking() => {
                if session.unreported == 0 {
                    ready!(session.poll_flush(&mut self.socket, cx))?;
                    // rustls takes at most 64 KiB.
                    session.unreported = session.tls.writer().write_vectored(slices)?;
                }
                ready!(session.poll_flush(&mut self.socket, cx))?;
                Poll::Ready(Ok(mem::take(&mut session.unreported)))
            }
            _ => {
                self.write_waits = true;
                Poll::Pending
            }
        }
    }
}

impl Session {
    /// How much cleartext there was: zero at the peer's goodbye, and `None` if there is none yet.
    fn decrypt(&mut self, mut cipher: &[u8], clear: &mut [u8]) -> io::Result<Option<usize>> {
        let mut len = 0;
        while !cipher.is_empty() {
            self.tls.read_tls(&mut cipher)?;
            let state = self.tls.process_new_packets().map_err(invalid)?;
            let room = clear.get_mut(len..len + state.plaintext_bytes_to_read());
            let room = room.ok_or_else(|| invalid("its records are too large"))?;
            self.tls.reader().read_exact(room)?;
            len += room.len();
            if state.peer_has_closed() {
                return Ok(Some(len));
            }
        }
        Ok((len > 0).then_some(len))
    }

    /// Writes handshake messages and alerts, unless a write that is under way will.
    fn flush_own_records(
        &mut self,
        socket: &mut impl Socket,
        cx: &mut Context<'_>,
    ) -> io::Result<()> {
        if self.unreported == 0
            && let Poll::Ready(result) = self.poll_flush(socket, cx)
        {
            return result;
        }
        Ok(())
    }

    fn poll_flush(
        &mut self,
        socket: &mut impl Socket,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        while self.tls.wants_write() {
            match self.tls.write_tls(&mut Writer { socket, cx }) {
                Ok(0) => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A socket as rustls wants to write to it.
struct Writer<'a, 'b, S> {
    socket: &'a mut S,
    cx: &'a mut Context<'b>,
}

impl<S: Socket> Write for Writer<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.socket.poll_write(self.cx, slices) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn invalid(problem: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}
