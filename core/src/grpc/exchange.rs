//! One request being taken: who may make it, which handler gets it, and what all handlers need.

use std::time::Duration;

use bytes::Bytes;

use super::call::{Call, Origin};
use super::connection::Connection;
use super::inbound;
use super::pending::{Awaits, Desk, Timer};
use super::schema::*;
use crate::access::{self, Action};
use crate::catalog::names;
use crate::context::Context;
use crate::crowding;
use crate::operation::{Caller, CoordinatorOp, Edit, Peer};

/// Refusals that may only mean that this node has yet to hear of a new topic or group.
const UNKNOWN_NAME: [i32; 3] =
    [code::TOPIC_NOT_FOUND, code::INVALID_RECEIPT_HANDLE, code::INVALID_TRANSACTION_ID];

pub(super) struct Exchange<'a> {
    pub(super) peer: Peer,
    pub(super) connection: &'a mut Connection,
    pub(super) desk: &'a mut Desk,
    pub(super) cx: &'a mut Context,
}

/// Why a handler did not carry its request out.
#[derive(Debug)]
pub(super) enum Halt {
    Refuse(Status),
    /// The request is to be taken again after this change.
    EditFirst(Box<Edit>),
}

impl<T: Into<Status>> From<T> for Halt {
    fn from(refusal: T) -> Self {
        Self::Refuse(refusal.into())
    }
}

