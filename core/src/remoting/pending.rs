//! Requests that a shard or the coordinator is working on, and the replies that their answers make.

use bytes::BytesMut;
use slab::Slab;

use super::Connection;
use super::exchange::Stall;
use super::send::UniqueKey;
use crate::ConnectionId;
use crate::context::Context;
use crate::operation::{Answer, Refusal};
use crate::probe::Bug;
use crate::store::QueueKey;
use crate::wire::body::{self, ConsumerList, LockReply, MessageQueue};
use crate::wire::code::{reply, request};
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
        bytes: usize,
        unique_key: UniqueKey,
    },
    Pull {
        offset: u64,
    },
    /// An answer from each of several shards.
    Locks {
        shards_left: usize,
        granted: Vec<QueueKey>,
        refusal: Option<Refusal>,
    },
    /// The change that the connection's next request needs.
    Catalog,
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
            Awaits::Pull { .. } => {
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
            Awaits::Pull { .. } => self.pulls -= 1,
            Awaits::Locks { shards_left, granted, refusal } => {
                match result {
                    Ok(Answer::Locked(queues)) => granted.extend(queues),
                    other => *refusal = other.err(),
                }
                *shards_left -= 1;
                if *shards_left > 0 {
                    return None;
                }
                result = refusal.take().map_or(Ok(Answer::Locked(std::mem::take(granted))), Err);
            }
            Awaits::Reply | Awaits::Catalog => {}
        }
        Some((self.pending.remove(slot as usize), result))
    }
}

impl Pending {
    /// Writes the reply, and tells whether that ends the connection's stall.
    #[inline]
    pub(super) fn reply(
        self,
        result: Result<Answer, Refusal>,
        connection: &mut Connection,
        stopping: bool,
        cx: &Context,
    ) -> bool {
        let Self { head, awaits, .. } = self;
        match awaits {
            Awaits::Send { .. } => {}
            Awaits::Pull { .. } => connection.pulls -= 1,
            _ => connection.other_requests -= 1,
        }
        match (awaits, result) {
            (Awaits::Catalog, result) => {
                connection.verdict = result.err();
                return true;
            }
            (_, Err(refusal)) => connection.refuse(head, &refusal, stopping),
            _ if head.is_oneway() || connection.hung_up => {}
            (
                Awaits::Send { unique_key, .. },
                Ok(Answer::Appended { queue_id, first_offset, locators }),
            ) => {
                connection.reply_to_send(head, &unique_key, queue_id, first_offset, &locators);
            }
            (Awaits::Pull { offset }, Ok(Answer::Pulled(pulled))) => {
                connection.reply_to_pull(head, offset, pulled, cx)
            }
            (_, Ok(answer)) => connection.reply(head, answer, cx),
        }
        connection.stall == Some(Stall::Backlog) && !connection.is_backlogged(cx)
    }
}

impl Connection {
    pub(super) fn is_backlogged(&self, cx: &Context) -> bool {
        self.outbox.len() >= cx.config.sizes.unsent_bytes
            || self.other_requests >= MAX_OTHER_REQUESTS
    }

    pub(super) fn reply(&mut self, head: Head, answer: Answer, cx: &Context) {
        let frame = FrameWriter::new(self.outbox.buffer(), head.reply(reply::SUCCESS));
        match answer {
            Answer::Done => frame.end(),
            Answer::Offset(offset) => frame.number("offset", offset).end(),
            Answer::Time(time) => frame.number("timestamp", time.unwrap_or(-1)).end(),
            Answer::Members(clients) => {
                let consumer_id_list = clients.iter().map(|client| client.to_string()).collect();
                frame.end_with(&body::to_json(&ConsumerList { consumer_id_list }));
            }
            Answer::Locked(_) if head.code == request::UNLOCK_QUEUES => frame.end(),
            Answer::Locked(queues) => {
                let named = queues.iter().filter_map(|queue| {
                    let topic = cx.catalog.topic_by_id(queue.topic)?.name.to_string();
                    Some(MessageQueue {
                        topic,
                        broker_name: cx.config.broker_name.clone(),
                        queue_id: queue.id.into(),
                    })
                });
                frame.end_with(&body::to_json(&LockReply { granted: named.collect() }));
            }
            Answer::Appended { .. } | Answer::Pulled(_) => {
                unreachable!("sends and pulls have their own replies")
            }
        }
    }

    /// Replies with RocketMQ's code for the refusal, unless clients would misread any error: to
    /// them a failed offset query means "no offset", a failed member list "no members", and for Go
    /// a failed send-back is a success. A closed connection they all take for what it is.
    pub(super) fn refuse(&mut self, head: Head, refusal: &Refusal, stopping: bool) {
        let is_transient = matches!(refusal, Refusal::Unavailable(_));
        let misread = match head.code {
            request::QUERY_OFFSET | request::CONSUMER_LIST => is_transient,
            request::SEND_BACK => true,
            _ => false,
        };
        if misread {
            self.must_close |= !stopping;
            return;
        }
        let code = match refusal {
            Refusal::Invalid(_) => reply::INVALID_PARAMETER,
            Refusal::BadMessage(_) => reply::MESSAGE_ILLEGAL,
            Refusal::BadFilter(_) => reply::SUBSCRIPTION_PARSE_FAILED,
            Refusal::Forbidden(_) => reply::NO_PERMISSION,
            Refusal::Unsupported(_) => reply::NOT_SUPPORTED,
            Refusal::NoTopic(_) => reply::TOPIC_NOT_EXIST,
            Refusal::NoGroup(_) => reply::GROUP_NOT_EXIST,
            Refusal::Unavailable(_) => reply::SERVICE_NOT_AVAILABLE,
            Refusal::Failed(_) => reply::SYSTEM_ERROR,
            Refusal::NoOffset => reply::QUERY_NOT_FOUND,
            Refusal::NoSubscription => reply::SUBSCRIPTION_NOT_EXIST,
            Refusal::StaleSubscription => reply::SUBSCRIPTION_NOT_LATEST,
        };
        if !head.is_oneway() && !self.hung_up {
            FrameWriter::with_remark(self.outbox.buffer(), head.reply(code), &refusal.to_string())
                .end();
        }
    }
}
