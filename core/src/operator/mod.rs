//! The door for operators' tools: small [`Request`]s that each take a worker a millisecond or so,
//! and the [`Report`]s that answer them. Whatever takes several is put together by the caller.
//!
//! Whoever has the door is trusted. It asks [`Request::Admit`] for each visitor.

mod catalog;
mod meters;
mod query;
mod report;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use self::catalog::{Alteration, GroupInfo, Listing, Placement, TopicInfo};
pub use self::meters::{Histogram, Meters};
pub use self::query::{Handling, Query, QueueName, ResetTo, TimerCursor};
pub use self::report::*;
pub use crate::access::Action;
use crate::access::{Claim, Resource};
pub use crate::catalog::names::{
    dead_letter_group, dead_letter_topic, reply_topic, retried_group, retry_topic,
};
use crate::context::Context;
use crate::operation::{Answer, Caller, CoordinatorOp, Refusal, ShardOp};
use crate::{ConnectionId, Output};

/// The top bits of the slots that this door's answers come back to. The rest is the ticket.
const SLOT: u32 = 0b10 << 30;

/// Tickets are below this.
pub const TICKETS: u32 = 1 << 30;

/// What can be asked. Each names the [`Report`] that answers it.
#[derive(Debug, Clone)]
pub enum Request {
    /// Whether a visitor may do something: `()`.
    Admit(Admission),
    /// [`Node`].
    Node,
    /// The [`Meters`] of the worker that is asked.
    Meters,
    /// A [`Page`] of [`TopicInfo`], by name, of those with these places in the catalog's own order.
    /// The caller merges the pages of a large catalog's parts.
    Topics(Listing, std::ops::Range<usize>),
    /// A [`Page`] of [`GroupInfo`], by name.
    Groups(Listing),
    /// [`TopicInfo`].
    Topic(String),
    /// [`GroupInfo`].
    Group(String),
    /// Changes the catalog: `()`.
    Alter(Alteration),
    /// A [`Page`] of [`Crowd`]s: of one group, or of all that have had members since the start.
    Census {
        /// The only group wanted.
        group: Option<String>,
        /// The cursor.
        from: u64,
    },
    /// A question to a shard, wherever its leader is.
    Shard(u8, Query),
}

/// Who wants to do what.
#[derive(Clone)]
pub struct Admission {
    /// A user and its secret.
    pub credentials: Option<(String, String)>,
    /// Where the visitor is.
    pub address: IpAddr,
    /// All that it must be allowed.
    pub needs: Vec<(Action, Subject)>,
    /// What the audit log is to say that it did, if it changes something.
    pub deed: Option<String>,
}

impl std::fmt::Debug for Admission {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admission").field("needs", &self.needs).finish_non_exhaustive()
    }
}

/// What a permission is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    /// A topic, by name.
    Topic(String),
    /// A consumer group, by name.
    Group(String),
    /// Everything.
    Cluster,
}

/// Why a request was not carried out.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// What kind of reason it is.
    pub kind: ProblemKind,
    /// The reason, for people.
    pub message: String,
}

/// The kinds of [`Problem`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The request is wrong in itself.
    Invalid,
    /// The credentials are missing or wrong.
    Unauthenticated,
    /// The user may not, or a limit is reached.
    Forbidden,
    /// It names something that is not there.
    NotFound,
    /// Things are no longer as the request supposes.
    Conflict,
    /// It may work later.
    Unavailable,
    /// Stored data cannot be read.
    Failed,
}

impl ProblemKind {
    /// A problem of this kind.
    pub fn because(self, message: impl Into<String>) -> Problem {
        Problem { kind: self, message: message.into() }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Forbidden(_) => ProblemKind::Forbidden,
            Refusal::NoTopic(_) | Refusal::NoGroup(_) => ProblemKind::NotFound,
            Refusal::BadHandle(_) | Refusal::NotPopped(_) => ProblemKind::Conflict,
            Refusal::Unavailable(_) => ProblemKind::Unavailable,
            Refusal::Failed(_) => ProblemKind::Failed,
            _ => ProblemKind::Invalid,
        };
        kind.because(refusal.to_string())
    }
}

/// The shard that a message's locator names, unless no store has one of that number.
pub fn shard_of(locator: u64) -> Option<u8> {
    crate::store::shard_of(locator).try_into().ok()
}

