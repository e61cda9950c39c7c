//! Showing a cluster, and changing its members.

use super::exchange::{Exchange, Handled};
use crate::Service;
use crate::access::Claim;
use crate::operation::{Edit, Quoted, Refusal};
use crate::wire::body::to_json;
use crate::wire::code::request;

/// A DNS name at its longest, and a port.
const MAX_ADDRESS_BYTES: usize = 260;

impl Exchange<'_> {
    /// Whether the node's catalog can be trusted for this request. Old routes would keep clients away
    /// from the nodes that can serve them, whereas a broker's requests wait for their leader anyway.
    #[inline]
    pub(super) fn is_in_touch(&mut self) -> bool {
        let is_about_node =
            matches!(self.frame.head.code, request::CLUSTER_STATUS | request::HTTP_PORT);
        if !self.cx.shape.is_cluster() || is_about_node {
            return true;
        }
        let view = &self.cx.cluster;
        let is_recent =
            view.has_quorum || view.is_informed && self.connection.service != Service::NameServer;
        let is_in_touch = self.connection.has_synced
            || is_recent && !self.names_something_unknown() && !self.names_unknown_user();
        self.connection.has_synced = !is_in_touch;
        is_in_touch
    }

    pub(super) fn cluster_status(&mut self) -> Handled {
        self.succeed(&to_json(&crate::cluster::survey(self.cx)))
    }

    pub(super) fn edit_cluster(&mut self) -> Handled {
        let address = self.frame.text("address")?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:[]".contains(&byte);
        let has_port =
            address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if !has_port || address.len() > MAX_ADDRESS_BYTES || !address.bytes().all(is_plain) {
            return Err(Refusal::Invalid(format!("{} is not HOST:PORT", Quoted(&address))).into());
        }
        self.edit(Edit::Seat(address.into(), self.frame.head.code == request::ADD_NODE))
    }

    /// A user may be so new that only this node lacks it, and a refused client does not try again.
    fn names_unknown_user(&self) -> bool {
        !self.cx.is_open() && self.cx.lacks_user(&Claim::remoting(self.frame))
    }

    /// A topic or a group may be so new that only this node lacks it. "No offset" would then have a
    /// consumer skip its backlog. A send asks the coordinator for a missing topic by itself.
    fn names_something_unknown(&self) -> bool {
        use request::{SEND, SEND_BATCH, SEND_SHORT};
        let is_unknown = |(key, value): (&[u8], crate::wire::Text)| match key {
            b"topic" if self.connection.service == Service::NameServer => {
                self.cx.catalog.topics_named(&value.to_str()).is_empty()
            }
            b"topic" => self.topic(&value.to_str()).is_none(),
            b"consumerGroup" | b"group" => {
                self.cx.catalog.remembered_group(&value.to_str()).is_none()
            }
            _ => false,
        };
        !matches!(self.frame.head.code, SEND | SEND_SHORT | SEND_BATCH)
            && self.frame.fields().any(is_unknown)
    }
}
