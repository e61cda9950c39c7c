//! RocketMQ clients as state machines, for Gantry and for RocketMQ itself.
//!
//! [`Producer`], [`Consumer`] and [`Popper`] are built on [`Caller`], which makes single [`calls`].
//! All are [`Machine`]s, so one driver serves them, over sockets or inside the simulator.

mod alarm;
mod caller;
pub mod calls;
mod consumer;
mod error;
mod frames;
pub(crate) mod java;
mod presence;
mod producer;
mod reply;
mod routes;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub use caller::{CallEvent, Caller};
pub use consumer::{
    Consumer, ConsumerEvent, ConsumerHabits, ConsumerOptions, Delivery, Filter, Loss, Outcome,
    Popper, Source, Start, Strategy, Ticket,
};
pub use error::Error;
pub use frames::Frames;
pub use producer::{
    Half, Message, MessageId, Producer, ProducerEvent, ProducerOptions, QueueChoice, SendId, Sent,
};
pub use reply::{PullStatus, Pulled, Receipt, Reply};
pub use routes::{RouteHabits, TopicRoute};

use crate::wire::body::MessageQueue;
use crate::{ConnectionId, Moment, Now};

/// For every request but a send, a pull and a pop, as long as stock clients wait.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// A server as `host:port`, the way routes spell it. The driver resolves it.
pub type Address = Arc<str>;

/// Reads a list of name servers, as in `mq-1:9876;mq-2:9876`.
pub fn parse_addresses(list: &str) -> Result<Vec<Address>, Error> {
    let is_host = |host: &str| {
        !host.is_empty()
            && host.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:[]%".contains(it))
    };
    let named = list.split([';', ',']).map(str::trim).filter(|address| !address.is_empty());
    let addresses = named.map(|address| match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => {
            Ok(address.into())
        }
        _ => Err(Error::Invalid(format!("{address:?} is not HOST:PORT, as in 127.0.0.1:9876"))),
    });
    match addresses.collect::<Result<Vec<_>, _>>()? {
        none if none.is_empty() => Err(Error::Invalid("the list names no server".into())),
        addresses => Ok(addresses),
    }
}

/// The name or the bare address in `host:port`, which a server's certificate must have.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

/// One queue of a topic on one broker, cheap to clone.
pub type Queue = Arc<MessageQueue>;

/// The boundary between a client and its driver.
///
/// After any call that takes `&mut self`, the driver drains [`poll_output`](Self::poll_output) and
/// reads [`deadline`](Self::deadline) again. Requests made between two drains share one write.
pub trait Machine {
    /// What the client tells its application.
    type Event;

    /// Takes in something that happened.
    fn handle(&mut self, now: Now, input: Input);

    /// The next thing for the driver to do.
    fn poll_output(&mut self) -> Option<Output>;

    /// The next thing for the application to know.
    fn poll_event(&mut self) -> Option<Self::Event>;

    /// When [`Input::Timer`] is due, if no other input comes first.
    fn deadline(&self) -> Option<Moment>;
}

/// Something that happened to a client. Inputs for a connection that it has closed are ignored.
#[derive(Debug)]
pub enum Input {
    /// An [`Output::Connect`] succeeded.
    Connected(ConnectionId),
    /// Bytes arrived, cut anywhere.
    Received {
        /// Where they came from.
        connection: ConnectionId,
        /// All the bytes of one read.
        bytes: Bytes,
    },
    /// A connection ended, or could not be made.
    Disconnected {
        /// The connection, which the driver has let go of.
        connection: ConnectionId,
        /// Why, for people.
        cause: String,
    },
    /// Time has passed.
    Timer,
}

/// Something that a client wants done.
#[derive(Debug)]
pub enum Output {
    /// Open a connection, and report [`Input::Connected`] or [`Input::Disconnected`].
    Connect {
        /// Its name from now on. The client never uses one twice.
        connection: ConnectionId,
        /// Where to.
        address: Address,
    },
    /// Write these bytes, after all earlier ones.
    Send {
        /// Where to write.
        connection: ConnectionId,
        /// One or more whole frames.
        bytes: Bytes,
    },
    /// Close the connection now, dropping unsent bytes, or stop making it.
    Close(ConnectionId),
}
