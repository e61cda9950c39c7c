//! What a worker does while a [crowd](crate::crowding) of connections holds its memory.

use super::Front;
use super::exchange::Stall;
use crate::context::Context;
use crate::probe::Mark;
use crate::{ConnectionId, crowding};

impl Front {
    pub(super) fn relieve(&mut self, cx: &mut Context) {
        let now = cx.now.monotonic;
        let limit = crowding::reply_limit(&cx.config);
        let holders = self.connections.iter().map(|(id, it)| (*id, it.outbox.len()));
        if let Some(stuck) = self.reply_watch.turn(cx.unsent_bytes, limit, holders, now) {
            self.close_stuck(stuck, "replies that they did not read", cx);
            self.repeat_waiting_pulls(limit.saturating_sub(cx.unsent_bytes), cx);
        }
        let limit = cx.config.sizes.partial_frame_bytes.max(cx.config.limits.message_bytes);
        // Large frames, and those who wait for the broker, have limits of their own.
        let holders = self.connections.iter().filter(|(_, it)| {
            matches!(it.stall, None | Some(Stall::Backlog)) && !it.inbox.has_large_frame()
        });
        let holders = holders.map(|(id, it)| (*id, it.inbox.len()));
        if let Some(stuck) = self.request_watch.turn(self.inbox_bytes, limit, holders, now) {
            self.close_stuck(stuck, "requests that they did not finish", cx);
        }
    }

    fn close_stuck(&mut self, stuck: Vec<ConnectionId>, what: &str, cx: &mut Context) {
        let Some(first) = stuck.first() else { return };
        let (count, peer) = (stuck.len(), self.connections[first].peer);
        tracing::warn!(count, %peer, "closed connections: memory is full of {what}");
        stuck.into_iter().for_each(|id| self.close(id, cx));
    }

    /// Gives `room` to those, in turn, whose pulls were put off only for others' replies.
    fn repeat_waiting_pulls(&mut self, mut room: usize, cx: &mut Context) {
        let (count, first) = (self.connections.len(), self.next_to_repeat);
        for at in (first..first + count).map(|at| at % count) {
            let (&id, connection) = self.connections.get_index_mut(at).expect("it is in range");
            let Some(bytes) = connection.awaited_room() else { continue };
            if room == 0 {
                self.next_to_repeat = at;
                return self.reply_watch.wake(cx.now.monotonic);
            }
            Mark::PullWaitedForCrowd.hit();
            room = room.saturating_sub(bytes);
            connection.repeat_deferred(id, &mut self.requests, cx);
        }
    }
}
