//! RocketMQ 5's gRPC protocol: a second codec over the broker's operations.
//!
//! `h2` runs over a pair of buffers for each connection, and is polled by hand. What is public here lets
//! the simulator and the tests speak the protocol too.

mod authority;
mod call;
mod client;
mod connection;
mod exchange;
mod inbound;
mod lease;
mod lite;
mod outbound;
mod pending;
mod pipe;
mod receive;
mod routes;
pub mod schema;
mod send;
mod session;
mod settle;
mod tally;
mod telemetry;
mod upload;
mod values;

use std::collections::VecDeque;
use std::net::SocketAddr;

use bytes::Bytes;

pub use self::client::{Client, Reply};
use self::connection::{Connection, Ended};
use self::exchange::Exchange;
pub(crate) use self::pending::owns_slot;
use self::pending::{Awaits, Desk, Timer};
pub use self::pipe::{PREFIX_BYTES, framed, framed_len};
use crate::context::Context;
use crate::crowding::{self, Watch};
use crate::intake::MAX_PAUSE;
use crate::operation::{Answer, Push, Refusal};
use crate::probe::Mark;
use crate::remoting::{MAX_SILENCE, MAX_SILENCE_MID_FRAME, is_sweep_due};
use crate::{ConnectionId, Map, Moment, Output};

#[derive(Default)]
pub(crate) struct Front {
    connections: Map<ConnectionId, Box<Connection>>,
    desk: Desk,
    /// Who may have something for the adapter.
    changed: Vec<ConnectionId>,
    closed: Vec<ConnectionId>,
    sweep_at: Moment,
    reply_watch: Watch,
}

impl Front {
    pub(crate) fn has(&self, id: ConnectionId) -> bool {
        self.connections.contains_key(&id)
    }

    pub(crate) fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub(crate) fn connected(
        &mut self,
        id: ConnectionId,
        local: SocketAddr,
        peer: SocketAddr,
        cx: &Context,
    ) {
        if self.desk.is_stopping {
            self.closed.push(id);
        } else {
            self.connections.insert(id, Box::new(Connection::new(local, peer, cx.now.monotonic)));
        }
    }

