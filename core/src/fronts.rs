//! The two protocols' sides of a worker as one. Each ignores the connections that it does not have.

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::Bytes;

use crate::context::Context;
#[cfg(feature = "grpc")]
use crate::grpc;
use crate::operation::{Answer, Push, Refusal};
use crate::{ConnectionId, Moment, Output, Service, remoting};

#[derive(Default)]
pub(crate) struct Front {
    remoting: remoting::Front,
    #[cfg(feature = "grpc")]
    grpc: grpc::Front,
    refused: Vec<ConnectionId>,
}

/// The same call on each, and an iterator over the results.
macro_rules! each {
    ($self:ident.$method:ident($($argument:expr),*)) => {
        [
            $self.remoting.$method($($argument),*),
            #[cfg(feature = "grpc")]
            $self.grpc.$method($($argument),*),
        ]
        .into_iter()
    };
}

impl Front {
    pub(crate) fn connected(
        &mut self,
        id: ConnectionId,
        service: Service,
        local: SocketAddr,
        peer: SocketAddr,
        cx: &Context,
    ) {
        let limit = cx.config.limits.connections;
        if each!(self.connection_count()).sum::<usize>() >= cx.share_of(limit) {
            tracing::warn!(%peer, "refused a connection: the limit is {limit}");
            return self.refused.push(id);
        }
        #[cfg(feature = "grpc")]
        if service == Service::Grpc {
            return self.grpc.connected(id, local, peer, cx);
        }
        self.remoting.connected(id, service, local, peer, cx);
    }

    pub(crate) fn received(&mut self, id: ConnectionId, bytes: Bytes, cx: &mut Context) {
        #[cfg(feature = "grpc")]
        if self.grpc.has(id) {
            return self.grpc.received(id, bytes, cx);
        }
        self.remoting.received(id, bytes, cx);
    }

    pub(crate) fn sent(&mut self, id: ConnectionId, len: usize, cx: &mut Context) {
        _ = each!(self.sent(id, len, cx));
    }

    pub(crate) fn disconnected(&mut self, id: ConnectionId, cx: &mut Context) {
        _ = each!(self.disconnected(id, cx));
    }

    #[inline]
    pub(crate) fn answered(
        &mut self,
        slot: u32,
        result: Result<Answer, Refusal>,
        cx: &mut Context,
    ) {
        #[cfg(feature = "grpc")]
        if grpc::owns_slot(slot) {
            return self.grpc.answered(slot, result, cx);
        }
        self.remoting.answered(slot, result, cx);
    }

    /// What no gRPC client takes is left to the other side, which tells its sender so.
    pub(crate) fn push(&mut self, id: ConnectionId, push: Push, cx: &mut Context) {
        #[cfg(feature = "grpc")]
        if self.grpc.push(id, &push, cx) {
            return;
        }
        self.remoting.push(id, push, cx);
    }

    pub(crate) fn can_resume(&self) -> bool {
        self.remoting.can_resume()
    }

    pub(crate) fn turn(&mut self, cx: &mut Context) {
        _ = each!(self.turn(cx));
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        Moment::earliest(each!(self.deadline()))
    }

    pub(crate) fn flush(&mut self, outputs: &mut VecDeque<Output>) {
        outputs.extend(self.refused.drain(..).map(Output::Close));
        _ = each!(self.flush(outputs));
    }

    pub(crate) fn begin_stop(&mut self, cx: &mut Context) {
        _ = each!(self.begin_stop(cx));
    }

    /// gRPC clients follow no route away from a node, so waiting would not move them.
    pub(crate) fn has_broker_clients(&self) -> bool {
        self.remoting.has_broker_clients()
    }

    pub(crate) fn is_drained(&self) -> bool {
        each!(self.is_drained()).all(|is_drained| is_drained)
    }

    pub(crate) fn close_all(&mut self, cx: &mut Context) {
        _ = each!(self.close_all(cx));
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        each!(self.buffered_bytes()).sum()
    }
}
