//! A worker's sockets: which have something to read, and what each still has to write.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use bytes::{Buf, Bytes};
use gantry_core::{ConnectionId, Input, Map};
use smallvec::SmallVec;

use super::handshakes::Handshakes;
use crate::acceptor::{Accepted, Seat};
use crate::buffers::ReadBuffers;
use crate::doorbell::Doorbell;
use crate::tls::Layer;
use crate::{Socket, Tls};

/// A round stops reading after this much, so that the disk starts on the first requests while the
/// rest are read, and a finished sync is answered within a fraction of a millisecond.
const READ_BYTES_PER_ROUND: usize = 256 * 1024;

/// What a small read counts as against that budget, since its system call costs as much.
const MIN_READ_COST_BYTES: usize = 2048;

/// What a step of a TLS handshake counts as, for its cryptography.
const HANDSHAKE_COST_BYTES: usize = 32 * 1024;

/// `IOV_MAX` on Linux and macOS.
const SLICES_PER_WRITE: usize = 1024;

/// So many full sockets are ordinary, and not worth a copy of what waits for them.
const FULL_SOCKETS_WITHOUT_COPIES: usize = 4;

pub(super) struct Connections<S> {
    open: Map<ConnectionId, Connection<S>>,
    /// Connections that may have bytes to read, in the order in which they get their share.
    readable: VecDeque<ConnectionId>,
    /// Connections that have bytes to write, and may have room for them.
    writable: Vec<ConnectionId>,
    buffers: ReadBuffers,
    bell: Arc<Doorbell>,
    next_id: u64,
    tls: Tls,
    handshakes: Handshakes,
    /// Each connection whose socket is full holds one of these.
    full: Rc<()>,
}

struct Connection<S> {
    socket: Layer<S>,
    peer: SocketAddr,
    /// Rings the worker's bell with this connection's id.
    waker: Waker,
    unsent: VecDeque<Bytes>,
    /// While its socket is full: its part in that count, and how much was last copied.
    full: Option<(Rc<()>, usize)>,
    paused: bool,
    /// Whether it is in [`Connections::readable`].
    queued: bool,
    _seat: Seat,
}

impl<S: Socket> Connections<S> {
    pub(super) fn new(bell: Arc<Doorbell>, tls: Tls) -> Self {
        Self {
            open: Map::default(),
            readable: VecDeque::new(),
            writable: Vec::new(),
            buffers: ReadBuffers::default(),
            bell,
            next_id: 0,
            tls,
            handshakes: Handshakes::default(),
            full: Rc::default(),
        }
    }

    /// Takes on a connection, and gives the input that tells the core.
    pub(super) fn open(
        &mut self,
        Accepted { stream, service, local, peer, seat, dial }: Accepted,
        adopt: impl FnOnce(TcpStream) -> io::Result<S>,
    ) -> Option<Input> {
        let socket = adopt(stream)
            .and_then(|socket| match &dial {
                Some(address) => Layer::dialled(socket, &self.tls, address),
                None => Ok(Layer::accepted(socket, &self.tls)),
            })
            .inspect_err(
                |error| tracing::warn!(%peer, ?dial, %error, "cannot watch a new connection"),
            )
            .ok()?;
        let id = ConnectionId(self.next_id);
        self.next_id += 1;
        let connection = Connection {
            socket,
            peer,
            waker: self.bell.waker(Some(id.0)),
            unsent: VecDeque::new(),
            full: None,
            paused: false,
            queued: true,
            _seat: seat,
        };
        self.open.insert(id, connection);
        self.readable.push_back(id);
        Some(Input::Connected { connection: id, service, local, peer })
    }

    /// Notes that a socket rang the bell, which does not say in which direction it is ready.
    pub(super) fn wake(&mut self, token: u64) {
        let id = ConnectionId(token);
        let Some(connection) = self.open.get_mut(&id) else { return };
        if !connection.unsent.is_empty() {
            self.writable.push(id);
        }
        if !connection.paused && !mem::replace(&mut connection.queued, true) {
            self.readable.push_back(id);
        }
    }

