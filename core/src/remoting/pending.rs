//! Requests that a shard or the coordinator is working on, and the replies that their answers make.

use std::time::Duration;

use bytes::BytesMut;
use slab::Slab;

use super::Connection;
use super::exchange::Stall;
use super::pop::Assigning;
use super::send::UniqueKey;
use super::statistics::Gathering;
use super::steering::reset_body;
use crate::ConnectionId;
use crate::catalog::{GroupId, TopicId};
use crate::context::Context;
use crate::intake::recall::Handle;
use crate::operation::{Answer, Pull, Refusal};
use crate::probe::Bug;
use crate::store::QueueKey;
use crate::wire::code::reply;
use crate::wire::{FrameWriter, Head};

/// Stock clients have a few in flight, or one per queue when they commit.
const MAX_OTHER_REQUESTS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Requests {
    pending: Slab<Pending>,
    send_bytes: usize,
    pulls: usize,
    /// Other connections wait to send, and the one being served must go behind them.
    pub(super) must_queue: bool,
    /// Sends have waited as long as they may, so those that find no room are refused.
    pub(super) shedding: bool,
    pub(super) stopping: bool,
    /// Where sends' properties are decoded, so that many share an allocation.
    pub(super) properties: BytesMut,
}

#[derive(Debug)]
pub(super) struct Pending {
    pub(super) connection: ConnectionId,
    head: Head,
    awaits: Awaits,
}

#[derive(Debug)]
pub(super) enum Awaits {
    /// The answer says all that the reply needs.
    Reply,
    Send {
        began: crate::Moment,
        bytes: usize,
        unique_key: UniqueKey,
        recall: Option<Box<Handle>>,
    },
    /// With its shard, in case it has to be asked again.
    Pull(u8, Box<Pull>),
    Pop {
        source: (GroupId, TopicId),
        invisible: Duration,
        ordered: bool,
    },
    Hide {
        invisible: Duration,
        ordered: bool,
    },
    /// With the message's id.
    Recall(Box<str>),
    Assign(Box<Assigning>),
    Figures(Box<Gathering>),
    Reset(TopicId),
    /// With a field for the reply.
    Count(&'static str, usize),
    /// Several answers, with any queues that they lock.
    Several {
        left: usize,
        granted: Vec<QueueKey>,
        refusal: Option<Refusal>,
    },
    /// The change that the connection's next request needs.
    Catalog,
}

impl Awaits {
    pub(super) fn several(answers: usize) -> Self {
        Self::Several { left: answers, granted: Vec::new(), refusal: None }
    }
}

impl Requests {
    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn send_bytes(&self) -> usize {
        self.send_bytes
    }

    pub(super) fn pulls(&self) -> usize {
        self.pulls
    }

    pub(super) fn is_overloaded(&self, cx: &Context) -> bool {
        self.send_bytes >= cx.config.sizes.pending_send_bytes
            && !Bug::IgnoreBackpressure.is_planted()
    }

    #[inline]
    pub(super) fn start(
        &mut self,
        id: ConnectionId,
        connection: &mut Connection,
        head: Head,
        awaits: Awaits,
    ) -> u32 {
        match awaits {
            Awaits::Send { bytes, .. } => self.send_bytes += bytes,
            Awaits::Pull(..) | Awaits::Pop { .. } => {
                (self.pulls, connection.pulls) = (self.pulls + 1, connection.pulls + 1)
            }
            _ => connection.other_requests += 1,
        }
        self.pending.insert(Pending { connection: id, head, awaits }) as u32
    }

    /// Takes an answer, and returns the request with its result unless more answers are to come.
    #[inline]
    pub(super) fn finish(
        &mut self,
        slot: u32,
        mut result: Result<Answer, Refusal>,
    ) -> Option<(Pending, Result<Answer, Refusal>)> {
        match &mut self.pending[slot as usize].awaits {
            Awaits::Send { bytes, .. } => {
                (self.send_bytes, self.shedding) = (self.send_bytes - *bytes, false)
            }
            Awaits::Pull(..) | Awaits::Pop { .. } => self.pulls -= 1,
            Awaits::Figures(gathering) => result = gathering.add(result)?,
            Awaits::Several { left, granted, refusal } => {
                match result {
                    Ok(Answer::Locked(queues)) => granted.extend(queues),
                    Ok(_) => {}
                    Err(error) => *refusal = Some(error),
                }
                *left -= 1;
                if *left > 0 {
                    return None;
                }
                result = refusal.take().map_or(Ok(Answer::Locked(std::mem::take(granted))), Err);
            }
            _ => {}
        }
        Some((self.pending.remove(slot as usize), result))
    }
}

impl Pending {
    /// When it was taken, if it is a send.
    #[inline]
    pub(super) fn send_began(&self) -> Option<crate::Moment> {
        if let Awaits::Send { began, .. } = self.awaits { Some(began) } else { None }
    }

