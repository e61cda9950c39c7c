//! Sockets and timers for a client.

use std::collections::HashMap;
use std::future::pending;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use gantry_core::client::{Address, Input, Machine, Output};
use gantry_core::{ConnectionId, Moment, Now};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio_rustls::TlsConnector;

use crate::rustls::ClientConfig;
use crate::{Security, server_name};

/// Holds several pull replies, so that few frames straddle two reads and have to be copied.
const READ_BYTES: usize = 256 * 1024;

/// Reads that the machine has not seen yet. Past it, sockets are not read.
const QUEUED_INPUTS: usize = 16;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time, as every [`Driver`] of this process tells it to its machine.
pub fn now() -> Now {
    let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Now { monotonic: Moment::ZERO + ORIGIN.elapsed(), wall_ms: wall.as_millis() as i64 }
}

/// Carries out a machine's outputs and feeds it inputs, while one of its futures is polled. Those
/// are safe to cancel. Dropping the driver closes its connections.
#[derive(Debug)]
pub struct Driver<M> {
    /// The machine. What a call on it asks for is done by the next [`turn`](Self::turn).
    pub machine: M,
    security: Security,
    connections: HashMap<ConnectionId, Connection>,
    report: mpsc::Sender<Input>,
    inputs: mpsc::Receiver<Input>,
}

#[derive(Debug)]
struct Connection {
    /// Unbounded, since machines bound what they have in flight.
    writes: mpsc::UnboundedSender<Bytes>,
    task: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<M: Machine> Driver<M> {
    /// A driver with no connections yet.
    pub fn new(machine: M) -> Self {
        Self::secured(machine, Security::default())
    }

    /// A driver that signs and encrypts what its machine sends.
    pub fn secured(machine: M, security: Security) -> Self {
        let (report, inputs) = mpsc::channel(QUEUED_INPUTS);
        Self { machine, security, connections: HashMap::new(), report, inputs }
    }

    /// Turns until the machine has something to report.
    pub async fn next_event(&mut self) -> M::Event {
        loop {
            if let Some(event) = self.machine.poll_event() {
                return event;
            }
            self.turn().await;
        }
    }

    /// Does what the machine wants done, and waits until something has happened to it.
    pub async fn turn(&mut self) {
        while let Some(output) = self.machine.poll_output() {
            self.carry_out(output);
        }
        let timer = async {
            match self.machine.deadline() {
                Some(due) => tokio::time::sleep_until((*ORIGIN + due.elapsed()).into()).await,
                None => pending().await,
            }
        };
        let input = tokio::select! {
            biased;
            Some(input) = self.inputs.recv() => input,
            () = timer => Input::Timer,
        };
        if let Input::Disconnected { connection, .. } = &input {
            self.connections.remove(connection);
        }
        self.machine.handle(now(), input);
    }

    fn carry_out(&mut self, output: Output) {
        match output {
            Output::Connect { connection, address } => {
                let (writes, queued) = mpsc::unbounded_channel();
                let (report, tls) = (self.report.clone(), self.security.tls.clone());
                let task = tokio::spawn(async move {
                    let cause = match connect(connection, address, tls, queued, &report).await {
                        Ok(()) => "the server closed it".into(),
                        Err(error) => error.to_string(),
                    };
                    report.send(Input::Disconnected { connection, cause }).await.ok();
                });
                let task = task.abort_handle();
                self.connections.insert(connection, Connection { writes, task });
            }
            Output::Send { connection, mut bytes } => {
                if let Some(credentials) = &self.security.credentials {
                    let mut signed = BytesMut::with_capacity(bytes.len() + 256);
                    credentials.sign(&bytes, &mut signed);
                    bytes = signed.freeze();
                }
                // A task that has ended has reported why.
                if let Some(connection) = self.connections.get(&connection) {
                    connection.writes.send(bytes).ok();
                }
            }
            Output::Close(connection) => drop(self.connections.remove(&connection)),
        }
    }
}

async fn connect(
    connection: ConnectionId,
    address: Address,
    tls: Option<Arc<ClientConfig>>,
    writes: mpsc::UnboundedReceiver<Bytes>,
    report: &mpsc::Sender<Input>,
) -> io::Result<()> {
    let mut stream = TcpStream::connect(&*address).await?;
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return converse(connection, stream.split(), writes, report).await };
    let stream = TlsConnector::from(tls).connect(server_name(&address)?, stream).await?;
    converse(connection, tokio::io::split(stream), writes, report).await
}

async fn converse(
    connection: ConnectionId,
    (mut reader, mut writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    mut writes: mpsc::UnboundedReceiver<Bytes>,
    report: &mpsc::Sender<Input>,
) -> io::Result<()> {
    report.send(Input::Connected(connection)).await.ok();
    let read = async {
        let mut buffer = BytesMut::new();
        loop {
            if buffer.capacity() < READ_BYTES / 4 {
                buffer.reserve(READ_BYTES);
            }
            if reader.read_buf(&mut buffer).await? == 0 {
                return Ok(());
            }
            report.send(Input::Received { connection, bytes: buffer.split().freeze() }).await.ok();
        }
    };
    let write = async {
        while let Some(bytes) = writes.recv().await {
            writer.write_all(&bytes).await?;
            writer.flush().await?;
        }
        Ok(())
    };
    tokio::select! {
        result = read => result,
        result = write => result,
    }
}
