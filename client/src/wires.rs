//! A client's sockets.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::task::{Context, Poll, ready};
use std::thread;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_channel::oneshot;
use futures_util::FutureExt;
use gantry_core::ConnectionId;
use gantry_core::client::{Address, Input, Output};
use gantry_runtime::tls::Layer;
use gantry_runtime::{ReadBuffers, Runtime, Socket};

use crate::Security;

/// For each address that a name has. The machine gives up on them all after three seconds.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

/// How much is read from one socket before the application gets a turn.
const READ_BUDGET_BYTES: usize = 1 << 20;

pub(crate) struct Wires<R: Runtime> {
    security: Security,
    /// Few enough to poll them all: name servers and the brokers of the client's topics.
    wires: Vec<Wire<R>>,
    buffers: ReadBuffers,
}

struct Wire<R: Runtime> {
    id: ConnectionId,
    address: Address,
    stage: Stage<R::Socket>,
    /// Unbounded, since machines bound what they have in flight.
    unsent: VecDeque<Bytes>,
}

enum Stage<S> {
    Dialling(oneshot::Receiver<io::Result<TcpStream>>),
    Open { socket: Layer<S>, is_reported: bool },
}

impl<R: Runtime> Wires<R> {
    pub(crate) fn new(security: Security) -> Self {
        Self { security, wires: Vec::new(), buffers: ReadBuffers::default() }
    }

    /// Collects what has happened on the sockets.
    pub(crate) fn read(&mut self, cx: &mut Context<'_>, inputs: &mut Vec<Input>) {
        let Self { security, wires, buffers } = self;
        wires.retain_mut(|wire| {
            let state = wire.poll_read(cx, security, buffers, inputs);
            wire.survives(state, inputs)
        });
    }

    /// Writes as much as the sockets take. A connection that fails adds an input.
    pub(crate) fn write(&mut self, cx: &mut Context<'_>, inputs: &mut Vec<Input>) {
        self.wires.retain_mut(|wire| {
            let state = wire.poll_write(cx);
            wire.survives(state, inputs)
        });
    }

    pub(crate) fn carry_out(&mut self, cx: &Context<'_>, output: Output) {
        match output {
            Output::Connect { connection: id, address } => {
                let stage = Stage::Dialling(dial(address.clone()));
                self.wires.push(Wire { id, address, stage, unsent: VecDeque::new() });
                // Nothing waits for the dialling until it has been polled.
                cx.waker().wake_by_ref();
            }
            Output::Send { connection, mut bytes } => {
                if let Some(credentials) = &self.security.credentials {
                    let mut signed = BytesMut::with_capacity(bytes.len() + 256);
                    credentials.sign(&bytes, &mut signed);
                    bytes = signed.freeze();
                }
                if let Some(wire) = self.wires.iter_mut().find(|wire| wire.id == connection) {
                    wire.unsent.push_back(bytes);
                }
            }
            Output::Close(connection) => self.wires.retain(|wire| wire.id != connection),
        }
    }
}

impl<R: Runtime> Wire<R> {
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        security: &Security,
        buffers: &mut ReadBuffers,
        inputs: &mut Vec<Input>,
    ) -> Poll<io::Result<()>> {
        let mut budget = READ_BUDGET_BYTES;
        while budget > 0 {
            match &mut self.stage {
                Stage::Dialling(dialled) => {
                    let stream = ready!(dialled.poll_unpin(cx)).map_err(io::Error::other)??;
                    let socket =
                        Layer::client(R::adopt(stream)?, security.tls.clone(), &self.address)?;
                    self.stage = Stage::Open { socket, is_reported: false };
                }
                Stage::Open { socket, is_reported } => {
                    let read = socket.poll_read(cx, buffers.unfilled())?;
                    if !socket.is_handshaking() && !std::mem::replace(is_reported, true) {
                        inputs.push(Input::Connected(self.id));
                    }
                    let len = ready!(read);
                    if len == 0 {
                        return Poll::Ready(Err(io::Error::other("the server closed it")));
                    }
                    inputs.push(Input::Received { connection: self.id, bytes: buffers.take(len) });
                    budget = budget.saturating_sub(len);
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let (Stage::Open { socket, .. }, Some(bytes)) =
            (&mut self.stage, self.unsent.front_mut())
        {
            match ready!(socket.poll_write(cx, &[IoSlice::new(bytes)]))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                len if len == bytes.len() => _ = self.unsent.pop_front(),
                len => bytes.advance(len),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn survives(&self, state: Poll<io::Result<()>>, inputs: &mut Vec<Input>) -> bool {
        let Poll::Ready(Err(error)) = state else { return true };
        inputs.push(Input::Disconnected { connection: self.id, cause: error.to_string() });
        false
    }
}

/// Resolving a name blocks, and dialling is rare, so it gets a short-lived thread on any runtime.
fn dial(address: Address) -> oneshot::Receiver<io::Result<TcpStream>> {
    let (sender, receiver) = oneshot::channel();
    let attempt = move || _ = sender.send(gantry_runtime::connect(&address, CONNECT_TIMEOUT));
    if let Err(error) = thread::Builder::new().name("gantry-dial".into()).spawn(attempt) {
        tracing::error!(%error, "cannot start a thread to connect");
    }
    receiver
}
