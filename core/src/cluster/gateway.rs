//! The requests that other nodes have sent to this worker, and where their answers go.

use std::collections::BTreeSet;

use slab::Slab;

use super::lanes::{Expects, Request, Target};
use super::links::Links;
use super::wire::Frame;
use crate::ConnectionId;
use crate::context::Context;
use crate::mail::Letter;
use crate::operation::{Answer, Caller, Found, Peer, Pulled, Refusal};

/// The bits that set the slots of other nodes' requests apart.
const SLOT: u32 = 0b11 << 30;

/// A link that is this far behind gets no more messages. Its node asks for them again.
const MAX_UNSENT_BYTES: usize = 32 * 1024 * 1024;

pub(crate) fn is_forwarded(slot: u32) -> bool {
    slot & SLOT == SLOT
}

#[derive(Debug, Default)]
pub(super) struct Gateway(Slab<Guest>);

#[derive(Debug)]
struct Guest {
    link: ConnectionId,
    target: Target,
    ticket: u64,
    peer: Peer,
}

impl Gateway {
    pub(super) fn asked(
        &mut self,
        (link, ticket): (ConnectionId, u64),
        expects: Expects,
        mut request: Request,
        cx: &mut Context,
    ) {
        let target = request.target();
        if let Some(caller) = request.caller_mut() {
            let slot =
                self.0.insert(Guest { link, target, ticket, peer: caller.peer }) as u32 | SLOT;
            *caller = Caller { desk: cx.worker, slot, ..*caller };
        }
        match request {
            Request::Push(peer, push) if peer.life == cx.life => cx.post.push(peer, push),
            request => {
                let host = cx.post.host_for(target);
                cx.post.send(host, Letter::Forwarded(Box::new(request), expects));
            }
        }
    }

    /// With no result, the request is passed back.
    pub(super) fn answer(
        &mut self,
        slot: u32,
        result: Option<Result<Answer, Refusal>>,
        links: &mut Links,
        catalog_version: u64,
    ) {
        let Guest { link, target, ticket, .. } = self.0.remove((slot & !SLOT) as usize);
        let Some(link) = links.get_mut(link) else { return };
        let is_bulk = |result: &Result<_, _>| {
            matches!(result, Ok(Answer::Pulled(Pulled { found: Found::Messages(_), .. })))
        };
        let result =
            result.filter(|it| link.writer.unsent_bytes < MAX_UNSENT_BYTES || !is_bulk(it));
        link.send(&Frame::Answer { target, ticket, catalog_version, result });
    }

    /// Ends the held requests of a link that is lost, or a pop would hand out messages to nobody.
    pub(super) fn release(&self, link: ConnectionId, cx: &mut Context) {
        let guests = self.0.iter().filter(|(_, guest)| guest.link == link);
        for (target, peer) in
            guests.map(|(_, guest)| (guest.target, guest.peer)).collect::<BTreeSet<_>>()
        {
            if let Target::Shard(shard) = target {
                let host = cx.post.host_of(shard);
                cx.post.send(host, Letter::ReleaseGuest(shard, peer));
            }
        }
    }
}
