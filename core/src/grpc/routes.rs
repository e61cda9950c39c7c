//! Routes and assignments. Every queue's endpoints are those on which the client reached us, since
//! any node serves any call.

use std::net::SocketAddr;

use super::call::Call;
use super::exchange::{Exchange, Halt};
use super::schema::*;
use crate::catalog::{BrokerId, TopicSettings};
use crate::intake::{self, DEFAULT_QUEUES};
use crate::operation::Refusal;
use crate::wire::Language;
use crate::wire::code::perm;

/// The id of a queue that stands for all of one broker name's.
pub(super) const ALL_QUEUES: i32 = -1;

pub(super) const TYPE_ATTRIBUTE: &str = "message.type";

/// A route repeats them for every queue.
const MAX_ENDPOINTS_BYTES: usize = 512;

/// The one type that a topic is for, if it has one.
pub(super) fn declared_type(settings: &TopicSettings) -> Option<MessageType> {
    settings.attributes.get(TYPE_ATTRIBUTE)?.parse().ok()
}

/// The types of message that a topic takes. Lite topics and priorities change how it is read, so
/// those must be declared.
pub(super) fn accepted_types(
    settings: &TopicSettings,
) -> impl Iterator<Item = MessageType> + use<> {
    use MessageType::{Delay, Fifo, Normal, Transaction};
    let declared = declared_type(settings);
    let basic = [Normal, Fifo, Delay, Transaction].into_iter();
    basic.filter(move |_| declared.is_none()).chain(declared)
}

impl Exchange<'_> {
    pub(super) fn route(
        &mut self,
        call: &Call,
        request: QueryRouteRequest,
    ) -> Result<QueryRouteReply, Halt> {
        let (endpoints, mut message_queues) = (self.endpoints(request.endpoints)?, Vec::new());
        for (broker, settings) in self.placements(request.topic.as_topic()?)? {
            let queue = |id| self.queue(&request.topic, broker, &settings, id, &endpoints);
            message_queues.extend((0..settings.queues().into()).map(queue));
        }
        // A topic that is yet to be made takes any type. Other clients are told not to check, since
        // their older releases fail on a route that lists these.
        if call.origin.language == Language::Python
            && self.cx.placements(&request.topic.name).is_empty()
        {
            let newer = [MessageType::Lite as i32, MessageType::Priority as i32];
            message_queues.iter_mut().for_each(|queue| queue.accept_message_types.extend(newer));
        }
        Ok(QueryRouteReply { status: Status::ok(), message_queues })
    }

    /// Every member gets every broker name. The shards then share the messages out.
    pub(super) fn assignment(
        &mut self,
        _: &Call,
        request: QueryAssignmentRequest,
    ) -> Result<QueryAssignmentReply, Halt> {
        request.group.as_group()?;
        let (endpoints, name) = (self.endpoints(request.endpoints)?, request.topic.as_topic()?);
        let placements = self.placements(name)?;
        let readable = placements.iter().filter(|(_, settings)| is_readable(settings));
        let assignment = |(broker, settings): &(_, _)| Assignment {
            message_queue: self.queue(&request.topic, *broker, settings, ALL_QUEUES, &endpoints),
        };
        let assignments: Vec<_> = readable.map(assignment).collect();
        if assignments.is_empty() {
            return Err(not_readable(name).into());
        }
        Ok(QueryAssignmentReply { status: Status::ok(), assignments })
    }

    /// Those of a topic, or those that its first send would give it. Clients do not start without.
    pub(super) fn placements(&self, name: &str) -> Result<Vec<(BrokerId, TopicSettings)>, Refusal> {
        let placements = self.cx.placements(name);
        if !placements.is_empty() {
            return Ok(placements);
        }
        let wishes = TopicSettings::with_queues(DEFAULT_QUEUES);
        let settings = intake::settings_for_new(name, Some(wishes), &self.cx.config)?;
        Ok(self.cx.brokers_for_new(name).map(|broker| (broker, settings.clone())).collect())
    }

    fn queue(
        &self,
        topic: &Resource,
        broker: BrokerId,
        settings: &TopicSettings,
        id: i32,
        endpoints: &Endpoints,
    ) -> MessageQueue {
        let may = |bit, queues: u16| i32::from(settings.perm & bit != 0 && id < queues.into());
        let (read, write) = (
            may(perm::READ, settings.read_queue_nums),
            may(perm::WRITE, settings.write_queue_nums),
        );
        MessageQueue {
            topic: Resource { namespace: truncated(&topic.namespace), name: topic.name.clone() },
            id,
            // None, read, write and both are 1 to 4.
            permission: 1 + read + 2 * write,
            broker: Broker {
                name: self.cx.broker_name(broker).into(),
                endpoints: endpoints.clone(),
            },
            accept_message_types: accepted_types(settings).map(|kind| kind as i32).collect(),
        }
    }

    fn endpoints(&self, given: Endpoints) -> Result<Endpoints, Status> {
        if prost::Message::encoded_len(&given) > MAX_ENDPOINTS_BYTES {
            let rule = format!("the endpoints are over the limit of {MAX_ENDPOINTS_BYTES} bytes");
            return Err(Status::new(code::ILLEGAL_ACCESS_POINT, rule));
        }
        let own = |local: SocketAddr| Endpoints {
            scheme: if local.is_ipv4() { SCHEME_IPV4 } else { SCHEME_IPV6 },
            addresses: vec![Address { host: local.ip().to_string(), port: local.port().into() }],
        };
        Ok(if given.addresses.is_empty() { own(self.connection.local) } else { given })
    }
}

/// A namespace means nothing to the broker, and is only echoed.
fn truncated(namespace: &str) -> String {
    namespace[..namespace.floor_char_boundary(255)].into()
}

pub(super) fn is_readable(settings: &TopicSettings) -> bool {
    settings.perm & perm::READ != 0 && settings.read_queue_nums > 0
}

pub(super) fn not_readable(topic: &str) -> Refusal {
    Refusal::Forbidden(format!("the topic {topic} is not readable"))
}
