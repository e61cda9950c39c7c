//! One client's connection, and how its requests are taken.

use std::collections::VecDeque;
use std::net::SocketAddr;

use super::consumers::Subscriptions;
use super::exchange::{Exchange, Stall};
use super::inbox::{Inbox, LargeFrame, Next};
use super::outbox::Outbox;
use super::pending::Requests;
use super::pull::Deferred;
use super::push::Calls;
use crate::access::Principal;
use crate::catalog::BrokerId;
use crate::config::BROKER_PORT_STEP;
use crate::context::Context;
use crate::operation::{Peer, Refusal, Role, ShardOp};
use crate::probe::Mark;
use crate::wire::{Frame, FrameError};
use crate::{ConnectionId, Moment, Service};

pub(super) struct Connection {
    pub(super) service: Service,
    /// The name whose port it came in on.
    pub(super) broker: BrokerId,
    pub(super) peer: SocketAddr,
    /// Who signed its latest request.
    pub(super) principal: Principal,
    /// When a refusal of access is next worth logging.
    pub(super) complain_at: Moment,
    /// The broker's address as this client should use it.
    pub(super) store_host: SocketAddr,
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    /// Its part of the worker's unsent bytes.
    pub(super) counted_unsent_bytes: usize,
    pub(super) deferred: VecDeque<Deferred>,
    pub(super) stall: Option<Stall>,
    /// The answer to the request at the head of the inbox, if what it waited for was refused.
    pub(super) verdict: Option<Refusal>,
    /// That request has waited for the catalog to be brought up to date.
    pub(super) has_synced: bool,
    pub(super) subscriptions: Subscriptions,
    pub(super) calls: Calls,
    /// The last role that a send showed it to have.
    pub(super) introduced: Option<Role>,
    /// Requests in flight other than sends and pulls, which have limits of their own.
    pub(super) other_requests: usize,
    pub(super) pulls: usize,
    /// The coordinator knows of it.
    pub(super) is_known: bool,
    pub(super) paused: bool,
    pub(super) is_changed: bool,
    /// The peer has gone. What it sent before is still carried out.
    pub(super) hung_up: bool,
    /// It was asked something to which any error would do harm.
    pub(super) must_close: bool,
    pub(super) last_heard: Moment,
}

impl Connection {
    pub(super) fn new(service: Service, local: SocketAddr, peer: SocketAddr, cx: &Context) -> Self {
        // The VIP port is two below its name's own.
        let place =
            local.port().wrapping_sub(cx.config.broker_port).wrapping_add(2) / BROKER_PORT_STEP;
        let is_further =
            service == Service::Broker && usize::from(place) < cx.shape.brokers().len();
        let broker = BrokerId(if is_further { place as u8 } else { 0 });
        // A dual-stack socket shows IPv4 peers as IPv6, which C++ clients cannot decode.
        let reached = (local.ip().to_canonical(), cx.config.broker_port);
        let (ip, port) =
            cx.config.advertise.as_ref().map_or(reached, |public| (public.ip, public.port));
        Self {
            service,
            peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            principal: Principal::anonymous(peer.ip()),
            complain_at: Moment::ZERO,
            broker,
            store_host: SocketAddr::new(ip, broker.port(port)),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            counted_unsent_bytes: 0,
            deferred: VecDeque::new(),
            stall: None,
            verdict: None,
            has_synced: false,
            subscriptions: Subscriptions::default(),
            calls: Calls::default(),
            introduced: None,
            other_requests: 0,
            pulls: 0,
            is_known: false,
            paused: false,
            is_changed: false,
            hung_up: false,
            must_close: false,
            last_heard: cx.now.monotonic,
        }
    }

    pub(super) fn take_requests(
        &mut self,
        peer: Peer,
        large_frame: LargeFrame,
        requests: &mut Requests,
        cx: &mut Context,
    ) -> Result<Option<Stall>, FrameError> {
        while !self.must_close {
            if self.is_backlogged(cx) && !self.hung_up {
                Mark::SlowReaderPaused.hit();
                return Ok(Some(Stall::Backlog));
            }
            let bytes = match self.inbox.next(large_frame)? {
                Next::Frame(bytes) => bytes,
                Next::Skipped(header) => {
                    Mark::LargeFrameRefused.hit();
                    self.verdict = Some(Refusal::Unavailable(
                        "the broker is receiving too many large requests".into(),
                    ));
                    header
                }
                Next::MustWait => return Ok(Some(Stall::Memory)),
                Next::Incomplete => break,
            };
            let frame = Frame::parse(&bytes)?;
            if let Some(stall) =
                (Exchange { peer, connection: self, requests, cx, frame: &frame, bytes: &bytes })
                    .run()
            {
                drop(frame);
                self.inbox.put_back(bytes);
                return Ok(Some(stall));
            }
        }
        Ok(None)
    }

    pub(super) fn release_pulls(&self, peer: Peer, cx: &mut Context) {
        if self.pulls > 0 {
            cx.shape.shards().for_each(|shard| cx.post.ask_shard(shard, ShardOp::Release(peer)));
        }
    }

    pub(super) fn note_change(
        &mut self,
        id: ConnectionId,
        changed: &mut Vec<ConnectionId>,
        cx: &mut Context,
    ) {
        if self.hung_up {
            self.outbox = Outbox::default();
        }
        cx.unsent_bytes = cx.unsent_bytes - self.counted_unsent_bytes + self.outbox.len();
        self.counted_unsent_bytes = self.outbox.len();
        if !std::mem::replace(&mut self.is_changed, true) {
            changed.push(id);
        }
    }
}
