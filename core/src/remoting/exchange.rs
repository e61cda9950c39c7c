//! One request being taken: which handler gets it, and what all handlers need.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Connection;
use super::pending::{Awaits, Requests};
use crate::Service;
use crate::catalog::{GroupId, Topic, names};
use crate::context::Context;
use crate::operation::{Caller, CoordinatorOp, Edit, Peer, Refusal, Role};
use crate::wire::code::request;
use crate::wire::{BadField, Frame};

/// What a connection waits for before its next request is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stall {
    /// The topic or group that the request needs, to be made.
    Catalog,
    /// Its own replies to be taken, or its own requests to be answered.
    Backlog,
    /// The worker's sends to be answered.
    Sends,
    /// The worker's large frames to finish.
    Memory,
}

/// Why a handler did not carry its request out.
#[derive(Debug)]
pub(super) enum Halt {
    Refuse(Refusal),
    /// The request is to be taken again later.
    Stall(Stall),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(refusal)
    }
}

impl From<BadField> for Halt {
    fn from(error: BadField) -> Self {
        Self::Refuse(Refusal::Invalid(error.to_string()))
    }
}

pub(super) type Handled = Result<(), Halt>;

pub(super) struct Exchange<'a> {
    pub(super) peer: Peer,
    pub(super) connection: &'a mut Connection,
    pub(super) requests: &'a mut Requests,
    pub(super) cx: &'a mut Context,
    pub(super) frame: &'a Frame<'a>,
    /// What `frame` borrows from.
    pub(super) bytes: &'a Bytes,
}