/// A permission that a request needs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Need<'a> {
    Publish(&'a Resource),
    Subscribe(&'a Resource),
    /// Either of the two.
    Route(&'a Resource),
    /// To consume as this group.
    Group(&'a Resource),
}

/// A row for each call: its request, what that needs, a function that checks it and may refuse, and
/// one that is then given the call.
macro_rules! table {
    ($self:ident, $call:ident, $bytes:ident, $it:ident;
     $($rpc:ident($request:ty) needs $needs:expr => $prepare:ident, $start:ident;)*) => {
        match $call.rpc {
            $(Rpc::$rpc => {
                let prepared = decode::<$request>($bytes.clone()).map_err(Halt::from).and_then(|$it| {
                    $self.authorise(&$call.origin, $needs)?;
                    $self.$prepare(&$call, $it)
                });
                match prepared {
                    Ok(prepared) => return $self.$start($call, prepared),
                    Err(halt) => halt,
                }
            })*
            Rpc::Telemetry => unreachable!("its commands go to their stream"),
        }
    };
}

impl Exchange<'_> {
    pub(super) fn dispatch(&mut self, mut call: Call, request: Bytes) {
        use Need::{Group, Publish, Route, Subscribe};
        if call.rpc == Rpc::SendMessage
            && let Err(status) = inbound::check_outline(&request)
        {
            return call.reply_status(status);
        }
        let halt = table! { self, call, request, it;
            QueryRoute(QueryRouteRequest) needs [Route(&it.topic)] => route, reply;
            QueryAssignment(QueryAssignmentRequest) needs [Subscribe(&it.topic), Group(&it.group)]
                => assignment, reply;
            Heartbeat(HeartbeatRequest) needs named(&it.group).map(Group) => heartbeat, reply;
            NotifyClientTermination(TerminationRequest) needs named(&it.group).map(Group)
                => terminate, reply;
            SendMessage(SendRequest) needs it.messages.iter().map(|message| Publish(&message.topic))
                => check_send, send;
            ReceiveMessage(ReceiveRequest) needs [Subscribe(&it.message_queue.topic), Group(&it.group)]
                => check_receive, receive;
            AckMessage(AckRequest) needs [Subscribe(&it.topic), Group(&it.group)] => check_ack, ack;
            ChangeInvisibleDuration(ChangeInvisibleRequest) needs [Subscribe(&it.topic), Group(&it.group)]
                => check_change, change;
            ForwardMessageToDeadLetterQueue(ForwardRequest) needs [Subscribe(&it.topic), Group(&it.group)]
                => check_forward, forward;
            EndTransaction(EndTransactionRequest) needs [Publish(&it.topic)] => check_decision, decide;
            RecallMessage(RecallRequest) needs [Publish(&it.topic)] => check_recall, recall;
            SyncLiteSubscription(LiteSubscriptionRequest) needs [Subscribe(&it.topic), Group(&it.group)]
                => sync_lite, reply;
        };
        let halt = match halt {
            Halt::Refuse(Status { code, .. })
                if UNKNOWN_NAME.contains(&code)
                    && self.cx.shape.is_cluster()
                    && !call.has_synced =>
            {
                call.has_synced = true;
                Halt::EditFirst(Box::new(Edit::Sync))
            }
            halt => halt,
        };
        match halt {
            Halt::Refuse(status) if call.rpc == Rpc::ChangeInvisibleDuration => {
                let request = decode::<ChangeInvisibleRequest>(request).unwrap_or_default();
                call.reply_handle(status, request.receipt_handle);
            }
            Halt::Refuse(status) => call.reply_status(status),
            Halt::EditFirst(edit) => {
                let _held = self.desk.sends.share(request.len());
                let caller = self.caller(Awaits::Catalog { call, request, _held });
                self.cx.post.ask_coordinator(CoordinatorOp::Edit(caller, *edit));
            }
        }
    }

    pub(super) fn authorise<'n>(
        &self,
        origin: &Origin,
        needs: impl IntoIterator<Item = Need<'n>>,
    ) -> Result<(), Status> {
        let may = |action, resource| self.cx.authorise(&origin.principal, action, resource);
        let topic = |topic: &'n Resource| access::Resource::Topic(&topic.name);
        let verdict = needs.into_iter().try_for_each(|need| match need {
            // No gRPC client uses one, and its messages come from topics with rules of their own.
            Need::Publish(it) | Need::Subscribe(it) if names::is_retry_topic(&it.name) => {
                self.cx.authorise_administrator(&origin.principal)
            }
            Need::Publish(it) => may(Action::Pub, topic(it)),
            Need::Subscribe(it) => may(Action::Sub, topic(it)),
            Need::Route(it) => may(Action::Pub, topic(it)).or_else(|_| may(Action::Sub, topic(it))),
            Need::Group(it) => may(Action::Sub, access::Resource::Group(&it.name)),
        });
        verdict.map_err(|why| Status::new(code::UNAUTHORIZED, why))
    }

    /// Registers an operation as in flight, and returns where its answer is to go.
    #[inline]
    pub(super) fn caller(&mut self, awaits: Awaits) -> Caller {
        self.desk.start(self.peer, awaits)
    }

    pub(super) fn set_timer(&mut self, after: Duration, timer: Timer) {
        self.desk.timers.insert((self.cx.now.monotonic + after, self.peer.connection, timer));
    }

    /// Whether the client has so many replies to take that it gets no more messages.
    pub(super) fn is_behind(&self) -> bool {
        let (backlog, limit) = (self.connection.backlog_bytes(), self.cx.config.sizes.unsent_bytes);
        backlog >= limit
            || backlog > 0 && crowding::is_crowded(self.desk.replies.sum(), &self.cx.config)
    }

    /// Whether it has more than messages could account for, and so gets nothing.
    pub(super) fn is_far_behind(&self) -> bool {
        let config = &self.cx.config;
        self.connection.backlog_bytes()
            >= 2 * (config.sizes.unsent_bytes + config.limits.message_bytes)
    }

    fn reply(&mut self, call: Call, reply: impl prost::Message) {
        call.reply(&reply);
    }
}

/// A producer names no group.
pub(super) fn named(group: &Resource) -> Option<&Resource> {
    Some(group).filter(|group| !group.name.is_empty())
}

pub(super) fn decode<T: prost::Message + Default>(bytes: Bytes) -> Result<T, Status> {
    T::decode(bytes).map_err(|error| {
        Status::new(code::BAD_REQUEST, format_args!("the request is malformed: {error}"))
    })
}