    pub(crate) fn received(&mut self, id: ConnectionId, bytes: Bytes, cx: &mut Context) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.pipe.feed(connection.mender.mend(bytes));
        self.read(id, cx);
        // A greeting has its time in all, however slowly it trickles in.
        if let Some(connection) = self.connections.get_mut(&id).filter(|it| !it.is_greeting()) {
            connection.last_heard = cx.now.monotonic;
        }
    }

    pub(crate) fn sent(&mut self, id: ConnectionId, len: usize, cx: &mut Context) {
        let Some(exchange) = self.exchange(id, cx) else { return };
        exchange.connection.unsent_bytes -= len;
    }

    pub(crate) fn disconnected(&mut self, id: ConnectionId, cx: &mut Context) {
        self.forget(id, cx);
    }

    #[inline]
    pub(crate) fn answered(
        &mut self,
        slot: u32,
        result: Result<Answer, Refusal>,
        cx: &mut Context,
    ) {
        let (id, awaits) = self.desk.finish(slot);
        if let Awaits::Send { began, .. } = awaits {
            cx.meters.note_send(began, cx.now.monotonic, result.is_ok());
        }
        let was_send = matches!(awaits, Awaits::Send { .. });
        match (self.exchange(id, cx), awaits, result) {
            (Some(mut exchange), awaits, result) => exchange.answered(awaits, result),
            (None, Awaits::Pop(_, source), Ok(Answer::Popped(popped))) => {
                self.desk.give_back(cx.peer(id), source.all_of(&popped), cx);
            }
            (None, ..) => {}
        }
        self.desk.is_shedding &= !was_send;
        if !self.desk.held_back.is_empty() && !self.desk.is_overloaded(cx) {
            self.release_held_back(cx);
        }
    }

    /// Tells whether a client has been sent it.
    pub(crate) fn push(&mut self, id: ConnectionId, push: &Push, cx: &mut Context) -> bool {
        self.exchange(id, cx).is_some_and(|mut exchange| exchange.push(push))
    }

    pub(crate) fn turn(&mut self, cx: &mut Context) {
        let now = cx.now.monotonic;
        while let Some(&(at, id, timer)) = self.desk.timers.first()
            && at <= now
        {
            self.desk.timers.pop_first();
            let Some(mut exchange) = self.exchange(id, cx) else { continue };
            match timer {
                Timer::Receive(stream) => exchange.pop(stream),
                Timer::Settings(stream) => exchange.repeat_settings(stream),
                Timer::Read => {
                    exchange.connection.awaits_timer = false;
                    self.read(id, cx);
                }
            }
        }
        if self.desk.held_back.first().is_some_and(|(since, _)| *since + MAX_PAUSE <= now) {
            self.desk.is_shedding = true;
            self.release_held_back(cx);
        }
        if is_sweep_due(&mut self.sweep_at, now) {
            self.ids().into_iter().for_each(|id| self.sweep(id, cx));
        }
        self.close_stuck(cx);
        self.desk.max_unsent_bytes = cx.config.sizes.unsent_bytes;
    }

    pub(crate) fn deadline(&self) -> Option<Moment> {
        Moment::earliest([
            self.desk.timers.first().map(|(at, ..)| *at),
            self.desk.held_back.first().map(|(since, _)| *since + MAX_PAUSE),
            (!self.connections.is_empty()).then_some(self.sweep_at),
            self.reply_watch.deadline(),
        ])
    }

    /// Puts out one write for each connection that has replies.
    pub(crate) fn flush(&mut self, outputs: &mut VecDeque<Output>) {
        for id in self.changed.drain(..) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.is_changed = false;
            connection.write_frames();
            if let Some(bytes) = connection.pipe.take() {
                connection.unsent_bytes += bytes.len();
                outputs.push_back(Output::Send { connection: id, chunks: vec![bytes] });
            }
            connection.counted = Some(self.desk.replies.share(connection.backlog_bytes()));
            // Not for what waits on the client's window, which only reading can open.
            let must_pause = connection.is_held_back
                || connection.is_greeting() && connection.awaits_timer
                || connection.unsent_bytes >= self.desk.max_unsent_bytes;
            match (std::mem::replace(&mut connection.is_paused, must_pause), must_pause) {
                (false, true) => outputs.push_back(Output::Pause(id)),
                (true, false) => outputs.push_back(Output::Resume(id)),
                _ => {}
            }
        }
        outputs.extend(self.closed.drain(..).map(Output::Close));
    }

    /// Refuses further calls, and ends those that wait for something other than the disk.
    pub(crate) fn begin_stop(&mut self, cx: &mut Context) {
        self.desk.is_stopping = true;
        for id in self.ids() {
            let mut exchange = self.exchange(id, cx).expect("it is open");
            exchange.connection.say_goodbye();
            exchange.end_streams();
        }
    }

    pub(crate) fn is_drained(&self) -> bool {
        let has_replies =
            |connection: &Connection| connection.is_changed || connection.backlog_bytes() > 0;
        self.desk.is_idle() && !self.connections.values().any(|it| has_replies(it))
    }

    pub(crate) fn close_all(&mut self, cx: &mut Context) {
        self.ids().into_iter().for_each(|id| self.close(id, cx));
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.desk.uploads.bytes() + self.desk.sends.sum() + self.desk.replies.sum()
    }

    fn ids(&self) -> Vec<ConnectionId> {
        self.connections.keys().copied().collect()
    }

    #[inline]
    fn exchange<'a>(&'a mut self, id: ConnectionId, cx: &'a mut Context) -> Option<Exchange<'a>> {
        let connection = self.connections.get_mut(&id)?;
        if !std::mem::replace(&mut connection.is_changed, true) {
            self.changed.push(id);
        }
        Some(Exchange { peer: cx.peer(id), connection, desk: &mut self.desk, cx })
    }

    fn read(&mut self, id: ConnectionId, cx: &mut Context) {
        let Some(mut exchange) = self.exchange(id, cx) else { return };
        // A node that has just started may lack its users, and must not take itself for open.
        if exchange.connection.is_greeting() && is_cut_off(exchange.cx) {
            let waited = exchange.cx.now.monotonic - exchange.connection.last_heard;
            return if waited < MAX_PAUSE {
                exchange.read_again_soon()
            } else {
                self.close(id, cx)
            };
        }
        let Err(Ended(error)) = exchange.read() else { return };
        // After a goodbye the last replies are still to be taken.
        if error.is_none() && exchange.connection.backlog_bytes() > 0 {
            return exchange.connection.is_held_back = true;
        }
        if let Some(error) = error.filter(|error| !error.is_remote()) {
            Mark::BadFrameCloses.hit();
            tracing::warn!(peer = %exchange.connection.peer, "closed a gRPC connection: {error}");
        }
        self.close(id, cx);
    }

    fn release_held_back(&mut self, cx: &mut Context) {
        for (_, id) in std::mem::take(&mut self.desk.held_back) {
            if let Some(exchange) = self.exchange(id, cx) {
                exchange.connection.is_held_back = false;
            }
        }
    }

    fn close_stuck(&mut self, cx: &mut Context) {
        let (limit, now) = (crowding::reply_limit(&cx.config), cx.now.monotonic);
        let holders = self.connections.iter().map(|(id, it)| (*id, it.backlog_bytes()));
        let stuck = self.reply_watch.turn(self.desk.replies.sum(), limit, holders, now);
        for id in stuck.into_iter().flatten() {
            let peer = self.connections[&id].peer;
            tracing::warn!(%peer, "closed a gRPC connection: memory is full of unread replies");
            self.close(id, cx);
        }
    }

    fn sweep(&mut self, id: ConnectionId, cx: &mut Context) {
        let mut exchange = self.exchange(id, cx).expect("it is open");
        let connection = &*exchange.connection;
        let limit = if connection.is_greeting() { MAX_SILENCE_MID_FRAME } else { MAX_SILENCE };
        if exchange.cx.now.monotonic - connection.last_heard > limit {
            Mark::SilentConnectionClosed.hit();
            tracing::info!(peer = %connection.peer, "closed a connection that was silent for {limit:?}");
            return self.close(id, cx);
        }
        // Clients stay with a node for as long as it keeps their connection.
        if !connection.is_greeting() && is_cut_off(exchange.cx) {
            return self.close(id, cx);
        }
        if !connection.is_greeting() {
            exchange.sweep_receives();
            exchange.sweep_sessions();
            self.read(id, cx);
        }
    }

    fn close(&mut self, id: ConnectionId, cx: &mut Context) {
        self.forget(id, cx);
        self.closed.push(id);
    }

    fn forget(&mut self, id: ConnectionId, cx: &mut Context) {
        if let Some(mut exchange) = self.exchange(id, cx) {
            exchange.end_streams();
            exchange.leave();
            self.connections.swap_remove(&id);
        }
    }
}

fn is_cut_off(cx: &Context) -> bool {
    cx.config.cluster.is_some() && !cx.cluster.has_quorum
}