impl Exchange<'_> {
    #[inline]
    pub(super) fn run(mut self) -> Option<Stall> {
        let verdict = self.connection.verdict.take();
        let handled = match verdict {
            _ if self.frame.head.is_reply() => {
                self.connection.calls.answered(self.frame, self.cx);
                Ok(())
            }
            Some(refusal) => Err(refusal.into()),
            None if self.requests.stopping => Err(Refusal::stopping().into()),
            None => self.dispatch(),
        };
        match handled {
            Ok(()) => {}
            Err(Halt::Refuse(refusal)) => {
                self.connection.refuse(self.frame.head, &refusal, self.requests.stopping)
            }
            Err(Halt::Stall(stall)) => return Some(stall),
        }
        None
    }

    #[inline]
    fn dispatch(&mut self) -> Handled {
        use Service::{Broker, NameServer};
        use request::*;
        match (self.connection.service, self.frame.head.code) {
            (Broker, SEND | SEND_SHORT | SEND_BATCH) => self.send(),
            (Broker, PULL | LITE_PULL) => self.pull(),
            (Broker, POP) => self.pop(),
            (Broker, ACK) => self.ack(),
            (Broker, BATCH_ACK) => self.ack_batch(),
            (Broker, CHANGE_INVISIBLE_TIME) => self.change_invisible_time(),
            (Broker, QUERY_ASSIGNMENT) => self.query_assignment(),
            (Broker, SET_CONSUME_MODE) => self.set_consume_mode(),
            (Broker, SEND_BACK) => self.send_back(),
            (Broker, END_TRANSACTION) => self.end_transaction(),
            (Broker, RECALL) => self.recall(),
            (Broker, SEND_REPLY | SEND_REPLY_SHORT) => self.send_reply(),
            (Broker, QUERY_BY_KEY) => self.query_by_key(),
            (Broker, VIEW_MESSAGE) => self.view_message(),
            (Broker, CONSUMER_CONNECTIONS) => self.describe_group(),
            (Broker, QUERY_OFFSET) => self.query_offset(),
            (Broker, COMMIT_OFFSET) => self.commit_offset(),
            (Broker, SEARCH_OFFSET | MAX_OFFSET | MIN_OFFSET | EARLIEST_STORE_TIME) => {
                self.inspect_queue()
            }
            (Broker, HEARTBEAT) => self.heartbeat(),
            (Broker, UNREGISTER) => self.unregister(),
            (Broker, CONSUMER_LIST) => self.list_consumers(),
            (Broker, CHECK_SUBSCRIPTION) => self.check_subscription(),
            (Broker, LOCK_QUEUES | UNLOCK_QUEUES) => self.lock_or_unlock(),
            (Broker, PUT_TOPIC) => self.put_topic(),
            (Broker, TOPIC_CONFIG) => self.show_topic(),
            (Broker, ALL_TOPIC_CONFIGS) => self.show_topics(),
            (Broker, DELETE_TOPIC | DELETE_TOPICS) => self.delete_topics(),
            (Broker, PUT_GROUP) => self.put_group(),
            (Broker, GROUP_CONFIG) => self.show_group(),
            (Broker, ALL_GROUP_CONFIGS) => self.show_groups(),
            (Broker, DELETE_GROUP | DELETE_GROUPS) => self.delete_groups(),
            (NameServer, ROUTE) => self.route(),
            (NameServer, CLUSTER_INFO) => self.cluster_info(),
            (NameServer, TOPIC_LIST) => self.list_topics(),
            (NameServer, DELETE_ROUTE) => self.delete_route(),
            (Broker, TOPIC_STATS) => self.topic_stats(),
            (Broker, GROUP_STATS) => self.group_stats(),
            (Broker, ALL_GROUP_STATS) => self.all_group_stats(),
            (Broker, TOPIC_READERS) => self.topic_readers(),
            (Broker, TRAFFIC_STATS) => self.traffic_stats(),
            (Broker, BROKER_STATUS) => self.broker_status(),
            (Broker, PRODUCER_CONNECTIONS | ALL_PRODUCERS) => self.list_producers(),
            (Broker, RESET_OFFSETS) => self.reset_offsets(),
            (Broker, CONSUMER_STATUS) => self.consumer_status(),
            (Broker, CONSUME_DIRECTLY) => self.consume_directly(),
            (Broker, BROKER_CONFIG) => self.show_broker_config(),
            (Broker, UPDATE_BROKER_CONFIG) => self.update_broker_config(),
            (Broker, BROKER_SYSTEM_TOPICS) | (NameServer, SYSTEM_TOPICS) => {
                self.list_system_topics()
            }
            (NameServer, NAME_SERVER_CONFIG) => self.show_name_server_config(),
            (NameServer, WIPE_WRITE_PERM | ADD_WRITE_PERM) => self.drain_broker(),
            (NameServer, PUT_KEY_VALUE | KEY_VALUE | DELETE_KEY_VALUE) => self.key_value(),
            (service, code) => {
                let port = if service == Broker { "broker" } else { "name server" };
                Err(Refusal::Unsupported(format!(
                    "the {port} does not support request code {code}"
                ))
                .into())
            }
        }
    }

    /// Registers the request as in flight, and returns where its answer is to go.
    #[inline]
    pub(super) fn caller(&mut self, awaits: Awaits) -> Caller {
        let slot =
            self.requests.start(self.peer.connection, self.connection, self.frame.head, awaits);
        Caller::new(self.peer, slot)
    }

    pub(super) fn succeed(&mut self, body: &[u8]) -> Handled {
        self.connection.succeed(self.frame.head, body);
        Ok(())
    }

    pub(super) fn body<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_slice(self.frame.body).map_err(|error| {
            Refusal::Invalid(format!(
                "the request's body is malformed: {}",
                crate::operation::Quoted(&error.to_string())
            ))
        })
    }

    /// Tells the coordinator of a role that a send has shown the connection to have.
    pub(super) fn introduce(&mut self, role: Role) {
        if self.connection.introduced.as_ref() != Some(&role) {
            (self.connection.introduced, self.connection.is_known) = (Some(role.clone()), true);
            self.cx.post.ask_coordinator(CoordinatorOp::Introduce(self.peer, role));
        }
    }

    /// Asks for a change of the catalog, whose outcome is the reply.
    pub(super) fn edit(&mut self, edit: Edit) -> Handled {
        let caller = self.caller(Awaits::Reply);
        self.cx.post.ask_coordinator(CoordinatorOp::Edit(caller, edit));
        Ok(())
    }

    /// Asks for a change of the catalog, after which the request is taken again.
    pub(super) fn edit_first(&mut self, edit: Edit) -> Halt {
        let caller = self.caller(Awaits::Catalog);
        self.cx.post.ask_coordinator(CoordinatorOp::Edit(caller, edit));
        Halt::Stall(Stall::Catalog)
    }

    /// A group that is made on first use, if the settings allow.
    pub(super) fn group(&mut self, name: &str) -> Result<GroupId, Halt> {
        if let Some(group) = self.cx.catalog.group(name) {
            return Ok(group.id);
        }
        names::check_group(name)?;
        Err(self.edit_first(Edit::EnsureGroup(name.into())))
    }

    /// The topic that this connection's broker name has under `name`.
    pub(super) fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.cx.catalog.topic(self.connection.broker, name)
    }

    pub(super) fn broker_name(&self) -> &str {
        self.cx.broker_name(self.connection.broker)
    }

    /// A topic to consume from. Consumers make none, but those that are implied may be read.
    pub(super) fn readable_topic(&mut self, name: &str) -> Result<Arc<Topic>, Halt> {
        if let Some(topic) = self.topic(name) {
            return Ok(topic.clone());
        }
        let may_be_made = !names::is_retry_topic(name) && names::check_topic(name).is_ok();
        Err(match names::implied_topic(name, &self.cx.config).filter(|_| may_be_made) {
            Some(settings) => {
                self.edit_first(Edit::EnsureTopic(self.connection.broker, name.into(), settings))
            }
            None => Refusal::no_topic(name).into(),
        })
    }
}
