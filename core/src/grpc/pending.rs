//! Calls that a shard or the coordinator is working on, and what is done with the answers.

use std::collections::BTreeSet;

use bytes::Bytes;
use slab::Slab;

use super::call::Call;
use super::exchange::Exchange;
use super::receive::Source;
use super::schema::{
    AckReply, AckResult, RecallReply, SendReply, SendResult, Settings, Status, code,
};
use super::send::Awaited;
use super::settle::{Receipt, of_handle};
use super::tally::{Share, Tally};
use super::upload::Memory;
use crate::context::Context;
use crate::operation::{Answer, Batch, Caller, Handle, Hide, Peer, Refusal, ShardOp};
use crate::probe::{Bug, Mark};
use crate::{ConnectionId, Moment};

/// The top two bits of a slot say which front it belongs to.
const SLOT_MARK: u32 = 0b01 << 30;

pub(crate) fn owns_slot(slot: u32) -> bool {
    slot >> 30 == SLOT_MARK >> 30
}

/// What a worker's gRPC connections share.
#[derive(Debug, Default)]
pub(super) struct Desk {
    pending: Slab<(ConnectionId, Awaits)>,
    pub(super) timers: BTreeSet<(Moment, ConnectionId, Timer)>,
    pub(super) uploads: Memory,
    /// The bytes of requests that wait for the log.
    pub(super) sends: Tally,
    /// The bytes of replies that clients have not taken.
    pub(super) replies: Tally,
    pub(super) receives: Tally,
    /// A copy of the setting, for the flush.
    pub(super) max_unsent_bytes: usize,
    /// Who is not read until the sends have shrunk, and since when. Oldest first.
    pub(super) held_back: Vec<(Moment, ConnectionId)>,
    /// Senders have waited as long as they may, so sends that find no room are refused.
    pub(super) is_shedding: bool,
    pub(super) is_stopping: bool,
    /// Deals messages to queues.
    pub(super) sends_dealt: usize,
}

/// Each may find that what it was set for has gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Read,
    /// With the stream.
    Receive(u32),
    Settings(u32),
}

/// A place among the entries of one of a connection's gatherings.
#[derive(Debug, Clone, Copy)]
pub(super) struct Part {
    pub(super) gathering: usize,
    pub(super) entry: usize,
}

#[derive(Debug)]
pub(super) enum Awaits {
    Nothing,
    /// The topic or group that a request needs, after which it is taken again.
    Catalog {
        call: Call,
        request: Bytes,
        _held: Share,
    },
    /// With the telemetry stream.
    Settings(u32, Box<Settings>),
    Send {
        began: crate::Moment,
        part: Part,
        awaited: Awaited,
        _held: Share,
    },
    Ack(Part),
    /// With the stream.
    Pop(u32, Source),
    Renewal {
        holder: u32,
        source: Source,
        asked: Vec<Batch>,
    },
    Hide(Call, Receipt),
    GiveUp(Call),
    Decision(Call),
    /// With the message's id.
    Recall(Call, String),
}

/// A call whose entries are answered one by one.
#[derive(Debug)]
pub(super) struct Gathering {
    pub(super) call: Call,
    pub(super) entries: Entries,
    pub(super) unanswered: usize,
}

#[derive(Debug)]
pub(super) enum Entries {
    Sent(Vec<SendResult>),
    Acked(Vec<AckResult>),
}

impl Desk {
    pub(super) fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub(super) fn is_overloaded(&self, cx: &Context) -> bool {
        self.sends.sum() >= cx.config.sizes.pending_send_bytes
            && !Bug::IgnoreBackpressure.is_planted()
    }

    #[inline]
    pub(super) fn start(&mut self, peer: Peer, awaits: Awaits) -> Caller {
        Caller::new(peer, SLOT_MARK | self.pending.insert((peer.connection, awaits)) as u32)
    }

    #[inline]
    pub(super) fn finish(&mut self, slot: u32) -> (ConnectionId, Awaits) {
        self.pending.remove((slot ^ SLOT_MARK) as usize)
    }