    /// A paused socket is not polled, so even its hang-up wakes nobody twice. That is noticed when
    /// it is resumed, or written to.
    pub(super) fn pause(&mut self, id: ConnectionId) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.paused = true;
        }
    }

    pub(super) fn resume(&mut self, id: ConnectionId) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.paused = false;
            self.wake(id.0);
        }
    }

    /// Queues bytes for the next [`write`](Self::write).
    pub(super) fn send(&mut self, id: ConnectionId, mut chunks: Vec<Bytes>) {
        let Some(connection) = self.open.get_mut(&id) else { return };
        chunks.retain(|chunk| !chunk.is_empty());
        if connection.unsent.is_empty() {
            connection.unsent = chunks.into();
            self.writable.push(id);
        } else {
            connection.unsent.extend(chunks);
        }
    }

    pub(super) fn close(&mut self, id: ConnectionId) {
        if let Some(mut connection) = self.open.swap_remove(&id) {
            // Replies of this same turn have not had their chance yet.
            let _ = connection.poll_flush(&mut 0);
            connection.socket.say_goodbye(&mut Context::from_waker(&connection.waker));
            self.handshakes.note(id, false);
        }
    }

    /// When the oldest handshake will have stalled.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.handshakes.deadline()
    }

    pub(super) fn close_stalled_handshakes(&mut self, inputs: &mut Vec<Input>) {
        while let Some(id) = self.handshakes.pop_stalled() {
            self.handshakes.warn(self.open[&id].peer, "its TLS handshake has stalled");
            self.disconnect(id, inputs);
        }
    }

    /// How many reads and writes are waiting to be tried.
    pub(super) fn waiting(&self) -> usize {
        self.readable.len() + self.writable.len()
    }

    pub(super) fn has_readable(&self) -> bool {
        !self.readable.is_empty()
    }

    /// Reads from ready sockets in turn, up to the round's budget.
    pub(super) fn read(&mut self, inputs: &mut Vec<Input>) {
        let mut budget = READ_BYTES_PER_ROUND;
        while let Some(id) = self.readable.pop_front() {
            let Some(connection) = self.open.get_mut(&id) else { continue };
            connection.queued = false;
            let mut cx = Context::from_waker(&connection.waker);
            while !connection.paused {
                let read = connection.socket.poll_read(&mut cx, self.buffers.unfilled());
                let is_handshaking = connection.socket.is_handshaking();
                self.handshakes.note(id, is_handshaking);
                match read {
                    Poll::Pending if is_handshaking => {
                        budget = budget.saturating_sub(HANDSHAKE_COST_BYTES);
                        if budget == 0 {
                            return;
                        }
                        break;
                    }
                    Poll::Pending => break,
                    Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                        self.handshakes.warn(connection.peer, error);
                        self.disconnect(id, inputs);
                        break;
                    }
                    Poll::Ready(Ok(0) | Err(_)) => {
                        self.disconnect(id, inputs);
                        break;
                    }
                    Poll::Ready(Ok(len)) => {
                        let bytes = self.buffers.take(len);
                        inputs.push(Input::Received { connection: id, bytes });
                        budget = budget.saturating_sub(len.max(MIN_READ_COST_BYTES));
                    }
                }
                if budget == 0 {
                    connection.queued = true;
                    return self.readable.push_back(id);
                }
            }
        }
    }

    /// Writes to every socket that has bytes waiting, until they are gone or it is full.
    pub(super) fn write(&mut self, inputs: &mut Vec<Input>) {
        let mut writable = mem::take(&mut self.writable);
        for id in writable.drain(..) {
            let Some(connection) = self.open.get_mut(&id) else { continue };
            let mut len = 0;
            match connection.poll_flush(&mut len) {
                Poll::Ready(Ok(())) => connection.full = None,
                Poll::Pending => connection.note_full(&self.full),
                Poll::Ready(Err(_)) => {
                    self.disconnect(id, inputs);
                    continue;
                }
            }
            if len > 0 {
                inputs.push(Input::Sent { connection: id, len });
            }
        }
        self.writable = writable;
    }

    fn disconnect(&mut self, id: ConnectionId, inputs: &mut Vec<Input>) {
        self.open.swap_remove(&id);
        self.handshakes.note(id, false);
        inputs.push(Input::Disconnected(id));
    }
}

impl<S: Socket> Connection<S> {
    /// The core counts the bytes that are left, but they keep all of their buffers in memory. In a
    /// crowd they are moved to one that fits, and again whenever half of that has gone.
    fn note_full(&mut self, full: &Rc<()>) {
        let (_, copied) = self.full.get_or_insert_with(|| (full.clone(), usize::MAX));
        if Rc::strong_count(full) - 1 > FULL_SOCKETS_WITHOUT_COPIES {
            let left: usize = self.unsent.iter().map(Bytes::len).sum();
            if left < *copied / 2 {
                *copied = left;
                self.unsent = [self.unsent.make_contiguous().concat().into()].into();
            }
        }
    }

    /// Writes what is waiting, and adds what the socket took to `sent`.
    fn poll_flush(&mut self, sent: &mut usize) -> Poll<io::Result<()>> {
        let mut cx = Context::from_waker(&self.waker);
        while !self.unsent.is_empty() {
            let mut taken = {
                let chunks = self.unsent.iter().take(SLICES_PER_WRITE);
                let slices: SmallVec<_, 64> = chunks.map(|chunk| IoSlice::new(chunk)).collect();
                ready!(self.socket.poll_write(&mut cx, &slices))?
            };
            if taken == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            *sent += taken;
            while let Some(chunk) = self.unsent.pop_front_if(|chunk| chunk.len() <= taken) {
                taken -= chunk.len();
            }
            if let Some(chunk) = self.unsent.front_mut() {
                chunk.advance(taken);
            }
        }
        self.unsent = VecDeque::new();
        Poll::Ready(Ok(()))
    }
}