    /// Whose pop it is and of what, and whether it is ordered.
    #[inline]
    pub(super) fn pop_source(&self) -> Option<((GroupId, TopicId), bool)> {
        if let Awaits::Pop { source, ordered, .. } = self.awaits {
            Some((source, ordered))
        } else {
            None
        }
    }

    /// Writes the reply, and tells whether that ends the connection's stall.
    #[inline]
    pub(super) fn reply(
        self,
        mut result: Result<Answer, Refusal>,
        connection: &mut Connection,
        stopping: bool,
        cx: &Context,
    ) -> bool {
        let Self { head, awaits, .. } = self;
        match awaits {
            Awaits::Send { .. } => {}
            Awaits::Pull(..) | Awaits::Pop { .. } => connection.pulls -= 1,
            _ => connection.other_requests -= 1,
        }
        if let Ok(answer) = &result
            && let Err(refusal) = connection.screen(answer, cx)
        {
            result = Err(refusal);
        }
        match (awaits, result) {
            (Awaits::Catalog, result) => {
                connection.verdict = result.err();
                return true;
            }
            (Awaits::Assign(assigning), Err(Refusal::NoMembers)) => {
                connection.reply_to_assign(head, &assigning, None)
            }
            (_, Err(refusal)) => connection.refuse(head, &refusal, stopping),
            _ if head.is_oneway() || connection.hung_up => {}
            (Awaits::Send { unique_key, recall, .. }, Ok(Answer::Appended(receipt))) => {
                connection.reply_to_send(head, &receipt, &unique_key, recall.as_deref());
            }
            (Awaits::Pull(shard, pull), Ok(Answer::Pulled(pulled))) => {
                connection.reply_to_pull(head, shard, pull, pulled, cx)
            }
            (Awaits::Pop { invisible, ordered, .. }, Ok(Answer::Popped(popped))) => {
                connection.reply_to_pop(head, invisible, ordered, popped)
            }
            (Awaits::Hide { invisible, ordered }, Ok(Answer::Token(token))) => {
                connection.reply_to_hide(head, invisible, ordered, token)
            }
            (Awaits::Assign(assigning), Ok(Answer::Members(members))) => {
                connection.reply_to_assign(head, &assigning, Some(members))
            }
            (Awaits::Figures(gathering), Ok(Answer::Figures(figures))) => {
                connection.succeed(head, &gathering.body(&figures, connection.store_host, cx))
            }
            (Awaits::Reset(topic), Ok(Answer::Reset(shifts))) => {
                connection.succeed(head, &reset_body(topic, &shifts, cx))
            }
            (Awaits::Count(field, count), Ok(_)) => {
                FrameWriter::new(connection.outbox.buffer(), head.reply(reply::SUCCESS))
                    .number(field, count)
                    .end()
            }
            (Awaits::Recall(id), Ok(_)) => {
                FrameWriter::new(connection.outbox.buffer(), head.reply(reply::SUCCESS))
                    .text("msgId", &*id)
                    .end()
            }
            (_, Ok(Answer::Messages(found))) if !connection.may_be_sent(found.iter(), cx) => {
                connection.refuse(head, &Refusal::unread_replies(), stopping)
            }
            (_, Ok(answer)) => connection.reply(head, answer, cx),
        }
        connection.stall == Some(Stall::Backlog) && !connection.is_backlogged(cx)
    }
}

impl Connection {
    pub(super) fn is_backlogged(&self, cx: &Context) -> bool {
        self.outbox.len() >= cx.config.sizes.unsent_bytes
            || !self.deferred.is_empty()
            || self.other_requests >= MAX_OTHER_REQUESTS
    }

    /// Whether it is so far behind that replies to requests already taken must carry no messages.
    pub(super) fn is_swamped(&self, cx: &Context) -> bool {
        self.outbox.len() >= 2 * cx.config.sizes.unsent_bytes
    }

    /// Whether both it and the worker have room for a reply with these messages.
    pub(super) fn may_be_sent<'a>(
        &self,
        messages: impl Iterator<Item = &'a bytes::Bytes>,
        cx: &Context,
    ) -> bool {
        let reply_bytes = messages.map(|message| message.len()).sum();
        !self.is_swamped(cx) && crate::crowding::admits(cx.unsent_bytes, reply_bytes, &cx.config)
    }
}