    /// Makes popped messages that no client got visible again, without counting the attempt.
    pub(super) fn give_back(
        &mut self,
        peer: Peer,
        deliveries: impl IntoIterator<Item = Handle>,
        cx: &mut Context,
    ) {
        for handle in deliveries {
            let Some(topic) = cx.catalog.topic_by_id(handle.queue.topic) else { continue };
            // Shards may have closed their logs by now. The message returns when its time is up.
            if self.is_stopping {
                return;
            }
            Mark::PoppedGivenBack.hit();
            let hide = Hide::giving_back(handle);
            cx.post.ask_shard(topic.shard, ShardOp::Hide(self.start(peer, Awaits::Nothing), hide));
        }
    }
}

impl Exchange<'_> {
    #[inline]
    pub(super) fn answered(&mut self, awaits: Awaits, result: Result<Answer, Refusal>) {
        match (awaits, result) {
            (Awaits::Nothing, _) => {}
            (Awaits::Catalog { call, request, .. }, Ok(_)) => self.dispatch(call, request),
            (Awaits::Settings(stream, settings), result) => {
                self.reply_settings(stream, *settings, result.err())
            }
            (Awaits::Send { part, awaited, .. }, result) => self.gather(part, |entries| {
                let Entries::Sent(entries) = entries else { unreachable!("a send made it") };
                awaited.fill_in(&mut entries[part.entry], result);
            }),
            (Awaits::Ack(part), result) => self.gather(part, |entries| {
                let Entries::Acked(entries) = entries else { unreachable!("an ack made it") };
                entries[part.entry].status = Status::of(result.map_err(of_handle));
            }),
            (Awaits::Pop(stream, source), result) => self.popped(stream, source, result),
            (Awaits::Renewal { holder, source, asked }, result) => {
                if let Some(leases) = self.connection.sessions.leases_of(holder) {
                    leases.keep(
                        source,
                        if let Ok(Answer::Renewed(out)) = result { out } else { asked },
                    );
                }
            }
            (Awaits::Hide(call, mut receipt), result) => {
                if let Ok(Answer::Token(token)) = result {
                    (receipt.handle.token, receipt.renewed_attempt) = (token, 0);
                }
                call.reply_handle(Status::of(result.map_err(of_handle)), receipt.to_string());
            }
            (Awaits::Decision(call), Err(Refusal::BadHandle(_))) => call.reply_status(Status::new(
                code::INVALID_TRANSACTION_ID,
                "no undecided transaction of this topic has this id",
            )),
            // It is a repeat, which the client would make for ever.
            (Awaits::GiveUp(call), Err(Refusal::NotPopped(_))) => call.reply_status(Status::ok()),
            (Awaits::Recall(call, message_id), Ok(_)) => {
                call.reply(&RecallReply { status: Status::ok(), message_id })
            }
            (
                Awaits::Catalog { call, .. }
                | Awaits::GiveUp(call)
                | Awaits::Decision(call)
                | Awaits::Recall(call, _),
                result,
            ) => call.reply_status(Status::of(result)),
        }
    }

    /// Fills in an entry, and replies if it was the last.
    #[inline]
    pub(super) fn gather(&mut self, part: Part, fill_in: impl FnOnce(&mut Entries)) {
        let gathering = &mut self.connection.gatherings[part.gathering];
        fill_in(&mut gathering.entries);
        gathering.unanswered -= 1;
        if gathering.unanswered > 0 {
            return;
        }
        let Gathering { call, entries, .. } = self.connection.gatherings.remove(part.gathering);
        match entries {
            Entries::Sent(entries) => {
                let status = Status::of_all(entries.iter().map(|entry| &entry.status));
                call.reply(&SendReply { status, entries });
            }
            Entries::Acked(entries) => {
                let status = Status::of_all(entries.iter().map(|entry| &entry.status));
                call.reply(&AckReply { status, entries });
            }
        }
    }
}
