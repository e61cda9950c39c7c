//! gRPC for the workloads, whose clients and checkers think in remoting frames.
//!
//! A client's [`Relay`] turns each frame into a call, and puts the frame itself into a field that the
//! broker skips. The [`Tap`] at the broker's socket takes it out again, and both translate the reply.
//! So one set of checkers judges both protocols, also within one topic and group.

mod relay;
mod replies;
mod tap;

use bytes::Bytes;

pub(crate) use self::relay::{LEASE, MIN_INVISIBLE, Relay};
pub(crate) use self::tap::Tap;

/// What is appended to a request.
#[derive(Clone, PartialEq, prost::Message)]
struct Enclosure {
    #[prost(bytes = "bytes", tag = 1000)]
    frame: Bytes,
}
