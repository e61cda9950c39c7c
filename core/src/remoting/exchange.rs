//! One request being taken: what all handlers need.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Connection;
use super::pending::{Awaits, Requests};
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
            Some(refusal) => {
                self.connection.has_synced = false;
                Err(refusal.into())
            }
            None if self.requests.stopping => Err(Refusal::stopping().into()),
            None if !self.is_in_touch() => Err(self.edit_first(Edit::Sync)),
            None => self.dispatch(),
        };
        match handled {
            Ok(()) => {}
            Err(Halt::Refuse(refusal)) => {
                let sends = [request::SEND, request::SEND_SHORT, request::SEND_BATCH];
                self.cx.meters.send_errors += u64::from(sends.contains(&self.frame.head.code));
                self.connection.refuse(self.frame.head, &refusal, self.requests.stopping)
            }
            Err(Halt::Stall(stall)) => return Some(stall),
        }
        None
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
