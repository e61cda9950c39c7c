//! The remoting protocol's side of a worker: turns connections' bytes into broker operations and
//! answers into bytes, and keeps what that holds in memory bounded.
//!
//! A request that cannot be taken yet stalls its connection: it stays at the head of the inbox and
//! the socket is paused. That keeps the order of sends, and pushes back through TCP.

mod access;
mod admin;
mod cluster;
mod connection;
mod consumers;
mod exchange;
mod inbox;
mod located;
mod migration;
mod offsets;
mod outbox;
mod pending;
mod pop;
mod pull;
mod push;
mod recall;
mod relief;
mod replies;
mod routes;
mod send;
mod statistics;
mod status;
mod steering;
mod table;
mod tuning;
mod users;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;

use self::connection::Connection;
use self::exchange::Stall;
use self::inbox::LargeFrame;
use self::pending::Requests;
use crate::context::Context;
use crate::crowding::Watch;
use crate::intake::MAX_PAUSE;
use crate::operation::{Answer, CoordinatorOp, Push, Refusal};
use crate::probe::Mark;
use crate::{ConnectionId, Map, Moment, Output, Service};

/// How long a connection may sit on the memory of a large frame without sending more of it.
pub(crate) const MAX_SILENCE_MID_FRAME: Duration = Duration::from_secs(10);

/// Every client sends something at least twice a minute, so its host is gone.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(600);

/// Whether it is time to look for silent connections, and if so sets the next time. A worker that is
/// late was suspended, and first reads what has come meanwhile.
pub(crate) fn is_sweep_due(sweep_at: &mut Moment, now: Moment) -> bool {
    const INTERVAL: Duration = Duration::from_secs(5);
    const MAX_LATENESS: Duration = Duration::from_secs(1);
    *sweep_at <= now && now - std::mem::replace(sweep_at, now + INTERVAL) <= MAX_LATENESS
}

#[derive(Default)]
pub(crate) struct Front {
    connections: Map<ConnectionId, Box<Connection>>,
    requests: Requests,
    /// What all inboxes hold, or have claimed for large frames.
    inbox_bytes: usize,
    /// How many connections are receiving a large frame.
    large_frames: usize,
    /// Who waits for sends to be answered, and since when. Oldest first.
    awaiting_sends: VecDeque<(Moment, ConnectionId)>,
    /// Who waits for large frames to finish.
    awaiting_memory: VecDeque<(Moment, ConnectionId)>,
    /// Whose own obstacle has gone.
    runnable: Vec<ConnectionId>,
    /// Who has something for the adapter.
    changed: Vec<ConnectionId>,
    closed: Vec<ConnectionId>,
    sweep_at: Moment,
    reply_watch: Watch,
    request_watch: Watch,
    /// Where in `connections` the next turn at room for replies begins.
    next_to_repeat: usize,
}

impl Front {
    pub(crate) fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub(crate) fn connected(
        &mut self,
        id: ConnectionId,
        service: Service,
        local: SocketAddr,
        peer: SocketAddr,
        cx: &Context,
    ) {
        if self.requests.stopping {
            return self.closed.push(id);
        }
        let connection = Connection::new(service, local, peer, cx);
        self.connections.insert(id, Box::new(connection));
    }

    pub(crate) fn received(&mut self, id: ConnectionId, bytes: Bytes, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.last_heard = cx.now.monotonic;
        self.inbox_bytes += bytes.len();
        connection.inbox.push(bytes);
        if connection.stall.is_none() {
            self.serve(id, Turn::New, cx);
        }
    }

    pub(crate) fn sent(&mut self, id: ConnectionId, len: usize, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.outbox.taken(len);
        connection.note_change(id, &mut self.changed, cx);
        connection.repeat_deferred(id, &mut self.requests, cx);
        connection.last_heard = cx.now.monotonic;
        if connection.stall.take_if(|stall| *stall == Stall::Backlog).is_some() {
            self.runnable.push(id);
        }
    }

    pub(crate) fn disconnected(&mut self, id: ConnectionId, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.hung_up = true;
        if matches!(connection.stall, None | Some(Stall::Backlog)) {
            self.serve(id, Turn::New, cx);
        }
    }

