//! The whole boundary between a worker and the adapter that drives it.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;

use crate::disk::{DiskOp, DiskResult, DiskTicket};
use crate::operator::{Problem, Report, Request};
use crate::{Fatal, Mail};

/// A worker's number, from 0 up to [`Config::workers`](crate::Config::workers).
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct WorkerId(pub u16);

/// Names a connection within its worker. The adapter chooses it, and never uses one twice.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct ConnectionId(pub u64);

/// Ties a connection to the [`Output::Dial`] that asked for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DialTicket(pub u64);

/// Which listener accepted a connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// The name server's port.
    NameServer,
    /// A broker name's port, or the "VIP" port two below it.
    Broker,
    /// The port for the other nodes of a cluster.
    Peer,
    /// The port of RocketMQ 5's gRPC clients, which needs the `grpc` feature.
    Grpc,
}

/// Something that happened to a worker.
///
/// Inputs for a connection that the worker has closed are ignored.
#[derive(Debug)]
pub enum Input {
    /// A connection was accepted. Allowed only after [`Output::Ready`].
    Connected {
        /// The new connection.
        connection: ConnectionId,
        /// The listener that accepted it.
        service: Service,
        /// The address on which the client reached us.
        local: SocketAddr,
        /// The client's address.
        peer: SocketAddr,
    },
    /// An [`Output::Dial`] has ended.
    Dialled {
        /// Its ticket.
        ticket: DialTicket,
        /// The new connection, unless it failed.
        connection: Option<ConnectionId>,
    },
    /// Bytes arrived, cut anywhere. The worker keeps slices of them only while a send is on its
    /// way to the log, so many reads may share one allocation.
    Received {
        /// Where they came from.
        connection: ConnectionId,
        /// All the bytes of one read.
        bytes: Bytes,
    },
    /// The socket took some bytes of earlier [`Output::Send`]s. This is how the worker tells a
    /// slow reader from a quick one.
    Sent {
        /// Where they went.
        connection: ConnectionId,
        /// How many more bytes were taken.
        len: usize,
    },
    /// The peer closed or reset the connection, and the adapter has let go of it.
    Disconnected(ConnectionId),
    /// A disk operation finished. Operations may finish in any order.
    Disk {
        /// The ticket of the [`Output::Disk`].
        ticket: DiskTicket,
        /// How it went.
        result: DiskResult,
    },
    /// Mail from another worker. Mail between two workers keeps its order and is never lost.
    Mail(Mail),
    /// An [operator](crate::operator)'s request, which gets one [`Output::Operator`] unless the
    /// worker stops first.
    Operator {
        /// Below [`TICKETS`](crate::operator::TICKETS), and not that of an unanswered request.
        ticket: u32,
        /// What is asked.
        request: Box<Request>,
    },
    /// Finish what was accepted, make it durable and stop. Every worker must be told. A node of a
    /// cluster first passes its work on, and is to be given connections until it has stopped.
    Stop,
}

/// Something that a worker wants done.
#[derive(Debug)]
pub enum Output {
    /// Write these bytes, after all earlier ones, and report progress with [`Input::Sent`].
    Send {
        /// Where to write.
        connection: ConnectionId,
        /// Everything this turn has for the connection, meant for one vectored write.
        chunks: Vec<Bytes>,
    },
    /// Stop reading from the connection. Bytes already read may still be handed in.
    Pause(ConnectionId),
    /// Read from a paused connection again.
    Resume(ConnectionId),
    /// Close the connection now, dropping unsent bytes. No [`Input::Disconnected`] is expected.
    Close(ConnectionId),
    /// Connect to another node, and report with [`Input::Dialled`] within a few seconds.
    Dial {
        /// To be handed back with the result.
        ticket: DialTicket,
        /// `HOST:PORT`, to be resolved anew each time.
        address: Arc<str>,
    },
    /// Start a disk operation, and report its end with [`Input::Disk`].
    Disk {
        /// To be handed back with the result.
        ticket: DiskTicket,
        /// What to do.
        op: DiskOp,
    },
    /// Deliver mail to another worker.
    Mail {
        /// The receiver, never the sender itself.
        to: WorkerId,
        /// The batch.
        mail: Mail,
    },
    /// The answer to an [`Input::Operator`].
    Operator {
        /// Its ticket.
        ticket: u32,
        /// How it went.
        result: Result<Box<Report>, Problem>,
    },
    /// Every shard of the process has recovered, or the node is waiting to join its cluster: this worker may now be given connections.
    Ready(StoreSummary),
    /// The last output. Earlier mail must still be delivered. A worker that fails tells the others,
    /// which then stop with the same error.
    Stopped(Result<(), Fatal>),
}

/// What the store turned out to be, for the start-up banner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StoreSummary {
    /// How many shards it has.
    pub shards: u16,
    /// How many bytes it may fill.
    pub disk_budget_bytes: u64,
}