/// Answers a request at once, or passes it on to be answered to its ticket's slot.
pub(crate) fn take(
    ticket: u32,
    request: Request,
    is_serving: bool,
    cx: &mut Context,
) -> Option<Output> {
    let result = match (is_serving, cx.cluster.is_informed) {
        (true, true) => route(ticket, request, cx).transpose()?,
        // Its catalog may lack the users too.
        (true, false) => {
            Err(ProblemKind::Unavailable.because("the node has yet to reach a majority"))
        }
        (false, _) => Err(ProblemKind::Unavailable.because("the broker is starting or stopping")),
    };
    Some(Output::Operator { ticket, result: result.map(Box::new) })
}

fn route(ticket: u32, request: Request, cx: &mut Context) -> Result<Option<Report>, Problem> {
    let caller = Caller::new(cx.peer(ConnectionId(u64::MAX)), SLOT | ticket);
    let op = match request {
        Request::Admit(admission) => return admit(&admission, cx).map(|()| Some(Report::Done(()))),
        Request::Node => return Ok(Some(Report::Node(node(cx)))),
        Request::Meters => return Ok(Some(Report::Meters(cx.meters.clone()))),
        Request::Topics(listing, part) => {
            return Ok(Some(Report::Topics(listing.topics(part, cx))));
        }
        Request::Groups(listing) => return Ok(Some(Report::Groups(listing.groups(cx)))),
        Request::Topic(name) => return Ok(Some(Report::Topic(TopicInfo::of(&name, cx)?))),
        Request::Group(name) => return Ok(Some(Report::Group(GroupInfo::of(&name, cx)?))),
        Request::Alter(alteration) => CoordinatorOp::Edit(caller, alteration.edit(cx)?),
        Request::Census { group, from } => CoordinatorOp::Census { caller, group, from },
        Request::Shard(shard, _) if cx.shape.shards().all(|ours| ours != shard) => {
            return Err(ProblemKind::NotFound.because(format!("the store has no shard {shard}")));
        }
        Request::Shard(shard, query) => {
            cx.post.ask_shard(shard, ShardOp::Query(caller, Box::new(query)));
            return Ok(None);
        }
    };
    cx.post.ask_coordinator(op);
    Ok(None)
}

/// Whether an answer to this slot is for this door.
pub(crate) fn owns(slot: u32) -> bool {
    slot & !(TICKETS - 1) == SLOT
}

/// The output that answers the request with this slot.
pub(crate) fn output(slot: u32, result: Result<Answer, Refusal>) -> Output {
    let report = |answer| match answer {
        Answer::Report(report) => report,
        Answer::Reset(shifts) => Box::new(Report::Shifts(shifts)),
        _ => Box::new(Report::Done(())),
    };
    Output::Operator { ticket: slot % TICKETS, result: result.map(report).map_err(Into::into) }
}

fn admit(admission: &Admission, cx: &Context) -> Result<(), Problem> {
    let claim = match &admission.credentials {
        Some((user, secret)) => Claim::Secret { user, secret },
        None => Claim::None,
    };
    let principal = cx
        .authenticate(claim, admission.address)
        .map_err(|refusal| ProblemKind::Unauthenticated.because(refusal.to_string()))?;
    for (action, subject) in &admission.needs {
        let resource = match subject {
            Subject::Topic(name) => Resource::Topic(name),
            Subject::Group(name) => Resource::Group(name),
            Subject::Cluster => Resource::Cluster,
        };
        cx.authorise(&principal, *action, resource)?;
    }
    if let Some(deed) = &admission.deed {
        principal.audit(deed);
    }
    Ok(())
}

fn node(cx: &Context) -> Node {
    Node {
        cluster: cx.config.cluster_name.clone(),
        brokers: cx.shape.brokers().map(|broker| cx.broker_name(broker).into()).collect(),
        shards: cx.shape.shards().collect(),
        workers: cx.config.workers,
        topics: cx.catalog.topic_names().len(),
        groups: cx.catalog.remembered_groups().filter(|group| group.exists()).count(),
        retention_ms: cx.config.retention.as_millis().try_into().unwrap_or(i64::MAX),
        drops_oldest: cx.config.when_full == crate::config::WhenFull::DropOldest,
        is_leaving: cx.cluster.is_leaving,
        replication: crate::cluster::survey(cx),
        now_ms: cx.now.wall_ms,
    }
}