    #[inline]
    pub(crate) fn answered(
        &mut self,
        slot: u32,
        result: Result<Answer, Refusal>,
        cx: &mut Context,
    ) {
        let Some((pending, mut result)) = self.requests.finish(slot, result) else { return };
        if let Some(began) = pending.send_began() {
            cx.meters.note_send(began, cx.now.monotonic, result.is_ok());
        }
        let id = pending.connection;
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if let (Some((source, ordered)), Ok(Answer::Popped(popped))) =
            (pending.pop_source(), &mut result)
            && !popped.messages.is_empty()
            && !connection.may_be_sent(popped.messages.iter().map(|(_, it)| it), cx)
        {
            // An ordered one may repeat a pop whose reply is on its way, so its messages stay hidden.
            match ordered {
                true => result = Err(Refusal::unread_replies()),
                false => connection.give_back(id, source, popped, &mut self.requests, cx),
            }
        }
        if pending.reply(result, connection, self.requests.stopping, cx) {
            connection.stall = None;
            self.runnable.push(id);
        }
        if connection.must_close {
            return self.close(id, cx);
        }
        if connection.awaited_room().is_some() {
            self.reply_watch.wake(cx.now.monotonic);
        }
        connection.note_change(id, &mut self.changed, cx);
    }

    pub(crate) fn push(&mut self, id: ConnectionId, push: Push, cx: &mut Context) {
        let is_reading = |connection: &&mut Box<Connection>| {
            !connection.hung_up && !connection.is_swamped(cx) && connection.may_receive(&push, cx)
        };
        let Some(connection) = self.connections.get_mut(&id).filter(is_reading) else {
            return push::dropped(&push, cx);
        };
        connection.push(push, cx);
        connection.note_change(id, &mut self.changed, cx);
    }

    pub(crate) fn can_resume(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// Serves the connections that can go on, and those that have waited too long.
    pub(crate) fn turn(&mut self, cx: &mut Context) {
        let now = cx.now.monotonic;
        self.relieve(cx);
        while let Some(id) = self.runnable.pop() {
            if self.connections.get(&id).is_some_and(|connection| connection.stall.is_none()) {
                self.serve(id, Turn::New, cx);
            }
        }
        while let Some(&(since, id)) = self.awaiting_sends.front() {
            self.requests.shedding |= since + MAX_PAUSE <= now && self.requests.is_overloaded(cx);
            if self.requests.is_overloaded(cx) && !self.requests.shedding {
                break;
            }
            self.awaiting_sends.pop_front();
            self.serve(id, Turn::First, cx);
        }
        while let Some(&(since, id)) = self.awaiting_memory.front() {
            let overdue = since + MAX_PAUSE <= now;
            if !overdue && !self.has_memory(cx) {
                break;
            }
            self.awaiting_memory.pop_front();
            self.serve(id, if overdue { Turn::Overdue } else { Turn::First }, cx);
        }
        if is_sweep_due(&mut self.sweep_at, now) {
            self.sweep(cx);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        let overdue_at =
            |queue: &VecDeque<(Moment, _)>| queue.front().map(|(since, _)| *since + MAX_PAUSE);
        let sweep_at = (!self.connections.is_empty()).then_some(self.sweep_at);
        Moment::earliest([
            overdue_at(&self.awaiting_sends),
            overdue_at(&self.awaiting_memory),
            sweep_at,
            self.reply_watch.deadline(),
            self.request_watch.deadline(),
        ])
    }

    /// Puts out one write for each connection that has replies.
    pub(crate) fn flush(&mut self, outputs: &mut VecDeque<Output>) {
        for id in self.changed.drain(..) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.is_changed = false;
            if connection.hung_up {
                continue;
            }
            outputs.extend(
                connection.outbox.take().map(|chunks| Output::Send { connection: id, chunks }),
            );
            if connection.stall.is_some() != connection.paused {
                connection.paused = !connection.paused;
                outputs.push_back(if connection.paused {
                    Output::Pause(id)
                } else {
                    Output::Resume(id)
                });
            }
        }
        outputs.extend(self.closed.drain(..).map(Output::Close));
    }

    /// Refuses further requests, and has held ones answered.
    pub(crate) fn begin_stop(&mut self, cx: &mut Context) {
        self.requests.stopping = true;
        for (id, connection) in &mut self.connections {
            connection.release_pulls(cx.peer(*id), cx);
            connection.refuse_parked(Some(&Refusal::stopping()));
            connection.note_change(*id, &mut self.changed, cx);
        }
    }

    pub(crate) fn has_broker_clients(&self) -> bool {
        self.connections.values().any(|connection| connection.service == Service::Broker)
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.requests.is_empty()
            && self.connections.values().all(|connection| connection.outbox.len() == 0)
    }

    pub(crate) fn close_all(&mut self, cx: &mut Context) {
        while let Some((&id, _)) = self.connections.last() {
            self.close(id, cx);
        }
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.inbox_bytes + self.requests.send_bytes()
    }

    /// Takes a connection's requests until they run out or one must wait.
    fn serve(&mut self, id: ConnectionId, turn: Turn, cx: &mut Context) {
        let large_frame =
            match self.has_memory(cx) && (turn != Turn::New || self.awaiting_memory.is_empty()) {
                true => LargeFrame::Receive,
                false if turn == Turn::Overdue || self.is_out_of_memory(cx) => LargeFrame::Skip,
                false => LargeFrame::Wait,
            };
        self.requests.must_queue = turn == Turn::New && !self.awaiting_sends.is_empty();
        self.requests.shedding |= self.is_out_of_memory(cx) && self.requests.is_overloaded(cx);
        let Some(connection) = self.connections.get_mut(&id) else { return };
        self.inbox_bytes -= connection.inbox.len();
        self.large_frames -= usize::from(connection.inbox.has_large_frame());
        let peer = cx.peer(id);
        let result = connection.take_requests(peer, large_frame, &mut self.requests, cx);
        connection.stall = result.unwrap_or(None);
        self.inbox_bytes += connection.inbox.len();
        self.large_frames += usize::from(connection.inbox.has_large_frame());
        connection.note_change(id, &mut self.changed, cx);
        match result {
            Err(error) => {
                Mark::BadFrameCloses.hit();
                tracing::warn!(peer = %connection.peer, "closed a connection: {error}");
                self.close(id, cx);
            }
            Ok(None) if connection.hung_up || connection.must_close => self.close(id, cx),
            Ok(None) => {}
            Ok(Some(stall)) => {
                connection.inbox.stop_sharing();
                match stall {
                    Stall::Sends => self.awaiting_sends.push_back((cx.now.monotonic, id)),
                    Stall::Memory => self.awaiting_memory.push_back((cx.now.monotonic, id)),
                    Stall::Backlog | Stall::Catalog => {}
                }
            }
        }
    }

    /// Whether another large frame may start. One may if nothing else is going to free memory.
    fn has_memory(&self, cx: &Context) -> bool {
        self.large_frames == 0 && self.awaiting_sends.is_empty()
            || self.inbox_bytes < cx.config.sizes.partial_frame_bytes
    }

    /// Whether so many connections wait, each with its last read, that no more may.
    fn is_out_of_memory(&self, cx: &Context) -> bool {
        self.inbox_bytes
            > 2 * cx.config.sizes.partial_frame_bytes.max(cx.config.limits.message_bytes)
    }

    fn sweep(&mut self, cx: &mut Context) {
        let mut silent = Vec::new();
        for (id, connection) in &mut self.connections {
            connection.calls.give_up(false, cx);
            if connection.refuse_parked(None) {
                connection.note_change(*id, &mut self.changed, cx);
            }
            let limit = if connection.inbox.has_large_frame() {
                MAX_SILENCE_MID_FRAME
            } else {
                MAX_SILENCE
            };
            if cx.now.monotonic - connection.last_heard > limit {
                Mark::SilentConnectionClosed.hit();
                tracing::info!(peer = %connection.peer, "closed a connection that was silent for {limit:?}");
                silent.push(*id);
            }
        }
        silent.into_iter().for_each(|id| self.close(id, cx));
    }

    fn close(&mut self, id: ConnectionId, cx: &mut Context) {
        let Some(mut connection) = self.connections.swap_remove(&id) else { return };
        connection.calls.give_up(true, cx);
        cx.unsent_bytes -= connection.counted_unsent_bytes;
        self.inbox_bytes -= connection.inbox.len();
        self.large_frames -= usize::from(connection.inbox.has_large_frame());
        let peer = cx.peer(id);
        connection.release_pulls(peer, cx);
        if connection.is_known {
            cx.post.ask_coordinator(CoordinatorOp::Leave(peer, None));
        }
        if !connection.hung_up {
            self.closed.push(id);
        }
    }
}

/// Where a connection stands towards those that wait for the worker's memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// Behind them.
    New,
    First,
    /// First, and it has waited as long as it may.
    Overdue,
}
